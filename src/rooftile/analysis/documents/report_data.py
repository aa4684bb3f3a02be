"""What the report's scripts are given: each dataset's timings, roofs, headline figures and claims."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import pandas as pd

from rooftile.analysis.statistics import RUN_TO_RUN, geometric_estimate, verdict
from rooftile.analysis.tables import verdicts
from rooftile.analysis.tables.claims import rows_behind, standing
from rooftile.analysis.tables.headlines import Headline, footnote, headlines, judged_timings
from rooftile.analysis.tables.results import TIMING_KEYS, Dataset, Results
from rooftile.analysis.tables.rivals import rival_title
from rooftile.analysis.tables.roofs import roof
from rooftile.analysis.wording import mean_with_interval, type_name
from rooftile.runs.store import COLUMNS, FAILURES, Row
from rooftile.settings.datasheets import gpu_facts

_CLAIM_COLUMNS = (
    "claim",
    "family",
    "says",
    "verdict",
    "reason",
    "value",
    "threshold",
    "quantity",
    "variation",
    "made_for",
)
_FAILURE_COLUMNS = ("family", "kernel", "problem", "case", "regime", "status", "reason", "stage")
# The page says these once, or a reader has no use for them.
_UNSHOWN = ("gpu", "origin", "run", "family", "date", "hash", "error_map", "table")


def _timings(dataset: Dataset, set_aside: Sequence[Row]) -> pd.DataFrame:
    keys = ["family", *TIMING_KEYS]
    details = dataset.table("details", optional=True)
    details = details.reindex(columns=[*keys, "microseconds", "launches", "files", "withheld"])
    rows = judged_timings(dataset, set_aside).merge(details.astype(object), how="left", on=keys)
    return rows.assign(
        type=rows["dtype"].map(type_name, na_action="ignore"),
        baseline_title=rows["baseline"].map(rival_title, na_action="ignore"),
        limit_title=rows["limit"].map(rival_title, na_action="ignore"),
    )


def _headline(line: Headline) -> Row:
    mean = geometric_estimate(line.ratios)
    return {
        "family": line.family,
        "kernel": line.kernel,
        "problem": line.problem,
        "label": line.label,
        "against": line.rival,
        "column": line.column,
        "mark": line.mark,
        "mean": mean.median,
        "verdict": verdict(mean, RUN_TO_RUN),
        "interval": mean_with_interval(line.ratios),
        "rows": list(line.rows.index),
    }


def _roofs(dataset: Dataset, timings: pd.DataFrame) -> Iterator[Row]:
    used = timings[["unit", "dtype"]].dropna().itertuples(index=False, name=None)
    kinds = sorted({("dram", ""), *used})
    for regime in ("cold", "sustained"):
        for unit, dtype in kinds:
            if best := roof(dataset.roofs, dataset.origin, unit, dtype, regime):
                yield {
                    "regime": regime,
                    "unit": unit,
                    "dtype": dtype,
                    "source": best["source"],
                    "name": f"{type_name(dtype)} {unit}" if dtype else "DRAM",
                    "rate": best["per_second"] / 1e12,
                }


def _as_json(rows: pd.DataFrame) -> Row:
    """The names of the columns once, and a list for each row."""
    table: Row = json.loads(rows.to_json(orient="split", index=False, double_precision=15))
    return table


def _claims(dataset: Dataset) -> Row:
    """Each claim names its rows by their places in `timings`, or else in one of `claimRows`."""
    claims = dataset.table("claims", optional=True)
    behind = [rows_behind(claim, dataset) for claim in claims.to_dict("records")]
    used: defaultdict[str, set[int]] = defaultdict(set)
    for selection, rows in chain.from_iterable(behind):
        used[selection.table].update(rows.index)
    places = {name: pd.Index(sorted(numbers)) for name, numbers in used.items()}
    shown = {
        name: _shown(dataset.table(name, optional=True).loc[numbers])
        for name, numbers in places.items()
        if name != "benchmarks"
    }
    places["benchmarks"] = dataset.table("benchmarks").index
    sides = [
        [
            {
                "table": selection.table,
                "column": selection.column,
                "where": selection.where,
                "rows": places[selection.table].get_indexer(rows.index).tolist(),
            }
            for selection, rows in its
        ]
        for its in behind
    ]
    return {
        "claims": _as_json(claims.reindex(columns=_CLAIM_COLUMNS).assign(sides=sides)),
        "claimRows": shown,
        "claimsStanding": standing(dataset),
    }


def _shown(rows: pd.DataFrame) -> Row:
    return _as_json(rows.drop(columns=list(_UNSHOWN), errors="ignore").dropna(axis=1, how="all"))


def _failures(dataset: Dataset) -> pd.DataFrame:
    """A timing that was not taken because of an earlier failure is no second one."""
    tables = {"probe": "probes", "timing": "benchmarks", "experiment": "experiments"}
    checks = pd.concat(dataset.table(name).assign(stage=stage) for stage, name in tables.items())
    failed = checks[checks["status"].isin(FAILURES)]
    is_repeat = failed["reason"].astype(str).str.startswith("not run: ")
    return failed[~is_repeat].reindex(columns=_FAILURE_COLUMNS)


def _dataset(dataset: Dataset, set_aside: Sequence[Row]) -> Row:
    timings = _timings(dataset, set_aside)
    probes = dataset.table("probes")
    probed = probes.assign(passed=probes["status"] == "ok", failed=probes["status"].isin(FAILURES))
    probed = probed.groupby(["problem", "kernel"], as_index=False).agg(
        {"passed": "sum", "failed": "sum", "worst_error": "max"}
    )
    lines = {
        unit: [
            line
            for column in ("speedup", "of_limit")
            for line in headlines(timings, column, by_problem=unit == "problem")
        ]
        for unit in ("family", "problem")
    }
    return {
        "id": dataset.id,
        "title": dataset.title,
        "name": dataset.name,
        "featured": dataset.featured,
        "origin": dataset.origin,
        "timings": _as_json(timings),
        "probes": _as_json(probed),
        "headlines": {unit: [_headline(line) for line in its] for unit, its in lines.items()},
        "footnote": footnote(lines["problem"]),
        "roofs": list(_roofs(dataset, timings)),
        "failures": _as_json(_failures(dataset)),
        **_claims(dataset),
    }


def _judged(results: Results) -> Iterator[Row]:
    """The judge's runs, with the fresh ones first."""
    every_row = results.table("verdicts", optional=True)
    source = ["origin", "gpu", "family"]
    runs = results.table("judged_runs", optional=True).sort_values(source)
    for run in json.loads(runs.to_json(orient="records")):
        rows = every_row[(every_row[source] == [run[key] for key in source]).all(axis=1)]
        device = "CPU" if run["backend"] == "cpu" else gpu_facts(run["gpu"]).title
        yield {
            "id": "-".join(run[key] for key in source),
            "title": f"{run['family']}, {device} ({run['origin']}, {run['date'][:10]})",
            "corpus": run["corpus"],
            "commit": run["commit"],
            "evalMode": run["eval_mode"],
            "onCpu": run["backend"] == "cpu",
            "hasSolutions": bool(rows["solution"].notna().any()),
            "counts": verdicts.counts(rows),
            "speedups": verdicts.speedups(rows),
            "rows": _as_json(rows[list(COLUMNS["verdicts"])]),
        }


def report_data(results: Results, set_aside: Sequence[Row]) -> Row:
    sources = results.table("sources", optional=True).reindex(columns=["file", "text"]).fillna("")
    return {
        "datasets": [_dataset(dataset, set_aside) for dataset in results.datasets()],
        "judged": list(_judged(results)),
        "sources": dict(zip(sources["file"], sources["text"], strict=True)),
    }
