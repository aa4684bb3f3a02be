# %% [markdown]
# # Attention
# The forward pass, decoding and the backward pass, against the fastest of cuDNN's plans and FlashAttention.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd

from rooftile.analysis.documents.section import NO_RIVAL, Section
from rooftile.analysis.figures.style import PAGE_INCHES, panels, plain_log_ticks, plot_series
from rooftile.analysis.tables.results import Dataset, Results
from rooftile.analysis.wording import (
    and_on_held_out,
    counted,
    duration,
    listing,
    mean_with_interval,
    numbers,
    span,
    with_interval,
)
from rooftile.spec import parse_case

results = Results(results_folder)
section = Section(results, "attention", "Attention", order=55, families=("attention",))
datasets = [dataset for dataset in results.datasets("attention") if len(dataset.timed())]
SWEEP = {"attention_fwd_bf16": "full", "attention_fwd_bf16_causal": "causal"}
HELD_OUT = ["attention_held_out", "attention_held_out_causal"]
DECODE = "attention_decode_bf16"
PAGED = "attention_decode_bf16_paged"
# By the ends of the problems' names.
KINDS = {
    "Models": ("bf16_models", "bf16_models_causal"),
    "Padded": ("bf16_padded", "bf16_padded_causal"),
    "Packed": ("bf16_packed", "bf16_packed_causal"),
    "Windowed": ("bf16_window", "bf16_two_sided"),
    "Soft cap": ("bf16_capped",),
    "Mask or bias": ("bf16_masked", "bf16_biased"),
    "Sinks": ("bf16_sinks",),
    "FP16": ("f16", "f16_causal"),
    "Slow path": ("bf16_jumps",),
}
PASSES = {"fwd": "forward", "bwd": "backward"}
SIZES = ["batch", "queries", "keys", "heads", "kv_heads", "head_size"]
NAMES = {
    "auto": "ours",
    "cudnn": "cuDNN",
    "flash_3": "FlashAttention-3",
    "pytorch": "PyTorch",
    "efficient": "PyTorch's efficient attention",
    "flex": "FlexAttention",
}
STEPS = {
    "mma": "Online softmax, mma.sync",
    "wgmma_tma": "wgmma and TMA",
    "specialised": "Specialised warps",
    "overlapped": "Overlapped softmax",
    "ping_pong": "Ping-pong",
    "persistent": "Persistent blocks",
    "lazy_maximum": "Lazy maximum",
}

# %% [markdown]
# Each timing gets a column for each of its sizes.


# %%
def timings(dataset: Dataset, *problems: str, regime: str = "cold") -> pd.DataFrame:
    rows = dataset.timed(regime).query("problem in @problems")
    sizes = pd.DataFrame([parse_case(case) for case in rows["case"]], rows.index, SIZES)
    return rows.join(sizes).assign(name=rows["kernel"].str.removeprefix("attention/"))


def ours(dataset: Dataset, *problems: str, regime: str = "cold") -> pd.DataFrame:
    return timings(dataset, *problems, regime=regime).query("name == 'auto' and speedup > 0")


def named(kernels: pd.Series) -> pd.Series:
    return kernels.str.removeprefix("attention/").map(NAMES)


# %% [markdown]
# ## The forward pass
# The rival of each case is whichever baseline was fastest on it.

