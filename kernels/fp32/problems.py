"""The FP32 GEMM: its inputs over the whole range, its error bound, and its cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import Array, ArrayModule, Rng, ulp
from rooftile.parts.gemm.epilogues import BIAS, Epilogue
from rooftile.parts.gemm.operands import EXACT
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.shapes import cubes, shapes
from rooftile.spec import Answer, Case
from rooftile.spec.views import is_far

LEAST_EXPONENT, MOST_EXPONENT = datasets.exponent_range("f32")
LONE_PRODUCT_ULPS = 2
# By dataset, the exponent of every product. Each step of K gives A another exponent and B the rest,
# so every row mixes large and small values, and every term counts.
PRODUCT_EXPONENTS = {
    # Subnormals on either side, against values up to 2^99.
    "mixed": -50,
    # The same with one number in each line of B, or of A, so that each result is one product.
    "lone_b": -50,
    "lone_a": -50,
    # The results are subnormal.
    "underflow": -140,
    # Subnormals against the largest numbers.
    "range": LEAST_EXPONENT + MOST_EXPONENT,
    # The results are near the top of the range.
    "large": 105,
}
# A kernel may take a slow path for all of these, so they are only for cases of this many products.
EXTREME = ("range", "large")
MOST_EXTREME_PRODUCTS = 2**32

LARGE = [
    *cubes(2048, 3072, 4096, 6144, 8192),
    *shapes(
        (2048, 8192, 2048),
        (8192, 2048, 8192),
        (4096, 14336, 4096),
        (4096, 4096, 14336),
        (3000, 5000, 2500),
    ),
]
SMALLER = [
    *cubes(128, 256, 512, 1024),
    *shapes(
        (1, 4096, 4096),
        (32, 8192, 2048),
        (200, 2880, 4096),
        (6304, 3072, 768),
        (16384, 256, 64),
        (256, 256, 65536),
        (1001, 1003, 1005),
    ),
]


@dataclass(frozen=True)
class Fp32Gemm(Gemm):
    """Any honest FP32 sum passes, in any order. A single product may be 2 ulps off."""

    # It is timed on all the shapes above. The other problems are timed on a few layers'.
    is_headline: bool = False

    def datasets(self, case: Case) -> Sequence[str]:
        if is_far(self.tensors(case)) or not min(case[side] for side in "mnk"):
            return super().datasets(case)
        is_small = self.ops(case) <= 2 * MOST_EXTREME_PRODUCTS
        spread = [name for name in PRODUCT_EXPONENTS if is_small or name not in EXTREME]
        return ("exact", "special", *spread, "same_sign", "outliers", "random")

    def _operands(self, xp: ArrayModule, rng: Rng, sizes: Case, dataset: str) -> list[Array]:
        if dataset not in PRODUCT_EXPONENTS:
            return super()._operands(xp, rng, sizes, dataset)
        host = datasets.host_generator(rng)
        k = sizes["k"]
        product = PRODUCT_EXPONENTS[dataset]
        least = max(LEAST_EXPONENT, product - MOST_EXPONENT)
        of_a = datasets.spread_exponents(host, k, least, product - least)
        arrays = []
        for name, side, exponents in (("a", "m", of_a), ("b", "n", product - of_a)):
            array = datasets.with_exponents(xp, rng, (sizes[side], k), "f32", exponents)
            if dataset == f"lone_{name}":
                places = xp.asarray(np.resize([0, k - 1, *host.permutation(k)], sizes[side]))
                # As bits, since CuPy may flush a subnormal.
                bits = array.view(xp.uint32) * (xp.arange(k) == places[:, None])
                array = bits.view(xp.float32)
            arrays.append(array)
        return arrays

    def _epilogue_inputs(
        self, xp: ArrayModule, rng: Rng, case: Case, dataset: str
    ) -> dict[str, Array]:
        if dataset not in PRODUCT_EXPONENTS:
            return super()._epilogue_inputs(xp, rng, case, dataset)
        # As large as the products, which it would otherwise hide.
        exponents = np.full(case["n"], PRODUCT_EXPONENTS[dataset])
        return {
            operand.name: datasets.with_exponents(xp, rng, (case["n"],), "f32", exponents)
            for operand in self.epilogue.operands
        }

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        if dataset in EXACT or self.epilogue.steps:
            return super().answer(xp, inputs, case, dataset)
        a = self._lines(xp, inputs["a"], "a", case)
        b = self._lines(xp, inputs["b"], "b", case).swapaxes(-1, -2)
        return self._accumulators(xp, a, b, dataset)

    def _accumulators(self, xp: ArrayModule, a: Array, b: Array, dataset: str) -> Answer:
        if dataset in EXACT:
            return super()._accumulators(xp, a, b, dataset)
        total = a @ b
        unit = ulp(xp, total, "f32")
        if dataset.startswith("lone"):
            return Answer(total, LONE_PRODUCT_ULPS * unit, noise=unit / 2, drift=unit / 2)
        k = a.shape[-1]
        largest, typical = accuracy.sum_error(xp, total, (a * a) @ (b * b), xp.float64(k))
        # Among the subnormals a rounding loses as much, however small the sum is.
        floor = k**0.5 * 2.0**LEAST_EXPONENT
        bound = largest + 4 * floor + unit
        # Half of `typical` is still twice the error of adding the terms one after another.
        return Answer(total, bound, noise=(typical + floor) / 2, drift=unit)

    def probe_cases(self, preset: str) -> Sequence[Case]:
        if preset == "quick" and self.is_headline:
            return shapes((333, 528, 80), (257, 31, 1031))
        # With so few lines on one side, no tiles are used.
        narrow = shapes((1, 1028, 2052), (516, 3, 260)) if preset == "full" else []
        return [*super().probe_cases(preset), *narrow]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if not self.is_headline:
            return super().cold_cases(preset)
        return cubes(4096) if preset == "quick" else [*LARGE, *SMALLER]

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        return cubes(4096) if self.is_headline and preset == "full" else ()


def _problem(suffix: str, **fields: Any) -> Fp32Gemm:
    return Fp32Gemm(f"gemm_f32{suffix}", "f32", "pieces", "f32", **fields)


GEMM_F32 = _problem("", is_headline=True)
PROBLEMS = [
    GEMM_F32,
    *(_problem(f"_{layout}", layout=layout) for layout in ("nn", "tn", "tt")),
    _problem("_batched", batched=True),
    _problem("_bias", epilogue=Epilogue((BIAS,))),
]
