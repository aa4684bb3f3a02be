"""The ways to run a GEMM: the variants that could be compiled, and the choices that each leaves to its launch."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rooftile.parts.gemm.hopper import BARRIER_BYTES, LINE_BYTES, SHARED_BYTES
from rooftile.spec import Hardware

# For the 16-bit types, whose GEMMs are the most run. Steps of 16 suit every type's wgmma.
FINE_WIDTHS = range(8, 257, 8)
WIDTHS = (8, 16, 24, *range(32, 257, 16))
# By the count of consumers: the registers that a thread has for accumulators, and the widest wgmma. ptxas holds
# that to the registers that a block starts with.
SUM_REGISTERS = {1: (192, 256), 2: (128, 256), 3: (128, 200), 4: (72, 136)}
# A larger cluster is not portable.
MOST_CLUSTER = 8
# Blocks that split K in a cluster.
PARTS = (1, 2, 3, 4, 5, 6, 8)
SLICES = (2, 3, 4, 6, 8, 12, 16, 32, 64, 128)
SLICED_WIDTHS = (16, 32, 64, 128, 192, 256)
# A few slices must fill the SMs closely, so they go with every width in steps of 16.
FEW_SLICES = range(2, 11)
# A tile with no larger a stage takes half of an SM, so that clusters find room and launches overlap.
# Unless it is swapped, little of a stage comes from DRAM, and it takes more stages to keep DRAM busy.
MOST_PAIRED_STAGE_BYTES = {True: 20 * 1024, False: 11 * 1024}
PAIRED_SHARED_BYTES = 112 * 1024
# A cluster's tiles along wgmma's M and N, which share operands by multicast; and the slices that go with those.
SHARES = ((2, 1), (1, 2), (2, 2), (4, 1), (1, 4))
SHARED_SLICES = (2, 3, 4)
# Each with the blocks of its cluster.
PERSISTENT_TILES = (
    *((128, width, cluster) for width in range(256, 127, -16) for cluster in (1, 2)),
    (128, 64, 1),
    (64, 64, 1),
)
# Blocks outside a cluster go to a GPC about 16 at a time, and it asks L2 once for a row that several of
# them load. So split_k numbers its tiles in bands that make those 16 a square.
GPC_BLOCKS = 16
BAND_ROWS = 4
FEW_ROWS = (8, 16)
FEW_ROWS_WARPS = (2, 4, 8, 16)
# The K that one of those warps takes at a time.
FEW_ROWS_STEP = 128
# Up to this K a block has so many warps, and takes several tiles.
FEW_ROWS_SHORT_K = 256
FEW_ROWS_SHORT_WARPS = 4
# Each tile's share for a warp, and its stages.
MMA_TILES = {
    (128, 256): (64, 64, 3),
    (128, 128): (64, 64, 3),
    (64, 128): (32, 32, 4),
    (64, 64): (32, 32, 4),
}
# skewed.cu's tiles, each with the stages that leave room for two blocks on an SM.
SKEWED_TILES = {(128, 64): 4, (128, 128): 3}
SKEWED_PER_SM = 2
# weighted_sum.cu's tile, the rows of B that a block has in flight, and the blocks that an SM holds.
WEIGHTED_SUM_TILE = (1, 64)
WEIGHTED_SUM_ROWS = 128
WEIGHTED_SUM_PER_SM = 5
# The tile of one of shallow.cu's warps, and its longest K.
SHALLOW_TILE = (64, 32)
SHALLOW_K = 32
ODD_ROWS_TILE = (128, 256)
# The tile of one of unaligned.cu's blocks, the K that a warp takes at a time, and a block's most warps.
UNALIGNED_TILE = (16, 32)
UNALIGNED_STEP = 32
UNALIGNED_WARPS = 16
# The tiles of one of narrow.cu's warps, and the elements of B that it has in flight.
NARROW_TILES = ((64, 16), (64, 32))
NARROW_B_IN_FLIGHT = 1024
# With a longer K, it was slower than the kernels that have a pipeline.
NARROW_K = 160
NARROW_N_OF_SHORT_K = 256
NARROW_THREADS = 128
NARROW_PER_SM = 3
# These read both operands where they lie, and the next only A. So no copy is made for them.
READ_IN_PLACE = ("direct", "shallow", "unaligned")
READ_A_IN_PLACE = ("skewed", "weighted_sum")
TECHNIQUES = ("fine_tiles", "swap", "split_k", "few_rows", "tail", "dependent_launch")


class Variant(NamedTuple):
    """What is compiled. The fields are as in a Choice. If it is `sliced`, it writes partial sums."""

    kernel: str
    tile_m: int = 0
    tile_n: int = 0
    multicast: bool = False
    swapped: bool = False
    one_tile: bool = False
    sliced: bool = False

    @classmethod
    def parse(cls, text: str) -> "Variant":
        kernel, tile, *flags = text.split()
        tile_m, tile_n = map(int, tile.split("x"))
        return cls(kernel, tile_m, tile_n, **dict.fromkeys(flags, True))

    def __str__(self) -> str:
        """Such as "split_k 128x160 swapped"."""
        flags = [name for name, value in self._asdict().items() if value is True]
        return " ".join([self.kernel, f"{self.tile_m}x{self.tile_n}", *flags])


class Choice(NamedTuple):
    """`kernel` is the name of a source. A tile is of the accumulators, in the kernel's own M and N.

    `group` is the blocks of a cluster, or the warps of a block in few_rows. `slices` split K through global
    memory. In split_k, a cluster also has `down` x `across` tiles, which share their operands by multicast.
    A persistent kernel with `one_tile` lacks the code for a second wave.
    """

    kernel: str
    tile_m: int = 0
    tile_n: int = 0
    group: int = 1
    slices: int = 1
    swapped: bool = False
    down: int = 1
    across: int = 1
    one_tile: bool = False

    @property
    def variant(self) -> Variant:
        multicast = self.kernel == "persistent" and self.group > 1
        return Variant(
            self.kernel,
            self.tile_m,
            self.tile_n,
            multicast,
            self.swapped,
            self.one_tile,
            self.slices > 1,
        )

    @property
    def splits_k(self) -> bool:
        return self.slices > 1 or (self.kernel == "split_k" and self.group > 1)

    @property
    def multicasts(self) -> bool:
        return self.down * self.across > 1 or (self.kernel == "persistent" and self.group > 1)

    @property
    def b_box_lines(self) -> int:
        """The lines of B that a block loads together."""
        if self.kernel == "persistent":
            return self.tile_n // self.group
        return self.tile_m if self.swapped else self.tile_n or 1


class Traits(NamedTuple):
    """All that decides which choices there are. The majors are those of the operands once they are packed.

    Multicast is worth its cluster only if an operand `straddles`: its rows cross 128-byte lines. If B is
    several matrices, its boxes must divide `seam_step`. `any_layout` is the problem's, and `is_rare` the Work's.
    `is_plain` is the Form's.
    """

    dtype: str
    majors: tuple[str, str]
    gated: bool
    fp32_accumulate: bool
    straddles: bool
    seam_step: int = 0
    is_batch: bool = False
    any_layout: bool = False
    is_rare: bool = False
    is_plain: bool = False


def occupancy(tile: Choice | Variant) -> tuple[int, int]:
    """For split_k: the shared memory that a block may take, and the blocks that an SM then holds."""
    stage_bytes = (tile.tile_m + tile.tile_n) * LINE_BYTES
    if stage_bytes <= MOST_PAIRED_STAGE_BYTES[tile.swapped]:
        return PAIRED_SHARED_BYTES, 2
    return SHARED_BYTES, 1


def pipeline(choice: Choice) -> tuple[int, int]:
    """For split_k: the stages, and the blocks that an SM holds."""
    budget_bytes, blocks_per_sm = occupancy(choice)
    stage_bytes = (choice.tile_m + choice.tile_n) * LINE_BYTES + BARRIER_BYTES
    return budget_bytes // stage_bytes, blocks_per_sm


def choices(
    variants: Iterable[Variant], traits: Traits, hardware: Hardware, without: str = ""
) -> list[Choice]:
    """Those of these variants. `without` is one of TECHNIQUES, which is then left out."""
    found = [choice for variant in variants for choice in _launches(variant)]
    if traits.seam_step:
        found = [choice for choice in found if traits.seam_step % choice.b_box_lines == 0]
    if not traits.straddles:
        found = [choice for choice in found if not choice.multicasts]
    return [choice for choice in found if _fits(choice, hardware) and not _uses(choice, without)]


def _fits(choice: Choice, hardware: Hardware) -> bool:
    if choice.kernel != "mma":
        return True
    _, _, stages = MMA_TILES[choice.tile_m, choice.tile_n]
    return stages * (choice.tile_m + choice.tile_n) * LINE_BYTES <= hardware.shared_bytes_per_block


def _uses(choice: Choice, technique: str) -> bool:
    uses = {
        "fine_tiles": choice.kernel in ("persistent", "split_k") and choice.tile_n % 64 > 0,
        "swap": choice.swapped,
        "split_k": choice.splits_k,
        "few_rows": choice.kernel == "few_rows",
    }
    return uses.get(technique, False)


def _launches(variant: Variant) -> list[Choice]:
    """All that is an argument of the launch: the warps, the cluster's shape and the slices of K."""
    tile = Choice(variant.kernel, variant.tile_m, variant.tile_n, swapped=variant.swapped)
    match variant.kernel:
        case "few_rows":
            return [tile._replace(group=warps) for warps in FEW_ROWS_WARPS]
        case "persistent":
            return [tile._replace(group=1 + variant.multicast, one_tile=variant.one_tile)]
        case "mma" if variant.sliced:
            return [tile._replace(slices=slices) for slices in SLICES]
        case "split_k" if variant.sliced:
            return list(_sliced(tile))
        case "split_k":
            return [
                tile._replace(group=parts, down=down, across=across)
                for down, across in ((1, 1), *SHARES)
                for parts in PARTS
                if parts * down * across <= MOST_CLUSTER
            ]
    return [tile]


