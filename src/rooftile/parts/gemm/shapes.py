"""Cases of a GEMM, from their sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rooftile.spec import Case


@dataclass(frozen=True)
class Cases:
    """A GEMM's probes and timed cases, each by preset. A preset that is left out has none."""

    probe: Mapping[str, Sequence[Case]] = field(default_factory=dict)
    cold: Mapping[str, Sequence[Case]] = field(default_factory=dict)
    sustained: Mapping[str, Sequence[Case]] = field(default_factory=dict)


def shapes(*sizes: Sequence[int]) -> list[Case]:
    return [{"m": int(m), "n": int(n), "k": int(k)} for m, n, k in sizes]


def cubes(*sides: int) -> list[Case]:
    return shapes(*((side, side, side) for side in sides))


# The output, A and B in turn have more than 2^31 elements.
HUGE = shapes((46400, 46400, 16), (131_200, 32, 16400), (32, 131_200, 16400))
