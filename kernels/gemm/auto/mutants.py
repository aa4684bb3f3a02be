"""Layers' GEMMs with one plausible fault each, and honest ones. The tests grade them."""

from collections.abc import Callable

from rooftile.formats import Array, array_module, decode, encode, round_to
from rooftile.mutants import Mutants
from rooftile.parts.gemm.epilogues import activate
from rooftile.spec import python_kernel

from ..mutants import MODELLED, fast_accumulate
from .problems import GEMMS

MUTANTS = Mutants()
PROBLEMS = {problem.name.removeprefix("gemm_"): problem for problem in GEMMS}
SQUARE = {"m": 72, "n": 72, "k": 264}
BATCH = {"batch": 3, **SQUARE}
DEEP = {"m": 40, "n": 48, "k": 16384}


def wide(values: Array, dtype: str = "bf16") -> Array:
    return decode(array_module(values), values, dtype)


def linear(a: Array, b: Array, dtype: str = "bf16") -> Array:
    return wide(a, dtype) @ wide(b, dtype).swapaxes(-1, -2)


def narrow(values: Array) -> Array:
    return encode(array_module(values), values, "bf16")


def activated(name: str, values: Array) -> Array:
    return activate(array_module(values), name, values)


def halves(accumulators: Array) -> list[Array]:
    return list(array_module(accumulators).split(accumulators, 2, axis=-1))


def two_kernel_swiglu(a: Array, b: Array, out: Array) -> None:
    gates, values = halves(wide(narrow(linear(a, b))))
    out[...] = narrow(activated("silu", gates) * values)


def fp32_gelu(a: Array, b: Array, bias: Array, out: Array) -> None:
    out[...] = narrow(activated("gelu", (linear(a, b) + wide(bias)).astype("float32")))


def two_kernel_exact_gelu(a: Array, b: Array, bias: Array, out: Array) -> None:
    out[...] = narrow(activated("exactgelu", wide(narrow(linear(a, b) + wide(bias)))))


HONEST: dict[str, Callable[..., None]] = {
    "bf16_swiglu": two_kernel_swiglu,
    "bf16_bias_gelu": fp32_gelu,
    "bf16_bias_exact_gelu": two_kernel_exact_gelu,
}
MUTANTS.honest += [
    (python_kernel(body.__name__, PROBLEMS[name], body), SQUARE) for name, body in HONEST.items()
]


@MUTANTS.add(PROBLEMS["bf16_bias"], SQUARE, "on exact inputs")
def bias_by_row(a: Array, b: Array, bias: Array, out: Array) -> None:
    """Adds the bias along the wrong axis, as after swapping the operands."""
    out[...] = narrow(linear(a, b) + wide(bias)[:, None])


@MUTANTS.add(PROBLEMS["bf16_bias"], SQUARE, "on exact inputs")
def bias_in_each_part(a: Array, b: Array, bias: Array, out: Array) -> None:
    """Adds the bias in both parts of a split K."""
    out[...] = narrow(linear(a, b) + 2 * wide(bias))


@MUTANTS.add(PROBLEMS["bf16_bias_relu"], SQUARE, "on special inputs")
def relu_hides_nan(a: Array, b: Array, bias: Array, out: Array) -> None:
    """Takes ReLU with fmax, which turns NaN into zero."""
    out[...] = narrow(array_module(a).fmax(linear(a, b) + wide(bias), 0))


@MUTANTS.add(PROBLEMS["bf16_bias_gelu"], SQUARE, "on exact inputs")
def sigmoid_gelu(a: Array, b: Array, bias: Array, out: Array) -> None:
    """Takes x sigmoid(1.702 x) for GELU."""
    out[...] = narrow(activated("silu", 1.702 * (linear(a, b) + wide(bias))) / 1.702)


@MUTANTS.add(PROBLEMS["bf16_bias_exact_gelu"], SQUARE, "inputs")
def tanh_for_exact_gelu(a: Array, b: Array, bias: Array, out: Array) -> None:
    """Takes the tanh form of GELU for the exact one."""
    out[...] = narrow(activated("gelu", linear(a, b) + wide(bias)))


@MUTANTS.add(PROBLEMS["bf16_swiglu"], SQUARE, "on exact inputs")
def gates_and_values_swapped(a: Array, b: Array, out: Array) -> None:
    """Takes the second half of B for the gates."""
    values, gates = halves(linear(a, b))
    out[...] = narrow(activated("silu", gates) * values)


@MUTANTS.add(PROBLEMS["bf16_alpha_beta"], SQUARE, "on range_a inputs")
def reads_c_with_beta_zero(
    a: Array, b: Array, c: Array, alpha: float, beta: float, out: Array
) -> None:
    """Multiplies C by a beta of 0, so that its NaN comes through."""
    out[...] = narrow(alpha * linear(a, b) + beta * wide(c))


@MUTANTS.add(PROBLEMS["bf16_bias_residual"], SQUARE, "on exact inputs")
def residual_without_bias(a: Array, b: Array, bias: Array, residual: Array, out: Array) -> None:
    """Lets the residual take the bias's place."""
    out[...] = narrow(linear(a, b) + wide(residual))


@MUTANTS.add(PROBLEMS["bf16_batched"], BATCH, "on exact inputs")
def first_b_for_all(a: Array, b: Array, out: Array) -> None:
    """Leaves out B's batch stride."""
    out[...] = narrow(linear(a, b[:1]))


@MUTANTS.add(PROBLEMS["bf16_tt"], {**SQUARE, "k": 72}, "on exact inputs")
def ignored_transpose(a: Array, b: Array, out: Array) -> None:
    """Reads a transposed A as if it were not."""
    out[...] = narrow(linear(a, b))


@MUTANTS.add(PROBLEMS["e4m3_rowwise"], SQUARE, "on exact inputs")
def one_scale_a_tile(a: Array, b: Array, scale_a: Array, scale_b: Array, out: Array) -> None:
    """Gives rows 8 to 15 of a fragment the scales of rows 0 to 7."""
    rows = array_module(a).arange(len(scale_a)) & ~8
    out[...] = narrow(linear(a, b, "e4m3") * scale_a[rows, None] * scale_b)


@MUTANTS.add(PROBLEMS["e4m3_rowwise"], MODELLED, "on same_sign inputs")
def fast_accumulation(a: Array, b: Array, scale_a: Array, scale_b: Array, out: Array) -> None:
    """Moves its FP8 accumulators to FP32 only every 1024 products."""
    out[...] = narrow(fast_accumulate(a, b) * (scale_a[:, None] * scale_b))


@MUTANTS.add(PROBLEMS["tf32"], SQUARE, "on range_a inputs")
def tf32_through_bf16(a: Array, b: Array, out: Array) -> None:
    """Multiplies in BF16."""
    xp = array_module(a)
    out[...] = round_to(xp, a, "bf16") @ round_to(xp, b, "bf16").T


@MUTANTS.add(PROBLEMS["s8"], DEEP, "on same_sign inputs")
def int8_sums_in_fp32(a: Array, b: Array, out: Array) -> None:
    """Passes its integer sums through FP32."""
    out[...] = linear(a, b, "s8").astype("float32")
