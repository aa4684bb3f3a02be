# %% [markdown]
# # Layouts and arithmetic
# What the registers hold, and what the adders do.

# %% tags=["parameters"]
results_folder = "results"

# %%
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from rooftile.analysis.results import Results
from rooftile.analysis.section import Section
from rooftile.analysis.style import PAGE_INCHES, panels, plain_log_ticks, plot_series
from rooftile.analysis.wording import counted, listing, numbers, span, type_name

results = Results(results_folder)
section = Section(
    results, "hardware", "Layouts and arithmetic", order=40, families=("fragments", "numerics")
)


def draw_lane_map(axes: Axes, cells: pd.DataFrame) -> None:
    """Each cell of the tile, coloured by the lane that holds it. Misplaced cells are crossed."""
    cells = cells.assign(
        **{axis: pd.to_numeric(cells[axis], errors="coerce") for axis in ("row", "col")}
    )
    found = cells.dropna(subset=["row", "col"]).astype({"row": int, "col": int})
    # A swizzle keeps its rows, so there the place within the row is what is worth seeing.
    shown = found["element"] // 4 if (cells["operand"] == "shared").all() else found["lane"]
    lanes = np.full((max(found["row"], default=0) + 1, max(found["col"], default=0) + 1), np.nan)
    lanes[found["row"], found["col"]] = shown
    axes.imshow(
        lanes, cmap=sns.color_palette("viridis", as_cmap=True), aspect="auto", interpolation="none"
    )
    wrong = found.dropna(subset="expected_row").query("row != expected_row or col != expected_col")
    axes.plot(wrong["col"], wrong["row"], "x", color="red")
    axes.set_axis_off()
    axes.set_title(
        f"{cells['probe'].iloc[0]}\n{cells['operand'].iloc[0]}, {lanes.shape[0]}x{lanes.shape[1]}",
        fontsize=5.5,
    )


# %%
for index, dataset in enumerate(section.about(results.datasets("fragments"))):
    probes = dataset.table("experiments").query("status != 'unsupported'")
    failed = probes[probes["status"] != "ok"]
    cells = dataset.table("fragments")
    cells = cells.dropna(subset="lane") if "lane" in cells else cells[:0]
    if cells.empty:
        continue
    method = (
        "The manuals' layouts are predictions. A probe fills a tile with a value of its own in each cell, "
        "loads it, and reads back what each lane holds. Operands that no instruction loads are found by "
        "one-hot products, and accumulators by an exact product. A GEMM kernel whose layout fails its "
        "probe is not timed."
    )
    if not index:
        section.text(method, in_paper=True)
    section.text(
        f"On the {dataset.title}, {len(probes) - len(failed)} of {counted(len(probes), 'probe')} passed,",
        f"placing {len(cells):,} elements.",
        f"These did not: {listing(list(failed['kernel']))}." if len(failed) else "",
    )
    if not dataset.featured and failed.empty:
        # Its maps are the predicted ones, and take seconds to draw.
        continue
    maps = [rows for _, rows in cells.groupby(["probe", "operand"], sort=False)]
    name = f"{dataset.gpu}_{dataset.origin}"
    figure, grid = panels(len(maps), height=1.15, columns=5, width=PAGE_INCHES)
    # Constrained layout takes seconds over this many axes, and they need none.
    figure.set_layout_engine(None)
    figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.3 / figure.get_figheight(), 0.08, 0.4)
    for axes, rows in zip(grid, maps, strict=True):
        draw_lane_map(axes, rows)
    caption = (
        f"Observed lane maps: {dataset.title}. Colour runs from the first lane (dark) to the last (light); "
        "for a swizzle, from the first 16 bytes of a row in shared memory to the last."
    )
    section.figure(figure, f"lanes_{name}", caption, in_paper=False)

# %%
for index, dataset in enumerate(section.about(results.datasets("numerics"))):
    adders, checks, growth = (
        dataset.observed("adders"),
        dataset.table("model_check"),
        dataset.observed("error_growth"),
    )
    if not index:
        section.text(
            "A tensor core does not add as IEEE 754 does. It aligns a block of exact products and the",
            "accumulator to their largest exponent, cuts each at a fixed number of fraction bits, and cuts",
            "the sum. We find these parameters from a few chosen products, then compare a CPU model of that",
            "adder with the hardware bit for bit, on random, wide-range, cancelling, subnormal,",
            "overflowing, NaN and infinite inputs.",
            in_paper=True,
        )
    if "mismatches" in checks:
        checks = checks.dropna(subset="mismatches")
        outcome = (
            f"the model of the adders differs from the hardware in {checks['mismatches'].sum():,.0f} of "
            f"{checks['results'].sum():,.0f} results, over {counted(checks['kernel'].nunique(), 'instruction')}."
        )
        section.text(f"On the {dataset.title}, {outcome}", in_paper=True)
        section.finding(dataset, outcome.replace("the model", "A CPU model", 1))
    if "block" in adders and len(adders):
        section.table(
            {
                "Type": adders["dtype"].map(type_name),
                "Instruction": adders["instruction"] + " " + adders["shape"],
                "Block": numbers(adders["block"], ".0f"),
                "Aligned": numbers(adders["alignment_bits"], ".0f"),
                "Kept": numbers(adders["result_bits"], ".0f"),
                "Rounding": adders["rounding"],
            },
            f"The adders: products per block, and fraction bits when aligned and in the result: {dataset.title}.",
        )
    if len(growth):
        # Where both exist, wgmma is what a fast kernel uses; FP8 shows both, because they differ.
        newest = growth.groupby("dtype")["instruction"].transform("max")
        shown = growth[(growth["instruction"] == newest) | (growth["dtype"] == "e4m3")]
        shown = shown.assign(series=shown["dtype"].map(type_name) + " " + shown["instruction"])
        ieee = shown[shown["series"] == shown[shown["dtype"] == "f16"]["series"].max()]
        ieee = ieee.assign(series="IEEE FP32 (FP16 in)", error=ieee["ieee_error"])
        figure, (axes,) = panels(1, height=2.3)
        plot_series(axes, pd.concat([shown, ieee]).query("error > 0"), "series", "k", "error")
        axes.set(xscale="log", yscale="log", xlabel="Depth K", ylabel="Relative error of the sum")
        plain_log_ticks(axes.xaxis)
        axes.yaxis.set_major_formatter("{x:.0e}")
        figure.legend(
            loc="outside upper center", ncols=3, columnspacing=0.8, frameon=False, fontsize=6
        )
        caption = f"Error of accumulation alone, on normal inputs already rounded to their type: {dataset.title}."
        deepest = shown[shown["k"] == shown["k"].max()]
        section.text(
            f"At K = {deepest['k'].max():,.0f} the relative error is",
            listing([f"{row.error:.1e} for {row.series}" for row in deepest.itertuples()]) + ",",
            f"against {span(deepest['ieee_error'], '.1e')} for a chain of FP32 FMAs on the same inputs.",
        )
        section.figure(figure, f"error_{dataset.gpu}_{dataset.origin}", caption)

section.save()
