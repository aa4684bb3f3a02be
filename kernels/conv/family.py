"""Convolution: a direct kernel, an explicit im2col and an implicit GEMM, against cuDNN."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rooftile.spec import Kernel
from rooftile.spec.kernel import on_timed_inputs
from rooftile.spec.variants import planned_kernel

from . import plans
from .cudnn import cudnn_baseline
from .problems import PROBLEMS, Convolution

LADDER: dict[str, plans.Way] = {
    "direct": plans.direct,
    "im2col": plans.explicit,
    "implicit": plans.implicit,
}


def kernels(problem: Convolution) -> Iterator[Kernel]:
    ways = {"general": plans.general, **(LADDER if problem.name == "conv2d_bf16" else {})}
    yield from (
        planned_kernel(name, problem, partial(plans.plan, way, problem))
        for name, way in ways.items()
    )
    # Its Winograd and FFT plans are not exact.
    yield on_timed_inputs(
        Kernel("cudnn", problem, library=cudnn_baseline(problem), role="baseline")
    )


KERNELS = [
    replace(kernel, draft=True) for problem in PROBLEMS.values() for kernel in kernels(problem)
]
