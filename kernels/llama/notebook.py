# %% [markdown]
# # A whole model
# Transformers' Llama as it comes, compiled, and on our kernels. `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export, Format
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
# ## At full depth, by the users' own calls
# These are on the host's clock. `generate` is beside the static cache, and the compile backend beside Inductor.

# %%
CALLS = {
    "generate": "generate",
    "decoding": "One step",
    "inference": "Inference",
    "training": "Training step",
}
NUMBERS = ["batch", "seconds", "speedup", "of_read", "peak_bytes", "error", "stock_error"]
whole = tidy.observed(results, "whole_models", "call", "model", "contestant", *NUMBERS)
whole = whole.query("contestant == 'ours'").astype(dict.fromkeys(NUMBERS, float))
whole["error_ratio"] = whole["error"] / whole["stock_error"]
whole_table = pd.DataFrame(
    {
        "dataset_id": whole["dataset_id"],
        "Call": whole["call"].map(CALLS),
        "Model": whole["model"].astype("str").str.removesuffix(", training"),
        "Batch": whole["batch"],
        "Time": whole["seconds"],
        "Over the rival": whole["speedup"],
        "Over a read": whole["of_read"],
        "GB": whole["peak_bytes"].where(whole["call"] == "training") / 1e9,
    }
)
whole_table

# %%
losses = tidy.observed(results, "losses", "trained", "step", "loss", "stock_loss")
losses = losses.rename(columns={"loss": "ours", "stock_loss": "Inductor"}).melt(
    ["dataset_id", "trained", "step"], ["ours", "Inductor"], "backend", "loss"
)


def plot_losses(losses: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.0)
    rows = losses.astype({"step": float, "loss": float})
    rows["run"] = rows["trained"].astype("str") + ", " + rows["backend"]
    sns.lineplot(rows, x="step", y="loss", hue="run", style="run", linewidth=0.9, ax=axes)
    axes.set(xlabel="Step", ylabel="Loss")
    legend_above(figure, columns=2)
    return figure


loss_figures = draw_each(plot_losses, losses)

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "llama", families=["llama"])
export.values("gains", overall)
export.values("over_the_faster", tidy.speedups(converted))
export.records("phases", phases)
export.values("logits", logits)
export.values("saving", saving, from_the_rest=".0%")
for call in CALLS:
    its = whole[whole["call"] == call].groupby("dataset_id")
    ratio = "of_read" if call == "decoding" else "speedup"
    export.values(
        call, its.agg(ratios=(ratio, tidy.extent), count=("model", "size")), rests_on=NO_RIVAL
    )
whole_errors = whole.groupby("dataset_id").agg(errors=("error_ratio", tidy.extent))
export.values("whole", whole_errors, rests_on=NO_RIVAL)
whole_formats: dict[str, Format] = {
    "Batch": ".0f",
    "Time": duration,
    "Over the rival": ".2f",
    "Over a read": ".2f",
    "GB": ".1f",
}
export.table("whole_models", whole_table, whole_formats, rests_on=NO_RIVAL)
export.figure("losses", loss_figures, rests_on=NO_RIVAL)
export.figure("samples", sample_figures)
export.figure("parts", part_figures)
export.table("steps", steps, {"Ours": duration})
export.save()
