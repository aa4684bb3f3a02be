"""Convolution: direct, im2col, implicit GEMMs and halo tiles, against cuDNN."""

from collections.abc import Iterator

from rooftile.spec import Kernel
from rooftile.spec.kernel import on_timed_inputs

from . import group_mutants
from .cudnn import cudnn_baseline
from .kernels import KERNELS as OURS
from .mutants import MUTANTS
from .problems import PROBLEMS, Convolution


def _contestants(problem: Convolution) -> Iterator[Kernel]:
    yield from (kernel for kernel in OURS if kernel.problem is problem)
    # Its Winograd and FFT plans are not exact.
    yield on_timed_inputs(
        Kernel("cudnn", problem, library=cudnn_baseline(problem), role="baseline")
    )


KERNELS = [kernel for problem in PROBLEMS.values() for kernel in _contestants(problem)]
EXPERIMENTS = [MUTANTS.experiment(), group_mutants.EXPERIMENT]
