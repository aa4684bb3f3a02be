"""The host's side of the Hopper mainloop, for every kernel that is built on it."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from rooftile.formats import Array, storage
from rooftile.spec import Function, Launch, Struct, ceil_div
from rooftile.spec.variants import variant

# All that a Hopper block may have, and the same less a KiB that static variables could need.
MOST_SHARED_BYTES = 227 * 1024
SHARED_BYTES = 226 * 1024
# A row of a K tile, and of a box of C.
LINE_BYTES = 128
# A stage's full and empty barriers.
BARRIER_BYTES = 16
# C leaves in boxes of this many rows, through two staging buffers for each consumer warp.
BOX_ROWS = 16
# The elements along M or N of an MN-major operand's box.
PANEL = 64
# As in rooftile/element.cuh.
GATE_GROUP = 8
# Boxes of a finished tile that fit in registers beside the next tile's accumulators.
HELD_BOXES = 5
# The height of the bands in which tiles are taken: one wave is then about square.
BAND_ROWS = 2048
# The kernels round each dimension up to whole tiles and bands, in 32 bits.
LONGEST = 2**31 - 4096
OPCODES = {
    "f16": "HGMMA.64x{}x16.F32",
    "bf16": "HGMMA.64x{}x16.F32.BF16",
    "e4m3": "QGMMA.64x{}x32.F32.E4M3.E4M3",
    "tf32": "HGMMA.64x{}x8.F32.TF32",
    "s8": "IGMMA.64x{}x32.S8.S8",
}


def cluster_tiles(m: int, n: int, tile_m: Array, tile_n: Array, cluster: Array) -> Array:
    """As BandOrder counts them. The last three are numbers, or arrays of them."""
    down, spare = divmod(ceil_div(m, tile_m), cluster)
    across = ceil_div(n, tile_n)
    return down * across + spare * ceil_div(across, 2)


def fewest_clusters(tiles: int, room: int) -> int:
    """The fewest clusters that need no extra wave: idle SMs leave power to the busy ones."""
    waves = ceil_div(tiles, room)
    return ceil_div(tiles, waves)


class GemmConfig(NamedTuple):
    """As in rooftile/gemm_config.cuh, which says what each field does.

    There are as many stages as fit in `budget_bytes`, up to `most_stages`. The last `spare_bytes` of
    shared memory are the kernel's own.
    """

    dtype: str
    out_dtype: str
    tile_m: int
    tile_n: int
    cluster: int = 1
    a_major: str = "K"
    b_major: str = "K"
    batched: bool = False
    fp32_accumulate: bool = False
    split_k: bool = False
    gated: bool = False
    dependent: bool = False
    one_tile: bool = False
    staggered: bool = False
    split_stagger: int = 0
    held_boxes: int = 1
    packed_a_bytes: int = 0
    constant: str = "NEITHER"
    gate_group: int = GATE_GROUP
    budget_bytes: int = SHARED_BYTES
    most_stages: int | None = None
    spare_bytes: int = 0

    @property
    def tile_k(self) -> int:
        return LINE_BYTES // storage(self.dtype).itemsize

    @property
    def threads(self) -> int:
        """A producer warpgroup, and a consumer for each 64 rows."""
        return 128 * (1 + self.tile_m // 64)

    @property
    def band_rows(self) -> int:
        """For BandOrder."""
        return BAND_ROWS // (self.tile_m * self.cluster)

    @property
    def _stage_bytes(self) -> int:
        a_bytes = self.packed_a_bytes or self.tile_m * LINE_BYTES
        return a_bytes + self.tile_n * LINE_BYTES + BARRIER_BYTES

    @property
    def _fixed_bytes(self) -> int:
        staging_bytes = 0 if self.split_k else 2 * self.tile_m * LINE_BYTES
        return staging_bytes + self.spare_bytes

    @property
    def stages(self) -> int:
        fitting = (self.budget_bytes - self._fixed_bytes) // self._stage_bytes
        return min(fitting, self.most_stages or fitting)

    @property
    def shared_bytes(self) -> int:
        return self.stages * self._stage_bytes + self._fixed_bytes

    def _box(self, major: str, extent: int, sharers: int) -> tuple[int, int]:
        if major == "K":
            return extent // sharers, self.tile_k
        # Blocks take whole panels if those divide evenly, or else halves of each.
        in_halves = extent // PANEL % sharers
        return self.tile_k // 2 if in_halves else self.tile_k, PANEL

    @property
    def a_box(self) -> tuple[int, int]:
        """For A's tensor map, in rows and columns as it is stored."""
        return self._box(self.a_major, self.tile_m, 1)

    @property
    def b_box(self) -> tuple[int, int]:
        """The blocks of a cluster each load a part of B's tile, and multicast it."""
        return self._box(self.b_major, self.tile_n, self.cluster)

    @property
    def c_box(self) -> tuple[int, int]:
        return BOX_ROWS, LINE_BYTES // storage(self.out_dtype).itemsize

    @property
    def boxes(self) -> int:
        """Across a tile of C."""
        width = self.tile_n // 2 if self.gated else self.tile_n
        return ceil_div(width, self.c_box[1])

    def holding_boxes(self, elsewhere: int | None = None) -> "GemmConfig":
        """With all the boxes that registers can hold, or all but so many that wait `elsewhere`."""
        if elsewhere is None:
            return self._replace(held_boxes=min(HELD_BOXES, self.boxes))
        return self._replace(held_boxes=max(1, self.boxes - elsewhere))

    def tiles(self, m: int, n: int) -> int:
        """Of a whole cluster."""
        tiles: int = cluster_tiles(m, n, self.tile_m, self.tile_n, self.cluster)
        return tiles

    def function(
        self, symbol: str, source: Path, opcode: str = "", /, **defines: int | str
    ) -> Function:
        """Of a source that includes rooftile/gemm_variant.cuh. `defines` are its own macros."""
        opcode = opcode or OPCODES[self.dtype].format(self.tile_n)
        return variant(symbol, source, opcode, ("sm_90a",), **_defines(self), **defines)

    def launch(self, function: Function, clusters: int, params: Struct) -> Launch:
        grid = (clusters * self.cluster,)
        return Launch(
            function, grid, (self.threads,), (params,), self.shared_bytes, dependent=self.dependent
        )


@cache
def _defines(config: GemmConfig) -> dict[str, int | str]:
    return {
        "INPUT": config.dtype.upper(),
        "OUTPUT": config.out_dtype.upper(),
        "TILE_M": config.tile_m,
        "TILE_N": config.tile_n,
        "STAGES": config.stages,
        "SHARED_BYTES": config.shared_bytes,
        "CLUSTER": config.cluster,
        "A_MAJOR": config.a_major,
        "B_MAJOR": config.b_major,
        "BATCHED": int(config.batched),
        "FP32_ACCUMULATE": int(config.fp32_accumulate),
        "SPLIT_K": int(config.split_k),
        "GATED_TILES": int(config.gated),
        "DEPENDENT": int(config.dependent),
        "ONE_TILE": int(config.one_tile),
        "STAGGERED": int(config.staggered),
        "SPLIT_STAGGER": config.split_stagger,
        "HELD_BOXES": config.held_boxes,
        "PACKED_A_BYTES": config.packed_a_bytes,
        "CONSTANT": config.constant,
        "TILE_GATE_GROUP": config.gate_group,
    }
