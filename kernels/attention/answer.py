"""Attention in float64, in pieces, with the errors that an honest kernel of the type has.

Such a kernel makes its scores and accumulators in FP32, and rounds the weights to the inputs' type.
"""

import math

import numpy as np

from rooftile.accuracy import FP32_ULP, MEAN_PARTIAL_SUM, TRUNCATION
from rooftile.datasets import exponent_range
from rooftile.formats import FLOATS, Array, ArrayModule, any_true, decode, round_to, ulp
from rooftile.spec import Answer
from rooftile.spec.problem import Shape

from .logits import ABSORBING, Attended, Logits, Piece

# Rounding to nearest, as a share of the type's spacing at 1: uniform over a unit, which is on average
# 0.72 of that spacing times the value.
ROUNDING = 0.72 / math.sqrt(12)
# The weights' errors are bounded and independent, so their sum has a short tail.
MOST_DEVIATIONS = 10
# The ulps of FP32 that a fast exponential or logarithm and its argument's scaling may lose.
FUNCTION_ULPS = 8
# Fast exponentials and what scales them flush a weight that comes near FP32's least normal number.
FLUSHED = 2.0**-116
# A kernel may ignore the lse_error of an lse that is smaller than this.
COARSE_LSE = 2.0**12
# With fewer, a needless product takes less time than a wait for the GPU to say that it is needless.
MANY_WEIGHTS = 2**22


def masked_matmul(xp: ArrayModule, weights: Array, hidden: Array | None, values: Array) -> Array:
    """`weights @ values`, in which a NaN among the values reaches only the rows that it is not hidden from."""
    is_nan = xp.isnan(values)
    if hidden is None or (weights.size > MANY_WEIGHTS and not any_true(is_nan)):
        return weights @ values
    sees_nan = (~hidden).astype(values.dtype) @ is_nan.astype(values.dtype) > 0
    return xp.where(sees_nan, np.nan, weights @ without_nan(xp, values))


def without_nan(xp: ArrayModule, values: Array) -> Array:
    return xp.where(xp.isnan(values), 0, values)


def with_batch_axis(shape: Shape, rank: int = 4) -> Shape:
    """Packed sequences have none, and count as a batch of one."""
    return shape if len(shape) == rank else (1, *shape)


def within(whole: slice, part: slice) -> slice:
    return slice(whole.start + part.start, whole.start + part.stop)


def rounded_size(xp: ArrayModule, lse: Array) -> Array:
    """The size that FP32's rounding of an lse is relative to. One that a bias absorbed is that bias."""
    return xp.where(xp.abs(lse) > ABSORBING, 0.0, xp.abs(lse))


def heads_first(xp: ArrayModule, tokens: Array, dtype: str) -> Array:
    """From (seqlen, heads, head_dim) in the storage type to (heads, seqlen, head_dim) in float64."""
    return decode(xp, xp.ascontiguousarray(tokens.swapaxes(0, 1)), dtype)


