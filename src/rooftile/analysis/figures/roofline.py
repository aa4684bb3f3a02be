"""Draws points under one GPU's roofs, in one regime."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from rooftile.analysis.figures.style import GREY, looks, panels, plain_log_ticks
from rooftile.analysis.tables.roofs import COMPUTE_UNITS, roof
from rooftile.analysis.wording import shortened, type_name
from rooftile.runs.store import Row

LEVELS = {"dram": "DRAM", "l2": "L2", "shared": "Shared memory"}
_MOST_VECTOR_POINTS = 2000
_HEIGHT_PER_WIDTH = 1.35
# Roofs within this factor of each other share a label.
_SAME_HEIGHT = 1.15
_UNIT_MARKS = {"tensor": "", "sparse": " 2:4", "scalar": " FMA", "pieces": " in pieces"}
_LABEL: dict[str, Any] = {"fontsize": 5.5, "textcoords": "offset points"}


@dataclass(frozen=True)
class Scene:
    """`points` has kernel, intensity, tops, unit and dtype. Kernels in `leading` get a colour."""

    title: str
    points: pd.DataFrame
    leading: Sequence[str]
    roofs: pd.DataFrame
    origin: str = "fresh"
    regime: str = "cold"

    @property
    def compute_roofs(self) -> list[Row]:
        """Every measured dense roof, and any other that a kernel is judged by."""
        measured = self.roofs.query("source == 'measured' and unit != 'sparse'")
        kinds = {
            (unit, dtype)
            for rows in (measured, self.points)
            for unit, dtype in zip(rows["unit"], rows["dtype"], strict=True)
            if unit in COMPUTE_UNITS
        }
        return self._found(sorted({("tensor", "f16"), *kinds}))

    @property
    def memory_roofs(self) -> list[Row]:
        return self._found([(level, "") for level in LEVELS])

    def _found(self, kinds: Sequence[tuple[str, str]]) -> list[Row]:
        roofs = [roof(self.roofs, self.origin, unit, dtype, self.regime) for unit, dtype in kinds]
        return [found for found in roofs if found]


def tera_per_second(found: Row) -> float:
    """A roof in the axes' units: TOP/s, or TB/s."""
    return float(found["per_second"]) / 1e12


def single_roofline(scene: Scene) -> tuple[Figure, Axes]:
    figure, (axes,) = panels(1, height=4.9, width=4.9)
    figure.set_layout_engine("none")
    axes.set_position((0.125, 0.09, 0.61, 0.61 * _HEIGHT_PER_WIDTH))
    draw_roofline(axes, scene)
    return figure, axes


def draw_roofline(axes: Axes, scene: Scene) -> None:
    _draw_points(axes, scene.points, scene.leading)
    draw_roofs(axes, scene)


def draw_roofs(axes: Axes, scene: Scene, height_per_width: float = _HEIGHT_PER_WIDTH) -> None:
    """Every roof, and the scales that hold them and the scene's points."""
    points = scene.points
    compute = scene.compute_roofs
    memory = scene.memory_roofs
    borrowed = {found["origin"] for found in compute + memory if found["source"] == "measured"}
    borrowed -= {scene.origin}
    compute_heights = [tera_per_second(found) for found in compute]
    heights = [*points["tops"], *compute_heights] or [1.0]
    note = "".join(f"; some roofs are {origin}" for origin in sorted(borrowed))
    axes.set(xscale="log", yscale="log", box_aspect=height_per_width)
    # Without `y`, Matplotlib measures the ticks again at each pass, to keep the title clear.
    axes.set_title(f"{scene.title}\n{scene.regime}{note}", y=1)
    left = min([0.1, *(points["intensity"] / 1.5)])
    right = max([1e4, *(points["intensity"] * 1.5)])
    axes.set_xlim(left, right)
    axes.set_ylim(min(0.1, min(heights) / 2), max(heights) * 3)
    top = max(compute_heights or heights)
    _draw_memory(axes, memory, top, scene.roofs)
    _draw_compute(axes, compute, memory, scene.roofs)
    axes.set(xlabel="Arithmetic intensity (operations per byte)", ylabel="Rate (TOP/s)")
    axes.xaxis.set_major_locator(LogLocator(numticks=12))
    plain_log_ticks(axes.xaxis)
    plain_log_ticks(axes.yaxis)


def _source(found: Row) -> str:
    return "" if found["source"] == "measured" else f" ({found['source']})"


def _datasheet(found: Row, roofs: pd.DataFrame) -> float | None:
    if found["source"] == "datasheet":
        return None
    dtype = found["dtype"] if found["unit"] in COMPUTE_UNITS else ""
    stated = roof(roofs[roofs["source"] == "datasheet"], "", found["unit"], dtype)
    return tera_per_second(stated) if stated else None


