"""A GEMM's epilogue as a list of steps, and how far from float64 an honest kernel's result may then be.

rooftile/fusion.cuh has the same steps on the device.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from itertools import groupby
from typing import Any, Literal

import numpy as np

from rooftile.accuracy import FP32_ULP
from rooftile.formats import Array, ArrayModule, decode, storage, ulp
from rooftile.spec import Answer, Pointer, Scalar, Struct, Tensor

# The ulps of FP32 that scaling and adding may lose.
AFFINE_ROUNDINGS = 4
# The members of EpilogueOperands in fusion.cuh, as they are where no step reads them.
UNUSED_OPERANDS: Mapping[str, Any] = {
    "bias": None,
    "matrix": None,
    "scale_a": None,
    "scale_b": None,
    "matrix_pitch": 0,
    "alpha": 0.0,
    "beta": 0.0,
}
Inputs = Mapping[str, Array]


@dataclass(frozen=True)
class Operand:
    """An array that a step reads, with an element for each place along `axes` of the output.

    Its type is the output's, unless `dtype` is given.
    """

    name: str
    axes: Literal["", "m", "n", "mn"]
    dtype: str | None = None


@dataclass(frozen=True)
class Affine:
    """A step that multiplies each accumulator by `factor`, and then adds `term`.

    `name` is its type in fusion.cuh. The two functions are given its operands in float64, and its scalars.
    """

    name: str
    operands: tuple[Operand, ...] = ()
    scalars: tuple[str, ...] = ()
    factor: Callable[[Inputs], Array | float] = lambda _: 1.0
    term: Callable[[Inputs], Array | float] = lambda _: 0.0


@dataclass(frozen=True)
class Activation:
    """`name` is its type in fusion.cuh, and `error` the most that it may lose, as a share of its argument."""

    name: str
    error: float


def _both_scales(inputs: Inputs) -> Array:
    return inputs["scale_a"][:, None] * inputs["scale_b"]


def _beta_c(inputs: Inputs) -> Array | float:
    """With a beta of 0, C is not read."""
    return inputs["beta"] * inputs["c"] if inputs["beta"] else 0.0


ALPHA = Affine("Alpha", scalars=("alpha",), factor=lambda inputs: inputs["alpha"])
TENSOR_SCALES = Affine(
    "TensorScales",
    (Operand("scale_a", "", "f32"), Operand("scale_b", "", "f32")),
    factor=_both_scales,
)
LINE_SCALES = Affine(
    "LineScales",
    (Operand("scale_a", "m", "f32"), Operand("scale_b", "n", "f32")),
    factor=_both_scales,
)
BIAS = Affine("Bias", (Operand("bias", "n"),), term=lambda inputs: inputs["bias"])
BETA_C = Affine("BetaC", (Operand("c", "mn"),), ("beta",), term=_beta_c)
RESIDUAL = Affine("Residual", (Operand("residual", "mn"),), term=lambda inputs: inputs["residual"])
RELU = Activation("Relu", 0.0)
# A library's GELU may use tanh.approx, which is good to 2^-11.
GELU = Activation("Gelu", 2.0**-11)
SILU = Activation("Silu", 16 * FP32_ULP)
# The tanh form is up to 2^-12 of its argument away, so it does not pass for this.
EXACT_GELU = Activation("ExactGelu", 2.0**-15)
# No library fuses these.
UNFUSED_ELSEWHERE = (SILU, EXACT_GELU)


@dataclass(frozen=True)
class Epilogue:
    """The steps that each accumulator goes through, in order.

    If `gated`, the first half of the columns goes through them, and then multiplies the second.
    """

    steps: tuple[Affine | Activation, ...] = ()
    gated: bool = False

    def __post_init__(self) -> None:
        if sum(operand.axes == "mn" for operand in self.operands) > 1:
            raise ValueError("an epilogue may add only one matrix")
        if self.gated and set(map(type, self.steps)) != {Activation}:
            raise ValueError("a gated epilogue needs an activation, and may have no other step")

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        affine = (step for step in self.steps if isinstance(step, Affine))
        return tuple(operand for step in affine for operand in step.operands)

    @cached_property
    def scalars(self) -> tuple[str, ...]:
        affine = (step for step in self.steps if isinstance(step, Affine))
        return tuple(scalar for step in affine for scalar in step.scalars)

    @cached_property
    def matrix(self) -> str | None:
        """The name of the M x N array that a step adds, if one does."""
        return next((operand.name for operand in self.operands if operand.axes == "mn"), None)

    @cached_property
    def cuda_steps(self) -> str:
        """For the macro EPILOGUE_STEPS. nvcc would split its definition at a bare comma."""
        return r"\,".join(f"step::{step.name}" for step in self.steps) or "step::Identity"

    @property
    def spread(self) -> int:
        """Columns of accumulators for each column of the output."""
        return 2 if self.gated else 1

    @property
    def takes_batches(self) -> bool:
        """Whether every matrix of a batch can have the same one."""
        by_column = all(operand.axes == "n" for operand in self.operands)
        return by_column and not self.gated

    def tensors(self, m: int, n: int, out_dtype: str) -> dict[str, Tensor]:
        shapes = {"": (1,), "m": (m,), "n": (n,), "mn": (m, n)}
        return {
            operand.name: Tensor(operand.dtype or out_dtype, shapes[operand.axes])
            for operand in self.operands
        }

    def params(
        self, out_dtype: str, matrix_pitch: int = 0, row: int = 0, column: int = 0
    ) -> Struct:
        """EpilogueOperands, for a launch that makes the output from this row and column on."""
        offsets = {"": 0, "m": row, "n": column, "mn": row * matrix_pitch + column}
        members = dict(UNUSED_OPERANDS)
        for operand in self.operands:
            offset_bytes = offsets[operand.axes] * storage(operand.dtype or out_dtype).itemsize
            member = "matrix" if operand.axes == "mn" else operand.name
            members[member] = Pointer(operand.name, offset_bytes)
        for scalar in self.scalars:
            members[scalar] = Scalar("f32", scalar)
        members["matrix_pitch"] = matrix_pitch
        members["biases"] = int(members["bias"] is not None)
        return Struct(**members)

    def answer(
        self, xp: ArrayModule, accumulators: Answer, inputs: Inputs, out_dtype: str
    ) -> Answer:
        """`accumulators` are the float64 product, with its errors before any rounding to the output's type."""
        numbers = {name: inputs[name] for name in self.scalars}
        for operand in self.operands:
            numbers[operand.name] = decode(xp, inputs[operand.name], operand.dtype or out_dtype)
        value = accumulators
        gated = None
        # Any kernel may scale its accumulators once, if only by an alpha of 1.
        steps = (Affine("Identity"), *self.steps)
        for _, run in groupby(steps, type):
            alike = list(run)
            affine = [step for step in alike if isinstance(step, Affine)]
            if affine:
                value = _after_affine(xp, value, affine, numbers)
            for activation in (step for step in alike if isinstance(step, Activation)):
                if activation in UNFUSED_ELSEWHERE:
                    # Its argument may be rounded first, as in two kernels.
                    value = _with_error(value, ulp(xp, value.expected, out_dtype) / 2)
                if self.gated and gated is None:
                    value, gated = _halves(xp, value)
                value = _after_activation(xp, value, activation)
        if gated is not None:
            value = _product(xp, value, gated)
        return replace(value, bound=value.bound + ulp(xp, value.expected, out_dtype))


