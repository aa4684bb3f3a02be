"""A whole layer of experts: routing, the gated and the down projections, and the weighted sum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import FLOATS, Array, ArrayModule, Rng, decode, random_multiples, to_host, ulp
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor, ceil_div
from rooftile.spec.problem import Shape
from rooftile.spec.views import is_far, spread_out, view_sizes, viewed

ARRAYS = ("x", "logits", "gate_up", "down", OUTPUT)
# Rounding to nearest, as a share of the type's spacing at 1 times the value.
ROUNDING = 0.21
# Hidden units, an expert's inner ones, and the experts, by the count that a token takes. They are the defaults of
# huggingface/transformers 008e574, in configuration_mixtral.py and configuration_qwen3_moe.py.
MODELS = {2: (4096, 14336, 8), 8: (2048, 768, 128)}


def sized(tokens: int, hidden: int, inner: int, experts: int) -> Case:
    return {"tokens": tokens, "hidden": hidden, "inner": inner, "experts": experts}


def routed(logits: Array, top_k: int, capacity: int) -> tuple[Array, Array]:
    """On the host: each token's experts, with -1 for one that is full, and their weights."""
    chosen = np.argsort(-logits, axis=1, kind="stable")[:, :top_k]
    best = np.take_along_axis(logits, chosen, 1)
    weights = np.exp(best - best[:, :1])
    for expert in range(logits.shape[1] if capacity else 0):
        chosen.flat[np.flatnonzero(chosen == expert)[capacity:]] = -1
    return chosen, weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Experts(Problem):
    """A token takes the `top_k` experts with the largest logits, and of equal ones the first. Their weights
    are the softmax of those logits. Expert e gives down[e] (silu(gate x) * (up x)), where gate_up[e] has
    the gate's rows and then up's.

    With a `capacity` above 0, an expert takes only its first so many tokens, and gives the others zeros.
    """

    top_k: int

    @property
    def scalars(self) -> Sequence[str]:
        return ("capacity",)

    def check_scalars(self, scalars: Mapping[str, float]) -> None:
        capacity = scalars["capacity"]
        if capacity % 1 or not 0 <= capacity < 2**31:
            raise ValueError(
                f"{self.name}: capacity must be a count of tokens, or 0 for none, not {capacity}"
            )

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        tokens, hidden, inner, experts = (case[size] for size in sized(0, 0, 0, 0))
        arrays = {
            "x": Tensor(self.dtype, (tokens, hidden)),
            "logits": Tensor("f32", (tokens, experts)),
            "gate_up": Tensor(self.dtype, (experts, 2 * inner, hidden)),
            "down": Tensor(self.dtype, (experts, hidden, inner)),
        }
        return viewed({**arrays, OUTPUT: arrays["x"]}, case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        x = arrays["x"].shape
        down = arrays["down"].shape
        if len(x) != 2 or len(down) != 3:
            raise ValueError(
                f"x must be tokens x hidden and down experts x hidden x inner, not {x} and {down}"
            )
        case = sized(*x, down[2], down[0])
        return {**case, **view_sizes(arrays, self.tensors(case), ARRAYS)}, x

    def ops(self, case: Case) -> int:
        return 6 * case["tokens"] * self.top_k * case["hidden"] * case["inner"]

    def bytes(self, case: Case) -> int:
        """An expert that no token takes is not read. With random logits, this is the likely share of those."""
        tensors = self.tensors(case)
        idle = (1 - self.top_k / case["experts"]) ** case["tokens"]
        return super().bytes(case) - round(
            idle * (tensors["gate_up"].nbytes + tensors["down"].nbytes)
        )

    def datasets(self, case: Case) -> Sequence[str]:
        tensors = self.tensors(case)
        if is_far(tensors):
            return ("ties",)
        if tensors["down"].size > datasets.BLOCK_ELEMENTS:
            return ("ties", "random")
        return ("ties", "crowded", "random")

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        """Untimed ones have a capacity. `ties` has few distinct logits, and in `crowded` all tokens are alike."""
        tensors = self.tensors(case)
        made = {}
        for name, tensor in tensors.items():
            if name == OUTPUT:
                continue
            # Weights are scaled so that a projection keeps its input's size.
            scale = tensor.shape[2] ** -0.5 if len(tensor.shape) == 3 else 1
            made[name] = datasets.draw(xp, rng, tensor.shape, tensor.dtype, "random", scale)
        if dataset == "ties":
            made["logits"] = random_multiples(xp, rng, tensors["logits"].shape, "f32", 0.5, 1)
        if dataset == "crowded":
            made["logits"] = made["logits"] / 4 + 2 * made["logits"][:1] + 100
        even = ceil_div(case["tokens"] * self.top_k, case["experts"])
        return made | {
            "capacity": {"ties": even, "crowded": case["tokens"] * 3 // 4}.get(dataset, 0)
        }

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        """An honest kernel may round each projection, the activation, the gated values and the weights."""
        chosen, weights = routed(
            to_host(inputs["logits"]).astype(np.float64), self.top_k, inputs["capacity"]
        )
        out, variance = (xp.zeros(inputs["x"].shape) for _ in range(2))
        rounding = ROUNDING * 2.0 ** -FLOATS[self.dtype].fraction_bits
        for expert in np.unique(chosen[chosen >= 0]).tolist():
            tokens, picks = np.nonzero(chosen == expert)
            rows = xp.asarray(tokens)
            weight = xp.asarray(weights[tokens, picks])[:, None]
            x, gate_up, down = (
                decode(xp, each, self.dtype)
                for each in (inputs["x"][rows], inputs["gate_up"][expert], inputs["down"][expert])
            )
            gate, up = xp.split(x @ gate_up.T, 2, axis=1)
            inner = gate / (1 + xp.exp(-gate)) * up
            # SiLU passes on its argument's rounding, times no more than 1 + |gate|.
            errors = inner * inner * (3 + (1 + xp.abs(gate)) ** 2)
            result = inner @ down.T
            out[rows] += weight * result
            variance[rows] += weight * weight * (errors @ (down * down).T + 3 * result * result)
        noise = rounding * xp.sqrt(variance)
        drift = (
            accuracy.TRUNCATION
            * accuracy.FP32_ULP
            * (2 * case["hidden"] + case["inner"])
            * xp.abs(out)
        )
        return Answer(
            out, ulp(xp, out, self.dtype) + 10 * noise + 2 * drift, noise=noise, drift=drift
        )

    def probe_cases(self, preset: str) -> Sequence[Case]:
        cases = [
            sized(1, 8, 8, self.top_k),
            sized(301, 136, 200, 11),
            sized(50, 64, 72, 512),
            sized(5001, 520, 264, 40),
        ]
        if preset != "full":
            return cases[1:2]
        return [*cases, spread_out(cases[1], self.tensors(cases[1]), ARRAYS)]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        is_timed = preset == "full" and self.top_k in MODELS
        return [sized(tokens, *MODELS[self.top_k]) for tokens in (64, 4096)] if is_timed else ()


_LAYERS = [Experts(f"moe_top{top_k}_bf16", "bf16", "tensor", top_k) for top_k in (1, 2, 4, 6, 8)]
EXPERTS = {layer.name: layer for layer in _LAYERS}
