"""Calling one kernel imports one family's own kernels, and nothing else of any family."""

import json
import os
import subprocess
import sys
from fnmatch import fnmatchcase
from functools import partial

import numpy_caller
import pytest
import standin as standin_backend
from conftest import ROOT, STANDIN, TESTS

import rooftile
from rooftile.build.manifest import build
from rooftile.catalogue import importing
from rooftile.catalogue.families import Catalogue
from rooftile.errors import RooftileError
from rooftile.gpu.device import usable_gpus
from rooftile.runtime import loaded
from rooftile.runtime.lookup import find_kernel
from rooftile.settings.config import family_folders
from rooftile.spec import TARGETS, Hardware

SHIPPED = family_folders([ROOT / "kernels"])
WITH_OWN_KERNELS = [name for name, folder in SHIPPED.items() if (folder / "kernels.py").exists()]

PROBLEM = """
from rooftile import problem_from, spec

PROBLEM = problem_from(
    "NAME_f32", lambda x: x, inputs={"x": "f32[n]"}, outputs={"out": "f32[n]"}, cases=[{"n": 8}]
)


def make(block, name="auto", role="ours"):
    return spec.Kernel(name, PROBLEM, plan=lambda case, hardware: spec.Plan((), block), role=role)
"""
KERNELS = """
from rooftile import spec

from .problem import make

SERVES = ("NAME_*",)
KERNELS = [spec.tunable(make, block=(64, 128))]
"""
FAMILY = """
from rooftile import spec

from . import kernels
from .problem import make

RIVAL = spec.tunable(lambda block: make(block, "rival", "baseline"), block=(1, 2))
KERNELS = [*kernels.KERNELS, RIVAL]
"""
TUNED = """
auto: {first_f32: {h200: {n=8: {block: 128}}}}
rival: {first_f32: {h200: {n=8: {block: 2}}}}
"""
BORROWER = """
import rooftile
from rooftile import spec

KERNELS = [spec.Kernel("auto", rooftile.problem("own_f32"), plan=lambda case, hardware: None)]
"""


def write_family(folder, **files):
    folder.mkdir()
    for stem, text in files.items():
        (folder / f"{stem}.py").write_text(text.replace("NAME", folder.name))


@pytest.fixture
def folders(tmp_path):
    """Two families with a kernels.py, one with only a family.py, and two that are broken."""
    for name in ("first", "second"):
        write_family(tmp_path / name, problem=PROBLEM, kernels=KERNELS, family=FAMILY)
    write_family(tmp_path / "own", family=PROBLEM + "KERNELS = [make(32)]")
    write_family(tmp_path / "raising", kernels='SERVES = ("raising_*",)\n1 / 0', family="1 / 0")
    write_family(tmp_path / "unparsable", kernels="SERVES = (", family="from . import kernels")
    found = family_folders([tmp_path])
    importing.register(found)
    yield found
    importing.register({})


def imported_from(folders):
    """The modules of these families that have been imported."""
    prefixes = tuple(f"{importing.NAMESPACE}.{name}." for name in folders)
    return {name.partition(".")[2] for name in sys.modules if name.startswith(prefixes)}


@pytest.mark.parametrize(
    "look_up",
    [
        lambda folders: find_kernel(folders, "second_f32").kernel.problem,
        lambda folders: find_kernel(folders, "second/auto").kernel.problem,
        lambda folders: rooftile.problem("second_f32"),
        lambda folders: importing.kernel("second/auto", "second_f32").problem,
    ],
)
def test_a_lookup_imports_one_kernels_py(folders, look_up):
    assert look_up(folders).name == "second_f32"
    assert imported_from(folders) == {"second.kernels", "second.problem"}


def test_a_baseline_comes_from_family_py(folders):
    assert find_kernel(folders, "first/rival").kernel.role == "baseline"
    assert imported_from(folders) == {"first.kernels", "first.problem", "first.family"}


@pytest.mark.parametrize("name", ["own_f32", "own/auto"])
def test_a_family_needs_no_kernels_py(folders, name):
    assert find_kernel(folders, name).id == "own/auto"
    assert imported_from(folders) == {"own.family"}


def test_a_kernels_py_without_serves_is_an_ordinary_module(folders):
    (folders["own"] / "kernels.py").write_text("raise ImportError")
    assert find_kernel(folders, "own/auto").id == "own/auto"


def test_a_problem_stands_for_the_auto_of_the_family_that_defines_it(folders, tmp_path):
    for name in ("a_borrower", "z_borrower"):
        write_family(tmp_path / name, family=BORROWER)
    assert find_kernel(family_folders([tmp_path]), "own_f32").id == "own/auto"


def test_a_broken_family_breaks_only_its_own_calls(folders):
    for name in ("raising_f32", "raising/auto"):
        with pytest.raises(RooftileError, match=r"raising/kernels\.py:2: ZeroDivisionError"):
            find_kernel(folders, name)
    with pytest.raises(RooftileError, match=r"unparsable could not be searched.*SyntaxError"):
        find_kernel(folders, "unparsable_f32")
    (folders["first"] / "family.py").write_text("1 / 0")
    sys.modules.pop(f"{importing.NAMESPACE}.first.family")
    assert find_kernel(folders, "first_f32").id == "first/auto"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("first_fp32", "first_f32"), ("frist/auto", "first/auto"), ("first/rivl", "first/rival")],
)
def test_a_misspelt_name_gets_its_suggestion(folders, typed, meant):
    with pytest.raises(RooftileError, match=f"did you mean {meant}"):
        find_kernel(folders, typed)


