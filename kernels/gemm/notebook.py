# %% [markdown]
# # GEMM
# Is `gemm/auto` faster than cuBLASLt, where does its speed come from, and where does it lose?
# `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw, draw_each, legend_above
from rooftile.analysis.figures.style import GREY, PAGE_INCHES, PALETTE, panels, plain_log_ticks
from rooftile.analysis.statistics import geometric_mean
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.spec import parse_case

results = Results(results_folder)
TUNED = "gemm_f16_f32"
HELD_OUT = "gemm_held_out"
MODELS = "gemm_models"
LADDER_PROBLEMS = {TUNED: "FP16", "gemm_bf16": "BF16", "gemm_e4m3": "FP8"}
LADDER_CASE = "m=4096 n=4096 k=4096"


def shape(case: str) -> str:
    sides = [str(side) for side in parse_case(case).values()]
    return f"{sides[0]}³" if len(set(sides)) == 1 else "\N{MULTIPLICATION SIGN}".join(sides)


# %% [markdown]
# ## The data
# A row is one kernel on one shape, in one run. `speedup` is its speed over the fastest baseline's.

# %%
cold = tidy.with_sizes(tidy.timings(results, "gemm"), "m", "n", "k")
cold["shape"] = cold["case"].map(shape)
auto = cold.query("kernel == 'gemm/auto' and speedup > 0")
tuned = auto.query("problem == @TUNED")
tuned[["card", "shape", "tops", "speedup", "speedup_low", "speedup_high", "verdict"]]

# %% [markdown]
# Each speedup is the median of some rounds, in which the two kernels took turns. A win of a few percent means
# something only if the rounds scatter by less than that.


# %%
def plot_rounds(rounds: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.8, width=PAGE_INCHES)
    sns.stripplot(rounds, x="ratio", y="shape", hue="card", dodge=True, size=2, ax=axes)
    axes.axvline(1, color=GREY, linestyle="--", linewidth=0.6)
    axes.set(xlabel="Speed over cuBLASLt's, in one round", ylabel="")
    legend_above(figure)
    return figure


rounds_figure = draw(plot_rounds, tidy.rounds(results, tuned))

# %% [markdown]
# ## The result
# The held-out shapes were chosen at random after `auto`'s rule was fixed. On an odd K we pad the rows, and the
# library is given them as they are, which would flatter us.

# %%
odd = auto.query("problem == @HELD_OUT and k % 2 == 1")
held_out = auto.query("problem == @HELD_OUT and k % 2 == 0")
sustained = tidy.timings(results, "gemm", regime="sustained")
sustained = sustained.query("kernel == 'gemm/auto' and problem == @TUNED")
largest = tidy.highest(tuned, "ops")[["case", "shape", "tops"]].reset_index()
largest = largest.merge(
    sustained[["dataset_id", "case", "tops"]].rename(columns={"tops": "sustained_tops"}), how="left"
)
tidy.speedups(pd.concat([tuned, held_out, sustained]), "problem", "regime")

# %%
by_shape = auto.query("problem in @LADDER_PROBLEMS")
by_shape = by_shape.assign(ratio=tidy.intervals(by_shape, "speedup"))
shapes = by_shape[["dataset_id", "shape"]].drop_duplicates()
for problem, title in LADDER_PROBLEMS.items():
    its = by_shape[by_shape["problem"] == problem][["dataset_id", "shape", "tops", "ratio"]]
    shapes = shapes.merge(its.rename(columns={"tops": title, "ratio": f"Ratio, {title}"}), "left")
shapes = shapes.rename(columns={"shape": "M\N{MULTIPLICATION SIGN}N\N{MULTIPLICATION SIGN}K"})

# %% [markdown]
# ## Where the speed comes from
# One problem is written in steps of one idea each.

