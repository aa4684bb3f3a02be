"""Our linear layer for a few tokens. One kernel serves every combination of the problem's fields."""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from rooftile.spec import (
    OUTPUT,
    Case,
    Function,
    Hardware,
    Kernel,
    Launch,
    Plan,
    Pointer,
    Scalar,
    Struct,
    Tensor,
    TensorMap,
    Unsupported,
    ceil_div,
)
from rooftile.spec.variants import planned_kernel, variant, vector_width

from .problems import MOST_MATRICES, PROBLEMS, Gemv

SERVES = ("gemv_*",)

SOURCE = Path(__file__).with_name("gemv.cu")
# As in gemv.cu.
WARPS = 8
PANEL = 64
ROW_BYTES = 2 * PANEL * WARPS
TILE_ROWS = 16
HALF_ROWS = 8
# Activation in rooftile/fusion.cuh.
ACTIVATIONS = {None: 0, "gelu": 2, "silu": 3}
MOST_TOKENS = 16
MOST_SIDE = 2**30
PAST_EVERY_TILE = 2**31 - 1


class Schedule(NamedTuple):
    """A block's most shared memory, GemvParams' members of the same names, and the steps that a block is given."""

    shared_bytes: int
    lookahead: int
    handover: int
    block_steps: int


# Two blocks fit on an SM. Short blocks let the GPU balance the SMs, and free a place for the next launch as
# each ends, so that one may start at once. Prefetching into L2 only made a step slower.
SCHEDULE = Schedule(shared_bytes=106 << 10, lookahead=0, handover=MOST_SIDE, block_steps=8)


def _function(problem: Gemv, groups: int) -> Function:
    opcode = "HMMA.16816.F32.BF16" if problem.dtype == "bf16" else "HMMA.16816.F32"
    return variant(
        "gemv",
        SOURCE,
        opcode,
        ("sm_90a",),
        DTYPE=problem.dtype.upper(),
        GROUPS=groups,
        NORMED=int(problem.normed),
    )


def variants(problem: Gemv, _target: str) -> list[Function]:
    return [_function(problem, groups) for groups in (1, 2)]


def _in_panels(name: str, tensor: Tensor, box_rows: int) -> TensorMap:
    """A matrix or a vector, in boxes of one step."""
    *leading, depth = tensor.shape
    rows = leading[0] if leading else 1
    pitch = tensor.element_strides[0] if rows > 1 else depth
    return TensorMap(
        name,
        tensor.dtype,
        shape=(depth // PANEL, rows, PANEL),
        box=(WARPS, box_rows, PANEL),
        strides=(PANEL, pitch, 1),
        l2_fetch_bytes=256,
    )


def _objection(problem: Gemv, case: Case, tensors: Mapping[str, Tensor]) -> str | None:
    widths = problem.widths(case)
    if case["m"] > MOST_TOKENS:
        return f"x may have at most {MOST_TOKENS} rows; use a GEMM"
    if not case["k"] or case["k"] % PANEL:
        return f"K must be a positive multiple of {PANEL}"
    if max(sum(widths), case["k"]) > MOST_SIDE or 0 in widths:
        return f"the weights' sides must be from 1 to {MOST_SIDE:,}"
    if not problem.gate and any(width % HALF_ROWS for width in widths[:-1]):
        return f"every matrix but the last must have a multiple of {HALF_ROWS} rows"
    if any(each.shape[-1] > 1 and each.element_strides[-1] != 1 for each in tensors.values()):
        return "every row must be contiguous; pass a copy"
    loaded = [tensors[name] for name in ("x", *problem.weights, "norm_weight") if name in tensors]
    is_broadcast = any(each.shape[0] > 1 and each.element_strides[0] == 0 for each in loaded)
    if vector_width(loaded) < 8 or is_broadcast:
        return "the rows of x and of the weights must be distinct, and aligned to 16 bytes; pass a copy"
    return None


def _pitch(tensors: Mapping[str, Tensor], name: str) -> int:
    return tensors[name].element_strides[0] if name in tensors else 0


def plan(problem: Gemv, case: Case, hardware: Hardware) -> Plan | Unsupported:
    tensors = problem.tensors(case)
    tokens, columns = tensors[OUTPUT].shape
    if hardware.target != "sm_90a":
        return Unsupported(f"needs sm_90a, not {hardware.target}")
    if not tokens or not columns:
        return Plan(())
    if objection := _objection(problem, case, tensors):
        return Unsupported(objection)

    groups = ceil_div(tokens, 8)
    tiles = ceil_div(columns, HALF_ROWS if problem.gate else TILE_ROWS)
    own_tiles = ceil_div(SCHEDULE.block_steps, ceil_div(case["k"], PANEL * WARPS))
    blocks = max(min(tiles, hardware.sm_count), ceil_div(tiles, own_tiles))
    steps = ceil_div(tiles, blocks) * ceil_div(case["k"], PANEL * WARPS)
    # Each stage has two barriers. The rest is two tiles' sums, and the tokens' squares.
    stage_bytes = (TILE_ROWS + tokens + int(problem.normed)) * ROW_BYTES + 16
    other_bytes = 4 * (2 * WARPS * tokens * TILE_ROWS + 8 * groups)
    stages = min(steps, (SCHEDULE.shared_bytes - other_bytes) // stage_bytes)

    absent = MOST_MATRICES - problem.matrices
    weights = [_in_panels(name, tensors[name], HALF_ROWS) for name in problem.weights]
    biases = [Pointer(name) for name in problem.biases]
    starts = [0] if problem.gate else list(accumulate(problem.widths(case)[:-1], initial=0))
    params = Struct(
        weights=(*weights, *[None] * absent),
        x_map=_in_panels("x", tensors["x"], tokens),
        norm_map=_in_panels("norm_weight", tensors["norm_weight"], 1) if problem.normed else None,
        first_columns=(*starts, *[PAST_EVERY_TILE] * (MOST_MATRICES - len(starts))),
        tokens=tokens,
        columns=columns,
        depth=case["k"],
        tiles=tiles,
        stages=stages,
        lookahead=SCHEDULE.lookahead,
        handover=SCHEDULE.handover,
        gate=ACTIVATIONS[problem.gate],
        parts=max(1, WARPS // tokens),
        eps=Scalar("f32", "eps") if problem.normed else 0.0,
        offset=Scalar("f32", "offset") if problem.normed else 0.0,
        x=Pointer("x"),
        x_pitch=_pitch(tensors, "x"),
        biases=(*biases, *[None] * (MOST_MATRICES - len(biases))),
        residual=Pointer("residual") if problem.has_residual else None,
        residual_pitch=_pitch(tensors, "residual"),
        out=Pointer(OUTPUT),
        out_pitch=_pitch(tensors, OUTPUT),
    )
    launch = Launch(
        _function(problem, groups),
        grid=(blocks,),
        block=(32 * WARPS + 32,),
        arguments=(params,),
        shared_bytes=stages * stage_bytes + other_bytes,
        # The kernel loads its weights before it waits, so only then may it start early.
        dependent=problem.constant_weights,
    )
    return Plan((launch,))


def _auto(problem: Gemv) -> Kernel:
    return planned_kernel(
        "auto", problem, partial(plan, problem), variants=partial(variants, problem), remake=_auto
    )


KERNELS = [_auto(problem) for problem in PROBLEMS.values()]
