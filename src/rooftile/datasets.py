"""Inputs that make faults visible. They work alike on NumPy and CuPy, which is `xp`.

Normal values use a sliver of a type's range and cancel in sums, so alone they hide a kernel that
clamps, rounds or flushes its inputs, or that drifts as it accumulates.
"""

import math
from dataclasses import dataclass

import numpy as np

from rooftile.errors import RooftileError
from rooftile.formats import (
    FLOATS,
    Array,
    ArrayModule,
    Rng,
    as_stored,
    decode,
    encode,
    fill_in_chunks,
    random_normal,
    storage,
)

# What a problem is probed with unless it makes its own inputs. Timing uses `random`.
USUAL = ("range", "special", "same_sign", "outliers", "random")
# One value in this many is an outlier, of a size between these. E4M3 reaches only 448.
OUTLIER_RARITY = 1000
OUTLIER_SIZES = (32, 256)
# More would leave a sum of many elements with no finite result to check.
NON_FINITE_COUNT = 6
# Of a repeating block, whose float64 answer should take milliseconds.
BLOCK_ELEMENTS = 1 << 23


@dataclass(frozen=True)
class Repeating:
    """An input that is `block`, flattened, over and over: a huge array at the cost of a small one.

    Give the block an odd factor in its size, so that an index that wraps at 2^32 finds other values.
    """

    block: Array


def block_of(value: Array | Repeating) -> Array:
    """The array that an input is made of, whether or not it repeats."""
    return value.block if isinstance(value, Repeating) else value


