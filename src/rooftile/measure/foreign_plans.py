"""Another target's `auto` as Hopper can run it: planned under that card's limits, and built for this one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from rooftile.build.modules import recipe_for
from rooftile.build.variants import common_cards
from rooftile.catalogue.families import Catalogue, Entrant
from rooftile.runs.hashing import digest
from rooftile.spec import Case, Function, Kernel, Launch, Plan, Ptx, Source

# Only Hopper has all these targets' instructions and shared memory.
HOST = "sm_90a"
GUESTS = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_120")
# In results/ and in recorded/.
RESULTS = "other_targets.csv"


def autos(catalogue: Catalogue) -> Iterator[Entrant]:
    return (entrant for entrant in catalogue.entrants() if entrant.kernel.name == "auto")


def own_plan(kernel: Kernel, case: Case, target: str) -> Plan | None:
    """What the target's commonest card would launch, if it can."""
    card = common_cards(target)[0]
    if not kernel.plan or target not in kernel.targets:
        return None
    plan = kernel.plan(case, card)
    if not isinstance(plan, Plan):
        return None
    fits = all(
        target in launch.function.opcodes and launch.shared_bytes <= card.shared_bytes_per_block
        for launch in plan.launches
    )
    return plan if fits else None


@cache
def _with_text(name: str, text: str) -> Ptx:
    return Ptx(name, lambda _: text)


@cache
def _as_written_for(source: Ptx, target: str) -> Ptx:
    text = source.text(target).replace(f".target {target}", f".target {HOST}")
    return _with_text(source.name, text)


def hosted(plan: Plan, target: str) -> Plan:
    """Generated PTX keeps the instructions that were chosen for `target`."""

    def moved(launch: Launch) -> Launch:
        source = launch.function.source
        if isinstance(source, Ptx):
            source = _as_written_for(source, target)
        return replace(launch, function=Function(launch.function.symbol, source, {HOST: "EXIT"}))

    return replace(plan, launches=tuple(map(moved, plan.launches)))


def code_hash(kernel: Kernel, target: str) -> str:
    """Of the sources that its typical case launches there. It needs no compiler."""
    plan = own_plan(kernel, kernel.problem.typical_case(), target)
    launches = plan.launches if plan else ()
    return digest([_module_name(launch.function.source, target) for launch in launches])


def _module_name(source: Source, target: str) -> str:
    if isinstance(source, Ptx):
        return _generated_name(source, target)
    return recipe_for(source, target).name


@cache
def _generated_name(source: Ptx, target: str) -> str:
    """Remembered, since dozens of kernels may share one module, and generating it is slow."""
    return recipe_for(source, target).name
