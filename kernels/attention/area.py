"""How many of one head's scores a mask leaves, which is the work that counts."""

import numpy as np

from rooftile.formats import Array

from .logits import Band


def of_band(band: Band, queries: int, keys: int) -> float:
    """As FlashAttention counts it: by the area, so that a square's causal mask halves it."""

    def up_to(edge: int) -> float:
        """Of the rows whose last key lies before this one, from the first that has a key."""
        side = min(max(edge, 0), keys)
        return side * side / 2 + keys * max(0, edge - keys)

    def under(edge: int) -> float:
        return up_to(edge + queries) - up_to(edge)

    return under(band.edge) - under(band.edge - band.width)


def of_rows(band: Band, first: Array, end: Array, keys: int) -> int:
    """Of the band, where each row also sees only its keys from `first` to `end`."""
    band_end = np.arange(len(first)) + band.edge + 1
    starts = np.maximum(first, band_end - band.width).clip(0)
    ends = np.minimum(end, band_end).clip(max=keys)
    return int((ends - starts).clip(0).sum())
