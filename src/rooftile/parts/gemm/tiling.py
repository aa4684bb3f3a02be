"""The tiles that the convolution and the grouped GEMMs choose among, with a simple model of their time."""

from typing import NamedTuple

from rooftile.parts.gemm.hopper import MOST_SHARED_BYTES, GemmConfig, cluster_tiles
from rooftile.spec import Hardware, ceil_div

MOST_STAGES = 12
# In clocks of an SM: loading a line of a K tile while all SMs do, and a tile's cost beside its mainloop.
LINE_CLOCKS = 2.45
TILE_CLOCKS = 1000
STRADDLING = 1.35


class Tiling(NamedTuple):
    tile_m: int
    tile_n: int
    cluster: int = 1

    def tiles(self, m: int, n: int) -> int:
        """Of a whole cluster."""
        tiles: int = cluster_tiles(m, n, *self)
        return tiles

    def clocks(
        self, tiles: int, k_tiles: int, hardware: Hardware, *, straddles: bool = False
    ) -> float:
        """A K tile takes as long as the tensor cores or its loads do.

        L2 serves neighbouring SMs' loads of a line together. Multicast adds to that only where each row
        `straddles` two lines.
        """
        loads = LINE_CLOCKS * (
            STRADDLING * (self.tile_m + self.tile_n / self.cluster)
            if straddles
            else self.tile_m + self.tile_n
        )
        waves = ceil_div(tiles, hardware.sm_count // self.cluster)
        return waves * (k_tiles * max(self.tile_m * self.tile_n / 32, loads) + TILE_CLOCKS)

    def config(
        self,
        dtype: str,
        out_dtype: str,
        *,
        b_major: str = "K",
        gated: bool = False,
        spare_bytes: int = 0,
    ) -> GemmConfig:
        config = GemmConfig(
            dtype,
            out_dtype,
            self.tile_m,
            self.tile_n,
            self.cluster,
            b_major=b_major,
            batched=True,
            gated=gated,
            dependent=True,
            staggered=self.tile_m == 128,
            budget_bytes=MOST_SHARED_BYTES,
            most_stages=MOST_STAGES,
            spare_bytes=spare_bytes,
        )
        # Two boxes can wait in the staging buffers, which leaves registers for finding a tile.
        return config.holding_boxes(elsewhere=2)


# The largest first, so that it wins a tie.
TILINGS = [
    Tiling(tile_m, tile_n, cluster)
    for tile_m, clusters in ((128, (1, 2)), (64, (1,)))
    for tile_n in (256, 192, 128, 64)
    for cluster in clusters
]
