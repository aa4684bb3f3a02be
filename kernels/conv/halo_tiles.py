"""The ways in which halo.cu can divide a convolution, with their shared memory and their time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import gcd, inf
from typing import NamedTuple

from rooftile.spec import Hardware, ceil_div
from rooftile.spec.symbols import cached_choice

from .cases import Sizes

CHUNK_BYTES = 16
LINE_BYTES = 128
# The chunks of a pixel that TMA has a swizzle for. An odd count needs none.
SWIZZLED_CHUNKS = (8, 4, 2)
MOST_BOX_SIDE = 256
MMA_PRODUCTS = 16 * 8 * 16
LEAST_STAGES = 2
MOST_STAGES = 16
STAGE_BARRIER_BYTES = 16
# In clocks of an SM: an mma.sync, a pixel of a box, and what the warps do for a tile and for a task
# beside the mainloop.
MMA_CLOCKS = 1.6
PIXEL_CLOCKS = 3
TILE_CLOCKS = 100
FRAGMENT_CLOCKS = 30
# Of an SM's four schedulers, each needs about this many warps to keep its tensor core busy.
BUSY_WARPS = 8
# What an SM gets in a clock from L2, and from DRAM while all SMs load.
L2_BYTES = 24
DRAM_BYTES = 12


class Task(NamedTuple):
    """What a warp computes at a time, as halo.cu's defines."""

    fragments_m: int
    fragments_n: int
    groups: int = 1
    paired: bool = False
    ragged: bool = False


# A pair of groups has twice the accumulators, so its task is short.
PAIRED = Task(2, 1, 4, paired=True)
SEVERAL_GROUPS = {8: [Task(4, 1, 4), Task(2, 1, 4)], 16: [Task(4, 2, 2), Task(2, 2, 2)]}
ONE_GROUP = {n: [Task(4, n), Task(2, n)] for n in (4, 3, 2)}
RAGGED = {
    4: [Task(4, 4, ragged=True)],
    3: [Task(4, 3, ragged=True)],
    2: [Task(2, 2, ragged=True)],
}
TASKS = [PAIRED, *chain(*SEVERAL_GROUPS.values(), *ONE_GROUP.values(), *RAGGED.values())]


class Tile(NamedTuple):
    """A block's groups, and the pixels of the output that one stage serves."""

    task: Task
    slab_groups: int
    images: int
    rows: int
    columns: int


def is_paired(s: Sizes) -> bool:
    return s.group_channels == s.group_filters == 4 and s.groups % 2 == 0


