"""A case's kernels, made ready to call: one contestant for each variant."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial

from rooftile.catalogue.families import Entrant
from rooftile.measure.check.checker import CaseChecker, Draw, GuardedWorkspace
from rooftile.measure.check.grading import Grade
from rooftile.measure.workers.process import COMPILING
from rooftile.runtime.binding import Runtime
from rooftile.spec import Binder, Call, Case, Returned, Unsupported, case_label

Watch = Callable[[str], AbstractContextManager[object]]
# How long another thread is given to finish what a call left undone, so that the reason can say so.
_GRACE_SECONDS = 0.05
UNFINISHED = "its result came only after the call had returned: it works on another thread"


@dataclass(frozen=True, eq=False)
class Contestant:
    """One way to run a kernel. A library may have several."""

    entrant: Entrant
    variant: str
    bind: Binder
    checker: CaseChecker
    watch: Watch
    version: str | None = None
    workspaces: Sequence[GuardedWorkspace] = ()
    _calls: dict[Hashable, Call] = field(default_factory=dict)

    def is_bound(self, draw: Draw, place: int) -> bool:
        return (repr(draw.scalars), place) in self._calls

    def call(self, draw: Draw, place: int) -> Call:
        """It is bound once for each place and set of scalars, and then meets other contents there."""
        key = (repr(draw.scalars), place)
        if key not in self._calls:
            with self.watch(self.entrant.id):
                call = self.bind(self.checker.operands_for(draw))
            kernel = self.entrant.kernel
            # Only a baseline may be spared the work of putting its outputs into our layout.
            may_defer = kernel.role == "baseline" or not kernel.library
            self._calls[key] = call if may_defer else partial(_with_outputs_made, call)
        return self._calls[key]

    def check(self, draw: Draw, place: int, poison: int) -> Grade:
        """One call, with no clock."""
        self.checker.stage(draw, place, poison)
        call = self.call(draw, place)
        if not self.entrant.kernel.library:
            # A plan's launches are all on the current stream, so one wait will do.
            with self.watch(self.entrant.id):
                call()
                checksums = self.checker.checksums(self.workspaces)
            return self.checker.examine(self.workspaces, checksums)
        # Whether a library waits for the stream is a question of its own, with a reason of its own.
        self.checker.device.synchronize()
        with self.watch(self.entrant.id):
            self.checker.run(call)
        return self.examine()

    def examine(self) -> Grade:
        # Not watched: CuPy may have to compile the comparison, and that is not the kernel's time.
        return self.checker.examine(self.workspaces)

    def finishes_late(self, failed: Grade) -> bool:
        """Whether wrong cells come right by themselves."""
        self.checker.device.sleep(_GRACE_SECONDS)
        self.checker.device.synchronize()
        return bool(failed.error_map) and not self.examine().fault


def _with_outputs_made(call: Call) -> object:
    """A mapping could put off its work until it is read, which is after the clock has stopped."""
    result = call()
    return Returned(dict(result.arrays)) if isinstance(result, Returned) else result


def bind_ahead(contestants: Sequence[Contestant], draw: Draw, place: int) -> None:
    """Binds while the buffers hold earlier inputs, so that no work can be done at binding time."""
    for contestant in contestants:
        if not contestant.is_bound(draw, place):
            contestant.checker.settle(place, draw)
            contestant.call(draw, place)


def contestants_of(
    runtime: Runtime, entrant: Entrant, case: Case, checkers: dict[str, CaseChecker], watch: Watch
) -> list[Contestant] | Unsupported:
    """Kernels that solve the same problem and case share one of `checkers`."""
    kernel = entrant.kernel
    device = runtime.device
    hardware = device.description.hardware
    problem, solved = kernel.task(case)
    version = None
    workspaces: list[GuardedWorkspace] = []
    variants: Mapping[str, Binder] | Unsupported

    with watch(entrant.id):
        if kernel.library:
            library = runtime.library(kernel.library)
            if isinstance(library, Unsupported):
                return library
            with watch(entrant.id + COMPILING if library.compiles else entrant.id):
                variants = library.variants(solved, hardware)
                version = library.version()
        else:
            plan = runtime.manifest.plan(kernel, case, hardware)
            if isinstance(plan, Unsupported):
                return plan
            workspace = GuardedWorkspace(device, plan.workspace_bytes, plan.bytes_to_zero)
            workspaces.append(workspace)
            variants = {"": partial(runtime.bind_plan, plan, workspace=workspace.buffer.array)}
    if isinstance(variants, Unsupported):
        return variants
    if not variants:
        return Unsupported("has no variant")

    key = f"{problem.name} {case_label(solved)}"
    if key not in checkers:
        checkers[key] = CaseChecker(device, problem, solved)
    return [
        Contestant(entrant, name, bind, checkers[key], watch, version, workspaces)
        for name, bind in variants.items()
    ]
