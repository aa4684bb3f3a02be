"""Writes a binary operation as a kernel for one count of axes. A thread makes one vector."""

from collections.abc import Sequence
from typing import NamedTuple

from rooftile import ptx
from rooftile.parts.elementwise.codegen import compute
from rooftile.parts.elementwise.operations import Operation

THREADS = 512


class Form(NamedTuple):
    """`lanes` are a vector's elements, along the last axis. `repeated` names the operand that lacks that axis.

    If `is_wide`, vectors are counted in 64 bits, whose division is slow.
    """

    rank: int
    repeated: str | None
    lanes: int
    is_wide: bool

    @property
    def counter(self) -> ptx.Type:
        return ptx.u64 if self.is_wide else ptx.u32


def _coordinates(k: ptx.Builder, form: Form, vector: ptx.Register) -> list[ptx.Register]:
    """Of a vector of the output, from the first axis to the last."""
    rest = vector.to(form.counter)
    inner_coordinates: list[ptx.Register] = []
    for axis in reversed(range(1, form.rank)):
        outer = rest // k.parameter(f"size{axis}")
        inner_coordinates.insert(0, rest - outer * k.parameter(f"size{axis}"))
        rest = outer
    return [rest, *inner_coordinates]


def _index(
    k: ptx.Builder, form: Form, name: str, coordinates: Sequence[ptx.Register]
) -> ptx.Register:
    """Where those coordinates lie in an operand: in vectors, or in elements if it is repeated."""
    *outer, last = coordinates
    index = k.constant(form.counter, 0) if name == form.repeated else last
    for axis, coordinate in enumerate(outer):
        index = k.fma(coordinate, k.parameter(f"{name}_stride{axis}"), index)
    return index


def write_module(operation: Operation, of: ptx.Type, form: Form, target: str) -> str:
    """The sizes are the output's but for the first, with the last in vectors.

    Each operand has a stride for every axis but the last, which is 0 where it broadcasts.
    """
    parameters = {"a": ptx.u64, "b": ptx.u64, "out": ptx.u64, "vectors": form.counter}
    for axis in range(1, form.rank):
        parameters[f"size{axis}"] = form.counter
    for name in ("a", "b"):
        for axis in range(form.rank - 1):
            parameters[f"{name}_stride{axis}"] = form.counter
    k = ptx.Builder("broadcast", target, parameters, THREADS)
    element_bytes = of.bits // 8
    vector_bytes = form.lanes * element_bytes
    word = ptx.TYPES[f"{of}x2"] if of.is_half and form.lanes > 1 else of
    words = form.lanes * of.bits // word.bits

    def load(name: str, coordinates: Sequence[ptx.Register]) -> Sequence[ptx.Register]:
        index = _index(k, form, name, coordinates)
        if name != form.repeated:
            return k.load_vector(word, words, k.parameter(name) + index.to(ptx.u64) * vector_bytes)
        single = k.load(of, k.parameter(name) + index.to(ptx.u64) * element_bytes)
        repeated = single if word == of else k.pack(single, single)
        return [repeated] * words

    vector = k.global_index()
    with k.when(vector < k.parameter("vectors").to(ptx.u64)):
        coordinates = _coordinates(k, form, vector)
        a_words = load("a", coordinates)
        b_words = load("b", coordinates)
        results = [
            compute(k, operation, word, {"a": a, "b": b})
            for a, b in zip(a_words, b_words, strict=True)
        ]
        k.store(k.parameter("out") + vector * vector_bytes, results)
    return ptx.module(k)
