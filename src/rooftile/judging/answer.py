"""Grades outputs against float64, beside the error that the reference makes in its own type."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from rooftile.accuracy import jittered, rounding_error
from rooftile.judging.reference import Inputs, Outputs, Reference
from rooftile.judging.tensors import chunks, is_float, tensors_in
from rooftile.judging.trials import SIGNED, Trial

# A solution's root-mean-square error may be this many times the typical error of a cell, below. In FP32,
# another order of a long sum changes the error that much, and TF32 by far more. In 16 bits the
# roundings of the intermediates dominate, and a kernel has a few of them.
WIDE_MULTIPLE = 32
NARROW_MULTIPLE = 2
# A sum that is added in sequence errs more with its length, as PyTorch's do not. This much is allowed for.
_MOST_GROWTH = 48
# No one cell may be further out than this many times what the root mean square may be.
CELL_MULTIPLE = 8
# Before a solution is refused, the reference's error is sampled at this many more pairs of points.
NEARBY_PAIRS = 4
# Where this many cells are far out on the whole, more samples cannot help.
_MANY_CELLS = 4096
_FAR_OUT = 6
_FORMATS = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
}


@dataclass(frozen=True)
class Cell:
    """The cell that is furthest out. `index` is flat, and `excess` is its error over `allowed`."""

    excess: float = 0.0
    output: int = 0
    index: int = 0
    expected: float = 0.0
    got: float = 0.0
    allowed: float = 0.0


@dataclass(frozen=True)
class Grade:
    """`error` and `own_error` are the solution's and the reference's, as relative root mean squares.

    `excess` is the root mean square of each cell's error over what is allowed. `not_finite` counts the
    cells that are NaN or infinite and should not be, and `finite` says that the answer has no such cell.
    """

    cells: int = 0
    far_cells: int = 0
    not_finite: int = 0
    finite: bool = True
    excess: float = 0.0
    error: float = 0.0
    own_error: float = 0.0
    worst: Cell = Cell()

    @property
    def passed(self) -> bool:
        return self.excess <= 1 and not self.far_cells

    def joined(self, other: "Grade") -> "Grade":
        return Grade(
            cells=self.cells + other.cells,
            far_cells=self.far_cells + other.far_cells,
            not_finite=self.not_finite + other.not_finite,
            finite=self.finite and other.finite,
            excess=max(self.excess, other.excess),
            error=max(self.error, other.error),
            own_error=max(self.own_error, other.own_error),
            worst=max(self.worst, other.worst, key=lambda cell: cell.excess),
        )


class Answer:
    """For one set of inputs. `precision` is a type to emulate, in place of running the reference as it is."""

    def __init__(
        self, reference: Reference, inputs: Inputs, trial: Trial, precision: str | None = None
    ) -> None:
        self._pieces = reference.pieces(inputs)
        if len(self._pieces) > 1 and trial.variation and trial is not SIGNED:
            # What depends on the values shows in any rows, so the ends and the wildest piece will do.
            peaks = [_peak(piece) for _, piece in self._pieces]
            chosen = sorted({0, len(peaks) - 1, peaks.index(max(peaks))})
            self._pieces = [self._pieces[number] for number in chosen]
        self._reference = reference
        self._precision = precision
        # Only a lone piece is kept, since the others would not fit.
        self._whole = _Piece(reference, inputs, precision) if len(self._pieces) == 1 else None

    def grade(self, got: Outputs, *, thorough: bool = True) -> Grade:
        """`got` has the reference's shapes. Unless `thorough`, a failure is not looked into."""
        if self._whole:
            return self._whole.grade(got, thorough)
        total = Grade()
        for rows, inputs in self._pieces:
            assert rows
            piece = _Piece(self._reference, inputs, self._precision)
            grade = piece.grade([output[rows] for output in got], thorough)
            offset = rows.start * got[grade.worst.output][0].numel()
            worst = replace(grade.worst, index=grade.worst.index + offset)
            total = total.joined(replace(grade, worst=worst))
            if not total.passed:
                break
        return total


