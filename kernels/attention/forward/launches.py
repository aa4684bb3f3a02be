"""Each forward kernel's variant and launch."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rooftile.spec import Function, Launch, Plan, Struct, ceil_div

from ..forms import Form, MaskPath
from ..preparation import Preparation, Tiling, preparation_variants
from ..shared_memory import SharedMemory
from ..work import Work

HERE = Path(__file__).parent
# sizeof(QueryTile) without a mask and with one, which specialised.cu checks.
QUERY_TILE_BYTES = 32
MASKED_TILE_BYTES = 48
MASK_STAGES = 2
# What a section's K and V may take of L2. Q and the output pass through it too.
L2_SHARE = 0.35
# The last section has at least so many waves of tiles.
LAST_SECTION_WAVES = 2.5


class Tile(NamedTuple):
    """A Hopper kernel's queries and keys, with the stages for Q and those for each of K and V."""

    queries: int
    keys: int
    q_stages: int
    stages: int

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.queries, self.keys)


def _sections(work: Work, before: Preparation, tile_queries: int) -> Struct:
    """The Sections of sequences.cuh."""
    if work.problem.corner == "none" and not work.form.mask:
        section_heads = work.group
        least_last_heads = section_heads
    else:
        # A ragged batch's sections span its sequences. Its bound on slots may be far too high.
        batches = work.batches if work.is_ragged else 1
        slots = batches * ceil_div(work.case["queries"], tile_queries)
        kv_head_bytes = 2 * batches * work.case["keys"] * sum(work.form.dims)
        kv_heads_in_l2 = int(L2_SHARE * work.hardware.l2_bytes) // max(1, kv_head_bytes)
        section_heads = work.group * max(1, kv_heads_in_l2)
        least_last_heads = ceil_div(int(LAST_SECTION_WAVES * work.hardware.sm_count), slots)
    earlier_heads = max(0, before.heads - least_last_heads)
    return Struct(
        slots=before.slots,
        section_heads=min(section_heads, before.heads),
        last_section=earlier_heads // section_heads * section_heads,
        heads=before.heads,
    )


def _prepared(work: Work, form: Form, tiling: Tiling) -> tuple[Preparation, Struct]:
    """With the members `order` and `attention`, which every kernel has."""
    before = Preparation(work, form, tiling)
    sections = _sections(work, before, tiling.queries)
    order = Struct(sequences=before.sequences, sections=sections, lists=before.lists)
    attention = work.attention()
    before.list_blocks(order, attention)
    return before, Struct(order=order, attention=attention)


def _mma_tiling(form: Form) -> tuple[Tiling, int]:
    """With the bytes of two stages of K and V. Those stay within 64 KiB, which every target has."""
    tiling = Tiling(queries=128, keys=32 if form.dims.head > 128 else 64)
    return tiling, 8 * tiling.keys * form.dims.head


@cache
def _mma_function(form: Form) -> Function:
    tiling, shared_bytes = _mma_tiling(form)
    return form.function(
        "attention_mma",
        HERE / "mma.cu",
        "HMMA.16816.F32",
        TILE_M=tiling.queries,
        TILE_N=tiling.keys,
        SHARED_BYTES=shared_bytes,
    )


def mma_variants(form: Form) -> Iterator[Function]:
    tiling, _ = _mma_tiling(form.even)
    yield from preparation_variants(form.even, tiling)
    yield _mma_function(form.even)


def mma(work: Work) -> Plan:
    form = work.form.even
    tiling, shared_bytes = _mma_tiling(form)
    before, params = _prepared(work, form, tiling)
    launch = Launch(
        _mma_function(form),
        grid=(work.tiles(tiling.queries),),
        block=(2 * tiling.queries,),
        arguments=(params,),
        shared_bytes=shared_bytes,
    )
    return before.plan(launch)


