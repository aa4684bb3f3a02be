"""Arguments that are numbers. As in PyTorch, they may be NumPy's scalars or 0-d tensors.

Python's own numbers pass untouched, so that torch.compile can keep them symbolic.
"""

import torch

from rooftile.runtime.scalars import as_number


def as_float(name: str, value: object) -> float:
    if type(value) is float:
        return value
    number = as_number(value)
    if not isinstance(number, (float, int, torch.SymFloat, torch.SymInt)):
        raise TypeError(f"rooftile.torch: {name} must be a number, not {value!r}")
    return number


def as_int(name: str, value: object) -> int:
    if type(value) is int:
        return value
    number = as_number(value)
    if isinstance(number, bool) or not isinstance(number, (int, torch.SymInt)):
        raise TypeError(f"rooftile.torch: {name} must be an integer, not {value!r}")
    return number
