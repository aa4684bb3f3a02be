"""The grouped GEMM and a whole layer of experts, against PyTorch and a loop of cuBLASLt calls."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rooftile.parts.gemm.grouped_problem import Grouped
from rooftile.spec import Kernel, Library, Problem, targets_from
from rooftile.spec.kernel import on_timed_inputs, only_on
from rooftile.spec.pytorch import pytorch_baselines

from . import baselines
from .experts import Experts
from .kernels import KERNELS as OURS
from .mutants import MUTANTS

# Where PyTorch has a grouped GEMM.
_AMPERE_ON = targets_from("sm_80")


def _baselines(problem: Problem) -> Iterator[Kernel]:
    if isinstance(problem, Grouped):
        yield Kernel("cublaslt", problem, library=baselines.cublaslt_loop(problem), role="baseline")
        eager, _ = pytorch_baselines(problem, partial(baselines.grouped, problem))
        yield only_on(_AMPERE_ON, eager)
    if isinstance(problem, Experts):
        for baseline in pytorch_baselines(problem, partial(baselines.experts, problem.top_k)):
            assert isinstance(baseline.library, Library)
            library = replace(baseline.library, assumes="that the experts have no capacity")
            yield only_on(_AMPERE_ON, replace(baseline, library=library))


KERNELS = [
    kernel for ours in OURS for kernel in (ours, *map(on_timed_inputs, _baselines(ours.problem)))
]
EXPERIMENTS = [MUTANTS.experiment()]
