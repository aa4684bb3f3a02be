"""Each forward kernel's variant and launch."""

from pathlib import Path
from typing import NamedTuple

from rooftile.spec import WORKSPACE, Function, Launch, Plan, Pointer, Struct, ceil_div

from ..shared_memory import STAGE_BARRIER_BYTES, SharedMemory
from ..work import Form, Work

HERE = Path(__file__).parent
# sizeof(QueryTile), which specialised.cu checks.
QUERY_TILE_BYTES = 32
MMA_QUERIES = 128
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


def _tile_order(work: Work, tile_queries: int) -> Struct:
    """The TileOrder of query_tile.cuh."""
    slots = work.slots(tile_queries)
    if work.problem.corner == "none":
        section_heads = work.group
        least_last_heads = section_heads
    else:
        kv_head_bytes = 4 * work.case["keys"] * work.head_dim
        kv_heads_in_l2 = int(L2_SHARE * work.hardware.l2_bytes) // max(1, kv_head_bytes)
        section_heads = work.group * max(1, kv_heads_in_l2)
        least_last_heads = ceil_div(int(LAST_SECTION_WAVES * work.hardware.sm_count), slots)
    earlier_heads = max(0, work.batches * work.case["heads"] - least_last_heads)
    return Struct(
        sequences=work.sequences(),
        slots=slots,
        section_heads=section_heads,
        last_section=earlier_heads // section_heads * section_heads,
        count=work.tiles(tile_queries),
    )


def _mma_tile(form: Form) -> tuple[int, int]:
    """Its keys, and the bytes of two stages of K and V. Those stay within 64 KiB, which every target has."""
    tile_keys = 32 if form.head_dim > 128 else 64
    return tile_keys, 8 * tile_keys * form.head_dim


def mma_function(form: Form) -> Function:
    tile_keys, shared_bytes = _mma_tile(form)
    return form.function(
        "attention_mma",
        HERE / "mma.cu",
        "HMMA.16816.F32",
        PACKED=int(form.is_packed),
        TILE_M=MMA_QUERIES,
        TILE_N=tile_keys,
        SHARED_BYTES=shared_bytes,
    )


def mma(work: Work) -> Plan:
    _, shared_bytes = _mma_tile(work.form)
    params = Struct(order=_tile_order(work, MMA_QUERIES), attention=work.attention())
    launch = Launch(
        mma_function(work.form),
        grid=(work.tiles(MMA_QUERIES),),
        block=(2 * MMA_QUERIES,),
        arguments=(params,),
        shared_bytes=shared_bytes,
    )
    return Plan((launch,))


def _shared_memory(form: Form, tile: Tile) -> SharedMemory:
    token_bytes = 2 * form.head_dim
    shared = SharedMemory()
    shared.add("Q", tile.queries * token_bytes, tile.q_stages)
    shared.add("K", tile.keys * token_bytes, tile.stages)
    shared.add("V", tile.keys * token_bytes, tile.stages)
    shared.add("Q_BARRIERS", STAGE_BARRIER_BYTES, tile.q_stages)
    shared.add("K_BARRIERS", STAGE_BARRIER_BYTES, tile.stages)
    shared.add("V_BARRIERS", STAGE_BARRIER_BYTES, tile.stages)
    shared.add("TILES", QUERY_TILE_BYTES, tile.q_stages)
    return shared


def _hopper_function(form: Form, name: str, tile: Tile, **defines: int) -> Function:
    return form.function(
        f"attention_{name}",
        HERE / f"{name}.cu",
        f"HGMMA.64x{tile.keys}x16.F32",
        PACKED=int(form.is_packed),
        TILE_M=tile.queries,
        TILE_N=tile.keys,
        STAGES=tile.stages,
        Q_STAGES=tile.q_stages,
        **defines,
        **_shared_memory(form, tile).defines,
    )


def specialised_function(
    form: Form, tile: Tile, *, overlap: bool = True, ping_pong: bool = True, lazy: bool = True
) -> Function:
    return _hopper_function(
        form, "specialised", tile, OVERLAP=int(overlap), PING_PONG=int(ping_pong), LAZY=int(lazy)
    )


def _maps(work: Work, tile: Tile) -> Struct:
    return Struct(
        q=work.tensor_map("q", tile.queries),
        k=work.tensor_map("k", tile.keys),
        v=work.tensor_map("v", tile.keys),
    )


def wgmma_tma(work: Work, tile: Tile) -> Plan:
    shared = _shared_memory(work.form, tile)
    params = Struct(
        maps=_maps(work, tile),
        order=_tile_order(work, tile.queries),
        attention=work.attention(),
    )
    launch = Launch(
        _hopper_function(work.form, "wgmma_tma", tile),
        grid=(work.tiles(tile.queries),),
        block=(2 * tile.queries,),
        arguments=(params,),
        shared_bytes=shared.size_bytes,
    )
    return Plan((launch,))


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
    function = specialised_function(
        work.form, tile, overlap=overlap, ping_pong=ping_pong, lazy=lazy
    )
    tiles = work.tiles(tile.queries)
    blocks = min(tiles, work.hardware.sm_count) if persistent else tiles
    is_ragged = work.case["queries"] % tile.queries > 0
    is_uneven = work.is_packed or work.problem.corner != "none" or is_ragged
    has_counter = blocks < tiles and is_uneven
    params = Struct(
        maps=_maps(work, tile),
        counter=Pointer(WORKSPACE) if has_counter else None,
        order=_tile_order(work, tile.queries),
        attention=work.attention(),
    )
    launch = Launch(
        function,
        grid=(blocks,),
        # A warpgroup for every 64 queries, and the producer's.
        block=(2 * tile.queries + 128,),
        arguments=(params,),
        shared_bytes=shared.size_bytes,
        dependent=True,
    )
    # The layout of TileCounter.
    counter_bytes = 12 + 4 * tiles if has_counter else 0
    return Plan((launch,), workspace_bytes=counter_bytes, zeroed_bytes=0)