@cache
def _shared_memory(form: Form, tile: Tile) -> SharedMemory:
    dims = form.dims.stored
    mask_stages = MASK_STAGES if form.mask == MaskPath.STAGED else 0
    shared = SharedMemory()
    shared.add("Q", 2 * tile.queries * dims.head, tile.q_stages)
    shared.add("K", 2 * tile.keys * dims.head, tile.stages)
    shared.add("V", 2 * tile.keys * dims.v, tile.stages)
    shared.add("MASK", 2 * tile.queries * tile.keys, mask_stages)
    shared.add_pipeline_barriers(Q=tile.q_stages, K=tile.stages, V=tile.stages, MASK=mask_stages)
    shared.add("TILES", MASKED_TILE_BYTES if form.mask else QUERY_TILE_BYTES, tile.q_stages)
    return shared


@cache
def _hopper_function(form: Form, name: str, tile: Tile, **defines: int) -> Function:
    return form.function(
        f"attention_{name}",
        HERE / f"{name}.cu",
        f"HGMMA.64x{tile.keys}x16.F32",
        TILE_M=tile.queries,
        TILE_N=tile.keys,
        STAGES=tile.stages,
        Q_STAGES=tile.q_stages,
        MASK_STAGES=MASK_STAGES,
        **defines,
        **_shared_memory(form, tile).defines,
    )


def _specialised_function(
    form: Form, tile: Tile, *, overlap: bool = True, ping_pong: bool = True, lazy: bool = True
) -> Function:
    return _hopper_function(
        form, "specialised", tile, OVERLAP=int(overlap), PING_PONG=int(ping_pong), LAZY=int(lazy)
    )


def specialised_variants(form: Form, tile: Tile) -> Iterator[Function]:
    yield from preparation_variants(form, tile.tiling)
    yield _specialised_function(form, tile)


def _maps(work: Work, tile: Tile, before: Preparation) -> Struct:
    return Struct(
        q=work.head_map("q", tile.queries),
        k=work.head_map("k", tile.keys),
        v=work.head_map("v", tile.keys),
        mask=before.mask_map,
    )


def wgmma_tma_function(form: Form, tile: Tile) -> Function:
    return _hopper_function(form.unlisted, "wgmma_tma", tile)


def wgmma_tma(work: Work, tile: Tile) -> Plan:
    form = work.form.unlisted
    shared = _shared_memory(form, tile)
    before, params = _prepared(work, form, tile.tiling)
    launch = Launch(
        wgmma_tma_function(form, tile),
        grid=(work.tiles(tile.queries),),
        block=(2 * tile.queries,),
        arguments=(Struct(maps=_maps(work, tile, before)) | params,),
        shared_bytes=shared.size_bytes,
    )
    return before.plan(launch)


def specialised(
    work: Work,
    tile: Tile,
    *,
    overlap: bool = True,
    ping_pong: bool = True,
    persistent: bool = True,
    lazy: bool = True,
) -> Plan:
    shared = _shared_memory(work.form, tile)
    function = _specialised_function(
        work.form, tile, overlap=overlap, ping_pong=ping_pong, lazy=lazy
    )
    before, params = _prepared(work, work.form, tile.tiling)
    tiles = work.tiles(tile.queries)
    blocks = min(tiles, work.hardware.sm_count) if persistent else tiles
    has_short_tiles = work.is_ragged or work.case["queries"] % tile.queries > 0
    is_uneven = has_short_tiles or work.problem.corner != "none" or work.problem.mask_type
    # The layout of TileCounter.
    counter = before.allocate(12 + 4 * tiles) if blocks < tiles and is_uneven else None
    launch = Launch(
        function,
        grid=(blocks,),
        # A warpgroup for every 64 queries, and the producer's.
        block=(2 * tile.queries + 128,),
        arguments=(Struct(maps=_maps(work, tile, before), counter=counter) | params,),
        shared_bytes=shared.size_bytes,
        dependent=True,
    )
    return before.plan(launch)
