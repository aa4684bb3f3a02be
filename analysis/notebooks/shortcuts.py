# %% [markdown]
# # How far does a shortcut move a result?
# Each shortcut is a figure that we could have quoted from the same runs, beside the one that we do quote.
# `analysis/paper/sections/shortcuts.md` is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw, draw_each, legend_above
from rooftile.analysis.figures.style import GREY, PAGE_INCHES, PALETTE, panels
from rooftile.analysis.statistics import geometric_mean
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results

results = Results(results_folder)

# %% [markdown]
# ## The honest figure
# The yardstick is our own gain over cuBLASLt. The control is cuBLASLt against itself, under our protocol.

# %%
gemm = tidy.with_sizes(tidy.timings(results, "gemm"), "k")
auto = gemm.query("kernel == 'gemm/auto' and speedup > 0")
tuned = auto.query("problem == 'gemm_f16_f32'")
held_out = auto.query("problem == 'gemm_held_out' and k % 2 == 0")


def mean_of(rows: pd.DataFrame, column: str) -> pd.Series:
    return rows.groupby("dataset_id")[column].agg(geometric_mean)


mean = mean_of(tuned, "speedup")
yardstick = pd.DataFrame(
    {"gain": mean - 1, "control": tuned.groupby("dataset_id")["noise_floor"].max()}
)
yardstick

# %% [markdown]
# ## What a shortcut adds
# One timing of each shape is one draw from these raw rounds, and the luckiest is in their right tail.

# %%
rounds = tidy.rounds(results, tuned)
rounds["luck"] = 100 * (rounds["ratio"] / rounds["speedup"] - 1)


def plot_luck(rounds: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=1.9, width=PAGE_INCHES)
    sns.histplot(rounds, x="luck", hue="card", element="step", bins=40, ax=axes)
    axes.set(xlabel="One round's ratio over its shape's median, in percent", ylabel="Rounds")
    legend_above(figure)
    return figure


luck_figure = draw(plot_luck, rounds)

# %% [markdown]
# Two shortcuts raise a *rate*. Both draw less power than real work, so the clock stays higher. Three raise a
# *ratio*, by what is chosen for quoting.

# %%
loops = tidy.observed(
    results, "instructions", "dtype", "accumulator", "sparse", "tops", "tops_on_zeros"
)
fastest_loop = tidy.highest(
    loops.query("dtype == 'f16' and accumulator == 'f32' and `sparse` == False"), "tops"
)
sustained = tidy.timings(results, "gemm", regime="sustained")
both = tuned.merge(
    sustained, on=["dataset_id", "problem", "kernel", "case"], suffixes=("", "_sustained")
)
luckiest = rounds.groupby(["dataset_id", "case"], as_index=False)["ratio"].max()
factors = pd.DataFrame(
    {
        "Zeros as inputs": fastest_loop["tops_on_zeros"] / fastest_loop["tops"],
        "Rested, not sustained": mean_of(both, "tops") / mean_of(both, "tops_sustained"),
        "Only the tuned shapes": mean / mean_of(held_out, "speedup"),
        "Only the best shape": tuned.groupby("dataset_id")["speedup"].max() / mean,
        "The luckiest single timing": mean_of(luckiest, "ratio") / mean,
    }
)
moves = factors.reindex(mean.index).astype(float) - 1
moves

# %%
references = yardstick.set_axis(["Our gain over cuBLASLt", "cuBLASLt against itself"], axis=1)
bars = moves.join(references).reset_index().melt("dataset_id", var_name="bar").dropna()


def plot_moves(bars: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=1.75)
    colours = dict.fromkeys(moves, PALETTE[1]) | dict(
        zip(references, [PALETTE[0], GREY], strict=True)
    )
    sns.barplot(
        bars.assign(percent=100 * bars["value"]),
        x="percent",
        y="bar",
        hue="bar",
        palette=colours,
        ax=axes,
    )
    for place, value in enumerate(bars["value"]):
        axes.text(max(0, 100 * value), place, f" {value:+.1%}", va="center", fontsize=6.5)
    axes.margins(x=0.3)
    axes.set(xlabel="Change in the quoted figure, in percent", ylabel="")
    return figure


