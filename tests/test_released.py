"""What earlier releases showed, wrote and stored must keep working. Never edit tests/released/.

- `docs/` has the programs of b2e1d44's manual.
- `families/` has what its `rooftile new` wrote.
- `run/` was stored by a175d0c, and `run_b2e1d44/` by b2e1d44.
"""

import csv
import shutil
import sys
from types import SimpleNamespace
from unittest.mock import Mock, create_autospec

import numpy as np
import pytest
from conftest import ROOT, TESTS, build_cache, succeeded
from emulator import device as emulator
from numpy_caller import NumpyCaller

import rooftile as package
from rooftile import spec
from rooftile.analysis.tables.gathering import Source, gather
from rooftile.build.manifest import build
from rooftile.catalogue.families import Catalogue
from rooftile.cli.cases import swept
from rooftile.formats import decode, encode
from rooftile.runs import staleness, store
from rooftile.runtime.binding import check_arguments

RELEASED = TESTS / "released"
STORED_RUNS = [RELEASED / name / "h100_sxm/memory" for name in ("run", "run_b2e1d44")]


def program(name):
    return (RELEASED / "docs" / f"{name}.txt").read_text()


def run_program(text, **variables):
    """Its variables afterwards."""
    exec(text, variables)
    return variables


def with_family(folder):
    return Catalogue([ROOT / "kernels", folder])


def as_family(name, parent):
    """A folder whose family.py is one of the manual's programs."""
    folder = parent / f"manual_{name}"
    folder.mkdir()
    (folder / "family.py").write_text(program(name))
    return folder


def assert_builds_and_passes(kernel, case, folder):
    device = emulator.Emulated()
    manifest = build(kernel.functions, "sm_90a", folder, caches=[build_cache()])
    plan = manifest.plan(kernel, case, device.hardware)
    for launch in plan.launches:
        check_arguments(manifest, launch)
    assert device.fault(kernel.problem, case, plan, ["random"]) is None


@pytest.fixture
def without_triton(monkeypatch):
    """Triton needs a GPU, so its kernels are only defined here."""
    pytest.importorskip("torch")
    triton = Mock()
    monkeypatch.setitem(sys.modules, "triton", triton)
    monkeypatch.setitem(sys.modules, "triton.language", triton.language)


@pytest.mark.usefixtures("toolchain")
@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("my_gemm", {"m": 5, "n": 24, "k": 16}),
        ("my_hopper", {"m": 136, "n": 72, "k": 128}),
        ("my_hopper_f16", {"m": 136, "n": 72, "k": 128}),
        ("my_norm", {"rows": 3, "n": 300}),
        ("my_copy", None),
        ("my_scale_add", None),
        ("my_scan", None),
    ],
)
def test_a_cuda_family_builds_and_passes_on_the_emulator(name, case, tmp_path):
    catalogue = with_family(RELEASED / "families" / name)
    kernel = catalogue.families[name].kernels[0]
    assert len(catalogue.lineup(name).entrants) > 1
    if case is None:
        probes = kernel.problem.probe_cases("full")
        small = [each for each in probes if kernel.problem.bytes(each) < 50_000]
        case = max(small, key=kernel.problem.bytes)
    assert_builds_and_passes(kernel, case, tmp_path)


@pytest.mark.usefixtures("without_triton")
@pytest.mark.parametrize("name", ["my_torch_norm", "my_triton_norm"])
def test_a_python_family_meets_its_baseline_and_limit(name):
    entrants = with_family(RELEASED / "families" / name).lineup(name).entrants
    assert [entrant.kernel.role for entrant in entrants] == ["ours", "baseline", "limit"]


@pytest.fixture
def emulated_load(toolchain, monkeypatch):
    """`rooftile.load` takes NumPy arrays, and runs its kernels on the emulator."""

    def load(name, *, problem=None, kernel_paths=None):
        roots = [ROOT / "kernels"]
        if kernel_paths:
            roots.append(RELEASED / "families" / kernel_paths)
        return emulator.load(Catalogue(roots), name, problem, NumpyCaller(), emulator.Emulated())

    monkeypatch.setattr(package, "load", load)


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype("f4")


def bf16(values):
    return encode(np, values, "bf16")


