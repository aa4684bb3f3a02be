"""Plans that take several launches, and reductions as launches of reduce.cu."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rooftile.spec import (
    WORKSPACE,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Struct,
    Tensor,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import power_of_two, variant, vector_width, vector_widths

SOURCE = Path(__file__).with_name("reduce.cu")
THREADS = 256
THREADS_PER_SM = 2048
# The loads that a thread has in flight.
LOADS = 8
# A step is one vector of the reduced axis. A thread takes few enough that the last wave is short.
LEAST_STEPS = 16
MOST_STEPS = 128
# A second stage has few blocks, so past this many steps for a thread it is split again.
MOST_JOINED_STEPS = 64
# Neighbouring lanes read at least this many vectors in a run, where a row has them.
LEAST_LANES = 4
# The limits of a grid's y and of a block's z.
MOST_SPLITS = 65535
MOST_DEPTH = 64
# The sizes of the reducers in rooftile/reducers.cuh.
MOMENTS_BYTES = 16
FLOAT_BYTES = 4
SCRATCH_ALIGNMENT = 128


class Source(NamedTuple):
    """`tensor` is (outer, length, inner), and only its first axis may be strided.

    If `is_states`, its elements are the reducers that an earlier launch left.
    """

    pointer: Pointer
    tensor: Tensor
    is_states: bool = False


class _Block(NamedTuple):
    """A block's threads along each axis of the source: its x, y and z."""

    inner: int
    length: int
    outer: int


def _block_for(steps: int, vectors: int, is_states: bool) -> _Block:
    preferred_inner = min(8 if is_states else 32, power_of_two(vectors))
    lanes = max(ceil_div(steps, LEAST_STEPS), min(steps, LEAST_LANES // preferred_inner))
    length = min(THREADS // preferred_inner, power_of_two(lanes))
    inner = min(THREADS // length, power_of_two(vectors))
    outer = min(MOST_DEPTH, THREADS // (inner * length))
    return _Block(inner, length, outer)


def _vector_width(source: Source, contiguous_size: int) -> int:
    if source.is_states:
        return 1
    tensor = source.tensor
    strides = (tensor.element_strides[0], 1)
    first_elements = Tensor(tensor.dtype, (tensor.shape[0], 1), tensor.offset, strides)
    return vector_width([first_elements], contiguous_size)


def _reduce_function(
    reducer: str, dtype: str, out_dtype: str | None, width: int, is_folded: bool, from_states: bool
) -> Function:
    return variant(
        "reduce",
        SOURCE,
        REDUCER=reducer,
        DTYPE=dtype.upper(),
        OUT_DTYPE=(out_dtype or "f32").upper(),
        WIDTH=width,
        FOLD=int(is_folded),
        FROM_STATES=int(from_states),
        TO_STATES=int(out_dtype is None),
        THREADS=THREADS,
        LOADS=LOADS,
    )


def reduce_variants(reducer: str, dtype: str, out_dtype: str | None) -> Iterator[Function]:
    """All that `Stages.reduce` may launch, for a source of this type or of states."""
    for written in (out_dtype, None):
        yield _reduce_function(reducer, "f32", written, width=1, is_folded=False, from_states=True)
        for width in vector_widths(dtype):
            for is_folded in (False, True):
                yield _reduce_function(reducer, dtype, written, width, is_folded, from_states=False)


@dataclass
class Stages:
    """Builds a plan. Every launch waits for the one before it, so each can be a dependent launch."""

    hardware: Hardware
    launches: list[Launch] = field(default_factory=list)
    workspace_bytes: int = 0

    def scratch(self, size_bytes: int) -> Pointer:
        """A new part of the workspace, which is not zeroed."""
        pointer = Pointer(WORKSPACE, self.workspace_bytes)
        self.workspace_bytes += ceil_div(size_bytes, SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
        return pointer

    def add(self, launch: Launch) -> None:
        is_dependent = self.hardware.target in targets_from("sm_90a")
        self.launches.append(replace(launch, dependent=is_dependent))

    def plan(self) -> Plan:
        return Plan(tuple(self.launches), self.workspace_bytes, zeroed_bytes=0)

    def reduce(
        self, reducer: str, source: Source, out: Pointer, dtype: str | None, count: int = 0
    ) -> None:
        """Adds the launches that reduce the source's middle axis.

        `reducer` is a type in rooftile/reducers.cuh. With no `dtype`, the results are left as its states.
        `count` is the elements behind each result, if an earlier launch has reduced them in part.
        """
        outer, length, inner = source.tensor.shape
        count = count or length
        # Vectors then lie along the reduced axis.
        is_folded = inner == 1 and not source.is_states
        if is_folded:
            width = _vector_width(source, length)
            steps = length // width
            vectors = 1
        else:
            width = _vector_width(source, inner)
            steps = length
            vectors = inner // width

        block = _block_for(steps, vectors, source.is_states)
        inner_blocks = ceil_div(vectors, block.inner)
        blocks = inner_blocks * ceil_div(outer, block.outer)
        steps_per_split = self._steps_per_split(steps, block, blocks, source.is_states)
        splits = ceil_div(steps, steps_per_split)
        state_bytes = MOMENTS_BYTES if reducer == "Moments" else FLOAT_BYTES
        destination = self.scratch(splits * outer * inner * state_bytes) if splits > 1 else out
        final_dtype = dtype if splits == 1 else None

        function = _reduce_function(
            reducer, source.tensor.dtype, final_dtype, width, is_folded, source.is_states
        )
        params = Struct(
            x=source.pointer,
            out=destination,
            outer=outer,
            length=steps,
            inner=vectors,
            outer_stride=source.tensor.element_strides[0],
            length_per_split=steps_per_split,
            inner_blocks=inner_blocks,
            # Unlike float(), this lets a trace serve any count.
            count=1.0 * count,
        )
        self.add(Launch(function, (blocks, splits), tuple(block), (params,)))
        if splits > 1:
            states = Source(destination, Tensor("f32", (1, splits, outer * inner)), is_states=True)
            self.reduce(reducer, states, out, dtype, count)

    def _steps_per_split(self, steps: int, block: _Block, blocks: int, is_states: bool) -> int:
        if is_states:
            per_thread = MOST_JOINED_STEPS
        else:
            resident_threads = self.hardware.sm_count * THREADS_PER_SM
            for_one_wave = blocks * THREADS * steps // (block.length * resident_threads)
            per_thread = min(MOST_STEPS, max(2 * LOADS, for_one_wave))
        for_grid_limit = ceil_div(steps, block.length * MOST_SPLITS)
        return block.length * max(per_thread, for_grid_limit)
