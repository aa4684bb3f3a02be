"""Reductions along one axis. A case is the array as outer x length x inner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import ArrayModule, decode, encode
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor
from rooftile.spec.problem import Shape
from rooftile.spec.views import view_sizes, viewed

DTYPES = ("bf16", "f16", "f32")
REDUCERS = ("Sum", "Mean", "Max", "Min", "Product", "L1", "L2")
# 512 MiB in BF16.
TIMED_ELEMENTS = 2**28


def sized(*sizes: tuple[int, int, int]) -> list[Case]:
    return [{"outer": outer, "length": length, "inner": inner} for outer, length, inner in sizes]


@dataclass(frozen=True)
class Reduction(Problem):
    """out (outer x inner) has x's type, and is accumulated in FP32. NaN wins a maximum or a minimum."""

    reducer: str

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        outer, inner = case["outer"], case["inner"]
        x = Tensor(self.dtype, (outer, case["length"], inner))
        return viewed({"x": x, OUTPUT: Tensor(self.dtype, (outer, inner))}, case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        if len(shape := arrays["x"].shape) != 3:
            raise ValueError(f"x must be outer x length x inner, and its shape is {shape}")
        (case,) = sized((shape[0], shape[1], shape[2]))
        return {**case, **view_sizes(arrays, self.tensors(case), ())}, shape[::2]

    def ops(self, case: Case) -> int:
        return self.tensors(case)["x"].size

    def datasets(self, case: Case) -> Sequence[str]:
        if self.ops(case) > 2**31:
            return ("ends",)
        return ("ends", "special", "same_sign", "random")

    def inputs(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> Mapping[str, Any]:
        length, inner = case["length"], case["inner"]
        shape = (datasets.distinct_rows(case["outer"], length * inner), length, inner)
        if self.reducer == "Product":
            x = datasets.to_multiply(xp, rng, shape, self.dtype, dataset)
        else:
            scale = {"ends": 1 / max(64, length), "same_sign": min(1, 2**14 / length)}.get(
                dataset, 1
            )
            scale = min(scale, 2**14 / length) if self.reducer == "L1" else scale
            x = datasets.draw(
                xp, rng, shape, self.dtype, "random" if dataset == "ends" else dataset, scale
            )
        if dataset == "ends":
            # Each line's first and last elements outweigh all the others.
            for end in (0, -1):
                x[:, end] = datasets.draw(xp, rng, shape[::2], self.dtype, "random")
        return {"x": datasets.repeated(x, case["outer"])}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Any], case: Case, dataset: str
    ) -> Answer:
        x, length = decode(xp, datasets.block_of(inputs["x"]), self.dtype), case["length"]
        with np.errstate(invalid="ignore"):
            if self.reducer in ("Max", "Min"):
                return Answer(encode(xp, getattr(x, self.reducer.lower())(axis=1), self.dtype))
            if self.reducer == "Product":
                return accuracy.rounded(
                    xp, x.prod(axis=1), self.dtype, accuracy.product_roundings(length)
                )
            terms = x * x if self.reducer == "L2" else xp.abs(x) if self.reducer == "L1" else x
            total, squares = terms.sum(axis=1), (terms * terms).sum(axis=1)
            size = xp.abs(total) + xp.sqrt(squares)
            finish = {"Mean": lambda sums: sums / length, "L2": xp.sqrt}.get(
                self.reducer, lambda sums: sums
            )
            return accuracy.rounded(
                xp, finish(total), self.dtype, accuracy.chain_roundings(length), finish(size)
            )

    def probe_cases(self, preset: str) -> Sequence[Case]:
        cases = sized(
            (1, 1, 1), (700, 7, 1), (37, 1000, 1), (3, 50257, 1), (5, 333, 24), (1, 9001, 3)
        )
        cases += [
            *sized((1, 3_000_000, 1), (1, 700, 4104)),
            {**sized((9, 64, 8))[0], "x_offset": 1},
        ]
        # The input, and then the output too, pass 2^31 elements.
        return (
            [*cases, *sized((42731, 50264, 1), (2**25 + 3, 1, 64))]
            if preset == "full"
            else cases[2:3]
        )

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset == "quick" or self.dtype != "bf16" or self.reducer not in ("Sum", "Max"):
            return ()
        sides = [(TIMED_ELEMENTS // side, side) for side in (128, 4096, 128256)]
        return sized(*((*each, 1) for each in sides), *((1, *each) for each in sides))


REDUCTIONS = [
    Reduction(f"reduce_{reducer.lower()}_{dtype}", dtype, "scalar", reducer)
    for reducer in REDUCERS
    for dtype in DTYPES
]
