"""One problem per operation and type.

A case is `n` elements. With `offset`, every array starts that many elements past alignment, and
with `skew` the output starts that many more.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rooftile import datasets, formats
from rooftile.formats import FLOATS, Array, ArrayModule, Rng, decode, encode, round_to
from rooftile.parts.elementwise.answers import SMALL, NumpyFunctions, answer_of
from rooftile.parts.elementwise.operations import OPERATIONS, TIMED, Operation
from rooftile.spec import OUTPUT, Answer, Case, Problem, Starter, Tensor

from .starter import cuda_source

DTYPES = ("f16", "bf16", "f32", "f64")
# The size of the scalars in two datasets. FP16 can hold neither.
FAR_SCALARS = {"large_scalars": 1e5, "small_scalars": 1e-8}
# The sizes of one array that are timed, as powers of two of bytes.
TIMED_BYTES = {"quick": (30,), "full": (16, 19, 22, 25, 28, 30)}


@dataclass(frozen=True)
class Elementwise(Problem):
    operation: Operation

    pointwise = True
    shrinks_by = "n"
    temporary_bytes = 64

    @property
    def ulps(self) -> int:
        return self.operation.ulps_in(self.dtype)

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        shape = (case["n"],)
        offset = case.get("offset", 0)
        arrays = dict.fromkeys(self.operation.arrays, Tensor(self.dtype, shape, offset))
        return {**arrays, OUTPUT: Tensor(self.dtype, shape, offset + case.get("skew", 0))}

    @property
    def scalar_dtype(self) -> str:
        return self.operation.scalar_dtype(self.dtype)

    def datasets(self, case: Case) -> Sequence[str]:
        if type(self).inputs is not Elementwise.inputs:
            return ("special", "random") if case["n"] <= SMALL else ("random",)
        if case["n"] > 2**31:
            return ("special",)
        scalars = FAR_SCALARS if self.operation.scalars and self.operation.arrays else ()
        return ("special", *scalars, "same_sign", "outliers", "random")

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        host = datasets.host_generator(rng)
        count = case["n"]
        scalars = self._scalars(host, dataset)
        inputs: dict[str, Array] = dict(scalars)
        if count > SMALL and dataset == "random":
            for name in self.operation.arrays:
                inputs[name] = formats.random_normal(xp, rng, (count,), self.dtype)
            return inputs
        arrays = self._small_arrays(host, min(count, SMALL), dataset)
        for name, values in self._clear_of_overflow(arrays, scalars, dataset).items():
            stored = xp.asarray(encode(np, values, self.dtype))
            inputs[name] = datasets.Repeating(stored) if count > SMALL else stored
        return inputs

    def _scalars(self, rng: np.random.Generator, dataset: str) -> dict[str, float]:
        values = rng.normal(size=len(self.operation.scalars))
        if dataset in FAR_SCALARS:
            far = FAR_SCALARS[dataset] * np.copysign(1 + abs(values) / 4, values)
            values = round_to(np, far, self.scalar_dtype)
        else:
            values = round_to(np, values, self.dtype)
        return dict(zip(self.operation.scalars, map(float, values), strict=True))

    def _small_arrays(self, rng: np.random.Generator, count: int, dataset: str) -> dict[str, Array]:
        """In float64."""
        if dataset == "special":
            return self._special_arrays(rng, count)
        arrays = {}
        for name in self.operation.arrays:
            if dataset in ("same_sign", "outliers"):
                stored = datasets.draw(np, rng, (count,), self.dtype, dataset)
                arrays[name] = decode(np, stored, self.dtype)
            else:
                # Beside a far scalar, the sizes are those that bring a product back into range.
                size = FAR_SCALARS.get(dataset, 1) ** -0.4
                spread = rng.normal(size=count) * 2.0 ** rng.integers(-3, 5, count)
                arrays[name] = round_to(np, size * spread, self.dtype)
        return arrays

    def _special_arrays(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        """Every pair of special values, then any bit pattern at all, in a shuffled order."""
        specials = datasets.special_values(self.dtype)
        pairs = np.meshgrid(specials, specials)
        order = rng.permutation(count)
        stored = formats.storage(self.dtype)
        arrays = {}
        for name, special in zip(self.operation.arrays, pairs, strict=False):
            bits = np.frombuffer(rng.bytes(count * stored.itemsize), stored)
            patterns = decode(np, bits, self.dtype)
            arrays[name] = np.concatenate([special.ravel(), patterns])[order]
        return arrays

    def _clear_of_overflow(
        self, arrays: dict[str, Array], scalars: dict[str, float], dataset: str
    ) -> dict[str, Array]:
        """Whether a term that is near overflow overflows depends on the order of evaluation."""
        if not self.operation.terms or self.operation.approximate:
            return arrays
        with np.errstate(all="ignore"):
            terms = self.operation.terms(NumpyFunctions(), **arrays, **scalars)
        sizes = np.abs(list(arrays.values()))
        largest = FLOATS[self.dtype].largest
        has_huge_operand = ((sizes > largest / 4) & np.isfinite(sizes)).any(axis=0)
        has_huge_terms = (terms > largest / 2) & np.isfinite(sizes).all(axis=0)
        is_unsafe = has_huge_operand | has_huge_terms
        harmless = 1 / max(1, FAR_SCALARS.get(dataset, 1))
        return {name: np.where(is_unsafe, harmless, values) for name, values in arrays.items()}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        arrays = {name: datasets.block_of(inputs[name]) for name in self.operation.arrays}
        scalars = {name: inputs[name] for name in self.operation.scalars}
        count = arrays["a"].size if arrays else min(case["n"], SMALL)
        ulps = self.ulps
        if dataset in FAR_SCALARS and self.scalar_dtype != self.dtype:
            # A scalar that is wider than the result is rounded in the working type first.
            ulps = max(1, ulps)
        return answer_of(
            xp,
            self.operation,
            self.dtype,
            arrays | scalars,
            count,
            ulps,
            has_typical_errors=dataset != "special",
        )

    def ops(self, case: Case) -> int:
        return self.operation.ops * case["n"]

    def probe_cases(self, preset: str) -> Sequence[Case]:
        if preset == "quick" and self.dtype != "f16":
            return ()
        cases = [{"n": 5003, "offset": 1}]
        if preset == "full" and self.operation in TIMED:
            # The bounds are the template's, so three operations in each type cover them for all.
            cases += [
                {"n": 0},
                {"n": 1},
                {"n": 2, "offset": 1},
                {"n": 4096},
                {"n": 4099, "skew": 1},
            ]
        if preset == "full":
            # Past a signed 32-bit index, and once past an unsigned one.
            index_bits = 32 if self.name == "neg_f16" else 31
            cases.append({"n": 2**index_bits + 11})
        return cases

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if self.operation not in TIMED or (preset == "quick" and self.dtype != "f16"):
            return ()
        return [self._case_of(2**power) for power in TIMED_BYTES[preset]]

    def typical_case(self) -> Case:
        return self._case_of(2 ** TIMED_BYTES["quick"][0])

    def _case_of(self, array_bytes: int) -> Case:
        return {"n": array_bytes // formats.storage(self.dtype).itemsize}

    @property
    def scalars(self) -> Sequence[str]:
        return self.operation.scalars

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, tuple[int, ...]]:
        if not arrays:
            raise ValueError("it has no input to take a shape from, so give it `out`")
        first, *others = arrays.values()
        if any(other.shape != first.shape for other in others):
            shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
            raise ValueError(f"the arrays must have one shape, but {shapes}")
        offsets = {array.offset for array in arrays.values()}
        if OUTPUT not in arrays:
            # A new output is aligned.
            offsets.add(0)
        skew = int(len(offsets) > 1)
        return {"n": math.prod(first.shape), "offset": first.offset, "skew": skew}, first.shape

    def starter(self) -> Starter:
        cuda = cuda_source(self.operation, self.dtype)
        threads = 'case["n"]'
        return Starter(cuda, Starter.by_name(self), ("n",), threads, scalar_dtype=self.scalar_dtype)


_PROBLEMS = [
    Elementwise(f"{operation.name}_{dtype}", dtype, "scalar", operation)
    for operation in OPERATIONS
    for dtype in DTYPES
]
PROBLEMS = {problem.name: problem for problem in _PROBLEMS}
