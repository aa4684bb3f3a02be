# %% [markdown]
# # Whole models
# Models as they come and on our kernels. `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export, Format
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import duration

results = Results(results_folder)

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
export.save()
