"""The mask and the score hook in FP32, as a kernel has them, with the faults that mutants of any pass share."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rooftile.formats import FLOATS, Array, array_module, decode, round_to

from .answer import heads_first
from .forward.problems import Forward
from .logits import Band, length_of
from .masks import BLOCK

# By name, the field that each is a fault of, and what it does.
OF_FEATURES = {
    "no_left_padding": ("padded", "Takes every sequence's keys to start at 0."),
    "corner_of_the_arrays": ("padded", "Takes the diagonal from the arrays, and not the ranges."),
    "looks_too_far": ("looks_ahead", "Sees one key too many past the diagonal."),
    "window_moves_ahead": ("looks_ahead", "Counts the window from the last key that is seen."),
    "mask_of_head_0": ("mask_type", "Gives every head the first one's mask."),
    "mask_from_the_start": ("mask_type", "Indexes the mask from a sequence's first key."),
    "block_by_its_corner": ("mask_type", "Skips a block of the mask whose first pair is hidden."),
    "minimum_hides": ("mask_type", "Takes the type's minimum in a bias for -inf."),
    "scaled_bias": ("mask_type", "Adds the bias before it scales."),
    "slopes_of_batch_0": ("sloped", "Gives every sequence the first one's slopes."),
    "signed_distance": ("sloped", "Rewards the distance to a key past the diagonal."),
    "no_cap": ("capped", "Leaves the soft cap out."),
    "capped_bias": ("capped", "Caps the scores after it adds the bias."),
    "scaled_sinks": ("has_sinks", "Multiplies the sinks by the scale."),
}


class Hooks(NamedTuple):
    """One sequence in FP32, with heads first. The logits are `scores` times `unit`, and hide nothing yet.

    k and v have a head for each of q's. `slope` is the logits' derivative by the scaled scores.
    """

    batch: int
    queries: slice
    keys: slice
    q: Array
    k: Array
    v: Array
    scores: Array
    unit: Array
    slope: Array
    hidden: Array
    sinks: Array


def rounded(values: Array, dtype: str) -> Array:
    """To the type's numbers, held in FP32."""
    return round_to(array_module(values), values, dtype).astype("f4")


def sequences(problem: Forward, fault: str, arrays: Mapping[str, Any]) -> Iterator[Hooks]:
    """`fault` names what to do wrong, if anything."""
    xp = array_module(arrays["q"])
    scale = np.float32(arrays["scale"])
    for number, (batch, queries, keys) in enumerate(problem.spans(arrays)):
        if fault == "no_left_padding":
            keys = slice(0, keys.stop)
        stored = {name: problem.tokens(arrays, name, batch) for name in "qkv"}
        lengths = (length_of(queries), length_of(keys))
        if fault == "corner_of_the_arrays":
            lengths = (len(stored["q"]) - queries.start, len(stored["k"]) - keys.start)
        band = _band(problem, fault, *lengths, arrays)
        if fault == "reads_past_the_end":
            keys = slice(keys.start, len(stored["k"]))
        q, k, v = (
            heads_first(xp, stored[name][span], problem.dtype).astype("f4")
            for name, span in (("q", queries), ("k", keys), ("v", keys))
        )
        heads = xp.arange(len(q))
        kv_head_of = heads % len(k) if fault == "wrong_kv_head" else heads // (len(q) // len(k))
        k = k[kv_head_of]
        v = v[kv_head_of]

        scores = q @ k.swapaxes(1, 2)
        hidden = xp.zeros(scores.shape, bool)
        hidden |= band.hides(xp, slice(0, q.shape[1]), slice(0, k.shape[1]))
        bias = xp.zeros_like(scores)
        if problem.mask_type:
            bias = _mask_as_bias(problem, fault, arrays, batch, queries, keys)
            hidden |= bias == -np.inf
        if problem.sloped:
            bias = bias + _alibi(problem, fault, arrays["slopes"], number, lengths)

        sinks = xp.full((len(q), 1, 1), -np.inf, "f4")
        if problem.has_sinks:
            sinks = arrays["sinks"][:, None, None] * (scale if fault == "scaled_sinks" else 1)
        unit = scale
        slope = np.float32(1)
        if problem.capped or problem.has_bias or problem.sloped or problem.has_sinks:
            scores, slope = _hooked(fault, scores * scale, bias, arrays.get("cap"))
            unit = np.float32(1)
        yield Hooks(batch, queries, keys, q, k, v, scores, unit, slope, hidden, sinks)


def _band(problem: Forward, fault: str, queries: int, keys: int, arrays: Mapping[str, Any]) -> Band:
    band = problem.band(queries, keys, arrays)
    if fault in ("mask_off_by_one", "looks_too_far"):
        return Band(band.edge + 1, band.width + 1)
    if fault == "window_too_wide":
        return Band(band.edge, band.width + 1)
    if fault == "window_moves_ahead":
        return Band(band.edge, arrays["window"])
    return band


def _mask_as_bias(
    problem: Forward, fault: str, arrays: Mapping[str, Any], batch: int, queries: slice, keys: slice
) -> Array:
    xp = array_module(arrays["q"])
    assert problem.mask_type
    stored = arrays["mask"][batch % len(arrays["mask"])]
    if problem.has_bias:
        bias = decode(xp, stored, problem.mask_type).astype("f4")
    else:
        bias = xp.where(stored != 0, 0, -np.inf).astype("f4")
    if fault == "mask_of_head_0":
        bias = bias[:1]
    if fault == "mask_from_the_start":
        keys = slice(0, length_of(keys))
    if fault == "minimum_hides":
        bias[bias == -FLOATS[problem.mask_type].largest] = -np.inf
    if fault == "scaled_bias":
        bias *= np.float32(arrays["scale"])
    if fault == "block_by_its_corner":
        rows, columns = (xp.arange(size) // BLOCK * BLOCK for size in bias.shape[1:])
        bias[bias[:, rows][:, :, columns] == -np.inf] = -np.inf
    bias = bias if bias.shape[1] == 1 else bias[:, queries]
    return bias if bias.shape[2] == 1 else bias[:, :, keys]


def _alibi(
    problem: Forward, fault: str, slopes: Array, number: int, lengths: tuple[int, int]
) -> Array:
    xp = array_module(slopes)
    queries, keys = lengths
    diagonal = 0 if problem.corner == "top_left" else keys - queries
    distance = (xp.arange(queries)[:, None] + diagonal - xp.arange(keys)).astype("f4")
    if fault != "signed_distance":
        distance = xp.abs(distance)
    row = 0 if fault == "slopes_of_batch_0" else number % len(slopes)
    return -slopes[row][:, None, None] * distance


def _hooked(fault: str, scaled: Array, bias: Array, cap: float | None) -> tuple[Array, Array]:
    """The logits, and their derivative."""
    xp = array_module(scaled)
    if cap is None or fault == "no_cap":
        return scaled + bias, np.float32(1)
    if fault == "capped_bias":
        scaled = scaled + bias
        bias = np.float32(0)
    # FP16's rounding is as coarse as tanh.approx may be.
    tanh = rounded(xp.tanh(scaled / np.float32(cap)), "bf16" if fault == "coarse_tanh" else "f16")
    return np.float32(cap) * tanh + bias, 1 - tanh * tanh
