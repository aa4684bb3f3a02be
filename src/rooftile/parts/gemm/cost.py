"""Predicts the cold time of one choice, or of many at once. scripts/fit_gemm_cost.py fits the constants.

A choice's speed also depends on which blocks share a GPC and whether they stay in step, which the model
knows only roughly. A row that crosses a 128-byte line costs an SM two requests, which multicast saves, and it
also takes longer to arrive, which multicast does not mend.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from rooftile.formats import Array
from rooftile.parts.gemm.choices import (
    BAND_ROWS,
    FEW_ROWS,
    FEW_ROWS_SHORT_K,
    GPC_BLOCKS,
    NARROW_B_IN_FLIGHT,
    NARROW_K,
    NARROW_N_OF_SHORT_K,
    NARROW_PER_SM,
    NARROW_THREADS,
    SHALLOW_K,
    SKEWED_PER_SM,
    UNALIGNED_STEP,
    WEIGHTED_SUM_PER_SM,
    WEIGHTED_SUM_ROWS,
    Choice,
    Traits,
    pipeline,
)
from rooftile.parts.gemm.functions import Form
from rooftile.parts.gemm.hopper import cluster_tiles
from rooftile.parts.gemm.launches import MOST_GRID_ROWS, direct_lanes
from rooftile.parts.gemm.plans import fits_tma, has_skewed_rows, needs_copy, packed_major
from rooftile.parts.gemm.views import View, Work, round_up
from rooftile.settings.schemas import load_yaml
from rooftile.spec import Hardware, ceil_div

CONSTANTS_FILE = Path(__file__).with_name("cost.yaml")
# With fewer K tiles, a part of a split K spends longer filling its pipeline than multiplying.
LEAST_PART = 2
# Of blocks that split K, which bounds the workspace.
MOST_WAVES = 4
# At this length of K, half of Constants.drift is lost.
LONG_K_BYTES = 16384
LARGE_SIDE = 1024
# A block of skewed.cu is bound by its own instructions. For a K tile it takes this many microseconds, and
# more for each column. Two blocks on an SM take so much longer, and each column adds to the launch.
# These were fitted to twelve shapes on an H200, and hold on an H100.
SKEWED_K_TILE = 0.45
SKEWED_COLUMN = 0.0057
SKEWED_PAIR = 1.7
SKEWED_SETUP_COLUMN = 0.056
# The microseconds for which a request keeps a line of L2 that every block wants.
CROWDED_REQUEST = 0.0011
# In bytes a microsecond, which shallow.cu was measured to write.
SHALLOW_RATE = 3e6
# It takes this much longer if it loads A an element at a time, and then at least so many microseconds.
SHALLOW_BY_ELEMENTS = 1.35
SHALLOW_LEAST_BY_ELEMENTS = 6.5
# The microseconds that direct.cu takes more for each doubling of the lanes that share a sum.
DIRECT_LANES_TIME = 0.15
# What odd_rows.cu's own stores add to a tile. With a short K they add twice that, but a copy of the
# output then takes longer than predicted too, and this value chooses best between the two.
ODD_ROWS_TILE_TIME = 1.0
# An SM's microseconds for one step of a warp of unaligned.cu.
UNALIGNED_STEP_TIME = 0.18
# And for a tile of few_rows.cu with a short K, and for each of its rows.
SHORT_TILE_TIME = 0.066
SHORT_TILE_ROW_TIME = 0.004
# In both, the warps' sums then meet in shared memory. These four times are from an H200.
WARPS_MEETING = 0.6
# What the model needs of NumPy, for plain numbers. On one choice, that is ten times as quick.
_ON_NUMBERS = SimpleNamespace(
    ceil=math.ceil,
    log=math.log,
    maximum=lambda first, second: first if first > second else second,
    minimum=lambda first, second: first if first < second else second,
    where=lambda condition, first, second: first if condition else second,
)


@dataclass(frozen=True)
class Constants:
    """Times are in microseconds, and rates in bytes a microsecond.

    A fit passes each as a column of values, and gets a row of predictions for each.
    """

    launch: float  # a cold kernel that does nothing
    dram_rate: float
    multiply: float  # a cycle of the tensor cores
    row_load: float  # an SM's request for 128 bytes
    received_row: float  # those bytes' way into it, whoever asked for them
    received_across_lines: float  # what that costs more for a row that crosses 128-byte lines
    received_across_sectors: float  # or even 32-byte sectors
    load_drag: float  # what the power for that takes from the tensor cores
    multicast_drag: float  # and what waiting for the cluster's other blocks does, as a share
    k_tile: float  # the least time for a K tile: a barrier's and a wgmma's latency
    persistent_k_tile: float  # the same in the persistent kernel
    shared_k_tile: float  # and with multicast
    idle_refund: float  # the share of idle SMs' time that comes back as a higher clock
    tma_setup: float  # barriers, descriptors and the first load
    wave: float  # between a persistent block's tiles
    loop_code: float  # fetching the code for more than one tile
    cluster_launch: float  # beyond a plain launch
    store_rate: float  # of one SM
    block: float  # the barriers of an epilogue through shared memory
    shared_rate: float  # writing the accumulators there
    cluster_sum: float  # two cluster barriers
    cluster_rate: float  # reading the other blocks' accumulators
    next_kernel: float  # a further, dependent launch
    l2_rate: float
    sm_rate: float  # ordinary loads into one SM
    latency: float  # of a load from DRAM
    term: float  # one product in the direct kernel, for an SM
    mma_slowdown: float  # of mma.sync beside wgmma
    across_lines: float  # what a row costs more to load if it crosses 128-byte lines
    across_sectors: float  # or even 32-byte sectors
    dram_straddle: float  # the share of that which DRAM feels
    l2_straddle: float  # and that L2 does
    drift: float  # what such rows lose over a long K, as the blocks fall out of step
    shared_drift: float  # the same with multicast, which keeps a cluster in step
    shared_sum: float  # what a cluster that multicasts pays more to add up its parts of K
    l2_row: float  # 128 bytes out of L2, which serves all the SMs
    l2_merged: float  # the share of a GPC's repeated requests that reach it all the same
    odd_band: float  # the same where the two SMs of a TPC may have nothing in common
    paired_readers: float  # what DRAM loses when two neighbouring blocks read the same lines
    near_readers: float  # or a few more
    far_readers: float  # or blocks that are a band's height apart
    first_readers: float  # and what their first loads wait, for each factor of e in their count
    loaded_latency: float  # of a K tile from a busy DRAM, which the stages must cover
    shared_latency: float  # and with multicast, which waits for the cluster's slowest block
    stage: float  # initialising its barriers
    rounded_rate: float  # writing a finished 16-bit tile to shared memory
    column: float  # the epilogue's code for each of a tile's columns
    persistent_column: float  # the same in the persistent kernel
    row: float  # and what the consumers' start and end cost for each of a tile's rows
    persistent_row: float  # the same in the persistent kernel
    ramp: float  # DRAM's time for the bytes that an SM has in flight, as a share of the tail that it leaves
    plain_dram: float  # DRAM's time for ordinary loads, as a share of that for TMA's
    scatter: float  # what DRAM loses when a block reads its lines in short runs
    small_setup: float  # of the kernels with no TMA
    warp_sum: float  # in few_rows
    few_row: float  # and what each of its rows adds to a block's start and end
    block_turn: float  # from one of its blocks to the next
    part: float  # each further block that splits K
    epilogue_setup: float  # of the persistent kernel
    out_share: float  # of the output, what reaches DRAM before the kernel ends
    tail_overlap: float  # of a tail's start with the main part's end


@cache
def constants_of(label: str | None) -> Constants:
    """A GPU that was never fitted takes the file's first."""
    stored = load_yaml(CONSTANTS_FILE)
    values = stored.get(label, next(iter(stored.values())))
    return Constants(**{name: value for name, value in values.items() if name != "origin"})


