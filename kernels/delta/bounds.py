"""How far from the recurrence an honest kernel may be.

Tensor cores take 16-bit operands, so a chunked kernel rounds the state each time that it reads it, and much else.
How those errors grow depends on the gates and the keys, so they are found by trial: chunked.py runs with every
such operand rounded, and again with random errors of the same size. The state that is carried is never rounded.
"""

import math
from collections.abc import Iterator, Sequence

from rooftile import accuracy
from rooftile.formats import FLOATS, Array, ArrayModule, round_to, ulp
from rooftile.spec import Answer

from .chunked import Rounding

# A short sequence gives few errors to average, so it gets more trials.
_LEAST_TRIAL_TOKENS = 256
_MOST_RANDOM_TRIALS = 4
# Where FP32's exponential is flushed to zero, times a large state.
_FLUSHED = 2.0**-116
# Past this sum of gates, nothing is left for an error in it to change.
_LONGEST_DECAY = 100


def trials(xp: ArrayModule, dtype: str, length: int) -> Iterator[Rounding]:
    """True rounding shows the errors that lean one way, as those of equal keys do."""
    rng = xp.random.default_rng(0)

    def jittered(values: Array, like: str) -> Array:
        values = xp.ascontiguousarray(values)
        return values + ulp(xp, values, like) * (rng.random(values.shape) - 0.5) * (values != 0)

    yield Rounding(lambda x: round_to(xp, x, dtype), lambda x: round_to(xp, x, "f32"))
    for _ in range(min(_MOST_RANDOM_TRIALS, math.ceil(_LEAST_TRIAL_TOKENS / max(1, length)))):
        yield Rounding(lambda x: jittered(x, dtype), lambda x: jittered(x, "f32"))


def _typical(xp: ArrayModule, squares: Array) -> Array:
    """From mean squares for each row: the row's own, or its head's if that is larger."""
    pooled = squares.sum(axis=-2, keepdims=True) / max(1, squares.shape[-2])
    return xp.sqrt(xp.maximum(squares, pooled))


def mean_squares(rows: Array) -> Array:
    return (rows * rows).mean(axis=-1, keepdims=True)


def fp32_noise(xp: ArrayModule, exact: Array, gates: Array, head_size: int) -> Array:
    """For each row, the typical error of a kernel that rounds nothing to 16 bits.

    `gates` is (batch, heads, seqlen, 1). A decay has the relative error that is its exponent's absolute one.
    """
    decay = xp.minimum(xp.abs(gates).sum(axis=-2, keepdims=True), _LONGEST_DECAY)
    # A key head has the most of its value heads'.
    decay = decay.reshape(*exact.shape[:2], -1, 1).max(axis=2, keepdims=True)
    roundings = accuracy.chain_roundings(head_size + gates.shape[-2]) + decay
    return roundings * accuracy.FP32_ULP * _typical(xp, mean_squares(exact)) + _FLUSHED


def operand_noise(xp: ArrayModule, squares: Sequence[Array], dtype: str, head_size: int) -> Array:
    """For each row, the typical error from 16-bit operands, given each trial's mean squared errors."""
    rounded, *jittered = squares
    typical = _typical(xp, xp.maximum(rounded, sum(jittered) / len(jittered)))
    # A row's errors may all follow from one rounding, so few rows do not average out.
    scarcity = 3 / math.sqrt(max(1, typical.shape[-2]))
    # A kernel may leave a key's norm in the other operand, which then reaches FP16's subnormals sooner.
    layout = FLOATS[dtype]
    subnormal = 2.0 ** (layout.min_exponent - layout.fraction_bits) * math.sqrt(head_size)
    return typical * (1 + scarcity) + subnormal


def answer(xp: ArrayModule, exact: Array, noise: Array, dtype: str) -> Answer:
    """`noise` has a value for each row."""
    exact = xp.ascontiguousarray(exact)
    noise = noise + xp.zeros_like(exact)
    bound = ulp(xp, exact, dtype) + accuracy.MOST_DEVIATIONS * noise
    noise = noise.astype(xp.float32)
    # A gate's gradient shares most of its terms with its neighbours', so their errors hardly average out.
    share_that_leans = 1 / 2 if exact.shape[-1] == 1 else 1 / 8
    return Answer(exact, bound, noise=noise, drift=noise * share_that_leans)
