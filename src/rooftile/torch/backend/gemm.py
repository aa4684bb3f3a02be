"""Replaces the 16-bit GEMMs of an ATen graph. The fusions that save the most come first."""

from collections.abc import Iterator, Mapping
from itertools import filterfalse

import torch
from torch.fx import Graph, Node

from rooftile.torch.backend import epilogues, fp32, gemv, policy
from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.backend.joining import join_projections
from rooftile.torch.backend.nodes import aten, calls, insert, replace, value
from rooftile.torch.backend.options import Options
from rooftile.torch.backend.projections import Projection, remaining

OPERATION = "gemm"


def rewrite(graph: Graph, options: Options) -> None:
    projections = {}
    for node in filterfalse(fp32.is_fp32, calls(graph, aten.mm.default, aten.addmm.default)):
        projection = Projection(node)
        if reason := options.excludes(OPERATION, value(node)) or projection.unsupported():
            note_left(OPERATION, projection.tensors, reason)
        else:
            projections[node] = projection
    gemv.rewrite(projections, options)
    for each in _open_to_epilogues(projections, options):
        epilogues.fuse_gated(each, projections)
    for each in _open_to_epilogues(projections, options):
        epilogues.fuse_gated_halves(each)
    for each in _open_to_epilogues(projections, options):
        epilogues.fuse_activation(each, options)
    for each in _open_to_epilogues(projections, options):
        epilogues.fuse_residual(each, options)
    join_projections(remaining(projections), options)
    for each in remaining(projections):
        _replace_alone(each, options)
    gemv.load_early(graph)
    batched = filterfalse(fp32.is_fp32, calls(graph, aten.bmm.default))
    for node in (*batched, *calls(graph, aten.baddbmm.default)):
        tensors = [value(each) for each in node.args[-2:]]
        note_left(OPERATION, tensors, "it is batched, where we tie at best")


def _open_to_epilogues(
    projections: Mapping[Node, Projection], options: Options
) -> Iterator[Projection]:
    for each in remaining(projections):
        if each.is_bf16 and not options.unless_forced(policy.fused_gemm(each.columns, each.depth)):
            yield each


def _replace_alone(projection: Projection, options: Options) -> None:
    node = projection.node
    reason = policy.gemm(value(projection.input), projection.columns, options)
    if reason := options.unless_forced(reason):
        note_left(OPERATION, projection.tensors, reason)
        return
    note_taken(OPERATION, projection.tensors, "linear")
    operands = (projection.input, projection.weight(node), projection.bias)
    replace(node, insert(node, torch.ops.rooftile.linear.default, *operands))
