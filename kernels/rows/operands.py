"""The inputs of the operations on rows, as float64 or as integers."""

from typing import Any

import numpy as np

from rooftile import datasets
from rooftile.formats import FLOATS, Array, ArrayModule, round_to

from .operations import Operation, layernorm, log_softmax, rmsnorm

LOGITS = ("masked", "limits", "special", "outliers", "random")
NORMS = ("shifted", "constant", "scaled", "nan", "outliers", "random")
EPS = 2.0**-12
IGNORE_INDEX = -100
SMOOTHING = 0.125


def datasets_of(operation: Operation) -> tuple[str, ...]:
    if "residual" in operation.operands:
        # Under that name the harness would also change single elements, whose sums would not be exact.
        return tuple("spikes" if name == "outliers" else name for name in NORMS)
    return LOGITS if operation.source == "softmax" else NORMS


def _logits(xp: ArrayModule, rng: Any, shape: tuple[int, int], dtype: str, dataset: str) -> Array:
    rows, length = shape
    x = datasets.numbers(xp, rng, shape, dtype, dataset if dataset in datasets.USUAL else "random")
    if dataset == "masked":
        # As under a causal mask, from either end. The last row has nothing left.
        visible = xp.asarray(datasets.host_generator(rng).integers(1, length + 1, (rows, 1)))
        x = xp.where(xp.arange(length) < visible, 4 * x, -np.inf)
        x[1::2] = x[1::2, ::-1].copy()
        if rows > 2:
            x[-1] = -np.inf
    if dataset == "limits":
        # Rows at both ends of the type's range, and rows that are only past the exponential's.
        largest = FLOATS[dtype].largest
        x = x * 8 + xp.asarray(np.resize([largest, -largest, 200, -200], (rows, 1)))
        x = round_to(xp, x.clip(-largest, largest), dtype)
    return x


def operands(
    xp: ArrayModule,
    rng: Any,
    operation: Operation,
    shape: tuple[int, int],
    dtype: str,
    dataset: str,
) -> dict[str, Any]:
    host = datasets.host_generator(rng)
    names = operation.operands
    rows, length = shape
    dataset = "outliers" if dataset == "spikes" else dataset
    made: dict[str, Any] = {"eps": EPS, "ignore_index": IGNORE_INDEX, "smoothing": SMOOTHING}
    random_shapes = {"grad": shape, "weight": (length,), "bias": (length,), "grad_loss": (rows,)}
    for name, its_shape in random_shapes.items():
        if name in names:
            made[name] = datasets.numbers(xp, rng, its_shape, dtype, "random")
    if operation.source == "softmax":
        x = _logits(xp, rng, shape, dtype, dataset)
    else:
        x = datasets.to_normalise(xp, rng, shape, dtype, dataset, rng.standard_normal((rows, 1)))
    x = round_to(xp, x, dtype)
    made["x"] = x
    if "y" in names:
        logarithms = log_softmax(xp, x)["out"].exact
        made["y"] = logarithms if operation.name.startswith("log") else xp.exp(logarithms)
    if "target" in names:
        target = host.integers(length, size=rows)
        # The last column, an ignored row, and among the special inputs one that is out of range.
        target[::5] = length - 1
        target[3::7] = IGNORE_INDEX
        target[4::11] = 0
        made["target"] = xp.asarray(target)
    if "residual" in names:
        # Between half of x and all of it, so that the rest is exact.
        made["residual"] = round_to(xp, x * (1 + rng.random(shape)) / 2, dtype)
        made["x"] = x - made["residual"]
    if "rstd" in names:
        if "mean" in names:
            forward = layernorm(xp, x, weight=1, bias=0, eps=EPS)
            made["mean"] = forward["mean"].exact[:, 0]
        else:
            forward = rmsnorm(xp, x, weight=1, eps=EPS)
        made["rstd"] = forward["rstd"].exact[:, 0]
    return {name: made[name] for name in names}
