"""Chooses the team that holds a row, and launches an operation's kernel on it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rooftile.spec import (
    TARGETS,
    Argument,
    Case,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Scalar,
    Tensor,
    Unsupported,
    Value,
    ceil_div,
    inputs_of,
    targets_from,
)
from rooftile.spec.variants import VECTOR_BYTES, integers, power_of_two, variant, vector_width

from ..reduce.stages import Source, Stages
from .operations import BY_COLUMN, MATRICES, SCALARS
from .problems import RowProblem

HERE = Path(__file__).parent
# Columns are counted in 32 bits.
LONGEST = 2**30
# A block with several teams has USUAL_THREADS. More than 8 blocks in a cluster is not portable.
USUAL_THREADS, MOST_THREADS, MOST_PARTS = 256, 512, 8
# By what a thread keeps in registers: one row, two, or two and the sums of a gradient. Small blocks come
# before large ones, since they interleave better on an SM, and small clusters before large ones.
ONE_ROW = ((4, USUAL_THREADS, 1), (8, USUAL_THREADS, MOST_PARTS), (8, MOST_THREADS, MOST_PARTS))
TWO_ROWS = (
    (4, USUAL_THREADS, MOST_PARTS),
    (4, MOST_THREADS, MOST_PARTS),
    (8, MOST_THREADS, MOST_PARTS),
)
WITH_SUMS = ((2, MOST_THREADS, MOST_PARTS), (4, MOST_THREADS, MOST_PARTS))


class Team(NamedTuple):
    """`held` is 0 for a row that is read again in each pass."""

    threads: int
    parts: int
    held: int

    @property
    def per_block(self) -> int:
        return max(1, USUAL_THREADS // self.threads) if self.parts == 1 else 1


def team_for(vectors: int, options: Sequence[tuple[int, ...]], most_parts: int) -> Team:
    """The first that holds the row. Each option is what a thread holds, and the most threads and parts."""
    for held, most_threads, parts_allowed in options:
        parts = power_of_two(ceil_div(vectors, held * most_threads))
        threads = ceil_div(vectors, held * parts)
        if parts <= min(parts_allowed, most_parts):
            return Team(
                power_of_two(threads) if threads <= 32 else ceil_div(threads, 32) * 32, parts, held
            )
    return Team(MOST_THREADS, most_parts, 0)


def plan(
    problem: RowProblem, case: Case, hardware: Hardware, team: Team | None = None
) -> Plan | Unsupported:
    tensors, rows, length, operation = (
        problem.tensors(case),
        case["rows"],
        case["length"],
        problem.operation,
    )
    along = [each for name, each in tensors.items() if name in MATRICES or name in BY_COLUMN]
    if not 1 <= length <= LONGEST:
        return Unsupported(f"a row must have from 1 to {LONGEST:,} elements")
    if length > 1 and any(each.element_strides[-1] != 1 for each in along):
        return Unsupported("a row's elements must be contiguous; pass a copy")
    summed = [name for name in operation.outputs if name in BY_COLUMN]
    if not rows and not summed:
        return Plan(())
    width = vector_width(along, length)
    is_narrow = width < vector_width([Tensor(problem.dtype, ())])
    rows_held = sum(name in MATRICES for name in inputs_of(tensors))
    # Narrow vectors take fewer registers, and more of them must be in flight.
    options = [
        (held << is_narrow, *limits)
        for held, *limits in (WITH_SUMS if summed else ONE_ROW if rows_held == 1 else TWO_ROWS)
    ]
    team = team or team_for(
        length // width, options, MOST_PARTS if hardware.target == "sm_90a" else 1
    )
    # Two blocks of the most threads leave each 64 registers, of which half can hold rows.
    blocks_per_sm = 1 if summed or rows_held * team.held >> is_narrow > 8 else 2
    blocks, threads = ceil_div(rows, team.per_block), team.threads * team.per_block
    # Two sums leave no registers for a row, and a cluster waits too long for one.
    is_staged = len(summed) + (team.parts > 1) > 1 and team.held > 0 and not is_narrow
    is_staged &= hardware.target != "sm_75"
    staged_bytes = (2 * rows_held + (team.parts > 1)) * team.held * threads * VECTOR_BYTES
    # A block keeps a little for its reductions.
    is_staged &= staged_bytes + 4096 <= hardware.shared_bytes_per_block
    if summed:
        blocks = max(
            1,
            min(
                blocks,
                hardware.resident_clusters(team.parts, blocks_per_sm * MOST_THREADS // threads),
            ),
        )

    stages, teams = Stages(hardware), blocks * team.per_block
    partials = {name: stages.scratch(4 * teams * length) for name in summed}
    arguments: list[Argument] = []
    for name, tensor in tensors.items():
        arguments.append(partials.get(name) or Pointer(name))
        arguments += [Value("s64", tensor.element_strides[0])] * (name in MATRICES)
    arguments += [Scalar(SCALARS[name], name) for name in problem.scalars]
    function = variant(
        *(operation.name, HERE / f"{operation.source}.cu", "SHFL.BFLY"),
        ("sm_90a",) if team.parts > 1 else targets_from("sm_80") if is_staged else TARGETS,
        DTYPE=problem.dtype.upper(),
        WIDTH=width,
        HELD=team.held,
        STAGED=int(is_staged),
        CLUSTERED=int(team.parts > 1),
        MOST_THREADS=MOST_THREADS,
        MOST_PARTS=MOST_PARTS,
        BLOCKS_PER_SM=blocks_per_sm,
    )
    arguments += [Value("s64", rows), *integers(length, team.parts)]
    cluster = (team.parts,) if team.parts > 1 else None
    stages.add(
        Launch(
            function,
            (blocks * team.parts,),
            (team.threads, team.per_block),
            tuple(arguments),
            is_staged * staged_bytes,
            cluster=cluster,
        )
    )
    for name, pointer in partials.items():
        stages.reduce(
            "Sum", Source(pointer, Tensor("f32", (1, teams, length))), Pointer(name), problem.dtype
        )
    return stages.plan()
