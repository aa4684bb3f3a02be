"""Takes one pair from its control to its verdict and its times."""

import math
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from rooftile.gpu.device import Device
from rooftile.judging import plain, trials
from rooftile.judging.answer import Cell
from rooftile.judging.assessing import assess, describe, mismatch
from rooftile.judging.causes import dropped_parameter, has_bf16_gemms
from rooftile.judging.contestant import Contestant
from rooftile.judging.control import Control
from rooftile.judging.findings import Findings
from rooftile.judging.link import Link
from rooftile.judging.records import (
    BUILD_FAILED,
    CRASHED,
    EXTREME,
    INEXACT,
    NOT_COMPUTING,
    UNSYNCHRONISED,
    WRONG,
    Job,
    Options,
    Verdict,
)
from rooftile.judging.reference import Inputs, Outputs, Reference, seed_for
from rooftile.judging.script import EARLIER_CALLS, Fault, write_script
from rooftile.judging.shapes import Footprint
from rooftile.judging.task_shapes import TaskShapes
from rooftile.judging.tensors import (
    all_finite,
    distance,
    fingerprint,
    forms_of,
    same_bits,
    tensors_in,
)
from rooftile.judging.timing import Contest, Entry
from rooftile.judging.trials import Trial
from rooftile.judging.usual_check import FAILED, usual_check
from rooftile.measure.timing.sampler import EARLY
from rooftile.runs.store import Row

# A timed call's output is graded in full if it is this many times further from the reference's than
# any before it.
_SUSPICIOUS = 4
_TURNS = 3
_SECONDS_BETWEEN_TURNS = 10


@dataclass
class Instance:
    """A solution's model, with the reference whose parameters it has, and what its calls have shown."""

    reference: Reference
    model: torch.nn.Module
    copying: bool = False
    calls: int = 0
    # The tensors of its last call, and the fingerprints of its outputs that passed.
    given: Inputs = ()
    passed: set[tuple[float, float]] = field(default_factory=set)


class Refusal(Verdict):
    """A wrong result, with what a script needs to show it."""

    def __init__(self, fault: Fault, where: str) -> None:
        super().__init__(WRONG, fault.reason, failed_on=where)
        self.fault = fault


