"""The CPU, as much of a device as the timer needs. Its runs are labelled, and cannot be recorded."""

import time
from contextlib import AbstractContextManager, nullcontext

from rooftile.gpu.device import CaptureError, Description, Graph
from rooftile.judging.records import CPU
from rooftile.spec import Call, Hardware


class HostDevice:
    description = Description(
        name="CPU",
        hardware=Hardware(target=CPU, sm_count=0, shared_bytes_per_block=0, l2_bytes=0),
        max_clock_hz=0,
        pin_bytes_per_second=0,
        memory_bytes=0,
        driver=None,
        power_limit_watts=None,
        packages={},
    )
    _last_mark = 0.0

    def now(self) -> float:
        return time.perf_counter()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def mark(self) -> float:
        self._last_mark = self.now()
        return self._last_mark

    def mark_every_stream(self) -> float:
        return self._last_mark

    def elapsed(self, start: float, stop: float) -> float:
        return stop - start

    def reached(self, event: float) -> bool:
        return False

    def held(self) -> AbstractContextManager[None]:
        return nullcontext()

    def captured(self, call: Call) -> Graph:
        raise CaptureError("a CPU has no graphs")

    def synchronize(self) -> None:
        pass

    def pause(self, seconds: float) -> None:
        pass

    def read_through_cache(self, size_bytes: int) -> None:
        pass

    def throttle_reasons(self) -> None:
        pass