# %%
STEPS = {
    "simt": "No tensor cores",
    "wmma": "WMMA",
    "mma_sync": "mma.sync m16n8k8",
    "mma_pipelined": "m16n8k16, cp.async",
    "wgmma_tma": "wgmma and TMA",
    "wgmma_specialised": "Specialised warps",
    "wgmma_persistent": "Persistent blocks",
    "wgmma_multicast": "Cluster multicast",
    "wgmma_overlap": "Overlapped stores",
    "wgmma_staggered": "Staggered consumers",
    "cublaslt": "cuBLASLt",
}
fp16 = cold.query("problem == @TUNED")
at_4096 = fp16.query("case == @LADDER_CASE")
ladder = at_4096.query("name in @STEPS")
ladder = ladder.sort_values("name", key=lambda names: names.map(list(STEPS).index), kind="stable")
ladder["step"] = ladder["name"].map(STEPS)
ladder["gain"] = ladder.query("role == 'ours'").groupby("dataset_id")["tops"].pct_change()


def plot_ladder(steps: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.0)
    colours = {"ours": PALETTE[0], "baseline": PALETTE[1]}
    sns.barplot(steps, x="tops", y="step", hue="role", palette=colours, legend=False, ax=axes)
    for place, step in enumerate(steps.itertuples()):
        decimals = 1 if abs(step.gain) < 0.1 else 0
        gain = "" if pd.isna(step.gain) else f"  {step.gain:+.{decimals}%}"
        axes.text(step.tops, place, f" {step.tops:.0f}{gain}", va="center", fontsize=6.5)
    axes.set(xlabel="TFLOP/s", ylabel="", xlim=(0, 1.4 * steps["tops"].max()))
    return figure


ladder_figures = draw_each(plot_ladder, ladder)

# %% [markdown]
# Other GPUs get a tuned `mma.sync` kernel, and not that step of the ladder.

# %%
portable = at_4096.query("name == 'portable'").set_index("dataset_id")[["tops", "of_roof"]]
portable

# %% [markdown]
# Why do overlapped stores win? An SM writes about 32 bytes a clock, so a 128x256 tile of FP32 takes as long to
# store as four K tiles of 64 take to multiply. That predicts a gain of 4 / (K / 64), which the runs can test.

# %%
STORE_K_TILES = 4
K_TILE = 64
square = fp16.query("m == n and m >= 4096")[["dataset_id", "name", "case", "k", "tops"]]
overlap = square.query("name == 'wgmma_staggered'").merge(
    square.query("name == 'wgmma_multicast'"),
    on=["dataset_id", "case", "k"],
    suffixes=("", "_before"),
)
overlap["gain"] = overlap["tops"] / overlap["tops_before"] - 1
overlap["predicted"] = STORE_K_TILES * K_TILE / overlap["k"]
overlap = overlap.drop_duplicates(["dataset_id", "k"], keep="last").sort_values("k")
overlap = overlap[["dataset_id", "k", "gain", "predicted"]]
overlap

# %% [markdown]
# The model itself, for three tiles at K = 1024. A row is one span of work.

# %%
K_TILES = 1024 // K_TILE
spans = pd.DataFrame(
    {"schedule": schedule, "work": work, "tile": tile, "time": tile * period + start + edge}
    for schedule, period in (("In turn", K_TILES + STORE_K_TILES), ("Overlapped", K_TILES))
    for work, start, length in (("multiply", 0, K_TILES), ("store", K_TILES, STORE_K_TILES))
    for tile in range(3)
    for edge in (0.15, length - 0.15)
)
spans["height"] = (spans["schedule"] == "Overlapped") + 0.3 * (spans["work"] == "store")
spans["span"] = spans["schedule"] + spans["tile"].astype(str)


def plot_timeline(spans: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=1.25)
    sns.lineplot(
        spans,
        x="time",
        y="height",
        hue="work",
        units="span",
        estimator=None,
        linewidth=6,
        solid_capstyle="butt",
        ax=axes,
    )
    axes.set_yticks([0.15, 1.15], spans["schedule"].unique())
    axes.set(ylim=(1.7, -0.4), xlabel="Time, in K tiles", ylabel="")
    legend_above(figure)
    return figure


timeline_figure = draw(plot_timeline, spans)

# %% [markdown]
# ## The losses
# Which cases do we lose, and what do they have in common?

