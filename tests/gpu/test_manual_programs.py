"""The manual's programs that call our kernels run as they are printed."""

import pytest
import walkthrough

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]

PAGES = (
    "attention.md",
    "backend.md",
    "calling.md",
    "convolution.md",
    "delta.md",
    "experts.md",
    "gemm-general.md",
    "flash-attention.md",
    "fp32.md",
    "llama.md",
    "memory-bound.md",
    "scan.md",
    "torch.md",
    "transformers.md",
)


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_programs_give_finite_results(page, nvcc, monkeypatch):
    if nvcc:
        monkeypatch.setenv("ROOFTILE_NVCC", nvcc)
    torch = pytest.importorskip("torch")
    if page in ("delta.md", "llama.md", "transformers.md"):
        pytest.importorskip("transformers")
    programs = walkthrough.examples(page, "python")
    assert programs
    for program in programs:
        variables = {}
        exec(program, variables)
        for name, value in variables.items():
            if isinstance(value, torch.Tensor):
                # That of padding is -inf.
                numbers = value.exp() if name == "lse" else value.float()
                assert numbers.isfinite().all(), name
