"""Chooses the team of threads that holds a row, and launches an operation's kernel on it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rooftile.parts.stages import FLOAT_BYTES, Source, Stages, reduce_variants
from rooftile.spec import (
    TARGETS,
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Scalar,
    Struct,
    Tensor,
    Unsupported,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import VECTOR_BYTES, power_of_two, variant, vector_width, vector_widths

from .operations import BY_COLUMN, MATRICES, SCALARS
from .problems import RowProblem

HERE = Path(__file__).parent
# Columns are counted in 32 bits.
LONGEST = 2**30
# Of a block with several teams.
USUAL_THREADS = 256
MOST_THREADS = 512
# More blocks in a cluster are not portable.
MOST_PARTS = 8
# The shared memory that a block keeps for its reductions.
REDUCTION_BYTES = 4096


class Option(NamedTuple):
    """A kind of team: the vectors of a row that a thread holds, and how large the team may grow."""

    held: int
    most_threads: int
    most_parts: int


# By what a thread keeps in registers: one row, two, or two and the sums of a gradient. Small blocks come
# before large ones, since they interleave better on an SM, and small clusters before large ones.
ONE_ROW = (
    Option(4, USUAL_THREADS, 1),
    Option(8, USUAL_THREADS, MOST_PARTS),
    Option(8, MOST_THREADS, MOST_PARTS),
)
TWO_ROWS = (
    Option(4, USUAL_THREADS, MOST_PARTS),
    Option(4, MOST_THREADS, MOST_PARTS),
    Option(8, MOST_THREADS, MOST_PARTS),
)
WITH_SUMS = (
    Option(2, MOST_THREADS, MOST_PARTS),
    Option(4, MOST_THREADS, MOST_PARTS),
)


class Team(NamedTuple):
    """`threads` in each of `parts` blocks of a cluster. `held` is 0 for a row that is read again in each pass."""

    threads: int
    parts: int
    held: int

    @property
    def is_cluster(self) -> bool:
        return self.parts > 1

    @property
    def per_block(self) -> int:
        return 1 if self.is_cluster else max(1, USUAL_THREADS // self.threads)

    @property
    def block_threads(self) -> int:
        return self.threads * self.per_block

    def launch(
        self, function: Function, clusters: int, params: Struct, shared_bytes: int = 0
    ) -> Launch:
        """A block that is in no cluster counts as one."""
        return Launch(
            function,
            grid=(clusters * self.parts,),
            block=(self.threads, self.per_block),
            arguments=(params,),
            shared_bytes=shared_bytes,
            cluster=(self.parts,) if self.is_cluster else None,
        )


class Work(NamedTuple):
    """What a team must keep: rows of `matrices` inputs, and `sums` gradients that it adds up over rows.

    `is_narrow` if alignment leaves a vector shorter than 16 bytes. `parameters` counts the weights and
    biases that it loads together with the row.
    """

    matrices: int
    sums: int
    is_narrow: bool
    parameters: int = 0

    def options(self) -> Sequence[Option]:
        if self.sums:
            options: Sequence[Option] = WITH_SUMS
        elif self.matrices == 1:
            options = ONE_ROW
        else:
            options = TWO_ROWS
        if self.is_narrow:
            # Narrow vectors take fewer registers, and more of them must be in flight.
            return [option._replace(held=2 * option.held) for option in options]
        return options


def team_threads(needed: int) -> int:
    """A team is an even share of a warp, or whole warps."""
    return power_of_two(needed) if needed <= 32 else ceil_div(needed, 32) * 32


def team_for(vectors: int, work: Work, hardware: Hardware) -> Team:
    """The first option that holds the row."""
    most_parts = MOST_PARTS if hardware.target == "sm_90a" else 1
    for option in work.options():
        parts = power_of_two(ceil_div(vectors, option.held * option.most_threads))
        if parts <= min(option.most_parts, most_parts):
            threads = team_threads(ceil_div(vectors, option.held * parts))
            return Team(threads, parts, option.held)
    return Team(MOST_THREADS, most_parts, held=0)


def _blocks_per_sm(team: Team, work: Work) -> int:
    """Two blocks of the most threads leave each thread 64 registers, of which half can hold rows."""
    registers_per_vector = 2 if work.is_narrow else 4
    registers = (work.matrices + work.parameters) * team.held * registers_per_vector
    return 1 if work.sums or registers > 32 else 2


def _wants_stages(team: Team, work: Work, target: str) -> bool:
    # Two sums leave no registers for a row, and with one a cluster waits too long for its row.
    is_wanted = work.sums >= (1 if team.is_cluster else 2)
    return is_wanted and team.held > 0 and not work.is_narrow and target != "sm_75"


def _staged_bytes(team: Team, work: Work, hardware: Hardware) -> int:
    """The shared memory in which rows wait, or 0 if they go straight to registers."""
    if not _wants_stages(team, work, hardware.target):
        return 0
    buffers = 2 * work.matrices
    if team.is_cluster:
        # For the weights.
        buffers += 1
    size_bytes = buffers * team.held * team.block_threads * VECTOR_BYTES
    return size_bytes if size_bytes + REDUCTION_BYTES <= hardware.shared_bytes_per_block else 0


def _targets(team: Team, is_staged: bool) -> tuple[str, ...]:
    if team.is_cluster:
        return ("sm_90a",)
    return targets_from("sm_80") if is_staged else TARGETS


def work_of(problem: RowProblem, width: int, *, holds_parameters: bool = False) -> Work:
    operation = problem.operation
    parameters = sum(name in BY_COLUMN for name in operation.operands)
    return Work(
        matrices=sum(name in MATRICES for name in operation.operands),
        sums=len(summed_outputs(problem)),
        is_narrow=width < vector_widths(problem.dtype)[0],
        parameters=parameters if holds_parameters else 0,
    )


def function_of(
    problem: RowProblem, work: Work, width: int, team: Team, *, is_staged: bool, source: str = ""
) -> Function:
    """A team's threads and its count of parts are left to the launch."""
    source = source or ("few_rows" if work.parameters else problem.operation.source)
    sums = {"SUMS": work.sums} if source == "norm_backward" else {}
    return variant(
        problem.operation.name,
        HERE / f"{source}.cu",
        "SHFL.BFLY",
        _targets(team, is_staged),
        DTYPE=problem.dtype.upper(),
        WIDTH=width,
        HELD=team.held,
        STAGED=int(is_staged),
        CLUSTERED=int(team.is_cluster),
        MOST_THREADS=MOST_THREADS,
        MOST_PARTS=MOST_PARTS,
        BLOCKS_PER_SM=_blocks_per_sm(team, work),
        **sums,
    )


