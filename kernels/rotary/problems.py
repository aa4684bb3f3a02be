"""The rotary embedding of queries and keys, as in Llama."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import Array, ArrayModule, Rng, decode, encode
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor
from rooftile.spec.problem import Shape
from rooftile.spec.views import is_far, spread_out, view_sizes, viewed

INPUTS = ("x", "cos", "sin")


def sized(batch: int, tokens: int, heads: int, head_size: int) -> Case:
    return {"batch": batch, "tokens": tokens, "heads": heads, "head_size": head_size}


class Rotary(Problem):
    """out = x cos + (-second half of x, first half of x) sin, along each head.

    x is (batch, seqlen, heads, head_dim). cos and sin are (batch, seqlen, head_dim).
    """

    # The ulps of FP32 that a kernel may lose.
    roundings: ClassVar[float] = 2

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        x = Tensor(self.dtype, (case["batch"], case["tokens"], case["heads"], case["head_size"]))
        angles = Tensor(self.dtype, (case["batch"], case["tokens"], case["head_size"]))
        return viewed({"x": x, "cos": angles, "sin": angles, OUTPUT: x}, case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        shape = arrays["x"].shape
        if len(shape) != 4:
            raise ValueError(
                f"x must be (batch, seqlen, heads, head_dim), and its shape is {shape}"
            )
        case = sized(*shape)
        return {**case, **view_sizes(arrays, self.tensors(case), INPUTS)}, shape

    def ops(self, case: Case) -> int:
        return 3 * self.tensors(case)["x"].size

    def datasets(self, case: Case) -> Sequence[str]:
        return ("random",) if is_far(self.tensors(case)) else ("special", "outliers", "random")

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        """The halves have angles of their own, so that a kernel must read both."""
        tensors = self.tensors(case)
        angles = 2 * np.pi * rng.random(tensors["cos"].shape)
        return {
            "x": datasets.draw(xp, rng, tensors["x"].shape, self.dtype, dataset),
            "cos": encode(xp, xp.cos(angles), self.dtype),
            "sin": encode(xp, xp.sin(angles), self.dtype),
        }

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer | Mapping[str, Answer]:
        exact, size = self.rotated(xp, inputs)
        return self.rounded(xp, exact, size)

    def rounded(self, xp: ArrayModule, exact: Array, size: Array) -> Answer:
        with np.errstate(invalid="ignore"):
            return accuracy.rounded(xp, exact, self.dtype, self.roundings, size)

    def heads(self, xp: ArrayModule, inputs: Mapping[str, Array]) -> Array:
        """What is rotated, in float64."""
        return decode(xp, inputs["x"], self.dtype)

    def rotated(self, xp: ArrayModule, inputs: Mapping[str, Array]) -> tuple[Array, Array]:
        """Every head in float64, and the size of the two terms of each element."""
        x = self.heads(xp, inputs)
        cos = decode(xp, inputs["cos"], self.dtype)
        sin = decode(xp, inputs["sin"], self.dtype)
        first, second = xp.split(x, 2, axis=3)
        with np.errstate(invalid="ignore"):
            along = x * cos[:, :, None]
            across = xp.concatenate([-second, first], 3) * sin[:, :, None]
            return along + across, abs(along) + abs(across)

    def probe_cases(self, preset: str) -> Sequence[Case]:
        small = sized(3, 37, 5, 128)
        if preset == "quick":
            return [small]
        # A slice of a fused projection.
        sliced = {**small, "x_stride0": 37 * 896, "x_stride1": 896, "x_offset": 128}
        far = spread_out(small, self.tensors(small), INPUTS)
        return [sized(1, 1, 1, 16), small, sized(2, 301, 7, 80), sliced, far]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        """The queries and keys of Llama 3's 8B model: in long prompts, in a short one, and in decoding."""
        if preset != "full" or self.dtype != "bf16":
            return ()
        prompts = [sized(1, tokens, 40, 128) for tokens in (4096, 16384, 512)]
        return [*prompts, sized(32, 1, 40, 128)]


PROBLEMS = {dtype: Rotary(f"rotary_{dtype}", dtype, "scalar") for dtype in ("bf16", "f16")}
