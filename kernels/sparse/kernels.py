"""Our 2:4 sparse GEMM, and the kernel that compresses its weights."""

from functools import partial

from rooftile.spec.variants import planned_kernel

from . import plans
from .problems import COMPRESSIONS, GEMMS

SERVES = ("gemm_sparse_*", "compress_*")

KERNELS = [
    *(
        planned_kernel(
            "auto", each, partial(plans.gemm, each), variants=partial(plans.gemm_variants, each)
        )
        for each in GEMMS.values()
    ),
    *(
        planned_kernel(
            "auto",
            each,
            partial(plans.compress, each),
            variants=partial(plans.compress_variants, each),
        )
        for each in COMPRESSIONS.values()
    ),
]
