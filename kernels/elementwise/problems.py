"""One problem per operation and type.

A case is `n` elements. With `offset`, every array starts that many elements past alignment, and
with `skew` the output starts that many more.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rooftile import datasets, formats
from rooftile.datasets import special_values as special_values
from rooftile.formats import FLOATS, Array, ArrayModule, decode, encode, round_to, to_host
from rooftile.spec import OUTPUT, Answer, Case, Problem, Starter, Tensor

from .operations import OPERATIONS, TIMED, Operation
from .starter import cuda_source

# Up to this length, inputs and the answer come from NumPy, on the host. But for timing, a longer input
# repeats such a block. It is prime.
SMALL = 8009
# The size of the scalars in two datasets. FP16 can hold neither.
FAR_SCALARS = {"large_scalars": 1e5, "small_scalars": 1e-8}
TIMED_BYTES = {"quick": (30,), "full": (16, 19, 22, 25, 28, 30)}
OPS_PER_ELEMENT = {"fuzzy_xor": 4, "scale_add": 3, "fill": 0}


class NumpyFunctions:
    def __getattr__(self, name: str) -> Any:
        import scipy.special  # slow to import, and only answers need it

        return getattr(scipy.special if name in ("expit", "ndtr") else np, name)


@dataclass(frozen=True)
class Elementwise(Problem):
    operation: Operation

    pointwise = True
    shrinks_by = "n"
    temporary_bytes = 64

    @property
    def ulps(self) -> int:
        if self.name == "gelu_f64":
            # The answer is itself FP64, and loses up to about a^2 ulps in the left tail.
            return 4096
        return 1 if self.operation.approximate and "16" in self.dtype else self.operation.ulps

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        shape, offset = (case["n"],), case.get("offset", 0)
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

    def inputs(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> Mapping[str, Any]:
        host, count, operation = datasets.host_generator(rng), case["n"], self.operation
        drawn, size = host.normal(size=len(operation.scalars)), FAR_SCALARS.get(dataset, 1)
        if dataset in FAR_SCALARS:
            drawn = round_to(np, size * np.copysign(1 + abs(drawn) / 4, drawn), self.scalar_dtype)
        else:
            drawn = round_to(np, drawn, self.dtype)
        scalars = dict(zip(operation.scalars, map(float, drawn), strict=True))
        if count > SMALL and dataset == "random":
            return scalars | {
                n: formats.random_normal(xp, rng, (count,), self.dtype) for n in operation.arrays
            }
        arrays = self._small_arrays(host, min(count, SMALL), dataset)
        if operation.terms and not operation.approximate:
            # Whether a term that is near overflow overflows depends on the order of evaluation.
            with np.errstate(all="ignore"):
                terms = operation.terms(NumpyFunctions(), **arrays, **scalars)
            sizes, largest = np.abs([*arrays.values()]), FLOATS[self.dtype].largest
            huge = ((sizes > largest / 4) & np.isfinite(sizes)).any(axis=0)
            unsafe = huge | ((terms > largest / 2) & np.isfinite(sizes).all(axis=0))
            arrays = {
                name: np.where(unsafe, 1 / max(1, size), values) for name, values in arrays.items()
            }
        stored = {
            name: xp.asarray(encode(np, values, self.dtype)) for name, values in arrays.items()
        }
        return scalars | {
            n: datasets.Repeating(x) if count > SMALL else x for n, x in stored.items()
        }

    def _small_arrays(self, rng: np.random.Generator, count: int, dataset: str) -> dict[str, Array]:
        names = self.operation.arrays
        if dataset in ("same_sign", "outliers"):
            drawn = {name: datasets.draw(np, rng, (count,), self.dtype, dataset) for name in names}
            return {name: decode(np, values, self.dtype) for name, values in drawn.items()}
        if dataset != "special":
            # Beside a far scalar, the sizes are those that bring a product back into range.
            size = FAR_SCALARS.get(dataset, 1) ** -0.4
            spread = (rng.normal(size=count) * 2.0 ** rng.integers(-3, 5, count) for _ in names)
            return {
                n: round_to(np, size * x, self.dtype) for n, x in zip(names, spread, strict=True)
            }
        # Every pair of special values, then any bit pattern at all, in a shuffled order.
        pairs, order = np.meshgrid(*[special_values(self.dtype)] * 2), rng.permutation(count)
        stored = formats.storage(self.dtype)
        arrays = {}
        for name, special in zip(names, pairs, strict=False):
            patterns = decode(
                np, np.frombuffer(rng.bytes(count * stored.itemsize), stored), self.dtype
            )
            arrays[name] = np.concatenate([special.ravel(), patterns])[order]
        return arrays

    def _typical_errors(self, dataset: str, ulps: float) -> dict[str, float]:
        """The noise and the drift of an honest kernel, as shares of the bound."""
        if dataset == "special":
            return {}
        if "16" in self.dtype and ulps == 1:
            # Computed in FP32, perhaps by the hardware's approximations, and rounded once.
            return {"noise": 1 / 8, "drift": 1 / 30}
        # A rounded constant or a polynomial leans one way; terms that cancel do not.
        return {
            "noise": 1 / 4,
            "drift": 1 / 30 if self.operation.terms and not self.operation.approximate else 1 / 4,
        }

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Any], case: Case, dataset: str
    ) -> Answer:
        arrays = {name: datasets.block_of(inputs[name]) for name in self.operation.arrays}
        count = next((array.size for array in arrays.values()), min(case["n"], SMALL))
        place = np if count <= SMALL else xp
        # A scalar that is wider than the result is rounded in the working type first.
        ulps = self.ulps or int(dataset in FAR_SCALARS and self.scalar_dtype != self.dtype)
        # FP32 holds a 16-bit answer closely enough, in half the memory.
        held = "f32" if place is not np and "16" in self.dtype else "f64"
        expected = place.empty(count, formats.storage(held if ulps else self.dtype))
        bound = place.empty_like(expected) if ulps else None
        for start in range(0, count, formats.CHUNK):
            part = slice(start, start + formats.CHUNK)
            values = {name: inputs[name] for name in self.operation.scalars}
            for name, array in arrays.items():
                values[name] = decode(
                    place, to_host(array[part]) if place is np else array[part], self.dtype
                )
            with np.errstate(all="ignore"):
                exact = self.operation.formula(NumpyFunctions(), **values)
                exact = place.asarray(exact, dtype=place.float64).reshape(-1)
                if bound is None:
                    expected[part] = encode(place, exact, self.dtype)
                    continue
                expected[part], size = exact, abs(exact)
                if self.operation.terms:
                    size = place.maximum(size, self.operation.terms(NumpyFunctions(), **values))
                # The ulps count from the rounded value, which is itself up to half of one away.
                bound[part] = (ulps + 0.5) * formats.ulp(place, size, self.dtype)
        if bound is None:
            return Answer(xp.asarray(expected), signed_zeros=self.operation.signed_zeros)
        typical = self._typical_errors(dataset, ulps)
        return Answer(
            xp.asarray(expected), xp.asarray(bound), self.operation.signed_zeros, **typical
        )

    def ops(self, case: Case) -> int:
        return OPS_PER_ELEMENT.get(self.operation.name, 1) * case["n"]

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
            cases.append({"n": 2 ** (32 if self.name == "neg_f16" else 31) + 11})
        return cases

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if self.operation not in TIMED or (preset == "quick" and self.dtype != "f16"):
            return ()
        return [
            {"n": 2**power // formats.storage(self.dtype).itemsize} for power in TIMED_BYTES[preset]
        ]

    def typical_case(self) -> Case:
        return {"n": 2 ** TIMED_BYTES["quick"][0] // formats.storage(self.dtype).itemsize}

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
        offsets = {array.offset for array in arrays.values()} | (set() if OUTPUT in arrays else {0})
        skew = int(len(offsets) > 1)
        return {"n": math.prod(first.shape), "offset": first.offset, "skew": skew}, first.shape

    def starter(self) -> Starter:
        cuda, threads = cuda_source(self.operation, self.dtype), 'case["n"]'
        return Starter(cuda, Starter.by_name(self), ("n",), threads, scalar_dtype=self.scalar_dtype)


PROBLEMS = {
    f"{operation.name}_{dtype}": Elementwise(
        f"{operation.name}_{dtype}", dtype, "scalar", operation
    )
    for operation in OPERATIONS
    for dtype in ("f16", "bf16", "f32", "f64")
}
