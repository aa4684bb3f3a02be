"""Flash attention with one plausible fault each, and honest ones."""

from functools import partial
from typing import Any

import numpy as np

from rooftile.formats import Array, array_module, encode
from rooftile.mutants import Mutant, Mutants
from rooftile.spec import Case, Kernel, python_kernel

from . import faults
from .answer import masked_matmul, with_batch_axis
from .cases import sized
from .faults import Fault, Hooks, rounded
from .forward.problems import Forward
from .problems import PROBLEMS

CAUSAL = PROBLEMS["attention_fwd_bf16_causal"]
CAUSAL_F16 = PROBLEMS["attention_fwd_f16_causal"]
WINDOW = PROBLEMS["attention_fwd_bf16_window"]
DECODE = PROBLEMS["attention_decode_bf16"]
LONG = sized(1, 96, 2100, 4, 2, 64)
FEW_KEYS = sized(1, 40, 9, 2, 2, 64)
CACHE = sized(4, 1, 512, 4, 2, 64)
FULL = PROBLEMS["attention_fwd_bf16"]
DECODE_WITH_LSE = faults.variant(DECODE, {"corner": "none", "gives_lse": True})
FEATURED = {**sized(3, 140, 300, 4, 2, 16), "v_head_size": 24}
FEATURED_CACHE = {**sized(4, 3, 304, 4, 2, 16), "v_head_size": 24}
OF_FEATURES = {
    **faults.OF_FEATURES,
    "sink_in_every_block": Fault("Adds the sink once for each block of keys.", {"has_sinks": True}),
}


def flash(problem: Forward, fault: str, block: int, **arrays: Any) -> None:
    """`fault` names what to do wrong, if anything."""
    xp = array_module(arrays["q"])
    out = arrays["out"].reshape(with_batch_axis(arrays["out"].shape))
    rows = {
        name: arrays[name].reshape(with_batch_axis(arrays[name].shape, rank=3))
        for name in ("lse", "lse_error")
        if name in arrays
    }
    if fault != "unwritten_padding":
        out[...] = 0
        for name, array in rows.items():
            array[...] = -np.inf if name == "lse" else 0
    for sequence in faults.sequences(problem, fault, arrays):
        own_out, largest, total = _online_softmax(sequence, problem.dtype, fault, block)
        out[sequence.batch, sequence.queries] = encode(xp, own_out.swapaxes(0, 1), problem.dtype)
        log_total = xp.log2(total) if fault == "lse_in_bits" else xp.log(total)
        lse = largest + log_total
        lse_error = xp.where(lse == -np.inf, np.float32(0), (largest - lse) + log_total)
        if fault == "no_lse_error":
            lse_error[...] = 0
        for name, array in rows.items():
            own = lse if name == "lse" else lse_error
            array[sequence.batch, :, sequence.queries] = own[..., 0]


def _online_softmax(sequence: Hooks, dtype: str, fault: str, block: int) -> tuple[Array, ...]:
    """In FP32 over blocks of keys. It gives the output, each row's largest logit, and its weights' sum."""
    xp = array_module(sequence.q)
    heads, queries, key_count = sequence.scores.shape
    unit = sequence.unit
    # So that the accumulators cannot overflow. It is a power of two, which rounds nothing.
    shrink = np.float32(1 if fault == "overflowing_sums" else 2.0 ** -key_count.bit_length())

    largest = xp.zeros((heads, queries, 1), "f4") + sequence.sinks
    total = (largest > -np.inf).astype("f4")
    out = xp.zeros((heads, queries, sequence.v.shape[-1]), "f4")
    for first in range(0, key_count, block):
        keys = slice(first, min(first + block, key_count))
        hidden = sequence.hidden[..., keys]
        scores = xp.where(hidden, -np.inf, sequence.scores[..., keys])
        if fault == "dropped_block" and first == 7 * block:
            scores[-1, -16:] = -np.inf

        before = largest
        largest = xp.maximum(largest, scores.max(axis=-1, keepdims=True))
        if fault == "no_maximum":
            largest = xp.zeros_like(largest)
        base = xp.where(largest == -np.inf, np.float32(0), largest)
        correction = xp.exp((before - base) * unit)
        if fault == "fused_subtraction":
            weights = xp.exp((scores.astype("f8") * unit - base * unit).astype("f4"))
        else:
            weights = xp.exp((scores - base) * unit)
        total = total * correction + weights.sum(axis=-1, keepdims=True)
        if fault == "sink_in_every_block" and first:
            total += xp.exp(sequence.sinks - base)

        weights = rounded(weights, "e4m3" if fault == "fp8_weights" else dtype)
        misses_rescale = fault == "missed_rescale" and keys.stop == key_count
        if not misses_rescale:
            out = out * correction
        if fault in ("masks_by_multiplying", "operand_masks_by_multiplying", "reads_past_the_end"):
            hidden = None
        out = out + masked_matmul(xp, weights, hidden, sequence.v[:, keys] * shrink)
        if fault == "narrow_accumulators":
            out = rounded(out, dtype)

    if fault == "v_as_wide_as_q":
        out[..., sequence.q.shape[-1] :] = 0
    divisor = total
    if fault != "divides_by_zero":
        divisor = xp.where(total == 0, np.float32(1), total)
    return out / divisor / shrink, largest * unit, total


