"""`linear` and `matmul` in FP32, which their public names refuse until the kernel has passed on a GPU."""

import pytest

torch = pytest.importorskip("torch")

from torch_device import beside_float64, device, samples_of  # noqa: E402, F401

import rooftile.torch  # noqa: E402, F401  (it registers the operators)

# ruff: noqa: F811  (the fixture is imported)
OPERATORS = {
    "nn.functional.linear": torch.ops.rooftile.linear,
    "matmul": torch.ops.rooftile.matmul,
}
TOLERANCE = 4 * torch.finfo(torch.float32).eps


@pytest.mark.parametrize("name", OPERATORS)
def test_pytorchs_own_samples_pass_with_gradients(device, name):
    theirs, samples = samples_of(name, device, torch.float32)
    for inputs, _ in samples:
        beside_float64(OPERATORS[name], theirs, *inputs, tolerance=TOLERANCE)


@pytest.mark.parametrize("rows", [3, 41])
def test_a_layer_and_its_gradients_on_the_tensor_cores(device, rows):
    torch.manual_seed(0)
    shapes = ((2, rows, 133), (140, 132), (140,))
    x, weight, bias = (torch.randn(each, device=device, requires_grad=True) for each in shapes)
    inputs = (x[..., 1:], weight, bias)
    beside_float64(
        torch.ops.rooftile.linear, torch.nn.functional.linear, *inputs, tolerance=TOLERANCE
    )
