# %% [markdown]
# # Limits
# What do the measurements not show?
# `analysis/paper/sections/threats.md` is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw, legend_above
from rooftile.analysis.figures.style import PAGE_INCHES, panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.claims import read_claims
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import libraries

results = Results(results_folder)

# %% [markdown]
# Clocks are not locked, so speed depends on power. How near to its limit does a card run in the sustained regime?

# %%
sustained = tidy.timings(results, regime="sustained")


def plot_power(timings: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=1.9, width=PAGE_INCHES)
    sns.stripplot(timings, x="watts", y="family", hue="card", dodge=True, size=2.5, ax=axes)
    axes.set(xlabel="Watts in one sustained timing", ylabel="")
    legend_above(figure)
    return figure


power_figure = draw(plot_power, sustained.dropna(subset="watts"))

# %% [markdown]
# What else bounds the results: the variation that the claims allow for, the baselines' versions, and the targets.

# %%
variations = pd.Series([claim.variation for claim in read_claims() if claim.variation])
baselines = tidy.observed(results, "benchmarks").query("role == 'baseline'")
limits = {
    "variations": tidy.extent(variations),
    "throttled": sustained["throttled"].astype(float).mean(),
    "baselines": libraries(baselines["library"].dropna()),
    "shared": sorted(set(results.table("runs").query("other_processes > 0")["family"])),
    "targets": sorted(set(results.table("runs")["target"])),
}
limits

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "threats", rests_on=NO_RIVAL)
export.values("limits", limits, throttled=".0%")
export.figure("power", power_figure)
export.save()
