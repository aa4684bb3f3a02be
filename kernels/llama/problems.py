"""One step of a whole model, as a problem: tokens in, and the last one's logits out."""

from collections.abc import Mapping, Sequence

from rooftile import accuracy, datasets
from rooftile.formats import Array, ArrayModule, Rng
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor

from . import models
from .models import HEAD_SIZE, HEADS, HIDDEN, INTERMEDIATE, KV_HEADS, LAYERS, VOCABULARY

LAYER_WEIGHTS = HIDDEN * (2 * (HEADS + KV_HEADS) * HEAD_SIZE + 3 * INTERMEDIATE)
CONTEXT = 2047


class Llama(Problem):
    """A prefill has `tokens`. Decoding has one for each sequence, after `context` that are in the cache."""

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        return {
            "tokens": Tensor("s64", (case["batch"], case.get("tokens", 1))),
            OUTPUT: Tensor(self.dtype, (case["batch"], VOCABULARY)),
        }

    def ops(self, case: Case) -> int:
        tokens = case.get("tokens", 1)
        attention = (2 * case.get("context", 0) + tokens) * HEADS * HEAD_SIZE
        per_sequence = tokens * LAYERS * (LAYER_WEIGHTS + attention) + HIDDEN * VOCABULARY
        return 2 * case["batch"] * per_sequence

    def bytes(self, case: Case) -> int:
        """The weights and the cache."""
        cached = case["batch"] * (case.get("context", 0) + case.get("tokens", 1))
        layer_elements = LAYER_WEIGHTS + 2 * cached * KV_HEADS * HEAD_SIZE
        return 2 * (LAYERS * layer_elements + HIDDEN * VOCABULARY)

    def datasets(self, case: Case) -> Sequence[str]:
        return ("random",)

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        shape = self.tensors(case)["tokens"].shape
        return {"tokens": datasets.integers(xp, rng, shape, "s64", 0, VOCABULARY)}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        """The model in FP32. An honest error is the stock model's, on these same tokens."""
        import torch

        tokens = torch.from_dlpack(inputs["tokens"])
        exact = xp.from_dlpack(models.step(models.in_fp32(), case)(tokens).double())
        stock = xp.from_dlpack(models.step(models.stock(), case)(tokens).double())
        noise = xp.full_like(exact, float(((stock - exact) ** 2).mean()) ** 0.5)
        return Answer(exact, accuracy.MOST_DEVIATIONS * noise, noise=noise)

    def probe_cases(self, preset: str) -> Sequence[Case]:
        return ()

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset == "quick":
            return ()
        if self is DECODE:
            return [{"batch": batch, "context": CONTEXT} for batch in (1, 32)]
        return [{"batch": 1, "tokens": tokens} for tokens in (1100, 4096)]


PREFILL = Llama("llama_prefill_bf16", "bf16", "tensor")
DECODE = Llama("llama_decode_bf16", "bf16", "tensor")
