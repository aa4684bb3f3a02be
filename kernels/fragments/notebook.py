# %% [markdown]
# # Layouts
# Which lane holds which element? `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import Export
from rooftile.analysis.figures.drawing import draw_each
from rooftile.analysis.figures.style import panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results

results = Results(results_folder)

# %% [markdown]
# ## The data
# A row is one element that a probe found in a lane. It is misplaced if the manual puts it elsewhere.

# %%
COLUMNS = ("probe", "operand", "lane", "element", "row", "col", "expected_row", "expected_col")
observed = tidy.table(results, "fragments", *COLUMNS).dropna(subset="lane")
places = {axis: pd.to_numeric(observed[axis], errors="coerce") for axis in ("row", "col")}
cells = observed.assign(**places).dropna(subset=["row", "col"])
moved = (cells["row"] != cells["expected_row"]) | (cells["col"] != cells["expected_col"])
cells["misplaced"] = moved & cells["expected_row"].notna()
cells.groupby(["card", "probe", "operand"], sort=False)["misplaced"].agg(["size", "sum"])

# %% [markdown]
# Here is the first probe's map. Change `first` to see another, or use the report's look-up.


# %%
def plot_lanes(cells: pd.DataFrame) -> Figure:
    first = cells.iloc[0]
    its = cells[(cells["probe"] == first["probe"]) & (cells["operand"] == first["operand"])]
    lanes = its.astype({"row": int, "col": int, "lane": int}).pivot_table("lane", "row", "col")
    figure, (axes,) = panels(1, height=2.2)
    sns.heatmap(
        lanes, annot=True, fmt=".0f", annot_kws={"size": 5}, cmap="crest", cbar=False, ax=axes
    )
    axes.set(title=f"{first['probe']}, {first['operand']}", xlabel="Column", ylabel="Row")
    return figure


lane_figures = draw_each(plot_lanes, cells)

# %% [markdown]
# How many probes agreed with the manuals?

# %%
probes = tidy.table(results, "experiments").query(
    "family == 'fragments' and status != 'unsupported'"
)
probes["passed"] = probes["status"] == "ok"
probes["failed"] = probes["kernel"].where(~probes["passed"])
outcome = probes.groupby("dataset_id").agg(
    count=("passed", "size"), passed=("passed", "sum"), failed=("failed", tidy.distinct)
)
placed = observed.groupby("dataset_id").agg(elements=("lane", "size"))
outcome

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "fragments", families=["fragments"])
export.values("probes", outcome)
export.values("placed", placed)
export.figure("lanes", lane_figures)
for (probe, operand), its in cells.groupby(["probe", "operand"], sort=False):
    holders = ("shared-memory row", "word") if operand == "shared" else ("lane", "element")
    export.lane_map(f"{probe}, {operand}", its, holders)
export.save()