# %%
for dataset in section.about(d for d in datasets if len(ours(d, *SWEEP))):
    swept = ours(dataset, *SWEEP)
    held_out = ours(dataset, *HELD_OUT)
    worst = swept.loc[swept["speedup"].idxmin()]
    rivals = named(swept["baseline"]).value_counts()
    result = (
        f"forward attention has {mean_with_interval(swept['speedup'])} times the speed of the fastest "
        f"library on {counted(len(swept), 'case')}" + and_on_held_out(held_out["speedup"])
    )
    both = pd.concat([swept, held_out])
    section.finding(dataset, f"Our {result}", timings=both)
    section.text(
        f"In BF16 on the {dataset.name}, cold, our {result} That library is",
        listing([f"{name} in {count}" for name, count in rivals.items()]) + ".",
        f"Our rates are {span(swept['tops'], '.0f')} TFLOP/s, where a causal mask halves the count.",
        f"The lowest ratio is {worst['speedup']:.3f}, at head size {worst['head_size']} and {worst['keys']} keys.",
        f"Our error is {span(swept['error'] / swept['baseline_error'], '.2f')} times the library's.",
        timings=both,
    )
    rows = timings(dataset, *SWEEP).query("name in @NAMES")
    groups = rows.assign(name=named(rows["kernel"])).groupby(["problem", "head_size"], sort=False)
    figure, grid = panels(groups.ngroups, height=1.35, columns=3, width=PAGE_INCHES)
    for axes, ((problem, head_size), points) in zip(grid, groups, strict=True):
        plot_series(axes, points, "name", "keys", "tops")
        axes.set(
            title=f"Head size {head_size}, {SWEEP[problem]}", xscale="log", xlabel="Sequence length"
        )
        axes.set_ylim(0, 1.08 * rows["tops"].max())
        plain_log_ticks(axes.xaxis)
        lengths = sorted(set(points["keys"]))
        axes.set_xticks(lengths, [str(length) for length in lengths])
    grid[0].set_ylabel("TFLOP/s")
    handles, labels = grid[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
    caption = f"Forward attention on 16,384 tokens and 2,048 hidden units: {dataset.name}, cold."
    section.figure(figure, f"forward_{dataset.id}", caption, timings=swept)

# %% [markdown]
# Does the result hold at the power limit, and what does a call cost in energy?

# %%
for dataset in section.about(d for d in datasets if len(ours(d, *SWEEP, regime="sustained"))):
    rows = timings(dataset, *SWEEP, regime="sustained").set_index("kernel")
    own = rows.loc["attention/auto"]
    rival = rows.loc[own["baseline"]]
    section.text(
        f"Sustained, at head size {own['head_size']} and {own['keys']} keys, it gives {own['tops']:.0f} TFLOP/s,",
        f"which is {with_interval(own, 'speedup')} times the speed of {NAMES[rival['name']]}.",
        f"A call takes about {own['joules']:.2f} J." if own["joules"] > 0 else "",
        timings=rows,
    )

# %% [markdown]
# What does each step of the ladder add?

# %%
for dataset in section.about(d for d in datasets if set(STEPS) & set(timings(d, *SWEEP)["name"])):
    rows = timings(dataset, *SWEEP).query("name in @STEPS")
    rates = rows.pivot_table(
        index="name", columns=["problem", "head_size"], values="tops", sort=False
    )
    if {"persistent", "lazy_maximum"} <= set(rates.index):
        section.text(
            "The usual online softmax finds each row's maximum in every block, and rescales its output.",
            "Our last step weighs a block with the earlier maximum, which is as exact until a weight nears",
            "overflow. The row's sum shows that, and only then does a warp make its scores again.",
            "It changes the rate by",
            f"{span(rates.loc['lazy_maximum'] / rates.loc['persistent'] - 1, '+.0%')}. Normal inputs never",
            "take the slow path; scores that keep rising by tens along a row would.",
            timings=NO_RIVAL,
        )
    section.table(
        {
            "Step": rates.index.map(STEPS),
            **{
                f"{size}, {SWEEP[problem]}": numbers(rates[problem, size], ".0f")
                for problem, size in rates
            },
        },
        f"The steps to our forward kernel at 4,096 keys, by head size and mask: cold TFLOP/s on the {dataset.name}.",
        wide=True,
        appendix=True,
        timings=NO_RIVAL,
    )

# %% [markdown]
# ## Decoding
# Its time is that of reading the cache, so a plain read of as many bytes is the limit.

# %%
for dataset in section.about(d for d in datasets if len(ours(d, DECODE))):
    whole = ours(dataset, DECODE).set_index(["batch", "keys"])
    paged = ours(dataset, PAGED).set_index(["batch", "keys"])
    large = whole[whole["bytes"] >= 512e6]
    cost = (paged["seconds"] / whole["seconds"] - 1).dropna()
    section.text(
        f"Decoding one token against a KV cache has {mean_with_interval(whole['speedup'])} times the library's",
        f"speed on {counted(len(whole), 'case')}, from {span(whole['speedup'], '.2f')}.",
        f"From 512 MB it runs at {span(large['of_limit'], '.2f')} of a plain read, which leaves little to win."
        if len(large)
        else "",
        f"Pages of 16 tokens add {span(cost, '.0%')} to its time, and with them it has "
        f"{mean_with_interval(paged['speedup'])} times the library's speed."
        if len(cost)
        else "",
        timings=ours(dataset, DECODE, PAGED),
    )
    section.table(
        {
            **{name.title(): whole.index.get_level_values(name) for name in whole.index.names},
            "Time": whole["seconds"].map(duration),
            "Of a read": numbers(whole["of_limit"], ".2f"),
            "Over the library": [with_interval(row, "speedup") for _, row in whole.iterrows()],
            "Paged": numbers(cost.reindex(whole.index), "+.1%"),
        },
        f"Decoding with 32 query and 8 KV heads of 128 on the {dataset.name}, cold. Paged is the time that pages add.",
        appendix=True,
        timings=ours(dataset, DECODE),
    )

# %% [markdown]
# The held-out shapes, each beside its own fastest rival.

# %%
for dataset in section.about(d for d in datasets if len(ours(d, *HELD_OUT))):
    rows = ours(dataset, *HELD_OUT)
    section.table(
        {
            "Problem": rows["problem"].str.replace("attention_", ""),
            **{size.replace("_", " ").title().replace("Kv", "KV"): rows[size] for size in SIZES},
            "TFLOP/s": numbers(rows["tops"], ".0f"),
            "Ratio": [with_interval(row, "speedup") for _, row in rows.iterrows()],
            "Over": named(rows["baseline"]),
        },
        f"Forward attention on other shapes: {dataset.name}, cold.",
        wide=True,
        appendix=True,
        timings=rows,
    )

# %% [markdown]
# ## The backward pass
# Its time includes the passes before and after the GEMMs.

# %%
BACKWARD = [name.replace("fwd", "bwd") for name in SWEEP]
for dataset in section.about(datasets):
    rows = timings(dataset, *BACKWARD).query("role == 'ours' and speedup > 0")
    rows = rows.set_index(["problem", "case"])
    is_deterministic = rows["name"].str.endswith("deterministic")
    fast = rows[~is_deterministic]
    if len(fast):
        cost = (rows.loc[is_deterministic, "seconds"] / fast["seconds"] - 1).dropna()
        section.text(
            f"On the {dataset.name}, cold, the backward pass has {mean_with_interval(fast['speedup'])} times the",
            f"fastest library's speed on {counted(len(fast), 'case')}, from {span(fast['speedup'], '.2f')}.",
            f"Its error is {span(fast['error'] / fast['baseline_error'], '.2f')} times the library's.",
            f"Repeating bit for bit changes its time by {span(cost, '+.0%')}." if len(cost) else "",
            timings=fast.reset_index(),
        )

# %% [markdown]
# Does its result hold at the power limit?

# %%
for dataset in section.about(d for d in datasets if len(ours(d, *BACKWARD, regime="sustained"))):
    rows = ours(dataset, *BACKWARD, regime="sustained")
    own = rows.iloc[0]
    section.text(
        f"Sustained, the backward pass gives {own['tops']:.0f} TFLOP/s, which is",
        f"{with_interval(own, 'speedup')} times the speed of {named(rows['baseline']).iloc[0]}.",
        timings=rows,
    )

# %% [markdown]
# ## Real models' shapes and masks
# Each case is beside the fastest rival that takes it.


# %%
def of_kind(dataset: Dataset, which: str, kind: str) -> pd.DataFrame:
    return ours(dataset, *(f"attention_{which}_{end}" for end in KINDS[kind]))


for dataset in section.about(datasets):
    groups = {(kind, which): of_kind(dataset, which, kind) for kind in KINDS for which in PASSES}
    groups = {key: rows for key, rows in groups.items() if len(rows)}
    if not groups:
        continue
    section.table(
        {
            "Cases": [kind for kind, _ in groups],
            "Pass": [PASSES[which] for _, which in groups],
            "Count": [str(len(rows)) for rows in groups.values()],
            "Mean ratio": [mean_with_interval(rows["speedup"]) for rows in groups.values()],
            "Lowest": [f"{rows['speedup'].min():.2f}" for rows in groups.values()],
            "Over": [listing(sorted(set(named(rows["baseline"])))) for rows in groups.values()],
        },
        f"Attention on public models' shapes and masks, over the fastest library: {dataset.name}, cold.",
        wide=True,
        timings=pd.concat(groups.values()),
    )
    for which, name in PASSES.items():
        # A padded batch and its packed twin have the same work.
        padded = of_kind(dataset, which, "Padded")
        twins = padded.merge(of_kind(dataset, which, "Packed"), on=["ops", "batch"])
        if len(twins):
            section.text(
                f"In the {name} pass, a padded batch takes",
                f"{span(twins['seconds_x'] / twins['seconds_y'], '.2f')} times as long as its tokens packed.",
                timings=NO_RIVAL,
            )

section.save()
