"""The host's half of divisor.cuh."""

from rooftile.spec import Struct


def divisor(value: int) -> Struct:
    """Its multiplier is the reciprocal to 33 bits, rounded up and without the leading one."""
    shift = (value - 1).bit_length()
    excess = (1 << shift) - value
    return Struct(value=value, multiplier=(excess << 32) // value + 1, shift=shift)
