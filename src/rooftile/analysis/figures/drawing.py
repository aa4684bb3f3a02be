"""Runs a notebook's plotting function, shows its figure, and keeps it for the paper."""

from collections.abc import Callable
from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from IPython.display import Markdown, display, display_svg
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rooftile.analysis.figures.style import rendered, use_style
from rooftile.errors import RooftileError

# It takes tidy rows, and returns the figure, or whatever its seaborn call returned.
Plot = Callable[[pd.DataFrame], Figure | Axes | sns.FacetGrid]


@dataclass(frozen=True, repr=False)
class Drawing:
    figure: Figure
    svg: bytes

    def __repr__(self) -> str:
        return f"<a drawing of {len(self.figure.axes)} axes>"


def draw(plot: Plot, rows: pd.DataFrame) -> Drawing | None:
    """One figure of all the rows. There is none if there are no rows."""
    if rows.empty:
        return None
    use_style()
    # seaborn jitters points with NumPy's global generator, and the paper must be the same each time.
    np.random.seed(0)
    drawn = plot(rows.reset_index(drop=True))
    figure = getattr(drawn, "figure", None)
    if not isinstance(figure, Figure):
        raise RooftileError(f"{plot.__name__} must return its figure, and returned {drawn!r}")
    if figure.get_layout_engine() is None and isinstance(drawn, Axes):
        figure.set_layout_engine("constrained")
    svg = rendered(figure, "svg")
    # Or Jupyter would draw it a second time.
    plt.close(figure)
    display_svg(svg.decode(), raw=True)
    return Drawing(figure, svg)


def draw_each(plot: Plot, rows: pd.DataFrame) -> dict[str, Drawing]:
    """A figure for each dataset in the rows, by its id."""
    drawings = {}
    for dataset_id, its_rows in rows.groupby("dataset_id"):
        display(Markdown(f"`{dataset_id}`"))
        if drawing := draw(plot, its_rows):
            drawings[str(dataset_id)] = drawing
    return drawings


def legend_above(figure: Figure, columns: int = 4) -> None:
    """Replaces the legends that seaborn put on the axes with one above them all, clear of the data."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
        if legend := axes.get_legend():
            # Some plots, such as histograms, have their entries only in the legend itself.
            texts = [text.get_text() for text in legend.get_texts()]
            entries.update(zip(texts, filter(None, legend.legend_handles), strict=True))
            legend.remove()
    if entries:
        figure.legend(
            list(entries.values()),
            list(entries),
            loc="outside upper center",
            ncols=columns,
            frameon=False,
            columnspacing=1,
            handletextpad=0.3,
        )
