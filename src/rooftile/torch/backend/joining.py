"""Makes one launch of two or three projections of one input, such as Q, K and V."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import torch
from torch.fx import Node

from rooftile.parts.gemm.views import LEAST_SEAM_STEP
from rooftile.torch.backend import policy
from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.backend.gemm_operators import JOINED_LINEAR
from rooftile.torch.backend.nodes import (
    aten,
    insert,
    is_constant,
    is_view,
    namespace,
    readers,
    reads_storage,
    replace,
    retrace,
    value,
)
from rooftile.torch.backend.options import Options
from rooftile.torch.backend.projections import Projection

MOST_JOINED = 3


def join_projections(projections: Iterable[Projection], options: Options) -> None:
    for group in groups_of(projections):
        _join(group, options)


def groups_of(projections: Iterable[Projection]) -> Iterator[list[Projection]]:
    """Those that can share a launch, in the graph's order."""
    groups: dict[Hashable, list[Projection]] = defaultdict(list)
    for each in projections:
        if _can_join(each):
            groups[each.source, each.bias is None].append(each)
    for group in groups.values():
        # An adapter's narrow projections have the same input.
        widest = sorted(group, key=lambda each: -each.columns)[:MOST_JOINED]
        if len(widest) > 1:
            yield [each for each in group if each in widest]


def _can_join(projection: Projection) -> bool:
    """Its result becomes some columns of a wider matrix, and it may run earlier than it did."""
    parameters = [each for each in (projection.transposed_weight, projection.bias) if each]
    return (
        projection.columns % LEAST_SEAM_STEP == 0
        and all(is_constant(each, may_be_cast=True) for each in parameters)
        and all(_takes_any_strides(each) for each in readers(projection.node))
    )


def _takes_any_strides(reader: Node) -> bool:
    """The graph's outputs do not. One that the backward pass keeps would also keep the whole matrix alive."""
    return namespace(reader) in ("aten", "prims", "rooftile") and not reads_storage(reader)


def _join(group: list[Projection], options: Options) -> None:
    first = group[0]
    columns = sum(each.columns for each in group)
    tensors = [value(first.input), *(each.tensors[1] for each in group)]
    is_in_place = first.is_bf16 and first.bias is None
    if is_in_place:
        reason = policy.fused_gemm(columns, first.depth)
    else:
        reason = policy.copied_weights(value(first.input), columns)
    if reason := options.unless_forced(reason):
        note_left("joining", tensors, reason)
        return
    place = first.node
    weights = [hoisted(each.weight(each.node), place) for each in group]
    if is_in_place:
        note_taken("gemm", tensors, "joined_linear")
        joined = insert(place, JOINED_LINEAR, first.input, *weights)
    else:
        note_taken("gemm", tensors, "linear on a joined copy of the weights")
        operands = [first.input, insert(place, aten.cat.default, weights)]
        if first.bias is not None:
            biases = [hoisted(each.bias, place) for each in group]
            operands.append(insert(place, aten.cat.default, biases))
        joined = insert(place, torch.ops.rooftile.linear.default, *operands)
    share_out(joined, group)


def share_out(joined: Node, group: list[Projection]) -> None:
    """Each projection becomes its own columns of the joined result."""
    start = 0
    for each in group:
        end = start + each.columns
        part = insert(each.node, aten.slice.Tensor, joined, 1, start, end)
        replace(each.node, part)
        _pass_strides_on(part)
        start = end


def hoisted(node: Node, place: Node) -> Node:
    """The node, moved with its inputs to before that place if it came later."""
    if node > place:
        for each in node.all_input_nodes:
            hoisted(each, place)
        place.prepend(node)
    return node


def _pass_strides_on(node: Node) -> None:
    """Inductor would copy an operand of our attention back to the strides that it was traced with."""
    for user in node.users:
        if is_view(user):
            retrace(user)
            _pass_strides_on(user)
        elif namespace(user) == "rooftile" and "eager_input_vals" in user.meta:
            traced, keywords = user.meta["eager_input_vals"]
            pairs = zip(user.args, traced, strict=True)
            current = tuple(value(node) if each is node else old for each, old in pairs)
            user.meta["eager_input_vals"] = (current, keywords)
