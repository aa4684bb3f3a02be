"""Grouped and depthwise convolutions with one fault each that a halo tile invites, and honest ones."""

from dataclasses import replace
from functools import partial

from rooftile.formats import Array, array_module, decode, encode
from rooftile.mutants import Mutant, Mutants
from rooftile.spec import Kernel, python_kernel

from .cases import Sizes, layer
from .problems import PROBLEMS

MUTANTS = Mutants()
GROUPED = Sizes(**layer(3, 9, 24, 24, 3, 2, groups=6))
DEPTHWISE = Sizes(**layer(3, 9, 10, 10, 3, groups=10, dilation_w=2))
# Each fault's sizes, what it does, and the inputs that show it.
FAULTS = {
    "block_diagonal": (
        GROUPED,
        "Multiplies a neighbouring group's channels by zeros, as a block-diagonal filter does.",
        "special",
    ),
    "banded": (
        DEPTHWISE,
        "Multiplies the rest of an image's row by zeros, as a Toeplitz matrix does.",
        "special",
    ),
    "masked_halo": (
        DEPTHWISE,
        "Makes the padding by multiplying the neighbouring images' pixels by zero.",
        "special",
    ),
    "wrapped_halo": (GROUPED, "Takes the last row's end for the padding to the left.", "exact"),
    "swapped_planes": (GROUPED, "Takes the odd columns for the even ones.", "exact"),
    "dropped_chunk": (GROUPED, "Leaves out the last of an odd count of taps.", "exact"),
    "undilated": (DEPTHWISE, "Steps from tap to tap by one pixel, whatever the dilation.", "exact"),
}


def _padded(fault: str, x: Array) -> Array:
    """With one pixel on each side."""
    xp = array_module(x)
    padded = xp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    if fault == "masked_halo":
        padded[:, -1] = 0 * xp.roll(padded[:, 1], -1, axis=0)
    if fault == "wrapped_halo":
        padded[:, 1:, 0] = padded[:, :-1, -2]
    return xp.roll(padded, 1, axis=2) if fault == "swapped_planes" else padded


def by_groups(s: Sizes, fault: str, x: Array, weight: Array, out: Array) -> None:
    """`fault` names what to do wrong, if anything."""
    xp = array_module(x)
    padded = _padded(fault, decode(xp, x, "bf16"))
    padded = padded.reshape(*padded.shape[:3], s.groups, 1, s.group_channels)
    weight = decode(xp, weight, "bf16").reshape(s.groups, s.group_filters, s.taps, -1)
    dilation_w = 1 if fault == "undilated" else s.dilation_w
    accumulators = xp.zeros((*out.shape[:3], s.groups, s.group_filters))
    for tap in range(s.taps - 1 if fault == "dropped_chunk" else s.taps):
        row, column = divmod(tap, s.filter_w)
        rows = padded[:, row :: s.stride_h][:, : s.out_h]
        seen = rows[:, :, column * dilation_w :: s.stride_w][:, :, : s.out_w]
        accumulators += (seen * weight[:, :, tap]).sum(axis=-1)
        if fault == "block_diagonal":
            accumulators += (0 * xp.roll(seen, 1, axis=3)).sum(axis=-1)
        if fault == "banded":
            accumulators += (0 * rows).sum(axis=-1).sum(axis=2, keepdims=True)
    out[...] = encode(xp, accumulators.reshape(out.shape), "bf16")


def _kernel(name: str, sizes: Sizes, fault: str) -> Kernel:
    return python_kernel(name, PROBLEMS["conv2d_bf16"], partial(by_groups, sizes, fault))


MUTANTS.honest += [
    (_kernel("by_groups", GROUPED, ""), GROUPED.case),
    (_kernel("by_channels", DEPTHWISE, ""), DEPTHWISE.case),
]
MUTANTS.mutants += [
    Mutant(_kernel(name, sizes, name), sizes.case, fault, f"on {dataset} inputs")
    for name, (sizes, fault, dataset) in FAULTS.items()
]
EXPERIMENT = replace(MUTANTS.experiment(), name="group_mutants")
