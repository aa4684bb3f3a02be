# %% [markdown]
# # How far does a shortcut move a result?
# A shortcut may move our GEMM's rate, its ratio to cuBLASLt, or both. Only the ratio can make or hide a win.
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
from rooftile.analysis.wording import duration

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
# ## Shortcuts in what is quoted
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
# Each of these is a figure that we could have quoted from the same runs, over the one that we do quote.

# %%
luckiest = rounds.groupby(["dataset_id", "case"], as_index=False)["ratio"].max()
choices = pd.DataFrame(
    {
        "Only the tuned shapes": mean / mean_of(held_out, "speedup"),
        "Only the best shape": tuned.groupby("dataset_id")["speedup"].max() / mean,
        "The luckiest round": mean_of(luckiest, "ratio") / mean,
    }
)
choices = choices.reindex(mean.index).astype(float) - 1
choices = choices.reset_index().melt("dataset_id", var_name="Shortcut", value_name="ratio")
choices

# %% [markdown]
# ## Shortcuts in the timing
# Each row of `shortcuts` is held beside the protocol's own for the same case and regime.

# %%
ZEROS = "Zeros as inputs"
HOST = "The host's clock"
HEURISTIC = "The first heuristic"
TAKEN = {
    "none": "None",
    "zeros": ZEROS,
    "small_integers": "Small integers",
    "warm_l2": "A warm L2",
    "short_warm_up": "A short warm-up",
    "in_turn": "One after the other",
    "first_heuristic": HEURISTIC,
    "host_clock": HOST,
}
TIMES = ["seconds", "baseline_seconds", "again_seconds"]
trials = tidy.observed(results, "shortcuts", "shortcut", "case", "regime", *TIMES)
trials["speedup"] = trials["baseline_seconds"] / trials["seconds"]
trials = trials.merge(
    trials.query("shortcut == 'none'"), on=["dataset_id", "case", "regime"], suffixes=("", "_none")
)
trials = trials.sort_values(
    "shortcut", key=lambda names: names.map(list(TAKEN).index), kind="stable"
)
trials["Shortcut"] = trials["shortcut"].map(TAKEN)
trials["rate"] = trials["seconds_none"] / trials["seconds"] - 1
trials["ratio"] = trials["speedup"] / trials["speedup_none"] - 1
trials["itself"] = trials["again_seconds"] / trials["baseline_seconds"] - 1

# %% [markdown]
# Our own cold regime is a shortcut too, for a reader who wants the rate of a long job.

# %%
COLD = "Cold, not sustained"
sustained = tidy.timings(results, "gemm", regime="sustained")
KEYS = ["dataset_id", "problem", "kernel", "case"]
rested = tuned[[*KEYS, "tops", "speedup"]].merge(
    sustained[[*KEYS, "tops", "speedup"]], on=KEYS, suffixes=("", "_sustained")
)
rested["Shortcut"] = COLD
rested["rate"] = rested["tops"] / rested["tops_sustained"] - 1
rested["ratio"] = rested["speedup"] / rested["speedup_sustained"] - 1

# %% [markdown]
# ## Every shortcut, case by case

# %%
moves = pd.concat([rested, trials.query("shortcut != 'none'"), choices], ignore_index=True)
moves = moves[["dataset_id", "Shortcut", "rate", "ratio", "itself", "seconds_none"]]
moves = moves.astype({"rate": float, "ratio": float, "itself": float}).dropna(subset="ratio")
moves["gain"] = moves["dataset_id"].map(yardstick["gain"].abs())


