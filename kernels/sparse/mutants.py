"""Sparse GEMMs with one plausible fault each, and an honest one."""

from functools import partial

from rooftile.formats import Array, array_module, decode, encode
from rooftile.mutants import Mutant, Mutants
from rooftile.spec import python_kernel

from .problems import GEMMS

MUTANTS = Mutants()
PROBLEM = GEMMS["f16"]
CASE = {"m": 128, "n": 40, "k": 256}
FAULTS = {
    "fixed_pattern": "Takes the first two of each four to be the kept ones.",
    "halves_swapped": "Gives a row the metadata of the row 8 away.",
    "one_selector": "Uses the first step's metadata in the second too.",
    "positions_swapped": "Pairs the first kept value with the second position.",
}


def unpacking(fault: str, a: Array, b: Array, out: Array) -> None:
    """For one band of tiles."""
    xp = array_module(a)
    k = b.shape[1]
    row = xp.arange(128)[:, None]
    kept = xp.arange(k // 2)
    values = xp.ascontiguousarray(a[0, :, :64]).view("f2")[
        kept // 32, row % 64, row // 64 * 32 + kept % 32
    ]
    words = xp.ascontiguousarray(a[0, :, 64:]).view("u4").reshape(-1, 256)
    lane = row % 8 * 4 + kept // 8 % (2 if fault == "one_selector" else 4)
    half = row // 8 + 1 if fault == "halves_swapped" else row // 8
    place = kept ^ 1 if fault == "positions_swapped" else kept
    shift = 16 * (half % 2) + 2 * (place % 8)
    position = words[kept // 32, row // 16 * 32 + lane] >> shift & 3
    if fault == "fixed_pattern":
        position = xp.broadcast_to(kept % 2, position.shape)
    dense = xp.zeros((128, k), "f4")
    dense[row, kept // 2 * 4 + position] = values
    out[...] = encode(xp, dense @ decode(xp, b, "f16").astype("f4").T, "f16")


MUTANTS.honest.append((python_kernel("unpacking", PROBLEM, partial(unpacking, "")), CASE))
MUTANTS.mutants += [
    Mutant(python_kernel(name, PROBLEM, partial(unpacking, name)), CASE, fault, "on exact inputs")
    for name, fault in FAULTS.items()
]
