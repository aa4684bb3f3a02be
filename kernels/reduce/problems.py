"""Reductions along one axis. A case is the array as (outer, length, inner)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import Array, ArrayModule, Rng, decode, encode
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor
from rooftile.spec.problem import Shape
from rooftile.spec.views import view_sizes, viewed

DTYPES = ("bf16", "f16", "f32")
REDUCERS = ("Sum", "Mean", "Max", "Min", "Product", "L1", "L2")
# 512 MiB in BF16.
TIMED_ELEMENTS = 2**28


def case_of(outer: int, length: int, inner: int) -> Case:
    return {"outer": outer, "length": length, "inner": inner}


# Models' own sizes: two gradients of a bias, and the largest of each logits' and activations' row.
MODEL_CASES = {
    "Sum": [case_of(1, 32, 4096), case_of(1, 8192, 3072)],
    "Max": [case_of(32, 128256, 1), case_of(2048, 4096, 1)],
}


@dataclass(frozen=True)
class Reduction(Problem):
    """out is (outer, inner), has x's type, and is accumulated in FP32. NaN wins a maximum or a minimum."""

    reducer: str

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        x = Tensor(self.dtype, (case["outer"], case["length"], case["inner"]))
        out = Tensor(self.dtype, (case["outer"], case["inner"]))
        return viewed({"x": x, OUTPUT: out}, case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        shape = arrays["x"].shape
        if len(shape) != 3:
            raise ValueError(f"x must be outer x length x inner, and its shape is {shape}")
        outer, length, inner = shape
        case = case_of(outer, length, inner)
        return {**case, **view_sizes(arrays, self.tensors(case), ())}, (outer, inner)

    def ops(self, case: Case) -> int:
        return self.tensors(case)["x"].size

    def datasets(self, case: Case) -> Sequence[str]:
        if self.ops(case) > 2**31:
            return ("ends",)
        return ("ends", "special", "same_sign", "random")

    def _scale(self, dataset: str, length: int) -> float:
        """Of the inputs. A sum of terms of one sign must stay within FP16's range."""
        scale = 1 / max(64, length) if dataset == "ends" else 1
        if dataset == "same_sign" or self.reducer == "L1":
            return min(scale, 2**14 / length)
        return scale

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        length = case["length"]
        inner = case["inner"]
        outer = datasets.distinct_rows(case["outer"], length * inner)
        shape = (outer, length, inner)
        if self.reducer == "Product":
            x = datasets.to_multiply(xp, rng, shape, self.dtype, dataset)
        else:
            kind = "random" if dataset == "ends" else dataset
            x = datasets.draw(xp, rng, shape, self.dtype, kind, self._scale(dataset, length))
        if dataset == "ends":
            # Each line's first and last elements outweigh all the others.
            for end in (0, -1):
                x[:, end] = datasets.draw(xp, rng, (outer, inner), self.dtype, "random")
        return {"x": datasets.repeated(x, case["outer"])}

    def _terms(self, xp: ArrayModule, x: Array) -> Array:
        if self.reducer == "L1":
            return xp.abs(x)
        if self.reducer == "L2":
            return x * x
        return x

    def _finish(self, xp: ArrayModule, sums: Array, length: int) -> Array:
        if self.reducer == "Mean":
            return sums / length
        if self.reducer == "L2":
            return xp.sqrt(sums)
        return sums

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        x = decode(xp, datasets.block_of(inputs["x"]), self.dtype)
        length = case["length"]
        with np.errstate(invalid="ignore"):
            if self.reducer == "Max":
                return Answer(encode(xp, x.max(axis=1), self.dtype))
            if self.reducer == "Min":
                return Answer(encode(xp, x.min(axis=1), self.dtype))
            if self.reducer == "Product":
                roundings = accuracy.product_roundings(length)
                return accuracy.rounded(xp, x.prod(axis=1), self.dtype, roundings)
            terms = self._terms(xp, x)
            total = terms.sum(axis=1)
            size = xp.abs(total) + xp.sqrt((terms * terms).sum(axis=1))
            return accuracy.rounded(
                xp,
                self._finish(xp, total, length),
                self.dtype,
                accuracy.chain_roundings(length),
                self._finish(xp, size, length),
            )

    def probe_cases(self, preset: str) -> Sequence[Case]:
        if preset != "full":
            return [case_of(37, 1000, 1)]
        return [
            case_of(1, 1, 1),
            case_of(700, 7, 1),
            case_of(37, 1000, 1),
            case_of(3, 50257, 1),
            case_of(5, 333, 24),
            case_of(1, 9001, 3),
            case_of(1, 3_000_000, 1),
            case_of(1, 700, 4104),
            {**case_of(9, 64, 8), "x_offset": 1},
            # The input, and then the output too, pass 2^31 elements.
            case_of(42731, 50264, 1),
            case_of(2**25 + 3, 1, 64),
        ]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset == "quick" or self.dtype != "bf16" or self.reducer not in ("Sum", "Max"):
            return ()
        matrices = [(TIMED_ELEMENTS // columns, columns) for columns in (128, 4096, 128256)]
        along_rows = [case_of(rows, columns, 1) for rows, columns in matrices]
        down_columns = [case_of(1, rows, columns) for rows, columns in matrices]
        return along_rows + down_columns + MODEL_CASES[self.reducer]


REDUCTIONS = [
    Reduction(f"reduce_{reducer.lower()}_{dtype}", dtype, "scalar", reducer)
    for reducer in REDUCERS
    for dtype in DTYPES
]
