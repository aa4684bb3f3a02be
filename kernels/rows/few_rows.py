"""For so few rows that a call's time is one thread's chain of latencies, and not the memory's bandwidth.

The row has as many threads as it can use, and the weights are loaded together with it. So the chain
has one trip to DRAM, where the general plan's has one more for each vector that a thread holds.
Softmax has no weights, so it gets only the threads.
"""

from collections.abc import Iterator

from rooftile.formats import storage
from rooftile.spec import Case, Function, Hardware, Plan, Unsupported, ceil_div
from rooftile.spec.variants import vector_widths

from . import plans
from .plans import MOST_THREADS, Team, Work
from .problems import RowProblem
from .specialists import Specialist

# The vectors that a thread can hold. Narrow ones take half the registers, so it holds twice as many.
HELD = (2, 4)
# Of a matrix, up to which this is faster than the general plan. The weights' registers cost occupancy,
# which LayerNorm's two reductions need unless a row is long. Softmax has no wait for weights to save.
MOST_SOFTMAX_BYTES = 2 << 20
MOST_NORM_BYTES = 16 << 20
MOST_SHORT_LAYERNORM_BYTES = 4 << 20
LONG_ROW_BYTES = 8 << 10


def _held(work: Work) -> list[int]:
    return [2 * held if work.is_narrow else held for held in HELD]


def plan(
    problem: RowProblem, case: Case, hardware: Hardware, *, per_thread: int
) -> Plan | Unsupported:
    """A thread takes `per_thread` vectors, or more if a block has too few threads for that."""
    width = plans.width_of(problem.tensors(case), case["length"])
    if isinstance(width, Unsupported):
        return width
    vectors = case["length"] // width
    for held in _held(plans.work_of(problem, width)):
        if vectors <= held * MOST_THREADS:
            threads = min(MOST_THREADS, plans.team_threads(ceil_div(vectors, per_thread)))
            team = Team(threads, parts=1, held=held)
            return plans.plan(problem, case, hardware, team, holds_parameters=True)
    return Unsupported("one block must hold a row")


def variants(problem: RowProblem, _target: str, *, per_thread: int) -> Iterator[Function]:
    for width in vector_widths(problem.dtype):
        work = plans.work_of(problem, width, holds_parameters=True)
        for held in _held(work):
            team = Team(MOST_THREADS, parts=1, held=held)
            yield plans.function_of(problem, work, width, team, is_staged=False)


def _serves(problem: RowProblem) -> bool:
    """Not a loss, whose rows are longer than a block holds."""
    is_loss = "target" in problem.operation.operands
    return not is_loss and problem.operation.source != "norm_backward"


def _is_preferred(problem: RowProblem, case: Case) -> bool:
    operands = problem.operation.operands
    row_bytes = case["length"] * storage(problem.dtype).itemsize
    matrix_bytes = case["rows"] * row_bytes
    if "weight" not in operands:
        return matrix_bytes <= MOST_SOFTMAX_BYTES
    if "bias" in operands and row_bytes < LONG_ROW_BYTES:
        return matrix_bytes <= MOST_SHORT_LAYERNORM_BYTES
    return matrix_bytes <= MOST_NORM_BYTES


FEW_ROWS = Specialist("few_rows", _serves, plan, variants, {"per_thread": (2, 1)}, _is_preferred)
