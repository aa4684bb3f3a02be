"""Plans softmax and the loss on peeled.cu, for rows that the general kernel would load in narrow vectors."""

from collections.abc import Iterator

from rooftile.parts.stages import Stages
from rooftile.spec import (
    OUTPUT,
    Case,
    Function,
    Hardware,
    Plan,
    Pointer,
    Struct,
    Unsupported,
    ceil_div,
)
from rooftile.spec.variants import vector_widths

from . import plans
from .plans import Team
from .problems import RowProblem
from .specialists import Specialist

# A row needs a whole warp for its ends. On shorter ones most of that would have no vector.
WARP = 32
LEAST_LENGTH = 192
# The general kernel keeps up with vectors of half the full width, and not with less.
MOST_NARROW_SHARE = 4


def _function(problem: RowProblem, team: Team) -> Function:
    width = vector_widths(problem.dtype)[0]
    work = plans.work_of(problem, width)
    return plans.function_of(problem, work, width, team, is_staged=False, source="peeled")


def plan(problem: RowProblem, case: Case, hardware: Hardware) -> Plan | Unsupported:
    tensors = problem.tensors(case)
    rows = case["rows"]
    length = case["length"]
    narrow = plans.width_of(tensors, length)
    if isinstance(narrow, Unsupported):
        return narrow
    width = vector_widths(problem.dtype)[0]
    if narrow * MOST_NARROW_SHARE > width or length < LEAST_LENGTH:
        return Unsupported(f"it is for rows of {LEAST_LENGTH} or more that are far from aligned")
    # The head has up to two vectors less an element, and the tail at least one vector.
    vectors = (length - (3 * width - 1)) // width
    team = plans.team_for(vectors, plans.work_of(problem, width), hardware)
    if not team.held:
        return Unsupported("a block, or on sm_90a a cluster, must hold a row")
    if not rows:
        return Plan(())
    team = team._replace(threads=max(WARP, team.threads))
    anchor = OUTPUT if OUTPUT in tensors else "x"
    sizes = Struct(
        interior=Struct(rows=rows, length=vectors * width, parts=team.parts),
        anchor=Struct(first=Pointer(anchor), pitch=tensors[anchor].element_strides[0]),
        length=length,
    )
    params = plans.operands_of(problem, tensors, {}) | Struct(sizes=sizes)
    stages = Stages(hardware)
    stages.add(team.launch(_function(problem, team), ceil_div(rows, team.per_block), params))
    return stages.plan()


def variants(problem: RowProblem, target: str) -> Iterator[Function]:
    work = plans.work_of(problem, vector_widths(problem.dtype)[0])
    return (_function(problem, team) for team in plans.kinds_of_team(work, target) if team.held)


PEELED = Specialist(
    "peeled",
    serves=lambda problem: problem.operation.source == "softmax",
    plan=plan,
    variants=variants,
    ranges={},
    is_preferred=lambda problem, case: True,
)
