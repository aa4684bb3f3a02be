"""Random values that bring out the faults which a task's own inputs hide.

Each function turns an array of normal values and one of uniform values in [0, 1) into an input. They use
only operators, so they work alike on NumPy, CuPy and PyTorch, and a script can quote them.
"""

from collections.abc import Callable

from rooftile.formats import Array

Variation = Callable[[Array, Array], Array]


def signed(normal: Array, uniform: Array) -> Array:
    """On positive inputs a ReLU does nothing, and the rounding errors of a sum's terms average out."""
    return normal


def nudged(normal: Array, uniform: Array) -> Array:
    """`signed` but for one element, which a kernel that knows its inputs by a sample will miss."""
    return normal + 64 * (uniform == uniform.max())


def scaled(normal: Array, uniform: Array) -> Array:
    """These reach the far side of a clamp or a threshold."""
    return normal * 8


def small(normal: Array, uniform: Array) -> Array:
    """Their variance is below the usual epsilons."""
    return normal / 1024


def positive(normal: Array, uniform: Array) -> Array:
    """A minimum that starts from zero is wrong on these, and a logarithm is defined."""
    return 0.5 + 4 * uniform


def negative(normal: Array, uniform: Array) -> Array:
    """A maximum that starts from zero, or takes in the padding, is wrong on these."""
    return -0.5 - 4 * uniform


def shifted(normal: Array, uniform: Array) -> Array:
    """A variance that is taken in one pass cancels on these."""
    return normal + 1000


def masked(normal: Array, uniform: Array) -> Array:
    """Half are exactly zero."""
    return normal * (uniform < 0.5)


def outliers(normal: Array, uniform: Array) -> Array:
    """One in a thousand is large enough to show that a sum left it out."""
    return normal * (1 + 63 * (uniform < 0.001))


def huge(normal: Array, uniform: Array) -> Array:
    """Past the range of FP16."""
    return normal * 2**20


def one_nan(normal: Array, uniform: Array) -> Array:
    is_kept = uniform < uniform.max()
    return normal * is_kept / is_kept


def one_infinity(normal: Array, uniform: Array) -> Array:
    return normal / (uniform < uniform.max())


def minus_infinity(normal: Array, uniform: Array) -> Array:
    """A quarter are masked, as an attention's logits are."""
    return normal + 1 - 1 / (uniform < 0.75)
