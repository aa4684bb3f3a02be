"""The fusions move reads, so they need a graph in which nothing changes after another node has seen it."""

import operator

import torch
from torch.fx import Graph, Node

from rooftile.torch.backend.nodes import aten, insert, is_call, is_view, value
from rooftile.torch.generation.recording import written_operands
from rooftile.torch.generation.storing import STORE


def remove_writes(graph: Graph) -> bool:
    """Makes in-place calls pure where it can, and says whether those that are left are harmless."""
    writes = [node for node in graph.nodes if written_operands(node)]
    return all(_is_cache_write(node) or _make_pure(node) or _is_unseen(node) for node in writes)


def _is_cache_write(node: Node) -> bool:
    return node.target is STORE and node.args[0].op == "placeholder"


def _is_alias(node: Node) -> bool:
    if is_call(node, operator.getitem):
        return _is_alias(node.args[0])
    return is_view(node) or is_call(node, aten.as_strided.default) or bool(written_operands(node))


def _is_unseen(node: Node) -> bool:
    """Whether it writes to a new tensor that nothing else uses."""
    operand = node.args[0]
    if written_operands(node) != [operand] or not isinstance(operand, Node):
        return False
    while len(operand.users) == 1 and _is_alias(operand):
        operand = operand.args[0]
    return len(operand.users) == 1 and operand.op != "placeholder"


def _make_pure(node: Node) -> bool:
    """Such as `x /= x.sum()`. The record has all later uses of `x` as uses of this node."""
    operand = node.args[0]
    name = node.target.overloadpacket.__name__
    pure = getattr(getattr(aten, name.removesuffix("_"), None), node.target._overloadname, None)
    if pure is None or torch.Tag.pointwise not in pure.tags or node.kwargs:
        return False
    others = [user for user in operand.users if user is not node]
    if operand.op == "placeholder" or any(map(_is_alias, [operand, *others])):
        return False
    # The record does not tell a tensor from its detached alias, which would see the write.
    if any(user > node for user in others):
        return False
    result = insert(node, pure, *node.args)
    is_alike = (value(result).dtype, value(result).stride()) == (
        value(node).dtype,
        value(node).stride(),
    )
    if is_alike:
        node.replace_all_uses_with(result)
    node.graph.erase_node(node if is_alike else result)
    return is_alike
