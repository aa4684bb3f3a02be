# %% [markdown]
# # Which checks let wrong kernels through?
# Kernels with one fault each, and honest ones, are graded by our check and by the usual ones.
# `analysis/paper/sections/checking.md` is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import PAGE_INCHES, PALETTE, panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results

results = Results(results_folder)
USUAL = {"allclose": "allclose", "assert_close": "assert_close", "similarity": "Similarity"}
CHECKS = {**USUAL, "ours": "Ours"}
# A run has these verdicts only if the harness was installed.
HARNESSES = {"flashinfer_bench": "FlashInfer-Bench", "sol_execbench": "SOL-ExecBench"}

# %% [markdown]
# ## The data
# A row is one kernel, with whether each check passed it. A check that misjudges fails its experiment, so the rows
# of failed experiments count here too. The tables give no verdict of a usual check that did not see every output.

# %%
COLUMNS = ["name", "problem", "honest", "fault", "why", "least_tolerance", *CHECKS, *HARNESSES]
trials = tidy.table(results, "mutants", *COLUMNS)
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
# Both kinds of error for every check. A harness is counted only if it saw all of a run's kernels.

# %%
TITLES = {
    "allclose": "allclose at 0.01",
    "assert_close": "assert_close",
    "similarity": "Similarity score",
    **HARNESSES,
    "ours": "Ours",
}
grades = graded.melt(["dataset_id", "honest"], list(TITLES), "check", "passed")
grades = grades[
    grades["passed"].notna().groupby([grades["dataset_id"], grades["check"]]).transform("all")
]
grades["Check"] = grades["check"].map(TITLES)
grades["Mutants passed"] = grades["passed"].astype(bool) & ~grades["honest"]
grades["Honest refused"] = ~grades["passed"].astype(bool) & grades["honest"]
errors = grades.groupby(["dataset_id", "Check"], sort=False)[
    ["Mutants passed", "Honest refused"]
].sum()
harnesses = (
    grades[grades["check"].isin(HARNESSES)]
    .groupby("dataset_id")
    .agg(names=("Check", tidy.distinct))
)
errors

# %% [markdown]
# ## Would another tolerance do?
# `least_tolerance` is the tightest at which allclose passes a kernel, so it gives the verdict at every tolerance.

# %%
TOLERANCES = np.logspace(-7, 0, 57)
swept = graded.dropna(subset="least_tolerance")[["dataset_id", "honest", "least_tolerance"]]
swept = swept.merge(pd.DataFrame({"tolerance": TOLERANCES}), how="cross")
swept["is_misjudged"] = (swept["least_tolerance"] <= swept["tolerance"]) != swept["honest"]
swept["error"] = swept["honest"].map({False: "Mutants passed", True: "Honest kernels refused"})
sweep = swept.groupby(["dataset_id", "error", "tolerance"], as_index=False)["is_misjudged"].mean()


def plot_sweep(sweep: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=1.8)
    sns.lineplot(
        sweep.assign(percent=100 * sweep["is_misjudged"]),
        x="tolerance",
        y="percent",
        hue="error",
        style="error",
        palette=list(PALETTE[:2]),
        drawstyle="steps-post",
        ax=axes,
    )
    axes.set(xscale="log", xlabel="Both tolerances of allclose", ylabel="Percent", ylim=(0, 100))
    axes.xaxis.set_major_formatter("{x:.0e}")
    legend_above(figure)
    return figure


sweep_figures = draw_each(plot_sweep, sweep)

# %% [markdown]
# The best that one tolerance can do, if it may refuse no honest kernel.

# %%
needed = honest.groupby("dataset_id")["least_tolerance"].max().dropna().astype(float)
slips = mutants["least_tolerance"].astype(float) <= mutants["dataset_id"].map(needed).astype(float)
best = needed.to_frame("tolerance").join(
    slips.groupby(mutants["dataset_id"]).sum().rename("passed")
)
best

# %% [markdown]
# ## What stops the mutants that allclose passes?
# Our check stops at the first test that fails, and its reason names that test. The first pattern that matches counts.

# %%
TESTS = {
    "Checks of the timed calls": r"timed call|had changed|stream|thread|remembers",
    "Guard bands and unchanged inputs": r"wrote past|altered its input",
    "The mean error or the bias": r"root-mean-square|its bias",
    "Exact inputs": r"^on (?:exact|range|significands)",
    "NaN, infinities and other special values": r"^on special",
    "Other inputs, with a bound for each element": r"",
}
stopped = mutants[mutants["allclose"] & ~mutants["ours"]]
reasons = stopped["why"].astype("str")
matches = pd.DataFrame({test: reasons.str.contains(pattern) for test, pattern in TESTS.items()})
stopped["Stopped by"] = pd.Categorical(matches.idxmax(axis=1), list(TESTS))
stops = stopped.groupby(["dataset_id", "Stopped by"], observed=True).agg(Mutants=("name", "size"))
stops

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
export.values("harnesses", harnesses)
export.values("best", best, tolerance=".2g")
export.figure("misses", miss_figures)
export.figure("sweep", sweep_figures)
export.table("errors", errors)
export.table("stops", stops)
export.table("every", every)
export.save()
