# %% [markdown]
# # The protocol
# How many probes passed, and how much noise does the protocol leave?
# `analysis/paper/sections/method.md` is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import PAGE_INCHES, panels
from rooftile.analysis.statistics import RUN_TO_RUN
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results

results = Results(results_folder)

# %% [markdown]
# ## The probes
# `docs/checking.md` has each input and bound.

# %%
probes = tidy.table(results, "probes").query("status != 'unsupported'")
probes["passed"] = probes["status"] == "ok"
passed = probes.groupby("dataset_id")["passed"].agg(count="size", passed="sum")
passed

# %% [markdown]
# ## The noise
# A time is the median of its raw samples, and the noise floor is the gap between two entries of one contestant.
# `docs/method.md` gives the reason for each step.

# %%
cold = tidy.timings(results)
cases = cold.drop_duplicates(["dataset_id", "family", "problem", "case"])
noise = cases.groupby("dataset_id")["noise_floor"].agg(median="median", worst="max")
noise["samples"] = cold.groupby("dataset_id")["samples"].agg(tidy.extent)
noise

# %% [markdown]
# How far does a single sample stray from its median? Short calls stray furthest, since the timer moves in ticks.

# %%
LENGTHS = ["under 10 us", "10 to 100 us", "0.1 to 1 ms", "over 1 ms"]
samples = tidy.samples(
    results, cold[["dataset_id", "family", "problem", "kernel", "case", "regime", "seconds"]]
)
samples["length"] = pd.cut(samples["seconds"], [0, 1e-5, 1e-4, 1e-3, float("inf")], labels=LENGTHS)


def plot_deviations(samples: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.0, width=PAGE_INCHES)
    sns.histplot(
        samples,
        x="deviation",
        hue="length",
        stat="percent",
        common_norm=False,
        binrange=(-5.1, 5.1),
        binwidth=0.2,
        element="step",
        fill=False,
        ax=axes,
    )
    axes.set(xlabel="A sample's time over its median, in percent", ylabel="Percent of samples")
    legend_above(figure)
    return figure


deviation_figures = draw_each(plot_deviations, samples)

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "method", rests_on=NO_RIVAL)
export.values("rule", {"run_to_run": RUN_TO_RUN}, run_to_run=".0%")
export.values("probes", passed)
export.values("noise", noise, median=".2%", worst=".2%", samples=".0f")
export.figure("deviations", deviation_figures)
export.save()
