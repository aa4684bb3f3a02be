"""Summarises a run's raw samples: one row per problem, kernel, case and regime."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rooftile.analysis.statistics import RUN_TO_RUN, Estimate, estimate, paired_ratio, verdict
from rooftile.runs.store import Row, Run

COLUMNS = (
    "gpu",
    "origin",
    "run",
    "stale",
    "family",
    "problem",
    "kernel",
    "role",
    "case",
    "regime",
    "status",
    "reason",
    "seconds",
    "seconds_low",
    "seconds_high",
    "ops",
    "bytes",
    "noise_floor",
    "baseline",
    "speedup",
    "speedup_low",
    "speedup_high",
    "verdict",
    "of_limit",
    "of_limit_low",
    "of_limit_high",
    "samples",
    "throttled",
    "watts",
    "joules",
    "dtype",
    "unit",
    "variant",
    "library",
    "hash",
    "registers",
    "spill_bytes",
    "date",
    "error",
    "bias",
    "baseline_error",
    "note",
    "blocks",
    "occupancy",
    "occupancy_limit",
    "waves",
    "absent_rivals",
    "limit",
)
# Two right kernels that round at other places differ by up to the root of two.
CLEARLY_WORSE = 2.0
# NVML's reasons that mean a power or thermal limit; the others are idling and user settings.
_THROTTLED = 0x04 | 0x08 | 0x20 | 0x40 | 0x80


def summarise(run: Run, *, auto_stands_in: bool = False) -> list[Row]:
    """With `auto_stands_in`, `auto` is the baseline of a contest that has no other."""
    rows = run.rows("timings")
    if not rows:
        return []
    samples = defaultdict(list)
    for sample in sorted(run.rows("samples"), key=lambda sample: int(sample["round"])):
        samples[sample["id"], sample["entry"]].append(sample)
    contests = defaultdict(list)
    for row in rows:
        row["ops"] = int(row["ops"])
        row["bytes"] = int(row["bytes"])
        for key in ("error", "bias", "occupancy", "waves"):
            row[key] = float(row[key]) if row[key] else None
        row["note"] = row["note"] or None
        if row["status"] == "ok":
            first = samples[row["id"], "0"]
            second = samples[row["id"], "1"]
            row["times"] = np.array([float(sample["seconds"]) for sample in first])
            row["second_times"] = np.array([float(sample["seconds"]) for sample in second])
            _describe(row, first)
            contests[row["problem"], row["case"], row["regime"]].append(row)
    for contestants in contests.values():
        _compare(contestants, auto_stands_in=auto_stands_in)
    return rows


def with_note(note: object, more: str) -> str:
    return f"{note}; {more}" if isinstance(note, str) and note else more


def _put(row: Row, name: str, value: Estimate) -> None:
    row[name] = value.median
    row[f"{name}_low"] = value.low
    row[f"{name}_high"] = value.high


def _describe(row: Row, samples: Sequence[Row]) -> None:
    _put(row, "seconds", estimate(row["times"]))
    row["samples"] = len(samples)
    reasons = [int(sample["throttle"]) for sample in samples if sample["throttle"]]
    if reasons:
        row["throttled"] = float(np.mean([bool(reason & _THROTTLED) for reason in reasons]))
    powered = [sample for sample in samples if sample["watts"]]
    if powered:
        watts = np.array([float(sample["watts"]) for sample in powered])
        seconds = np.array([float(sample["seconds"]) for sample in powered])
        row["watts"] = float(np.median(watts))
        row["joules"] = float(np.median(watts * seconds))


def _fastest(contestants: Sequence[Row], role: str) -> Row | None:
    candidates = [row for row in contestants if row["role"] == role]
    return min(candidates, key=lambda row: row["seconds"], default=None)


def _noise_floor(contestants: Sequence[Row], baseline: Row | None) -> float | None:
    """The gap between the two entries of the contestant that was entered twice."""
    twice = baseline or next((row for row in contestants if row["second_times"].size), None)
    if not twice:
        return None
    return abs(paired_ratio(twice["second_times"], twice["times"]).median - 1)


def _compare_with_baseline(row: Row, baseline: Row, noise_floor: float) -> None:
    speedup = paired_ratio(baseline["times"], row["times"])
    _put(row, "speedup", speedup)
    row["baseline"] = baseline["kernel"]
    row["verdict"] = verdict(speedup, max(noise_floor, RUN_TO_RUN))
    row["baseline_error"] = baseline["error"]
    if baseline["error"] and row["error"] and row["error"] > CLEARLY_WORSE * baseline["error"]:
        worse = f"its error is {row['error'] / baseline['error']:.1f} times the baseline's"
        row["note"] = with_note(row["note"], worse)


def _compare(contestants: Sequence[Row], *, auto_stands_in: bool) -> None:
    baseline = _fastest(contestants, "baseline")
    limit = _fastest(contestants, "limit")
    floor = _noise_floor(contestants, baseline)
    if auto_stands_in and not baseline:
        baseline = next((row for row in contestants if row["kernel"].endswith("/auto")), None)
    for row in contestants:
        row["noise_floor"] = floor
        if baseline and floor is not None and row is not baseline and row["role"] != "limit":
            _compare_with_baseline(row, baseline, floor)
        if limit and limit["bytes"] and row is not limit:
            bandwidth = row["bytes"] / row["times"]
            limit_bandwidth = limit["bytes"] / limit["times"]
            row["limit"] = limit["kernel"]
            _put(row, "of_limit", paired_ratio(bandwidth, limit_bandwidth))
