# %% [markdown]
# # Attention
# The forward pass, decoding and the backward pass, against the fastest of cuDNN's plans and FlashAttention.
# `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from scipy.stats import gmean

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import GREY, PAGE_INCHES, panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import duration

results = Results(results_folder)
MASKS = {"attention_fwd_bf16": "no mask", "attention_fwd_bf16_causal": "causal"}
HELD_OUT = ["attention_held_out", "attention_held_out_causal"]
BACKWARD = ["attention_bwd_bf16", "attention_bwd_bf16_causal"]
SIZES = {
    "batch": "Batch",
    "queries": "Queries",
    "keys": "Keys",
    "heads": "Heads",
    "kv_heads": "KV heads",
    "head_size": "Head size",
}
NAMES = {
    "auto": "ours",
    "cudnn": "cuDNN",
    "flash_3": "FlashAttention-3",
    "pytorch": "PyTorch",
    "efficient": "PyTorch's efficient attention",
    "flex": "FlexAttention",
}

# %% [markdown]
# ## The data
# Each timing gets a column for each of its sizes. Its rival is whichever baseline was fastest on its case.


# %%
def timings(regime: str) -> pd.DataFrame:
    rows = tidy.with_sizes(tidy.timings(results, "attention", regime=regime), *SIZES)
    return rows.assign(
        mask=rows["problem"].map(MASKS),
        contestant=rows["name"].map(NAMES),
        rival=rows["baseline"].astype("str").str.removeprefix("attention/").replace(NAMES),
        ratio=tidy.intervals(rows, "speedup"),
    )


cold = timings("cold")
auto = cold.query("name == 'auto' and speedup > 0")
forward = auto.query("problem in @MASKS")
held_out = auto.query("problem in @HELD_OUT")
tidy.speedups(auto, "problem")

# %% [markdown]
# ## The forward pass
# The rates show how far apart the libraries are.


# %%
def plot_rates(rows: pd.DataFrame) -> Figure:
    groups = rows.groupby(["mask", "head_size"], sort=False)
    figure, grid = panels(groups.ngroups, height=1.5, columns=3, width=PAGE_INCHES)
    order = [name for name in NAMES.values() if name in set(rows["contestant"])]
    for axes, ((mask, head_size), its) in zip(grid, groups, strict=True):
        sns.barplot(
            its, x="keys", y="tops", hue="contestant", hue_order=order, errorbar=None, ax=axes
        )
        axes.set(title=f"Head size {head_size}, {mask}", xlabel="Sequence length", ylabel="TFLOP/s")
        axes.set_ylim(0, 1.05 * rows["tops"].max())
    legend_above(figure)
    return figure


rate_figures = draw_each(plot_rates, cold.dropna(subset=["mask", "contestant"]))

# %% [markdown]
# An axis from zero hides a gain of a few percent, so we plot the ratio itself, in each raw round.


# %%
def plot_ratios(rounds: pd.DataFrame) -> Figure:
    groups = rounds.groupby("head_size")
    figure, grid = panels(groups.ngroups, height=1.9, columns=3, width=PAGE_INCHES)
    order = list(MASKS.values())
    for axes, (head_size, its) in zip(grid, groups, strict=True):
        sns.stripplot(
            its,
            x="keys",
            y="ratio",
            hue="mask",
            hue_order=order,
            dodge=True,
            jitter=0.25,
            size=2,
            ax=axes,
        )
        sns.pointplot(
            its,
            x="keys",
            y="ratio",
            hue="mask",
            hue_order=order,
            estimator="median",
            errorbar=None,
            dodge=0.4,
            palette=["black", "black"],
            linestyle="none",
            marker="_",
            markersize=14,
            markeredgewidth=1,
            legend=False,
            zorder=4,
            ax=axes,
        )
        axes.axhline(1, color=GREY, linestyle="--", linewidth=0.6)
        axes.set(title=f"Head size {head_size}", xlabel="Sequence length", ylabel="")
        axes.set_ylim(
            min(0.98, rounds["ratio"].min() - 0.01), max(1.02, rounds["ratio"].max() + 0.01)
        )
    grid[0].set_ylabel("Speed over the\nfastest library's")
    legend_above(figure)
    return figure


