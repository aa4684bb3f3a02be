"""The mask and the score hook in FP32, as a kernel has them, with the faults that mutants of any pass share."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rooftile.formats import FLOATS, Array, array_module, decode, round_to

from .answer import heads_first
from .forward.problems import Forward
from .logits import Band, length_of
from .masks import BLOCK

AnyProblem = TypeVar("AnyProblem", bound=Forward)
# The fields of the honest kernels. Between them they have every feature that a mutant has.
CONTROLS: list[dict[str, Any]] = [
    {"corner": "bottom_right", "padded": True, "mask_type": "u8", "has_sinks": True},
    {"mask_type": "bf16"},
    {"corner": "top_left", "windowed": True, "looks_ahead": True, "sloped": True, "capped": True},
]


class Fault(NamedTuple):
    """What it does wrong, and the fields of the problem that it is tried on."""

    text: str
    fields: Mapping[str, Any]


OF_FEATURES = {
    "no_left_padding": Fault("Takes every sequence's keys to start at 0.", {"padded": True}),
    "corner_of_the_arrays": Fault(
        "Takes the diagonal from the arrays' ends, and not from the sequence's.",
        {"padded": True, "corner": "bottom_right"},
    ),
    "looks_too_far": Fault(
        "Sees one key too many past the diagonal.", {"looks_ahead": True, "corner": "top_left"}
    ),
    "window_moves_ahead": Fault(
        "Counts the window from the last key that is seen.",
        {"looks_ahead": True, "windowed": True, "corner": "bottom_right"},
    ),
    "mask_of_head_0": Fault("Gives every head the first one's mask.", {"mask_type": "u8"}),
    "mask_from_the_start": Fault(
        "Indexes the mask from a sequence's first key.", {"mask_type": "u8", "padded": True}
    ),
    "block_by_its_corner": Fault(
        "Skips a block of the mask whose first pair is hidden.", {"mask_type": "u8"}
    ),
    "operand_masks_by_multiplying": Fault(
        "Multiplies what a boolean mask hides by zero.", {"mask_type": "u8"}
    ),
    "minimum_hides": Fault("Takes the type's minimum in a bias for -inf.", {"mask_type": "bf16"}),
    "scaled_bias": Fault("Adds the bias before it scales.", {"mask_type": "bf16"}),
    "no_lse_error": Fault("Takes lse_error to be zero.", {"mask_type": "bf16"}),
    "slopes_of_batch_0": Fault("Gives every sequence the first one's slopes.", {"sloped": True}),
    "signed_distance": Fault("Rewards the distance to a key past the diagonal.", {"sloped": True}),
    "no_cap": Fault("Leaves the soft cap out.", {"capped": True}),
    "coarse_tanh": Fault("Rounds the soft cap's tanh to BF16.", {"capped": True}),
    "capped_bias": Fault(
        "Caps the scores after it adds the bias.", {"capped": True, "mask_type": "f32"}
    ),
    "scaled_sinks": Fault("Multiplies the sinks by the scale.", {"has_sinks": True}),
    "v_as_wide_as_q": Fault("Uses only as much of V's head as Q's has.", {}),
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


def variant(problem: AnyProblem, fields: Mapping[str, Any]) -> AnyProblem:
    """With a name of its own, since the harness tells problems apart by theirs."""
    parts = [name if value is True else f"{name}_{value}" for name, value in fields.items()]
    return replace(problem.with_fields(fields), name="_".join([problem.name, *parts]))


def refused_for(fault: str, outputs: str) -> str:
    """The pattern of the reason. Only NaN shows a product with zero."""
    dataset = r"nan_\w+" if fault == "operand_masks_by_multiplying" else r"\w+"
    return rf"on {dataset} inputs.*in ({outputs})"


def sequences(problem: Forward, fault: str, arrays: Mapping[str, Any]) -> Iterator[Hooks]:
    """`fault` names what to do wrong, if anything."""
    xp = array_module(arrays["q"])
    scale = np.float32(arrays["scale"])
    for number, (batch, queries, real_keys) in enumerate(problem.spans(arrays)):
        keys = slice(0, real_keys.stop) if fault == "no_left_padding" else real_keys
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
