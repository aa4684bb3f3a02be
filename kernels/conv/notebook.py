# %% [markdown]
# # Convolution
# The forward 2-D convolution, channels last, against the fastest of cuDNN's plans.
# `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw, legend_above
from rooftile.analysis.figures.style import GREY, PAGE_INCHES, panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.spec import parse_case

results = Results(results_folder)


def layer(case: str) -> str:
    sizes = parse_case(case)
    taps = f"{sizes['filter_h']}x{sizes['filter_w']}"
    if "stride_w" in sizes:
        taps += f"/{sizes['stride_w']}"
    channels = f"{sizes['channels']} to {sizes['filters']}"
    return f"{sizes['batch']} x {sizes['height']}², {channels}, {taps}"


# %% [markdown]
# ## The data
# A stem has only three channels. The library is weak there, so it stays out of every mean.

# %%
cold = tidy.with_sizes(tidy.timings(results, "conv"), "channels")
cold = cold.query("problem in ('conv2d_bf16', 'conv2d_held_out')")
cold["layer"] = cold["case"].map(layer).astype("str")
cold.loc[cold["problem"] == "conv2d_held_out", "layer"] += " (held-out)"
auto = cold.query("kernel == 'conv/auto' and speedup > 0")
stems = auto.query("problem == 'conv2d_bf16' and channels < 8")
tuned = auto.query("problem == 'conv2d_bf16' and channels >= 8")
held_out = auto.query("problem == 'conv2d_held_out'")
tidy.speedups(pd.concat([tuned, held_out]), "problem")

# %% [markdown]
# The means have wide intervals. Is that noise, or do the layers really differ?


# %%
def plot_rounds(rounds: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=0.8 + 0.14 * rounds["layer"].nunique(), width=PAGE_INCHES)
    sns.stripplot(rounds, x="ratio", y="layer", hue="card", dodge=True, size=2, ax=axes)
    axes.axvline(1, color=GREY, linestyle="--", linewidth=0.6)
    axes.set(xlabel="Speed over cuDNN's, in one round", ylabel="")
    legend_above(figure)
    return figure


rounds_figure = draw(plot_rounds, tidy.rounds(results, pd.concat([tuned, held_out])))

# %% [markdown]
# What is each step of the ladder worth? A step has no rate on a layer that it does not take.

# %%
STEPS = {
    "im2col": "im2col",
    "implicit": "Implicit",
    "sliding": "Sliding",
    "cudnn": "cuDNN",
    "auto": "Ours",
}
rates = cold.pivot_table("tops", ["dataset_id", "case"], "name").reindex(columns=[*STEPS, "direct"])
layers = auto.join(rates, on=["dataset_id", "case"])
layers["Ours over cuDNN"] = tidy.intervals(layers, "speedup")
layers = layers[["dataset_id", "layer", *STEPS, "Ours over cuDNN"]]
layers = layers.rename(columns={"layer": "Layer", **STEPS})
direct = rates["direct"].dropna().groupby("dataset_id").agg(tops="max")
layers

# %% [markdown]
# On grouped, depthwise and narrow layers, does `conv/auto` beat cuDNN and choose the best of its kernels?
# These are times in microseconds.

# %%
light = tidy.timings(results, "conv").query("problem == 'conv2d_light'")
light.pivot_table("median_us", ["dataset_id", "case"], "name")

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "conv", families=["conv"])
export.set_aside(stems, "cuDNN has no fast plan for three channels")
export.values("tuned", tidy.speedups(tuned), rests_on=tuned)
export.values("held_out", tidy.speedups(held_out), rests_on=held_out)
export.values("stem", tidy.speedups(stems), ratios=".1f", rests_on=stems)
export.values("worst", tidy.lowest(tuned, "speedup")[["speedup", "layer"]], rests_on=tuned)
export.values("direct", direct, tops=".1f", rests_on=NO_RIVAL)
export.figure("rounds", rounds_figure)
export.table("layers", layers, dict.fromkeys(STEPS.values(), ".0f"))
export.save()
