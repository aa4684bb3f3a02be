"""Our convolutions: `conv/auto`, and each way of convolving by itself."""

from collections.abc import Iterator
from functools import partial

from rooftile.spec import Case, Hardware, Kernel, Plan, Unsupported
from rooftile.spec.variants import planned_kernel

from . import hopper, plans
from .problems import PROBLEMS, Convolution

SERVES = ("conv2d_*",)
LADDER: dict[str, plans.Way] = {
    "direct": plans.direct,
    "im2col": plans.explicit,
    "implicit": hopper.implicit,
    "sliding": hopper.sliding,
}


def _plan_step(
    name: str, problem: Convolution, case: Case, hardware: Hardware
) -> Plan | Unsupported:
    is_timed = case in problem.cold_cases("full")
    if name == "direct" and is_timed and case != problem.typical_case():
        return Unsupported("it is so slow that it is timed on only one layer")
    return plans.plan(LADDER[name], problem, case, hardware)


def _kernels(problem: Convolution) -> Iterator[Kernel]:
    yield planned_kernel(
        "auto",
        problem,
        partial(plans.plan, plans.auto, problem),
        variants=partial(plans.variants, problem),
    )
    if problem.name == "conv2d_bf16":
        for name in LADDER:
            yield planned_kernel(name, problem, partial(_plan_step, name, problem))


KERNELS = [kernel for problem in PROBLEMS.values() for kernel in _kernels(problem)]
