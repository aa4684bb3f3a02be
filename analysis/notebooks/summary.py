# %% [markdown]
# # What is left of a win
# Each family's `auto` kernel is held beside its baseline, or beside a plain copy where bandwidth is the limit.
# `analysis/paper/sections/summary.md` is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from rooftile.analysis.documents.export import NO_RIVAL, Export, set_aside_timings
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import (
    GREY,
    PAGE_INCHES,
    VERDICT_COLOURS,
    panels,
    plain_log_ticks,
)
from rooftile.analysis.statistics import geometric_mean
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.headlines import footnote, headlines, judged_timings
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import mean_with_interval, tally

results = Results(results_folder)
# By the label of a headline. Any other keeps its label.
TITLES = {
    "gemm_f16_f32": "FP16 GEMM",
    "gemm_held_out": "FP16 GEMM, held-out shapes",
    "gemm_bf16": "BF16 GEMM",
    "gemm_models": "BF16 GEMM, models' layers",
    "gemm_e4m3": "FP8 GEMM",
    "gemm_e4m3_fast": "FP8 GEMM, fast accumulation",
    "the rest of gemm": "Other GEMMs",
    "gemm_f32": "FP32 GEMM",
    "the rest of fp32": "Other FP32 GEMMs",
    "gemm_e4m3_block": "Block-scaled FP8 GEMM",
    "gemm_grouped_e4m3_block": "Grouped block-scaled GEMM",
    "gemm_grouped_bf16": "Grouped GEMM",
    "moe_top2_bf16": "Layer of experts, top 2",
    "moe_top8_bf16": "Layer of experts, top 8",
    "gemm_sparse_f16": "Sparse FP16 GEMM",
    "gemm_sparse_e4m3": "Sparse FP8 GEMM",
    "gemm_sparse_e4m3_fast": "Sparse FP8 GEMM, fast",
    "attention_fwd_bf16": "Attention",
    "attention_fwd_bf16_causal": "Causal attention",
    "attention_fwd_bf16_models": "Attention, models' shapes",
    "attention_fwd_bf16_models_causal": "Causal attention, models' shapes",
    "attention_bwd_bf16_models": "Attention's backward, models' shapes",
    "attention_bwd_bf16_models_causal": "Causal backward, models' shapes",
    "attention": "Attention, every case",
    "the rest of attention": "Other attention",
    "attention_decode_bf16": "Decoding",
    "attention_decode_bf16_paged": "Paged decoding",
    "conv2d_bf16": "Convolution",
    "conv2d_held_out": "Convolution, held-out layers",
    "conv2d_light": "Convolution, light layers",
    "gated_delta_bf16": "Gated delta rule",
    "gated_delta_held_out": "Delta rule, held-out shapes",
    "gated_delta_backward_bf16": "Delta rule's backward",
    "gated_delta_decode_bf16": "Delta rule's decoding",
    "gemv": "Linear layers in decoding",
    "gemv_bf16_qkv": "Norm, Q, K and V",
    "gemv_bf16_swiglu": "Norm and gated projections",
    "gemv_bf16_residual": "Projection and residual",
    "memory/copy": "Our copy",
    "quantise_e4m3_1x128": "FP8 quantisation",
    "broadcast_add_bf16": "Broadcast addition",
    "elementwise": "Elementwise kernels",
    "reduce": "Reductions and batch norm",
    "rotary_bf16": "Rotary embedding",
    "rows": "Softmax and norms",
    "scan_f16": "FP16 scan",
    "the rest of scan": "Other scans",
    "reduce_f16": "Segmented sum",
    "transpose_bf16": "Transpose",
}
RIVALS = {"speedup": "the fastest library", "of_limit": "a plain copy or read"}
# The figure must fit a page. The table and the report have every line.
MOST_LINES = 56

# %% [markdown]
# ## The data
# A row is one case that counts in a mean. The families' notebooks have set aside those that would flatter us.

