"""The basic GEMMs, which the ladder and users' kernels enter."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rooftile.parts.gemm.epilogues import TENSOR_SCALES, Epilogue
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.shapes import HUGE, Cases, cubes, shapes
from rooftile.spec import Case

# Never tune on the held-out shapes. Whoever does must get new ones, by changing this.
HELD_OUT_SEED = 20270102
TIMED = [
    *cubes(1024, 2048, 3072, 4096, 8192),
    *shapes(
        (8192, 8192, 1024),
        (4096, 14336, 4096),
        (4096, 4096, 14336),
        (128, 8192, 8192),
        (3000, 5000, 2032),
    ),
]
# These lead gemm/auto to tiles of many sizes.
MIDDLING = shapes(
    (800, 3488, 528),
    (400, 2160, 544),
    (1680, 272, 576),
    (544, 992, 2384),
    (640, 304, 4480),
    (2512, 1648, 512),
    (2512, 400, 1424),
    (1728, 2048, 1024),
)
# Dimensions that all differ, ragged tiles, one K tile, many waves, a long K, odd sizes, and
# synchronised waves with a split one after them.
QUICK_PROBES = shapes(
    (384, 768, 192),
    (1, 16, 16),
    (333, 528, 80),
    (2900, 4112, 336),
    (64, 128, 16384),
    (1, 1, 1),
    (257, 1031, 67),
    (2200, 4112, 4504),
)


def _random_probes() -> list[Case]:
    """Three with any dimensions, and three with multiples of 16."""
    sides = np.random.default_rng(1).integers(1, 3000, (6, 3))
    return shapes(*sides[:3], *(sides[3:] // 16 * 16 + 16))


def _held_out_shapes() -> list[Case]:
    """Picked at random after gemm/auto's rule was fixed: twenty with multiples of 8, and five that are odd."""
    sides = np.random.default_rng(HELD_OUT_SEED).integers(256 // 8, 12288 // 8 + 1, (25, 3)) * 8
    return shapes(*sides[:20], *(sides[20:] - 1))


def on_more_shapes(problem: Gemm, name: str, timed: Sequence[Case]) -> Gemm:
    """The same GEMM, timed cold on other shapes in the full preset."""
    return replace(problem, name=name, cases=Cases(probe={"full": HUGE}, cold={"full": timed}))


CASES = Cases(
    probe={"quick": QUICK_PROBES, "full": [*QUICK_PROBES, *MIDDLING, *_random_probes(), *HUGE]},
    cold={"quick": cubes(4096), "full": TIMED},
)

GEMM_F16_F32 = Gemm(
    "gemm_f16_f32",
    dtype="f16",
    unit="tensor",
    out_dtype="f32",
    layout="nn",
    basic=True,
    cases=replace(CASES, sustained={"full": cubes(4096, 8192)}),
)
GEMM_BF16 = Gemm(
    "gemm_bf16", dtype="bf16", unit="tensor", out_dtype="bf16", basic=True, cases=CASES
)
GEMM_E4M3 = Gemm(
    "gemm_e4m3",
    dtype="e4m3",
    unit="tensor",
    out_dtype="bf16",
    epilogue=Epilogue((TENSOR_SCALES,)),
    fp32_accumulate=True,
    basic=True,
    cases=CASES,
)
# It may accumulate in the tensor cores alone, which keep 13 fraction bits.
GEMM_E4M3_FAST = replace(GEMM_E4M3, name="gemm_e4m3_fast", fp32_accumulate=False)
GEMM_HELD_OUT = on_more_shapes(GEMM_F16_F32, "gemm_held_out", _held_out_shapes())