ratio_figures = draw_each(plot_ratios, tidy.rounds(results, forward))

# %%
rivals = forward.groupby(["dataset_id", "rival"]).size().rename("cases").reset_index()
rivals = rivals.sort_values("cases", ascending=False, kind="stable")
rates = forward.groupby("dataset_id").agg(tops=("tops", tidy.extent))
worst = tidy.lowest(forward, "speedup")[["speedup", "head_size", "keys"]]
rivals

# %% [markdown]
# Does the result hold at the power limit, and what does a call cost in energy?

# %%
sustained = timings("sustained").query("name == 'auto' and problem in @MASKS and speedup > 0")
at_the_limit = tidy.highest(sustained, "ops")[
    ["head_size", "keys", "tops", "ratio", "rival", "joules"]
]
at_the_limit

# %% [markdown]
# What does each step of the ladder add?

# %%
STEPS = {
    "mma": "Online softmax, mma.sync",
    "wgmma_tma": "wgmma and TMA",
    "specialised": "Specialised warps",
    "overlapped": "Overlapped softmax",
    "ping_pong": "Ping-pong",
    "persistent": "Persistent blocks",
    "lazy_maximum": "Lazy maximum",
}
steps = cold.query("name in @STEPS and problem in @MASKS")
steps["Step"] = steps["name"].map(STEPS)
steps["form"] = steps["head_size"].astype("str") + ", " + steps["mask"].astype("str")
step_table = steps.pivot_table("tops", ["dataset_id", "Step"], "form", sort=False)
step_rates = steps.pivot_table("tops", ["dataset_id", "form"], "name").reindex(columns=list(STEPS))
lazy = step_rates["lazy_maximum"] / step_rates["persistent"] - 1
lazy = lazy.dropna().groupby("dataset_id").agg(gain=tidy.extent)
step_table

# %% [markdown]
# ## Decoding
# Its time is that of reading the cache, so a plain read of as many bytes is the limit.

# %%
paged = auto.query("problem == 'attention_decode_bf16_paged'")
decode = auto.query("problem == 'attention_decode_bf16'").merge(
    paged[["dataset_id", "batch", "keys", "seconds"]],
    "left",
    ["dataset_id", "batch", "keys"],
    suffixes=("", "_paged"),
)
decode["page_cost"] = decode["seconds_paged"] / decode["seconds"] - 1
decode["large_share"] = decode["of_limit"].where(decode["bytes"] >= 512e6)
decode_limits = decode.groupby("dataset_id")[["large_share", "page_cost"]].agg(tidy.extent)
HEADERS = {
    "batch": "Batch",
    "keys": "Keys",
    "seconds": "Time",
    "of_limit": "Of a read",
    "ratio": "Over the library",
    "page_cost": "Paged",
}
decode_table = decode[["dataset_id", *HEADERS]].rename(columns=HEADERS)
decode_table

# %% [markdown]
# ## Other shapes
# The held-out shapes, each beside its own fastest rival.

# %%
others = held_out.assign(
    Problem=held_out["problem"].str.replace("attention_", "").str.replace("_", " ")
)
HEADERS = {**SIZES, "tops": "TFLOP/s", "ratio": "Ratio", "rival": "Over"}
other_table = others[["dataset_id", "Problem", *HEADERS]].rename(columns=HEADERS)

# %% [markdown]
# ## The backward pass
# Its time includes the passes before and after the GEMMs.

# %%
packed = cold.query("problem == 'attention_bwd_bf16_packed_causal' and role == 'ours'")
packed = packed.query("rival == 'PyTorch'")
backward = auto.query("problem in @BACKWARD")
repeatable = cold.query("name == 'deterministic'").merge(
    backward, on=["dataset_id", "problem", "case"], suffixes=("", "_auto")
)
repeatable["cost"] = repeatable["seconds"] / repeatable["seconds_auto"] - 1
deterministic = repeatable.groupby("dataset_id").agg(cost=("cost", tidy.extent))
deterministic

