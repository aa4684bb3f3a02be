"""Runs Hugging Face Transformers' Llama on our kernels, for inference. docs/llama.md has the limits.

Every module is still called, and reads its own parameters at each call. Nothing is fused across two
modules, so adapters, hooks and savers find the model that Transformers built.
"""

from typing import Any

import torch
from transformers import Cache, PreTrainedModel
from transformers.models.llama import modeling_llama as llama

import rooftile.torch as ours
from rooftile.runtime.operator_sets import compile_llama
from rooftile.torch.operators import refuse_gradients
from rooftile.torch.transformers_attention import NAME, attention


def convert(model: PreTrainedModel) -> PreTrainedModel:
    """Changes a bfloat16 Llama on the GPU in place, and returns it. Its parameters stay as they are."""
    config = model.config
    if config.model_type != "llama" or model.dtype != torch.bfloat16:
        raise NotImplementedError(
            f"rooftile.torch.llama takes a llama in bfloat16, not a {config.model_type} in {model.dtype}"
        )
    if config.head_dim % 16 or config.head_dim > 256:
        raise NotImplementedError(
            f"rooftile.torch.llama takes heads of a multiple of 16 up to 256, not {config.head_dim}"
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
        # A converted model is only for inference.
        refuse_gradients("llama", query, key, value)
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
