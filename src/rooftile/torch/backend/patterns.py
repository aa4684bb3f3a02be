"""Recognises an RMSNorm and a rotary embedding in an ATen graph, as models write them out."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch.fx import Node

from rooftile.torch.backend.nodes import CAST, RESHAPES, aten, is_call, value

SUMS = (aten.add.Tensor, aten.add.Scalar)
# These keep every element, and the elements' row-major order.
KEEPING_ORDER = (*RESHAPES, aten.unsqueeze.default, aten.squeeze.dim, aten.clone.default)


class RmsNorm(NamedTuple):
    """Along the last axis, with `weight + offset` for its weight, where that is 0 or 1. Its tensors have one type."""

    input: Node
    weight: Node
    eps: float
    offset: float


class Rotation(NamedTuple):
    """`input * cos + rotate_half(input) * sin`."""

    input: Node
    cos: Node
    sin: Node


class Columns(NamedTuple):
    """A range of a tensor's last axis."""

    of: Node
    start: int
    end: int


def unreshaped(node: Node) -> Node:
    """The earliest node that has the same elements in the same order."""
    while _keeps_order(node):
        node = node.all_input_nodes[0]
    return node


def _keeps_order(node: Node) -> bool:
    if is_call(node, aten.permute.default):
        shape = value(node.args[0]).shape
        moved = [axis % len(shape) for axis in node.args[1] if not _is_one(shape[axis])]
        return moved == sorted(moved)
    # These, if they add and drop nothing.
    if is_call(node, aten.slice.Tensor, aten.expand.default, aten.cat.default):
        result, first = value(node), value(node.all_input_nodes[0])
        sizes = [math.prod(each.shape) for each in (result, first)]
        is_static = all(isinstance(size, int) for size in sizes)
        return is_static and sizes[0] == sizes[1] and result.dtype == first.dtype
    return is_call(node, *KEEPING_ORDER)


def _is_one(size: object) -> bool:
    """Comparing a dynamic size would add a guard."""
    return isinstance(size, int) and size == 1


def _are_static(*sizes: object) -> bool:
    return all(size is None or isinstance(size, int) for size in sizes)


def columns_of(node: Node) -> Columns | None:
    if not is_call(node, aten.slice.Tensor) or len(node.args) != 4:
        return None
    whole, axis, start, end = node.args
    shape = value(whole).shape
    if axis % len(shape) != len(shape) - 1 or not _are_static(shape[-1], start, end):
        return None
    start, end, _ = slice(start, end).indices(shape[-1])
    return Columns(whole, start, end)


def _either_way(node: object, *targets: object) -> Iterator[tuple[Node, Node]]:
    """The two operands of a sum or a product of tensors, in both orders."""
    if not isinstance(node, Node) or not is_call(node, *targets) or node.kwargs:
        return
    first, second = node.args
    if isinstance(first, Node) and isinstance(second, Node):
        yield first, second
        yield second, first


def _uncast(node: Node, dtype: torch.dtype) -> Node:
    """Before any casts between this type and FP32."""
    types = (dtype, torch.float32)
    while is_call(node, CAST) and value(node).dtype in types and value(node.args[0]).dtype in types:
        node = node.args[0]
    return node


def _plus_number(node: Node) -> tuple[Node, float] | None:
    if is_call(node, *SUMS) and not node.kwargs and isinstance(node.args[1], int | float):
        return node.args[0], float(node.args[1])
    return None


def _is_power(node: Node, exponent: float) -> bool:
    return is_call(node, aten.pow.Tensor_Scalar) and node.args[1] == exponent


def _eps_of(rstd: Node, input: Node) -> float | None:
    """If `rstd` is `rsqrt(mean(input ** 2) + eps)`."""
    is_root = is_call(rstd, aten.rsqrt.default) or _is_power(rstd, -0.5)
    total = _plus_number(rstd.args[0]) if is_root else None
    if total is None or not is_call(total[0], aten.mean.dim):
        return None
    mean, eps = total
    squares, *axes = mean.args
    is_along_rows = axes in ([[-1], True], [[value(input).ndim - 1], True])
    if not is_along_rows or not _is_power(squares, 2) or eps < 0:
        return None
    return eps if _uncast(squares.args[0], value(input).dtype) is input else None


