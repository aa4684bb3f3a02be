"""One look for every figure, and files that are the same from run to run."""

import io
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from rooftile.analysis.wording import byte_size
from rooftile.files import write_whole

# Okabe and Ito's colour-blind-safe set, less its yellow. Markers differ too, for grey print.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
GREY = "#6B6B6B"
VERDICT_COLOURS = {"faster": PALETTE[0], "tie": GREY, "slower": PALETTE[1]}
COLUMN_INCHES = 3.4
PAGE_INCHES = 7.0
_ADJUSTMENTS: dict[str, Any] = {
    "figure.figsize": (COLUMN_INCHES, 2.2),
    "font.family": "DejaVu Sans",
    "font.size": 7.5,
    "axes.labelsize": 7.5,
    "axes.titlesize": 7.5,
    "xtick.labelsize": 6.5,
    "ytick.labelsize": 6.5,
    "legend.fontsize": 6.5,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.size": 4.8,
    "ytick.major.size": 4.8,
    "xtick.minor.size": 3.2,
    "ytick.minor.size": 3.2,
    "axes.prop_cycle": f"cycler(color={PALETTE})",
    "legend.frameon": True,
    "legend.title_fontsize": 6.5,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0.6,
    "patch.edgecolor": "white",
    "patch.force_edgecolor": True,
    "patch.linewidth": 0.8,
    "svg.hashsalt": "rooftile",
    # A kernel's name is text, even with a dollar sign in it.
    "text.parse_math": False,
}


def looks() -> Iterator[tuple[str, str]]:
    """A colour and a marker for each series, without end. The first 49 pairs all differ."""
    for index in itertools.count():
        turn, place = divmod(index, len(PALETTE))
        yield PALETTE[place], MARKERS[(place + turn) % len(MARKERS)]


def use_style() -> None:
    style.use(["seaborn-v0_8-whitegrid", _ADJUSTMENTS])


def panels(
    count: int, height: float, columns: int = 2, width: float | None = None
) -> tuple[Figure, list[Axes]]:
    """A grid of `count` axes: one column of the paper wide for one, else the whole page."""
    use_style()
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    width = width or (COLUMN_INCHES if count == 1 else PAGE_INCHES)
    figure = Figure(figsize=(width, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def plot_series(axes: Axes, rows: pd.DataFrame, by: str, x: str, y: str) -> None:
    """A line with its own colour and marker for each value of `by`, in order of appearance."""
    series = zip(rows.groupby(by, sort=False), looks(), strict=False)
    for index, ((name, its_rows), (colour, marker)) in enumerate(series):
        line = "-" if index < len(PALETTE) else ":"
        axes.plot(
            its_rows[x],
            its_rows[y],
            line,
            label=str(name),
            color=colour,
            marker=marker,
            fillstyle="none",
        )


def byte_ticks(axes: Axes) -> None:
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_locator(LogLocator(base=4, numticks=6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: byte_size(value)))


def plain_log_ticks(axis: mpl.axis.Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_locator(NullLocator())


def rendered(figure: Figure, kind: str) -> bytes:
    undated: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=200, metadata=undated.get(kind))
    return content.getvalue()


def save(figure: Figure, stem: Path, kinds: Sequence[str] = ("svg", "png")) -> None:
    for kind in kinds:
        write_whole(stem.with_name(f"{stem.name}.{kind}"), rendered(figure, kind))
