"""Gathers recorded and fresh runs into the CSVs under results/tables."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from rooftile.analysis.tables import benchmarks, rivals, roofs
from rooftile.analysis.tables.results import FORMULA_STARTS, TIMING_KEYS
from rooftile.analysis.tables.verdicts import BASELINE_COLUMNS, baseline_times, in_words
from rooftile.files import write_whole
from rooftile.runs import store
from rooftile.runs.store import Row, Run

_SOURCE = ("gpu", "origin", "run", "family")
_RUN_COLUMNS = (
    *_SOURCE,
    "preset",
    "complete",
    "date",
    "commit",
    "seed",
    "backend",
    "toolkit",
    "seconds_spent",
    "name",
    "target",
    "sm_count",
    "l2_bytes",
    "max_clock_hz",
    "driver",
    "power_limit_watts",
    "packages",
    "other_processes",
    "stored_bytes",
)
# Written even when empty, so that a notebook can always open them.
_STANDING = {
    "runs": _RUN_COLUMNS,
    "benchmarks": benchmarks.COLUMNS,
    "details": (*_SOURCE, *TIMING_KEYS, "microseconds", "launches", "files", "withheld"),
    "roofs": roofs.COLUMNS,
    "judged_runs": (*_RUN_COLUMNS, "corpus", "eval_mode"),
    "verdicts": (*_SOURCE, *store.COLUMNS["verdicts"], "date"),
    "judged_baselines": (*_SOURCE, *BASELINE_COLUMNS, "date"),
    "functions": (*_SOURCE, *store.COLUMNS["functions"]),
    "probes": (*_SOURCE, "stale", *store.COLUMNS["probes"], "date"),
    "experiments": (*_SOURCE, "stale", *store.COLUMNS["experiments"], "date"),
}


@dataclass(frozen=True)
class Source:
    run: Run
    origin: str
    is_stale: Callable[[Row], bool | None] = lambda _: None
    auto_stands_in: bool = False
    code_of: Callable[[Row], Row] = lambda _: {}


def _run_row(run: Run) -> Row:
    device = run.info["device"]
    packages = ", ".join(f"{name} {version}" for name, version in device["packages"].items())
    return {
        **run.info,
        **device,
        **device["hardware"],
        "packages": packages,
        "stored_bytes": sum(run.path(name).stat().st_size for name in run.tables),
    }


def _stamped(row: Row, source: Source) -> Row:
    """The row after the columns that say where it is from, and with the run's date last."""
    info = source.run.info
    stamped = {
        "gpu": info["gpu"],
        "origin": source.origin,
        "run": info["run"],
        "family": info["family"],
        **row,
    }
    stamped.setdefault("date", info["date"])
    return stamped


def _judged_rows(source: Source) -> dict[str, list[Row]]:
    """A run of the judge is no dataset of the paper's, so it stays out of `runs`."""
    run = source.run
    verdicts = [in_words(row) for row in run.rows("verdicts")]
    tables = {
        "judged_runs": [_run_row(run)],
        "verdicts": verdicts,
        "judged_baselines": list(baseline_times(verdicts, run.rows("samples"))),
        "roofs": [],
    }
    return {name: [_stamped(row, source) for row in rows] for name, rows in tables.items()}


def _rows_of(source: Source) -> dict[str, list[Row]]:
    run = source.run
    if "verdicts" in run.tables:
        return _judged_rows(source)
    tables = {name: run.rows(name) for name in run.tables if name not in ("samples", "timings")}
    tables["benchmarks"] = rivals.mark_absent_rivals(
        benchmarks.summarise(run, auto_stands_in=source.auto_stands_in)
    )
    for name in ("benchmarks", "probes", "experiments"):
        for row in tables.get(name, ()):
            row["stale"] = source.is_stale(row)
    tables["details"] = [
        {
            **{key: row[key] for key in TIMING_KEYS},
            "microseconds": " ".join(f"{seconds * 1e6:.6g}" for seconds in row.get("times", ())),
            **source.code_of(row),
        }
        for row in tables["benchmarks"]
    ]
    stale_experiments = {row["kernel"]: row["stale"] for row in tables.get("experiments", ())}
    for name in tables.keys() - _STANDING.keys():
        tables[name] = [{"stale": stale_experiments[row["kernel"]], **row} for row in tables[name]]
    tables["runs"] = [_run_row(run)]
    tables["roofs"] = [*roofs.stated_roofs(run), *roofs.measured_roofs(run, tables)]
    return {name: [_stamped(row, source) for row in rows] for name, rows in tables.items()}


def _roofs_of(source: Source) -> list[Row]:
    """Summarising the timings is slow, and of them only those that move memory set a roof."""
    run = source.run
    timings = run.rows("timings")
    movers = {row["problem"] for row in timings if row["unit"] == "dram"}
    others = {row["problem"] for row in timings} - movers
    return _rows_of(replace(source, run=replace(run, superseded=run.superseded | others)))["roofs"]


def roofs_at_hand(gpu: str, recorded: Path, fresh: Path) -> pd.DataFrame:
    """One GPU's roofs, from its recording and from every run under `fresh`, or else its datasheet's."""
    roots = [(recorded, "recorded")]
    roots += [(folder, "fresh") for folder in sorted(fresh.glob("*"))]
    found = []
    for root, origin in roots:
        for run in store.read_runs(store.finished_runs(root)):
            if run.info["gpu"] == gpu:
                found += _roofs_of(Source(run, origin))
    found = found or [{"gpu": gpu, **row} for row in roofs.datasheet_roofs(gpu)]
    return roofs.highest(pd.DataFrame(found, columns=roofs.COLUMNS))


def _as_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and not value.is_integer():
        return None if math.isnan(value) else f"{value:.7g}"
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        try:
            float(value)
        except ValueError:
            return f"'{value}"
    return value


def gather(sources: Iterable[Source]) -> dict[str, pd.DataFrame]:
    gathered: defaultdict[str, list[Row]] = defaultdict(list, {name: [] for name in _STANDING})
    for source in sources:
        for name, rows in _rows_of(source).items():
            gathered[name] += rows
    frames = {
        name: pd.DataFrame(rows, columns=_STANDING.get(name)) for name, rows in gathered.items()
    }
    frames["roofs"] = roofs.highest(frames["roofs"])
    frames["benchmarks"] = roofs.judge(frames["benchmarks"], frames["roofs"])
    return frames


def write_tables(frames: Mapping[str, pd.DataFrame], folder: Path) -> None:
    for left_over in folder.glob("*.csv"):
        left_over.unlink()
    for name, frame in frames.items():
        write_table(frame, folder / f"{name}.csv")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    write_whole(path, frame.astype(object).map(_as_cell).to_csv(index=False, lineterminator="\n"))
