"""GEMMs: a ladder from no tensor cores to the fastest kernel, against cuBLASLt."""

from collections.abc import Iterator

from rooftile.parts.gemm.problem import Gemm
from rooftile.spec import Kernel

from .baselines.cublaslt import cublaslt_baseline
from .fp8_error import fp8_error
from .kernels import KERNELS as OURS
from .mutants import DEEP, MUTANTS
from .problems import GEMM_BF16, GEMM_E4M3, GEMM_E4M3_FAST, GEMM_F16_F32


def _with_baselines() -> Iterator[Kernel]:
    for kernel in OURS:
        yield kernel
        if kernel.name in ("auto", "exact_gelu") and kernel.problem.cold_cases("full"):
            assert isinstance(kernel.problem, Gemm)
            yield cublaslt_baseline(kernel.problem)


KERNELS = list(_with_baselines())
# These are known to be right, so the checks that catch the mutants must pass them.
_CONTROLS = [
    kernel
    for kernel in KERNELS
    if kernel.problem in (GEMM_F16_F32, GEMM_BF16, GEMM_E4M3, GEMM_E4M3_FAST)
    and kernel.name in ("auto", "cublaslt", "simt", "mma_sync")
]
EXPERIMENTS = [
    MUTANTS.experiment(*((kernel, DEEP) for kernel in _CONTROLS)),
    fp8_error("fp8_error", GEMM_E4M3_FAST, KERNELS),
    fp8_error("fp8_promoted_error", GEMM_E4M3, KERNELS),
]
