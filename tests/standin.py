"""A stand-in for a GPU: NumPy arrays, and a stream on a virtual clock.

It has the traits that the harness must cope with: launches cost host time, a warm cache makes a
kernel faster, the chip slows as it works, and the energy counter moves in ticks.
"""

import ctypes
import math
import os
import zlib
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from rooftile.gpu.device import Description, Graph, Launched
from rooftile.gpu.discovery import VisibleGpu
from rooftile.settings.datasheets import gpu_label
from rooftile.spec import Hardware

NAME = "stand-in"
WATTS = 500.0
MEMSET_SECONDS = 2e-6
L2_BYTES = 1 << 16
HARDWARE = Hardware("sm_90a", sm_count=132, shared_bytes_per_block=232448, l2_bytes=L2_BYTES)
# By a word of its name: each other card's compute capability, SMs and KiB of shared memory for a block.
CARDS = {
    "T4": ((7, 5), 40, 64),
    "A100": ((8, 0), 108, 163),
    "4090": ((8, 9), 128, 99),
    "5090": ((12, 0), 170, 99),
    "B200": ((10, 0), 148, 227),
    "MIG": ((9, 0), 16, 227),
}
current = None


def card(name):
    return next((facts for word, facts in CARDS.items() if word in name), ((9, 0), 132, 227))


def visible_gpus():
    """Those in STANDIN_NAME, which CUDA_VISIBLE_DEVICES narrows if it holds an index."""
    names = os.environ.get("STANDIN_NAME", "NVIDIA H100 80GB HBM3").split(";")
    uuid = os.environ.get("STANDIN_UUID", "stand-in")
    given = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    shown = [int(given)] if given.isdigit() else range(len(names))
    return [
        VisibleGpu(ordinal, names[i], f"{uuid}-{i}", card(names[i])[0])
        for ordinal, i in enumerate(shown)
        if names[i]
    ]


def import_packages():
    pass


def driver_version(gpu):
    return "580.0"


def other_processes(gpu):
    return int(os.environ.get("STANDIN_OTHERS", "0"))


def missing_packages():
    return []


def open_device(gpu, target):
    device = StandIn(gpu.name)
    (_, minor), sm_count, shared_kib = card(gpu.name)
    hardware = Hardware(target, sm_count, shared_kib << 10, L2_BYTES, minor, gpu_label(gpu.name))
    device.description = replace(device.description, hardware=hardware)
    return device


def spend(seconds):
    """What a stand-in kernel calls to take time on the stream."""
    current.launch(seconds)


def _double(x, out, count):
    out[:count] = 2 * x[:count]
    spend(50e-6)


def _normalise(x, weight, out, eps, n):
    wide = x.astype(np.float32)
    with np.errstate(all="ignore"):
        out[...] = wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + eps) * weight
    spend(20e-6)


def _copy(source, out, vectors):
    out[...] = source
    spend(16e-6)


# What each compiled function of the tests does, by symbol.
EMULATIONS = {"twice": _double, "normalise": _normalise, "stream_copy": _copy}


class StandIn:
    xp = np

    def __init__(self, name="NVIDIA H100 80GB HBM3", host_delay=5e-6, slowdown_per_second=0.0):
        global current  # noqa: PLW0603
        current = self
        self.description = Description(name, HARDWARE, 1.98e9, 3.35e12, 1 << 30, None, None, {})
        self.host_delay, self.slowdown_per_second = host_delay, slowdown_per_second
        self.host = self.stream = self.other_stream = 0.0
        # For kernels that never call `spend`, and would otherwise take no time at all.
        self.event_seconds = float(os.environ.get("STANDIN_EVENT_SECONDS", "0"))
        self.cache_is_warm = False
        self.stalled = None

    def _queue(self, seconds, event=None):
        if self.stalled is not None:
            self.stalled.append((seconds, event))
            return
        if seconds is None:
            self.stream, seconds = max(self.stream, self.other_stream), 0
        self.stream = max(self.stream, self.host) + seconds
        if event:
            event.time = self.stream

    def launch(self, seconds):
        self.host += self.host_delay
        self._queue(
            seconds
            * (0.5 if self.cache_is_warm else 1)
            * (1 + self.slowdown_per_second * self.host)
        )
        self.cache_is_warm = True

    def launch_on_other_stream(self, seconds):
        """It starts once the current stream has come this far."""
        ahead = sum(each or 0 for each, _ in self.stalled or ())
        self.other_stream = max(self.other_stream, max(self.stream, self.host) + ahead) + seconds

    def launcher(self, cubin, launch):
        emulation = EMULATIONS[launch.function.symbol]
        return lambda values: lambda stream=None: emulation(*values)

    def pointer(self, array, offset_bytes):
        return array

    def make_current(self):
        pass

    def zero(self, array, size_bytes, stream):
        address = array if isinstance(array, int) else array.ctypes.data
        ctypes.memset(address, 0, size_bytes)
        self._queue(MEMSET_SECONDS)

    def adopt(self, array):
        return array

    def mark(self):
        event = SimpleNamespace(time=math.inf)
        self._queue(self.event_seconds, event)
        return event

    def mark_every_stream(self):
        self._queue(None)
        return self.mark()

    def elapsed(self, start, stop):
        self.host = max(self.host, stop.time)
        # NumPy stands in for CuPy, and launches nothing. A test may give such a call a time.
        return stop.time - start.time or float(os.environ.get("STANDIN_NUMPY_SECONDS", "0"))

    def reached(self, event):
        return self.host >= event.time

    def synchronize(self):
        self._release()
        self.host = max(self.host, self.stream, self.other_stream)

    @contextmanager
    def held(self):
        self.stalled = []
        yield
        self._release()

    def captured(self, call):
        """A replay makes the call again. Every call seems to be one small launch."""
        return Graph(call, [Launched(132, 128, 40, 0, 8)])

    def profiled(self):
        return nullcontext()

    def allocate(self, size_bytes):
        return np.empty(size_bytes, np.uint8)

    def _release(self):
        waiting, self.stalled = self.stalled or [], None
        for work in waiting:
            self._queue(*work)

    def read_through_cache(self, size_bytes):
        self._queue(size_bytes / 1e9)
        self.cache_is_warm &= size_bytes < L2_BYTES

    def pause(self, seconds):
        self._queue(seconds)

    def fill(self, memory, byte):
        memory[...] = byte

    def copy(self, destination, source):
        destination[...] = source

    def checksums(self, arrays):
        return [zlib.crc32(array) for array in arrays]

    def tally(self, output, dtype, answer):
        return None

    def release_memory(self, keep_bytes=0, *, alone=False):
        pass

    def release_all_memory(self):
        pass

    def now(self):
        return self.host

    def sleep(self, seconds):
        self.host += seconds

    def energy_joules(self):
        return WATTS * math.floor(self.host / 0.1) * 0.1

    def throttle_reasons(self):
        return None