def _sliced(tile: Choice) -> Iterator[Choice]:
    takes_many = tile.tile_n in SLICED_WIDTHS
    for slices in sorted({*FEW_SLICES, *SLICES} if takes_many else FEW_SLICES):
        yield tile._replace(slices=slices)
    if takes_many:
        for down, across in SHARES[:3]:
            for slices in SHARED_SLICES:
                yield tile._replace(down=down, across=across, slices=slices)


def unlisted(traits: Traits, target: str) -> Iterator[Variant]:
    """The variants that a GEMM has beside those of variants.yaml."""
    yield Variant("direct")
    if traits.dtype in ("f16", "bf16") and traits.majors == ("K", "K"):
        for rows in FEW_ROWS:
            yield Variant("few_rows", rows, 16)
    if target == "sm_90a" and traits.is_plain:
        yield Variant("shallow", *SHALLOW_TILE)
        if traits.any_layout or (traits.majors == ("K", "K") and not traits.is_batch):
            yield Variant("odd_rows", *ODD_ROWS_TILE)
        if traits.any_layout:
            yield Variant("unaligned", *UNALIGNED_TILE)
        if traits.any_layout and traits.majors[0] == "MN":
            yield from (Variant("narrow", *tile) for tile in NARROW_TILES)
    if target == "sm_90a" and traits.any_layout and traits.majors[1] == "MN":
        yield from (Variant("skewed", *tile) for tile in SKEWED_TILES)
        yield Variant("weighted_sum", *WEIGHTED_SUM_TILE)
    if target != "sm_90a":
        for tile_m, tile_n in MMA_TILES:
            yield Variant("mma", tile_m, tile_n)
            yield Variant("mma", tile_m, tile_n, sliced=True)


