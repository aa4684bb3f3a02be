# %% [markdown]
# # Compute roofs
# What are each instruction's peak and latency? `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import Export
from rooftile.analysis.figures.drawing import draw, draw_each, legend_above
from rooftile.analysis.figures.style import GREY, PAGE_INCHES, panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import type_name

results = Results(results_folder)

# %% [markdown]
# ## The data
# A row is one instruction's loop.

# %%
LABELS = ["instruction", "shape", "dtype", "accumulator", "bit_op", "operands", "sass"]
RATES = [
    "ops_per_clock_per_sm",
    "limit",
    "latency_cycles",
    "tops",
    "tops_on_zeros",
    "sustained_per_second",
]
loops = tidy.observed(results, "instructions", *LABELS, *RATES, "sparse", "emulated")
loops = loops.astype(dict.fromkeys(LABELS, "str") | dict.fromkeys(RATES, float))
loops = loops.astype({"sparse": bool, "emulated": bool})
loops["Types"] = (
    loops["dtype"].map(type_name).astype("str")
    + "/"
    + loops["accumulator"].map(type_name).astype("str")
)
loops["Instruction"] = loops["instruction"] + " " + loops["shape"].fillna("")
loops.loc[loops["bit_op"].notna(), "Instruction"] += " " + loops["bit_op"].dropna()
loops.loc[loops["sparse"], "Instruction"] += " sparse"
loops.loc[loops["operands"] == "shared", "Instruction"] += " SS"
loops.loc[loops["emulated"], "Instruction"] += " *"
HEADERS = {
    "ops_per_clock_per_sm": "Ops/clk",
    "latency_cycles": "Latency",
    "tops": "TOP/s",
    "tops_on_zeros": "TOP/s on zeros",
    "sass": "SASS",
}
every = loops[["dataset_id", "Types", "Instruction", *HEADERS]].rename(columns=HEADERS)
counts = loops.groupby("dataset_id")["emulated"].agg(passed="size", emulated="sum")
every

# %% [markdown]
# The instructions are the same on zeros and on random operands, so any gap between the two is the clock's. How is
# it spread over the loops?


# %%
def plot_zeros(loops: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=1.9, width=PAGE_INCHES)
    loops["gain"] = 100 * (loops["tops_on_zeros"] / loops["tops"] - 1)
    sns.stripplot(loops, x="gain", y="instruction", hue="card", dodge=True, size=2, ax=axes)
    axes.axvline(0, color=GREY, linestyle="--", linewidth=0.6)
    axes.set(xlabel="Rate on zeros over that on random operands, in percent", ylabel="")
    legend_above(figure)
    return figure


zeros_figure = draw(plot_zeros, loops.dropna(subset="tops_on_zeros"))

# %% [markdown]
# The roofs themselves are the loops that were also run for long.

# %%
held = loops.dropna(subset="sustained_per_second")
roofs = pd.DataFrame(
    {
        "dataset_id": held["dataset_id"],
        "Type": held["dtype"].map(type_name).astype("str"),
        "Of limit": held["ops_per_clock_per_sm"] / held["limit"],
        "Zeros": held["tops_on_zeros"],
        "Random": held["tops"],
        "Sustained": held["sustained_per_second"] / 1e12,
    }
)
roofs.loc[held["instruction"] == "fma", "Type"] += " FMA"
roofs

# %% [markdown]
# ## Why mma.sync stops short of wgmma
# An SM has four tensor cores, so a rate gives the cycles between two instructions on one of them. Two sizes of
# instruction tell a fixed cost from a narrower path.

# %%
TENSOR_CORES = 4
is_dense_fp16 = (loops["dtype"] == "f16") & (loops["accumulator"] == "f32") & ~loops["sparse"]
fp16 = loops[is_dense_fp16]
best = fp16.pivot_table("ops_per_clock_per_sm", "dataset_id", "instruction", "max")
best = best.reindex(columns=["mma", "wgmma"]).dropna()
by_shape = fp16.query("instruction == 'mma'").pivot_table(
    "ops_per_clock_per_sm", "dataset_id", "shape", "max"
)
by_shape = by_shape.reindex(index=best.index, columns=["m16n8k8", "m16n8k16"])
gap = pd.DataFrame({"share": best["mma"] / best["wgmma"], "wgmma": best["wgmma"]})
for k in (8, 16):
    operations = TENSOR_CORES * 2 * 16 * 8 * k
    gap[f"taken_{k}"] = operations / by_shape[f"m16n8k{k}"]
    gap[f"needed_{k}"] = operations / best["wgmma"]
lost = pd.DataFrame({k: gap[f"taken_{k}"] - gap[f"needed_{k}"] for k in (8, 16)})
is_fixed = (lost.min(axis=1) > 1) & ((lost[8] - lost[16]).abs() < 0.5)
gap["fixed_cost"] = lost.mean(axis=1).where(is_fixed)
gap

# %% [markdown]
# Do more warps, or more independent chains of instructions, close the gap?


# %%
def plot_occupancy(sweep: pd.DataFrame) -> Figure:
    groups = sweep.groupby("kernel", sort=False)
    figure, grid = panels(groups.ngroups, height=1.5, columns=3, width=PAGE_INCHES)
    sweep["chains"] = sweep["chains"].map(
        lambda count: f"{count:.0f} chains" if count > 1 else "1 chain"
    )
    order = list(sweep["chains"].unique())
    for axes, (_, its) in zip(grid, sweep.groupby("kernel", sort=False), strict=True):
        sns.lineplot(
            its,
            x="warps",
            y="ops_per_clock_per_sm",
            hue="chains",
            style="chains",
            hue_order=order,
            style_order=order,
            markers=True,
            errorbar=None,
            ax=axes,
        )
        axes.set(
            title=f"{its['instruction'].iloc[0]} {its['shape'].iloc[0]}", xticks=[1, 4, 8, 12, 16]
        )
        axes.set(xlabel="Warps per SM", ylabel="Ops/clk/SM")
        axes.set_ylim(0, 1.08 * sweep["ops_per_clock_per_sm"].max())
    legend_above(figure)
    return figure


occupancy_figures = draw_each(plot_occupancy, tidy.observed(results, "occupancy"))

# %% [markdown]
# The paper's appendix has only the usual instructions, and the report's look-up has all.

# %%
is_widest = loops["shape"].str.contains("n256") & (loops["dtype"] != "e5m2")
is_dense_or_half = ~loops["sparse"] | (loops["dtype"] == "f16")
is_usual = ((loops["instruction"] != "wgmma") | is_widest | is_dense_fp16) & is_dense_or_half
usual = every[is_usual].drop(columns=["TOP/s on zeros", "SASS"])

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "peak", families=["peak"])
export.values("loops", counts)
export.values(
    "gap",
    gap,
    share=".0%",
    wgmma=",.0f",
    taken_8=".1f",
    taken_16=".1f",
    needed_8=".0f",
    needed_16=".0f",
    fixed_cost=".0f",
)
export.figure("zeros", zeros_figure)
export.figure("occupancy", occupancy_figures)
export.table("roofs", roofs, dict.fromkeys(roofs, ",.0f") | {"Of limit": ".1%"})
export.table("usual", usual, ".0f")
export.table("every", every, ".0f")
export.save()