def distinct_rows(rows: int, length: int) -> int:
    """How many rows to draw for an array whose others, if it is large, repeat them."""
    if rows * length <= 2 * BLOCK_ELEMENTS:
        return rows
    odd_count = max(3, BLOCK_ELEMENTS // length) | 1
    return min(rows, odd_count)


def repeated(block: Array, rows: int) -> Array | Repeating:
    """The input that has this many rows, and starts with those of `block`."""
    return block if len(block) == rows else Repeating(block)


def repeat_counts(xp: ArrayModule, block: Array, rows: int) -> Array:
    """How often each row of `block` stands in that input."""
    whole_repeats, rest = divmod(rows, len(block))
    is_in_rest = xp.arange(len(block)) < rest
    return whole_repeats + is_in_rest


def host_generator(rng: Rng) -> np.random.Generator:
    """A NumPy generator that follows from `rng`, for choices that are made on the host."""
    return np.random.default_rng(int(rng.random(1)[0] * 2**32))


def draw(
    xp: ArrayModule, rng: Rng, shape: tuple[int, ...], dtype: str, dataset: str, scale: float = 1
) -> Array:
    """An array of one of the USUAL kinds. `scale` shrinks all but `range`, so that sums stay finite."""
    if dtype not in FLOATS:
        limits = np.iinfo(storage(dtype))
        low = 0 if dataset == "same_sign" else limits.min
        return integers(xp, rng, shape, dtype, low, limits.max + 1)
    if dataset == "range":
        return any_finite(xp, rng, shape, dtype)
    if dataset == "special":
        return with_non_finite(xp, rng, draw(xp, rng, shape, dtype, "random", scale), dtype)
    if dataset == "random" and scale == 1:
        return random_normal(xp, rng, shape, dtype)
    if dataset not in USUAL:
        raise RooftileError(
            f"there is no dataset {dataset!r}; the usual ones are {', '.join(USUAL)}"
        )
    precision = xp.float64 if dtype == "f64" else xp.float32
    size = math.prod(shape)
    sample = rng.random if dataset == "same_sign" else rng.standard_normal

    def piece(part: slice) -> Array:
        return encode(xp, sample(part.stop - part.start, precision) * precision(scale), dtype)

    values = fill_in_chunks(xp.empty(size, storage(dtype)), piece)
    if dataset == "outliers" and size:
        host = host_generator(rng)
        count = 1 + size // OUTLIER_RARITY
        large = host.uniform(*OUTLIER_SIZES, count) * host.choice([-scale, scale], count)
        put(xp, values, np.unique(host.integers(size, size=count)), large, dtype)
    return values.reshape(shape)


def numbers(xp: ArrayModule, rng: Rng, shape: tuple[int, ...], dtype: str, dataset: str) -> Array:
    """The numbers that `draw` gives, in float64."""
    return decode(xp, draw(xp, rng, shape, dtype, dataset), dtype)


def to_normalise(
    xp: ArrayModule, rng: Rng, shape: tuple[int, ...], dtype: str, dataset: str, centres: Array
) -> Array:
    """Float64 inputs for a norm. `centres` has a normal number for each group that is normalised together.

    The datasets are `shifted`, with a mean that is a thousand times the spread; `constant`; `scaled`, whose
    groups' squares overflow FP16 or lie far below eps; `nan`; and the usual ones.
    """
    x = numbers(xp, rng, shape, dtype, dataset if dataset in USUAL else "random")
    if dataset == "nan":
        places = host_generator(rng).integers(x.size, size=2)
        x.reshape(-1)[xp.asarray(places)] = np.nan
    if dataset == "scaled":
        largest_exponent = 12 if dtype == "f16" else 40
        return x * 2.0 ** xp.rint(xp.tanh(2 * centres) * largest_exponent)
    if dataset == "shifted":
        return x + xp.copysign(1000 + xp.abs(centres), centres)
    if dataset == "constant":
        # Constants have few bits, so that their sum is exact in any order.
        return 0 * x + xp.rint(8 * centres) / 8
    return x


def to_multiply(
    xp: ArrayModule,
    rng: Rng,
    shape: tuple[int, ...],
    dtype: str,
    dataset: str,
    *,
    in_runs: bool = False,
) -> Array:
    """Factors along axis 1. The running product stays near 1, and no order overflows FP32.

    Factors close to 1 make FP32's roundings lean one way, in any kernel. They can be further from it if
    only neighbours are multiplied, `in_runs`.
    """
    length = max(1, shape[1])
    spread = 0.25 if in_runs else min(0.25, 5 / math.sqrt(length))
    levels = rng.standard_normal(shape) * spread
    # The differences telescope, so only the small jitter adds up along a row.
    differences = levels - xp.roll(levels, 1, axis=1)
    logarithms = differences + rng.standard_normal(shape) / math.sqrt(length)
    negative_share = 0.0 if dataset == "same_sign" else 0.5
    signs = rng.random(shape) - negative_share
    x = encode(xp, xp.copysign(xp.exp(logarithms), signs), dtype)
    return with_non_finite(xp, rng, x, dtype) if dataset == "special" else x


def put(xp: ArrayModule, array: Array, places: Array, values: Array, dtype: str) -> None:
    """Writes numbers from the host at distinct flat indices. Spare values are left over."""
    flat = as_stored(array, dtype).reshape(-1)
    flat[xp.asarray(places)] = xp.asarray(encode(np, values[: len(places)], dtype))


def integers(
    xp: ArrayModule, rng: Rng, shape: tuple[int, ...], dtype: str, low: int, high: int
) -> Array:
    """Uniform in [low, high), as for an index operand."""
    values = host_generator(rng).integers(low, high, shape, storage(dtype))
    return xp.asarray(values)


def exponent_range(dtype: str) -> tuple[int, int]:
    """Of the least subnormal number and of the largest number."""
    layout = FLOATS[dtype]
    return layout.min_exponent - layout.fraction_bits, math.frexp(layout.largest)[1] - 1


def spread_exponents(rng: np.random.Generator, count: int, low: int, high: int) -> Array:
    """Every exponent in turn, on the host. The two ends come first, in case `count` is small."""
    return np.resize([low, high, *rng.permutation(np.arange(low + 1, high))], count)


def with_exponents(
    xp: ArrayModule, rng: Rng, shape: tuple[int, ...], dtype: str, exponents: Array
) -> Array:
    """Random signs and significands, times 2 to host `exponents`, one for each index of the last axis."""
    layout = FLOATS[dtype]
    powers = xp.asarray(np.ldexp(1.0, exponents))
    uniform = rng.random(math.prod(shape), xp.float64).reshape(shape) * 2 - 1
    # E4M3's largest significand at its top exponent is NaN, and any type's may round up to infinity.
    sizes = xp.minimum((1 + xp.abs(uniform)) * powers, layout.largest)
    return encode(xp, xp.copysign(sizes, uniform), dtype)


def any_finite(xp: ArrayModule, rng: Rng, shape: tuple[int, ...], dtype: str) -> Array:
    """Every significand bit and the whole exponent range, subnormals included."""
    # Coprime to any power of two, so that each lane of a vector meets each exponent.
    period = 4099
    size = math.prod(shape)
    host = host_generator(rng)
    exponents = spread_exponents(host, period, *exponent_range(dtype))

    def piece(part: slice) -> Array:
        count = part.stop - part.start
        row_count = (count + period - 1) // period
        rows = with_exponents(xp, rng, (row_count, period), dtype, exponents)
        return rows.reshape(-1)[:count]

    return fill_in_chunks(xp.empty(size, storage(dtype)), piece).reshape(shape)


def non_finite_values(dtype: str) -> Array:
    """NaN, and the two infinities where the type has them."""
    return np.array([np.nan] if dtype == "e4m3" else [np.inf, np.nan, -np.inf])


def with_non_finite(xp: ArrayModule, rng: Rng, array: Array, dtype: str) -> Array:
    """Puts NaN and infinities in a few places. The ends are among them: a stray load finds those."""
    if array.size:
        host = host_generator(rng)
        inner = host.integers(array.size, size=NON_FINITE_COUNT - 2)
        places = np.unique([0, array.size - 1, *inner])
        values = np.resize(host.permutation(non_finite_values(dtype)), len(places))
        put(xp, array, places, values, dtype)
    return array


def special_values(dtype: str) -> Array:
    """Both signs of zero, subnormals, small whole numbers, the extremes and infinity, and NaN."""
    layout = FLOATS[dtype]
    normal = 2.0**layout.min_exponent
    step = 2.0**-layout.fraction_bits
    subnormals = (normal * step, normal * 5 * step, normal * (1 - step))
    ordinary = (0, 0.5, 1 - step / 2, 1, 1 + step, 2, 2.5, 3, 6, 11, 14, 80, 95)
    sizes = np.array([*subnormals, normal, *ordinary, layout.largest, math.inf])
    return np.concatenate([sizes, -sizes, [math.nan]])
