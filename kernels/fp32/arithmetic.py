"""The arithmetic of gemm_pieces.cu on whole arrays, with its choices open to change.

The mutants change one each. With `rooftile.numerics` as its adder it gives the kernel's very bits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from rooftile import numerics
from rooftile.formats import Array, array_module, decode, encode, round_to, ulp

# The K of one wgmma.
STEP = 16
# As (piece of A, piece of B), in the kernel's order.
SIX_PRODUCTS = ((0, 2), (1, 1), (2, 0), (0, 1), (1, 0), (0, 0))
# It adds the products of M x STEP and N x STEP pieces to M x N sums.
Adder = Callable[[Array, Array, Array], Array]


def truncating_adder(a: Array, b: Array, sums: Array) -> Array:
    """Like the tensor cores', but that it aligns nothing. It is quick, and takes CuPy's arrays."""
    xp = array_module(a)
    exact = sums + a @ b.T
    unit = ulp(xp, exact, "f32")
    return round_to(xp, xp.trunc(exact / unit) * unit, "f32")


def hopper_adder(a: Array, b: Array, sums: Array) -> Array:
    dot = partial(numerics.dot, arch="sm_90", dtype="bf16", instruction="wgmma")
    return dot(a[:, None], b[None], sums).astype(np.float64)


@dataclass(frozen=True)
class Scheme:
    """`chain` is the K that the tensor cores sum by themselves, or None for all of it.

    They keep so many sums `apart`. With more than one, the others share the last product's steps.
    """

    products: tuple[tuple[int, int], ...] = SIX_PRODUCTS
    chain: int | None = 64
    apart: int = 1
    scale: float = 2.0**23
    mends_in_fp64: bool = True
    adder: Adder = truncating_adder

    def pieces(self, values: Array) -> list[Array]:
        xp = array_module(values)
        rest = round_to(xp, values * self.scale, "f32")
        pieces = []
        for _ in range(3):
            pieces.append(round_to(xp, rest, "bf16"))
            rest = rest - pieces[-1]
        return pieces

    def multiply(self, a: Array, b: Array) -> Array:
        """M x K by N x K, in FP32."""
        xp = array_module(a)
        # CuPy's own casts would flush the subnormals.
        a = decode(xp, a, "f32")
        b = decode(xp, b, "f32")
        with np.errstate(all="ignore"):
            sums = self._scaled_sums(self.pieces(a), self.pieces(b))
            results = sums / self.scale**2
            if self.mends_in_fp64:
                results = xp.where(xp.isfinite(sums), results, a @ b.T)
            return encode(xp, results, "f32")

    def _scaled_sums(self, a: list[Array], b: list[Array]) -> Array:
        xp = array_module(a[0])
        m, k = a[0].shape
        sums = xp.zeros((m, len(b[0])))
        chain = self.chain or k
        for start in range(0, k, chain):
            fresh = [xp.zeros_like(sums)] * self.apart
            for of_a, of_b in self.products:
                is_apart = self.apart > 1 and (of_a, of_b) == self.products[-1]
                for first in range(start, min(start + chain, k), STEP):
                    step = slice(first, first + STEP)
                    share = (first - start) * (self.apart - 1) // chain
                    at = 1 + share if is_apart else 0
                    fresh[at] = self.adder(a[of_a][:, step], b[of_b][:, step], fresh[at])
            term, *others = fresh
            for other in others:
                term = round_to(xp, term + other, "f32")
            sums = round_to(xp, sums + term, "f32")
        return sums
