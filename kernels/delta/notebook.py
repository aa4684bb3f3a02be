# %% [markdown]
# # The gated delta rule
# A scan whose state is a matrix, against fla-core and a plain copy.
# `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.spec import parse_case

results = Results(results_folder)
PASSES = {
    "gated_delta_bf16": "Forward",
    "gated_delta_held_out": "Forward, held-out",
    "gated_delta_backward_bf16": "Backward",
    "gated_delta_decode_bf16": "Decoding",
}
CONTESTANTS = {"fla": "fla-core", "auto": "Ours", "copy": "A plain copy"}


def tokens(case: str) -> str:
    return "{sequences} x {length:,}".format_map(parse_case(case))


def heads(case: str) -> str:
    return "{key_heads}, {value_heads} x {head_size}".format_map(parse_case(case))


# %% [markdown]
# ## The data

# %%
cold = tidy.with_sizes(tidy.timings(results, "delta"), "sequences", "length")
cold["Pass"] = cold["problem"].map(PASSES)
cold["Tokens"] = cold["case"].map(tokens).astype("str")
cold["Heads"] = cold["case"].map(heads).astype("str")
cold["Kernel"] = cold["name"].map(CONTESTANTS)
ours = cold.query("Kernel == 'Ours'")
forward = ours.query("Pass == 'Forward'")
held_out = ours.query("Pass == 'Forward, held-out'")
tidy.speedups(ours, "Pass")

# %% [markdown]
# A token costs a copy the same in any shape. Does one long sequence cost a kernel more than many short ones?


# %%
def plot_cost(rows: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.4)
    order = ["fla-core", "Ours", "A plain copy"]
    sns.barplot(rows, x="nanoseconds", y="Tokens", hue="Kernel", hue_order=order, ax=axes)
    axes.set(xlabel="Nanoseconds per token", ylabel="Batch x length")
    legend_above(figure)
    return figure


costs = cold.query("Pass == 'Forward'")
costs = costs.assign(nanoseconds=1e9 * costs["seconds"] / (costs["sequences"] * costs["length"]))
cost_figures = draw_each(plot_cost, costs)

# %% [markdown]
# The backward pass is held to our own forward pass, since fla-core is timed without the values that it would have kept.

# %%
both = ours.query("Pass == 'Backward'").merge(
    forward, on=["dataset_id", "case"], suffixes=("", "_forward")
)
both["ratio"] = both["seconds"] / both["seconds_forward"]
backward = both.groupby("dataset_id").agg(ratios=("ratio", tidy.extent))
backward

# %%
table = ours[["dataset_id", "Pass", "Tokens", "Heads", "median_us"]]
table = table.rename(columns={"median_us": "Microseconds"})
table["Over fla-core"] = tidy.intervals(ours, "speedup")
table["Of a copy"] = tidy.intervals(ours, "of_limit")
table

# %% [markdown]
# ## For the paper

# %%
decoding = ours.query("Pass == 'Decoding' and sequences == 64 and length == 1")
shares = (
    forward.dropna(subset="of_limit").groupby("dataset_id").agg(shares=("of_limit", tidy.extent))
)
export = Export(results, "delta", families=["delta"])
export.values("forward", tidy.speedups(forward), rests_on=forward)
export.values("held_out", tidy.speedups(held_out), rests_on=held_out)
export.values("of_copy", shares, rests_on=NO_RIVAL)
export.values("backward", backward, ratios=".1f", rests_on=NO_RIVAL)
export.values("decoding", tidy.lowest(decoding, "of_limit")[["of_limit"]], rests_on=NO_RIVAL)
export.figure("cost", cost_figures, rests_on=forward)
export.table("cases", table, {"Microseconds": ",.1f"})
export.save()
