"""The Snakemake workflow, run as a user runs it."""

import os
import random
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT, TESTS, TOY, copy_project, paper_text, snakemake, succeeded
from judged import lay_out, solution, task

from rooftile.analysis.documents.notebook import execute
from rooftile.errors import RooftileError
from rooftile.runs import store
from rooftile.workflow.planning import WorkflowPlan, library_code

CONTRACT = [
    "gpu",
    "origin",
    "run",
    "stale",
    "family",
    "problem",
    "kernel",
    "role",
    "case",
    "regime",
    "status",
    "reason",
    "seconds",
    "seconds_low",
    "seconds_high",
    "ops",
    "bytes",
    "noise_floor",
]


def only_recorded(folder, family):
    """A small recording, whose paper is quick to make."""
    run = store.read_run(ROOT / "recorded/h100_sxm" / family)
    tables = {name: run.rows(name) for name in run.tables}
    # With no half for the problem, a row's staleness depends on the kernel alone.
    for row in tables["timings"]:
        row["hash"] = row["hash"].partition("-")[0]
    store.write_run(folder / "few/h100_sxm" / family, run.info, tables)
    return folder / "few"


def benchmarks(folder):
    return pd.read_csv(folder / "results/tables/benchmarks.csv")


@pytest.fixture
def clone(tmp_path):
    """A copy of the project that a test may edit, and the environment that runs it."""
    folder = tmp_path / "a clone é"
    copy_project(folder)

    def run(*arguments, env=()):
        paths = {"PYTHONPATH": os.pathsep.join([str(folder / "src"), str(TESTS)])}
        return snakemake(folder, *arguments, env={**dict(env), **paths}, root=folder)

    return folder, run


