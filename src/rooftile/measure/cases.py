"""Which of a problem's cases a job probes, and which it times."""

import math
from collections.abc import Iterable, Mapping, Sequence

from rooftile.formats import CHUNK, storage
from rooftile.spec import Case, Problem, case_label

REGIMES = ("cold", "sustained")
_LARGE_BYTES = 3 << 30
_SMALL_BYTES = 32 << 20
# With its limit, its other inputs and their answers, a case takes up to eleven times its arrays' memory.
_MEMORY_OVER_ARRAYS = 12
# By problem, the cases that a user asked to have timed in place of the problem's own.
ChosenCases = Mapping[str, Sequence[Case]]


def array_bytes(problem: Problem, case: Case) -> int:
    return sum(tensor.nbytes for tensor in problem.tensors(case).values())


def is_large(problem: Problem, case: Case) -> bool:
    return array_bytes(problem, case) > _LARGE_BYTES


def allocated_bytes(problem: Problem, case: Case) -> int:
    """A view counts with its padding."""
    tensors = problem.tensors(case).values()
    return sum(each.span * storage(each.dtype).itemsize for each in tensors)


def _is_small(problem: Problem, case: Case) -> bool:
    return allocated_bytes(problem, case) <= _SMALL_BYTES


def _distinct(cases: Iterable[Case]) -> list[Case]:
    return list({case_label(case): case for case in cases}.values())


def _needed_bytes(problem: Problem, case: Case) -> int:
    chunk = min(CHUNK, max(tensor.size for tensor in problem.tensors(case).values()))
    return _MEMORY_OVER_ARRAYS * array_bytes(problem, case) + problem.temporary_bytes * chunk


def _fitted(problem: Problem, case: Case, memory_bytes: float) -> Case:
    size = problem.shrinks_by
    while size and case[size] % 2 == 0 and _needed_bytes(problem, case) > memory_bytes:
        case = {**case, size: case[size] // 2}
    return case


def timed_cases(
    problem: Problem,
    regime: str,
    preset: str,
    chosen: ChosenCases | None,
    memory_bytes: float = math.inf,
) -> Sequence[Case]:
    """Chosen cases are listed as cold, whichever regime they are then timed in."""
    if chosen is not None:
        return chosen.get(problem.name, ()) if regime == "cold" else ()
    cases = problem.cold_cases(preset) if regime == "cold" else problem.sustained_cases(preset)
    return _distinct(_fitted(problem, case, memory_bytes) for case in cases)


def probed_cases(
    problem: Problem,
    preset: str,
    chosen: ChosenCases | None,
    memory_bytes: float = math.inf,
    *,
    timed_only: bool = False,
) -> list[Case]:
    """The problem's probe cases, unless `timed_only`, and then every case that is timed.

    A preset that probes the problem at all also gets the small cases of `full`.
    """
    cases: list[Case] = []
    if not timed_only:
        cases += problem.probe_cases(preset)
        if chosen and not cases:
            cases += [case for case in problem.probe_cases("full") if not is_large(problem, case)]
        elif cases:
            # They cost little, and most faults show only at some shapes.
            cases += [case for case in problem.probe_cases("full") if _is_small(problem, case)]
    for regime in REGIMES:
        cases += timed_cases(problem, regime, preset, chosen, memory_bytes)
    return _distinct(cases)
