"""An operand's declaration, such as 's64[rows] in range(classes)', and the inputs that it allows."""

import re
from dataclasses import dataclass
from typing import Any

from rooftile import datasets, variations
from rooftile.errors import RooftileError, nearest
from rooftile.expressions import evaluate, names_in
from rooftile.formats import FLOATS, INTEGERS, Array, ArrayModule, decode, encode
from rooftile.spec import Case
from rooftile.spec.problem import Shape

# Over a type's whole range most formulas overflow in FP32, so `small` and `large` stand for `range`.
DATASETS = (
    "small",
    "large",
    "special",
    "same_sign",
    "negative",
    "shifted",
    "masked",
    "outliers",
    "random",
)
# Their scales, for a type with FP32's range, which they take past FP16's, and for a narrower one.
_SCALES = {"small": (2.0**-20, 2.0**-10), "large": (2.0**20, 2.0**4)}
_VARIATIONS = {
    "negative": variations.negative,
    "shifted": variations.shifted,
    "masked": variations.masked,
}
_TYPES = [*(dtype for dtype in FLOATS if dtype != "f64"), *INTEGERS]
_OF_MATRICES = ("lower", "upper", "symmetric")
_DOMAINS = ("positive", "probabilities", *_OF_MATRICES)
_DECLARATION = re.compile(r"\s*(\w+)\s*\[([^\[\]]*)\]\s*(?:in\s+range\((.*)\)|(\w+))?\s*")


@dataclass(frozen=True)
class Declared:
    """An array. Its axes, and the two ends of an integer's `limits`, are expressions of a case's sizes.

    A module's parameter has a `spread`, and is normal with that in every dataset.
    """

    dtype: str
    axes: tuple[str, ...]
    domain: str | None = None
    limits: tuple[str, ...] = ()
    spread: float | None = None

    def shape(self, case: Case) -> Shape:
        return tuple(evaluate(axis, case) for axis in self.axes)

    @property
    def sizes(self) -> list[str]:
        return [name for text in (*self.axes, *self.limits) for name in names_in(text)]

    @property
    def lengths(self) -> list[str]:
        """Those of its axes and of its range, none of which a probe may leave empty."""
        if not self.limits:
            return list(self.axes)
        low, high = self.limits
        return [*self.axes, f"({high}) - ({low})"]

    def draw(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> Array:
        shape = self.shape(case)
        if self.limits:
            low, high = (evaluate(limit, case) for limit in self.limits)
            return datasets.integers(xp, rng, shape, self.dtype, low, high)
        if self.spread is not None:
            return datasets.draw(xp, rng, shape, self.dtype, "random", self.spread)
        if self.domain and dataset == "special":
            dataset = "random"
        drawn = self._unconstrained(xp, rng, shape, dataset)
        if not self.domain:
            return drawn
        return encode(xp, self._constrained(xp, decode(xp, drawn, self.dtype)), self.dtype)

    def _unconstrained(self, xp: ArrayModule, rng: Any, shape: Shape, dataset: str) -> Array:
        largest = FLOATS[self.dtype].largest
        if dataset in _VARIATIONS:
            normal = rng.standard_normal(shape, xp.float32)
            values = _VARIATIONS[dataset](normal, rng.random(shape, xp.float32))
            return encode(xp, xp.clip(values, -largest, largest), self.dtype)
        if dataset in _SCALES:
            wide, narrow = _SCALES[dataset]
            scale = narrow if largest < 2.0**127 else wide
            return datasets.draw(xp, rng, shape, self.dtype, "random", scale)
        return datasets.draw(xp, rng, shape, self.dtype, dataset)

    def _constrained(self, xp: ArrayModule, values: Array) -> Array:
        if self.domain in _OF_MATRICES:
            rows, columns = values.shape[-2:]
            below = xp.arange(rows)[:, None] - xp.arange(columns)
            if self.domain == "symmetric":
                return xp.where(below >= 0, values, xp.swapaxes(values, -1, -2))
            return xp.where(below >= 0 if self.domain == "lower" else below <= 0, values, 0.0)
        # The least normal number of FP16, or of a narrower type.
        least = 2.0 ** max(-14, FLOATS[self.dtype].min_exponent)
        values = xp.abs(values) + least
        if self.domain == "positive":
            return values
        layout = FLOATS[self.dtype]
        shares = values / values.sum(axis=-1, keepdims=True)
        return xp.maximum(shares, 2.0 ** (layout.min_exponent - layout.fraction_bits))


def _expressions(text: str) -> tuple[str, ...]:
    # Plain names may also be parted by spaces.
    is_plain = re.fullmatch(r"[\w\s,]*", text)
    parts = text.replace(",", " ").split() if is_plain else text.split(",")
    return tuple(part.strip() for part in parts)


def declared(name: str, text: str, *, is_input: bool) -> Declared:
    match = _DECLARATION.fullmatch(str(text))
    if not match:
        raise RooftileError(f"{name} is {text!r}; write a type and its axes, as in 'bf16[rows, n]'")
    dtype, axes, limits, domain = match.groups()
    if dtype not in _TYPES:
        raise RooftileError(
            f"{name} cannot be {dtype}; choose from {', '.join(_TYPES)}, or write a spec.Problem"
        )
    ends = _expressions(limits or "")
    made = Declared(dtype, _expressions(axes), domain, ("0", *ends) if len(ends) == 1 else ends)
    try:
        _ = made.sizes
    except ValueError as error:
        raise RooftileError(f"{name}: {error}") from None

    if dtype in INTEGERS and is_input and len(made.limits) != 2:
        raise RooftileError(f"{name} needs its range, as in '{dtype}[{axes}] in range(classes)'")
    if limits is not None and dtype not in INTEGERS:
        raise RooftileError(f"{name} has a range, so it must be of an integer type")
    if domain and (domain not in _DOMAINS or dtype in INTEGERS):
        raise RooftileError(
            f"{name} cannot be {domain}; {nearest(domain, _DOMAINS)}floats may be {', '.join(_DOMAINS)}"
        )
    if domain in _OF_MATRICES and len(made.axes) < 2:
        raise RooftileError(f"{name} is {domain}, so it needs two axes")
    if domain == "symmetric" and made.axes[-1] != made.axes[-2]:
        raise RooftileError(f"{name} is symmetric, so its last two axes must be the same")
    if domain == "probabilities" and not made.axes:
        raise RooftileError(f"{name} holds probabilities, so it needs an axis")
    return made
