"""The binary elementwise operations, on operands that broadcast.

A case has the output's sizes, as `size0` and on. Bit i of `a_axes` says whether a has axis i, or one
element there; and so for b.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from rooftile import datasets
from rooftile.formats import ArrayModule, to_host
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor
from rooftile.spec.problem import Shape
from rooftile.spec.views import view_sizes, viewed

from ..elementwise.problems import PROBLEMS as ELEMENTWISE
from ..elementwise.problems import Elementwise

MOST_RANK = 8


def case_of(a: Shape, b: Shape) -> Case:
    """Neighbouring axes that broadcast alike become one."""
    out = np.broadcast_shapes(a, b)
    padded = ((1,) * (len(out) - len(shape)) + shape for shape in (a, b))
    axes = [
        (size, (i == size, j == size)) for size, i, j in zip(out, *padded, strict=True) if size != 1
    ]
    joined = [
        (math.prod(size for size, _ in run), has)
        for has, run in groupby(axes, lambda axis: axis[1])
    ]
    joined = joined or [(1, (True, True))]
    masks = {
        f"{name}_axes": sum(has[i] << axis for axis, (_, has) in enumerate(joined))
        for i, name in enumerate("ab")
    }
    return {**{f"size{axis}": size for axis, (size, _) in enumerate(joined)}, **masks}


@dataclass(frozen=True)
class Broadcast(Problem):
    plain: Elementwise

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        out = tuple(
            case[f"size{axis}"] for axis in range(sum(key.startswith("size") for key in case))
        )
        shapes = {
            name: tuple(
                size if case[f"{name}_axes"] >> axis & 1 else 1 for axis, size in enumerate(out)
            )
            for name in "ab"
        }
        return viewed(
            {name: Tensor(self.dtype, shape) for name, shape in (shapes | {OUTPUT: out}).items()},
            case,
        )

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        a, b = arrays["a"].shape, arrays["b"].shape
        out = np.broadcast_shapes(a, b)
        usual = {
            name: Tensor(self.dtype, shape) for name, shape in (("a", a), ("b", b), (OUTPUT, out))
        }
        return {**case_of(a, b), **view_sizes(arrays, usual, ())}, out

    def ops(self, case: Case) -> int:
        return self.plain.ops({"n": self.tensors(case)[OUTPUT].size})

    def datasets(self, case: Case) -> Sequence[str]:
        if self.tensors(case)[OUTPUT].size > 2**31:
            return ("special",)
        # Where terms cancel, an overflow would depend on the order of evaluation.
        return (
            ("special", "random") if self.plain.operation.terms else ("range", "special", "random")
        )

    def inputs(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> Mapping[str, Any]:
        tensors, made = self.tensors(case), {}
        rows, *rest = tensors[OUTPUT].shape
        for name in "ab":
            own, *others = tensors[name].shape
            shape = (min(own, datasets.distinct_rows(rows, math.prod(rest))), *others)
            made[name] = datasets.repeated(datasets.draw(xp, rng, shape, self.dtype, dataset), own)
        return made

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Any], case: Case, dataset: str
    ) -> Answer:
        a, b = (
            each.ravel()
            for each in xp.broadcast_arrays(*(datasets.block_of(inputs[name]) for name in "ab"))
        )
        # On the GPU it would be held in FP32, where CuPy flushes BF16's subnormals to zero.
        if self.dtype == "bf16" and self.plain.ulps and dataset != "random":
            answer = self.plain.answer(
                np, {"a": to_host(a), "b": to_host(b)}, {"n": a.size}, dataset
            )
            answer = replace(
                answer, expected=xp.asarray(answer.expected), bound=xp.asarray(answer.bound)
            )
        else:
            answer = self.plain.answer(xp, {"a": a, "b": b}, {"n": a.size}, dataset)
        return replace(answer, noise=None, drift=None) if dataset == "range" else answer

    def probe_cases(self, preset: str) -> Sequence[Case]:
        """The indexing is the same for every operation, so one has all the shapes."""
        cases = [case_of((37, 264), (264,))]
        if preset == "full" and self.plain.operation.name == "sub":
            eight = (2, 3, 2, 3, 2, 3, 2, 16)
            alternate = [
                tuple(size if axis % 2 == odd else 1 for axis, size in enumerate(eight))
                for odd in (0, 1)
            ]
            cases += [
                case_of((), ()),
                case_of((131, 1), (77,)),
                case_of((), (5003,)),
                case_of(*alternate),
            ]
            cases += [case_of((3, 40, 1), (3, 40, 24)), {**cases[0], "b_offset": 1}]
        # Each operand in turn passes 2^31 elements.
        huge = [(2**19 + 3, 4096), (4096,)]
        return [*cases, case_of(*huge), case_of(*huge[::-1])] if preset == "full" else cases

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if (preset, self.name) != ("full", "broadcast_add_bf16"):
            return ()
        # A bias, a number for each row, a bias by channel, and an attention mask.
        shapes: list[tuple[Shape, Shape]] = [
            ((65536, 4096), (4096,)),
            ((65536, 4096), (65536, 1)),
            ((352, 256, 3136), (256, 1)),
            ((8, 32, 1024, 1024), (8, 1, 1024, 1024)),
        ]
        return [case_of(a, b) for a, b in shapes]


PROBLEMS = [
    Broadcast(f"broadcast_{name}", plain.dtype, plain.unit, plain)
    for name, plain in ELEMENTWISE.items()
    if plain.operation.operands == ["a", "b"] and plain.dtype != "f64"
]