def _after_affine(xp: ArrayModule, value: Answer, steps: list[Affine], numbers: Inputs) -> Answer:
    """Steps that follow one another share one allowance, in whatever order a kernel takes them."""
    # The terms may cancel, so roundings are measured against the sum of their sizes.
    size = xp.abs(value.expected)
    for step in steps:
        factor = step.factor(numbers)
        term = step.term(numbers)
        size = size * abs(factor) + abs(term)
        value = _scaled_and_shifted(value, factor, term)
    return _with_error(value, AFFINE_ROUNDINGS * ulp(xp, size, "f32"))


def _scaled_and_shifted(value: Answer, factor: Array | float, term: Array | float) -> Answer:
    scaled = _each(value, lambda errors: errors * abs(factor))
    return replace(scaled, expected=value.expected * factor + term)


def _after_activation(xp: ArrayModule, value: Answer, activation: Activation) -> Answer:
    function = partial(activate, xp, activation.name.lower())
    x = value.expected
    y = function(x)

    def carried(error: Array) -> Array:
        return xp.maximum(xp.abs(function(x - error) - y), xp.abs(function(x + error) - y))

    own = activation.error * xp.abs(x)
    result = _with_error(replace(_each(value, carried), expected=y), own)
    # An approximation may err to one side.
    return replace(result, drift=result.drift + own / 4)


def activate(xp: ArrayModule, name: str, x: Array) -> Array:
    """GELU is the tanh form, unless it is called exact."""
    if name == "relu":
        return xp.where(x < 0, 0.0, x)
    if name == "exactgelu":
        special = import_module("scipy.special" if xp is np else "cupyx.scipy.special")
        with np.errstate(invalid="ignore"):
            return x * special.ndtr(x)
    z = math.sqrt(8 / math.pi) * (x + 0.044715 * x**3) if name == "gelu" else x
    with np.errstate(over="ignore", invalid="ignore"):
        return x / (1 + xp.exp(-z))


def _halves(xp: ArrayModule, value: Answer) -> tuple[Answer, Answer]:
    first = _each(value, lambda x: xp.split(x, 2, axis=-1)[0])
    second = _each(value, lambda x: xp.split(x, 2, axis=-1)[1])
    return first, second


def _each(value: Answer, change: Callable[[Array], Array]) -> Answer:
    return Answer(
        change(value.expected),
        change(value.bound),
        noise=change(value.noise),
        drift=change(value.drift),
    )


def _with_error(value: Answer, largest: Array) -> Answer:
    """One more error, which is uniform up to `largest`."""
    return replace(value, bound=value.bound + largest, noise=value.noise + largest / math.sqrt(3))


def _product(xp: ArrayModule, x: Answer, y: Answer) -> Answer:
    bound, noise, drift = (
        getattr(x, kind) * (xp.abs(y.expected) + getattr(y, kind))
        + getattr(y, kind) * xp.abs(x.expected)
        for kind in ("bound", "noise", "drift")
    )
    return Answer(x.expected * y.expected, bound, noise=noise, drift=drift)