def candidates(traits: Traits) -> list[Variant]:
    """Every variant with wgmma that would compile. variants.yaml has the few that the rule uses."""
    return [*_persistent(traits), *_split_k(traits)]


def _persistent(traits: Traits) -> Iterator[Variant]:
    fine_step = 32 if traits.gated or traits.fp32_accumulate else 16
    step = 64 if traits.majors[1] == "MN" else fine_step
    narrowest = 128 if traits.gated else 64
    for tile_m, tile_n, cluster in PERSISTENT_TILES:
        if tile_n % step == 0 and tile_n >= narrowest:
            for one_tile in (False, True):
                yield Variant("persistent", tile_m, tile_n, cluster > 1, one_tile=one_tile)


def _register_quarters(traits: Traits) -> int:
    """For each column of a tile. FP8 holds a second set of accumulators, whole or in BF16."""
    if traits.fp32_accumulate:
        return 4
    return 3 if traits.dtype == "e4m3" else 2


def _split_k(traits: Traits) -> Iterator[Variant]:
    widths = FINE_WIDTHS if traits.dtype in ("f16", "bf16") else WIDTHS
    for swapped in (False, True):
        major_along_width = traits.majors[0 if swapped else 1]
        fine_step = 16 if traits.gated and not swapped else 8
        step = 64 if major_along_width == "MN" else fine_step
        for consumers, (registers, widest_wgmma) in SUM_REGISTERS.items():
            widest = min(widest_wgmma, 4 * registers // _register_quarters(traits))
            for width in widths:
                if width % step == 0 and width <= widest:
                    tile = Variant("split_k", 64 * consumers, width, swapped=swapped)
                    yield tile
                    if width % 16 == 0:
                        yield tile._replace(sliced=True)
