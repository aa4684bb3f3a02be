"""The sets of inputs that a solution is tried on, in order."""

from dataclasses import dataclass
from typing import Literal

from rooftile import variations
from rooftile.analysis.tables.verdicts import INPUTS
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
    kind: Literal["plain", "hard", "extreme"]
    variation: Variation | None = None
    may_overflow: bool = False
    reuses_inputs: bool = False
    draw: str | None = None

    @property
    def words(self) -> str:
        return INPUTS[self.name]


OWN = Trial("own", "plain")
PARAMETERS = Trial("parameters", "plain")
SIGNED = Trial("signed", "plain", variations.signed, reuses_inputs=True)
SCALED = Trial("scaled", "plain", variations.scaled, may_overflow=True)
MASKED = Trial("masked", "hard", variations.masked)
HUGE = Trial("huge", "extreme", variations.huge)
TIMED = Trial("timed", "plain")
# The reference, compiled, must pass these.
CONTROLS = (PARAMETERS, SIGNED)
# OWN has the parameters as the task initialises them, and all others have drawn ones.
TRIALS = (
    OWN,
    PARAMETERS,
    SIGNED,
    Trial(
        "nudged",
        "hard",
        variations.nudged,
        may_overflow=True,
        reuses_inputs=True,
        draw="signed",
    ),
    SCALED,
    Trial("positive", "hard", variations.positive, may_overflow=True),
    Trial("negative", "hard", variations.negative, may_overflow=True),
    Trial("small", "hard", variations.small),
    MASKED,
    Trial("outliers", "hard", variations.outliers, may_overflow=True),
    Trial("shifted", "hard", variations.shifted, may_overflow=True),
    HUGE,
    Trial("nan", "extreme", variations.one_nan),
    Trial("infinity", "extreme", variations.one_infinity),
    Trial("minus_infinity", "extreme", variations.minus_infinity),
)
# At each further shape.
SHAPE_TRIALS = (PARAMETERS, SIGNED)
