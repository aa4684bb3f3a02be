"""Whole models at their full depth, with random BF16 weights. Only an experiment's own process imports this."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn
from torch.nn import functional
from transformers.integrations.sdpa_attention import sdpa_attention_forward

# Under the compiler Transformers makes a dense mask even with no padding, which slows PyTorch's attention.
# It makes none for an implementation that has no mask function, so this is the stronger baseline.
UNMASKED = "unmasked"
transformers.AttentionInterface.register(UNMASKED, sdpa_attention_forward)


def llama(hidden: int, intermediate: int, layers: int, *, is_tied: bool) -> Any:
    return transformers.LlamaConfig(
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_hidden_layers=layers,
        num_key_value_heads=8,
        vocab_size=128256,
        tie_word_embeddings=is_tied,
    )


def qwen3() -> Any:
    return transformers.Qwen3Config(
        hidden_size=2048,
        intermediate_size=6144,
        num_hidden_layers=28,
        num_attention_heads=16,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )


# The configurations that have these models' shapes.
DECODERS: dict[str, Callable[[], Any]] = {
    "Llama 3.2 1B": partial(llama, 2048, 8192, 16, is_tied=True),
    "Llama 3 8B": partial(llama, 4096, 14336, 32, is_tied=False),
    "Qwen3 1.7B": qwen3,
}
# So many of a prefill's last tokens have their logits made. With one, an error would be that of one routing.
KEPT_LOGITS = 64
BRANCH_SCALE = 0.1


class Workload(NamedTuple):
    """`forward` gives the loss of a model that is training. It still works once the model is in FP32."""

    model: nn.Module
    forward: Callable[[], torch.Tensor]


def images(batch: int) -> torch.Tensor:
    return torch.randn(batch, 3, 224, 224, dtype=torch.bfloat16)


def vit() -> Workload:
    """ViT-B/16, at batch 128."""
    model = transformers.ViTForImageClassification(
        transformers.ViTConfig(num_labels=1000, attn_implementation=UNMASKED)
    )
    pixels = images(128)
    return Workload(model.bfloat16().eval(), lambda: model(pixels.to(model.dtype)).logits)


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
        x = patches.to(blocks[0].out.weight.dtype)
        for block in blocks:
            x = block(x, condition.to(x.dtype))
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
    return Workload(model.eval(), lambda: model(tokens, logits_to_keep=KEPT_LOGITS).logits)


def experts() -> Workload:
    """A prefill of 4,096 tokens, with the shape of OLMoE-1B-7B."""
    return prefill_of(transformers.OlmoeConfig(intermediate_size=1024))


def prefill() -> Workload:
    """A prefill of 4,096 tokens, with the shape of Llama 3 8B."""
    return prefill_of(DECODERS["Llama 3 8B"]())


def llama_training() -> Workload:
    """A step on 4 x 2,048 tokens, with the shape of Llama 3.2 1B."""
    model = decoder(DECODERS["Llama 3.2 1B"]())
    tokens = torch.randint(model.config.vocab_size, (4, 2048))
    return Workload(model.train(), lambda: model(tokens, labels=tokens).loss)


class Adapted(nn.Module):
    """A frozen linear layer with a LoRA adapter, whose weights are FP32 as PEFT keeps them."""

    def __init__(self, base: nn.Linear, rank: int = 16) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.base(x) + self.up(self.down(x.float())).to(x.dtype)


def with_adapters(model: nn.Module) -> nn.Module:
    """Only the adapters of its projections are then trained."""
    model.requires_grad_(False)
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if name.endswith("_proj"):
                parent.register_module(name, Adapted(child))
    return model


def scale_as_if_trained(model: Any) -> None:
    """Gives a ResNet's norms a trained model's spread of factors, and small ones at the ends of the branches.

    With the initial ones, rounding alone changes the gradients by their own size, so no check could fail.
    """
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            ends_branch = name.endswith("layer.2.normalization")
            mean = BRANCH_SCALE if ends_branch else 1.0
            nn.init.uniform_(module.weight, 0.5 * mean, 1.5 * mean)
            nn.init.normal_(module.bias, std=0.1)


def resnet(is_training: bool) -> Workload:
    """ResNet-50, channels-last, at batch 256."""
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    if is_training:
        scale_as_if_trained(model)
    model.to(dtype=torch.bfloat16, memory_format=torch.channels_last).train(is_training)
    pixels = images(256).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (256,))
    if is_training:
        return Workload(model, lambda: model(pixels.to(model.dtype), labels=labels).loss)
    return Workload(model, lambda: model(pixels.to(model.dtype)).logits)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "ViT-B/16": vit,
    "BERT": bert,
    "DiT-L/2": diffusion,
    "OLMoE-1B-7B": experts,
    "Llama 3 8B": prefill,
    "ResNet-50": partial(resnet, is_training=False),
    "ResNet-50, training": partial(resnet, is_training=True),
    "Llama 3.2 1B, training": llama_training,
}
