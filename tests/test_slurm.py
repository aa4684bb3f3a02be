"""The shipped profile, on a real Slurm."""

import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
import slurm_cluster
from conftest import ROOT, TOY, paper_text, succeeded
from preloaded import preloaded_python

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.usefixtures("toolchain")]
EXECUTOR = Path(sys.prefix, "slurm")
SITE = """\
build: {partition: cpu}
h100_sxm: {partition: gpu, gres: "gpu:h100:1", minutes: 7}
a100_sxm: {partition: gpu, model: a100, constraint: sxm, minutes: 9}
"""
# This cluster keeps no accounts, and the usual first poll would come after 40 s.
POLLING = (
    "--slurm-status-command=squeue",
    "--slurm-no-account",
    "--latency-wait=2",
    "--slurm-init-seconds-before-status-checks=2",
    "--seconds-between-status-checks=2",
)


@pytest.fixture(scope="module")
def cluster():
    if reason := slurm_cluster.why_not():
        pytest.skip(reason)
    if not (EXECUTOR.exists() or find_spec("snakemake_executor_plugin_slurm")):
        pytest.skip("Snakemake's Slurm executor is not installed; `make test` installs it")
    with slurm_cluster.running_cluster() as running:
        yield running


@pytest.fixture(scope="module")
def python(cluster):
    """Its forks must be in the cluster's network namespace, to reach the controller."""
    # Snakemake looks for its executors as it is imported.
    env = cluster.env | {"PYTHONPATH": str(EXECUTOR)}
    with preloaded_python(sys.executable, env, cluster.enter) as program:
        yield program


@pytest.fixture
def submit(cluster, python, tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/cluster.yaml").write_text(SITE)
    earlier = len(cluster.jobs())

    def run(*config, env=(), root=ROOT):
        command = [python, "-m", "snakemake", "--snakefile", root / "Snakefile"]
        command += ["--profile", root / "workflow/profiles/slurm", *POLLING]
        command += ["--config", "preset=quick", "recorded=none", *config]
        done = cluster.run(*command, env=env, cwd=tmp_path, seconds=360)
        return done, cluster.jobs()[earlier:]

    return run


def test_each_type_goes_to_its_own_gpu_and_says_that_none_is_there(cluster, submit, tmp_path):
    done, jobs = submit("gpus=[h100_sxm,h200]")
    assert done.returncode != 0
    assert "has no entry for h200" in done.stdout
    assert not jobs

    with cluster.watching_devices() as held:
        done, jobs = submit("gpus=[h100_sxm,a100_sxm]", "only=memory/copy")
    assert done.returncode == 1, done.stdout
    builds = [job for job in jobs if "build_family" in job["Comment"]]
    assert len(builds) == 2
    for job in builds:
        assert job["Partition"] == "cpu"
        assert job["JobState"] == "COMPLETED"
        assert job["JobId"] not in held
    for label, model, index, limit in (("h100_sxm", "h100", 0, 7), ("a100_sxm", "a100", 1, 9)):
        (job,) = (job for job in jobs if label in job["Comment"])
        assert f"gpu:{model}:1" in job.get("TresPerNode", job.get("TresPerJob"))
        assert held[job["JobId"]] == f"gpu:{model}:1(IDX:{index})"
        assert (job["Partition"], job["TimeLimit"]) == ("gpu", f"00:0{limit}:00")
        assert job["Features"] == ("sxm" if model == "a100" else "(null)")
        log = tmp_path / f"results/logs/measure/quick/{label}/memory.log"
        assert f"this job is for {label}, and no GPU is present" in log.read_text()
    assert "The fresh run on the H100 SXM is missing memory" in paper_text(tmp_path)


def test_two_types_give_one_paper(submit, tmp_path, standin):
    # Slurm's CUDA_VISIBLE_DEVICES leaves each job only the card that it was given.
    cards = {"STANDIN_NAME": "NVIDIA H100 80GB HBM3;NVIDIA A100-SXM4-80GB"}
    done, jobs = submit("gpus=[h100_sxm,a100_sxm]", TOY, "only=toy/auto", env=standin | cards)
    succeeded(done)
    # Each type has its build, its variants and its measurement.
    assert [job["JobState"] for job in jobs] == ["COMPLETED"] * 6
    measured = pd.read_csv(tmp_path / "results/tables/runs.csv")
    assert dict(zip(measured["gpu"], measured["target"], strict=True)) == {
        "h100_sxm": "sm_90a",
        "a100_sxm": "sm_80",
    }
    for title in ("H100 SXM (fresh", "A100 SXM 80 GB (fresh"):
        assert title in paper_text(tmp_path)
    assert "is missing" not in paper_text(tmp_path)


def test_a_project_of_ones_own_is_measured_and_published_though_a_job_fails(
    submit, rooftile, tmp_path, standin
):
    succeeded(rooftile("init", ".", "--title", "On a Cluster"))
    family = tmp_path / "kernels/my_norm/family.py"
    family.write_text(family.read_text().replace('"rows": 2048', '"rows": 8'))
    cards = {"STANDIN_NAME": "NVIDIA H100 80GB HBM3;Tesla T4", "STANDIN_NUMPY_SECONDS": "6e-5"}
    done, _ = submit("gpus=[h100_sxm,a100_sxm]", env=standin | cards, root=tmp_path)
    assert done.returncode == 1, done.stdout
    paper = paper_text(tmp_path)
    assert paper.startswith("On a Cluster")
    assert "they have 3.000" in paper
    assert "The fresh run on the A100 SXM 80 GB is missing my_norm" in paper
