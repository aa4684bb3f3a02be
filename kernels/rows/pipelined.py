"""Plans the norms' backward passes on pipelined.cu.

The general kernel issues about 40 instructions an element and has one row of a team in flight. Either
keeps it from the bandwidth of an H200.
"""

from collections.abc import Iterator, Mapping

from rooftile.parts.stages import FLOAT_BYTES, Stages
from rooftile.spec import (
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Struct,
    Unsupported,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import VECTOR_BYTES, power_of_two, variant, vector_widths

from . import plans
from .plans import HERE, MOST_PARTS, MOST_THREADS, REDUCTION_BYTES, Team
from .problems import RowProblem
from .specialists import Specialist

# The vectors of a row that an SM's registers hold, with their weights and their sums.
VECTORS_PER_SM = 1024
# The shared memory that the driver keeps for each block.
RESERVED_BYTES = 1024
# Of a block of parameter_sums.cu, in which a warp reads this many rows at a time.
SUMMED_COLUMNS = 16
SUMMED_ROWS_PER_WARP = 8
# The loads that each of its threads has in flight.
SUMMED_LOADS = 5
# The vectors of a row that a thread may hold.
HELD = (2, 4)
# With fewer rows than this for each SM, a row is better spread over more threads.
LEAST_ROWS_PER_SM = 4


def _function(problem: RowProblem, held: int, stages: int, *, is_cluster: bool) -> Function:
    return variant(
        problem.operation.name,
        HERE / "pipelined.cu",
        "SHFL.BFLY",
        ("sm_90a",) if is_cluster else targets_from("sm_80"),
        DTYPE=problem.dtype.upper(),
        WIDTH=vector_widths(problem.dtype)[0],
        HELD=held,
        STAGES=stages,
        CLUSTERED=int(is_cluster),
        MOST_THREADS=VECTORS_PER_SM // held,
        MOST_PARTS=MOST_PARTS,
        BLOCKS_PER_SM=1,
    )


def _sums_function(problem: RowProblem) -> Function:
    return variant(
        "parameter_sums",
        HERE / "parameter_sums.cu",
        "SHFL.BFLY",
        DTYPE=problem.dtype.upper(),
        COLUMNS=SUMMED_COLUMNS,
        LOADS=SUMMED_LOADS,
        MOST_THREADS=MOST_THREADS,
    )


def _sums_launch(
    problem: RowProblem, partial_sums: Mapping[str, Pointer], rows: int, length: int
) -> Launch:
    gradients = {"grad_bias": Struct(partial_sums=None, out=None)}
    for name, pointer in partial_sums.items():
        gradients[name] = Struct(partial_sums=pointer, out=Pointer(name))
    warps = ceil_div(rows, SUMMED_ROWS_PER_WARP * SUMMED_LOADS)
    return Launch(
        _sums_function(problem),
        grid=(ceil_div(length, SUMMED_COLUMNS), len(partial_sums)),
        block=(min(MOST_THREADS, 32 * warps),),
        arguments=(Struct(**gradients, rows=rows, length=length),),
    )


def _ring_bytes(team: Team, stages: int) -> int:
    """For each thread and stage, its vectors of x and of grad."""
    return team.block_threads * stages * 2 * team.held * VECTOR_BYTES


def _best_held(rows: int, vectors: int, hardware: Hardware) -> int:
    """More vectors to a thread make fewer reductions, which pays unless more threads are then idle."""
    fewer, more = HELD
    if rows < LEAST_ROWS_PER_SM * hardware.sm_count:
        return fewer
    return min(more, fewer, key=lambda held: held * plans.team_threads(ceil_div(vectors, held)))


def plan(
    problem: RowProblem, case: Case, hardware: Hardware, *, held: int, stages: int
) -> Plan | Unsupported:
    """A `held` of 0 leaves it to the rule."""
    tensors = problem.tensors(case)
    rows = case["rows"]
    length = case["length"]
    width = plans.width_of(tensors, length)
    if isinstance(width, Unsupported):
        return width
    if hardware.target not in targets_from("sm_80"):
        return Unsupported(f"needs sm_80 or later, not {hardware.target}")
    if width < vector_widths(problem.dtype)[0]:
        return Unsupported("every row must be whole vectors of 16 bytes, and aligned to them")
    vectors = length // width
    parts = power_of_two(ceil_div(vectors, VECTORS_PER_SM))
    if parts > (MOST_PARTS if hardware.target == "sm_90a" else 1):
        return Unsupported("a block, or on sm_90a a cluster, must hold a row")
    held = held or _best_held(rows, ceil_div(vectors, parts), hardware)
    team = Team(plans.team_threads(ceil_div(vectors, held * parts)), parts, held)

    ring_bytes = _ring_bytes(team, stages)
    block_bytes = ring_bytes + REDUCTION_BYTES + RESERVED_BYTES
    blocks_per_sm = min(
        VECTORS_PER_SM // (held * team.block_threads),
        hardware.shared_bytes_per_block // block_bytes,
    )
    if blocks_per_sm == 0:
        return Unsupported(f"{stages} stages do not fit in shared memory")
    # The grid is persistent, since each block or cluster leaves a row of partial sums.
    resident = hardware.resident_clusters(parts, blocks_per_sm)
    clusters = max(1, min(ceil_div(rows, team.per_block), resident))

    launches = Stages(hardware)
    partial_sums = {
        name: launches.scratch(clusters * length * FLOAT_BYTES)
        for name in plans.summed_outputs(problem)
    }
    sizes = Struct(rows=rows, length=length, parts=parts)
    params = plans.operands_of(problem, tensors, partial_sums) | Struct(sizes=sizes)
    function = _function(problem, held, stages, is_cluster=team.is_cluster)
    launches.add(team.launch(function, clusters, params, ring_bytes))
    launches.add(_sums_launch(problem, partial_sums, clusters, length))
    return launches.plan()


def variants(problem: RowProblem, _target: str, *, held: int, stages: int) -> Iterator[Function]:
    for count in (held,) if held else HELD:
        for is_cluster in (False, True):
            yield _function(problem, count, stages, is_cluster=is_cluster)
    yield _sums_function(problem)


PIPELINED = Specialist(
    "pipelined",
    serves=lambda problem: bool(plans.summed_outputs(problem)),
    plan=plan,
    variants=variants,
    ranges={"held": (0, *HELD), "stages": (2, 3, 4, 6)},
    is_preferred=lambda _problem, _case: True,
)
