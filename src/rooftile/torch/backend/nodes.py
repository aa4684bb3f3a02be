"""Reading and editing FX graphs, whose nodes carry the fake tensors that they were traced with."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

aten = torch.ops.aten
RESHAPES = (aten.reshape.default, aten.view.default)
CAST = torch.ops.prims.convert_element_type.default
# Inductor calls a library for these, so it fuses nothing into them.
LIBRARY_CALLS = (
    aten.mm.default,
    aten.addmm.default,
    aten.bmm.default,
    aten.baddbmm.default,
    aten.convolution.default,
    aten._grouped_mm.default,
)


def value(node: Node) -> Any:
    """Dynamo and AOTAutograd keep it under different names."""
    return node.meta.get("example_value", node.meta.get("val"))


def traced_shape(tensor: torch.Tensor) -> list[int]:
    """A size that depends on the data has no such value, and counts as 0."""
    return [size if isinstance(size, int) else size.node.hint or 0 for size in tensor.shape]


def calls(graph: torch.fx.Graph, *targets: object) -> list[Node]:
    """A list, so that the graph may change meanwhile."""
    return [node for node in graph.nodes if is_call(node, *targets)]


def is_call(node: object, *targets: object) -> bool:
    """In Dynamo's graphs, a tensor's method is named by a string."""
    is_a_call = isinstance(node, Node) and node.op in ("call_function", "call_method")
    return is_a_call and node.target in targets  # type: ignore[attr-defined]


def only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def namespace(node: Node) -> str | None:
    """Of the operator that it calls, such as "aten"."""
    return node.target.namespace if isinstance(node.target, torch._ops.OpOverload) else None


def is_view(node: Node) -> bool:
    """`as_strided` does not count, since which elements it has depends on its operand's layout."""
    if reads_storage(node):
        return False
    return is_call(node, operator.getitem) or bool(namespace(node) and node.target.is_view)


def is_pointwise(node: Node) -> bool:
    """Whether each element of its one result is a fixed function of its operands' elements."""
    if namespace(node) not in ("aten", "prims") or torch.Tag.pointwise not in node.target.tags:
        return False
    if torch.Tag.nondeterministic_seeded in node.target.tags or node.is_impure():
        return False
    return isinstance(value(node), torch.Tensor)


def reads_storage(node: Node) -> bool:
    return "as_strided" in str(node.target)


def readers(node: Node) -> Iterator[Node]:
    """The nodes that use its elements, directly or through views."""
    for user in node.users:
        if is_view(user):
            yield from readers(user)
        elif not is_call(user, aten.sym_size.int):
            yield user


def is_constant(node: Node, *, may_be_cast: bool = False) -> bool:
    """Whether it is only a view of the graph's inputs, which the graph does not write."""
    if node.op in ("placeholder", "get_attr"):
        return not any(each.op == "call_function" and each.is_impure() for each in node.users)
    is_cheap = is_view(node) or (may_be_cast and is_call(node, CAST))
    inputs = node.all_input_nodes
    return is_cheap and all(is_constant(each, may_be_cast=may_be_cast) for each in inputs)


def _is_opaque(node: Node) -> bool:
    """Whether Inductor can fuse nothing across it."""
    is_at_an_end = node.op in ("placeholder", "get_attr", "output")
    return is_at_an_end or is_call(node, *LIBRARY_CALLS) or namespace(node) == "rooftile"


def is_read_from_memory(node: Node) -> bool:
    return all(_is_opaque(each) for each in readers(node))


def is_from_memory(node: Node) -> bool:
    """Whether it is stored anyway, as the result of a library or the operand of one."""
    while is_view(node):
        node = node.args[0]
    return _is_opaque(node) or any(_is_opaque(each) for each in readers(node))


def insert(before: Node, target: Callable[..., Any], *arguments: Any) -> Node:
    """A call in an ATen graph."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, arguments)
    node.meta["stack_trace"] = before.meta.get("stack_trace")
    retrace(node)
    if namespace(node) == "rooftile":
        # Without this, Inductor may lay an operand out so that our operator has to copy it.
        node.meta["eager_input_vals"] = (map_arg(arguments, value), {})
    return node


def retrace(node: Node) -> None:
    arguments, keywords = map_arg((node.args, node.kwargs), value)
    with torch._guards.detect_fake_mode(arguments), torch.no_grad():
        node.meta["val"] = node.target(*arguments, **keywords)


def insert_function(before: Node, function: Callable[..., Any], *arguments: Any, like: Any) -> Node:
    """A call in Dynamo's graph, whose result is like this fake tensor. AOTAutograd traces into it."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(function, arguments)
    # It holds the tags of activation checkpointing, and the line of the model.
    node.meta.update(before.meta)
    node.meta["example_value"] = like
    return node


def replace(old: Node, new: Node) -> None:
    """It also erases what only the old node used."""
    old.replace_all_uses_with(new)
    _erase(old)


def _erase(node: Node) -> None:
    inputs = node.all_input_nodes
    node.graph.erase_node(node)
    for each in inputs:
        # It may have been another input's input too.
        if not each._erased and not each.users and not each.is_impure():
            _erase(each)
