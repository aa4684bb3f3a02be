"""An installed rooftile, away from any checkout. Its dependencies are this environment's."""

import os
import re
import shutil
import tomllib
import zipfile

import pytest
from conftest import ROOT, copy_project, succeeded
from installing import install_into, run, wheel_of
from packaging.requirements import Requirement


@pytest.fixture
def install(tmp_path, no_compiler):
    """Gives a function that runs the installed command in an empty folder, with an empty home."""
    prefix = tmp_path / "l'env é"
    home = tmp_path / "home"
    folder = tmp_path / "mes noyaux é"
    home.mkdir()
    folder.mkdir()
    env = no_compiler | {
        "HOME": str(home),
        "CUDA_VISIBLE_DEVICES": "",
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
    }

    def installed(what):
        install_into(prefix, what)
        return lambda *arguments: run(prefix / "bin/rooftile", *arguments, cwd=folder, env=env)

    return installed, folder, [prefix, home]


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix() for path in paths}


@pytest.mark.xdist_group("published")
def test_a_wheel_of_the_archive_makes_the_clones_paper_and_writes_nowhere_else(
    unpacked, install, published, tmp_path
):
    installed, folder, elsewhere = install
    source = shutil.copytree(unpacked, tmp_path / "source")
    wheel = wheel_of(source, tmp_path)
    with zipfile.ZipFile(wheel) as packed:
        # The library has CUDA sources, headers and templates beside its Python.
        assert files_in(source / "src") - set(packed.namelist()) == set()
    shutil.rmtree(source)
    rooftile = installed(wheel)
    before = {path for place in elsewhere for path in place.rglob("*")}
    said = succeeded(rooftile("run"))
    assert "pip install 'rooftile[compiler]'" in said
    paper = (folder / "results/paper.pdf").read_bytes()
    assert paper == (published / "results/paper.pdf").read_bytes()
    assert paper == (unpacked / "paper.pdf").read_bytes()
    assert {path for place in elsewhere for path in place.rglob("*")} == before
    assert sorted(path.name for path in folder.iterdir()) == [".snakemake", "results"]


def test_from_a_git_url_its_commands_work(install, tmp_path):
    installed, folder, _ = install
    source = tmp_path / "source"
    copy_project(source)
    identity = {"GIT_CONFIG_GLOBAL": os.devnull, "EMAIL": "test@invalid", **os.environ}
    identity |= dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "test")
    for step in (["init"], ["add", "."], ["commit", "-m", "A copy"]):
        succeeded(run("git", *step, cwd=source, env=identity))
    rooftile = installed(f"git+{source.as_uri()}")
    assert "pip install 'rooftile[compiler]'" in succeeded(rooftile("doctor"))
    succeeded(rooftile("new", "mine", "--problem", "scan_f16"))
    assert "mine/starter" in succeeded(rooftile("list", "--path", "mine"))
    succeeded(rooftile("run", "tables"))
    assert (folder / "results/tables/benchmarks.csv").exists()
    done = rooftile("run", "--profile", "workflow/profiles/slurm")
    assert done.returncode == 1
    assert "pip install 'rooftile[slurm]'" in done.stdout or "site file" in done.stdout


@pytest.mark.parametrize(
    ("options", "extras"),
    [
        (["GPU=0"], ["compiler,dev"]),
        (["GPU=1"], ["rivals", "compiler,dev,gpu"]),
        (["GPU=1", "RIVALS=0"], ["compiler,dev,gpu"]),
    ],
)
def test_make_installs_the_rivals_only_beside_a_gpu(options, extras):
    said = succeeded(run("make", "--dry-run", "--always-make", "setup", *options, cwd=ROOT))
    assert re.findall(r"--constraint \S+lock --editable '\.\[(.*)\]'", said) == extras


def test_the_lock_pins_every_rival():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.M))
    rivals = [Requirement(text) for text in project["optional-dependencies"]["rivals"]]
    assert {each.name for each in rivals} >= {"torch", "transformers", "fa3-fwd"}
    assert [each.name for each in rivals if pins[each.name] not in each.specifier] == []


def test_the_extras_allow_the_cuda_libraries_that_pytorch_pins():
    pinned = {  # by torch 2.11.0
        "cuda-toolkit": "13.0.2",
        "nvidia-cublas": "13.1.0.3",
        "nvidia-curand": "10.4.0.35",
        "nvidia-cuda-nvrtc": "13.0.88",
        "nvidia-cuda-runtime": "13.0.96",
        "nvidia-cudnn-cu13": "9.19.0.56",
    }
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    ours = [Requirement(text) for text in (*extras["compiler"], *extras["gpu"])]
    shared = [each for each in ours if each.name in pinned]
    assert shared
    assert [str(each) for each in shared if pinned[each.name] not in each.specifier] == []
