"""Decoding with a cache of keys and values: `rotary_into_cache` and `cached_attention`."""

from typing import Any

import torch

from rooftile.runtime.overlap import overlap
from rooftile.spec import Tensor
from rooftile.torch.attention_features import BOTTOM_RIGHT
from rooftile.torch.attention_operators import ATTENTION, TOKENS_FIRST
from rooftile.torch.decoding import DECODING
from rooftile.torch.fused import angles_for, rotary_embedding
from rooftile.torch.guards import guard_offsets
from rooftile.torch.operators import (
    Operator,
    aligned,
    dtype_of,
    readable,
    refuse_gradients,
    refuse_self_overlap,
)
from rooftile.torch.replay import launch
from rooftile.torch.scalars import as_float

NAME = "cached_attention"
# Those that the rotary kernel can normalise.
NORMED_HEAD_SIZES = (16, 32, 64, 128, 256)


def cached_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    lengths: torch.Tensor | None = None,
    scale: float | None = None,
) -> torch.Tensor:
    """Causal attention in which the queries are their sequence's last tokens.

    The tensors and the result are (batch, seqlen, heads, head_dim), and `key` and `value` may have fewer heads.
    `lengths`, in int32 on the GPU, says how many of each sequence's keys count. With it, have few queries,
    and need no gradient.
    """
    if scale is not None:
        scale = as_float("scale", scale)
    if lengths is None:
        whole = (query, key, value)
        return ATTENTION(whole, NAME, TOKENS_FIRST, False, BOTTOM_RIGHT, None, None, scale, None)[0]
    refuse_gradients(f"{NAME} with lengths", query, key, value)
    tensors = (query, key, value, lengths)
    return DECODING(tensors, NAME, False, BOTTOM_RIGHT, None, None, scale, None)[0]


def rotary_into_cache(
    input: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    lengths: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
) -> torch.Tensor:
    """Gives the rotated queries of a fused projection, and stores its rotated keys and its values.

    `input` has the queries' heads, then the keys' and then the values'. They become the last of each
    sequence's `lengths` tokens in `key` and `value`. The layouts are those of `cached_attention`.
    """
    refuse_gradients("rotary_into_cache", input, cos, sin, key, value)
    if torch.compiler.is_compiling():
        return _store_by_indexing(input, cos, sin, lengths, key, value)
    return _STORING((input, cos, sin, lengths, key, value))


def _store_by_indexing(
    input: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    lengths: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
) -> torch.Tensor:
    """With dynamic shapes, Inductor loses the offset of a view that a custom operator writes to.

    That would overwrite another layer's cache, so a compiled graph leaves the writing to PyTorch.
    """
    queries = _fake_storing(input, cos, sin, lengths, key, value).shape[2]
    batch, tokens = input.shape[:2]
    kv_heads = key.shape[2]
    sequences = torch.arange(batch, device=input.device)[:, None]
    positions = _POSITIONS((lengths, key, value), tokens)
    guard_offsets(key)
    guard_offsets(value)
    key[sequences, positions] = rotary_embedding(input[:, :, queries:-kv_heads], cos, sin)
    value[sequences, positions] = input[:, :, -kv_heads:]
    return rotary_embedding(input[:, :, :queries], cos, sin)


def _fake_positions(
    lengths: torch.Tensor, key: torch.Tensor, value: torch.Tensor, tokens: int
) -> torch.Tensor:
    return lengths.new_empty((lengths.shape[0], tokens), dtype=torch.int64)


def _run_positions(
    lengths: torch.Tensor, key: torch.Tensor, value: torch.Tensor, tokens: int
) -> torch.Tensor:
    """Where the new tokens go. It is an operator so that it sees the caches' real addresses."""
    name = "rotary_into_cache"
    refuse_self_overlap(name, "key", key)
    refuse_self_overlap(name, "value", value)
    dtype = dtype_of(name, key=key, value=value)
    key_layout = Tensor(dtype, tuple(key.shape), strides=key.stride())
    value_layout = Tensor(dtype, tuple(value.shape), strides=value.stride())
    if overlap(key_layout, value_layout, key.data_ptr() - value.data_ptr()):
        raise ValueError(f"rooftile.torch.{name}: key shares memory with value")
    # Indexing would count a negative position from the end.
    fits = (tokens <= lengths) & (lengths <= key.shape[1])
    torch._assert_async(fits.all(), f"rooftile.torch.{name}: a token lies outside the cache")
    return lengths[:, None] + torch.arange(-tokens, 0, device=lengths.device)


def _fits_cache(tokens: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> bool:
    """Whether all are (batch, seqlen, heads, head_dim), with one batch and one head_dim."""
    if tokens.ndim != 4 or key.ndim != 4 or value.shape != key.shape:
        return False
    return bool(tokens.shape[0] == key.shape[0] and tokens.shape[3] == key.shape[3])


def _fake_storing(
    input: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    lengths: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *_norm: Any,
) -> torch.Tensor:
    dtype_of("rotary_into_cache", input=input, cos=cos, sin=sin, key=key, value=value)
    if not _fits_cache(input, key, value) or input.shape[2] <= 2 * key.shape[2]:
        raise RuntimeError(
            f"rooftile.torch.rotary_into_cache: input {input.shape}, key {key.shape} "
            f"and value {value.shape} do not fit"
        )
    batch, seqlen, heads, head_dim = input.shape
    if lengths.dtype != torch.int32 or lengths.shape != (batch,) or lengths.device != input.device:
        raise RuntimeError(
            f"rooftile.torch.rotary_into_cache: lengths must be int32 of {input.shape[:1]} on {input.device}, "
            f"not {lengths.dtype} of {lengths.shape} on {lengths.device}"
        )
    return input.new_empty((batch, seqlen, heads - 2 * key.shape[2], head_dim))


def _run_storing(
    input: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    lengths: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *norm: Any,
) -> torch.Tensor:
    """`norm` is empty, or has the weights of the queries' and the keys' RMSNorms, their eps and their offset."""
    out = _fake_storing(input, cos, sin, lengths, key, value)
    cos = angles_for(input, cos)
    sin = angles_for(input, sin)
    problem = f"rotary_cache_{dtype_of('rotary_into_cache', input=input)}"
    operands = [readable(input), cos, sin, aligned(lengths), key, value]
    if norm:
        q_weight, k_weight, *numbers = norm
        operands += [aligned(q_weight), aligned(k_weight), *numbers]
        problem += "_normed"
    launch("rotary/auto", problem, *operands, out=out)
    return out


_STORING = Operator(
    "rotary_into_cache(Tensor input, Tensor cos, Tensor sin, Tensor lengths, Tensor(a!) key, "
    "Tensor(b!) value) -> Tensor",
    _run_storing,
    _fake_storing,
)
# Only a converted model's decoding steps call it.
Operator(
    "normed_rotary_into_cache(Tensor input, Tensor cos, Tensor sin, Tensor lengths, Tensor(a!) key, "
    "Tensor(b!) value, Tensor q_weight, Tensor k_weight, float eps, float offset) -> Tensor",
    _run_storing,
    _fake_storing,
)
_POSITIONS = Operator(
    "cache_positions(Tensor lengths, Tensor key, Tensor value, SymInt tokens) -> Tensor",
    _run_positions,
    _fake_positions,
)
