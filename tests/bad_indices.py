"""Calls whose integer operands, which only the device can see, are made bad after a good call."""

from typing import NamedTuple

import rooftile

HEADS = {"heads": 4, "kv_heads": 2, "head_size": 64}
DECODE = {"batch": 2, "queries": 1, "keys": 64, **HEADS}
PACKED = {"batch": 2, "queries": 128, "keys": 128, **HEADS}
ROTARY = {"batch": 2, "tokens": 3, "keys": 8, **HEADS}


class BadIndex(NamedTuple):
    problem: str
    case: dict
    operand: str
    index: int
    value: int
    message: str

    def inputs(self, xp):
        """Good ones, with every sequence as long as it can be."""
        problem = rooftile.problem(self.problem)
        return dict(problem.inputs(xp, xp.random.default_rng(0), self.case, "random"))

    def spoil(self, inputs):
        inputs[self.operand].reshape(-1)[self.index] = self.value


def _page(value):
    case = {**DECODE, "page": 16}
    return BadIndex("attention_decode_bf16_paged", case, "page_table", 5, value, "names a page")


def _length(value):
    return BadIndex("attention_decode_f16", DECODE, "lengths", 1, value, "a length is negative, or")


def _start(direction, operand, index, value):
    problem = f"attention_{direction}_bf16_packed_causal"
    return BadIndex(problem, PACKED, operand, index, value, f"{operand} must rise from 0")


def _cache_length(value, message):
    return BadIndex("rotary_cache_bf16", ROTARY, "lengths", 1, value, message)


def _target(problem, value):
    return BadIndex(problem, {"rows": 3, "length": 40}, "target", 1, value, "neither a class")


BAD_INDICES = {
    "page -1": _page(-1),
    "page past the last": _page(8),
    "negative length": _length(-1),
    "length past the cache": _length(65),
    "starts from 1": _start("fwd", "q_starts", 0, 1),
    "starts that stop short": _start("fwd", "q_starts", 2, 127),
    "starts that fall": _start("fwd", "k_starts", 1, 2**30),
    "starts that fall, backward": _start("bwd", "q_starts", 1, -(2**30)),
    "token past the cache": _cache_length(9, "more than the cache holds"),
    "token before the cache": _cache_length(2, "must count the new tokens"),
    "target past the classes": _target("cross_entropy_bf16", 40),
    "negative target, backward": _target("cross_entropy_backward_f32", -1),
}
