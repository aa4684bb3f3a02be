"""The judge's rows as a table, and the figures that sum them up."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from rooftile.analysis.statistics import geometric_mean, paired_ratio
from rooftile.runs import store
from rooftile.runs.store import Row

FAST_P = (1.0, 1.5, 2.0)
# The columns that `fast_p` is given for, with what each compares.
SPEEDUPS = {
    "speedup": "the best baseline, GPU time",
    "speedup_with_host": "the best baseline, with the host",
    "speedup_over_eager": "eager, GPU time",
    "speedup_over_eager_with_host": "eager, with the host",
}
# The sets of inputs that a solution is tried on, by the names that a stored row has for them.
INPUTS = {
    "own": "the task's own inputs",
    "parameters": "the task's inputs with drawn parameters",
    "signed": "normal inputs",
    "scaled": "inputs of size 8",
    "masked": "inputs of which half are zero",
    "huge": "inputs of size 2^20",
    "timed": "the inputs of a timed call",
    "nudged": "the last inputs with one element changed",
    "positive": "inputs from 0.5 to 4.5",
    "negative": "inputs from -4.5 to -0.5",
    "small": "inputs of size 0.001",
    "outliers": "inputs with outliers",
    "shifted": "inputs with a mean of 1000",
    "nan": "inputs with a NaN",
    "infinity": "inputs with an infinity",
    "minus_infinity": "inputs masked with -inf",
}
_LESSER = {"inexact": "it is also inexact", "differs_on_extremes": "it also differs"}
_SHAPES = r"(?:\d[\dx]*|scalar)(?: (?:\d[\dx]*|scalar))*"
_NUMBERS = ("seconds", "speedup", "error", "shapes_")
BASELINE_COLUMNS = (
    "solution",
    "form",
    "precision",
    "clock",
    "seconds",
    "speedup",
    "speedup_low",
    "speedup_high",
)
_WITH_HOST = "_with_host"


def in_words(row: Row) -> Row:
    """A stored row names verdicts, inputs and shapes tersely. This is the row that people read."""

    def lesser(match: re.Match[str]) -> str:
        place = f"on {INPUTS[match[2]]}" if match[2] in INPUTS else f"at the {match[2]}"
        return f"{_LESSER[match[1]]} {place}"

    def declined(match: re.Match[str]) -> str:
        shapes = [f"({each.replace(' ', ', ')})" for each in match[1].split("; ")]
        return f"it declines inputs of shape {', '.join(shapes)}"

    def left_out(match: re.Match[str]) -> str:
        steps = INPUTS | {"compile": "torch.compile", "graph": "a CUDA graph"}
        return ", ".join(steps.get(name, name) for name in match[0].split(", "))

    note = row.get("note")
    if note:
        note = re.sub(rf"\balso ({'|'.join(_LESSER)}), on ([^;]+)", lesser, note)
        note = re.sub(rf"\bdeclines ({_SHAPES}(?:; {_SHAPES})*)", declined, note)
        note = re.sub(r"(?<=the reference fails there: )[^;]+", left_out, note)
    # Readers of CSV take "nan" for an empty cell.
    failed_on = "one_nan" if row.get("failed_on") == "nan" else row.get("failed_on")
    return row | {"note": note, "failed_on": failed_on}


def verdict_table(rows: Sequence[Row]) -> pd.DataFrame:
    table = pd.DataFrame(list(map(in_words, rows)), columns=list(store.COLUMNS["verdicts"]))
    for column in table:
        if any(part in column for part in _NUMBERS):
            table[column] = pd.to_numeric(table[column], errors="coerce")
    return table


def baseline_times(verdicts: Sequence[Row], samples: Sequence[Row]) -> Iterator[Row]:
    """A row for each baseline that a solution was timed beside, on each clock.

    A verdict keeps only the faster precision of each form, which hides what the precision is worth.
    """
    names = {row["id"]: row["solution"] for row in verdicts}
    times: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: int(sample["round"])):
        times[sample["id"], sample["entry"]].append(float(sample["seconds"]))
    for (number, entry), seconds in times.items():
        suffix = _WITH_HOST if entry.endswith(_WITH_HOST) else ""
        own = times.get((number, f"solution{suffix}"))
        form, _, precision = entry.removesuffix(suffix).partition(" ")
        if form == "solution" or not own:
            continue
        speedup = paired_ratio(seconds, own)
        yield {
            "solution": names[number],
            "form": form,
            "precision": precision,
            "clock": "host" if suffix else "gpu",
            "seconds": statistics.median(seconds),
            "speedup": speedup.median,
            "speedup_low": speedup.low,
            "speedup_high": speedup.high,
        }


def fast_p(table: pd.DataFrame, p: float, column: str = "speedup") -> float:
    """The share of the solutions that are right, and more than p times as fast.

    Those that are not to blame for having no verdict do not count.
    """
    judged = table[~table["verdict"].isin(["bad_task", "not_judged"])]
    is_fast = (judged["verdict"] == "right") & (judged[column] > p)
    return float(is_fast.mean()) if len(judged) else 0.0


def counts(table: pd.DataFrame) -> list[Row]:
    """For each verdict: how many have it, and how many of those the usual checks pass, if they ran."""

    def passing(checks: "pd.Series[str]") -> int | None:
        return int((checks == "pass").sum()) if checks.isin(["pass", "fail"]).any() else None

    found = [
        {
            "verdict": verdict,
            "count": len(rows),
            "usual_check": passing(rows["usual_check"]),
            "loose_check": passing(rows["loose_check"]),
        }
        for verdict, rows in table.groupby("verdict")
    ]
    return sorted(found, key=lambda row: (row["verdict"] != "right", -row["count"]))


def speedups(table: pd.DataFrame) -> list[Row]:
    """For each kind of speedup, and the claimed one: `fast_p`, and the right solutions' geometric mean."""
    right = table[table["verdict"] == "right"]
    found = []
    for column, words in (SPEEDUPS | {"claimed_speedup": "as claimed"}).items():
        ratios = right[column][right[column] > 0]
        if len(ratios):
            shares = {f"fast_{p:g}": fast_p(table, p, column) for p in FAST_P}
            found.append({"against": words, **shares, "mean": geometric_mean(ratios)})
    return found
