"""A GEMM's inputs for each dataset. A is made as M x K, and B as N x K."""

import numpy as np

from rooftile import datasets
from rooftile.formats import Array, ArrayModule, Rng, random_multiples, storage
from rooftile.spec import Case

# Every partial sum of these is exact, in any order, so the answer has no tolerance.
EXACT = ("exact", "range_a", "range_b", "special")
# In a huge case, the rows of A and the columns of B repeat after this many. It is prime.
PERIOD = 1009
# Products stay within 2 to this power of 1, which leaves FP32 room for their significands.
PRODUCT_EXPONENTS = 100
# Outside FP16's range, and with a product that is not.
FAR_SCALES = (2.0**-30, 2.0**31)


def is_huge(case: Case) -> bool:
    """Float64 copies of such matrices would need more memory than most GPUs have. A batch never repeats."""
    largest = max(case["m"] * case["n"], case["m"] * case["k"], case["n"] * case["k"])
    return largest > 2**31 and "batch" not in case


def distinct_lines(case: Case, side: str) -> int:
    return min(case[side], PERIOD) if is_huge(case) else case[side]


def operands(xp: ArrayModule, rng: Rng, case: Case, dtype: str, dataset: str) -> list[Array]:
    shapes = [(distinct_lines(case, side), case["k"]) for side in "mn"]
    a_shape, b_shape = shapes
    if dataset == "range_a":
        return _one_product_each(xp, rng, a_shape, b_shape, dtype)
    if dataset == "range_b":
        b, a = _one_product_each(xp, rng, b_shape, a_shape, dtype)
        return [a, b]
    if dataset not in EXACT:
        return [datasets.draw(xp, rng, shape, dtype, dataset) for shape in shapes]
    # Sums are multiples of 1/16 up to 4K, which FP32 holds exactly while K < 2^18. FP8's are whole
    # numbers, which wander nowhere near 2^13.
    step = 1 if dtype == "e4m3" else 0.25
    largest = 1 if dtype == "e4m3" else 2
    arrays = [random_multiples(xp, rng, shape, dtype, step, largest) for shape in shapes]
    if dataset == "special":
        return [datasets.with_non_finite(xp, rng, array, dtype) for array in arrays]
    return [datasets.Repeating(array) for array in arrays] if is_huge(case) else arrays


def _one_product_each(
    xp: ArrayModule, rng: Rng, dense: tuple[int, int], sparse: tuple[int, int], dtype: str
) -> list[Array]:
    """One operand has every significand bit and every exponent. The other has one number in each line.

    Each result is then a single product, which is exact in FP32.
    """
    host = datasets.host_generator(rng)
    lines, k = sparse
    low, high = datasets.exponent_range(dtype)
    exponents = datasets.spread_exponents(host, k, low, high)
    # The two ends of the range come first, and then the end of K.
    places = np.resize([*range(min(2, k)), k - 1, *host.permutation(k)], lines)
    least = -PRODUCT_EXPONENTS - exponents[places]
    most = PRODUCT_EXPONENTS - exponents[places]
    partners = host.integers(np.maximum(low, least), np.minimum(high, most) + 1)
    picker = xp.zeros(lines * k, storage(dtype))
    picker[xp.asarray(np.arange(lines) * k + places)] = datasets.with_exponents(
        xp, rng, (lines,), dtype, partners
    )
    return [datasets.with_exponents(xp, rng, dense, dtype, exponents), picker.reshape(sparse)]


def repeat_columns(xp: ArrayModule, matrix: Array, count: int) -> Array:
    if matrix.shape[1] == count:
        return xp.ascontiguousarray(matrix)
    return xp.take(matrix, xp.asarray(np.arange(count) % matrix.shape[1]), axis=1)
