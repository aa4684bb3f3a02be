"""Grouped GEMMs and layers of experts with one plausible fault each, and honest ones."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from rooftile.formats import Array, array_module, decode, encode, round_to, to_host
from rooftile.mutants import Mutant, Mutants
from rooftile.parts.gemm.grouped_problem import groups_of, sized
from rooftile.spec import Case, Problem, python_kernel

from . import experts, problems

MUTANTS = Mutants()
GEMM = problems.GROUPED["gemm_grouped_bf16"]
LAYER = experts.EXPERTS["moe_top2_bf16"]


def grouped(fault: str, a: Array, b: Array, ends: Array, out: Array) -> None:
    xp = array_module(a)
    groups = [*groups_of({"ends": ends})]
    for number, (group, rows) in reversed([*enumerate(groups)]):
        end = -(-rows.stop // 8) * 8 if fault == "rounds_counts_up" else rows.stop
        factors = a[rows.start : end], b[number if fault == "forgets_empty_groups" else group]
        left, right = (decode(xp, each, "bf16") for each in factors)
        out[rows.start : end] = encode(xp, left @ right.T, "bf16")


def layer(
    fault: str, x: Array, logits: Array, capacity: int, out: Array, **matrices: Array
) -> None:
    """It rounds after each operator, as PyTorch does."""
    xp = array_module(x)
    scores = to_host(logits).astype(np.float64)

    def rounded(values: Array) -> Array:
        return round_to(xp, values, "bf16")

    ranked = scores
    if fault == "ties_to_the_last":
        ranked = scores + 1e-9 * np.arange(scores.shape[1])
    if capacity and fault == "capacity_off_by_one":
        capacity += 1
    chosen, weights = experts.routed(ranked, LAYER.top_k, capacity)
    if fault == "softmax_of_all":
        total = np.exp(scores - scores.max(1, keepdims=True)).sum(1, keepdims=True)
        weights = weights / weights[:, :1] / total
    accumulators = xp.zeros(x.shape)
    for expert, (gate_up, down) in enumerate(
        zip(matrices["gate_up"], matrices["down"], strict=True)
    ):
        halves = xp.split(rounded(decode(xp, x, "bf16") @ decode(xp, gate_up, "bf16").T), 2, axis=1)
        gate, up = halves[::-1] if fault == "gate_and_up_swapped" else halves
        inner = rounded(rounded(gate / (1 + xp.exp(-gate))) * up)
        inner = round_to(xp, inner, "e4m3") if fault == "fp8_inner_units" else inner
        share = xp.asarray((weights * (chosen == expert)).sum(axis=1, keepdims=True))
        accumulators += rounded(share) * rounded(inner @ decode(xp, down, "bf16").T)
    out[...] = encode(xp, accumulators, "bf16")


def _add(
    problem: Problem, case: Case, body: Callable[..., None], reason: str, faults: Mapping[str, str]
) -> None:
    """`body` is first given the name of what to do wrong, if anything."""
    MUTANTS.honest.append((python_kernel(body.__name__, problem, partial(body, "")), case))
    for name, fault in faults.items():
        kernel = python_kernel(name, problem, partial(body, name))
        MUTANTS.mutants.append(Mutant(kernel, case, fault, reason))


GROUPED_FAULTS = {
    "rounds_counts_up": "Stores whole tiles, over the next group's first rows.",
    "forgets_empty_groups": "Does not count an empty group when it looks for B.",
}
LAYER_FAULTS = {
    "ties_to_the_last": "Of equal logits, takes the last expert.",
    "capacity_off_by_one": "Lets an expert take one token too many.",
    "softmax_of_all": "Takes the softmax over all the experts.",
    "gate_and_up_swapped": "Applies SiLU to the wrong half.",
    "fp8_inner_units": "Rounds the gated values to FP8.",
}
# Each set of inputs has its own groups, and the first need not show a fault.
_add(GEMM, sized(6, 90, 40, 72), grouped, "cells are wrong", GROUPED_FAULTS)
_add(LAYER, experts.sized(70, 96, 64, 6), layer, "on ties inputs", LAYER_FAULTS)
