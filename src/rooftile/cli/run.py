"""`rooftile run`: the workflow, in any folder."""

import os
import sys
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import typer

from rooftile.errors import RooftileError, install_hint
from rooftile.settings.config import project_config, project_root

PASS_ARGUMENTS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}
# These would otherwise go to the home folder.
_CACHES = {
    "XDG_CACHE_HOME": ".",
    "MPLCONFIGDIR": "matplotlib",
    "CUPY_CACHE_DIR": "cupy",
    "CUDA_CACHE_PATH": "cuda",
    "TRITON_CACHE_DIR": "triton",
}
_SUBMITTING = ("--profile", "--executor", "-e")
_SHIPPED_PROFILE = "workflow/profiles/slurm"


def run(context: typer.Context) -> None:
    """Run the workflow in this folder, as `snakemake --cores 1` does in a clone.

    Arguments go to Snakemake, as in `rooftile run paper` or `rooftile run measure --config
    preset=quick`. The targets are build, probe, measure, tables, paper, latex, verify and artifact.
    It writes results/ and .snakemake/ here, and Python's __pycache__ in your families' folders.
    """
    arguments = [_resolved(argument) for argument in context.args]
    schedulers = _schedulers(arguments)
    if "slurm" in schedulers and not find_spec("snakemake_executor_plugin_slurm"):
        raise RooftileError(f"Snakemake's Slurm executor is missing; {install_hint('slurm')}")
    if not os.access(".", os.W_OK):
        raise RooftileError(f"cannot write in {Path.cwd()}")
    for variable, name in _CACHES.items():
        os.environ.setdefault(variable, str(Path(".snakemake", "cache", name).resolve()))
    command = [sys.executable, "-m", "snakemake"]
    if not schedulers:
        # A later --cores overrides this one. On a cluster it would allow only one job at a time.
        command += ["--cores", "1"]
    if not project_config():
        command += ["--snakefile", str(project_root() / "Snakefile")]
    os.execv(sys.executable, command + arguments)


def _schedulers(arguments: list[str]) -> list[str]:
    """The names of the profiles and executors that the arguments ask for."""
    words = []
    for argument in arguments:
        words += argument.split("=", 1)
    return [Path(value).name for option, value in pairwise(words) if option in _SUBMITTING]


def _resolved(argument: str) -> str:
    """The shipped profile is found in the package if this folder has none."""
    if argument.rstrip("/").endswith(_SHIPPED_PROFILE) and not Path(_SHIPPED_PROFILE).exists():
        option, equals, path = argument.rpartition("=")
        return option + equals + str(project_root() / path)
    return argument
