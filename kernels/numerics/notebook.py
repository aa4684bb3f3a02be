# %% [markdown]
# # Arithmetic
# What do the tensor cores' adders do? `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import Export
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import panels, plain_log_ticks
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import type_name

results = Results(results_folder)

# %% [markdown]
# ## The adders
# These parameters were found from a few chosen products.

# %%
HEADERS = {
    "block": "Block",
    "alignment_bits": "Aligned",
    "result_bits": "Kept",
    "rounding": "Rounding",
}
adders = tidy.observed(results, "adders", "dtype", "instruction", "shape", *HEADERS)
adders["Type"] = adders["dtype"].map(type_name)
adders["Instruction"] = adders["instruction"].astype("str") + " " + adders["shape"].astype("str")
adder_table = adders[["dataset_id", "Type", "Instruction", *HEADERS]].rename(columns=HEADERS)
adder_table

# %% [markdown]
# Does a model with those parameters give the hardware's very bits? A mismatch fails its experiment, so the rows
# of failed experiments count here too.

# %%
checks = tidy.table(results, "model_check", "results", "mismatches").dropna(subset="mismatches")
model = checks.groupby("dataset_id").agg(
    mismatches=("mismatches", "sum"), results=("results", "sum"), instructions=("kernel", "nunique")
)
model

# %% [markdown]
# Hopper has two instructions for FP8. The opcode that ran, and the adder's width, explain their errors.

# %%
fp8 = adders.query("dtype == 'e4m3'").pivot_table(
    "alignment_bits", "dataset_id", "instruction", "max"
)
fp8 = fp8.reindex(columns=["mma", "wgmma"])
loops = tidy.observed(results, "instructions", "sass", "emulated")
loops = loops.query("kernel == 'peak/e4m3_f32_mma_m16n8k32' and emulated == True")
gpus = adders.groupby("dataset_id")["gpu"].first()
fp8["opcode"] = gpus.map(loops.groupby("gpu")["sass"].first()).reindex(fp8.index)
fp8

# %% [markdown]
# ## How the error grows
# Truncation always errs toward zero, so its error grows with K faster than rounding's does. Where both exist,
# wgmma is what a fast kernel uses. FP8 shows both, because they differ.

# %%
growth = tidy.observed(results, "error_growth", "dtype", "instruction", "k", "error", "ieee_error")
newest = growth.groupby(["dataset_id", "dtype"])["instruction"].transform("max")
growth = growth[(growth["instruction"] == newest) | (growth["dtype"] == "e4m3")]
growth["adder"] = (
    growth["dtype"].map(type_name).astype("str") + " " + growth["instruction"].astype("str")
)
ieee = growth.query("dtype == 'f16'")
ieee = ieee.assign(adder="IEEE FP32 (FP16 in)", error=ieee["ieee_error"])


def plot_growth(errors: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.3)
    sns.lineplot(
        errors,
        x="k",
        y="error",
        hue="adder",
        style="adder",
        markers=True,
        dashes=False,
        errorbar=None,
        ax=axes,
    )
    axes.set(xscale="log", yscale="log", xlabel="K", ylabel="Relative error of the sum")
    plain_log_ticks(axes.xaxis)
    axes.yaxis.set_major_formatter("{x:.0e}")
    legend_above(figure, columns=2)
    return figure


growth_figures = draw_each(plot_growth, pd.concat([growth, ieee]).query("error > 0"))

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "numerics", families=["numerics"])
export.values("model", model, mismatches=",.0f", results=",.0f")
export.values("fp8", fp8, mma=".0f", wgmma=".0f")
export.figure("growth", growth_figures)
export.table("adders", adder_table, ".0f")
export.save()
