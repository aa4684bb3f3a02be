# %% [markdown]
# # An audit of published kernels
# How many of CUDA-L1's solutions are right, and what becomes of their speedups under our protocol?
# `analysis/paper/sections/audit.md` is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.figures.drawing import draw
from rooftile.analysis.figures.style import GREY, PALETTE, panels, plain_log_ticks
from rooftile.analysis.statistics import RUN_TO_RUN, geometric_mean
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.settings.datasheets import gpu_facts

results = Results(results_folder)
# The name of the judge's run. A reader's own solutions, under another name, are no part of the audit.
AUDIT = "judge_cuda_l1"
# CUDA-L1 counts a solution as faster above 1.01, and so do we.
FASTER = 1 + RUN_TO_RUN

# %% [markdown]
# ## The data
# The audit is one run, the fresh one if there is one. It need not be from the GPU of the rest of the paper, so its
# exports belong to no dataset.

# %%
runs = results.table("judged_runs").query("family == @AUDIT and backend == 'cuda'")
run = runs.sort_values(["origin", "gpu"]).head(1)
RUN = ["gpu", "origin", "run", "family"]
solutions = results.table("verdicts").merge(run[RUN]).set_index("solution")
baselines = results.table("judged_baselines").merge(run[RUN])
about = pd.DataFrame(
    {
        "card": run["gpu"].map(lambda gpu: gpu_facts(gpu).title),
        "torch": run["packages"].astype("str").str.extract(r"torch ([\d.]+)", expand=False),
        "solutions": len(solutions),
    }
)
about

# %% [markdown]
# ## How many are right?
# `loose_check` is the authors' rule, and `usual_check` is KernelBench's today. We ran both on the same machine.

# %%
VERDICTS = {
    "right": "Right",
    "fell_back": "Build failed; fallback passes",
    "inexact": "Lower precision",
    "differs_on_extremes": "Differs on extreme inputs",
    "wrong": "Wrong",
    "unconfirmed": "Wrong, but not reproduced",
    "not_computing": "Defers or skips its work",
    "unsynchronised": "Escapes the timer",
    "build_failed": "Does not build",
    "crashed": "Crashes",
    "timeout": "Times out",
    "bad_task": "Task cannot be judged",
    "not_judged": "Not judged",
}


def passes(checks: pd.Series) -> int | None:
    """None where the check did not run."""
    return int((checks == "pass").sum()) if checks.count() else None


by_verdict = solutions.groupby("verdict").agg(
    Count=("task", "size"), loose=("loose_check", passes), usual=("usual_check", passes)
)
by_verdict = by_verdict.loc[[verdict for verdict in VERDICTS if verdict in by_verdict.index]]
verdict_table = by_verdict.rename(index=VERDICTS).rename_axis("Our verdict")
verdict_table = verdict_table.rename(columns={"loose": "Pass at 0.01", "usual": "At 0.0001"})
verdict_table

# %% [markdown]
# Not every `wrong` is equally grave, so the paper says how each was found.

# %%
wrong = solutions.query("verdict == 'wrong'")
overwrites = wrong["reason"].astype("str").str.contains("overwrites its input")
on_own_inputs = (wrong["failed_on"] == "own") & ~overwrites
counts = by_verdict["Count"].reindex(list(VERDICTS), fill_value=0).to_dict()
counts |= {
    "overwrite": overwrites.sum(),
    "on_own_inputs": on_own_inputs.sum(),
    "on_other_inputs": (~overwrites & ~on_own_inputs).sum(),
    "wrong_but_loose": (wrong["loose_check"] == "pass").sum(),
    "wrong_but_usual": (wrong["usual_check"] == "pass").sum(),
    "tf32": len(solutions.query("verdict == 'inexact' and precision == 'tf32'")),
}
counts

# %% [markdown]
# ## What is left of the speedups?
# Each step changes one thing about the comparison, and keeps the changes before it. Every step has the same
# solutions: those that were timed, and that have a claim.

# %%
timed = solutions.dropna(subset=["speedup", "claimed_speedup"])
baselines = baselines[baselines["solution"].isin(timed.index)]
baselines["is_own_type"] = baselines["precision"] == baselines["solution"].map(timed["dtype"])
CLAIMED = "As claimed"
# For each step, the baselines of which the fastest counts.
STEPS = {
    "Timed again, with the host": "clock == 'host' and form == 'eager' and is_own_type",
    "GPU time alone": "clock == 'gpu' and form == 'eager' and is_own_type",
    "Equal precision": "clock == 'gpu' and form == 'eager'",
    "Reference in a CUDA graph": "clock == 'gpu' and form != 'compiled'",
    "Reference compiled": "clock == 'gpu'",
}


