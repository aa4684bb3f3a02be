"""Which tokens of a padded batch are real. Ranges are on the host, as rows of [first, end)."""

import numpy as np

from rooftile.formats import Array

# The shortest timed sequence, as a share of the longest.
SHORTEST = 0.25


def timed_lengths(batch: int, longest: int) -> Array:
    """Evenly spread and then shuffled. A batch is padded to its longest sequence, so one is whole."""
    shares = np.random.default_rng(batch).permutation(np.linspace(1, SHORTEST, batch))
    return np.ceil(shares * longest).astype(np.int32)


def probed_ranges(host: np.random.Generator, batch: int, longest: int) -> Array:
    """The first is padded on both sides. The others may be padded on one side, or be empty or whole."""
    firsts = host.integers(0, longest // 2 + 1, batch)
    ends = longest - host.integers(0, longest // 3 + 1, batch)
    others = host.permutation(["left", "right", "empty", "whole"])
    kinds = np.resize(["both", *others], batch)
    firsts[np.isin(kinds, ("right", "whole"))] = 0
    ends[np.isin(kinds, ("left", "whole"))] = longest
    ends = np.where(kinds == "empty", firsts, ends)
    return np.stack([firsts, ends], axis=1).astype(np.int32)