@pytest.mark.usefixtures("emulated_load")
def test_the_manuals_calls():
    gemm, scan, scale_add, starter = program("calling").splitlines()[2:]
    a = small_integers(8, 16)
    b = small_integers(16, 24)
    halves = {"a": a.astype("f2"), "b": b.astype("f2"), "c": np.zeros((8, 24), "f4")}

    def result(line, **arrays):
        return eval(line, {"rooftile": package, **arrays})

    assert result(gemm, **halves) is halves["c"]
    np.testing.assert_array_equal(halves["c"], a @ b)
    np.testing.assert_array_equal(result(starter, **halves), a @ b)
    np.testing.assert_array_equal(result(scan, x=halves["a"]), a.cumsum(axis=-1))
    np.testing.assert_array_equal(result(scale_add, a=a, b=a * a), 2 * a + 3 * a * a)


@pytest.mark.usefixtures("emulated_load")
def test_the_manuals_attention():
    zeros = bf16(np.zeros((1, 2, 1, 128)))
    v = small_integers(1, 2, 1, 128)
    out = run_program(program("attention"), rooftile=package, q=zeros, k=zeros, v=bf16(v))["out"]
    # Every score is the same, so each query gets the mean of the values that it may see.
    np.testing.assert_array_equal(decode(np, out, "bf16")[0], [v[0, 0], v[0].mean(axis=0)])


@pytest.mark.usefixtures("emulated_load")
def test_the_manuals_convolution():
    arrays = {
        "x": bf16(np.ones((1, 4, 4, 2))),
        "weight": bf16(np.ones((2, 3, 3, 1))),
        "bias": bf16([0, -7]),
    }
    out = run_program(program("convolution"), rooftile=package, **arrays)["out"]
    assert decode(np, out, "bf16")[0].tolist() == [[[4, 0], [6, 0]], [[6, 0], [9, 2]]]


@pytest.mark.usefixtures("emulated_load")
def test_the_manuals_sparse_gemm():
    weight = small_integers(128, 128) * (np.arange(128) % 4 < 2)
    x = small_integers(16, 128)
    arrays = {"weight": weight.astype("f2"), "x": x.astype("f2")}
    out = run_program(program("sparse"), rooftile=package, **arrays)["out"]
    np.testing.assert_array_equal(out, weight @ x.T)


def test_the_manuals_dot_product():
    *setup, call = program("numerics").splitlines()
    assert eval(call, run_program("\n".join(setup))) == 1


def test_the_manuals_problem_from_a_function_is_the_one_that_new_wrote():
    assert program("problem_from") in (RELEASED / "families/my_norm/problem.py").read_text()


def test_the_manuals_problem_class_is_checked(toolchain, rooftile, standin, tmp_path):
    folder = as_family("problem_class", tmp_path)
    said = succeeded(rooftile("check", folder, "--case", "rows=8 columns=16", env=standin))
    assert "manual_problem_class/cupy" in said


def test_the_manuals_ptx_kernel_builds_and_passes(toolchain, tmp_path):
    (kernel,) = with_family(as_family("ptx", tmp_path)).families["manual_ptx"].kernels
    (case, *_) = kernel.problem.probe_cases("full")
    assert_builds_and_passes(kernel, {**case, "n": 300}, tmp_path / "build")


@pytest.mark.usefixtures("without_triton")
def test_the_manuals_triton_gemm_meets_ours_and_the_library(tmp_path):
    lineup = with_family(as_family("triton_gemm", tmp_path)).lineup("manual_triton_gemm")
    ids = {entrant.id for entrant in lineup.entrants}
    assert ids == {"manual_triton_gemm/tiled", "gemm/auto", "gemm/cublaslt"}


def test_the_manuals_tunable_kernel():
    def make(block, warps):
        return spec.python_kernel("rows", package.problem("copy"), print)

    (kernel,) = run_program(program("tunable"), spec=spec, make=make)["KERNELS"]
    candidates = [tuple(each.values()) for each in kernel.tuning.candidates()]
    assert candidates == [(1024, 4), (4096, 4), (4096, 8)]


