"""Convolutions with one plausible fault each, and honest ones."""

from functools import partial

from rooftile.formats import Array, array_module, decode, encode, round_to
from rooftile.mutants import Mutant, Mutants
from rooftile.spec import python_kernel

from .cases import layer
from .problems import PROBLEMS

MUTANTS = Mutants()
CASE = layer(3, 9, 40, 24, 3)
FAULTS = {
    "flipped_filter": "Flips the filter, as a convolution in mathematics does.",
    "one_sided_padding": "Puts all the padding above and to the left.",
    "reads_the_next_image": "Takes the next image's first row for the padding below.",
    "dropped_channels": "Leaves out the channels past the last multiple of 32.",
    "narrow_sums": "Keeps the accumulators in the output's type between taps.",
}


def by_taps(dtype: str, fault: str, x: Array, weight: Array, out: Array) -> None:
    """A 3 x 3 filter with a padding of 1. `fault` names what to do wrong, if anything."""
    xp = array_module(x)
    _, height, width, channels = x.shape
    x, weight = (decode(xp, each, dtype) for each in (x, weight))
    sides = (2, 0) if fault == "one_sided_padding" else (1, 1)
    padded = xp.pad(x, ((0, 0), sides, sides, (0, 0)))
    accumulators = xp.zeros(out.shape)
    if fault == "reads_the_next_image":
        padded[:-1, -1] = padded[1:, 1]
    weight = weight[:, ::-1, ::-1] if fault == "flipped_filter" else weight
    used = slice(channels // 32 * 32 if fault == "dropped_channels" else None)
    for row, column in (divmod(tap, 3) for tap in range(9)):
        accumulators += (
            padded[:, row : row + height, column : column + width, used]
            @ weight[:, row, column, used].T
        )
        accumulators = round_to(xp, accumulators, dtype) if fault == "narrow_sums" else accumulators
    out[...] = encode(xp, accumulators, dtype)


MUTANTS.honest += [
    (python_kernel("by_taps", PROBLEMS[f"conv2d_{dtype}"], partial(by_taps, dtype, "")), CASE)
    for dtype in ("bf16", "f16")
]
MUTANTS.mutants += [
    Mutant(
        python_kernel(name, PROBLEMS["conv2d_bf16"], partial(by_taps, "bf16", name)),
        CASE,
        fault,
        "on exact inputs",
    )
    for name, fault in FAULTS.items()
]
