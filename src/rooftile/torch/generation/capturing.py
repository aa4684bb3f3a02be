"""A CUDA graph of PyTorch's calls, whose memory comes from a pool that serves one graph after another.

`torch.cuda.CUDAGraph` is not used, because its capture makes other threads' sampling raise.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from cuda.bindings import driver

from rooftile.gpu.launching import succeed
from rooftile.torch.generation.recording import Unrecordable

# It lets PyTorch allocate during the capture, and other threads do as they like.
MODE = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


class Pool:
    """Memory and a stream, for one graph at a time. A pool for each graph would pile up until memory ran out."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self._names = (device.index, torch.cuda.graph_pool_handle())
        # PyTorch counts a pool's users. This one lasts as long as the object.
        torch._C._cuda_beginAllocateCurrentThreadToPool(*self._names)
        torch._C._cuda_endAllocateToPool(*self._names)
        weakref.finalize(self, torch._C._cuda_releasePool, *self._names).atexit = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with torch.cuda.stream(self.stream):
            torch._C._cuda_beginAllocateCurrentThreadToPool(*self._names)
            try:
                yield
            finally:
                torch._C._cuda_endAllocateToPool(*self._names)
                torch._C._cuda_releasePool(*self._names)


class CapturedCall:
    """The function must have run before, so that its kernels are loaded. Each replay gives the same tensor."""

    def __init__(self, function: Callable[[], torch.Tensor], pool: Pool) -> None:
        self._pool = pool
        with pool.in_use():
            succeed(driver.cuStreamBeginCapture(pool.stream.cuda_stream, MODE))
            try:
                self._result = function()
            except RuntimeError as error:
                raise Unrecordable(f"its capture failed: {error}") from error
            finally:
                status, graph = driver.cuStreamEndCapture(pool.stream.cuda_stream)
        if status:
            raise Unrecordable(f"its capture failed: {status.name}")
        self._executable = succeed(driver.cuGraphInstantiate(graph, 0))
        succeed(driver.cuGraphDestroy(graph))
        weakref.finalize(self, driver.cuGraphExecDestroy, self._executable).atexit = False

    def __call__(self) -> torch.Tensor:
        stream = torch.cuda.current_stream(self._pool.stream.device)
        succeed(driver.cuGraphLaunch(self._executable, stream.cuda_stream))
        return self._result
