"""A scan's inputs for each dataset, and their running sums."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rooftile import datasets, formats
from rooftile.formats import Array, ArrayModule, Rng, decode, encode, storage
from rooftile.spec import Case

# Every partial sum of these is exact, in any order, so the answer has no tolerance.
EXACT = ("exact", "range", "significands", "special")
# But for timing, a large array repeats a block of about this many elements.
BLOCK_ELEMENTS = 1 << 22
# Exact sums are whole numbers from 1 to 63. This many bits hold any sixteen of their differences.
HEADROOM_BITS = {"f16": 10, "f32": 24}


def distinct_segments(case: Case, dataset: str) -> int:
    if dataset == "random" or not case["length"]:
        return case["segments"]
    return min(case["segments"], max(3, BLOCK_ELEMENTS // case["length"] | 1))


def scale(dataset: str, length: int) -> float:
    """What keeps the sums of a segment far from FP16's largest number."""
    if dataset == "same_sign":
        return min(1, 2**14 / length)
    return min(1, 2**10 / math.sqrt(length)) if dataset == "outliers" else 0.25


def exact_inputs(
    xp: ArrayModule, rng: Rng, shape: tuple[int, int], dtype: str, dataset: str
) -> tuple[Array, Array]:
    """The input, and its inclusive sums."""
    host = datasets.host_generator(rng)
    segments, length = shape
    low, high = datasets.exponent_range(dtype)
    if dataset == "significands":
        # One number in each segment, with every bit and any exponent. The largest comes first.
        exponents = datasets.spread_exponents(host, max(2, segments), low, high)
        exponents = np.roll(exponents, -1)[:segments]
        values = datasets.with_exponents(xp, rng, (segments,), dtype, exponents)
        x = xp.zeros(shape, storage(dtype))
        sums = xp.zeros(shape, storage(dtype))
        columns = host.integers(length, size=segments)
        return _insert(xp, x, sums, np.arange(segments), columns, values)
    # The answer is drawn first, from 1 to 63, and the input is its differences. Every sum of
    # neighbours is small and exact, and no carry is zero, so dropping any one of them shows.
    sums = formats.random_multiples(xp, rng, shape, dtype, 1, 31)
    sums += 32
    x = sums.copy()
    x[:, 1:] -= sums[:, :-1]
    if dataset == "range":
        exponents = datasets.spread_exponents(host, segments, low, high - HEADROOM_BITS[dtype])
        powers = xp.asarray(np.ldexp(1.0, exponents))

        def scaled(old: Array, row: Array, _column: Array) -> Array:
            return encode(xp, decode(xp, old, dtype) * powers[row], dtype)

        _rewrite(xp, x.reshape(-1), length, scaled)
        _rewrite(xp, sums.reshape(-1), length, scaled)
    if dataset == "special":
        # In every third segment; one is at the very end of its own, just before another's start.
        rows = np.arange(0, segments, 3)
        columns = host.integers(length, size=len(rows))
        columns[1:2] = length - 1
        values = np.resize(np.roll(datasets.non_finite_values(dtype), -1), len(rows))
        return _insert(xp, x, sums, rows, columns, xp.asarray(encode(np, values, dtype)))
    return x, sums


def _insert(
    xp: ArrayModule, x: Array, sums: Array, rows: Array, columns: Array, values: Array
) -> tuple[Array, Array]:
    """Puts in one value for each of `rows`, which then is every later sum of its segment."""
    segments, length = x.shape
    x.reshape(-1)[xp.asarray(rows * length + columns)] = values
    # For each segment: where its sums become one value, and that value.
    starts = np.full(segments, length)
    starts[rows] = columns
    starts = xp.asarray(starts)
    tails = xp.zeros(segments, x.dtype)
    tails[xp.asarray(rows)] = values
    bits = f"u{x.itemsize}"
    tail_bits = tails.view(bits)

    def with_tail(old: Array, row: Array, column: Array) -> Array:
        return xp.where(column >= starts[row], tail_bits[row], old)

    _rewrite(xp, sums.reshape(-1).view(bits), length, with_tail)
    return x, sums


def _rewrite(
    xp: ArrayModule, flat: Array, length: int, new: Callable[[Array, Array, Array], Array]
) -> None:
    """`new` gets a piece of the array, with each element's segment and its place in that."""

    def piece(part: slice) -> Array:
        index = xp.arange(part.start, part.stop)
        return new(flat[part], index // length, index % length)

    formats.fill_in_chunks(flat, piece)


class RunningSums(NamedTuple):
    """For each element of a `part` of the flat array: its inclusive sum, that of the squares, and their count."""

    part: slice
    sums: Array
    squares: Array
    counts: Array


def _segmented_sums(xp: ArrayModule, terms: Array, before_segment: Array, carry: float) -> Array:
    """`before_segment` is the index just before each term's segment. Below -1, that began in an earlier part."""
    totals = xp.cumsum(terms)
    of_earlier_segments = totals[xp.maximum(before_segment, 0)]
    in_first_segment = xp.where(before_segment < -1, -carry, 0.0)
    return totals - xp.where(before_segment >= 0, of_earlier_segments, in_first_segment)


def running_sums(xp: ArrayModule, x: Array, dtype: str, length: int) -> Iterator[RunningSums]:
    """Part by part, in float64."""
    flat = x.reshape(-1)
    carried_sum = 0.0
    carried_squares = 0.0
    for start in range(0, flat.size, formats.CHUNK):
        values = decode(xp, flat[start : start + formats.CHUNK], dtype)
        index = xp.arange(values.size)
        counts = (index + start) % length + 1
        before_segment = index - counts
        sums = _segmented_sums(xp, values, before_segment, carried_sum)
        squares = _segmented_sums(xp, values * values, before_segment, carried_squares)
        carried_sum = float(sums[-1])
        carried_squares = float(squares[-1])
        part = slice(start, start + values.size)
        yield RunningSums(part, sums, xp.abs(squares), counts.astype(xp.float64))
