import json
import shutil

import pytest
from conftest import ROOT, run_module, without_baselines

from rooftile.errors import RooftileError
from rooftile.runs import store

RECORDED = store.finished_runs(ROOT / "recorded")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(
        ROOT / "recorded/h100_sxm/gemm", tmp_path / "results/runs/full/h100_sxm/gemm"
    )


def rewrite(folder, table=None, change=(), **info):
    run = store.read_run(folder)
    tables = {name: run.rows(name) for name in run.tables}
    if table:
        tables[table][0].update(change)
    store.write_run(folder, {**run.info, **info}, tables)


@pytest.mark.parametrize("index", RECORDED, ids=lambda index: "/".join(index.parts[-3:-1]))
def test_every_recording_is_whole_and_fit_to_be_recorded(index):
    assert store.why_not_recordable(store.read_run(index.parent)) is None


def test_a_gpus_recording_stays_under_12_mb():
    assert RECORDED
    for gpu in {index.parents[1] for index in RECORDED}:
        assert sum(path.stat().st_size for path in gpu.rglob("*")) < 12e6


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("samples.csv", lambda text: text[:-40], r"samples\.csv is truncated or was edited"),
        ("run.json", lambda text: text[:100], r"run\.json is damaged"),
        ("run.json", lambda text: "[]", r"run\.json is damaged"),
        (
            "run.json",
            lambda text: json.dumps({**json.loads(text), "format": 99}),
            "format version 99",
        ),
    ],
)
def test_a_damaged_run_is_refused_by_file_and_cause(folder, name, damage, message):
    (folder / name).write_text(damage((folder / name).read_text()))
    with pytest.raises(RooftileError, match=message):
        store.read_run(folder)


def test_one_problem_is_recorded_again_and_replaces_only_its_own_rows(folder, tmp_path):
    kept = tmp_path / "kept"
    whole = store.read_run(folder)
    store.record(whole, kept)
    tables = {name: whole.rows(name) for name in ("functions", "samples")}
    for name in ("probes", "timings"):
        tables[name] = [row for row in whole.rows(name) if row["problem"] == "gemm_bf16"]
    info = {"complete": False, "whole_problems": True, "date": "2030-01-01T00:00:00+00:00"}
    store.write_run(tmp_path / "again", {**whole.info, **info}, tables)
    assert store.why_not_recordable(store.read_run(tmp_path / "again")) is None
    for _ in range(2):
        store.record(store.read_run(tmp_path / "again"), kept)

    family, update = store.read_runs(store.finished_runs(kept))
    assert {row["problem"] for row in update.rows("timings")} == {"gemm_bf16"}
    assert "gemm_bf16" not in {row["problem"] for row in family.rows("timings")}
    assert len(family.rows("timings") + update.rows("timings")) == len(whole.rows("timings"))
    store.record(whole, kept)
    assert [index.parent.name for index in store.finished_runs(kept)] == ["gemm"]


def test_record_replaces_a_family_with_an_exact_copy(folder, tmp_path):
    earlier = tmp_path / "kept/h100_sxm/gemm"
    earlier.mkdir(parents=True)
    (earlier / "old.csv").touch()
    assert run_module("rooftile", "record", "--to", "kept", cwd=tmp_path).returncode == 0
    assert {p.name: p.read_bytes() for p in earlier.iterdir()} == {
        p.name: p.read_bytes() for p in folder.iterdir()
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"preset": "quick"}, "only full runs"),
        ({"complete": False, "whole_problems": False}, "left out"),
        ({"table": "functions", "change": {"flags": "-O3 -G"}}, "debug"),
        (
            {"table": "probes", "change": {"status": "wrong", "reason": "a cell"}},
            "is wrong: a cell",
        ),
    ],
)
def test_record_refuses_and_writes_nothing(folder, tmp_path, change, message):
    rewrite(folder, **change)
    done = run_module("rooftile", "record", "--to", "kept", cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stdout
    assert "Traceback" not in done.stdout
    assert not (tmp_path / "kept").exists()


def test_record_keeps_a_recording_whose_baseline_the_new_run_skipped(folder, tmp_path):
    kept = store.record(store.read_run(folder), tmp_path / "kept")
    before = (kept / "timings.csv").read_bytes()
    without_baselines(folder, "gemm_bf16")
    done = run_module("rooftile", "record", "--to", "kept", cwd=tmp_path)
    assert done.returncode == 1
    assert "gemm/cublaslt was not timed on gemm_bf16 (it is not installed)" in done.stdout
    assert (kept / "timings.csv").read_bytes() == before
    shutil.rmtree(kept)
    assert run_module("rooftile", "record", "--to", "kept", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["ful"], "the runs are: full"), (["--family", "gem"], "it has gemm")],
)
def test_record_names_the_choices(folder, tmp_path, arguments, message):
    done = run_module("rooftile", "record", *arguments, "--to", "kept", cwd=tmp_path)
    assert message in done.stdout


def test_format_1s_fp8_rows_are_read_as_fast_accumulation(folder):
    info = json.loads((folder / store.INDEX).read_text())
    assert "gemm_e4m3" in {row["problem"] for row in store.read_run(folder).rows("timings")}
    (folder / store.INDEX).write_text(json.dumps(info | {"format": 1}))
    old = store.read_run(folder)
    problems = {row["problem"] for row in old.rows("timings")}
    assert {"gemm_e4m3_fast", "gemm_e4m3_rowwise_fast", "gemm_e4m3_fp32_sums"} <= problems
    assert not {"gemm_e4m3", "gemm_e4m3_rowwise"} & problems
    assert "gemm_e4m3_rowwise_fast" in old.info["declared"]["gemm/auto"].split()
    assert "gemm_e4m3_rowwise" not in old.info["declared"]["gemm/auto"].split()
    assert len(old.rows("timings")) == len(old.path("timings").read_text().splitlines()) - 1

    rewrite(folder, "timings", {"problem": "gemm_e4m3"})
    assert store.read_run(folder).rows("timings")[0]["problem"] == "gemm_e4m3"
