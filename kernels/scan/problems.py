"""Sums along the rows of a (segments, length) array."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

from rooftile import accuracy, datasets, formats
from rooftile.formats import Array, ArrayModule, Rng, encode
from rooftile.spec import CUDA_TYPES, OUTPUT, Answer, Case, Problem, Starter, Tensor

from .operands import EXACT, distinct_segments, exact_inputs, running_sums, scale

GIB = 1 << 30
# Of the float64 answer itself, whose sums run on from one segment into the next.
REFERENCE_ERROR = 2.0**-30
# Up to this length an FP16 scan may accumulate in FP16, as the published one does.
SHORT = 256
LENGTHS = (16, 64, 256, 1000, 1024, 4096, 65536, 1 << 20)


def case_of(segments: int, length: int) -> Case:
    return {"segments": segments, "length": length}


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

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        shape = (distinct_segments(case, dataset), case["length"])
        known = {}
        if dataset in EXACT:
            x, known["sums"] = exact_inputs(xp, rng, shape, self.dtype, dataset)
        else:
            x = datasets.draw(xp, rng, shape, self.dtype, dataset, scale(dataset, case["length"]))
        return {"x": x if shape[0] == case["segments"] else datasets.Repeating(x), **known}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        if dataset in EXACT:
            sums = inputs["sums"]
            return Answer(encode(xp, sums[:, -1], "f32") if self.reduces else sums)
        out = self.tensors(case)[OUTPUT]
        x = datasets.block_of(inputs["x"])
        length = case["length"]
        size = len(x) if self.reduces else x.size
        expected = xp.empty(size, xp.float32 if out.dtype == "f16" else xp.float64)
        bound = xp.empty(size, xp.float32)
        noise = xp.empty(size, xp.float32)
        for running in running_sums(xp, x, self.dtype, length):
            part = running.part
            if self.reduces:
                # Only each segment's last sum is an output.
                kept = slice((-part.start - 1) % length, None, length)
                place = slice(part.start // length, part.stop // length)
            else:
                kept = slice(None)
                place = part
            sums = xp.ascontiguousarray(running.sums[kept])
            squares = xp.ascontiguousarray(running.squares[kept])
            counts = xp.ascontiguousarray(running.counts[kept])
            largest, typical = accuracy.sum_error(xp, sums, squares, counts)
            if self._sums_in_half(case):
                # Three roundings in FP16, each of a sum no larger than that of the magnitudes.
                largest += 3 * 2.0**-11 * xp.sqrt(counts * squares)
                typical += 2.0**-11 * xp.sqrt(sums * sums + squares)
            expected[place] = sums
            noise[place] = typical + REFERENCE_ERROR
            bound[place] = formats.ulp(xp, sums, out.dtype) + largest + REFERENCE_ERROR
        # A carry's error is in every later sum of its segment, so the errors may all lean one way.
        return Answer(expected, bound, noise=noise, drift=noise)

    def ops(self, case: Case) -> int:
        return case["segments"] * case["length"]

    def probe_cases(self, preset: str) -> Sequence[Case]:
        ragged = [(1, 1), (70001, 1), (9001, 7), (333, 1000), (131, 50257), (1, 9_000_001)]
        aligned = [(1237, 16), (1237, 48), (1237, 256), (77, 768), (19, 3840), (5, 1_200_000)]
        sizes = ragged + aligned
        if preset == "full":
            # Past 2^31: the elements, and a reduction's length and its count of results.
            sizes.append((42731, 50257))
            if self.reduces:
                sizes += [(2, 2**31 + 24), (2**31 + 9, 1)]
        return [case_of(segments, length) for segments, length in sizes]

    def _of_length(self, *lengths: int) -> list[Case]:
        """An array of 1 GiB for each."""
        count = GIB // formats.storage(self.dtype).itemsize
        return [case_of(max(1, count // length), min(count, length)) for length in lengths]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset == "quick":
            return self._of_length(256) if self.name == "scan_f16" else []
        if self.dtype == "f32":
            # Sampling adds up the probabilities of a decoding batch's next tokens.
            return [*self._of_length(256, 4096, 65536, GIB), case_of(32, 128256)]
        cases = []
        if self.name == "scan_f16":
            cases += [case_of(2**power, 256) for power in (11, 14, 17)]
            cases.append(case_of(37, 3_000_001))
        return cases + self._of_length(*LENGTHS, GIB)

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        return self._of_length(256) if preset == "full" and self.name == "scan_f16" else []

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, tuple[int, ...]]:
        shape = arrays["x"].shape
        if not shape:
            raise ValueError("x must have at least one axis; sums run along the last")
        case = case_of(math.prod(shape[:-1]), shape[-1])
        return case, shape[:-1] if self.reduces else shape

    def starter(self) -> Starter:
        if self.reduces:
            what = "The sum"
            store = "if (i == length - 1) out[segment]"
        else:
            what = "The running sums"
            store = "if (i < length) out[segment * length + i]"
        template = Template(Path(__file__).with_name("starter.cu.in").read_text())
        cuda = template.substitute(
            input=CUDA_TYPES[self.dtype],
            output=CUDA_TYPES["f32" if self.reduces else self.dtype],
            what=what,
            store=store,
        )
        return Starter(cuda, Starter.by_name(self), ("segments", "length"), '32 * case["segments"]')


SCAN_F16 = Sums("scan_f16", "f16", "scalar")
SCAN_F32 = Sums("scan_f32", "f32", "scalar")
REDUCE_F16 = Sums("reduce_f16", "f16", "scalar", reduces=True)
