"""The tables as notebooks read them: one dataset per GPU and origin."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import pandas as pd

from rooftile.analysis.wording import listing
from rooftile.errors import RooftileError, nearest
from rooftile.settings.datasheets import gpu_facts

# A run named 2026 or a GPU labelled 4090 is still text.
_TEXT = dict.fromkeys(("gpu", "run", "family", "problem", "commit", "driver", "hash"), "str")
_TEXT |= dict.fromkeys(("task", "solution", "task_hash", "corpus"), "str")


TIMING_KEYS = ("problem", "kernel", "case", "regime")
# A spreadsheet would run text that starts so as a formula, so the files have an apostrophe before it.
FORMULA_STARTS = ("=", "+", "-", "@")


@cache
def _read(path: Path, _modified: int) -> pd.DataFrame:
    types = {**_TEXT, "stale": "boolean"}
    rows = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""], low_memory=False)
    escape = f"'(?=[{re.escape(''.join(FORMULA_STARTS))}])"
    # Few tables have one, and searching each cell takes longer than reading them all.
    if not re.search(escape.encode(), path.read_bytes()):
        return rows
    return rows.replace(f"^{escape}", "", regex=True)


@cache
def _rows_with(path: Path, modified: int, **values: str | None) -> pd.DataFrame:
    """Remembered, since notebooks and claims ask for the same rows hundreds of times."""
    rows = _read(path, modified)
    for column, value in values.items():
        if value and column in rows:
            rows = rows[rows[column] == value]
    return rows


class Results:
    """The `results` folder of a workflow.

    A relative one is also sought above the working folder, since Jupyter starts in a notebook's own.
    """

    def __init__(self, folder: str | Path) -> None:
        given = Path(folder)
        places = [given, *(above / given for above in Path.cwd().parents)]
        self.folder = next((place for place in places if (place / "tables").is_dir()), given)

    def table(self, name: str, *, optional: bool = False) -> pd.DataFrame:
        """An experiment's table that no run has is empty. Any other name is refused, unless `optional`."""
        return self._table(name, optional)

    def _table(self, name: str, optional: bool, **values: str | None) -> pd.DataFrame:
        path = self.folder / "tables" / f"{name}.csv"
        if path.exists():
            return _rows_with(path, path.stat().st_mtime_ns, **values).copy()
        if not path.with_name("runs.csv").exists():
            raise RooftileError(
                f"{path.parent} has no runs.csv; `snakemake --cores 1 tables` writes results/tables"
            )
        if not optional and path.with_name("catalogue.csv").exists() and name not in self.names():
            raise RooftileError(
                f"there is no table {name!r}; {nearest(name, self.names())}"
                f"the tables are {', '.join(self.names())}"
            )
        return pd.DataFrame(
            columns=["gpu", "origin", "run", "family", "kernel", "status", "stale", "date"]
        )

    def names(self) -> list[str]:
        """The tables that are here, and those that an experiment would write."""
        declared = self.table("catalogue", optional=True).get("table", pd.Series()).dropna()
        present = [path.stem for path in self.folder.glob("tables/*.csv")]
        return sorted({"claims", *declared, *present})

    def missing(self) -> list[str]:
        """A sentence for each GPU that was asked for and lacks a finished run of some family."""
        return [
            f"The fresh run on the {gpu_facts(gpu).title} is missing {listing(list(rows['family']))}."
            for gpu, rows in self.table("missing", optional=True).groupby("gpu")
        ]

    def datasets(self, family: str | None = None) -> list["Dataset"]:
        """Recorded before fresh, GPU by GPU."""
        runs = self.table("runs").sort_values(["gpu", "origin"], ascending=[True, False])
        if family:
            runs = runs[runs["family"] == family]
        pairs = runs[["gpu", "origin"]].drop_duplicates().itertuples(index=False)
        return [Dataset(self, gpu, origin, family) for gpu, origin in pairs]


@dataclass(frozen=True)
class Dataset:
    """The rows of one GPU type, recorded or fresh, and of one family if it is given."""

    results: Results
    gpu: str
    origin: str
    family: str | None = None

    @property
    def id(self) -> str:
        return f"{self.gpu}-{self.origin}"

    def table(self, name: str, *, optional: bool = False) -> pd.DataFrame:
        """Its own rows of a table."""
        return self.results._table(
            name, optional, gpu=self.gpu, origin=self.origin, family=self.family
        )

    def observed(self, name: str) -> pd.DataFrame:
        """The rows of an experiment's table that passed their check."""
        rows = self.table(name)
        return rows[rows["status"] == "ok"]

    def timed(self, regime: str = "cold") -> pd.DataFrame:
        """The benchmarks that have a time, with their rates."""
        rows = self.table("benchmarks")
        rows = rows[(rows["status"] == "ok") & (rows["regime"] == regime)]
        return rows.assign(
            tops=rows["ops"] / rows["seconds"] / 1e12, gbps=rows["bytes"] / rows["seconds"] / 1e9
        )

    @property
    def roofs(self) -> pd.DataFrame:
        """Those of its GPU, from the recording and the fresh run alike."""
        roofs = self.results.table("roofs")
        return roofs[roofs["gpu"] == self.gpu]

    @property
    def featured(self) -> bool:
        """Whether the paper shows it in full: every fresh run, and one recording to hold beside them."""
        runs = self.results.table("runs")
        if self.origin == "fresh":
            return True
        recorded = set(runs.loc[runs["origin"] == "recorded", "gpu"])
        fresh = set(runs.loc[runs["origin"] == "fresh", "gpu"])
        candidates: set[str] = (recorded & fresh) or recorded
        return self.gpu == min(candidates)

    @property
    def stale(self) -> bool:
        return any(bool(self.table(name)["stale"].any()) for name in ("benchmarks", "experiments"))

    @cached_property
    def _marks(self) -> list[str]:
        """What a reader must know of it: that it is stale, or not from a real GPU."""
        marks = ["stale"] if self.stale else []
        return marks + sorted(set(self.table("runs")["backend"]) - {"cuda"})

    @cached_property
    def title(self) -> str:
        """Which GPU, recorded or fresh, and when."""
        days = sorted({date[:10] for date in self.table("runs")["date"]})
        when = days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
        return f"{gpu_facts(self.gpu).title} ({', '.join([self.origin, when, *self._marks])})"

    @cached_property
    def name(self) -> str:
        """For sentences. It says recorded or fresh only where the document holds both."""
        is_mixed = self.results.table("runs")["origin"].nunique() > 1
        marks = [self.origin, *self._marks] if is_mixed else self._marks
        title = gpu_facts(self.gpu).title
        return f"{title} ({', '.join(marks)})" if marks else title


def leading(datasets: Iterable[Dataset]) -> Dataset | None:
    """The one that the paper's main text is about: the reader's own run if there is one."""
    return min(datasets, key=lambda d: (d.origin != "fresh", not d.featured), default=None)
