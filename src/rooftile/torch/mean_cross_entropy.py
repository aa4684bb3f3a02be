"""A cross entropy's mean over the rows whose target is not ignored, as one operator with two launches."""

from typing import Any

import torch

from rooftile.torch.operators import Context, Operator, Tensors
from rooftile.torch.replay import launch
from rooftile.torch.row_operators import (
    CROSS_ENTROPY_BACKWARD,
    CROSS_ENTROPY_FORWARD,
    KERNEL,
    TYPES,
)


def _check(x: torch.Tensor, target: torch.Tensor) -> None:
    if target.shape != x.shape[:-1]:
        raise RuntimeError(
            f"rooftile.torch.cross_entropy: target must be int64 of {tuple(x.shape[:-1])}, or probabilities "
            f"of {x.shape}, not {target.dtype} of {target.shape}"
        )


def _fake(
    x: torch.Tensor, target: torch.Tensor, ignore_index: int, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean, and the count of rows in it."""
    _check(x, target)
    losses = CROSS_ENTROPY_FORWARD.fake(x, target, ignore_index)
    assert isinstance(losses, torch.Tensor)
    return losses.new_empty((), dtype=dtype), losses.new_empty(())


def _run(
    x: torch.Tensor, target: torch.Tensor, ignore_index: int, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    _check(x, target)
    # The kernel makes the losses itself, so that the call can be replayed. It takes no empty rows.
    make_losses = CROSS_ENTROPY_FORWARD.launch if x.shape[-1] else CROSS_ENTROPY_FORWARD.run
    losses: Any = make_losses(x, target, ignore_index)
    problem = f"mean_loss_{TYPES[dtype]}"
    mean, count = launch(
        KERNEL, problem, losses.view(-1), target.reshape(-1).contiguous(), ignore_index
    )
    return mean, count


def _save(ctx: Context, inputs: tuple[Any, ...], output: Tensors) -> None:
    x, target, ctx.ignore_index, _ = inputs
    _, count = output
    ctx.mark_non_differentiable(count)
    # Or autograd would fill a gradient for the count with zeros.
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x, target, count)


def _backward(ctx: Context, grad: torch.Tensor | None, _grad_count: None) -> Tensors:
    if grad is None:
        return None, None, None, None
    x, target, count = ctx.saved_tensors
    # The kernel drops an ignored row's share itself.
    shares = grad / count.expand(target.shape)
    grad_x = CROSS_ENTROPY_BACKWARD.operator((x, target, shares), ctx.ignore_index)
    return grad_x, None, None, None


MEAN_CROSS_ENTROPY = Operator(
    "mean_cross_entropy(Tensor x, Tensor target, int ignore_index, ScalarType dtype) -> (Tensor, Tensor)",
    _run,
    _fake,
    _save,
    _backward,
)
