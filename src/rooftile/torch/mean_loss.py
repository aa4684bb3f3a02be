"""The mean of a cross entropy's losses, over the rows whose target is not ignored."""

import torch

from rooftile.torch.operators import Context, Operator, Tensors
from rooftile.torch.replay import launch
from rooftile.torch.row_operators import KERNEL, TYPES


def mean_loss(
    losses: torch.Tensor, target: torch.Tensor, ignore_index: int, dtype: torch.dtype
) -> torch.Tensor:
    """An ignored row's gradient is left for the cross entropy's own backward pass to drop."""
    mean, _ = _MEAN_LOSS((losses, target), ignore_index, dtype)
    return mean


def _fake(
    losses: torch.Tensor, target: torch.Tensor, ignore_index: int, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean, and the count of rows in it."""
    return losses.new_empty((), dtype=dtype), losses.new_empty(())


def _run(
    losses: torch.Tensor, target: torch.Tensor, ignore_index: int, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    problem = f"mean_loss_{TYPES[dtype]}"
    mean, count = launch(KERNEL, problem, losses.contiguous(), target.contiguous(), ignore_index)
    return mean, count


def _save(ctx: Context, inputs: tuple[torch.Tensor, ...], output: Tensors) -> None:
    _, count = output
    ctx.shape = inputs[0].shape
    ctx.mark_non_differentiable(count)
    ctx.save_for_backward(count)


def _backward(ctx: Context, grad: torch.Tensor, _grad_count: torch.Tensor) -> Tensors:
    (count,) = ctx.saved_tensors
    return grad.expand(ctx.shape) / count.expand(ctx.shape), None, None, None


_MEAN_LOSS = Operator(
    "mean_loss(Tensor losses, Tensor target, int ignore_index, ScalarType dtype) -> (Tensor, Tensor)",
    _run,
    _fake,
    _save,
    _backward,
)
