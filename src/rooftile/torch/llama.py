"""Runs Hugging Face Transformers' Llama on our kernels, for inference. docs/llama.md has the limits.

Every module is still called, and reads its own parameters at each call. Nothing is fused across two
modules, so adapters, hooks and savers find the model that Transformers built.
"""

from collections.abc import Callable
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, Cache, PreTrainedModel
from transformers.masking_utils import causal_mask_function
from transformers.models.llama import modeling_llama as llama

import rooftile.torch as ours
from rooftile.runtime.operator_sets import compile_llama
from rooftile.torch.operators import refuse_gradients

NAME = "rooftile"
# With more queries than this, the host reads a static cache's length, so that the forward kernel can run.
MOST_DECODED_QUERIES = 8


def convert(model: PreTrainedModel) -> PreTrainedModel:
    """Changes a bfloat16 Llama on the GPU in place, and returns it. Its parameters stay as they are."""
    config = model.config
    if config.model_type != "llama" or model.dtype != torch.bfloat16:
        raise NotImplementedError(
            f"rooftile.torch.llama takes a llama in bfloat16, not a {config.model_type} in {model.dtype}"
        )
    if model.device.type == "cuda":
        compile_llama()
    for module in model.modules():
        # A subclass may do more than its base, so it keeps its own code. So does an adapter in FP32.
        if type(module) is torch.nn.Linear and module.weight.dtype == torch.bfloat16:
            module.__class__ = Linear
        elif type(module) is llama.LlamaRMSNorm:
            module.__class__ = RMSNorm
        elif type(module) is llama.LlamaAttention:
            module.__class__ = Attention
    model.set_attn_implementation(NAME)
    return model


class Linear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return ours.linear(input, self.weight, self.bias)


class RMSNorm(llama.LlamaRMSNorm):
    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        weight = self.weight
        return ours.rms_norm(hidden_states, weight.shape, weight, self.variance_epsilon)


class Attention(llama.LlamaAttention):
    """Transformers' steps, with our rotary embedding, for which it has no interface."""

    def forward(
        self,
        hidden_states: torch.Tensor,
        position_embeddings: tuple[torch.Tensor, torch.Tensor],
        attention_mask: torch.Tensor | None = None,
        past_key_values: Cache | None = None,
        **kwargs: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        if self.config._attn_implementation != NAME:
            result: tuple[torch.Tensor, torch.Tensor | None] = super().forward(
                hidden_states, position_embeddings, attention_mask, past_key_values, **kwargs
            )
            return result
        cos, sin = position_embeddings
        query = self.q_proj(hidden_states).unflatten(2, (-1, self.head_dim))
        key = self.k_proj(hidden_states).unflatten(2, (-1, self.head_dim))
        value = self.v_proj(hidden_states).unflatten(2, (-1, self.head_dim))
        query = ours.rotary_embedding(query, cos, sin).transpose(1, 2)
        key = ours.rotary_embedding(key, cos, sin).transpose(1, 2)
        value = value.transpose(1, 2)
        if past_key_values is not None:
            key, value = past_key_values.update(key, value, self.layer_idx)
        attended, weights = attention(
            self,
            query,
            key,
            value,
            attention_mask,
            scaling=self.scaling,
            dropout=self.attention_dropout if self.training else 0.0,
            **kwargs,
        )
        return self.o_proj(attended.flatten(2)), weights


def attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """For `AttentionInterface`. The mask is what `cache_lengths` made."""
    if attention_mask is not None and attention_mask.ndim != 1:
        raise NotImplementedError(
            f"rooftile's attention takes no {attention_mask.ndim}-D attention_mask"
        )
    if kwargs.get("dropout") or kwargs.get("output_attentions"):
        raise NotImplementedError(
            "rooftile's attention has no dropout, and does not give its weights"
        )
    if not module.is_causal:
        raise NotImplementedError("rooftile's attention is causal")
    refuse_gradients("llama", query, key, value)
    lengths = attention_mask
    if lengths is not None and query.shape[2] > MOST_DECODED_QUERIES:
        length = int(lengths[0])
        key = key[:, :, :length]
        value = value[:, :, :length]
        lengths = None
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    return ours.cached_attention(query, key, value, lengths, scaling), None


def cache_lengths(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | torch.Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = causal_mask_function,
    attention_mask: torch.Tensor | None = None,
    device: torch.device | None = None,
    **_: Any,
) -> torch.Tensor | None:
    """For `AttentionMaskInterface`: None if all the keys count, or else how many do in each sequence.

    That has one axis. Of a user's masks, Transformers lets only a 4-D one past this function, so the
    attention cannot take one for the other.
    """
    if mask_function is not causal_mask_function:
        raise NotImplementedError("rooftile's attention is causal, with one sequence in each row")
    if attention_mask is not None:
        _refuse_padding(attention_mask, q_offset + q_length)
    length = q_offset + (q_length - kv_offset)
    if torch.is_tensor(length):
        torch._assert_async(length <= kv_length, "the static cache is full")
    elif length == kv_length:
        return None
    lengths = torch.zeros(batch_size, dtype=torch.int32, device=device) + length
    return lengths.cpu() if q_length > MOST_DECODED_QUERIES else lengths


def _refuse_padding(mask: torch.Tensor, length: int | torch.Tensor) -> None:
    """`length` counts the cache's tokens and the new ones."""
    message = "rooftile's attention takes no padding; batch prompts of one length"
    if mask.ndim == 1:
        # `generate` hands our lengths back as the mask, in a step that must not wait for the host.
        torch._assert_async(mask.all(), message)
        return
    tokens = int(length)
    # Transformers takes the tokens past a mask's end for padding.
    if mask.ndim != 2 or mask.shape[1] < tokens or not mask[:, :tokens].all():
        raise NotImplementedError(message)


AttentionInterface.register(NAME, attention)
AttentionMaskInterface.register(NAME, cache_lengths)