def _draw_memory(axes: Axes, memory: Sequence[Row], top: float, roofs: pd.DataFrame) -> None:
    left, right = axes.get_xlim()
    bottom, ceiling = axes.get_ylim()
    aspect = axes.get_box_aspect() or 1
    angle = math.atan(aspect * math.log(right / left) / math.log(ceiling / bottom))
    for found in memory:
        slope = tera_per_second(found)
        axes.plot([left, top / slope], [left * slope, top], color="black", linewidth=0.8)
        if stated := _datasheet(found, roofs):
            axes.plot([left, top / stated], [left * stated, top], "--", color=GREY, linewidth=0.5)
        # Above its line, where no kernel that reads DRAM can be.
        start = 1.3 * left
        axes.annotate(
            f"{LEVELS[found['unit']]} {slope * 1e3:,.0f} GB/s{_source(found)}",
            (start, start * slope),
            xytext=(-1, 2),
            zorder=5,
            rotation=math.degrees(angle),
            rotation_mode="anchor",
            **_LABEL,
        )


def _draw_compute(
    axes: Axes, compute: Sequence[Row], memory: Sequence[Row], roofs: pd.DataFrame
) -> None:
    left, right = axes.get_xlim()
    slopes = {found["unit"]: tera_per_second(found) for found in memory}
    for found in sorted(compute, key=tera_per_second, reverse=True):
        height = tera_per_second(found)
        start = height / max(slopes.values()) if slopes else left
        axes.plot([start, right], [height, height], color="black", linewidth=0.6)
        if stated := _datasheet(found, roofs):
            axes.plot([start, right], [stated, stated], "--", color=GREY, linewidth=0.5)
        if "dram" in slopes:
            ridge = height / slopes["dram"]
            axes.plot(ridge, height, "o", color="black", markersize=2)
            if (found["unit"], found["dtype"]) == ("tensor", "f16"):
                axes.annotate(
                    f"FP16 ridge: {ridge:.0f}",
                    (ridge, height),
                    xytext=(-44, 24),
                    ha="right",
                    arrowprops={"arrowstyle": "-", "linewidth": 0.4, "color": GREY},
                    **_LABEL,
                )
    name_compute_roofs(axes, compute)


def name_compute_roofs(axes: Axes, compute: Sequence[Row]) -> None:
    """In the right margin, each at its own height, where no point can hide it."""
    labels: dict[float, list[Row]] = {}
    for found in sorted(compute, key=tera_per_second, reverse=True):
        height = tera_per_second(found)
        above = next((other for other in labels if other < _SAME_HEIGHT * height), height)
        labels.setdefault(above, []).append(found)
    for height, group in labels.items():
        axes.annotate(
            "\n".join(_roof_names(list(its)) for _, its in groupby(group, _source)),
            (axes.get_xlim()[1], height),
            xytext=(2, 0),
            va="center",
            annotation_clip=False,
            **_LABEL,
        )


def _roof_names(group: Sequence[Row]) -> str:
    """The types whose roofs nearly coincide and have one source, with the highest of their rates."""
    names = [_roof_name(found) for found in group]
    # The margin has no room for both formats beside the others of their rate.
    if {"E4M3", "E5M2"} <= set(names):
        names = ["FP8" if name == "E4M3" else name for name in names if name != "E5M2"]
    text = ", ".join(names)
    if all(found["unit"] == "scalar" for found in group):
        text = text.replace(" FMA,", ",")
    highest = group[0]
    return f"{text}: {tera_per_second(highest):,.0f}{_source(highest)}"


def _roof_name(found: Row) -> str:
    return type_name(found["dtype"]) + _UNIT_MARKS[found["unit"]]


def _draw_points(axes: Axes, points: pd.DataFrame, names: Sequence[str]) -> None:
    drawn = {}
    rest = points[~points["kernel"].isin(names)]
    if len(rest):
        drawn["other kernels" if names else "kernels"] = axes.scatter(
            rest["intensity"],
            rest["tops"],
            s=2 if names else 6,
            color=GREY,
            linewidth=0,
            rasterized=len(rest) > _MOST_VECTOR_POINTS,
        )
    for name, (colour, marker) in zip(names, looks(), strict=False):
        own = points[points["kernel"] == name]
        if len(own):
            drawn[name] = axes.scatter(
                own["intensity"],
                own["tops"],
                marker=marker,
                s=12,
                facecolor="none",
                edgecolor=colour,
                linewidth=0.7,
                zorder=4 if name.endswith("/auto") else 3,
                rasterized=len(own) > _MOST_VECTOR_POINTS,
            )
    if drawn:
        # Given outright, or a name that starts with an underscore would be left out.
        labels = [shortened(name, 36) for name in drawn]
        axes.legend(
            list(drawn.values()),
            labels,
            loc="lower right",
            handletextpad=0.1,
            labelspacing=0.2,
            fontsize=5.5,
        )
