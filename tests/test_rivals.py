"""A figure whose strongest known rival did not run says so, where it stands."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import seaborn as sns
from conftest import ROOT, paper_text, pdflatex, snakemake, succeeded, without_baselines
from prose_cases import composed
from standin import HARDWARE

from rooftile.analysis.documents.export import Export
from rooftile.analysis.documents.latex import write_latex
from rooftile.analysis.figures.drawing import draw
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.gathering import Source, gather, write_tables
from rooftile.analysis.tables.results import Results
from rooftile.catalogue.families import Entrant
from rooftile.cli import verdicts
from rooftile.errors import RooftileError
from rooftile.runs import store

FORWARD = (
    "attention_fwd_bf16",
    "attention_fwd_bf16_causal",
    "attention_held_out",
    "attention_held_out_causal",
)
FLASH = "attention/flash_3"


def run_without(folder, family, kernel, *problems):
    copy = shutil.copytree(ROOT / "recorded/h100_sxm" / family, folder / "h100_sxm" / family)
    for problem in problems:
        without_baselines(copy, problem, kernel)
    return store.read_run(copy)


@pytest.mark.parametrize(
    ("kernel", "problem", "is_marked"),
    [
        (FLASH, "attention_fwd_bf16", True),
        ("attention/pytorch", "attention_fwd_bf16", False),
        ("rows/pytorch_compiled", "softmax_bf16", True),
        ("scan/cub", "scan_f16", True),
    ],
)
def test_a_speedup_is_marked_unless_the_absent_rival_is_known_to_lose(
    tmp_path, kernel, problem, is_marked
):
    family = kernel.split("/")[0]
    rows = gather([Source(run_without(tmp_path, family, kernel, problem), "fresh")])["benchmarks"]
    rows = rows[(rows["kernel"] == f"{family}/auto") & (rows["problem"] == problem)]
    rows = rows.dropna(subset="speedup")
    assert set(rows["absent_rivals"].fillna("")) == {kernel if is_marked else ""}
    assert set(rows["note"].fillna("").str.contains("did not run")) == {is_marked}


def test_a_notebook_that_names_no_timings_gets_the_caveat_too(tmp_path):
    run = run_without(tmp_path, "rows", "rows/pytorch_compiled", "softmax_bf16")
    write_tables(gather([Source(run, "fresh")]), tmp_path / "tables")
    results = Results(tmp_path)
    timings = tidy.timings(results)
    norm = timings.query("problem == 'rmsnorm_bf16'")
    export = Export(results, "mine", families=["rows"])
    export.values("all", tidy.speedups(timings))
    export.table("ratios", pd.DataFrame({"Ratio": [2]}))
    export.values("norm", tidy.speedups(norm), rests_on=norm)
    export.save()
    paragraphs = [
        "{{ mine.all.mean }}.",
        "{{ table(mine.ratios) }} We win.",
        "{{ mine.norm.mean }}.",
    ]
    blocks = composed(results, "# Mine\n" + "\n\n".join(paragraphs))
    texts = [each.get("text") or each["caption"] for each in blocks]
    has_caveat = ["(rows/pytorch_compiled) did not run in" in text for text in texts]
    assert has_caveat == [True, True, False]


def test_latex_says_so_beside_a_value_a_table_and_a_figure(tmp_path):
    run = run_without(tmp_path, "rows", "rows/pytorch_compiled", "softmax_bf16")
    write_tables(gather([Source(run, "fresh")]), tmp_path / "tables")
    results = Results(tmp_path)
    timings = tidy.timings(results)
    export = Export(results, "mine", families=["rows"])
    export.values("all", tidy.speedups(timings))
    export.table("ratios", pd.DataFrame({"Ratio": [2]}))
    export.figure("ratios_plot", draw(lambda rows: sns.histplot(rows, x="speedup"), timings))
    export.save()
    write_latex(results, {}, tmp_path)
    body = r"\result{mine.all.cases} \result{notices} \resulttable{mine.ratios} \resultfigure{mine.ratios_plot}"
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\input{results}"
    text = pdflatex(tmp_path, preamble + r"\begin{document}" + body + r"\end{document}")
    assert text.count("\N{DAGGER}") == 2
    assert text.count("did not run") == 3


def test_a_paper_without_flash_attention_says_so_beside_each_figure(tmp_path, no_compiler):
    run_without(tmp_path / "results/runs/full", "attention", FLASH, *FORWARD)
    succeeded(snakemake(tmp_path, "paper", "--config", "recorded=none", env=no_compiler))
    assert f"({FLASH}) did not run here" in paper_text(tmp_path).partition("1 Introduction")[0]

    def texts(name):
        blocks = json.loads((tmp_path / f"results/sections/{name}.json").read_text())["blocks"]
        return [block.get("text") or block["caption"] for block in blocks]

    for opening in ("In BF16", "Forward attention on 16,384", "Forward attention on the held"):
        (text,) = (text for text in texts("attention") if text.startswith(opening))
        assert FLASH in text
    (backward,) = (text for text in texts("attention") if "the backward pass has" in text)
    assert "did not run" not in backward
    assert all("may be too high" in text for text in texts("summary"))
    assert "may be too high" in texts("conclusion")[0].partition("our attention has")[2]
    assert f"{FLASH} did not run" in (tmp_path / "results/report.html").read_text()


def test_bench_says_so_under_the_mean(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = run_without(tmp_path, "attention", FLASH, "attention_fwd_bf16")
    verdicts.report([run], tmp_path / "none", tmp_path / "bench", {})
    tables = {table.split(",")[0]: table for table in capsys.readouterr().out.split("\n\n")}
    assert f"({FLASH}) did not run" in tables["attention/auto on attention_fwd_bf16"]
    assert "did not run" not in tables["attention/auto on attention_fwd_bf16_causal"]


def test_min_speedup_passes_no_kernel_that_had_no_baseline():
    rows = pd.DataFrame(
        {
            "kernel": ["mine/fast", "mine/alone"],
            "problem": ["first", "second"],
            "speedup": [2.0, None],
            "baseline": ["library/first", None],
        }
    ).assign(status="ok", role="ours", case="n=1")
    chosen = [Entrant(name, None) for name in rows["kernel"]]
    with pytest.raises(RooftileError, match="none was timed beside mine/alone on second"):
        verdicts.conclude([], rows, chosen, min_speedup=1.5)


def library_of(catalogue, kernel, problem):
    (entrant,) = (
        each
        for each in catalogue.lineup(kernel.split("/")[0]).entrants
        if (each.id, each.kernel.problem.name) == (kernel, problem)
    )
    return entrant.kernel.library, entrant.kernel.problem.cold_cases("full")[0]


def test_flash_attention_3_and_cusparselt_state_their_own_versions(
    catalogue, tmp_path, monkeypatch
):
    torch = pytest.importorskip("torch")
    installed = tmp_path / "fa3_fwd-9.8.7.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: fa3_fwd\nVersion: 9.8.7\n")
    (installed / "top_level.txt").write_text("fa3_fwd_interface\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(torch.backends.cusparselt, "version", lambda: 801)
    flash, _ = library_of(catalogue, "attention/flash_3", "attention_fwd_bf16")
    assert flash.version().startswith("FlashAttention-3 (fa3_fwd 9.8.7), torch 2.")
    sparse, _ = library_of(catalogue, "sparse/cusparselt", "gemm_sparse_f16")
    assert sparse.version().startswith("cuSPARSELt 0.8.1, torch 2.")
    recorded = store.read_run(ROOT / "recorded/h100_sxm/sparse").rows("timings")
    assert "cuSPARSELt 0.8.0, torch 2.11.0+cu130" in {row["library"] for row in recorded}


@pytest.mark.parametrize(
    ("kernel", "problem", "target"),
    [
        ("attention/pytorch", "attention_fwd_bf16", "sm_75"),
        ("attention/flash_3", "attention_fwd_bf16", "sm_120"),
        ("sparse/cusparselt", "gemm_sparse_f16", "sm_75"),
        ("sparse/cusparselt", "gemm_sparse_e4m3_fast", "sm_80"),
        ("grouped/pytorch", "gemm_grouped_bf16", "sm_75"),
        ("rows/pytorch_compiled", "softmax_bf16", "sm_75"),
    ],
)
def test_a_rival_is_skipped_on_a_card_where_it_would_raise(catalogue, kernel, problem, target):
    library, case = library_of(catalogue, kernel, problem)
    assert f"on {target}" in library.variants(case, replace(HARDWARE, target=target)).reason
