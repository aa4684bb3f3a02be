"""One problem for each operation and type. A case is `rows` of `length`, with rooftile.spec.views' views.

If it has `inner`, the rows are interleaved: a matrix is (outer, inner, length), and lies in memory as a
contiguous (outer, length, inner).
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import ArrayModule, decode, encode
from rooftile.spec import Answer, Case, Problem, Tensor, ceil_div, outputs_of
from rooftile.spec.problem import Shape
from rooftile.spec.views import is_far, view_sizes, viewed

from .operands import datasets_of, operands
from .operations import BY_COLUMN, MATRICES, OPERATIONS, SCALARS, Operation

# The lengths that are timed.
LENGTHS = (128, 1000, 4096, 8192, 32768, 128256)
CROSS_ENTROPY_LENGTHS = (32768, 128256)
LOG_SOFTMAX_LENGTHS = (4096, 128256)
# 512 MiB in BF16.
TIMED_ELEMENTS = 2**28
# Models' own sizes, as rows and length: a decoding batch, a small model's prompt and a large one's,
# images' tokens and their attention scores, and logits. Each moves under 500 MB, by which claims.yaml knows them.
DECODER_SIZES = ((32, 4096), (2048, 2048), (8192, 4096))
ENCODER_SIZES = ((32, 1024), (1576, 768), (8192, 1152))
MODEL_SIZES = {
    "rmsnorm": (*DECODER_SIZES, (256, 8192)),
    "rmsnorm_residual": DECODER_SIZES,
    "rmsnorm_backward": DECODER_SIZES,
    "layernorm": ENCODER_SIZES,
    "layernorm_backward": ENCODER_SIZES,
    "softmax": ((32, 128256), (1024, 1024), (18912, 197)),
    "softmax_backward": ((1024, 1024), (18912, 197)),
    "log_softmax": ((32, 128256),),
    "log_softmax_backward": ((512, 32000),),
    "cross_entropy": ((32, 128256), (2048, 50257)),
    "cross_entropy_backward": ((32, 128256), (2048, 50257)),
    "cross_entropy_and_gradient": ((2048, 50257),),
}

INTERLEAVED_PROBES = (
    {"rows": 3 * 1089, "length": 19, "inner": 1089},
    {"rows": 5 * 44, "length": 241, "inner": 44, "out_offset": 1},
)


def case_of(rows: int, length: int) -> Case:
    return {"rows": rows, "length": length}


@dataclass(frozen=True)
class RowProblem(Problem):
    """Matrices and per-column arrays have the problem's type. Per-row arrays are FP32, but a target is INT64."""

    operation: Operation

    @property
    def outputs(self) -> Sequence[str]:
        return self.operation.outputs

    @property
    def scalars(self) -> Sequence[str]:
        return [name for name in self.operation.operands if name in SCALARS]

    @property
    def takes_interleaved(self) -> bool:
        return self.operation.source == "softmax"

    @property
    def is_timed(self) -> bool:
        """In BF16. The others are only probed, and have no rivals."""
        return self.operation.name in MODEL_SIZES

    def check_scalars(self, scalars: Mapping[str, float]) -> None:
        index = scalars.get("ignore_index", 0)
        if index % 1:
            raise ValueError(f"{self.name}: ignore_index must be a whole number, not {index}")
        smoothing = scalars.get("smoothing", 0)
        if not 0 <= smoothing <= 1:
            raise ValueError(f"{self.name}: smoothing must be from 0 to 1, not {smoothing}")

    def _arrays(self, leading: Shape, length: int) -> dict[str, Tensor]:
        def array(name: str) -> Tensor:
            if name in MATRICES:
                return Tensor(self.dtype, (*leading, length))
            if name in BY_COLUMN:
                return Tensor(self.dtype, (length,))
            return Tensor("s64" if name == "target" else "f32", leading)

        arrays = {name: array(name) for name in self.operation.operands if name not in SCALARS}
        if "residual" in arrays:
            arrays["residual"] = replace(arrays["residual"], access="update")
        for name in self.outputs:
            arrays[name] = replace(array(name), access="write")
        return arrays

    def _interleaved(self, outer: int, inner: int, length: int) -> dict[str, Tensor]:
        arrays = self._arrays((outer, inner), length)
        for name in arrays.keys() & MATRICES:
            arrays[name] = replace(arrays[name], strides=(length * inner, 1, inner))
        return arrays

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        if inner := case.get("inner"):
            return viewed(self._interleaved(case["rows"] // inner, inner, case["length"]), case)
        return viewed(self._arrays((case["rows"],), case["length"]), case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Mapping[str, Shape]]:
        """Rows lie along the last axis. With two axes they may be apart; with more, they must be contiguous.

        With three, they may instead be interleaved.
        """
        first = next(iter(arrays))
        shape = arrays[first].shape
        if not shape:
            raise ValueError(f"{first} must have at least one axis")
        leading = shape[:-1]
        length = shape[-1]
        contiguous = self._arrays(leading, length)
        case = {
            **case_of(math.prod(leading), length),
            **view_sizes(arrays, contiguous, MATRICES if len(shape) == 2 else ()),
        }
        if self.takes_interleaved and len(shape) == 3 and not arrays[first].contiguous:
            interleaved = self._interleaved(*shape)
            if arrays[first].laid_out_as(interleaved[first].element_strides):
                case["inner"] = shape[1]
        return case, {name: contiguous[name].shape for name in self.outputs}

    def ops(self, case: Case) -> int:
        return self.operation.ops * case["rows"] * case["length"]

    def datasets(self, case: Case) -> Sequence[str]:
        return ("outliers",) if is_far(self.tensors(case)) else datasets_of(self.operation)

    def inputs(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> Mapping[str, Any]:
        tensors = self.tensors(case)
        rows = case["rows"]
        is_interleaved = "inner" in case
        distinct = rows if is_interleaved else datasets.distinct_rows(rows, case["length"])
        shape = (distinct, case["length"])
        with np.errstate(all="ignore"):
            made = operands(xp, rng, self.operation, shape, self.dtype, dataset)
        for name in made.keys() & tensors.keys():
            stored = encode(xp, made[name], tensors[name].dtype)
            if is_interleaved or name in BY_COLUMN:
                made[name] = stored.reshape(tensors[name].shape)
            else:
                made[name] = datasets.repeated(stored, rows)
        return made

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Any], case: Case, dataset: str
    ) -> Mapping[str, Answer]:
        tensors = self.tensors(case)
        given = dict(inputs)
        for name in given.keys() & tensors.keys():
            values = decode(xp, datasets.block_of(given[name]), tensors[name].dtype)
            if name not in BY_COLUMN:
                values = values.reshape(-1, case["length"] if name in MATRICES else 1)
            given[name] = values
        answers = {}
        with np.errstate(all="ignore"):
            results = self.operation.formula(xp, **given)
            for name in outputs_of(tensors):
                exact, size = results[name]
                dtype = tensors[name].dtype
                if name in BY_COLUMN:
                    # The sum over all rows, of which the formula saw each distinct one once.
                    repeats = datasets.repeat_counts(xp, exact, case["rows"]).astype(xp.float64)
                    roundings = accuracy.chain_roundings(case["rows"])
                    answer = accuracy.rounded(xp, repeats @ exact, dtype, roundings, repeats @ size)
                else:
                    roundings = accuracy.chain_roundings(case["length"])
                    answer = accuracy.rounded(xp, exact, dtype, roundings, size)
                answers[name] = answer
        return answers

    def probe_cases(self, preset: str) -> Sequence[Case]:
        if preset != "full":
            return [case_of(2501, 1000)]
        views = {f"{name}_stride0": 99 for name in self._arrays((), 1) if name in MATRICES}
        views[f"{self.operation.operands[0]}_offset"] = 1
        return [
            # Part of a warp, a warp, a block and a cluster, with and without vectors.
            case_of(1, 1),
            case_of(777, 7),
            case_of(300, 128),
            case_of(2501, 1000),
            case_of(67, 4100),
            case_of(35, 50257),
            case_of(19, 128256),
            # A row that no team holds.
            case_of(5, 1_200_000),
            {**case_of(21, 88), **views},
            # Each matrix's rows are misaligned in their own way.
            {**case_of(1500, 1001), f"{self.operation.operands[0]}_stride0": 1010},
            *(INTERLEAVED_PROBES if self.takes_interleaved else ()),
            # Past 2^31 elements.
            case_of(262_200, 8192),
        ]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset != "full" or self.dtype != "bf16" or not self.is_timed:
            return ()
        if self.operation.name.startswith("cross_entropy"):
            lengths: Sequence[int] = CROSS_ENTROPY_LENGTHS
        elif self.operation.name.startswith("log_softmax"):
            lengths = LOG_SOFTMAX_LENGTHS
        else:
            lengths = LENGTHS
        large = [case_of(ceil_div(TIMED_ELEMENTS, length), length) for length in lengths]
        return large + [case_of(*sizes) for sizes in MODEL_SIZES[self.operation.name]]

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        is_headline = (preset, self.name) == ("full", "rmsnorm_bf16")
        return [case_of(TIMED_ELEMENTS // 4096, 4096)] if is_headline else ()


@dataclass(frozen=True)
class NormBackward(RowProblem):
    """If its parameters are `frozen`, it gives only the input's gradient."""

    frozen: bool = False

    open_fields: ClassVar[tuple[str, ...]] = ("frozen",)

    @property
    def outputs(self) -> Sequence[str]:
        return ("out",) if self.frozen else super().outputs

    @property
    def is_timed(self) -> bool:
        """The rivals give every gradient."""
        return not self.frozen


def _problems() -> Iterator[RowProblem]:
    for operation in OPERATIONS:
        kind = NormBackward if operation.source == "norm_backward" else RowProblem
        for dtype in ("bf16", "f16", "f32"):
            name = f"{operation.name}_{dtype}"
            yield kind(name, dtype, "scalar", operation)
            if kind is NormBackward:
                yield NormBackward(f"{name}_frozen", dtype, "scalar", operation, frozen=True)


PROBLEMS = {problem.name: problem for problem in _problems()}
