"""Batched transposes of elements of 1 to 8 bytes."""

from collections.abc import Mapping, Sequence

from rooftile import datasets
from rooftile.formats import Array, ArrayModule
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor, ceil_div
from rooftile.spec.problem import Shape
from rooftile.spec.views import spread_out, view_sizes, viewed

# 512 MiB in BF16.
TIMED_ELEMENTS = 2**28


def case_of(batch: int, rows: int, columns: int) -> Case:
    return {"batch": batch, "rows": rows, "columns": columns}


class Transpose(Problem):
    """out is x with its last two axes swapped. Rows and matrices may be strided."""

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        x = Tensor(self.dtype, (case["batch"], case["rows"], case["columns"]))
        out = Tensor(self.dtype, (case["batch"], case["columns"], case["rows"]))
        return viewed({"x": x, OUTPUT: out}, case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        shape = arrays["x"].shape
        if len(shape) != 3:
            raise ValueError(f"x must be batch x rows x columns, and its shape is {shape}")
        case = case_of(*shape)
        contiguous = self.tensors(case)
        views = view_sizes(arrays, contiguous, ("x", OUTPUT))
        return {**case, **views}, contiguous[OUTPUT].shape

    def ops(self, case: Case) -> int:
        return 0

    def datasets(self, case: Case) -> Sequence[str]:
        is_large = max(each.span for each in self.tensors(case).values()) > datasets.BLOCK_ELEMENTS
        return ("random",) if is_large else ("range", "special", "random")

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        return Answer(xp.ascontiguousarray(inputs["x"].swapaxes(1, 2)), signed_zeros=True)

    def probe_cases(self, preset: str) -> Sequence[Case]:
        in_vectors = case_of(2, 264, 1000)
        if preset == "quick":
            return [in_vectors]
        return [
            case_of(1, 1, 1),
            case_of(3, 137, 261),
            in_vectors,
            case_of(1, 6, 9002),
            case_of(700, 4, 12),
            {**in_vectors, "x_offset": 1, "out_stride1": 272, "out_stride0": 272_000},
            spread_out(in_vectors, self.tensors(in_vectors), ("x", OUTPUT)),
        ]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset != "full" or self.dtype != "bf16":
            return ()
        matrices = [
            case_of(1, ceil_div(TIMED_ELEMENTS, 8 * columns) * 8, columns)
            for columns in (128, 1000, 4096, 128256)
        ]
        # Models' own sizes: a decoding batch, a weight, and feature maps that become channels last.
        of_models = [case_of(1, 32, 4096), case_of(1, 4096, 4096), case_of(32, 256, 56 * 56)]
        return [*matrices, case_of(1024, 512, 512), *of_models]


PROBLEMS = [
    Transpose(f"transpose_{dtype}", dtype, "scalar")
    for dtype in ("u8", "f16", "bf16", "f32", "f64")
]
