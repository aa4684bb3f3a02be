"""FP8 GEMMs with a scale for each block, plain and grouped."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import Array, ArrayModule, Rng, decode, encode, ulp
from rooftile.parts.gemm.grouped_problem import Grouped, sized
from rooftile.parts.gemm.operands import EXACT
from rooftile.parts.gemm.shapes import shapes
from rooftile.spec import Answer, Case, Tensor, ceil_div
from rooftile.spec.problem import Shape

BLOCK = 128
# N and K of the six GEMMs that DeepGEMM reports on, which are DeepSeek-V3's.
LAYERS = ((7168, 16384), (4096, 7168), (24576, 1536), (7168, 2048), (2112, 7168), (32768, 512))


@dataclass(frozen=True)
class BlockScaled(Grouped):
    """a has a scale for each 1 x 128 elements, and scale_a is (blocks of K, M). b has one for each 128 x 128,
    and scale_b is (blocks of N, blocks of K), after the groups' axis if there is one. Both are FP32.
    """

    grouped: bool = False

    def arrays(self, case: Case) -> dict[str, Tensor]:
        m, n, k = (case[size] for size in "mnk")
        groups = (case["groups"],) if self.grouped else ()
        return {
            "a": Tensor(self.dtype, (m, k)),
            "b": Tensor(self.dtype, (*groups, n, k)),
            "scale_a": Tensor("f32", (ceil_div(k, BLOCK), m)),
            "scale_b": Tensor("f32", (*groups, ceil_div(n, BLOCK), ceil_div(k, BLOCK))),
        } | ({"ends": Tensor("s32", groups)} if groups else {})

    def sizes(self, a: Shape, b: Shape) -> Case:
        if self.grouped:
            return super().sizes(a, b)
        if len(a) != 2 or len(b) != 2:
            raise ValueError(f"a must be M x K and b N x K, and their shapes are {a} and {b}")
        return {"m": a[0], "n": b[0], "k": a[1]}

    def datasets(self, case: Case) -> Sequence[str]:
        return ["decades", *super().datasets(case)]

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> dict[str, Array]:
        """In `decades` the scales differ by powers of ten. Those of the exact datasets keep the sums exact."""
        made = super().inputs(xp, rng, case, "outliers" if dataset == "decades" else dataset)
        host = datasets.host_generator(rng)
        for name in ("scale_a", "scale_b"):
            shape = self.arrays(case)[name].shape
            scales = (
                2.0 ** host.integers(-2, 3, shape)
                if dataset in EXACT
                else host.uniform(0.5, 1.5, shape)
            )
            if dataset == "decades":
                scales *= 10.0 ** host.integers(-3, 4, shape)
            made[name] = xp.asarray(encode(np, scales, "f32"))
        return made

    def factors(
        self, xp: ArrayModule, inputs: Mapping[str, Array], rows: slice, group: int
    ) -> tuple[Array, Array]:
        a, b = super().factors(xp, inputs, rows, group)
        scale_a, scale_b = (decode(xp, inputs[name], "f32") for name in ("scale_a", "scale_b"))
        of_k, of_n = (xp.arange(extent) // BLOCK for extent in b.shape)
        group_scales = scale_b.reshape(-1, *scale_b.shape[-2:])[group]
        return a * scale_a[of_k][:, rows].T, b * group_scales[of_n][:, of_k].T

    def accumulators(self, xp: ArrayModule, a: Array, b: Array) -> Answer:
        """The tensor cores' chains are one block long."""
        whole = super().accumulators(xp, a, b)
        blocks = ceil_div(len(b), BLOCK)
        noise = xp.divide(whole.noise, math.sqrt(blocks))
        drift = xp.divide(whole.drift, blocks)
        bound = accuracy.MOST_DEVIATIONS * (noise + drift) + blocks * ulp(xp, whole.expected, "f32")
        return Answer(whole.expected, bound, noise=noise, drift=drift)

    def untimed(self) -> list[Case]:
        cases = super().untimed()
        return cases if self.grouped else [{size: case[size] for size in "mnk"} for case in cases]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset == "quick":
            return ()
        if self.grouped:
            return [sized(4, 4 * 8192, 4096, 7168), sized(16, 16 * 32, 4096, 7168)]
        return shapes(*((m, *layer) for m in (4096, 128) for layer in LAYERS))

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        is_headline = (preset, self.name) == ("full", "gemm_e4m3_block")
        return [self.typical_case()] if is_headline else ()

    def typical_case(self) -> Case:
        return self.cold_cases("full")[0]


PLAIN = BlockScaled("gemm_e4m3_block", "e4m3", "tensor", "bf16")
GROUPED = BlockScaled("gemm_grouped_e4m3_block", "e4m3", "tensor", "bf16", grouped=True)
