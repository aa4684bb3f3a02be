"""Our kernels for softmax, cross-entropy and the norms."""

from rooftile.spec.variants import planned_kernel

from .few_rows import FEW_ROWS
from .mean_loss import MEAN_LOSSES
from .peeled import PEELED
from .pipelined import PIPELINED
from .problems import PROBLEMS
from .specialists import auto_kernel

SERVES = (
    "softmax_*",
    "log_softmax_*",
    "cross_entropy_*",
    "smoothed_cross_entropy_*",
    "rmsnorm_*",
    "layernorm_*",
    "mean_loss_*",
)

SPECIALISTS = (FEW_ROWS, PEELED, PIPELINED)

KERNELS = [auto_kernel(problem, SPECIALISTS) for problem in PROBLEMS.values()]
KERNELS += [
    planned_kernel("auto", problem, problem.plan, variants=problem.variants)
    for problem in MEAN_LOSSES
]
KERNELS += [
    specialist.kernel(problem)
    for specialist in SPECIALISTS
    for problem in PROBLEMS.values()
    if specialist.serves(problem) and specialist.ranges
]
