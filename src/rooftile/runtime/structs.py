"""Packs a launch's Struct in the layout that its kernel's cubin states."""

import struct as binary
from collections.abc import Mapping
from functools import cache, partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from rooftile.build.sass import Member
from rooftile.errors import nearest
from rooftile.formats import FLOATS, INTEGERS, storage
from rooftile.gpu.device import Device, LaunchError
from rooftile.runtime.scalars import encoded_number
from rooftile.spec import Im2colMap, Operands, Pointer, Scalar, Struct, TensorMap
from rooftile.spec.launch import Leaf
from rooftile.spec.symbols import applied, plain

_MEMBER_TYPES: dict[type, str] = {
    Pointer: "pointer",
    TensorMap: "tensor_map",
    Im2colMap: "tensor_map",
}
# Each type's code for the module `struct`. A float comes already encoded.
_CODES = {
    "pointer": "Q",
    "tensor_map": "128s",
    **{dtype: f"{storage(dtype).itemsize}s" for dtype in FLOATS},
    **dict(zip(("s8", "s16", "s32", "s64"), "bhiq", strict=True)),
    **dict(zip(("u8", "u16", "u32", "u64"), "BHIQ", strict=True)),
}
_RANGES = {dtype: (np.iinfo(name).min, np.iinfo(name).max) for dtype, name in INTEGERS.items()}
_NULLS = {"pointer": 0, "tensor_map": b""}


class StructPacker(NamedTuple):
    """`values` has every member, in the struct's order. The others list what each call fills in, by place."""

    form: binary.Struct
    values: tuple[Any, ...]
    pointers: tuple[tuple[int, str, int], ...]
    scalars: tuple[tuple[int, Scalar], ...]
    # A struct often has one descriptor twice.
    maps: tuple[tuple[list[int], TensorMap | Im2colMap], ...]

    def pack(self, device: Device, operands: Operands) -> memoryview:
        """The kernel's one argument."""
        values = list(self.values)
        for place, name, offset_bytes in self.pointers:
            values[place] = device.pointer(operands[name], offset_bytes)
        for place, scalar in self.scalars:
            number = encoded_number(operands[scalar.operand], scalar.dtype)
            values[place] = number if scalar.dtype in INTEGERS else number.tobytes()
        for places, layout in self.maps:
            descriptor = device.tensor_map(layout, operands[layout.operand]).tobytes()
            for place in places:
                values[place] = descriptor
        return memoryview(self.form.pack(*values))


def struct_packer(
    symbol: str, struct: Struct, layout: Mapping[str, Member], size_bytes: int
) -> StructPacker:
    """Raises LaunchError unless the Struct gives exactly the kernel's members, each of a fit type."""
    if not layout:
        raise LaunchError(
            f"{symbol} is given a Struct, so its source needs ROOFTILE_EXPORT_PARAMS({symbol})"
        )
    members: dict[str, Any] = dict(struct.leaves)
    if members.keys() != layout.keys():
        _refuse_names(symbol, members, layout)
    values: list[Any] = []
    pointers = []
    scalars = []
    maps: dict[int, tuple[list[int], Any]] = {}
    form, order = _arranged(tuple(layout), tuple(map(tuple, layout.values())), size_bytes)
    for place, (path, dtype) in enumerate(order):
        value = members[path]
        kind = type(value)
        if kind is Pointer and dtype == "pointer":
            pointers.append((place, value.operand, value.offset_bytes))
            values.append(None)
        elif _MEMBER_TYPES.get(kind) == dtype:
            places, _ = maps.setdefault(id(value), ([], value))
            places.append(place)
            values.append(None)
        elif kind is Scalar and value.dtype == dtype:
            scalars.append((place, value))
            values.append(None)
        else:
            values.append(_constant(symbol, path, dtype, value))
    return StructPacker(form, tuple(values), tuple(pointers), tuple(scalars), tuple(maps.values()))


def _constant(symbol: str, path: str, dtype: str, value: Any) -> Any:
    """A member that is the same in every call, as its code takes it."""
    if value is None and dtype in _NULLS:
        return _NULLS[dtype]
    number = plain(value)
    # Testing for an abstract type is slow.
    if dtype in _RANGES and (type(number) is int or isinstance(number, Integral)):
        least, most = _RANGES[dtype]
        if not least <= value <= most:
            raise LaunchError(f"{symbol}: {path} has the type {dtype}, which cannot hold {value:,}")
        return value
    if dtype in FLOATS and isinstance(number, Real):
        return applied(partial(_float_bytes, dtype), value)
    raise LaunchError(f"{symbol}: {path} has the type {dtype}, and is given {value!r}")


def _float_bytes(dtype: str, value: float) -> bytes:
    return bytes(encoded_number(float(value), dtype).tobytes())


@cache
def _arranged(
    paths: tuple[str, ...], members: tuple[Member, ...], size_bytes: int
) -> tuple[binary.Struct, list[tuple[str, str]]]:
    """What packs the members, with zeros between them, and the paths and types in its order."""
    form = "<"
    order = []
    for (offset, dtype), path in sorted(zip(members, paths, strict=True)):
        form += f"{offset - binary.calcsize(form)}x{_CODES[dtype]}"
        order.append((path, dtype))
    return binary.Struct(f"{form}{size_bytes - binary.calcsize(form)}x"), order


def _refuse_names(symbol: str, given: Mapping[str, Leaf], layout: Mapping[str, Member]) -> None:
    for path in given:
        if path not in layout:
            raise LaunchError(
                f"{symbol} has no member {path!r}; {nearest(path, layout)}it has {', '.join(layout)}"
            )
    missing = [path for path in layout if path not in given]
    raise LaunchError(f"{symbol}'s launch does not give {', '.join(missing)}")