def in_chunks(s: Sizes) -> Sizes:
    """Two groups of four channels count as one of eight."""
    return s._replace(groups=s.groups // 2) if is_paired(s) else s


def _is_one_panel(chunks: int) -> bool:
    return chunks in SWIZZLED_CHUNKS or (chunks % 2 == 1 and 8 * chunks <= MOST_BOX_SIDE)


@dataclass(frozen=True)
class Layout:
    """All that follows from a tile. `s` has been through `in_chunks`."""

    s: Sizes
    hardware: Hardware
    tile: Tile

    @property
    def group_chunks(self) -> int:
        return self.s.group_channels // 8

    @property
    def chunks(self) -> int:
        """Of K."""
        return self.s.taps * self.group_chunks

    @property
    def group_tasks(self) -> int:
        return ceil_div(self.s.group_filters, 8 * self.tile.task.fragments_n)

    @property
    def slab_tasks(self) -> int:
        return self.tile.slab_groups // self.tile.task.groups * self.group_tasks

    @property
    def tasks(self) -> int:
        """Of a tile."""
        pixels = self.tile.images * self.tile.rows * self.tile.columns
        return ceil_div(pixels, 16 * self.tile.task.fragments_m) * self.slab_tasks

    @property
    def slab_filters(self) -> int:
        """Up to the end of its last task."""
        before_last_group = (self.tile.slab_groups - 1) * self.s.group_filters
        return before_last_group + self.group_tasks * 8 * self.tile.task.fragments_n

    @property
    def slabs(self) -> int:
        return ceil_div(self.s.groups, self.tile.slab_groups)

    @property
    def tiles_down(self) -> int:
        return ceil_div(self.s.out_h, self.tile.rows)

    @property
    def tiles_across(self) -> int:
        return ceil_div(self.s.out_w, self.tile.columns)

    @property
    def tiles(self) -> int:
        return ceil_div(self.s.batch, self.tile.images) * self.tiles_down * self.tiles_across

    @property
    def slab_blocks(self) -> int:
        return min(self.tiles, max(1, self.hardware.sm_count // self.slabs))

    @cached_property
    def panel_chunks(self) -> int:
        chunks = self.tile.slab_groups * self.group_chunks
        counts = range(MOST_BOX_SIDE // 8, 0, -1)
        return next(count for count in counts if _is_one_panel(count) and chunks % count == 0)

    @property
    def panels(self) -> int:
        """Of each plane."""
        return self.tile.slab_groups * self.group_chunks // self.panel_chunks

    @property
    def swizzle_bytes(self) -> int:
        return CHUNK_BYTES * self.panel_chunks if self.panel_chunks in SWIZZLED_CHUNKS else 0

    @cached_property
    def box(self) -> tuple[int, int, int, int]:
        height = (self.tile.rows - 1) * self.s.stride_h + self.s.reach[0] + 1
        width = self.tile.columns + self.s.reach[1] // self.s.stride_w
        return self.tile.images, height, width, 8 * self.panel_chunks

    @property
    def box_bytes(self) -> int:
        images, height, width, _ = self.box
        return images * height * width * self.panel_chunks * CHUNK_BYTES

    @property
    def panel_bytes(self) -> int:
        """A swizzle repeats after eight pixels."""
        alignment = max(LINE_BYTES, 8 * self.swizzle_bytes)
        return ceil_div(self.box_bytes, alignment) * alignment

    @cached_property
    def stage_bytes(self) -> int:
        return self.s.stride_w * self.panels * self.panel_bytes

    @property
    def filter_pitch(self) -> int:
        """An odd count of chunks puts neighbouring filters in different banks."""
        return (self.chunks | 1) * CHUNK_BYTES

    @property
    def filter_bytes(self) -> int:
        return self.slab_filters * self.filter_pitch

    @property
    def table_bytes(self) -> int:
        return ceil_div(4 * (self.chunks + 2), CHUNK_BYTES) * CHUNK_BYTES

    @cached_property
    def room(self) -> int:
        """For how many stages."""
        free = self.hardware.shared_bytes_per_block - self.filter_bytes - self.table_bytes
        return free // (self.stage_bytes + STAGE_BARRIER_BYTES)

    @property
    def own_tiles(self) -> int:
        """The most that a block has."""
        return ceil_div(self.tiles, self.slab_blocks)

    @property
    def fits(self) -> bool:
        return self.room >= LEAST_STAGES and max(self.box) <= MOST_BOX_SIDE

    @property
    def _task_clocks(self) -> float:
        """A step of K takes as long as its ldmatrix or its mma.sync do."""
        task = self.tile.task
        # Eight pixels that go on into the next row may share banks.
        wrapping = (8 - gcd(self.tile.columns, 8)) / self.tile.columns
        fragments_n = task.groups * task.fragments_n
        reading = 4 * task.fragments_m * task.groups * (1 + min(1, wrapping)) + 2 * fragments_n
        multiplying = MMA_CLOCKS * task.fragments_m * fragments_n * (1 + task.paired)
        mainloop = self.chunks / 2 * max(reading, multiplying)
        return mainloop + FRAGMENT_CLOCKS * (task.fragments_m + 1)

    @property
    def clocks(self) -> float:
        """Nothing hides the first tile's load or the last task. DRAM's own limit is left out."""
        task_clocks = self._task_clocks
        # One stage is being loaded at any time.
        warps = min(BUSY_WARPS, self.tasks * (min(self.room, MOST_STAGES) - 1))
        computing = TILE_CLOCKS + self.tasks * task_clocks * BUSY_WARPS / warps
        pixels = self.stage_bytes / (CHUNK_BYTES * self.panel_chunks)
        loading = max(PIXEL_CLOCKS * pixels, self.stage_bytes / L2_BYTES)
        opening = self.filter_bytes / L2_BYTES + self.stage_bytes / DRAM_BYTES
        waves = ceil_div(self.slabs * self.slab_blocks, self.hardware.sm_count)
        return waves * (opening + self.own_tiles * max(computing, loading) + 4 * task_clocks)


def _tasks(s: Sizes) -> list[Task]:
    if is_paired(s):
        return [PAIRED]
    if s.groups > 1 and s.group_channels == s.group_filters and s.group_channels in SEVERAL_GROUPS:
        return SEVERAL_GROUPS[s.group_channels]
    # Each task reads the pixels again, which costs about as much as one more fragment of filters.
    fragments_n = min(ONE_GROUP, key=lambda n: ceil_div(s.group_filters, 8 * n) * (n + 1))
    return RAGGED[fragments_n] if s.group_filters % 8 else ONE_GROUP[fragments_n]


def _slab_groups(s: Sizes, task: Task) -> Iterator[int]:
    """The table serves every group of a slab only if they are all in one panel."""
    yield task.groups
    for count in range(2 * task.groups, min(s.groups, 3 * task.groups) + 1, task.groups):
        if _is_one_panel(count * s.group_channels // 8):
            yield count


def _evenly(extent: int, most: int) -> int:
    """The least size that covers the extent in as few pieces as `most` does."""
    return ceil_div(extent, ceil_div(extent, most))


def _shapes(s: Sizes, task: Task) -> list[tuple[int, int, int]]:
    """The images, rows and columns that nearly fill a few tasks."""
    # A multiple of eight may pay even if it is wider than the output, since no banks conflict.
    widths = [most for most in (8, 16, 32) if most < 2 * s.out_w]
    widths += [_evenly(s.out_w, most) for most in (16, 32, 128)]
    shapes = []
    for columns in dict.fromkeys(widths):
        for runs in (1, 2, 3, 4, 7, 13):
            lines = runs * 16 * task.fragments_m // columns
            if lines:
                rows = _evenly(s.out_h, lines)
                shapes.append((min(s.batch, lines // rows), rows, columns))
    return list(dict.fromkeys(shapes))


def layouts(sizes: Sizes, hardware: Hardware) -> Iterator[Layout]:
    """All that fit."""
    s = in_chunks(sizes)
    for task in _tasks(sizes):
        shapes = _shapes(s, task)
        for slab_groups in _slab_groups(s, task):
            tried = (Layout(s, hardware, Tile(task, slab_groups, *shape)) for shape in shapes)
            yield from (layout for layout in tried if layout.fits)


@cached_choice(1024)
def best_tile(
    sizes: Sizes, hardware: Hardware, fragments_m: int = 0, most_clocks: float = inf
) -> Tile | None:
    """If one takes fewer clocks than these. Its tasks have `fragments_m`, unless that is 0."""
    products = sizes.pixels * sizes.filters * sizes.taps * sizes.group_channels
    if products / MMA_PRODUCTS * MMA_CLOCKS / hardware.sm_count >= most_clocks:
        return None
    allowed = (e for e in layouts(sizes, hardware) if fragments_m in (0, e.tile.task.fragments_m))
    best = min(allowed, key=lambda layout: layout.clocks, default=None)
    return best.tile if best and best.clocks < most_clocks else None
