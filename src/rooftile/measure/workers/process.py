"""A process that can be replaced: one illegal access spoils a CUDA context for good."""

import atexit
import ctypes
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from rooftile.errors import RooftileError

# With no kernel running, the harness or the problem is at work: compiling or making an answer.
_PATIENCE_WITHOUT_SUSPECT = 600.0
# After a suspect's name, it says that the kernel is compiling, which gets the same patience.
COMPILING = " is compiling"
_NO_MEMORY = re.compile("does not fit in memory|out of memory|ALLOC_FAILED", re.IGNORECASE)
_CONTEXT = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Failure:
    """`suspect` is the kernel that was running, or None if none was."""

    suspect: str | None
    status: str
    reason: str

    @property
    def lacked_memory(self) -> bool:
        return bool(_NO_MEMORY.search(self.reason))

    def row(self) -> dict[str, str]:
        return {"status": self.status, "reason": self.reason}


class Heartbeat:
    """Who is running and since when, in shared memory, so that it outlives a crash."""

    def __init__(self) -> None:
        self._suspect = _CONTEXT.RawArray("c", 1024)
        self._since = _CONTEXT.RawValue("d", 0.0)

    def note(self, suspect: str = "") -> None:
        self._since.value = time.monotonic()
        self._suspect.value = suspect.encode()

    @contextmanager
    def watch(self, suspect: str) -> Iterator[None]:
        """An empty `suspect` says that the harness is at work, and no kernel."""
        outer = self._suspect.value.decode()
        self.note(suspect)
        yield
        # Not reached after an exception, which leaves the suspect named.
        self.note(outer)

    @property
    def suspect(self) -> str | None:
        return str(self._suspect.value.decode()).removesuffix(COMPILING) or None

    @property
    def is_calling(self) -> bool:
        return self.suspect == str(self._suspect.value.decode())

    @property
    def silence(self) -> float:
        return time.monotonic() - float(self._since.value)


Handler = Callable[[Any], Any]


class Worker:
    """Sends requests to the handler that `start` returns, in a process of its own.

    The process starts at once, so that its imports overlap the parent's. Every process that is
    started gets `greeting` as its first request.
    """

    def __init__(self, start: Callable[[Heartbeat], Handler], timeout_seconds: float) -> None:
        self._start = start
        self._timeout = timeout_seconds
        self._heartbeat = Heartbeat()
        self._process: BaseProcess | None = None
        self.greeting: Any = None
        self._launch()

    def twin(self) -> "Worker":
        return Worker(self._start, self._timeout)

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def _launch(self) -> None:
        self._pipe, far_end = _CONTEXT.Pipe()
        # The worker always ends by being killed, so it cannot remove its own temporary files.
        self._scratch = tempfile.TemporaryDirectory(prefix="rooftile", ignore_cleanup_errors=True)
        arguments = (self._start, self._heartbeat, far_end, os.getpid(), self._scratch.name)
        process = _CONTEXT.Process(target=_serve, args=arguments)
        self._process = process
        process.start()
        far_end.close()
        self._greeted = False
        atexit.register(self.stop)

    def ask(self, request: Any) -> Any:
        """The handler's reply, or a Failure. A RooftileError outside any kernel is raised here."""
        self._heartbeat.note()
        if self._process is None:
            self._launch()
        if not self._greeted:
            self._greeted = True
            opened = self.ask(self.greeting)
            if isinstance(opened, Failure):
                raise RooftileError(f"cannot open the GPU: {opened.reason}")
        reply = self._exchange(request)
        if isinstance(reply, Failure | RooftileError):
            self.stop()
        if isinstance(reply, RooftileError):
            raise reply
        return reply

    def _exchange(self, request: Any) -> Any:
        assert self._process
        try:
            self._pipe.send(request)
            while not self._pipe.poll(0.05):
                suspect = self._heartbeat.suspect
                is_calling = self._heartbeat.is_calling
                limit = max(self._timeout, 0 if is_calling else _PATIENCE_WITHOUT_SUSPECT)
                if self._heartbeat.silence > limit:
                    return Failure(suspect, "timeout", f"did not finish within {limit:g} s")
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(10)
            code = self._process.exitcode or 0
            cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            return Failure(self._heartbeat.suspect, "crashed", f"its process died ({cause})")

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._scratch.cleanup()
            self._process = None
            atexit.unregister(self.stop)


def _serve(
    start: Callable[[Heartbeat], Handler],
    heartbeat: Heartbeat,
    pipe: Connection,
    parent: int,
    scratch: str,
) -> None:
    die_with(parent)
    tempfile.tempdir = scratch
    os.environ["TMPDIR"] = scratch
    # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        handle = start(heartbeat)
    except Exception as error:
        pipe.recv()
        pipe.send(RooftileError(f"cannot start a worker: {type(error).__name__}: {error}"))
        return
    while True:
        request = pipe.recv()
        try:
            pipe.send(handle(request))
        except Exception as error:
            pipe.send(_explain(error, heartbeat.suspect))
            return


def _explain(error: Exception, suspect: str | None) -> Failure | RooftileError:
    # Not at the top, where its imports would delay the start of a job's first worker.
    from rooftile.gpu.device import LaunchError, LoadError

    if isinstance(error, RooftileError) and suspect is None:
        return RooftileError(str(error))
    if isinstance(error, MemoryError):
        return Failure(suspect, "unsupported", f"does not fit in memory: {error}")
    if isinstance(error, LoadError | LaunchError):
        stage = "load" if isinstance(error, LoadError) else "launch"
        return Failure(suspect, "crashed", f"{stage} error: {error}")
    # Only one line is stored and published, since a compiler's error goes on to quote the source.
    lines = str(error).strip().splitlines() or [""]
    headline = next(filter(_NO_MEMORY.search, lines), lines[0])
    failure = Failure(
        suspect, "crashed", f"error while running: {type(error).__name__}: {headline}"
    )
    # Workers crowd each other out as a matter of course, and the case is then tried alone.
    if not failure.lacked_memory:
        traceback.print_exception(error)
    return failure


def die_with(parent: int, death: int = signal.SIGKILL) -> None:
    """Even after a SIGKILL of the job, no worker may be left holding the GPU."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, death)
    if os.getppid() != parent:
        os._exit(1)
