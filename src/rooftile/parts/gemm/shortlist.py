"""Orders some hundreds of choices by a rough time, so that the cost model need predict only a few.

It keeps the model's terms that depend on the count of blocks and of K tiles, and nothing else of the shape.
Most of the others add time, so the rough time is seldom more than the model's.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from rooftile.formats import Array
from rooftile.parts.gemm import cost
from rooftile.parts.gemm.cost import Constants, Sizes, Table
from rooftile.spec import Hardware, ceil_div
from rooftile.spec.variants import power_of_two


def _columns(table: Table, like: Sizes, sms: int, c: Constants) -> dict[str, Array]:
    rows = np.minimum(table.rows, like.m)
    of_a, of_b = cost.row_costs(like, c)
    stored = cost.stored_bytes(table, like)
    if table.kernel == "persistent":
        asked = rows * of_a + table.columns * of_b / table.group
        parts = table.slices
        setup = cost.persistent_setup(table, like._replace(fits_tma=True), c) - c.wave
        if not like.fits_tma:
            setup += c.next_kernel
        each_wave = c.wave + 0 * table.group
        most_blocks = np.where(table.one_tile, table.room, np.inf)
    else:
        asked = rows * of_a / table.a_sharers + table.columns * of_b / table.b_sharers
        parts = table.group * table.slices
        restart = c.tma_setup / table.per_sm
        setup = cost.block_setup(table, c) - restart
        each_wave = cost.block_epilogue(table, like, stored, c) + restart
        most_blocks = np.where(parts > 1, cost.MOST_WAVES * sms, np.inf)
    if like.needs_multicast and table.kernel != "mma":
        most_blocks = np.where(table.multicasts, most_blocks, 0)
    received = cost.received_rows(rows, table.columns, like, c)
    k_tile, _ = cost.k_tile_time(table, asked, received, c)
    return {
        "rows": table.rows * table.b_sharers,
        "columns": table.columns * table.a_sharers,
        "blocks": parts * table.down * table.across,
        "parts": parts,
        "room": table.room,
        "room_alone": table.room / table.per_sm,
        "k_tile": k_tile,
        "setup": setup,
        "each_wave": each_wave,
        "each_block": (table.slices > 1) * stored / c.l2_rate,
        "most_blocks": most_blocks,
        "least_k_tiles": np.where(parts > 1, parts * cost.LEAST_PART, 0),
    }


class Shortlist:
    """For the sizes that have the same `likeness`, which `like` is."""

    def __init__(
        self, tables: Sequence[Table], like: Sizes, hardware: Hardware, c: Constants
    ) -> None:
        each = [_columns(table, like, hardware.sm_count, c) for table in tables]
        self._of = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        self._places = [(table, index) for table in tables for index in range(len(table.choices))]

    def in_order(self, sizes: Sizes, c: Constants) -> Iterator[tuple[float, Table]]:
        """Each choice as a row of its table, after its rough time, the least first."""
        of = self._of
        k_tiles = float(ceil_div(sizes.k_bytes, 128))
        blocks = np.ceil(float(sizes.m) / of["rows"]) * np.ceil(float(sizes.n) / of["columns"])
        blocks *= of["blocks"] if sizes.batches == 1 else of["blocks"] * sizes.batches
        own = np.ceil(blocks / of["room_alone"]) * np.ceil(k_tiles / of["parts"]) * of["k_tile"]
        times = cost.overlapped(own, cost.dram_time(sizes, c))
        times += of["setup"] + np.ceil(blocks / of["room"]) * of["each_wave"]
        times += blocks * of["each_block"]
        times[(blocks > of["most_blocks"]) | (k_tiles < of["least_k_tiles"])] = np.inf
        shared = c.launch + cost.packing_time(sizes, c)
        while (time := times.item(at := times.argmin())) < np.inf:
            times[at] = np.inf
            table, index = self._places[at]
            yield shared + time, table.row(index)


def likeness(sizes: Sizes) -> Sizes:
    """The same traits, in one of a few shapes. Only an M that is less than a tile matters to a shortlist."""
    side = cost.LARGE_SIDE
    m = side if sizes.needs_multicast else min(256, power_of_two(sizes.m))
    return Sizes(
        sizes.traits,
        batches=1,
        m=m,
        n=side,
        k=side,
        k_bytes=4 * side,
        out_size=sizes.out_size,
        distinct=(1, 1),
        straddles=sizes.straddles,
        copied_bytes=0,
        copies=0,
        fits_tma=sizes.fits_tma,
    )
