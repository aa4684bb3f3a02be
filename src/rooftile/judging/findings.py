"""What an examination has found so far, short of a verdict that ends it, and the row that this makes."""

from collections.abc import Sequence

from rooftile.judging import trials
from rooftile.judging.assessing import Finding, describe
from rooftile.judging.records import EXTREME, FELL_BACK, INEXACT, RIGHT
from rooftile.judging.reference import Outputs
from rooftile.judging.trials import Trial
from rooftile.runs.store import Row


class Findings:
    def __init__(self) -> None:
        self.columns: Row = {}
        self.times: Row = {}
        self.notes: list[str] = []
        # The first finding of each lesser verdict, as its reason and its trial.
        self.lesser: dict[str, tuple[str, str]] = {}
        self.precision: str | None = None
        self.overflows = False
        self.has_float64 = True
        # How far the solution's outputs have been from the reference's, without being wrong.
        self.usual_distance = 0.0
        self.declined: list[str] = []
        self._seemed_tf32 = False

    def row(self, failed_builds: Sequence[str]) -> Row:
        """As things stand."""
        lesser = dict(self.lesser)
        if failed_builds:
            lesser[FELL_BACK] = (f"it runs on after a failed build: {failed_builds[0]}", "")
        found = [each for each in (FELL_BACK, INEXACT, EXTREME) if each in lesser]
        reason, failed_on = lesser[found[0]] if found else ("", "")
        notes = [*self.notes, *(f"also {each}, on {lesser[each][1]}" for each in found[1:])]
        if self.declined:
            notes.append(f"declines {'; '.join(self.declined)}")
        return {
            "verdict": found[0] if found else RIGHT,
            "reason": reason,
            "failed_on": failed_on,
            "precision": self.shown_precision() or self.columns.get("dtype"),
            "shapes_declined": len(self.declined),
            "note": "; ".join(dict.fromkeys(notes)),
            **self.columns,
            **({} if self.has_float64 else {"reference_error": None}),
            **self.times,
        }

    def shown_precision(self) -> str | None:
        """TF32 and FP16 round alike, and only FP16 overflows."""
        if self.precision in ("tf32", "f16") and self._seemed_tf32:
            return "f16" if self.overflows else "tf32"
        return self.precision

    def add(self, finding: Finding, trial: Trial, got: Outputs, where: str) -> None:
        grade = finding.grade
        if trial is trials.PARAMETERS and not where:
            self.columns |= {"error": grade.error, "reference_error": grade.own_error}
            self.usual_distance = grade.error + grade.own_error
        if finding.verdict == RIGHT:
            return
        if finding.verdict == INEXACT:
            if finding.precision == self.precision:
                return
            self.precision = finding.precision
            # On hard inputs, a few cells of a TF32 kernel can be past the emulation's by chance.
            if trial.kind == "plain" or finding.precision == "tf32":
                self._seemed_tf32 = finding.precision == "tf32"
            self.lesser.pop(INEXACT, None)
        place = f"at the {where}, " if where else ""
        reason = f"{place}on {trial.words}: {describe(grade, got)}"
        self.lesser.setdefault(finding.verdict, (reason, where or trial.name))
