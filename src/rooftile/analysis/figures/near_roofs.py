"""Makes a roofline of points that a notebook has plotted, with only the roofs that apply to them."""

import math

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator

from rooftile.analysis.figures.roofline import name_compute_roofs, tera_per_second
from rooftile.analysis.figures.style import GREY, plain_log_ticks
from rooftile.analysis.tables.results import Results
from rooftile.analysis.tables.roofs import roof

# The factor by which the axes reach beyond the points. Even one point then has a tick on each.
_MARGIN = 1.6


def draw_near_roofs(axes: Axes, results: Results, points: pd.DataFrame) -> None:
    """`points` are one dataset's cold timings, plotted as `tops` against `intensity`."""
    gpu, origin = points[["gpu", "origin"]].iloc[0]
    roofs = results.table("roofs")
    roofs = roofs[roofs["gpu"] == gpu]
    left = points["intensity"].min() / _MARGIN
    right = points["intensity"].max() * _MARGIN
    dram = roof(roofs, origin, "dram")
    slope = tera_per_second(dram) if dram else math.inf
    # A compute roof matters only if some kernel is beyond its ridge.
    reached = []
    for (unit, dtype), intensities in points.groupby(["unit", "dtype"])["intensity"]:
        found = roof(roofs, origin, unit, dtype)
        if found and tera_per_second(found) < slope * intensities.max():
            reached.append(found)
    heights = [tera_per_second(found) for found in reached]
    top = max(heights, default=slope * right if dram else 0)

    axes.set(xscale="log", yscale="log", xlim=(left, right))
    axes.set_ylim(points["tops"].min() / _MARGIN, max(top, points["tops"].max()) * _MARGIN)
    for height in heights:
        axes.plot(
            [max(left, height / slope), right], [height, height], color="black", linewidth=0.6
        )
    name_compute_roofs(axes, reached)
    if dram and left < top / slope:
        # It is named in the legend, since no corner of the axes is sure to be free.
        source = "" if dram["source"] == "measured" else f" ({dram['source']})"
        axes.plot(
            [left, top / slope],
            [left * slope, top],
            color=GREY,
            linewidth=0.9,
            label=f"DRAM roof, {1e3 * slope:,.0f} GB/s{source}",
        )
    _set_ticks(axes.xaxis)
    _set_ticks(axes.yaxis)
    axes.set(xlabel="Operations per byte", ylabel="TOP/s")


def _set_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    multiples = (1,) if high / low > 100 else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=multiples, numticks=12))
    plain_log_ticks(axis)