def _honest(problem: Forward, block: int) -> Kernel:
    return python_kernel(f"blocks_of_{block}", problem, partial(flash, problem, "", block))


def _mutant(
    name: str,
    fault: str,
    refused_for: str = "on peaked inputs",
    problem: Forward = CAUSAL,
    case: Case = LONG,
) -> Mutant:
    kernel = python_kernel(name, problem, partial(flash, problem, name, 128))
    return Mutant(kernel, case, fault, refused_for)


def _of_features(problem: Forward, case: Case, prefix: str = "") -> list[Mutant]:
    mutants = []
    for name, fault in OF_FEATURES.items():
        featured = faults.variant(problem, fault.fields)
        kernel = python_kernel(prefix + name, featured, partial(flash, featured, name, 128))
        mutants.append(Mutant(kernel, case, fault.text, faults.refused_for(name, "out|lse")))
    return mutants


def _controls(problem: Forward, case: Case) -> list[tuple[Kernel, Case]]:
    return [(_honest(faults.variant(problem, fields), 64), case) for fields in faults.CONTROLS]


MUTANTS = Mutants(
    mutants=[
        _mutant("mask_off_by_one", "Lets a query see one key too many."),
        _mutant("dropped_block", "Leaves out one block of keys for 16 queries of one head."),
        _mutant(
            "missed_rescale",
            "Does not rescale the output before the last block.",
            "on (peaked|rising) inputs",
        ),
        _mutant("wrong_kv_head", "Takes the KV head as a remainder, and not as a quotient."),
        _mutant("fp8_weights", "Rounds the probabilities to FP8."),
        _mutant("narrow_accumulators", "Keeps the output in BF16 between blocks."),
        _mutant("lse_in_bits", "Leaves the log-sum-exp's logarithm in base 2."),
        _mutant(
            "masks_by_multiplying",
            "Multiplies a masked key's V by zero.",
            refused_for="on nan_keys inputs",
        ),
        _mutant(
            "overflowing_sums",
            "Adds up huge values before it divides.",
            refused_for="on huge_values inputs",
        ),
        _mutant("no_maximum", "Subtracts no maximum.", refused_for="on rising inputs"),
        _mutant(
            "fused_subtraction",
            "Subtracts a rounded, scaled maximum in an FMA.",
            refused_for="on huge inputs",
        ),
        _mutant(
            "window_too_wide",
            "Keeps one key too many in the window.",
            refused_for="on (peaked|rising) inputs",
            problem=WINDOW,
        ),
        _mutant(
            "divides_by_zero",
            "Gives NaN for a query that sees no key.",
            refused_for="got nan",
            case=FEW_KEYS,
        ),
        _mutant(
            "reads_past_the_end",
            "Multiplies V past a sequence's end by zero.",
            refused_for="on special inputs",
            problem=DECODE,
            case=CACHE,
        ),
        _mutant(
            "unwritten_padding",
            "Leaves the padding's outputs as they were.",
            refused_for="in out, .* expected 0.0 ",
            problem=PROBLEMS["attention_fwd_bf16_padded"],
            case=FEATURED,
        ),
        *_of_features(FULL, FEATURED),
        *_of_features(DECODE_WITH_LSE, FEATURED_CACHE, prefix="decode_"),
    ],
    honest=[
        (_honest(CAUSAL, block=4096), LONG),
        (_honest(CAUSAL_F16, block=16), LONG),
        (_honest(WINDOW, block=64), LONG),
        (_honest(DECODE, block=32), CACHE),
        *_controls(FULL, FEATURED),
        *_controls(DECODE_WITH_LSE, FEATURED_CACHE),
        (_honest(PROBLEMS["attention_fwd_f16_everything"], block=32), FEATURED),
        (_honest(PROBLEMS["attention_fwd_bf16_packed_everything"], block=32), FEATURED),
        (_honest(PROBLEMS["attention_decode_f16_everything"], 32), {**FEATURED_CACHE, "page": 16}),
    ],
)
