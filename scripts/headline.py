"""Rewrites the README's headline table and picture from recorded/. Run it after recording."""

import re
from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd
import seaborn as sns

from rooftile.analysis.figures.drawing import legend_above
from rooftile.analysis.figures.style import GREY, VERDICT_COLOURS, panels, save
from rooftile.analysis.statistics import geometric_mean
from rooftile.analysis.tables.benchmarks import summarise
from rooftile.analysis.tables.headlines import Headline, footnote
from rooftile.analysis.tables.rivals import mark_absent_rivals
from rooftile.analysis.wording import mean_with_interval, span
from rooftile.runs import store
from rooftile.settings.config import project_root
from rooftile.settings.datasheets import gpu_facts

README = project_root() / "README.md"
RECORDED = project_root() / "recorded"
GPUS = ("h100_sxm", "h200")
# Each row's family, the pattern of its problems, and its rival.
CONTESTS = {
    "FP16 GEMM": ("gemm", "gemm_f16_f32", "cuBLASLt"),
    "FP16 GEMM, held-out": ("gemm", "gemm_held_out", "cuBLASLt"),
    "BF16 GEMM": ("gemm", "gemm_bf16", "cuBLASLt"),
    "BF16 GEMM, models' layers": ("gemm", "gemm_models", "cuBLASLt"),
    "FP8 GEMM": ("gemm", "gemm_e4m3", "cuBLASLt"),
    "FP8 GEMM, fast accumulation": ("gemm", "gemm_e4m3_fast", "cuBLASLt"),
    "Block-scaled FP8": ("block_scaled", "gemm_e4m3_block", "cuBLASLt"),
    "Grouped GEMM": ("grouped", "gemm_grouped_bf16", "cuBLASLt or PyTorch"),
    "Layer of experts": ("grouped", "moe_.*", "compiled PyTorch"),
    "2:4 sparse GEMM": ("sparse", "gemm_sparse_(f16|e4m3_fast)", "cuSPARSELt"),
    "Attention": ("attention", "attention_fwd_bf16(_causal)?", "FA3 or cuDNN"),
    "Attention, held-out": ("attention", "attention_held_out.*", "FA3 or cuDNN"),
    "Attention, decoding": ("attention", "attention_decode_bf16", "cuDNN"),
    "Attention, backward": ("attention", "attention_bwd_bf16(_causal)?", "cuDNN"),
    "Convolution": ("conv", "conv2d_bf16", "cuDNN"),
    "Convolution, held-out": ("conv", "conv2d_held_out", "cuDNN"),
}
# Each row's family, and the pattern of its problems.
COPY_BOUND = {
    "Softmax and norms": ("rows", "(softmax|rmsnorm|layernorm)_bf16"),
    "Their backward passes": ("rows", "(softmax|rmsnorm|layernorm)_backward_bf16"),
}
# Where the library is far slower than usual, it would flatter a mean: at an odd K, and on a stem.
FLATTERING = r" k=\d*[13579]$| channels=3 "


def recording(gpu: str, families: str = "*") -> list[store.Run]:
    return store.read_runs(sorted((RECORDED / gpu).glob(f"{families}/{store.INDEX}")))


@cache
def auto(gpu: str, family: str) -> pd.DataFrame:
    rows = [
        row for run in recording(gpu, f"{family}*") for row in mark_absent_rivals(summarise(run))
    ]
    return pd.DataFrame(rows).query(
        f"kernel == '{family}/auto' and regime == 'cold' and status == 'ok'"
    )


def over_libraries(gpu: str) -> Iterator[Headline]:
    for name, (family, problems, library) in CONTESTS.items():
        rows = auto(gpu, family)
        rows = rows[
            rows["problem"].str.fullmatch(problems) & ~rows["case"].str.contains(FLATTERING)
        ]
        if len(rows):
            yield Headline(family, f"{family}/auto", problems, name, library, "speedup", rows)


def figures_of(gpu: str) -> dict[str, str]:
    cells = {
        f"{line.label}, over {line.against}": f"{mean_with_interval(line.ratios)}; "
        f"worst of {len(line.ratios)}: {line.ratios.min():.2f}{line.mark}"
        for line in over_libraries(gpu)
    }
    for name, (family, problems) in COPY_BOUND.items():
        # The cases of models' sizes are smaller, and a launch's latency is much of their time.
        rows = auto(gpu, family).query("bytes >= 5e8")
        shares = rows.loc[rows["problem"].str.fullmatch(problems), "of_limit"]
        cells[f"{name} over a copy, {len(shares)} cases"] = span(shares, ".2f")
    scans = auto(gpu, "scan").query("problem == 'scan_f16' and bytes > 2**30")
    cells[f"`scan_f16` over a copy, {len(scans)} lengths"] = span(scans["of_limit"], ".2f")
    maps = auto(gpu, "elementwise").sort_values("bytes").drop_duplicates("problem", keep="last")
    cells[f"Elementwise over a copy, {len(maps)} problems"] = span(maps["of_limit"], ".2f")
    checks = pd.read_csv(store.read_run(RECORDED / gpu / "numerics").path("model_check"))
    cells["Mismatches of the adders' model"] = (
        f"{checks['mismatches'].sum()} in {checks['results'].sum():,}"
    )
    return cells


def headline() -> str:
    columns = [figures_of(gpu) for gpu in GPUS]
    names = max(columns, key=len)
    header = ["Cold", *(gpu_facts(gpu).title for gpu in GPUS)]
    rows = [header, ["---"] * len(header)]
    for name in names:
        cells = [column.get(name, "not run") for column in columns]
        rows.append([name, *cells])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    note = footnote(line for gpu in GPUS for line in over_libraries(gpu))
    return f"{table}\n\n{note}" if note else table


def draw_picture() -> None:
    lines = list(over_libraries(GPUS[0]))
    rows = pd.concat(
        line.rows.assign(contest=f"{line.label} / {line.against}{line.mark}") for line in lines
    )
    figure, (axes,) = panels(1, height=0.85 + 0.17 * len(lines), width=4.6)
    # seaborn jitters the points with NumPy's global generator.
    np.random.seed(0)
    sns.stripplot(
        rows, x="speedup", y="contest", hue="verdict", palette=VERDICT_COLOURS, size=2.5, ax=axes
    )
    sns.pointplot(
        rows,
        x="speedup",
        y="contest",
        estimator=geometric_mean,
        errorbar=None,
        linestyle="none",
        marker="|",
        markersize=9,
        color="black",
        label="geometric mean",
        zorder=4,
        ax=axes,
    )
    axes.axvline(1, color=GREY, linestyle="--", linewidth=0.6)
    axes.set(xlabel="Speed over the rival's", ylabel="", title=f"{gpu_facts(GPUS[0]).title}, cold")
    legend_above(figure)
    save(figure, project_root() / "docs" / "headline", ["png"])


def updated_readme() -> str:
    place = re.compile(r"(?<=<!-- headline -->\n).*?(?=<!-- /headline -->)", re.DOTALL)
    return place.sub(lambda _: headline() + "\n", README.read_text(encoding="utf-8"))


if __name__ == "__main__":
    README.write_text(updated_readme(), encoding="utf-8")
    draw_picture()
