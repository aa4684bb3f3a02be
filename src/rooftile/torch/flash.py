"""FlashAttention's `flash_attn_func` and `flash_attn_varlen_func`. docs/flash-attention.md has the differences."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch.nn.functional import pad

from rooftile.torch.attention_features import Scoring, band, check_operand, refuse_dropout
from rooftile.torch.attention_operators import ATTENTION, TOKENS_FIRST, check_tokens_first
from rooftile.torch.decoding import DECODING, PAGE_UNIT
from rooftile.torch.operators import refuse_gradients
from rooftile.torch.scalars import as_float, as_int

VARLEN = "flash_attn_varlen_func"
# The output, or that with lse and the probabilities.
Attended: TypeAlias = torch.Tensor | tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def flash_attn_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Attended:
    """Attention on (batch, seqlen, heads, head_dim). Its diagonal passes through the bottom right."""
    name = "flash_attn_func"
    refuse_dropout(name, "dropout_p", dropout_p)
    scoring = scoring_of(softmax_scale, causal, window_size, softcap)
    tensors = (q, k, v, None, alibi_slopes)
    out, lse, _ = ATTENTION(tensors, name, TOKENS_FIRST, bool(deterministic), *scoring)
    return _results(out, lse, return_attn_probs)


def flash_attn_varlen_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: torch.Tensor | None = None,
) -> Attended:
    """Attention within each of the sequences that lie end to end in (tokens, heads, head_dim).

    Tokens outside every sequence get zeros. With `block_table`, `k` and `v` are pages.
    """
    refuse_dropout(VARLEN, "dropout_p", dropout_p)
    scoring = scoring_of(softmax_scale, causal, window_size, softcap)
    sequences = max(1, cu_seqlens_q.numel()) - 1
    check_operand(VARLEN, "cu_seqlens_q", cu_seqlens_q, torch.int32, q.device, (sequences + 1,))
    check_operand(VARLEN, "cu_seqlens_k", cu_seqlens_k, torch.int32, q.device, (sequences + 1,))
    if block_table is not None:
        longest = as_int("max_seqlen_q", max_seqlen_q)
        lengths = cu_seqlens_k.diff()
        out, lse = _on_pages(
            q, k, v, cu_seqlens_q, longest, lengths, block_table, alibi_slopes, scoring
        )
        return _results(out, lse, return_attn_probs)
    starts = whole_starts(cu_seqlens_q, cu_seqlens_k, q.shape[0], k.shape[0])
    if alibi_slopes is not None and alibi_slopes.ndim == 2:
        shape = (sequences, q.shape[-2])
        check_operand(VARLEN, "alibi_slopes", alibi_slopes, torch.float32, q.device, shape)
        # For the sequences that `whole_starts` added.
        alibi_slopes = pad(alibi_slopes, (0, 0, 2, 2))
    tensors = (q, k, v, None, alibi_slopes, None, *starts)
    out, lse, _ = ATTENTION(tensors, VARLEN, TOKENS_FIRST, bool(deterministic), *scoring)
    return _results(out, lse, return_attn_probs)


def scoring_of(
    softmax_scale: float | None, causal: bool, window_size: Sequence[int], softcap: float
) -> Scoring:
    """`window_size` counts the keys on each side of the diagonal, and a negative count is no limit."""
    left, right = window_size
    left = as_int("window_size", left)
    right = 0 if causal else as_int("window_size", right)
    scale = None if softmax_scale is None else as_float("softmax_scale", softmax_scale)
    softcap = as_float("softcap", softcap)
    edges = band(left + 1 if left >= 0 else None, right if right >= 0 else None)
    return Scoring(*edges, scale, softcap if softcap > 0 else None)


def _results(out: torch.Tensor, lse: torch.Tensor, return_attn_probs: bool) -> Attended:
    """FlashAttention's probabilities are empty too, unless it has dropout."""
    return (out, lse, out.new_empty(0)) if return_attn_probs else out


def whole_starts(
    q_starts: torch.Tensor, k_starts: torch.Tensor, queries: int, keys: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Starts that rise from 0 to the counts of tokens, as the kernels demand.

    Each end gets a sequence of the queries that lie outside, and another of the keys, so nothing sees them.
    """
    zeros = q_starts.new_zeros(2)
    q_ends = q_starts.new_full((2,), queries)
    k_end = k_starts.new_full((1,), keys)
    return (
        torch.cat([zeros[:1], q_starts[:1], q_starts, q_ends]),
        torch.cat([zeros, k_starts, k_starts[-1:], k_end]),
    )


def check_block_table(
    caller: str, block_table: torch.Tensor, pages: torch.Tensor, batch: int
) -> None:
    shape = (batch, block_table.shape[-1] if block_table.ndim else 1)
    check_operand(caller, "block_table", block_table, torch.int32, pages.device, shape)
    if pages.shape[1] % PAGE_UNIT != 0:
        raise NotImplementedError(
            f"rooftile.torch.{caller}: a page must be a multiple of {PAGE_UNIT} tokens, "
            f"not {pages.shape[1]}"
        )


def _on_pages(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    q_starts: torch.Tensor,
    longest: int,
    lengths: torch.Tensor,
    block_table: torch.Tensor,
    slopes: torch.Tensor | None,
    scoring: Scoring,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Only decoding reads pages, so the queries become a batch that is padded on the left."""
    refuse_gradients(f"{VARLEN} with block_table", q, k, v)
    check_tokens_first(VARLEN, q[None], k, v)
    check_block_table(VARLEN, block_table, k, lengths.shape[0])
    fits = q_starts.diff() <= longest
    torch._assert_async(fits.all(), f"rooftile.torch.{VARLEN}: a sequence exceeds max_seqlen_q")
    tokens, heads, _ = q.shape
    places = q_starts[1:, None] + torch.arange(-longest, 0, device=q.device)
    # Padding goes to and from one more token.
    places = places.where(places >= q_starts[:-1, None], tokens)
    batch = pad(q, (0, 0, 0, 0, 0, 1))[places]
    tensors = (batch, k, v, lengths, block_table, None, None, slopes)
    batch_out, batch_lse = DECODING(tensors, VARLEN, True, *scoring)
    out = batch_out.new_zeros((tokens + 1, heads, v.shape[3]))
    lse = batch_lse.new_full((tokens + 1, heads), -torch.inf)
    out[places] = batch_out
    lse[places] = batch_lse.mT
    return out[:-1], lse[:-1].T.contiguous()
