"""Batched transposes of elements of 1 to 8 bytes, against PyTorch and a plain copy."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rooftile import datasets
from rooftile.formats import ArrayModule, storage
from rooftile.spec import (
    OUTPUT,
    Answer,
    Argument,
    Case,
    Hardware,
    Kernel,
    Launch,
    Plan,
    Pointer,
    Problem,
    Tensor,
    Unsupported,
    ceil_div,
)
from rooftile.spec.problem import Shape
from rooftile.spec.pytorch import pytorch_baselines
from rooftile.spec.variants import VECTOR_BYTES, integers, planned_kernel, variant, vector_width
from rooftile.spec.views import spread_out, view_sizes, viewed

from ..memory.streams import copy_limit

SOURCE = Path(__file__).with_name("transpose.cu")
# A tile's squares, and the tiles down a band.
DOWN, ACROSS, BAND = 16, 16, 32
# A thread's square has at most 8 x 8 elements. It takes several, up to 8, to have 64 bytes in flight.
MOST_WIDTH, MOST_SQUARES, BYTES_IN_FLIGHT = 8, 8, 64
LONGEST = 2**30
# 512 MiB in BF16.
TIMED_ELEMENTS = 2**28


def sized(*sizes: Sequence[int]) -> list[Case]:
    return [{"batch": batch, "rows": rows, "columns": columns} for batch, rows, columns in sizes]


class Transpose(Problem):
    """out is x with its last two axes swapped. Rows and matrices may lie apart."""

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        batch, rows, columns = case["batch"], case["rows"], case["columns"]
        x, out = (
            Tensor(self.dtype, (batch, *sides)) for sides in ((rows, columns), (columns, rows))
        )
        return viewed({"x": x, OUTPUT: out}, case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        if len(shape := arrays["x"].shape) != 3:
            raise ValueError(f"x must be batch x rows x columns, and its shape is {shape}")
        usual = self.tensors(case := sized(shape)[0])
        return {**case, **view_sizes(arrays, usual, usual)}, usual[OUTPUT].shape

    def ops(self, case: Case) -> int:
        return 0

    def datasets(self, case: Case) -> Sequence[str]:
        is_large = max(each.span for each in self.tensors(case).values()) > datasets.BLOCK_ELEMENTS
        return ("random",) if is_large else ("range", "special", "random")

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Any], case: Case, dataset: str
    ) -> Answer:
        return Answer(xp.ascontiguousarray(inputs["x"].swapaxes(1, 2)), signed_zeros=True)

    def probe_cases(self, preset: str) -> Sequence[Case]:
        cases = sized((1, 1, 1), (3, 137, 261), (2, 264, 1000), (1, 6, 9002), (700, 4, 12))
        if preset == "quick":
            return cases[2:3]
        far = spread_out(cases[2], self.tensors(cases[2]), ("x", OUTPUT))
        return [
            *cases,
            {**cases[2], "x_offset": 1, "out_stride1": 272, "out_stride0": 272_000},
            far,
        ]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if (preset, self.dtype) != ("full", "bf16"):
            return ()
        sides = (128, 1000, 4096, 128256)
        return sized(
            *((1, ceil_div(TIMED_ELEMENTS, 8 * side) * 8, side) for side in sides), (1024, 512, 512)
        )


def plan(problem: Transpose, case: Case, _: Hardware) -> Plan | Unsupported:
    tensors, size = problem.tensors(case), storage(problem.dtype).itemsize
    if not tensors["x"].size:
        return Plan(())
    if any(each.element_strides[2] != 1 < each.shape[2] for each in tensors.values()):
        return Unsupported("a row's elements must be contiguous")
    width = min(MOST_WIDTH, vector_width(tensors.values(), case["rows"], case["columns"]))
    squares = min(MOST_SQUARES, ceil_div(BYTES_IN_FLIGHT, width * width * size))
    rows, columns = case["rows"] // width, case["columns"] // width
    skew = int(width * size == VECTOR_BYTES and tensors[OUTPUT].element_strides[1] // width % 2)
    down, across = ceil_div(rows + skew, DOWN), ceil_div(columns, ACROSS * squares)
    band = ceil_div(down, bands := ceil_div(down, BAND))
    if max(rows, columns, blocks := case["batch"] * bands * band * across) > LONGEST:
        return Unsupported(f"the sides and the count of tiles must be at most {LONGEST:,}")
    function = variant(
        "transpose",
        SOURCE,
        ELEMENT=f"uint{8 * size}_t",
        WIDTH=width,
        SQUARES=squares,
        SKEW=skew,
        DOWN=DOWN,
        ACROSS=ACROSS,
    )
    arguments: list[Argument] = []
    for name, tensor in tensors.items():
        arguments += [Pointer(name), *integers(*tensor.element_strides[:2], dtype="s64")]
    return Plan(
        (
            Launch(
                function,
                (blocks,),
                ((DOWN + skew) * ACROSS,),
                (*arguments, *integers(rows, columns, band, across, bands)),
            ),
        )
    )


def kernels(problem: Transpose) -> Iterator[Kernel]:
    yield planned_kernel("auto", problem, partial(plan, problem))
    yield from pytorch_baselines(
        problem, lambda torch, x: x.mT.clone(memory_format=torch.contiguous_format)
    )
    yield copy_limit(problem)


PROBLEMS = [
    Transpose(f"transpose_{dtype}", dtype, "scalar")
    for dtype in ("u8", "f16", "bf16", "f32", "f64")
]
KERNELS = [kernel for problem in PROBLEMS for kernel in kernels(problem)]
