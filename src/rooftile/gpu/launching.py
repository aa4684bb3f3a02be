"""Launches and TMA descriptors, straight through the driver. It takes addresses, not arrays."""

import ctypes
import math
from array import array
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import cupy
from cuda.bindings import driver

from rooftile.formats import storage
from rooftile.gpu.device import BoundLaunch, LaunchError, LoadError
from rooftile.spec import Im2colMap, Launch, TensorMap

_MAP_TYPES = {
    "f16": "FLOAT16",
    "bf16": "BFLOAT16",
    "f32": "FLOAT32",
    "f64": "FLOAT64",
    "s32": "INT32",
    "s64": "INT64",
}
_MOST_PORTABLE_CLUSTER = 8
# The bindings take sizes only in these wrappers.
_u32 = driver.cuuint32_t
_u64 = driver.cuuint64_t
# Start(stream, address of the parameters, 0) gives the driver's status. The 0 is for its `extra`.
Start = Callable[[int, int, int], tuple[Any]]


def succeed(outcome: tuple[Any, ...]) -> Any:
    """The value that a driver function returned beside its status, if any."""
    status, *values = outcome
    if status:
        raise cupy.cuda.driver.CUDADriverError(int(status))
    return values[0] if values else None


# Never unloaded, because a captured graph may still launch it.
@cache
def _load(
    cubin: Path, symbol: str, _ordinal: int, shared_bytes_per_block: int
) -> tuple[driver.CUfunction, object]:
    """The function's handle, and what keeps its module loaded."""
    try:
        function = cupy.RawModule(path=str(cubin)).get_function(symbol)
        # Opt in at any size: exactly 48 KiB already fails beside static shared memory.
        function.max_dynamic_shared_size_bytes = shared_bytes_per_block - function.shared_size_bytes
    except cupy.cuda.driver.CUDADriverError as error:
        raise LoadError(f"{symbol} in {cubin.name}: {error}") from error
    return driver.CUfunction(function.kernel.ptr), function


def _in_three_dimensions(sizes: Sequence[int]) -> tuple[int, ...]:
    return (*sizes, 1, 1)[:3]


def launcher(
    cubin: Path, launch: Launch, ordinal: int, shared_bytes_per_block: int
) -> Callable[[Sequence[Any]], BoundLaunch]:
    handle, _ = _load(cubin, launch.function.symbol, ordinal, shared_bytes_per_block)
    grid = _in_three_dimensions(launch.grid)
    block = _in_three_dimensions(launch.block)
    extents = (*grid, *block, launch.shared_bytes)
    if launch.cluster or launch.dependent:
        start = _with_attributes(handle, extents, launch)
    else:
        start = partial(driver.cuLaunchKernel, handle, *extents)

    def bind(values: Sequence[Any]) -> BoundLaunch:
        # Packed once. CuPy would convert every argument again on each launch.
        pieces = [value.tobytes() for value in values]
        packed = array("B", b"".join(pieces))
        first_address, _ = packed.buffer_info()
        # The driver takes the address of an array of each argument's address.
        addresses = array("Q", accumulate(map(len, pieces), initial=first_address))
        parameters, _ = addresses.buffer_info()

        def call(stream: int | None = None, _owners: object = (packed, addresses)) -> None:
            if stream is None:
                stream = cupy.cuda.get_current_stream().ptr
            (status,) = start(stream, parameters, 0)
            if status:
                # An earlier kernel's fault also surfaces here; then this raises it instead.
                cupy.cuda.runtime.deviceSynchronize()
                raise LaunchError(f"{launch.function.symbol}: {status.name}")

        return call

    return bind


@cache
def _attributes(cluster: tuple[int, ...] | None, *, dependent: bool) -> list[Any]:
    names = driver.CUlaunchAttributeID
    attributes = []
    if dependent:
        attribute = driver.CUlaunchAttribute()
        attribute.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        attributes.append(attribute)
    if cluster:
        attribute = driver.CUlaunchAttribute()
        attribute.id = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = attribute.value.clusterDim
        size.x, size.y, size.z = _in_three_dimensions(cluster)
        attributes.append(attribute)
    return attributes


# One for each stream, so that threads never change a configuration that another is using.
@lru_cache(maxsize=4096)
def _configuration(
    stream: int, extents: tuple[int, ...], cluster: tuple[int, ...] | None, dependent: bool
) -> driver.CUlaunchConfig:
    attributes = _attributes(cluster, dependent=dependent)
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = extents[:3]
    config.blockDimX, config.blockDimY, config.blockDimZ = extents[3:6]
    config.sharedMemBytes = extents[6]
    config.hStream = stream
    config.attrs = attributes
    config.numAttrs = len(attributes)
    return config


def _with_attributes(handle: driver.CUfunction, extents: tuple[int, ...], launch: Launch) -> Start:
    cluster = tuple(launch.cluster) if launch.cluster else None
    dependent = launch.dependent
    if cluster and math.prod(cluster) > _MOST_PORTABLE_CLUSTER:
        allowed = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        succeed(driver.cuFuncSetAttribute(handle, allowed, 1))
    return lambda stream, values, extra: driver.cuLaunchKernelEx(
        _configuration(stream, extents, cluster, dependent), handle, values, extra
    )


@cache
def _map_options(dtype: str, swizzle_bytes: int, fetched: int) -> tuple[int, Any, tuple[Any, ...]]:
    """The element's bytes, its type, and what follows the sizes."""
    # A plain copy needs only the element's size, so integers stand for the other types.
    element = _MAP_TYPES.get(dtype, f"UINT{8 * storage(dtype).itemsize}")
    swizzle = f"{swizzle_bytes}B" if swizzle_bytes else "NONE"
    options = (
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        getattr(driver.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{fetched}B"),
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    element_type = getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}")
    return storage(dtype).itemsize, element_type, options


@lru_cache(maxsize=1024)
def _box_and_steps(*box: int) -> tuple[list[Any], list[Any]]:
    """The bindings only read these lists."""
    return list(map(_u32, reversed(box))), [_u32(1)] * len(box)


def tensor_map(layout: TensorMap | Im2colMap, address: int) -> bytes:
    """The descriptor's 128 bytes. The driver wants the innermost axis first."""
    fetched = layout.l2_fetch_bytes if isinstance(layout, TensorMap) else 128
    size, element, options = _map_options(layout.dtype, layout.swizzle_bytes, fetched)
    shape = list(map(_u64, reversed(layout.shape)))
    # The innermost stride is implied. Rank 1 has no other, and the driver still refuses a null pointer.
    outer_strides = layout.element_strides[:-1] or (0,)
    strides = [_u64(stride * size) for stride in reversed(outer_strides)]
    rank = len(shape)
    start = address + layout.offset_bytes
    if isinstance(layout, TensorMap):
        box, steps = _box_and_steps(*layout.box)
        status, descriptor = driver.cuTensorMapEncodeTiled(
            element, rank, start, shape, strides, box, steps, *options
        )
    else:
        lower = list(reversed(layout.lower))
        upper = list(reversed(layout.upper))
        steps = [_u32(step) for step in (1, *reversed(layout.steps), 1)]
        status, descriptor = driver.cuTensorMapEncodeIm2col(
            element,
            rank,
            start,
            shape,
            strides,
            lower,
            upper,
            layout.channels,
            layout.pixels,
            steps,
            *options,
        )
    if status:
        raise LaunchError(f"the driver refused {layout}: {status.name}")
    return ctypes.string_at(descriptor.getPtr(), 128)
