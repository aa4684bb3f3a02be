"""A researcher's own paper, made as docs/paper.md says, from an installed wheel in an empty folder."""

import os
import re
import shlex
import shutil
import tarfile
from types import SimpleNamespace

import pandas as pd
import pytest
import walkthrough
from conftest import ROOT, STANDIN, TESTS, paper_text, pdflatex, succeeded
from installing import install_into, run, wheel_of
from preloaded import preloaded_python

from rooftile.runs import store

pytestmark = pytest.mark.xdist_group("project")
OURS = ("What Is Left of a Win", "mutant", "cuBLASLt", "gemm/", "attention", "H200")
GPU = {"ROOFTILE_BACKEND": STANDIN["ROOFTILE_BACKEND"], "PYTHONPATH": str(TESTS)}
GPU |= {"STANDIN_UUID": f"project-{os.getpid()}", "STANDIN_NUMPY_SECONDS": "6e-5"}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def installed(tmp_path_factory, toolchain):
    """Runs a line of the guide with the installed rooftile. It sees no GPU unless `env` gives it one."""
    home = tmp_path_factory.mktemp("installed")
    install_into(home / "env", wheel_of(ROOT, home))
    # As if it had been installed with the compiler extra.
    (packages,) = home.glob("env/lib/*/site-packages")
    (packages / "nvidia").symlink_to(toolchain.bin.parents[1])
    usual = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
    usual |= {"CUDA_VISIBLE_DEVICES": "", "MPLCONFIGDIR": os.environ["MPLCONFIGDIR"]}

    with preloaded_python(home / "env/bin/python", usual) as python:

        def command(line, folder, env=()):
            words = shlex.split(line, comments=True)
            return run(python, "-m", *words, cwd=folder, env=usual | dict(env))

        yield command


@pytest.fixture(scope="module")
def project(installed, tmp_path_factory):
    """The guide's project with the guide's edits: its paper with no GPU, and then its folder with one."""
    empty = tmp_path_factory.mktemp("empty")
    start, _, make = walkthrough.examples("paper.md", "sh")[0].splitlines()
    succeeded(installed(start, empty))
    folder = empty / "my_paper"
    (notebook,) = walkthrough.examples("paper.md", "python")
    (text,) = walkthrough.examples("paper.md", "markdown")
    (folder / "analysis/notebooks/spread.py").write_text(notebook)
    edit(folder / "analysis/paper/paper.md", "# Appendix", f"{text}\n# Appendix")
    # The stand-in computes on the CPU.
    edit(folder / "kernels/my_norm/family.py", '"rows": 2048', '"rows": 8')
    succeeded(installed(make, folder))
    unmeasured = paper_text(folder)
    said = succeeded(installed(f"{make} all latex verify", folder, GPU))
    return SimpleNamespace(folder=folder, unmeasured=unmeasured, said=said)


def test_with_no_gpu_and_no_recording_the_paper_says_so(project):
    assert project.unmeasured.startswith("A Faster Norm Your Name No measurements are at hand.")
    assert "results have not been measured" in project.unmeasured
    assert [text for text in (*OURS, "H100", "References") if text in project.unmeasured] == []


def test_the_paper_has_the_authors_text_and_results_and_none_of_ours(project):
    paper = paper_text(project.folder)
    assert paper.startswith("A Faster Norm Your Name")
    assert "they have 3.000 [3.000, 3.000] times the speed" in paper
    assert re.search(r"no sample is more than 0\.\d% above its median\. That is too little", paper)
    assert [text for text in OURS if text in paper] == []
    timings = pd.read_csv(project.folder / "results/tables/benchmarks.csv")
    assert set(timings["kernel"]) == {"my_norm/rows", "my_norm/cupy", "my_norm/copy"}
    assert "<h1>A Faster Norm</h1>" in (project.folder / "results/report.html").read_text()
    assert "Of 1 claim made for this GPU, 1 holds." in project.said


def test_the_guides_manuscript_compiles(project):
    (source,) = walkthrough.examples("paper.md", "latex")
    text = pdflatex(project.folder, source)
    assert "has 3.000 [3.000, 3.000] times" in text
    assert "That is a clear gain." in text
    assert "rows=8 n=4096 20.0 us" in text


def test_a_reviewer_verifies_the_recorded_artifact(project, installed, tmp_path):
    folder = shutil.copytree(project.folder, tmp_path / "authors")
    record, verify, archive = walkthrough.examples("paper.md", "sh")[-1].splitlines()
    assert "not measured on a real GPU" in installed(record, folder).stdout
    # Only in this copy does the stand-in's run pass for a real one.
    fresh = store.read_run(folder / "results/runs/full/h100_sxm/my_norm")
    tables = {name: fresh.rows(name) for name in fresh.tables}
    store.write_run(fresh.folder, fresh.info | {"backend": store.CUDA_BACKEND}, tables)
    succeeded(installed(record, folder))
    shutil.rmtree(folder / "results/runs")
    shutil.rmtree(folder / "results/logs")
    succeeded(installed(archive, folder))

    with tarfile.open(folder / "results/rooftile-artifact.tar.gz") as packed:
        packed.extractall(tmp_path, filter="data")
    reviewers = tmp_path / "rooftile"
    wheel = (reviewers / "requirements.txt").read_text().splitlines()[-1].partition("[")[0]
    assert (reviewers / wheel).is_file()
    assert sorted(path.name for path in reviewers.glob("kernels/*")) == ["my_norm"]
    said = succeeded(installed(verify, reviewers))
    assert "1 holds" in said
    assert "only recorded data was checked" in said


def test_init_overwrites_nothing(rooftile, tmp_path):
    (tmp_path / "README.md").write_text("Mine")
    done = rooftile("init", ".")
    assert done.returncode == 1
    assert "already has README.md, so nothing was written" in done.stdout
    assert [path.read_text() for path in tmp_path.iterdir()] == ["Mine"]
