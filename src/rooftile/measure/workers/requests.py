"""The requests that a job sends to its worker, and the worker's side of them."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rooftile.build.manifest import Manifest
from rooftile.catalogue.families import Catalogue
from rooftile.gpu.device import backend
from rooftile.gpu.discovery import VisibleGpu
from rooftile.measure.cases import REGIMES
from rooftile.measure.experiments import observe
from rooftile.measure.probe import CaseRunner
from rooftile.measure.timing.attached_tools import why_times_are_invalid
from rooftile.measure.timing.clock import EFFORTS
from rooftile.measure.workers.process import COMPILING, Heartbeat
from rooftile.runs.store import Row
from rooftile.runtime.binding import Runtime
from rooftile.settings.config import Settings
from rooftile.spec import Case
from rooftile.spec.views import is_far


@dataclass(frozen=True)
class Open:
    gpu: VisibleGpu
    target: str
    build: Path


@dataclass(frozen=True)
class Describe:
    pass


@dataclass(frozen=True)
class FindProfiler:
    """Asks why no time taken in this worker would be valid, if there is a reason."""


@dataclass(frozen=True)
class Release:
    """Gives the worker's idle GPU memory back, for the other workers."""


@dataclass(frozen=True)
class RunCase:
    """`stage` is compile, probe or a regime. `kernels` maps ids to their validated variants.

    A probe makes `repeats` more calls. A timing that `inspects` also reads what Python's kernels launch.
    """

    stage: str
    problem: str
    case: Case
    kernels: Mapping[str, tuple[str, ...]]
    repeats: int = 0
    inspects: bool = False


@dataclass(frozen=True)
class RunExperiment:
    """With the number of a `trial`, it runs only that part."""

    experiment: str
    trial: int | None = None


class GpuHandler:
    """What every worker answers. A subclass has its own requests in `work`."""

    def __init__(self, settings: Settings, heartbeat: Heartbeat) -> None:
        self._settings = settings
        self._heartbeat = heartbeat
        backend().import_packages()

    def __call__(self, request: object) -> Any:
        if isinstance(request, Open):
            device = backend().open_device(request.gpu, request.target)
            self._runtime = Runtime(device, Manifest(request.build, request.target))
            return None
        if isinstance(request, Describe):
            return self._runtime.device.description
        if isinstance(request, Release):
            return self._runtime.device.release_all_memory()
        return self.work(request)

    def work(self, request: Any) -> Any:
        raise NotImplementedError


class RequestHandler(GpuHandler):
    def __init__(self, settings: Settings, family: str, heartbeat: Heartbeat) -> None:
        # Kernels hold closures, so each worker loads the family itself.
        self._lineup = Catalogue(settings.kernel_paths).lineup(family)
        super().__init__(settings, heartbeat)

    def work(self, request: FindProfiler | RunCase | RunExperiment) -> Any:
        if isinstance(request, FindProfiler):
            return why_times_are_invalid()
        if isinstance(request, RunExperiment):
            return self._observe(request)
        entrants = [
            entrant
            for entrant in self._lineup.entrants
            if entrant.id in request.kernels and entrant.kernel.problem.name == request.problem
        ]
        problem = entrants[0].kernel.problem
        alone = request.stage in REGIMES or is_far(problem.tensors(request.case))
        self._runtime.device.release_memory(problem.bytes(request.case), alone=alone)
        runner = CaseRunner(
            self._runtime, entrants, request.case, self._settings.seed, self._heartbeat.watch
        )
        if request.stage == "compile":
            # A library does that as it makes its variants.
            return {}
        if request.stage == "probe":
            return runner.probe(request.repeats)
        rows = runner.time(request.stage, EFFORTS[self._settings.preset], request.kernels)
        return runner.with_resources(rows) if request.inspects else rows

    def _observe(self, request: RunExperiment) -> Row:
        name = request.experiment
        experiment = next(each for each in self._lineup.experiments if each.name == name)
        settings = self._settings
        its_id = self._lineup.family.id_of(experiment)
        if request.trial is not None:
            assert experiment.trials
            trial = experiment.trials(settings.seed)[request.trial]
            # The name seeds its inputs.
            experiment = replace(experiment, name=f"{name} {request.trial}", run=trial.run)
        self._runtime.device.release_memory()

        def watch(suspect: str) -> AbstractContextManager[None]:
            """Each call of a kernel starts the experiment's time limit again."""
            is_compiling = suspect.endswith(COMPILING)
            return self._heartbeat.watch(its_id + COMPILING if is_compiling else its_id)

        with self._heartbeat.watch(its_id):
            return observe(self._runtime, experiment, settings.preset, settings.seed, watch)
