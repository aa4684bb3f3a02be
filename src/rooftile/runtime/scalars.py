"""A caller's numbers, which may be NumPy's scalars or any library's 0-d arrays."""

from functools import lru_cache
from typing import Any

import numpy as np

from rooftile.formats import encode, storage
from rooftile.runtime.autograd import has_gradient


def as_number(value: Any) -> Any:
    """Python's own number for a scalar. Anything else stays as it is, for the caller to refuse.

    So does a tensor that has a gradient, which a number would lose.
    """
    if type(value) in (int, float):
        return value
    if getattr(value, "ndim", None) == 0 and not has_gradient(value):
        return value.item()
    return value


def encoded_number(value: float, dtype: str) -> Any:
    """As a NumPy scalar that holds the bytes of a kernel's argument."""
    if isinstance(value, int):
        return _encoded(value, dtype, None)
    # The text tells -0.0 from 0.0, and 1.0 from 1, which are equal as keys.
    return _encoded(value, dtype, repr(value))


@lru_cache(maxsize=1024)
def _encoded(value: float, dtype: str, _text: str | None) -> Any:
    if isinstance(value, int) and dtype.startswith(("s", "u")):
        # Unlike a cast, this refuses a size that does not fit.
        return storage(dtype).type(value)
    return encode(np, [value], dtype)[0]
