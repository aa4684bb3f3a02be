"""FP8 GEMMs with a scale for each block, against cuBLASLt and DeepGEMM, and the kernel that quantises."""

from collections.abc import Mapping

from rooftile.baselines.cublaslt import cublaslt
from rooftile.baselines.limits import copy_limit
from rooftile.parts.gemm.epilogues import TENSOR_SCALES, Epilogue
from rooftile.parts.gemm.problem import Gemm
from rooftile.spec import Binder, Case, Hardware, Kernel, Library, Unsupported

from .deepgemm import deepgemm_baseline
from .kernels import GEMMS, QUANTISERS
from .mutants import MUTANTS
from .problems import BLOCK, PLAIN

CUBLASLT = cublaslt(
    Gemm("", "e4m3", "tensor", "bf16", epilogue=Epilogue((TENSOR_SCALES,)), fp32_accumulate=True),
    scale_modes=("VEC128_32F", "BLK128x128_32F"),
)


def cublaslt_variants(case: Case, hardware: Hardware) -> Mapping[str, Binder] | Unsupported:
    if case["m"] % 4 or case["k"] % (4 * BLOCK):
        return Unsupported("cuBLASLt needs the scales' rows to be multiples of 4")
    return CUBLASLT.variants(case, hardware)


KERNELS = [
    *GEMMS,
    Kernel(
        "cublaslt", PLAIN, library=Library(cublaslt_variants, CUBLASLT.version), role="baseline"
    ),
    deepgemm_baseline(),
    *(kernel for ours in QUANTISERS for kernel in (ours, copy_limit(ours.problem))),
]
EXPERIMENTS = [MUTANTS.experiment()]
