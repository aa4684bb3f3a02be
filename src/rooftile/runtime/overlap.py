"""Whether two views have a byte in common, and whether one view has an element twice."""

from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace

import numpy as np

from rooftile.formats import storage
from rooftile.spec import Tensor

# The problem is NP-complete. Slices of one array take a few steps, and views that take more than
# this, which is a few milliseconds, count as overlapping.
MOST_STEPS = 100_000
# Any address will do that a gap cannot take below zero.
_ORIGIN = 1 << 60


def overlap(first: Tensor, second: Tensor, gap_bytes: int) -> bool:
    """`first` starts `gap_bytes` after `second`."""
    if not -extent_bytes(first) < gap_bytes < extent_bytes(second):
        return False
    return _share_a_byte(first, second, gap_bytes)


def overlaps_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """`strides` count elements."""
    if 0 in shape or _is_nested(shape, strides):
        return False
    # Two indices of one element first differ on some axis. Move both so that one is 0 up to there.
    for axis, size in enumerate(shape):
        inner = tuple(shape[axis + 1 :])
        first = Tensor("u8", (1, *inner), strides=tuple(strides[axis:]))
        others = Tensor("u8", (size - 1, *inner), strides=tuple(strides[axis:]))
        if overlap(others, first, strides[axis]):
            return True
    return False


def _is_nested(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether each axis steps over all the finer ones, as in any slice or transpose of an array.

    It does not sort, so that torch.compile can trace it with symbolic sizes.
    """
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    for axis in axes:
        reach = 0
        for other in axes:
            if other != axis and strides[other] <= strides[axis]:
                reach += (shape[other] - 1) * strides[other]
        if strides[axis] <= reach:
            return False
    return True


def extent_bytes(tensor: Tensor) -> int:
    return tensor.span * storage(tensor.dtype).itemsize


@lru_cache(maxsize=1024)
def _share_a_byte(first: Tensor, second: Tensor, gap_bytes: int) -> bool:
    try:
        return np.shares_memory(
            _placed(first, _ORIGIN + gap_bytes),
            _placed(second, _ORIGIN),
            max_work=MOST_STEPS,  # type: ignore[arg-type]  # NumPy's stubs allow only -1 and 0
        )
    except np.exceptions.TooHardError:
        return True


def _placed(tensor: Tensor, address: int) -> np.ndarray:
    """An array with no memory behind it, whose elements must never be read."""
    itemsize = storage(tensor.dtype).itemsize
    interface = {
        "version": 3,
        "data": (address, True),
        "typestr": f"|V{itemsize}",
        "shape": tensor.shape,
        "strides": tuple(stride * itemsize for stride in tensor.element_strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
