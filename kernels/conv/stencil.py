"""The launch of stencil.cu, the depthwise convolution from a halo tile, and the choice of its tile."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from rooftile.spec import (
    Function,
    Hardware,
    Launch,
    Plan,
    Struct,
    Unsupported,
    ceil_div,
    targets_from,
)
from rooftile.spec.symbols import cached_choice

from .cases import Sizes
from .divisor import divisor
from .problems import Convolution
from .work import ELEMENT_BYTES, Work, function_of

# As in stencil.cu.
THREADS = 128
CHANNELS = 32
PATCHES = 8
PATCH_COLUMNS = 7
TAP_BYTES = 4 * (CHANNELS + 8)
BLOCKS_PER_SM = 4
PATCH_ROWS = (4, 2, 1)
# A stride makes the halo of a tall patch so large that its block waits too long for it.
STRIDED_PATCH_ROWS = (2, 1)
STRIDES = (1, 2)
VECTORS = (8, 2, 1)
MOST_BLOCKS = 2**31 - 1
# A warp's instructions outside the loops, and those of a row of its patch beside the FMAs.
BLOCK_INSTRUCTIONS = 400
ROW_INSTRUCTIONS = 40
# What L2 gives an SM in a clock, and the clocks that a block waits for its tile.
L2_BYTES = 24
LOAD_CLOCKS = 2000


class Tile(NamedTuple):
    """A block's planes, its patches along each axis of a plane, and the rows of a patch."""

    planes: int
    down: int
    across: int
    patch_rows: int

    def halo(self, s: Sizes) -> tuple[int, int]:
        """The height and the width of what it reads of a plane."""
        height = (self.down * self.patch_rows - 1) * s.stride_h + s.filter_h
        width = (self.across * PATCH_COLUMNS - 1) * s.stride_w + s.filter_w
        return height, width

    def halo_bytes(self, s: Sizes) -> int:
        height, width = self.halo(s)
        return self.planes * height * width * CHANNELS * ELEMENT_BYTES

    def shared_bytes(self, s: Sizes) -> int:
        return self.halo_bytes(s) + s.taps * TAP_BYTES

    def counts(self, s: Sizes) -> tuple[int, int]:
        """Of a plane's tiles, along each axis."""
        down = ceil_div(s.out_h, s.dilation_h * self.down * self.patch_rows)
        across = ceil_div(s.out_w, s.dilation_w * self.across * PATCH_COLUMNS)
        return down, across

    def blocks(self, s: Sizes) -> int:
        planes_down, planes_across = _planes(s)
        down, across = self.counts(s)
        stacks = ceil_div(s.batch * planes_down * planes_across, self.planes)
        return stacks * down * across * ceil_div(s.channels, CHANNELS)

    def clocks(self, s: Sizes, hardware: Hardware) -> float:
        """Each of a block's warps has a scheduler. Blocks that share an SM hide each other's loads."""
        rows_read = (self.patch_rows - 1) * s.stride_h + s.filter_h
        conversions = 3 * rows_read * (PATCH_COLUMNS * s.stride_w + s.filter_w)
        row = 2 * PATCH_COLUMNS * s.taps + ROW_INSTRUCTIONS
        instructions = BLOCK_INSTRUCTIONS + conversions + self.patch_rows * row
        loading = self.halo_bytes(s) / L2_BYTES
        resident = min(BLOCKS_PER_SM, hardware.shared_bytes_per_block // self.shared_bytes(s))
        blocks = ceil_div(self.blocks(s), hardware.sm_count)
        waiting = ceil_div(blocks, resident) * LOAD_CLOCKS
        return blocks * (instructions + loading) + waiting


def _planes(s: Sizes) -> tuple[int, int]:
    """An image's, along each axis."""
    return min(s.dilation_h, s.out_h), min(s.dilation_w, s.out_w)


def tiles(s: Sizes, hardware: Hardware) -> Iterator[Tile]:
    """All that fit in shared memory."""
    counts = range(1, PATCHES + 1)
    for patch_rows, planes, down, across in product(PATCH_ROWS, counts, counts, counts):
        if planes * down * across <= PATCHES:
            tile = Tile(planes, down, across, patch_rows)
            if tile.shared_bytes(s) <= hardware.shared_bytes_per_block:
                yield tile


@cached_choice(1024)
def _best_tile(s: Sizes, hardware: Hardware, patch_rows: int) -> Tile | None:
    usual_rows = PATCH_ROWS if s.stride_h == 1 else STRIDED_PATCH_ROWS
    rows = (patch_rows,) if patch_rows else usual_rows
    allowed = (tile for tile in tiles(s, hardware) if tile.patch_rows in rows)
    return min(allowed, key=lambda tile: tile.clocks(s, hardware), default=None)


def _function(problem: Convolution, stride: int, vector: int) -> Function:
    targets = targets_from("sm_80")
    return function_of(problem, "stencil", "FFMA", targets, STRIDE=stride, VECTOR=vector)


def variants(problem: Convolution) -> Iterator[Function]:
    return (_function(problem, stride, vector) for stride, vector in product(STRIDES, VECTORS))


def _along_the_width(s: Sizes) -> Sizes:
    """An image of one column lies in memory as one of one row, which fills a patch better."""
    if (s.width, s.filter_w, s.padding_w) != (1, 1, 0) or s.stride_h > max(STRIDES):
        return s
    return Sizes(
        batch=s.batch,
        height=1,
        width=s.height,
        channels=s.channels,
        filters=s.filters,
        filter_h=1,
        filter_w=s.filter_h,
        groups=s.groups,
        stride_w=s.stride_h,
        padding_w=s.padding_h,
        dilation_w=s.dilation_h,
    )


def plan(work: Work, tile: Tile | None = None, patch_rows: int = 0) -> Plan | Unsupported:
    """The cost model chooses the tile, among those of `patch_rows` unless that is 0."""
    s = _along_the_width(work.sizes)
    hardware = work.hardware
    if not s.groups == s.channels == s.filters or s.stride_w > max(STRIDES):
        return Unsupported(
            "needs a filter for each channel, and a stride of 1 or 2 along the width"
        )
    if hardware.target == "sm_75":
        return Unsupported("needs sm_80 or later")
    tile = tile or _best_tile(s, hardware, patch_rows)
    if not tile:
        return Unsupported("the filter is too large for shared memory")
    if tile.blocks(s) > MOST_BLOCKS:
        return Unsupported(f"it would take over {MOST_BLOCKS:,} blocks")
    planes_down, planes_across = _planes(s)
    tiles_down, tiles_across = tile.counts(s)
    halo_height, halo_width = tile.halo(s)
    params = Struct(
        arrays=replace(work, sizes=s).arrays,
        slabs=divisor(ceil_div(s.channels, CHANNELS)),
        tiles_across=divisor(tiles_across),
        tiles_down=divisor(tiles_down),
        planes_across=divisor(planes_across),
        planes_down=divisor(planes_down),
        patches_across=divisor(tile.across),
        patches_down=divisor(tile.down),
        planes=tile.planes,
        patch_rows=tile.patch_rows,
        halo_width=divisor(halo_width),
        halo_height=halo_height,
    )
    vector = next(count for count in VECTORS if s.channels % count == 0)
    launch = Launch(
        _function(work.problem, int(s.stride_w), vector),
        grid=(tile.blocks(s),),
        block=(THREADS,),
        arguments=(params,),
        shared_bytes=tile.shared_bytes(s),
        dependent=hardware.target == "sm_90a",
    )
    return Plan((launch,))
