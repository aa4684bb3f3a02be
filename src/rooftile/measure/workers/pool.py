"""Several workers on one GPU. Validation waits mostly for the host, so they probe side by side.

Nothing is timed while they do. Afterwards only one is asked at a time, and the others sleep.
"""

import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from threading import Lock

import psutil

from rooftile.errors import RooftileError
from rooftile.measure.workers.process import Failure, Worker
from rooftile.measure.workers.requests import Release

MOST_WORKERS = 8
# What each needs: cores for itself and its compilers, and memory on the host and on the GPU.
_CORES = 2
_HOST_BYTES = 6 << 30
_GPU_BYTES = 9 << 30
# A worker takes a second or two to start.
_LEAST_CASES = 6


class Crowded(Exception):
    """A case ran out of memory beside the others."""


def pool_size(cases: int, autotuned_cases: int = 0) -> int:
    """As far as the host decides it. A case that a library autotunes is worth a worker by itself."""
    limits = (
        max(cases // _LEAST_CASES, autotuned_cases),
        len(os.sched_getaffinity(0)) // _CORES,
        psutil.virtual_memory().available // _HOST_BYTES,
    )
    return int(max(1, min(MOST_WORKERS, *limits)))


def _reopen(worker: Worker) -> None:
    """A GPU in exclusive mode, or one that the others have filled, stays shut. The worker then sits out."""
    with suppress(RooftileError):
        worker.ask(Release())


class WorkerPool:
    """`lead` is at hand already, and takes the cases that are too large to share the GPU's memory."""

    def __init__(self, lead: Worker) -> None:
        self._lead = lead
        self._helpers: list[Worker] = []
        # A worker dies with the thread that started it, so these last until `stop`.
        self._threads = ThreadPoolExecutor(MOST_WORKERS)
        self._is_sharing = False

    def grow(self, size: int) -> None:
        """The helpers import their libraries at once, and open the GPU only in `share`."""
        self._helpers += [self._lead.twin() for _ in range(size - 1)]

    def share(
        self,
        gpu_bytes: int,
        small: Sequence[int],
        large: Sequence[int],
        probe: Callable[[Worker, int], None],
        owners: Mapping[int, Worker] | None = None,
    ) -> None:
        """Has each case probed, by its number. Those of each kind start in order.

        A small case that is in `owners` is left to that worker, for as long as it runs.
        """
        again: Sequence[int] = [*small, *large]
        while len(self._helpers) >= max(1, gpu_bytes // _GPU_BYTES):
            self._helpers.pop().stop()
        if self._helpers:
            again = self._side_by_side(small, large, probe, owners or {})
        for number in again:
            probe(self._lead, number)
        # A helper may be the first to time its cases, and then needs the memory.
        if self._helpers and again and self._lead.is_running:
            self._lead.ask(Release())

    def _side_by_side(
        self,
        small: Sequence[int],
        large: Sequence[int],
        probe: Callable[[Worker, int], None],
        owners: Mapping[int, Worker],
    ) -> list[int]:
        """Gives the cases that must be probed again, alone."""
        workers = [self._lead, *self._helpers]
        for_any: deque[int] = deque()
        own: dict[Worker | None, deque[int]] = {worker: deque() for worker in workers}
        own[self._lead].extend(large)
        for number in small:
            own.get(owners.get(number), for_any).append(number)
        queues = [for_any, *own.values()]
        crowded: list[int] = []
        lock = Lock()

        def take(worker: Worker) -> int | None:
            with lock:
                queue = own[worker] or for_any
                return queue.popleft() if queue else None

        def work(worker: Worker) -> None:
            worker.greeting = self._lead.greeting
            _reopen(worker)
            while worker.is_running:
                number = take(worker)
                if number is None:
                    break
                try:
                    probe(worker, number)
                except Crowded:
                    crowded.append(number)
                if not worker.is_running:
                    _reopen(worker)
            if worker.is_running:
                worker.ask(Release())

        self._is_sharing = True
        try:
            futures = [self._threads.submit(work, worker) for worker in workers]
            for future in futures:
                future.result()
            return sorted(chain(crowded, *queues))
        finally:
            self._is_sharing = False
            for queue in queues:
                queue.clear()

    def check_room(self, failure: Failure) -> None:
        """Raises Crowded if the other workers may have caused this failure."""
        if self._is_sharing and failure.lacked_memory:
            raise Crowded

    def stop_helpers(self) -> None:
        # The driver takes a while to close each one's context.
        with ThreadPoolExecutor(MOST_WORKERS) as threads:
            list(threads.map(lambda helper: helper.stop(), self._helpers))

    def stop(self) -> None:
        self.stop_helpers()
        self._lead.stop()
        self._threads.shutdown(wait=False)
