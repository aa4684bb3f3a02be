"""Runs an experiment's trials one by one, and joins their rows and their statuses."""

from collections.abc import Callable, Sequence

from rooftile.runs.store import FAILURES, Row
from rooftile.spec import Trial

# Each loss of the worker costs a new process, or a whole time limit.
MOST_LOST_WORKERS = 3


def with_trials(result: Row, trials: Sequence[Trial], observe: Callable[[int], Row]) -> Row:
    """An experiment's `result`, with at least one more row for each trial. `observe` runs one by its number."""
    rows: list[Row] = list(result["observations"])
    losses: list[Row] = []
    for number, trial in enumerate(trials):
        if len(losses) < MOST_LOST_WORKERS:
            outcome = observe(number)
            if outcome["status"] in ("crashed", "timeout"):
                losses.append(outcome)
        else:
            reason = f"not run: {len(losses)} earlier trials crashed or hung"
            outcome = {"status": losses[-1]["status"], "reason": reason}
        status = {"status": outcome["status"], "reason": outcome.get("reason")}
        observations = outcome.get("observations") or [{}]
        rows += [{**trial.labels, **status, **observation} for observation in observations]

    failed = [row for row in rows if row.get("status") in FAILURES]
    if not failed:
        return {**result, "observations": rows}
    first = failed[0]
    reason = f"{len(failed)} of {len(rows)} rows failed; the first: {first['reason']}"
    return {"status": first["status"], "reason": reason, "observations": rows}
