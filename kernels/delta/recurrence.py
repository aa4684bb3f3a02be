"""The gated delta rule, one token at a time, and its gradients. This is the definition.

Arrays are float64, and (batch, heads, seqlen, head_dim). Each value head has its own copy of its key head.
Gates and betas have a last axis of 1.
"""

from typing import NamedTuple

from rooftile.formats import Array, ArrayModule

# flash-linear-attention's and Transformers'.
NORM_EPS = 1e-6
# The gradients keep every state of so many tokens, and compute them again from the first.
_SEGMENT = 64


class Tokens(NamedTuple):
    """The inputs, or their gradients. `q` has been multiplied by the scale."""

    q: Array
    k: Array
    v: Array
    g: Array
    beta: Array

    def at(self, token: int) -> "Tokens":
        """One token, as matrices of one row."""
        return Tokens(*(array[..., token : token + 1, :] for array in self))


def row_dots(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=-1, keepdims=True)


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


def inverse_norm(x: Array) -> Array:
    return (row_dots(x, x) + NORM_EPS) ** -0.5


def norm_gradient(x: Array, gradient: Array) -> Array:
    """Of x, given that of x over its norm."""
    factor = inverse_norm(x)
    unit = x * factor
    return (gradient - unit * row_dots(unit, gradient)) * factor


def _step(xp: ArrayModule, state: Array, token: Tokens) -> tuple[Array, Array, Array]:
    """The decayed state, its error in recalling the token's value, and the next state."""
    decayed = state * xp.exp(token.g)
    error = token.v - token.k @ decayed
    return decayed, error, decayed + transposed(token.k) * (token.beta * error)


def forward(xp: ArrayModule, tokens: Tokens, state: Array) -> tuple[Array, Array]:
    """The outputs and the final state."""
    out = xp.empty_like(tokens.v)
    for index in range(out.shape[-2]):
        token = tokens.at(index)
        _, _, state = _step(xp, state, token)
        out[..., index : index + 1, :] = token.q @ state
    return out, state


def backward(
    xp: ArrayModule, tokens: Tokens, state: Array, d_out: Array, d_state: Array
) -> tuple[Tokens, Array]:
    """The gradients of the tokens and of the initial state, from those of the outputs and the final state."""
    length = tokens.v.shape[-2]
    checkpoints = {}
    for index in range(length):
        if index % _SEGMENT == 0:
            checkpoints[index] = state
        _, _, state = _step(xp, state, tokens.at(index))

    gradients = Tokens(*(xp.empty_like(array) for array in tokens))
    for first, checkpoint in reversed(checkpoints.items()):
        steps = {}
        state = checkpoint
        for index in range(first, min(first + _SEGMENT, length)):
            steps[index] = _step(xp, state, tokens.at(index))
            state = steps[index][-1]
        for index, (decayed, error, after) in reversed(steps.items()):
            token = tokens.at(index)
            own = gradients.at(index)
            d_output = d_out[..., index : index + 1, :]
            d_state = d_state + transposed(token.q) * d_output
            d_update = token.k @ d_state
            d_error = token.beta * d_update
            own.q[...] = d_output @ transposed(after)
            own.k[...] = (token.beta * error) @ transposed(d_state) - d_error @ transposed(decayed)
            own.v[...] = d_error
            own.beta[...] = row_dots(d_update, error)
            d_state = d_state - transposed(token.k) * d_error
            own.g[...] = (d_state * decayed).sum(axis=(-2, -1), keepdims=True)
            d_state = d_state * xp.exp(token.g)
    return gradients, d_state
