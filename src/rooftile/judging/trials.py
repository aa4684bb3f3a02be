"""The sets of inputs that a solution is tried on, in order."""

from dataclasses import dataclass
from typing import Literal

from rooftile import variations
from rooftile.variations import Variation


@dataclass(frozen=True)
class Trial:
    """A `plain` trial shows in what precision a solution computes. On a `hard` one, a loss of precision
    that is large makes it wrong. A difference on an `extreme` one does not.

    Where a trial `may_overflow`, a solution that gives NaN or infinity counts as differing on extremes.
    One that `reuses_inputs` overwrites the tensors of the trial before, and trials with one `draw` have
    the same random numbers.
    """

    name: str
    words: str
    kind: Literal["plain", "hard", "extreme"]
    variation: Variation | None = None
    may_overflow: bool = False
    reuses_inputs: bool = False
    draw: str | None = None


OWN = Trial("own", "the task's own inputs", "plain")
PARAMETERS = Trial("parameters", "the task's inputs with drawn parameters", "plain")
SIGNED = Trial("signed", "normal inputs", "plain", variations.signed, reuses_inputs=True)
SCALED = Trial("scaled", "inputs of size 8", "plain", variations.scaled, may_overflow=True)
MASKED = Trial("masked", "inputs of which half are zero", "hard", variations.masked)
HUGE = Trial("huge", "inputs of size 2^20", "extreme", variations.huge)
TIMED = Trial("timed", "the inputs of a timed call", "plain")
# The reference, compiled, must pass these.
CONTROLS = (PARAMETERS, SIGNED)
# OWN has the parameters as the task initialises them, and all others have drawn ones.
TRIALS = (
    OWN,
    PARAMETERS,
    SIGNED,
    Trial(
        "nudged",
        "the last inputs with one element changed",
        "hard",
        variations.nudged,
        may_overflow=True,
        reuses_inputs=True,
        draw="signed",
    ),
    SCALED,
    Trial("positive", "inputs from 0.5 to 4.5", "hard", variations.positive, may_overflow=True),
    Trial("negative", "inputs from -4.5 to -0.5", "hard", variations.negative, may_overflow=True),
    Trial("small", "inputs of size 0.001", "hard", variations.small),
    MASKED,
    Trial("outliers", "inputs with outliers", "hard", variations.outliers, may_overflow=True),
    Trial("shifted", "inputs with a mean of 1000", "hard", variations.shifted, may_overflow=True),
    HUGE,
    Trial("nan", "inputs with a NaN", "extreme", variations.one_nan),
    Trial("infinity", "inputs with an infinity", "extreme", variations.one_infinity),
    Trial("minus_infinity", "inputs masked with -inf", "extreme", variations.minus_infinity),
)
# At each further shape.
SHAPE_TRIALS = (PARAMETERS, SIGNED)
