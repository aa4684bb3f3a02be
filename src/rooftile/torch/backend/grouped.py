"""Replaces grouped GEMMs in an ATen graph."""

from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from rooftile.parts.gemm.grouped import MOST_GROUPS
from rooftile.torch.backend import policy
from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.backend.nodes import aten, calls, insert, replace, value
from rooftile.torch.backend.options import Options

OPERATION = "grouped_gemm"


class _Call(NamedTuple):
    input: Node
    weights: Node
    offs: Node | None = None
    bias: Node | None = None
    out_dtype: torch.dtype | None = None


def rewrite(graph: Graph, options: Options) -> None:
    for node in calls(graph, aten._grouped_mm.default):
        call = _Call(*node.args, **node.kwargs)
        tensors = [value(call.input), value(call.weights)]
        reason = (
            options.excludes(OPERATION, value(node))
            or _unsupported(call, value(node))
            or options.unless_forced(policy.grouped_gemm(*tensors))
        )
        if reason:
            note_left(OPERATION, tensors, reason)
            continue
        note_taken(OPERATION, tensors, "grouped_mm")
        operator = torch.ops.rooftile.grouped_mm.default
        replace(node, insert(node, operator, call.input, call.weights, call.offs))


def _unsupported(call: _Call, result: torch.Tensor) -> str | None:
    input = value(call.input)
    weights = value(call.weights)
    if input.ndim != 2 or weights.ndim != 3 or call.offs is None:
        return "its groups are not ranges of rows"
    if call.bias is not None or result.dtype != input.dtype:
        return "it has a bias, or another type of result"
    groups, depth, columns = weights.shape
    if not 1 <= groups <= MOST_GROUPS or depth % 8 or columns % 8 or 0 in (*input.shape, columns):
        return f"it is empty, or has over {MOST_GROUPS} groups or rows that are not aligned"
    if not (input.is_contiguous() and weights.mT.is_contiguous()):
        return "its operands are not contiguous along K, as in a backward pass"
    return None
