"""Runs an experiment, lending it the device and the harness's clock."""

import statistics
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from rooftile.catalogue.families import Entrant
from rooftile.formats import Array, decode
from rooftile.measure.check.checker import CaseChecker
from rooftile.measure.contestants import Watch
from rooftile.measure.probe import CaseRunner
from rooftile.measure.timing.clock import EFFORTS, Timer
from rooftile.measure.timing.shortcuts import Shortcuts
from rooftile.measure.workers import turns
from rooftile.measure.workers.process import COMPILING
from rooftile.runs.store import Row
from rooftile.runtime.binding import Runtime
from rooftile.settings.datasheets import gpu_facts, gpu_label
from rooftile.spec import (
    Answer,
    Call,
    Case,
    ColdTimes,
    Experiment,
    Kernel,
    Launch,
    Observation,
    Sustained,
    Unsupported,
    WrongResult,
    outputs_of,
)
from rooftile.spec.experiment import Task


class DeviceLab:
    def __init__(
        self, runtime: Runtime, preset: str, seed: int, watch: Watch = nullcontext
    ) -> None:
        self._runtime = runtime
        self._seed = seed
        self._watch = watch
        self._timer = Timer(runtime.device, EFFORTS[preset], seed)
        self.xp = runtime.device.xp
        self.rng = self.xp.random.default_rng(seed)
        self.hardware = runtime.device.description.hardware
        self.preset = preset

    def bind(self, launch: Launch, **operands: Array) -> Call:
        return self._runtime.bind([launch], operands)

    def ceiling(self, unit: str, dtype: str) -> int | None:
        return gpu_facts(gpu_label(self._runtime.device.description.name)).ceiling(unit, dtype)

    def time_cold(self, calls: Sequence[Call]) -> list[float]:
        return [statistics.median(times.seconds) for times in self.sample_cold(calls)]

    def sample_cold(self, calls: Sequence[Call], rounds: int | None = None) -> list[ColdTimes]:
        rounds = rounds or self._timer.effort.least_rounds
        times = []
        for taken in self._timer.cold(dict(enumerate(calls)), rounds).values():
            seconds = tuple(each.sample.seconds for each in taken)
            waits = 2 * sum(each.sample.waited for each in taken) > rounds
            times.append(ColdTimes(seconds, waits))
        return times

    def compiling(self) -> AbstractContextManager[object]:
        return self._watch(COMPILING)

    def time_sustained(self, call: Call) -> Sustained:
        # With no rival to alternate with, one long block spans more of the energy counter's ticks.
        effort = replace(self._timer.effort, block_seconds=4 * self._timer.effort.block_seconds)
        timer = Timer(self._runtime.device, effort, seed=0)
        (block,) = timer.sustained({0: [call]}, blocks=1)[0]
        return Sustained(block.sample.seconds, block.sample.watts)

    def in_turns(self, tasks: Sequence[Task]) -> Iterator[Any]:
        with self.compiling():
            yield from turns.in_turns(tasks)

    def _runner(self, kernels: Sequence[Kernel], case: Case, seed: int = 0) -> CaseRunner:
        entrants = [Entrant(str(number), kernel) for number, kernel in enumerate(kernels)]
        return CaseRunner(self._runtime, entrants, case, self._seed + seed, self._watch)

    def judge(
        self, kernels: Sequence[Kernel], case: Case, *, seed: int = 0, timed: bool = True
    ) -> list[Observation]:
        runner = self._runner(kernels, case, seed)
        rows = runner.probe()
        passed = {
            kernel: [row["variant"] for row in variants]
            for kernel, variants in rows.items()
            if all(row["status"] == "ok" for row in variants)
        }
        if timed and passed:
            rows |= runner.time("cold", EFFORTS["quick"], passed)
        verdicts: list[Observation] = []
        for number in range(len(kernels)):
            worst = max(rows[str(number)], key=lambda row: row["status"] != "ok")
            verdicts.append({"status": worst["status"], "reason": worst.get("reason")})
        return verdicts

    def results(self, kernel: Kernel, case: Case, dataset: str) -> Iterator[tuple[Array, Array]]:
        for outputs in self.outputs(kernel, case, dataset):
            yield next(iter(outputs.values()))

    def outputs(
        self, kernel: Kernel, case: Case, dataset: str
    ) -> Iterator[dict[str, tuple[Array, Array]]]:
        draw = None
        for contestant in self._runner([kernel], case).contestants:
            checker = contestant.checker
            draw = draw or checker.draw(dataset, self._seed)
            checker.stage(draw, poison=0)
            checker.run(contestant.call(draw, 0))
            yield {
                name: self._beside_answer(checker, name, draw.answers[name])
                for name in outputs_of(checker.tensors)
            }

    def _beside_answer(
        self, checker: CaseChecker, name: str, answer: Answer
    ) -> tuple[Array, Array]:
        dtype = checker.tensors[name].dtype
        got = decode(self.xp, checker.buffers[name].array.reshape(-1), dtype)
        expected = answer.expected
        if answer.bound is None:
            expected = decode(self.xp, expected, dtype)
        return got, self.xp.resize(expected.astype(self.xp.float64), got.shape)

    def shortcuts(
        self, ours: Kernel, baseline: Kernel, case: Case, *, sustained: bool = False
    ) -> Iterator[Observation]:
        runner = self._runner([ours, baseline], case)
        for rows in runner.probe().values():
            if failed := [row for row in rows if row["status"] != "ok"]:
                raise WrongResult(f"{failed[0]['status']}: {failed[0]['reason']}")
        own, *variants = runner.contestants
        with self._watch(own.entrant.id):
            shortcuts = Shortcuts(self._timer, own, variants, self._seed)
            taken = list(shortcuts.cold())
            if sustained:
                taken += shortcuts.sustained()
        yield from taken


def observe(
    runtime: Runtime, experiment: Experiment, preset: str, seed: int, watch: Watch = nullcontext
) -> Row:
    """The experiment's status and reason, with its rows under `observations`."""
    lab = DeviceLab(runtime, preset, zlib.crc32(f"{seed} {experiment.name}".encode()), watch)
    observations = []
    try:
        results = runtime.manifest.lacks(experiment.functions) or experiment.run(lab)
        if isinstance(results, Unsupported):
            return {"status": "unsupported", "reason": results.reason}
        for observation in results:
            observations.append(dict(observation))  # noqa: PERF401  (kept if a later one fails)
    except WrongResult as fault:
        return {"status": fault.status, "reason": str(fault), "observations": observations}
    finally:
        runtime.device.synchronize()
    return {"status": "ok", "observations": observations}
