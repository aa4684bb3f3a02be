"""GEMMs: a ladder from no tensor cores to the fastest kernel, against cuBLASLt."""

from collections.abc import Iterator

from rooftile.parts.gemm.error_growth import error_growth
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.shapes import shapes
from rooftile.spec import Experiment, Kernel

from .baselines.cublaslt import cublaslt_baseline
from .kernels import KERNELS as OURS
from .mutants import DEEP, MUTANTS
from .problems import GEMM_BF16, GEMM_E4M3, GEMM_E4M3_FAST, GEMM_F16_F32


def _with_baselines() -> Iterator[Kernel]:
    for kernel in OURS:
        yield kernel
        if kernel.name == "auto" and kernel.problem.cold_cases("full"):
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
# cuBLASLt splits K for the smaller outputs, and is then at its most accurate.
FP8_ERROR_CASES = shapes(
    *((side, side, k) for side in (64, 256, 1024, 2048) for k in (1024, 4096, 6144, 16384, 65536))
)


def _fp8_error(name: str, problem: Gemm) -> Experiment:
    entered = {kernel.name: kernel for kernel in KERNELS if kernel.problem is problem}
    return error_growth(name, entered["auto"], entered["cublaslt"], FP8_ERROR_CASES)


EXPERIMENTS = [
    MUTANTS.experiment(*((kernel, DEEP) for kernel in _CONTROLS)),
    _fp8_error("fp8_error", GEMM_E4M3_FAST),
    _fp8_error("fp8_promoted_error", GEMM_E4M3),
]
