"""The launch of interleaved.cu, for rows that are the middle axis of a contiguous array."""

from collections.abc import Iterator

from rooftile.parts.stages import Stages
from rooftile.spec import Case, Function, Hardware, Launch, Plan, Struct, Unsupported, ceil_div
from rooftile.spec.variants import variant

from . import plans
from .operations import MATRICES
from .plans import HERE, MOST_THREADS
from .problems import RowProblem

WARP = 32
HELD = 16
LONGEST = HELD * MOST_THREADS // WARP
LEAST_THREADS = 128
MOST_ROWS = 2**31 - 1


def _function(problem: RowProblem) -> Function:
    return variant(
        problem.operation.name,
        HERE / "interleaved.cu",
        DTYPE=problem.dtype.upper(),
        HELD=HELD,
        MOST_THREADS=MOST_THREADS,
    )


def variants(problem: RowProblem) -> Iterator[Function]:
    if problem.takes_interleaved:
        yield _function(problem)


def plan(problem: RowProblem, case: Case, hardware: Hardware) -> Plan | Unsupported:
    rows = case["rows"]
    length = case["length"]
    inner = case["inner"]
    if not 1 <= length <= LONGEST or rows > MOST_ROWS:
        return Unsupported(
            f"there may be {MOST_ROWS:,} interleaved rows of 1 to {LONGEST} elements; pass a copy"
        )
    if not rows:
        return Plan(())
    team = ceil_div(length, HELD)
    across = WARP * ceil_div(LEAST_THREADS, WARP * team)
    tensors = problem.tensors(case)
    steps = {name: Struct(inner=inner) for name in tensors if name in MATRICES}
    sizes = Struct(rows=rows, length=length, inner=inner)
    params = plans.operands_of(problem, tensors, {}) | Struct(**steps, sizes=sizes)
    stages = Stages(hardware)
    stages.add(Launch(_function(problem), (ceil_div(rows, across),), (across, team), (params,)))
    return stages.plan()
