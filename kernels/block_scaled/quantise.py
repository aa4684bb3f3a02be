"""Quantising BF16 to the block-scaled form: the problems, and their plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rooftile import datasets
from rooftile.formats import FLOATS, Array, ArrayModule, Rng, decode, encode, round_to
from rooftile.spec import (
    OUTPUT,
    Answer,
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Problem,
    Struct,
    Tensor,
    Unsupported,
    ceil_div,
    targets_from,
)
from rooftile.spec.problem import Shape
from rooftile.spec.variants import variant
from rooftile.spec.views import is_far, spread_out, view_sizes, viewed

from .problems import BLOCK

SOURCE = Path(__file__).with_name("quantise.cu")
THREADS = 256
LONGEST = 2**30
LEAST_EXPONENT = -100


@dataclass(frozen=True)
class Quantise(Problem):
    """For each `tall` x 128 elements of x (M x K), let s be the largest size, and at least 2^-100. Their scale
    is s / 448, and out is x times 448 / s, each step in FP32. The scales lie as the GEMM takes them.
    """

    tall: int

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        shape = case["m"], case["k"]
        blocks = ceil_div(shape[0], self.tall), ceil_div(shape[1], BLOCK)
        scale = Tensor("f32", blocks[::-1] if self.tall == 1 else blocks, access="write")
        return viewed(
            {"x": Tensor(self.dtype, shape), OUTPUT: Tensor("e4m3", shape), "scale": scale}, case
        )

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        shape = arrays["x"].shape
        if len(shape) != 2:
            raise ValueError(f"x must be M x K, and its shape is {shape}")
        case = {"m": shape[0], "k": shape[1]}
        return case | view_sizes(arrays, self.tensors(case), ("x", OUTPUT)), shape

    def ops(self, case: Case) -> int:
        return 2 * case["m"] * case["k"]

    def datasets(self, case: Case) -> Sequence[str]:
        return ("outliers",) if is_far(self.tensors(case)) else ("zeros", *datasets.USUAL)

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        shape = case["m"], case["k"]
        if dataset == "zeros":
            return {"x": xp.zeros(shape, "u2")}
        return {"x": datasets.draw(xp, rng, shape, self.dtype, dataset)}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Mapping[str, Answer]:
        m, k = inputs["x"].shape
        most = FLOATS["e4m3"].largest
        x = xp.pad(decode(xp, inputs["x"], self.dtype), ((0, -m % self.tall), (0, -k % BLOCK)))
        blocks = x.reshape(len(x) // self.tall, self.tall, -1, BLOCK)
        with np.errstate(invalid="ignore"):
            sizes = xp.maximum(xp.abs(blocks).max(axis=(1, 3), keepdims=True), 2.0**LEAST_EXPONENT)
            factors = round_to(xp, most / sizes, "f32")
            scaled = round_to(xp, blocks * factors, "f32").reshape(x.shape)
        scales = encode(xp, sizes[:, 0, :, 0] / most, "f32")
        return {
            OUTPUT: Answer(encode(xp, scaled[:m, :k], "e4m3")),
            "scale": Answer(xp.ascontiguousarray(scales.T) if self.tall == 1 else scales),
        }

    def probe_cases(self, preset: str) -> Sequence[Case]:
        cases = [{"m": 1, "k": 8}, {"m": 131, "k": 264}, {"m": 1001, "k": 7168}]
        if preset != "full":
            return cases[1:2]
        return [*cases, spread_out(cases[1], self.tensors(cases[1]), ("x", OUTPUT))]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset != "full" or self.tall != 1:
            return ()
        return [{"m": m, "k": 7168} for m in (128, 4096)]


def _rows(problem: Quantise) -> int:
    return 4 if problem.tall == 1 else problem.tall // 16


def variants(problem: Quantise, _target: str) -> list[Function]:
    defines: dict[str, Any] = {
        "TALL": problem.tall,
        "ROWS": _rows(problem),
        "LEAST_SIZE": f"0x1p{LEAST_EXPONENT}f",
    }
    return [variant("quantise", SOURCE, "EXIT", targets_from("sm_89"), **defines)]


def plan(problem: Quantise, case: Case, hardware: Hardware) -> Plan | Unsupported:
    m = case["m"]
    k = case["k"]
    tensors = problem.tensors(case)
    if not m * k:
        return Plan(())
    pitches = {name: tensors[name].element_strides for name in ("x", OUTPUT)}
    if k % 8 or any(
        inner != 1 or (pitch | tensors[name].offset) % 8 for name, (pitch, inner) in pitches.items()
    ):
        return Unsupported("rows must be contiguous, and start and end at multiples of 8 elements")
    blocks = ceil_div(m, 16 * _rows(problem)) * ceil_div(k, BLOCK)
    if max(m, k, blocks) > LONGEST:
        return Unsupported(f"the sides and the count of blocks must be at most {LONGEST:,}")
    (function,) = variants(problem, hardware.target)
    params = Struct(
        x=Pointer("x"),
        x_pitch=pitches["x"][0],
        out=Pointer(OUTPUT),
        out_pitch=pitches[OUTPUT][0],
        scales=Pointer("scale"),
        m=m,
        k=k,
    )
    return Plan((Launch(function, (blocks,), (THREADS,), (params,)),))


QUANTISERS = [
    Quantise(f"quantise_e4m3_{tall}x{BLOCK}", "bf16", "scalar", tall) for tall in (1, BLOCK)
]