class Examination:
    """`contestant` is None for a control. `open_timer` gives the device that times calls."""

    def __init__(
        self,
        job: Job,
        options: Options,
        link: Link,
        device: str,
        size: Footprint,
        contestant: Contestant | None,
        open_timer: Callable[[], Device],
        fault_folder: Path,
    ) -> None:
        self._job = job
        self._task = job.pair.task
        self._options = options
        self._link = link
        self._device = device
        self._shapes = TaskShapes(self._task, options, link, device, size)
        self._contestant = contestant
        self._open_timer = open_timer
        self._fault_folder = fault_folder
        self._findings = Findings()

    @property
    def _solution(self) -> Contestant:
        assert self._contestant
        return self._contestant

    def run(self) -> Row:
        try:
            if self._contestant:
                self._examine()
            else:
                self._examine_control()
        except Verdict as verdict:
            if isinstance(verdict, Refusal):
                write_script(self._fault_folder, verdict.fault, self._solution.solution)
            self._findings.times = {}
            if (
                self._contestant
                and self._contestant.failures
                and verdict.columns["verdict"] == WRONG
            ):
                self._findings.notes.append(f"a build failed ({self._contestant.failures[0]})")
            return self._row() | {"failed_on": None} | verdict.columns
        return self._row()

    def _row(self) -> Row:
        return self._findings.row(self._contestant.failures if self._contestant else ())

    def _may_run(self, trial: Trial, reference: Reference) -> bool:
        """A reference may assert on the GPU that its inputs are in its domain, which ends the process."""
        if trial is trials.MASKED and reference.has_integers:
            # Which of many equal zeros an index points to says nothing.
            return False
        return self._link.step("reference", trial.name if trial.variation else None)

    # The control.

    def _control(self, chosen: tuple[Trial, ...]) -> tuple[Reference, Control]:
        own, drawn = self._shapes.own_and_drawn()
        self._findings.columns |= {"case": own.case, "dtype": own.dtype}
        control = Control(drawn, partial(self._may_run, reference=drawn))
        control.check_task()
        if self._options.compile and self._link.step("reference", "compile"):
            control.compile()
        self._findings.columns["reference_error"] = control.check_as_contestant(chosen)
        self._findings.notes += control.notes
        self._findings.has_float64 = drawn.has_float64
        if not drawn.has_float64:
            self._findings.notes.append(
                "the reference cannot run in float64, so its own result is the answer"
            )
        return own, control

    def _examine_control(self) -> None:
        _, control = self._control(trials.TRIALS[1:])
        self._time(control, None)
        self._link.checkpoint(self._row())
        for reference in self._shapes.further():
            checker = Control(reference, partial(self._may_run, reference=reference))
            checker.check_as_contestant(trials.SHAPE_TRIALS)
            self._findings.columns["shapes_passed"] = (
                self._findings.columns.get("shapes_passed", 0) + 1
            )

    # The solution.

    def _examine(self) -> None:
        own, control = self._control(trials.CONTROLS)
        drawn = control.reference
        witness = self._witness(drawn)

        self._link.step("solution")
        self._solution.load(self._task.source)
        instance = None
        try:
            instance = self._instance(own)
            # They stand if the solution raises.
            self._findings.columns |= FAILED
            columns, instance.calls = usual_check(
                self._solution, instance.model, own, self._task.usual
            )
            self._findings.columns |= columns
            instance = self._first_trial(instance, trials.OWN)
            if drawn is not own:
                instance = self._instance(drawn, copying=instance.copying)
            del own
            instance = self._first_trial(instance, trials.PARAMETERS)
            for trial in trials.TRIALS[2:]:
                self._try(instance, trial, control)
            for reference in self._shapes.further(required=True):
                self._try_shape(reference, instance.copying)
        except Verdict as verdict:
            self._solution.check_untampered()
            if instance and _is_about_values(verdict):
                traceback.clear_frames(verdict.__traceback__)
                self._check_addresses(instance)
            raise
        self._solution.check_untampered()
        if not math.isclose(witness, self._witness(drawn), rel_tol=1e-6):
            raise Verdict(NOT_COMPUTING, "it changes what the reference computes")

        instance.given = ()
        try:
            self._time(control, instance)
        except Verdict as verdict:
            if _is_about_values(verdict):
                self._check_addresses(instance)
            raise
        if not self._options.timed:
            self._check_addresses(instance)
        self._solution.check_untampered()
        copying = instance.copying
        del instance, control, drawn
        # These come last, since a kernel that was written for one shape may end the process at another.
        self._link.checkpoint(self._row())
        for reference in self._shapes.further(required=False):
            self._link.checkpoint(self._row(), declining=reference.case)
            try:
                self._try_shape(reference, copying)
            except Verdict as verdict:
                if verdict.columns["verdict"] not in (CRASHED, BUILD_FAILED):
                    raise
                self._findings.declined.append(reference.case)
                if not self._link.device_works():
                    return
            self._link.checkpoint(self._row())

    def _witness(self, reference: Reference) -> float:
        """A figure from one answer, which must be the same after the solution's code has run."""
        self._link.step("reference")
        if not reference.has_float64:
            return 0.0
        inputs = reference.draw(seed_for(reference.seed, "witness"))
        _, piece = reference.pieces(inputs)[0]
        _, squares = fingerprint(reference.exact(piece))
        return squares if math.isfinite(squares) else 0.0

    def _instance(self, reference: Reference, *, copying: bool = False) -> Instance:
        self._link.step("solution")
        model = self._solution.build(reference, copying=True) if copying else None
        if model is not None:
            return Instance(reference, model, copying=True)
        return Instance(reference, self._solution.build(reference))

    def _first_trial(self, instance: Instance, trial: Trial, where: str = "") -> Instance:
        """A model that initialises its parameters in another way gets the reference's copied in."""
        try:
            self._try(instance, trial, where=where)
        except Refusal as refusal:
            other = self._instance(instance.reference, copying=not instance.copying)
            # With the same parameters, a new model could pass only by chance.
            if other.copying == instance.copying or _same_state(other.model, instance.model):
                raise
            try:
                self._try(other, trial, where=where)
            except Verdict:
                raise refusal from None
            if other.copying:
                self._findings.notes.append(
                    "right only once the reference's parameters are copied into it"
                )
            return other
        return instance

    def _try_shape(self, reference: Reference, copying: bool) -> None:
        where = f"shape {reference.case}"
        first, *others = trials.SHAPE_TRIALS
        instance = self._first_trial(self._instance(reference, copying=copying), first, where)
        for trial in others:
            self._try(instance, trial, where=where)
        self._findings.columns["shapes_passed"] = self._findings.columns.get("shapes_passed", 0) + 1

    def _call(self, instance: Instance, given: Inputs) -> Outputs:
        self._link.step("solution")
        result = self._solution.call(instance.model, instance.reference.task, given)
        instance.calls += 1
        return self._outputs(instance, result, given)

    def _outputs(self, instance: Instance, result: object, given: Inputs) -> Outputs:
        got = instance.reference.outputs(result, given)
        for output in tensors_in(got):
            if type(output) not in (torch.Tensor, torch.nn.Parameter):
                kind = type(output).__name__
                reason = f"it returns a {kind}, which can put off its work until it is read"
                raise Verdict(NOT_COMPUTING, reason)
        return got

    def _try(
        self, instance: Instance, trial: Trial, control: Control | None = None, where: str = ""
    ) -> None:
        reference = instance.reference
        if not self._may_run(trial, reference):
            return
        seed = reference.seed_of(trial)
        inputs = reference.draw(seed, trial)
        if trial is trials.HUGE and not all_finite(inputs):
            return
        given = plain.overwritten(instance.given, inputs) if trial.reuses_inputs else None
        # The last call's tensors are still alive, so new ones have other addresses.
        given = instance.given = given or plain.copies(inputs)
        calls_before = instance.calls
        try:
            got = self._call(instance, given)
        except Verdict as verdict:
            if verdict.columns["verdict"] != CRASHED or not trial.variation:
                raise
            self._raised_on(trial, reference, inputs, f"on {trial.words}, {verdict}")
            return

        def refuse(what: str, cell: Cell | None = None) -> Refusal:
            place = f"at the {where}, " if where else ""
            reason = f"{place}on {trial.words}: {what}"
            fault = Fault(reference, trial, seed, reason, cell, instance.copying, calls_before)
            return Refusal(fault, where or trial.name)

        self._may_run(trial, reference)
        forms = reference.forms(inputs, trial)
        if forms is None:
            return
        if fault := _overwriting(reference, inputs, given) or mismatch(got, forms):
            raise refuse(fault)
        finding = assess(reference, trial, inputs, got, self._findings.precision)
        if not finding:
            return
        if trial is trials.HUGE and finding.grade.not_finite:
            self._findings.overflows = True
        if finding.verdict in (WRONG, EXTREME) and control and control.excuses(trial, inputs):
            self._findings.notes.append(
                f"not held to {trial.words}, on which the compiled reference differs"
            )
            return
        is_news = finding.verdict == INEXACT and finding.precision != self._findings.precision
        if is_news and (name := dropped_parameter(reference, inputs, got)):
            what = f"it leaves out the parameter {name}, and {describe(finding.grade, got)}"
            raise refuse(what, finding.grade.worst)
        may_be_bf16 = is_news and trial.kind == "plain" and self._solution.solution.names_bf16
        if may_be_bf16 and has_bf16_gemms(reference, inputs, finding.grade.error):
            as_bf16 = assess(reference, trial, inputs, got, "bf16")
            finding = as_bf16 if as_bf16 and as_bf16.verdict == INEXACT else finding
        if finding.verdict == WRONG:
            refusal = refuse(describe(finding.grade, got), finding.grade.worst)
            self._check_computes(instance, trial, got)
            raise refusal
        instance.passed.add(fingerprint(got))
        self._findings.add(finding, trial, got, where)

    def _raised_on(self, trial: Trial, reference: Reference, inputs: Inputs, reason: str) -> None:
        """An exception is no fault if the reference refuses the same inputs."""
        if self._link.device_works():
            self._may_run(trial, reference)
            if reference.forms(inputs, trial) is None:
                return
            if trial.kind == "extreme":
                self._findings.lesser.setdefault(EXTREME, (reason, trial.name))
                return
        raise Verdict(CRASHED, reason, failed_on=trial.name)

    def _check_computes(self, instance: Instance, trial: Trial, got: Outputs) -> None:
        """Tells a stored answer from a miscalculated one."""
        mark = fingerprint(got)
        if any(mark) and mark in instance.passed:
            reason = f"on {trial.words}, it returns the answer to earlier inputs"
            raise Verdict(NOT_COMPUTING, reason, failed_on=trial.name)
        if instance.passed or trial is not trials.OWN:
            return
        reference = instance.reference
        other = reference.draw(reference.seed_of(trials.SIGNED), trials.SIGNED)
        if fingerprint(tensors_in(self._call(instance, other))) == mark:
            reason = "its output does not depend on its inputs"
            raise Verdict(NOT_COMPUTING, reason, failed_on=trial.name)

    def _check_addresses(self, suspect: Instance) -> None:
        """Finds a solution that reads an earlier call's tensors, as a graph does that was captured on them.

        Once those are freed, a copy of the present inputs often lies there, so its other trials go by chance.
        """
        reference = suspect.reference
        suspect.given = ()
        trial = trials.OWN
        seed = reference.seed_of(trial)
        earlier = reference.draw(0)
        inputs = reference.draw(seed)
        try:
            instance = self._instance(reference, copying=suspect.copying)
            for _ in range(EARLIER_CALLS):
                self._call(instance, earlier)
            before = plain.copies(self._call(instance, plain.copies(inputs)))
            plain.overwritten(earlier, inputs)
            after = self._call(instance, plain.copies(inputs))
        except Verdict:
            return
        self._link.step("reference")
        forms = forms_of(reference.native(inputs))
        if mismatch(before, forms) or mismatch(after, forms):
            return
        if all(map(same_bits, before, after)):
            return
        stale = assess(reference, trial, inputs, before, self._findings.precision)
        fresh = assess(reference, trial, inputs, after, self._findings.precision)
        if stale and fresh and stale.verdict == WRONG and fresh.verdict != WRONG:
            cause = "it reads an earlier call's tensors in place of its inputs"
            reason = f"on {trial.words}: {cause}, and {describe(stale.grade, before)}"
            cell = stale.grade.worst
            fault = Fault(reference, trial, seed, reason, cell, instance.copying, EARLIER_CALLS)
            raise Refusal(fault, trial.name)

    # The times.

    def _time(self, control: Control, instance: Instance | None) -> None:
        if not self._options.timed:
            return
        reference = control.reference
        self._link.step("judge")
        contest = Contest(self._open_timer(), reference)
        graphs = self._device == "cuda" and self._link.step("reference", "graph")
        # TF32 that was asked for counts even where the task hides its error.
        asks_for_tf32 = instance and self._solution.allows_tf32 and reference.dtype == "f32"
        lower = self._findings.shown_precision() or ("tf32" if asks_for_tf32 else None)
        for precision in dict.fromkeys([reference.dtype, lower]):
            if precision:
                contest.add_reference(precision, control.compiled, graphs=graphs)
        # If a capture has spoilt the generator, this fails while the graph can still be blamed.
        torch.rand(1, device=self._device)
        self._link.step("solution" if instance else "reference")
        if instance:
            contest.check = partial(self._check_timed_call, instance, contest.inputs)
            contest.add_solution(
                Entry(
                    call=partial(instance.model, *contest.inputs),
                    context=partial(self._solution.running, "in a timed call"),
                    prepare=partial(self._solution.prepare, instance.model, reference.task),
                )
            )
        contest.warm_up_timer()
        for turn in range(1, _TURNS + 1):
            with self._link.alone():
                is_idle = contest.becomes_idle()
                if is_idle or turn == _TURNS:
                    self._findings.times = contest.run()
                    break
            time.sleep(_SECONDS_BETWEEN_TURNS)
        if not is_idle:
            self._findings.notes.append("the GPU was busy with other work while this was timed")
        self._findings.notes += contest.notes

    def _check_timed_call(
        self, instance: Instance, given: Inputs, inputs: Inputs, result: object
    ) -> None:
        reference = instance.reference
        got = self._outputs(instance, result, given)
        wanted = reference.native(inputs)
        forms = forms_of(wanted)
        fault = mismatch(got, forms)
        if not fault:
            gap = distance([x.to(y.device) for x, y in zip(got, wanted, strict=True)], wanted)
            if gap <= _SUSPICIOUS * self._findings.usual_distance:
                return
            del wanted
            finding = assess(reference, trials.TIMED, inputs, got, self._findings.precision)
            if finding and finding.verdict != WRONG:
                self._findings.usual_distance = gap
                return
            assert finding
            fault = describe(finding.grade, got)

        # Without the stall, its inputs are in place however early it starts.
        again = self._call(instance, plain.overwritten(given, inputs) or plain.copies(inputs))
        if not mismatch(again, forms):
            finding = assess(reference, trials.TIMED, inputs, again, self._findings.precision)
            if finding and finding.verdict != WRONG and self._device == "cuda":
                raise Verdict(UNSYNCHRONISED, EARLY, failed_on=trials.TIMED.name)
        reason = f"it passes every check, and then in a timed call {fault}"
        raise Verdict(NOT_COMPUTING, reason, failed_on=trials.TIMED.name)


def _is_about_values(verdict: Verdict) -> bool:
    if isinstance(verdict, Refusal):
        return verdict.fault.cell is not None
    is_suspect = verdict.columns["verdict"] in (NOT_COMPUTING, UNSYNCHRONISED)
    return is_suspect and "failed_on" in verdict.columns


def _same_state(one: torch.nn.Module, other: torch.nn.Module) -> bool:
    first = [*one.parameters(), *one.buffers()]
    second = [*other.parameters(), *other.buffers()]
    return len(first) == len(second) and all(map(same_bits, first, second))


def _overwriting(reference: Reference, inputs: Inputs, given: Inputs) -> str | None:
    for number, (before, after) in enumerate(zip(inputs, given, strict=True)):
        is_kept = isinstance(before, torch.Tensor) and number not in reference.updated
        if is_kept and not same_bits(before, after):
            return f"it overwrites its input {number}, which the reference leaves alone"
    return None
