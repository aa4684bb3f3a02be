"""Number formats, with conversions and random values that work alike on NumPy and CuPy arrays.

`xp` is the array module. Formats that the array modules lack are stored as their bits, in
unsigned integers.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from rooftile.errors import RooftileError

# NumPy or CuPy, and their arrays: the two share an interface but no type.
ArrayModule = Any
Array = Any
# CuPy's generator has the methods of NumPy's that we call.
Rng: TypeAlias = "np.random.Generator"

# Elements at a time, so that a float64 temporary takes 256 MiB.
CHUNK = 1 << 25


@dataclass(frozen=True)
class FloatFormat:
    """`min_exponent` is that of the least normal number."""

    storage: str
    fraction_bits: int
    min_exponent: int
    largest: float


FLOATS = {
    "f16": FloatFormat("float16", 10, -14, 65504.0),
    "bf16": FloatFormat("uint16", 7, -126, (2 - 2**-7) * 2.0**127),
    "tf32": FloatFormat("float32", 10, -126, (2 - 2**-10) * 2.0**127),
    "f32": FloatFormat("float32", 23, -126, (2 - 2**-23) * 2.0**127),
    "f64": FloatFormat("float64", 52, -1022, float(np.finfo(np.float64).max)),
    "e4m3": FloatFormat("uint8", 3, -6, 448.0),
    "e5m2": FloatFormat("uint8", 2, -14, 57344.0),
}
# The formats that are stored as bits, with the names that ml_dtypes and PyTorch give them.
_STORED_AS_BITS = {"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}
INTEGERS = {
    "s8": "int8",
    "s16": "int16",
    "s32": "int32",
    "s64": "int64",
    "u8": "uint8",
    "u16": "uint16",
    "u32": "uint32",
    "u64": "uint64",
}


@cache
def storage(dtype: str) -> np.dtype[Any]:
    """The NumPy type that holds a format's bits."""
    return np.dtype(FLOATS[dtype].storage if dtype in FLOATS else INTEGERS[dtype])


@cache
def public_name(dtype: str) -> str:
    """What PyTorch and ml_dtypes call the type."""
    return _STORED_AS_BITS.get(dtype) or storage(dtype).name


def as_stored(array: Array, dtype: str) -> Array:
    """A bfloat16 or float8 array of this format as a view of its bits. Any other is returned as is."""
    if dtype in _STORED_AS_BITS and str(getattr(array, "dtype", None)) == _STORED_AS_BITS[dtype]:
        return array.view(storage(dtype))
    return array


def ulp(xp: ArrayModule, values: Array, dtype: str) -> Array:
    """The spacing of `dtype` at each float64 value, continued past its largest number."""
    layout = FLOATS[dtype]
    # Exponents stay in their place among the bits, with their bias of 1023.
    exponent = values.view(xp.int64) & (0x7FF << 52)
    exponent = xp.clip(exponent, (1023 + layout.min_exponent) << 52, (1023 + 1023) << 52)
    return exponent.view(xp.float64) * 2.0**-layout.fraction_bits


