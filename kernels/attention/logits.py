"""One sequence's logits in float64: which pairs the mask hides, and what the score hook makes of the rest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rooftile.accuracy import FP32_ULP
from rooftile.formats import Array, ArrayModule, decode

# Of one piece, which bounds the memory.
MOST_SCORES = 1 << 25
# tanh.approx's relative error is at most 2^-11, and is taken to be uniform.
TANH_ERROR = 2.0**-11 / math.sqrt(3)
# A bias of this size, such as BF16's minimum, leaves nothing of a score in FP32 or in float64.
ABSORBING = 2.0**100


def length_of(span: slice) -> int:
    return int(span.stop - span.start)


@dataclass(frozen=True)
class Band:
    """Query i sees the keys up to `edge` + i, and only the last `width` of those."""

    edge: int
    width: int

    def keys_of(self, queries: slice, count: int) -> slice:
        first = max(0, self.edge + queries.start + 1 - self.width)
        return slice(first, max(first, min(count, self.edge + queries.stop)))

    def cuts(self, queries: slice, keys: slice) -> bool:
        """Whether it hides any of these scores."""
        nearest = queries.start - keys.stop + 1
        furthest = queries.stop - 1 - keys.start
        return bool(self.edge + nearest < 0 or self.edge + furthest >= self.width)

    def hides(self, xp: ArrayModule, queries: slice, keys: slice) -> Array:
        behind = _behind(xp, self.edge, queries, keys)
        return (behind < 0) | (behind >= self.width)


class Piece(NamedTuple):
    """Some of a sequence's scores, as (kv_heads, group * queries, keys): a group's heads are more rows."""

    kv_heads: slice
    group: int
    queries: slice
    keys: slice

    @property
    def heads(self) -> slice:
        return slice(self.kv_heads.start * self.group, self.kv_heads.stop * self.group)

    def by_row(self, xp: ArrayModule, by_head: Array) -> Array:
        """From (heads, queries or 1, any) to (kv_heads, rows, any)."""
        shape = (length_of(self.heads), length_of(self.queries), by_head.shape[-1])
        return xp.broadcast_to(by_head, shape).reshape(length_of(self.kv_heads), -1, shape[-1])


class Hooked(NamedTuple):
    """`error` is what the hook adds to an honest kernel's typical error in each logit, if it adds any.

    `tanh` is that of the soft cap.
    """

    logits: Array
    error: Array | None
    tanh: Array | None


@dataclass(frozen=True)
class Logits:
    """`mask` is (heads, queries, keys) in its storage type. `slopes` and `sinks` are (heads,) in float64.

    A slope multiplies the distance from the key `diagonal` + i.
    """

    band: Band
    scale: float
    diagonal: int
    cap: float | None = None
    mask: Array | None = None
    mask_type: str | None = None
    slopes: Array | None = None
    sinks: Array | None = None

    def pieces(self, queries: int, keys: int, heads: int, kv_heads: int) -> Iterator[Piece]:
        """They cover the band, and each has about MOST_SCORES at most."""
        group = heads // kv_heads
        queries_each = max(1, min(queries, MOST_SCORES // max(1, group * keys)))
        heads_each = max(1, MOST_SCORES // max(1, queries_each * group * keys))
        for head in range(0, kv_heads, heads_each):
            own_heads = slice(head, min(kv_heads, head + heads_each))
            for query in range(0, queries, queries_each):
                own_queries = slice(query, min(queries, query + queries_each))
                own_keys = self.band.keys_of(own_queries, keys)
                if length_of(own_keys):
                    yield Piece(own_heads, group, own_queries, own_keys)

    def hidden(self, xp: ArrayModule, piece: Piece) -> Array | None:
        """True for each pair that is hidden, or None if it is plain that none is."""
        hidden = None
        if self.band.cuts(piece.queries, piece.keys):
            hidden = xp.tile(self.band.hides(xp, piece.queries, piece.keys), (piece.group, 1))
        if self.mask is None:
            return hidden
        masked = self._mask_values(xp, piece) == (0 if self.mask_type == "u8" else -np.inf)
        return masked if hidden is None else masked | hidden

    def bias(self, xp: ArrayModule, piece: Piece) -> Array | None:
        """What the mask and the slopes add, if anything."""
        bias = None
        if self.mask_type not in (None, "u8"):
            bias = self._mask_values(xp, piece)
        if self.slopes is None:
            return bias
        distance = xp.abs(_behind(xp, self.diagonal, piece.queries, piece.keys))
        alibi = piece.by_row(xp, -self.slopes[piece.heads, None, None] * distance)
        return alibi if bias is None else bias + alibi

    def of(self, xp: ArrayModule, piece: Piece, scores: Array, hidden: Array | None) -> Hooked:
        """It works in place on `scores`, since passes over them take most of the time."""
        logits = scores
        logits *= self.scale
        error = None
        tanh = None
        if self.cap is not None:
            tanh = xp.tanh(logits / self.cap)
            logits = self.cap * tanh
            error = TANH_ERROR * xp.abs(logits)
        bias = self.bias(xp, piece)
        if bias is not None:
            rounding = FP32_ULP * (xp.abs(logits) + xp.abs(bias))
            error = rounding if error is None else error + rounding
            xp.copyto(error, 0.0, where=xp.abs(bias) > ABSORBING)
            logits += bias
        if hidden is not None:
            xp.copyto(logits, -np.inf, where=hidden)
            if error is not None:
                xp.copyto(error, 0.0, where=hidden)
        return Hooked(logits, error, tanh)

    def _mask_values(self, xp: ArrayModule, piece: Piece) -> Array:
        assert self.mask is not None
        assert self.mask_type
        stored = xp.ascontiguousarray(self.mask[piece.heads, piece.queries, piece.keys])
        values = stored if self.mask_type == "u8" else decode(xp, stored, self.mask_type)
        return piece.by_row(xp, values)


class Attended(NamedTuple):
    """One sequence: its place in its batch, and its own q, k and v as (seqlen, heads, head_dim)."""

    batch: int
    queries: slice
    keys: slice
    q: Array
    k: Array
    v: Array
    logits: Logits

    def pieces(self) -> Iterator[Piece]:
        return self.logits.pieces(len(self.q), len(self.k), self.q.shape[1], self.k.shape[1])


def _behind(xp: ArrayModule, diagonal: int, queries: slice, keys: slice) -> Array:
    """How far each key lies before its query's place on that diagonal."""
    on_diagonal = xp.arange(queries.start, queries.stop)[:, None] + diagonal
    return on_diagonal - xp.arange(keys.start, keys.stop)
