"""One family on one GPU: sends every case to a worker, first to be probed and then to be timed."""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rooftile.build.manifest import Manifest, build
from rooftile.build.variants import launched
from rooftile.catalogue.families import Catalogue, Entrant
from rooftile.errors import RooftileError
from rooftile.gpu.device import Description, backend
from rooftile.measure import checkpoint
from rooftile.measure.cases import REGIMES, ChosenCases, probed_cases, timed_cases
from rooftile.measure.eligibility import Eligibility
from rooftile.measure.probe import REPEATS_IN_PLACE_OF_TIMING
from rooftile.measure.progress import Progress
from rooftile.measure.recorder import Recorder
from rooftile.measure.schedule import Schedule, schedule
from rooftile.measure.trials import with_trials
from rooftile.measure.workers.gpu_lock import exclusive, find_gpu
from rooftile.measure.workers.lead import start_lead
from rooftile.measure.workers.pool import WorkerPool, pool_size
from rooftile.measure.workers.process import Failure, Worker
from rooftile.measure.workers.requests import (
    Describe,
    FindProfiler,
    Open,
    Release,
    RunCase,
    RunExperiment,
)
from rooftile.runs import store
from rooftile.runs.provenance import provenance
from rooftile.runs.store import FAILURES, Row, Run
from rooftile.settings.config import VARIANTS, Settings, build_caches
from rooftile.spec import Case, Experiment, Function, Library, Problem, case_label


class _TimedCase(NamedTuple):
    """`listed_as` is the regime that lists it, which for a chosen case is always cold."""

    listed_as: str
    problem: Problem
    case: Case


def _ids(entrants: Iterable[Entrant]) -> set[tuple[str, str]]:
    return {(entrant.id, entrant.kernel.problem.name) for entrant in entrants}


def _autotunes(entrant: Entrant) -> bool:
    library = entrant.kernel.library
    return isinstance(library, Library) and library.autotunes


def _compiles(entrant: Entrant) -> bool:
    """A baseline that is `timed_only` is so because it is slow to prepare."""
    kernel = entrant.kernel
    library = kernel.library
    is_slow = isinstance(library, Library) and (library.compiles or kernel.timed_only)
    return is_slow or _autotunes(entrant)


def _work(stage: str, problem: str, case: Case) -> str:
    """A case's name in the checkpoint. `stage` is probe, or a regime."""
    return f"{stage} {problem} {case_label(case)}"