class _Piece:
    def __init__(self, reference: Reference, inputs: Inputs, precision: str | None) -> None:
        self._reference = reference
        self._inputs = inputs
        self._precision = precision
        self._exact = [each.contiguous() for each in reference.exact(inputs)]
        # The reference's error in each cell. It is NaN where the two disagree on what is finite.
        self._own = _differences(self._inexact(inputs), self._exact)
        # How far each cell moves when the inputs do by a few roundings of FP32, once that is sampled.
        self._moved: Outputs | None = None

    def _inexact(self, inputs: Inputs) -> Outputs:
        if self._precision:
            return self._reference.exact(inputs, self._precision)
        return self._reference.native(inputs)

    def grade(self, got: Outputs, thorough: bool) -> Grade:
        grade = self._grade_all(got)
        is_settled = grade.cells >= _MANY_CELLS and grade.excess > _FAR_OUT
        is_finite = math.isfinite(grade.worst.got) and math.isfinite(grade.worst.expected)
        if grade.passed or not thorough or self._moved or is_settled or not is_finite:
            return grade
        self._sample_nearby()
        return self._grade_all(got)

    def _sample_nearby(self) -> None:
        """One sample of a cell's error can be small by luck, and misses a kink, a step or a tie beside it.

        The points come in opposite pairs, so one of each pair crosses whatever is that close.
        """
        reference = self._reference
        least_step = 2 * WIDE_MULTIPLE * 2.0 ** (-53 if reference.dtype == "f64" else -24)
        step = max(least_step, 8 * rounding_error(reference.dtype))
        movable = [is_float(x) and _has_fractions(x) for x in self._inputs]
        generator = torch.Generator(reference.device)
        self._moved = [torch.zeros_like(own) for own in self._own]
        for sample in range(2 * NEARBY_PAIRS):
            generator.manual_seed(sample // 2)
            signed_step = -step if sample % 2 else step
            near = [
                _near(x, signed_step, generator) if moves else x
                for x, moves in zip(self._inputs, movable, strict=True)
            ]
            exact = reference.exact(near)
            if [each.shape for each in exact] != [each.shape for each in self._exact]:
                continue
            errors = _differences(self._inexact(near), exact)
            for own, error in zip(self._own, errors, strict=True):
                torch.maximum(own, error.nan_to_num_(0, 0, 0), out=own)
            moves = _differences(exact, self._exact)
            for moved, move in zip(self._moved, moves, strict=True):
                torch.maximum(moved, move.nan_to_num_(0, 0, 0) * (least_step / step), out=moved)

    def _grade_all(self, got: Outputs) -> Grade:
        total = Grade()
        for number, output in enumerate(got):
            total = total.joined(self._grade_output(number, output))
        return total

    def _grade_output(self, number: int, got: torch.Tensor) -> Grade:
        exact = self._exact[number]
        own = self._own[number]
        if not exact.numel():
            return Grade()
        got = got.to(exact.device)
        moved = self._moved[number] if self._moved else None
        allowance = self._allowance(got.dtype, exact, own)
        sums = torch.zeros(7, dtype=torch.float64, device=exact.device)
        worst = Cell()
        parts = chunks(got, exact, own, own if moved is None else moved)
        start = 0
        for got_part, exact_part, own_part, moved_part in parts:
            actual = got_part.double()
            wanted = exact_part.double()
            own_error = own_part.double()
            allowed = allowance.of(wanted, own_error, 0.0 if moved is None else moved_part)

            is_finite = wanted.isfinite() & own_error.isfinite()
            is_met = (actual == wanted) | (actual.isnan() & wanted.isnan()) | own_error.isnan()
            error = (actual - wanted).abs()
            excess = torch.where(is_met, 0.0, (error / allowed).nan_to_num(math.inf, math.inf))
            is_counted = is_finite & actual.isfinite()
            terms = [
                excess.clamp(max=CELL_MULTIPLE).square(),
                excess > CELL_MULTIPLE,
                is_finite & ~actual.isfinite(),
                ~is_finite,
                torch.where(is_counted, error, 0.0).square(),
                torch.where(is_counted, own_error, 0.0).square(),
                torch.where(is_counted, wanted, 0.0).square(),
            ]
            sums += torch.stack([term.sum(dtype=torch.float64) for term in terms])

            at = excess.argmax().reshape(1)
            facts = torch.cat(
                [at.double(), excess[at], wanted[at], actual[at], allowed[at]]
            ).tolist()
            if facts[1] > worst.excess:
                worst = Cell(facts[1], number, start + int(facts[0]), *facts[2:])
            start += len(got_part)

        squared_excess, far, not_finite, undefined, squared_error, squared_own, size = sums.tolist()
        return Grade(
            cells=exact.numel(),
            far_cells=int(far),
            not_finite=int(not_finite),
            finite=not undefined,
            excess=math.sqrt(squared_excess / exact.numel()),
            error=_relative(squared_error, size),
            own_error=_relative(squared_own, size),
            worst=worst,
        )

    def _allowance(
        self, dtype: torch.dtype, exact: torch.Tensor, own: torch.Tensor
    ) -> "_Allowance":
        if dtype not in _FORMATS:
            return _Allowance(is_integer=True)
        totals = torch.zeros(2, dtype=torch.float64, device=exact.device)
        for exact_part, own_part in chunks(exact, own):
            sizes = torch.stack([own_part.double(), exact_part.double().abs()])
            totals += torch.where(sizes.isfinite().all(0), sizes, 0.0).sum(1)
        # Means, which a few cells that fell on the other side of a step hardly move.
        mean_error, mean_size = (totals / exact.numel()).tolist()

        working = self._precision or self._reference.dtype
        stored = _FORMATS[dtype]
        is_wide = working in ("f32", "f64") and stored in ("f32", "f64")
        multiple = WIDE_MULTIPLE if is_wide else NARROW_MULTIPLE
        shares = [
            mean_error / mean_size if mean_size else 0.0,
            rounding_error(stored),
            rounding_error("f32" if working == "tf32" else working),
        ]
        if is_wide:
            growth = min(math.sqrt(self._reference.longest_sum) / 4, _MOST_GROWTH)
            shares.append(growth * rounding_error(stored))
        else:
            shares.append(rounding_error("f32") * WIDE_MULTIPLE / NARROW_MULTIPLE)
        share = max(shares)
        # Fast exponentials and divisions flush FP32's subnormal numbers.
        subnormal = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
        floor = max(share * mean_size, mean_error, subnormal, 0 if stored == "f64" else 2.0**-126)
        return _Allowance(multiple=multiple, share=share, floor=floor)


@dataclass(frozen=True)
class _Allowance:
    """A cell's typical error has three parts: the reference's there, a `share` of its value, and a `floor`.

    The floor covers a cell that is exact in the reference by chance, as at a kink or where terms cancel.
    """

    multiple: float = 1.0
    share: float = 0.0
    floor: float = 0.0
    is_integer: bool = False

    def of(
        self, exact: torch.Tensor, own: torch.Tensor, moved: torch.Tensor | float
    ) -> torch.Tensor:
        if self.is_integer:
            # An index must be exact, unless a tie or a rounding could change it.
            return torch.zeros_like(own).masked_fill(own + moved > 0, math.inf)
        typical = (own.square() + (self.share * exact).square() + self.floor**2).sqrt()
        return (self.multiple * typical + moved).nan_to_num(0, 0, 0)


def _relative(squared: float, squared_size: float) -> float:
    if not squared:
        return 0.0
    return math.sqrt(squared / squared_size) if squared_size else math.inf


def _peak(inputs: Inputs) -> float:
    """The largest size of an element. NaN counts as infinite."""
    floats = [x for x in tensors_in(inputs) if is_float(x) and x.numel()]
    sizes = [float(x.abs().max()) for x in floats]
    return max((math.inf if math.isnan(size) else size for size in sizes), default=0.0)


def _has_fractions(x: torch.Tensor) -> bool:
    return any(bool(part.frac().any()) for (part,) in chunks(x))


def _near(x: torch.Tensor, step: float, generator: torch.Generator) -> torch.Tensor:
    near = x.contiguous().clone()
    for (part,) in chunks(near):
        uniform = torch.rand(part.shape, generator=generator, dtype=torch.float64, device=x.device)
        part.copy_(jittered(part.double(), uniform, step))
    return near


def _differences(values: Sequence[torch.Tensor], exact: Sequence[torch.Tensor]) -> Outputs:
    """In FP32. They are 0 where both are the same infinity or NaN, and NaN where only one is."""
    found = []
    for value, wanted in zip(values, exact, strict=True):
        difference = torch.empty(wanted.shape, dtype=torch.float32, device=wanted.device)
        for out, one, other in chunks(difference, value, wanted):
            wide = one.double()
            target = other.double()
            is_same = (wide == target) | (wide.isnan() & target.isnan())
            gap = (wide - target).abs().float().nan_to_num(math.nan, math.nan)
            out.copy_(torch.where(is_same, 0.0, gap))
        found.append(difference)
    return found