def over_the_fastest(selection: str) -> pd.DataFrame:
    rows = baselines.query(selection).sort_values("seconds", kind="stable")
    return rows.drop_duplicates("solution")[["solution", "speedup", "speedup_low"]]


# A claim has no interval.
claims = timed.assign(speedup=timed["claimed_speedup"], speedup_low=timed["claimed_speedup"])
parts = [claims.reset_index()[["solution", "speedup", "speedup_low"]].assign(step=CLAIMED)]
parts += [over_the_fastest(selection).assign(step=step) for step, selection in STEPS.items()]
steps = pd.concat(parts, ignore_index=True).astype({"speedup": float, "speedup_low": float})
steps["is_faster"] = (steps["speedup"] > FASTER) & (steps["speedup_low"] > 1)
steps["verdict"] = steps["solution"].map(timed["verdict"])
steps["is_right_and_faster"] = steps["is_faster"] & (steps["verdict"] == "right")
by_step = steps.groupby("step", sort=False).agg(
    mean=("speedup", tidy.mean),
    plain_mean=("speedup", geometric_mean),
    median=("speedup", "median"),
    faster=("is_faster", "sum"),
    right_and_faster=("is_right_and_faster", "sum"),
)
by_step


# %%
def plot_steps(steps: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, height=2.0)
    sns.boxplot(
        steps,
        x="speedup",
        y="step",
        log_scale=True,
        whis=(5, 95),
        showfliers=False,
        width=0.55,
        color=PALETTE[5],
        linewidth=0.7,
        ax=axes,
    )
    axes.axvline(1, color=GREY, linestyle="--", linewidth=0.6)
    axes.set(xlabel="Speedup over the reference", ylabel="", xticks=[0.25, 0.5, 1, 2, 4])
    plain_log_ticks(axes.xaxis)
    return figure


step_figure = draw(plot_steps, steps)

# %% [markdown]
# The text quotes each step, and what it takes from the mean before it.

# %%
NAMES = dict(
    zip(
        [CLAIMED, *STEPS],
        ["claimed", "again", "gpu_time", "precision", "graph", "compiled"],
        strict=True,
    )
)
by_step["loss"] = -by_step["plain_mean"].pct_change()
step_table = by_step[["mean", "median", "faster"]].rename_axis("Step")
step_table.columns = ["Mean", "Median", "Faster"]

# %% [markdown]
# Three checks on the reading. The host's time is real for a caller who waits for each call, so does the result stand
# with it? Does it stand for the `right` solutions alone? And a lower precision is rare, so what is it worth where it
# is used?

# %%
by_solution = steps.pivot(index="solution", columns="step", values="speedup")
by_solution = by_solution.reindex(columns=list(NAMES)).rename(columns=NAMES)
right = by_solution[timed["verdict"].reindex(by_solution.index) == "right"]
inexact = by_solution[timed["verdict"].reindex(by_solution.index) == "inexact"]
outcome = {
    "timed": len(timed),
    "with_host": tidy.mean(over_the_fastest("clock == 'host'")["speedup"]),
    "right_claimed": tidy.mean(right["claimed"]),
    "right_compiled": tidy.mean(right["compiled"]),
    "inexact_before": tidy.mean(inexact["gpu_time"]),
    "inexact_after": tidy.mean(inexact["precision"]),
    "reference_us": timed["eager_seconds"].median() * 1e6,
    "best": timed["speedup"].max(),
}
outcome

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "audit", rests_on=NO_RIVAL)
export.values("run", about)
export.values("counts", pd.DataFrame(counts, index=run.index))
export.values(
    "outcome",
    pd.DataFrame(outcome, index=run.index),
    reference_us=".0f",
    best=".0f",
    **dict.fromkeys(
        ["with_host", "right_claimed", "right_compiled", "inexact_before", "inexact_after"], ".2f"
    ),
)
for step, name in NAMES.items():
    its_row = by_step[by_step.index == step].reset_index(drop=True)
    export.values(name, its_row, mean=".2f", loss=".0%")
export.figure("steps", step_figure)
export.table("verdicts", verdict_table, ".0f")
export.table("speedups", step_table, {"Mean": ".2f"})
export.save()
