# %% [markdown]
# # Artifact appendix
# What does measuring cost, and how do the claims fare?
# `analysis/paper/sections/artifact.md` is the paper's text.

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
from rooftile.analysis.tables.results import Results

results = Results(results_folder)

# %% [markdown]
# ## The cost

# %%
runs = tidy.table(results, "runs")
runs = runs.assign(
    Family=runs["family"], Seconds=runs["seconds_spent"], kB=runs["stored_bytes"] / 1e3
)
costs = runs.groupby(["dataset_id", "Family"], as_index=False)[["Seconds", "kB"]].sum()
totals = costs.groupby("dataset_id", as_index=False)[["Seconds", "kB"]].sum().assign(Family="all")
costs = pd.concat([costs, totals]).rename(columns={"kB": "Stored kB"})


def plot_costs(runs: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=0.8 + 0.15 * runs["Family"].nunique(), width=PAGE_INCHES)
    sns.barplot(runs, x="Seconds", y="Family", hue="card", estimator="sum", errorbar=None, ax=axes)
    axes.set(xlabel="Seconds on the GPU", ylabel="")
    legend_above(figure)
    return figure


cost_figure = draw(plot_costs, runs)

# %% [markdown]
# ## The claims
# `snakemake --cores 1 verify` prints the same, with the reasons.

# %%
claims = tidy.table(results, "claims", "claim", "verdict", "value", "threshold")
missed = claims.query("verdict == 'misses'")[["dataset_id", "claim", "value", "threshold"]]
verdicts = tidy.verdicts(results)
is_untested = (verdicts.fillna("not tested") == "not tested").all(axis="columns")
untested = {"count": is_untested.sum()}
verdicts = verdicts[~is_untested]
verdicts

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "artifact", rests_on=NO_RIVAL)
export.values("untested", untested)
export.records("missed", missed, value=".3f")
export.figure("seconds", cost_figure)
export.table("costs", costs, ",.0f")
export.table("claims", verdicts)
export.save()
