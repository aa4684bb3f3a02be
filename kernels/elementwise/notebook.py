# %% [markdown]
# # Elementwise kernels
# Generated kernels against a plain copy and CuPy. `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw, draw_each, legend_above
from rooftile.analysis.figures.style import PAGE_INCHES, byte_ticks, panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import byte_size, type_name
from rooftile.formats import storage

results = Results(results_folder)
FORMS = {"plain": "Plain", "vector": "Vector", "auto": "Auto", "cupy": "CuPy", "copy": "Copy"}

# %% [markdown]
# ## The data
# A problem's name is its operation and its type.

# %%
cold = tidy.with_sizes(tidy.timings(results, "elementwise"), "n")
parts = cold["problem"].str.extract(r"(?P<operation>.*)_(?P<type>.*)")
cold["Operation"] = parts["operation"].str.replace("_", " ")
cold["Type"] = parts["type"].map(type_name)
cold["array_bytes"] = cold["n"] * parts["type"].map(lambda name: storage(name).itemsize).astype(int)
cold["form"] = cold["name"].replace(FORMS)
largest = cold[cold["array_bytes"] == cold.groupby("dataset_id")["array_bytes"].transform("max")]
rates = largest.pivot_table("gbps", ["dataset_id", "Operation", "Type"], "form", sort=False)
rates

# %% [markdown]
# Small arrays show the cost of a launch, and large ones the memory's bandwidth.


# %%
def plot_sizes(rows: pd.DataFrame) -> Figure:
    rows = rows[(rows["Type"] == rows["Type"].iloc[0]) & (rows["form"] != "Vector")]
    groups = rows.groupby("Operation", sort=False)
    figure, grid = panels(groups.ngroups, height=1.9, columns=3, width=PAGE_INCHES)
    order = list(rows["form"].unique())
    for axes, (operation, its) in zip(grid, groups, strict=True):
        sns.lineplot(
            its,
            x="array_bytes",
            y="gbps",
            hue="form",
            style="form",
            hue_order=order,
            style_order=order,
            markers=True,
            errorbar=None,
            ax=axes,
        )
        axes.set(
            title=f"{operation}, {its['Type'].iloc[0]}", xlabel="Size of each array", ylabel="GB/s"
        )
        axes.set_ylim(0, 1.05 * rows["gbps"].max())
        byte_ticks(axes)
        axes.set_xticks(sorted(set(its["array_bytes"]))[::-2])
    legend_above(figure)
    return figure


size_figures = draw_each(plot_sizes, cold)

# %% [markdown]
# How far do single samples stray from their median? The small arrays are the noisy ones.


# %%
def plot_samples(samples: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.2, width=PAGE_INCHES)
    samples = samples.sort_values("array_bytes")
    samples["size"] = samples["array_bytes"].map(byte_size)
    sns.boxenplot(samples, x="size", y="deviation", hue="card", flier_kws={"s": 4}, ax=axes)
    axes.set(xlabel="Size of each array", ylabel="Time over its median, in percent")
    legend_above(figure)
    return figure


samples_figure = draw(plot_samples, tidy.samples(results, cold.query("name == 'auto'")))

# %% [markdown]
# On the largest arrays, does `auto` keep up with a copy?

# %%
auto = largest.query("name == 'auto' and of_limit > 0")
auto["short"] = auto["problem"].where(auto["of_limit"] < 0.95)
shares = auto.groupby("dataset_id").agg(
    size=("array_bytes", "max"), of_copy=("of_limit", tidy.extent), short=("short", tidy.distinct)
)
probes = tidy.observed(results, "probes").query("family == 'elementwise' and role == 'ours'")
passed = probes.groupby("dataset_id").agg(pairs=("problem", "nunique"))
shares

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "elementwise", families=["elementwise"], rests_on=NO_RIVAL)
export.values("passed", passed)
export.values("largest", shares, size=byte_size)
export.figure("sizes", size_figures)
export.figure("samples", samples_figure)
export.table("rates", rates, ",.0f")
export.save()
