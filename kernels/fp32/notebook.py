# %% [markdown]
# # FP32 on tensor cores
# A GEMM that splits each FP32 number into three BF16 pieces, beside cuBLASLt in true FP32 and in TF32.
# `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.accuracy import FP32_ULP
from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.style import panels, plain_log_ticks
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import duration

results = Results(results_folder)
LEAST_LARGE_SIDE = 2048
CUBE = 4096
# Each one's column in the table of errors, and its problem and role among the timings.
CONTESTANTS = pd.DataFrame(
    [
        ("Ours", "error", "gemm_f32", "ours"),
        ("cuBLASLt, FP32", "least_baseline_error", "gemm_f32", "baseline"),
        ("cuBLASLt, TF32", "tf32_error", "gemm_tf32", "baseline"),
    ],
    columns=["contestant", "column", "problem", "role"],
)

# %% [markdown]
# ## Speed
# Small GEMMs are bound by their launch or by memory, so they have a mean of their own.

# %%
timings = tidy.with_sizes(tidy.timings(results, "fp32", "gemm"), "m", "n", "k")
ours = timings.query("family == 'fp32' and role == 'ours' and speedup > 0")
plain = ours.query("problem == 'gemm_f32'")
is_large = plain[["m", "n", "k"]].min(axis=1) >= LEAST_LARGE_SIDE
large = tidy.speedups(plain[is_large])
smaller = tidy.speedups(plain[~is_large])
large

# %% [markdown]
# ## Error
# A plain call of cuBLASLt gets its first choice. The figure shows its most accurate one, whichever is the fastest.

# %%
COLUMNS = list(CONTESTANTS["column"])
NUMBERS = ["m", "k", "over_baseline", "over_first_baseline", *COLUMNS]
measured = tidy.observed(results, "fp32_error", "dataset", *NUMBERS)
measured = measured.astype(dict.fromkeys(NUMBERS, float))
relative = measured.groupby("dataset_id").agg(
    least=("over_first_baseline", "min"),
    most=("over_first_baseline", "max"),
    over_best=("over_baseline", "max"),
)
relative

# %% [markdown]
# The timed TF32 GEMM is given inputs that are already rounded. So its time comes from there, and its error
# from the FP32 inputs that the other two get.

# %%
errors = measured.query("dataset == 'random'").melt(
    ["dataset_id", "m", "k"], COLUMNS, "column", "relative_error"
)
on_the_cube = timings.query("m == @CUBE and n == @CUBE and k == @CUBE")
rates = on_the_cube.groupby(["dataset_id", "problem", "role"], as_index=False)["tops"].max()
errors = errors.merge(CONTESTANTS).merge(rates, how="left")
errors["relative_error"] /= FP32_ULP


def plot_errors(errors: pd.DataFrame) -> Figure:
    figure, (by_speed, by_depth) = panels(2, height=2.1)
    looks = {"y": "relative_error", "hue": "contestant", "style": "contestant"}
    sns.scatterplot(errors.query("m == @CUBE"), x="tops", ax=by_speed, **looks)
    by_speed.set(yscale="log", xlabel=f"TFLOP/s at {CUBE}³", ylabel="Relative RMS error / 2⁻²³")
    by_speed.set_xlim(0, 1.1 * by_speed.get_xlim()[1])
    wide = errors.query("m == @LEAST_LARGE_SIDE")
    sns.lineplot(wide, x="k", markers=True, dashes=False, ax=by_depth, **looks)
    by_depth.set(xscale="log", yscale="log", xlabel="K", ylabel="")
    by_depth.sharey(by_speed)
    by_speed.autoscale(axis="y")
    for axis in (by_speed.yaxis, by_depth.xaxis):
        plain_log_ticks(axis)
    legend_above(figure)
    return figure


error_figures = draw_each(plot_errors, errors)

# %%
cases = pd.DataFrame(
    {
        "dataset_id": ours["dataset_id"],
        "Problem": ours["problem"].str.removeprefix("gemm_"),
        "Case": ours["case"],
        "Time": ours["seconds"],
        "TFLOP/s": ours["tops"],
        "Over cuBLASLt": tidy.intervals(ours, "speedup"),
    }
)
cases

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "fp32", families=("fp32",), rests_on=ours)
export.values("large", large)
export.values("smaller", smaller)
export.values("error", relative, least=".2f", most=".2f", over_best=".2f", rests_on=NO_RIVAL)
export.figure("errors", error_figures)
export.table("cases", cases, {"Time": duration, "TFLOP/s": ",.0f"})
export.save()
