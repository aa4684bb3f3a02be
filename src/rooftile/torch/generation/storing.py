"""Makes one launch of all between a layer's QKV projection and its attention: norms, rotation and the cache's write."""

from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from rooftile.torch.backend.decisions import note_taken
from rooftile.torch.backend.nodes import aten, calls, insert, is_call, replace, value
from rooftile.torch.backend.patterns import (
    Columns,
    RmsNorm,
    columns_of,
    rms_norm_of,
    rotation_of,
    unreshaped,
)
from rooftile.torch.backend.rotary import HEAD_STEP, TOKENS_FIRST
from rooftile.torch.kv_cache import NORMED_HEAD_SIZES

DECODING = torch.ops.rooftile.decoding.default
STORE = aten.index_copy_.default


class _Rotated(NamedTuple):
    """The heads of one token, as some columns of a projection and what is done to them."""

    columns: Columns
    norm: RmsNorm | None
    cos: Node
    sin: Node


def store_before(operand: Node) -> Node | None:
    """The write to a cache's buffer that attention's keys or values are a transpose of."""
    if is_call(operand, aten.permute.default) and operand.args[1] == TOKENS_FIRST:
        source = operand.args[0]
        if is_call(source, STORE) and source.args[0].op == "placeholder":
            return source
    return None


def _columns(heads: Node) -> Columns | None:
    found = columns_of(unreshaped(heads))
    # With one token for each sequence, the last axis has all of a sequence's projections.
    if found is None or value(found.of).shape[:-1].numel() != value(heads).shape[0]:
        return None
    return found._replace(of=unreshaped(found.of))


def _rotated(heads: Node) -> _Rotated | None:
    rotation = rotation_of(unreshaped(heads))
    batch, *_, head_dim = value(heads).shape
    if rotation is None or value(rotation.input).shape[-1] != head_dim:
        return None
    angle_shapes = ((1, 1, 1, head_dim), (batch, 1, 1, head_dim))
    for angles in (value(rotation.cos), value(rotation.sin)):
        if angles.shape not in angle_shapes or angles.dtype != value(heads).dtype:
            return None
    norm = rms_norm_of(unreshaped(rotation.input))
    if norm and (value(norm.weight).shape != (head_dim,) or head_dim not in NORMED_HEAD_SIZES):
        return None
    columns = _columns(norm.input if norm else rotation.input)
    return columns and _Rotated(columns, norm, unreshaped(rotation.cos), unreshaped(rotation.sin))


def _are_alike(query: _Rotated, key: _Rotated) -> bool:
    numbers = [each.norm and (each.norm.eps, each.norm.offset) for each in (query, key)]
    return (query.cos, query.sin, numbers[0]) == (key.cos, key.sin, numbers[1])


def _fill_one_matrix(*parts: Columns) -> bool:
    starts = [part.start for part in parts]
    ends = [part.end for part in parts]
    whole = parts[0].of
    width = value(whole).numel() // value(whole).shape[0]
    return all(part.of is whole for part in parts) and [0, *ends] == [*starts, width]


def rewrite(graph: Graph) -> None:
    for attention in calls(graph, DECODING):
        _fuse(attention)


def _fuse(attention: Node) -> None:
    queries, keys, values, lengths = attention.args[:4]
    key_store = store_before(keys)
    value_store = store_before(values)
    if key_store is None or value_store is None or value(keys).shape != value(values).shape:
        return
    batch, _, _, head_dim = value(keys).shape
    query = _rotated(queries)
    key = _rotated(key_store.args[3])
    of_values = _columns(value_store.args[3])
    if query is None or key is None or of_values is None or head_dim % HEAD_STEP:
        return
    if not _are_alike(query, key) or not _fill_one_matrix(query.columns, key.columns, of_values):
        return

    def before(target: Any, *arguments: Any) -> Node:
        return insert(key_store, target, *arguments)

    heads = before(aten.reshape.default, of_values.of, [batch, 1, -1, head_dim])
    angles = [before(aten.reshape.default, each, [-1, 1, head_dim]) for each in (key.cos, key.sin)]
    stores = (key_store, value_store)
    caches = [before(aten.permute.default, each.args[0], TOKENS_FIRST) for each in stores]
    operands = [heads, *angles, lengths, *caches]
    target = torch.ops.rooftile.rotary_into_cache.default
    if query.norm and key.norm:
        operands += [query.norm.weight, key.norm.weight, key.norm.eps, key.norm.offset]
        target = torch.ops.rooftile.normed_rotary_into_cache.default
    note_taken("attention", [value(heads)], target.overloadpacket.__name__)
    rotated = before(target, *operands)
    for store in stores:
        replace(store, store.args[0])
    replace(queries, rotated)
