"""Replaces the FP32 GEMMs of an ATen graph. One kernel reads every layout, so the backward pass's count too."""

import math

import torch
from torch.fx import Graph, Node

from rooftile.torch.backend import policy
from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.backend.nodes import aten, calls, insert, replace, traced_shape, value
from rooftile.torch.backend.options import Options
from rooftile.torch.backend.projections import Projection

OPERATION = "gemm"


def is_fp32(node: Node) -> bool:
    return bool(value(node).dtype == torch.float32)


def rewrite(graph: Graph, options: Options) -> None:
    for node in calls(graph, aten.mm.default, aten.addmm.default, aten.bmm.default):
        if not is_fp32(node):
            continue
        gemm = Projection(node)
        if reason := _objection(gemm, options):
            note_left(OPERATION, gemm.tensors, reason)
        elif gemm.bias:
            note_taken(OPERATION, gemm.tensors, "linear")
            operands = (gemm.input, gemm.weight(node), gemm.bias)
            replace(node, insert(node, torch.ops.rooftile.linear.default, *operands))
        else:
            note_taken(OPERATION, gemm.tensors, "matmul")
            replace(node, insert(node, torch.ops.rooftile.matmul.default, *node.args))


def _objection(gemm: Projection, options: Options) -> str | None:
    result = value(gemm.node)
    if reason := options.excludes(OPERATION, result, (torch.float32,)) or gemm.unusual_sum():
        return reason
    depth = traced_shape(value(gemm.input))[-1]
    flops = 2 * math.prod(traced_shape(result)) * depth
    return options.unless_forced(policy.fp32_gemm(flops))