class Reference:
    """Collects the answer of each sequence. `shape` is the output's, with a batch axis.

    With `exact_scores`, FP32 holds every score.
    """

    def __init__(self, xp: ArrayModule, shape: Shape, dtype: str, exact_scores: bool) -> None:
        self._xp = xp
        self._dtype = dtype
        self._exact_scores = exact_scores
        self._out = xp.zeros(shape)
        self._noise = xp.zeros(shape, xp.float32)
        self._drift = xp.zeros(shape, xp.float32)
        # lse is the sum of these two, which even float64 cannot always hold.
        self._largest = xp.full(shape[:-1], -np.inf)
        self._log_total = xp.zeros(shape[:-1])
        # An honest kernel's error in lse, before it adds the two.
        self._log_error = xp.zeros(shape[:-1])

    def add(self, sequence: Attended) -> None:
        xp = self._xp
        if sequence.logits.sinks is not None:
            # No piece has the rows that see no key.
            self._largest[sequence.batch, sequence.queries] = sequence.logits.sinks
        wholes = (
            self._out,
            self._noise,
            self._drift,
            self._largest,
            self._log_total,
            self._log_error,
        )
        for piece in sequence.pieces():
            k = heads_first(xp, sequence.k[piece.keys, piece.kv_heads], self._dtype)
            v = heads_first(xp, sequence.v[piece.keys, piece.kv_heads], self._dtype)
            q = heads_first(xp, sequence.q[piece.queries, piece.heads], self._dtype)
            with np.errstate(all="ignore"):
                results = self._piece(piece.by_row(xp, q), k, v, sequence.logits, piece)
            tokens = within(sequence.queries, piece.queries)
            for whole, result in zip(wholes, results, strict=True):
                place = whole[sequence.batch, tokens, piece.heads].swapaxes(0, 1)
                place[...] = result.reshape(place.shape)

    def _piece(
        self, q: Array, k: Array, v: Array, logits: Logits, piece: Piece
    ) -> tuple[Array, ...]:
        xp = self._xp
        spacing = 2.0 ** -FLOATS[self._dtype].fraction_bits
        hidden = logits.hidden(xp, piece)
        weights, hook_error, _ = logits.of(xp, piece, q @ k.swapaxes(1, 2), hidden)
        sink = -np.inf
        if logits.sinks is not None:
            sink = piece.by_row(xp, logits.sinks[piece.heads, None, None])
        largest = xp.maximum(weights.max(axis=-1, keepdims=True), sink)
        base = xp.where(largest == -np.inf, 0.0, largest)
        ones = xp.ones((k.shape[1], 1))
        # In place, since passes over the scores take most of the time.
        weights -= base
        total = xp.exp(weights, out=weights) @ ones + xp.exp(sink - base)
        total = xp.where(total == 0, 1.0, total)
        share = 1 / total
        out = masked_matmul(xp, weights, hidden, v) * share

        # The errors matter only for the rows that see no NaN.
        k = without_nan(xp, k)
        v = without_nan(xp, v)
        # No partial sum of a score is larger than this.
        reach = xp.abs(q) @ xp.abs(k).max(axis=1)[..., None] * logits.scale
        # A row that sees nothing is exact, whatever its query holds.
        reach = without_nan(xp, reach)
        score_error = FP32_ULP * (FUNCTION_ULPS + (0 if self._exact_scores else reach))
        squares = weights * weights
        # The sum may be of the rounded weights, which moves the output as a whole.
        spread = xp.sqrt(squares @ (v * v) + squares @ ones * out * out * 0.25)
        noise = (ROUNDING * spacing + score_error) * spread * share
        drift = TRUNCATION * MEAN_PARTIAL_SUM * FP32_ULP * k.shape[1] * xp.abs(out)
        log_error = score_error + FP32_ULP * math.sqrt(k.shape[1]) + xp.zeros_like(total)
        if hook_error is not None:
            moved = weights * hook_error
            log_error += moved @ ones * share
            moved *= moved
            noise = xp.hypot(noise, xp.sqrt(moved @ (v * v) + moved @ ones * out * out) * share)
        # A weight below the type's normal numbers loses up to all of itself. In BF16 that is nothing, unless
        # a sink leaves the keys no larger one.
        least = max(FLUSHED, 2.0 ** exponent_range(self._dtype)[0])
        if least > FLUSHED or logits.sinks is not None:
            lost = xp.where(weights < least / spacing, xp.minimum(weights, least / 2), 0.0)
            drift += lost @ ones * share * xp.sqrt((v * v).mean(axis=1, keepdims=True))
            noise += xp.sqrt(lost * lost @ ones) * share * xp.abs(v).max(axis=1, keepdims=True)
        if logits.sinks is not None:
            noise += FLUSHED
        return out, noise, drift, largest, xp.log(total), log_error

    def out(self) -> Answer:
        xp = self._xp
        size = xp.abs(self._out)
        # Equal weights all round the same way, which is worth a second unit.
        bound = 2 * ulp(xp, size, self._dtype) + MOST_DEVIATIONS * self._noise + 2 * self._drift
        return Answer(self._out, bound, noise=self._noise, drift=self._drift)

    def lse(self) -> Answer:
        lse = self._largest + self._log_total
        return self._by_head(lse, self._log_error + FP32_ULP * self._xp.abs(lse))

    def lse_error(self) -> Answer:
        """What FP32's lse lacks. A kernel whose own lse is a unit away has that unit here."""
        xp = self._xp
        lse = self._largest + self._log_total
        with np.errstate(invalid="ignore"):
            lacking = self._largest - round_to(xp, lse, "f32") + self._log_total
        size = rounded_size(xp, lse) + self._log_total
        error = xp.where(lse == -np.inf, 0.0, self._log_error + FP32_ULP * size)
        # A finer lse's is within the bound of zero, and would show as a relative error of 1.
        is_coarse = (lse != -np.inf) & ~(xp.abs(lse) < COARSE_LSE)
        return self._by_head(xp.where(is_coarse, lacking, 0.0), error)

    def _by_head(self, values: Array, error: Array) -> Answer:
        """As (batch, heads, seqlen)."""
        xp = self._xp
        values = xp.ascontiguousarray(values.swapaxes(1, 2))
        error = xp.ascontiguousarray(error.swapaxes(1, 2))
        return Answer(values, xp.where(xp.isfinite(error), MOST_DEVIATIONS * error, 0.0))
