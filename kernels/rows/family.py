"""Softmax, cross-entropy and the norms, forward and backward, against PyTorch, cuDNN, Liger and a plain copy."""

from collections.abc import Iterator

from rooftile.baselines.limits import copy_limit, read_limit
from rooftile.spec import Kernel
from rooftile.spec.kernel import on_timed_inputs
from rooftile.spec.pytorch import pytorch_baselines

from . import baselines
from .cudnn import NORMS, cudnn_baseline
from .kernels import KERNELS as OURS
from .liger import CALLS, liger_baseline
from .mutants import MUTANTS
from .problems import RowProblem


def libraries(problem: RowProblem) -> Iterator[Kernel]:
    name = problem.operation.name
    eager, compiled = pytorch_baselines(problem, getattr(baselines, name))
    # There eager PyTorch first rounds y times grad to their type, and the check refuses that.
    if name != "softmax_backward":
        yield eager
    yield compiled
    if name in NORMS:
        yield Kernel("cudnn", problem, library=cudnn_baseline(problem), role="baseline")
    if name in CALLS:
        yield liger_baseline(problem)


def with_rivals(ours: Kernel) -> Iterator[Kernel]:
    """A problem's rivals follow its `auto`."""
    yield ours
    problem = ours.problem
    if ours.name != "auto" or not isinstance(problem, RowProblem):
        return
    if not problem.is_timed:
        return
    yield from map(on_timed_inputs, libraries(problem))
    yield copy_limit(problem) if "out" in problem.operation.outputs else read_limit(problem)


KERNELS = [kernel for ours in OURS for kernel in with_rivals(ours)]
EXPERIMENTS = [MUTANTS.experiment()]
