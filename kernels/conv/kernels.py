"""Our convolutions: `conv/auto`, and each way of convolving by itself."""

from collections.abc import Iterable, Iterator
from functools import partial

from rooftile.spec import Case, Function, Hardware, Kernel, Plan, Unsupported, tunable
from rooftile.spec.variants import planned_kernel

from . import groupwise, halo, halo_tiles, hopper, plans, rule, stencil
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


def _alone(name: str, problem: Convolution, way: plans.Way, variants: Iterable[Function]) -> Kernel:
    """One that does not take the typical layer, and so lists its first variant."""
    functions = tuple(variants)
    plan = partial(plans.plan, way, problem)
    return Kernel(name, problem, functions[:1], plan, variants=lambda _: functions)


def _halo(problem: Convolution, fragments_m: int, warps: int, most_stages: int) -> Kernel:
    way = partial(halo.plan, fragments_m=fragments_m, warps=warps, most_stages=most_stages)
    return _alone("halo", problem, way, halo.variants(problem, warps))


def _stencil(problem: Convolution, patch_rows: int) -> Kernel:
    way = partial(stencil.plan, patch_rows=patch_rows)
    return _alone("stencil", problem, way, stencil.variants(problem))


def _kernels(problem: Convolution) -> Iterator[Kernel]:
    plan = partial(plans.plan, rule.auto, problem)
    yield planned_kernel("auto", problem, plan, variants=partial(rule.variants, problem))
    if problem.name == "conv2d_light":
        # A count of 0 leaves that choice to the cost model.
        yield tunable(
            partial(_halo, problem),
            fragments_m=(0, 4, 2),
            warps=(halo.WARPS, 8),
            most_stages=(halo_tiles.MOST_STAGES, 4),
        )
        yield tunable(partial(_stencil, problem), patch_rows=(0, *stencil.PATCH_ROWS))
        yield _alone("groupwise", problem, groupwise.plan, groupwise.variants(problem))
    if problem.name == "conv2d_bf16":
        for name in LADDER:
            step = partial(_plan_step, name, problem)
            yield planned_kernel(name, problem, step, sustained=False)


KERNELS = [kernel for problem in PROBLEMS.values() for kernel in _kernels(problem)]
