"""Plans a reduction as launches of reduce.cu. Other families end their own sums with it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rooftile.spec import (
    WORKSPACE,
    Argument,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Tensor,
    Value,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import integers, power_of_two, variant, vector_width

HERE = Path(__file__).parent
THREADS, THREADS_PER_SM = 256, 2048
# A thread has this many loads in flight, and makes at most MOST_STEPS, so that the last wave is short.
LOADS, MOST_STEPS, LEAST_STEPS, WIDE = 8, 128, 16, 32
# Neighbouring lanes read at least this many vectors in a run, where a row has them.
LEAST_LANES = 4
# The limits of a grid's y and of a block's z.
MOST_SPLITS, MOST_DEPTH = 65535, 64
# A second stage has few blocks, so past this many steps for a thread it is split again.
MOST_JOINED_STEPS = 64


class Source(NamedTuple):
    """`tensor` is outer x length x inner, and only its first axis may be strided."""

    pointer: Pointer
    tensor: Tensor
    is_states: bool = False


@dataclass
class Stages:
    """A plan in the making. Every launch waits for the one before it, so each can be a dependent one."""

    hardware: Hardware
    launches: list[Launch] = field(default_factory=list)
    used: int = 0

    def scratch(self, size_bytes: int) -> Pointer:
        start, self.used = self.used, self.used + ceil_div(size_bytes, 128) * 128
        return Pointer(WORKSPACE, start)

    def add(self, launch: Launch) -> None:
        self.launches.append(
            replace(launch, dependent=self.hardware.target in targets_from("sm_90a"))
        )

    def plan(self) -> Plan:
        return Plan(tuple(self.launches), self.used, zeroed_bytes=0)

    def reduce(
        self, reducer: str, source: Source, out: Pointer, dtype: str | None, count: int = 0
    ) -> None:
        """`reducer` is in reducers.cuh. With no `dtype`, the results are left as its states."""
        outer, length, inner = source.tensor.shape
        is_folded = inner == 1 and not source.is_states
        flat = Tensor(
            source.tensor.dtype,
            (outer, 1),
            source.tensor.offset,
            (source.tensor.element_strides[0], 1),
        )
        width = 1 if source.is_states else vector_width([flat], length if is_folded else inner)
        steps, vectors = (length // width, 1) if is_folded else (length, inner // width)
        wide = min(8 if source.is_states else WIDE, power_of_two(vectors))
        lanes = max(ceil_div(steps, LEAST_STEPS), min(steps, LEAST_LANES // wide))
        tall = min(THREADS // wide, power_of_two(lanes))
        wide = min(THREADS // tall, power_of_two(vectors))
        deep, across = min(MOST_DEPTH, THREADS // (wide * tall)), ceil_div(vectors, wide)
        blocks = across * ceil_div(outer, deep)
        filling = blocks * THREADS * steps // (tall * self.hardware.sm_count * THREADS_PER_SM)
        each = MOST_JOINED_STEPS if source.is_states else min(MOST_STEPS, max(2 * LOADS, filling))
        share = tall * max(each, ceil_div(steps, tall * MOST_SPLITS))
        splits, size = ceil_div(steps, share), 16 if reducer == "Moments" else 4
        to = self.scratch(splits * outer * inner * size) if splits > 1 else out
        is_final = splits == 1 and dtype is not None
        function = variant(
            *("reduce", HERE / "reduce.cu"),
            REDUCER=reducer,
            DTYPE=source.tensor.dtype.upper(),
            OUT_DTYPE=str(dtype if is_final else "f32").upper(),
            WIDTH=width,
            FOLD=int(is_folded),
            FROM_STATES=int(source.is_states),
            TO_STATES=int(not is_final),
            THREADS=THREADS,
            LOADS=LOADS,
        )
        sizes = integers(outer, steps, vectors, flat.element_strides[0], share, dtype="s64")
        arguments: tuple[Argument, ...] = (
            source.pointer,
            to,
            *sizes,
            Value("u32", across),
            Value("f32", float(count or length)),
        )
        self.add(Launch(function, (blocks, splits), (wide, tall, deep), arguments))
        if splits > 1:
            states = Source(to, Tensor("f32", (1, splits, outer * inner)), is_states=True)
            self.reduce(reducer, states, out, dtype, count or length)
