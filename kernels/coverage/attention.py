"""The cases of `scaled_dot_product_attention`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from random import Random
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import models
from .drawing import MOST_ELEMENTS, MOST_OPERATIONS, Arguments, Setting, Sizes, count, one_of
from .operands import KeyPadding, Normal

if TYPE_CHECKING:
    from torch import Tensor

BACKENDS = {
    "FlashAttention-2": "FLASH_ATTENTION",
    "cuDNN": "CUDNN_ATTENTION",
    "memory-efficient": "EFFICIENT_ATTENTION",
}
# The tokens of a diffusion model's prompt, and of a window of an image.
PROMPT_LENGTHS = (77, 256, 512)
WINDOWS = (49, 64, 144)
# Latent attention's queries and keys are wider than its values.
LATENT = {"heads": 16, "kv_heads": 16, "head_dim": 192, "value_dim": 128}


def _backend(name: str, torch: ModuleType) -> AbstractContextManager[None]:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    context: AbstractContextManager[None] = sdpa_kernel(getattr(SDPBackend, name))
    return context


def backends(_: Sizes) -> Mapping[str, Setting]:
    return {title: partial(_backend, name) for title, name in BACKENDS.items()}


def masked_problems(dtype: str) -> Sequence[tuple[str, Mapping[str, Any]]]:
    return (
        (f"attention_fwd_{dtype}", {"mask_type": "u8"}),
        (f"attention_bwd_{dtype}", {"mask_type": "u8"}),
        (f"attention_fwd_{dtype}", {"mask_type": dtype}),
    )


def _heads(model: models.Transformer) -> dict[str, int]:
    return {"heads": model.heads, "kv_heads": model.kv_heads, "head_dim": model.head_dim}


def _shape(rng: Random, kind: str) -> tuple[Mapping[str, int], int, int, str]:
    """The heads, the queries, the keys and the mask."""
    decoder = _heads(rng.choice(models.DECODERS))
    encoder = _heads(rng.choice(models.ENCODERS))
    if kind == "prefill":
        heads = LATENT if rng.random() < 0.1 else decoder
        longest = math.isqrt(MOST_OPERATIONS // (2 * heads["heads"] * heads["head_dim"]))
        length = count(rng, 32, 16384, longest)
        return heads, length, length, "causal"
    if kind == "decoding":
        return decoder, 1, count(rng, 64, 32768), "none"
    if kind == "text":
        length = count(rng, 16, 512)
        return encoder, length, length, "padding"
    if kind == "window":
        length = rng.choice(WINDOWS)
        return _heads(models.ENCODERS[0]), length, length, "bias"
    length = rng.choice(models.ENCODER_LENGTHS)
    keys = rng.choice(PROMPT_LENGTHS) if kind == "cross" else length
    return encoder, length, keys, "none"


def draw(rng: Random, is_backward: bool) -> Sizes:
    # Nothing is trained by decoding, and a bias that is trained needs a gradient, which we refuse.
    inference = {} if is_backward else {"decoding": 3, "window": 1}
    kind = one_of(rng, prefill=5, image=3, text=2, cross=1, **inference)
    heads, queries, keys, mask = _shape(rng, kind)
    width = heads["heads"] * heads["head_dim"]
    batch = count(
        rng,
        64 if kind == "window" else 1,
        4096 if kind == "window" else 256,
        MOST_OPERATIONS // (4 * width * queries * keys),
        # The reference repeats the keys for each query head.
        2 * MOST_ELEMENTS // (width * max(queries, keys)),
    )
    layout = "cache" if kind == "decoding" else one_of(rng, tokens_first=3, fused=2, heads_first=1)
    lengths = {"queries": queries, "keys": keys}
    return {"batch": batch, **heads, **lengths, "mask": mask, "layout": layout}


def _operand(layout: str, batch: int, heads: int, tokens: int, head_dim: int) -> Normal:
    """The operator always gets (batch, heads, tokens, head_dim)."""
    if layout == "heads_first":
        return Normal((batch, heads, tokens, head_dim))
    if layout == "cache":
        # It has room for more tokens.
        return Normal((batch, heads, tokens + 256, head_dim), view=lambda x: x[:, :, :tokens])
    stored_heads = 3 * heads if layout == "fused" else heads
    shape = (batch, tokens, stored_heads, head_dim)
    return Normal(shape, view=lambda x: x[:, :, :heads].transpose(1, 2))


def arguments(sizes: Sizes) -> Arguments:
    batch = sizes["batch"]
    heads = sizes["heads"]
    kv_heads = sizes["kv_heads"]
    head_dim = sizes["head_dim"]
    queries = sizes["queries"]
    keys = sizes["keys"]
    layout = sizes["layout"]
    query_layout = "tokens_first" if layout == "cache" else layout
    masks = {
        "padding": KeyPadding(batch, keys),
        "bias": Normal((1, heads, queries, keys), is_learnt=False),
    }
    return {
        "query": _operand(query_layout, batch, heads, queries, head_dim),
        "key": _operand(layout, batch, kv_heads, keys, head_dim),
        "value": _operand(layout, batch, kv_heads, keys, sizes.get("value_dim", head_dim)),
        "attn_mask": masks.get(sizes["mask"]),
        "is_causal": sizes["mask"] == "causal",
        "enable_gqa": kv_heads < heads,
    }


def reference(
    torch: ModuleType, query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool, **masks: Any
) -> Tensor:
    """With grouped heads in FP32, PyTorch would store all the scores."""
    if enable_gqa:
        group = query.shape[1] // key.shape[1]
        key = key.repeat_interleave(group, 1)
        value = value.repeat_interleave(group, 1)
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, **masks)
