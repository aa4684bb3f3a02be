"""`linear_cross_entropy`: an output head and its loss, one chunk of rows at a time.

A chunk's logits are gone before the next chunk's are made. So the forward call also computes the gradients,
while it has those logits, and the backward call only scales them. That takes three GEMMs, as the plain head does.
"""

from collections.abc import Sequence
from typing import Any

import torch

from rooftile.torch.operators import Context, Operator, Tensors, autocast, dtype_of
from rooftile.torch.products import linear
from rooftile.torch.row_operators import CROSS_ENTROPY, CROSS_ENTROPY_AND_GRADIENT
from rooftile.torch.scalars import as_int

NAME = "rooftile.torch.linear_cross_entropy"
# Each chunk reads and writes the weight's whole gradient, so with fewer rows its GEMM would wait for memory.
CHUNK_ROWS = 2048
# The logits' gradients are probabilities. This factor uses FP16's whole range, so that small ones survive.
GRADIENT_SCALE = 2.0**15


def linear_cross_entropy(
    input: torch.Tensor,
    linear_weight: torch.Tensor,
    target: torch.Tensor,
    *,
    linear_bias: torch.Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    chunk_rows: int = CHUNK_ROWS,
) -> torch.Tensor:
    """The cross entropy of `linear(input, linear_weight, linear_bias)`, in FP32.

    `input` is (..., hidden), and `target` has a class for each of its rows. Only `chunk_rows` rows of
    logits exist at a time.
    """
    if reduction not in ("mean", "sum"):
        raise NotImplementedError(f"{NAME} takes the reduction mean or sum, not {reduction!r}")
    ignore_index = as_int("ignore_index", ignore_index)
    chunk_rows = as_int("chunk_rows", chunk_rows)
    if chunk_rows < 1:
        raise ValueError(f"{NAME}: chunk_rows must be positive, not {chunk_rows}")
    head = autocast(input, linear_weight, linear_bias)
    is_learning = torch.is_grad_enabled()
    wanted = tuple(is_learning and each is not None and each.requires_grad for each in head)
    total = _SUMMED_LOSS((*head, target), ignore_index, chunk_rows, wanted)[0]
    if reduction == "sum":
        return total
    count = (target != ignore_index).sum()
    # As in PyTorch, the mean of no rows is NaN and its gradients are zeros.
    return torch.where(count > 0, total / count.clamp(min=1), torch.nan)


def _check(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, target: torch.Tensor
) -> None:
    dtype_of("linear_cross_entropy", input=input, linear_weight=weight, linear_bias=bias)
    if weight.ndim != 2 or input.shape[-1:] != weight.shape[1:] or 0 in weight.shape:
        raise RuntimeError(
            f"{NAME}: input must be (..., hidden) and linear_weight (classes, hidden), "
            f"not {input.shape} and {weight.shape}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"{NAME}: linear_bias must be {weight.shape[:1]}, not {bias.shape}")
    rows = input.shape[:-1]
    if target.dtype != torch.int64 or target.shape != rows or target.device != input.device:
        raise RuntimeError(
            f"{NAME}: target must be int64 of {rows} on {input.device}, "
            f"not {target.dtype} of {target.shape} on {target.device}"
        )


def _fake(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    target: torch.Tensor,
    ignore_index: int,
    chunk_rows: int,
    wanted: Sequence[bool],
) -> tuple[Any, ...]:
    """The sum of the losses, and those of its gradients that are wanted, times GRADIENT_SCALE."""
    _check(input, weight, bias, target)
    shapes = (input.shape, weight.shape, weight.shape[:1])
    gradients = [
        input.new_empty(shape, dtype=torch.float32) if is_wanted else None
        for shape, is_wanted in zip(shapes, wanted, strict=True)
    ]
    return input.new_empty((), dtype=torch.float32), *gradients


def _run(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    target: torch.Tensor,
    ignore_index: int,
    chunk_rows: int,
    wanted: Sequence[bool],
) -> Tensors:
    results = _fake(input, weight, bias, target, ignore_index, chunk_rows, wanted)
    if not target.numel():
        return tuple(None if each is None else each.zero_() for each in results)
    total, grad_input, grad_weight, grad_bias = results
    hidden = weight.shape[1]
    all_rows = input.reshape(-1, hidden)
    all_labels = target.reshape(-1)
    scales = torch.full_like(all_labels[:chunk_rows], GRADIENT_SCALE, dtype=torch.float32)
    if grad_bias is not None:
        grad_bias.zero_()
    losses = []
    for start in range(0, len(all_labels), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        labels = all_labels[chunk]
        # Selected, since an ignored row's NaN times its gradient of zero would reach the weight.
        rows = torch.where(labels[:, None] != ignore_index, all_rows[chunk], 0)
        logits = linear(rows, weight, bias)
        if not any(wanted):
            losses.append(CROSS_ENTROPY((logits, labels), ignore_index))
            del logits
            continue
        operands = (logits, labels, scales[: len(labels)])
        grad_logits, loss = CROSS_ENTROPY_AND_GRADIENT(operands, ignore_index)
        losses.append(loss)
        del logits, operands
        if grad_input is not None:
            _accumulate(grad_input.view(-1, hidden)[chunk], grad_logits, weight, is_first=True)
        if grad_weight is not None:
            _accumulate(grad_weight, grad_logits.mT, rows, is_first=start == 0)
        if grad_bias is not None:
            grad_bias += grad_logits.sum(0, dtype=torch.float32)
        del grad_logits
    torch.sum(torch.cat(losses), 0, out=total)
    return results


def _accumulate(sums: torch.Tensor, a: torch.Tensor, b: torch.Tensor, *, is_first: bool) -> None:
    """Adds `a @ b` to FP32 sums. This GEMM is PyTorch's, since none of ours adds to its own output."""
    torch.addmm(sums, a, b, out_dtype=torch.float32, beta=0 if is_first else 1, out=sums)


def _save(ctx: Context, inputs: tuple[Any, ...], output: Tensors) -> None:
    ctx.dtype = inputs[0].dtype
    _, *gradients = output
    for is_needed, gradient in zip(ctx.needs_input_grad, gradients, strict=False):
        if is_needed and gradient is None:
            raise RuntimeError(f"{NAME} was traced without a gradient that is now needed")
    ctx.mark_non_differentiable(*(each for each in gradients if each is not None))
    # Or autograd would fill gradients for those with zeros.
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*gradients)


def _backward(ctx: Context, grad: torch.Tensor | None, *_: None) -> Tensors:
    if torch.is_grad_enabled():
        raise NotImplementedError(f"{NAME} has no second-order gradient")
    gradients: list[torch.Tensor | None] = []
    for sums in ctx.saved_tensors:
        if sums is None or grad is None:
            gradients.append(None)
            continue
        # With `out`, no second FP32 matrix of the weight's size is made.
        rounded = torch.empty_like(sums, dtype=ctx.dtype)
        gradients.append(torch.mul(sums, grad / GRADIENT_SCALE, out=rounded))
    return *gradients, None, None, None, None


_SUMMED_LOSS = Operator(
    "linear_cross_entropy(Tensor input, Tensor weight, Tensor? bias, Tensor target, "
    "int ignore_index, int chunk_rows, bool[3] wanted) -> (Tensor, Tensor?, Tensor?, Tensor?)",
    _run,
    _fake,
    _save,
    _backward,
)