# %%
even = auto.query("k % 2 == 0")
even = even.assign(is_lost=even["verdict"] == "slower")
worst = even.query("is_lost").sort_values("speedup").groupby("dataset_id").head(12)
losses = even.groupby("dataset_id").agg(count=("is_lost", "sum"), cases=("is_lost", "size"))
losses["strided"] = losses.index.isin(worst.query("problem == 'gemm_bf16_strided'")["dataset_id"])
promoted = ["gemm_e4m3", "gemm_e4m3_rowwise", "gemm_e4m3_fp32_sums"]
losses["fp8"] = losses.index.isin(worst.query("problem in @promoted")["dataset_id"])
worst_losses = pd.DataFrame(
    {
        "dataset_id": worst["dataset_id"],
        "Problem": worst["problem"].str.removeprefix("gemm_"),
        "Shape": worst["shape"],
        "Ratio": worst["speedup"],
        "Bound by": worst["bound_by"],
    }
)
worst_losses

# %% [markdown]
# ## Other layouts, epilogues and types
# Each is beside cuBLASLt with the same layout and epilogue. A transposed A whose M is no multiple of 8 has rows
# that are misaligned for the library.

# %%
others = auto[~auto["problem"].isin([*LADDER_PROBLEMS, HELD_OUT, MODELS])]
is_misaligned = others["problem"].str.contains("_t[nt]$") & (others["m"] % 8 > 0)
misaligned = others[is_misaligned]
others = others[~is_misaligned].assign(GEMM=lambda rows: rows["problem"].str.removeprefix("gemm_"))
by_problem = others.groupby(["dataset_id", "GEMM"], sort=False)["speedup"]
other_table = by_problem.agg(Mean=tidy.mean, Worst="min")
means = by_problem.agg(geometric_mean).reset_index()
other_means = means.groupby("dataset_id")["speedup"].agg(
    count="size", under_one=lambda ratios: (ratios < 1).sum()
)
other_table

# %% [markdown]
# ## Language models' layers
# M is the count of tokens.

# %%
layers = auto.query("problem == @MODELS")
by_tokens = layers.groupby(["dataset_id", "m"])["speedup"].agg(geometric_mean)
by_tokens = by_tokens.groupby("dataset_id").agg(means=tidy.extent)


def plot_layers(layers: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.0)
    sns.scatterplot(layers, x="m", y="speedup", alpha=0.7, label="one layer", ax=axes)
    sns.lineplot(
        layers,
        x="m",
        y="speedup",
        estimator=geometric_mean,
        errorbar=None,
        color="black",
        label="geometric mean",
        ax=axes,
    )
    axes.axhline(1, color=GREY, linestyle="--", linewidth=0.6)
    axes.set(xscale="log", xlabel="Tokens", ylabel="Speed over cuBLASLt's")
    plain_log_ticks(axes.xaxis)
    legend_above(figure)
    return figure


layer_figures = draw_each(plot_layers, layers)

# %% [markdown]
# What does each technique gain? `gemm/without_...` is the same rule with that one turned off. It is timed only
# where that changes the launches.

# %%
without = cold[(cold["problem"] == MODELS) & cold["name"].str.startswith("without_")]
without = without.merge(
    layers[["dataset_id", "case", "seconds"]], on=["dataset_id", "case"], suffixes=("", "_with")
)
without["gain"] = without["seconds"] / without["seconds_with"]
without["Technique"] = without["name"].str.removeprefix("without_").str.replace("_", " ")
techniques = (
    without.sort_values("gain")
    .groupby(["dataset_id", "Technique"])
    .agg(
        Cases=("gain", "size"),
        Mean=("gain", tidy.mean),
        Most=("gain", "last"),
        At=("shape", "last"),
    )
)
techniques

# %% [markdown]
# ## FP8's long sums
# On inputs of one sign nothing cancels, so truncation shows in full. The first table is of the fast mode, and the
# second of the default.

# %%
THEIRS = {"least_baseline_error": "cuBLASLt, least", "most_baseline_error": "cuBLASLt, most"}
fast = tidy.observed(results, "fp8_error", "dataset", "m", "k", "error", "over_baseline", *THEIRS)
is_largest = fast["m"] == fast.groupby("dataset_id")["m"].transform("max")
same_sign = fast[is_largest & (fast["dataset"] == "same_sign")]
longest = tidy.highest(same_sign, "k")[["m", "k", "error", *THEIRS]]
fast_tests = fast.groupby("dataset_id")["over_baseline"].agg(count="size", over_baseline="max")
fp8_table = same_sign[["dataset_id", "k", "error", *THEIRS]]
fp8_table = fp8_table.rename(columns={"k": "K", "error": "Ours", **THEIRS})
fp8_table