def round_to(xp: ArrayModule, values: Array, dtype: str) -> Array:
    """Float64 values rounded once, to nearest even, to those of `dtype`. Overflow is infinite."""
    values = xp.asarray(values, dtype=xp.float64)
    if dtype == "f64":
        return values
    spacing = ulp(xp, values, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = xp.rint(values / spacing) * spacing
        return xp.where(xp.abs(rounded) > FLOATS[dtype].largest, rounded * np.inf, rounded)


def encode(xp: ArrayModule, values: Array, dtype: str) -> Array:
    """Numbers as the array that a kernel reads."""
    values = xp.asarray(values)
    if dtype == "f32" and values.dtype == xp.float64:
        return _narrow(xp, values)
    if dtype in INTEGERS or dtype in ("f16", "f32", "f64"):
        with np.errstate(over="ignore"):
            return values.astype(storage(dtype))
    if dtype == "bf16" and values.dtype == xp.float32:
        # To nearest even, on the bits. That could carry a NaN over into zero.
        bits = values.view(xp.uint32)
        nearest = xp.where(xp.isnan(values), bits | 0x400000, bits + 0x7FFF + ((bits >> 16) & 1))
        return (nearest >> 16).astype(xp.uint16)
    rounded = round_to(xp, values, dtype)
    if dtype == "tf32":
        return _narrow(xp, rounded)
    if dtype == "bf16":
        return (_narrow(xp, rounded).view(xp.uint32) >> 16).astype(xp.uint16)
    if dtype == "e5m2":
        return (rounded.astype(xp.float16).view(xp.uint16) >> 8).astype(xp.uint8)
    # E4M3 is FP16 with the exponent's bias lowered by 8, and with NaN in place of infinity.
    half = (rounded / 256).astype(xp.float16).view(xp.uint16)
    bits = ((half >> 8) & 0x80) | ((half >> 7) & 0x7F)
    return xp.where(xp.isfinite(rounded), bits, 0x7F).astype(xp.uint8)


def decode(xp: ArrayModule, stored: Array, dtype: str) -> Array:
    """A kernel's array as float64. BF16 and FP8 may come as their bits, or in their own types."""
    stored = as_stored(stored, dtype)
    _check_holds_bits(stored, dtype)
    if dtype == "bf16":
        return _widen(xp, stored.astype(xp.uint32) << 16)
    if dtype in ("f32", "tf32"):
        return _widen(xp, stored.view(xp.uint32))
    if dtype == "e5m2":
        stored = (stored.astype(xp.uint16) << 8).view(xp.float16)
    elif dtype == "e4m3":
        bits = stored.astype(xp.uint16)
        half = (((bits & 0x80) << 8) | ((bits & 0x7F) << 7)).view(xp.float16)
        stored = xp.where((bits & 0x7F) == 0x7F, np.nan, half.astype(xp.float64) * 256)
    with np.errstate(invalid="ignore"):
        return stored.astype(xp.float64)


def _check_holds_bits(stored: Array, dtype: str) -> None:
    """Formats that are decoded from their bits would turn an array of another type into garbage."""
    if dtype in _STORED_AS_BITS:
        fits = bool(np.issubdtype(stored.dtype, np.integer))
    elif dtype in ("f32", "tf32"):
        fits = stored.itemsize == 4
    else:
        fits = True
    if not fits:
        raise RooftileError(f"an array of {stored.dtype} cannot be decoded as {dtype}")


def _widen(xp: ArrayModule, bits: Array) -> Array:
    """FP32 bits as float64. CuPy's own cast flushes subnormals, which would hide their errors."""
    with np.errstate(invalid="ignore"):
        wide = bits.view(xp.float32).astype(xp.float64)
    subnormal = xp.copysign((bits & 0x007FFFFF) * 2.0**-149, wide)
    return xp.where(bits & 0x7F800000, wide, subnormal)


def _narrow(xp: ArrayModule, values: Array) -> Array:
    """Float64 as FP32, keeping the subnormals that CuPy's own cast flushes."""
    with np.errstate(over="ignore"):
        cast = values.astype(xp.float32)
    if xp is np:
        return cast
    size = xp.abs(values)
    bits = cast.view(xp.uint32)
    mantissa = xp.rint(xp.minimum(size, 2.0**-126) * 2.0**149).astype(xp.uint32)
    subnormal = mantissa | (bits & 0x80000000)
    return xp.where(size < 2.0**-126, subnormal, bits).view(xp.float32)


def array_module(array: Array) -> ArrayModule:
    """NumPy or CuPy, whichever the array is of."""
    return sys.modules[type(array).__module__.split(".")[0]]


def to_host(array: Array) -> Array:
    """A NumPy array, from either."""
    return array.get() if hasattr(array, "get") else array


def any_true(mask: Array) -> bool:
    """CuPy's `any` and `all` compile for seconds at each new size. Its `max` comes compiled."""
    return mask.size > 0 and bool(mask.view("u1").max())


def fill_in_chunks(out: Array, make: Callable[[slice], Array]) -> Array:
    """Fills a flat array piece by piece, so that float64 temporaries stay small."""
    for start in range(0, out.size, CHUNK):
        part = slice(start, min(start + CHUNK, out.size))
        out[part] = make(part)
    return out


def random_normal(xp: ArrayModule, rng: Rng, shape: tuple[int, ...], dtype: str) -> Array:
    """Normal values that use the whole mantissa of `dtype`."""
    precision = xp.float64 if dtype == "f64" else xp.float32
    return fill_in_chunks(
        xp.empty(math.prod(shape), storage(dtype)),
        lambda part: encode(xp, rng.standard_normal(part.stop - part.start, precision), dtype),
    ).reshape(shape)


def random_multiples(
    xp: ArrayModule, rng: Rng, shape: tuple[int, ...], dtype: str, step: float, largest: float
) -> Array:
    """Multiples of `step` in [-largest, largest], for inputs whose arithmetic is exact."""
    steps = round(largest / step)

    table = xp.asarray(encode(np, np.arange(-steps, steps + 1) * step, dtype))

    def draw(part: slice) -> Array:
        uniform = rng.random(part.stop - part.start, xp.float32)
        return table[xp.minimum(uniform * table.size, table.size - 1).astype(xp.int32)]

    return fill_in_chunks(xp.empty(math.prod(shape), storage(dtype)), draw).reshape(shape)
