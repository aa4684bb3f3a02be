"""A problem owns the inputs, the answer, the tolerance and the counts of work."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from rooftile import datasets
from rooftile.errors import RooftileError
from rooftile.formats import Array, ArrayModule, Rng
from rooftile.spec.tensor import Tensor, inputs_of

Case = Mapping[str, int]
Shape = tuple[int, ...]


def case_label(case: Case) -> str:
    """A case as it stands in a table, such as 'm=64 n=32 k=16'."""
    return " ".join(f"{name}={size}" for name, size in case.items())


def parse_case(label: str) -> Case:
    """The case that `case_label` wrote, or that a user typed."""
    # A comma separates two sizes, unless a digit follows it.
    spaced = re.sub(r",(?=\s*[^\d\s])", " ", label)
    parts = re.sub(r"\s*=\s*", "=", spaced).split()
    try:
        case = {name: int(size) for name, size in (part.split("=") for part in parts)}
    except ValueError:
        raise RooftileError(f"{label!r} is not a case; write one like 'm=64 n=32 k=16'") from None
    if len(case) < len(parts):
        raise RooftileError(f"the case {label!r} names a size twice")
    return case


@dataclass(frozen=True)
class Answer:
    """What an output must hold.

    With no `bound`, `expected` is in the output's storage type and must be met exactly. Otherwise
    it is a float array, and `bound` the largest absolute error for each element. NaN passes only
    where NaN is expected; the sign of a zero counts only with `signed_zeros`. Arrays that are shorter
    than the output repeat.

    `noise` and `drift` are an honest kernel's typical error in each element before it rounds to the
    output's type: the part whose sign is random, and the part that leans one way. Each is an array, or a
    number that is a share of `bound`. With `noise`, the root-mean-square error and the bias are held
    to them. rooftile.accuracy makes such answers.
    """

    expected: Array
    bound: Array | None = None
    signed_zeros: bool = False
    noise: Array | float | None = None
    drift: Array | float | None = None


@dataclass(frozen=True)
class Starter:
    """A plain CUDA C++ kernel for `rooftile new`, with the Python that launches it.

    `cuda` defines `starter`, which takes the problem's arrays, its scalars, and then `sizes` as
    64-bit integers. `problem` is code that binds PROBLEM. `threads` is an expression of `case`.
    Scalars have the problem's type, unless `scalar_dtype` gives another.
    """

    cuda: str
    problem: str
    sizes: tuple[str, ...]
    threads: str
    opcode: str = "EXIT"
    scalar_dtype: str | None = None

    @staticmethod
    def by_name(problem: "Problem") -> str:
        """The usual value of `problem`, which does not depend on where the class is defined."""
        return f'\nPROBLEM = rooftile.problem("{problem.name}")'


@dataclass(frozen=True)
class Problem(ABC):
    """`dtype` and `unit` (tensor, sparse, pieces or scalar) name the compute roof that judges the problem.

    Sparse work counts the operations of the dense GEMM that it replaces. The roof of `pieces`, for FP32
    on tensor cores, is a sixth of BF16's. A problem whose `unit` is dram only moves memory, and its best
    result is the bandwidth roof. A case holds only sizes; a layout or a mask is a field of a subclass.
    """

    name: str
    dtype: str
    unit: str
    # Whether arrays may start at any element, and the output may be one of the inputs.
    pointwise: ClassVar[bool] = False
    # A size of the timed cases that is halved until they fit a small card, where that hardly moves the rate.
    shrinks_by: ClassVar[str | None] = None
    # What its `answer` then needs for a while, for each element of a `formats.CHUNK`.
    temporary_bytes: ClassVar[int] = 0
    # The sizes of a case that no array shows, such as a stride, each with its range. A caller gives them
    # by name, and they join the case that `fit` gives. One that is left out is its range's first.
    options: ClassVar[Mapping[str, range]] = {}
    # The fields that a caller of `rooftile.load` may replace.
    open_fields: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        """Every array, by name. A single output is usually named `out`."""

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        """Each input array in its storage type, and each scalar as a Python number.

        By default every element is drawn by itself, in each of the usual ways of rooftile.datasets.
        """
        tensors = self.tensors(case)
        host = datasets.host_generator(rng)
        scalars = {name: float(np.float32(host.normal())) for name in self.scalars}
        return scalars | {
            name: datasets.draw(xp, rng, tensors[name].shape, tensors[name].dtype, dataset)
            for name in inputs_of(tensors)
        }

    @abstractmethod
    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer | Mapping[str, Answer]:
        """What the output must hold, or, for several, what each must, by name."""

    @abstractmethod
    def ops(self, case: Case) -> int:
        """The arithmetic operations of one call. A multiply-add counts as two."""

    def bytes(self, case: Case) -> int:
        """The least traffic: every input read once and every output written once."""
        total = 0
        for tensor in self.tensors(case).values():
            passes = 2 if tensor.access == "update" else 1
            total += passes * tensor.nbytes
        return total

    def datasets(self, case: Case) -> Sequence[str]:
        """The kinds of input to probe with. Timing uses `random`, which must be among them."""
        return datasets.USUAL if type(self).inputs is Problem.inputs else ("exact", "random")

    @abstractmethod
    def probe_cases(self, preset: str) -> Sequence[Case]:
        """Cases that are probed but not timed. Timed cases are always probed as well."""

    @abstractmethod
    def cold_cases(self, preset: str) -> Sequence[Case]:
        """Cases that are timed one call at a time, with an empty L2."""

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        """Cases that are timed back to back, at the power limit."""
        return ()

    def typical_case(self) -> Case:
        """What `rooftile bench` times if it is given no case and the preset has none."""
        cases = self.cold_cases("quick") or self.cold_cases("full") or self.probe_cases("full")
        return cases[0]

    @property
    def scalars(self) -> Sequence[str]:
        """The operands that are numbers. Callers give them after the arrays."""
        return ()

    @property
    def structured_inputs(self) -> Sequence[str]:
        """The float inputs of which no element may be changed alone, such as a triangular matrix."""
        return ()

    def check_scalars(self, scalars: Mapping[str, float]) -> None:  # noqa: B027  (most take any)
        """For `rooftile.load`: raises ValueError for values that the problem does not define."""

    def check_results(self, results: Sequence[Array]) -> None:  # noqa: B027  (most have nothing to report)
        """For `rooftile.load`: raises ValueError if the outputs, in order, show that an input was bad."""

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape | Mapping[str, Shape]]:
        """For `rooftile.load`: the case that a caller's arrays make, and the shape of `out`.

        For other outputs give shapes by name; one that is left out has its shape in `tensors`.
        `arrays` has every input, and the outputs that were given. Raises ValueError for a misfit.
        """
        raise RooftileError(f"{self.name} cannot be called from Python: its class defines no `fit`")

    def with_fields(self, fields: Mapping[str, Any]) -> Self:
        """For `rooftile.load`: the problem with other values in some of its `open_fields`.

        A subclass refuses values that make no sense in its `__post_init__`.
        """
        for name, value in fields.items():
            if name not in self.open_fields:
                known = ", ".join(self.open_fields) or "none"
                raise RooftileError(f"{self.name} has no field {name!r} to set; it has {known}")
            if isinstance(getattr(self, name), bool) and not isinstance(value, bool):
                raise RooftileError(f"{self.name}: {name} must be True or False, not {value!r}")
        return replace(self, **fields)

    def starter(self) -> Starter | None:
        """The kernel that `rooftile new` writes for this problem, if it has one."""
        return None
