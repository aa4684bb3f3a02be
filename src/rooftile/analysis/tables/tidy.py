"""The tables as tidy DataFrames, which hold every GPU and run at once.

Each has the columns `dataset_id`, such as h100_sxm-recorded, to group by, and `card`, which is the same
in words, for a legend. A frame with no rows still has its columns, so a notebook needs no special case.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd

from rooftile.analysis.statistics import RUN_TO_RUN, Estimate, geometric_estimate, verdict
from rooftile.analysis.tables.results import TIMING_KEYS, Results
from rooftile.analysis.wording import libraries, tally
from rooftile.runs.store import FAILURES

# With the dataset and the family, these identify one timing.
_TIMING = ["dataset_id", "family", *TIMING_KEYS]


@dataclass(frozen=True)
class Extent:
    """The lowest and the highest of some values. It is shown as '0.98 to 1.04'."""

    low: float
    high: float


def table(results: Results, name: str, *columns: str) -> pd.DataFrame:
    """Any table of results/tables. Name the `columns` that you use if no run may have written them."""
    modified = frozenset(path.stat().st_mtime_ns for path in results.folder.glob("tables/*.csv"))
    return _table(results.folder.absolute(), modified, name, columns).copy()


@cache
def _table(
    folder: Path, _modified: frozenset[int], name: str, columns: tuple[str, ...]
) -> pd.DataFrame:
    """Remembered, since every notebook asks for the same few tables."""
    results = Results(folder)
    rows = results.table(name)
    rows = rows.assign(**{column: float("nan") for column in columns if column not in rows})
    # With nothing in it, a column has no type of its own, and `.str` would refuse a float one.
    empty = [column for column in rows if rows[column].isna().all() and column != "stale"]
    rows = rows.astype(dict.fromkeys(empty, object))
    ids = rows["gpu"].astype("str") + "-" + rows["origin"].astype("str")
    names = {dataset.id: dataset.name for dataset in results.datasets()}
    return rows.assign(dataset_id=ids, card=ids.map(names).astype("str"))


def observed(results: Results, name: str, *columns: str) -> pd.DataFrame:
    """The rows of an experiment's table that passed their check."""
    rows = table(results, name, *columns)
    return rows[rows["status"] == "ok"].infer_objects()


def timings(results: Results, *families: str, regime: str = "cold") -> pd.DataFrame:
    """The benchmarks that have a time, of these families or of all.

    It adds `name`, which is the kernel's without its family, `median_us`, `tops` and `gbps`.
    """
    rows = observed(results, "benchmarks")
    rows = rows[rows["regime"] == regime]
    if families:
        rows = rows[rows["family"].isin(families)]
    numeric = [
        "seconds",
        "ops",
        "bytes",
        "error",
        "baseline_error",
        "speedup",
        "of_limit",
        "of_roof",
    ]
    rows = rows.astype(dict.fromkeys(numeric, float))
    return rows.assign(
        name=rows["kernel"].astype("str").str.replace(r"^.*/", "", regex=True),
        median_us=rows["seconds"] * 1e6,
        tops=rows["ops"] / rows["seconds"] / 1e12,
        gbps=rows["bytes"] / rows["seconds"] / 1e9,
    )


def with_sizes(rows: pd.DataFrame, *sizes: str) -> pd.DataFrame:
    """Adds a column for each of these sizes of the case, as `m` from 'm=64 n=128'."""
    cases = rows["case"].astype("str")
    found = {size: cases.str.extract(rf"\b{size}=(\d+)", expand=False) for size in sizes}
    return rows.assign(**{size: pd.to_numeric(digits) for size, digits in found.items()})


def samples(results: Results, timings: pd.DataFrame) -> pd.DataFrame:
    """A row for each raw sample of these timings.

    It adds `round`, `microseconds`, and `deviation`, the percentage by which it exceeds its median.
    """
    details = table(results, "details")[[*_TIMING, "microseconds"]]
    rows = timings.astype(dict.fromkeys(_TIMING, "str"))
    rows = rows.merge(details.astype("str"), on=_TIMING)
    rows["microseconds"] = rows["microseconds"].str.split()
    rows = rows.explode("microseconds").astype({"microseconds": float})
    rows["round"] = rows.groupby(level=0).cumcount()
    rows["deviation"] = 100 * (rows["microseconds"] / (rows["seconds"] * 1e6) - 1)
    return rows.reset_index(drop=True)


def rounds(results: Results, timings: pd.DataFrame) -> pd.DataFrame:
    """The samples of the timings that have a baseline, with `ratio`, their speed over its in that round."""
    compared = timings.dropna(subset="speedup")
    rivals = compared[[*_TIMING, "seconds"]].assign(kernel=compared["baseline"])
    theirs = samples(results, rivals.drop_duplicates(_TIMING))[[*_TIMING, "round", "microseconds"]]
    theirs = theirs.rename(columns={"kernel": "baseline", "microseconds": "baseline_us"})
    ours = samples(results, compared).astype({"baseline": "str"})
    both = ours.merge(theirs)
    return both.assign(ratio=both["baseline_us"] / both["microseconds"])


