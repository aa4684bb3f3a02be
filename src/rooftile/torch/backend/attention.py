"""Replaces `scaled_dot_product_attention` in Dynamo's graph."""

from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from rooftile.torch.attention import scaled_dot_product_attention
from rooftile.torch.attention_features import LARGEST_HEAD
from rooftile.torch.backend import policy
from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.backend.nodes import calls, insert_function, is_call, only_user, replace, value
from rooftile.torch.backend.options import Options

OPERATION = "attention"
# The arguments of `transpose` and `permute` that put the tokens before the heads.
TO_TOKENS_FIRST = ((1, 2), (2, 1), (-3, -2), (-2, -3), (0, 2, 1, 3), ((0, 2, 1, 3),))


class _Call(NamedTuple):
    query: Node
    key: Node
    value: Node
    attn_mask: Node | None = None
    dropout_p: Any = 0.0
    is_causal: Any = False
    scale: Any = None
    enable_gqa: Any = False


def rewrite(graph: Graph, options: Options) -> None:
    for node in calls(graph, torch.nn.functional.scaled_dot_product_attention):
        call = _Call(*node.args, **node.kwargs)
        tensors = [value(call.query), value(call.value)]
        reason = (
            options.excludes(OPERATION, value(node))
            or _unsupported(call, value(node))
            or options.unless_forced(policy.attention(*tensors))
        )
        if reason:
            note_left(OPERATION, tensors, reason)
            continue
        note_taken(OPERATION, tensors, "scaled_dot_product_attention")
        call = _without_repeated_heads(call)
        is_heads_first = not _is_tokens_first(value(node)) and not _is_made_tokens_first(node)
        replace(node, insert_function(node, attend, *call, is_heads_first, like=value(node)))


def _unsupported(call: _Call, result: torch.Tensor) -> str | None:
    operands = [value(each) for each in call[:3]]
    if isinstance(call.dropout_p, Node) or call.dropout_p:
        return "it has dropout"
    if any(each.ndim != 4 for each in operands):
        return "its operands do not have four axes"
    if any(each.shape[-1] > LARGEST_HEAD for each in operands):
        return f"its heads are larger than {LARGEST_HEAD}"
    if call.attn_mask is not None and value(call.attn_mask).requires_grad and result.requires_grad:
        return "its mask needs a gradient"
    if not result.is_contiguous() and not _is_tokens_first(result):
        return "its result has an unusual layout"
    return None


def _is_tokens_first(result: torch.Tensor) -> bool:
    """Whether it lies in memory as our kernel writes it."""
    return bool(result.transpose(1, 2).is_contiguous())


def _is_made_tokens_first(node: Node) -> bool:
    """Whether the model at once copies the result to our layout, so that nothing sees its strides."""
    moved = only_user(node)
    if moved is None or not is_call(moved, "transpose", "permute"):
        return False
    copy = only_user(moved)
    is_copied = is_call(copy, "contiguous", "reshape") and value(copy).is_contiguous()
    return is_copied and moved.args[1:] in TO_TOKENS_FIRST


def _without_repeated_heads(call: _Call) -> _Call:
    """With a mask, Transformers copies each KV head for all its query heads. Our kernels need no copy."""
    if not (_repeats_heads(call.key) and _repeats_heads(call.value)):
        return call
    sources = []
    for repeated in (call.key, call.value):
        source = repeated.args[0].args[0]
        like = value(source).squeeze(2)
        sources.append(insert_function(repeated, distinct_heads, source, like=like))
    return call._replace(key=sources[0], value=sources[1], enable_gqa=True)


def _repeats_heads(node: Node) -> bool:
    """Whether it is `x.expand(batch, heads, repeats, seqlen, head_dim)`, with its heads merged."""
    is_fit = is_call(node, "reshape") and is_call(node.args[0], "expand")
    if not is_fit or only_user(node) is None:
        return False
    expanded = value(node.args[0])
    source = value(node.args[0].args[0])
    if source.ndim != 5 or expanded.ndim != 5:
        return False
    batch, heads, repeats, seqlen, head_dim = expanded.shape
    is_repeated = source.shape == (batch, heads, 1, seqlen, head_dim)
    return bool(is_repeated and value(node).shape == (batch, heads * repeats, seqlen, head_dim))


def distinct_heads(source: torch.Tensor) -> torch.Tensor:
    """The model may write to the source before it attends. If it does not, Inductor drops the clone."""
    return source.squeeze(2).clone()


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    is_heads_first: bool,
) -> torch.Tensor:
    """The model's later views count on PyTorch's strides, and it may write to what was a copy."""
    out = scaled_dot_product_attention(
        query, key, value, mask, dropout_p, is_causal, scale, enable_gqa
    )
    layout = torch.contiguous_format if is_heads_first else torch.preserve_format
    return out.clone(memory_format=layout)


FUNCTIONS = (attend, distinct_heads)
