"""The sparse kernels on small cases. CI emulates them, and tests/gpu runs them."""

from functools import partial

import rooftile

rooftile.problem("gemm_sparse_f16")  # makes its family importable

from rooftile_kernels.sparse import plans  # noqa: E402
from rooftile_kernels.sparse.problems import COMPRESSIONS, GEMMS  # noqa: E402

CASES = {
    "f16": (
        GEMMS["f16"],
        {"m": 640, "n": 264, "k": 128},
        partial(plans.gemm, width=176),
    ),
    "e4m3": (
        GEMMS["e4m3"],
        {"m": 128, "n": 72, "k": 1024},
        partial(plans.gemm, width=64),
    ),
    "e4m3, two tiles a block": (
        GEMMS["e4m3"],
        {"m": 640, "n": 264, "k": 256},
        partial(plans.gemm, width=128),
    ),
    "e4m3_fast": (
        GEMMS["e4m3_fast"],
        {"m": 128, "n": 72, "k": 1024},
        partial(plans.gemm, width=64),
    ),
    **{
        f"compress {t}": (COMPRESSIONS[t], {"m": 256, "k": 256}, plans.compress)
        for t in ("f16", "e4m3")
    },
}


def planned(name, hardware):
    problem, case, plan = CASES[name]
    return problem, case, plan(problem, case, hardware)
