"""Captures any library's launches in a CUDA graph, and reads them back from it."""

import sys
from collections.abc import Callable
from typing import Any

import cupy
from cuda.bindings import driver

from rooftile.gpu.device import CaptureError, Graph, Launched
from rooftile.gpu.launching import succeed

Call = Callable[[], object]


def captured(call: Call) -> Graph:
    torch, stream = sys.modules.get("torch"), cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    try:
        with stream:
            uses_torch = torch and torch.cuda.is_initialized()
            result, handle, launch = (
                _by_torch(call, stream) if uses_torch else _by_cupy(call, stream)
            )
    except Exception as error:
        raise CaptureError(str(error).strip().splitlines()[0]) from error

    # CuPy gives what the call freed to this stream alone, so that lasts as long as the stream.
    def replay(_owner: object = stream) -> object:
        launch()
        return result

    return Graph(replay, _launches(handle))


def _by_cupy(call: Call, stream: Any) -> tuple[object, int, Call]:
    stream.begin_capture()
    try:
        result = call()
    finally:
        graph = stream.end_capture()
    return result, graph.graph, graph.launch


def _by_torch(call: Call, stream: Any) -> tuple[object, int, Call]:
    """PyTorch's allocator must know of a capture, so it begins that."""
    cuda = sys.modules["torch"].cuda
    graph = cuda.CUDAGraph(keep_graph=True)
    with cuda.stream(cuda.ExternalStream(stream.ptr)):
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            result = call()
        finally:
            graph.capture_end()
    graph.instantiate()
    return result, graph.raw_cuda_graph(), graph.replay


def _launches(handle: int) -> list[Launched]:
    count = driver.cuGraphGetNodes(handle, 0)[2]
    nodes = succeed(driver.cuGraphGetNodes(handle, count)) if count else []
    kernel = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL
    return [_launched(each) for each in nodes if succeed(driver.cuGraphNodeGetType(each)) == kernel]


def _launched(node: Any) -> Launched:
    launch = succeed(driver.cuGraphKernelNodeGetParams(node))

    def attribute(name: str) -> int:
        key = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(succeed(driver.cuFuncGetAttribute(key, launch.func)))

    return Launched(
        launch.gridDimX * launch.gridDimY * launch.gridDimZ,
        launch.blockDimX * launch.blockDimY * launch.blockDimZ,
        attribute("NUM_REGS"),
        launch.sharedMemBytes + attribute("SHARED_SIZE_BYTES"),
        attribute("LOCAL_SIZE_BYTES"),
    )
