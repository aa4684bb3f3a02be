# %% [markdown]
# # Scan and reduction
# Do tensor cores still help a scan? `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw, draw_each, legend_above
from rooftile.analysis.figures.style import GREY, PAGE_INCHES, PALETTE, panels, plain_log_ticks
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import byte_size

results = Results(results_folder)
# A gain under this share of the copy's bandwidth is not worth a different kernel.
WORTHWHILE = 0.02
METHODS = {
    "auto": "auto (shuffle)",
    "mma": "mma.sync",
    "wmma": "published WMMA",
    "cub": "CUB",
    "cupy": "CuPy",
    "copy": "a plain copy",
}

# %% [markdown]
# ## The data
# A kernel's name starts with its method. Short arrays would show only the launch, so we take the largest, and each
# method's fastest variant at each length.

# %%
cold = tidy.with_sizes(tidy.timings(results, "scan"), "segments", "length")
cold["method"] = cold["name"].str.replace("_.*", "", regex=True)
cold["Method"] = cold["method"].map(METHODS)
cold["elements"] = cold["segments"] * cold["length"]
most = cold.groupby(["dataset_id", "problem"])["elements"].transform("max")
best = cold[cold["elements"] > most / 2].sort_values(["length", "seconds"])
best = best.drop_duplicates(["dataset_id", "problem", "method", "length"])
fp16 = best.query("problem == 'scan_f16'")
shares = fp16.pivot_table("of_limit", ["dataset_id", "length"], "method")
shares = shares.reindex(columns=["auto", "shuffle", "mma", "wmma", "cub"])
shares

# %% [markdown]
# On the left is the speed of each method, as a share of a plain copy's.
# On the right is what its accumulator does to a long sum.

# %%
errors = tidy.observed(results, "scan_error", "method", "length", "error")
errors["Method"] = errors["method"].map(METHODS)


def length_label(length: float) -> str:
    """As 4Ki for 4096."""
    return (
        byte_size(length).removesuffix("B").replace(" ", "") if length > 1000 else f"{length:.0f}"
    )


def plot_methods(rows: pd.DataFrame) -> Figure:
    its_errors = errors[errors["dataset_id"].isin(rows["dataset_id"])]
    figure, grid = panels(2 if len(its_errors) else 1, height=1.9, width=PAGE_INCHES)
    colours = dict(zip(METHODS.values(), PALETTE, strict=False))
    order = [name for name in colours if name in set(rows["Method"])]
    shared = {"x": "length", "hue": "Method", "palette": colours, "formatter": length_label}
    sns.barplot(
        rows, y="of_limit", hue_order=order, errorbar=None, linewidth=0.2, ax=grid[0], **shared
    )
    grid[0].axhline(1, color=GREY, linestyle="--", linewidth=0.6)
    grid[0].set(xlabel="Segment length", ylabel="Share of a copy's speed")
    for axes in grid[1:]:
        sns.stripplot(
            its_errors, y="error", dodge=True, jitter=False, size=4, legend=False, ax=axes, **shared
        )
        axes.set(yscale="log", xlabel="Segment length", ylabel="Relative error")
        plain_log_ticks(axes.yaxis)
    legend_above(figure, columns=5)
    return figure


method_figures = draw_each(
    plot_methods, fp16.query("method != 'copy'").dropna(subset=["Method", "of_limit"])
)

# %% [markdown]
# At length 256 the best three are close. Do their raw samples overlap?


# %%
def plot_samples(samples: pd.DataFrame) -> Figure:
    groups = samples.groupby("card")
    figure, grid = panels(groups.ngroups, height=1.7, width=PAGE_INCHES)
    for axes, (card, its) in zip(grid, groups, strict=True):
        sns.stripplot(
            its.sort_values("method"), x="microseconds", y="Method", jitter=0.3, size=2, ax=axes
        )
        axes.set(title=card, xlabel="Microseconds", ylabel="")
    return figure


close = fp16.query("length == 256 and method in ('auto', 'mma', 'wmma', 'copy')")
samples_figure = draw(plot_samples, tidy.samples(results, close))

# %% [markdown]
# ## The answer
# By how much of a copy's bandwidth does the best tensor-core form beat warp shuffles?

