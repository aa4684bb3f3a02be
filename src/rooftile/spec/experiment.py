"""An experiment observes the hardware and writes rows of a table of its own."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from rooftile.formats import Array, ArrayModule, Rng
from rooftile.spec.code import Function
from rooftile.spec.kernel import Call, Kernel
from rooftile.spec.launch import Hardware, Launch, Unsupported
from rooftile.spec.problem import Case

Observation = Mapping[str, str | int | float | bool | None]
# A generator function that can be pickled. It yields once it has prepared, and then yields its result.
Task = Callable[[], Iterator[Any]]


class WrongResult(Exception):
    """Raised by an experiment whose own check failed. Rows that it yielded before are kept."""

    status = "wrong"


class InvalidResult(WrongResult):
    """Raised by an experiment whose figure cannot be true."""

    status = "invalid"


@dataclass(frozen=True)
class Sustained:
    """The time of one call among many, and the GPU's power meanwhile, if it reports any."""

    seconds: float
    watts: float | None


@dataclass(frozen=True)
class ColdTimes:
    """A call's time in each round. If it `waits` for the GPU, those times include the host's."""

    seconds: tuple[float, ...]
    waits: bool


class Lab(Protocol):
    """What the harness lends to an experiment. The harness still owns the clock."""

    xp: ArrayModule
    rng: Rng
    hardware: Hardware
    preset: str

    def bind(self, launch: Launch, **operands: Array) -> Call:
        """The launch as a call, with these arrays and scalars."""

    def ceiling(self, unit: str, dtype: str) -> int | None:
        """The dense operations per clock per SM that this model cannot exceed, if known."""

    def time_cold(self, calls: Sequence[Call]) -> list[float]:
        """Median seconds of each call, interleaved."""

    def sample_cold(self, calls: Sequence[Call], rounds: int | None = None) -> list[ColdTimes]:
        """The samples behind `time_cold`, or as many `rounds` of them as are asked for."""

    def compiling(self) -> AbstractContextManager[object]:
        """Work inside it is not held to a kernel's time limit."""

    def time_sustained(self, call: Call) -> Sustained:
        """The call back to back, after a warm-up."""

    def in_turns(self, tasks: Sequence[Task]) -> Iterator[Any]:
        """Each one's result. They prepare side by side in processes of their own, and then run one at a time."""

    def judge(
        self, kernels: Sequence[Kernel], case: Case, *, seed: int = 0, timed: bool = True
    ) -> list[Observation]:
        """The `status` and `reason` that `rooftile bench` would give each, on this case alone."""

    def results(self, kernel: Kernel, case: Case, dataset: str) -> Iterable[tuple[Array, Array]]:
        """For each variant, one unchecked call's first output and its answer, as flat float64.

        The output starts as zeros, and the inputs are the same for every kernel.
        """

    def outputs(
        self, kernel: Kernel, case: Case, dataset: str
    ) -> Iterable[Mapping[str, tuple[Array, Array]]]:
        """As `results`, but with every output, by its name."""

    def shortcuts(
        self, ours: Kernel, baseline: Kernel, case: Case, *, sustained: bool = False
    ) -> Iterable[Observation]:
        """Once both are validated, their times by the protocol and then with each common shortcut."""


@dataclass(frozen=True)
class Trial:
    """A part of an experiment that has a status of its own. `run` and `labels` are as in Experiment."""

    labels: Observation
    run: Callable[[Lab], Iterable[Observation] | Unsupported]


@dataclass(frozen=True)
class Experiment:
    """`run` yields rows of `table`; `labels` are added to each, and to the row of a failure.

    An experiment that is not `timed` runs with the probes. It is skipped on a target that one of
    its `functions` lacks. A row sets a roof if it has `roof` (a memory level, or a unit and a type,
    as in "tensor f16") with `cold_per_second` or `sustained_per_second`. `contestants` are the
    kernels and cases that it gives to its Lab, so that their code is built.

    `trials` makes more parts from the run's seed. They follow `run`, if that passed. Each has its own
    time limit, and one that crashes or hangs loses no other's rows. The first that fails fails the experiment.
    """

    name: str
    table: str
    functions: tuple[Function, ...]
    run: Callable[[Lab], Iterable[Observation] | Unsupported]
    labels: Observation = field(default_factory=dict)
    timed: bool = False
    contestants: tuple[tuple[Kernel, Case], ...] = ()
    trials: Callable[[int], Sequence[Trial]] | None = None
