"""Runs each job in a forked process, within the cores and the GPU's memory, and gives timing its turns."""

import json
import multiprocessing
import os
import shutil
import signal
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import psutil

from rooftile.judging.records import (
    BAD_TASK,
    CRASHED,
    NOT_JUDGED,
    TIMEOUT,
    UNCONFIRMED,
    VERDICTS,
    WRONG,
    Job,
    Request,
)
from rooftile.judging.script import SCRIPT
from rooftile.judging.worker import Worker, fault_folder, file_name
from rooftile.measure.workers.process import die_with
from rooftile.runs.store import Row

_POLL_SECONDS = 0.5
_MEMORY_POLL_SECONDS = 2.0
_LARGEST_MESSAGE_BYTES = 1 << 22
# A job that runs out of GPU memory starts again with this many times its share.
_MEMORY_GROWTH = 3
# Besides the jobs that run, this many times as many may be waiting for GPU memory.
_WAITING_SHARE = 1
# Precompiling PyTorch's headers takes about as long as it saves in this many builds.
_BUILDS_FOR_HEADERS = 4


@dataclass(eq=False)
class _Running:
    job: Job
    process: BaseProcess
    connection: Connection
    # Whose code it is running, and the name of that step if it can be left out.
    whose: str = "judge"
    optional: str | None = None
    wanted_bytes: int = 0
    granted_bytes: int = 0
    # By `whose`, the time that it has spent neither paused nor waiting. Each has the whole limit, so
    # that a reference which is slow to compile takes nothing from the solution.
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    checkpoint: Row = field(default_factory=dict)
    declining: str | None = None


def _family(process: BaseProcess) -> list[psutil.Process]:
    with suppress(psutil.Error):
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    return []


def _signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


