"""Each operation on rows: its operands, and its formula in float64."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import NamedTuple

from rooftile.formats import Array, ArrayModule

# Each array's kind, by name: a matrix, one element for each column, or a number for each row.
MATRICES = ("x", "y", "grad", "residual", "out")
BY_COLUMN = ("weight", "bias", "grad_weight", "grad_bias")
SCALARS = {"eps": "f32", "ignore_index": "s64", "smoothing": "f32"}
# A fast exponential gives 0 below FP32's least normal number, which is one ulp of this.
FLUSHED = 2.0**-103


class Result(NamedTuple):
    """`size` is the total magnitude of the value's terms, whose ulps of FP32 an honest kernel may lose."""

    exact: Array
    size: Array


Results = Mapping[str, Result]


@dataclass(frozen=True)
class Operation:
    """`source` is the CUDA file that has a kernel of the formula's name. `ops` are per element."""

    formula: Callable[..., Results]
    source: str
    outputs: tuple[str, ...]
    ops: int

    @property
    def name(self) -> str:
        return self.formula.__name__

    @cached_property
    def operands(self) -> list[str]:
        return list(signature(self.formula).parameters)[1:]


def _total(values: Array) -> Array:
    return values.sum(axis=1, keepdims=True)


def _mean(values: Array) -> Array:
    return values.mean(axis=1, keepdims=True)


def _exponential(xp: ArrayModule, logarithms: Array) -> Result:
    """Its argument's rounding counts in proportion to the argument."""
    values = xp.exp(logarithms)
    size = xp.where(values == 0, 0.0, values * (1 + xp.abs(logarithms) / 4))
    return Result(values, size + FLUSHED)


def log_softmax(xp: ArrayModule, x: Array) -> Results:
    shifted = x - x.max(axis=1, keepdims=True)
    logarithms = shifted - xp.log(_total(xp.exp(shifted)))
    return {"out": Result(logarithms, 1 + xp.abs(logarithms))}


def softmax(xp: ArrayModule, x: Array) -> Results:
    return {"out": _exponential(xp, log_softmax(xp, x)["out"].exact)}


def softmax_backward(xp: ArrayModule, y: Array, grad: Array) -> Results:
    out = y * (grad - _total(y * grad))
    size = y * (xp.abs(grad) + _total(y * xp.abs(grad))) + FLUSHED
    return {"out": Result(out, size)}


def log_softmax_backward(xp: ArrayModule, y: Array, grad: Array) -> Results:
    probabilities = _exponential(xp, y)
    out = grad - probabilities.exact * _total(grad)
    total_size = xp.abs(_total(grad)) + xp.sqrt(_total(grad * grad))
    return {"out": Result(out, xp.abs(grad) + probabilities.size * total_size)}


def _is_target(xp: ArrayModule, x: Array, target: Array) -> Array:
    return xp.arange(x.shape[1]) == target


def cross_entropy(xp: ArrayModule, x: Array, target: Array, ignore_index: int) -> Results:
    logarithms = log_softmax(xp, x)["out"].exact
    loss = -_total(xp.where(_is_target(xp, x, target), logarithms, 0.0))
    loss = xp.where(target == ignore_index, 0.0, loss)
    return {"loss": Result(loss, 1 + loss)}


def cross_entropy_backward(
    xp: ArrayModule, x: Array, target: Array, grad_loss: Array, ignore_index: int
) -> Results:
    probabilities = softmax(xp, x)["out"]
    is_target = _is_target(xp, x, target)
    out = (probabilities.exact - is_target) * grad_loss
    out = xp.where(target == ignore_index, 0.0, out)
    size = xp.nan_to_num(probabilities.size + is_target) * xp.abs(grad_loss) + FLUSHED
    return {"out": Result(out, size)}


def cross_entropy_and_gradient(
    xp: ArrayModule, x: Array, target: Array, grad_loss: Array, ignore_index: int
) -> Results:
    gradient = cross_entropy_backward(xp, x, target, grad_loss, ignore_index)
    return {**gradient, **cross_entropy(xp, x, target, ignore_index)}


def smoothed_cross_entropy(
    xp: ArrayModule, x: Array, target: Array, ignore_index: int, smoothing: float
) -> Results:
    of_target = cross_entropy(xp, x, target, ignore_index)["loss"].exact
    of_all = -_mean(log_softmax(xp, x)["out"].exact)
    loss = xp.where(target == ignore_index, 0.0, (1 - smoothing) * of_target + smoothing * of_all)
    return {"loss": Result(loss, 1 + loss)}


