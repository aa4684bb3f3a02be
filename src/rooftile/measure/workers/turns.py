"""Runs an experiment's tasks in processes of their own, which prepare side by side and then take turns."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rooftile.catalogue import importing
from rooftile.measure.workers.process import Failure, Handler, Heartbeat, Worker
from rooftile.spec.experiment import Task

NEXT = "next"


@dataclass(frozen=True)
class _Start:
    """The task comes pickled, since its family can be imported only once the folders are known."""

    folders: Mapping[str, Path]
    task: bytes

    def __call__(self, _heartbeat: Heartbeat) -> Handler:
        importing.register(self.folders)
        steps = pickle.loads(self.task)()
        return lambda request: next(steps) if request == NEXT else None


def _next(worker: Worker) -> Any:
    reply = worker.ask(NEXT)
    if isinstance(reply, Failure):
        raise RuntimeError(reply.reason.removeprefix("error while running: "))
    return reply


def in_turns(tasks: Sequence[Task]) -> Iterator[Any]:
    with ExitStack() as cleanup:
        workers = []
        for task in tasks:
            workers.append(Worker(_Start(importing.registered(), pickle.dumps(task)), 0))
            cleanup.callback(workers[-1].stop)
        with ThreadPoolExecutor(len(workers)) as threads:
            list(threads.map(_next, workers))
        for worker in workers:
            result = _next(worker)
            # Its memory is free for the next one's turn.
            worker.stop()
            yield result