def kinds_of_team(work: Work, target: str) -> Iterator[Team]:
    """One of each kind that `team_for` gives."""
    most_parts = MOST_PARTS if target == "sm_90a" else 1
    for option in work.options():
        for parts in (1, min(option.most_parts, most_parts)):
            yield Team(option.most_threads, parts, option.held)
    yield Team(MOST_THREADS, most_parts, held=0)


def variants(problem: RowProblem, target: str) -> Iterator[Function]:
    for width in vector_widths(problem.dtype):
        work = work_of(problem, width)
        for team in kinds_of_team(work, target):
            yield function_of(problem, work, width, team, is_staged=False)
            if _wants_stages(team, work, target):
                yield function_of(problem, work, width, team, is_staged=True)
    if work.sums:
        yield from reduce_variants("Sum", "f32", problem.dtype)


def operands_of(
    problem: RowProblem, tensors: Mapping[str, Tensor], partial_sums: Mapping[str, Pointer]
) -> Struct:
    """Each kernel's struct names its members as the problem names its operands."""
    members: dict[str, Struct | Pointer | Scalar | None] = {}
    for name, tensor in tensors.items():
        if name in MATRICES:
            members[name] = Struct(first=Pointer(name), pitch=tensor.element_strides[0])
        else:
            members[name] = Pointer(name)
    for name in BY_COLUMN:
        if name in problem.operation.outputs:
            members[name] = partial_sums.get(name)
    for name in problem.scalars:
        members[name] = Scalar(SCALARS[name], name)
    return Struct(**members)


def width_of(tensors: Mapping[str, Tensor], length: int) -> int | Unsupported:
    """The elements of a vector, if any kernel can take these arrays."""
    along_rows = [each for name, each in tensors.items() if name in MATRICES or name in BY_COLUMN]
    if not 1 <= length <= LONGEST:
        return Unsupported(f"a row must have from 1 to {LONGEST:,} elements")
    if length > 1 and any(each.element_strides[-1] != 1 for each in along_rows):
        return Unsupported("a row's elements must be contiguous; pass a copy")
    return vector_width(along_rows, length)


def summed_outputs(problem: RowProblem) -> list[str]:
    """The gradients that are sums over the rows. Frozen parameters have none."""
    return [name for name in problem.outputs if name in BY_COLUMN]


def plan(
    problem: RowProblem,
    case: Case,
    hardware: Hardware,
    team: Team | None = None,
    *,
    holds_parameters: bool = False,
) -> Plan | Unsupported:
    tensors = problem.tensors(case)
    rows = case["rows"]
    length = case["length"]
    width = width_of(tensors, length)
    if isinstance(width, Unsupported):
        return width
    summed = summed_outputs(problem)
    if not rows and not summed:
        return Plan(())

    work = work_of(problem, width, holds_parameters=holds_parameters)
    team = team or team_for(length // width, work, hardware)
    blocks_per_sm = _blocks_per_sm(team, work)
    staged_bytes = _staged_bytes(team, work, hardware)
    clusters = ceil_div(rows, team.per_block)
    if summed:
        # The grid is persistent, since each team leaves a row of partial sums.
        resident_blocks = blocks_per_sm * MOST_THREADS // team.block_threads
        clusters = max(1, min(clusters, hardware.resident_clusters(team.parts, resident_blocks)))
    teams = clusters * team.per_block

    stages = Stages(hardware)
    partial_sums = {name: stages.scratch(teams * length * FLOAT_BYTES) for name in summed}
    function = function_of(problem, work, width, team, is_staged=staged_bytes > 0)
    sizes = Struct(rows=rows, length=length, parts=team.parts)
    params = operands_of(problem, tensors, partial_sums) | Struct(sizes=sizes)
    stages.add(team.launch(function, clusters, params, staged_bytes))
    for name, pointer in partial_sums.items():
        source = Source(pointer, Tensor("f32", (1, teams, length)))
        stages.reduce("Sum", source, Pointer(name), problem.dtype)
    return stages.plan()
