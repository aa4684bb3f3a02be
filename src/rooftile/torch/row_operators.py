"""The operators that work along a tensor's last axis. Each is one problem of the family `rows`."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from rooftile.torch.operators import (
    DTYPES,
    Context,
    Operator,
    Tensors,
    dtype_of,
    empty_permuted,
    unbroadcast,
)
from rooftile.torch.replay import Results, launch

KERNEL = "rows/auto"
TYPES = {**DTYPES, torch.float32: "f32"}
# The operands and results that have the input's shape, and those with an element for each column. Both have its
# type. Per-row results, such as `rstd`, are FP32.
MATRICES = ("x", "y", "grad", "out")
BY_COLUMN = ("weight", "bias", "grad_weight", "grad_bias")
SCALAR_TYPES = {"eps": "float", "ignore_index": "int", "smoothing": "float"}
# Softmax and the loss read rows in place from a middle axis of up to this length, if enough lie side by side.
LONGEST_INTERLEAVED = 256
LEAST_INTERLEAVED = 16


@dataclass
class RowOperator:
    """Its `operands` and `results` have the problem's names. So do those of its `gradient`, which takes
    what it needs of them, and gives the gradients of the operands that are floats.

    A norm also has an `input_gradient`, for when no parameter is trained. That operator's `frozen_from`
    names the operation whose frozen problem it launches.
    """

    name: str
    operands: tuple[str, ...]
    results: tuple[str, ...] = ("out",)
    gradient: "RowOperator | None" = None
    input_gradient: "RowOperator | None" = None
    frozen_from: str | None = None

    def __post_init__(self) -> None:
        self._takes_interleaved = "weight" not in self.operands
        self._arrays = [name for name in self.operands if name not in SCALAR_TYPES]
        parameters = ", ".join(
            f"{SCALAR_TYPES.get(name, 'Tensor')} {name}" for name in self.operands
        )
        returned = ", ".join("Tensor" for _ in self.results)
        schema = f"{self.name}({parameters}) -> ({returned})"
        self.operator = Operator(schema, self.run, self.fake, self._save, self._backward)
        if self.gradient:
            # Where the gradient's operands are among this one's operands and results. It calls the output `y`.
            places = {name: place for place, name in enumerate(self.operands + self.results)}
            places["y"] = len(self.operands)
            arrays = self.gradient._arrays
            self._saved = [places[name] for name in arrays if name in places]
            # It takes all the scalars, which follow the arrays, or none.
            takes_scalars = len(self.gradient.operands) > len(arrays)
            self._scalars = slice(len(self._arrays), len(self.operands) if takes_scalars else 0)
            self._no_gradients = (None,) * (len(self.operands) - len(self.gradient.results))
            # The one that the forward pass does not have is the output's gradient.
            (self._grad_place,) = (place for place, name in enumerate(arrays) if name not in places)

    def _dtype(self, operands: dict[str, Any]) -> str:
        alike = {name: each for name, each in operands.items() if name in MATRICES + BY_COLUMN}
        return dtype_of(self.name, TYPES, **alike)

    def _interleaved_axis(self, x: torch.Tensor) -> int | None:
        """If `x` is a contiguous tensor's `movedim(axis, -1)`, and the kernel can read it so, that axis."""
        if not self._takes_interleaved or x.stride(-1) < LEAST_INTERLEAVED:
            return None
        if not 1 < x.shape[-1] <= LONGEST_INTERLEAVED or 0 in x.shape:
            return None
        for axis in range(x.ndim - 1):
            if x.permute(*_with_last_at(axis, x.ndim)).is_contiguous():
                return axis
        return None

    def _empty_result(self, name: str, x: torch.Tensor) -> torch.Tensor:
        if name in BY_COLUMN:
            return x.new_empty(x.shape[-1:])
        if name not in MATRICES:
            return x.new_empty(x.shape[:-1], dtype=torch.float32)
        axis = self._interleaved_axis(x)
        if axis is None:
            return x.new_empty(x.shape)
        return empty_permuted(x, x.shape, _with_last_at(axis, x.ndim))

    def fake(self, *values: Any) -> Results:
        self._dtype(dict(zip(self.operands, values, strict=True)))
        return _one_or_all([self._empty_result(name, values[0]) for name in self.results])

    def run(self, *values: Any) -> Results:
        x = values[0]
        results = {name: self._empty_result(name, x) for name in self.results}
        if x.shape[-1] == 0:
            self._dtype(dict(zip(self.operands, values, strict=True)))
            return _one_or_all([each.fill_(math.nan) for each in results.values()])
        self.launch(*values, **results)
        return _one_or_all(list(results.values()))

    def launch(self, *values: Any, **results: torch.Tensor) -> Any:
        """Gives the kernel's own outputs, in the shapes that it takes. It makes those that are left out."""
        operands = dict(zip(self.operands, values, strict=True))
        dtype = self._dtype(operands)
        x = values[0]
        axis = self._interleaved_axis(x)
        matrix_shape: tuple[int, ...] = (math.prod(x.shape[:-1]), x.shape[-1])
        if axis is not None:
            matrix_shape = (math.prod(x.shape[:axis]), math.prod(x.shape[axis:-1]), x.shape[-1])
        inputs = [_flat(name, each, matrix_shape) for name, each in operands.items()]
        outputs = {name: _flat(name, each, matrix_shape) for name, each in results.items()}
        problem = (
            f"{self.frozen_from}_{dtype}_frozen" if self.frozen_from else f"{self.name}_{dtype}"
        )
        return launch(KERNEL, problem, *inputs, **outputs)

    def _save(self, ctx: Context, inputs: tuple[Any, ...], output: Results) -> None:
        if not self.gradient:
            return
        if isinstance(output, tuple):
            known = inputs + output
            ctx.mark_non_differentiable(*output[1:])
        else:
            known = (*inputs, output)
        # Or autograd would fill the gradients that it lacks with zeros.
        ctx.set_materialize_grads(False)
        ctx.scalars = known[self._scalars]
        ctx.save_for_backward(*map(known.__getitem__, self._saved))

    def _backward(self, ctx: Context, grad: torch.Tensor | None, *_: None) -> Tensors:
        if not self.gradient:
            raise NotImplementedError(f"rooftile.torch: {self.name} has no gradient of its own")
        if grad is None:
            return (None,) * len(self.operands)
        saved = ctx.saved_tensors
        place = self._grad_place
        tensors = (*saved[:place], unbroadcast(grad), *saved[place:])
        if self.input_gradient and True not in ctx.needs_input_grad[1:]:
            for_the_others = (None,) * (len(self.operands) - 1)
            return self.input_gradient.operator(tensors), *for_the_others
        grads = self.gradient.operator(tensors, *ctx.scalars)
        if isinstance(grads, tuple):
            return grads + self._no_gradients
        return grads, *self._no_gradients


