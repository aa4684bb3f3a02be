# %% [markdown]
# # Families with no notebook
# Each gets a plain section: what was validated, and how each kernel fared beside its baseline.
# `analysis/paper/sections/families.md` is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export, read_exports
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import PAGE_INCHES, panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import duration, shortened
from rooftile.runs.store import FAILURES

results = Results(results_folder)
# A table in the paper must fit on a page. The report has every timing.
MOST_ROWS = 30

# %% [markdown]
# The families' own notebooks have run by now. The one on shortcuts comes later, since it draws on other families too.

# %%
covered = {"shortcuts"}
for name, exported in read_exports(results).items():
    if name != "families":
        covered.update([name, *exported["families"]])
plain = sorted(set(results.table("runs")["family"]) - covered)
plain

# %% [markdown]
# What passed, and what failed?

# %%
checks = tidy.checks(results).query("family in @plain")
failed = checks.query("status in @FAILURES").drop_duplicates(["dataset_id", "kernel"])
has_failed = (
    checks["status"]
    .isin(FAILURES)
    .groupby([checks["dataset_id"], checks["kernel"]])
    .transform("any")
)
checks["passed"] = checks["kernel"].where((checks["status"] == "ok") & ~has_failed)
passed = checks.groupby(["dataset_id", "family"]).agg(
    kernels=("passed", tidy.distinct), count=("passed", "nunique")
)
passed

# %% [markdown]
# How fast is each kernel, and how far do its raw samples stray?

# %%
cold = tidy.timings(results).query("family in @plain")
speedups = tidy.speedups(cold.query("role == 'ours'"), "family", "kernel")
shown = cold.groupby(["dataset_id", "family"]).head(MOST_ROWS)
shown["ratio"] = tidy.intervals(shown, "speedup")
HEADERS = {
    "problem": "Problem",
    "kernel": "Kernel",
    "case": "Case",
    "seconds": "Time",
    "error": "Error",
    "of_roof": "Of roof",
    "ratio": "Speed over baseline",
    "verdict": "Verdict",
    "note": "Note",
}
timings = shown[["dataset_id", *HEADERS]].rename(columns=HEADERS)
timings


# %%
def plot_samples(samples: pd.DataFrame) -> Figure:
    samples["kernel"] = samples["kernel"].map(lambda name: shortened(name, 36))
    figure, (axes,) = panels(1, height=0.9 + 0.16 * samples["kernel"].nunique(), width=PAGE_INCHES)
    sns.stripplot(samples, x="deviation", y="kernel", hue="role", jitter=0.3, size=2, ax=axes)
    axes.set(xlabel="Time over its median, in percent", ylabel="")
    legend_above(figure)
    return figure


sample_figures = draw_each(plot_samples, tidy.samples(results, shown))

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "families", families=plain, rests_on=cold)
export.values("rule", {"most_rows": MOST_ROWS})
export.records("passed", passed, rests_on=NO_RIVAL)
export.records("speedups", speedups)
export.records(
    "failed", failed[["dataset_id", "family", "kernel", "status", "reason"]], rests_on=NO_RIVAL
)
export.figure("samples", sample_figures)
export.table("timings", timings, {"Time": duration, "Error": ".1e", "Of roof": ".0%"})
export.save()
