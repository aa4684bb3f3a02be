"""The backward pass's launches: the row terms, the GEMMs, the rounding of dQ, and the sinks' gradient."""

from collections.abc import Iterator
from enum import Enum
from functools import cache
from pathlib import Path

from rooftile.spec import WORKSPACE, Function, Launch, Plan, Pointer, Struct, Unsupported, ceil_div

from ..forms import Dims, Form, MaskPath
from ..forward.launches import LAST_SECTION_WAVES
from ..forward.problems import LONGEST, Forward
from ..head_maps import plain_map, ragged_map
from ..preparation import Preparation, Tiling, preparation_variants
from ..shared_memory import SharedMemory
from ..work import Work
from . import short
from .sinks import sinks_function, sinks_gradient

HERE = Path(__file__).parent
STAGES = 2
CONSUMER_WARPS = 8
# sizeof(KeyTile), which steps.cuh checks.
KEY_TILE_BYTES = 64
# For query_rows.cu, in which a thread has 8 elements.
ROW_THREADS = 256
# A cluster of so many blocks may share a tile's steps.
SPLITS = (1, 2, 4, 8)
# In steps: the time for a block to start and end, and that for a cluster to join its sums.
BLOCK_STEPS = 2.0
JOIN_STEPS = 1.5
# After so many waves, the blocks no longer walk the queries in step. If those of the heads that are then at work
# do not fit in L2, a step takes so much longer.
WAVES_IN_STEP = 3
L2_MISS_FACTOR = 1.3
# The last section's heads share L2, and a cyclic walk keeps no more of them there than fill the GPU once.
CYCLIC_LAST_WAVES = 0.9
# For each element of a query's head: Q, the output's gradient, and dQ in FP32.
WALKED_BYTES = 8


class Source(Enum):
    """The kernels of the GEMMs, by their entry points."""

    BACKWARD = "attention_backward"
    UNEQUAL = "attention_backward_unequal"
    WIDE = "attention_backward_wide"


def _source(form: Form) -> Source:
    if form.dims.head <= 128:
        return Source.BACKWARD
    if form.dims == Dims(192, 128) and not (form.is_capped or form.mask):
        return Source.UNEQUAL
    return Source.WIDE


def _tiling(form: Form) -> Tiling:
    queries = 128 if form.dims.head == 64 else 64
    keys = 64 if _source(form) is Source.WIDE else 128
    return Tiling(queries, keys, keeps_keys=True)


def _mask_stages(dims: Dims) -> int:
    """As many as shared memory has room for."""
    return 1 if dims.head == 64 else 2


@cache
def _shared_memory(form: Form) -> SharedMemory:
    dims = form.dims.stored
    tiling = _tiling(form)
    scores = tiling.queries * tiling.keys
    mask_stages = _mask_stages(dims) if form.mask == MaskPath.STAGED else 0
    shared = SharedMemory()
    shared.add("K", 2 * tiling.keys * dims.head)
    shared.add("V", 2 * tiling.keys * dims.v)
    # Q, the output's gradient, and 1 KiB for each query's lse and row term.
    shared.add("STAGES", 2 * tiling.queries * sum(dims) + 1024, STAGES)
    if _source(form) is Source.WIDE:
        shared.add("DS", 2 * scores)
        shared.add("P", 4 * scores)
    else:
        shared.add("DS", 2 * scores, count=2)
    if _source(form) is Source.BACKWARD:
        # A warp's 16 x 64 of dQ, in FP32.
        shared.add("DQ", 4 * 16 * 64, CONSUMER_WARPS)
    shared.add("MASK", 2 * scores, mask_stages)
    shared.add_pipeline_barriers(STAGE=STAGES, KEYS=1, MASK=mask_stages)
    shared.add("TILES", KEY_TILE_BYTES, count=2)
    shared.add("COARSE", 4, STAGES)
    return shared


def _can_split(form: Form, deterministic: bool) -> bool:
    is_plain = not (form.is_ragged or form.is_capped or form.mask)
    return is_plain and not deterministic


@cache
def _rows_function(form: Form, symbol: str) -> Function:
    return form.even.function(symbol, HERE / "query_rows.cu", "EXIT", THREADS=ROW_THREADS)