def mean(ratios: pd.Series) -> Estimate | None:
    """The geometric mean with its 95% interval, for `agg`."""
    return geometric_estimate(ratios.dropna()) if ratios.count() else None


def extent(values: pd.Series) -> Extent | None:
    """For `agg`."""
    return Extent(values.min(), values.max()) if values.count() else None


def distinct(values: pd.Series) -> list[str]:
    """For `agg`. It is shown as 'a, b and c'."""
    return list(dict.fromkeys(values.dropna().astype(str)))


def mean_verdict(ratios: pd.Series) -> str | None:
    """A mean is faster or slower only if its whole interval is, and by more than separate runs differ."""
    estimate = mean(ratios)
    return verdict(estimate, RUN_TO_RUN) if estimate else None


def intervals(rows: pd.DataFrame, column: str) -> pd.Series:
    """Each timing's `speedup`, `of_limit` or `seconds` with its 95% interval, for a table."""
    triples = rows[[column, f"{column}_low", f"{column}_high"]].to_numpy(dtype=float)
    cells = [None if pd.isna(triple[0]) else Estimate(*triple) for triple in triples]
    return pd.Series(cells, rows.index, dtype=object)


def speedups(timings: pd.DataFrame, *by: str) -> pd.DataFrame:
    """How the timings that have a baseline fared, in each dataset and each group of `by`.

    `errors` is their numerical error over the baseline's.
    """
    rows = timings.dropna(subset="speedup")
    rows = rows.assign(error_ratio=rows["error"] / rows["baseline_error"].replace(0, float("nan")))
    return rows.groupby(["dataset_id", *by], sort=False).agg(
        cases=("speedup", "size"),
        mean=("speedup", mean),
        verdict=("speedup", mean_verdict),
        ratios=("speedup", extent),
        worst=("speedup", "min"),
        tally=("verdict", tally),
        errors=("error_ratio", extent),
    )


def lowest(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Each dataset's row with the lowest value in this column."""
    return _first_of_each(rows.dropna(subset=column).sort_values(column, kind="stable"))


def highest(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Each dataset's row with the highest value in this column."""
    present = rows.dropna(subset=column)
    return _first_of_each(present.sort_values(column, ascending=False, kind="stable"))


def _first_of_each(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop_duplicates("dataset_id").set_index("dataset_id")


def checks(results: Results) -> pd.DataFrame:
    """Every probe, timing and experiment, with its status and its reason."""
    tables = [table(results, name) for name in ("probes", "benchmarks", "experiments")]
    columns = ["dataset_id", "family", "problem", "kernel", "case", "status", "reason", "stale"]
    return pd.concat(tables, ignore_index=True)[columns]


def verdicts(results: Results) -> pd.DataFrame:
    """A row for each claim, with a column for its verdict and value in each dataset."""
    claims = table(results, "claims", "claim", "says", "verdict", "value")
    cells = [
        verdict.replace("_", " ") + ("" if pd.isna(value) else f": {value:.4g}")
        for verdict, value in zip(claims["verdict"], claims["value"], strict=True)
    ]
    rows = claims.assign(cell=cells).rename(columns={"claim": "Claim", "says": "Says"})
    return rows.pivot_table("cell", ["Claim", "Says"], "card", "first", sort=False)


def _some(values: pd.Series) -> list[str]:
    names = sorted(distinct(values))
    return names if len(names) <= 9 else [*names[:6], f"{len(names) - 6} more"]


def provenance(results: Results) -> pd.DataFrame:
    """A row for each dataset: where it came from, and which kernels `failed` or are `stale`.

    `shared` has the families during which other processes had the GPU open.
    """
    runs = table(results, "runs").fillna(
        {"commit": "unknown", "driver": "unknown", "toolkit": "unknown"}
    )
    runs["shared"] = runs["family"].where(runs["other_processes"] > 0)
    facts = runs.groupby("dataset_id").agg(
        card=("name", _some),
        driver=("driver", _some),
        toolkit=("toolkit", _some),
        watts=("power_limit_watts", "max"),
        commit=("commit", _some),
        preset=("preset", _some),
        families=("family", _some),
        shared=("shared", _some),
    )
    facts["title"] = [dataset.title for dataset in sorted(results.datasets(), key=lambda d: d.id)]
    versions = table(results, "benchmarks").groupby("dataset_id")["library"]
    facts["libraries"] = versions.agg(lambda cells: libraries(cells.dropna()))
    rows = checks(results)
    rows["failed"] = rows["kernel"].where(rows["status"].isin(FAILURES))
    rows["changed"] = rows["kernel"].where(rows["stale"].fillna(False).astype(bool))
    outcomes = rows.groupby("dataset_id").agg(
        failed=("failed", _some),
        stale=("changed", _some),
        skipped=("status", lambda statuses: (statuses == "unsupported").sum()),
        is_unchecked=("stale", lambda flags: bool(flags.isna().any())),
    )
    return facts.join(outcomes)
