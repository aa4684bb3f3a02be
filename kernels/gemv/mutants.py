"""Decoding's linear layers with one plausible fault each, and honest ones."""

from collections.abc import Mapping
from functools import partial

from rooftile.formats import Array, array_module
from rooftile.mutants import Mutant, Mutants
from rooftile.parts.gemm.epilogues import activate
from rooftile.spec import Kernel, python_kernel

from .problems import PROBLEMS, Gemv

EVERYTHING = PROBLEMS["gemv_f16_everything"]
GATED = PROBLEMS["gemv_f16_geglu"]
SIZES = (5, 576, 72, 24, 45)
FAULTS = {
    "first_rstd": "Normalises every token by the first one's squares.",
    "no_eps": "Leaves eps out of the norm.",
    "no_offset": "Leaves the offset out of the norm's weight.",
    "narrow_squares": "Squares the input in FP16.",
    "whole_steps": "Counts the zeros that pad the last step among a token's elements.",
    "first_bias": "Gives every matrix the first one's bias.",
    "normed_residual": "Multiplies the residual by the norm's factor too.",
}
GATE_FAULTS = {
    "gates_exchanged": "Puts the second matrix's columns through the activation.",
    "silu_for_gelu": "Applies SiLU in the place of GELU.",
}


def _rstd(fault: str, x: Array, eps: float) -> Array:
    squares = x * x if fault == "narrow_squares" else x.astype("f4") ** 2
    count = -(-x.shape[1] // 512) * 512 if fault == "whole_steps" else x.shape[1]
    mean = squares.astype("f4").sum(axis=1, keepdims=True) / count
    rstd = (mean + (0 if fault == "no_eps" else eps)) ** -0.5
    return rstd[:1] if fault == "first_rstd" else rstd


def layer(problem: Gemv, fault: str, x: Array, out: Array, **operands: Array) -> None:
    xp = array_module(x)
    if problem.normed:
        rstd = _rstd(fault, x, operands["eps"])
        offset = 0 if fault == "no_offset" else operands["offset"]
        x = (x * rstd * (operands["norm_weight"].astype("f4") + offset)).astype("f2")
    parts = [x.astype("f4") @ operands[name].astype("f4").T for name in problem.weights]
    if problem.gate:
        gates, values = parts[::-1] if fault == "gates_exchanged" else parts
        activation = "silu" if fault == "silu_for_gelu" else problem.gate
        out[...] = activate(xp, activation, gates) * values
        return
    for part, name in zip(parts, problem.biases, strict=True):
        part[...] += operands["bias" if fault == "first_bias" else name][: part.shape[1]]
    residual = operands["residual"] * (rstd if fault == "normed_residual" else 1)
    out[...] = xp.concatenate(parts, axis=1) + residual


def _kernel(name: str, problem: Gemv, fault: str = "") -> Kernel:
    return python_kernel(name, problem, partial(layer, problem, fault))


def _mutants(problem: Gemv, faults: Mapping[str, str]) -> list[Mutant]:
    case = problem.sized(*SIZES)
    return [
        Mutant(_kernel(name, problem, name), case, fault, "cells are wrong|square error|biased")
        for name, fault in faults.items()
    ]


MUTANTS = Mutants(
    mutants=[*_mutants(EVERYTHING, FAULTS), *_mutants(GATED, GATE_FAULTS)],
    honest=[
        (_kernel("in_steps", EVERYTHING), EVERYTHING.sized(*SIZES)),
        (_kernel("gated_in_steps", GATED), GATED.sized(*SIZES)),
    ],
)
