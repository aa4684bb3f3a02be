# %% [markdown]
# # Block scales, experts and 2:4 sparsity
# Three variants of the GEMM's mainloop with one change each, and a whole layer of experts.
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
from rooftile.analysis.tables.rivals import rival_title
from rooftile.analysis.wording import duration

results = Results(results_folder)
FAMILIES = ("block_scaled", "grouped", "sparse")
KINDS = {
    "gemm_e4m3_block": "FP8 GEMM with a scale for each block",
    "gemm_grouped_bf16": "grouped BF16 GEMM",
    "moe": "whole layer of experts",
    "gemm_sparse_f16": "2:4 sparse FP16 GEMM",
    "gemm_sparse_e4m3": "2:4 sparse FP8 GEMM with FP32 accumulation",
    "gemm_sparse_e4m3_fast": "2:4 sparse FP8 GEMM with fast accumulation",
}

# %% [markdown]
# ## The data
# The rival of each case is whichever baseline was fastest on it.

# %%
ours = tidy.timings(results, *FAMILIES).query("role == 'ours' and speedup > 0")
ours["kind"] = ours["problem"].str.replace("^moe_.*", "moe", regex=True).map(KINDS)
ours["rival"] = ours["baseline"].map(rival_title)
ours = ours.dropna(subset="kind")
rivals = ours.groupby(["dataset_id", "kind"])["rival"].agg(
    lambda names: " or ".join(names.unique())
)
kinds = tidy.speedups(ours, "kind").join(rivals)
kinds

# %% [markdown]
# The raw rounds of all of a kind's cases. A cluster is a case, and its width is the noise.


# %%
def plot_rounds(rounds: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.4, width=PAGE_INCHES)
    sns.stripplot(
        rounds, x="ratio", y="kind", hue="card", dodge=True, jitter=0.3, size=1.5, ax=axes
    )
    axes.axvline(1, color=GREY, linestyle="--", linewidth=0.6)
    axes.set(xlabel="Speed over the fastest library's, in one round", ylabel="")
    legend_above(figure)
    return figure


rounds_figure = draw(plot_rounds, tidy.rounds(results, ours))

# %% [markdown]
# How far are the sparse GEMMs and the experts from their roofs?

# %%
sparse = ours.query("family == 'sparse' and of_roof > 0").groupby("dataset_id")["of_roof"]
sparse = sparse.agg(of_roof=tidy.extent, best="max")
experts = ours[ours["problem"].str.startswith("moe_")].dropna(subset="of_roof")
worst_experts = tidy.lowest(experts, "speedup")[["case", "of_roof"]]
sparse.join(worst_experts.add_prefix("experts_"))

# %%
cases = pd.DataFrame(
    {
        "dataset_id": ours["dataset_id"],
        "Problem": ours["problem"].str.removeprefix("gemm_"),
        "Case": ours["case"],
        "Time": ours["seconds"],
        "TFLOP/s": ours["tops"],
        "Ratio": tidy.intervals(ours, "speedup"),
        "Over": ours["rival"],
    }
)
cases

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "grouped", families=FAMILIES, rests_on=ours)
export.values("all", tidy.speedups(ours))
export.records("kinds", kinds)
export.values("sparse", sparse, of_roof=".0%", best=".0%", rests_on=NO_RIVAL)
export.values("worst_experts", worst_experts, of_roof=".0%", rests_on=NO_RIVAL)
export.figure("rounds", rounds_figure)
export.table("cases", cases, {"Time": duration, "TFLOP/s": ",.0f"})
export.save()
