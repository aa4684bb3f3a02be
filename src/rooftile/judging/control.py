"""Holds the reference to the judge's own check, before any solution's code has run."""

from collections.abc import Callable, Sequence

import torch

from rooftile.judging import trials
from rooftile.judging.answer import Answer
from rooftile.judging.assessing import assess, describe
from rooftile.judging.contestant import headline
from rooftile.judging.records import BAD_TASK, RIGHT, Verdict
from rooftile.judging.reference import Inputs, Reference, converted, seed_for
from rooftile.judging.tensors import all_finite, distance, forms_of
from rooftile.judging.trials import Trial

# Atomic additions make two calls differ by a few roundings, and dropout by far more.
_REPEATABLE = {"f64": 1e-9, "f32": 1e-4, "f16": 1e-2, "bf16": 3e-2}


class Control:
    """`step` is told each trial before it runs, and says whether to go on with it."""

    def __init__(self, reference: Reference, step: Callable[[Trial], bool]) -> None:
        self.reference = reference
        self.compiled: Callable[..., object] | None = None
        self.notes: list[str] = []
        self._step = step

    def _draw(self, trial: Trial) -> Inputs:
        # Not the solution's inputs, or it could find their answer in memory that was freed.
        return self.reference.draw(seed_for(self.reference.seed, f"control {trial.name}"), trial)

    def check_task(self) -> None:
        reference = self.reference
        inputs = self._draw(trials.OWN)
        first = reference.native(inputs)
        if not all_finite(first) and not any(bool(x.isfinite().any()) for x in first):
            raise Verdict(BAD_TASK, "the reference gives only NaN or infinity on its own inputs")
        gap = distance(reference.native(inputs), first)
        if gap > _REPEATABLE[reference.dtype]:
            if self._keeps_state(inputs):
                reason = f"the reference keeps state between calls: two calls differ by {gap:.2g}"
                raise Verdict(BAD_TASK, reason)
            modules = reference.model.modules()
            drops = any("Dropout" in type(each).__name__ and each.training for each in modules)
            advice = "; --eval turns its dropout off" if drops else ""
            raise Verdict(
                BAD_TASK, f"the reference is random: two calls differ by {gap:.2g}{advice}"
            )

        del inputs
        for trial in (trials.PARAMETERS, trials.SIGNED, trials.SCALED):
            if not self._step(trial):
                continue
            other = self._draw(trial)
            forms = reference.forms(other, trial)
            if forms is None:
                continue
            if forms != forms_of(first):
                return
            grade = Answer(reference, other, trial).grade(first, thorough=False)
            if not grade.passed:
                return
        raise Verdict(BAD_TASK, "the reference's output hardly depends on its inputs")

    def _keeps_state(self, inputs: Inputs) -> bool:
        """Two copies of such a model agree, and those of a random one do not."""
        reference = self.reference
        copies = [converted(reference.model, torch.clone) for _ in range(2)]
        one, other = (reference.native(inputs, model) for model in copies)
        return distance(one, other) <= _REPEATABLE[reference.dtype]

    def compile(self) -> None:
        compiled = torch.compile(self.reference.model, dynamic=False)
        try:
            self.reference.native(self._draw(trials.OWN), compiled)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            self.notes.append(f"torch.compile fails on the reference ({headline(error)})")
        else:
            self.compiled = compiled

    def check_as_contestant(self, chosen: Sequence[Trial]) -> float:
        """Returns the reference's error on its own inputs.

        The compiled one must pass the plain trials. Where it fails another, no solution is held to that.
        """
        reference = self.reference
        models = {"eager": reference.model, "compiled": self.compiled}
        own_error = 0.0
        for trial in chosen:
            if not self._step(trial):
                continue
            inputs = self._draw(trial)
            if reference.forms(inputs, trial) is None:
                continue
            answer = Answer(reference, inputs, trial)
            for form, model in models.items():
                if model is None:
                    continue
                got = reference.native(inputs, model)
                finding = assess(reference, trial, inputs, got, answer=answer)
                if finding and trial is trials.PARAMETERS:
                    own_error = finding.grade.own_error
                if finding and finding.verdict != RIGHT:
                    if form == "eager" or trial in trials.CONTROLS:
                        fault = describe(finding.grade, got)
                        reason = f"the {form} reference fails on {trial.words}: {fault}"
                        raise Verdict(BAD_TASK, reason, failed_on=trial.name)
                    self.notes.append(f"the compiled reference differs on {trial.words}")
                del got
            del inputs, answer
        return own_error

    def excuses(self, trial: Trial, inputs: Inputs) -> bool:
        """Whether the compiled reference fails on these inputs too."""
        if self.compiled is None or trial.kind == "plain":
            return False
        finding = assess(
            self.reference, trial, inputs, self.reference.native(inputs, self.compiled)
        )
        return finding is not None and finding.verdict != RIGHT
