"""A notebook's last step: the named values, figures and tables that prose may quote."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from rooftile.analysis.documents.terminal import is_numeric
from rooftile.analysis.statistics import Estimate
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import TIMING_KEYS, Results
from rooftile.analysis.tables.rivals import caveat
from rooftile.analysis.wording import listing, span
from rooftile.errors import RooftileError, nearest
from rooftile.files import write_whole
from rooftile.runs.store import Row

if TYPE_CHECKING:
    from rooftile.analysis.figures.drawing import Drawing

EXPORTS = "exports"
# The key of an item that is about no one dataset.
SHARED = ""
# What an item `rests_on` if it compares nothing with a library.
NO_RIVAL = pd.DataFrame(columns=["dataset_id"])
# Prose has these names for other things.
RESERVED = ("gpu", "measured", "holds", "figure", "table", "ref", "place", "guide")
# A specification for Python's `format`, such as ".1%", or a function that gives the text.
Format = str | Callable[..., str]


class Export:
    """Prose quotes its items as `name.item`. `families` are those whose measurements it shows.

    A frame with a `dataset_id`, as a column or in its index, gives each dataset its own item.

    Text that quotes an item says so if a rival that may be faster did not run in the timings that the item
    `rests_on`. Those are the ones given for the item, or else here, or else all those of `families`.
    """

    def __init__(
        self,
        results: Results,
        name: str,
        families: Sequence[str] = (),
        rests_on: pd.DataFrame | None = None,
    ) -> None:
        _check_name(name)
        if name in RESERVED:
            raise RooftileError(f"prose has a {name!r} of its own, so name the export otherwise")
        if rests_on is None:
            rests_on = tidy.table(results, "benchmarks")
            if families:
                rests_on = rests_on[rests_on["family"].isin(families)]
        self._results = results
        self._name = name
        self._families = list(families)
        self._rests_on = rests_on
        self._items: dict[str, Row] = {}
        self._lane_maps: list[Row] = []
        self._set_aside: list[Row] = []

    def values(
        self,
        name: str,
        frame: pd.DataFrame | Mapping[str, object],
        /,
        *,
        rests_on: pd.DataFrame | None = None,
        **formats: Format,
    ) -> None:
        """Each column of a frame with one row for each dataset, as `name.column`.

        A mapping gives values that all datasets share.
        """
        if isinstance(frame, Mapping):
            frame = pd.DataFrame([frame])
        self._add_rows("values", name, frame, rests_on, formats)
        for dataset_id, entry in self._items[name]["datasets"].items():
            if len(entry["rows"]) > 1:
                raise RooftileError(
                    f"{self._name}.{name} has {len(entry['rows'])} rows for {dataset_id or 'all datasets'}, "
                    "and values need one; group by dataset_id alone, or export them as `records`"
                )

    def records(
        self,
        name: str,
        frame: pd.DataFrame,
        /,
        *,
        rests_on: pd.DataFrame | None = None,
        **formats: Format,
    ) -> None:
        """Rows for prose to loop over, as in `{% for row in notebook.name %}`."""
        self._add_rows("records", name, frame, rests_on, formats)

    def table(
        self,
        name: str,
        frame: pd.DataFrame,
        formats: Format | Mapping[str, Format] = "",
        *,
        rests_on: pd.DataFrame | None = None,
    ) -> None:
        """The columns' names are its headers. `formats` is one for all its numbers, or one for each header.

        A missing value becomes a dash, and a column of which a dataset has no value is left out.
        """
        frame = _flat(frame)
        if not isinstance(formats, Mapping):
            formats = dict.fromkeys(frame.columns, formats)
        entries = {}
        for dataset_id, rows in _by_dataset(frame):
            columns = {
                str(header): [
                    _text(cell, formats.get(header, "")) or "\N{EN DASH}" for cell in column
                ]
                for header, column in rows.dropna(axis=1, how="all").items()
            }
            entries[dataset_id] = {
                "header": list(columns),
                "rows": [list(row) for row in zip(*columns.values(), strict=True)],
                "numeric": [is_numeric(column) for column in columns.values()],
            }
        self._add("table", name, entries, rests_on)

    def figure(
        self,
        name: str,
        drawings: "Drawing | Mapping[str, Drawing] | None",
        *,
        rests_on: pd.DataFrame | None = None,
    ) -> None:
        """What `draw` or `draw_each` returned. It is saved under results/figures."""
        if not isinstance(drawings, Mapping):
            drawings = {SHARED: drawings} if drawings else {}
        _check_name(name)
        entries = {}
        for dataset_id, drawing in drawings.items():
            stem = f"{name}_{dataset_id}" if dataset_id else name
            path = Path("figures", self._name, f"{stem}.svg")
            write_whole(self._results.folder / path, drawing.svg)
            width, height = drawing.figure.get_size_inches()
            entries[dataset_id] = {"path": path.as_posix(), "inches": [width, height]}
        self._add("figure", name, entries, rests_on)

    def set_aside(self, timings: pd.DataFrame, reason: str) -> None:
        """Keeps misleading comparisons out of the summary's means. They are still shown, with the reason."""
        for dataset_id, *keys in timings[["dataset_id", *TIMING_KEYS]].to_numpy().tolist():
            self._set_aside.append({"dataset": dataset_id, "keys": keys, "reason": reason})

    def lane_map(self, name: str, cells: pd.DataFrame, holders: tuple[str, str]) -> None:
        """For the report's look-up. `cells` has dataset_id, row, col, lane, element and misplaced.

        `holders` are the words for a lane and an element, which in shared memory are others.
        """
        for dataset_id, rows in _by_dataset(cells):
            numbers = rows[["row", "col", "lane", "element", "misplaced"]].astype(int)
            self._lane_maps.append(
                {
                    "dataset": dataset_id,
                    "name": name,
                    "holders": holders,
                    "cells": numbers.to_numpy().tolist(),
                }
            )

    def save(self) -> None:
        """Call this last."""
        content = {
            "name": self._name,
            "families": self._families,
            "items": self._items,
            "lane_maps": self._lane_maps,
            "set_aside": self._set_aside,
        }
        write_whole(self._results.folder / EXPORTS / f"{self._name}.json", json.dumps(content))

    def _add_rows(
        self,
        kind: str,
        name: str,
        frame: pd.DataFrame,
        rests_on: pd.DataFrame | None,
        formats: Mapping[str, Format],
    ) -> None:
        frame = _flat(frame)
        columns = [str(column) for column in frame if column != "dataset_id"]
        for column in formats.keys() - set(columns):
            raise RooftileError(
                f"{self._name}.{name} has no column {column!r} to format; {nearest(column, columns)}"
                f"it has {', '.join(columns)}"
            )
        entries = {}
        for dataset_id, rows in _by_dataset(frame):
            records = [
                {column: _value(cell, formats.get(column, "")) for column, cell in record.items()}
                for record in rows.to_dict("records")
            ]
            entries[dataset_id] = {"rows": records}
        self._add(kind, name, entries, rests_on, columns)

    def _add(
        self,
        kind: str,
        name: str,
        entries: Mapping[str, Row],
        rests_on: pd.DataFrame | None,
        columns: Sequence[str] = (),
    ) -> None:
        _check_name(name)
        if name in self._items:
            raise RooftileError(f"{self._name}.{name} is exported twice")
        timings = self._rests_on if rests_on is None else rests_on
        for dataset_id, entry in entries.items():
            own = timings[timings["dataset_id"] == dataset_id] if dataset_id else timings
            entry["caveat"] = caveat(own)
        self._items[name] = {"kind": kind, "columns": columns, "datasets": entries}


