"""Plans for the kernels that tiles.cuh lays out."""

import math
from pathlib import Path
from typing import NamedTuple

from rooftile.formats import storage
from rooftile.spec import (
    CUDA_TYPES,
    OUTPUT,
    TARGETS,
    WORKSPACE,
    Case,
    Cuda,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Struct,
    Unsupported,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import VECTOR_BYTES

from .problems import Sums

HERE = Path(__file__).parent
SCOPES = ("warp", "block", "grid")


class Shape(NamedTuple):
    """Of a block. `rows` are the vectors that a thread holds."""

    threads: int
    rows: int
    blocks_per_sm: int


# A grid's tiles are the largest: the data that an SM holds must cover the wait for other blocks.
TUNINGS = {
    "shuffle": {"warp": Shape(128, 4, 6), "block": Shape(128, 8, 6), "grid": Shape(128, 16, 6)},
    "mma": {"warp": Shape(256, 2, 3), "block": Shape(256, 4, 3), "grid": Shape(128, 16, 4)},
}
# A reduction holds its rows in registers, and waits only where a segment ends.
REDUCING_GRID = Shape(128, 16, 5)
# 64-bit carries take twice the registers.
WIDE_TUNINGS = {"warp": Shape(128, 4, 6), "block": Shape(128, 8, 4), "grid": Shape(128, 8, 4)}
# `auto` takes a scope only if whole segments fill this much of it.
LEAST_FILL = 0.75


def _carry_dtype(problem: Sums) -> str:
    return "f32" if problem.dtype in ("f16", "bf16") else problem.dtype


def _shapes(problem: Sums, method: str) -> dict[str, Shape]:
    is_wide = storage(_carry_dtype(problem)).itemsize == 8
    shapes = WIDE_TUNINGS if is_wide else TUNINGS[method]
    return {**shapes, "grid": REDUCING_GRID} if problem.reduces else shapes


def _source(problem: Sums, method: str, scope: str, shape: Shape, bytes_ahead: int) -> Cuda:
    defines: dict[str, int | str] = {
        "INPUT": CUDA_TYPES[problem.dtype],
        "OUTPUT": "float" if problem.reduces else CUDA_TYPES[problem.dtype],
        "REDUCE": int(problem.reduces),
        "EXCLUSIVE": int(problem.exclusive),
        "OPERATOR": problem.operator,
        "CARRY": CUDA_TYPES[_carry_dtype(problem)],
        "THREADS": shape.threads,
        "ROWS": shape.rows,
        "BLOCKS_PER_SM": shape.blocks_per_sm,
        "SCOPE": scope.upper(),
    }
    if bytes_ahead and scope == "grid" and not problem.reduces:
        defines["TILES_AHEAD"] = bytes_ahead // (shape.threads * shape.rows * VECTOR_BYTES)
    return Cuda(HERE / f"{method}.cu", defines)


class Tiled:
    """One problem by one method, shuffle or mma, at every scope.

    A block of a grid's scan prefetches the tile that lies `bytes_ahead` past its own.
    """

    def __init__(self, problem: Sums, method: str, bytes_ahead: int = 0) -> None:
        self._carry_bytes = storage(_carry_dtype(problem)).itemsize
        self._vector = VECTOR_BYTES // storage(problem.dtype).itemsize
        self._shapes = _shapes(problem, method)
        # The aligned form takes lengths that are multiples of the group.
        if method == "mma":
            self._group = 16
            forms = ["aligned"]
            opcodes = dict.fromkeys(targets_from("sm_80"), "HMMA.16816.F32")
        else:
            self._group = self._vector
            forms = ["aligned", "ragged"]
            opcodes = dict.fromkeys(TARGETS, "SHFL.UP")
        self._functions: dict[tuple[str, str], Function] = {}
        for scope, shape in self._shapes.items():
            source = _source(problem, method, scope, shape, bytes_ahead)
            for form in forms:
                self._functions[form, scope] = Function(form, source, opcodes)

    def functions(self, *scopes: str) -> tuple[Function, ...]:
        return tuple(
            function for (_, scope), function in self._functions.items() if scope in scopes
        )

    def variants(self, _target: str) -> tuple[Function, ...]:
        return self.functions(*SCOPES)

    def _capacity(self, scope: str) -> int:
        threads = 32 if scope == "warp" else self._shapes[scope].threads
        return threads * self._shapes[scope].rows * self._vector

    def _span(self, scope: str, length: int) -> int:
        """A warp or a block takes whole segments, and starts on a vector."""
        unit = 1 if scope == "grid" else math.lcm(length, self._vector)
        return self._capacity(scope) // unit * unit

    def plan(self, scope: str, case: Case, _: Hardware) -> Plan | Unsupported:
        length = case["length"]
        count = case["segments"] * length
        form = "ragged" if length % self._group else "aligned"
        if (form, scope) not in self._functions:
            return Unsupported(f"the length must be a multiple of {self._group}")
        if length == 0:
            return Unsupported("a segment needs at least one element")
        if count == 0:
            return Plan(())
        span = self._span(scope, length)
        if span == 0:
            return Unsupported(
                f"no run of whole segments fits a {scope}'s {self._capacity(scope)} elements"
            )

        threads = self._shapes[scope].threads
        spans_per_block = threads // 32 if scope == "warp" else 1
        blocks = ceil_div(count, span * spans_per_block)
        params = Struct(
            x=Pointer("x"),
            out=Pointer(OUTPUT),
            states=Pointer(WORKSPACE),
            count=count,
            length=length,
            span=span,
        )
        launch = Launch(self._functions[form, scope], (blocks,), (threads,), (params,))
        # look_back.cuh has a word for its counter and two for each tile.
        word_bytes = 2 * self._carry_bytes
        if scope != "grid":
            # Only a grid's blocks use the workspace, so these need no memset.
            return Plan((launch,), workspace_bytes=word_bytes, zeroed_bytes=0)
        return Plan((launch,), workspace_bytes=word_bytes * (1 + 2 * blocks))

    def _scope_for(self, case: Case) -> str:
        """The narrowest scope that whole segments nearly fill."""
        length = max(1, case["length"])
        for scope in ("warp", "block"):
            if self._span(scope, length) >= LEAST_FILL * self._capacity(scope):
                return scope
        return "grid"

    def plan_auto(self, case: Case, hardware: Hardware) -> Plan | Unsupported:
        return self.plan(self._scope_for(case), case, hardware)

    def plan_long(self, case: Case, hardware: Hardware) -> Plan | Unsupported:
        """As `plan_auto`, for only the cases that it gives to a grid."""
        if self._scope_for(case) != "grid":
            return Unsupported("a warp or a block takes such segments, and waits for no other")
        return self.plan("grid", case, hardware)
