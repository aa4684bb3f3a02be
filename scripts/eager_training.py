"""Times eager training steps with our operators swapped in, beside the stock models.

It needs a Hopper GPU, Transformers and PEFT. The models have random BF16 weights, and are timed on the
host's clock.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import peft
import torch
import transformers
from torch.nn import functional
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import rooftile.torch as ours

WARM_UP_STEPS = 2
ROUNDS = 4
STEPS = 3
Step = Callable[[], None]
STOCK_LINEAR = functional.linear


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """PEFT keeps its adapters in FP32."""
    function = STOCK_LINEAR if x.dtype == torch.float32 else ours.linear
    return function(x, weight, bias)


def rms_norm(module: LlamaRMSNorm, x: torch.Tensor) -> torch.Tensor:
    return ours.rms_norm(x, module.weight.shape, module.weight, module.variance_epsilon)


@contextmanager
def swapped_in() -> Iterator[None]:
    with ExitStack() as patches:
        patches.enter_context(patch.object(functional, "linear", linear))
        patches.enter_context(patch.object(LlamaRMSNorm, "forward", rms_norm))
        for name in ("layer_norm", "scaled_dot_product_attention", "cross_entropy"):
            patches.enter_context(patch.object(functional, name, getattr(ours, name)))
        yield


def training_step(model: torch.nn.Module, **batch: torch.Tensor) -> Step:
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-5, fused=True)

    def step() -> None:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def vit() -> Step:
    config = transformers.ViTConfig(num_labels=1000)
    model = transformers.ViTForImageClassification(config).bfloat16()
    pixels = torch.randn(128, 3, 224, 224, dtype=torch.bfloat16)
    return training_step(model, pixel_values=pixels, labels=torch.randint(1000, (128,)))


def llama_lora() -> Step:
    config = transformers.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
        tie_word_embeddings=True,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config).bfloat16()
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear"))
    tokens = torch.randint(config.vocab_size, (4, 2048))
    return training_step(adapted, input_ids=tokens, labels=tokens)


def milliseconds(step: Step, operators: AbstractContextManager[None], steps: int) -> float:
    with operators:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps * 1e3


def main() -> None:
    models = {"ViT-B/16, batch 128": vit, "Llama 3.2 1B, LoRA, 4 x 2,048 tokens": llama_lora}
    for name, make in models.items():
        with torch.device("cuda"):
            step = make()
        milliseconds(step, swapped_in(), WARM_UP_STEPS)
        milliseconds(step, nullcontext(), WARM_UP_STEPS)
        with_ours = []
        stock = []
        for _ in range(ROUNDS):
            with_ours.append(milliseconds(step, swapped_in(), STEPS))
            stock.append(milliseconds(step, nullcontext(), STEPS))
        print(
            f"{name}: {statistics.median(with_ours):.1f} ms against {statistics.median(stock):.1f}"
        )


if __name__ == "__main__":
    main()
