"""What an operator must state to be covered, and how its cases follow from a seed."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from random import Random
from types import ModuleType
from typing import Any, NamedTuple

from rooftile.runtime.operator_sets import OPERATORS, SIXTEEN_BIT

# A whole number of turns through the types and the directions. A claim on a mean needs 40.
CASES = 42
# One case in so many is a backward pass, if the operator has one.
BACKWARD_EVERY = 3
# The bounds on a case. They keep a call near a millisecond, and its FP32 reference short.
MOST_OPERATIONS = 4 * 10**11
MOST_ELEMENTS = 2**27

Sizes = Mapping[str, Any]
# By the name of the operator's parameter, an Operand or a plain value.
Arguments = dict[str, Any]
# One of PyTorch's ways to run an operator, in force inside the context. It is given the torch module.
Setting = Callable[[ModuleType], AbstractContextManager[Any]]


class Case(NamedTuple):
    sizes: Sizes
    dtype: str
    is_backward: bool

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.sizes.items())


@dataclass(frozen=True)
class Operator:
    """A function of rooftile.torch. `draw` gives a case's sizes, for the backward pass if it is told so.

    `settings` names PyTorch's ways to run a case, of which the fastest is the rival. `theirs` and
    `reference` take the torch module and the arguments. By default the first is the function of the
    same name in torch.nn.functional, and the second is the first in FP32. `further` gives, for a type, the
    problems that its cases launch and the operator's compiled sets lack, each with its fields.
    """

    name: str
    draw: Callable[[Random, bool], Sizes]
    arguments: Callable[[Sizes], Arguments]
    settings: Callable[[Sizes], Mapping[str, Setting]] = lambda sizes: {}
    theirs: Callable[..., Any] | None = None
    reference: Callable[..., Any] | None = None
    further: Callable[[str], Sequence[tuple[str, Mapping[str, Any]]]] = lambda dtype: ()
    has_backward: bool = True
    # The cases take these in turn.
    dtypes: tuple[str, ...] = SIXTEEN_BIT
    count: int = CASES

    @property
    def sets(self) -> list[str]:
        """The names of the compiled sets that it launches from."""
        gradient = OPERATORS[self.name].gradient
        return [self.name, gradient] if gradient and self.has_backward else [self.name]

    def cases(self, seed: int) -> list[Case]:
        """All different. They depend on no other operator's."""
        rng = Random(f"{seed} {self.name}")
        cases: list[Case] = []
        while len(cases) < self.count:
            number = len(cases)
            is_backward = self.has_backward and number % BACKWARD_EVERY == BACKWARD_EVERY - 1
            dtype = self.dtypes[number % len(self.dtypes)]
            case = Case(self.draw(rng, is_backward), dtype, is_backward)
            if case not in cases:
                cases.append(case)
        return cases


def count(rng: Random, least: int, *limits: int) -> int:
    """A batch or a length, from `least` to the lowest limit. Each doubling is as likely as any other.

    Half are powers of two, as configured sizes are, and the rest are any number, as a request's are.
    """
    most = max(least, min(limits))
    drawn = least * (most / least) ** rng.random()
    if rng.random() < 0.5:
        drawn = 2 ** round(math.log2(drawn))
    return min(most, max(least, round(drawn)))


def one_of(rng: Random, **weights: int) -> str:
    """One of the names, each as likely as its weight."""
    return rng.choices(list(weights), list(weights.values()))[0]
