"""Our FP32 GEMM on BF16 tensor cores. The same few functions serve every layout, view and batch."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from rooftile.parts.gemm.functions import pack_function
from rooftile.parts.gemm.hopper import LONGEST, OPCODES
from rooftile.parts.gemm.launches import pack
from rooftile.parts.gemm.plans import Workspace
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.views import View, Work
from rooftile.spec import (
    Case,
    Function,
    Hardware,
    Kernel,
    Launch,
    Plan,
    Pointer,
    Struct,
    Unsupported,
    ceil_div,
)
from rooftile.spec.variants import variant

from . import few_rows
from .problems import PROBLEMS
from .rule import TILE_K, TILE_M, Choice, choose, tile_count

SERVES = ("gemm_f32*",)

HERE = Path(__file__).parent
TARGET = "sm_90a"
# As in gemm_pieces.cu and pieces.cuh.
THREADS = 512
BOX = (32, 32)
PIECES = 3
PIECE_STAGES = 2
FP32_BYTES = 4
BF16_BYTES = 2
# Of a stage's two barriers.
BARRIER_BYTES = 16
# By a tile's width, the most FP32 stages that fit beside two stages of pieces.
STAGES = {128: 2, 64: 3, 32: 5}
# And the sums that its registers let the tensor cores keep apart.
CHAINS = {128: 1, 64: 3, 32: 5}
FINISH_THREADS = 128
# A wave of square tiles then shares about as many of A's rows as of B's.
BAND_ROWS = 12
FINISH = variant("finish_pieces", HERE / "finish.cu", "DFMA", (TARGET,), THREADS=FINISH_THREADS)


def _tiled(tile_n: int) -> Function:
    return variant(
        "gemm_pieces",
        HERE / "gemm_pieces.cu",
        OPCODES["bf16"].format(tile_n),
        (TARGET,),
        TILE_N=tile_n,
        STAGES=STAGES[tile_n],
        CHAINS=CHAINS[tile_n],
    )


def variants(_target: str) -> list[Function]:
    return [*map(_tiled, STAGES), FINISH, pack_function(FP32_BYTES), *few_rows.variants()]


def _shared_bytes(tile_n: int) -> int:
    raw_stage = (TILE_M + tile_n) * TILE_K * FP32_BYTES + BARRIER_BYTES
    piece_stage = PIECES * tile_n * TILE_K * BF16_BYTES + BARRIER_BYTES
    return STAGES[tile_n] * raw_stage + PIECE_STAGES * piece_stage


def _strided(first: Pointer | None, strides: tuple[int, int, int]) -> Struct:
    batch, line, inner = strides
    return Struct(first=first, batch_stride=batch, line_stride=line, inner_stride=inner)


def _of_view(view: View) -> Struct:
    """An empty array may have no address."""
    return _strided(view.pointer if min(view.shape) else None, view.strides)


def _exchanged(work: Work) -> Work:
    """The same GEMM, which writes B times A through the output's transpose."""
    batches, m, n = work.out.shape
    batch, row, column = work.out.strides
    out = replace(work.out, shape=(batches, n, m), strides=(batch, column, row))
    return replace(work, a=work.b, b=work.a, out=out)


def _problem(work: Work, *, exchanged: bool) -> Struct:
    batches, m, n = work.out.shape
    bias = Pointer("bias") if work.epilogue.steps else None
    return Struct(
        a=_of_view(work.a),
        b=_of_view(work.b),
        out=_of_view(work.out),
        row_bias=bias if exchanged else None,
        column_bias=None if exchanged else bias,
        batches=batches,
        m=m,
        n=n,
        k=work.k,
    )


def _operand(view: View) -> Struct:
    return Struct(
        map=view.tensor_map(BOX, "MatrixBatch", l2_fetch_bytes=256),
        is_k_major=int(view.major == "K"),
        is_shared=int(view.shape[0] == 1),
    )


def _stores_pairs(destination: View) -> bool:
    batch, row, column = destination.strides
    first = (destination.skew + destination.pointer.offset_bytes) // destination.size
    return column == 1 and (first | batch | row | destination.shape[2]) % 2 == 0


def _finish(work: Work, problem: Struct, sums: View | None, slices: int) -> Launch:
    batches, m, n = work.out.shape
    params = Struct(
        problem=problem, sums=_of_view(sums) if sums else _strided(None, (0, 0, 0)), slices=slices
    )
    return Launch(
        FINISH, (ceil_div(batches * m * n, FINISH_THREADS),), (FINISH_THREADS,), (params,)
    )


def _launches(work: Work, choice: Choice, hardware: Hardware, workspace: Workspace) -> list[Launch]:
    problem = _problem(work, exchanged=choice.exchanged)
    if choice.has_few_rows:
        return [few_rows.launch(work, problem, hardware.sm_count)]
    if not choice.tile_n:
        return [_finish(work, problem, None, 0)]

    launches = []
    operands = []
    for view in (work.a, work.b):
        readable = view if view.is_aligned else workspace.temporary(view, view.major)
        if readable is not view:
            launches.append(pack(view, readable))
        operands.append(_operand(readable))
    batches, m, n = work.out.shape
    destination = work.out
    if choice.slices > 1:
        destination = workspace.temporary(replace(work.out, shape=(choice.slices * batches, m, n)))
    params = Struct(
        a=operands[0],
        b=operands[1],
        problem=problem,
        destination=_of_view(destination),
        stores_pairs=int(_stores_pairs(destination)),
        slices=choice.slices,
        k_tiles_per_slice=ceil_div(ceil_div(work.k, TILE_K), choice.slices),
        band_rows=BAND_ROWS,
    )
    jobs = tile_count(batches, m, n, choice.tile_n) * choice.slices
    grid = (min(jobs, hardware.sm_count),)
    shared_bytes = _shared_bytes(choice.tile_n)
    launches.append(Launch(_tiled(choice.tile_n), grid, (THREADS,), (params,), shared_bytes))
    if choice.slices > 1:
        launches.append(_finish(work, problem, destination, choice.slices))
    return launches


def _choice(work: Work, sm_count: int) -> Choice:
    for exchanged in (False, True):
        if few_rows.is_preferred(_exchanged(work) if exchanged else work, sm_count):
            return Choice(0, exchanged=exchanged, has_few_rows=True)
    return choose(*work.out.shape, work.k, sm_count)


def plan(
    problem: Gemm, case: Case, hardware: Hardware, choice: Choice | None = None
) -> Plan | Unsupported:
    if hardware.target != TARGET:
        return Unsupported(f"needs {TARGET}, not {hardware.target}")
    if max(case.get(side, 1) for side in ("batch", "m", "n", "k")) > LONGEST:
        return Unsupported(f"M, N, K and the batch must be at most {LONGEST:,}")
    work = Work.of(problem, case)
    batches, m, n = work.out.shape
    if not min(batches, m, n):
        return Plan(())
    choice = choice or _choice(work, hardware.sm_count)
    workspace = Workspace()
    launches = _launches(
        _exchanged(work) if choice.exchanged else work, choice, hardware, workspace
    )
    dependent = tuple(replace(launch, dependent=True) for launch in launches)
    return Plan(dependent, workspace_bytes=workspace.used, zeroed_bytes=0)


KERNELS = [
    Kernel("auto", problem, (_tiled(128),), partial(plan, problem), variants=variants)
    for problem in PROBLEMS
]
