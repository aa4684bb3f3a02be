"""Replaces forward convolutions in an ATen graph."""

from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from rooftile.torch.backend import policy
from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.backend.nodes import aten, calls, insert, replace, value
from rooftile.torch.backend.options import Options

OPERATION = "convolution"
# The kernels' limits.
LARGEST_STEP = 2**14 - 1
MOST_PIXELS = 2**30


class _Call(NamedTuple):
    input: Node
    weight: Node
    bias: Node | None
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int


def rewrite(graph: Graph, options: Options) -> None:
    for node in calls(graph, aten.convolution.default):
        call = _Call(*node.args)
        result = value(node)
        x = value(call.input)
        weight = value(call.weight)
        tensors = [x, weight]
        reason = (
            options.excludes(OPERATION, result)
            or _unsupported(call, result)
            or options.unless_forced(
                policy.convolution(x, weight, result, call.stride, call.groups)
            )
        )
        if reason:
            note_left(OPERATION, tensors, reason)
            continue
        note_taken(OPERATION, tensors, "conv2d")
        operands = (call.input, call.weight, call.bias)
        steps = (call.stride, call.padding, call.dilation)
        replace(
            node, insert(node, torch.ops.rooftile.conv2d.default, *operands, *steps, call.groups)
        )
    for node in calls(graph, aten.convolution_backward.default):
        tensors = [value(each) for each in node.args[1:3]]
        note_left(OPERATION, tensors, "we have no kernel for its gradient")


def _unsupported(call: _Call, result: torch.Tensor) -> str | None:
    if call.transposed or result.ndim != 4:
        return "it is transposed, or not 2-D"
    steps = [*call.stride, *call.padding, *call.dilation]
    are_constant = all(isinstance(each, int) for each in (*steps, call.groups))
    if len(steps) != 6 or not are_constant or max(steps) > LARGEST_STEP:
        return "its stride, padding or dilation is dynamic or unusual"
    batch, _, height, width = result.shape
    if batch * height * width > MOST_PIXELS:
        return "it has too many pixels"
    # Inductor chooses one layout for a whole network, from the convolutions that it can see.
    tensors = (value(call.input), value(call.weight), result)
    if not all(each.is_contiguous(memory_format=torch.channels_last) for each in tensors):
        return "it is not channels-last; convert the model and its input to torch.channels_last"
    return None
