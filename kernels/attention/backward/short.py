"""The launch of short.cu, which makes the whole backward pass of a short sequence."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from rooftile.spec import Function, Launch, Plan, Struct, ceil_div

from ..forms import DIMS, Form
from ..preparation import Preparation, Tiling
from ..shared_memory import SharedMemory
from ..work import Work
from .sinks import sinks_gradient

HERE = Path(__file__).parent
QUERIES = 64
# By a tile's keys, as many as shared memory has room for.
BLOCKS_PER_SM = {64: 3, 128: 2}
HEAD_BYTES = 128
# A block walks its steps alone. With more of them, the other kernel's clusters are quicker.
MOST_STEPS = 2


def _tiles_keys(form: Form) -> tuple[int, ...]:
    """Without a mask, the other kernel keeps up where its own tile of 128 keys is over half full."""
    if form.dims != DIMS[0] or form.is_ragged:
        return ()
    return (64, 128) if form.mask else (64,)


def suits(work: Work) -> bool:
    steps = work.group * ceil_div(work.case["queries"], QUERIES)
    return work.case["keys"] <= max(_tiles_keys(work.form), default=0) and steps <= MOST_STEPS


@cache
def _shared_memory(keys: int) -> SharedMemory:
    shared = SharedMemory()
    for name in ("K", "V", "DS"):
        shared.add(name, keys * HEAD_BYTES)
    shared.add("Q", QUERIES * HEAD_BYTES, count=2)
    shared.add("GRAD", QUERIES * HEAD_BYTES, count=2)
    shared.add("O", QUERIES * HEAD_BYTES)
    # Each query's lse, its error and the row term.
    shared.add("NUMBERS", 3 * 4 * QUERIES)
    return shared


@cache
def _function(form: Form, keys: int) -> Function:
    return form.unlisted.function(
        "attention_backward_short",
        HERE / "short.cu",
        "HMMA.16816.F32",
        TILE_M=QUERIES,
        TILE_N=keys,
        BLOCKS_PER_SM=BLOCKS_PER_SM[keys],
        **_shared_memory(keys).defines,
    )


def variants(form: Form) -> Iterator[Function]:
    return (_function(form, keys) for keys in _tiles_keys(form))


def plan(work: Work) -> Plan:
    keys = min(each for each in _tiles_keys(work.form) if each >= work.case["keys"])
    before = Preparation(work, work.form.unlisted, Tiling(QUERIES, keys, keeps_keys=True))
    row_terms = before.allocate(4 * work.batches * work.case["heads"] * work.case["queries"])
    params = Struct(
        row_terms=row_terms,
        o=work.heads("o"),
        grad=work.heads("grad"),
        dq=work.heads("dq"),
        dv=work.heads("dv"),
        sequences=before.sequences,
        attention=work.attention(out="dk"),
    )
    launch = Launch(
        _function(work.form, keys),
        grid=(before.heads,),
        block=(2 * keys,),
        arguments=(params,),
        shared_bytes=_shared_memory(keys).size_bytes,
        dependent=True,
    )
    return before.plan(launch, *sinks_gradient(work, row_terms, before.sequences))
