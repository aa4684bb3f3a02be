"""Recognises an activation by what it computes.

Inductor has decomposed it by now, differently in each release, and many models write their own. So the
pointwise nodes after a GEMM are run on every finite BF16 number, and compared with what our epilogues compute.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node
from torch.fx.node import map_arg
from torch.nn import functional

from rooftile.torch.backend.nodes import CAST, is_pointwise, value

EPILOGUES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": functional.relu,
    "silu": functional.silu,
    "gelu": partial(functional.gelu, approximate="tanh"),
    "exact_gelu": functional.gelu,
}
# It allows for constants that were typed with seven digits. The two forms of GELU differ by far more.
TOLERANCE = 1e-6


class Activation(NamedTuple):
    """`name` is None for a function that no epilogue computes."""

    name: str | None
    result: Node


def activation_of(argument: Node) -> Activation | None:
    """The pointwise function of this node alone, if only its result is used, and has the same type."""
    steps = _steps_from(argument)
    inside = {argument, *steps}
    used_outside = [each for each in inside if not inside.issuperset(each.users)]
    if not steps or used_outside != [steps[-1]]:
        return None
    result = steps[-1]
    if value(result).dtype != value(argument).dtype:
        return None
    return Activation(_name_of(argument, steps), result)


def _steps_from(argument: Node) -> list[Node]:
    """In the graph's order."""
    inside = [argument]
    for node in inside:
        for user in node.users:
            is_closed = all(each in inside for each in user.all_input_nodes)
            if user not in inside and is_closed and _is_exact_pointwise(user, argument):
                inside.append(user)
    return sorted(inside[1:])


def _is_exact_pointwise(node: Node, argument: Node) -> bool:
    """A cast to a narrower type is a part of the function, which running it in float64 would hide."""
    if not is_pointwise(node):
        return False
    if node.target is CAST:
        is_of_a_float = value(node.args[0]).is_floating_point()
        return is_of_a_float and value(node).dtype in (value(argument).dtype, torch.float32)
    return True


def _name_of(argument: Node, steps: list[Node]) -> str | None:
    with unset_fake_temporarily():
        patterns = torch.arange(-(2**15), 2**15, device="cpu").to(torch.int16)
        numbers = patterns.view(torch.bfloat16).double()
        x = numbers[numbers.isfinite()]
        known = {argument: x}
        for step in steps:
            arguments, keywords = map_arg((step.args, step.kwargs), known.__getitem__)
            is_cast = step.target is CAST
            known[step] = arguments[0] if is_cast else step.target(*arguments, **keywords)
        y = known[steps[-1]]
        for name, function in EPILOGUES.items():
            if ((y - function(x)).abs() <= TOLERANCE * x.abs()).all():
                return name
    return None
