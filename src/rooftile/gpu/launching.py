"""Launches and TMA descriptors, straight through the driver. It takes addresses, not arrays."""

import ctypes
import math
from array import array
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import cupy
from cuda.bindings import driver

from rooftile.formats import storage
from rooftile.gpu.device import BoundLaunch, LaunchError, LoadError
from rooftile.spec import Im2colMap, Launch, TensorMap

_MAP_TYPES = {
    **{"f16": "FLOAT16", "bf16": "BFLOAT16", "f32": "FLOAT32", "f64": "FLOAT64"},
    **{"s32": "INT32", "s64": "INT64"},
}
_MOST_PORTABLE_CLUSTER = 8
# Start(stream, address of the parameters) gives the driver's status.
Start = Callable[[int, int], tuple[Any]]


def succeed(outcome: tuple[Any, ...]) -> Any:
    """The value that a driver function returned beside its status, if any."""
    status, *values = outcome
    if status:
        raise cupy.cuda.driver.CUDADriverError(int(status))
    return values[0] if values else None


# Never unloaded, because a captured graph may still launch it.
@cache
def _load(cubin: Path, symbol: str, _ordinal: int, shared_bytes_per_block: int) -> Any:
    try:
        function = cupy.RawModule(path=str(cubin)).get_function(symbol)
        # Opt in at any size: exactly 48 KiB already fails beside static shared memory.
        function.max_dynamic_shared_size_bytes = shared_bytes_per_block - function.shared_size_bytes
    except cupy.cuda.driver.CUDADriverError as error:
        raise LoadError(f"{symbol} in {cubin.name}: {error}") from error
    return function


def launcher(
    cubin: Path, launch: Launch, ordinal: int, shared_bytes_per_block: int
) -> Callable[[Sequence[Any]], BoundLaunch]:
    function = _load(cubin, launch.function.symbol, ordinal, shared_bytes_per_block)
    handle = driver.CUfunction(function.kernel.ptr)
    extents = (*(*launch.grid, 1, 1)[:3], *(*launch.block, 1, 1)[:3], launch.shared_bytes)
    start: Start = (
        _with_attributes(handle, extents, launch)
        if launch.cluster or launch.dependent
        else lambda stream, values: driver.cuLaunchKernel(handle, *extents, stream, values, 0)
    )

    def bind(values: Sequence[Any]) -> BoundLaunch:
        # Packed once. CuPy would convert every argument again on each launch.
        pieces = [value.tobytes() for value in values]
        packed = array("B", b"".join(pieces))
        places = array("Q", accumulate(map(len, pieces), initial=packed.buffer_info()[0]))
        parameters = places.buffer_info()[0]

        def call(stream: int | None = None, _owners: object = (packed, places)) -> None:
            (status,) = start(
                cupy.cuda.get_current_stream().ptr if stream is None else stream, parameters
            )
            if status:
                # An earlier kernel's fault also surfaces here; then this raises it instead.
                cupy.cuda.runtime.deviceSynchronize()
                raise LaunchError(f"{launch.function.symbol}: {status.name}")

        return call

    return bind


@cache
def _attributes(cluster: tuple[int, ...] | None, *, dependent: bool) -> list[Any]:
    names, attributes = driver.CUlaunchAttributeID, []
    if dependent:
        attributes.append(driver.CUlaunchAttribute())
        attributes[-1].id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attributes[-1].value.programmaticStreamSerializationAllowed = 1
    if cluster:
        attributes.append(driver.CUlaunchAttribute())
        attributes[-1].id = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = attributes[-1].value.clusterDim
        size.x, size.y, size.z = (*cluster, 1, 1)[:3]
    return attributes


# One for each stream, so that threads never change a configuration that another is using.
@lru_cache(maxsize=4096)
def _configuration(
    stream: int, extents: tuple[int, ...], cluster: tuple[int, ...] | None, dependent: bool
) -> Any:
    made, attributes = driver.CUlaunchConfig(), _attributes(cluster, dependent=dependent)
    made.gridDimX, made.gridDimY, made.gridDimZ = extents[:3]
    made.blockDimX, made.blockDimY, made.blockDimZ, made.sharedMemBytes = extents[3:]
    made.hStream, made.attrs, made.numAttrs = stream, attributes, len(attributes)
    return made


def _with_attributes(handle: Any, extents: tuple[int, ...], launch: Launch) -> Start:
    cluster, dependent = launch.cluster and tuple(launch.cluster), launch.dependent
    if math.prod(cluster or ()) > _MOST_PORTABLE_CLUSTER:
        allowed = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        succeed(driver.cuFuncSetAttribute(handle, allowed, 1))
    return lambda stream, values: driver.cuLaunchKernelEx(
        _configuration(stream, extents, cluster, dependent), handle, values, 0
    )


@cache
def _map_options(dtype: str, swizzle_bytes: int, fetched: int) -> tuple[Any, ...]:
    """The element's type, and then what follows the sizes."""
    # A plain copy needs only the element's size, so integers stand for the other types.
    element = _MAP_TYPES.get(dtype, f"UINT{8 * storage(dtype).itemsize}")
    swizzle = f"{swizzle_bytes}B" if swizzle_bytes else "NONE"
    return (
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        getattr(driver.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{fetched}B"),
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )


def tensor_map(layout: TensorMap | Im2colMap, address: int) -> bytes:
    """The descriptor's 128 bytes. The driver wants the innermost axis first."""
    size = storage(layout.dtype).itemsize
    fetched = layout.l2_fetch_bytes if isinstance(layout, TensorMap) else 128
    element, *options = _map_options(layout.dtype, layout.swizzle_bytes, fetched)
    strides = [stride * size for stride in layout.element_strides[-2::-1]]
    whole = (
        element,
        len(layout.shape),
        address + layout.offset_bytes,
        [*map(driver.cuuint64_t, reversed(layout.shape))],
        # Rank 1 has no stride, and the driver still refuses a null pointer.
        [*map(driver.cuuint64_t, strides or [0])],
    )
    if isinstance(layout, TensorMap):
        box = [*map(driver.cuuint32_t, reversed(layout.box))]
        steps = [driver.cuuint32_t(1)] * len(box)
        status, descriptor = driver.cuTensorMapEncodeTiled(*whole, box, steps, *options)
    else:
        corners = ([*reversed(layout.lower)], [*reversed(layout.upper)])
        steps = [*map(driver.cuuint32_t, (1, *reversed(layout.steps), 1))]
        status, descriptor = driver.cuTensorMapEncodeIm2col(
            *whole, *corners, layout.channels, layout.pixels, steps, *options
        )
    if status:
        raise LaunchError(f"the driver refused {layout}: {status.name}")
    return ctypes.string_at(descriptor.getPtr(), 128)
