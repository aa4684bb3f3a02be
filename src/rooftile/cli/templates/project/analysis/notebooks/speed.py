# %% [markdown]
# # How fast are the kernels?
# This notebook works for any family. Its last cell exports what `analysis/paper/paper.md` quotes.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import Export
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.near_roofs import draw_near_roofs
from rooftile.analysis.figures.style import panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.tables.roofs import roofline_points
from rooftile.analysis.wording import duration

results = Results(results_folder)

# %% [markdown]
# ## The data
# A row is one kernel on one case, in one run. `dataset_id` says which GPU and which run.

# %%
cold = tidy.timings(results)
# A kernel for one of rooftile's problems is timed beside rooftile's own, which is none of this paper's.
is_own = [row.kernel.startswith(f"{row.family}/") for row in cold.itertuples()]
ours = cold.loc[is_own].query("role == 'ours'")
cold[["card", "kernel", "case", "median_us", "speedup", "of_limit", "of_roof"]]

# %% [markdown]
# Each time is the median of many raw samples. Look at them before you believe a difference.


# %%
def plot_samples(samples: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=1.0 + 0.4 * samples["case"].nunique())
    sns.stripplot(samples, x="microseconds", y="case", hue="kernel", dodge=True, size=2, ax=axes)
    axes.set(xlabel="Microseconds", ylabel="", xlim=(0, None))
    legend_above(figure, columns=2)
    return figure


sample_figures = draw_each(plot_samples, tidy.samples(results, cold))

# %% [markdown]
# How far is each kernel from what the GPU can do?


# %%
def plot_roofline(points: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.2)
    sns.scatterplot(points, x="intensity", y="tops", hue="kernel", style="kernel", ax=axes)
    draw_near_roofs(axes, results, points)
    legend_above(figure, columns=2)
    return figure


roofline_figures = draw_each(plot_roofline, roofline_points(cold))

# %% [markdown]
# The summary has a row for each run, and the paper may quote any of its columns.

# %%
overall = tidy.speedups(ours)
overall

# %%
times = pd.DataFrame(
    {
        "dataset_id": ours["dataset_id"],
        "Kernel": ours["kernel"],
        "Case": ours["case"],
        "Time": ours["seconds"],
        "Speedup": tidy.intervals(ours, "speedup"),
    }
)
times

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "speed", families=sorted(set(cold["family"])))
export.values("overall", overall)
export.figure("samples", sample_figures)
export.figure("roofline", roofline_figures)
export.table("times", times, {"Time": duration, "Speedup": ".2f"})
export.save()