def test_the_manuals_benchmarks_fit_todays_signatures():
    """They need a GPU. tests/test_scripting.py runs such calls on the stand-in."""
    calls = SimpleNamespace(
        bench=create_autospec(package.bench), check=create_autospec(package.check)
    )
    names = dict.fromkeys(["multiply", "fast", "slow", "plain", "my_problem"])
    run_program(program("bench_family") + program("bench_function"), rooftile=calls, **names)
    assert (calls.bench.call_count, calls.check.call_count) == (3, 1)
    sweep = calls.bench.call_args_list[0].kwargs["cases"]
    assert [case["m"] for case in swept(sweep)] == [1024, 2048]


def test_the_manuals_linear_layer(toolchain, catalogue, monkeypatch):
    torch = pytest.importorskip("torch")
    from torch_device import CpuCaller

    from rooftile.torch import replay

    def kernel(name, problem):
        return emulator.load(catalogue, name, problem, CpuCaller(), emulator.Emulated())

    monkeypatch.setattr(replay, "kernel", kernel)
    on_the_cpu = program("torch_linear").replace('"cuda"', '"cpu"').replace("4096", "64")
    variables = run_program(on_the_cpu)
    assert variables["y"].shape == (8, 64)
    assert torch.equal(variables["layer"].bias.grad, torch.full((64,), 8.0).bfloat16())


def test_the_manuals_llama_is_converted(tmp_path):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=96,
        hidden_size=64,
        intermediate_size=72,
        num_hidden_layers=1,
        num_attention_heads=4,
    )
    auto_model = transformers.AutoModelForCausalLM
    auto_model.from_config(config).save_pretrained(tmp_path)
    on_the_cpu = program("llama").replace(".cuda()", "")
    variables = run_program(on_the_cpu, torch=torch, AutoModelForCausalLM=auto_model, name=tmp_path)
    layer = variables["model"].model.layers[0]
    assert any(module.forward.__module__.startswith("rooftile.") for module in layer.modules())


@pytest.mark.parametrize("folder", STORED_RUNS, ids=["a175d0c", "b2e1d44"])
def test_a_stored_run_opens_whole_and_in_todays_form(folder):
    run = store.read_run(folder)
    for table in run.tables:
        with run.path(table).open(newline="") as file:
            stored_rows = list(csv.DictReader(file))
        for stored, row in zip(stored_rows, run.rows(table), strict=True):
            assert tuple(row) == store.COLUMNS.get(table, tuple(stored))
            assert all(row[column].removesuffix("-*") == stored[column] for column in stored)
    assert run.info["declared"]["memory/copy"] == "copy"
    assert store.why_not_recordable(run) is None

    benchmarks = gather([Source(run, "recorded")])["benchmarks"]
    assert len(benchmarks) == len(run.rows("timings"))
    assert (benchmarks["seconds"] > 0).all()


def test_the_first_releases_times_are_what_it_printed():
    rows = gather([Source(store.read_run(STORED_RUNS[0]), "recorded")])["benchmarks"]
    cold = rows[rows["regime"] == "cold"]
    microseconds = dict(zip(cold["kernel"], (cold["seconds"] * 1e6).round(1), strict=True))
    assert microseconds == {
        "memory/copy": 705.7,
        "memory/memcpy": 708.5,
        "memory/read": 675.6,
        "memory/write": 650.7,
    }


def test_an_old_run_of_part_of_a_family_says_nothing_of_the_rest(tmp_path):
    folder = shutil.copytree(STORED_RUNS[0], tmp_path / "memory")
    index = folder / store.INDEX
    index.write_text(index.read_text().replace('"complete": true', '"complete": false'))
    run = store.read_run(folder)
    assert "declared" not in run.info
    assert "left out" in store.why_not_recordable(run)


@pytest.mark.parametrize(
    ("folder", "today", "is_stale"),
    [
        (STORED_RUNS[0], "2faf115f28d5-00000000", False),
        (STORED_RUNS[0], "000000000000-a8502c09", True),
        (STORED_RUNS[1], "2faf115f28d5-a8502c09", False),
        (STORED_RUNS[1], "2faf115f28d5-00000000", True),
    ],
)
def test_a_stored_row_is_judged_by_as_much_of_its_hash_as_it_has(
    catalogue, tmp_path, monkeypatch, folder, today, is_stale
):
    build([], "sm_90a", tmp_path / "sm_90a/memory")
    monkeypatch.setattr(staleness, "kernel_hash", lambda *_: today)
    run = store.read_run(folder)
    assert staleness.staleness(catalogue, tmp_path, run)(run.rows("timings")[0]) is is_stale
