"""The grouped GEMM: each group of A's rows is multiplied by its own B."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import Array, ArrayModule, Rng, decode, encode, to_host, ulp
from rooftile.parts.gemm.operands import EXACT, operands
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor
from rooftile.spec.problem import Shape
from rooftile.spec.views import is_far, spread_out, view_sizes, viewed

MATRICES = ("a", "b", OUTPUT)
# From this many elements of b or out, a case gets two datasets and not all.
MANY = 2**25
# The answer for so many groups, of so few operations each, is made on the host.
LEAST_TINY_GROUPS = 64
MOST_TINY_OPS = 2**20


def sized(groups: int, m: int, n: int, k: int, *, uneven: bool = False) -> Case:
    return {"groups": groups, "m": m, "n": n, "k": k} | ({"uneven": 1} if uneven else {})


def timed_ends(case: Case) -> Array:
    """Equal groups; or, if `uneven`, groups in a fixed random order whose shares fall as 1/rank."""
    groups = case["groups"]
    m = case["m"]
    shares = np.random.default_rng(groups).permutation(
        np.arange(1.0, groups + 1) ** -case.get("uneven", 0)
    )
    return np.round(np.cumsum(shares) / shares.sum() * m).astype(np.int32)


def random_ends(rng: np.random.Generator, case: Case) -> Array:
    """With groups of no row and of one, where there is room."""
    cuts = rng.integers(0, case["m"] + 1, case["groups"] - 1)
    if len(cuts) >= 3:
        cuts[1:3] = cuts[0], min(case["m"], cuts[0] + 1)
    return np.array([*sorted(cuts), case["m"]], np.int32)


@dataclass(frozen=True)
class Grouped(Problem):
    """out (M x N) = a (M x K) times b ((groups, N, K), or (groups, K, N) unless `k_major`).

    `ends` has each group's end among a's rows, from 0 to M, and never falls. Rows past the last end
    become zeros, unless the case has `keep_rest`, as it does for an `out` that a caller gave.
    """

    out_dtype: str
    k_major: bool = True

    def arrays(self, case: Case) -> dict[str, Tensor]:
        groups, m, n, k = (case[size] for size in ("groups", *"mnk"))
        return {
            "a": Tensor(self.dtype, (m, k)),
            "b": Tensor(self.dtype, (groups, n, k) if self.k_major else (groups, k, n)),
            "ends": Tensor("s32", (groups,)),
        }

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        return viewed(
            {**self.arrays(case), OUTPUT: Tensor(self.out_dtype, (case["m"], case["n"]))}, case
        )

    def sizes(self, a: Shape, b: Shape) -> Case:
        if len(a) != 2 or len(b) != 3:
            raise ValueError(f"a must have two axes and b three, and their shapes are {a} and {b}")
        return sized(b[0], a[0], b[1 if self.k_major else 2], a[1])

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        case = self.sizes(arrays["a"].shape, arrays["b"].shape)
        if "ends" in arrays and OUTPUT in arrays:
            case = {**case, "keep_rest": 1}
        return {**case, **view_sizes(arrays, self.tensors(case), MATRICES)}, (case["m"], case["n"])

    def ops(self, case: Case) -> int:
        return 2 * case["m"] * case["n"] * case["k"]

    def datasets(self, case: Case) -> Sequence[str]:
        tensors = self.tensors(case)
        if is_far(tensors):
            return ("exact",)
        is_large = max(tensors["b"].size, tensors[OUTPUT].size) >= MANY
        return ("exact", "random") if is_large else (*EXACT, "same_sign", "outliers", "random")

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> dict[str, Array]:
        groups = case.get("groups", 1)
        n = case["n"]
        k = case["k"]
        a, b = operands(
            xp, rng, {"batch": 1, "m": case["m"], "n": groups * n, "k": k}, self.dtype, dataset
        )
        b = b if self.k_major else xp.ascontiguousarray(b.reshape(groups, n, k).swapaxes(1, 2))
        made = {"a": a, "b": b.reshape(self.arrays(case)["b"].shape)}
        if "groups" in case:
            ends = (
                timed_ends(case)
                if dataset == "random"
                else random_ends(datasets.host_generator(rng), case)
            )
            made["ends"] = xp.asarray(ends)
        return made

    def factors(
        self, xp: ArrayModule, inputs: Mapping[str, Array], rows: slice, group: int
    ) -> tuple[Array, Array]:
        """One group's two matrices in float64, as rows x K and K x N."""
        b = decode(xp, inputs["b"].reshape(-1, *inputs["b"].shape[-2:])[group], self.dtype)
        return decode(xp, inputs["a"][rows], self.dtype), b.T if self.k_major else b

    def accumulators(self, xp: ArrayModule, a: Array, b: Array) -> Answer:
        """With their errors before they are rounded to the output's type."""
        return accuracy.matrix_product(xp, a, b, self.dtype, "f32")

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        groups = case.get("groups", 1)
        if groups < LEAST_TINY_GROUPS or self.ops(case) > groups * MOST_TINY_OPS:
            return self._by_group(xp, inputs, dataset)
        # Each group takes dozens of array operations, and NumPy's are quicker on a few rows.
        on_host = {name: to_host(array) for name, array in inputs.items()}
        answer = self._by_group(np, on_host, dataset)
        arrays = {}
        for field, value in vars(answer).items():
            if isinstance(value, np.ndarray):
                arrays[field] = xp.asarray(value)
        return Answer(**arrays)

    def _by_group(self, xp: ArrayModule, inputs: Mapping[str, Array], dataset: str) -> Answer:
        pairs = (self.factors(xp, inputs, rows, group) for group, rows in groups_of(inputs))
        with np.errstate(invalid="ignore", over="ignore"):
            if dataset in EXACT:
                return Answer(xp.concatenate([encode(xp, a @ b, self.out_dtype) for a, b in pairs]))
            parts = [self.accumulators(xp, a, b) for a, b in pairs]
        expected, bound, noise, drift = (
            xp.concatenate([getattr(part, field) for part in parts])
            for field in ("expected", "bound", "noise", "drift")
        )
        return Answer(expected, bound + ulp(xp, expected, self.out_dtype), noise=noise, drift=drift)

    def untimed(self) -> list[Case]:
        """Fewer rows than groups, few for each, the most groups, and many waves."""
        sizes = (
            (1, 1, 8, 16),
            (7, 3, 136, 80),
            (40, 700, 520, 1040),
            (512, 3001, 72, 144),
            (5, 9001, 2056, 528),
        )
        return [sized(*each) for each in sizes]

    def probe_cases(self, preset: str) -> Sequence[Case]:
        cases = self.untimed()
        if preset != "full":
            return cases[2:3]
        return [*cases, spread_out(cases[2], self.tensors(cases[2]), MATRICES)]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if (preset, self.name) != ("full", "gemm_grouped_bf16"):
            return ()
        layers = (
            (8, 4096, 14336, 4096),
            (32, 512, 4096, 7168),
            (128, 256, 1536, 2048),
            (64, 16, 4096, 7168),
        )
        return [
            sized(groups, groups * rows, n, k, uneven=uneven)
            for groups, rows, n, k in layers
            for uneven in (False, True)
        ]

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        is_headline = (preset, self.name) == ("full", "gemm_grouped_bf16")
        return [self.typical_case()] if is_headline else ()

    def typical_case(self) -> Case:
        return sized(32, 32 * 512, 4096, 7168)


def groups_of(inputs: Mapping[str, Array]) -> Iterator[tuple[int, slice]]:
    """Each group that has rows, with those."""
    ends = to_host(inputs["ends"]).tolist() if "ends" in inputs else [len(inputs["a"])]
    return (
        (group, slice(*rows))
        for group, rows in enumerate(pairwise([0, *ends]))
        if rows[0] < rows[1]
    )
