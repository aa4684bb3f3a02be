"""cuBLASLt as a contestant on each GEMM."""

from rooftile.baselines.cublaslt import ACTIVATION_PASS, cublaslt, cublaslt_then_activation
from rooftile.parts.gemm import epilogues
from rooftile.parts.gemm.problem import Gemm
from rooftile.spec import Kernel


def cublaslt_baseline(problem: Gemm) -> Kernel:
    """On a basic GEMM it takes every probe, and on the others only the timed cases."""
    if any(each in epilogues.UNFUSED_ELSEWHERE for each in problem.epilogue.steps):
        library = cublaslt_then_activation(problem)
        return Kernel(
            "cublaslt",
            problem,
            (ACTIVATION_PASS,),
            library=library,
            role="baseline",
            timed_only=True,
        )
    timed_only = not problem.basic
    return Kernel(
        "cublaslt", problem, library=cublaslt(problem), role="baseline", timed_only=timed_only
    )
