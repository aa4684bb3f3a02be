import atexit
import dis
import inspect
import io
import multiprocessing.spawn
import os
import shutil
import subprocess
import sys
import tarfile
import uuid
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import CodeType, SimpleNamespace

import pytest
from compiled import CACHES, build_cache, compile_and_keep_ptx
from filelock import FileLock
from hypothesis import settings
from preloaded import preloaded_python

from rooftile import cli
from rooftile.build.manifest import build
from rooftile.build.toolchain import find_toolchain
from rooftile.catalogue.families import Catalogue
from rooftile.collector import collect_rarely
from rooftile.errors import RooftileError
from rooftile.gpu.discovery import visible_gpus
from rooftile.runs import store

TESTS = Path(__file__).parent
ROOT = TESTS.parent
STANDIN = {
    "ROOFTILE_BACKEND": "standin",
    "PYTHONPATH": os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")])),
}
TOY = f"kernel_paths=[{TESTS / 'families'}]"
# Hundreds of processes start here, and each would compile the library again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The workers already fill the cores, and each process's idle BLAS threads would spin beside them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
# Or glibc would hand each large array back to the kernel, and fault the next one in page by page.
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(256 << 20))
# Or Matplotlib would scan the fonts again in each test that has an XDG_CACHE_HOME of its own.
os.environ.setdefault("MPLCONFIGDIR", str(CACHES / "matplotlib"))
collect_rarely()
# As they are before any test has patched them.
PYTHON = sys.executable
ENVIRONMENT = os.environ | {"PYTHONPATH": ""}

