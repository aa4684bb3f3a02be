"""A kernel competes on a problem."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from ctypes import CDLL
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Literal

from rooftile.errors import RooftileError
from rooftile.formats import Array
from rooftile.spec.code import TARGETS, Function
from rooftile.spec.launch import Hardware, Plan, Unsupported
from rooftile.spec.problem import Case, Problem

Operands = Mapping[str, Array]
Call = Callable[[], object]
Binder = Callable[[Operands], Call]
Parameters = Mapping[str, int | float | str]


def parameters_label(parameters: Parameters) -> str:
    return " ".join(f"{name}={value}" for name, value in parameters.items())


@dataclass(frozen=True)
class Returned:
    """What a call returns if it makes its outputs itself: each one, by the problem's name for it."""

    arrays: Mapping[str, Array]


@dataclass(frozen=True)
class Library:
    """Code that Python launches, on the current stream.

    `variants` gives each way to run a case, by name. All are probed, and the fastest is chosen
    before the timed rounds. `version` is recorded with every result. A call that needs scratch
    memory allocates it through CuPy each time, so that no two streams share it. If it
    `compiles`, `variants` may take minutes, and is not held to a kernel's time limit. If it
    `autotunes`, `variants` times candidates on the GPU and remembers the best, so it is first called
    while no kernel is being probed.

    `calls` gives the kernels that it runs through `rooftile.load` for a case, each with its own case.
    They are built with it, and a change to them makes its rows stale.

    `assumes` names an input that it knows beforehand and does not read, such as the timed weights.
    `rooftile.load` refuses such a library, since it would ignore the caller's.
    """

    variants: Callable[[Case, Hardware], Mapping[str, Binder] | Unsupported]
    version: Callable[[], str]
    compiles: bool = False
    calls: Callable[[Case], Sequence[tuple["Kernel", Case]]] | None = None
    assumes: str | None = None
    autotunes: bool = False


@dataclass(frozen=True)
class Native:
    """A library that the workflow builds, such as CUB. `wrap` makes a Library of it once loaded.

    `function` is one of the C functions of a CudaLibrary. List it in the kernel's `functions` too.
    """

    function: Function
    wrap: Callable[[CDLL], Library]


@dataclass(frozen=True, eq=False)
class Tuning:
    """What `tunable` was given. `gpus` are the labels of those that have stored winners."""

    make: Callable[..., "Kernel"]
    ranges: Mapping[str, tuple[int | float | str, ...]]
    where: Callable[..., bool]
    gpus: frozenset[str] = frozenset()

    def candidates(self) -> Iterator[Parameters]:
        """Each combination that is allowed. The first is the default."""
        for values in product(*self.ranges.values()):
            parameters = dict(zip(self.ranges, values, strict=True))
            if self.where(**parameters):
                yield parameters


@dataclass(frozen=True)
class Kernel:
    """Either `functions` and a `plan` that launches them, or a `library`.

    `requires` names experiments (`family/name`) that must have passed before it is timed.
    `sustained` lets it take part in the sustained regime. A `limit` kernel does not solve its
    problem: `solves` gives the problem and case, a plain copy say, that it is graded on.

    `waives` gives, by dataset, why the kernel cannot pass on it, as one that flushes subnormals cannot.
    Those inputs are then left out, and every result of the kernel says so.

    `takes` is a wider form of its problem, such as one with views, whose cases it plans too. `rooftile.load`
    then accepts that one's arrays.

    A baseline that is `timed_only` is validated on the timed cases, and skips the other probes.

    `variants` gives, for a target, every function that the plan may launch on any case, where those are
    more than `functions`. `rooftile.load` compiles them together, so that no later shape waits for the compiler.

    `remake` gives the same kernel for its problem with other fields, for `rooftile.load(..., fields=...)`.
    """

    name: str
    problem: Problem
    functions: tuple[Function, ...] = ()
    plan: Callable[[Case, Hardware], Plan | Unsupported] | None = None
    library: Library | Native | None = None
    role: Literal["ours", "baseline", "limit"] = "ours"
    requires: tuple[str, ...] = ()
    sustained: bool = True
    solves: Callable[[Case], tuple[Problem, Case]] | None = None
    waives: Mapping[str, str] = field(default_factory=dict, hash=False)
    tuning: Tuning | None = None
    takes: Problem | None = None
    timed_only: bool = False
    variants: Callable[[str], Iterable[Function]] | None = None
    remake: Callable[[Problem], "Kernel"] | None = None

    def __post_init__(self) -> None:
        if "random" in self.waives:
            raise RooftileError(
                f"kernel {self.name}: it is timed on random inputs, so cannot waive them"
            )
        if self.timed_only and self.role != "baseline":
            raise RooftileError(f"kernel {self.name}: only a baseline may skip the probes")
        if (self.plan is None) == (self.library is None):
            raise RooftileError(f"kernel {self.name}: give either a plan or a library")
        if self.role not in ("ours", "baseline", "limit"):
            raise RooftileError(f"kernel {self.name}: role must be ours, baseline or limit")
        if (self.role == "limit") != (self.solves is not None):
            raise RooftileError(f"kernel {self.name}: limits, and only limits, need `solves`")

    @property
    def targets(self) -> tuple[str, ...]:
        """Those that at least one of its functions is written for."""
        if not self.functions:
            return TARGETS
        written_for = {target for function in self.functions for target in function.opcodes}
        return tuple(target for target in TARGETS if target in written_for)

    def calls(self, case: Case) -> Sequence[tuple["Kernel", Case]]:
        """See `Library.calls`."""
        if isinstance(self.library, Library) and self.library.calls:
            return self.library.calls(case)
        return ()

    def task(self, case: Case) -> tuple[Problem, Case]:
        """The problem and case that it really computes when it is entered for `case`."""
        return self.solves(case) if self.solves else (self.problem, case)


def only_on(targets: Sequence[str], kernel: Kernel) -> Kernel:
    """A library that is unsupported on any other target, where calling it would raise."""
    library = kernel.library
    assert isinstance(library, Library)

    def variants(case: Case, hardware: Hardware) -> Mapping[str, Binder] | Unsupported:
        if hardware.target not in targets:
            return Unsupported(f"the library has no kernel for this on {hardware.target}")
        return library.variants(case, hardware)

    return replace(kernel, library=replace(library, variants=variants))


def on_timed_inputs(baseline: Kernel) -> Kernel:
    """A library that is validated only on the cases and the inputs that are timed."""
    reason = "the libraries are held only to the inputs that are timed"
    case = baseline.problem.probe_cases("quick")[0]
    others = [name for name in baseline.problem.datasets(case) if name != "random"]
    return replace(baseline, timed_only=True, waives=dict.fromkeys(others, reason))
