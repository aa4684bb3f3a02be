# %% [markdown]
# # Coverage
# Each of our PyTorch operators beside PyTorch's own, on cases that were drawn from the run's seed.
# `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import GREY, PAGE_INCHES, panels
from rooftile.analysis.statistics import geometric_mean
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import duration, mean_with_interval, shortened

results = Results(results_folder)
# Our targets: for an operator's mean, and for any one case.
LEAST_MEAN = 1.03
LEAST_RATIO = 0.80
# The tables of cases must fit on a page. results/tables/coverage.csv has them all.
WORST_OF_EACH = 2
MOST_UNTIMED = 12
DIRECTIONS = ["forward", "backward"]

# %% [markdown]
# ## The data
# A row is one case. If PyTorch waits for the GPU, its time has the host's in it, so that case is in no mean.

# %%
LABELS = ("operator", "seed", "case", "dtype", "direction")
NUMBERS = ("speedup", "speedup_low", "speedup_high", "seconds", "error", "baseline_error")
drawn = tidy.table(results, "coverage", *LABELS, *NUMBERS, "baseline", "baseline_waits", "reason")
drawn = drawn.dropna(subset="case").astype(dict.fromkeys(NUMBERS, float))
drawn["Operator"] = drawn["operator"].replace({"scaled_dot_product_attention": "attention"})
drawn["Case"] = drawn["dtype"].astype("str") + " " + drawn["direction"].astype("str")
drawn["Case"] += ", " + drawn["case"].astype("str")
timed = drawn.query("status == 'ok'")
timed["is_cliff"] = timed["speedup"] < LEAST_RATIO
timed["counted"] = timed["speedup"].mask(timed["baseline_waits"].eq(True))
for direction in DIRECTIONS:
    timed[direction] = timed["counted"].where(timed["direction"] == direction)


def mean_of(ratios: pd.Series) -> float:
    return geometric_mean(ratios.dropna()) if ratios.count() else float("nan")


means = timed.groupby(["dataset_id", "Operator"], sort=False).agg(
    Cases=("counted", "count"),
    Mean=(
        "counted",
        lambda ratios: mean_with_interval(ratios.dropna()) if ratios.count() else None,
    ),
    Forward=("forward", mean_of),
    Backward=("backward", mean_of),
    Worst=("speedup", "min"),
    Cliffs=("is_cliff", "sum"),
    mean=("counted", mean_of),
)
means

# %% [markdown]
# A mean hides a cliff, so we draw every case.


# %%
def plot_cases(cases: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=0.9 + 0.24 * cases["Operator"].nunique(), width=PAGE_INCHES)
    sns.stripplot(
        cases,
        x="speedup",
        y="Operator",
        hue="direction",
        hue_order=DIRECTIONS,
        dodge=True,
        jitter=0.15,
        size=2.2,
        log_scale=2,
        ax=axes,
    )
    axes.axvline(1, color=GREY, linestyle="--", linewidth=0.6)
    axes.axvline(LEAST_RATIO, color=GREY, linestyle=":", linewidth=0.6)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}"))
    axes.set(xlabel="Speed over PyTorch's", ylabel="")
    legend_above(figure)
    return figure


case_figures = draw_each(plot_cases, timed.dropna(subset="counted"))

# %% [markdown]
# Which cases are the worst, and which have no time at all?

# %%
worst = timed.sort_values("speedup").groupby(["dataset_id", "Operator"]).head(WORST_OF_EACH)
worst["Over PyTorch"] = tidy.intervals(worst, "speedup")
worst = worst.rename(columns={"seconds": "Ours", "baseline": "Its setting"})
worst = worst[["dataset_id", "Operator", "Case", "Ours", "Over PyTorch", "Its setting"]]
worst

# %%
untimed = drawn.query("status != 'ok'")
untimed["Reason"] = untimed["reason"].map(lambda reason: shortened(str(reason), 120))
untimed = untimed.rename(columns={"status": "Status"})
untimed = untimed[["dataset_id", "Operator", "Case", "Status", "Reason"]]
untimed

# %%
run = drawn.groupby("dataset_id").agg(
    seed=("seed", lambda seeds: tidy.distinct(seeds.astype(int))),
    cases=("case", "size"),
    operators=("Operator", "nunique"),
    untimed=("status", lambda statuses: (statuses != "ok").sum()),
)
timed["error_ratio"] = timed["error"] / timed["baseline_error"].replace(0, float("nan"))
ratios = timed.groupby("dataset_id").agg(
    extent=("counted", tidy.extent),
    cliffs=("is_cliff", "sum"),
    set_aside=("counted", lambda counted: counted.isna().sum()),
    error=("error_ratio", "median"),
)
by_operator = means.reset_index()
by_operator["short"] = by_operator["Operator"].where(by_operator["mean"] < LEAST_MEAN)
outcome = by_operator.groupby("dataset_id").agg(
    means=("mean", tidy.extent), short=("short", tidy.distinct)
)
outcome = outcome.join(ratios)
outcome

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "coverage", families=["coverage"], rests_on=NO_RIVAL)
export.values("rule", {"least_mean": LEAST_MEAN, "least_ratio": LEAST_RATIO})
export.values("run", run)
export.values("outcome", outcome)
export.figure("cases", case_figures)
export.table("means", means.drop(columns="mean"))
export.table("worst", worst, {"Ours": duration, "Over PyTorch": ".2f"})
export.table("untimed", untimed.groupby("dataset_id").head(MOST_UNTIMED))
export.save()
