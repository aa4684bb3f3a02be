"""The check's own kernels, and what only real streams and real tools can show."""

import itertools
import shutil
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
from conftest import run_module

from rooftile import accuracy, datasets, spec
from rooftile.catalogue.families import Entrant
from rooftile.formats import decode, encode
from rooftile.measure.cases import probed_cases
from rooftile.measure.check.grading import compare
from rooftile.measure.experiments import observe
from rooftile.measure.probe import CaseRunner
from rooftile.measure.timing.clock import EFFORTS
from rooftile.runs.store import FAILURES
from rooftile.runtime.binding import Runtime

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


def nvcc_options(nvcc):
    return ["--nvcc", nvcc] if nvcc else []


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64", "e4m3", "e5m2"])
@pytest.mark.parametrize("dataset", ["random", "range", "special"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_one_pass_tally_is_the_reference_on_the_host(device, dtype, dataset):
    rng = np.random.default_rng(1)
    xp = device.xp
    stored = datasets.draw(np, rng, (5003,), dtype, dataset)
    exact = decode(np, stored, dtype) * (1 + 1e-3 * rng.normal(size=5003))
    got = np.resize(encode(np, exact, dtype), 12000)
    got[::977] = stored[:13]
    bounded = accuracy.rounded(np, exact, dtype)
    shares = spec.Answer(exact, bounded.bound, signed_zeros=True, noise=0.25, drift=0.1)
    for answer in (bounded, shares, spec.Answer(encode(np, exact, dtype))):
        moved = spec.Answer(
            *(xp.asarray(x) if hasattr(x, "shape") else x for x in vars(answer).values())
        )
        expected = compare(np, got, spec.Tensor(dtype, got.shape), answer)[0]
        assert expected.wrong
        np.testing.assert_allclose(
            device.tally(xp.asarray(got), dtype, moved), expected, rtol=1e-6, atol=1e-9
        )


def test_a_checksum_sees_every_byte_at_any_alignment_and_their_order(device):
    memory = device.xp.asarray(np.random.default_rng(1).integers(0, 255, 300, "u1"))
    for part in (memory[3:7], memory[5:70], memory[16:48]):
        sums = set(device.checksums([part]))
        for index in range(part.size):
            part[index] += 1
            sums.update(device.checksums([part]))
            part[index] -= 1
        assert len(sums) == part.size + 1
    assert len(set(device.checksums([memory[:32], device.xp.roll(memory[:32], 16)]))) == 2


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_subnormals_survive_encoding_on_the_gpu(device, dtype):
    values = (
        decode(np, datasets.any_finite(np, np.random.default_rng(1), (5000,), dtype), dtype) * 0.9
    )
    np.testing.assert_array_equal(
        encode(device.xp, device.xp.asarray(values), dtype).get(), encode(np, values, dtype)
    )


class RmsNorm(spec.Problem):
    """With the default inputs, two outputs and a padded input."""

    def tensors(self, case):
        shape = (case["rows"], case["columns"])
        x = spec.Tensor("f16", shape, strides=(shape[1] + 64, 1))
        return {
            "x": x,
            "out": spec.Tensor("f16", shape),
            "scale": spec.Tensor("f32", shape[:1], access="write"),
        }

    def answer(self, xp, inputs, case, dataset):
        x = decode(xp, inputs["x"], "f16")
        scale = 1 / xp.sqrt((x * x).mean(axis=1) + 1e-6)
        out = accuracy.rounded(xp, x * scale[:, None], "f16", 16)
        return {"out": out, "scale": accuracy.rounded(xp, scale, "f32", 16)}

    def ops(self, case):
        return 3 * case["rows"] * case["columns"]

    def probe_cases(self, preset):
        return []

    def cold_cases(self, preset):
        return [{"rows": 512, "columns": 1024}]


def test_pytorch_may_return_its_results_and_a_wait_on_the_host_is_noted(device):
    torch = pytest.importorskip("torch")
    problem = RmsNorm("rms_norm", "f16", "scalar")
    case = {"rows": 512, "columns": 1024}

    def returns(x):
        scale = torch.rsqrt(x.float().square().mean(dim=1) + 1e-6)
        return (x * scale[:, None]).half(), scale

    def waits(x):
        bool(x[0, 0])
        return returns(x)

    def stale(x):
        return torch.empty(x.shape, dtype=x.dtype, device="cuda"), returns(x)[1]

    entrants = [
        Entrant(f.__name__, spec.python_kernel(f.__name__, problem, f, arrays="torch"))
        for f in (returns, waits, stale)
    ]
    runner = CaseRunner(Runtime(device, None), entrants, case, 1, nullcontext)
    statuses = {name: (row["status"], row.get("reason")) for name, (row,) in runner.probe().items()}
    assert statuses.pop("stale")[0] == "wrong"
    assert statuses == {"returns": ("ok", None), "waits": ("ok", None)}
    rows = runner.time("cold", EFFORTS["quick"], {"returns": [""], "waits": [""]})
    assert [row["status"] for (row,) in rows.values()] == ["ok", "ok"], rows
    assert rows["returns"][0]["note"] is None
    assert "waits on the host" in rows["waits"][0]["note"]


@pytest.mark.skipif(not shutil.which("ncu"), reason="Nsight Compute is not on the PATH")
def test_a_time_under_nsight_compute_is_invalid(tmp_path, nvcc):
    profiler = ["ncu", "--clock-control=none", "--kernel-name=nothing", "--target-processes=all"]
    bench = ["bench", "memory/copy", "--case", "bytes=4096", *nvcc_options(nvcc)]
    command = [*profiler, sys.executable, "-m", "rooftile", *bench]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False
    )
    assert (
        "memory/copy is invalid at bytes=4096: not timed: it ran under a profiler" in done.stdout
    ), done


@pytest.mark.skipif(
    not shutil.which("compute-sanitizer"), reason="compute-sanitizer is not on the PATH"
)
class TestSanitizers:
    @pytest.mark.parametrize("kernels", ["gemm/auto", "scan/auto", "elementwise/auto", "memory"])
    def test_they_are_clean(self, tmp_path, nvcc, kernels):
        options = ("--sanitize", "--preset=full", *nvcc_options(nvcc))
        done = run_module("rooftile", "check", kernels, *options, cwd=tmp_path)
        assert done.returncode == 0, done.stdout
        assert done.stdout.count(" is clean.") == 3

    def test_each_finds_a_fault_that_the_results_do_not_show(self, tmp_path, nvcc, request):
        folder = request.path.with_name("families") / "unsanitary"
        options = ("--sanitize", *nvcc_options(nvcc))
        done = run_module("rooftile", "check", folder, *options, cwd=tmp_path)
        assert done.returncode == 1
        for tool in ("memcheck", "racecheck"):
            assert f"{tool} found errors" in done.stdout, done.stdout
        assert "is wrong" not in done.stdout


def test_our_fp8_error_is_no_worse_than_the_librarys_at_any_k(catalogue, runtime_of):
    (experiment,) = (e for e in catalogue.families["gemm"].experiments if e.name == "fp8_error")
    outcome = observe(runtime_of("gemm"), experiment, "full", 1)
    if outcome["status"] == "unsupported":
        pytest.skip(outcome["reason"])
    assert max(row["k"] for row in outcome["observations"]) == 65536
    assert [row for row in outcome["observations"] if row["over_baseline"] > 1.001] == []


@pytest.mark.parametrize("family", ["gemm", "scan", "elementwise"])
def test_no_honest_kernel_is_refused_over_ten_seeds(catalogue, runtime_of, family):
    """Every kernel and baseline, on a small probe case of each problem, and on its longest sum."""
    runtime = runtime_of(family)
    entrants = catalogue.lineup(family).entrants
    if family == "gemm":
        # A job never gives these the probes, and cuBLASLt misses our bound on some of one element.
        entrants = [each for each in entrants if not each.kernel.timed_only]
    refused = []
    for problem in {e.kernel.problem.name: e.kernel.problem for e in entrants}.values():
        own = [e for e in entrants if e.kernel.problem is problem and e.kernel.role != "limit"]
        small = [c for c in probed_cases(problem, "full", None) if problem.bytes(c) < 1 << 23]
        whole_tiles = [case for case in small if case.get("length") == 256]
        cases = (whole_tiles or small)[:1]
        if family != "elementwise":
            by_depth = sorted(small, key=lambda case: list(case.values())[-1])
            cases += by_depth[-1:]
        for case, seed in itertools.product(cases, range(2, 12)):
            rows = CaseRunner(runtime, own, case, seed, nullcontext).probe()
            for kernel, variants in rows.items():
                refused += [
                    (kernel, row["reason"]) for row in variants if row["status"] in FAILURES
                ]
    assert refused == []
