"""Checks the claims of each claims.yaml against every dataset."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pandas as pd

from rooftile.analysis.statistics import geometric_mean
from rooftile.analysis.tables.results import Dataset, Results
from rooftile.analysis.tables.rivals import absent_rivals
from rooftile.analysis.wording import counted, listing
from rooftile.errors import RooftileError, nearest
from rooftile.runs.store import FAILURES, Row
from rooftile.settings.config import claim_files, family_folders, load_settings, read_yaml
from rooftile.settings.datasheets import known_gpus
from rooftile.settings.schemas import TextLoader, check, load_yaml

COLUMNS = (
    "claim",
    "gpu",
    "origin",
    "value",
    "verdict",
    "reason",
    "family",
    "threshold",
    "says",
    "overdue",
    "quantity",
    "variation",
    "made_for",
    "selections",
)
_TAKES: dict[str, Callable[[Any], float]] = {
    "min": min,
    "max": max,
    "sum": sum,
    "count": len,
    "failures": lambda statuses: sum(status in FAILURES for status in statuses),
    "geometric_mean": geometric_mean,
}
# These count rows, and so need no column of numbers.
_COUNTS = ("count", "failures")
_QUANTITIES = {
    None: "the worst {values}",
    "min": "the least {values}",
    "max": "the greatest {values}",
    "sum": "the sum of {values}",
    "count": "the number of rows that passed in {table}.csv",
    "failures": "the number of rows that failed in {table}.csv",
    "geometric_mean": "the geometric mean of {values}",
}
_BENCHMARK_COLUMNS = {
    "speedup": "speed over the fastest baseline's",
    "of_limit": "bandwidth over the plain copy's or read's",
}
_VERDICT_WORDS = {
    "holds": ("holds", "hold"),
    "fails": ("fails", "fail"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
    "not_tested": ("is not tested", "are not tested"),
}
# Each kind of threshold, and by how much a value misses it.
_MISSES: dict[str, Callable[[float, float], float]] = {
    "at_least": lambda value, threshold: threshold - value,
    "at_most": lambda value, threshold: value - threshold,
    "exactly": lambda value, threshold: abs(value - threshold),
}


def _globs(wanted: str | Sequence[str]) -> list[str]:
    if isinstance(wanted, list | tuple):
        return [str(glob) for glob in wanted]
    return [str(wanted)]


def _matches(cell: object, glob: str) -> bool:
    """4096 matches in a column of floats, and false in one of booleans."""
    if isinstance(cell, bool):
        return fnmatchcase(str(cell).lower(), glob.lower())
    is_whole = isinstance(cell, float) and cell.is_integer()
    return fnmatchcase(str(cell), glob) or (is_whole and fnmatchcase(f"{cell:.0f}", glob))


def _matches_any(cell: object, globs: Sequence[str]) -> bool:
    return any(_matches(cell, glob) for glob in globs)


@dataclass(frozen=True)
class Selection:
    """With no `take`, the claim is made of every row, and so is judged by the worst."""

    table: str
    where: Mapping[str, str | list[str]] = field(default_factory=dict)
    rows: int = 1
    column: str = "status"
    take: str | None = None

    def __post_init__(self) -> None:
        if self.take and self.take not in _TAKES:
            raise TypeError(f"take must be one of {', '.join(_TAKES)}, not {self.take!r}")

    def matching(self, dataset: Dataset) -> pd.DataFrame:
        rows = dataset.table(self.table, optional=True)
        usual = {"status": "ok", "stale": False, "date": "", "kernel": ""}
        rows = rows.assign(**{name: value for name, value in usual.items() if name not in rows})
        is_experiment = self.table not in ("benchmarks", "probes")
        for column, wanted in self.where.items():
            cells = rows.get(column, pd.Series(None, rows.index, object))
            globs = _globs(wanted)
            fitting = [each for each in cells.unique().tolist() if _matches_any(each, globs)]
            is_chosen = cells.isin(fitting)
            if is_experiment:
                # One that crashed or was skipped wrote none of its columns, and stands for all its rows.
                is_chosen |= cells.isna() & (rows["status"] != "ok")
            rows = rows[is_chosen]
        return rows

    @property
    def quantity(self) -> str:
        values = f"{self.column} in {self.table}.csv"
        if self.table == "benchmarks":
            values = _BENCHMARK_COLUMNS.get(self.column, values)
        return _QUANTITIES[self.take].format(values=values, table=self.table)

    @property
    def rows_needed(self) -> int:
        """A count or a sum may be of no rows. Anything else needs at least one."""
        if self.take in ("count", "sum"):
            return self.rows
        return max(self.rows, 1)

    def values(self, rows: pd.DataFrame) -> list[Any]:
        if self.take == "failures":
            return list(rows["status"][rows["status"] != "unsupported"])
        passed = rows[rows["status"] == "ok"]
        return list(passed[self.column].dropna()) if self.column in passed else []

    def numbers(self, values: Sequence[Any]) -> list[float]:
        if self.take in _COUNTS:
            return [float(_TAKES[self.take](values))]
        numbers = [float(value) for value in values]
        if self.take:
            return [float(_TAKES[self.take](numbers))]
        return numbers


@dataclass(frozen=True)
class Claim:
    name: str
    says: str
    family: str
    selections: tuple[Selection, ...]
    kind: str
    threshold: float
    variation: float
    gpus: tuple[str, ...]
    quantity: str
    no_failure_in: Selection | None = None
    file: Path = field(default=Path("claims.yaml"), compare=False)

    def statement(self) -> Row:
        """The columns that are the same for every dataset."""
        selections = filter(None, (*self.selections, self.no_failure_in))
        return {
            "claim": self.name,
            "family": self.family,
            "says": self.says,
            "threshold": f"{self.kind.replace('_', ' ')} {self.threshold:g}",
            "quantity": self.quantity,
            "variation": self.variation,
            "made_for": " ".join(self.gpus),
            "selections": json.dumps([asdict(each) for each in selections]),
        }

    def judge(self, dataset: Dataset) -> Row:
        """The value, the verdict and its reason. A value that was measured is always given."""
        judged = self._judge(Dataset(dataset.results, dataset.gpu, dataset.origin, self.family))
        if any(fnmatchcase(dataset.gpu, str(label)) for label in self.gpus):
            return {"overdue": False, **judged}
        verdict = "not_tested"
        reason = "it is not made for this GPU"
        if "value" in judged and not _MISSES[self.kind](judged["value"], self.threshold) <= 0:
            verdict = "misses"
            reason = "it misses on this GPU, for which it is not made"
        elif judged["verdict"] == "fails":
            verdict = "misses"
            reason = f"{judged['reason']}, though the claim is not made for this GPU"
        return {**judged, "verdict": verdict, "reason": reason, "overdue": False}

    def _judge(self, own: Dataset) -> Row:
        matched = [selection.matching(own) for selection in self.selections]
        for selection, rows in zip(self.selections, matched, strict=True):
            if selection.take != "failures" and (failure := _first_failure(rows)):
                return {"verdict": "fails", "reason": failure}
        judged = self._compare(own, matched)
        failure = _first_failure(self.no_failure_in.matching(own)) if self.no_failure_in else None
        if failure and judged["verdict"] != "fails":
            return {"verdict": "fails", "reason": failure}
        return judged

    def _compare(self, own: Dataset, matched: Sequence[pd.DataFrame]) -> Row:
        sides = []
        for selection, rows in zip(self.selections, matched, strict=True):
            values = selection.values(rows)
            needed = selection.rows_needed
            if len(values) < needed:
                runs = own.table("runs")
                is_whole = ((runs["preset"] == "full") & runs["complete"].astype(bool)).any()
                return {
                    "verdict": "not_tested",
                    "reason": _shortfall(rows, len(values), needed),
                    "overdue": bool(is_whole and (rows["status"] == "ok").all()),
                }
            if selection.take == "geometric_mean" and min(values) <= 0:
                return {"verdict": "fails", "reason": f"{min(values):g} has no geometric mean"}
            sides.append(selection.numbers(values))
        if len(matched) > 1 and pd.concat(matched)["date"].nunique() > 1:
            return {"verdict": "not_tested", "reason": "its two sides come from different runs"}
        divisors = sides[1] if len(sides) > 1 else [1.0]
        if 0 in divisors:
            return {
                "verdict": "fails",
                "reason": f"it divides by a {self.selections[1].column} of 0",
            }
        # The worst ratio is one between the extremes of the two sides.
        ratios = [
            dividend / divisor
            for dividend in (min(sides[0]), max(sides[0]))
            for divisor in (min(divisors), max(divisors))
        ]
        miss, value = max((_MISSES[self.kind](ratio, self.threshold), ratio) for ratio in ratios)
        verdict, reason = self._verdict(miss, matched)
        return {"value": value, "verdict": verdict, "reason": reason}

    def _verdict(self, miss: float, matched: Sequence[pd.DataFrame]) -> tuple[str, str]:
        """With its reason. A miss that is NaN fails."""
        if not miss <= self.variation:
            usual = (
                "it misses by more than runs vary" if self.variation else "it misses the threshold"
            )
            return "fails", _first_failure(matched[0]) or usual
        if miss > 0:
            return "inconclusive", "it misses by no more than runs vary"
        if any(rows["stale"].any() for rows in matched):
            return "inconclusive", "the code has changed since this was measured"
        if absent := _absent_rival(self.selections[0], matched[0]):
            return "inconclusive", absent
        return "holds", "it meets the threshold"


def _first_failure(rows: pd.DataFrame) -> str | None:
    failed = rows[rows["status"].isin(FAILURES)]
    if failed.empty:
        return None
    first = failed.iloc[0]
    return f"{first['kernel']} is {first['status']}"


def _shortfall(rows: pd.DataFrame, found: int, needed: int) -> str:
    if rows.empty:
        return "the run has none of its rows"
    said = f"the run has {found} of the {counted(needed, 'row')} that it needs"
    skipped = rows[rows["status"] == "unsupported"]
    if skipped.empty or "reason" not in skipped:
        return said
    first = skipped.iloc[0]
    return f"{said}; {first['kernel']} was skipped: {first['reason']}"


def rows_behind(checked: Row, dataset: Dataset) -> list[tuple[Selection, pd.DataFrame]]:
    """What a row of `check_claims` rests on."""
    own = Dataset(dataset.results, dataset.gpu, dataset.origin, checked["family"])
    selections = [Selection(**fields) for fields in json.loads(checked["selections"])]
    return [(selection, selection.matching(own)) for selection in selections]


def _absent_rival(selection: Selection, rows: pd.DataFrame) -> str | None:
    """A speedup is over the fastest baseline that ran, so one that did not could flatter it."""
    absent = absent_rivals(rows) if selection.column.startswith("speedup") else []
    if absent:
        return f"{listing(absent)} did not run, and may be faster"
    return None


def _selection(fields: Mapping[str, Any]) -> Selection:
    return Selection(
        table=fields["table"],
        where=fields.get("where", {}),
        rows=int(fields.get("rows", 1)),
        column=fields.get("column", "status"),
        take=fields.get("take"),
    )


def _claim(file: Path, name: str, fields: Mapping[str, Any]) -> Claim:
    if "family" not in fields:
        raise RooftileError(f"{file}, {name}: it needs `family`")
    selections = tuple(_selection(fields[side]) for side in ("of", "over") if side in fields)
    if len(selections) == 1 and selections[0].column.startswith("seconds"):
        raise RooftileError(
            f"{file}, {name}: a time differs from machine to machine; claim a ratio, with `over`"
        )
    (kind,) = fields.keys() & _MISSES.keys()
    return Claim(
        name=name,
        says=fields["says"],
        family=fields["family"],
        selections=selections,
        kind=kind,
        threshold=float(fields[kind]),
        variation=float(fields.get("variation", 0)),
        gpus=tuple(_globs(fields.get("gpus", "*"))),
        quantity=fields.get("quantity", " divided by ".join(each.quantity for each in selections)),
        no_failure_in=_selection(fields["no_failure_in"]) if "no_failure_in" in fields else None,
        file=file,
    )


def read_claims(path: Path | None = None, *more: Path) -> list[Claim]:
    """The claims in these files, or in the project's own. One beside a family.py is that family's."""
    claims: dict[str, Claim] = {}
    schema = read_yaml("workflow/schemas/claims.schema.yaml")
    files = [path, *more] if path else claim_files(load_settings())
    for file in files:
        own = {"family": file.parent.name} if file.with_name("family.py").exists() else {}
        written = load_yaml(file, TextLoader) or {}
        check(written, schema, file)
        for name, fields in written.items():
            claim = _claim(file, name, own | fields)
            first = claims.setdefault(name, claim)
            if first != claim:
                raise RooftileError(
                    f"{file}, {name}: {first.file} has a claim of that name already"
                )
    return list(claims.values())


def _check_names(claim: Claim, results: Results, families: Collection[str]) -> None:
    """Refuses a name that no run could ever have, for which the claim would never be tested."""

    def require(key: str, what: str, globs: Sequence[str], known: Collection[Any]) -> None:
        for glob in globs:
            if not any(_matches(name, glob) for name in known):
                names = sorted(map(str, known))
                choices = f"there are {', '.join(names[:40])}"
                if len(names) > 40:
                    choices += ", ..."
                raise RooftileError(
                    f"{claim.file}, {claim.name}, {key}: there is no {what} {glob!r}; "
                    + (nearest(glob, names).strip() or choices)
                )

    runs = results.table("runs")
    declared = results.table("catalogue", optional=True)
    require("family", "family", [claim.family], {*families, *declared["family"], *runs["family"]})
    require("gpus", "run or entry in gpus.yaml for", claim.gpus, {*known_gpus(), *runs["gpu"]})
    sides = dict(zip(("of", "over"), claim.selections, strict=False))
    if claim.no_failure_in:
        sides["no_failure_in"] = claim.no_failure_in
    for side, selection in sides.items():
        rows = results.table(selection.table, optional=True)
        if len(declared):
            require(side, "table", [selection.table], results.names())
            for column in sorted(selection.where.keys() & {"kernel", "problem"}):
                known = {*declared[column].dropna(), *rows.get(column, pd.Series()).dropna()}
                require(side, column, _globs(selection.where[column]), known)
        if selection.table in ("benchmarks", "probes") or _has_results(rows, claim.family):
            columns = [*selection.where, selection.column]
            require(side, f"{selection.table}.csv column", columns, {*rows.columns, "status"})
        cells = rows.get(selection.column, pd.Series()).dropna()
        text = [cell for cell in cells if isinstance(cell, str)]
        if text and selection.take not in _COUNTS and side != "no_failure_in":
            raise RooftileError(
                f"{claim.file}, {claim.name}, {side}: the column {selection.column} holds text, such "
                f"as {text[0]!r:.40}; name a `column` of numbers, or write `take: count`"
            )


def _has_results(rows: pd.DataFrame, family: str) -> bool:
    """An experiment that was skipped or failed wrote none of its own columns."""
    own = rows[rows["family"] == family] if "family" in rows else rows
    if "status" in own:
        own = own[own["status"] == "ok"]
    return len(own) > 0


def check_claims(results: Results, claims: list[Claim]) -> pd.DataFrame:
    """`overdue` marks a claim for which a whole, full run lacked the rows, and skipped none of them."""
    homes = (
        claim.file.parent.name for claim in claims if claim.file.with_name("family.py").exists()
    )
    families = {*family_folders(load_settings().kernel_paths), *homes}
    for claim in claims:
        _check_names(claim, results, families)
    rows = [
        {"gpu": dataset.gpu, "origin": dataset.origin, **claim.statement(), **claim.judge(dataset)}
        for dataset in results.datasets()
        for claim in claims
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def rows_tested(checked: pd.DataFrame) -> pd.DataFrame:
    """Those of `check_claims` whose claim was measured, on a GPU that it is made for."""
    return checked[~checked["verdict"].isin(("not_tested", "misses"))]


def objection(checked: pd.DataFrame) -> str | None:
    """Why `verify` must not pass, given the table of `check_claims`."""
    tested = rows_tested(checked)
    failed = tested[tested["verdict"] == "fails"]
    if len(failed):
        return f"these claims fail: {', '.join(failed['claim'].unique())}"
    unchecked = checked[checked["overdue"].astype(bool) & ~checked["claim"].isin(tested["claim"])]
    if len(unchecked):
        return (
            f"a full run has too few rows for these claims: {', '.join(unchecked['claim'].unique())}; "
            "look at their `where`, `column` and `rows`"
        )
    fresh = checked[checked["origin"] == "fresh"]
    if len(fresh) and rows_tested(fresh).empty:
        return (
            f"no claim could be tested on the fresh run of the {listing(list(fresh['gpu'].unique()))}, so it "
            "reproduces nothing: each claim is made for another GPU, or needs cases that the run lacks"
        )
    return None if len(tested) else "no claim could be tested on the measurements at hand"


def standing(dataset: Dataset) -> str:
    """How many claims have each verdict, and how many were never meant for this GPU."""
    rows = dataset.table("claims", optional=True)
    if rows.empty:
        return ""
    is_for_it = rows["made_for"].map(lambda globs: _matches_any(dataset.gpu, str(globs).split()))
    counts = rows["verdict"][is_for_it].value_counts()
    parts = [
        f"{counts[verdict]} {singular if counts[verdict] == 1 else plural}"
        for verdict, (singular, plural) in _VERDICT_WORDS.items()
        if verdict in counts
    ]
    if not parts:
        return "No claim is made for this GPU."
    said = f"Of {counted(int(is_for_it.sum()), 'claim')} made for this GPU, {listing(parts)}."
    if others := int((~is_for_it).sum()):
        said += f" {others} more {'is' if others == 1 else 'are'} made only for other GPUs"
        missed = int((rows["verdict"] == "misses").sum())
        said += f", and {missed} would fail here." if missed else "."
    return said


def changed_baselines(dataset: Dataset) -> list[str]:
    """A sentence for each library whose version in a fresh run is in no recording, on which the claims rest."""
    every = dataset.results.table("benchmarks").query("role == 'baseline'").dropna(subset="library")
    recorded = every[every["origin"] == "recorded"].groupby("kernel")["library"].agg(set)
    own = every[(every["gpu"] == dataset.gpu) & (every["origin"] == dataset.origin)]
    return [
        f"{kernel} is {library} here, and the claims were made against {' and '.join(sorted(recorded[kernel]))}."
        for kernel, library in own[["kernel", "library"]].drop_duplicates().to_numpy()
        if library not in recorded.get(kernel, {library})
    ]
