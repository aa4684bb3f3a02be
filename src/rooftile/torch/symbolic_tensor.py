"""What stands for a tensor while an operator is traced: its layout, with Symbols for sizes, and no memory.

It has only the methods that make a view or an empty tensor, and gives the strides that PyTorch does. One that
would have to copy raises Untraceable.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from rooftile.runtime.tracing import Untraceable

Sizes = tuple[int, ...]


@dataclass(eq=False)
class SymbolicTensor:
    """`address` is invented, and `addresses` gives further ones. A view always starts where its base does."""

    shape: Sizes
    strides: Sizes
    dtype: torch.dtype
    device: torch.device
    address: int
    addresses: Iterator[int]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    @property
    def mT(self) -> "SymbolicTensor":
        return self.transpose(-2, -1)

    def numel(self) -> int:
        return math.prod(self.shape)

    def data_ptr(self) -> int:
        return self.address if all(self.shape) else 0

    def stride(self, axis: int | None = None) -> Any:
        return self.strides if axis is None else self.strides[axis]

    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return 0 in self.shape or all(size == 1 or own == dense for size, own, dense in axes)

    def contiguous(self) -> "SymbolicTensor":
        if not self.is_contiguous():
            raise Untraceable("a copy")
        return self

    def new_empty(self, shape: Sizes, dtype: torch.dtype | None = None) -> "SymbolicTensor":
        return self.new_empty_strided(shape, dense_strides(shape), dtype)

    def new_empty_strided(
        self, shape: Sizes, strides: Sizes, dtype: torch.dtype | None = None
    ) -> "SymbolicTensor":
        return replace(
            self._with(shape, strides), dtype=dtype or self.dtype, address=next(self.addresses)
        )

    def _with(self, shape: Sequence[int], strides: Sequence[int]) -> "SymbolicTensor":
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def permute(self, *axes: int) -> "SymbolicTensor":
        return self._with([self.shape[at] for at in axes], [self.strides[at] for at in axes])

    def transpose(self, first: int, second: int) -> "SymbolicTensor":
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.permute(*axes)

    def __getitem__(self, index: object) -> "SymbolicTensor":
        if index is None:
            stride = self.shape[0] * self.strides[0] if self.shape else 1
            return self._with((1, *self.shape), (stride, *self.strides))
        if type(index) is int and index == 0 and self.shape[0] > 0:
            return self._with(self.shape[1:], self.strides[1:])
        raise Untraceable(index)

    def expand(self, *sizes: Any) -> "SymbolicTensor":
        wanted = _listed(sizes)
        if not self.shape:
            return self._with(wanted, [0] * len(wanted))
        shape = [1] * (len(wanted) - self.ndim) + list(self.shape)
        strides = [0] * (len(wanted) - self.ndim) + list(self.strides)
        for axis in reversed(range(len(wanted))):
            if axis < len(wanted) - self.ndim:
                strides[axis] = shape[axis + 1] * strides[axis + 1]
            if wanted[axis] not in (-1, shape[axis]):
                if shape[axis] != 1 or wanted[axis] < 0:
                    raise Untraceable("a size that does not broadcast")
                shape[axis] = wanted[axis]
                strides[axis] = 0
        return self._with(shape, strides)

    def flatten(self, first: int = 0, last: int = -1) -> "SymbolicTensor":
        if not self.shape:
            return self.view(1)
        first %= self.ndim
        last %= self.ndim
        if first == last:
            return self
        joined = math.prod(self.shape[first : last + 1])
        return self.view(*self.shape[:first], joined, *self.shape[last + 1 :])

    def view(self, *sizes: Any) -> "SymbolicTensor":
        shape = _listed(sizes)
        if 0 in self.shape:
            raise Untraceable("an empty tensor")
        if -1 in shape:
            shape[shape.index(-1)] = self.numel() // math.prod(size for size in shape if size != -1)
        if not self.shape and math.prod(shape) == 1:
            return self._with(shape, [1] * len(shape))
        return self._with(shape, self._strides_as(shape))

    reshape = view

    def _strides_as(self, shape: list[int]) -> list[int]:
        """Each run of axes that one stride leads through must become whole axes of the view."""
        strides: list[int] = []
        left = list(shape)
        run_size = 1
        step = self.strides[-1]
        for axis in reversed(range(self.ndim)):
            run_size *= self.shape[axis]
            if axis and (self.shape[axis - 1] == 1 or self.strides[axis - 1] == run_size * step):
                continue
            covered = 1
            while left and (covered < run_size or left[-1] == 1):
                strides.insert(0, covered * step)
                covered *= left.pop()
            if covered != run_size:
                raise Untraceable("a copy")
            run_size = 1
            step = self.strides[axis - 1]
        if left:
            raise Untraceable("another count of elements")
        return strides


def _listed(sizes: tuple[Any, ...]) -> list[int]:
    """PyTorch takes sizes one by one, or in a sequence."""
    is_sequence = len(sizes) == 1 and isinstance(sizes[0], tuple | list)
    return list(sizes[0] if is_sequence else sizes)


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Sizes:
    """Of a new tensor. `order` lists its axes from the outermost in memory."""
    strides = [0] * len(shape)
    stride = 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return tuple(strides)