@cache
def _gemms_function(form: Form, deterministic: bool, is_split: bool) -> Function:
    tiling = _tiling(form)
    source = _source(form)
    return form.function(
        source.value,
        HERE / f"{source.name.lower()}.cu",
        f"HGMMA.64x{tiling.queries}x16.F32",
        TILE_M=tiling.queries,
        TILE_N=tiling.keys,
        STAGES=STAGES,
        MASK_STAGES=_mask_stages(form.dims),
        DETERMINISTIC=int(deterministic),
        SPLIT=int(is_split),
        **_shared_memory(form).defines,
    )


def backward_variants(
    problem: Forward, form: Form, target: str, *, deterministic: bool = False
) -> Iterator[Function]:
    if target != "sm_90a":
        return
    yield from preparation_variants(form, _tiling(form))
    yield _rows_function(form, "attention_row_terms")
    yield _gemms_function(form, deterministic, False)
    if _can_split(form, deterministic):
        yield _gemms_function(form, deterministic, True)
    yield _rows_function(form, "attention_round_dq")
    if problem.has_sinks:
        yield sinks_function(form)
    yield from short.variants(form)


def _splits(work: Work, tiles: int) -> int:
    """With few KV heads, a block for each tile would leave SMs idle, or waiting for the longest tiles."""
    longest = work.group * ceil_div(work.case["queries"], _tiling(work.form).queries)
    # A causal mask cuts the tiles that its diagonal crosses, by half in the mean.
    cut_share = 0.0
    if work.problem.corner != "none":
        cut_share = min(1.0, work.case["queries"] / work.case["keys"])

    def miss_factor(splits: int) -> float:
        # Under a window the cyclic walk of key_tile.cuh keeps them in step.
        if work.group == 1 or work.problem.windowed:
            return 1.0
        if tiles <= WAVES_IN_STEP * work.hardware.sm_count:
            return 1.0
        tiles_of_head = ceil_div(work.case["keys"], _tiling(work.form).keys)
        kv_heads = max(1, work.hardware.resident_clusters(splits) / tiles_of_head)
        of_head = work.group * work.case["queries"] * work.case["head_size"] * WALKED_BYTES
        return L2_MISS_FACTOR if kv_heads * of_head > work.hardware.l2_bytes else 1.0

    def steps(splits: int) -> float:
        clusters = work.hardware.resident_clusters(splits)
        overhead = BLOCK_STEPS + (JOIN_STEPS if splits > 1 else 0)
        of_longest = ceil_div(longest, splits) + overhead
        if not cut_share:
            return ceil_div(tiles, clusters) * of_longest
        of_mean = longest * (1 - cut_share / 2) / splits + overhead
        return max(of_longest, tiles / clusters * of_mean)

    possible = filter(work.hardware.resident_clusters, SPLITS)
    return min(possible, key=lambda splits: steps(splits) * miss_factor(splits))


def _stores_dq(work: Work) -> bool:
    """Whether one tile has all of a head's keys, and every query sees some of them."""
    form = work.form
    if form.is_ragged or form.is_general or _source(form) is not Source.BACKWARD:
        return False
    all_see = work.problem.corner != "bottom_right" or work.case["queries"] <= work.case["keys"]
    return all_see and work.case["keys"] <= _tiling(form).keys


