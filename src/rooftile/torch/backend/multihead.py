"""Replaces the self-attention of `nn.MultiheadAttention` in Dynamo's graph, where the whole layer is one call."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.nn import functional

from rooftile.torch.attention import scaled_dot_product_attention
from rooftile.torch.attention_features import LARGEST_HEAD
from rooftile.torch.backend import policy
from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.backend.nodes import calls, insert_function, replace, value
from rooftile.torch.backend.options import Options

OPERATION = "attention"
SIGNATURE = inspect.signature(functional.multi_head_attention_forward)
PARAMETERS = ("in_proj_weight", "in_proj_bias", "out_proj_weight", "out_proj_bias")
# The plain layer has None or False for each of these.
EXTRAS = (
    "attn_mask",
    "key_padding_mask",
    "is_causal",
    "need_weights",
    "bias_k",
    "bias_v",
    "add_zero_attn",
    "use_separate_proj_weight",
    "static_k",
    "static_v",
)


def rewrite(graph: Graph, options: Options) -> None:
    for node in calls(graph, functional.multi_head_attention_forward):
        bound = SIGNATURE.bind(*node.args, **node.kwargs)
        bound.apply_defaults()
        call = bound.arguments
        result, _ = value(node)
        reason = options.excludes(OPERATION, result) or _unsupported(call, result)
        if not reason:
            heads = result.unflatten(2, (call["num_heads"], -1)).permute(1, 2, 0, 3)
            reason = options.unless_forced(policy.attention(heads, heads))
        if reason:
            note_left(OPERATION, [result], reason)
            continue
        note_taken(OPERATION, [result], "scaled_dot_product_attention")
        arguments = [call[name] for name in ("query", "num_heads", *PARAMETERS)]
        replace(node, insert_function(node, self_attention, *arguments, like=value(node)))


def _unsupported(call: Mapping[str, Any], result: torch.Tensor) -> str | None:
    if not call["query"] is call["key"] is call["value"] or result.ndim != 3:
        return "this MultiheadAttention is not the self-attention of a batch"
    if extras := [name for name in EXTRAS if call[name]]:
        return f"this MultiheadAttention has {' and '.join(extras)}"
    if call["training"] and call["dropout_p"]:
        return "it has dropout"
    if isinstance(call["num_heads"], Node) or result.shape[2] > LARGEST_HEAD * call["num_heads"]:
        return f"its heads are dynamic, or larger than {LARGEST_HEAD}"
    return None


def self_attention(
    input: torch.Tensor,
    heads: int,
    qkv_weight: torch.Tensor,
    qkv_bias: torch.Tensor | None,
    out_weight: torch.Tensor,
    out_bias: torch.Tensor | None,
) -> tuple[torch.Tensor, None]:
    """The input and the result are (seqlen, batch, width). Between them the batch is first, and nothing is copied."""
    qkv = functional.linear(input.transpose(0, 1), qkv_weight, qkv_bias)
    query, key, value = qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
    out = functional.linear(attended, out_weight, out_bias)
    return out.transpose(0, 1).contiguous(), None


FUNCTIONS = (self_attention,)
