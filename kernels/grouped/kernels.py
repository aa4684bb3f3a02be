"""Our grouped GEMM, and our layer of experts."""

from functools import partial

from rooftile.spec.variants import planned_kernel

from . import plans
from .experts import EXPERTS
from .problems import GROUPED

SERVES = ("gemm_grouped_bf16*", "gemm_grouped_f16*", "moe_*")

KERNELS = [
    *(
        planned_kernel(
            "auto",
            each,
            partial(plans.grouped, each),
            variants=partial(plans.grouped_variants, each),
        )
        for each in GROUPED.values()
    ),
    *(
        planned_kernel(
            "auto",
            each,
            partial(plans.experts, each),
            variants=partial(plans.experts_variants, each),
        )
        for each in EXPERTS.values()
    ),
]