def plot_moves(moves: pd.DataFrame) -> Figure:
    figure, (rate_axes, ratio_axes) = panels(2, height=2.0)
    ratio_axes.sharey(rate_axes)
    for axes, column in ((rate_axes, "rate"), (ratio_axes, "ratio")):
        sns.stripplot(
            moves.assign(percent=100 * moves[column]),
            x="percent",
            y="Shortcut",
            order=list(moves["Shortcut"].unique()),
            jitter=False,
            size=3.5,
            color=PALETTE[1],
            ax=axes,
        )
        axes.axvline(0, color=GREY, linewidth=0.6)
        axes.grid(axis="y")
    gain = 100 * moves["gain"].max()
    ratio_axes.axvspan(-gain, gain, color=PALETTE[0], alpha=0.15, linewidth=0)
    rate_axes.set(xlabel="Change in our rate, in percent", ylabel="")
    ratio_axes.set(xlabel="Change in our ratio to cuBLASLt, in percent", ylabel="")
    ratio_axes.tick_params(labelleft=False)
    return figure


move_figures = draw_each(plot_moves, moves)


# %%
def largest(changes: pd.Series) -> float:
    """With its sign."""
    return max(changes.dropna(), key=abs, default=float("nan"))


by_shortcut = moves.groupby(["dataset_id", "Shortcut"], sort=False, as_index=False).agg(
    cases=("ratio", "size"),
    rate=("rate", largest),
    typical=("ratio", "median"),
    ratio=("ratio", largest),
    itself=("itself", largest),
    gain=("gain", "first"),
)
by_shortcut

# %% [markdown]
# Which could make or hide our gain? One case proves little, so the median case must move by as much.

# %%
is_as_large = by_shortcut["typical"].abs() >= by_shortcut["gain"]
by_shortcut["as_large"] = by_shortcut["Shortcut"].where(is_as_large).astype(object)
by_shortcut["is_half"] = ~is_as_large & (2 * by_shortcut["typical"].abs() >= by_shortcut["gain"])
outcome = by_shortcut.groupby("dataset_id").agg(
    count=("Shortcut", "size"),
    as_large=("as_large", "count"),
    half_as_large=("is_half", "sum"),
    names=("as_large", lambda names: [name[0].lower() + name[1:] for name in names.dropna()]),
)
outcome = outcome.join(yardstick, how="inner")
outcome["gap"] = outcome["gain"].abs()
outcome["is_gain"] = outcome["gain"] > 0
outcome

# %%
worst_host = tidy.highest(moves.query("Shortcut == @HOST"), "ratio")["seconds_none"]
HEADERS = {
    "cases": "Cases",
    "rate": "Rate, most",
    "typical": "Ratio, median",
    "ratio": "Ratio, most",
    "itself": "Self, most",
}
move_table = by_shortcut[["dataset_id", "Shortcut", *HEADERS]].rename(columns=HEADERS)

# %% [markdown]
# A weak baseline is the largest shortcut of all.

# %%
library = gemm.query("kernel == 'gemm/cublaslt'")
library["is_not_first"] = library["variant"] != "heuristic 1"
heuristics = library.groupby("dataset_id")["is_not_first"].agg(not_first="sum", cases="size")
odd = auto.query("problem == 'gemm_held_out' and k % 2 == 1")
heuristics

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "shortcuts", families=["*"], rests_on=tuned)
export.values("outcome", outcome, gap=".1%", control=".1%")
export.values("heuristics", heuristics, rests_on=NO_RIVAL)
export.values("odd", mean_of(odd, "speedup").to_frame(), speedup=".1f", rests_on=odd)
for name, shortcut in {"cold": COLD, "zeros": ZEROS, "host": HOST, "heuristic": HEURISTIC}.items():
    its_row = by_shortcut[by_shortcut["Shortcut"] == shortcut]
    sizes = its_row.set_index("dataset_id")[["cases", "rate", "typical", "ratio"]].abs()
    export.values(name, sizes, rate=".0%", typical=".1%", ratio=".1%")
export.values("worst_host", worst_host.to_frame("call"), call=duration)
export.figure("luck", luck_figure)
export.figure("moves", move_figures)
export.table("largest_moves", move_table, dict.fromkeys(list(HEADERS.values())[1:], "+.1%"))
export.save()
