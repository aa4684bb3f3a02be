"""An experiment's trials, in a real job on the stand-in."""

import json

from conftest import forking_python, run_module

from rooftile.build.manifest import build
from rooftile.measure.trials import MOST_LOST_WORKERS, with_trials
from rooftile.runs import store
from rooftile.spec import Trial

FAMILY = """
import os
import time

import standin

from rooftile import spec


def timed(lab):
    (times,) = lab.sample_cold([lambda: standin.spend(1e-3)], rounds=3)
    yield {"rounds": len(times.seconds), "waits": times.waits}


def wrong(lab):
    raise spec.WrongResult("it is off by one")


RUNS = {
    "first": timed,
    "dies": lambda lab: os._exit(3),
    "hangs": lambda lab: time.sleep(60),
    "wrong": wrong,
    "refused": lambda lab: spec.Unsupported("it is too odd"),
    "last": timed,
}


def trials(seed):
    return [spec.Trial({"case": name, "seed": seed}, run) for name, run in RUNS.items()]


EXPERIMENTS = [
    spec.Experiment("drawn", "drawn", (), lambda lab: (), timed=True, trials=trials),
    spec.Experiment("skipped", "drawn", (), lambda lab: spec.Unsupported("no"), trials=trials),
]
"""


def test_a_trial_that_dies_or_hangs_loses_no_other_row(tmp_path, standin):
    (tmp_path / "mine/trying").mkdir(parents=True)
    (tmp_path / "mine/trying/family.py").write_text(FAMILY)
    build([], "sm_90a", tmp_path / "results/build/sm_90a/trying")
    config = json.dumps({"kernel_paths": str(tmp_path / "mine"), "seed": 7, "timeout_seconds": 3})
    step = ("step", "measure", config, "trying", "h100_sxm", "run/run.json")
    done = run_module("rooftile", *step, cwd=tmp_path, env=standin, python=forking_python())
    assert "trying/drawn: crashed: 3 of 6 rows failed" in done.stdout
    run = store.read_run(tmp_path / "run")
    skipped, *rows = run.rows("drawn")
    assert skipped["status"] == "unsupported"
    assert [(row["case"], row["status"], row["reason"], row["rounds"]) for row in rows] == [
        ("first", "ok", "", "3"),
        ("dies", "crashed", "its process died (exit code 3)", ""),
        ("hangs", "timeout", "did not finish within 3 s", ""),
        ("wrong", "wrong", "it is off by one", ""),
        ("refused", "unsupported", "it is too odd", ""),
        ("last", "ok", "", "3"),
    ]
    assert {row["seed"] for row in rows} == {"7"}
    assert [row["kernel"] for row in run.failures()] == ["trying/drawn"]


def test_trials_stop_once_several_have_cost_a_worker():
    trials = [Trial({"case": number}, None) for number in range(9)]
    asked = []

    def observe(number):
        asked.append(number)
        return {"status": "timeout", "reason": "it hung"}

    result = with_trials({"status": "ok", "observations": []}, trials, observe)
    assert (len(asked), len(result["observations"])) == (MOST_LOST_WORKERS, 9)
    assert result["observations"][-1]["reason"].startswith("not run")
