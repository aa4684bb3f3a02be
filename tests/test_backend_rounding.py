"""The backend's rounding of a batch norm, through Inductor's own code for the CPU."""

import pytest

torch = pytest.importorskip("torch")

import rooftile.torch.backend  # noqa: E402, F401


@torch.no_grad()
def test_a_residual_after_an_untrained_batch_norm_breaks_its_ties_as_in_eager_mode(toolchain):
    """It asks for the toolchain because Inductor needs its g++."""
    torch.manual_seed(0)
    norm = torch.nn.BatchNorm2d(8).bfloat16().eval()
    x, residual = torch.randn(2, 4, 8, 16, 16).bfloat16()

    def block(x, residual):
        return torch.relu(norm(x) + residual)

    eager = block(x, residual)
    torch.compiler.reset()
    assert torch.equal(torch.compile(block, backend="rooftile")(x, residual), eager)
    assert not torch.equal(torch.compile(block, backend="inductor")(x, residual), eager)
