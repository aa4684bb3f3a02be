"""Convolution: a direct kernel, an explicit im2col and two implicit GEMMs, against cuDNN."""

from collections.abc import Iterator
from functools import partial

from rooftile.spec import Case, Hardware, Kernel, Plan, Unsupported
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


def rung(name: str, problem: Convolution, case: Case, hardware: Hardware) -> Plan | Unsupported:
    is_timed = case in problem.cold_cases("full")
    if name == "direct" and is_timed and case != problem.typical_case():
        return Unsupported("it is so slow that it is timed on only one layer")
    return plans.plan(LADDER[name], problem, case, hardware)


def kernels(problem: Convolution) -> Iterator[Kernel]:
    yield planned_kernel("auto", problem, partial(plans.plan, plans.auto, problem))
    for name in LADDER if problem.name == "conv2d_bf16" else ():
        yield planned_kernel(name, problem, partial(rung, name, problem))
    # Its Winograd and FFT plans are not exact.
    yield on_timed_inputs(
        Kernel("cudnn", problem, library=cudnn_baseline(problem), role="baseline")
    )


KERNELS = [kernel for problem in PROBLEMS.values() for kernel in kernels(problem)]
EXPERIMENTS = [MUTANTS.experiment()]
