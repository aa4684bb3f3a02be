"""Times whole models under torch.compile, with Inductor and with our backend.

It needs a Hopper GPU and Transformers. The models have their full depth and random BF16 weights. The two
backends take turns, with the same options, and are timed on the host's clock.
"""

import gc
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple

import torch
import transformers
import typer
from torch import nn
from torch.nn import functional
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from rooftile.torch import backend

BACKENDS = ("inductor", "rooftile")
WARM_UP_STEPS = 3
ROUNDS = 5
STEPS = 4
# Under the compiler Transformers makes a dense mask even with no padding, which slows PyTorch's attention.
# It makes none for an implementation that has no mask function, so this is the stronger baseline.
UNMASKED = "unmasked"
transformers.AttentionInterface.register(UNMASKED, sdpa_attention_forward)


class Workload(NamedTuple):
    """`forward` gives the loss of a model that is training."""

    model: nn.Module
    forward: Callable[[], torch.Tensor]


def images(batch: int) -> torch.Tensor:
    return torch.randn(batch, 3, 224, 224, dtype=torch.bfloat16)


def vit() -> Workload:
    """ViT-B/16, at batch 128."""
    model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
    pixels = images(128)
    return Workload(model.bfloat16().eval(), lambda: model(pixels).logits)


def bert() -> Workload:
    """BERT-base, on 64 sequences of 128 to 512 tokens."""
    model = transformers.BertModel(transformers.BertConfig())
    tokens = torch.randint(model.config.vocab_size, (64, 512))
    mask = torch.arange(512) < torch.randint(128, 513, (64, 1))
    return Workload(model.bfloat16().eval(), lambda: model(tokens, mask).last_hidden_state)


class DiffusionBlock(nn.Module):
    """The condition shifts and scales each norm's result, and gates each branch."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = nn.Linear(width, 6 * width)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in "qkv")
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        modulations = self.modulation(functional.silu(condition))[:, None].chunk(6, -1)
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = modulations
        hidden = self.norm(x) * (1 + scale) + shift
        q, k, v = (
            each(hidden).unflatten(2, (self.heads, -1)).transpose(1, 2) for each in self.projections
        )
        attended = functional.scaled_dot_product_attention(q, k, v)
        x = x + gate * self.out(attended.transpose(1, 2).flatten(2))
        return x + mlp_gate * self.mlp(self.norm(x) * (1 + mlp_scale) + mlp_shift)


def diffusion() -> Workload:
    """The blocks of DiT-L/2, on 16 images of 1,024 patches."""
    blocks = nn.ModuleList(DiffusionBlock(1024, 16) for _ in range(24))
    patches = torch.randn(16, 1024, 1024, dtype=torch.bfloat16)
    condition = torch.randn(16, 1024, dtype=torch.bfloat16)

    def forward() -> torch.Tensor:
        x = patches
        for block in blocks:
            x = block(x, condition)
        return x

    return Workload(blocks.bfloat16().eval(), forward)


def decoder(config: transformers.PreTrainedConfig) -> Any:
    config.use_cache = False
    return transformers.AutoModelForCausalLM.from_config(
        config, dtype=torch.bfloat16, attn_implementation=UNMASKED
    )


def prefill_of(config: transformers.PreTrainedConfig) -> Workload:
    model = decoder(config)
    tokens = torch.randint(config.vocab_size, (1, 4096))
    return Workload(model.eval(), lambda: model(tokens, logits_to_keep=1).logits)


def experts() -> Workload:
    """A prefill of 4,096 tokens, with the shape of OLMoE-1B-7B."""
    return prefill_of(transformers.OlmoeConfig(intermediate_size=1024))


def llama_config(hidden: int, intermediate: int, layers: int) -> transformers.LlamaConfig:
    return transformers.LlamaConfig(
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_hidden_layers=layers,
        num_key_value_heads=8,
        vocab_size=128256,
    )


def prefill() -> Workload:
    """A prefill of 4,096 tokens, with the shape of Llama 3 8B."""
    return prefill_of(llama_config(4096, 14336, 32))


def llama_training() -> Workload:
    """A step on 4 x 2,048 tokens, with the shape of Llama 3.2 1B."""
    config = llama_config(2048, 8192, 16)
    config.tie_word_embeddings = True
    model = decoder(config)
    tokens = torch.randint(config.vocab_size, (4, 2048))
    return Workload(model.train(), lambda: model(tokens, labels=tokens).loss)


def resnet(is_training: bool) -> Workload:
    """ResNet-50, channels-last, at batch 256."""
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    model.to(dtype=torch.bfloat16, memory_format=torch.channels_last).train(is_training)
    pixels = images(256).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (256,))
    if is_training:
        return Workload(model, lambda: model(pixels, labels=labels).loss)
    return Workload(model, lambda: model(pixels).logits)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "vit": vit,
    "bert": bert,
    "diffusion": diffusion,
    "experts": experts,
    "prefill": prefill,
    "resnet": partial(resnet, is_training=False),
    "resnet_training": partial(resnet, is_training=True),
    "llama_training": llama_training,
}


def steps_of(workload: Workload, mode: str) -> dict[str, Callable[[], None]]:
    """For each backend. They share the model and its optimizer."""
    model = workload.model
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def step(forward: Callable[[], torch.Tensor]) -> None:
        torch.compiler.cudagraph_mark_step_begin()
        with torch.set_grad_enabled(model.training):
            result = forward()
        if model.training:
            result.backward()
            optimizer.step()
            optimizer.zero_grad()

    return {
        name: partial(step, torch.compile(workload.forward, backend=name, mode=mode))
        for name in BACKENDS
    }


def measure(step: Callable[[], None], count: int) -> tuple[float, float]:
    """The milliseconds of one step, and the peak of the memory in GB."""
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count * 1e3, torch.cuda.max_memory_allocated() / 1e9


def compare(name: str, mode: str) -> str:
    torch.manual_seed(0)
    with torch.device("cuda"):
        workload = WORKLOADS[name]()
    steps = steps_of(workload, mode)
    for step in steps.values():
        measure(step, WARM_UP_STEPS)
    rounds = [{each: measure(steps[each], STEPS) for each in BACKENDS} for _ in range(ROUNDS)]
    times = {each: statistics.median(one[each][0] for one in rounds) for each in BACKENDS}
    parts = [f"{each} {times[each]:.2f} ms, {rounds[-1][each][1]:.1f} GB" for each in BACKENDS]
    return f"{name}: {'; '.join(parts)}; speedup {times['inductor'] / times['rooftile']:.3f}"


def main(
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(WORKLOADS))] = None,
    mode: Annotated[str, typer.Option(help="torch.compile's, for both backends")] = "default",
    report: Annotated[bool, typer.Option(help="Print what our backend took and left")] = False,
) -> None:
    if unknown := set(names or ()) - set(WORKLOADS):
        raise typer.BadParameter(f"no model is called {' or '.join(sorted(unknown))}")
    # So that cuDNN's convolutions are at their best.
    torch.backends.cudnn.benchmark = True
    for name in names or WORKLOADS:
        print(compare(name, mode), flush=True)
        if report:
            print(backend.report(), flush=True)
        backend.clear_report()
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    typer.run(main)
