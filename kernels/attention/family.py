"""Attention: a ladder from mma.sync to Hopper's fastest, decoding and the backward pass, against cuDNN."""

from collections.abc import Iterator
from dataclasses import replace

from rooftile.baselines.limits import read_limit
from rooftile.mutants import Mutants
from rooftile.spec import Experiment, Kernel
from rooftile.spec.kernel import on_timed_inputs

from . import mutants
from .backward import mutants as backward_mutants
from .baselines.cudnn import cudnn_baseline
from .baselines.efficient import efficient_baseline
from .baselines.flash import flash_baselines
from .baselines.flex import flex_baseline
from .decode.problems import Decode
from .forward.problems import Forward
from .kernels import KERNELS as OURS
from .problems import BACKWARD, PROBLEMS


def _baselines(problem: Forward) -> Iterator[Kernel]:
    cudnn = Kernel("cudnn", problem, library=cudnn_baseline(problem), role="baseline")
    baselines = [cudnn, *flash_baselines(problem)]
    # These two are for what the others lack or do not skip, and FlexAttention takes long to compile.
    if problem.mask_type and not isinstance(problem, Decode):
        baselines.append(efficient_baseline(problem))
    suits_flex = problem.mask_type or problem.capped or problem.has_sinks or problem.looks_ahead
    if suits_flex and not isinstance(problem, Decode):
        baselines.append(flex_baseline(problem))
    for baseline in baselines:
        # FlashAttention-3 gives zeros on huge scores, and PyTorch an lse of +inf for NaN. cuDNN takes seconds to
        # build its plans for each case and scale.
        yield replace(on_timed_inputs(baseline), sustained=baseline.name in ("cudnn", "flash_3"))


def _kernels() -> Iterator[Kernel]:
    for problem in (PROBLEMS | BACKWARD).values():
        yield from (kernel for kernel in OURS if kernel.problem is problem)
        yield from _baselines(problem)
        if isinstance(problem, Decode):
            yield read_limit(problem)


def _mutants_experiment() -> Experiment:
    forward = mutants.MUTANTS
    backward = backward_mutants.MUTANTS
    both = Mutants(forward.mutants + backward.mutants, forward.honest + backward.honest)
    controls = [
        (kernel, mutants.LONG)
        for kernel in OURS
        if kernel.problem is mutants.CAUSAL and kernel.name in ("auto", "mma")
    ]
    return both.experiment(*controls)


KERNELS = list(_kernels())
EXPERIMENTS = [_mutants_experiment()]