class Sizes(NamedTuple):
    """All of a GEMM that its time depends on. `n` counts the accumulators' columns.

    `straddles` say whether A's and B's rows cross nothing (0), lines (1) or sectors (2).
    `copied_bytes` and `copies` are for packing the operands. With `skewed_a`, skewed.cu can read A in place.
    narrow.cu needs A to have `whole_vectors_along_m`.
    """

    traits: Traits
    batches: int
    m: int
    n: int
    k: int
    k_bytes: int
    out_size: int
    distinct: tuple[int, int]
    straddles: tuple[int, int]
    copied_bytes: int
    copies: int
    fits_tma: bool
    copies_a: bool = False
    skewed_a: bool = False
    whole_vectors_along_m: bool = False

    @classmethod
    def of(cls, work: Work) -> "Sizes":
        """M is rounded up as every tile rounds it, so that neighbouring shapes share one choice."""
        batches, m, n = work.out.shape
        views = (work.a, work.b)
        if m >= 8:
            m = round_up(m, 8 if m <= 256 else 16)
        n = 2 * round_up(n, 8) if work.interleaved else n
        copied = [needs_copy(work, view) for view in views]
        distinct = work.a.shape[0], 1 if work.interleaved else work.b.shape[0]

        def straddle(view: View, is_copied: bool) -> int:
            return 0 if is_copied else sum(view.pitch * view.size % step > 0 for step in (128, 32))

        straddles = straddle(work.a, copied[0]), straddle(work.b, copied[1])
        # A copy of such a B takes other variants than B itself.
        has_special_b = bool(work.pieces or work.values or work.constant_b)
        return cls(
            Traits(
                work.a.dtype,
                (packed_major(work, work.a), packed_major(work, work.b)),
                work.interleaved,
                work.fp32_accumulate,
                any(straddles),
                work.seam_step if work.pieces else 0,
                is_batch=batches > 1,
                any_layout=work.majors is None,
                is_rare=work.is_rare or (copied[1] and has_special_b),
                is_plain=Form.of(work).is_plain,
            ),
            batches,
            m,
            n,
            work.k,
            work.k * work.a.size,
            work.out.size,
            distinct,
            straddles,
            (copied[0] * distinct[0] * m + copied[1] * distinct[1] * n) * work.k * work.a.size,
            sum(copied),
            fits_tma(work.out),
            copied[0],
            has_skewed_rows(work.a),
            whole_vectors_along_m=work.a.major == "MN" and work.out.shape[1] % 8 == 0,
        )

    @property
    def needs_multicast(self) -> bool:
        """Without it, a large GEMM whose rows cross lines is at best as fast, and unforeseeably 20% slower."""
        # A batch has too few variants to insist on it.
        may_insist = self.traits.straddles and not self.traits.is_batch
        return may_insist and min(self.m, self.n, self.k_bytes // 4) >= LARGE_SIDE

    @property
    def out_bytes(self) -> int:
        return self.batches * self.m * self.n * self.out_size // (1 + self.traits.gated)

    @property
    def dram_bytes(self) -> int:
        return (
            self.distinct[0] * self.m + self.distinct[1] * self.n
        ) * self.k_bytes + self.out_bytes


class Table:
    """Choices of one kernel, as a column for each field."""

    def __init__(self, choices: Sequence[Choice], hardware: Hardware) -> None:
        self.kernel = choices[0].kernel
        self.choices = choices
        self.xp: Any = np
        self._rows: dict[int, Table] = {}
        columns: Array = np.array([choice[1:] for choice in choices], float).T
        self.tile_m, self.tile_n, self.group, self.slices = columns[:4]
        self.swapped, self.down, self.across, self.one_tile = columns[4:]
        self.rows: Array = np.where(self.swapped, self.tile_n, self.tile_m)
        self.columns: Array = np.where(self.swapped, self.tile_m, self.tile_n)
        # In cycles for a K tile. A narrow wgmma takes as long as it needs to read shared memory.
        self.cycles = self.tile_m / 16 * np.maximum(self.tile_n / 2, 16 + self.tile_n / 4)
        pipelines = [pipeline(each) if each.kernel == "split_k" else (4, 1) for each in choices]
        self.stages, self.per_sm = np.array(pipelines, float).T
        # The blocks that share each tile of the GEMM's A, and each of its B.
        self.a_sharers: Array = np.where(self.swapped, self.down, self.across)
        self.b_sharers: Array = np.where(self.swapped, self.across, self.down)
        self.cluster = self.group * self.down * self.across
        resident = zip(self.cluster, self.per_sm, strict=True)
        clusters = [max(1, hardware.resident_clusters(int(g), int(n))) for g, n in resident]
        self.room = self.cluster * clusters
        self.multicasts: Array = np.array([each.multicasts for each in choices])

    def row(self, index: int) -> "Table":
        """One of its choices, with a number in place of each column."""
        if index not in self._rows:
            row = copy(self)
            for name, column in vars(self).items():
                if isinstance(column, np.ndarray):
                    setattr(row, name, column[index].item())
            row.choices = [self.choices[index]]
            row.xp = _ON_NUMBERS
            self._rows[index] = row
        return self._rows[index]


def microseconds(table: Table, sizes: Sizes, hardware: Hardware, c: Constants) -> Array:
    """Infinite for a choice that cannot run the GEMM."""
    xp = table.xp
    if table.kernel == "direct":
        # The sum has the columns' shape.
        return 0 * table.group + c.launch + _direct(xp, sizes, hardware.sm_count, c)
    if not sizes.k:
        return table.group * math.inf
    time = (
        c.launch
        + packing_time(sizes, c)
        + _KERNELS[table.kernel](table, sizes, hardware.sm_count, c)
    )
    if sizes.needs_multicast and table.kernel != "mma":
        return xp.where(table.multicasts, time, math.inf)
    return time


def packing_time(sizes: Sizes, c: Constants) -> float:
    return sizes.copies * c.next_kernel + 2 * sizes.copied_bytes / c.dram_rate


def least_time(sizes: Sizes, hardware: Hardware, c: Constants) -> float:
    """No choice of split_k is predicted to take less."""
    cycles = sizes.batches * sizes.m * sizes.n / 32 * sizes.k_bytes / 128
    return c.launch + c.tma_setup + c.block + cycles * c.multiply / hardware.sm_count


def overlapped(first: Array, second: Array) -> Array:
    """Between the sum of two times and the larger of them: a kernel near both limits reaches neither."""
    # The 8-norm, by squares and roots, which on arrays are several times quicker than powers.
    first, second = first * first, second * second
    first, second = first * first, second * second
    return (((first * first + second * second) ** 0.5) ** 0.5) ** 0.5


def row_costs(sizes: Sizes, c: Constants) -> list[float]:
    costs = 1, 1 + c.across_lines, 1 + c.across_sectors
    return [costs[sizes.straddles[0]], costs[sizes.straddles[1]]]


def received_rows(rows: Array, columns: Array, sizes: Sizes, c: Constants) -> Array:
    """In whole lines. A row that crosses a line comes in two parts, with multicast too."""
    costs = 1, 1 + c.received_across_lines, 1 + c.received_across_sectors
    return rows * costs[sizes.straddles[0]] + columns * costs[sizes.straddles[1]]


def dram_time(sizes: Sizes, c: Constants) -> float:
    straddling = row_costs(sizes, c)[sizes.n > sizes.m] - 1
    moved = sizes.dram_bytes - (1 - c.out_share) * sizes.out_bytes
    return moved / c.dram_rate * (1 + c.dram_straddle * straddling)


def _direct(xp: Any, sizes: Sizes, sms: int, c: Constants) -> Array:
    outputs = sizes.batches * sizes.m * sizes.n
    # A thread has four terms' loads in flight, and about eight terms' worth of other work.
    lanes = direct_lanes(outputs, sizes.k, sms)
    waits = ceil_div(sizes.k, 4 * lanes) * c.latency + math.log2(lanes) * DIRECT_LANES_TIME
    adding = outputs * (sizes.k + 8) * c.term / sms
    return c.small_setup + xp.maximum(waits + adding, sizes.dram_bytes / c.dram_rate)


def _few_rows(table: Table, sizes: Sizes, sms: int, c: Constants) -> Array:
    time_of = _few_short_rows if sizes.k <= FEW_ROWS_SHORT_K else _few_long_rows
    fits = sizes.k % 8 == 0 and sizes.batches <= MOST_GRID_ROWS
    return table.xp.where((sizes.m <= table.tile_m) & fits, time_of(table, sizes, sms, c), math.inf)


def _few_short_rows(table: Table, sizes: Sizes, sms: int, c: Constants) -> Array:
    tiles = sizes.batches * table.xp.ceil(sizes.n / table.tile_n)
    own = tiles / sms * (SHORT_TILE_TIME + sizes.m * SHORT_TILE_ROW_TIME)
    dram = sizes.dram_bytes / c.dram_rate
    return c.small_setup + c.latency + WARPS_MEETING + overlapped(own, dram)


def _few_long_rows(table: Table, sizes: Sizes, sms: int, c: Constants) -> Array:
    xp = table.xp
    blocks = sizes.batches * ceil_div(sizes.n, 16)
    row_cost = row_costs(sizes, c)[1]
    # Registers let an SM hold 28 warps, or 16 of those for sixteen rows.
    resident: Array = xp.where(table.tile_m > 8, 16, 28) // table.group
    rounds = xp.maximum(1, blocks / (resident * sms))
    waits = rounds * xp.ceil(sizes.k / (128 * table.group)) * c.latency
    loading = ceil_div(blocks, sms) * (16 * row_cost + sizes.m) * sizes.k_bytes / c.sm_rate
    dram = sizes.dram_bytes / c.dram_rate * (c.plain_dram + c.scatter * row_cost**2 / table.group)
    time = c.small_setup + overlapped(overlapped(waits, loading), dram)
    # With few blocks on an SM, nothing hides each one's start and end.
    time += (xp.ceil(rounds) * c.block_turn + table.group * c.warp_sum) / resident
    return time + xp.ceil(rounds) * sizes.m * c.few_row


def _copy_of_a(sizes: Sizes, c: Constants) -> float:
    """Every kernel is charged for it, so one that reads A in place takes it off."""
    if not sizes.copies_a:
        return 0
    copied_bytes = sizes.distinct[0] * sizes.m * sizes.k_bytes
    return c.next_kernel + 2 * copied_bytes / c.dram_rate


def _skewed(table: Table, sizes: Sizes, sms: int, c: Constants) -> Array:
    xp = table.xp
    blocks = sizes.batches * xp.ceil(sizes.m / table.tile_m) * xp.ceil(sizes.n / table.tile_n)
    turns = xp.ceil(blocks / sms)
    waves = xp.ceil(turns / SKEWED_PER_SM)
    alone = ceil_div(sizes.k_bytes, 128) * (SKEWED_K_TILE + table.tile_n * SKEWED_COLUMN)
    pairs, lone_blocks = divmod(turns, SKEWED_PER_SM)
    own = alone * (pairs * SKEWED_PAIR + lone_blocks)
    time = overlapped(own, sizes.dram_bytes / c.dram_rate)
    time += c.small_setup + table.tile_n * SKEWED_SETUP_COLUMN + waves * (c.latency + c.block)
    return xp.where(sizes.skewed_a & (blocks < 2**31), time - _copy_of_a(sizes, c), math.inf)


def _weighted_sum(table: Table, sizes: Sizes, sms: int, c: Constants) -> Array:
    xp = table.xp
    turns = xp.ceil(sizes.batches * sizes.m * xp.ceil(sizes.n / table.tile_n) / sms)
    waits = xp.ceil(turns / WEIGHTED_SUM_PER_SM) * ceil_div(sizes.k, WEIGHTED_SUM_ROWS) * c.latency
    loading = turns * table.tile_n * sizes.k_bytes / c.sm_rate
    time = c.small_setup + overlapped(overlapped(waits, loading), sizes.dram_bytes / c.dram_rate)
    # A ragged last vector could lie past the end of B.
    fits = sizes.m <= FEW_ROWS[0] and sizes.n % 8 == 0 and sizes.batches <= MOST_GRID_ROWS
    return xp.where(fits, time - _copy_of_a(sizes, c), math.inf)


def _shallow(table: Table, sizes: Sizes, _sms: int, c: Constants) -> Array:
    xp = table.xp
    tiles = sizes.batches * xp.ceil(sizes.m / table.tile_m) * xp.ceil(sizes.n / table.tile_n)
    has_vectors = sizes.traits.majors[0] == "K" and sizes.k % 8 == 0
    time = c.small_setup + c.latency + sizes.dram_bytes / SHALLOW_RATE
    if not has_vectors:
        time = xp.maximum(time * SHALLOW_BY_ELEMENTS, SHALLOW_LEAST_BY_ELEMENTS)
    fits = sizes.k <= SHALLOW_K and sizes.fits_tma
    return xp.where(fits & (tiles < 2**31), time - packing_time(sizes, c), math.inf)


def _unaligned(table: Table, sizes: Sizes, sms: int, c: Constants) -> Array:
    xp = table.xp
    tiles = sizes.batches * xp.ceil(sizes.m / table.tile_m) * xp.ceil(sizes.n / table.tile_n)
    steps = xp.ceil(tiles / sms) * ceil_div(sizes.k, UNALIGNED_STEP)
    time = c.small_setup + c.latency + WARPS_MEETING + steps * UNALIGNED_STEP_TIME
    return xp.where((sizes.copies > 0) & (tiles < 2**31), time - packing_time(sizes, c), math.inf)


def _narrow(table: Table, sizes: Sizes, sms: int, c: Constants) -> Array:
    xp = table.xp
    tiles = sizes.batches * xp.ceil(sizes.m / table.tile_m) * xp.ceil(sizes.n / table.tile_n)
    waves = xp.ceil(tiles * 32 / (sms * NARROW_PER_SM * NARROW_THREADS))
    waits = waves * xp.ceil(sizes.k * table.tile_n / NARROW_B_IN_FLIGHT) * c.latency
    time = c.small_setup + c.latency + overlapped(waits, sizes.dram_bytes / c.dram_rate)
    fits = sizes.whole_vectors_along_m and sizes.fits_tma and sizes.k <= NARROW_K
    # Each column of tiles reads A again, which is cheap only beside the writing of a short K's output.
    widest = NARROW_N_OF_SHORT_K if sizes.k <= SHALLOW_K else table.tile_n
    return xp.where(fits & (sizes.n <= widest) & (tiles < 2**31), time, math.inf)


def k_tile_time(table: Table, asked: Array, received: Array, c: Constants) -> tuple[Array, Array]:
    """A K tile's time, and the tensor cores' part of it. A block asks for and receives so many rows."""
    xp = table.xp
    multiply = table.cycles * c.multiply * (c.mma_slowdown if table.kernel == "mma" else 1)
    multiply = multiply * (1 + table.multicasts * c.multicast_drag)
    alone = c.persistent_k_tile if table.kernel == "persistent" else c.k_tile
    least: Array = xp.where(table.multicasts, c.shared_k_tile, alone)
    latency: Array = xp.where(table.multicasts, c.shared_latency, c.loaded_latency)
    least = xp.maximum(least, latency / (table.stages - 1))
    loading = xp.maximum(asked * c.row_load, received * c.received_row)
    return overlapped(xp.maximum(loading, multiply + received * c.load_drag), least), multiply


def _crowding(table: Table, sizes: Sizes, sharers: tuple[Array, Array]) -> Array:
    """A narrow operand that lies along M or N has several stored rows in a line, and each is a request for it."""
    xp = table.xp
    a_major, b_major = sizes.traits.majors
    a_sharers, b_sharers = sharers
    if sizes.m < sizes.n:
        major = a_major
        readers = xp.ceil(sizes.n / table.columns) / a_sharers
    else:
        major = b_major
        readers = xp.ceil(sizes.m / table.rows) / b_sharers
    narrow_side = min(sizes.m, sizes.n)
    if major == "K" or narrow_side >= 64:
        return 0 * table.group
    parts = table.slices if table.kernel == "persistent" else table.group * table.slices
    rows_a_line = 64 / round_up(narrow_side, 8)
    k_tiles = ceil_div(sizes.k_bytes, 128) / parts
    return readers * k_tiles * rows_a_line * CROWDED_REQUEST


def _mainloop(
    table: Table,
    sizes: Sizes,
    c: Constants,
    sharers: tuple[Array, Array],
    unmerged: Array,
    busiest: Array,
    total: Array,
    sms: int,
) -> Array:
    """`busiest` is the most K tiles of an SM, and `total` those of all. No row past an edge is loaded.

    `sharers` are the blocks that one request for A or B serves, and `unmerged` the share that reaches L2.
    """
    xp = table.xp
    of_a, of_b = row_costs(sizes, c)
    rows = xp.minimum(table.rows, sizes.m)
    columns = xp.minimum(table.columns, sizes.n)
    asked = rows * of_a / sharers[0] + columns * of_b / sharers[1]
    each, multiply = k_tile_time(table, asked, received_rows(rows, columns, sizes, c), c)
    # Idle SMs leave power, and so clock, to the busy ones. Loads gain nothing from that.
    busy = xp.minimum(1, total / (sms * busiest))
    own = each * busiest * (1 - c.idle_refund * multiply / each * busy * (1 - busy))
    if sizes.traits.straddles:
        length = sizes.k_bytes / (sizes.k_bytes + LONG_K_BYTES) / table.slices
        own = own * (1 + length * xp.where(table.multicasts, c.shared_drift, c.drift))
    whole_lines = rows / sharers[0] + columns / sharers[1]
    from_l2 = total * (whole_lines + (asked - whole_lines) * c.l2_straddle) * c.l2_row * unmerged
    from_l2 = xp.maximum(from_l2, _crowding(table, sizes, sharers))
    # The blocks that read each line of the larger operand. Tiles are numbered along wgmma's M first.
    is_wide = sizes.n > sizes.m
    readers = xp.ceil(sizes.m / table.rows if is_wide else sizes.n / table.columns)
    readers = xp.maximum(1, readers / sharers[is_wide])
    is_far = (table.swapped == is_wide) & (readers > BAND_ROWS)
    loss: Array = xp.where(readers > 2, c.near_readers, c.paired_readers)
    loss = xp.where(is_far, c.far_readers, loss)
    dram = dram_time(sizes, c) * (1 + loss * (1 - 1 / readers))
    first = c.first_readers * xp.log(xp.minimum(readers, GPC_BLOCKS / 2))
    return first + overlapped(overlapped(own, from_l2), dram)


def _unmerged(table: Table, down: Array, across: Array, band_rows: int, c: Constants) -> Array:
    """The share of a GPC's requests that reach L2. `down` and `across` count tiles along wgmma's M and N.

    Clusters go to the GPCs in turn, so theirs all do.
    """
    xp = table.xp
    tall = xp.minimum(down, xp.maximum(band_rows, GPC_BLOCKS / across))
    wide = xp.minimum(across, GPC_BLOCKS / tall)
    distinct = (table.tile_m / wide + table.tile_n / tall) / (table.tile_m + table.tile_n)
    leak: Array = xp.where((down < 2 * band_rows) & (down % 2 == 1), c.odd_band, c.l2_merged)
    return xp.where(table.cluster > 1, 1, distinct + (1 - distinct) * leak)


def stored_bytes(table: Table, sizes: Sizes) -> Array:
    xp = table.xp
    elements = xp.minimum(table.rows, sizes.m) * xp.minimum(table.columns, sizes.n)
    return elements * xp.where(table.slices > 1, 4, sizes.out_size / (1 + sizes.traits.gated))


def _persistent(table: Table, sizes: Sizes, sms: int, c: Constants) -> Array:
    xp = table.xp
    tiles = sizes.batches * cluster_tiles(sizes.m, sizes.n, table.tile_m, table.tile_n, table.group)
    waves = xp.ceil(tiles / (sms // table.group))
    k_tiles = ceil_div(sizes.k_bytes, 128)
    # An odd row of tiles shares nothing, and in a few waves nothing makes up for its slowness.
    down = xp.ceil(sizes.m / table.tile_m)
    sharers = table.group / (1 + (table.group - 1) * (down % 2) * xp.maximum(1 / waves, 1 / down))
    total = tiles * table.group * k_tiles
    unmerged = _unmerged(table, down, xp.ceil(sizes.n / table.tile_n), GPC_BLOCKS, c)
    mainloop = _mainloop(table, sizes, c, (1, sharers), unmerged, waves * k_tiles, total, sms)
    store = stored_bytes(table, sizes) / c.store_rate
    time = overlapped(mainloop, (waves - 1) * store) + store + (waves - 1) * c.wave
    time += persistent_setup(table, sizes, c)
    return xp.where(table.one_tile * waves > 1, math.inf, time)


def _odd_rows(table: Table, sizes: Sizes, sms: int, c: Constants) -> Array:
    xp = table.xp
    tiles = sizes.batches * cluster_tiles(sizes.m, sizes.n, table.tile_m, table.tile_n, 1)
    time = _persistent(table, sizes._replace(fits_tma=True), sms, c)
    time = time + xp.ceil(tiles / sms) * ODD_ROWS_TILE_TIME
    return xp.where(sizes.fits_tma, math.inf, time)


def persistent_setup(table: Table, sizes: Sizes, c: Constants) -> Array:
    """What the persistent kernel pays once, however many tiles there are."""
    time = c.tma_setup + c.epilogue_setup + (1 - table.one_tile) * c.loop_code
    time += (table.group > 1) * c.cluster_launch
    time += table.tile_m * c.persistent_row + table.tile_n * c.persistent_column
    if not sizes.fits_tma:
        time += c.next_kernel + 2 * sizes.out_bytes / c.dram_rate
    return time


def block_setup(table: Table, c: Constants) -> Array:
    """The same for a kernel with one tile a block."""
    time = c.tma_setup + (table.cluster > 1) * c.cluster_launch + table.stages * c.stage
    time += table.tile_m * c.row + table.tile_n * c.column
    return time + (table.slices > 1) * (c.next_kernel + table.slices / 8 * c.latency)


def block_epilogue(table: Table, sizes: Sizes, stored: Array, c: Constants) -> Array:
    """What each wave of such a kernel pays. A block stores `stored` bytes."""
    accumulators = 4 * table.rows * table.columns
    is_narrow = sizes.out_size == 2 and not sizes.traits.gated
    is_rounded = (table.group * table.slices == 1) & is_narrow
    time = c.block + accumulators / table.xp.where(is_rounded, c.rounded_rate, c.shared_rate)
    time += stored / table.group / c.store_rate
    summing = c.cluster_sum + accumulators / c.cluster_rate + table.group * c.part
    summing += table.multicasts * c.shared_sum
    return time + (table.group > 1) * summing


def _one_tile_a_block(table: Table, sizes: Sizes, sms: int, c: Constants) -> Array:
    xp = table.xp
    sides = xp.ceil(sizes.m / table.rows), xp.ceil(sizes.n / table.columns)
    down, across = xp.where(table.swapped, sides[::-1], sides)
    # A cluster is launched whole, even past an edge.
    tiles = sizes.batches * xp.ceil(down / table.down) * xp.ceil(across / table.across)
    parts = table.group * table.slices
    k_tiles = ceil_div(sizes.k_bytes, 128)
    blocks = tiles * table.cluster * table.slices
    own_k_tiles = xp.ceil(k_tiles / parts)
    waves = xp.ceil(blocks / table.room)
    turns = xp.ceil(blocks * table.per_sm / table.room)
    mainloop = _mainloop(
        table,
        sizes,
        c,
        (table.a_sharers, table.b_sharers),
        _unmerged(table, down, across, BAND_ROWS, c),
        turns * own_k_tiles,
        blocks * k_tiles / parts,
        sms,
    )
    stored = stored_bytes(table, sizes)
    time = block_setup(table, c) + mainloop + waves * block_epilogue(table, sizes, stored, c)
    time += (waves - 1) * c.tma_setup / table.per_sm
    # The first K tile comes no sooner than DRAM has served a share of all that was asked for.
    in_flight = xp.minimum(1, table.stages / own_k_tiles) / waves
    time += c.ramp * in_flight * sizes.dram_bytes / c.dram_rate
    time += (table.slices > 1) * blocks * stored / c.l2_rate
    fits = (parts == 1) | ((parts * LEAST_PART <= k_tiles) & (blocks <= MOST_WAVES * sms))
    if table.kernel == "split_k":
        # A wave of a larger GEMM would share little in L2.
        fits &= (blocks <= MOST_WAVES * sms) | (xp.minimum(down, across) <= GPC_BLOCKS)
        fits &= (table.down <= down) & (table.across <= across) & (blocks < 2**31)
        fits &= sizes.batches * table.slices <= MOST_GRID_ROWS
    return xp.where(fits, time, math.inf)


_KERNELS = {
    "few_rows": _few_rows,
    "narrow": _narrow,
    "odd_rows": _odd_rows,
    "persistent": _persistent,
    "shallow": _shallow,
    "skewed": _skewed,
    "unaligned": _unaligned,
    "weighted_sum": _weighted_sum,
    "split_k": _one_tile_a_block,
    "mma": _one_tile_a_block,
}
