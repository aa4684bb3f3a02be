"""The backward pass's three launches: the row terms, the GEMMs, and the rounding of dQ."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rooftile.spec import (
    WORKSPACE,
    Function,
    Launch,
    Plan,
    Pointer,
    Struct,
    TensorMap,
    Unsupported,
    ceil_div,
)

from ..shared_memory import STAGE_BARRIER_BYTES, SharedMemory
from ..work import Form, Work
from .problems import LARGEST_HEAD

HERE = Path(__file__).parent
TILE_KEYS = 128
STAGES = 2
CONSUMER_WARPS = 8
# For query_rows.cu, in which a thread has 8 elements.
ROW_THREADS = 256


class Workspace(NamedTuple):
    """dQ's FP32 accumulators, each query's row term, and the counters that the blocks take turns by."""

    dq_sums: Pointer
    row_terms: Pointer
    turns: Pointer
    turn_count: int

    @property
    def size_bytes(self) -> int:
        return self.turns.offset_bytes + 4 * self.turn_count


def _rows(work: Work) -> int:
    return work.batches * work.case["heads"] * work.case["queries"]


def _tile_queries(form: Form) -> int:
    """Each of the two consumers makes 64 x 64 of dQ."""
    return 2 * 64 * 64 // form.head_dim


def _workspace(work: Work, deterministic: bool) -> Workspace:
    dq_bytes = 4 * _rows(work) * work.head_dim
    terms_bytes = 4 * _rows(work)
    return Workspace(
        dq_sums=Pointer(WORKSPACE),
        row_terms=Pointer(WORKSPACE, dq_bytes),
        turns=Pointer(WORKSPACE, dq_bytes + terms_bytes),
        turn_count=work.tiles(_tile_queries(work.form)) * CONSUMER_WARPS if deterministic else 0,
    )


def _shared_memory(form: Form) -> SharedMemory:
    tile_queries = _tile_queries(form)
    token_bytes = 2 * form.head_dim
    shared = SharedMemory()
    shared.add("K", TILE_KEYS * token_bytes)
    shared.add("V", TILE_KEYS * token_bytes)
    # Q, the output's gradient, and 1 KiB for each query's lse and row term.
    shared.add("STAGES", 2 * tile_queries * token_bytes + 1024, STAGES)
    shared.add("DS", 2 * TILE_KEYS * tile_queries, count=2)
    # A warp's 16 x 64 of dQ, in FP32.
    shared.add("DQ", 4 * 16 * 64, CONSUMER_WARPS)
    shared.add("STAGE_BARRIERS", STAGE_BARRIER_BYTES, STAGES)
    shared.add("KEYS_BARRIER", 8)
    return shared


def _rows_function(form: Form, symbol: str) -> Function:
    return form.function(
        symbol, HERE / "query_rows.cu", "EXIT", THREADS=ROW_THREADS, PACKED=int(form.is_packed)
    )


def _gemms_function(form: Form, deterministic: bool) -> Function:
    return form.function(
        "attention_backward",
        HERE / "backward.cu",
        f"HGMMA.64x{_tile_queries(form)}x16.F32",
        TILE_M=_tile_queries(form),
        TILE_N=TILE_KEYS,
        STAGES=STAGES,
        PACKED=int(form.is_packed),
        DETERMINISTIC=int(deterministic),
        **_shared_memory(form).defines,
    )


def backward_variants(
    form: Form, target: str, *, deterministic: bool = False
) -> Iterator[Function]:
    if target == "sm_90a" and form.head_dim <= LARGEST_HEAD:
        yield _rows_function(form, "attention_row_terms")
        yield _gemms_function(form, deterministic)
        yield _rows_function(form, "attention_round_dq")


def _over_rows(work: Work, symbol: str, params: Struct) -> Launch:
    function = _rows_function(work.form, symbol)
    threads = _rows(work) * work.head_dim // 8
    return Launch(
        function,
        grid=(ceil_div(threads, ROW_THREADS),),
        block=(ROW_THREADS,),
        arguments=(params,),
        dependent=True,
    )


def _row_terms(work: Work, workspace: Workspace) -> Launch:
    params = Struct(
        row_terms=workspace.row_terms,
        dq_sums=workspace.dq_sums,
        turns=workspace.turns,
        turn_count=workspace.turn_count,
        grad=work.heads("grad"),
        attention=work.attention(out="o"),
    )
    return _over_rows(work, "attention_row_terms", params)


def _gemms(work: Work, workspace: Workspace, deterministic: bool) -> Launch:
    tile_queries = _tile_queries(work.form)
    shared = _shared_memory(work.form)
    function = _gemms_function(work.form, deterministic)
    dq_sums = TensorMap(
        WORKSPACE,
        "f32",
        shape=(work.batches, work.case["heads"], work.case["queries"], work.head_dim),
        box=(1, 1, 16, 32),
    )
    key_slots = work.slots(TILE_KEYS, "keys")
    order = Struct(
        sequences=work.sequences(), key_slots=key_slots, query_slots=work.slots(tile_queries)
    )
    params = Struct(
        q_map=work.tensor_map("q", tile_queries),
        k_map=work.tensor_map("k", TILE_KEYS),
        v_map=work.tensor_map("v", TILE_KEYS),
        grad_map=work.tensor_map("grad", tile_queries),
        dq_sums=dq_sums,
        row_terms=workspace.row_terms,
        turns=workspace.turns,
        grad=work.heads("grad"),
        dv=work.heads("dv"),
        order=order,
        attention=work.attention(out="dk"),
    )
    return Launch(
        function,
        grid=(work.batches * work.case["kv_heads"] * key_slots,),
        block=(32 * CONSUMER_WARPS + 128,),
        arguments=(params,),
        shared_bytes=shared.size_bytes,
        dependent=True,
    )


def _round_dq(work: Work, workspace: Workspace) -> Launch:
    params = Struct(
        dq_sums=workspace.dq_sums,
        row_terms=workspace.row_terms,
        grad=work.heads("grad"),
        sequences=work.sequences(),
        attention=work.attention(out="dq"),
    )
    return _over_rows(work, "attention_round_dq", params)


def backward(work: Work, *, deterministic: bool = False) -> Plan | Unsupported:
    if work.hardware.target != "sm_90a":
        return Unsupported(f"the backward pass needs sm_90a, not {work.hardware.target}")
    if work.head_dim > LARGEST_HEAD:
        return Unsupported(f"the backward pass takes heads of up to {LARGEST_HEAD}")
    if work.case["queries"] == 0 or work.case["keys"] == 0:
        return Unsupported("the backward pass needs at least one query and one key")
    workspace = _workspace(work, deterministic)
    launches = (
        _row_terms(work, workspace),
        _gemms(work, workspace, deterministic),
        _round_dq(work, workspace),
    )
    return Plan(launches, workspace_bytes=workspace.size_bytes, zeroed_bytes=0)
