"""Convolution: a direct kernel, an explicit im2col and an implicit GEMM, against cuDNN."""

from collections.abc import Iterator
from functools import partial

from rooftile.spec import Kernel
from rooftile.spec.kernel import on_timed_inputs
from rooftile.spec.variants import planned_kernel

from . import hopper, plans
from .cudnn import cudnn_baseline
from .mutants import MUTANTS
from .problems import PROBLEMS, Convolution

LADDER: dict[str, plans.Way] = {
    "direct": plans.direct,
    "im2col": plans.explicit,
    "implicit": hopper.implicit,
    "sliding": hopper.sliding,
}


def kernels(problem: Convolution) -> Iterator[Kernel]:
    ways = {"auto": plans.auto, **(LADDER if problem.name == "conv2d_bf16" else {})}
    yield from (
        planned_kernel(name, problem, partial(plans.plan, way, problem))
        for name, way in ways.items()
    )
    # Its Winograd and FFT plans are not exact.
    yield on_timed_inputs(
        Kernel("cudnn", problem, library=cudnn_baseline(problem), role="baseline")
    )


KERNELS = [kernel for problem in PROBLEMS.values() for kernel in kernels(problem)]
EXPERIMENTS = [MUTANTS.experiment()]
