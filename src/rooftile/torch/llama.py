"""Runs Hugging Face Transformers' Llama on our kernels, for inference. docs/llama.md has the limits."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import DynamicLayer, StaticLayer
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

    def forward(self, x: Any, residual: Any = None) -> Any:
        gated = ours.swiglu_linear(x, self.joined_weight())
        if residual is None:
            return self.down_proj(gated)
        return ours.linear_residual(gated, self.down_proj.weight, residual)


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
        is_decoding = heads.shape[1] <= MOST_DECODED_QUERIES and _is_lengths(attention_mask)
        if is_decoding and _is_static(past_key_values):
            arrays = self._stored(heads, position_embeddings, attention_mask, past_key_values)
        elif _is_empty(past_key_values, self.layer_idx):
            arrays = self._started(heads, position_embeddings, past_key_values)
        else:
            arrays = self._updated(heads, position_embeddings, past_key_values)
        attended, _ = attention(self, *arrays, attention_mask, self.scaling, **kwargs)
        return self.o_proj(attended.flatten(2)), None

    def _updated(self, heads: Any, angles: Any, cache: Any) -> tuple[Any, Any, Any]:
        """The queries, and all the keys and values, by the cache's own means."""
        kv_heads = self.config.num_key_value_heads
        turned = ours.rotary_embedding(heads[:, :, :-kv_heads], *angles).transpose(1, 2)
        query, key = turned[:, :-kv_heads], turned[:, -kv_heads:]
        value = heads[:, :, -kv_heads:].transpose(1, 2)
        if cache is not None:
            key, value = cache.update(key, value, self.layer_idx)
        return query, key, value

    def _started(self, heads: Any, angles: Any, cache: Any) -> tuple[Any, Any, Any]:
        """The same in one launch, for a prompt. An empty dynamic cache would copy the keys and values again."""
        own, (batch, tokens, _, size) = cache.layers[self.layer_idx], heads.shape
        shape = batch, self.config.num_key_value_heads, tokens, size
        own.lazy_initialization(heads, heads)
        own.keys, own.values = heads.new_empty(shape), heads.new_empty(shape)
        return _into(own, heads, angles, heads.new_full((batch,), tokens, dtype=torch.int32))

    def _stored(self, heads: Any, angles: Any, lengths: Any, cache: Any) -> tuple[Any, Any, Any]:
        """The same in one launch, where a static cache's own means take five more."""
        own = cache.layers[self.layer_idx]
        arrays = _into(own, heads, angles, lengths.flatten())
        if own is cache.layers[0]:
            torch._foreach_add_([each.cumulative_length for each in cache.layers], heads.shape[1])
        return arrays


def _into(layer: Any, heads: Any, angles: Any, lengths: Any) -> tuple[Any, Any, Any]:
    stores = layer.keys.transpose(1, 2), layer.values.transpose(1, 2)
    query = ours.rotary_into_cache(heads, angles[0], angles[1], lengths, *stores)
    return query.transpose(1, 2), layer.keys, layer.values


def _is_lengths(mask: Any) -> bool:
    return mask is not None and mask.dtype == torch.int32


def _is_empty(cache: Any, number: int) -> bool:
    """Whether that layer of the cache is a plain dynamic one, with nothing in it."""
    layers = () if cache is None or cache.offloading else cache.layers[number : number + 1]
    return any(type(each) is DynamicLayer and not each.get_seq_length() for each in layers)


def _is_static(cache: Any) -> bool:
    """The same for every layer in one step, since the last is the last to be initialised."""
    layers = () if cache is None or cache.offloading else cache.layers
    return bool(layers) and all(
        type(each) is StaticLayer and each.is_initialized for each in layers
    )


class DecoderLayer(llama.LlamaDecoderLayer):
    def forward(self, hidden_states: Any, **kwargs: Any) -> Any:
        norm = self.post_attention_layernorm
        sums, _ = self.self_attn(self.input_layernorm(hidden_states), **kwargs)
        # The sum goes over attention's result, since the caller may keep `hidden_states`.
        normalised = ours.rms_norm_residual(hidden_states, sums, norm.weight, norm.variance_epsilon)
        return self.mlp(normalised, sums)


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
    if attention_mask is not None and not _is_lengths(attention_mask):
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
    if torch.is_tensor(q_offset):
        torch._assert_async(q_offset <= kv_length - q_length, "the static cache is full")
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
