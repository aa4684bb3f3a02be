"""The gradients of the fused operators and of the GEMMs, beside float64's."""

import pytest

torch = pytest.importorskip("torch")

from answered_device import device, normal  # noqa: E402, F401
from torch.nn import functional  # noqa: E402
from torch_device import beside_float64  # noqa: E402

import rooftile.torch as ours  # noqa: E402

# ruff: noqa: F811  (the fixtures are imported)


def swiglu(x, weight):
    gate, up = (x @ weight.T).chunk(2, -1)
    return functional.silu(gate) * up


def rotary(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos[..., None, :] + torch.cat([-second, first], -1) * sin[..., None, :]


def two_layers(norm):
    """The second writes to the residual that the first has read."""

    def layers(x, start, weight):
        residual = start.clone()
        hidden = norm(x, residual, weight, 1e-5)
        return norm(hidden, residual, weight, 1e-5) + residual

    return layers


def norm_residual(x, residual, weight, eps):
    return functional.rms_norm(residual.add_(x).clone(), weight.shape, weight, eps)


def grouped(a, b, offs):
    return torch.cat([a[:3] @ b[0], a[3:] @ b[2]])


FUSED = {
    "swiglu_linear": (ours.swiglu_linear, swiglu, [(2, 5, 16), (48, 16)]),
    "swiglu_linear of a vector": (ours.swiglu_linear, swiglu, [(16,), (48, 16)]),
    "linear_residual": (
        ours.linear_residual,
        lambda x, weight, residual: x @ weight.T + residual,
        [(2, 5, 16), (24, 16), (2, 5, 24)],
    ),
    "rotary_embedding": (ours.rotary_embedding, rotary, [(2, 5, 3, 16), (5, 16), (2, 5, 16)]),
    "rms_norm_residual": (
        two_layers(ours.rms_norm_residual),
        two_layers(norm_residual),
        [(5, 24), (5, 24), (24,)],
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_a_fused_operator_has_the_gradients_of_its_steps(normal, name):
    function, steps, shapes = FUSED[name]
    beside_float64(function, steps, *[normal(*shape) for shape in shapes], tolerance=2**-6)


@pytest.mark.parametrize("name", FUSED)
def test_any_one_operand_may_be_learnt_alone(normal, name):
    function, steps, shapes = FUSED[name]
    for learnt in range(len(shapes)):
        operands = [normal(*shape).requires_grad_(at == learnt) for at, shape in enumerate(shapes)]
        beside_float64(function, steps, *operands, tolerance=2**-6)


@pytest.mark.parametrize("name", ["swiglu_linear", "linear_residual", "rotary_embedding"])
def test_a_gradient_can_be_differentiated_again(normal, name):
    function, steps, shapes = FUSED[name]

    def gradient_of(each):
        return lambda *xs: torch.autograd.grad(each(*xs).square().sum(), xs[0], create_graph=True)[
            0
        ]

    operands = [normal(*shape, scale=0.5) for shape in shapes]
    beside_float64(gradient_of(function), gradient_of(steps), *operands, tolerance=2**-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_grouped_mm_has_gradients_with_an_empty_group(normal, device, dtype, is_transposed):
    a = normal(9, 16, dtype=dtype)
    b = normal(3, 24, 16, dtype=dtype).mT if is_transposed else normal(3, 16, 24, dtype=dtype)
    offs = torch.tensor([3, 3, 9], dtype=torch.int32, device=device)
    beside_float64(ours.grouped_mm, grouped, a, b, offs=offs, tolerance=2**-7)
    (grad_b,) = torch.autograd.grad(ours.grouped_mm(a.detach(), b, offs=offs).sum(), b)
    assert grad_b.stride() == b.stride()


@pytest.mark.parametrize("is_left_transposed", [False, True])
@pytest.mark.parametrize("is_right_transposed", [False, True])
@pytest.mark.parametrize(
    ("function", "theirs", "left_shape", "right_shape"),
    [
        (ours.linear, functional.linear, (16, 11), (24, 11)),
        (ours.matmul, torch.matmul, (16, 11), (11, 24)),
        (ours.matmul, torch.matmul, (3, 16, 11), (11, 24)),
        (ours.matmul, torch.matmul, (3, 16, 11), (3, 11, 24)),
    ],
)
def test_a_factors_gradient_is_laid_out_as_the_factor_is(
    normal, function, theirs, left_shape, right_shape, is_left_transposed, is_right_transposed
):
    def factor(shape, is_transposed):
        values = normal(*shape).detach()
        return (values.mT.contiguous().mT if is_transposed else values).requires_grad_()

    factors = [factor(left_shape, is_left_transposed), factor(right_shape, is_right_transposed)]
    beside_float64(function, theirs, *factors, tolerance=2**-6)
    result = function(*factors)
    gradients = torch.autograd.grad(result, factors, torch.ones_like(result))
    assert [each.stride() for each in gradients] == [each.stride() for each in factors]


def test_the_gradients_can_be_traced(normal, device):
    offs = torch.tensor([3, 3, 9], dtype=torch.int32, device=device)
    operators = torch.ops.rooftile
    halves = (normal(9, 16, dtype=torch.float16), normal(3, 16, 8, dtype=torch.float16))
    for operator, arguments in (
        (operators.swiglu_linear, (normal(5, 16), normal(48, 16))),
        (operators.linear_residual, (normal(5, 16), normal(8, 16), normal(5, 8))),
        (operators.rotary_embedding, (normal(1, 5, 2, 16), normal(5, 16), normal(5, 16))),
        (operators.grouped_mm, (*halves, offs)),
    ):
        torch.library.opcheck(operator, arguments, test_utils="test_aot_dispatch_static")


@pytest.mark.parametrize("left_shape", [(5, 24), (3, 5, 24), (24,)])
@pytest.mark.parametrize("right_shape", [(16, 24), (3, 16, 24)])
def test_a_transposed_factors_gradient_is_laid_out_as_it_is(normal, left_shape, right_shape):
    left = normal(*left_shape)
    right = normal(*right_shape).requires_grad_()
    (gradient,) = torch.autograd.grad(ours.matmul(left, right.mT).sum(), right)
    wide = right.detach().double().requires_grad_()
    (exact,) = torch.autograd.grad((left.double() @ wide.mT).sum(), wide)
    assert gradient.is_contiguous()
    torch.testing.assert_close(gradient.double(), exact, rtol=0.01, atol=0.01)
