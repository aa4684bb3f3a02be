"""The problem that `problem_from` makes."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from rooftile import datasets
from rooftile.accuracy import sampled
from rooftile.errors import RooftileError, suggestion
from rooftile.expressions import evaluate, names_in
from rooftile.formats import FLOATS, Array, ArrayModule, decode, encode, storage
from rooftile.reference.operands import DATASETS, Declared, declared
from rooftile.spec import Answer, Case, Problem, Tensor, case_label
from rooftile.spec.problem import Shape

# Untimed calls get this multiple of each float scalar, so that a kernel cannot have it built in.
_OTHER_SCALAR = 0.75
# Equal terms all round the same way, so their sum errs as one would that is this many times as long.
_EQUAL_TERMS = 16
_RAGGED = (1003, 37, 5, 3)
# Past the blocks and the shared-memory rows that kernels are usually written for.
_LONG = 8200
# A probe may have arrays of this many elements, or as large as a timed case's.
_PROBE_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class FromReference(Problem):
    """`problem_from` makes one, and says what the fields mean."""

    reference: Callable[..., Any]
    reads: Mapping[str, Declared] = field(hash=False)
    writes: Mapping[str, Declared] = field(hash=False)
    numbers: Mapping[str, float] = field(hash=False)
    cases: Sequence[Case] = field(hash=False)
    sums_over: tuple[str, ...]
    count_ops: Callable[[Case], int] | None
    arrays: str
    # A module's layers and the source of their `forward`, for the hash of a row.
    module: str = ""

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        tensors = {name: Tensor(each.dtype, each.shape(case)) for name, each in self.reads.items()}
        for name, each in self.writes.items():
            access: Literal["update", "write"] = "update" if name in self.reads else "write"
            tensors[name] = Tensor(each.dtype, each.shape(case), access=access)
        return tensors

    def datasets(self, case: Case) -> Sequence[str]:
        return DATASETS

    @property
    def structured_inputs(self) -> Sequence[str]:
        return [name for name, each in self.reads.items() if each.domain]

    def inputs(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> Mapping[str, Any]:
        made: dict[str, Any] = {}
        for name, value in self.numbers.items():
            is_kept = dataset == "random" or isinstance(value, int)
            made[name] = value if is_kept else _other(value)
        block = self._block(xp, case)
        for name, each in self.reads.items():
            made[name] = each.draw(xp, rng, block, dataset)
            if each.shape(block) != each.shape(case):
                made[name] = datasets.Repeating(made[name])
        return made

    def _block(self, xp: ArrayModule, case: Case) -> Case:
        """The case with fewer rows, if it is large and its rows are independent. The others repeat them."""
        size = self._row_size
        if not size or not case[size]:
            return case
        row_length = max(tensor.size for tensor in self.tensors(case).values()) // case[size]
        rows = datasets.distinct_rows(case[size], max(1, row_length))
        if rows == case[size] or not self._has_independent_rows(xp, case, size):
            return case
        return {**case, size: rows}

    @cached_property
    def _row_size(self) -> str | None:
        """The size that is the first axis of every output, and is nowhere but on a first axis."""
        firsts = {each.axes[:1] for each in self.writes.values()}
        size = "".join(firsts.pop())
        if firsts or size not in self.cases[0] or size in self.sums_over:
            return None
        for each in (*self.reads.values(), *self.writes.values()):
            is_rows = each.axes[:1] == (size,)
            is_matrix = each.domain in ("lower", "upper") and len(each.axes) == 2
            if each.sizes.count(size) != is_rows or (is_rows and is_matrix):
                return None
        return size

    def _has_independent_rows(self, xp: ArrayModule, case: Case, size: str) -> bool:
        """Whether the last two of five rows give the same by themselves."""
        rng = xp.random.default_rng(0)
        five = {**case, size: 5}
        drawn = {name: each.draw(xp, rng, five, "random") for name, each in self.reads.items()}
        arrays = self._widened(xp, drawn)
        last = {
            name: array[3:] if self.reads[name].axes[:1] == (size,) else array
            for name, array in arrays.items()
        }
        # A reference may have the count of rows built in.
        with suppress(Exception):
            whole = self._evaluate(xp, arrays, self.numbers, five)
            part = self._evaluate(xp, last, self.numbers, {**case, size: 2})
            return all(
                bool(
                    xp.allclose(whole[name][-part[name].size :], part[name], rtol=1e-9, atol=1e-14)
                )
                for name in whole
            )
        return False

    def _widened(self, xp: ArrayModule, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Floats in float64, and integers as they are."""
        arrays = {name: datasets.block_of(inputs[name]) for name in self.reads}
        return {
            name: decode(xp, arrays[name], each.dtype) if each.dtype in FLOATS else arrays[name]
            for name, each in self.reads.items()
        }

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Any], case: Case, dataset: str
    ) -> Mapping[str, Answer]:
        exact = self._widened(xp, inputs)
        for name in self.reads:
            if isinstance(inputs[name], datasets.Repeating):
                case = {**case, self.reads[name].axes[0]: len(exact[name])}
        scalars = {name: inputs[name] for name in self.numbers}

        def formula(arrays: Mapping[str, Array]) -> dict[str, Array]:
            return self._evaluate(xp, {**exact, **arrays}, scalars, case)

        floats = {name: each.dtype for name, each in self.writes.items() if each.dtype in FLOATS}
        expected = formula({})
        for name in floats:
            if expected[name].dtype != xp.float64:
                raise RooftileError(
                    f"{self.name}: the reference gave {name} as {expected[name].dtype}; "
                    "it must compute in the type of its inputs, and cast nothing"
                )
        in_own_types = None
        if self.arrays == "torch" and {"f16", "bf16"} & set(floats.values()):
            # It may mix types in a way that PyTorch takes only once they are all widened.
            with suppress(RuntimeError):
                in_own_types = self._evaluate(xp, exact, scalars, case, in_own_types=True)
        terms = math.prod(case[size] for size in self.sums_over)
        bounded = sampled(
            xp,
            formula,
            {name: exact[name] for name, each in self.reads.items() if each.dtype in FLOATS},
            {name: expected[name] for name in floats},
            floats,
            terms * _EQUAL_TERMS if dataset == "masked" and terms > 1 else terms,
            in_own_types=in_own_types,
            roundings_agree=dataset == "shifted",
        )
        return {
            name: bounded.get(name) or Answer(expected[name].astype(storage(each.dtype)))
            for name, each in self.writes.items()
        }

    def _evaluate(
        self,
        xp: ArrayModule,
        arrays: Mapping[str, Array],
        scalars: Mapping[str, float],
        case: Case,
        *,
        in_own_types: bool = False,
    ) -> dict[str, Array]:
        """Each output, flattened."""
        # Copies, since a reference may work in place.
        given = {name: xp.array(array) for name, array in arrays.items()}
        if self.arrays == "torch":
            from rooftile.reference import pytorch

            floats = {name: each.dtype for name, each in self.reads.items() if each.dtype in FLOATS}
            is_wide = not in_own_types and all(given[name].dtype == xp.float64 for name in floats)
            own_types = floats if in_own_types else {}
            made, given = pytorch.call(self.reference, given, scalars, own_types, wide=is_wide)
            named = self._named(made, given, case)
            return {name: pytorch.as_array(xp, value) for name, value in named.items()}
        with np.errstate(all="ignore"):
            named = self._named(self.reference(**given, **scalars), given, case)
        return {name: xp.ascontiguousarray(xp.asarray(named[name]).reshape(-1)) for name in named}

    def _named(self, made: Any, given: Mapping[str, Array], case: Case) -> dict[str, Array]:
        """What the reference returned, by name. It may leave out the operands that it updated in place."""
        updated = {name: given[name] for name in self.writes if name in self.reads}
        values = [] if made is None else made if isinstance(made, tuple | list) else [made]
        names = list(self.writes)
        if len(values) < len(names):
            names = [name for name in names if name not in updated]
        returned = made if isinstance(made, Mapping) else dict(zip(names, values, strict=False))
        named = updated | dict(returned)
        are_arrays = all(hasattr(value, "shape") for value in named.values())
        is_surplus = not isinstance(made, Mapping) and len(values) > len(names)
        if named.keys() != self.writes.keys() or is_surplus or not are_arrays:
            what = self.module.partition("(")[0] or "the reference"
            raise RooftileError(f"{self.name}: {what} must return {', '.join(self.writes)}")
        for name, each in self.writes.items():
            shape = tuple(named[name].shape)
            if shape != each.shape(case):
                raise RooftileError(
                    f"{self.name}: the reference gave {name} the shape {shape}, not {each.shape(case)}"
                )
        return named

    def ops(self, case: Case) -> int:
        if self.count_ops:
            return self.count_ops(case)
        return self._elements(case)

    def _elements(self, case: Case) -> int:
        return max(tensor.size for tensor in self.tensors(case).values())

    def probe_cases(self, preset: str) -> Sequence[Case]:
        """The least sizes, odd ones, and each size in turn longer than in any timed case."""
        sizes = list(self.cases[0])
        ragged = (_RAGGED + (2,) * len(sizes))[: len(sizes)]
        forms = [(1,) * len(sizes), ragged, ragged[::-1]]
        found = [self._possible(dict(zip(sizes, form, strict=True))) for form in forms]
        for size in self.sums_over or sizes[-1:]:
            doubled = 2 * max(case[size] for case in self.cases) + 8
            longer = [dict.fromkeys(sizes, 3) | {size: n} for n in (max(_LONG, doubled), doubled)]
            cases = [case for case in map(self._possible, longer) if case]
            found += [case for case in cases if self._elements(case) <= _PROBE_ELEMENTS][:1]
        return list({case_label(case): case for case in found if case}.values())

    def _possible(self, case: Case) -> Case | None:
        """The case, with the sizes raised that leave an axis such as `h - 2` empty."""
        operands = [*self.reads.values(), *self.writes.values()]
        lengths = [length for each in operands for length in each.lengths]
        raised = dict(case)
        while empty := [length for length in lengths if evaluate(length, raised) < 1]:
            # Toward a timed case, at which nothing is empty.
            sizes = [
                size
                for size in names_in(empty[0])
                if raised[size] < self.cases[0][size]
                and evaluate(empty[0], raised | {size: 2 * self.cases[0][size]})
                > evaluate(empty[0], raised)
            ]
            if not sizes:
                return None
            raised[sizes[0]] += 1
        return raised

    def cold_cases(self, preset: str) -> Sequence[Case]:
        return self.cases

    @property
    def scalars(self) -> Sequence[str]:
        return tuple(self.numbers)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Mapping[str, Shape]]:
        operands = {n: each for n, each in {**self.reads, **self.writes}.items() if n in arrays}
        sizes: dict[str, int] = {}
        for name, each in operands.items():
            known = zip(each.axes, arrays[name].shape, strict=False)
            sizes = {axis: size for axis, size in known if axis in self.cases[0]} | sizes
        for name, each in operands.items():
            shape = arrays[name].shape
            is_known = set(Declared(each.dtype, each.axes).sizes) <= sizes.keys()
            if len(shape) != len(each.axes) or (is_known and shape != each.shape(sizes)):
                axes = each.shape(sizes) if len(shape) == len(each.axes) else each.axes
                wanted = ", ".join(str(sizes.get(str(axis), axis)) for axis in axes)
                raise ValueError(f"{name} must have the shape ({wanted}), not {shape}")
        if unknown := [size for size in self.cases[0] if size not in sizes]:
            raise ValueError(f"no input has the size {unknown[0]}, so pass the outputs too")
        return {size: sizes[size] for size in self.cases[0]}, {}


