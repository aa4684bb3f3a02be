"""The operand `mask`, as (batch, heads, queries, keys), any of which may be 1."""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from rooftile import datasets
from rooftile.formats import FLOATS, Array, ArrayModule, encode
from rooftile.spec import Case, ceil_div
from rooftile.spec.problem import Shape

from .padding import timed_lengths

AXES = ("batch", "heads", "queries", "keys")
BLOCK = 128
# The share that is seen of each block in turn. The last two have a few odd pairs, which a kernel that
# sorts blocks must not miss.
DENSITIES = (0.5, 0.0, 1.0, 0.5, 1.0, 0.0, 2e-4, 1 - 2e-4)
# The datasets that hide no row whole, so that even a mask with one row of blocks has some that are all seen.
NO_HIDDEN_ROWS = ("rising", "huge_values")
BIAS_SPREAD = 2.0


class Pattern(IntEnum):
    """The timed masks, by a case's `pattern`. Its `span` is a count of tokens."""

    # Each sequence's keys are padded on the right.
    PADDING = 0
    # Every key is seen, as under a relative position bias.
    DENSE = 1
    # Causal within documents, whose mean length is the span.
    DOCUMENTS = 2
    # Causal, but the first span sees all of itself.
    PREFIX = 3
    # Causal, but every other span is an image, which sees all of itself.
    IMAGES = 4
    # Each span sees all of itself, and nothing else.
    WINDOWS = 5


def hiding(mask_type: str) -> Array:
    """The stored value that hides a pair."""
    return encode(np, [0 if mask_type == "u8" else -np.inf], mask_type)[0]


def timed_keys(case: Case, shape: Shape) -> tuple[Array, Array]:
    """The first key that each row of the timed mask sees, and the end, as (batch, queries) on the host."""
    batch, _, queries, keys = shape
    pattern = Pattern(case.get("pattern", Pattern.PADDING))
    span = case.get("span", BLOCK)
    # The queries are the last tokens.
    token = np.broadcast_to(np.arange(keys - queries, keys).clip(0), (batch, queries))
    span_start = token // span * span
    first = np.zeros_like(token)
    end = token + 1
    if pattern == Pattern.PADDING:
        end = first + timed_lengths(batch, keys)[:, None]
    elif pattern == Pattern.DENSE:
        end = first + keys
    elif pattern == Pattern.DOCUMENTS:
        starts_one = np.random.default_rng(batch).random((batch, queries)) < 1 / span
        first = np.maximum.accumulate(np.where(starts_one, token, 0), axis=1)
    elif pattern == Pattern.PREFIX:
        end = np.maximum(end, span)
    elif pattern == Pattern.IMAGES:
        end = np.where(token // span % 2, span_start + span, end)
    else:
        first = span_start
        end = span_start + span
    return first, np.minimum(end, keys)


def timed_pairs(xp: ArrayModule, case: Case, shape: Shape) -> Array:
    """True where the timed mask lets a pair be seen, which is the same for every head."""
    first, end = (xp.asarray(each)[:, None, :, None] for each in timed_keys(case, shape))
    key = xp.arange(shape[-1])
    return (first <= key) & (key < end)


def timed_mask(xp: ArrayModule, rng: Any, case: Case, shape: Shape, mask_type: str) -> Array:
    is_seen = xp.broadcast_to(timed_pairs(xp, case, shape), shape)
    if mask_type == "u8":
        return xp.ascontiguousarray(is_seen).astype(xp.uint8)
    bias = datasets.draw(xp, rng, shape, mask_type, "random")
    return xp.where(is_seen, bias, hiding(mask_type))


def probed_mask(xp: ArrayModule, rng: Any, shape: Shape, mask_type: str, dataset: str) -> Array:
    """Blocks that are hidden, seen and ragged, and rows that are hidden whole.

    A bias hides with -inf in some places, and with the type's minimum in others. The minimum leaves a key
    seen, which shows in the rows that have nothing larger.
    """
    host = datasets.host_generator(rng)
    batch, heads, queries, keys = shape
    blocks = (batch, heads, ceil_div(queries, BLOCK), ceil_div(keys, BLOCK))

    def by_block(choices: tuple[float, ...]) -> Array:
        chosen = xp.asarray(_dealt(host, choices, blocks), xp.float32)
        return chosen[:, :, xp.arange(queries) // BLOCK][..., xp.arange(keys) // BLOCK]

    def uniform() -> Array:
        return rng.random(math.prod(shape), xp.float32).reshape(shape)

    # For each row that is hidden whole, the share of it that the minimum hides. Others have NaN.
    whole_rows = np.full((batch, heads, queries, 1), np.nan, np.float32)
    if dataset not in NO_HIDDEN_ROWS:
        early = whole_rows[:, :, :BLOCK]
        shares = (np.nan, np.nan, 0, np.nan, 1, np.nan, 0.5, *[np.nan] * 9)
        early[...] = _dealt(host, shares, early.shape)
    is_whole = xp.asarray(~np.isnan(whole_rows))
    is_seen = (uniform() < by_block(DENSITIES)) & ~is_whole
    if mask_type == "u8":
        # Any byte but zero is true.
        return (is_seen * (1 + 254 * uniform() * by_block((0, 1)))).astype(xp.uint8)

    normal = rng.standard_normal(math.prod(shape), xp.float32).reshape(shape)
    bias = encode(xp, normal * by_block((BIAS_SPREAD, BIAS_SPREAD, 0)), mask_type)
    minimum = encode(np, [-FLOATS[mask_type].largest], mask_type)[0]
    minimum_share = xp.where(is_whole, xp.asarray(whole_rows), by_block((0.5, 0, 0, 1)))
    hidden = xp.where(uniform() < minimum_share, minimum, hiding(mask_type))
    return xp.where(is_seen, bias, hidden.astype(bias.dtype))


def _dealt(host: np.random.Generator, choices: tuple[float, ...], shape: Shape) -> Array:
    """The choices in turn and then shuffled, so that a small array has the first ones."""
    return host.permutation(np.resize(choices, math.prod(shape))).reshape(shape)
