"""Decoding's launches: the splits of the keys, and the one that combines them unless a cluster does."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from rooftile.spec import WORKSPACE, Function, Launch, Plan, Pointer, Struct, ceil_div

from ..forms import Form
from ..work import Work

HERE = Path(__file__).parent
# A warp takes this many keys at a time.
STEP_KEYS = 16
# Each row of a block's tile is one head of one query.
TILE_ROWS = 16
# For each warp. They put 64 KiB of a block in flight.
STAGES = 3
COMBINE_THREADS = 256
# For PAGE_STEPS in decode.cu. Pages of one step need no division, and have variants of their own.
NO_PAGES = 0
ONE_STEP_PAGES = 1
ANY_PAGES = -1
# If one wave would leave fewer of the SMs busy than this, the keys are split for two.
LEAST_BUSY = 0.9
# The sizes of cluster that may join their own splits, and the most steps that a warp of one then takes.
CLUSTER_SPLITS = (8, 4, 2)
MOST_CLUSTERED_STEPS = 8


def _page_tokens(work: Work) -> int:
    """Zero for a cache with no pages."""
    return work.case["page"] if "page_table" in work.tensors else 0


def _kv_cache(work: Work) -> Struct:
    """The KvCache of kv_cache.cuh."""
    page_tokens = _page_tokens(work)
    return Struct(
        lengths=work.pointer("lengths"),
        page_table=work.pointer("page_table"),
        table_pitch=work.case["keys"] // page_tokens if page_tokens else 0,
        pages=work.tensors["k"].shape[0],
        page_tokens=page_tokens,
        starts=work.pointer("starts"),
    )


def _warps(work: Work, tiles: int, warp_bytes: int) -> int:
    if work.form.dims.head > 128:
        return 2
    # Over several waves, a block that fills its SM is the quickest to end the last.
    has_many_waves = tiles > 4 * work.hardware.sm_count
    # But if its stages hold all its keys at once, only a second block can hide its start.
    refills = work.case["keys"] > 8 * STAGES * STEP_KEYS
    if has_many_waves and refills and 8 * warp_bytes <= work.hardware.shared_bytes_per_block:
        return 8
    return 4


def _splits(work: Work, tiles: int, warps: int) -> int:
    """A block for each SM keeps DRAM busy, and more would only leave more to combine."""
    sm_count = work.hardware.sm_count
    splits = sm_count // tiles
    if splits * tiles < LEAST_BUSY * sm_count:
        splits = 2 * sm_count // tiles
    most_splits = work.case["keys"] // (warps * STEP_KEYS)
    return max(1, min(splits, most_splits))


def _warp_bytes(form: Form) -> int:
    """A stage has a step of K and one of V."""
    return STAGES * 2 * STEP_KEYS * 2 * form.dims.head


@cache
def _decode_function(
    form: Form, warps: int, page_steps: int, is_clustered: bool = False
) -> Function:
    return form.function(
        "attention_decode",
        HERE / "decode.cu",
        "HMMA.16816.F32",
        WARPS=warps,
        PAGE_STEPS=page_steps if page_steps <= ONE_STEP_PAGES else ANY_PAGES,
        STAGES=STAGES,
        SHARED_BYTES=warps * _warp_bytes(form),
        CLUSTERED=int(is_clustered),
    )


@cache
def _combine_function(form: Form) -> Function:
    return form.function(
        "attention_combine", HERE / "combine.cu", "MUFU.EX2", THREADS=COMBINE_THREADS
    )


def _cluster_warps(form: Form) -> int:
    """Few enough for the next launch's blocks to wait beside it."""
    return {64: 8, 128: 4}.get(form.dims.head, 2)


def _cluster_function(form: Form) -> Function:
    function = _decode_function(form, _cluster_warps(form), NO_PAGES, is_clustered=True)
    return replace(function, opcodes={"sm_90a": function.opcodes["sm_90a"]})


def decode_variants(form: Form, target: str, *, paged: bool) -> Iterator[Function]:
    for warps in (2,) if form.dims.head > 128 else (4, 8):
        for page_steps in (ONE_STEP_PAGES, ANY_PAGES) if paged else (NO_PAGES,):
            yield _decode_function(form.even, warps, page_steps)
    yield _combine_function(form.even)
    if target == "sm_90a" and not paged:
        yield _cluster_function(form.even)


def _cluster_splits(work: Work, tiles: int) -> int | None:
    """On few heads and a short cache, a second launch would take as long as reading the cache."""
    if _page_tokens(work) or work.hardware.target != "sm_90a":
        return None
    block_keys = _cluster_warps(work.form.even) * MOST_CLUSTERED_STEPS * STEP_KEYS
    for splits in CLUSTER_SPLITS:
        is_one_wave = tiles <= work.hardware.resident_clusters(splits)
        if is_one_wave and work.case["keys"] <= splits * block_keys:
            return splits
    return None


def decode(work: Work) -> Plan:
    form = work.form.even
    kv_heads = work.batches * work.case["kv_heads"]
    row_tiles = ceil_div(work.case["queries"] * work.group, TILE_ROWS)
    warps = _warps(work, kv_heads * row_tiles, _warp_bytes(form))
    splits = _splits(work, kv_heads * row_tiles, warps)
    cluster_splits = _cluster_splits(work, kv_heads * row_tiles) if splits > 1 else None
    if cluster_splits:
        function = _cluster_function(form)
        warps = _cluster_warps(form)
        splits = cluster_splits
        grid = (kv_heads * splits, 1, row_tiles)
    else:
        function = _decode_function(form, warps, _page_tokens(work) // STEP_KEYS)
        grid = (kv_heads, splits, row_tiles)
    partials = Pointer(WORKSPACE) if splits > 1 and not cluster_splits else None
    cache = _kv_cache(work)
    attention = work.attention()
    params = Struct(partials=partials, splits=splits, cache=cache, attention=attention)
    attend = Launch(
        function,
        grid=grid,
        block=(32 * warps,),
        arguments=(params,),
        shared_bytes=warps * _warp_bytes(form),
        cluster=(splits,) if cluster_splits else None,
        dependent=work.is_dependent,
    )
    if not partials:
        return Plan((attend,))

    rows = work.batches * work.case["queries"] * work.case["heads"]
    combine = Launch(
        _combine_function(form),
        grid=(rows,),
        block=(COMBINE_THREADS,),
        arguments=(params,),
        dependent=work.is_dependent,
    )
    # PARTIAL_FLOATS in partial.cuh.
    partial_bytes = 4 * (form.dims.head + 4)
    return Plan((attend, combine), workspace_bytes=rows * splits * partial_bytes, zeroed_bytes=0)
