"""Has Inductor store a small table of sines or cosines once.

It would compute an entry again for each element that reads it, so a rotary embedding would take a sine and a
cosine for every head of every layer.
"""

import math
from collections.abc import Iterator

import torch
import torch._inductor.test_operators
from torch.fx import Graph, Node

from rooftile.torch.backend import policy
from rooftile.torch.backend.decisions import note_taken
from rooftile.torch.backend.nodes import (
    aten,
    calls,
    insert,
    is_pointwise,
    only_user,
    readers,
    traced_shape,
    value,
)
from rooftile.torch.backend.options import Options

OPERATION = "table"
# The identity, but Inductor writes its operand to memory.
STORE = torch.ops._inductor_test.realize.default


def rewrite(graph: Graph, options: Options) -> None:
    for node in calls(graph, aten.sin.default, aten.cos.default):
        table = _finished(node)
        if options.excludes(OPERATION, value(table)):
            continue
        reads = sum(_size(each) for each in set(_broadcasts(table)))
        if not reads or options.unless_forced(policy.table(_size(table), reads)):
            continue
        note_taken(OPERATION, [value(table)], "stored once")
        users = list(table.users)
        stored = insert(table.next, STORE, table)
        for user in users:
            user.replace_input_with(table, stored)


def _size(node: Node) -> int:
    return math.prod(traced_shape(value(node)))


def _finished(node: Node) -> Node:
    """After its scale and its cast. In the model's type it is half the size, and rounded as in eager mode."""
    while (user := only_user(node)) and is_pointwise(user) and _size(user) == _size(node):
        node = user
    return node


def _broadcasts(table: Node) -> Iterator[Node]:
    return (each for each in readers(table) if is_pointwise(each) and _size(each) > _size(table))
