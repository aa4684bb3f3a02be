"""Replaces an output head and its `cross_entropy` in Dynamo's graph, if nothing else reads the logits."""

import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from rooftile.torch.backend import policy
from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.backend.nodes import calls, insert_function, is_call, replace, value
from rooftile.torch.backend.options import Options
from rooftile.torch.linear_loss import linear_cross_entropy

OPERATION = "loss"
RESHAPES = ("view", "reshape", "flatten", torch.reshape, torch.flatten)
COPIES = ("float", "to", "contiguous")


class _CrossEntropy(NamedTuple):
    input: Node
    target: Node
    weight: Node | None = None
    size_average: Any = None
    ignore_index: Any = -100
    reduce: Any = None
    reduction: str = "mean"
    label_smoothing: Any = 0.0


class _Linear(NamedTuple):
    input: Node
    weight: Node
    bias: Node | None = None


def rewrite(graph: Graph, options: Options) -> None:
    for node in calls(graph, functional.cross_entropy):
        call = _CrossEntropy(*node.args, **node.kwargs)
        logits = value(call.input)
        path = _path_from_head(call.input)
        if not path:
            note_left(OPERATION, [logits], "its logits do not come straight from a linear layer")
            continue
        head = _Linear(*path[0].args, **path[0].kwargs)
        tensors = [logits, value(head.weight)]
        reason = (
            options.excludes(OPERATION, value(path[0]))
            or _unsupported(call, head, path)
            or options.unless_forced(policy.loss(*tensors))
        )
        if reason:
            note_left(OPERATION, tensors, reason)
            continue
        note_taken(OPERATION, tensors, "linear_cross_entropy")
        _fuse(node, call, head, path)


def _path_from_head(logits: Node) -> list[Node]:
    """The linear layer, and the steps that lead from it to these logits and change no row."""
    path = [logits]
    while _keeps_rows(path[0]):
        path.insert(0, path[0].args[0])
    return path if is_call(path[0], functional.linear) else []


def _keeps_rows(node: Node) -> bool:
    if not is_call(node, operator.getitem, *RESHAPES, *COPIES) or not node.args:
        return False
    source = value(node.args[0])
    result = value(node)
    if not isinstance(source, torch.Tensor) or not source.ndim or not result.ndim:
        return False
    if not statically_known_true(source.shape[-1] == result.shape[-1]):
        return False
    if is_call(node, operator.getitem):
        return _slices_rows(node.args[1], source.ndim)
    is_exact = result.dtype in (source.dtype, torch.float32)
    return bool(is_exact and result.device == source.device)


def _slices_rows(index: Any, rank: int) -> bool:
    """Whether it is like `[..., :-1, :]`, with constant bounds, and the last axis whole."""
    parts = index if isinstance(index, tuple) else (index,)
    slices = [each for each in parts if each is not Ellipsis]
    if not all(isinstance(each, slice) for each in slices):
        return False
    bounds = [bound for each in slices for bound in (each.start, each.stop, each.step)]
    reaches_last_axis = len(slices) == rank or len(slices) < len(parts)
    is_whole = not reaches_last_axis or parts[-1] in (Ellipsis, slice(None))
    return is_whole and not any(isinstance(each, Node) for each in bounds)


def _unsupported(call: _CrossEntropy, head: _Linear, path: list[Node]) -> str | None:
    if any(len(each.users) > 1 for each in path):
        return (
            "the logits are returned or used again; compile a function that returns only the loss"
        )
    has_old_reduction = call.size_average is not None or call.reduce is not None
    if has_old_reduction or call.reduction not in ("mean", "sum"):
        return "its reduction is neither mean nor sum"
    if call.weight is not None or isinstance(call.label_smoothing, Node) or call.label_smoothing:
        return "it has class weights or label smoothing"
    if value(call.input).ndim != 2 or value(call.target).dtype != torch.int64:
        return "it does not have a matrix of logits, and one class for each row"
    weight = value(head.weight)
    if weight.ndim != 2 or (head.bias and value(head.bias).shape != weight.shape[:1]):
        return "the linear layer's weight or bias has an unusual shape"
    if value(call.input).requires_grad != value(path[0]).requires_grad:
        return "the logits are detached on the way"
    steps = [each for each in path if is_call(each, operator.getitem, *RESHAPES)]
    if any(is_call(each, operator.getitem) for each in steps[1:]):
        return "the logits are sliced after a reshape or another slice"
    return None


def _fuse(node: Node, call: _CrossEntropy, head: _Linear, path: list[Node]) -> None:
    linear = path[0]
    dtype = value(linear).dtype
    operands = [
        each and insert_function(linear, snapshot, each, dtype, like=value(each).to(dtype))
        for each in head
    ]
    index = next((each.args[1] for each in path if is_call(each, operator.getitem)), Ellipsis)
    settings = (index, call.reduction, call.ignore_index, value(node).dtype)
    fused = insert_function(node, head_loss, *operands, call.target, *settings, like=value(node))
    replace(node, fused)


def snapshot(operand: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """An operand as the linear layer met it, with that place's autocast and gradient mode.

    The model may write to it before the loss. If it does not, Inductor drops the copy.
    """
    return operand.to(dtype).clone()


def head_loss(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    target: torch.Tensor,
    index: Any,
    reduction: str,
    ignore_index: int,
    dtype: torch.dtype,
) -> torch.Tensor:
    """`index` chose the rows of the logits, and now chooses those of the input."""
    rows = input[index].reshape(-1, weight.shape[1])
    with torch.autocast(input.device.type, enabled=False):
        loss = linear_cross_entropy(
            rows, weight, target, linear_bias=bias, reduction=reduction, ignore_index=ignore_index
        )
    return loss.to(dtype)


FUNCTIONS = (head_loss, snapshot)
