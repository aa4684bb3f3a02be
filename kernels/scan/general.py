"""Scans with other operators and types, inclusive or exclusive."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import (
    FLOATS,
    Array,
    ArrayModule,
    Rng,
    decode,
    encode,
    random_multiples,
    storage,
)
from rooftile.spec import Answer, Case, Starter

from .operands import scale
from .problems import SCAN_F16, SCAN_F32, Sums, case_of


class Operator(NamedTuple):
    """`prefix` starts its problems' names, and `function` is NumPy's."""

    prefix: str
    function: str


# By their names in operators.cuh.
OPERATORS = {
    "Add": Operator("scan", "add"),
    "Multiply": Operator("scan_product", "multiply"),
    "Min": Operator("scan_min", "minimum"),
    "Max": Operator("scan_max", "maximum"),
}
DTYPES = ("f16", "bf16", "f32", "f64", "s32", "s64")
TIMED = ("scan_bf16", "scan_max_bf16", "scan_exclusive_s32")


def scanned(xp: ArrayModule, function: str, x: Array) -> Array:
    """Along the rows, by doubling steps, since CuPy has no running maximum."""
    x = x.copy()
    step = 1
    while step < x.shape[1]:
        x[:, step:] = getattr(xp, function)(x[:, :-step], x[:, step:])
        step *= 2
    return x


@dataclass(frozen=True)
class Scan(Sums):
    """16-bit floats are carried in FP32, and other types in their own. Integers wrap, and NaN wins.

    An exclusive scan starts each row with the operator's identity.
    """

    def datasets(self, case: Case) -> Sequence[str]:
        if self.ops(case) > 2**31:
            return ("exact",)
        if self.dtype in FLOATS:
            return ("exact", "special", "same_sign", "random")
        return ("exact", "random")

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        shape = datasets.distinct_rows(case["segments"], case["length"]), case["length"]
        if dataset == "exact":
            x = encode(xp, self._exact(xp, rng, shape), self.dtype)
        elif self.operator == "Multiply" and self.dtype in FLOATS:
            x = datasets.to_multiply(xp, rng, shape, self.dtype, dataset, in_runs=True)
        else:
            x = datasets.draw(xp, rng, shape, self.dtype, dataset, scale(dataset, shape[1]))
            if self.operator == "Multiply":
                # Even factors would soon leave only zeros.
                x = x | 1
        return {"x": datasets.repeated(x, case["segments"])}

    def _exact(self, xp: ArrayModule, rng: Rng, shape: tuple[int, int]) -> Array:
        """Small numbers, whose running result keeps changing and is seldom the identity."""
        x = random_multiples(xp, rng, shape, "f64", 1, 31)
        if self.operator == "Add":
            return xp.concatenate([x[:, :1] + 32, x[:, 1:] - x[:, :-1]], axis=1)
        if self.operator in ("Min", "Max"):
            rising = x + xp.floor(xp.linspace(0, 200, shape[1]))
            return rising if self.operator == "Max" else -rising
        if self.dtype not in FLOATS:
            return 2 * x + 1
        products = xp.copysign(2.0 ** (x % 3 - 1), x)
        return xp.concatenate([products[:, :1], products[:, 1:] / products[:, :-1]], axis=1)

    def _identity(self) -> float:
        if self.operator == "Add":
            return 0
        if self.operator == "Multiply":
            return 1
        if self.dtype in FLOATS:
            return math.inf if self.operator == "Min" else -math.inf
        limits = np.iinfo(storage(self.dtype))
        return limits.max if self.operator == "Min" else limits.min

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        x = datasets.block_of(inputs["x"])
        if self.dtype in FLOATS:
            x = decode(xp, x, self.dtype)
        if self.exclusive:
            identities = xp.full((len(x), 1), self._identity(), x.dtype)
            x = xp.concatenate([identities, x[:, :-1]], axis=1)
        with np.errstate(invalid="ignore", over="ignore"):
            exact = scanned(xp, OPERATORS[self.operator].function, x)
            if dataset == "exact" or self.dtype not in FLOATS or self.operator in ("Min", "Max"):
                return Answer(encode(xp, exact, self.dtype))
            if self.operator == "Multiply":
                roundings = accuracy.product_roundings(case["length"])
                return accuracy.rounded(xp, exact, self.dtype, roundings)
            roundings = accuracy.chain_roundings(case["length"])
            size = xp.sqrt(xp.cumsum(x * x, axis=1))
            return accuracy.rounded(xp, exact, self.dtype, roundings, size)

    def probe_cases(self, preset: str) -> Sequence[Case]:
        if preset == "full":
            return super().probe_cases(preset)
        # Short rows, and long ragged ones that look back.
        return [case_of(77, 768), case_of(131, 50257)]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        return self._of_length(4096, 1 << 20) if preset == "full" and self.name in TIMED else ()

    def starter(self) -> Starter | None:  # type: ignore[override]
        return None


def _scan(operator: str, exclusive: bool, dtype: str) -> Scan:
    prefix = OPERATORS[operator].prefix
    name = f"{prefix}_exclusive_{dtype}" if exclusive else f"{prefix}_{dtype}"
    return Scan(name, dtype, "scalar", operator=operator, exclusive=exclusive)


_ALL_SCANS = [
    _scan(operator, exclusive, dtype)
    for operator in OPERATORS
    for exclusive in (False, True)
    for dtype in DTYPES
]
# problems.py has those two, with stricter checks.
SCANS = [scan for scan in _ALL_SCANS if scan.name not in (SCAN_F16.name, SCAN_F32.name)]
