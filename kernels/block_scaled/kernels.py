"""Our block-scaled FP8 GEMMs, and the kernels that quantise to that form."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rooftile.parts.gemm.grouped import (
    FINISH_GROUPS,
    GroupedForm,
    GroupedGemm,
    finish_groups,
    gemm_of,
    tilings,
)
from rooftile.parts.gemm.hopper import OPCODES
from rooftile.parts.gemm.tiling import Tiling
from rooftile.spec import Case, Function, Hardware, Plan, Pointer, Struct, Unsupported
from rooftile.spec.variants import planned_kernel

from . import quantise
from .problems import BLOCK, GROUPED, PLAIN, BlockScaled

SERVES = ("gemm_e4m3_block", "gemm_grouped_e4m3_block", "quantise_e4m3_*")
SOURCE = Path(__file__).with_name("gemm_block_scaled.cu")
WIDTHS = (64, 128, 192, 256)


def _wgmma(problem: BlockScaled, tiling: Tiling) -> tuple[str, int]:
    """Its opcode and its width. The widest tile is multiplied in halves."""
    wgmma_n = BLOCK if tiling.tile_n == 2 * BLOCK else tiling.tile_n
    return OPCODES[problem.dtype].format(wgmma_n), wgmma_n


def variants(problem: BlockScaled, _target: str) -> Iterator[Function]:
    form = GroupedForm(problem.dtype, problem.out_dtype, has_groups=problem.grouped)
    for tiling in tilings(WIDTHS):
        opcode, wgmma_n = _wgmma(problem, tiling)
        yield form.function(tiling, SOURCE, opcode, WGMMA_N=wgmma_n)
    if problem.grouped:
        yield FINISH_GROUPS


def plan(
    problem: BlockScaled, case: Case, hardware: Hardware, tiling: Tiling | None = None
) -> Plan | Unsupported:
    gemm = gemm_of(problem, case, hardware)
    if not isinstance(gemm, GroupedGemm):
        return gemm
    # With few rows and a short K, storing takes as long as loading. Narrow tiles let the two overlap.
    is_brief = case["m"] <= BLOCK and case["k"] <= 4 * BLOCK
    widths = (64, 128) if is_brief else WIDTHS
    tiling = tiling or gemm.best_tiling(hardware, widths, multicast=True)
    scales = Struct(scale_a=Pointer("scale_a"), scale_b=Pointer("scale_b"))
    opcode, wgmma_n = _wgmma(problem, tiling)
    multiply = gemm.launch(hardware, tiling, SOURCE, scales, opcode, WGMMA_N=wgmma_n)
    if not problem.grouped:
        return Plan((multiply,))
    return Plan((multiply, finish_groups(gemm, case, hardware)))


GEMMS = [
    planned_kernel("auto", each, partial(plan, each), variants=partial(variants, each))
    for each in (PLAIN, GROUPED)
]
QUANTISERS = [
    planned_kernel(
        "auto", each, partial(quantise.plan, each), variants=partial(quantise.variants, each)
    )
    for each in quantise.QUANTISERS
]
KERNELS = [*GEMMS, *QUANTISERS]