def recordings(folder):
    paths = [*folder.glob("recorded/**/*.*"), *folder.glob("few/**/*.*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def halve_the_copy_kernels_block(folder):
    texts = {path: path.read_text() for path in folder.rglob("*.py")}
    (path,) = (path for path, text in texts.items() if '"stream.cu"' in text)
    assert "THREADS = 256" in texts[path]
    path.write_text(texts[path].replace("THREADS = 256", "THREADS = 128"))


def test_with_no_gpu_the_default_target_builds_and_publishes_the_recording(catalogue, built, clone):
    folder, run = clone
    # Compiling one family here is enough. The others come as if from another machine.
    for family in catalogue.families.keys() - {"memory"}:
        shutil.copytree(built(family, "sm_90a"), folder / "results/build/sm_90a" / family)
    few = ("--config", f"recorded={only_recorded(folder, 'memory')}")
    recorded = recordings(folder)
    shuffled = random.Random(1)
    for path in folder.rglob("*.*"):
        moment = 1.6e9 + shuffled.randrange(10**6)
        os.utime(path, (moment, moment))

    said = succeeded(run("--forceall", *few, env={"XDG_CACHE_HOME": str(folder.parent / "cache")}))
    assert "no GPU was found" in said
    assert "] rule build_family: sm_90a memory\n" in said
    assert said.count("memory: compiling ") == 1
    assert "These are recorded measurements" in said
    assert [path.name for path in (folder / "results/build").iterdir()] == ["sm_90a"]
    assert "H100 SXM (recorded," in paper_text(folder)
    assert benchmarks(folder)["stale"].notna().all()
    assert "rule notebooks" not in succeeded(run("--dry-run", *few))

    succeeded(run("tables"))
    rows = benchmarks(folder)
    # The build was for a few recordings, so after an edit it may lack these rules' variants for the others.
    by_rule = ["gemm", "attention", "conv", "block_scaled", "grouped", "sparse", "rows", "delta"]
    assert rows.loc[~rows["family"].isin(by_rule), "stale"].notna().all()

    with (folder / "src/rooftile/include/rooftile/pipeline.cuh").open("a") as header:
        header.write("// An edit.\n")
    said = succeeded(run("build", "--dry-run", "--config", "targets=sm_90a"))
    assert "output: results/build/sm_90a/gemm/manifest.json" in said
    assert "output: results/build/sm_90a/memory/manifest.json" not in said

    # An edited kernel starts no compiler under `tables`, and is stale once it has been built.
    succeeded(run("tables", *few))
    assert benchmarks(folder).query("kernel == 'memory/copy'")["stale"].eq(False).all()
    halve_the_copy_kernels_block(folder)
    assert "build_family" not in succeeded(run("tables", *few))
    assert benchmarks(folder).query("kernel == 'memory/copy'")["stale"].isna().all()
    succeeded(run("results/build/sm_90a/memory/manifest.json"))
    succeeded(run("paper", *few))
    assert benchmarks(folder).query("kernel == 'memory/copy'")["stale"].all()
    assert "stale: memory/copy" in paper_text(folder)

    succeeded(run("--delete-all-output"))
    assert recordings(folder) == recorded


def test_the_workflow_judges_a_folder_into_a_stored_run(tmp_path):
    pytest.importorskip("torch")
    # A task that fails ends before torch.compile, which takes long.
    lay_out(tmp_path, {"square": task("x @ x")}, {"square/mine": solution("x")})
    corpus = "judge={tasks: tasks, solutions: solutions, name: mine, cpu: true, eval: true}"
    environment = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = snakemake(tmp_path, "judge", "--config", "run=theirs", corpus, env=environment)
    assert "measure_family" not in succeeded(done)
    run = store.read_run(tmp_path / "results/runs/theirs/cpu/judge_mine")
    assert [(row["solution"], row["verdict"]) for row in run.rows("verdicts")] == [
        ("square/mine", "bad_task")
    ]
    assert run.info["eval_mode"]


def test_the_paper_has_the_tables_figures(published):
    rows = benchmarks(published)
    assert list(rows.columns[: len(CONTRACT)]) == CONTRACT
    assert set(rows["origin"]) == {"recorded"}
    timed = rows[rows["status"] == "ok"]
    assert timed["seconds"].between(timed["seconds_low"], timed["seconds_high"]).all()
    headline = timed.query(
        "gpu == 'h100_sxm' and kernel == 'gemm/auto' and problem == 'gemm_f16_f32'"
    )
    headline = headline.query("case == 'm=8192 n=8192 k=8192' and regime == 'cold'").iloc[0]
    assert f"{headline.ops / headline.seconds / 1e12:.0f} TFLOP/s" in paper_text(published)
    assert "H100 SXM (recorded," in paper_text(published)
    for output in ("report.html", "figures/roofline_h100_sxm.svg", "figures/roofline_h100_sxm.png"):
        assert (published / "results" / output).stat().st_size > 10_000


def test_each_job_gets_one_line_and_snakemakes_log_keeps_its_inputs(published):
    said = (published / "said").read_text()
    lines = re.findall(r"^\[(\d)/7\] rule (.*)$", said, re.MULTILINE)
    assert [number for number, _ in lines] == list("1234567")
    assert {job for _, job in lines} == {
        "gather_tables",
        "check_claims",
        "notebooks",
        "compose",
        "publish: paper.pdf",
        "publish: report.html",
        "all",
    }
    assert len(said.splitlines()) < 25
    assert "run.json" not in said
    (log,) = re.findall(r"Complete log\(s\): (.*)", said)
    assert "recorded/h100_sxm/gemm/run.json" in Path(log).read_text()


def test_a_failed_job_shows_its_error_and_its_log_and_not_its_inputs(tmp_path, standin):
    shutil.copytree(TESTS / "families/toy", tmp_path / "toy")
    (tmp_path / "toy/claims.yaml").write_text("unfinished: {says: It is fast.}\n")
    config = ("--config", "kernel_paths=toy", "recorded=none")
    done = snakemake(tmp_path, "verify", *config, env=standin)
    assert done.returncode != 0
    assert "[2/3] rule check_claims\n" in done.stdout
    assert "unfinished" in done.stdout
    assert "Error in rule check_claims" in done.stdout
    assert "log: results/logs/claims.log" in done.stdout
    assert "benchmarks.csv" not in done.stdout
    assert "step claims" not in done.stdout


def test_every_part_of_the_library_that_a_rule_depends_on_exists():
    rules = "".join(path.read_text() for path in ROOT.glob("workflow/rules/*.smk"))
    arguments = "".join(re.findall(r"library_code\((.*?)\)", rules, re.DOTALL))
    parts = re.findall(r'"(.*?)"', arguments)
    assert "baselines" in parts
    assert [part for part in parts if not library_code(part)] == []


def test_the_tables_depend_on_built_variants_and_never_ask_for_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"recorded": str(only_recorded(tmp_path, "rotary")), "only": "rotary"}
    variants = Path("results/build/sm_90a/rotary/variants/manifest.json")

    def inputs(*goals):
        manifests = WorkflowPlan(settings, goals).manifests_at_hand
        return [Path(each) for each in manifests if Path(each).parent.name == "variants"]

    assert inputs("tables") == []
    assert inputs("tables", "build") == [variants]
    variants.parent.mkdir(parents=True)
    variants.touch()
    assert inputs("tables") == [variants.absolute()]


def test_with_no_compiler_the_recording_is_published_alone(published):
    assert "Nothing will be built" in (published / "said").read_text()
    assert not (published / "results/build").exists()
    assert benchmarks(published)["stale"].isna().all()


@pytest.mark.parametrize("target", ["probe", "measure"])
def test_measuring_fails_without_a_gpu(tmp_path, target):
    done = snakemake(tmp_path, target)
    assert done.returncode != 0
    assert "no GPU was found" in done.stdout


def test_a_wrong_kernel_fails_the_workflow_only_after_the_report(toolchain, clone, standin):
    folder, run = clone
    recorded = f"recorded={only_recorded(folder, 'memory')}"
    config = ("--config", TOY, "only=toy/*", "preset=quick", recorded)
    done = run(*config, env=standin)
    assert done.returncode != 0
    assert "toy/wrong is wrong" in done.stdout
    assert "1/2 probe twice" in (folder / "results/logs/measure/quick/h100_sxm/toy.log").read_text()
    fresh = benchmarks(folder).query("origin == 'fresh'").set_index("kernel")
    assert fresh["status"].to_dict() == {
        "toy/auto": "ok",
        "toy/library": "ok",
        "toy/wrong": "wrong",
    }
    assert fresh.loc["toy/auto", "speedup"] == pytest.approx(2)
    assert not fresh["stale"].any()
    assert "H100 SXM (recorded," in paper_text(folder)
    assert "H100 SXM (fresh," in paper_text(folder)
    assert "cells are wrong" in (folder / "results/report.html").read_text()
    assert pd.read_csv(folder / "results/tables/lanes.csv")["note"].tolist() == ["'=1+1"]

    # A plot edit measures nothing again; an edit to the timer does; `paper` never does.
    def rules_after_editing(path, *targets):
        with (folder / path).open("a") as file:
            file.write("# An edit.\n")
        return run(*targets, "--dry-run", *config, env=standin).stdout

    said = rules_after_editing("analysis/paper/paper.md")
    assert "rule compose" in said
    assert "rule notebooks" not in said
    said = rules_after_editing("src/rooftile/analysis/figures/roofline.py")
    assert "rule notebooks" in said
    assert "rule measure_family" not in said
    assert "pass --config run=NAME" in said
    assert "rule measure_family" in rules_after_editing("src/rooftile/measure/timing/clock.py")
    said = rules_after_editing("src/rooftile/measure/timing/clock.py", "paper")
    assert not re.search(r"rule \w+_family", said)


def test_a_killed_job_still_leaves_a_paper(toolchain, tmp_path, standin):
    config = ("--config", TOY, "only=toy/auto", f"recorded={only_recorded(tmp_path, 'memory')}")
    done = snakemake(tmp_path, *config, env={**standin, "TOY_KILLS_ITS_JOB": "1"})
    assert done.returncode != 0
    assert not list(tmp_path.glob("results/runs/**/run.json"))
    assert "H100 SXM (recorded," in paper_text(tmp_path)
    assert "The fresh run on the H100 SXM is missing toy." in paper_text(tmp_path)


def test_a_notebook_ignores_the_users_kernel_and_refuses_unknown_parameters(tmp_path, monkeypatch):
    (tmp_path / "kernels/python3").mkdir(parents=True)
    (tmp_path / "kernels/python3/kernel.json").write_text(
        '{"argv": ["false"], "display_name": "x"}'
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    script = tmp_path / "sample.py"
    script.write_text(
        '# %% tags=["parameters"]\ngpu = ""\n\n# %%\nprint(type(gpu), gpu * 2)\nleak = 1\n'
    )
    other = tmp_path / "other.py"
    other.write_text('# %% tags=["parameters"]\ngpu = ""\n\n# %%\nassert "leak" not in dir()\n')
    execute([script, other], tmp_path, {"gpu": "4090"})
    assert "<class 'str'> 40904090" in (tmp_path / "sample.ipynb").read_text()
    with pytest.raises(RooftileError, match="no parameter 'gup'; it has gpu"):
        execute([script, other], tmp_path, {"gup": "4090"})
