"""Callers' arrays: CuPy's, PyTorch's, and anyone's that speak DLPack. Nothing here copies one."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

import cupy
import ml_dtypes  # noqa: F401  (teaches NumPy the name of BF16)
import numpy as np

from rooftile.formats import public_name, storage
from rooftile.runtime import autograd
from rooftile.runtime.caller import Caller
from rooftile.runtime.signature import ALIGNMENT, Given
from rooftile.spec import Tensor
from rooftile.spec.tensor import row_major

if TYPE_CHECKING:
    import torch

_DLPACK_CUDA = 2
_CUPY_KINDS = {cupy.ndarray, type(None)}


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def caller_of(arrays: list[Any]) -> Caller:
    """The library that the arrays are from. Any other's are replaced by views in that one."""
    kinds = set(map(type, arrays))
    if kinds <= _CUPY_KINDS:
        return _CUPY
    if (
        "torch" in sys.modules
        and kinds <= _torch_caller().kinds
        and getattr(arrays[0], "is_cuda", False)
    ):
        return _torch_caller()
    tensors = [array for array in arrays if is_torch(array)]
    caller = _torch_caller() if any(tensor.is_cuda for tensor in tensors) else _CUPY
    if caller is not _CUPY and cupy.ndarray in kinds:
        raise TypeError("pass CuPy arrays or PyTorch tensors, not both: each has its own stream")
    for slot, array in enumerate(arrays):
        if not isinstance(array, caller.array_type | None) and _is_on_gpu(array):
            arrays[slot] = caller.from_dlpack(array)
    return caller


def _is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CUDA


def _refuse(name: str, kind: type) -> None:
    if hasattr(kind, "__dlpack_device__"):
        raise ValueError(f"{name} is not on a GPU")
    raise TypeError(f"{name} must be a CuPy array or a PyTorch tensor, not {kind}")


class _Cupy:
    """The Caller for CuPy's arrays."""

    array_type: Any = cupy.ndarray
    from_dlpack = staticmethod(cupy.from_dlpack)
    device = staticmethod(cupy.cuda.runtime.getDevice)

    def stream(self, device: int) -> int:
        return int(cupy.cuda.get_current_stream(device).ptr)

    def form(self, array: Any) -> Any:
        if not isinstance(array, cupy.ndarray):
            return type(array)
        memory = array.data
        return memory.ptr % ALIGNMENT, array.dtype, array.shape, array.strides, memory.device_id

    def describe(self, name: str, form: Any) -> Given:
        if isinstance(form, type):
            _refuse(name, form)
        misalignment, dtype, shape, byte_strides, device = form
        if any(stride % dtype.itemsize for stride in byte_strides):
            raise ValueError(f"{name} has a stride that is no whole number of elements")
        strides = tuple(stride // dtype.itemsize for stride in byte_strides)
        return _given(misalignment, dtype.name, shape, strides, device)

    def address(self, array: cupy.ndarray) -> int:
        return int(array.data.ptr)

    def empty(self, tensor: Tensor) -> cupy.ndarray:
        dtype = _numpy_type(tensor.dtype)
        return _array(tensor, dtype, cupy.cuda.alloc(tensor.span * dtype.itemsize))

    def scratch(self, size_bytes: int, stream: int) -> tuple[object, int]:
        # The pool knows nothing of graphs, and would hand the memory out again before a replay.
        capturing = stream and cupy.cuda.runtime.streamIsCapturing(stream)
        allocate = cupy.cuda.malloc_async if capturing else cupy.cuda.alloc
        memory = allocate(size_bytes)
        return memory, memory.ptr

    def note_use(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        pass

    @contextmanager
    def lent_to_cupy(self, stream: int) -> Iterator[None]:
        capturing = stream and cupy.cuda.runtime.streamIsCapturing(stream)
        allocator = cupy.cuda.malloc_async if capturing else cupy.cuda.get_allocator()
        with cupy.cuda.using_allocator(allocator):
            yield

    def view(self, address: int, tensor: Tensor, device: int) -> cupy.ndarray:
        dtype = storage(tensor.dtype)
        memory = _unowned(address, tensor.span * dtype.itemsize, None, device)
        return _array(tensor, dtype, memory)


class _Torch(_Cupy):
    """The Caller for PyTorch's tensors."""

    def __init__(self, torch: ModuleType) -> None:
        self._torch = torch
        self.array_type = torch.Tensor
        self.from_dlpack = torch.from_dlpack
        self.kinds = {torch.Tensor, torch.nn.Parameter, type(None)}
        # Looking either up takes as long as a tenth of a launch.
        self._dtype = cache(lambda dtype: getattr(torch, public_name(dtype)))
        self._cuda = torch.device("cuda")

    def stream(self, device: int) -> int:
        # The public current_stream() builds an object, which takes several microseconds.
        return int(self._torch._C._cuda_getCurrentRawStream(device))

    def form(self, array: Any) -> Any:
        if not (isinstance(array, self.array_type) and array.is_cuda):
            return type(array)
        return (
            array.data_ptr() % ALIGNMENT,
            array.dtype,
            array.shape,
            array.stride(),
            array.get_device(),
            array.is_neg(),
        )

    def describe(self, name: str, form: Any) -> Given:
        if isinstance(form, type):
            _refuse(name, form)
        misalignment, dtype, shape, strides, device, negated = form
        if negated:
            raise ValueError(f"{name} is a lazily negated view; pass {name}.resolve_neg()")
        dtype_name = str(dtype).removeprefix("torch.")
        return _given(misalignment, dtype_name, tuple(shape), strides, device)

    def address(self, array: "torch.Tensor") -> int:
        return int(array.data_ptr())

    def empty(self, tensor: Tensor) -> "torch.Tensor":
        return self._torch.empty_strided(
            tensor.shape, tensor.element_strides, dtype=self._dtype(tensor.dtype), device=self._cuda
        )

    def scratch(self, size_bytes: int, stream: int) -> tuple[object, int]:
        memory = self._torch.empty(size_bytes, dtype=self._torch.uint8, device=self._cuda)
        return memory, memory.data_ptr()

    note_use = staticmethod(autograd.note_use)

    @contextmanager
    def lent_to_cupy(self, stream: int) -> Iterator[None]:
        def allocate(size_bytes: int) -> cupy.cuda.MemoryPointer:
            owner, address = self.scratch(size_bytes, stream)
            return _unowned(address, size_bytes, owner, self.device())

        with (
            cupy.cuda.Stream.from_external(_ForeignStream(stream)),
            cupy.cuda.using_allocator(allocate),
        ):
            yield


_CUPY = _Cupy()


@cache
def _torch_caller() -> _Torch:
    return _Torch(sys.modules["torch"])


def _given(
    misalignment: int, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], device: int
) -> Given:
    contiguous = strides == row_major(shape) or Tensor("u8", shape).laid_out_as(strides)
    return Given(misalignment, dtype, shape, contiguous, device, strides)


def _unowned(address: int, size_bytes: int, owner: object, device: int) -> cupy.cuda.MemoryPointer:
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size_bytes, owner, device), 0)


def _array(tensor: Tensor, dtype: np.dtype[Any], memory: cupy.cuda.MemoryPointer) -> cupy.ndarray:
    byte_strides = None
    if tensor.strides is not None:
        byte_strides = tuple(stride * dtype.itemsize for stride in tensor.strides)
    return cupy.ndarray(tensor.shape, dtype, memory, byte_strides)


@cache
def _numpy_type(dtype: str) -> np.dtype[Any]:
    return np.dtype(public_name(dtype))


class _ForeignStream:
    """A stream's handle, in the protocol that CuPy takes."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle
