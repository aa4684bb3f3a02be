"""Runs Hugging Face Transformers' Llama on our kernels, for inference. docs/llama.md has the limits."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function
from transformers.models.llama import modeling_llama as llama

import rooftile.torch as ours

NAME = "rooftile"
# With more queries than this, the host reads a static cache's length, so that the forward kernel can run.
MOST_DECODED_QUERIES = 8


def convert(model: Any) -> Any:
    """Changes a bfloat16 Llama on the GPU in place, and returns it. Its state dict stays as it is."""
    config = model.config
    if config.model_type != "llama" or model.dtype != torch.bfloat16:
        raise NotImplementedError(
            f"rooftile.torch.llama takes a llama in bfloat16, not a {config.model_type} in {model.dtype}"
        )
    if config.hidden_act != "silu" or config.attention_bias or config.mlp_bias:
        raise NotImplementedError("rooftile.torch.llama takes only SiLU, and layers with no bias")
    for name, module in model.named_modules():
        if name.endswith("_proj") and type(module) not in (torch.nn.Linear, Linear):
            raise NotImplementedError(f"rooftile.torch.llama: {name} is a {type(module).__name__}")
    for module in model.modules():
        module.__class__ = _REPLACEMENTS.get(type(module), type(module))
        if isinstance(module, _Joined):
            module.joined_weight()
    model.set_attn_implementation(NAME)
    return model


class Linear(torch.nn.Linear):
    def forward(self, input: Any) -> Any:
        return ours.linear(input, self.weight, self.bias)


class RMSNorm(llama.LlamaRMSNorm):
    def forward(self, hidden_states: Any) -> Any:
        return ours.rms_norm(hidden_states, self.weight.shape, self.weight, self.variance_epsilon)


class _Joined:
    """A module whose `parts` project the same input, and so make one product."""

    parts: tuple[str, ...]
    _joined: Any = None

    def joined_weight(self) -> Any:
        """The parts' weights become views of it. That is done again if the model has been moved or copied."""
        weights = [getattr(self, name).weight for name in self.parts]
        if not (torch.compiler.is_compiling() or self._holds(weights)):
            with torch.inference_mode(False), torch.no_grad():
                self._joined = torch.cat(weights)
            for weight, view in zip(weights, self._joined.split([*map(len, weights)]), strict=True):
                weight.data = view
        return self._joined

    def _holds(self, weights: list[Any]) -> bool:
        start = self._joined is not None and self._joined.untyped_storage().data_ptr()
        return all(each.untyped_storage().data_ptr() == start for each in weights)


class MLP(_Joined, llama.LlamaMLP):
    parts = ("gate_proj", "up_proj")

    def forward(self, x: Any) -> Any:
        return self.down_proj(ours.swiglu_linear(x, self.joined_weight()))


class Attention(_Joined, llama.LlamaAttention):
    parts = ("q_proj", "k_proj", "v_proj")

    def forward(
        self,
        hidden_states: Any,
        position_embeddings: Any,
        attention_mask: Any = None,
        past_key_values: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, None]:
        heads = ours.linear(hidden_states, self.joined_weight()).unflatten(2, (-1, self.head_dim))
        kv_heads = self.config.num_key_value_heads
        turned = ours.rotary_embedding(heads[:, :, :-kv_heads], *position_embeddings).transpose(
            1, 2
        )
        query, key = turned[:, :-kv_heads], turned[:, -kv_heads:]
        value = heads[:, :, -kv_heads:].transpose(1, 2)
        if past_key_values is not None:
            key, value = past_key_values.update(key, value, self.layer_idx)
        attended, _ = attention(self, query, key, value, attention_mask, self.scaling, **kwargs)
        return self.o_proj(attended.flatten(2)), None


class DecoderLayer(llama.LlamaDecoderLayer):
    def forward(self, hidden_states: Any, **kwargs: Any) -> Any:
        norm = self.post_attention_layernorm
        sums, _ = self.self_attn(self.input_layernorm(hidden_states), **kwargs)
        # The sum goes over attention's result, since the caller may keep `hidden_states`.
        normalised = ours.rms_norm_residual(hidden_states, sums, norm.weight, norm.variance_epsilon)
        return sums.add_(self.mlp(normalised))


def attention(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    scaling: float | None = None,
    **kwargs: Any,
) -> tuple[Any, None]:
    """For `AttentionInterface`. The mask is what `cache_lengths` made."""
    if attention_mask is not None and attention_mask.dtype != torch.int32:
        raise NotImplementedError("rooftile's attention takes no 4-D attention_mask")
    if kwargs.get("dropout") or kwargs.get("output_attentions"):
        raise NotImplementedError(
            "rooftile's attention has no dropout, and does not give its weights"
        )
    lengths = None if attention_mask is None else attention_mask.flatten()
    if lengths is not None and query.shape[2] > MOST_DECODED_QUERIES:
        length, lengths = int(lengths[0]), None
        key, value = key[:, :, :length], value[:, :, :length]
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    return ours.cached_attention(query, key, value, lengths, scaling), None


def cache_lengths(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    mask_function: Any = causal_mask_function,
    attention_mask: Any = None,
    device: Any = None,
    **_: Any,
) -> Any:
    """For `AttentionMaskInterface`: None if all the keys count, or else how many do.

    That has four axes, so that Transformers passes it on as a finished mask.
    """
    if mask_function is not causal_mask_function:
        raise NotImplementedError("rooftile's attention is causal, with one sequence in each row")
    if attention_mask is not None and not attention_mask.all():
        raise NotImplementedError(
            "rooftile's attention takes no padding; batch prompts of one length"
        )
    if not torch.is_tensor(q_offset) and q_offset + q_length == kv_length:
        return None
    lengths = (
        torch.full((batch_size, 1, 1, 1), q_length, dtype=torch.int32, device=device) + q_offset
    )
    return lengths.cpu() if q_length > MOST_DECODED_QUERIES else lengths


_REPLACEMENTS = {
    replacement.__bases__[-1]: replacement
    for replacement in (Linear, RMSNorm, MLP, Attention, DecoderLayer)
}
AttentionInterface.register(NAME, attention)
AttentionMaskInterface.register(NAME, cache_lengths)