def _check_name(name: str) -> None:
    if not (name.isidentifier() and name.isascii()):
        raise RooftileError(f"{name!r} cannot be quoted; name it in letters, digits and '_'")


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """With the named levels of its index as columns."""
    return frame.reset_index([level for level in frame.index.names if level is not None])


def _by_dataset(frame: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    if "dataset_id" in frame:
        for dataset_id, rows in frame.groupby("dataset_id"):
            yield str(dataset_id), rows.drop(columns="dataset_id")
    elif len(frame):
        yield SHARED, frame


def _text(cell: object, pattern: Format) -> str | None:
    """None for a value that is missing."""
    if isinstance(cell, list | tuple):
        return listing([str(each) for each in cell]) or None
    if pd.isna(cell):
        return None
    if isinstance(cell, str | bool):
        return str(cell)
    if callable(pattern):
        return pattern(cell)
    if isinstance(cell, Estimate):
        median, low, high = (
            format(x, pattern or ".3f") for x in (cell.median, cell.low, cell.high)
        )
        return median if pd.isna(cell.low) else f"{median} [{low}, {high}]"
    if isinstance(cell, tidy.Extent):
        return span([cell.low, cell.high], pattern or ".2f")
    if isinstance(cell, Integral):
        return format(cell, pattern or ",")
    if isinstance(cell, Real):
        return format(cell, pattern or ".2f")
    return str(cell)


def _value(cell: object, pattern: Format) -> Row | None:
    """As it is shown, and as the number that prose may compare, if it is one."""
    text = _text(cell, pattern)
    if text is None:
        return None
    number = cell.median if isinstance(cell, Estimate) else cell
    return {"text": text, "number": float(number) if isinstance(number, Real) else None}


def read_exports(results: Results) -> dict[str, Row]:
    """Those that have been saved so far. The families' notebooks run before the project's."""
    paths = sorted(results.folder.glob(f"{EXPORTS}/*.json"))
    return {path.stem: json.loads(path.read_bytes()) for path in paths}


def set_aside_timings(results: Results) -> list[Row]:
    return [row for export in read_exports(results).values() for row in export["set_aside"]]
