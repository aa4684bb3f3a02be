"""FlashAttention's `flash_attn_with_kvcache`. PyTorch's own operators rotate and append the new tokens."""

from collections.abc import Sequence

import torch

from rooftile.torch.attention_features import (
    NO_CORNER,
    Scoring,
    check_heads,
    check_operand,
    check_slopes_and_sinks,
)
from rooftile.torch.attention_operators import ATTENTION, TOKENS_FIRST, check_tokens_first
from rooftile.torch.decoding import DECODING, MOST_DECODED_QUERIES, PAGE_UNIT, ranges
from rooftile.torch.flash import check_block_table, scoring_of
from rooftile.torch.guards import guard_offsets
from rooftile.torch.operators import dtype_of, refuse_gradients
from rooftile.torch.scalars import as_int

NAME = "flash_attn_with_kvcache"


def flash_attn_with_kvcache(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    k: torch.Tensor | None = None,
    v: torch.Tensor | None = None,
    rotary_cos: torch.Tensor | None = None,
    rotary_sin: torch.Tensor | None = None,
    cache_seqlens: int | torch.Tensor | None = None,
    cache_batch_idx: torch.Tensor | None = None,
    cache_leftpad: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: torch.Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Stores `k` and `v` after each sequence's `cache_seqlens` tokens, and attends to the cache.

    The kernel chooses its own splits, whatever `num_splits` is. There is no gradient.
    """
    refuse_gradients(NAME, *(each for each in (q, k_cache, v_cache, k, v) if each is not None))
    scoring = scoring_of(softmax_scale, causal, window_size, softcap)
    cache = _Cache(q, k_cache, v_cache, cache_batch_idx, cache_leftpad, block_table)
    if k is None and v is None:
        if rotary_cos is not None or rotary_sin is not None:
            raise RuntimeError(f"rooftile.torch.{NAME}: rotary_cos and rotary_sin need k and v")
        lengths = cache.lengths(cache_seqlens, new_tokens=0)
    else:
        if k is None or v is None or cache_seqlens is None:
            raise RuntimeError(f"rooftile.torch.{NAME}: appending needs k, v and cache_seqlens")
        # Whatever the host can refuse is refused before the cache changes.
        cache.check_appended(q, k, v, alibi_slopes)
        earlier = cache.lengths(cache_seqlens, k.shape[1])
        positions = _positions(earlier, k.shape[1])
        if rotary_cos is not None or rotary_sin is not None:
            angles = _Angles(rotary_cos, rotary_sin, q, rotary_interleaved)
            # With no diagonal, every query counts as the first new token.
            q_count = 1 if scoring.corner == NO_CORNER else q.shape[1]
            q = angles.rotate(q, _positions(earlier, q_count))
            k = angles.rotate(k, positions)
        cache.store(k, v, positions)
        lengths = earlier + k.shape[1]
    out, lse = cache.attend(q, lengths, alibi_slopes, scoring, bool(return_softmax_lse))
    return (out, lse) if return_softmax_lse else out


def _positions(firsts: torch.Tensor, count: int) -> torch.Tensor:
    return firsts[:, None] + torch.arange(count, device=firsts.device)


class _Cache:
    """Sequence b is in the pages of `table[b]`, or in the row `rows[b]`, or else in the row b."""

    def __init__(
        self,
        q: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        rows: torch.Tensor | None,
        starts: torch.Tensor | None,
        table: torch.Tensor | None,
    ) -> None:
        check_tokens_first(NAME, q, key, value)
        batch = q.shape[0]
        check_operand(NAME, "cache_batch_idx", rows, torch.int32, q.device, (batch,))
        check_operand(NAME, "cache_leftpad", starts, torch.int32, q.device, (batch,))
        self._capacity = key.shape[1]
        if table is not None:
            if rows is not None:
                raise RuntimeError(
                    f"rooftile.torch.{NAME} takes cache_batch_idx or block_table, not both"
                )
            check_block_table(NAME, table, key, batch)
            self._capacity *= table.shape[1]
        elif rows is None and key.shape[0] < batch:
            raise RuntimeError(
                f"rooftile.torch.{NAME}: q has {batch} sequences, and the cache {key.shape[0]}"
            )
        self._batch = batch
        self._key = key
        self._value = value
        self._rows = rows
        self._starts = starts
        self._table = table

    def lengths(self, given: int | torch.Tensor | None, new_tokens: int) -> torch.Tensor:
        """Before the new tokens, and counting the padding on the left."""
        device = self._key.device
        if isinstance(given, torch.Tensor):
            check_operand(NAME, "cache_seqlens", given, torch.int32, device, (self._batch,))
            return given
        length = self._capacity if given is None else as_int("cache_seqlens", given)
        if not 0 <= length <= self._capacity - new_tokens:
            raise RuntimeError(
                f"rooftile.torch.{NAME}: cache_seqlens of {length} and {new_tokens} new tokens "
                f"do not fit in a cache of {self._capacity}"
            )
        return torch.full((self._batch,), length, dtype=torch.int32, device=device)

    def check_appended(
        self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, slopes: torch.Tensor | None
    ) -> None:
        dtype_of(NAME, q=q, k_cache=self._key, v_cache=self._value, k=k, v=v)
        check_heads(NAME, q, self._value)
        check_slopes_and_sinks(NAME, slopes, None, q.device, self._batch, q.shape[2])
        tokens = (self._batch, k.shape[1] if k.ndim > 1 else 1)
        check_operand(NAME, "k", k, q.dtype, q.device, (*tokens, *self._key.shape[2:]))
        check_operand(NAME, "v", v, q.dtype, q.device, (*tokens, *self._value.shape[2:]))

    def store(self, k: torch.Tensor, v: torch.Tensor, positions: torch.Tensor) -> None:
        places = positions
        if self._table is not None:
            page = self._key.shape[1]
            rows = self._table.gather(1, positions // page)
            places = positions % page
        elif self._rows is not None:
            rows = self._rows[:, None]
        else:
            rows = torch.arange(self._batch, device=k.device)[:, None]
        # Indexing refuses what is too large, but would count a negative index from the end.
        fits = positions.minimum(rows) >= 0
        torch._assert_async(fits.all(), f"rooftile.torch.{NAME}: a token lies outside the cache")
        guard_offsets(self._key)
        guard_offsets(self._value)
        self._key[rows, places] = k
        self._value[rows, places] = v

    def attend(
        self,
        q: torch.Tensor,
        lengths: torch.Tensor,
        slopes: torch.Tensor | None,
        scoring: Scoring,
        gives_lse: bool,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        key = self._key
        value = self._value
        table = self._table
        is_short = q.shape[1] <= MOST_DECODED_QUERIES
        if self._rows is not None and is_short and key.shape[1] % PAGE_UNIT == 0:
            # Each row of the cache is one page.
            table = self._rows[:, None]
        elif self._rows is not None:
            key = key.index_select(0, self._rows)
            value = value.index_select(0, self._rows)
        elif table is None and key.shape[0] != self._batch:
            key = key[: self._batch]
            value = value[: self._batch]
        if is_short or table is not None:
            tensors = (q, key, value, lengths, table, self._starts, None, slopes)
            out, lse = DECODING(tensors, NAME, gives_lse, *scoring)
            return out, lse
        q_ranges = ranges(0, torch.full_like(lengths, q.shape[1]))
        k_ranges = ranges(0 if self._starts is None else self._starts, lengths)
        padded = (q, key, value, None, slopes, None, q_ranges, k_ranges)
        out, lse, _ = ATTENTION(padded, NAME, TOKENS_FIRST, False, *scoring)
        return out, lse


class _Angles:
    """Tables of (positions, rotary_dim / 2). They rotate the first rotary_dim elements of a head."""

    def __init__(
        self, cos: torch.Tensor | None, sin: torch.Tensor | None, q: torch.Tensor, interleaved: bool
    ) -> None:
        if cos is None or sin is None:
            raise RuntimeError(f"rooftile.torch.{NAME} takes rotary_cos and rotary_sin together")
        if cos.ndim != 2 or sin.shape != cos.shape or 2 * cos.shape[1] > q.shape[3]:
            raise RuntimeError(
                f"rooftile.torch.{NAME}: rotary_cos {cos.shape} and rotary_sin {sin.shape} must be "
                f"(positions, rotary_dim / 2), with a rotary_dim of at most {q.shape[3]}"
            )
        self._cos = cos
        self._sin = sin
        self._interleaved = interleaved

    def rotate(self, heads: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """In FP32, rounded once."""
        cos = self._cos[positions].float()[:, :, None]
        sin = self._sin[positions].float()[:, :, None]
        pairs = cos.shape[-1]
        if self._interleaved:
            first = slice(0, 2 * pairs, 2)
            second = slice(1, 2 * pairs, 2)
        else:
            first = slice(0, pairs)
            second = slice(pairs, 2 * pairs)
        x = heads[..., first]
        y = heads[..., second]
        rotated = heads.clone()
        rotated[..., first] = torch.addcmul(x * cos, y, sin, value=-1)
        rotated[..., second] = torch.addcmul(x * sin, y, cos)
        return rotated
