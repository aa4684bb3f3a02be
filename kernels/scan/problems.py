"""Sums along the rows of a segments x length array."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

from rooftile import accuracy, datasets, formats
from rooftile.formats import ArrayModule, encode
from rooftile.spec import CUDA_TYPES, OUTPUT, Answer, Case, Problem, Starter, Tensor

from .operands import EXACT, distinct_segments, exact_inputs, running_sums, scale

GIB = 1 << 30
# Of the float64 answer itself, whose sums run on from one segment into the next.
REFERENCE_ERROR = 2.0**-30
# Up to this length an FP16 scan may accumulate in FP16, as the published one does.
SHORT = 256
LENGTHS = (16, 64, 256, 1000, 1024, 4096, 65536, 1 << 20)


def cases(*sizes: tuple[int, int]) -> list[Case]:
    return [{"segments": segments, "length": length} for segments, length in sizes]


@dataclass(frozen=True)
class Sums(Problem):
    """Every inclusive sum in the input's type, or with `reduces` each row's total in FP32."""

    reduces: bool = False
    # For general.py.
    operator: str = "Add"
    exclusive: bool = False
    shrinks_by = "segments"
    temporary_bytes = 168

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        x = Tensor(self.dtype, (case["segments"], case["length"]))
        return {"x": x, OUTPUT: Tensor("f32", x.shape[:1]) if self.reduces else x}

    def datasets(self, case: Case) -> Sequence[str]:
        if type(self).inputs is not Sums.inputs:
            return super().datasets(case)
        # Past the timed size, a float64 answer would need more memory than most GPUs have.
        huge = self.tensors(case)["x"].nbytes > GIB
        return ("exact",) if huge else (*EXACT, "same_sign", "outliers", "random")

    def _sums_in_half(self, case: Case) -> bool:
        return self.dtype == "f16" and not self.reduces and case["length"] <= SHORT

    def inputs(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> Mapping[str, Any]:
        shape = (distinct_segments(case, dataset), case["length"])
        if dataset in EXACT:
            x, sums = exact_inputs(xp, rng, shape, self.dtype, dataset)
            known = {"sums": sums}
        else:
            x, known = (
                datasets.draw(xp, rng, shape, self.dtype, dataset, scale(dataset, shape[1])),
                {},
            )
        return {"x": x if shape[0] == case["segments"] else datasets.Repeating(x), **known}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Any], case: Case, dataset: str
    ) -> Answer:
        out, x = self.tensors(case)[OUTPUT], datasets.block_of(inputs["x"])
        if dataset in EXACT:
            return Answer(
                encode(xp, inputs["sums"][:, -1], "f32") if self.reduces else inputs["sums"]
            )
        size, length = len(x) if self.reduces else x.size, case["length"]
        expected = xp.empty(size, xp.float32 if out.dtype == "f16" else xp.float64)
        bound, noise = xp.empty((2, size), xp.float32)
        for part, *columns in running_sums(xp, x, self.dtype, length):
            kept = slice((-part.start - 1) % length, None, length) if self.reduces else slice(None)
            place = slice(part.start // length, part.stop // length) if self.reduces else part
            sums, squares, counts = (xp.ascontiguousarray(column[kept]) for column in columns)
            largest, typical = accuracy.sum_error(xp, sums, squares, counts)
            if self._sums_in_half(case):
                # Three roundings in FP16, each of a sum no larger than that of the magnitudes.
                largest += 3 * 2.0**-11 * xp.sqrt(counts * squares)
                typical += 2.0**-11 * xp.sqrt(sums * sums + squares)
            expected[place], noise[place] = sums, typical + REFERENCE_ERROR
            bound[place] = formats.ulp(xp, sums, out.dtype) + largest + REFERENCE_ERROR
        # A carry's error is in every later sum of its segment, so the errors may all lean one way.
        return Answer(expected, bound, noise=noise, drift=noise)

    def ops(self, case: Case) -> int:
        return case["segments"] * case["length"]

    def probe_cases(self, preset: str) -> Sequence[Case]:
        ragged = cases((1, 1), (70001, 1), (9001, 7), (333, 1000), (131, 50257), (1, 9_000_001))
        whole = cases((1237, 16), (1237, 48), (1237, 256), (77, 768), (19, 3840), (5, 1_200_000))
        # Past 2^31: the elements, and a reduction's length and its count of results.
        huge = cases((42731, 50257), *([(2, 2**31 + 24), (2**31 + 9, 1)] * self.reduces))
        return [*ragged, *whole, *huge * (preset == "full")]

    def _of_length(self, *lengths: int) -> list[Case]:
        count = GIB // formats.storage(self.dtype).itemsize
        return cases(*((max(1, count // length), min(count, length)) for length in lengths))

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset == "quick":
            return self._of_length(256) if self.name == "scan_f16" else []
        if self.dtype == "f32":
            return self._of_length(256, 4096, 65536, GIB)
        counts = (
            cases((1 << 11, 256), (1 << 14, 256), (1 << 17, 256), (37, 3_000_001))
            if self.name == "scan_f16"
            else []
        )
        return [*counts, *self._of_length(*LENGTHS, GIB)]

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        return self._of_length(256) if (preset, self.name) == ("full", "scan_f16") else []

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, tuple[int, ...]]:
        shape = arrays["x"].shape
        if not shape:
            raise ValueError("x must have at least one axis; sums run along the last")
        (case,) = cases((math.prod(shape[:-1]), shape[-1]))
        return case, shape[:-1] if self.reduces else shape

    def starter(self) -> Starter:
        cuda = Template(Path(__file__).with_name("starter.cu.in").read_text()).substitute(
            input=CUDA_TYPES[self.dtype],
            output=CUDA_TYPES["f32" if self.reduces else self.dtype],
            what="The sum" if self.reduces else "The running sums",
            store="if (i == length - 1) out[segment]"
            if self.reduces
            else "if (i < length) out[segment * length + i]",
        )
        return Starter(cuda, Starter.by_name(self), ("segments", "length"), '32 * case["segments"]')


SCAN_F16 = Sums("scan_f16", "f16", "scalar")
SCAN_F32 = Sums("scan_f32", "f32", "scalar")
REDUCE_F16 = Sums("reduce_f16", "f16", "scalar", reduces=True)
