"""FP32 GEMMs on BF16 tensor cores, against cuBLASLt in true FP32."""

from dataclasses import replace

from rooftile.baselines.cublaslt import cublaslt
from rooftile.parts.gemm.error_growth import error_growth
from rooftile.parts.gemm.shapes import cubes
from rooftile.spec import Case, Kernel

from .kernels import KERNELS as OURS
from .mutants import LONG, MUTANTS
from .problems import GEMM_F32, PROBLEMS

BASELINES = [
    Kernel("cublaslt", problem, library=cublaslt(problem), role="baseline", timed_only=True)
    for problem in PROBLEMS
]
KERNELS = [kernel for pair in zip(OURS, BASELINES, strict=True) for kernel in pair]

# It is too inexact to solve the problem, so only its error is taken.
IN_TF32 = Kernel(
    "cublaslt_tf32", GEMM_F32, library=cublaslt(replace(GEMM_F32, dtype="tf32")), role="baseline"
)
# cuBLASLt splits K for the smaller output, and is then at its most accurate.
ERROR_SIDES = (128, 2048)
ERROR_DEPTHS = (64, 256, 1024, 4096, 16384, 65536)
ERROR_CASES: list[Case] = [
    {"m": side, "n": side, "k": k} for side in ERROR_SIDES for k in ERROR_DEPTHS
]
# The figure sets this one's error against its speed.
ERROR_CASES += cubes(4096)
EXPERIMENTS = [
    MUTANTS.experiment((OURS[0], LONG), (BASELINES[0], LONG)),
    error_growth("fp32_error", OURS[0], BASELINES[0], ERROR_CASES, tf32_error=IN_TF32),
]
