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

results = Results(results_folder)
FAMILIES = ("rows", "reduce", "transpose", "broadcast", "rotary")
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
ours = tidy.timings(results, *FAMILIES).query("role == 'ours' and of_limit > 0")
ours["Problem"] = ours["problem"]
for pattern, words in WORDS.items():
    ours["Problem"] = ours["Problem"].str.replace(pattern, words, regex=True)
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
# ## For the paper

# %%
export = Export(results, "rows", families=FAMILIES)
export.values("of_limit", overall, rests_on=NO_RIVAL)
export.values("worst", worst, rests_on=NO_RIVAL)
export.values("over_libraries", tidy.speedups(ours))
export.figure("shares", share_figures)
export.figure("samples", samples_figure, rests_on=NO_RIVAL)
export.table("ranges", ranges)
export.save()
