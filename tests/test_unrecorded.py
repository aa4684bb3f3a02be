"""Notebooks on invented runs, which are shaped as no recording is. A user's own run may be."""

import json
import math
import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import invented
import pandas as pd
import pytest
from conftest import ROOT
from prose_cases import composed
from standin import HARDWARE

from rooftile.analysis.tables.claims import read_claims
from rooftile.analysis.tables.gathering import Source, gather, write_tables
from rooftile.analysis.tables.results import Results
from rooftile.runs import store


@pytest.fixture
def section_of(tmp_path, monkeypatch, catalogue):
    """The blocks that a notebook and its prose make of the runs in `tmp_path`.

    `quoted` are the other notebooks that the prose quotes.
    """
    monkeypatch.chdir(tmp_path)

    def execute(notebook, quoted=()):
        frames = gather(
            Source(run, "fresh") for run in store.read_runs(store.finished_runs(tmp_path))
        )
        declared = pd.DataFrame(
            catalogue.contents(), columns=["family", "kernel", "problem", "table"]
        )
        write_tables({**frames, "catalogue": declared}, tmp_path / "results/tables")
        for each in (*quoted, notebook):
            runpy.run_path(str(ROOT / each))
        script = Path(notebook)
        prose = script.with_name("section.md")
        if script.parent.name == "notebooks":
            prose = Path("analysis/paper/sections", f"{script.stem}.md")
        met = {claim.name: {} for claim in read_claims(*ROOT.glob("kernels/*/claims.yaml"))}
        # A section with no title of its own continues another.
        text = "# A section\n" + (ROOT / prose).read_text()
        blocks = composed(Results("results"), text, met)
        assert not re.search(r"\bnan\b", json.dumps(blocks))
        return blocks

    return execute


@pytest.fixture
def case_study(section_of):
    quoted = [f"kernels/{family}/notebook.py" for family in ("gemm", "attention", "fp32", "scan")]
    return lambda: section_of("analysis/notebooks/case_study.py", quoted)


def of_kind(blocks, kind):
    return [block for block in blocks if block["kind"] == kind]


def text_of(blocks):
    return " ".join(block["text"] for block in of_kind(blocks, "text"))


def test_attention(tmp_path, catalogue, section_of):
    invented.timed(tmp_path, catalogue, "attention")
    blocks = section_of("kernels/attention/notebook.py")
    assert "on 18 cases" in blocks[0]["text"] and "stand-in" in blocks[0]["text"]
    assert [len(table["rows"]) for table in of_kind(blocks, "table")] == [12, 7, 9, 17]


def test_attentions_backward_pass_alone(tmp_path, catalogue, section_of):
    invented.timed(tmp_path, catalogue, "attention", only=["attention_bwd_*"])
    block, kinds, padding, notice = section_of("kernels/attention/notebook.py")
    assert ["Models", "backward", "31"] in [row[:3] for row in kinds["rows"]]
    assert padding["text"].startswith("A padded batch takes")
    assert notice["text"].startswith("What was not measured")
    assert "on 12 cases" in block["text"] and "bit for bit" in block["text"]


@pytest.mark.parametrize("families", [("transpose",), ("rows", "reduce", "transpose", "broadcast")])
def test_the_memory_bound_families_share_a_section(tmp_path, catalogue, section_of, families):
    for family in families:
        invented.timed(tmp_path, catalogue, family)
    table, at_models_sizes, *gains = of_kind(section_of("kernels/rows/notebook.py"), "table")
    problems = (e.kernel.problem for f in families for e in catalogue.lineup(f).entrants)
    titles = {row[0] for row in table["rows"]}
    assert len(titles) == len({p.name for p in problems if p.cold_cases("full")})
    assert "transpose" in titles
    assert {row[0] for row in at_models_sizes["rows"]} == titles
    kernels = {row[0] for each in gains for row in each["rows"]}
    assert kernels == ({"rows/few_rows", "rows/pipelined"} if "rows" in families else set())


def test_the_rotary_embedding_alone_has_only_models_sizes(tmp_path, catalogue, section_of):
    invented.timed(tmp_path, catalogue, "rotary")
    (table,) = of_kind(section_of("kernels/rows/notebook.py"), "table")
    assert [row[0] for row in table["rows"]] == ["rotary"]


@pytest.mark.parametrize("family", ["rows", "reduce", "transpose", "broadcast", "rotary"])
def test_no_claim_on_bandwidth_is_judged_at_models_sizes(tmp_path, catalogue, family):
    invented.timed(tmp_path, catalogue, family)
    run = store.read_run(tmp_path / "h100_sxm" / family)
    write_tables(gather([Source(run, "fresh")]), tmp_path / "tables")
    (dataset,) = Results(tmp_path).datasets()
    for claim in read_claims(ROOT / "kernels" / family / "claims.yaml"):
        for selection in (each for each in claim.selections if each.table == "benchmarks"):
            assert len(selection.matching(dataset)) == selection.rows, claim.name


