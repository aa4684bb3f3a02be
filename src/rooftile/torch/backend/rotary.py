"""Replaces a rotary embedding, and its gradient, between two calls into which Inductor can fuse nothing.

Inductor's kernel loads each half of a head under a mask, and reaches less than half the speed of a copy.
"""

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from rooftile.torch.backend import policy
from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.backend.nodes import aten, calls, insert, is_call, only_user, replace, value
from rooftile.torch.backend.options import Options
from rooftile.torch.backend.patterns import Rotation, rotation_of, transposed_rotation_of

OPERATION = "rotary"
# Between (batch, heads, seqlen, head_dim), as models have it, and our kernel's order of axes.
TOKENS_FIRST = [0, 2, 1, 3]
# The kernel takes heads of a multiple of this.
HEAD_STEP = 16


def rewrite(graph: Graph, options: Options) -> None:
    # All layers share their tables.
    transposed: dict[Node, Node] = {}
    for result in calls(graph, aten.add.Tensor):
        if result._erased or not _has_heads(value(result)):
            continue
        forward = rotation_of(result)
        rotation = forward or transposed_rotation_of(result)
        if rotation is None:
            continue
        if reason := _objection(result, rotation, options):
            note_left(OPERATION, [value(result)], reason)
            continue
        if not forward:
            if rotation.sin not in transposed:
                transposed[rotation.sin] = _transposed_sines(result, rotation.sin)
            rotation = rotation._replace(sin=transposed[rotation.sin])
        _replace(result, rotation)


def _has_heads(tensor: torch.Tensor) -> bool:
    return tensor.ndim == 4 and isinstance(tensor.shape[-1], int)


def _transposed_sines(place: Node, sin: Node) -> Node:
    """Each half may have sines of its own, so they change places."""
    half = value(sin).shape[-1] // 2
    first = insert(place, aten.slice.Tensor, sin, -1, 0, half)
    second = insert(place, aten.slice.Tensor, sin, -1, half, 2 * half)
    return insert(place, aten.neg.default, insert(place, aten.cat.default, [second, first], -1))


def _is_token_major(tensor: torch.Tensor) -> bool:
    return bool(tensor.permute(TOKENS_FIRST).is_contiguous())


def _token_major_copy(result: Node) -> Node | None:
    """The copy in our kernel's layout, if that is all that the result is for."""
    turned = only_user(result)
    if turned is None or not is_call(turned, aten.permute.default):
        return None
    copy = only_user(turned)
    if copy is None or not is_call(copy, aten.clone.default) or turned.args[1] != TOKENS_FIRST:
        return None
    return copy if value(copy).is_contiguous() else None


def _objection(result: Node, rotation: Rotation, options: Options) -> str | None:
    if reason := options.excludes(OPERATION, value(result)):
        return reason
    batch, _, tokens, head_dim = value(result).shape
    if head_dim % HEAD_STEP:
        return f"its heads are not a multiple of {HEAD_STEP}"
    if {value(each).dtype for each in rotation} != {value(result).dtype}:
        return "its tables have another type"
    shapes = ((1, 1, tokens, head_dim), (batch, 1, tokens, head_dim))
    for table in (value(rotation.cos), value(rotation.sin)):
        if not any(statically_known_true(sym_eq(tuple(table.shape), each)) for each in shapes):
            return "its tables are not one for each token"
    copy = _token_major_copy(result)
    if not copy and not _is_token_major(value(result)):
        return "its result does not keep each token's heads together"
    return options.unless_forced(policy.rotary(rotation.input, copy or result))


def _replace(result: Node, rotation: Rotation) -> None:
    note_taken(OPERATION, [value(result)], "rotary_embedding")
    heads = insert(result, aten.permute.default, rotation.input, TOKENS_FIRST)
    cos = insert(result, aten.squeeze.dim, rotation.cos, 1)
    sin = insert(result, aten.squeeze.dim, rotation.sin, 1)
    rotated = insert(result, torch.ops.rooftile.rotary_embedding.default, heads, cos, sin)
    if copy := _token_major_copy(result):
        replace(copy, rotated)
    else:
        replace(result, insert(result, aten.permute.default, rotated, TOKENS_FIRST))
