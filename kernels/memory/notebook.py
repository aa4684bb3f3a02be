# %% [markdown]
# # Memory roofs
# What is each memory level's bandwidth? `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw, draw_each, legend_above
from rooftile.analysis.figures.style import PAGE_INCHES, byte_ticks, panels, plain_log_ticks
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results

results = Results(results_folder)

# %% [markdown]
# ## DRAM
# Its roof is the best of a copy, a read and a write. How steady are their raw samples?

# %%
moves = tidy.timings(results, "memory").query("role == 'ours'")
samples = tidy.samples(results, moves)
samples["gbps"] = samples["bytes"] / samples["microseconds"] / 1e3


def plot_samples(samples: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=1.7, width=PAGE_INCHES)
    sns.stripplot(samples, x="gbps", y="problem", hue="card", jitter=0.3, size=2, ax=axes)
    axes.set(xlabel="GB/s in one sample", ylabel="")
    legend_above(figure)
    return figure


samples_figure = draw(plot_samples, samples)

# %% [markdown]
# ## The caches
# Their roofs come from SMs that reread a slice. As the working set grows, the bandwidth steps down at each
# cache's size.

# %%
levels = tidy.observed(results, "bandwidth", "roof", "working_set_bytes", "cold_per_second")
levels["gbps"] = levels["cold_per_second"].astype(float) / 1e9
LOADS = {"memory/sweep_through_l1": "cached in L1"}
sweep = levels[levels["kernel"].astype("str").str.contains("sweep")]
sweep["loads"] = sweep["kernel"].map(LOADS).fillna("bypassing L1")


def plot_sweep(sweep: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=1.9)
    sns.lineplot(
        sweep,
        x="working_set_bytes",
        y="gbps",
        hue="loads",
        style="loads",
        markers=True,
        errorbar=None,
        ax=axes,
    )
    axes.set(yscale="log", xlabel="Working set", ylabel="GB/s", yticks=[1e3, 3e3, 1e4, 3e4])
    byte_ticks(axes)
    plain_log_ticks(axes.yaxis)
    legend_above(figure)
    return figure


sweep_figures = draw_each(plot_sweep, sweep)

# %%
dram = moves.pivot_table("gbps", "dataset_id", "problem", "max").reindex(
    columns=["copy", "read", "write"]
)
caches = levels.pivot_table("gbps", "dataset_id", "roof", "max").reindex(columns=["shared", "l2"])
measured = results.table("roofs").query("unit == 'dram' and source == 'measured'")
with_a_roof = moves[moves["gpu"].isin(measured["gpu"])]
dram["sets_a_roof"] = dram.index.isin(with_a_roof["dataset_id"])
dram.join(caches)

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "memory", families=["memory"], rests_on=NO_RIVAL)
export.values("dram", dram, copy=",.0f", read=",.0f", write=",.0f")
export.values("caches", caches, shared=",.0f", l2=",.0f")
export.figure("samples", samples_figure)
export.figure("sweep", sweep_figures)
export.save()