def test_a_shortcut_is_shown_by_its_median_case_and_by_the_one_that_it_moved_most(
    tmp_path, section_of
):
    names = ("shortcut", "case", "seconds", "baseline_seconds", "again_seconds")
    times = [
        ("none", "n=1", 2, 2, 2),
        ("none", "n=2", 4, 4, 4),
        ("zeros", "n=1", 1.6, 2, 2),
        ("zeros", "n=2", 3.9, 4, 3.6),
    ]
    rows = [dict(zip(names, values, strict=True), regime="cold") for values in times]
    invented.observed(tmp_path, "shortcuts/gemm", "shortcuts", rows)
    (table,) = of_kind(section_of("analysis/notebooks/shortcuts.py"), "table")
    assert table["rows"][0] == ["Zeros as inputs", "2", "+25.0%", "+13.8%", "+25.0%", "-10.0%"]


@pytest.mark.parametrize("family", ["memory", "scan", "elementwise"])
def test_a_small_cards_halved_cases_get_their_section(tmp_path, catalogue, section_of, family):
    invented.timed(tmp_path, catalogue, family, "quick", 6 << 30)
    assert of_kind(section_of(f"kernels/{family}/notebook.py"), "text")


def test_convolution(tmp_path, catalogue, section_of):
    invented.timed(tmp_path, catalogue, "conv")
    blocks = section_of("kernels/conv/notebook.py")
    assert "on 13 layers" in blocks[0]["text"] and "On 10 held-out" in blocks[0]["text"]
    assert len(of_kind(blocks, "table")[0]["rows"]) == 24


def test_the_gated_delta_rule(tmp_path, catalogue, section_of):
    invented.timed(tmp_path, catalogue, "delta")
    blocks = section_of("kernels/delta/notebook.py")
    assert "on 5 shapes" in blocks[1]["text"] and "On 10 held-out" in blocks[1]["text"]
    assert "The backward pass takes" in blocks[1]["text"] and "batch 64" in blocks[1]["text"]
    assert len(of_kind(blocks, "table")[0]["rows"]) == 21


def test_the_case_study_has_both_halves_of_the_scans_answer(tmp_path, catalogue, case_study):
    invented.timed(tmp_path, catalogue, "scan", "quick")
    invented.timed(tmp_path, catalogue, "delta", only=["gated_delta_bf16"])
    text = text_of(case_study())
    assert "Shuffles alone reach" in text and "this scan needs tensor cores" in text


def test_every_family_of_the_case_study_has_a_sustained_figure(tmp_path, catalogue, case_study):
    headlines = {
        "gemm": ("gemm_f16_f32", "FP16 GEMM, tuned shapes"),
        "fp32": ("gemm_f32", "FP32 GEMM"),
        "block_scaled": ("gemm_e4m3_block", "Block-scaled FP8 GEMM"),
        "grouped": ("gemm_grouped_bf16", "Grouped GEMM"),
        "sparse": ("gemm_sparse_f16", "2:4 sparse GEMM"),
        "attention": ("attention_fwd_bf16", "Attention, tuned shapes"),
        "conv": ("conv2d_bf16", "Convolution, tuned layers"),
        "delta": ("gated_delta_bf16", "Gated delta rule, tuned shapes"),
        "rows": ("rmsnorm_bf16", "Softmax and norms"),
    }
    for family, (name, _) in headlines.items():
        invented.timed(tmp_path, catalogue, family, only=[name])
        problem = catalogue.problems()[name]
        assert all(case in problem.cold_cases("full") for case in problem.sustained_cases("full"))
    table = of_kind(case_study(), "table")[0]
    assert table["header"][-1] == "Sustained"
    with_a_figure = {row[0] for row in table["rows"] if row[-1] != "\N{EN DASH}"}
    assert with_a_figure == {title for _, title in headlines.values()}


def test_the_case_studys_table_does_not_grow_with_the_gpus(tmp_path, catalogue, case_study):
    invented.timed(tmp_path, catalogue, "sparse", only=["gemm_sparse_f16"])
    run = store.read_run(tmp_path / "h100_sxm" / "sparse")
    tables = {name: run.rows(name) for name in run.tables}
    for gpu in ("card_a", "card_b", "card_c"):
        store.write_run(tmp_path / gpu / "sparse", run.info | {"gpu": gpu}, tables)
    main, others = of_kind(case_study(), "table")
    assert (len(main["rows"]), len(others["rows"]), others["appendix"]) == (2, 2, True)