def _other(scalar: float) -> float:
    return float(encode(np, scalar * _OTHER_SCALAR, "f32"))


def problem_from(
    name: str,
    reference: Callable[..., Any],
    *,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    cases: Sequence[Case],
    scalars: Mapping[str, float] | None = None,
    sums_over: str | Sequence[str] = (),
    ops: Callable[[Case], int] | None = None,
    arrays: Literal["cupy", "torch"] = "cupy",
) -> Problem:
    """A problem whose kernels compute `reference` as exactly as its operands' types allow.

    `reference` gets the inputs and scalars by name, and returns the outputs: one array, a tuple or a
    dict. It is called in float64 and in float32. It may be a `torch.nn.Module`, whose parameters become
    further inputs. Each array is declared like "bf16[rows, n - 2]", "f32[n, n] lower" or
    "s64[rows] in range(n)". One that is both an input and an output is updated in place. `cases` are
    timed, with the given `scalars`. `sums_over` names the sizes that it adds along, which widens the
    bound. Without `ops`, the count is one for each element of the largest array.
    """
    if arrays not in ("cupy", "torch"):
        raise RooftileError(f"{name}: arrays must be 'cupy' or 'torch', not {arrays!r}")
    if not (inputs and outputs and cases):
        raise RooftileError(f"{name} needs at least one input, one output and one case")
    reads = {key: declared(key, text, is_input=True) for key, text in inputs.items()}
    writes = {key: declared(key, text, is_input=False) for key, text in outputs.items()}
    parameters: dict[str, Declared] = {}
    module = ""
    torch = sys.modules.get("torch")
    if torch and isinstance(reference, torch.nn.Module):
        from rooftile.reference import pytorch

        parameters = pytorch.parameters_of(reference)
        module = pytorch.described(reference)
        reference = pytorch.as_function(reference)
        arrays = "torch"

    numbers = dict(scalars or {})
    names = [*(reads | writes), *parameters, *numbers]
    twice = [each for each in names if names.count(each) > 1]
    # An array of this name is always taken for an output.
    if "out" in inputs and "out" not in outputs:
        twice.append("out")
    if twice:
        raise RooftileError(
            f"{name}: {twice[0]} must be just one of an input, an output or a scalar"
        )
    for key in reads.keys() & writes.keys():
        if (reads[key].dtype, reads[key].axes) != (writes[key].dtype, writes[key].axes):
            raise RooftileError(
                f"{name}: {key} is updated in place, so it must keep its type and axes"
            )
    operands = [*reads.items(), *writes.items()]
    sizes = list(dict.fromkeys(size for _, each in operands for size in each.sizes))
    for case in cases:
        if set(case) != set(sizes):
            raise RooftileError(
                f"{name}: the case '{case_label(case)}' must give {', '.join(sizes)}"
            )
        for key, each in operands:
            if min(each.shape(case), default=0) < 0:
                raise RooftileError(f"{name}: at '{case_label(case)}', {key} has a negative size")
    summed = (sums_over,) if isinstance(sums_over, str) else tuple(sums_over)
    for size in summed:
        if size not in sizes:
            raise RooftileError(f"{name}: sums_over names {size!r}; {suggestion(size, sizes)}")
    return FromReference(
        name=name,
        dtype="f32",
        unit="scalar",
        reference=reference,
        reads=reads | parameters,
        writes=writes,
        numbers=numbers,
        cases=[{size: case[size] for size in sizes} for case in cases],
        sums_over=summed,
        count_ops=ops,
        arrays=arrays,
        module=module,
    )