def rms_norm_of(result: Node) -> RmsNorm | None:
    """Models round at different places in it, which makes no other function."""
    dtype = value(result).dtype
    for scaled, factor in _either_way(_uncast(result, dtype), aten.mul.Tensor):
        weight, offset = _plus_number(factor) or (factor, 0.0)
        weight = _uncast(weight, dtype)
        if offset not in (0, 1):
            continue
        for wide, rstd in _either_way(_uncast(scaled, dtype), aten.mul.Tensor):
            input = _uncast(wide, dtype)
            eps = _eps_of(rstd, input)
            if eps is None or not value(input).dtype == value(weight).dtype == dtype:
                continue
            if value(weight).shape == value(input).shape[-1:]:
                return RmsNorm(input, weight, eps, offset)
    return None


def _is_half_turn(node: Node, input: Node) -> bool:
    """Whether it is `cat([-second_half, first_half])` of the input."""
    if not is_call(node, aten.cat.default):
        return False
    shape = getattr(value(input), "shape", ())
    if not shape or node.args[1:] not in ((-1,), (len(shape) - 1,)):
        return False
    negated, *others = node.args[0]
    if len(others) != 1 or not is_call(negated, aten.neg.default):
        return False
    half = shape[-1] // 2
    found = columns_of(others[0]), columns_of(negated.args[0])
    return found == (Columns(input, 0, half), Columns(input, half, 2 * half))


def rotation_of(result: Node) -> Rotation | None:
    for along, across in _either_way(result, aten.add.Tensor):
        for input, cos in _either_way(along, aten.mul.Tensor):
            for turned, sin in _either_way(across, aten.mul.Tensor):
                if _is_half_turn(turned, input) and value(input).shape == value(result).shape:
                    return Rotation(input, cos, sin)
    return None


def _placed(node: Node) -> tuple[Node, range] | None:
    """What a `slice_scatter` puts among zeros, and at which columns."""
    if not is_call(node, aten.slice_scatter.default) or len(node.args) != 5:
        return None
    zeros, part, axis, start, end = node.args
    shape = value(node).shape
    if not is_call(zeros, aten.full.default) or zeros.args[1] != 0:
        return None
    if axis % len(shape) != len(shape) - 1 or not _are_static(shape[-1], start, end):
        return None
    return part, range(shape[-1])[start:end]


def _turned_back(left: Node, right: Node) -> Node | None:
    """`x`, if the sum of these two is `cat([second_half, -first_half])` of it, as autograd writes that."""
    first = _placed(left)
    second = _placed(right)
    if not first or not second or not is_call(second[0], aten.neg.default):
        return None
    half = value(left).shape[-1] // 2
    if (first[1], second[1]) != (range(half), range(half, 2 * half)):
        return None
    taken = columns_of(first[0])
    if taken is None or taken[1:] != (half, 2 * half):
        return None
    return taken.of if columns_of(second[0].args[0]) == Columns(taken.of, 0, half) else None


def _three_terms(total: Node) -> Iterator[tuple[Node, ...]]:
    """Of a sum, in every order."""
    for pair, last in _either_way(total, aten.add.Tensor):
        for first, second in _either_way(pair, aten.add.Tensor):
            yield from ((last, first, second), (first, last, second), (first, second, last))


def transposed_rotation_of(result: Node) -> Rotation | None:
    """The gradient of a rotation's input. Its own `input` is the gradient of that one's result."""
    for along, left, right in _three_terms(result):
        across = _turned_back(left, right)
        for grad, sin in _either_way(across, aten.mul.Tensor):
            for other, cos in _either_way(along, aten.mul.Tensor):
                if other is grad and value(grad).shape == value(result).shape:
                    return Rotation(grad, cos, sin)
    return None
