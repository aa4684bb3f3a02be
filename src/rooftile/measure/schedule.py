"""The order in which a job's cases are probed, so that no worker is left with a long one at the end."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from rooftile.measure.cases import allocated_bytes, is_large
from rooftile.spec import Case, Problem
from rooftile.spec.views import is_far


class Schedule(NamedTuple):
    """Cases by their numbers. Any worker takes `small` ones, while one takes the `large`.

    The padding of the `far` ones takes tens of GiB, so they run last, with the GPU to themselves.
    """

    small: list[int]
    large: list[int]
    far: list[int]


def schedule(cases: Sequence[tuple[Problem, Case]], compiling: Collection[int]) -> Schedule:
    """`compiling` are the cases for which a library compiles."""
    planned = Schedule([], [], [])
    for number, (problem, case) in enumerate(cases):
        if is_large(problem, case):
            planned.large.append(number)
        elif is_far(problem.tensors(case)):
            planned.far.append(number)
        else:
            planned.small.append(number)
    # Families list their backward passes and extreme shapes last, and those take longest. Within a
    # problem the order otherwise stays, so that a crash is reported at a simple case.
    problems = list(dict.fromkeys(problem.name for problem, _ in cases))
    slow = [number for number in reversed(planned.small) if number in compiling]
    quick = [number for number in planned.small if number not in compiling]
    quick.sort(key=lambda number: problems.index(cases[number][0].name), reverse=True)
    planned.small[:] = slow + quick
    # In falling order, each fits in the memory of the one before.
    for numbers in (planned.large, planned.far):
        numbers.sort(key=lambda number: -allocated_bytes(*cases[number]))
    return planned
