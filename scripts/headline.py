"""Rewrites the README's headline table and picture from recorded/. Run it after recording."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from rooftile import runs
from rooftile.analysis.benchmarks import summarise
from rooftile.analysis.headlines import headline_figure, headlines, judged_timings
from rooftile.analysis.notebook import execute
from rooftile.analysis.results import Results
from rooftile.analysis.section import set_aside_timings
from rooftile.analysis.style import save
from rooftile.analysis.tables import Source, gather, write_tables
from rooftile.analysis.wording import mean_with_interval, span
from rooftile.config import gpu_facts, project_root

README = project_root() / "README.md"
RECORDED, GPUS = project_root() / "recorded", ("h100_sxm", "h200")
# Each family's library, and the problems that get a row.
CONTESTS = {
    "gemm": (
        "cuBLASLt",
        ("gemm_f16_f32", "gemm_bf16", "gemm_e4m3", "gemm_held_out", "gemm_models"),
    ),
    "block_scaled": ("cuBLASLt", ("gemm_e4m3_block",)),
    "sparse": ("cuSPARSELt", ("gemm_sparse_f16", "gemm_sparse_e4m3")),
    "conv": ("cuDNN", ("conv2d_bf16", "conv2d_held_out")),
}
# Where the library is far slower than usual, it would flatter a mean: at an odd K, and on a stem.
FLATTERING = r" k=\d*[13579]$| channels=3 "


def recording(gpu: str, families: str = "*") -> list[runs.Run]:
    return runs.read_runs(sorted((RECORDED / gpu).glob(f"{families}/{runs.INDEX}")))


def auto(gpu: str, family: str) -> pd.DataFrame:
    rows = [row for run in recording(gpu, f"{family}*") for row in summarise(run)]
    return pd.DataFrame(rows).query(
        f"kernel == '{family}/auto' and regime == 'cold' and status == 'ok'"
    )


def over_libraries(gpu: str) -> Iterator[tuple[str, str]]:
    for family, (library, problems) in CONTESTS.items():
        if not recording(gpu, family):
            continue
        for problem, timed in auto(gpu, family).query(f"problem in {problems}").groupby("problem"):
            rows = timed[~timed["case"].str.contains(FLATTERING)]
            yield (
                f"`{problem}` over {library}, {len(rows)} shapes",
                f"{mean_with_interval(rows['speedup'])}; worst {rows['speedup'].min():.2f}; "
                f"up to {(rows['ops'] / rows['seconds']).max() / 1e12:,.0f} TFLOP/s",
            )


def figures_of(gpu: str) -> dict[str, str]:
    cells = dict(over_libraries(gpu))
    scans = auto(gpu, "scan").query("problem == 'scan_f16' and bytes > 2**30")
    cells[f"`scan_f16` over a copy, {len(scans)} lengths"] = span(scans["of_limit"], ".2f")
    maps = auto(gpu, "elementwise").sort_values("bytes").drop_duplicates("problem", keep="last")
    cells[f"Elementwise over a copy, {len(maps)} problems"] = span(maps["of_limit"], ".2f")
    checks = pd.read_csv(runs.read_run(RECORDED / gpu / "numerics").path("model_check"))
    cells["Mismatches of the adders' model"] = (
        f"{checks['mismatches'].sum()} in {checks['results'].sum():,}"
    )
    return cells


def headline() -> str:
    columns = [figures_of(gpu) for gpu in GPUS]
    rows = [["Cold", *(gpu_facts(gpu).title for gpu in GPUS)], ["---"] * (1 + len(GPUS))]
    rows += [[name, *(column.get(name, "not run") for column in columns)] for name in columns[0]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw_picture() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sources = (Source(run, "recorded") for run in recording(GPUS[0]))
        write_tables(gather(sources), Path(scratch, "tables"))
        # These notebooks say which comparisons the means leave out.
        execute(
            {name: project_root() / f"kernels/{name}/notebook.py" for name in ("gemm", "conv")},
            Path(scratch),
            {"results_folder": scratch},
        )
        results = Results(scratch)
        (dataset,) = results.datasets()
        figure = headline_figure(
            list(headlines(judged_timings(dataset, set_aside_timings(results)))), width=4.2
        )
        figure.axes[0].set_title(dataset.title)
        save(figure, project_root() / "docs" / "headline", ["png"])


def updated_readme() -> str:
    place = re.compile(r"(?<=<!-- headline -->\n).*?(?=<!-- /headline -->)", re.DOTALL)
    return place.sub(lambda _: headline() + "\n", README.read_text(encoding="utf-8"))


if __name__ == "__main__":
    README.write_text(updated_readme(), encoding="utf-8")
    draw_picture()