def _with_last_at(axis: int, axes: int) -> list[int]:
    """The order of axes that undoes `movedim(axis, -1)`."""
    return [*range(axis), axes - 1, *range(axis, axes - 1)]


def _flat(name: str, value: Any, matrix_shape: tuple[int, ...]) -> Any:
    """As the kernels take it: a number, a contiguous array, or a matrix with contiguous or interleaved rows."""
    if name in SCALAR_TYPES:
        return value
    if name in BY_COLUMN:
        return value.reshape(-1).contiguous()
    if name not in MATRICES:
        return value.reshape(matrix_shape[:-1]).contiguous()
    matrix = value.reshape(matrix_shape)
    if len(matrix_shape) == 3:
        return matrix.mT.contiguous().mT
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()


def _one_or_all(results: list[torch.Tensor]) -> Results:
    return results[0] if len(results) == 1 else tuple(results)


SOFTMAX = RowOperator(
    "softmax", ("x",), gradient=RowOperator("softmax_backward", ("y", "grad"))
).operator
LOG_SOFTMAX = RowOperator(
    "log_softmax", ("x",), gradient=RowOperator("log_softmax_backward", ("y", "grad"))
).operator
CROSS_ENTROPY_BACKWARD = RowOperator(
    "cross_entropy_backward", ("x", "target", "grad_loss", "ignore_index")
)
CROSS_ENTROPY_AND_GRADIENT = RowOperator(
    "cross_entropy_and_gradient", CROSS_ENTROPY_BACKWARD.operands, ("out", "loss")
).operator
CROSS_ENTROPY_FORWARD = RowOperator(
    "cross_entropy", ("x", "target", "ignore_index"), ("loss",), CROSS_ENTROPY_BACKWARD
)
CROSS_ENTROPY = CROSS_ENTROPY_FORWARD.operator
SMOOTHED_CROSS_ENTROPY = RowOperator(
    "smoothed_cross_entropy",
    (*CROSS_ENTROPY_FORWARD.operands, "smoothing"),
    ("loss",),
    RowOperator("smoothed_cross_entropy_backward", (*CROSS_ENTROPY_BACKWARD.operands, "smoothing")),
).operator


def _norm(name: str, parameters: tuple[str, ...], statistics: tuple[str, ...]) -> Operator:
    backward = f"{name}_backward"
    operands = ("x", "weight", "grad", *statistics)
    gradients = ("out", *(f"grad_{each}" for each in parameters))
    return RowOperator(
        name,
        ("x", *parameters, "eps"),
        ("out", *statistics),
        gradient=RowOperator(backward, operands, gradients),
        input_gradient=RowOperator(f"{backward}_frozen", operands, frozen_from=backward),
    ).operator


RMSNORM = _norm("rmsnorm", ("weight",), ("rstd",))
LAYERNORM = _norm("layernorm", ("weight", "bias"), ("mean", "rstd"))
