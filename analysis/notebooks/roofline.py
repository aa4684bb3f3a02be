# %% [markdown]
# # Roofline
# Where does each kernel stand under the roofs that were measured on its own GPU?
# `analysis/paper/sections/roofline.md` is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export, set_aside_timings
from rooftile.analysis.figures.drawing import draw_each, legend_above
from rooftile.analysis.figures.near_roofs import draw_near_roofs
from rooftile.analysis.figures.roofline import Scene, draw_roofs
from rooftile.analysis.figures.style import GREY, PAGE_INCHES, PALETTE, panels, save
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import TIMING_KEYS, Results
from rooftile.analysis.tables.roofs import roofline_points
from rooftile.analysis.wording import byte_size

results = Results(results_folder)
# Smaller cases show only the cost of a launch, far below every roof.
LEAST_BYTES = 4 << 20
COLOURS = {
    "other kernels of ours": GREY,
    "baselines": PALETTE[1],
    "our default kernels": PALETTE[0],
}
MARKERS = {"other kernels of ours": ".", "baselines": "s", "our default kernels": "o"}

# %% [markdown]
# ## The data
# A point is one timing. Our default kernel is `auto`, or in a family with none, each of ours.

# %%
timings = pd.concat([tidy.timings(results, regime=each) for each in ("cold", "sustained")])
points = roofline_points(timings)
largest = points.groupby(["dataset_id", "regime", "family", "problem"])["bytes"].transform("max")
points = points[points["bytes"] >= largest.clip(upper=LEAST_BYTES)]
is_auto = points["name"] == "auto"
has_auto = is_auto.groupby([points["dataset_id"], points["family"]]).transform("any")
points["kernels"] = "other kernels of ours"
points.loc[is_auto | ~has_auto, "kernels"] = "our default kernels"
points.loc[points["role"] == "baseline", "kernels"] = "baselines"

# %% [markdown]
# For a close view we take the default kernels, cold, and the baseline that each was judged by.

# %%
cold = points.query("regime == 'cold'")
apart = {(row["dataset"], *row["keys"]) for row in set_aside_timings(results)}
is_apart = cold.set_index(["dataset_id", *TIMING_KEYS]).index.isin(apart)
ours = cold[(cold["kernels"] == "our default kernels") & ~is_apart]
judged_by = ours[["dataset_id", "problem", "case", "baseline"]].dropna().drop_duplicates()
rivals = cold.merge(judged_by.astype("str").rename(columns={"baseline": "kernel"}))
close = pd.concat([rivals, ours])
shares = ours.dropna(subset="of_roof").groupby(["dataset_id", "family"])["of_roof"]
shares = shares.agg(Median="median", Best="max").rename_axis(index={"family": "Family"})
shares

# %% [markdown]
# One picture of everything hides the differences that matter, so each family gets a panel. The main text has those
# with the most points.

# %%
close["points"] = close.groupby(["dataset_id", "family"])["family"].transform("size")
close = close.sort_values(["points", "family"], ascending=False, kind="stable")
close["panel"] = close.groupby("dataset_id")["family"].transform(lambda names: names.factorize()[0])


def plot_families(close: pd.DataFrame) -> Figure:
    groups = close.groupby("family", sort=False)
    figure, grid = panels(
        groups.ngroups, height=2.1 if groups.ngroups <= 4 else 1.6, width=PAGE_INCHES
    )
    for axes, (family, its) in zip(grid, groups, strict=True):
        sns.scatterplot(
            its,
            x="intensity",
            y="tops",
            hue="kernels",
            style="kernels",
            palette=COLOURS,
            markers=MARKERS,
            s=9,
            linewidth=0.2,
            ax=axes,
        )
        draw_near_roofs(axes, results, its)
        # Without `y`, Matplotlib measures the ticks again at each pass, to keep the title clear.
        axes.set_title(family, y=1)
    legend_above(figure)
    return figure


main_figures = draw_each(plot_families, close.query("panel < 4"))
other_figures = draw_each(plot_families, close.query("panel >= 4"))

# %% [markdown]
# Every kernel and every roof, cold and sustained.


# %%
def plot_everything(points: pd.DataFrame) -> Figure:
    (dataset,) = (each for each in results.datasets() if each.id == points["dataset_id"].iloc[0])
    groups = points.groupby("regime")
    figure, grid = panels(groups.ngroups, height=4.3, columns=1, width=PAGE_INCHES)
    for axes, (regime, its) in zip(grid, groups, strict=True):
        # The default kernels are drawn last, and so on top.
        its_in_order = its.sort_values("kernels", key=lambda names: names.map(list(COLOURS).index))
        sns.scatterplot(
            its_in_order,
            x="intensity",
            y="tops",
            hue="kernels",
            style="kernels",
            palette=COLOURS,
            markers=MARKERS,
            s=7,
            linewidth=0.2,
            ax=axes,
        )
        draw_roofs(
            axes,
            Scene(dataset.title, its, [], dataset.roofs, dataset.origin, str(regime)),
            height_per_width=0.7,
        )
    legend_above(figure)
    return figure


whole_figures = draw_each(plot_everything, points)

# %% [markdown]
# ## For the paper
# Each GPU's whole roofline is also saved by itself, from the fresh run if there is one.

# %%
export = Export(results, "roofline", families=["*"], rests_on=NO_RIVAL)
export.values("rule", {"least": LEAST_BYTES}, least=byte_size)
export.figure("main_families", main_figures, rests_on=close.query("panel < 4"))
export.figure("other_families", other_figures, rests_on=close.query("panel >= 4"))
export.figure("everything", whole_figures)
export.table("shares", shares, ".0%")
export.save()
latest = {
    each.gpu: whole_figures[each.id] for each in results.datasets() if each.id in whole_figures
}
for gpu, drawing in latest.items():
    save(drawing.figure, results.folder / "figures" / f"roofline_{gpu}")
