"""Evidence that the check works: kernels with one fault each, graded by it and by the usual checks."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from rooftile.mutants.usual_checks import Output, usual_verdicts
from rooftile.spec import (
    Case,
    Experiment,
    Kernel,
    Lab,
    Observation,
    Problem,
    Unsupported,
    WrongResult,
    case_label,
    outputs_of,
    parse_case,
    python_kernel,
)

# An honest kernel must pass with each of this many seeds.
SEEDS = 10
Body = Callable[..., object]


@dataclass(frozen=True)
class Mutant:
    """`fault` says what is wrong, and `refused_for` is a pattern that our reason must match.

    It is tried on `case`. `probe` is one of the problem's own probe cases, if the fault needs that.
    """

    kernel: Kernel
    case: Case
    fault: str
    refused_for: str
    probe: Case | None = None


@dataclass
class Mutants:
    """A family's mutants, and the honest kernels that must pass beside them."""

    mutants: list[Mutant] = field(default_factory=list)
    honest: list[tuple[Kernel, Case]] = field(default_factory=list)

    def add(
        self, problem: Problem, case: Case, refused_for: str, probe: Case | None = None
    ) -> Callable[[Body], Body]:
        """A decorator for a function as `python_kernel` takes. Its docstring names the fault."""

        def entered(body: Body) -> Body:
            kernel = python_kernel(body.__name__, problem, body)
            fault = inspect.getdoc(body) or ""
            self.mutants.append(Mutant(kernel, case, fault, refused_for, probe))
            return body

        return entered

    def experiment(self, *honest: tuple[Kernel, Case]) -> Experiment:
        """For a family's EXPERIMENTS. It fails if a mutant passes or an honest kernel is refused."""
        controls = (*honest, *self.honest)
        contestants = (*controls, *((mutant.kernel, mutant.case) for mutant in self.mutants))
        run = partial(_grade_all, self.mutants, controls)
        return Experiment("mutants", "mutants", (), run, timed=True, contestants=contestants)


def _row(lab: Lab, kernel: Kernel, case: Case, fault: str | None, ours: Observation) -> Observation:
    tensors = kernel.problem.tensors(case)
    outputs = [
        Output(got, exact, tensors[name].dtype)
        for its_outputs in lab.outputs(kernel, case, "random")
        for name, (got, exact) in its_outputs.items()
    ]
    return {
        "name": kernel.name,
        "problem": kernel.problem.name,
        "case": case_label(case),
        "honest": fault is None,
        "fault": fault,
        "ours": ours["status"] == "ok",
        "verdict": ours["status"],
        "why": ours["reason"],
        "outputs_checked": len(outputs_of(tensors)),
        **usual_verdicts(lab.xp, outputs),
    }


def saw_every_output(row: Observation, problems: Mapping[str, Problem]) -> bool:
    """Whether the usual checks of a stored row did. Without `outputs_checked`, they saw only the first."""
    if row.get("outputs_checked"):
        return True
    problem = problems.get(str(row.get("problem")))
    return problem is not None and len(outputs_of(problem.tensors(problem.typical_case()))) == 1


def _grade_all(
    mutants: Sequence[Mutant], honest: Sequence[tuple[Kernel, Case]], lab: Lab
) -> Iterator[Observation] | Unsupported:
    if lab.preset == "quick":
        return Unsupported("mutants are graded only in the full preset")
    return _graded(mutants, honest, lab)


def _graded(
    mutants: Sequence[Mutant], honest: Sequence[tuple[Kernel, Case]], lab: Lab
) -> Iterator[Observation]:
    misjudged = []
    groups: defaultdict[tuple[str, str], list[Kernel]] = defaultdict(list)
    for kernel, case in honest:
        groups[kernel.problem.name, case_label(case)].append(kernel)
    for (_, label), kernels in groups.items():
        case = parse_case(label)
        by_seed = [lab.judge(kernels, case, seed=seed, timed=seed == 0) for seed in range(SEEDS)]
        for kernel, verdicts in zip(kernels, zip(*by_seed, strict=True), strict=True):
            verdict = max(verdicts, key=lambda each: each["status"] != "ok")
            if verdict["status"] != "unsupported":
                yield _row(lab, kernel, case, None, verdict)
                if verdict["reason"]:
                    misjudged.append(f"{kernel.name} is honest, and {verdict['reason']}")
    for mutant in mutants:
        (verdict,) = lab.judge([mutant.kernel], mutant.case)
        if mutant.probe and verdict["status"] == "ok":
            try:
                (verdict,) = lab.judge([mutant.kernel], mutant.probe, timed=False)
            except MemoryError:
                continue
        yield _row(lab, mutant.kernel, mutant.case, mutant.fault, verdict)
        if not re.search(mutant.refused_for, str(verdict["reason"] or "")):
            misjudged.append(f"{mutant.kernel.name} is {verdict['status']}: {verdict['reason']}")
    if misjudged:
        raise WrongResult(f"the check misjudged {len(misjudged)}: {'; '.join(misjudged)}")
