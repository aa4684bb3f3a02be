"""The launch of the recurrence in place."""

from pathlib import Path

from rooftile.spec import (
    OUTPUT,
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Scalar,
    Struct,
    Unsupported,
)
from rooftile.spec.variants import variant

from .operands import HEAD_SIZES, TARGETS, heads, objection, states
from .problems import Forward

SOURCE = Path(__file__).with_name("decode.cu")
THREADS = 64
# As in decode.cu.
LANE_COLUMNS = 4
# More lanes across read longer runs of the state's rows, and leave each lane more work for each token.
LANES_FOR_ONE_TOKEN = 8
LANES_FOR_MORE = 4


def _function(dtype: str, head_size: int, lanes_across: int) -> Function:
    return variant(
        "delta_decode",
        SOURCE,
        "FFMA",
        TARGETS,
        DTYPE=dtype.upper(),
        HEAD_DIM=head_size,
        THREADS=THREADS,
        LANES_ACROSS=lanes_across,
    )


def variants(problem: Forward, _target: str, lanes_across: int) -> list[Function]:
    choices = (lanes_across,) if lanes_across else (LANES_FOR_ONE_TOKEN, LANES_FOR_MORE)
    return [_function(problem.dtype, size, lanes) for size in HEAD_SIZES for lanes in choices]


def plan(
    problem: Forward, case: Case, hardware: Hardware, lanes_across: int = 0
) -> Plan | Unsupported:
    """The number of tokens chooses `lanes_across` where it is 0."""
    tensors = problem.tensors(case)
    if reason := objection(case, tensors, hardware):
        return Unsupported(reason)
    if not lanes_across:
        lanes_across = LANES_FOR_ONE_TOKEN if case["length"] == 1 else LANES_FOR_MORE
    params = Struct(
        **{name: heads(name, tensors) for name in ("q", "k", "v", "g", "beta", OUTPUT)},
        state=states("state", tensors),
        tokens=case["length"],
        heads=case["value_heads"],
        group=case["value_heads"] // case["key_heads"],
        normalises=int(problem.normalised),
        scale=Scalar("f32", "scale"),
    )
    block_columns = THREADS // 32 * lanes_across * LANE_COLUMNS
    blocks = case["sequences"] * case["value_heads"] * (case["head_size"] // block_columns)
    function = _function(problem.dtype, case["head_size"], lanes_across)
    return Plan((Launch(function, (blocks,), (THREADS,), (params,)),))
