"""The GEMM with a 2:4 sparse A on sparse wgmma, against cuSPARSELt, and the kernel that compresses one."""

from collections.abc import Iterator

from rooftile.spec import Kernel
from rooftile.spec.kernel import on_timed_inputs

from .cusparselt import cusparselt
from .dense import DENSE_CUBLASLT
from .kernels import KERNELS as OURS
from .metadata import PROBES
from .mutants import MUTANTS
from .problems import Sparse


def _baseline(problem: Sparse) -> Kernel:
    if problem.fp32_accumulate:
        return Kernel("cublaslt", problem, library=DENSE_CUBLASLT, role="baseline")
    return Kernel("cusparselt", problem, library=cusparselt(problem), role="baseline")


def _with_baselines() -> Iterator[Kernel]:
    for kernel in OURS:
        yield kernel
        if isinstance(kernel.problem, Sparse):
            yield on_timed_inputs(_baseline(kernel.problem))


KERNELS = list(_with_baselines())
EXPERIMENTS = [MUTANTS.experiment(), *PROBES]
