"""A problem's arrays: their type, their layout, and whether a kernel reads or writes them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from operator import mul
from typing import Literal

from rooftile.errors import RooftileError
from rooftile.formats import storage
from rooftile.spec.symbols import cached_arithmetic

OUTPUT = "out"


# A call with a new shape asks this some thirty times.
@cached_arithmetic(256)
def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of a contiguous array, in elements."""
    strides = []
    stride = 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


@dataclass(frozen=True)
class Tensor:
    """An array that starts `offset` elements past an aligned address.

    `strides` count elements; without them the array is contiguous and row-major. What lies between
    its elements is padding, which a kernel must not write and its result must not depend on.

    `access` is "write" for an output, and "update" for an input that is changed in place. The array
    named `out` is an output in any case.
    """

    dtype: str
    shape: tuple[int, ...]
    offset: int = 0
    strides: tuple[int, ...] | None = None
    access: Literal["read", "write", "update"] = "read"

    def __post_init__(self) -> None:
        if self.access not in ("read", "write", "update"):
            raise RooftileError(f"access must be read, write or update, not {self.access!r}")
        if self.strides is not None and (
            len(self.strides) != len(self.shape) or min(self.strides, default=0) < 0
        ):
            raise RooftileError(
                f"the shape {self.shape} needs a stride of 0 or more for each axis, "
                f"and has {self.strides}"
            )

    @property
    def element_strides(self) -> tuple[int, ...]:
        """`strides`, or those of a contiguous array."""
        return row_major(tuple(self.shape)) if self.strides is None else self.strides

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The elements from the first to the last, padding included."""
        size = math.prod(self.shape)
        if self.strides is None or not size:
            return size
        last_index_offset = sum(map(mul, self.shape, self.strides)) - sum(self.strides)
        return last_index_offset + 1

    @property
    def nbytes(self) -> int:
        """What it takes to read the array once. Padding and broadcast copies do not count."""
        return min(self.size, self.span) * storage(self.dtype).itemsize

    @property
    def contiguous(self) -> bool:
        """Whether it is row-major with no padding."""
        return self.strides is None or self.laid_out_as(row_major(tuple(self.shape)))

    def laid_out_as(self, strides: tuple[int, ...]) -> bool:
        """Whether `strides` give the same addresses. An axis of one element may have any stride."""
        own_strides = self.element_strides
        if own_strides == strides:
            return True
        for size, own, other in zip(self.shape, own_strides, strides, strict=True):
            if own != other and size > 1:
                return 0 in self.shape
        return True


def outputs_of(tensors: Mapping[str, Tensor]) -> list[str]:
    """The arrays that a kernel writes or updates."""
    return [name for name, tensor in tensors.items() if tensor.access != "read" or name == OUTPUT]


def inputs_of(tensors: Mapping[str, Tensor]) -> list[str]:
    """The arrays that a kernel reads or updates."""
    written = outputs_of(tensors)
    return [n for n, tensor in tensors.items() if n not in written or tensor.access == "update"]