# %%
default = tidy.observed(results, "fp8_promoted_error", "error", "most_baseline_error")
default_tests = default.groupby("dataset_id").agg(
    count=("error", "size"), ours=("error", "max"), theirs=("most_baseline_error", "max")
)
default_tests

# %% [markdown]
# ## CUDA Tile C++
# The compiler gets a naive kernel, each kind of guidance alone, all of it, and larger tiles. The opcodes that
# the text names are held by `tests/test_gemm.py`.

# %%
tiles = fp16[fp16["name"].str.startswith("tile_")]
tiles = tiles.assign(Kernel=tiles["name"].str.removeprefix("tile_"))
tile_table = tiles.pivot_table("tops", ["dataset_id", "Kernel"], "shape", sort=False)
hints = tiles.query("case == @LADDER_CASE").set_index("dataset_id")
naive = hints.query("Kernel == 'naive'")["tops"]
alone = hints[hints["Kernel"].str.startswith("only_")]
tile_gains = pd.DataFrame(
    {
        "aligned": alone.query("Kernel == 'only_assume'")["tops"] / naive,
        "other_hints": alone.query("Kernel != 'only_assume'").groupby("dataset_id")["tops"].max()
        / naive,
        "best": hints.groupby("dataset_id")["speedup"].max(),
    }
)
tile_gains

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "gemm", families=["gemm"])
export.set_aside(odd, "the library's slowness on odd dimensions would flatter us")
export.set_aside(misaligned, "the library's slowness on misaligned rows would flatter us")

export.values("tuned", tidy.speedups(tuned), rests_on=tuned)
export.values("held_out", tidy.speedups(held_out), rests_on=held_out)
export.values("odd", tidy.speedups(odd), rests_on=odd)
export.values("sustained", tidy.speedups(sustained), ratios=".3f", rests_on=sustained)
export.values("largest", largest, tops=".0f", sustained_tops=".0f", rests_on=NO_RIVAL)
export.records("overlap", overlap, k="d", gain=".0%", predicted=".0%", rests_on=NO_RIVAL)
export.values("portable", portable, tops=".0f", of_roof=".0%", rests_on=NO_RIVAL)
export.values("losses", losses)
export.values("others", other_means)
export.values("lowest_other", tidy.lowest(means, "speedup"))
export.values("highest_other", tidy.highest(means, "speedup"))
export.values("layers", tidy.speedups(layers), rests_on=layers)
export.values("by_tokens", by_tokens, rests_on=layers)
export.values(
    "worst_layer",
    tidy.lowest(layers, "speedup")[["speedup", "shape"]],
    speedup=".3f",
    rests_on=layers,
)
export.values("longest_sum", longest, m=".0f", k=",.0f", **dict.fromkeys(["error", *THEIRS], ".1%"))
export.values("fast_tests", fast_tests)
export.values("default_tests", default_tests, ours=".2%", theirs=".2%")
export.values("tile", tile_gains, aligned=".0f", other_hints=".1f")

export.figure("rounds", rounds_figure, rests_on=tuned)
export.figure("ladder", ladder_figures, rests_on=ladder)
export.figure("timeline", timeline_figure, rests_on=NO_RIVAL)
export.figure("layer_speeds", layer_figures, rests_on=layers)
export.table("shapes", shapes, dict.fromkeys(LADDER_PROBLEMS.values(), ".0f"))
export.table("worst_losses", worst_losses, ".3f")
export.table("other_problems", other_table)
export.table("techniques", techniques, rests_on=NO_RIVAL)
export.table(
    "fp8_errors", fp8_table, {"K": ".0f"} | dict.fromkeys(["Ours", *THEIRS.values()], ".1%")
)
export.table("tile_rates", tile_table, ".0f", rests_on=NO_RIVAL)
export.save()
