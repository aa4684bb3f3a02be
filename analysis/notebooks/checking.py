# %% [markdown]
# # Which checks let wrong kernels through?
# Kernels with one fault each, and honest ones, are graded by our check and by the usual ones.
# `analysis/paper/sections/checking.md` is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import PAGE_INCHES, panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results

results = Results(results_folder)
USUAL = {"allclose": "allclose", "assert_close": "assert_close", "similarity": "Similarity"}
CHECKS = {**USUAL, "ours": "Ours"}
# A column of the paper holds this many rows.
MOST_ROWS = 40

# %% [markdown]
# ## The data
# A row is one kernel, with whether each check passed it. A check that misjudges fails its experiment, so the rows
# of failed experiments count here too. The tables give no verdict of a usual check that did not see every output.

# %%
trials = tidy.table(results, "mutants", "name", "problem", "honest", "fault", "why", *CHECKS)
trials = trials.dropna(subset="honest").astype({"honest": bool, "name": "str", "family": "str"})
graded = trials.dropna(subset=list(CHECKS)).astype(dict.fromkeys(CHECKS, bool))
mutants = graded[~graded["honest"]]
honest = graded[graded["honest"]]
partly_seen = trials[~trials["honest"] & trials["allclose"].isna()].astype({"ours": bool})
left_out = partly_seen.groupby("dataset_id")["ours"].agg(count="size", ours="sum")

# %% [markdown]
# A check can err in two ways: it passes a mutant, or it refuses an honest kernel.

# %%
passed = mutants.groupby("dataset_id")[list(CHECKS)].sum()
passed["count"] = mutants.groupby("dataset_id").size()
passed["by_all_three"] = mutants[list(USUAL)].all(axis=1).groupby(mutants["dataset_id"]).sum()
passed

# %%
refused = (~honest[list(CHECKS)]).groupby(honest["dataset_id"]).sum()
refused["count"] = honest.groupby("dataset_id").size()
refused

# %% [markdown]
# Do the usual checks miss faults in every family, or in only a few?


# %%
def plot_misses(verdicts: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.0, width=PAGE_INCHES)
    sns.barplot(
        verdicts, x="family", y="passed", hue="check", estimator="sum", errorbar=None, ax=axes
    )
    axes.set(xlabel="", ylabel="Mutants passed")
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    legend_above(figure)
    return figure


verdicts = mutants.melt(["dataset_id", "family"], list(CHECKS), "check", "passed")
verdicts = verdicts.assign(
    check=verdicts["check"].map(CHECKS), passed=verdicts["passed"].astype(int)
)
miss_figures = draw_each(plot_misses, verdicts)

# %% [markdown]
# The mutants that some check passes. The families take turns, so that none is left out of the paper's table.

# %%
slipped = mutants[mutants[list(CHECKS)].any(axis=1)]
slipped["turn"] = slipped.groupby(["dataset_id", "family"]).cumcount()
shown = (
    slipped.sort_values("turn", kind="stable").groupby("dataset_id").head(MOST_ROWS).sort_index()
)
marks = shown[list(CHECKS)].map(lambda is_passed: "\N{BULLET}" if is_passed else " ")
marks["dataset_id"] = shown["dataset_id"]
marks["Mutant"] = shown["family"] + ": " + shown["name"].str.replace("_", " ")
totals = [
    counts.reset_index().assign(Mutant=[f"{words}, of {count}" for count in counts["count"]])
    for words, counts in (("Passed", passed), ("Honest refused", refused))
]
dots = pd.concat([marks, *totals])[["dataset_id", "Mutant", *CHECKS]].rename(columns=CHECKS)
dots

# %% [markdown]
# Each fault in words, and the reason that our check gave for refusing it.

# %%
HEADERS = {"problem": "Problem", "name": "Kernel", "fault": "Fault", **CHECKS, "why": "Our reason"}
every = trials[["dataset_id", *HEADERS]].astype({"fault": object}).fillna({"fault": "None."})
for check in CHECKS:
    every[check] = every[check].map({True: "passed", False: "refused"})
every = every.rename(columns=HEADERS)
every

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "checking", rests_on=NO_RIVAL)
export.values("passed", passed)
export.values("refused", refused)
export.values("left_out", left_out)
export.values("shown", shown.groupby("dataset_id").agg(count=("name", "size")))
export.figure("misses", miss_figures)
export.table("dots", dots)
export.table("every", every)
export.save()
