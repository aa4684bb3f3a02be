"""A job that is killed keeps what it had finished, for the same card and code."""

import json
import shutil

import pytest
from conftest import forking_python, run_module, succeeded

from rooftile.build.manifest import build
from rooftile.measure import checkpoint
from rooftile.runs import store

FAMILY = """
import os
import signal
from pathlib import Path

import standin

import rooftile
from rooftile import spec

SHAPES = {"inputs": {"x": "f32[n]"}, "outputs": {"out": "f32[n]"}, "cases": [{"n": 64}]}
NAMES = ("first", "second", "third")


def doubling(name):
    def double(x, out):
        with Path("called").open("a") as file:
            print(name, file=file)
        out[...] = 2 * x
        standin.spend(50e-6)

    return double


def kernel(name):
    problem = rooftile.problem_from(name, lambda x: 2 * x, **SHAPES)
    library = spec.python_kernel("auto", problem, doubling(name)).library

    def variants(case, hardware):
        # A case is asked for once to be probed, and again to be timed.
        probed = Path(f"probed {name} {case['n']}")
        is_timing = "KILLS" in os.environ and probed.exists()
        probed.touch()
        if is_timing and name == "third":
            os.kill(os.getppid(), signal.SIGKILL)
        if is_timing and name == "second":
            raise RuntimeError("as if its worker had been killed first")
        return library.variants(case, hardware)

    return spec.Kernel("auto", problem, library=spec.Library(variants, library.version))


KERNELS = [kernel(name) for name in NAMES]
"""
CARD = {"STANDIN_UUID": "the card of the killed job"}


def measure(folder, env, **settings):
    config = json.dumps({"kernel_paths": str(folder / "mine"), "preset": "quick", **settings})
    step = ("step", "measure", config, "three", "h100_sxm", "run/run.json")
    return run_module("rooftile", *step, cwd=folder, env=env, python=forking_python())


@pytest.fixture
def killed(once, tmp_path, standin):
    """A copy of the folder in which a job was killed while it timed its last problem."""

    def kill(folder):
        (folder / "mine/three").mkdir(parents=True)
        (folder / "mine/three/family.py").write_text(FAMILY)
        build([], "sm_90a", folder / "results/build/sm_90a/three")
        done = measure(folder, standin | CARD | {"KILLS": "1", "STANDIN_OTHERS": "2"})
        assert done.returncode < 0, done.stdout
        (folder / "called").unlink()

    folder = shutil.copytree(once("killed", kill), tmp_path / "copy")
    assert not (folder / "run/run.json").exists()
    return folder


def called(folder):
    return set((folder / "called").read_text().split())


def test_the_next_job_measures_only_what_had_not_finished(killed, standin):
    with (killed / "run" / checkpoint.FILE).open("a") as file:
        file.write('{"work": "cut off by the ki')
    assert "Going on from an unfinished job" in succeeded(measure(killed, standin | CARD))
    # The second's crash may have come of the kill.
    assert called(killed) == {"second", "third"}
    run = store.read_run(killed / "run")
    outcomes = [(row["problem"], row["status"]) for row in run.rows("timings")]
    assert outcomes == [("first", "ok"), ("second", "ok"), ("third", "ok")]
    assert [row["status"] for row in run.rows("probes")] == ["ok"] * 12
    assert {sample["id"] for sample in run.rows("samples")} == {"0", "1", "2"}
    # The first's four probes and its timing, and the probes of the others' untimed cases.
    assert (run.info["resumed"], run.info["other_processes"]) == (11, 2)
    assert not (killed / "run" / checkpoint.FILE).exists()


@pytest.mark.parametrize("changed", ["the card", "the code", "a setting"])
def test_nothing_is_taken_over_from_another_card_code_or_seed(killed, standin, changed):
    if changed == "the code":
        (killed / "mine/three/family.py").write_text(FAMILY.replace("50e-6", "40e-6"))
    env = standin if changed == "the card" else standin | CARD
    settings = {"seed": 77} if changed == "a setting" else {}
    assert f"Starting afresh: {changed}" in succeeded(measure(killed, env, **settings))
    assert called(killed) == {"first", "second", "third"}
    assert "resumed" not in store.read_run(killed / "run").info


def test_work_is_taken_over_where_the_driver_counts_no_processes(tmp_path):
    killed_job, next_job = checkpoint.Checkpoint(print), checkpoint.Checkpoint(print)
    killed_job.open(tmp_path, {"card": "one"}, None)
    killed_job.keep("case", "asked", "result", 2.0)
    next_job.open(tmp_path, {"card": "one"}, None)
    assert next_job.result("case", "asked") == "result"
    assert next_job.provenance(1.0, None) == {
        "other_processes": None,
        "seconds_spent": 3.0,
        "resumed": 1,
    }