# %%
sustained_backward = timings("sustained").query(
    "name == 'auto' and problem in @BACKWARD and speedup > 0"
)
backward_at_the_limit = tidy.highest(sustained_backward, "ops")[["tops", "ratio", "rival"]]
backward_at_the_limit

# %% [markdown]
# ## Real models' shapes and masks
# Each case is beside the fastest rival that takes it.

# %%
# By the ends of the problems' names.
KINDS = {
    "bf16_models": "Models",
    "bf16_padded": "Padded",
    "bf16_packed": "Packed",
    "bf16_window": "Windowed",
    "bf16_two_sided": "Windowed",
    "bf16_capped": "Soft cap",
    "bf16_masked": "Mask or bias",
    "bf16_biased": "Mask or bias",
    "bf16_sinks": "Sinks",
    "f16": "FP16",
    "bf16_jumps": "Slow path",
}
words = auto["problem"].str.extract(r"attention_(fwd|bwd)_(.*?)(?:_causal)?$")
featured = auto.assign(
    Cases=words[1].map(KINDS), Pass=words[0].map({"fwd": "forward", "bwd": "backward"})
)
featured = featured.dropna(subset="Cases").drop(packed.index, errors="ignore")
kind_table = (
    featured.groupby(["dataset_id", "Cases", "Pass"], sort=False)
    .agg(
        Count=("speedup", "size"),
        Mean=("speedup", gmean),
        Lowest=("speedup", "min"),
        Over=("rival", lambda rivals: ", ".join(sorted(set(rivals)))),
    )
    .reset_index()
)
kind_table

# %% [markdown]
# A padded batch and its packed twin have the same work.

# %%
twins = featured.query("Cases == 'Padded'").merge(
    featured.query("Cases == 'Packed'"),
    on=["dataset_id", "Pass", "ops", "batch"],
    suffixes=("", "_packed"),
)
twins["cost"] = twins["seconds"] / twins["seconds_packed"]
padding = twins.groupby("dataset_id").agg(cost=("cost", tidy.extent))
padding

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "attention", families=["attention"], rests_on=forward)
export.set_aside(packed, "its only rival is FlashAttention-2, which is not for Hopper")

export.values("forward", tidy.speedups(forward))
export.values("held_out", tidy.speedups(held_out), rests_on=held_out)
export.records("rivals", rivals)
export.values("rates", rates, tops=".0f", rests_on=NO_RIVAL)
export.values("worst", worst, speedup=".3f")
export.values("sustained", at_the_limit, tops=".0f", rests_on=sustained)
export.values("lazy", lazy, gain="+.0%", rests_on=NO_RIVAL)
export.values("decode", tidy.speedups(decode), rests_on=decode)
export.values("paged", tidy.speedups(paged), rests_on=paged)
export.values("decode_limits", decode_limits, page_cost=".0%", rests_on=NO_RIVAL)
export.values("backward", tidy.speedups(backward), rests_on=backward)
export.values("deterministic", deterministic, cost=".0%", rests_on=NO_RIVAL)
export.values("sustained_backward", backward_at_the_limit, tops=".0f", rests_on=sustained_backward)
export.values("padding", padding, cost=".2f", rests_on=NO_RIVAL)

export.figure("forward_ratios", ratio_figures)
export.figure("forward_rates", rate_figures)
export.table("steps", step_table, ".0f", rests_on=NO_RIVAL)
export.table("decoding", decode_table, {"Time": duration, "Paged": "+.1%"}, rests_on=decode)
export.table("other_shapes", other_table, {"TFLOP/s": ".0f"}, rests_on=others)
export.table("kinds", kind_table, {"Mean": ".2f", "Lowest": ".2f"}, rests_on=featured)
export.save()
