"""The gated delta rule, a scan whose state is a matrix, against fla-core and a plain copy."""

from collections.abc import Iterator

from rooftile.baselines.limits import copy_limit
from rooftile.spec import Kernel

from .baseline import fla_baseline
from .kernels import KERNELS as OURS
from .mutants import MUTANTS
from .problems import PROBLEMS


def _kernels() -> Iterator[Kernel]:
    for problem in PROBLEMS.values():
        yield from (kernel for kernel in OURS if kernel.problem is problem)
        if problem.cold_cases("full"):
            yield fla_baseline(problem)
            yield copy_limit(problem)


KERNELS = list(_kernels())
EXPERIMENTS = [MUTANTS.experiment()]