# `--quick` leaves out the tests that use any of these, as a fixture or by name, even through a helper.
COSTLY = {
    # The compiler, and the emulator.
    "toolchain",
    "Emulated",
    "device",
    # The harness, which starts worker processes.
    "standin",
    "STANDIN",
    # The workflow, notebooks, and other new interpreters.
    "once",
    "run_module",
    "forks",
    "judge_in",
    "execute",
    "browser",
    "pdflatex",
}
# The slowest files go first, so that no worker is left alone with them at the end.
FIRST = [
    "test_slurm.py",
    "test_build.py",
    "test_install.py",
    "test_workflow.py",
    "test_partial_runs.py",
    "test_other_cards.py",
    "test_sharing.py",
    "test_interruptions.py",
    "test_own_family.py",
    "test_rivals.py",
    "test_publish.py",
    "test_scripting.py",
    "test_tune.py",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")
    parser.addoption(
        "--every-variant", action="store_true", help="compile all variants for all targets"
    )
    parser.addoption(
        "--quick", action="store_true", help="no compiler, emulator, harness, workflow or browser"
    )


def global_names(code):
    """Those that a function's code looks up, in its lambdas and inner functions too."""
    instructions = dis.get_instructions(code)
    names = {each.argval for each in instructions if each.opname == "LOAD_GLOBAL"}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= global_names(constant)
    return names


@cache
def names_reached(function):
    """The global names that a test uses, and those of every helper under tests/ that it calls."""
    names = set()
    functions = [inspect.unwrap(function)]
    for current in functions:
        for name in global_names(current.__code__):
            names.add(name)
            helper = current.__globals__.get(name)
            if not inspect.isfunction(helper) or helper in functions:
                continue
            if Path(helper.__code__.co_filename).is_relative_to(TESTS):
                functions.append(helper)
    return names


def is_quick(item):
    used = set(item.fixturenames) | names_reached(item.function)
    return not item.get_closest_marker("gpu") and not used & COSTLY


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = [item for item in items if is_quick(item)]
    rank = {name: number for number, name in enumerate(FIRST)}
    items.sort(key=lambda item: rank.get(item.path.name, len(rank)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not visible_gpus():
        if item.config.getoption("--require-gpu"):
            pytest.fail("no GPU is present")
        pytest.skip("no GPU is present")


@pytest.fixture(scope="session")
def toolchain():
    try:
        found = find_toolchain()
    except RooftileError as error:
        pytest.skip(str(error))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rooftile.build.manifest.compile_module", compile_and_keep_ptx)
        yield found


@pytest.fixture(scope="session")
def catalogue():
    return Catalogue([ROOT / "kernels"])


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Makes a costly folder once for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def folder(name, make):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / f"{name}.done").exists():
                (shared / name).mkdir(exist_ok=True)
                make(shared / name)
                (shared / f"{name}.done").touch()
        return shared / name

    return folder


@pytest.fixture(scope="session")
def built(once, catalogue, toolchain):
    """The folder of a family's build for a target; of `functions` alone, if they are given."""

    def folder_of(family, target, functions=None):
        chosen = catalogue.lineup(family).functions() if functions is None else functions
        return once(
            f"build-{family}-{target}-{len(chosen)}",
            lambda folder: build(chosen, target, folder, caches=[build_cache()]),
        )

    return folder_of


@pytest.fixture(scope="session")
def no_compiler(once):
    """An environment whose PATH has what the workflow needs, and no g++."""

    def link(folder):
        for name in ("bash", "mkdir", "tee"):
            (folder / name).symlink_to(shutil.which(name))

    return {"PATH": str(once("programs", link))}


@pytest.fixture(scope="session")
def published(once, no_compiler):
    """Where the default target ran, with neither GPU nor compiler. Its output is in `said`."""

    def publish(folder):
        (folder / "said").write_text(succeeded(snakemake(folder, env=no_compiler)))

    return once("published", publish)


@pytest.fixture(scope="session")
def unpacked(once, published, no_compiler):
    """The archive for deposit, unpacked. Tests that use it belong to the xdist group "published"."""

    def unpack(folder):
        succeeded(snakemake(published, "artifact", env=no_compiler))
        with tarfile.open(published / "results/rooftile-artifact.tar.gz") as archive:
            archive.extractall(folder, filter="data")

    return once("déposé ici", unpack) / "rooftile"


@pytest.fixture
def standin(tmp_path):
    """The environment for a stand-in GPU that no other test can lock."""
    return STANDIN | {
        "STANDIN_UUID": f"test-{uuid.uuid4()}",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }


def succeeded(done):
    assert done.returncode == 0, done.stdout
    return done.stdout


def paper_text(folder):
    return pdf_text(folder / "results/paper.pdf")


def pdf_text(path):
    return _text_of(path.read_bytes())


def pdflatex(folder, source):
    """The text of the PDF that a real LaTeX makes of this source."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    (folder / "main.tex").write_text(source)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "main"]
    subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, check=True)
    return pdf_text(folder / "main.pdf")


@cache
def _text_of(pdf):
    from pypdf import PdfReader  # a GPU host runs its tests without this

    text = " ".join(page.extract_text() for page in PdfReader(io.BytesIO(pdf)).pages)
    unhyphenated = text.replace("\xad\n", "")
    return " ".join(unhyphenated.split())


def altered(folder, factor=1.0, kernel="memory/copy", regimes=None, status="ok", **info):
    """The recorded memory family, with one kernel's times scaled."""
    run = store.read_run(ROOT / "recorded/h100_sxm/memory")
    tables = {name: run.rows(name) for name in run.tables}
    if regimes:
        tables["timings"] = [row for row in tables["timings"] if row["regime"] in regimes]
    chosen = {row["id"]: row for row in tables["timings"] if row["kernel"] == kernel}
    for row in chosen.values():
        row["status"] = status
    for sample in tables["samples"]:
        if sample["id"] in chosen:
            sample["seconds"] = float(sample["seconds"]) * factor
    store.write_run(folder / "h100_sxm/memory", {**run.info, **info}, tables)
    return store.read_run(folder / "h100_sxm/memory")


def without_baselines(folder, problem, kernel=None):
    """Rewrites a run as if this problem's baselines, or one of them, had been skipped."""
    run = store.read_run(folder)
    tables = {name: run.rows(name) for name in run.tables}
    skipped = set()
    for row in tables["timings"]:
        is_chosen = kernel is None or row["kernel"] == kernel
        if row["problem"] == problem and row["role"] == "baseline" and is_chosen:
            row.update(status="unsupported", reason="it is not installed")
            skipped.add(row["id"])
    tables["samples"] = [row for row in tables["samples"] if row["id"] not in skipped]
    store.write_run(folder, run.info, tables)
    return store.read_run(folder)


def copy_project(folder):
    parts = ("src", "kernels", "analysis", "config", "workflow", "profiles", "recorded")
    for part in parts:
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Snakefile", "pyproject.toml", "README.md", "LICENSE", "requirements.lock"):
        shutil.copy(ROOT / name, folder)


@cache
def forking_python():
    """This worker's own server, which the first test that needs it starts."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(preloaded_python(PYTHON, ENVIRONMENT))


@pytest.fixture
def forks(monkeypatch):
    """The commands and Jupyter kernels that this test starts are forks of a preloaded interpreter."""
    # The harness's workers inherit more than their standard streams, so they stay real interpreters.
    multiprocessing.spawn.set_executable(PYTHON)
    monkeypatch.setattr(sys, "executable", forking_python())


def run_module(module, *arguments, cwd, env=None, python=None):
    return subprocess.run(
        [python or sys.executable, "-m", module, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
        check=False,
    )


def snakemake(folder, *arguments, env=None, root=ROOT):
    """The project's workflow, writing into `folder`. It sees no GPU unless `env` gives it one."""
    env = {"CUDA_VISIBLE_DEVICES": "", **(env or {})}
    arguments = ("-s", root / "Snakefile", "-c1", *arguments)
    return run_module("snakemake", *arguments, cwd=folder, env=env, python=forking_python())


@pytest.fixture
def rooftile(tmp_path, monkeypatch, capsys):
    """The command, run in `tmp_path`. It stays in this process, which saves seconds of imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def run(*arguments, env=()):
        for name, value in dict(env).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(sys, "argv", ["rooftile", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return SimpleNamespace(returncode=ended.value.code, stdout="".join(capsys.readouterr()))

    return run