class Job:
    """`chosen` gives, by problem, the only cases to time; the family's `auto` then takes part.

    Chosen cases are timed in `regime`. With `timed_only`, no other case is probed. Without `rivals`,
    only the kernels that `settings.only` names run. `lead` is a worker that was started ahead.
    """

    def __init__(
        self,
        settings: Settings,
        family: str,
        label: str,
        build_root: Path,
        say: Callable[[str], None] = print,
        chosen: ChosenCases | None = None,
        *,
        rivals: bool = True,
        timed_only: bool = False,
        regime: str = "cold",
        lead: Worker | None = None,
    ) -> None:
        self._settings = settings
        self._label = label
        self._say = say
        self._chosen = chosen
        self._regime = regime
        self._timed_only = timed_only
        self._eligibility = Eligibility()
        self._checkpoint = checkpoint.Checkpoint(say)

        # It starts first, so that its imports overlap this process's.
        self._worker = lead or start_lead(settings, family)
        self._pool = WorkerPool(self._worker)
        # The worker that probed each (problem, case).
        self._probed_by: dict[tuple[str, str], Worker] = {}

        catalogue = Catalogue(settings.kernel_paths)
        if chosen is None:
            self._lineup = catalogue.lineup(family, settings.only)
        else:
            self._lineup = catalogue.for_trial(family, settings.only)
        if not rivals:
            self._lineup = catalogue.without_rivals(self._lineup, settings.only)

        self._sources = catalogue.sources(family)
        whole = catalogue.lineup(family)
        problems = {problem.name for problem in self._problems()}
        theirs = [each for each in whole.entrants if each.kernel.problem.name in problems]
        self._whole_problems = chosen is None and _ids(self._lineup.entrants) == _ids(theirs)
        self._complete = self._whole_problems and len(self._lineup) == len(whole)

        self._gpu = find_gpu(label)
        target = self._gpu.target(settings.targets)
        if target is None:
            raise RooftileError(f"no configured target runs on the {self._gpu.name}")
        self._manifest = Manifest(build_root / target / family, target)
        self._worker.greeting = Open(self._gpu, target, self._manifest.folder)

    def probe(self, folder: Path) -> Run:
        """In one worker, since its repeated calls check the use of streams by the clock."""
        with self._session(folder):
            self._probe_all(REPEATS_IN_PLACE_OF_TIMING)
        return store.read_run(folder)

    def measure(self, folder: Path, required: Sequence[Run] = ()) -> Run:
        """Validates and then times, on one card. `required` are other families' probes.

        Unless cases were chosen, it goes on from a job that was killed in the same folder.
        """
        preset = self._settings.preset
        case_count = sum(
            len(probed_cases(problem, preset, self._chosen, timed_only=self._timed_only))
            for problem in self._problems()
        )
        autotuned_count = sum(
            len(timed_cases(problem, "cold", preset, self._chosen))
            for problem in self._problems()
            if any(_autotunes(entrant) for entrant in self._entrants(problem))
        )
        self._pool.grow(pool_size(case_count, autotuned_count))
        if self._chosen is None and preset == "quick":
            self._eligibility.untimed_problems = {
                problem.name
                for problem in self._problems()
                if not (problem.cold_cases("quick") or problem.sustained_cases("quick"))
            }
        with self._session(folder, resumes=self._chosen is None):
            self._probe_all()
            self._time_all(required)
            if self._chosen is None:
                self._run_experiments(timed=True)
        return store.read_run(folder)

    # Holding the GPU.

    @contextmanager
    def _session(self, folder: Path, *, resumes: bool = False) -> Iterator[None]:
        """Locks and opens the GPU, and stores the run in `folder` once the body has finished."""
        with exclusive(self._gpu, self._say), ExitStack() as cleanup:
            cleanup.callback(self._pool.stop)
            self._progress = Progress(self._label, self._say)
            others = backend().other_processes(self._gpu)
            if others:
                self._say(f"warning: other processes are using the {self._gpu.name} ({others})")
            described = self._worker.ask(Describe())
            if isinstance(described, Failure):
                raise RooftileError(f"cannot open the {self._gpu.name}: {described.reason}")
            self._device: Description = described
            reason = self._worker.ask(FindProfiler())
            self._profiled = {"status": "invalid", "reason": reason} if reason else None

            functions = launched(self._lineup, [self._device.hardware], self._probed)
            if not all(self._manifest.holds(function) for function in functions):
                scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rooftile"))
                self._complete_the_build(functions, Path(scratch))
            self._recorder = Recorder(self._manifest, self._device.hardware, functions)
            # Under a profiler nothing is timed, so there is nothing to keep or to take over.
            if resumes and not self._profiled:
                compiled = self._recorder.tables["functions"]
                identity = checkpoint.identity(
                    self._gpu, self._device, self._settings, self._sources, compiled
                )
                self._checkpoint.open(folder, identity, others)
            yield

        info: Row = {
            "gpu": self._label,
            "family": self._lineup.family.name,
            "complete": self._complete,
        }
        if not self._complete:
            info["whole_problems"] = self._whole_problems
        info["declared"] = self._lineup.family.problems_by_kernel()
        info |= self._checkpoint.provenance(self._progress.seconds, others)
        info |= provenance(self._settings, self._device, self._manifest)
        store.write_run(folder, info, self._recorder.tables)
        (folder / checkpoint.FILE).unlink(missing_ok=True)

    def _complete_the_build(self, functions: Sequence[Function], folder: Path) -> None:
        """The build has what the kernels list, and their plans for this card may launch other variants."""
        built = self._manifest
        self._manifest = build(
            functions,
            built.target,
            folder,
            self._settings.nvcc,
            self._say,
            caches=[*build_caches(built.target), built.folder, built.folder / VARIANTS],
            jobs=os.cpu_count() or 1,
            needs_compiler=False,
        )
        self._worker.greeting = Open(self._gpu, built.target, folder)
        self._worker.ask(self._worker.greeting)

    # Probing.

    def _probe_all(self, repeats: int = 0) -> None:
        self._run_experiments(timed=False)
        cases = [(problem, case) for problem in self._problems() for case in self._probed(problem)]
        compiling = self._compiling_kernels(cases)
        order = schedule(cases, compiling)
        results: dict[int, dict[str, list[Row]]] = {}

        def probe(worker: Worker, number: int) -> None:
            problem, case = cases[number]
            results[number] = self._probe_case(worker, problem, case, repeats)
            self._probed_by[problem.name, case_label(case)] = worker
            step = f"{len(results)}/{len(cases)} probe"
            self._progress.case_done(step, problem, case, results[number])

        owners = self._compile_all(cases, order, compiling)
        self._pool.share(self._device.memory_bytes, order.small, order.large, probe, owners)
        if order.far:
            self._pool.share(self._device.memory_bytes, (), order.far, probe)
        for number, (problem, case) in enumerate(cases):
            for entrant in self._entrants(problem):
                self._recorder.add_probes(entrant, case, results[number][entrant.id])

    def _compiling_kernels(self, cases: Sequence[tuple[Problem, Case]]) -> dict[int, list[Entrant]]:
        """For each case that is still to be timed, by its number, the libraries that compile for it."""
        kernels = {}
        for number, (problem, case) in enumerate(cases):
            compiling = [each for each in self._entrants(problem) if _compiles(each)]
            if compiling and self._is_still_to_time(problem, case):
                kernels[number] = compiling
        return kernels

    def _compile_all(
        self,
        cases: Sequence[tuple[Problem, Case]],
        order: Schedule,
        compiling: Mapping[int, Sequence[Entrant]],
    ) -> dict[int, Worker]:
        """Gives the worker that has compiled each case. Beside the probes, an autotuner could choose badly.

        The libraries that do not autotune keep the other workers busy meanwhile.
        """
        tuned = {number for number, kernels in compiling.items() if any(map(_autotunes, kernels))}
        owners: dict[int, Worker] = {}
        if not tuned:
            return owners
        small = [number for number in order.small if number in compiling]
        small.sort(key=lambda number: number not in tuned)
        large = [number for number in order.large + order.far if number in tuned]

        def compile_case(worker: Worker, number: int) -> None:
            problem, case = cases[number]
            kernels = {each.id: () for each in compiling[number]}
            # The probe meets any failure again, and reports it.
            worker.ask(RunCase("compile", problem.name, case, kernels))
            owners[number] = worker
            step = f"{len(owners)}/{len(small) + len(large)} compile"
            self._progress.line(f"{step} {problem.name} {case_label(case)}")

        self._pool.share(self._device.memory_bytes, small, large, compile_case)
        return owners

    def _is_still_to_time(self, problem: Problem, case: Case) -> bool:
        regimes = [regime for regime in REGIMES if case in self._timed(problem, regime)]
        return any(_work(each, problem.name, case) not in self._checkpoint for each in regimes)

    def _probe_case(
        self, worker: Worker, problem: Problem, case: Case, repeats: int
    ) -> dict[str, list[Row]]:
        entrants = self._entrants(problem)
        is_timed = any(case in self._timed(problem, regime) for regime in REGIMES)
        left_out = {}
        for entrant in entrants:
            if row := self._eligibility.why_not_probed(entrant, case, is_timed=is_timed):
                left_out[entrant.id] = row
        request = RunCase(
            "probe",
            problem.name,
            case,
            kernels={entrant.id: () for entrant in entrants},
            repeats=repeats if case in self._timed(problem, "cold") else 0,
        )
        # A library makes its plans anew in each process, and those that are timed must be validated.
        anew = self._is_still_to_time(problem, case)
        return self._run_case(worker, request, left_out, anew=anew)

    # Timing.

    def _time_all(self, required: Sequence[Run]) -> None:
        probes = defaultdict(list)
        for row in self._recorder.tables["probes"]:
            probes[row["problem"], row["kernel"], row["case"]].append(row)
        experiment_rows = [row for run in required for row in run.rows("experiments")]
        experiment_rows += self._recorder.tables["experiments"]
        experiments = {row["kernel"]: row for row in experiment_rows}

        cases = [
            _TimedCase(regime, problem, case)
            for regime in REGIMES
            for problem in self._problems()
            for case in self._timed(problem, regime)
        ]
        # A case is timed by the worker that probed it, which has its libraries' plans.
        by_worker: defaultdict[Worker, list[int]] = defaultdict(list)
        for number, timed in enumerate(cases):
            by_worker[self._probed_by[timed.problem.name, case_label(timed.case)]].append(number)

        results: dict[int, list[tuple[Entrant, Row]]] = {}
        for worker, numbers in by_worker.items():
            for number in numbers:
                step = f"{len(results) + 1}/{len(cases)}"
                results[number] = self._time_case(worker, step, cases[number], probes, experiments)
            if len(by_worker) > 1:
                worker.ask(Release())
        self._pool.stop_helpers()

        for number, timed in enumerate(cases):
            for entrant, result in results[number]:
                self._recorder.add_timing(entrant, timed.case, self._regime_of(timed), result)

    def _regime_of(self, timed: _TimedCase) -> str:
        return timed.listed_as if self._chosen is None else self._regime

    def _time_case(
        self,
        worker: Worker,
        step: str,
        timed: _TimedCase,
        probes: Mapping[tuple[str, str, str], Sequence[Row]],
        experiments: Mapping[str, Row],
    ) -> list[tuple[Entrant, Row]]:
        problem = timed.problem
        regime = self._regime_of(timed)
        entrants = self._entrants(problem)
        if timed.listed_as != "cold":
            entrants = [entrant for entrant in entrants if entrant.kernel.sustained]
        label = case_label(timed.case)
        probed = {entrant.id: probes[problem.name, entrant.id, label] for entrant in entrants}

        validated = {}
        left_out = {}
        for entrant in entrants:
            rows = probed[entrant.id]
            validated[entrant.id] = tuple(row.get("variant", "") for row in rows)
            objection = (
                self._eligibility.why_not_timed(entrant, rows, experiments) or self._profiled
            )
            if objection:
                left_out[entrant.id] = objection
        request = RunCase(
            regime, problem.name, timed.case, validated, inspects=self._chosen is not None
        )
        results = self._run_case(worker, request, left_out)

        timings = []
        for entrant in entrants:
            (result,) = results[entrant.id]
            # A probe's note says which datasets were waived.
            notes = (result.get("note"), probed[entrant.id][0].get("note"))
            timings.append((entrant, {**result, "note": "; ".join(filter(None, notes))}))
        self._progress.case_done(f"{step} {regime}", problem, timed.case, results)
        return timings

    # Requests to a worker.

    def _run_case(
        self, worker: Worker, request: RunCase, left_out: Mapping[str, Row], *, anew: bool = False
    ) -> dict[str, list[Row]]:
        """Rows for every kernel, from the checkpoint if it has them and they need not be `anew`."""
        work = _work(request.stage, request.problem, request.case)
        asked = (request.kernels, left_out)
        results: dict[str, list[Row]] | None = None
        if not anew:
            results = self._checkpoint.result(work, asked)
        if results is None:
            began = time.monotonic()
            results = self._ask_until_answered(worker, request, left_out)
            ran = [row for kernel in results.keys() - left_out.keys() for row in results[kernel]]
            # What killed the job may have caused a failure, so one is never kept.
            if not any(row["status"] in FAILURES for row in ran):
                self._checkpoint.keep(work, asked, results, time.monotonic() - began)
        self._eligibility.record(request.problem, request.case, results)
        return results

    def _ask_until_answered(
        self, worker: Worker, request: RunCase, left_out: Mapping[str, Row]
    ) -> dict[str, list[Row]]:
        """After a crash the case starts again without the culprit."""
        results = {kernel: [dict(row)] for kernel, row in left_out.items()}
        while True:
            remaining = {
                kernel: variants
                for kernel, variants in request.kernels.items()
                if kernel not in results
            }
            if not remaining:
                break
            reply = worker.ask(replace(request, kernels=remaining))
            if isinstance(reply, Failure):
                self._pool.check_room(reply)
                culprits = [reply.suspect] if reply.suspect else list(remaining)
                reply = {kernel: [reply.row()] for kernel in culprits}
            results.update(reply)
        return results

    def _observe(self, name: str, trial: int | None = None) -> Row:
        work = f"experiment {name}" if trial is None else f"experiment {name}, trial {trial}"
        result: Row | None = self._checkpoint.result(work, name)
        if result is None:
            began = time.monotonic()
            reply = self._worker.ask(RunExperiment(name, trial))
            result = reply.row() if isinstance(reply, Failure) else reply
            if result["status"] not in FAILURES:
                self._checkpoint.keep(work, name, result, time.monotonic() - began)
        return result

    def _run_experiment(self, experiment: Experiment) -> Row:
        result = self._observe(experiment.name)
        if result["status"] != "ok" or not experiment.trials:
            return result
        trials = experiment.trials(self._settings.seed)
        return with_trials(result, trials, partial(self._observe, experiment.name))

    def _run_experiments(self, *, timed: bool) -> None:
        experiments = [each for each in self._lineup.experiments if each.timed == timed]
        for number, experiment in enumerate(experiments, 1):
            refusal = self._profiled if timed else None
            result = refusal or self._run_experiment(experiment)
            experiment_id = self._lineup.family.id_of(experiment)
            self._recorder.add_experiment(experiment, experiment_id, result)
            outcome = ": ".join(filter(None, (result["status"], result.get("reason"))))
            self._progress.line(f"{number}/{len(experiments)} {experiment_id}: {outcome}")

    # What the job covers.

    def _problems(self) -> list[Problem]:
        problems = (entrant.kernel.problem for entrant in self._lineup.entrants)
        return list({problem.name: problem for problem in problems}.values())

    def _entrants(self, problem: Problem) -> list[Entrant]:
        return [each for each in self._lineup.entrants if each.kernel.problem.name == problem.name]

    def _timed(self, problem: Problem, regime: str) -> Sequence[Case]:
        preset = self._settings.preset
        return timed_cases(problem, regime, preset, self._chosen, self._device.memory_bytes)

    def _probed(self, problem: Problem) -> list[Case]:
        return probed_cases(
            problem,
            self._settings.preset,
            self._chosen,
            self._device.memory_bytes,
            timed_only=self._timed_only,
        )