class Scheduler:
    """`deliver` gets each pair's key and final row. It never runs a solution's code itself."""

    def __init__(
        self, request: Request, gpu_bytes: int, deliver: Callable[[str, Row], None]
    ) -> None:
        self._request = request
        self._gpu_bytes = gpu_bytes
        self._deliver = deliver
        pairs = request.pairs
        self._builds = deque(Job("build", pair) for pair in pairs if pair.builds)
        self._others = deque(Job("judge", pair) for pair in pairs if not pair.builds)
        # The next jobs of the pairs that have been begun.
        self._queue: deque[Job] = deque()
        if len(self._builds) >= _BUILDS_FOR_HEADERS and self._has_time():
            self._queue.append(Job("headers", self._builds[0].pair))
        self._running: list[_Running] = []
        self._turns: deque[_Running] = deque()
        self._timing: _Running | None = None
        self._paused: list[psutil.Process] = []
        self._memory_polled = 0.0

    def run(self) -> None:
        try:
            last = time.monotonic()
            while self._running or self._due():
                self._start_jobs()
                self._grant_memory()
                self._grant_turn()
                active = [self._timing] if self._timing else list(self._running)
                ends = {each.connection: each for each in active}
                ready = wait(list(ends), _POLL_SECONDS)
                now = time.monotonic()
                for running in active:
                    if not running.wanted_bytes and running not in self._turns:
                        running.seconds[running.whose] += now - last
                    if running.connection in ready:
                        self._receive(running)
                    elif not running.process.is_alive() and not running.connection.poll():
                        self._died(running)
                last = now
                self._enforce_limits()
        finally:
            _signal(psutil.Process().children(recursive=True), signal.SIGKILL)

    def _has_time(self) -> bool:
        return time.monotonic() < self._request.deadline

    def _due(self) -> deque[Job]:
        """Where the next job comes from. Builds take longest, so they go as soon as their headers are ready."""
        if self._queue or not self._has_time():
            return self._queue
        awaits_headers = any(running.job.kind == "headers" for running in self._running)
        return self._builds if self._builds and not awaits_headers else self._others

    def _start_jobs(self) -> None:
        jobs = self._request.jobs
        while not self._timing and not self._turns and (due := self._due()):
            busy = sum(not running.wanted_bytes for running in self._running)
            if busy >= jobs or len(self._running) >= jobs * (1 + _WAITING_SHARE):
                return
            job = due.popleft()
            ours, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("fork")
            process = context.Process(target=self._work, args=(job, theirs, os.getpid()))
            process.start()
            theirs.close()
            self._running.append(_Running(job, process, ours))

    def _work(self, job: Job, connection: Connection, server: int) -> None:
        """In the new process, which keeps no way to the server's output or to the other workers."""
        die_with(server)
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for running in self._running:
            running.connection.close()
        log = self._request.folder / "logs" / f"{file_name(job.pair)}.log"
        with log.open("a") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        print(f"--- {job.kind}", flush=True)
        try:
            Worker(self._request, job, connection).run()
        finally:
            sys.stdout.flush()
            sys.stderr.flush()

    def _grant_memory(self) -> None:
        for running in self._running:
            free = self._gpu_bytes - sum(each.granted_bytes for each in self._running)
            wanted = min(max(running.wanted_bytes, running.job.least_gpu_bytes), self._gpu_bytes)
            if running.wanted_bytes and wanted <= free:
                running.granted_bytes = wanted
                running.wanted_bytes = 0
                self._answer(running, wanted)

    def _answer(self, running: _Running, number: int) -> None:
        # If it has died, its pipe says so when it is next read.
        with suppress(OSError):
            running.connection.send_bytes(b"%d" % number)

    def _grant_turn(self) -> None:
        if self._timing:
            return
        if not self._turns:
            _signal(self._paused, signal.SIGCONT)
            self._paused = []
            return
        self._timing = self._turns.popleft()
        own = _family(self._timing.process)
        self._paused = [
            each for each in psutil.Process().children(recursive=True) if each not in own
        ]
        _signal(self._paused, signal.SIGSTOP)
        _signal(own, signal.SIGCONT)
        self._answer(self._timing, 0)

    def _receive(self, running: _Running) -> None:
        try:
            self._handle(running, json.loads(running.connection.recv_bytes(_LARGEST_MESSAGE_BYTES)))
        except (EOFError, OSError, ValueError, KeyError, TypeError):
            if running in self._running:
                self._died(running)
            else:
                raise

    def _handle(self, running: _Running, message: Row) -> None:
        kind = message["kind"]
        if kind == "step":
            running.whose = str(message["whose"])
            running.optional = message["optional"]
        elif kind == "memory":
            running.wanted_bytes = int(message["wanted"])
        elif kind == "turn":
            self._turns.append(running)
        elif kind == "turn over":
            self._timing = None if self._timing is running else self._timing
        elif kind == "checkpoint":
            running.checkpoint = dict(message["row"])
            running.declining = message["declining"]
        elif kind == "died":
            self._died(running, str(message["reason"]))
        elif message["lacks_memory"] and running.granted_bytes < self._gpu_bytes:
            self._end(running)
            least = max(running.granted_bytes * _MEMORY_GROWTH, 1)
            self._queue.appendleft(replace(running.job, least_gpu_bytes=least))
        elif kind == "failed":
            self._failed(running, str(message["reason"]), lacks_memory=message["lacks_memory"])
        else:
            row = dict(message["row"])
            self._end(running)
            self._advance(running.job, row)

    def _enforce_limits(self) -> None:
        options = self._request.options
        polls_memory = time.monotonic() - self._memory_polled > _MEMORY_POLL_SECONDS
        if polls_memory:
            self._memory_polled = time.monotonic()
        for running in list(self._running):
            if running.seconds[running.whose] > options.timeout_seconds:
                self._died(running, f"not finished after {options.timeout_seconds:g} s", TIMEOUT)
            elif polls_memory and _resident_bytes(running.process) > options.memory_bytes:
                self._died(
                    running, f"it took more than {options.memory_bytes / 2**30:.3g} GiB of memory"
                )

    def _end(self, running: _Running) -> None:
        _signal(_family(running.process), signal.SIGKILL)
        with suppress(OSError):
            os.killpg(running.process.pid or 0, signal.SIGKILL)
        running.process.join()
        running.connection.close()
        running.job.seconds += sum(running.seconds.values())
        self._running.remove(running)
        if running in self._turns:
            self._turns.remove(running)
        if self._timing is running:
            self._timing = None

    def _died(self, running: _Running, reason: str | None = None, verdict: str = CRASHED) -> None:
        if not reason:
            running.process.join(1)
            code = running.process.exitcode or 0
            how = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            reason = f"its process ended with {how}"
        self._end(running)
        job = running.job
        if running.checkpoint:
            self._advance(job, _cut_short(running, verdict))
        elif job.kind == "build" and verdict == TIMEOUT:
            self._finish(job, {"verdict": TIMEOUT, "reason": f"its build was {reason}"})
        elif job.kind != "judge":
            self._advance(job, {})
        elif running.whose == "solution":
            self._finish(job, {"verdict": verdict, "reason": reason})
        elif running.optional and (verdict != TIMEOUT or running.optional == "compile"):
            self._again_without(job, running.optional)
        elif running.whose == "reference" and verdict != TIMEOUT:
            self._finish(job, {"verdict": BAD_TASK, "reason": f"in the reference, {reason}"})
        else:
            self._finish(
                job, {"verdict": NOT_JUDGED, "reason": f"in the {running.whose}, {reason}"}
            )

    def _failed(self, running: _Running, reason: str, *, lacks_memory: bool) -> None:
        """After an exception that was neither the solution's nor the task's."""
        self._end(running)
        job = running.job
        if job.kind != "judge":
            self._advance(job, {})
        elif lacks_memory and running.checkpoint:
            note = "the GPU's memory ran out before every further shape was tried"
            self._advance(job, _noting(running.checkpoint, note))
        elif running.optional in ("graph", "compile"):
            self._again_without(job, running.optional)
        else:
            cause = "the judge ran out of memory" if lacks_memory else "the judge failed"
            self._finish(job, {"verdict": NOT_JUDGED, "reason": f"{cause}: {reason}"})

    def _again_without(self, job: Job, step: str) -> None:
        if step in job.skipped:
            self._finish(job, {"verdict": CRASHED, "reason": "its process ended twice"})
        else:
            self._queue.appendleft(replace(job, skipped=job.skipped | {step}))

    def _advance(self, job: Job, row: Row) -> None:
        """From a build to the judging, and from a wrong verdict to its confirmation."""
        if job.kind == "headers":
            return
        if job.kind == "build":
            failed_builds = dict(row.get("failed_builds", {}))
            self._queue.append(replace(job, kind="judge", failed_builds=failed_builds))
        elif job.kind == "confirm":
            confirmed = bool(row.get("confirmed"))
            verdict = WRONG if confirmed else UNCONFIRMED
            self._finish(job, job.row | {"verdict": verdict, "confirmed": confirmed})
        elif row.get("verdict") == WRONG:
            folder = self._request.folder
            script = (fault_folder(folder, job.pair) / SCRIPT).relative_to(folder)
            self._queue.appendleft(replace(job, kind="confirm", row=row | {"script": str(script)}))
        elif row.get("verdict") in VERDICTS:
            self._finish(job, row)
        else:
            self._finish(job, {"verdict": CRASHED, "reason": "its process sent no verdict"})

    def _finish(self, job: Job, row: Row) -> None:
        if job.skipped:
            left_out = (
                f"left out, since the reference fails there: {', '.join(sorted(job.skipped))}"
            )
            row = _noting(row, left_out)
        if not row.get("script"):
            # An earlier verdict's script would accuse it still.
            shutil.rmtree(fault_folder(self._request.folder, job.pair), ignore_errors=True)
        key = self._request.options.key(job.pair)
        self._deliver(key, row | {"seconds_spent": round(job.seconds, 1)})


def _resident_bytes(process: BaseProcess) -> int:
    with suppress(psutil.Error):
        return int(psutil.Process(process.pid).memory_info().rss)
    return 0


def _cut_short(running: _Running, verdict: str) -> Row:
    """The row of a process that died among the shapes that a solution may decline."""
    row = dict(running.checkpoint)
    note = "its process ended before every further shape was tried"
    # A kernel's fault may surface in a later step, but a hang does not.
    if running.declining and (verdict != TIMEOUT or running.whose == "solution"):
        row["shapes_declined"] = int(row.get("shapes_declined") or 0) + 1
        note = f"declines {running.declining}, by crashing or hanging"
    return _noting(row, note)


def _noting(row: Row, note: str) -> Row:
    return row | {"note": "; ".join(filter(None, [row.get("note"), note]))}