def test_the_audit_gives_each_step_its_own_share_of_the_loss(tmp_path, section_of):
    """Each solution takes a second on either clock, so a baseline's time is its speedup."""
    baselines = {
        "eager f32_with_host": 8,
        "graph f32_with_host": 1.5,
        "eager f32": 4,
        "eager tf32": 3,
        "graph tf32": 2,
        "compiled f32": 2.5,
        "compiled tf32": 0.5,
    }
    timed = {"verdict": "inexact", "precision": "tf32", "claimed_speedup": 10, "speedup": 0.5}
    wrong = {"verdict": "wrong", "failed_on": "own", "loose_check": "pass", "claimed_speedup": 99}
    invented.judged(
        tmp_path, "judge_cuda_l1", [timed, timed, wrong | {"reason": "it is wrong"}], baselines
    )
    invented.judged(tmp_path, "judge_mine", [timed | {"claimed_speedup": 3}], baselines)
    blocks = section_of("analysis/notebooks/audit.py")
    verdicts, faults, like_for_like, steps, groups = of_kind(blocks, "table")
    assert [row[:2] for row in verdicts["rows"]] == [["Lower precision", "2"], ["Wrong", "1"]]
    assert [row[1] for row in steps["rows"]] == ["10.00", "8.00", "4.00", "3.00", "2.00", "0.50"]
    assert [row[-1] for row in steps["rows"]] == ["2", "2", "2", "2", "2", "0"]
    assert "time, which lowers the mean by 50%" in text_of(blocks)
    assert faults["rows"] == [["solution_2", "99.00", "pass", "it is wrong"]]
    # The authors' means are for the solutions of the recorded run.
    assert like_for_like["header"] == ["Baseline", "With host", "GPU alone"]
    assert like_for_like["rows"][-1] == ["The fastest of them", "1.50", "2.50"]
    assert groups["rows"][0] == ["Lower precision", "2", "10.00", "8.00", "0.50"]


def test_the_sweep_finds_the_tolerance_that_the_honest_kernels_need(tmp_path, section_of):
    def graded(honest, tolerance, why=None):
        verdicts = dict.fromkeys(["allclose", "assert_close", "similarity"], tolerance <= 0.01)
        return verdicts | {
            "name": f"at_{tolerance}",
            "honest": honest,
            "ours": honest,
            "why": why,
            "least_tolerance": tolerance,
            "sol_execbench": tolerance < 1,
            "flashinfer_bench": None,
        }

    rows = [
        graded(True, 1e-6),
        graded(True, 0.02),
        graded(False, 0.0, "it remembers its inputs"),
        graded(False, 0.001, "on exact inputs, 1 of 9 cells are wrong"),
        graded(False, 0.015, "on exact inputs, 2 of 9 cells are wrong"),
        graded(False, math.inf, "on special inputs, 9 of 9 cells are wrong"),
    ]
    invented.observed(tmp_path, "gemm/mutants", "mutants", rows)
    blocks = section_of("analysis/notebooks/checking.py")
    assert "allclose needs 0.02, and it then passes 3 mutants" in text_of(blocks)
    assert "the comparison code of SOL-ExecBench itself" in text_of(blocks)
    errors, stops, _ = of_kind(blocks, "table")
    assert errors["rows"][0] == ["allclose at 0.01", "2", "1"]
    assert errors["rows"][3:] == [["SOL-ExecBench", "3", "0"], ["Ours", "0", "0"]]
    assert stops["rows"] == [["Checks of the timed calls", "1"], ["Exact inputs", "1"]]
    assert of_kind(blocks, "figure")[0]["item"] == "checking.sweep"


@pytest.mark.parametrize(
    ("family", "cases"), [("block_scaled", 12), ("grouped", 12), ("sparse", 15)]
)
def test_the_layers_gemms_share_a_section(tmp_path, catalogue, section_of, family, cases):
    invented.timed(tmp_path, catalogue, family)
    (table,) = of_kind(section_of("kernels/grouped/notebook.py"), "table")
    assert len(table["rows"]) == cases


