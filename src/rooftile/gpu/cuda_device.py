"""A real GPU, through CuPy. Work goes to CuPy's current stream."""

import gc
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import cuda.bindings
import cupy
import numpy as np
from cuda.bindings import driver

from rooftile.formats import Array
from rooftile.gpu import graphs, launching
from rooftile.gpu.checking import Checker
from rooftile.gpu.descriptors import mended
from rooftile.gpu.device import BoundLaunch, Description, Graph, Tally
from rooftile.gpu.discovery import VisibleGpu
from rooftile.gpu.launching import succeed
from rooftile.gpu.telemetry import Telemetry
from rooftile.settings.datasheets import gpu_label
from rooftile.spec import Answer, Hardware, Im2colMap, Launch, TensorMap

# A callable that synchronises would otherwise wait for ever behind the stall.
_HOLD_LIMIT_NS = 20_000_000
_NEVER_RELEASED = 2**64 - 1
# A host may wake this late from a sleep, which is longer than most of the rests between samples.
_OVERSLEPT_SECONDS = 1.5e-3
_NOT_READY = 600
_SMALL_POOL_BYTES = 1 << 30
# Room for the pool to grow by a case's buffers and answers, and then for PyTorch's temporaries.
_PYTORCH_OVER_ARRAYS = 24
_SOURCE = Path(__file__).with_name("harness.cu")


def _address(array: Array) -> int:
    return array if isinstance(array, int) else int(array.data.ptr)


