"""Chooses the FP32 GEMM's tile and its slices of K, by an estimate of their cycles."""

from collections.abc import Iterator
from typing import NamedTuple

from rooftile.spec import ceil_div
from rooftile.spec.symbols import cached_choice

TILE_M = 128
TILE_K = 64
# By a tile's width. The widest is the time of its 48 wgmmas; the others wait for L2 and the splitting.
K_TILE_CYCLES = {128: 3072, 64: 1750, 32: 1250}
# To fill the pipeline, and for each tile's stores.
OPENING_CYCLES = 3000
TILE_CYCLES = 700
# The kernel that adds the slices.
FINISH_CYCLES = 3500
SLICE_BYTES_PER_CYCLE = 2000
MOST_SLICES = 128
# Without tiles a thread waits for each run of K, and an SM's loads serve this many products a cycle.
FP64_CYCLES_PER_K = 100
FP64_PRODUCTS_PER_CYCLE = 2


class Choice(NamedTuple):
    """If it is `exchanged`, B's lines are the tiles' rows.

    A `tile_n` of 0 uses no tiles: it takes few_rows.cu if it `has_few_rows`, and else computes each result in FP64.
    """

    tile_n: int
    slices: int = 1
    exchanged: bool = False
    has_few_rows: bool = False


def tile_count(batches: int, m: int, n: int, tile_n: int) -> int:
    return batches * ceil_div(m, TILE_M) * ceil_div(n, tile_n)


def _slice_counts(k_tiles: int, tiles: int, sm_count: int) -> set[int]:
    """Those that fill one to four waves, and leave no slice empty."""
    wanted = (min(MOST_SLICES, max(1, waves * sm_count // tiles)) for waves in range(5))
    return {ceil_div(k_tiles, ceil_div(k_tiles, count)) for count in wanted}


def _estimates(batches: int, m: int, n: int, k: int, sm_count: int) -> Iterator[tuple[int, Choice]]:
    results = batches * m * n
    yield k * FP64_CYCLES_PER_K + results * k // (sm_count * FP64_PRODUCTS_PER_CYCLE), Choice(0)
    k_tiles = ceil_div(k, TILE_K)
    for exchanged, (rows, columns) in ((False, (m, n)), (True, (n, m))):
        for tile_n, k_tile_cycles in K_TILE_CYCLES.items():
            tiles = tile_count(batches, rows, columns, tile_n)
            for slices in sorted(_slice_counts(k_tiles, tiles, sm_count)):
                job_cycles = ceil_div(k_tiles, slices) * k_tile_cycles + TILE_CYCLES
                cycles = OPENING_CYCLES + ceil_div(tiles * slices, sm_count) * job_cycles
                if slices > 1:
                    cycles += FINISH_CYCLES + 8 * slices * results // SLICE_BYTES_PER_CYCLE
                yield cycles, Choice(tile_n, slices, exchanged)


@cached_choice(4096)
def choose(batches: int, m: int, n: int, k: int, sm_count: int) -> Choice:
    """Of equal estimates the first wins, which stores along the output's rows."""
    if not k:
        return Choice(0)
    _, choice = min(_estimates(batches, m, n, k, sm_count), key=lambda estimate: estimate[0])
    return choice
