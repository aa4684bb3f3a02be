# %% [markdown]
# # A whole model
# Transformers' Llama as it comes, compiled, and on our kernels. `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import Export
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import PAGE_INCHES, panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import duration
from rooftile.spec import parse_case

results = Results(results_folder)
MODELS = {"stock": "stock", "compiled": "compiled", "converted": "ours"}
PARTS = {"products": "GEMMs", "attention": "attention", "rest": "the rest"}


def step(case: str) -> str:
    sizes = parse_case(case)
    return f"Prefill of {sizes['tokens']:,}" if "tokens" in sizes else f"Decoding {sizes['batch']}"


# %% [markdown]
# ## The data
# A step is a prefill of some tokens, or the decoding of one token for each sequence of a batch.

# %%
cold = tidy.timings(results, "llama")
cold["Step"] = cold["case"].map(step).astype("str")
cold["model"] = cold["name"].map(MODELS)


def by_model(column: str) -> pd.DataFrame:
    wide = cold.pivot_table(column, ["dataset_id", "Step"], "model", sort=False)
    return wide.reindex(columns=list(MODELS.values())).dropna()


seconds = by_model("seconds")
errors = by_model("error")
steps = pd.DataFrame(
    {
        "Ours": seconds["ours"],
        "Over stock": seconds["stock"] / seconds["ours"],
        "Over compiled": seconds["compiled"] / seconds["ours"],
    }
)
steps

# %% [markdown]
# Are the three models' raw samples clear of each other?


# %%
def plot_samples(samples: pd.DataFrame) -> Figure:
    groups = samples.groupby("Step", sort=False)
    figure, grid = panels(groups.ngroups, height=1.7, columns=4, width=PAGE_INCHES)
    for axes, (title, its) in zip(grid, groups, strict=True):
        sns.stripplot(
            its,
            x="model",
            y="milliseconds",
            hue="model",
            order=MODELS.values(),
            hue_order=MODELS.values(),
            jitter=0.3,
            size=2,
            ax=axes,
        )
        axes.set(title=title, xlabel="", ylabel="Milliseconds")
    return figure


samples = tidy.samples(results, cold)
sample_figures = draw_each(plot_samples, samples.assign(milliseconds=samples["microseconds"] / 1e3))

# %%
gains = steps.rename(columns={"Over stock": "stock", "Over compiled": "compiled"}).reset_index()
gains["phase"] = gains["Step"].str.replace(" .*", "", regex=True)
overall = gains.groupby("dataset_id")[["stock", "compiled"]].agg(tidy.extent)
phases = gains.groupby(["dataset_id", "phase"], sort=False)[["stock", "compiled"]].agg(tidy.extent)
logits = (errors["ours"] / errors["stock"]).groupby("dataset_id").agg(errors=tidy.extent)
converted = cold.query("model == 'ours'")
phases

# %% [markdown]
# ## Where the time goes
# Our norms and rotary embedding shorten the rest, and faster kernels the other two parts. Where a model was
# profiled with several kinds of attention, its fastest counts.

# %%
profiles = tidy.observed(results, "llama_time", "case", "model", *PARTS).dropna(subset=list(PARTS))
profiles["whole"] = profiles[list(PARTS)].astype(float).sum(axis=1)
profiles["place"] = profiles.groupby("case", sort=False).ngroup() * len(MODELS)
profiles["place"] += profiles["model"].map(list(MODELS).index).astype(int)
profiles = profiles.sort_values(["place", "whole"]).drop_duplicates(["dataset_id", "place"])
profiles["slowest"] = profiles.groupby(["dataset_id", "case"])["whole"].transform("max")
parts = profiles.melt(["dataset_id", "case", "model", "slowest"], list(PARTS), "part", "seconds")


def plot_parts(parts: pd.DataFrame) -> Figure:
    parts["bar"] = parts["case"].map(step) + ", " + parts["model"].map(MODELS)
    parts["share"] = parts["seconds"] / parts["slowest"]
    parts["part"] = parts["part"].map(PARTS)
    figure, (axes,) = panels(1, height=0.8 + 0.13 * parts["bar"].nunique())
    order = list(PARTS.values())[::-1]
    sns.histplot(
        parts,
        y="bar",
        weights="share",
        hue="part",
        hue_order=order,
        multiple="stack",
        shrink=0.8,
        alpha=1,
        ax=axes,
    )
    axes.set(xlabel="Share of the slowest model's time", ylabel="")
    axes.grid(False, axis="y")
    legend_above(figure)
    return figure


part_figures = draw_each(plot_parts, parts)

# %%
saved = profiles.query("model == 'stock'").merge(
    profiles.query("model == 'converted'"), on=["dataset_id", "case"], suffixes=("", "_ours")
)
saved["share"] = (saved["rest"] - saved["rest_ours"]) / (saved["whole"] - saved["whole_ours"])
saving = saved.groupby("dataset_id").agg(from_the_rest=("share", tidy.extent))
saving

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "llama", families=["llama"])
export.values("gains", overall)
export.values("over_the_faster", tidy.speedups(converted))
export.records("phases", phases)
export.values("logits", logits)
export.values("saving", saving, from_the_rest=".0%")
export.figure("samples", sample_figures)
export.figure("parts", part_figures)
export.table("steps", steps, {"Ours": duration})
export.save()