class CudaDevice:
    def __init__(self, gpu: VisibleGpu, target: str) -> None:
        self.xp = cupy
        self._device = cupy.cuda.Device(gpu.ordinal)
        self._device.use()
        self._telemetry = Telemetry(gpu.uuid)
        self._context = succeed(driver.cuDevicePrimaryCtxRetain(gpu.ordinal))
        self._filler = cupy.empty(0, cupy.uint8)
        self._stalls = 0
        facts = self._device.attributes
        self._major, minor = gpu.capability
        self._driver_version = cupy.cuda.runtime.driverGetVersion()
        self.description = Description(
            name=gpu.name,
            hardware=Hardware(
                target=target,
                sm_count=facts["MultiProcessorCount"],
                shared_bytes_per_block=facts["MaxSharedMemoryPerBlockOptin"],
                l2_bytes=facts["L2CacheSize"],
                minor=minor,
                label=gpu_label(gpu.name),
            ),
            max_clock_hz=facts["ClockRate"] * 1e3,
            # Two transfers a clock.
            pin_bytes_per_second=facts["MemoryClockRate"] * 2e3 * facts["GlobalMemoryBusWidth"] / 8,
            # CUPY_GPU_MEMORY_LIMIT can make a card stand for a smaller one.
            memory_bytes=cupy.get_default_memory_pool().get_limit() or self._device.mem_info[1],
            driver=self._telemetry.driver(),
            power_limit_watts=self._telemetry.power_limit_watts(),
            packages={
                "cupy": cupy.__version__,
                "cuda-bindings": cuda.bindings.__version__,
                "numpy": np.__version__,
            },
        )

    def launcher(self, cubin: Path, launch: Launch) -> Callable[[Sequence[Any]], BoundLaunch]:
        shared_bytes = self.description.hardware.shared_bytes_per_block
        return launching.launcher(cubin, launch, self._device.id, shared_bytes)

    def pointer(self, array: Array, offset_bytes: int) -> np.uint64:
        return np.uint64(_address(array) + offset_bytes)

    def tensor_map(self, layout: TensorMap | Im2colMap, array: Array) -> memoryview:
        encoded = launching.tensor_map(layout, _address(array))
        return memoryview(mended(encoded, layout, self._major, self._driver_version))

    def make_current(self) -> None:
        if not cupy.cuda.driver.ctxGetCurrent():
            succeed(driver.cuCtxSetCurrent(self._context))

    def zero(self, array: Array, size_bytes: int, stream: int | None) -> None:
        if stream is None:
            stream = cupy.cuda.get_current_stream().ptr
        cupy.cuda.runtime.memsetAsync(_address(array), 0, size_bytes, stream)

    def adopt(self, array: Any) -> Array:
        if type(array) is cupy.ndarray:
            return array
        torch = sys.modules.get("torch")
        # A subclass could put off its work until it is read, which is after the clock has stopped.
        if not torch or type(array) is not torch.Tensor or not array.is_cuda or array.is_neg():
            raise TypeError("it is not a plain CuPy array or PyTorch tensor on the GPU")
        # CuPy has no FP8, so every tensor crosses as integers of its width.
        bits = getattr(torch, f"int{8 * array.element_size()}")
        return cupy.from_dlpack(array.detach().view(bits))

    def mark(self) -> cupy.cuda.Event:
        event = cupy.cuda.Event()
        event.record()
        return event

    def mark_every_stream(self) -> cupy.cuda.Event:
        everything = cupy.cuda.Event(disable_timing=True)
        succeed(driver.cuCtxRecordEvent(self._context, everything.ptr))
        cupy.cuda.get_current_stream().wait_event(everything)
        return self.mark()

    def elapsed(self, start: cupy.cuda.Event, stop: cupy.cuda.Event) -> float:
        stop.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, stop)) / 1e3

    def reached(self, event: cupy.cuda.Event) -> bool:
        # `event.done` would hide a kernel's fault, and be false for ever.
        status = cupy.cuda.runtime.eventQuery(event.ptr)
        if status not in (0, _NOT_READY):
            raise cupy.cuda.runtime.CUDARuntimeError(status)
        return bool(status == 0)

    def synchronize(self) -> None:
        self._device.synchronize()

    @cached_property
    def _harness(self) -> dict[str, Any]:
        module = cupy.RawModule(code=_SOURCE.read_text())
        return {name: module.get_function(name) for name in ("hold", "read_through_cache")}

    @cached_property
    def _released(self) -> np.ndarray:
        """The number of the last stall released, in host memory that the GPU can read."""
        released = np.frombuffer(cupy.cuda.alloc_pinned_memory(8), np.uint64, 1)
        released[0] = 0
        return released

    @contextmanager
    def held(self) -> Iterator[None]:
        self._stalls += 1
        self._hold(self._stalls, _HOLD_LIMIT_NS)
        try:
            yield
        finally:
            self._released[0] = self._stalls

    def pause(self, seconds: float) -> None:
        self._hold(_NEVER_RELEASED, round(seconds * 1e9))

    def _hold(self, number: int, limit_ns: int) -> None:
        arguments = (np.uint64(self._released.ctypes.data), np.uint64(number), np.uint64(limit_ns))
        self._harness["hold"]((1,), (1,), arguments)

    def allocate(self, size_bytes: int) -> Array:
        with cupy.cuda.using_allocator(None):
            return cupy.empty(size_bytes, cupy.uint8)

    def fill(self, memory: Array, byte: int) -> None:
        memory.data.memset_async(byte, memory.size)

    def copy(self, destination: Array, source: Array) -> None:
        destination.data.copy_from_device_async(source.data, source.size)

    @cached_property
    def _checker(self) -> Checker:
        return Checker(self.description.hardware.sm_count)

    def checksums(self, arrays: Sequence[Array]) -> list[int]:
        return self._checker.checksums(arrays)

    def tally(self, output: Array, dtype: str, answer: Answer) -> Tally | None:
        return self._checker.tally(output, dtype, answer)

    def captured(self, call: Callable[[], object]) -> Graph:
        return graphs.captured(call)

    @contextmanager
    def profiled(self) -> Iterator[None]:
        self.synchronize()
        succeed(driver.cuProfilerStart())
        yield
        self.synchronize()
        succeed(driver.cuProfilerStop())

    def read_through_cache(self, size_bytes: int) -> None:
        if self._filler.size < size_bytes:
            # Not from the pool, where it could pin a far larger block for good.
            self._filler = self.allocate(size_bytes)
            self.fill(self._filler, 0)
        threads = 256
        # Each thread reads 16 bytes.
        blocks = size_bytes // (threads * 16)
        self._harness["read_through_cache"]((blocks,), (threads,), (self._filler,))

    def release_memory(self, keep_bytes: int = 0, *, alone: bool = False) -> None:
        # Getting memory from the driver takes about a second for each 20 GB, and the pool empties
        # itself if it runs out. So it is emptied only for the sake of other allocators.
        pool = cupy.get_default_memory_pool()
        free, total = self._device.mem_info
        wanted_free = total / 4
        if "torch" in sys.modules:
            for_pytorch = _PYTORCH_OVER_ARRAYS * keep_bytes if alone else total
            wanted_free = max(wanted_free, for_pytorch)
        if free < wanted_free and pool.free_bytes() > max(_SMALL_POOL_BYTES, 2 * keep_bytes):
            pool.free_all_blocks()

    def release_all_memory(self) -> None:
        # A probe's objects refer to each other, and hold arrays.
        gc.collect()
        cupy.get_default_memory_pool().free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()

    def now(self) -> float:
        return time.perf_counter()

    def sleep(self, seconds: float) -> None:
        end = self.now() + seconds
        if seconds > _OVERSLEPT_SECONDS:
            time.sleep(seconds - _OVERSLEPT_SECONDS)
        while self.now() < end:
            pass

    def energy_joules(self) -> float | None:
        return self._telemetry.energy_joules()

    def throttle_reasons(self) -> int | None:
        return self._telemetry.throttle_reasons()
