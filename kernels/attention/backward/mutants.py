"""The backward pass with one plausible fault each, and an honest one."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from rooftile.formats import Array, array_module, encode
from rooftile.mutants import Mutant, Mutants
from rooftile.spec import Kernel, python_kernel

from .. import faults
from ..answer import heads_first, masked_matmul, with_batch_axis
from ..cases import sized
from ..faults import Fault, Hooks, rounded
from ..problems import BACKWARD
from .problems import Backward

CASE = sized(1, 200, 330, 4, 2, 64)
CAUSAL = BACKWARD["attention_bwd_bf16_causal"]
WINDOW = BACKWARD["attention_bwd_f16_window"]
FAULTS = {
    "no_row_term": "Leaves the dot product of the output and its gradient out of dS.",
    "one_head_of_a_group": "Does not sum dK and dV over a group's heads.",
    "unmasked_dv": "Leaves the mask out of the product for dV.",
    "unscaled_dk": "Does not multiply dK by the scale.",
    "narrow_dq_sums": "Keeps dQ in BF16 between blocks of keys.",
    "fp8_ds": "Rounds dS to FP8.",
    "masks_gradients_by_multiplying": "Multiplies what the mask hides by zero.",
}
FULL = BACKWARD["attention_bwd_bf16"]
FEATURED = {**sized(3, 140, 300, 4, 2, 16), "v_head_size": 24}
OF_FEATURES = {
    **faults.OF_FEATURES,
    "unwritten_padding": Fault("Leaves the padding's gradients as they were.", {"padded": True}),
    "no_derivative_of_the_cap": Fault("Does not multiply dS by tanh's slope.", {"capped": True}),
    "dsinks_of_one_sequence": Fault("Does not sum dsinks over the batch.", {"has_sinks": True}),
}


def gradients(problem: Backward, fault: str, **arrays: Any) -> None:
    """`fault` names what to do wrong, if anything."""
    xp = array_module(arrays["q"])
    outputs = {
        name: arrays[name].reshape(with_batch_axis(arrays[name].shape))
        for name in ("dq", "dk", "dv")
    }
    if fault != "unwritten_padding":
        for array in outputs.values():
            array[...] = 0
    kv_heads = arrays["k"].shape[-2]
    dsinks = []
    for sequence in faults.sequences(problem, fault, arrays):
        dq, dk, dv, own_dsinks = _of_sequence(sequence, problem.dtype, fault, arrays)
        dsinks.append(own_dsinks)
        outputs["dq"][sequence.batch, sequence.queries] = encode(
            xp, dq.swapaxes(0, 1), problem.dtype
        )
        for name, by_head in (("dk", dk), ("dv", dv)):
            groups = by_head.reshape(kv_heads, len(by_head) // kv_heads, *by_head.shape[1:])
            summed = groups[:, -1] if fault == "one_head_of_a_group" else groups.sum(axis=1)
            outputs[name][sequence.batch, sequence.keys] = encode(
                xp, summed.swapaxes(0, 1), problem.dtype
            )
    if problem.has_sinks:
        arrays["dsinks"][...] = dsinks[-1] if fault == "dsinks_of_one_sequence" else sum(dsinks)


def _of_sequence(
    sequence: Hooks, dtype: str, fault: str, arrays: Mapping[str, Any]
) -> tuple[Array, ...]:
    """dq, dk, dv and dsinks in FP32, for each of q's heads."""
    xp = array_module(sequence.q)
    scale = np.float32(arrays["scale"])
    hidden = sequence.hidden

    def tokens(name: str) -> Array:
        whole = arrays[name].reshape(with_batch_axis(arrays[name].shape))
        return heads_first(xp, whole[sequence.batch, sequence.queries], dtype).astype("f4")

    def rows(name: str) -> Array:
        whole = arrays[name].reshape(with_batch_axis(arrays[name].shape, rank=3))
        return whole[sequence.batch, :, sequence.queries, None]

    grad = tokens("grad")
    lse = xp.where(rows("lse") == -np.inf, np.float32(0), rows("lse"))
    lse_error = np.float32(0)
    if "lse_error" in arrays and fault != "no_lse_error":
        lse_error = rows("lse_error")
    unmasked = xp.exp(sequence.scores * sequence.unit - lse - lse_error)
    p = xp.where(hidden, np.float32(0), unmasked)
    products = tokens("o") * grad
    if fault == "v_as_wide_as_q":
        products = products[..., : sequence.q.shape[-1]]
    row_term = products.sum(axis=-1, keepdims=True)
    dp = grad @ sequence.v.swapaxes(1, 2)
    if fault != "no_row_term":
        dp -= row_term
    if fault != "no_derivative_of_the_cap":
        dp *= sequence.slope
    ds = rounded(p * dp, "e4m3" if fault == "fp8_ds" else dtype)
    if fault in ("masks_gradients_by_multiplying", "operand_masks_by_multiplying"):
        hidden = xp.zeros_like(hidden)
    ds = xp.where(hidden, np.float32(0), ds)

    dq = xp.zeros_like(sequence.q)
    for first in range(0, ds.shape[-1], 8):
        block = slice(first, first + 8)
        dq += masked_matmul(xp, ds[..., block], hidden[..., block], sequence.k[:, block]) * scale
        if fault == "narrow_dq_sums":
            dq = rounded(dq, dtype)
    dk = masked_matmul(xp, ds.swapaxes(1, 2), hidden.swapaxes(1, 2), sequence.q)
    if fault != "unscaled_dk":
        dk *= scale
    weights = rounded(unmasked if fault == "unmasked_dv" else p, dtype)
    dv = masked_matmul(xp, weights.swapaxes(1, 2), hidden.swapaxes(1, 2), grad)
    dsinks = -(xp.exp(sequence.sinks - lse - lse_error) * row_term).sum(axis=(1, 2))
    return dq, dk, dv, dsinks


def _kernel(problem: Backward, fault: str = "") -> Kernel:
    return python_kernel(fault or "gradients", problem, partial(gradients, problem, fault))


def _of_feature(name: str, fault: Fault) -> Mutant:
    problem = faults.variant(FULL, fault.fields)
    kernel = python_kernel(f"backward_{name}", problem, partial(gradients, problem, name))
    return Mutant(kernel, FEATURED, fault.text, faults.refused_for(name, "d[qkv]|dsinks"))


MUTANTS = Mutants(
    mutants=[
        Mutant(_kernel(CAUSAL, name), CASE, fault, refused_for=r"in d[qkv], ")
        for name, fault in FAULTS.items()
    ]
    + [_of_feature(name, fault) for name, fault in OF_FEATURES.items()],
    honest=[
        (_kernel(CAUSAL), CASE),
        (_kernel(WINDOW), CASE),
        *((_kernel(faults.variant(FULL, fields)), FEATURED) for fields in faults.CONTROLS),
        (_kernel(BACKWARD["attention_bwd_f16_everything"]), FEATURED),
        (_kernel(BACKWARD["attention_bwd_bf16_packed_everything"]), FEATURED),
    ],
)