class _Backward:
    """One call's workspace and launches."""

    def __init__(self, work: Work, deterministic: bool) -> None:
        self._work = work
        self._deterministic = deterministic
        self._tiling = _tiling(work.form)
        self._rows = work.batches * work.case["heads"] * work.case["queries"]
        self._before = Preparation(work, work.form, self._tiling)
        self._stores_dq = _stores_dq(work)
        self._dq_sums = self._before.allocate(4 * self._rows * work.form.even.dims.head)
        self._row_terms = self._before.allocate(4 * self._rows)
        # One counter hands the tiles out, and the blocks take turns by the others.
        turn_count = work.tiles(self._tiling.queries) * CONSUMER_WARPS if deterministic else 0
        self._counter_count = 1 + turn_count
        self._counters = self._before.allocate(4 * self._counter_count)
        self._grad = work.heads("grad")

    def plan(self) -> Plan:
        launches = [self._make_row_terms(), self._gemms(), self._round_dq()]
        launches += sinks_gradient(self._work, self._row_terms, self._before.sequences)
        return self._before.plan(*launches)

    def _over_rows(self, symbol: str, params: Struct) -> Launch:
        form = self._work.form
        return Launch(
            _rows_function(form, symbol),
            grid=(ceil_div(self._rows * form.even.dims.head // 8, ROW_THREADS),),
            block=(ROW_THREADS,),
            arguments=(params,),
            dependent=True,
        )

    def _make_row_terms(self) -> Launch:
        params = Struct(
            row_terms=self._row_terms,
            dq_sums=None if self._stores_dq else self._dq_sums,
            counters=self._counters,
            counter_count=self._counter_count,
            grad=self._grad,
            sequences=self._before.sequences,
            attention=self._work.attention(out="o"),
        )
        return self._over_rows("attention_row_terms", params)

    def _round_dq(self) -> Launch:
        params = Struct(
            dq_sums=self._dq_sums,
            row_terms=self._row_terms,
            grad=self._grad,
            sequences=self._before.sequences,
            attention=self._work.attention(out="dq"),
        )
        return self._over_rows("attention_round_dq", params)

    def _order(self) -> Struct:
        """The KeyOrder of key_tile.cuh. A head's tiles run together, and so share Q and dQ in L2."""
        work = self._work
        before = self._before
        last_heads = 1
        if work.problem.corner != "none" and not work.is_ragged and not self._deterministic:
            is_cyclic = work.problem.windowed and work.group > 1 and not work.form.mask
            waves = CYCLIC_LAST_WAVES if is_cyclic else LAST_SECTION_WAVES
            last_heads = ceil_div(int(waves * work.hardware.sm_count), before.slots)
        sections = Struct(
            slots=before.slots,
            section_heads=1,
            last_section=max(0, before.heads - last_heads),
            heads=before.heads,
        )
        return Struct(
            sequences=before.sequences,
            sections=sections,
            query_slots=work.slots_per_batch(self._tiling.queries),
            lists=before.lists,
        )

    def _dq_map(self) -> Struct:
        work = self._work
        queries = work.case["queries"]
        heads = work.case["heads"]
        pitch = work.form.even.dims.head
        make = ragged_map if work.is_ragged else plain_map
        shape = (work.batches, queries, heads, ceil_div(work.case["head_size"], 32) * 32)
        strides = (heads * queries * pitch, pitch, queries * pitch)
        return make(self._dq_sums, "f32", shape, strides, (16, 32))

    def _gemms(self) -> Launch:
        work = self._work
        tiling = self._tiling
        tiles = self._before.slots * self._before.heads
        can_split = _can_split(work.form, self._deterministic)
        splits = _splits(work, tiles) if can_split else 1
        blocks = tiles * splits if splits > 1 else min(tiles, work.hardware.sm_count)
        order = self._order()
        attention = work.attention(out="dk")
        self._before.list_blocks(order, attention, keeps_hidden=self._deterministic)
        params = Struct(
            q_map=work.head_map("q", tiling.queries),
            k_map=work.head_map("k", tiling.keys),
            v_map=work.head_map("v", tiling.keys),
            grad_map=work.head_map("grad", tiling.queries),
            dq_map=self._dq_map(),
            mask_map=self._before.mask_map,
            dq_sums=self._dq_sums,
            row_terms=self._row_terms,
            taken=self._counters,
            turns=Pointer(WORKSPACE, self._counters.offset_bytes + 4),
            grad=self._grad,
            dv=work.heads("dv"),
            order=order,
            splits=splits,
            stores_dq=int(self._stores_dq),
            attention=attention,
        )
        return Launch(
            _gemms_function(work.form, self._deterministic, splits > 1),
            grid=(blocks,),
            block=(32 * CONSUMER_WARPS + 128,),
            arguments=(params,),
            shared_bytes=_shared_memory(work.form).size_bytes,
            cluster=(splits,) if splits > 1 else None,
            dependent=True,
        )


def backward(work: Work, *, deterministic: bool = False) -> Plan | Unsupported:
    if work.hardware.target != "sm_90a":
        return Unsupported(f"the backward pass needs sm_90a, not {work.hardware.target}")
    if work.case["queries"] == 0 or work.case["keys"] == 0:
        return Unsupported("the backward pass needs at least one query and one key")
    if work.batches * work.case["heads"] * work.case["queries"] > LONGEST:
        return Unsupported(f"the backward pass takes at most {LONGEST:,} queries in all heads")
    if short.suits(work):
        return short.plan(work)
    return _Backward(work, deterministic).plan()
