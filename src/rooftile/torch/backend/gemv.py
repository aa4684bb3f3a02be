"""Replaces the linear layers of a few tokens in a CUDA graph, each with its norm and its gate or residual.

The kernel gains by loading its weights while the kernel before it still runs, so they must be inputs of
the graph that it does not write.
"""

from collections.abc import Iterator, Mapping, Sequence

from torch.fx import Graph, Node

from rooftile.torch.backend import epilogues, joining, policy
from rooftile.torch.backend.decisions import note_taken
from rooftile.torch.backend.gemv_operator import GEMV, MOST_MATRICES
from rooftile.torch.backend.nodes import aten, insert, is_call, is_constant, replace, value
from rooftile.torch.backend.options import Options
from rooftile.torch.backend.patterns import RmsNorm, rms_norm_of, unreshaped
from rooftile.torch.backend.projections import Projection, remaining

GATES = ("silu", "gelu")
# K is a multiple of this.
PANEL = 64


def rewrite(projections: Mapping[Node, Projection], options: Options) -> None:
    if not options.has_cuda_graphs:
        return
    fit = {node: each for node, each in projections.items() if _is_supported(each)}

    def pay() -> Iterator[Projection]:
        for each in remaining(fit):
            if not options.unless_forced(policy.fused_gemm(each.columns, each.depth)):
                yield each

    for each in pay():
        _fuse_gated(each, fit)
    for each in pay():
        _fuse_gated_halves(each)
    for each in pay():
        _fuse_residual(each)
    for group in joining.groups_of(remaining(fit)):
        columns = sum(each.columns for each in group)
        if not options.unless_forced(policy.fused_gemm(columns, group[0].depth)):
            _join(group)
    for each in pay():
        replace(each.node, _gemv(each.node, [each], [each.weight(each.node)]))


def load_early(graph: Graph) -> None:
    """A kernel from before the graph may still be writing the weights, until one of these layers has waited."""
    after_a_layer: set[Node] = set()
    for node in graph.nodes:
        inputs = node.all_input_nodes
        if any(each in after_a_layer or is_call(each, GEMV) for each in inputs):
            after_a_layer.add(node)
            if is_call(node, GEMV):
                node.update_arg(len(node.args) - 1, True)


def _is_loadable(node: Node) -> bool:
    """Whether it is constant, and has rows that TMA can read in place."""
    tensor = value(node)
    *steps, last = sorted(tensor.stride(), reverse=True)
    steps.append(tensor.storage_offset())
    is_aligned = all(isinstance(step, int) and step % 8 == 0 for step in steps)
    return is_aligned and last == 1 and is_constant(node)


def _is_supported(projection: Projection) -> bool:
    rows = value(projection.input).shape[0]
    has_few_rows = isinstance(rows, int) and 0 < rows <= policy.FEW_ROWS
    is_whole = projection.depth % PANEL == 0
    return has_few_rows and is_whole and _is_loadable(projection.transposed_weight)


def _norm_before(projection: Projection) -> RmsNorm | None:
    norm = rms_norm_of(unreshaped(projection.input))
    if norm is None or value(norm.weight).shape != (projection.depth,):
        return None
    return norm if _is_loadable(norm.weight) else None


def _gemv(
    before: Node,
    group: Sequence[Projection],
    weights: Sequence[Node],
    gate: str | None = None,
    residual: Node | None = None,
) -> Node:
    """The projections of the group have one input, and all have a bias or none has."""
    first = group[0]
    absent = [None] * (MOST_MATRICES - len(weights))
    biases = [each.bias and joining.hoisted(each.bias, before) for each in group]
    biases += [None] * (MOST_MATRICES - len(biases))
    norm = _norm_before(first)
    parts = {"a norm": norm, f"a {gate} gate": gate, "a residual": residual}
    fused = " and ".join(name for name, part in parts.items() if part)
    tensors = [value(each) for each in (first.input, *weights)]
    note_taken("gemm", tensors, f"gemv with {fused}" if fused else "gemv")
    input = first.input
    norm_weight = None
    numbers = (0.0, 0.0)
    if norm:
        input = insert(before, aten.reshape.default, norm.input, [-1, first.depth])
        norm_weight = norm.weight
        numbers = (norm.eps, norm.offset)
    operands = (input, *weights, *absent, *biases, norm_weight, residual)
    return insert(before, GEMV, *operands, gate, *numbers, False)


def _fuse_gated(gate: Projection, projections: Mapping[Node, Projection]) -> None:
    found = epilogues.gated_pair(gate, projections, GATES)
    if found:
        (activation, product, _), up = found
        weights = [gate.weight(product), up.weight(product)]
        replace(product, gate.like_result(_gemv(product, [gate], weights, activation), product))


def _fuse_gated_halves(projection: Projection) -> None:
    found = epilogues.gated_halves(projection, GATES)
    if found:
        activation, product, _ = found
        weight = projection.weight(product)
        half = projection.columns // 2
        halves = [insert(product, aten.slice.Tensor, weight, 0, i, i + half) for i in (0, half)]
        fused = _gemv(product, [projection], halves, activation)
        replace(product, insert(product, aten.reshape.default, fused, list(value(product).shape)))


def _fuse_residual(projection: Projection) -> None:
    found = epilogues.residual_of(projection)
    if found:
        total, addend = found
        residual = insert(total, aten.reshape.default, addend, [-1, projection.columns])
        fused = _gemv(total, [projection], [projection.weight(total)], residual=residual)
        replace(total, projection.like_result(fused, total))


def _join(group: list[Projection]) -> None:
    place = group[0].node
    weights = [joining.hoisted(each.weight(each.node), place) for each in group]
    joining.share_out(_gemv(place, group, weights), group)
