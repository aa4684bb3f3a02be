"""Answers whose bounds follow from the types: how far from float64 an honest kernel may be.

docs/checking.md derives the formulas, and tests/test_accuracy.py holds them to the model of the adders.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from rooftile.formats import FLOATS, Array, ArrayModule, ulp
from rooftile.numerics import ADDERS, Adder
from rooftile.spec import Answer

FP32_ULP = 2.0**-23
# Truncation loses half a unit on average. A unit is between a half and the whole of its nominal share
# of a value, and 0.72 of it on average.
TRUNCATION = 0.36
# A partial sum is half of the whole on average if it climbs, and 0.7 of it if it walks at random.
MEAN_PARTIAL_SUM = 0.6
# No element's error is this many times what is typical of it. An error is the product of two Gaussians,
# the partial sums and what truncating them loses, so its tail is long.
MOST_DEVIATIONS = 24
# FP8 with FP32 accumulation leaves this many products at a time to the tensor cores, as cuBLASLt does.
PROMOTION_CHAIN = 128
# Stands for Turing, which the model lacks: Volta's short blocks with Ampere's extra bit.
_UNMODELLED = Adder(block=4, alignment_bits=24)
# With this many samples, about one element in 10^10 has its typical error taken MOST_DEVIATIONS times too low.
_SAMPLES = 8
# Each moves the inputs by up to this share: enough to change every rounding, and little else.
_JITTER = 2.0**-10
_LEAST_NORMAL_FP32 = 2.0**-126
# A 16-bit kernel may round its intermediates too. Those errors are bounded, so their tail is shorter.
_MOST_ROUNDING_DEVIATIONS = 12

Formula = Callable[[Mapping[str, Array]], Mapping[str, Array]]


def rounding_error(dtype: str) -> float:
    """The relative root-mean-square error of rounding once to a type."""
    return 0.72 * 2.0 ** -FLOATS[dtype].fraction_bits / math.sqrt(12)


def jittered(values: Array, uniform: Array, step: float) -> Array:
    """Each value moved by up to the share `step`, as `uniform` in [0, 1) says. `-step` gives the opposite."""
    return values * (1 + step * (2 * uniform - 1))


def rounded(
    xp: ArrayModule, exact: Array, dtype: str, roundings: float = 4, terms: Array | None = None
) -> Answer:
    """For float64 values that a kernel computes in FP32, or in FP64 if that is `dtype`, and rounds once.

    `roundings` is how many ulps of the working type it may lose. Where terms cancel, give their total
    size as `terms`, and the ulps are of that.
    """
    size = xp.abs(exact) if terms is None else xp.maximum(xp.abs(exact), terms)
    working = roundings * ulp(xp, size, "f64" if dtype == "f64" else "f32")
    bound = ulp(xp, xp.abs(exact), dtype) + working
    return Answer(exact, bound, noise=working / 2, drift=working / 4)


def chain_roundings(terms: int) -> float:
    """The `roundings` of a result that has a sum of this many terms, in any order."""
    return 8 + math.sqrt(terms)


def product_roundings(factors: int) -> float:
    """The same for a product. Each step's error counts in full, and is typically 0.4 ulps of the result."""
    return 4 * chain_roundings(factors)


def _worst_losses(dtype: str) -> tuple[float, float]:
    """For each product: the unit to which it is aligned, and its share of what its block's sum then loses."""
    adders = [
        adder
        for (_, input_type, _, accumulator), adder in ADDERS.items()
        if input_type == dtype and accumulator == "f32"
    ]
    if dtype == "f16" or not adders:
        adders.append(_UNMODELLED)
    aligned = max(FP32_ULP, *(2.0**-adder.alignment_bits for adder in adders))
    kept = max(
        (2.0**-adder.result_bits - 2.0**-adder.alignment_bits) / adder.block for adder in adders
    )
    return aligned, kept


def matrix_product(xp: ArrayModule, a: Array, b: Array, dtype: str, out_dtype: str) -> Answer:
    """For float64 `a` @ `b`, whose values are of `dtype`, summed in any order by any GPU's adders.

    The products must all have one sign, or have signs that do not depend on their sizes.
    """
    k = a.shape[-1]
    aligned, kept = _worst_losses(dtype)
    expected = a @ b
    magnitudes = xp.abs(a) @ xp.abs(b)
    total = xp.abs(expected)
    # The size of a partial sum: the walk of products that cancel, and the climb of those that do not.
    partial = xp.sqrt((a * a) @ (b * b) + total * total) * MEAN_PARTIAL_SUM
    with np.errstate(invalid="ignore"):
        one_sidedness = xp.where(magnitudes > 0, total / magnitudes, 0.0)
    # Truncating a product moves it toward zero, which cancels as the products do. Truncating a sum
    # moves that toward zero in every block.
    drift = partial * (one_sidedness * aligned + kept) * (TRUNCATION * k)
    noise = partial * (TRUNCATION * math.sqrt(k) * aligned)
    worst = xp.minimum(magnitudes * (2 * k * aligned), MOST_DEVIATIONS * (drift + noise))
    bound = worst + ulp(xp, total, out_dtype)
    return Answer(expected, bound, noise=noise.astype(xp.float32), drift=drift.astype(xp.float32))