# %%
COLUMNS = ["dataset_id", "card", "Problem", "label", "rival", "ratio", "verdict", "mark", "place"]
set_aside = set_aside_timings(results)
lines = {
    dataset: list(headlines(judged_timings(dataset, set_aside))) for dataset in results.datasets()
}
order = {label: place for place, label in enumerate(TITLES)}
rows = [
    {
        "dataset_id": dataset.id,
        "card": dataset.name,
        "Problem": TITLES.get(line.label, line.label),
        "label": TITLES.get(line.label, line.label) + line.mark,
        "rival": RIVALS[line.column],
        "ratio": ratio,
        "verdict": verdict,
        "mark": line.mark,
        "place": order.get(line.label, len(order)),
    }
    for dataset, its_lines in lines.items()
    for line in its_lines
    for ratio, verdict in zip(line.ratios, line.verdicts, strict=True)
]
cases = pd.DataFrame(rows, columns=COLUMNS).sort_values("place", kind="stable")

# %% [markdown]
# A mean counts as a win or a loss only if its whole interval is on one side of one, and it differs by more than
# separate runs do.

# %%
means = cases.groupby(["dataset_id", "card", "Problem", "rival"], sort=False, as_index=False).agg(
    mean=("ratio", mean_with_interval),
    verdict=("ratio", tidy.mean_verdict),
    worst=("ratio", "min"),
    mark=("mark", "first"),
)
means

# %% [markdown]
# The means hide how widely the cases scatter, so we draw every case.


# %%
def plot_cases(cases: pd.DataFrame) -> Figure:
    shown = cases[cases["Problem"].isin(cases["Problem"].unique()[:MOST_LINES])]
    groups = shown.groupby("rival", sort=False)
    height = 0.8 + 0.14 * groups["Problem"].nunique().max()
    figure, grid = panels(groups.ngroups, height=height, width=PAGE_INCHES)
    for axes, (rival, its) in zip(grid, groups, strict=True):
        sns.stripplot(
            its,
            x="ratio",
            y="label",
            hue="verdict",
            palette=VERDICT_COLOURS,
            jitter=0.25,
            size=2.2,
            ax=axes,
        )
        sns.pointplot(
            its,
            x="ratio",
            y="label",
            estimator=geometric_mean,
            errorbar=None,
            linestyle="none",
            marker="|",
            markersize=8,
            markeredgewidth=1,
            color="black",
            label="geometric mean",
            zorder=4,
            ax=axes,
        )
        axes.axvline(1, color=GREY, linestyle="--", linewidth=0.6)
        # One large win must not squeeze the other cases together.
        axes.set(xscale="log", xlabel=f"Speed over {rival}", ylabel="")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        plain_log_ticks(axes.xaxis)
    legend_above(figure)
    return figure


case_figures = draw_each(plot_cases, cases)

# %%
means["loss"] = means["Problem"].where(means["verdict"] == "slower")
means["doubtful"] = means["Problem"].where(means["mark"] != "")
outcome = means.groupby("dataset_id").agg(
    problems=("verdict", "size"),
    wins=("verdict", lambda verdicts: (verdicts == "faster").sum()),
    unsettled=("verdict", lambda verdicts: (verdicts == "tie").sum()),
    losses=("loss", lambda names: "; ".join(names.dropna()) or None),
    doubtful=("doubtful", lambda names: "; ".join(names.dropna()) or None),
)
outcome["tally"] = cases.groupby("dataset_id")["verdict"].agg(tally)
outcome["footnote"] = pd.Series(
    {dataset.id: footnote(its) or None for dataset, its in lines.items()}
).reindex(outcome.index)
outcome

# %% [markdown]
# The same means on every GPU, each with its worst case.

# %%
means["cell"] = [f"{row.mean}, {row.worst:.2f}{row.mark}" for row in means.itertuples()]
by_card = means.pivot_table("cell", ["Problem", "rival"], "card", "first", sort=False)
by_card = by_card.rename_axis(index={"rival": "Rival"})
every_line = [line for its_lines in lines.values() for line in its_lines]

# %% [markdown]
# ## For the paper
# A ratio whose rival was absent has its own mark here, so the items need no other caveat.

# %%
export = Export(results, "summary", families=["*"], rests_on=NO_RIVAL)
export.values("outcome", outcome)
export.values("all", {"footnote": footnote(every_line) or None, "most_lines": MOST_LINES})
export.figure("cases", case_figures)
export.table("means", by_card)
export.save()
