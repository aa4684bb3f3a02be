"""Replaces `layer_norm` and `rms_norm` in Dynamo's graph."""

import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node
from torch.nn import functional

from rooftile.torch.backend import policy
from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.backend.nodes import calls, insert_function, is_call, replace, value
from rooftile.torch.backend.options import Options
from rooftile.torch.rows import layer_norm, rms_norm

OPERATION = "norm"
RMS_NORMS = (functional.rms_norm, torch.rms_norm)
GEMMS = (functional.linear, torch.matmul, torch.mm, torch.addmm, operator.matmul)
FUNCTIONS = (layer_norm, rms_norm)


class _LayerNorm(NamedTuple):
    input: Node
    normalized_shape: Any
    weight: Node | None = None
    bias: Node | None = None
    eps: Any = 1e-5


class _RmsNorm(NamedTuple):
    input: Node
    normalized_shape: Any
    weight: Node | None = None
    eps: Any = None


def rewrite(graph: Graph, options: Options) -> None:
    for node in calls(graph, functional.layer_norm, *RMS_NORMS):
        is_rms = is_call(node, *RMS_NORMS)
        call = (_RmsNorm if is_rms else _LayerNorm)(*node.args, **node.kwargs)
        result = value(node)
        reason = options.excludes(OPERATION, result) or _unsupported(call, result)
        reason = reason or options.unless_forced(
            policy.norm(
                result,
                stands_alone=_stands_alone(node, call.input),
                is_rms_inference=is_rms and not result.requires_grad,
            )
        )
        if reason:
            note_left(OPERATION, [result], reason)
            continue
        function = rms_norm if is_rms else layer_norm
        note_taken(OPERATION, [result], function.__name__)
        replace(node, insert_function(node, function, *call, like=result))


def _unsupported(call: _LayerNorm | _RmsNorm, result: torch.Tensor) -> str | None:
    parameters = call[2:-1]
    if None in parameters or value(call.weight).ndim != 1:
        return "it lacks a parameter, or spans several axes"
    if any(value(each).dtype != result.dtype for each in (call.input, *parameters)):
        return "its operands differ in type"
    if not (value(call.input).is_contiguous() and result.is_contiguous()):
        return "its rows are not contiguous"
    return None


def _stands_alone(node: Node, input: Node) -> bool:
    """Whether Inductor would give it a kernel of its own."""
    neighbours = [input, *node.users]
    return all(each.op in ("placeholder", "output") or is_call(each, *GEMMS) for each in neighbours)
