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
from rooftile.analysis.statistics import geometric_mean
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import shortened
from rooftile.settings.datasheets import gpu_facts

results = Results(results_folder)
# The name of the judge's run. A reader's own solutions, under another name, are no part of the audit.
AUDIT = "judge_cuda_l1"
# CUDA-L1 counts a solution as faster above 1.01, and so do we.
FASTER = 1.01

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
        "is_recorded": run["origin"] == "recorded",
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
fell_back = solutions.query("verdict == 'fell_back'")
# load_inline writes main.cpp from what a solution declares.
BINDING_ERROR = r"main\.cpp.*(?:was not declared|redefinition)"
counts = by_verdict["Count"].reindex(list(VERDICTS), fill_value=0).to_dict()
counts |= {
    "overwrite": overwrites.sum(),
    "on_own_inputs": on_own_inputs.sum(),
    "on_other_inputs": (~overwrites & ~on_own_inputs).sum(),
    "on_shifted_inputs": (wrong["failed_on"] == "shifted").sum(),
    "binding_errors": fell_back["reason"].astype("str").str.contains(BINDING_ERROR).sum(),
    "wrong_but_loose": (wrong["loose_check"] == "pass").sum(),
    "wrong_but_usual": (wrong["usual_check"] == "pass").sum(),
    "tf32": len(solutions.query("verdict == 'inexact' and precision == 'tf32'")),
}
counts


# %%
def fault_in_brief(reason: str) -> str:
    """Without the first wrong element, which the report has."""
    return shortened(reason.partition("; at [")[0].replace("drawn", "random"), 170)


faults = pd.DataFrame(
    {
        "Claimed": wrong["claimed_speedup"].astype(float),
        "At 0.01": wrong["loose_check"],
        "Fault": wrong["reason"].map(fault_in_brief),
    }
).rename_axis("Task")
faults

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
    return rows.drop_duplicates("solution")[["solution", "speedup"]]


parts = [timed["claimed_speedup"].reset_index(name="speedup").assign(step=CLAIMED)]
parts += [over_the_fastest(selection).assign(step=step) for step, selection in STEPS.items()]
steps = pd.concat(parts, ignore_index=True).astype({"speedup": float})
steps["is_faster"] = steps["speedup"] > FASTER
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
# ## Like for like
# The authors also give scores over torch.compile and over a CUDA graph. Do those recur, by the authors' own rule?

# %%
# For each baseline: its selection, and the geometric mean of the authors' scores over the solutions that the recorded
# run timed. The scores are in optimized_cuda_code/h100.json, as score_default, score_torch_compile_default and
# score_cuda_graph, which five of them lack. The last row has each solution's lowest.
LIKE_FOR_LIKE = {
    "Eager": ("is_own_type and form == 'eager'", 1.59),
    "torch.compile": ("is_own_type and form == 'compiled'", 1.93),
    "CUDA graph": ("is_own_type and form == 'graph'", 1.15),
    "The fastest of them": ("is_own_type", 1.00),
}


def mean_over(selection: str, clock: str) -> float:
    speedups = over_the_fastest(f"{selection} and clock == '{clock}'")["speedup"]
    return geometric_mean(speedups) if len(speedups) else float("nan")


like_for_like = pd.DataFrame(
    {
        "Baseline": name,
        "Theirs": theirs,
        "With host": mean_over(selection, "host"),
        "GPU alone": mean_over(selection, "gpu"),
    }
    for name, (selection, theirs) in LIKE_FOR_LIKE.items()
).dropna()
if not about["is_recorded"].all():
    like_for_like = like_for_like.drop(columns="Theirs")
like_for_like

# %% [markdown]
# ## Checks on the reading
# Does the result stand for the `right` solutions alone, and without those whose GPU time holds the host's because they
# wait for the GPU? And a lower precision is rare, so what is it worth where it is used?

# %%
by_solution = steps.pivot(index="solution", columns="step", values="speedup")
by_solution = by_solution.reindex(index=timed.index, columns=list(NAMES)).rename(columns=NAMES)
right = by_solution[timed["verdict"] == "right"]
inexact = by_solution[timed["verdict"] == "inexact"]
waits = timed["note"].astype("str").str.contains("waits on the host", na=False)
# What the choice of baseline leaves on each clock, and what the choice of clock leaves over each baseline.
eager_host = mean_over("is_own_type and form == 'eager'", "host")
eager_gpu = mean_over("is_own_type and form == 'eager'", "gpu")
fastest_host = mean_over("is_own_type", "host")
fastest_gpu = mean_over("is_own_type", "gpu")
left_by_baseline = max(fastest_host / eager_host, fastest_gpu / eager_gpu)
left_by_clock = min(eager_gpu / eager_host, fastest_gpu / fastest_host)
is_faster = by_solution["compiled"] > FASTER
outcome = {
    "timed": len(timed),
    "is_the_baseline": left_by_baseline < left_by_clock,
    "with_host": fastest_host,
    "surely_faster": (is_faster & (timed["speedup_low"] > 1)).sum(),
    "right_claimed": tidy.mean(right["claimed"]),
    "right_compiled": tidy.mean(right["compiled"]),
    "inexact_before": inexact["gpu_time"].median(),
    "inexact_after": inexact["precision"].median(),
    "waiting": waits.sum(),
    "without_waiting": tidy.mean(by_solution.loc[~waits, "compiled"]),
    "reference_us": timed["eager_seconds"].median() * 1e6,
}
outcome

# %% [markdown]
# Does the loss depend on the verdict, or on how long the task takes?

# %%
LENGTHS = ["Task under 50 us", "50 to 500 us", "Over 500 us"]
lengths = pd.cut(
    timed["eager_seconds"].astype(float), [0, 50e-6, 500e-6, float("inf")], labels=LENGTHS
)
verdict_groups = pd.Categorical(timed["verdict"].map(VERDICTS), VERDICTS.values())
groups = pd.concat(
    by_solution.groupby(grouping, observed=True).agg(
        Count=("claimed", "size"),
        Claimed=("claimed", geometric_mean),
        Again=("again", geometric_mean),
        Left=("compiled", geometric_mean),
    )
    for grouping in (verdict_groups, lengths)
).rename_axis("Group")
groups

# %%
survivors = timed[is_faster].sort_values("speedup", ascending=False)
survivors = pd.DataFrame(
    {
        "Our verdict": survivors["verdict"].map(VERDICTS),
        "Claimed": survivors["claimed_speedup"],
        "Left": tidy.intervals(survivors, "speedup"),
        "Fastest baseline": survivors["baseline"],
    }
).rename_axis("Task")
survivors

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "audit", rests_on=NO_RIVAL)
export.values("run", about)
export.values("counts", pd.DataFrame(counts, index=run.index))
means = dict.fromkeys(["right_claimed", "right_compiled", "without_waiting"], ".2f")
export.values("outcome", pd.DataFrame(outcome, index=run.index), reference_us=".0f", **means)
for step, name in NAMES.items():
    its_row = by_step[by_step.index == step].reset_index(drop=True)
    export.values(name, its_row, mean=".2f", loss=".0%")
export.figure("steps", step_figure)
export.table("verdicts", verdict_table, ".0f")
export.table("speedups", step_table, {"Mean": ".2f"})
export.table("like_for_like", like_for_like, ".2f")
export.table("groups", groups, {"Claimed": ".2f", "Again": ".2f", "Left": ".2f"})
export.table("faults", faults)
export.table("survivors", survivors, ".2f")
export.save()
