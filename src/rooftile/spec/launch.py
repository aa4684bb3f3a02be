"""Launches as plain data, so that they can be checked and hashed without a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rooftile.errors import RooftileError
from rooftile.spec.code import Function
from rooftile.spec.tensor import row_major

WORKSPACE = "workspace"
MOST_TMA_RANK = 5


def ceil_div(count: int, size: int) -> int:
    """How many pieces of `size` cover `count`."""
    return -(-count // size)


# A cluster of more than two blocks lies within one GPC. These are the SMs that such clusters can use in
# each GPC of an H100 SXM, which leaves out 8 of its 132.
_H100_SMS_PER_GPC = (18, 18, 16, 16, 16, 16, 16, 8)
_H100_SM_COUNT = 132


@dataclass(frozen=True)
class Hardware:
    """All that a kernel may know of the GPU when it plans its launches.

    `minor` is its compute capability's, which may be later than its target's. `label` is its type's, such
    as h100_sxm.
    """

    target: str
    sm_count: int
    shared_bytes_per_block: int
    l2_bytes: int
    minor: int | None = None
    label: str | None = None

    def resident_clusters(self, size: int, blocks_per_sm: int = 1) -> int:
        """How many clusters of `size` blocks run at once. Past two it is an H100 SXM's count, in proportion."""
        if size <= 2:
            return self.sm_count * blocks_per_sm // size
        on_h100 = sum(sms * blocks_per_sm // size for sms in _H100_SMS_PER_GPC)
        return max(1, on_h100 * self.sm_count // _H100_SM_COUNT)


@dataclass(frozen=True)
class Unsupported:
    """Returned in place of a plan or a result. It becomes a row with this reason."""

    reason: str


@dataclass(frozen=True)
class Pointer:
    """The address of one of the problem's arrays, or of the WORKSPACE."""

    operand: str
    offset_bytes: int = 0


@dataclass(frozen=True)
class Value:
    """A constant, such as a size."""

    dtype: str
    value: int | float


@dataclass(frozen=True)
class Scalar:
    """One of the problem's scalars, passed by value."""

    dtype: str
    operand: str


@dataclass(frozen=True)
class TensorMap:
    """A tiled TMA descriptor of rank 1 to 5, for a `__grid_constant__` parameter.

    Axes run from the outermost to the innermost, which is contiguous. For a padded array give
    `strides`, in elements, for every axis. A load that misses L2 fetches `l2_fetch_bytes` from DRAM:
    64, 128 or 256.
    """

    operand: str
    dtype: str
    shape: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int = 128
    offset_bytes: int = 0
    strides: tuple[int, ...] | None = None
    l2_fetch_bytes: int = 128

    def __post_init__(self) -> None:
        _check_tma_axes(self, least_rank=1)
        if len(self.box) != len(self.shape):
            raise RooftileError(f"{self}: the box needs an extent for each axis")
        if self.l2_fetch_bytes not in (64, 128, 256):
            raise RooftileError(f"{self}: l2_fetch_bytes must be 64, 128 or 256")

    @property
    def element_strides(self) -> tuple[int, ...]:
        """`strides`, or those of a contiguous array."""
        return self.strides or row_major(tuple(self.shape))


@dataclass(frozen=True)
class Im2colMap:
    """A TMA descriptor that loads one filter tap's pixels of a channels-last batch of images.

    `shape` is (images, one to three spatial axes, channels). A load takes `channels` channels of
    `pixels` pixels. It walks a box whose corners are the image's own, moved by `lower` and `upper`,
    in `steps`. For a convolution these are -padding, padding - dilation * (filter - 1) and the
    stride, for each spatial axis. Pixels outside the image arrive as zeros.
    """

    operand: str
    dtype: str
    shape: tuple[int, ...]
    pixels: int
    channels: int
    lower: tuple[int, ...]
    upper: tuple[int, ...]
    steps: tuple[int, ...]
    swizzle_bytes: int = 128
    offset_bytes: int = 0
    strides: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        _check_tma_axes(self, least_rank=3)
        spatial_axes = len(self.shape) - 2
        if any(len(values) != spatial_axes for values in (self.lower, self.upper, self.steps)):
            raise RooftileError(f"{self}: lower, upper and steps need a value per spatial axis")

    @property
    def element_strides(self) -> tuple[int, ...]:
        """`strides`, or those of a contiguous array."""
        return self.strides or row_major(self.shape)


def _check_tma_axes(layout: TensorMap | Im2colMap, least_rank: int) -> None:
    if not least_rank <= len(layout.shape) <= MOST_TMA_RANK:
        raise RooftileError(f"{layout}: the rank must be from {least_rank} to {MOST_TMA_RANK}")
    if layout.strides and (len(layout.strides) != len(layout.shape) or layout.strides[-1] != 1):
        raise RooftileError(f"{layout}: it needs a stride for each axis, and the last must be 1")


Leaf = Pointer | Scalar | TensorMap | Im2colMap | int | float | None


@dataclass(frozen=True, init=False)
class Struct:
    """A kernel's one struct argument, given by its members' names. See rooftile/params.cuh.

    A number takes the member's own type, and None is a null pointer or an unused TensorMap. A member that
    is a struct is another Struct, and an array is a tuple. `leaves` has each value with its path.
    """

    leaves: tuple[tuple[str, Leaf], ...]

    def __init__(self, **members: "Leaf | Struct | Sequence[Leaf | Struct]") -> None:
        leaves: list[tuple[str, Any]] = []
        for name, value in members.items():
            if isinstance(value, _NESTED):
                leaves += _leaves(name, value)
            else:
                leaves.append((name, value))
        object.__setattr__(self, "leaves", tuple(leaves))

    def __getitem__(self, path: str) -> Leaf:
        """The value at a path such as `q.stride`."""
        return dict(self.leaves)[path]

    def __or__(self, other: "Struct") -> "Struct":
        """With the other's members too, which take the place of any with the same paths."""
        return Struct(**dict(self.leaves + other.leaves))

    def map(self, change: Callable[[Leaf], Leaf]) -> "Struct":
        """With each value replaced by what `change` makes of it."""
        return Struct(**{path: change(value) for path, value in self.leaves})


_NESTED = (Struct, tuple, list)


def _leaves(path: str, nested: Struct | Sequence[Any]) -> list[tuple[str, Any]]:
    if isinstance(nested, Struct):
        return [(f"{path}.{inner}", leaf) for inner, leaf in nested.leaves]
    leaves = []
    for index, element in enumerate(nested):
        if isinstance(element, _NESTED):
            leaves += _leaves(f"{path}.{index}", element)
        else:
            leaves.append((f"{path}.{index}", element))
    return leaves


Argument = Pointer | Value | Scalar | TensorMap | Im2colMap | Struct


@dataclass(frozen=True)
class Launch:
    """One kernel launch. `shared_bytes` is its dynamic shared memory.

    `arguments` has one Struct for a kernel that takes a struct, or else a value for each parameter.

    `cluster` is the blocks in a cluster, for a kernel that does not fix them itself. A `dependent`
    launch may start before the kernel ahead of it has ended, so it must call `grid_dependency_wait`
    (rooftile/grid.cuh) before it touches global memory. Both need sm_90 or later.
    """

    function: Function
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Argument, ...]
    shared_bytes: int = 0
    cluster: tuple[int, ...] | None = None
    dependent: bool = False


@dataclass(frozen=True)
class Plan:
    """One call of a kernel.

    A memset zeroes the workspace before each call, and is part of the call's time. If only the start
    needs to be zeros, `zeroed_bytes` says how much; with 0 there is no memset.
    """

    launches: tuple[Launch, ...]
    workspace_bytes: int = 0
    zeroed_bytes: int | None = None

    @property
    def bytes_to_zero(self) -> int:
        """`zeroed_bytes`, or the whole workspace."""
        return self.workspace_bytes if self.zeroed_bytes is None else self.zeroed_bytes
