# %% [markdown]
# # Case study: our own kernels
# The main results of our `auto` kernels on every GPU. `scripts/headline.py` takes the README's table from here.
# `analysis/paper/sections/case_study.md` is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import Export, set_aside_timings
from rooftile.analysis.figures.drawing import draw, legend_above
from rooftile.analysis.figures.style import GREY, PAGE_INCHES, panels, plain_log_ticks
from rooftile.analysis.statistics import geometric_mean
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import TIMING_KEYS, Results
from rooftile.analysis.tables.rivals import rivals_in_words

results = Results(results_folder)
# For each contest: its title, and the pattern of its problems. Prose quotes it by its key.
CONTESTS = {
    "gemm_tuned": ("FP16 GEMM, tuned shapes", "gemm_f16_f32"),
    "gemm": ("FP16 GEMM, held-out shapes", "gemm_held_out"),
    "layers": ("BF16 GEMM, models' layers", "gemm_models"),
    "fp32": ("FP32 GEMM", "gemm_f32"),
    "block_scaled": ("Block-scaled FP8 GEMM", "gemm_e4m3_block"),
    "grouped": ("Grouped GEMM", "gemm_grouped_bf16"),
    "sparse": ("2:4 sparse GEMM", "gemm_sparse_(f16|e4m3_fast)"),
    "attention_tuned": ("Attention, tuned shapes", "attention_fwd_bf16(_causal)?"),
    "attention": ("Attention, held-out shapes", "attention_held_out.*"),
    "attention_models": ("Attention, models' shapes", "attention_fwd_bf16_models.*"),
    "slow_path": ("Attention, scores that jump", "attention_fwd_bf16_jumps"),
    "backward": ("Attention, backward", "attention_bwd_bf16(_causal)?"),
    "decoding": ("Attention, decoding", "attention_decode_bf16"),
    "conv_tuned": ("Convolution, tuned layers", "conv2d_bf16"),
    "conv": ("Convolution, held-out layers", "conv2d_held_out"),
    "delta_tuned": ("Gated delta rule, tuned shapes", "gated_delta_bf16"),
    "delta": ("Gated delta rule, held-out shapes", "gated_delta_held_out"),
    "rows": ("Softmax and norms", "(softmax|rmsnorm|layernorm)_bf16"),
    "rows_backward": ("Softmax and norms, backward", "(softmax|rmsnorm|layernorm)_backward_bf16"),
}
# A plain copy of as many bytes is a harder rival for these than any library.
BESIDE_A_COPY = ["rows", "rows_backward"]

# %% [markdown]
# ## The data
# A row is one case of one contest. The families' notebooks have set aside those that would flatter us.

# %%
set_aside = {(row["dataset"], *row["keys"]) for row in set_aside_timings(results)}
timings = pd.concat([tidy.timings(results), tidy.timings(results, regime="sustained")])
timings = timings[timings["name"] == "auto"]
keys = timings[["dataset_id", *TIMING_KEYS]].itertuples(index=False, name=None)
timings = timings.loc[[key not in set_aside for key in keys]]


def cases_of(contest: str) -> pd.DataFrame:
    title, problems = CONTESTS[contest]
    rows = timings[timings["problem"].astype("str").str.fullmatch(problems)]
    if contest in BESIDE_A_COPY:
        rows = rows.assign(ratio=rows["of_limit"], rival=rows["limit"], absent_rivals=None)
    else:
        rows = rows.assign(ratio=rows["speedup"], rival=rows["baseline"])
    return rows.assign(contest=contest, Kernel=title).dropna(subset="ratio")


cases = pd.concat(map(cases_of, CONTESTS), ignore_index=True)
cold = cases[cases["regime"] == "cold"]
sustained = cases[cases["regime"] == "sustained"]

# %% [markdown]
# A mean can rest on a few large wins, so the median and the worst case stand beside it.

# %%
BY = ["contest", "Kernel", "dataset_id", "gpu", "origin", "card"]
means = cold.groupby(BY, sort=False).agg(
    rival=("rival", rivals_in_words),
    cases=("ratio", "size"),
    mean=("ratio", tidy.mean),
    plain_mean=("ratio", geometric_mean),
    verdict=("ratio", tidy.mean_verdict),
    median=("ratio", "median"),
    worst=("ratio", "min"),
)
means["sustained"] = sustained.groupby(BY)["ratio"].agg(tidy.extent).reindex(means.index)
means = means.reset_index()
means

# %% [markdown]
# The abstract speaks for all the GPUs at once, so that it cannot quote the better one.

# %%
everywhere = means.groupby("contest", sort=False, as_index=False).agg(
    gpus=("card", "size"),
    cards=("card", tidy.distinct),
    wins=("verdict", lambda verdicts: (verdicts == "faster").sum()),
    losses=("verdict", lambda verdicts: (verdicts == "slower").sum()),
    least=("plain_mean", "min"),
    means=("plain_mean", tidy.extent),
    worst=("worst", "min"),
)
everywhere


# %%
def plot_cases(cases: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=0.7 + 0.17 * cases["Kernel"].nunique(), width=PAGE_INCHES)
    sns.stripplot(
        cases, x="ratio", y="Kernel", hue="card", dodge=True, jitter=False, size=2.5, ax=axes
    )
    axes.axvline(1, color=GREY, linestyle="--", linewidth=0.6)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    ticks = [tick for tick in (0.25, 0.5, 0.7, 0.8, 1, 1.25, 1.5, 2, 3, 4) if low <= tick <= high]
    axes.set(xlabel="Our speed over the rival's", ylabel="", xticks=ticks)
    plain_log_ticks(axes.xaxis)
    legend_above(figure)
    return figure


case_figure = draw(plot_cases, cold)

# %% [markdown]
# ## For the paper

# %%
HEADERS = {
    "Kernel": "Kernel",
    "rival": "Rival",
    "card": "GPU",
    "cases": "Cases",
    "mean": "Mean",
    "median": "Median",
    "worst": "Worst",
    "sustained": "Sustained",
}
# The main text's table must fit on a page, however many GPUs a cluster has.
MOST_GPUS = 2


def as_table(rows: pd.DataFrame) -> pd.DataFrame:
    table = rows[list(HEADERS)].rename(columns=HEADERS)
    # Of fewer cases, the median would be only their arithmetic mean.
    table["Median"] = table["Median"].where(table["Cases"] > 2)
    table["Rival"] = table["Rival"].mask(table.duplicated(["Kernel", "Rival"]), " ")
    return table.assign(Kernel=table["Kernel"].mask(table["Kernel"].duplicated(), " "))


fresh_first = means.sort_values(["origin", "gpu"]).drop_duplicates(["contest", "gpu"])
shown = fresh_first.groupby("contest").head(MOST_GPUS).sort_index()

export = Export(results, "case_study", families=["*"], rests_on=cases)
for contest in CONTESTS:
    its_row = everywhere[everywhere["contest"] == contest]
    export.values(contest, its_row, rests_on=cold[cold["contest"] == contest])
export.records("contests", means, mean=".2f")
export.figure("cases", case_figure)
export.table("means", as_table(shown))
export.table("other_means", as_table(means.drop(shown.index)))
export.save()