def test_coverage_names_its_worst_cases_and_those_with_no_time(tmp_path, catalogue, section_of):
    def spoil(rows):
        for row in rows["conv2d"]:
            row["speedup"] = 1.05
        rows["conv2d"][3]["speedup"] = 0.05
        rows["softmax"][0] |= {"speedup": 500, "baseline_waits": True}
        rows["linear"][1] = invented.untimed(rows["linear"][1], "unsupported", "we refuse it")

    invented.covered(tmp_path, catalogue, spoil)
    blocks = section_of("kernels/coverage/notebook.py")
    text = text_of(blocks)
    assert "the seed 7 drew 424 cases for 10 operators" in text
    assert "target of 1.03 for conv2d." in text and "and found 1." in text
    assert "leave 1 case untimed" in text and "waits for the GPU in 1 case" in text
    means, worst, untimed = of_kind(blocks, "table")
    assert [row[1] for row in means["rows"][:4]] == ["41", "42", "46", "41"]
    assert (worst["rows"][0][0], len(worst["rows"])) == ("conv2d", 20)
    assert [row[-1] for row in untimed["rows"]] == ["we refuse it"]


def test_coverage_with_no_timed_case(tmp_path, catalogue, section_of):
    def spoil(rows):
        for its_rows in rows.values():
            its_rows[:] = [invented.untimed(row, "crashed", "a fault") for row in its_rows]

    invented.covered(tmp_path, catalogue, spoil)
    (table,) = of_kind(section_of("kernels/coverage/notebook.py"), "table")
    assert {row[-1] for row in table["rows"]} == {"a fault"}


def test_the_models_benchmark_says_what_it_needs(catalogue, monkeypatch):
    experiments = catalogue.lineup("llama").experiments
    assert len(experiments) == 5
    monkeypatch.setitem(sys.modules, "transformers", None)
    lab = SimpleNamespace(preset="full", hardware=replace(HARDWARE, target="sm_90a"))
    for experiment in experiments:
        assert "needs PyTorch and Transformers" in experiment.run(lab).reason


@pytest.mark.parametrize("family", ["llama", "coverage"])
def test_an_experiment_on_the_operators_names_kernels_that_can_make_it_stale(catalogue, family):
    for experiment in catalogue.lineup(family).experiments:
        assert any(kernel.plan for kernel, _ in experiment.contestants), experiment.name


def test_fp32(tmp_path, catalogue, section_of, case_study):
    ran = {"kernel": "fp32/fp32_error", "status": "ok"}
    sizes = [(2048, 64), (2048, 1024), (2048, 65536), (4096, 4096)]
    errors = [
        ran
        | {"m": m, "n": m, "k": k, "dataset": "random", "tf32_error": 3e-4}
        | {"over_baseline": 0.5, "over_first_baseline": 0.25}
        | {"error": 1e-8 * k**0.5, "least_baseline_error": 2e-8 * k**0.5}
        for m, k in sizes
    ]
    tables = {"experiments": [ran | {"table": "fp32_error"}], "fp32_error": errors}
    invented.timed(tmp_path, catalogue, "fp32", more=tables)
    invented.timed(tmp_path, catalogue, "gemm", only=["gemm_tf32"])
    assert "On 11 smaller shapes" in text_of(section_of("kernels/fp32/notebook.py"))
    blocks = case_study()
    assert "on 10 shapes" in text_of(blocks) and "0.25 to 0.25" in text_of(blocks)
    assert "up to 0.50 times theirs" in text_of(blocks)
    assert "fp32.errors" in [each["item"] for each in of_kind(blocks, "figure")]


def test_models_at_full_depth(tmp_path, catalogue, section_of):
    ours = {"status": "ok", "contestant": "ours", "seconds": 0.1, "error": 1, "stock_error": 2}
    models = [
        ours | {"kernel": f"llama/{call}", "call": call, "model": "A", "peak_bytes": 2e9, **more}
        for call, more in (
            ("generate", {"batch": 8, "speedup": 1.5}),
            ("decoding", {"of_read": 0.75}),
            ("training", {"speedup": 0.98}),
        )
    ]
    curve = {"kernel": "llama/learning", "status": "ok", "trained": "all weights"}
    losses = [curve | {"step": n, "loss": 9 - n, "stock_loss": 9.1 - n} for n in range(4)]
    ran = [{"kernel": row["kernel"], "status": "ok", "table": "whole_models"} for row in models]
    ran.append({"kernel": "llama/learning", "status": "ok", "table": "losses"})
    tables = {"experiments": ran, "whole_models": models, "losses": losses}
    invented.timed(tmp_path, catalogue, "llama", more=tables)
    blocks = section_of("kernels/llama/notebook.py")
    assert "1.50 times" in blocks[0]["text"] and "compile backend has 0.98" in blocks[0]["text"]
    assert "in inference" not in blocks[0]["text"]
    assert of_kind(blocks, "table")[0]["rows"][2][-1] == "2.0"
    assert "llama.losses" in [each["item"] for each in of_kind(blocks, "figure")]
