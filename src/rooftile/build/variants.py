"""Which functions a kernel may launch on any case, and which a lineup's own cases do."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from rooftile.build.modules import source_key
from rooftile.catalogue.families import Lineup
from rooftile.spec import Case, Function, Hardware, Kernel, Plan, Problem

PRESETS = ("quick", "full")
_KIB = 1 << 10
_MIB = 1 << 20
Cases = Callable[[Problem], Sequence[Case]]


class _Cards(NamedTuple):
    """A target's common cards. The L2 is the first one's."""

    sm_counts: tuple[int, ...]
    shared_bytes_per_block: int
    l2_bytes: int


# A build may be made where there is no GPU to ask, so it plans for these. A job on any other card
# compiles what else it needs.
_CARDS = {
    "sm_75": _Cards((40, 68, 72), 64 * _KIB, 4 * _MIB),
    "sm_80": _Cards((108, 56), 163 * _KIB, 40 * _MIB),
    "sm_86": _Cards((82, 72, 84), 99 * _KIB, 6 * _MIB),
    "sm_89": _Cards((128, 58, 142), 99 * _KIB, 72 * _MIB),
    "sm_90a": _Cards((132, 114), 227 * _KIB, 50 * _MIB),
    "sm_100": _Cards((148,), 227 * _KIB, 126 * _MIB),
    "sm_120": _Cards((170, 84, 188), 99 * _KIB, 96 * _MIB),
}
# A plan may also depend on a card's label, as the GEMM's cost model does. With no label it is the H100's.
_LABELLED_CARDS = (Hardware("sm_90a", 132, 227 * _KIB, 60 * _MIB, label="h200"),)


def common_cards(target: str) -> list[Hardware]:
    cards = _CARDS[target]
    unlabelled = [
        Hardware(target, sm_count, cards.shared_bytes_per_block, cards.l2_bytes)
        for sm_count in cards.sm_counts
    ]
    return unlabelled + [card for card in _LABELLED_CARDS if card.target == target]


def whole_set(kernels: Iterable[Kernel], target: str) -> list[Function]:
    """All that these kernels declare: their variants, or else their functions."""
    declared: list[Function] = []
    for kernel in kernels:
        declared += kernel.variants(target) if kernel.variants else kernel.functions
    return distinct(each for each in declared if target in each.opcodes)


def every_case(problem: Problem) -> list[Case]:
    cases: list[Case] = []
    for cases_of in (problem.probe_cases, problem.cold_cases, problem.sustained_cases):
        for preset in PRESETS:
            cases += cases_of(preset)
    return cases


def launched(
    lineup: Lineup, cards: Sequence[Hardware], cases: Cases = every_case
) -> list[Function]:
    """All that the experiments and libraries list, and what the plans launch on these cards."""
    functions: list[Function] = []
    entries = [(entrant.kernel, cases(entrant.kernel.problem)) for entrant in lineup.entrants]
    for experiment in lineup.experiments:
        functions += experiment.functions
        entries += [(kernel, [case]) for kernel, case in experiment.contestants]
    return distinct([*functions, *launched_by(entries, cards)])


def launched_by(
    entries: Sequence[tuple[Kernel, Sequence[Case]]], cards: Sequence[Hardware]
) -> list[Function]:
    """By these kernels, each on its own cases."""
    functions: list[Function] = []
    # The kernels that a library runs through `rooftile.load`.
    called: list[tuple[Kernel, Sequence[Case]]] = []
    for kernel, its_cases in entries:
        for case in its_cases:
            called += [(callee, [its_case]) for callee, its_case in kernel.calls(case)]
    for kernel, its_cases in [*entries, *called]:
        functions += _planned(kernel, cards, its_cases) if kernel.plan else kernel.functions
    return distinct(functions)


def listed(lineup: Lineup, cards: Sequence[Hardware]) -> list[Function]:
    """Those of `launched` that a kernel or an experiment lists. A family's other variants can be hundreds."""
    named = lineup.functions()
    for experiment in lineup.experiments:
        for kernel, _ in experiment.contestants:
            named += kernel.functions
    sources = {source_key(function.source) for function in named}
    return [each for each in launched(lineup, cards) if source_key(each.source) in sources]


def runs_on(kernel: Kernel, target: str) -> bool:
    """Whether some case gets a plan there. A helper that builds for every target does not show that."""
    is_written_for = {target in function.opcodes for function in kernel.functions}
    # Its functions agree, one way or the other.
    if not kernel.plan or len(is_written_for) == 1:
        return target in kernel.targets
    card = common_cards(target)[0]
    for case in every_case(kernel.problem):
        functions = list(_planned(kernel, [card], [case]))
        if functions and all(target in function.opcodes for function in functions):
            return True
    return False


def distinct(functions: Iterable[Function]) -> list[Function]:
    by_key = {(each.symbol, source_key(each.source)): each for each in functions}
    return list(by_key.values())


def _planned(
    kernel: Kernel, cards: Sequence[Hardware], cases: Sequence[Case]
) -> Iterator[Function]:
    assert kernel.plan
    labels = sorted(kernel.tuning.gpus) if kernel.tuning else []
    # A tuned kernel may launch other variants on the GPUs that it has winners for.
    labelled = [replace(card, label=label) for card in cards if not card.label for label in labels]
    for card in [*cards, *labelled]:
        if card.target not in kernel.targets:
            continue
        for case in cases:
            # The same plan raises in the worker, which reports it as this kernel's crash.
            with suppress(Exception):
                _, solved_case = kernel.task(case)
                plan = kernel.plan(solved_case, card)
                if isinstance(plan, Plan):
                    yield from (launch.function for launch in plan.launches)
