# %% [markdown]
# # One GPU against another
# The same kernels run under other roofs. Which of them move?
# `analysis/paper/sections/gpus.md` is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import GREY, PAGE_INCHES, PALETTE, panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Dataset, Results
from rooftile.analysis.tables.roofs import roof

results = Results(results_folder)
# Below this, a launch's own cost hides what the memory does.
LEAST_SECONDS = 40e-6

# %% [markdown]
# ## The roofs
# Each GPU counts once, by its recording if it has one. A featured one is the reference.

# %%
cold = tidy.timings(results)
by_gpu = {
    each.gpu: each for each in reversed(results.datasets()) if each.id in set(cold["dataset_id"])
}
datasets = sorted(
    by_gpu.values(), key=lambda each: (each.origin != "recorded", not each.featured, each.gpu)
)


def roof_ratio(other: Dataset, unit: str, dtype: str = "") -> float:
    first, second = (roof(each.roofs, each.origin, unit, dtype) for each in (datasets[0], other))
    return second["per_second"] / first["per_second"] if first and second else float("nan")


roofs = pd.DataFrame(
    [
        (
            other.id,
            datasets[0].name,
            roof_ratio(other, "dram"),
            roof_ratio(other, "tensor", "f16"),
            other.stale or datasets[0].stale,
        )
        for other in datasets[1:]
    ],
    columns=["dataset_id", "reference", "memory", "compute", "is_stale"],
).set_index("dataset_id")
roofs

# %% [markdown]
# ## The kernels
# We pair the same call on two GPUs, and take the ratio of its times. Where only one is stale, the code differs.

# %%
KEYS = ["family", "problem", "kernel", "case"]
cold["stale"] = cold["stale"].fillna(False).astype(bool)
reference = cold[cold["dataset_id"].isin([each.id for each in datasets[:1]])]
reference = reference[(reference["name"] == "auto") | (reference["role"] == "baseline")]
reference = reference[reference["seconds"] >= LEAST_SECONDS]
others = cold[cold["dataset_id"].isin(roofs.dropna().index)]
pairs = others[["dataset_id", *KEYS, "stale", "seconds"]].merge(
    reference[[*KEYS, "stale", "seconds", "role", "bound_by"]],
    on=[*KEYS, "stale"],
    suffixes=("", "_reference"),
)
pairs["gain"] = pairs["seconds_reference"] / pairs["seconds"]
pairs["kernels"] = pairs["role"].map({"ours": "ours", "baseline": "libraries"})
medians = pairs.query("role == 'ours'").pivot_table("gain", "dataset_id", "bound_by", "median")
medians = medians.reindex(columns=["compute", "memory"])
medians

# %% [markdown]
# If the roofline is right, each point lies on the ratio of the roof that bounds it.


# %%
def plot_gains(pairs: pd.DataFrame) -> Figure:
    ratios = roofs.loc[pairs["dataset_id"].iloc[0]]
    families = sorted(set(pairs["family"]))
    groups = pairs.groupby("bound_by")
    figure, grid = panels(groups.ngroups, height=0.9 + 0.16 * len(families), width=PAGE_INCHES)
    colours = {"ours": PALETTE[0], "libraries": PALETTE[1]}
    for axes, (bound, its) in zip(grid, groups, strict=True):
        sns.stripplot(
            its,
            x="gain",
            y="family",
            hue="kernels",
            order=families,
            hue_order=colours,
            palette=colours,
            dodge=True,
            jitter=0.2,
            size=1.8,
            ax=axes,
        )
        axes.axvline(
            ratios[bound], color=GREY, linestyle="--", linewidth=0.8, label="the ratio of the roofs"
        )
        axes.set(
            title=f"{bound}-bound".capitalize(),
            xlabel=f"Speed over the {ratios['reference']}",
            ylabel="",
        )
        axes.set_xlim(
            0.95 * min(pairs["gain"].min(), ratios[bound]),
            1.03 * max(pairs["gain"].max(), ratios[bound]),
        )
    legend_above(figure)
    return figure


gain_figures = draw_each(plot_gains, pairs.dropna(subset="bound_by"))

# %% [markdown]
# Which memory-bound kernels fail to follow the memory? One follows it if it gets more than half of the change in
# bandwidth, which can be told only if the bandwidths differ.

# %%
bound = pairs.query("bound_by == 'memory'").join(roofs["memory"], on="dataset_id")
bound = bound[(bound["memory"] - 1).abs() > 0.1]
bound["follows"] = (bound["gain"] - 1) / (bound["memory"] - 1) >= 0.5
bound["still_family"] = bound["family"].where(~bound["follows"])
bound["still_gain"] = bound["gain"].where(~bound["follows"])
following = bound.groupby(["dataset_id", "role"], sort=False).agg(
    cases=("follows", "size"),
    follow=("follows", "sum"),
    families=("still_family", tidy.distinct),
    gains=("still_gain", tidy.extent),
)
roofs["calls"] = pairs.groupby("dataset_id").size().reindex(roofs.index, fill_value=0)
following

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "gpus", families=["*"], rests_on=NO_RIVAL)
export.values("rule", {"least_us": LEAST_SECONDS * 1e6}, least_us=".0f")
export.values("roofs", roofs)
export.values("medians", medians)
export.records("following", following)
export.figure("gains", gain_figures)
export.save()
