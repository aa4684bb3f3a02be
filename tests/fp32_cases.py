"""The FP32 GEMM on small cases. CI emulates them, and tests/gpu runs them."""

from dataclasses import replace

import rooftile

rooftile.problem("gemm_f32")  # makes its family importable

from rooftile_kernels.fp32.kernels import plan  # noqa: E402
from rooftile_kernels.fp32.rule import Choice  # noqa: E402

# Each has a problem's suffix, M, N and K, a choice, and more of the case.
CASES = {
    "the widest tile": ("", (72, 136, 136), Choice(128), {}),
    "both transposed": ("_tn", (136, 40, 68), Choice(64), {}),
    "more K tiles than stages": ("_nn", (9, 20, 392), Choice(32), {}),
    "exchanged, with a bias": ("_bias", (7, 133, 40), Choice(32, exchanged=True), {}),
    "slices of a batch": ("_bias", (5, 11, 132), Choice(32, 2), {"batch": 2, "shared_a": 1}),
    "misaligned views": (
        "_tt",
        (19, 22, 37),
        Choice(32),
        {"a_offset": 1, "b_stride0": 2, "b_stride1": 47, "out_stride0": 25, "out_offset": 3},
    ),
    "no tiles": ("_bias", (3, 5, 11), Choice(0), {"batch": 2}),
    "one row": ("_bias", (1, 37, 140), None, {}),
    "a few rows of a batch": ("_bias", (3, 6, 600), None, {"batch": 2}),
    "one row by columns": ("_nn", (1, 132, 44), None, {}),
    "a few columns": ("_tn", (20, 2, 36), None, {"b_stride0": 1, "b_stride1": 36}),
    "no K": ("_bias", (3, 5, 0), None, {}),
}


def planned(name, hardware):
    """For a GPU so small that a block takes several tiles."""
    suffix, sizes, choice, more = CASES[name]
    problem = rooftile.problem(f"gemm_f32{suffix}")
    case = dict(zip("mnk", sizes, strict=True)) | more
    return problem, case, plan(problem, case, replace(hardware, sm_count=1), choice)
