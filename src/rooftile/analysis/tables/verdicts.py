"""The judge's rows as a table, and the figures that sum them up."""

from collections.abc import Sequence

import pandas as pd

from rooftile.analysis.statistics import geometric_mean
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
_NUMBERS = ("seconds", "speedup", "error", "shapes_")


def verdict_table(rows: Sequence[Row]) -> pd.DataFrame:
    table = pd.DataFrame(list(rows), columns=list(store.COLUMNS["verdicts"]))
    for column in table:
        if any(part in column for part in _NUMBERS):
            table[column] = pd.to_numeric(table[column], errors="coerce")
    return table


def fast_p(table: pd.DataFrame, p: float, column: str = "speedup") -> float:
    """The share of the solutions that are right, and more than p times as fast. Bad tasks do not count."""
    judged = table[table["verdict"] != "bad_task"]
    is_fast = (judged["verdict"] == "right") & (judged[column] > p)
    return float(is_fast.mean()) if len(judged) else 0.0


def counts(table: pd.DataFrame) -> list[Row]:
    """For each verdict: how many have it, and how many of those the usual checks pass."""
    found = [
        {
            "verdict": verdict,
            "count": len(rows),
            "usual_check": int((rows["usual_check"] == "pass").sum()),
            "loose_check": int((rows["loose_check"] == "pass").sum()),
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