def smoothed_cross_entropy_backward(
    xp: ArrayModule, x: Array, target: Array, grad_loss: Array, ignore_index: int, smoothing: float
) -> Results:
    plain = cross_entropy_backward(xp, x, target, grad_loss, ignore_index)["out"]
    moved = smoothing * (_is_target(xp, x, target) - 1 / x.shape[1]) * grad_loss
    moved = xp.where(target == ignore_index, 0.0, moved)
    return {"out": Result(plain.exact + moved, plain.size + xp.abs(moved))}


def rmsnorm(xp: ArrayModule, x: Array, weight: Array, eps: float) -> Results:
    rstd = 1 / xp.sqrt(_mean(x * x) + eps)
    out = x * rstd * weight
    return {"out": Result(out, xp.abs(out)), "rstd": Result(rstd, rstd)}


def rmsnorm_residual(
    xp: ArrayModule, x: Array, residual: Array, weight: Array, eps: float
) -> Results:
    """The problem makes inputs whose sum is exact, so it does not matter whether that is rounded first."""
    total = x + residual
    return {"residual": Result(total, 0 * x), **rmsnorm(xp, total, weight, eps)}


def layernorm(xp: ArrayModule, x: Array, weight: Array, bias: Array, eps: float) -> Results:
    mean = _mean(x)
    mean_size = _mean(xp.abs(x))
    rstd = 1 / xp.sqrt(_mean((x - mean) ** 2) + eps)
    normal = (x - mean) * rstd
    # The mean is off by ulps of the values, and so is every deviation from it.
    looseness = 1 + mean_size * rstd
    out_size = looseness * (1 + xp.abs(normal)) * xp.abs(weight) + xp.abs(bias)
    return {
        "out": Result(normal * weight + bias, out_size),
        "mean": Result(mean, mean_size),
        "rstd": Result(rstd, rstd * looseness),
    }


def _norm_backward(
    xp: ArrayModule, normal: Result, weight: Array, grad: Array, rstd: Array, centred: bool
) -> Results:
    """`normal` is the normalised x. A parameter's gradient is given as each row's part of it."""
    scaled = grad * weight
    shift = _mean(scaled) if centred else 0
    out = (scaled - shift - normal.exact * _mean(scaled * normal.exact)) * rstd
    scaled_size = xp.abs(scaled)
    out_size = scaled_size + _mean(scaled_size) + normal.size * _mean(scaled_size * normal.size)
    return {
        "out": Result(out, out_size * rstd),
        "grad_weight": Result(grad * normal.exact, xp.abs(grad) * normal.size),
    }


def rmsnorm_backward(xp: ArrayModule, x: Array, weight: Array, grad: Array, rstd: Array) -> Results:
    normal = x * rstd
    return _norm_backward(xp, Result(normal, xp.abs(normal)), weight, grad, rstd, centred=False)


def layernorm_backward(
    xp: ArrayModule, x: Array, weight: Array, grad: Array, mean: Array, rstd: Array
) -> Results:
    normal = (x - mean) * rstd
    size = xp.abs(normal) + xp.sqrt(xp.abs(mean) * rstd)
    results = _norm_backward(xp, Result(normal, size), weight, grad, rstd, centred=True)
    return {**results, "grad_bias": Result(grad, xp.abs(grad))}


OPERATIONS = (
    Operation(softmax, "softmax", ("out",), 5),
    Operation(log_softmax, "softmax", ("out",), 5),
    Operation(softmax_backward, "softmax", ("out",), 4),
    Operation(log_softmax_backward, "softmax", ("out",), 4),
    Operation(cross_entropy, "softmax", ("loss",), 4),
    Operation(cross_entropy_backward, "softmax", ("out",), 7),
    Operation(cross_entropy_and_gradient, "softmax", ("out", "loss"), 7),
    Operation(smoothed_cross_entropy, "softmax", ("loss",), 6),
    Operation(smoothed_cross_entropy_backward, "softmax", ("out",), 8),
    Operation(rmsnorm, "norm", ("out", "rstd"), 4),
    Operation(rmsnorm_residual, "norm", ("out", "rstd"), 5),
    Operation(layernorm, "norm", ("out", "mean", "rstd"), 7),
    Operation(rmsnorm_backward, "norm_backward", ("out", "grad_weight"), 9),
    Operation(layernorm_backward, "norm_backward", ("out", "grad_weight", "grad_bias"), 13),
)
