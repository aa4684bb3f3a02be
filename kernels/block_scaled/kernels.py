"""Our block-scaled FP8 GEMMs, and the kernels that quantise to that form."""

from functools import partial
from pathlib import Path

from rooftile.parts.gemm.grouped import GroupedGemm, finish_groups, gemm_of
from rooftile.parts.gemm.hopper import OPCODES
from rooftile.parts.gemm.tiling import Tiling
from rooftile.spec import Case, Hardware, Plan, Pointer, Struct, Unsupported
from rooftile.spec.variants import planned_kernel

from . import quantise
from .problems import BLOCK, GROUPED, PLAIN, BlockScaled

SERVES = ("gemm_e4m3_block", "gemm_grouped_e4m3_block", "quantise_e4m3_*")
SOURCE = Path(__file__).with_name("gemm_block_scaled.cu")


def plan(
    problem: BlockScaled, case: Case, hardware: Hardware, tiling: Tiling | None = None
) -> Plan | Unsupported:
    gemm = gemm_of(problem, case, hardware)
    if not isinstance(gemm, GroupedGemm):
        return gemm
    # With few rows and a short K, storing takes as long as loading. Narrow tiles let the two overlap.
    is_brief = case["m"] <= BLOCK and case["k"] <= 4 * BLOCK
    widths = (64, 128) if is_brief else (64, 128, 192, 256)
    tiling = tiling or gemm.best_tiling(hardware, widths, multicast=True)
    scales = Struct(scale_a=Pointer("scale_a"), scale_b=Pointer("scale_b"))
    wgmma_n = BLOCK if tiling.tile_n == 2 * BLOCK else tiling.tile_n
    opcode = OPCODES[problem.dtype].format(wgmma_n)
    multiply = gemm.launch(hardware, tiling, SOURCE, scales, opcode, WGMMA_N=wgmma_n)
    if not problem.grouped:
        return Plan((multiply,))
    return Plan((multiply, finish_groups(gemm, case, hardware)))


GEMMS = [planned_kernel("auto", each, partial(plan, each)) for each in (PLAIN, GROUPED)]
QUANTISERS = [
    planned_kernel("auto", each, partial(quantise.plan, each)) for each in quantise.QUANTISERS
]
KERNELS = [*GEMMS, *QUANTISERS]
