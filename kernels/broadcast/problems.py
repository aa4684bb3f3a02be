"""The binary elementwise operations, on operands that broadcast.

A case has the output's sizes, as `size0` and on. Bit i of `a_axes` says whether a has axis i, or one
element there; and so for b.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from rooftile import datasets
from rooftile.formats import Array, ArrayModule, Rng, to_host
from rooftile.parts.elementwise.answers import answer_of
from rooftile.parts.elementwise.operations import OPERATIONS, Operation
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor
from rooftile.spec.problem import Shape
from rooftile.spec.views import view_sizes, viewed


def has_axis(axes: int, axis: int) -> bool:
    return bool(axes & (1 << axis))


def case_of(a: Shape, b: Shape) -> Case:
    """Neighbouring axes that broadcast alike become one."""
    out = np.broadcast_shapes(a, b)
    padded_a = (1,) * (len(out) - len(a)) + a
    padded_b = (1,) * (len(out) - len(b)) + b

    def owners(axis: int) -> tuple[bool, bool]:
        return padded_a[axis] == out[axis], padded_b[axis] == out[axis]

    long_axes = [axis for axis, size in enumerate(out) if size != 1]
    if not long_axes:
        return {"size0": 1, "a_axes": 1, "b_axes": 1}
    sizes = {}
    a_axes = 0
    b_axes = 0
    for joined, ((a_has_it, b_has_it), run) in enumerate(groupby(long_axes, owners)):
        sizes[f"size{joined}"] = math.prod(out[axis] for axis in run)
        if a_has_it:
            a_axes |= 1 << joined
        if b_has_it:
            b_axes |= 1 << joined
    return {**sizes, "a_axes": a_axes, "b_axes": b_axes}


def _operand_shape(out: Shape, axes: int) -> Shape:
    return tuple(size if has_axis(axes, axis) else 1 for axis, size in enumerate(out))


@dataclass(frozen=True)
class Broadcast(Problem):
    operation: Operation

    def _contiguous(self, a: Shape, b: Shape, out: Shape) -> dict[str, Tensor]:
        return {
            "a": Tensor(self.dtype, a),
            "b": Tensor(self.dtype, b),
            OUTPUT: Tensor(self.dtype, out),
        }

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        rank = sum(key.startswith("size") for key in case)
        out = tuple(case[f"size{axis}"] for axis in range(rank))
        a = _operand_shape(out, case["a_axes"])
        b = _operand_shape(out, case["b_axes"])
        return viewed(self._contiguous(a, b, out), case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        a = arrays["a"].shape
        b = arrays["b"].shape
        out = np.broadcast_shapes(a, b)
        views = view_sizes(arrays, self._contiguous(a, b, out), ())
        return {**case_of(a, b), **views}, out

    def ops(self, case: Case) -> int:
        return self.operation.ops * self.tensors(case)[OUTPUT].size

    def datasets(self, case: Case) -> Sequence[str]:
        if self.tensors(case)[OUTPUT].size > 2**31:
            return ("special",)
        if self.operation.terms:
            # Where terms cancel, an overflow would depend on the order of evaluation.
            return ("special", "random")
        return ("range", "special", "random")

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        tensors = self.tensors(case)
        out_rows, *out_row = tensors[OUTPUT].shape
        distinct_rows = datasets.distinct_rows(out_rows, math.prod(out_row))
        inputs = {}
        for name in ("a", "b"):
            rows, *row = tensors[name].shape
            block = datasets.draw(xp, rng, (min(rows, distinct_rows), *row), self.dtype, dataset)
            inputs[name] = datasets.repeated(block, rows)
        return inputs

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        a, b = xp.broadcast_arrays(datasets.block_of(inputs["a"]), datasets.block_of(inputs["b"]))
        operands = {"a": a.ravel(), "b": b.ravel()}
        ulps = self.operation.ulps_in(self.dtype)
        # On the GPU it would be held in FP32, where CuPy flushes BF16's subnormals to zero.
        is_on_host = self.dtype == "bf16" and ulps > 0 and dataset != "random"
        if is_on_host:
            operands = {name: to_host(array) for name, array in operands.items()}
        answer = answer_of(
            np if is_on_host else xp,
            self.operation,
            self.dtype,
            operands,
            a.size,
            ulps,
            has_typical_errors=dataset not in ("special", "range"),
        )
        if is_on_host:
            expected = xp.asarray(answer.expected)
            return replace(answer, expected=expected, bound=xp.asarray(answer.bound))
        return answer

    def probe_cases(self, preset: str) -> Sequence[Case]:
        """The indexing is the same for every operation, so one has all the shapes."""
        with_bias = case_of((37, 264), (264,))
        if preset != "full":
            return [with_bias]
        cases = [with_bias]
        if self.operation.name == "sub":
            cases += [
                case_of((), ()),
                case_of((131, 1), (77,)),
                case_of((), (5003,)),
                case_of((2, 1, 2, 1, 2, 1, 2, 1), (1, 3, 1, 3, 1, 3, 1, 16)),
                case_of((3, 40, 1), (3, 40, 24)),
                {**with_bias, "b_offset": 1},
            ]
        # Each operand in turn passes 2^31 elements.
        huge = (2**19 + 3, 4096)
        return [*cases, case_of(huge, (4096,)), case_of((4096,), huge)]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset != "full" or self.name != "broadcast_add_bf16":
            return ()
        # A bias, a number for each row, a per-channel bias, and an attention mask.
        return [
            case_of((65536, 4096), (4096,)),
            case_of((65536, 4096), (65536, 1)),
            case_of((352, 256, 3136), (256, 1)),
            case_of((8, 32, 1024, 1024), (8, 1, 1024, 1024)),
            # Models' own sizes: a bias in decoding and in a prompt, and images' position embeddings.
            case_of((32, 4096), (4096,)),
            case_of((2048, 4096), (4096,)),
            case_of((32, 197, 768), (197, 768)),
        ]


_PROBLEMS = [
    Broadcast(f"broadcast_{operation.name}_{dtype}", dtype, "scalar", operation)
    for operation in OPERATIONS
    if operation.operands == ["a", "b"]
    for dtype in ("f16", "bf16", "f32")
]
PROBLEMS = {problem.name: problem for problem in _PROBLEMS}
