"""Attention's gradients in float64, in pieces, with the errors that an honest kernel of the type has.

Such a kernel makes its scores and accumulators in FP32, and rounds P and dS to the inputs' type.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rooftile.accuracy import FP32_ULP, MEAN_PARTIAL_SUM, TRUNCATION
from rooftile.datasets import exponent_range
from rooftile.formats import FLOATS, Array, ArrayModule, decode, ulp
from rooftile.spec import Answer

from ..answer import (
    COARSE_LSE,
    FLUSHED,
    FUNCTION_ULPS,
    MOST_DEVIATIONS,
    ROUNDING,
    heads_first,
    masked_matmul,
    rounded_size,
    with_batch_axis,
    within,
    without_nan,
)
from ..logits import TANH_ERROR, Attended, Logits, Piece

# dS may be made from a P that was rounded already.
DS_ROUNDINGS = 2**0.5
# A gradient within this many times its noise is mostly made of terms that underflow.
UNDERFLOWED = 4


class Gradients:
    """Collects the answer of each sequence."""

    def __init__(self, xp: ArrayModule, inputs: Mapping[str, Any], dtype: str) -> None:
        self._xp = xp
        self._dtype = dtype
        self._rounding = ROUNDING * 2.0 ** -FLOATS[dtype].fraction_bits
        # Each as (batch, seqlen, heads, head_dim).
        self._arrays = {
            name: inputs[name].reshape(with_batch_axis(inputs[name].shape))
            for name in ("q", "k", "v", "o", "grad")
        }
        # Each as (batch, heads, seqlen, 1).
        by_row = (*with_batch_axis(inputs["lse"].shape, rank=3), 1)
        lse = decode(xp, inputs["lse"], "f32").reshape(by_row)
        self._lse = xp.where(lse == -np.inf, 0.0, lse)
        lse_error = xp.zeros(by_row)
        if "lse_error" in inputs:
            lse_error = decode(xp, inputs["lse_error"], "f32").reshape(by_row)
        is_coarse = xp.abs(self._lse) >= COARSE_LSE
        self._lse_error = xp.where(is_coarse, lse_error, 0.0)
        # The relative error that the two give each weight of their row.
        ignored = xp.abs(xp.expm1(self._lse_error - lse_error))
        size = rounded_size(xp, self._lse) + xp.abs(self._lse_error)
        self._row_error = without_nan(xp, FP32_ULP * size + ignored)

        self._sums = {name: xp.zeros(self._arrays[name].shape) for name in "qkv"}
        self._variances = {name: xp.zeros(self._arrays[name].shape) for name in "qkv"}
        # These can make all of a gradient so small that FP32 flushes it.
        self._can_vanish = not inputs.keys().isdisjoint(("lse_error", "slopes", "sinks"))
        # A cap or the type's minimum makes many of a row's weights equal, and those round the same way.
        self._has_equal_weights = "cap" in inputs or "lse_error" in inputs
        self._has_sinks = "sinks" in inputs
        self._dsinks = xp.zeros(by_row[1])
        self._dsinks_error = xp.zeros(by_row[1])

    def add(self, sequence: Attended) -> None:
        xp = self._xp
        batch = sequence.batch
        for piece in sequence.pieces():
            tokens = within(sequence.queries, piece.queries)
            by_query = (batch, tokens, piece.heads)
            by_key = (batch, within(sequence.keys, piece.keys), piece.kv_heads)
            places = {"q": by_query, "k": by_key, "v": by_key, "o": by_query, "grad": by_query}
            arrays = {}
            for name, place in places.items():
                own = heads_first(xp, self._arrays[name][place], self._dtype)
                arrays[name] = piece.by_row(xp, own) if place is by_query else own
            rows = {"lse": self._lse, "lse_error": self._lse_error, "row_error": self._row_error}
            for name, whole in rows.items():
                arrays[name] = piece.by_row(xp, whole[batch, piece.heads, tokens])
            with np.errstate(all="ignore"):
                results = self._piece(sequence.logits, piece, **arrays)
            for name, (gradient, variance) in results.items():
                _accumulate(self._sums[name][places[name]], gradient)
                _accumulate(self._variances[name][places[name]], variance)
        if sequence.logits.sinks is not None and len(sequence.q):
            with np.errstate(all="ignore"):
                self._add_to_sinks(sequence, sequence.logits.sinks[:, None, None])

    def _piece(
        self,
        logits: Logits,
        piece: Piece,
        *,
        q: Array,
        k: Array,
        v: Array,
        o: Array,
        grad: Array,
        lse: Array,
        lse_error: Array,
        row_error: Array,
    ) -> dict[str, tuple[Array, Array]]:
        """Each input's gradient, and the variance of its error."""
        xp = self._xp
        scale = logits.scale
        hidden = logits.hidden(xp, piece)
        if hidden is None:
            hidden = xp.zeros((q.shape[1], k.shape[1]), bool)
        hooked = logits.of(xp, piece, q @ k.swapaxes(1, 2), hidden)
        p = xp.where(hidden, 0.0, xp.exp(hooked.logits - lse - lse_error))
        ds = p * (grad @ v.swapaxes(1, 2) - (o * grad).sum(axis=-1, keepdims=True))
        cap_error = None
        if hooked.tanh is not None:
            squared = hooked.tanh**2
            cap_error = xp.where(hidden, 0.0, 2 * TANH_ERROR * squared * ds)
            ds *= 1 - squared
        xp.copyto(ds, 0.0, where=hidden)
        hidden_by_key = hidden.swapaxes(-1, -2)
        dq = masked_matmul(xp, ds, hidden, k) * scale
        dk = masked_matmul(xp, ds.swapaxes(1, 2), hidden_by_key, q) * scale
        dv = masked_matmul(xp, p.swapaxes(1, 2), hidden_by_key, grad)

        # The errors matter only for the gradients that no NaN reaches.
        q, k, v, grad = (without_nan(xp, each) for each in (q, k, v, grad))

        def reach(rows: Array, others: Array) -> Array:
            """No partial sum of a row's products is larger than this."""
            return xp.abs(rows) @ xp.abs(others).max(axis=1)[..., None]

        share = self._rounding + FP32_ULP * (FUNCTION_ULPS + reach(q, k) * scale) + row_error
        if hooked.error is not None:
            share = xp.hypot(share, hooked.error)
        of_p = self._variance(p, share)
        # dP and the row term may all but cancel.
        cancellation = p * (2 * FP32_ULP * reach(grad, v))
        of_ds = self._variance(ds, DS_ROUNDINGS * share) + cancellation**2
        if cap_error is not None:
            of_ds += cap_error**2
        return {
            "q": (dq, of_ds @ (k * k) * scale**2),
            "k": (dk, of_ds.swapaxes(1, 2) @ (q * q) * scale**2),
            "v": (dv, of_p.swapaxes(1, 2) @ (grad * grad)),
        }

    def _add_to_sinks(self, sequence: Attended, sinks: Array) -> None:
        """A sink has no value, so its dP is zero and only the row term is left."""
        xp = self._xp
        o = heads_first(xp, self._arrays["o"][sequence.batch, sequence.queries], self._dtype)
        grad = heads_first(xp, self._arrays["grad"][sequence.batch, sequence.queries], self._dtype)
        rows = (sequence.batch, slice(None), sequence.queries)
        products = o * grad
        p = xp.exp(sinks - self._lse[rows] - self._lse_error[rows])
        self._dsinks -= (p * products).sum(axis=(1, 2))

        batch, queries, _, head_size = self._arrays["o"].shape
        additions = math.sqrt(batch * queries + head_size)
        sink_size = xp.where(sinks == -np.inf, 0.0, xp.abs(sinks))
        share = FP32_ULP * (FUNCTION_ULPS + sink_size + additions) + self._row_error[rows]
        error = (p * share + xp.minimum(p, FLUSHED)) * xp.abs(products)
        self._dsinks_error += error.sum(axis=(1, 2))

    def _variance(self, values: Array, share: Array) -> Array:
        """A value below the type's normal numbers loses up to all of itself. Fast exponentials flush FP32's."""
        least = max(2.0 ** (exponent_range(self._dtype)[0] - 1), FLUSHED)
        return (values * share) ** 2 + self._xp.minimum(values * values, least**2)

    def answers(self) -> dict[str, Answer]:
        xp = self._xp
        _, queries, heads, _ = self._arrays["q"].shape
        _, keys, kv_heads, _ = self._arrays["k"].shape
        answers = {}
        for name, sums in self._sums.items():
            terms = keys if name == "q" else queries * heads // kv_heads
            noise = xp.sqrt(self._variances[name])
            if self._can_vanish:
                noise += xp.minimum(xp.abs(sums), FLUSHED)
            size = xp.abs(sums)
            drift_share = TRUNCATION * MEAN_PARTIAL_SUM * FP32_ULP * terms
            drift = drift_share * (size + noise / self._rounding)
            if self._can_vanish:
                # What underflows leans toward zero, and then the noise is as large as the gradient.
                drift += xp.where(size < UNDERFLOWED * noise, noise, 0.0)
            if self._has_equal_weights and name == "v":
                drift += self._rounding * size
            bound = 2 * ulp(xp, size, self._dtype) + MOST_DEVIATIONS * noise + 2 * drift
            answers[f"d{name}"] = Answer(sums, bound, noise=noise, drift=drift)
        if self._has_sinks:
            # The errors were added by their sizes, so they need no allowance for a tail.
            answers["dsinks"] = Answer(self._dsinks, 2 * self._dsinks_error + FLUSHED)
        return answers


def _accumulate(tokens: Array, piece: Array) -> None:
    """Adds a piece, whose heads come first, to a view that is (seqlen, heads, head_dim)."""
    by_head = tokens.swapaxes(0, 1)
    by_head += piece.reshape(by_head.shape)
