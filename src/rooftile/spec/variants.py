"""For plans that choose among many variants of a CUDA source."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from rooftile.formats import storage
from rooftile.spec.code import TARGETS, Cuda, Function
from rooftile.spec.kernel import Kernel
from rooftile.spec.launch import Hardware, Plan, Unsupported, Value
from rooftile.spec.problem import Case, Problem
from rooftile.spec.tensor import Tensor

VECTOR_BYTES = 16
# The first one's variants build for the most targets.
_GPUS = (
    Hardware("sm_80", sm_count=108, shared_bytes_per_block=99 << 10, l2_bytes=40 << 20),
    Hardware("sm_90a", sm_count=132, shared_bytes_per_block=227 << 10, l2_bytes=50 << 20),
)

_integer = lru_cache(maxsize=1024)(Value)


def integers(*values: int, dtype: str = "s32") -> tuple[Value, ...]:
    """Sizes, as a launch's arguments."""
    return tuple([_integer(dtype, int(value)) for value in values])


@cache
def variant(
    symbol: str,
    path: Path,
    opcode: str = "EXIT",
    targets: tuple[str, ...] = TARGETS,
    **defines: int | str,
) -> Function:
    """The function of a source with these defines. Equal arguments give the same object."""
    return Function(symbol, Cuda(path, defines), dict.fromkeys(targets, opcode))


def power_of_two(count: int) -> int:
    """The least that is at least `count`."""
    return 1 << max(0, count - 1).bit_length()


def vector_width(tensors: Iterable[Tensor], *sizes: int) -> int:
    """The most elements of an aligned vector, in arrays whose last axes are contiguous. It divides `sizes`."""
    arrays = list(tensors)
    width = VECTOR_BYTES // min(storage(each.dtype).itemsize for each in arrays)
    multiples = list(sizes)
    for array in arrays:
        multiples.append(array.offset)
        outer_axes = zip(array.shape[:-1], array.element_strides, strict=False)
        multiples += [stride for extent, stride in outer_axes if extent > 1]
    # The width is a power of two, so the lowest bit of them all is the largest one that divides them all.
    bits = width
    for multiple in multiples:
        bits |= multiple
    while bits % width:
        width //= 2
    return width


def vector_widths(dtype: str) -> list[int]:
    """All that `vector_width` can give for arrays of this type."""
    widest = VECTOR_BYTES // storage(dtype).itemsize
    return [widest >> halvings for halvings in range(widest.bit_length())]


def planned_kernel(
    name: str,
    problem: Problem,
    plan: Callable[[Case, Hardware], Plan | Unsupported],
    **options: Any,
) -> Kernel:
    """A Kernel that lists a typical case's functions if its problem is timed. Give it `variants` for the others."""
    functions: tuple[Function, ...] = ()
    if problem.cold_cases("full"):
        for gpu in _GPUS:
            typical = plan(problem.typical_case(), gpu)
            if isinstance(typical, Plan):
                functions = tuple(launch.function for launch in typical.launches)
                break
    return Kernel(name, problem, functions, plan, **options)