@pytest.mark.parametrize("name", ["first/auto", "first_f32"])
def test_a_problem_that_the_kernel_does_not_serve_is_refused(folders, name):
    with pytest.raises(RooftileError, match="serves first_f32"):
        find_kernel(folders, name, "second_f32")


def test_tuned_parameters_apply(folders):
    (folders["first"] / "tuned.yaml").write_text(TUNED)
    kernel = find_kernel(folders, "first_f32").kernel
    h200 = Hardware("sm_90a", 132, 232448, 50 << 20, label="h200")
    assert kernel.plan({"n": 8}, h200).workspace_bytes == 128
    assert kernel.plan({"n": 16}, h200).workspace_bytes == 64


def test_a_family_depends_on_the_one_whose_kernel_it_looks_up(folders, tmp_path):
    text = (
        "from rooftile.catalogue.importing import kernel\n"
        "KERNELS = [kernel('first/auto', 'first_f32')]\n"
    )
    write_family(tmp_path / "caller", family=text)
    catalogue = Catalogue([tmp_path / "caller", folders["first"], folders["second"]])
    assert {path.parent.name for path in catalogue.sources("caller")} == {"caller", "first"}


def test_only_a_benchmark_needs_nvmath(monkeypatch):
    monkeypatch.setenv("ROOFTILE_BACKEND", "standin")
    # The stand-in has no CuPy, which `Loaded` would import.
    monkeypatch.setattr(loaded, "Loaded", partial(loaded.Loaded, caller_of=list))
    monkeypatch.setattr(standin_backend, "missing_packages", lambda: ["nvmath"])
    assert "scan/auto" in repr(rooftile.load("scan/auto", problem="scan_f16"))
    with pytest.raises(RooftileError, match="but not nvmath"):
        usable_gpus(TARGETS)
    monkeypatch.setattr(standin_backend, "missing_packages", lambda: ["cupy", "nvmath"])
    with pytest.raises(RooftileError, match="but not cupy;"):
        rooftile.load("scan/auto", problem="scan_f16")


def test_no_cubin_comes_from_the_working_folder(toolchain, tmp_path, monkeypatch, standin):
    for name, value in standin.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    function, _ = numpy_caller.load("toy/auto", TESTS / "families/toy")
    functions = function._entrant.kernel.functions
    planted = tmp_path / "results/build/sm_90a/toy"
    build(functions, "sm_90a", planted)
    for path in planted.glob("twice-*.json"):
        path.write_text(path.read_text().replace('"code_hash": "', '"code_hash": "planted'))
    assert "planted" in build(functions, "sm_90a", planted).inspection(functions[0]).code_hash

    manifest = function._code.runtime(functions, 0).manifest
    assert "planted" not in manifest.inspection(functions[0]).code_hash


# Loads a problem's auto with the stand-in device, and prints every module that it then has.
LOADING = """
import json, sys
from functools import partial
from rooftile.runtime import loaded
loaded.Loaded = partial(loaded.Loaded, caller_of=list)
loaded.load(sys.argv[1], problem=sys.argv[2])
print(json.dumps([name for name, module in sys.modules.items() if hasattr(module, "__file__")]))
"""
NOT_FOR_A_CALL = {"mutants", "baselines", "limits", "notebook", "family", "nvmath", "cudnn"}


def test_every_shipped_auto_is_in_a_kernels_py(catalogue):
    with_auto = {entrant.id.split("/")[0] for entrant in catalogue.matching(["*/auto"])}
    assert with_auto <= set(WITH_OWN_KERNELS)


@pytest.mark.parametrize("name", WITH_OWN_KERNELS)
def test_a_fresh_process_loads_only_the_familys_own_kernels(catalogue, name):
    kernels = catalogue.families[name].kernels
    auto = next((kernel for kernel in kernels if kernel.name == "auto"), None)
    problem = (auto or kernels[0]).problem.name
    loaded = problem if auto else f"{name}/{kernels[0].name}"
    printed = subprocess.check_output(
        [sys.executable, "-c", LOADING, loaded, problem], env=os.environ | STANDIN, text=True
    )
    modules = [module.split(".") for module in json.loads(printed)]
    assert {parts[1] for parts in modules if parts[0] == importing.NAMESPACE} == {name}
    for parts in modules:
        if parts[0] in (importing.NAMESPACE, "rooftile", "nvmath", "cudnn"):
            words = {word for part in parts for word in part.split("_")}
            assert words.isdisjoint(NOT_FOR_A_CALL), ".".join(parts)


@pytest.mark.parametrize("name", WITH_OWN_KERNELS)
def test_serves_matches_exactly_the_familys_problems(catalogue, name):
    importing.register(catalogue.folders)
    own = importing.load_own_kernels(SHIPPED[name])
    whole = catalogue.families[name]
    matched = set()
    for pattern in importing.served_patterns(SHIPPED[name]):
        names = {problem for problem in catalogue.problems() if fnmatchcase(problem, pattern)}
        assert names, f"{pattern} matches no problem"
        matched |= names
    assert matched == own.problems.keys() == whole.problems.keys()

    listed = {(kernel.name, kernel.problem.name) for kernel in own.kernels}
    ours = {(kernel.name, kernel.problem.name) for kernel in whole.kernels if kernel.role == "ours"}
    assert listed == ours
