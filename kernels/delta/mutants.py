"""The gated delta rule with one plausible fault each, and honest versions, all made from chunked.py."""

from dataclasses import replace
from functools import partial

from rooftile.formats import Array, ArrayModule, array_module, encode, round_to
from rooftile.mutants import Mutant, Mutants
from rooftile.spec import OUTPUT, Kernel, outputs_of, python_kernel

from .chunked import CHUNK, Chunked, Rounding
from .problems import PROBLEMS, Arrays, Forward, sized
from .recurrence import Tokens, inverse_norm, transposed

FORWARD = PROBLEMS["gated_delta_bf16_packed"]
BACKWARD = PROBLEMS["gated_delta_backward_bf16_packed"]
DECODE = PROBLEMS["gated_delta_decode_bf16"]
CASES = {
    FORWARD: sized(2, 195, 1, 2, 64),
    BACKWARD: sized(1, 70, 1, 2, 64),
    DECODE: sized(2, 2, 2, 4, 64),
}
FAULTS = {
    FORWARD: {
        "state_crosses": "Lets a sequence's final state cross into the next sequence.",
        "masked_by_zero": "Hides the next sequence's tokens by multiplying them by zero.",
        "gate_late": "Decays the state by the gate of the token before.",
        "bf16_state": "Keeps the state in BF16 between chunks.",
        "history_dropped": "Starts each piece one chunk early from zero, and counts on the gate to forget the rest.",
        "divided_decays": "Finds the decay between two tokens as a quotient, which is 0/0 once both underflow.",
        "inverse_by_squaring": "Inverts the triangular matrix as a product of its powers, which repeated keys ruin.",
    },
    BACKWARD: {
        "no_projection": "Scales dK by the norm, and leaves in its part along the key.",
        "no_final_gradient": "Ignores the gradient of the final state.",
        "gate_gradient_early": "Gives each gate the gradient of the next token's.",
        "dbeta_by_division": "Finds dbeta by dividing by beta, which fails where that is zero.",
    },
    DECODE: {
        "interleaved_heads": "Deals the value heads to the key heads in turn, where neighbours should share one.",
        "narrow_decoding_state": "Rounds the state to BF16 before it stores it.",
        "state_not_stored": "Leaves the state as it was.",
        "transposed_state": "Stores the state with its values first.",
    },
}
PIECE = 2 * CHUNK


class _Squaring(Chunked):
    def inverse(self, below_diagonal: Array) -> Array:
        power = self.narrow(-below_diagonal)
        inverse = self.xp.eye(CHUNK) + power
        for _ in range(CHUNK.bit_length() - 2):
            power = self.narrow(power @ power)
            inverse = inverse + self.narrow(inverse) @ power
        return inverse


def _span(tokens: Tokens, first: int, end: int) -> Tokens:
    return Tokens(*(array[..., first:end, :] for array in tokens))


def _in_pieces(xp: ArrayModule, fault: str, arrays: Arrays, rounding: Rounding) -> Arrays:
    """The forward pass of one sequence, for the faults that lie between its chunks or within them."""
    tokens = FORWARD.tokens(xp, arrays)
    method = _Squaring if fault == "inverse_by_squaring" else Chunked
    state = arrays["initial_state"]
    out = xp.empty_like(tokens.v)
    for first in range(0, out.shape[-2], CHUNK):
        if fault == "history_dropped" and first and first % PIECE == 0:
            _, state = method(xp, _span(tokens, first - CHUNK, first), rounding).forward(0 * state)
        chunk = _span(tokens, first, first + CHUNK)
        outputs, state = method(xp, chunk, rounding).forward(state)
        if fault == "bf16_state":
            state = round_to(xp, state, "bf16")
        if fault == "divided_decays":
            decay = round_to(xp, xp.exp(xp.cumsum(chunk.g, axis=-2)), "f32")
            outputs = outputs * decay / decay
        out[..., first : first + CHUNK, :] = outputs
    return {OUTPUT: out, "final_state": state}


def _spoilt_inputs(xp: ArrayModule, fault: str, arrays: Arrays) -> Arrays:
    """What takes the place of some of a sequence's inputs."""
    if fault == "gate_late":
        return {"g": xp.roll(arrays["g"], 1, axis=2)}
    if fault == "interleaved_heads":
        group = arrays["v"].shape[1] // arrays["k"].shape[1]
        return {name: xp.tile(arrays[name], (1, group, 1, 1)) for name in ("q", "k")}
    if fault == "no_final_gradient":
        return {"d_final_state": 0 * arrays["d_final_state"]}
    return {}


def _spoilt_results(xp: ArrayModule, fault: str, arrays: Arrays, results: Arrays) -> Arrays:
    """The same for its results."""
    if fault == "gate_gradient_early":
        return {"dg": xp.roll(results["dg"], -1, axis=2)}
    if fault == "dbeta_by_division":
        return {"dbeta": results["dbeta"] * arrays["beta"] / arrays["beta"]}
    if fault == "no_projection":
        factor = inverse_norm(arrays["k"])
        units = {name: arrays[name] * inverse_norm(arrays[name]) for name in ("q", "k")}
        of_units = replace(BACKWARD, normalised=False).exact(xp, arrays | units)
        return {"dk": of_units["dk"] * factor}
    if fault == "narrow_decoding_state":
        return {"state": round_to(xp, results["state"], "bf16")}
    if fault == "state_not_stored":
        return {"state": arrays["state"]}
    if fault == "transposed_state":
        return {"state": transposed(results["state"])}
    return {}


def rule(problem: Forward, fault: str, **operands: Array) -> None:
    xp = array_module(operands["v"])
    case = CASES[problem]
    operand_type = problem.dtype if problem.rounds_operands else "f32"
    rounding = Rounding(partial(round_to, xp, dtype=operand_type))
    parts: list[Arrays] = []
    for given in problem.batches(xp, operands, case):
        arrays = given | _spoilt_inputs(xp, fault, given)
        if fault == "state_crosses" and parts:
            arrays["initial_state"] = arrays["initial_state"] + parts[-1]["final_state"]
        if fault == "masked_by_zero" and parts:
            parts[-1]["final_state"] = parts[-1]["final_state"] + 0 * arrays["v"].sum()
        if problem is FORWARD:
            results = _in_pieces(xp, fault, arrays, rounding)
        else:
            results = problem.results(xp, arrays, rounding)
        parts.append(results | _spoilt_results(xp, fault, arrays, results))
    tensors = problem.tensors(case)
    for name in outputs_of(tensors):
        values = xp.ascontiguousarray(problem.joined(xp, name, [part[name] for part in parts]))
        operands[name][...] = encode(xp, values, tensors[name].dtype).reshape(tensors[name].shape)


def _kernel(name: str, problem: Forward, fault: str = "") -> Kernel:
    return python_kernel(name, problem, partial(rule, problem, fault))


MUTANTS = Mutants(
    mutants=[
        Mutant(_kernel(name, problem, name), CASES[problem], fault, "cells are wrong")
        for problem, faults in FAULTS.items()
        for name, fault in faults.items()
    ],
    honest=[
        (_kernel(name, problem), CASES[problem])
        for name, problem in (
            ("in_chunks", FORWARD),
            ("gradients_in_chunks", BACKWARD),
            ("decoding_in_fp32", DECODE),
        )
    ],
)
