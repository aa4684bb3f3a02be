"""The GEMM with a 2:4 sparse A, and the compression that makes one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import Array, ArrayModule, Rng, decode, encode
from rooftile.parts.gemm.operands import EXACT, operands
from rooftile.parts.gemm.shapes import cubes, shapes
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor
from rooftile.spec.problem import Shape
from rooftile.spec.views import is_far, spread_out, view_sizes, viewed

from .packing import TILE_M, pack, packed_tensor, pruned, tile_k

MATRICES = ("a", "b", OUTPUT)


def timed_weights(xp: ArrayModule, case: Case, dtype: str) -> Array:
    """The same in every draw, so that a library can compress them before its time starts."""
    rng = xp.random.default_rng(0)
    return pruned(xp, rng, datasets.draw(xp, rng, (case["m"], case["k"]), dtype, "random"))


@dataclass(frozen=True)
class Sparse(Problem):
    """out (M x N) = A (M x K) times b (N x K) transposed. `a` is A in the form of packing.py."""

    out_dtype: str
    fp32_accumulate: ClassVar[bool] = False

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        m, n, k = (case[side] for side in "mnk")
        arrays = (
            packed_tensor(m, k, self.dtype),
            Tensor(self.dtype, (n, k)),
            Tensor(self.out_dtype, (m, n)),
        )
        return viewed(dict(zip(MATRICES, arrays, strict=True)), case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        a = arrays["a"].shape
        b = arrays["b"].shape
        if len(a) != 4 or len(b) != 2 or b[1] != a[1] * tile_k(self.dtype):
            raise ValueError(
                f"a must be what compress_2_4_{self.dtype} makes of M x K, and b N x K; their shapes are {a} and {b}"
            )
        case = {"m": a[0] * TILE_M, "n": b[0], "k": b[1]}
        return case | view_sizes(arrays, self.tensors(case), MATRICES), (case["m"], case["n"])

    def ops(self, case: Case) -> int:
        return 2 * case["m"] * case["n"] * case["k"]

    def datasets(self, case: Case) -> Sequence[str]:
        # A pruned element times infinity is not computed, so there is no one answer for `special`.
        others = ("range_a", "range_b", "same_sign", "outliers", "random")
        return ("exact",) if is_far(self.tensors(case)) else ("exact", *others)

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        a, b = operands(xp, rng, case, self.dtype, dataset)
        dense = timed_weights(xp, case, self.dtype) if dataset == "random" else pruned(xp, rng, a)
        return {"a": pack(xp, dense, self.dtype)[0], "b": b, "dense": dense}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        a, b = (decode(xp, inputs[name], self.dtype) for name in ("dense", "b"))
        with np.errstate(over="ignore"):
            if dataset in EXACT:
                return Answer(encode(xp, a @ b.T, self.out_dtype))
        return accuracy.matrix_product(xp, a, b.T, self.dtype, self.out_dtype)

    def probe_cases(self, preset: str) -> Sequence[Case]:
        cases = shapes((128, 8, 128), (384, 264, 640), (256, 72, 16384), (4224, 4104, 1152))
        if preset != "full":
            return cases[1:2]
        return [*cases, spread_out(cases[1], self.tensors(cases[1]), MATRICES)]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        layers = shapes((14336, 4096, 4096), (4096, 4096, 14336), (8192, 512, 8192))
        return [*cubes(4096, 8192), *layers] if preset == "full" and self.dtype != "bf16" else ()

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        is_headline = (preset, self.name) == ("full", "gemm_sparse_f16")
        return shapes((14336, 4096, 4096)) if is_headline else ()


class PromotedSparse(Sparse):
    """An FP8 GEMM whose accumulators move from the tensor cores to FP32 every 128 elements of K."""

    fp32_accumulate = True

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        if dataset in EXACT:
            return super().answer(xp, inputs, case, dataset)
        a = decode(xp, inputs["dense"], self.dtype)
        b = decode(xp, inputs["b"], self.dtype)
        return accuracy.promoted_product(xp, a, b.T, self.dtype, self.out_dtype)


class Compress(Problem):
    """x (M x K) in the form of packing.py. `unpruned` counts each tile's fours that are not 2:4."""

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        out = packed_tensor(case["m"], case["k"], self.dtype)
        counts = replace(Tensor("s32", out.shape[:2]), access="write")
        return viewed(
            {"x": Tensor(self.dtype, (case["m"], case["k"])), OUTPUT: out, "unpruned": counts}, case
        )

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Mapping[str, Shape]]:
        shape = arrays["x"].shape
        if len(shape) != 2 or shape[0] % TILE_M or shape[1] % tile_k(self.dtype):
            raise ValueError(
                f"x must be a matrix of whole {TILE_M} x {tile_k(self.dtype)} tiles, "
                f"and its shape is {shape}; pad it with zeros"
            )
        case = {"m": shape[0], "k": shape[1]}
        return case | view_sizes(arrays, self.tensors(case), ("x", OUTPUT)), {}

    def check_results(self, results: Sequence[Array]) -> None:
        if count := int(results[1].sum()):
            raise ValueError(
                f"{self.name}: x is not 2:4; {count:,} of its fours have more than two nonzeros"
            )

    def ops(self, case: Case) -> int:
        return 0

    def datasets(self, case: Case) -> Sequence[str]:
        return ("range", "few_values", "random")

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        shape = case["m"], case["k"]
        if dataset == "few_values":
            # Both zeros, and any count of them in a four.
            numbers = datasets.numbers(xp, rng, shape, "f32", "random")
            return {"x": encode(xp, xp.rint(numbers / 1.5), self.dtype)}
        return {"x": pruned(xp, rng, datasets.draw(xp, rng, shape, self.dtype, dataset))}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Mapping[str, Answer]:
        tiles, unpruned = pack(xp, inputs["x"], self.dtype)
        return {OUTPUT: Answer(tiles), "unpruned": Answer(unpruned)}

    def probe_cases(self, preset: str) -> Sequence[Case]:
        case = {"m": 384, "k": 640}
        if preset != "full":
            return [case]
        return [case, spread_out(case, self.tensors(case), ("x", OUTPUT))]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        return ()


GEMMS = {
    "f16": Sparse("gemm_sparse_f16", "f16", "sparse", "f16"),
    "bf16": Sparse("gemm_sparse_bf16", "bf16", "sparse", "bf16"),
    "e4m3": PromotedSparse("gemm_sparse_e4m3", "e4m3", "sparse", "bf16"),
    "e4m3_fast": Sparse("gemm_sparse_e4m3_fast", "e4m3", "sparse", "bf16"),
}
COMPRESSIONS = {
    dtype: Compress(f"compress_2_4_{dtype}", dtype, "scalar") for dtype in ("f16", "bf16", "e4m3")
}
