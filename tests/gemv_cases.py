"""Decoding's linear layer on small cases. CI emulates them, and tests/gpu runs them."""

from dataclasses import replace

import rooftile

rooftile.problem("gemv_bf16")  # makes its family importable

from rooftile_kernels.gemv.kernels import plan  # noqa: E402
from rooftile_kernels.gemv.problems import PROBLEMS  # noqa: E402

# Each has a problem, and its tokens, K and widths.
CASES = {
    "one column": ("bf16", 1, 64, 1),
    "more steps than stages": ("bf16_residual", 2, 4160, 40),
    "three matrices": ("bf16_qkv", 3, 576, 72, 24, 45),
    "a gate": ("bf16_swiglu", 8, 1088, 52),
    "a gate on many tokens": ("f16_geglu", 16, 1600, 24),
    "everything": ("f16_everything", 11, 2112, 8, 24, 16),
}


def planned(name, hardware):
    """For a GPU so small that each block takes several tiles."""
    suffix, *sizes = CASES[name]
    problem = PROBLEMS[f"gemv_{suffix}"]
    case = problem.sized(*sizes)
    return problem, case, plan(problem, case, replace(hardware, sm_count=2))