def promoted_product(xp: ArrayModule, a: Array, b: Array, dtype: str, out_dtype: str) -> Answer:
    """As `matrix_product`, where the tensor cores' accumulators move to FP32 every PROMOTION_CHAIN products."""
    whole = matrix_product(xp, a, b, dtype, out_dtype)
    chains = max(1.0, a.shape[-1] / PROMOTION_CHAIN)
    noise = xp.divide(whole.noise, math.sqrt(chains))
    drift = xp.divide(whole.drift, chains)
    bound = MOST_DEVIATIONS * (noise + drift) + ulp(xp, whole.expected, out_dtype)
    return Answer(whole.expected, xp.minimum(whole.bound, bound), noise=noise, drift=drift)


def sum_error(xp: ArrayModule, total: Array, squares: Array, count: Array) -> tuple[Array, Array]:
    """The largest and the typical error of FP32 sums of `count` terms, added in any order.

    `squares` is the sum of the terms' squares. The worst order is one after another.
    """
    size = xp.abs(total)
    steps = xp.sqrt(count) * FP32_ULP
    walk = xp.sqrt(squares)
    # Past 2^24 terms of one sign, a running sum is too large for the next to change it.
    with np.errstate(invalid="ignore", divide="ignore"):
        stall = xp.where(walk > 0, size * (size / walk * steps / 2) ** 2, 0.0)
    typical = (size + walk) * steps / 2 + stall
    return (16 * walk + 4 * size) * steps + stall, typical


def sampled(
    xp: ArrayModule,
    formula: Formula,
    inputs: Mapping[str, Array],
    expected: Mapping[str, Array],
    dtypes: Mapping[str, str],
    terms: int = 1,
    *,
    in_own_types: Mapping[str, Array] | None = None,
    roundings_agree: bool = False,
) -> dict[str, Answer]:
    """For a formula whose error is found by trial: it is run in FP32 and in float64, near its inputs.

    `expected` is what it gives on the float64 `inputs`, and `in_own_types` what it gives in the operands'
    own types, if it can run in those. `terms` is the length of its longest sum, which a kernel may add in
    a worse order than the formula does. `roundings_agree` says that the inputs have so few distinct values
    that the roundings of a kernel's intermediates do not average out.
    """
    rng = xp.random.default_rng(0)
    squared_errors = dict.fromkeys(expected, 0.0)
    squared_moves = dict.fromkeys(expected, 0.0)
    is_flat = dict.fromkeys(expected, False)
    with np.errstate(all="ignore"):
        for _ in range(_SAMPLES // 2 if expected else 0):
            uniform = {name: rng.random(array.shape, xp.float64) for name, array in inputs.items()}
            # Of two opposite points, one lies beyond any kink that is this close.
            for step in (_JITTER, -_JITTER):
                near = {name: jittered(inputs[name], uniform[name], step) for name in inputs}
                wide = formula(near)
                narrow = formula({name: array.astype(xp.float32) for name, array in near.items()})
                for name, exact in expected.items():
                    squared_errors[name] += _finite(xp, (narrow[name] - wide[name]) ** 2)
                    squared_moves[name] += _finite(xp, (wide[name] - exact) ** 2)
                    is_flat[name] |= wide[name] == exact

        answers = {}
        for name, exact in expected.items():
            dtype = dtypes[name]
            size = _finite(xp, xp.abs(exact))
            # How far each element moves for a relative change of the inputs whose root mean square is 1.
            sensitivity = xp.sqrt(3 * squared_moves[name] / _SAMPLES) / _JITTER
            # Fast exponentials and divisions flush subnormal results.
            typical = xp.sqrt(squared_errors[name] / _SAMPLES) + _LEAST_NORMAL_FP32
            typical += ulp(xp, size, "f32") / 2 + rounding_error("f32") * sensitivity
            noise = typical * max(2, math.sqrt(terms))
            bound = ulp(xp, size, dtype) + MOST_DEVIATIONS * noise
            drift = noise / 2
            if dtype in ("f16", "bf16"):
                own = _finite(xp, xp.abs(in_own_types[name] - exact)) if in_own_types else 0 * size
                # Beyond this, rounding an intermediate loses the answer, as it would a large mean.
                most = rounding_error(dtype) * (size + xp.sqrt((size**2).sum() / max(1, size.size)))
                own = xp.minimum(own, 2 * most)
                again = xp.minimum(rounding_error(dtype) * xp.maximum(sensitivity, size), most)
                again = xp.maximum(again, own) + _underflow(xp, inputs, dtype)
                again = xp.where(
                    is_flat[name], xp.maximum(again, 2 * again.sum() / max(1, size.size)), again
                )
                bound += _MOST_ROUNDING_DEVIATIONS * again
                noise = noise + again
                # The roundings of one row lean alike if they follow from one factor, as a norm's do.
                rows = 1 if roundings_agree else max(1, exact.size // terms)
                drift = drift + again / math.sqrt(rows) + own / 2
            answers[name] = Answer(exact, bound, noise=noise, drift=drift)
    return answers


def _underflow(xp: ArrayModule, inputs: Mapping[str, Array], dtype: str) -> float:
    """What an intermediate loses below the type's least normal number, if an input then multiplies it."""
    layout = FLOATS[dtype]
    sizes = [float(_finite(xp, xp.abs(array)).max()) for array in inputs.values() if array.size]
    return max(sizes, default=0) * 2.0 ** (layout.min_exponent - layout.fraction_bits - 3)


def _finite(xp: ArrayModule, values: Array) -> Array:
    """With zero in place of what is not."""
    return xp.where(xp.isfinite(values), values, 0.0)