# %%
lengths = shares.dropna(subset=["auto", "mma"]).reset_index()
lengths["gain"] = lengths["mma"] - lengths[["auto", "shuffle"]].max(axis=1)
lengths["helped"] = lengths["length"].map("{:,}".format).where(lengths["gain"] > WORTHWHILE)
answer = lengths.groupby("dataset_id").agg(
    helped=("helped", tidy.distinct),
    gains=("gain", tidy.extent),
    shares=("auto", tidy.extent),
)
answer["worthwhile"] = WORTHWHILE
answer["slowest_length"] = tidy.lowest(lengths, "auto")["length"]
answer

# %% [markdown]
# CUB's segmented scan gives a block to each segment, so a gain over it says little. Its scan by key and its warp scan,
# which are `cub_short`, are the rivals on short ones.

# %%
seconds = fp16.pivot_table("seconds", ["dataset_id", "length"], "method").reindex(
    columns=["auto", "cub"]
)
over_cub = (seconds["cub"] / seconds["auto"]).dropna().groupby("dataset_id")
over_cub = over_cub.agg(ratios=tidy.extent, median="median")
over_cub["is_fair"] = over_cub.index.isin(cold.query("name == 'cub_short'")["dataset_id"])
over_cub

# %% [markdown]
# The published form has two parameters. Was it given its best?

# %%
published = cold.query("method == 'wmma'")
published = published[
    published["segments"] == published.groupby("dataset_id")["segments"].transform("max")
]
sizes = published["name"].str.extract(r"(\d)x(\d)")
published["Segments per warp"] = sizes[0]
published["warps"] = (sizes[1] + " warps").replace("1 warps", "1 warp")
settings = published.pivot_table("of_limit", ["dataset_id", "Segments per warp"], "warps")
settings

# %%
HEADERS = {"problem": "Problem", "length": "Length", "gbps": "GB/s", "of_limit": "Of the limit"}
auto = best.query("method == 'auto'").sort_values(["problem", "length"])
auto = auto[["dataset_id", *HEADERS]].rename(columns=HEADERS)

# %% [markdown]
# ## Two side questions
# Does the order change when DRAM is out of the way, and what does an infinity spoil?

# %%
cached = tidy.observed(results, "scan_in_l2", "method", "elements", "seconds")
cached["rate"] = cached["elements"].astype(float) / cached["seconds"].astype(float) / 1e9
in_l2 = cached.pivot_table("rate", "dataset_id", "method").reindex(columns=["auto", "mma", "wmma"])
in_l2["microseconds"] = (cached["seconds"] * 1e6).groupby(cached["dataset_id"]).agg(tidy.extent)
in_l2

# %%
infinity = tidy.observed(results, "scan_infinity", "method", "earlier", "other_segments")
infinity["method"] = infinity["method"].map(METHODS)
spoiled = infinity.groupby(["dataset_id", "method"], sort=False)[
    ["earlier", "other_segments"]
].max()
spoiled

# %% [markdown]
# ## A state that is a matrix
# The gated delta rule counts the operations of its plain recurrence. Could the FP32 units do them as fast?

# %%
roofs = tidy.table(results, "roofs")
fp32 = roofs.query("unit == 'scalar' and dtype == 'f32' and source == 'datasheet'")
delta = tidy.timings(results, "delta").query("problem == 'gated_delta_bf16' and role == 'ours'")
delta = delta.merge(fp32[["dataset_id", "per_second"]].drop_duplicates(), on="dataset_id")
delta["over_fp32"] = delta["ops"] / delta["seconds"] / delta["per_second"]
delta["intensity"] = delta["ops"] / delta["bytes"]
matrix = delta.groupby("dataset_id").agg(
    intensity=("intensity", tidy.extent),
    over_fp32=("over_fp32", tidy.extent),
    is_beyond_fp32=("over_fp32", lambda ratios: ratios.min() > 1),
)
matrix

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "scan", families=["scan"], rests_on=NO_RIVAL)
export.values("answer", answer, gains="+.1%", worthwhile=".0%")
export.values("over_cub", over_cub, rests_on=fp16)
export.values("in_l2", in_l2, **dict.fromkeys(in_l2, ",.0f"))
export.values("matrix", matrix, intensity=".0f", over_fp32=".1f")
export.records("spoiled", spoiled, earlier=".0f", other_segments=".0f")
export.figure("methods", method_figures, rests_on=fp16)
export.figure("samples", samples_figure)
export.table("published", settings)
export.table("lengths", auto, {"GB/s": ",.0f", "Of the limit": ".3f"})
export.save()
