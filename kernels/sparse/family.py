"""The GEMM with a 2:4 sparse A on sparse wgmma, against cuSPARSELt, and the kernel that compresses one."""

from collections.abc import Iterator

from rooftile.spec import Kernel, targets_from
from rooftile.spec.kernel import on_timed_inputs, only_on

from .cusparselt import cusparselt
from .dense import DENSE_CUBLASLT
from .kernels import KERNELS as OURS
from .metadata import PROBES
from .mutants import MUTANTS
from .problems import Sparse


def _baseline(problem: Sparse) -> Kernel:
    if problem.fp32_accumulate:
        return Kernel("cublaslt", problem, library=DENSE_CUBLASLT, role="baseline")
    baseline = Kernel("cusparselt", problem, library=cusparselt(problem), role="baseline")
    return only_on(targets_from("sm_90a" if problem.dtype == "e4m3" else "sm_80"), baseline)


def _with_baselines() -> Iterator[Kernel]:
    for kernel in OURS:
        yield kernel
        if isinstance(kernel.problem, Sparse):
            yield on_timed_inputs(_baseline(kernel.problem))


KERNELS = list(_with_baselines())
EXPERIMENTS = [MUTANTS.experiment(), *PROBES]
