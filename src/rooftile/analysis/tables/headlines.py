"""The result at a glance, as the paper, the report and the README all give it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from rooftile.analysis.statistics import RUN_TO_RUN, Estimate, verdict
from rooftile.analysis.tables import rivals
from rooftile.analysis.tables.results import TIMING_KEYS, Dataset
from rooftile.runs.store import Row

# In a family with more problems than this, only those that stand out have their own lines.
_MOST_PROBLEMS = 5
# Such a problem has this many cases, and this many times those of its family's median problem.
_LEAST_CASES = 9
_LEAST_OVER_MEDIAN = 2
DAGGER = "\N{DAGGER}"


@dataclass(frozen=True)
class Headline:
    """One kernel's cold timings, compared by `column`: speedup or of_limit."""

    family: str
    kernel: str
    problem: str
    label: str
    against: str
    column: str
    rows: pd.DataFrame

    @property
    def ratios(self) -> pd.Series:
        return self.rows[self.column]

    @property
    def rival(self) -> str:
        """As `against`, but in a reader's words."""
        return rivals.rivals_in_words(
            self.rows["baseline" if self.column == "speedup" else "limit"]
        )

    @property
    def absent_rivals(self) -> list[str]:
        """Those that did not run and may be faster. A plain copy's time does not depend on them."""
        return rivals.absent_rivals(self.rows) if self.column == "speedup" else []

    @property
    def mark(self) -> str:
        """What follows its name or its figure, for `footnote` to explain."""
        return f" {DAGGER}" if self.absent_rivals else ""

    @property
    def verdicts(self) -> pd.Series:
        return self.rows["verdict" if self.column == "speedup" else "of_limit_verdict"]


def footnote(lines: Iterable[Headline]) -> str:
    absent = sorted({kernel for line in lines for kernel in line.absent_rivals})
    if not absent:
        return ""
    return (
        f"A ratio marked {DAGGER} may be too high: in some or all of its cases, "
        f"a rival that may be faster ({' or '.join(absent)}) did not run."
    )


def judged_timings(dataset: Dataset, set_aside: Sequence[Row]) -> pd.DataFrame:
    """Its benchmarks, with a verdict beside the copy, and the reason for each that is set aside."""
    rows = dataset.table("benchmarks").reset_index(drop=True)
    reasons = {
        tuple(row["keys"]): row["reason"] for row in set_aside if row["dataset"] == dataset.id
    }
    rows["set_aside"] = [
        reasons.get(key) for key in rows[list(TIMING_KEYS)].itertuples(index=False)
    ]
    rows["of_limit_verdict"] = [_verdict_beside_limit(row) for row in rows.to_dict("records")]
    return rows


def _verdict_beside_limit(row: Row) -> str | None:
    if not row["of_limit"] > 0:
        return None
    share = Estimate(row["of_limit"], row["of_limit_low"], row["of_limit_high"])
    return verdict(share, max(RUN_TO_RUN, row["noise_floor"]))


def headlines(
    timings: pd.DataFrame, column: str | None = None, *, by_problem: bool = True
) -> Iterator[Headline]:
    """`auto`, or each kernel where there is none, compared by `column`: speedup or of_limit.

    With no `column`, a line is beside its plain copy or read if one was timed, else its baseline.
    """
    ours = timings.query("role == 'ours' and regime == 'cold' and status == 'ok'")
    ours = ours.loc[[row.kernel.startswith(f"{row.family}/") for row in ours.itertuples()]]
    if ours.empty:
        return
    for family, rows in ours[ours["set_aside"].isna()].groupby("family"):
        yield from _headlines_of(family, rows, column, by_problem)


def _headlines_of(
    family: str, timings: pd.DataFrame, asked: str | None, by_problem: bool
) -> Iterator[Headline]:
    auto = timings[timings["kernel"] == f"{family}/auto"]
    shown = auto if len(auto) else timings
    is_alone = _have_own_lines(shown) & by_problem
    rest = f"the rest of {family}" if is_alone.any() else family
    names = shown["problem"].where(is_alone, rest)
    for (kernel, name), group in shown.groupby(["kernel", names], sort=False):
        column = asked or ("of_limit" if group["of_limit"].notna().all() else "speedup")
        rows = group.dropna(subset=column)
        if rows.empty:
            continue
        if len(auto):
            label = name
        elif kernel == f"{family}/{name}" or not by_problem:
            label = kernel
        else:
            label = f"{kernel}, {name}"
        if column == "of_limit":
            against = rivals.rivals_in_words(rows["limit"])
        else:
            against = ", ".join(rows["baseline"].unique())
        problem = name if is_alone[rows.index].all() else "all"
        yield Headline(family, kernel, problem, label, against, column, rows)


def _have_own_lines(rows: pd.DataFrame) -> pd.Series:
    """For each of a family's timings, whether its problem has a line to itself."""
    if rows["problem"].nunique() <= _MOST_PROBLEMS:
        return pd.Series(True, rows.index)
    cases = rows.groupby("problem")["case"].nunique()
    least = max(_LEAST_CASES, _LEAST_OVER_MEDIAN * cases.median())
    return rows["problem"].map(cases) >= least
