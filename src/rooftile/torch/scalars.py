"""Arguments that are numbers. As in PyTorch, they may be NumPy's scalars or 0-d tensors.

Python's own numbers pass untouched, so that torch.compile can keep them symbolic.
"""

from typing import Any

import torch
from torch.autograd import forward_ad


def _as_number(value: Any) -> Any:
    """Python's own number for a scalar, unless that would lose a gradient.

    torch.compile traces this, so unlike `load`'s own it must not look in sys.modules for PyTorch.
    """
    if getattr(value, "ndim", None) != 0:
        return value
    if isinstance(value, torch.Tensor) and (value.requires_grad or _has_tangent(value)):
        return value
    return value.item()


def _has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def as_float(name: str, value: object) -> float:
    if type(value) is float:
        return value
    number = _as_number(value)
    if not isinstance(number, (float, int, torch.SymFloat, torch.SymInt)):
        raise TypeError(f"rooftile.torch: {name} must be a number, not {value!r}")
    return number


def as_int(name: str, value: object) -> int:
    if type(value) is int:
        return value
    number = _as_number(value)
    if isinstance(number, bool) or not isinstance(number, (int, torch.SymInt)):
        raise TypeError(f"rooftile.torch: {name} must be an integer, not {value!r}")
    return number
