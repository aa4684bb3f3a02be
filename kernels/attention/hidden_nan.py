"""The datasets `nan_keys` and `nan_queries`: NaN in tokens that a mask hides from some of the others.

Most results stay finite, so a kernel that lets NaN through a mask is seen to. Arrays are views of one
sequence, as (seqlen, heads, head_dim), except beside a mask operand, where they have their batch axis.
"""

import numpy as np

from rooftile.formats import Array, array_module, encode

from .logits import Band
from .masks import hiding

# Between the token that has NaN in one operand, and that which has it in the other.
TOKENS_APART = 5
# The datasets whose padding is NaN. A kernel may take another path for that, so the others' is finite.
NAN_PADDING = ("range", "special", "nan_keys", "nan_queries")


def spoil_keys(k: Array, v: Array, queries: int, band: Band, dtype: str) -> None:
    """The first two thirds of the queries come before the NaN, and a window soon leaves the earliest behind."""
    late_key = band.edge + 2 * queries // 3
    _fill(v[..., ::2], late_key, dtype)
    _fill(k, late_key + TOKENS_APART, dtype)
    first_in_window = band.edge + 1 - band.width
    _fill(v[..., 1::2], first_in_window + queries // 8, dtype)


def spoil_queries(q: Array, grad: Array, dtype: str) -> None:
    """Later keys are hidden from these queries."""
    early_query = len(q) // 3
    _fill(q, early_query, dtype)
    _fill(grad[..., ::2], early_query + TOKENS_APART, dtype)


def spoil_masked_keys(k: Array, v: Array, mask: Array, mask_type: str, dtype: str) -> None:
    """Changes the mask so that it hides one key from every query, and another from most."""
    _, _, queries, keys = mask.shape
    if keys <= 2 * TOKENS_APART:
        return
    unseen = keys // 2
    mask[..., unseen] = hiding(mask_type)
    spoil_whole(k[:, unseen], dtype)
    spoil_whole(v[:, unseen], dtype)
    if queries > 1:
        mask[:, :, : queries - 1, unseen + TOKENS_APART] = hiding(mask_type)
        spoil_whole(v[:, unseen + TOKENS_APART, :, ::2], dtype)


def spoil_masked_queries(q: Array, grad: Array, mask: Array, mask_type: str, dtype: str) -> None:
    """The rows that the mask hides whole."""
    xp = array_module(mask)
    # CuPy's sum of floats comes compiled, and one of booleans takes seconds to compile.
    is_hidden = (mask != hiding(mask_type)).astype(np.float32).sum(axis=-1) == 0
    rows = xp.broadcast_to(is_hidden.swapaxes(1, 2), q.shape[:-1])
    q[rows] = grad[rows] = _nan(dtype)


def spoil_outside(tokens: Array, real: slice, dtype: str) -> None:
    """The padding along the first axis."""
    spoil_whole(tokens[: real.start], dtype)
    spoil_whole(tokens[real.stop :], dtype)


def spoil_whole(array: Array, dtype: str) -> None:
    array[...] = _nan(dtype)


def _nan(dtype: str) -> Array:
    return encode(np, [np.nan], dtype)[0]


def _fill(array: Array, token: int, dtype: str) -> None:
    if 0 <= token < len(array):
        spoil_whole(array[token], dtype)
