"""rooftile.torch's conv2d and grouped_mm, beside PyTorch's own; and the layer of experts' baseline."""

import pytest

torch = pytest.importorskip("torch")

from grouped_cases import experts  # noqa: E402
from rooftile_kernels.grouped import baselines  # noqa: E402
from standin import StandIn  # noqa: E402
from torch_device import beside_float64, device, samples_of  # noqa: E402, F401

from rooftile.measure.check.checker import CaseChecker  # noqa: E402
from rooftile.torch import conv2d, grouped_mm  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)


@pytest.fixture
def normal(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=device, dtype=torch.bfloat16)


@torch.no_grad()
def test_pytorchs_own_samples_of_conv2d_pass(device):
    theirs, samples = samples_of("nn.functional.conv2d", device, torch.bfloat16)
    for arguments, options in samples:
        beside_float64(conv2d, theirs, *arguments, tolerance=2**-7, **options)


@pytest.mark.parametrize("width", [3, 4], ids=["transposed", "in place"])
def test_conv2d_needs_no_copy_by_pytorch_of_channels_first_images(normal, width):
    weight = normal(8, 16, 1, 1).detach().contiguous(memory_format=torch.channels_last)
    for batch in (2, 2, 3, 4, 5, 6):
        x = normal(batch, 16, 2, width).detach()
        beside_float64(conv2d, torch.nn.functional.conv2d, x, weight, tolerance=2**-7)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_grouped_mm_multiplies_each_group_by_its_own_matrix(normal, is_transposed):
    a = normal(9, 16)
    b = normal(3, 24, 16).mT if is_transposed else normal(3, 16, 24)
    offs = torch.tensor([4, 4, 9], dtype=torch.int32, device=a.device)
    beside_float64(
        grouped_mm,
        lambda a, b, offs: torch.cat([a[:4] @ b[0], a[4:] @ b[2]]),
        a,
        b,
        offs=offs,
        tolerance=2**-7,
    )


def test_grouped_mm_gives_zeros_past_the_last_group(normal):
    a = normal(300, 16)
    b = normal(2, 16, 264)
    offs = torch.tensor([4, 7], dtype=torch.int32, device=a.device)
    # A caching allocator gives this memory to the result.
    a.new_full((300, 264), torch.nan)
    out = grouped_mm(a, b, offs=offs)
    assert out[:7].isfinite().all()
    assert out[7:].count_nonzero() == 0


def test_they_are_operators_with_shape_functions(normal):
    x = normal(2, 4, 5, 5)
    checks = ("test_schema", "test_faketensor")
    arguments = (x, normal(6, 2, 3, 3), None, [2, 1], [1, 0], [1, 1], 2)
    torch.library.opcheck(torch.ops.rooftile.conv2d, arguments, test_utils=checks)
    offs = torch.tensor([1, 9], dtype=torch.int32, device=x.device)
    torch.library.opcheck(
        torch.ops.rooftile.grouped_mm, (normal(9, 16), normal(2, 16, 8), offs), test_utils=checks
    )


def test_what_cannot_be_done_is_named(normal):
    x = normal(1, 4, 5, 5)
    weight = normal(6, 2, 3, 3)
    for attempt, message in (
        (lambda: conv2d(x, weight), "do not make 1 groups"),
        (lambda: conv2d(x, weight, None, 2, "same", 1, 2), "'same' with a stride of 1"),
        (lambda: conv2d(x, weight, dilation=3, groups=2), "smaller than the filter"),
        (
            lambda: conv2d(x, weight.clone().requires_grad_(), groups=2),
            "conv2d has no gradient",
        ),
        (lambda: grouped_mm(x[0], x[0]), "only a 2-D mat_a"),
        (lambda: grouped_mm(x[0, 0], x[0], offs=x[0, :, 0, 0]), "offs must be int32"),
    ):
        with pytest.raises(RuntimeError, match=message):
            attempt()


def test_the_layer_from_pytorchs_operators_passes_our_check():
    bench = CaseChecker(StandIn(), experts.EXPERTS["moe_top4_bf16"], experts.sized(50, 64, 48, 9))
    bench.load("random", 0)
    *arrays, out = (torch.from_numpy(buffer.array) for buffer in bench.buffers.values())
    arrays = [each.view(torch.bfloat16) if each.itemsize == 2 else each for each in arrays]
    out.view(torch.bfloat16).copy_(baselines.experts(4, torch, *arrays, capacity=0))
    assert bench.examine().fault is None
