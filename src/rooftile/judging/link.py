"""A worker's end of its pipe to the server."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

import torch

from rooftile.runs.store import Row


class Link:
    """Messages are JSON, since unpickling what a solution's process sends would run its code."""

    def __init__(self, connection: Connection, device: str, skipped: Collection[str]) -> None:
        self._connection = connection
        self._device = device
        self._skipped = skipped
        self._last_step: object = None

    def send(self, kind: str, **fields: object) -> None:
        self._connection.send_bytes(json.dumps({"kind": kind, **fields}).encode())

    def ask(self, kind: str, **fields: object) -> int:
        """Waits for the server's answer."""
        self.send(kind, **fields)
        return int(self._connection.recv_bytes())

    def step(self, whose: str, optional: str | None = None) -> bool:
        """Says whose code runs next, and so who is to blame if the process dies.

        If it dies in an `optional` step, the job starts again, and this then returns False for that step.
        """
        if optional in self._skipped:
            return False
        if (whose, optional) != self._last_step:
            self._last_step = (whose, optional)
            self.send("step", whose=whose, optional=optional)
        return True

    def checkpoint(self, row: Row, declining: str | None = None) -> None:
        """The row that stands if the process dies from here on, at the shape `declining` if that is given."""
        self.send("checkpoint", row=row, declining=declining)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Every other worker, with its compilers, is paused meanwhile."""
        self.ask("turn")
        try:
            yield
        finally:
            self.send("turn over")

    def device_works(self) -> bool:
        """After an illegal access or a failed assertion, every later call to CUDA fails."""
        try:
            if self._device == "cuda" and torch.cuda.is_initialized():
                torch.cuda.synchronize()
        except RuntimeError:
            return False
        return True
