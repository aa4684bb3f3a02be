"""Our kernels for softmax, cross-entropy and the norms."""

from functools import partial

from rooftile.spec.variants import planned_kernel

from .mean_loss import MEAN_LOSSES
from .plans import plan, variants
from .problems import PROBLEMS

SERVES = (
    "softmax_*",
    "log_softmax_*",
    "cross_entropy_*",
    "rmsnorm_*",
    "layernorm_*",
    "mean_loss_*",
)

KERNELS = [
    planned_kernel("auto", problem, partial(plan, problem), variants=partial(variants, problem))
    for problem in PROBLEMS.values()
]
KERNELS += [
    planned_kernel("auto", problem, problem.plan, variants=problem.variants)
    for problem in MEAN_LOSSES
]
