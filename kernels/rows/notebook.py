# %% [markdown]
# # Softmax, norms, reductions, transposes, broadcasts and the rotary embedding
# Each only moves its bytes once, so a plain copy or read of as many is the limit.
# `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw, draw_each, legend_above
from rooftile.analysis.figures.style import GREY, PAGE_INCHES, PALETTE, panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.tables.rivals import rival_title
from rooftile.analysis.wording import duration

results = Results(results_folder)
FAMILIES = ("rows", "reduce", "transpose", "broadcast", "rotary")
# The cases of models' own sizes move fewer bytes than this, and those that show the bandwidth move more.
LARGE_BYTES = 5e8
# In this order, they turn a problem's name into words.
WORDS = {
    "_bf16$": "",
    "_last": ", channels last",
    "^reduce_": "",
    "_": " ",
    "rmsnorm": "RMSNorm",
    "layernorm": "LayerNorm",
}

# %% [markdown]
# ## The data
# `of_limit` is a kernel's speed over the copy's or the read's. The fastest library's follows from the speedup.

# %%
every = tidy.timings(results, *FAMILIES).query("role == 'ours' and of_limit > 0")
every["Problem"] = every["problem"]
for pattern, words in WORDS.items():
    every["Problem"] = every["Problem"].str.replace(pattern, words, regex=True)
auto = every.query("name == 'auto'")
ours = auto.query("bytes >= @LARGE_BYTES")
in_models = auto.query("bytes < @LARGE_BYTES")
ranges = ours.groupby(["dataset_id", "Problem"], sort=False)[["of_limit", "speedup"]].agg(
    tidy.extent
)
ranges = ranges.rename(columns={"of_limit": "Of the limit", "speedup": "Over the library"})
ranges

# %% [markdown]
# How close are we to the limit, and where does a library win?

# %%
shares = pd.concat(
    [
        ours.assign(kernels="ours", share=ours["of_limit"]),
        ours.assign(kernels="the fastest library", share=ours["of_limit"] / ours["speedup"]),
    ]
)


def plot_shares(shares: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=0.8 + 0.16 * shares["Problem"].nunique())
    colours = {"ours": PALETTE[0], "the fastest library": PALETTE[1]}
    sns.stripplot(
        shares,
        x="share",
        y="Problem",
        hue="kernels",
        palette=colours,
        dodge=True,
        jitter=False,
        size=2.5,
        alpha=0.7,
        ax=axes,
    )
    for between in range(shares["Problem"].nunique() - 1):
        axes.axhline(between + 0.5, color="#E6E6E6", linewidth=0.5)
    axes.axvline(1, color=GREY, linestyle="--", linewidth=0.6)
    axes.set(xlim=(0, None), xlabel="Share of a copy or read", ylabel="")
    legend_above(figure)
    return figure


share_figures = draw_each(plot_shares, shares)

# %% [markdown]
# Those points are medians. How far do the raw samples stray from them?


# %%
def plot_samples(samples: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.0, width=PAGE_INCHES)
    sns.boxenplot(samples, x="deviation", y="family", hue="card", flier_kws={"s": 4}, ax=axes)
    axes.set(xlabel="Time over its median, in percent", ylabel="")
    legend_above(figure)
    return figure


samples_figure = draw(plot_samples, tidy.samples(results, ours))

# %%
overall = ours.groupby("dataset_id").agg(
    families=("family", tidy.distinct),
    cases=("of_limit", "size"),
    shares=("of_limit", tidy.extent),
    median=("of_limit", "median"),
)
worst = tidy.lowest(ours, "of_limit")[["Problem", "case", "of_limit"]]
overall.join(worst)

# %% [markdown]
# ## At models' sizes
# There a launch and a few trips to DRAM are much of the time, for a copy too.

# %%
models = in_models.groupby("dataset_id").agg(
    cases=("of_limit", "size"), shares=("of_limit", tidy.extent), ratios=("speedup", tidy.extent)
)
HEADERS = {
    "Problem": "Problem",
    "case": "Case",
    "seconds": "Time",
    "of_limit": "Of the limit",
    "speedup": "Over the library",
    "library_name": "Library",
}
in_models["library_name"] = in_models["baseline"].map(rival_title, na_action="ignore")
slowest = in_models.sort_values(["speedup", "of_limit"]).drop_duplicates(["dataset_id", "Problem"])
slowest = slowest[["dataset_id", *HEADERS]].rename(columns=HEADERS)
slowest

# %% [markdown]
# ## The kernels that are timed beside `auto`
# A gain of 1 means that `auto` chose it. Is there a case in which `auto` should have?

# %%
SAME_CASE = ["dataset_id", "problem", "case"]
others = every.query("name != 'auto'").merge(
    auto[[*SAME_CASE, "seconds"]], on=SAME_CASE, suffixes=("", "_auto")
)
others["gain"] = others["seconds_auto"] / others["seconds"]
others["size"] = (others["bytes"] < LARGE_BYTES).map({True: "At models' sizes", False: "Large"})
gains = others.groupby(["dataset_id", "kernel", "Problem", "size"])["gain"].agg(tidy.extent)
gains = gains.unstack("size").rename_axis(index={"kernel": "Kernel"})
gains

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "rows", families=FAMILIES, rests_on=ours)
export.values("of_limit", overall, rests_on=NO_RIVAL)
export.values("worst", worst, rests_on=NO_RIVAL)
export.values("over_libraries", tidy.speedups(ours))
export.figure("shares", share_figures)
export.figure("samples", samples_figure, rests_on=NO_RIVAL)
export.table("ranges", ranges)
export.values("models", models, rests_on=in_models)
export.table("models_worst", slowest, {"Time": duration}, rests_on=in_models)
export.table("gains", gains, rests_on=NO_RIVAL)
export.save()
