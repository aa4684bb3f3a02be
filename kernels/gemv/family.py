"""The linear layers of a decoding step, against a plain read of their weights."""

from collections.abc import Iterator

from rooftile.baselines.limits import read_limit
from rooftile.spec import Kernel

from .kernels import KERNELS as OURS
from .mutants import MUTANTS


def _kernels() -> Iterator[Kernel]:
    for kernel in OURS:
        yield kernel
        if kernel.problem.cold_cases("full"):
            yield read_limit(kernel.problem)


KERNELS = list(_kernels())
EXPERIMENTS = [MUTANTS.experiment()]
