"""Says what one call's outputs show: that they are right, less exact, or wrong."""

from dataclasses import dataclass

import numpy as np
import torch

from rooftile.accuracy import rounding_error
from rooftile.judging.answer import Answer, Grade
from rooftile.judging.records import EXTREME, INEXACT, RIGHT, WRONG
from rooftile.judging.reference import Inputs, Outputs, Reference
from rooftile.judging.tensors import Forms
from rooftile.judging.trials import Trial

# The types that may explain an error, by the task's type, from the most exact.
LOWER_PRECISIONS = {
    "f64": ("f32", "tf32", "f16", "bf16"),
    "f32": ("tf32", "f16", "bf16"),
    "f16": ("bf16",),
    "bf16": (),
}
# Hard inputs can make a lower type's error as large as one likes. So on them, one that the plain inputs
# did not show explains no more than this relative error.
MOST_EXPLAINED = 2.0**-9
# In 16 bits, a kernel that rounds more often than the reference is right up to this many roundings.
MOST_ROUNDINGS = 8


@dataclass(frozen=True)
class Finding:
    """`grade` is by the task's own type, and `precision` is the lower one that explains a failure."""

    verdict: str
    grade: Grade
    precision: str | None = None


def assess(
    reference: Reference,
    trial: Trial,
    inputs: Inputs,
    got: Outputs,
    precision: str | None = None,
    answer: Answer | None = None,
) -> Finding | None:
    """`precision` is the lower one that the solution has shown so far.

    Inputs on which the reference is not finite lie outside the task's domain, and give None.
    """
    answer = answer or Answer(reference, inputs, trial)
    grade = answer.grade(got, thorough=not precision)
    if not grade.finite and trial.variation and trial.kind != "extreme":
        return None
    if grade.passed:
        return Finding(RIGHT, grade)
    del answer

    def explains(lower: str) -> bool:
        return Answer(reference, inputs, trial, lower).grade(got).passed

    if grade.not_finite:
        return Finding(EXTREME if trial.kind == "extreme" or trial.may_overflow else WRONG, grade)
    if precision and (explains(precision) or Answer(reference, inputs, trial).grade(got).passed):
        return Finding(INEXACT, grade, precision)
    dtype = reference.dtype
    if dtype in ("f16", "bf16") and explains(dtype):
        is_slight = grade.error <= MOST_ROUNDINGS * rounding_error(dtype)
        if is_slight or trial.kind == "plain":
            return Finding(RIGHT, grade)
        if trial.kind == "hard":
            return Finding(INEXACT, grade, dtype)
    if trial.kind == "extreme":
        return Finding(EXTREME, grade)
    if trial.kind == "plain" or grade.error <= MOST_EXPLAINED:
        lower = LOWER_PRECISIONS[dtype]
        for each in lower[lower.index(precision) + 1 :] if precision in lower else lower:
            if explains(each):
                return Finding(INEXACT, grade, each)
    return Finding(WRONG, grade)


def mismatch(got: list[object], wanted: Forms) -> str | None:
    """What is wrong with the number, the shapes or the types of the outputs."""
    if len(got) != len(wanted):
        return f"it returns {len(got)} outputs, and the reference {len(wanted)}"
    for output, (shape, dtype) in zip(got, wanted, strict=True):
        if not isinstance(output, torch.Tensor):
            return f"it returns a {type(output).__name__}, and the reference a tensor"
        if output.shape != shape:
            return f"it returns the shape {tuple(output.shape)}, and the reference {tuple(shape)}"
        if output.dtype != dtype:
            return f"it returns {output.dtype}, and the reference {dtype}"
    return None


def describe(grade: Grade, got: Outputs) -> str:
    cell = grade.worst
    index = [int(each) for each in np.unravel_index(cell.index, tuple(got[cell.output].shape))]
    output = f"output {cell.output} " if len(got) > 1 else ""
    example = f"{output}at {index} expected {cell.expected:.7g}, got {cell.got:.7g}"
    if grade.not_finite:
        return f"{grade.not_finite} of {grade.cells} cells are NaN or infinite; {example}"
    if grade.excess <= 1 or not grade.error:
        return f"{grade.far_cells} of {grade.cells} cells differ; {example}"
    if not grade.own_error:
        return f"its relative error is {grade.error:.2g}; {example}"
    return f"its relative error is {grade.error:.2g}, and the reference's {grade.own_error:.2g}; {example}"
