"""Block-scaled GEMMs with one plausible fault each, and an honest one."""

from functools import partial

from rooftile.formats import Array, array_module, decode, encode, round_to
from rooftile.mutants import Mutant, Mutants
from rooftile.spec import python_kernel

from .problems import BLOCK, PLAIN

MUTANTS = Mutants()
CASE = {"m": 40, "n": 264, "k": 1040}
FAULTS = {
    "stale_scales": "Uses the scales of the block of K before.",
    "one_scale_a_tile": "Takes one scale of B for 256 columns.",
    "neighbours_scale": "Gives each row the scale of the row 8 above.",
    "narrow_sums": "Keeps the accumulators in BF16 between blocks.",
}


def by_blocks(fault: str, a: Array, b: Array, scale_a: Array, scale_b: Array, out: Array) -> None:
    xp = array_module(a)
    accumulators = xp.zeros(out.shape, "f4")
    rows = xp.arange(len(a))
    columns = xp.arange(len(b)) // BLOCK
    rows = rows & ~8 if fault == "neighbours_scale" else rows
    columns = columns & ~1 if fault == "one_scale_a_tile" else columns
    for block in range(len(scale_a)):
        left, right = (
            decode(xp, each[:, block * BLOCK : (block + 1) * BLOCK], "e4m3").astype("f4")
            for each in (a, b)
        )
        used = max(0, block - (fault == "stale_scales"))
        accumulators += left @ right.T * (scale_a[used, rows, None] * scale_b[columns, used])
        accumulators = (
            round_to(xp, accumulators, "bf16").astype("f4")
            if fault == "narrow_sums"
            else accumulators
        )
    out[...] = encode(xp, accumulators, "bf16")


MUTANTS.honest.append((python_kernel("by_blocks", PLAIN, partial(by_blocks, "")), CASE))
MUTANTS.mutants += [
    Mutant(
        python_kernel(name, PLAIN, partial(by_blocks, name)),
        CASE,
        fault,
        "on (decades|exact) inputs",
    )
    for name, fault in FAULTS.items()
]
