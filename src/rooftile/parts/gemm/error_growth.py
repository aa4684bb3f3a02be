"""An experiment that sets a GEMM's error beside its baseline's, as K grows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from rooftile.spec import Case, Experiment, Kernel, Lab, Observation, Unsupported


def _errors(lab: Lab, kernel: Kernel, case: Case, dataset: str) -> list[float]:
    """The relative root-mean-square error of each of its variants."""
    return [
        math.sqrt(float(((got - exact) ** 2).sum()) / float((exact * exact).sum()))
        for got, exact in lab.results(kernel, case, dataset)
    ]


def _compare(
    ours: Kernel, baseline: Kernel, others: Mapping[str, Kernel], cases: Sequence[Case], lab: Lab
) -> Iterator[Observation]:
    for case in cases:
        for dataset in ("same_sign", "random"):
            mine = _errors(lab, ours, case, dataset)
            theirs = _errors(lab, baseline, case, dataset)
            if not mine or not theirs:
                continue
            row: dict[str, str | float | None] = {
                **case,
                "dataset": dataset,
                "error": mine[0],
                # A library lists its own first choice first, and a plain call gets that.
                "first_baseline_error": theirs[0],
                "least_baseline_error": min(theirs),
                "most_baseline_error": max(theirs),
                "over_baseline": mine[0] / min(theirs),
                "over_first_baseline": mine[0] / theirs[0],
            }
            for column, kernel in others.items():
                row[column] = min(_errors(lab, kernel, case, dataset), default=None)
            yield row


def _run(
    ours: Kernel, baseline: Kernel, others: Mapping[str, Kernel], cases: Sequence[Case], lab: Lab
) -> Iterator[Observation] | Unsupported:
    if lab.hardware.target != "sm_90a":
        return Unsupported(f"our {ours.problem.name} needs sm_90a")
    if lab.preset == "quick":
        return Unsupported("it runs only in the full preset")
    return _compare(ours, baseline, others, cases, lab)


def error_growth(
    name: str, ours: Kernel, baseline: Kernel, cases: Sequence[Case], **others: Kernel
) -> Experiment:
    """Each of `others` gives its least error in a column of that name."""
    run = partial(_run, ours, baseline, others, cases)
    return Experiment(name, name, (), run, contestants=tuple((ours, case) for case in cases))