move_figures = draw_each(plot_moves, bars)

# %%
outcome = pd.DataFrame(
    {
        "count": moves.count(axis=1),
        "least": moves.min(axis=1),
        "most": moves.max(axis=1),
        "as_large": moves.ge(yardstick["gain"].abs(), axis=0).sum(axis=1),
        "gap": yardstick["gain"].abs(),
        "is_gain": yardstick["gain"] > 0,
        "control": yardstick["control"],
    }
)
outcome

# %% [markdown]
# A weak baseline is the largest shortcut of all.

# %%
library = gemm.query("kernel == 'gemm/cublaslt'")
library["is_not_first"] = library["variant"] != "heuristic 1"
heuristics = library.groupby("dataset_id")["is_not_first"].agg(not_first="sum", cases="size")
odd = auto.query("problem == 'gemm_held_out' and k % 2 == 1")
heuristics

# %% [markdown]
# ## Shortcuts that must be taken to be measured
# Each row of `shortcuts` is held beside the protocol's own for the same case and regime, and we show the case that
# moved most.

# %%
TAKEN = {
    "none": "None (the protocol)",
    "zeros": "Zeros as inputs",
    "small_integers": "Small integers",
    "warm_l2": "A warm L2",
    "host_clock": "The host's clock",
    "first_heuristic": "The first heuristic",
    "in_turn": "One after the other",
    "short_warm_up": "A short warm-up",
}
TIMES = ["seconds", "baseline_seconds", "again_seconds"]
trials = tidy.observed(results, "shortcuts", "shortcut", "case", "regime", *TIMES)
trials["ratio"] = trials["baseline_seconds"] / trials["seconds"]
trials = trials.merge(
    trials.query("shortcut == 'none'"), on=["dataset_id", "case", "regime"], suffixes=("", "_none")
)
trials["Shortcut"] = trials["shortcut"].map(TAKEN)
trials["Our rate"] = trials["seconds_none"] / trials["seconds"] - 1
trials["Our ratio"] = trials["ratio"] / trials["ratio_none"] - 1
trials["Self"] = trials["again_seconds"] / trials["baseline_seconds"] - 1
by_shortcut = trials.groupby(["dataset_id", "Shortcut"], sort=False)[
    ["Our rate", "Our ratio", "Self"]
]
taken = by_shortcut.agg(lambda moves: max(moves, key=abs))
taken

# %%
sizes = taken.astype(float).abs().reset_index()
largest = sizes.groupby("dataset_id").agg(count=("Shortcut", lambda names: len(names) - 1))
for column, name in {"Our rate": "rate", "Our ratio": "ratio", "Self": "itself"}.items():
    its_largest = tidy.highest(sizes, column)
    largest[name] = its_largest[column]
    largest[f"{name}_from"] = its_largest["Shortcut"].map(
        lambda words: words[0].lower() + words[1:]
    )
sizes = sizes.set_index("dataset_id")
largest["protocol"] = sizes.loc[sizes["Shortcut"] == TAKEN["none"], "Self"]
largest["drift"] = sizes.loc[sizes["Shortcut"] == TAKEN["first_heuristic"], "Our rate"]
largest

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "shortcuts", families=["*"], rests_on=tuned)
export.values("outcome", outcome, least=".0%", most=".0%", gap=".1%", control=".1%")
export.values("heuristics", heuristics, rests_on=NO_RIVAL)
export.values("odd", mean_of(odd, "speedup").to_frame(), speedup=".1f", rests_on=odd)
export.values("taken", largest, rate=".0%", ratio=".1%", itself=".1%", protocol=".1%", drift=".1%")
export.figure("luck", luck_figure)
export.figure("moves", move_figures)
export.table("largest_moves", taken, "+.1%")
export.save()
