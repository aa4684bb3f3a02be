"""The rotary embedding of a fused projection, which also stores its keys and values in a cache."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import Array, ArrayModule, Rng, decode, encode, to_host
from rooftile.spec import OUTPUT, Answer, Case, Tensor
from rooftile.spec.problem import Shape
from rooftile.spec.variants import power_of_two
from rooftile.spec.views import spread_out, view_sizes, viewed

from .problems import INPUTS, Rotary, sized

CACHES = ("k", "v")
NORM_WEIGHTS = ("q_weight", "k_weight")


def cached(batch: int, tokens: int, heads: int, kv_heads: int, head_size: int, keys: int) -> Case:
    return {**sized(batch, tokens, heads, head_size), "kv_heads": kv_heads, "keys": keys}


class RotaryIntoCache(Rotary):
    """x has the `heads` of the queries, then the keys' and then the values'. out is the rotated queries.

    The rotated keys and the values become the last of each sequence's `lengths` tokens in k and v, which are
    (batch, seqlen, heads, head_dim). So a length is from `tokens` to `keys`.
    """

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        batch = case["batch"]
        tokens = case["tokens"]
        heads = case["heads"]
        kv_heads = case["kv_heads"]
        head_size = case["head_size"]
        angles = Tensor(self.dtype, (batch, tokens, head_size))
        cache = Tensor(self.dtype, (batch, case["keys"], kv_heads, head_size), access="update")
        arrays = {
            "x": Tensor(self.dtype, (batch, tokens, heads + 2 * kv_heads, head_size)),
            "cos": angles,
            "sin": angles,
            "lengths": Tensor("s32", (batch,)),
            "k": cache,
            "v": cache,
            OUTPUT: Tensor(self.dtype, (batch, tokens, heads, head_size)),
        }
        return viewed(arrays, case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        x = arrays["x"].shape
        k = arrays["k"].shape
        if len(x) != 4 or len(k) != 4 or x[2] <= 2 * k[2]:
            raise ValueError(
                "x and k must be (batch, seqlen, heads, head_dim), and x have over twice k's heads; "
                f"their shapes are {x} and {k}"
            )
        batch, tokens, all_heads, head_size = x
        _, keys, kv_heads, _ = k
        if tokens > keys:
            raise ValueError(f"x has {tokens} tokens, and the cache holds only {keys}")
        case = cached(batch, tokens, all_heads - 2 * kv_heads, kv_heads, head_size, keys)
        usual = self.tensors(case)
        return {**case, **view_sizes(arrays, usual, (*INPUTS, *CACHES))}, usual[OUTPUT].shape

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        """Where there are three sequences, one starts its cache and one fills it."""
        shape = self.tensors(case)["k"].shape
        keys = case["keys"]
        lengths = datasets.host_generator(rng).integers(case["tokens"], keys + 1, case["batch"])
        lengths[1:2] = case["tokens"]
        lengths[2:3] = keys
        return {
            **super().inputs(xp, rng, case, dataset),
            "lengths": xp.asarray(lengths.astype(np.int32)),
            "k": datasets.draw(xp, rng, shape, self.dtype, "random"),
            "v": datasets.draw(xp, rng, shape, self.dtype, "random"),
        }

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Mapping[str, Answer]:
        rotated, size = self.rotated(xp, inputs)
        k = decode(xp, inputs["k"], self.dtype)
        v = decode(xp, inputs["v"], self.dtype)
        k_size = xp.zeros_like(k)
        queries = case["heads"]
        kv_heads = case["kv_heads"]
        values = decode(xp, inputs["x"], self.dtype)[:, :, -kv_heads:]
        for batch, length in enumerate(to_host(inputs["lengths"]).tolist()):
            places = slice(length - case["tokens"], length)
            k[batch, places] = rotated[batch, :, queries:-kv_heads]
            k_size[batch, places] = size[batch, :, queries:-kv_heads]
            v[batch, places] = values[batch]
        return {
            "k": self.rounded(xp, k, k_size),
            "v": Answer(encode(xp, v, self.dtype)),
            OUTPUT: self.rounded(xp, rotated[:, :, :queries], size[:, :, :queries]),
        }

    def probe_cases(self, preset: str) -> Sequence[Case]:
        small = cached(4, 3, 6, 3, 128, 40)
        if preset == "quick":
            return [small]
        # Transformers keeps each head's tokens together.
        by_head = {
            **small,
            "k_stride1": 128,
            "k_stride2": 40 * 128,
            "v_stride1": 128,
            "v_stride2": 40 * 128,
        }
        far = spread_out(small, self.tensors(small), (*INPUTS, *CACHES))
        return [cached(1, 1, 1, 1, 16, 1), cached(33, 1, 32, 8, 80, 9), small, by_head, far]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        """It serves decoding, where its time is that of a launch."""
        return ()


class NormedIntoCache(RotaryIntoCache):
    """The same, where each head of the queries and the keys first goes through an RMSNorm, as in Qwen3.

    The norms' weights are `q_weight + offset` and `k_weight + offset`.
    """

    roundings: ClassVar[float] = accuracy.chain_roundings(512)

    @property
    def scalars(self) -> Sequence[str]:
        return ("eps", "offset")

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        weight = Tensor(self.dtype, (case["head_size"],))
        return {**super().tensors(case), **viewed(dict.fromkeys(NORM_WEIGHTS, weight), case)}

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        inputs = dict(super().inputs(xp, rng, case, dataset))
        for name in NORM_WEIGHTS:
            inputs[name] = datasets.draw(xp, rng, (case["head_size"],), self.dtype, "random")
        # An eps this large shows in every head.
        return inputs | {"eps": 0.125, "offset": 0.0 if dataset == "random" else 1.0}

    def heads(self, xp: ArrayModule, inputs: Mapping[str, Array]) -> Array:
        x = super().heads(xp, inputs)
        queries = x.shape[2] - 2 * inputs["k"].shape[2]
        q_weight, k_weight = (decode(xp, inputs[name], self.dtype) for name in NORM_WEIGHTS)
        is_query = xp.arange(x.shape[2])[:, None] < queries
        weights = xp.where(is_query, q_weight, k_weight) + inputs["offset"]
        with np.errstate(invalid="ignore"):
            return x / xp.sqrt((x * x).mean(axis=3, keepdims=True) + inputs["eps"]) * weights

    def probe_cases(self, preset: str) -> Sequence[Case]:
        """Its heads are powers of two."""
        cases = super().probe_cases(preset)
        return [{**case, "head_size": power_of_two(case["head_size"])} for case in cases]


PROBLEMS = {
    dtype: RotaryIntoCache(f"rotary_cache_{dtype}", dtype, "scalar") for dtype in ("bf16", "f16")
}
NORMED = {
    dtype: NormedIntoCache(f"rotary_cache_{dtype}_normed", dtype, "scalar")
    for dtype in ("bf16", "f16")
}
