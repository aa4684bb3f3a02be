"""Makes one launch of two or three projections of one input, such as Q, K and V."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import torch
from torch.fx import Node

from rooftile.parts.gemm.views import LEAST_SEAM_STEP
from rooftile.torch.backend import policy
from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.backend.gemm_operators import JOINED_LINEAR
from rooftile.torch.backend.nodes import (
    CAST,
    aten,
    insert,
    is_call,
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
    groups: dict[Hashable, list[Projection]] = defaultdict(list)
    for each in projections:
        if _can_join(each):
            groups[each.source, each.bias is None].append(each)
    for group in groups.values():
        # An adapter's narrow projections have the same input.
        widest = sorted(group, key=lambda each: -each.columns)[:MOST_JOINED]
        if len(widest) > 1:
            _join([each for each in group if each in widest], options)


def _can_join(projection: Projection) -> bool:
    """Its result becomes some columns of a wider matrix, and it may run earlier than it did."""
    parameters = [each for each in (projection.transposed_weight, projection.bias) if each]
    return (
        projection.columns % LEAST_SEAM_STEP == 0
        and all(_is_made_of_inputs(each) for each in parameters)
        and all(_takes_any_strides(each) for each in readers(projection.node))
    )


def _is_made_of_inputs(node: Node) -> bool:
    """Whether it is only a view or a cast of the graph's inputs, which the graph does not write."""
    if node.op in ("placeholder", "get_attr"):
        return not any(each.op == "call_function" and each.is_impure() for each in node.users)
    is_cheap = is_view(node) or is_call(node, CAST)
    return is_cheap and all(_is_made_of_inputs(each) for each in node.all_input_nodes)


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
    weights = [_hoisted(each.weight(each.node), place) for each in group]
    if is_in_place:
        note_taken("gemm", tensors, "joined_linear")
        joined = insert(place, JOINED_LINEAR, first.input, *weights)
    else:
        note_taken("gemm", tensors, "linear on a joined copy of the weights")
        operands = [first.input, insert(place, aten.cat.default, weights)]
        if first.bias is not None:
            biases = [_hoisted(each.bias, place) for each in group]
            operands.append(insert(place, aten.cat.default, biases))
        joined = insert(place, torch.ops.rooftile.linear.default, *operands)
    start = 0
    for each in group:
        end = start + each.columns
        part = insert(each.node, aten.slice.Tensor, joined, 1, start, end)
        replace(each.node, part)
        _pass_strides_on(part)
        start = end


def _hoisted(node: Node, place: Node) -> Node:
    """The node, moved with its inputs to before that place if it came later."""
    if node > place:
        for each in node.all_input_nodes:
            _hoisted(each, place)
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
