"""Packs a launch's Struct in the layout that its kernel's cubin states."""

import struct as binary
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from rooftile.build.sass import Member
from rooftile.errors import nearest
from rooftile.formats import FLOATS, INTEGERS, storage
from rooftile.gpu.device import LaunchError
from rooftile.runtime.scalars import encoded_number
from rooftile.spec import Im2colMap, Pointer, Scalar, Struct, TensorMap
from rooftile.spec.launch import Leaf

# The members whose bytes depend on the call's arrays and scalars.
PerCall = Pointer | Scalar | TensorMap | Im2colMap
_MEMBER_TYPES: dict[type, str] = {
    Pointer: "pointer",
    TensorMap: "tensor_map",
    Im2colMap: "tensor_map",
}
_PUT_INTEGER = {dtype: binary.Struct(storage(dtype).char).pack_into for dtype in INTEGERS}


class StructPacker:
    """Raises LaunchError unless the Struct gives exactly the kernel's members, each of a fit type."""

    def __init__(
        self, symbol: str, struct: Struct, layout: Mapping[str, Member], size_bytes: int
    ) -> None:
        if not layout:
            raise LaunchError(
                f"{symbol} is given a Struct, so its source needs ROOFTILE_EXPORT_PARAMS({symbol})"
            )
        members: dict[str, Any] = dict(struct.leaves)
        if members.keys() != layout.keys():
            _refuse_names(symbol, members, layout)
        self._constants = bytearray(size_bytes)
        self._per_call: list[tuple[int, PerCall]] = []
        # Every new shape comes through here, so the usual members are told first, by their exact types.
        for path, value in members.items():
            offset, dtype = layout[path]
            kind = type(value)
            if _MEMBER_TYPES.get(kind) == dtype:
                self._per_call.append((offset, value))
            elif dtype in _PUT_INTEGER and (kind is int or isinstance(value, Integral)):
                try:
                    _PUT_INTEGER[dtype](self._constants, offset, int(value))
                except binary.error:
                    raise LaunchError(
                        f"{symbol}: {path} has the type {dtype}, which cannot hold {value:,}"
                    ) from None
            elif value is None and dtype in _MEMBER_TYPES.values():
                continue
            elif kind is Scalar and value.dtype == dtype:
                self._per_call.append((offset, value))
            elif dtype in FLOATS and isinstance(value, Real):
                _put(self._constants, offset, encoded_number(float(value), dtype))
            else:
                raise LaunchError(f"{symbol}: {path} has the type {dtype}, and is given {value!r}")

    def pack(self, resolve: Callable[[PerCall], np.generic | np.ndarray]) -> np.ndarray:
        """The kernel's one argument. `resolve` gives an address, a scalar or a descriptor."""
        packed = self._constants.copy()
        for offset, value in self._per_call:
            _put(packed, offset, resolve(value))
        return np.frombuffer(packed, np.uint8)


def _refuse_names(symbol: str, given: Mapping[str, Leaf], layout: Mapping[str, Member]) -> None:
    for path in given:
        if path not in layout:
            raise LaunchError(
                f"{symbol} has no member {path!r}; {nearest(path, layout)}it has {', '.join(layout)}"
            )
    missing = [path for path in layout if path not in given]
    raise LaunchError(f"{symbol}'s launch does not give {', '.join(missing)}")


def _put(packed: bytearray, offset: int, value: np.generic | np.ndarray) -> None:
    content = value.tobytes()
    packed[offset : offset + len(content)] = content
