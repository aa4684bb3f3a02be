"""The gated delta rule in chunks, on arrays, with a hook wherever a kernel may round.

With no rounding it equals the recurrence, and takes a 64th of its steps. With rounding it shows how large an
honest kernel's error is. chunks.cuh has the formulas, and recurrence.py the arrays' layout.
"""

from collections.abc import Callable
from dataclasses import dataclass

from rooftile.formats import Array, ArrayModule

from .recurrence import Tokens, row_dots, transposed

CHUNK = 64
# Its exponential is zero in float64, and unlike -inf it can be subtracted from itself.
_LEAST_GATE = -750.0


def _unchanged(values: Array) -> Array:
    return values


@dataclass(frozen=True)
class Rounding:
    """What happens to a GEMM's `operand`, and to the `gates`' running sums."""

    operand: Callable[[Array], Array] = _unchanged
    gates: Callable[[Array], Array] = _unchanged


EXACT = Rounding()


def _in_chunks(xp: ArrayModule, array: Array) -> Array:
    """With the chunks along a new first axis. The zeros that fill the last change no state."""
    *leading, length, width = array.shape
    chunks = -(-length // CHUNK)
    padded = xp.zeros((*leading, chunks * CHUNK, width))
    padded[..., :length, :] = array
    return xp.moveaxis(padded.reshape(*leading, chunks, CHUNK, width), -3, 0)


def _joined(xp: ArrayModule, chunks: Array, length: int) -> Array:
    count, *leading, _, width = chunks.shape
    return xp.moveaxis(chunks, 0, -3).reshape(*leading, count * CHUNK, width)[..., :length, :]


class Chunked:
    """Has the functions of recurrence.py as methods, for one set of tokens."""

    def __init__(self, xp: ArrayModule, tokens: Tokens, rounding: Rounding = EXACT) -> None:
        self.xp = xp
        self.length = tokens.v.shape[-2]
        self.narrow = rounding.operand
        q, k, self.v, g, self.beta = (_in_chunks(xp, array) for array in tokens)
        self.q = self.narrow(q)
        self.k = self.narrow(k)

        sums = rounding.gates(xp.cumsum(xp.maximum(g, _LEAST_GATE), axis=-2))
        self.since_start = xp.exp(sums)
        self.until_end = xp.exp(sums[..., -1:, :] - sums)
        self.through_chunk = self.since_start[..., -1:, :]
        rows = xp.arange(CHUNK)[:, None]
        self.decay = xp.exp(xp.where(rows >= rows.T, sums - transposed(sums), -xp.inf))
        self.strict_decay = self.decay * (rows > rows.T)
        self.key_products = self.k @ transposed(self.k) * self.strict_decay
        self.scores = self.q @ transposed(self.k) * self.decay

    def inverse(self, below_diagonal: Array) -> Array:
        """Of the identity plus each of these matrices, by substitution in blocks that double in size."""
        rows = self.xp.arange(CHUNK)[:, None]
        # Its highest bit is the size of the two diagonal blocks that an element joins.
        difference = rows ^ rows.T
        inverse = self.xp.eye(CHUNK)
        for level in range(CHUNK.bit_length() - 1):
            joins_blocks = (difference >> level) == 1
            joining = self.xp.where(joins_blocks, below_diagonal, 0.0)
            inverse = inverse - inverse @ joining @ inverse
        return inverse

    def _sweep(self, state: Array) -> tuple[Array, Array, Array]:
        """Each chunk's first state and its tokens' errors, and the final state."""
        xp = self.xp
        inverse = self.narrow(self.inverse(self.key_products * transposed(self.beta)))
        states = xp.empty((len(self.v), *state.shape))
        errors = xp.empty_like(self.v)
        for chunk, keys in enumerate(self.k):
            states[chunk] = self.narrow(state)
            residuals = self.v[chunk] - self.since_start[chunk] * (keys @ states[chunk])
            errors[chunk] = inverse[chunk] @ self.narrow(residuals)
            updates = self.narrow(self.until_end[chunk] * self.beta[chunk] * errors[chunk])
            state = self.through_chunk[chunk] * state + transposed(keys) @ updates
        return states, self.narrow(errors), state

    def _sweep_back(self, d_out: Array, d_state: Array) -> tuple[Array, Array, Array]:
        """The gradients of each chunk's last state, of its tokens' updates, and of the initial state."""
        xp = self.xp
        inverse = self.narrow(self.inverse(self.beta * self.key_products))
        from_outputs = transposed(self.narrow(self.scores)) @ d_out
        d_states = xp.empty((len(self.v), *d_state.shape))
        d_updates = xp.empty_like(self.v)
        for chunk in reversed(range(len(self.v))):
            keys = self.k[chunk]
            since_start = self.since_start[chunk]
            d_states[chunk] = self.narrow(d_state)
            direct = self.until_end[chunk] * (keys @ d_states[chunk]) + from_outputs[chunk]
            d_updates[chunk] = transposed(inverse[chunk]) @ self.narrow(direct)
            d_state = self.through_chunk[chunk] * d_state
            d_state += transposed(self.q[chunk]) @ self.narrow(since_start * d_out[chunk])
            d_errors = self.beta[chunk] * d_updates[chunk]
            d_state -= transposed(keys) @ self.narrow(since_start * d_errors)
        return d_states, self.narrow(d_updates), d_state

    def forward(self, state: Array) -> tuple[Array, Array]:
        states, errors, state = self._sweep(state)
        out = self.since_start * (self.q @ states)
        out += self.narrow(self.scores * transposed(self.beta)) @ errors
        return _joined(self.xp, out, self.length), state

    def backward(self, state: Array, d_out: Array, d_state: Array) -> tuple[Tokens, Array]:
        xp = self.xp
        d_out = _in_chunks(xp, d_out)
        states, errors, _ = self._sweep(state)
        d_states, d_updates, d_state = self._sweep_back(d_out, d_state)
        updates = self.beta * errors
        dv = self.beta * d_updates

        d_scores = self.narrow(d_out @ transposed(updates) * self.decay)
        d_products = self.narrow(-dv @ transposed(updates) * self.strict_decay)
        dq = self.since_start * (d_out @ transposed(states)) + d_scores @ self.k
        reading = d_products @ self.k - self.since_start * (dv @ transposed(states))
        writing = transposed(d_scores) @ self.q + transposed(d_products) @ self.k
        carrying = self.until_end * (updates @ transposed(d_states))

        later = row_dots(self.q, dq) + row_dots(self.k, reading - writing)
        earlier = row_dots(self.k, carrying)
        dg = xp.cumsum(later[..., ::-1, :], axis=-2)[..., ::-1, :]
        dg = dg + xp.cumsum(earlier, axis=-2) - earlier
        dg += self.through_chunk * (states * d_states).sum(axis=(-2, -1), keepdims=True)

        gradients = (dq, reading + writing + carrying, dv, dg, row_dots(d_updates, errors))
        return Tokens(*(_joined(xp, each, self.length) for each in gradients)), d_state
