"""`rooftile check`, and the notes that `bench` puts beside a time."""

import re
import shutil

import pytest
from conftest import TESTS, succeeded

from rooftile.runs import store

pytestmark = pytest.mark.usefixtures("toolchain")
CONTESTANTS = """
import standin
from rooftile_kernels.gemm.problems import GEMM_F16_F32 as ORIGINAL

import rooftile
from rooftile import spec

PROBLEM = rooftile.problem("gemm_f16_f32")
assert PROBLEM is ORIGINAL


def wide(a, b, out):
    out[...] = a.astype("f8") @ b.astype("f8")
    standin.spend(2e-4)


def narrow(a, b, out):
    out[...] = 0
    for i in range(a.shape[1]):
        out += a[:, i, None].astype("f4") * b[i].astype("f4")
    standin.spend(1e-4)


def waits(a, b, out):
    wide(a, b, out)
    standin.current.synchronize()


class Small(type(PROBLEM)):
    def probe_cases(self, preset):
        return [{"m": 8, "n": 24, "k": 40}]


SMALL = Small("small", "f16", "tensor", "f32", layout="nn", basic=True)
KERNELS = [
    spec.python_kernel("wide", SMALL, wide, role="baseline"),
    spec.python_kernel("narrow", SMALL, narrow),
    spec.python_kernel("waits", SMALL, waits),
]
"""


@pytest.fixture
def toy(tmp_path):
    return shutil.copytree(TESTS / "families/toy", tmp_path / "toy")


def test_it_validates_and_neither_times_nor_stores(rooftile, toy, tmp_path, standin):
    done = rooftile("check", toy, env=standin)
    assert done.returncode == 1
    assert re.search(r"toy/auto +twice +ok +2 ", done.stdout)
    assert re.search(r"toy/wrong +twice +wrong", done.stdout)
    assert not (tmp_path / "results").exists()


def test_with_no_gpu_it_inspects_and_says_that_nothing_was_validated(rooftile, toy):
    said = succeeded(rooftile("check", toy))
    assert re.search(r"toy/auto +twice +sm_90a +\d+ +0 +FADD", said)
    assert "These kernels are not validated." in said


def test_with_no_gpu_it_finds_a_launch_that_does_not_fit(rooftile, toy):
    source = toy / "family.py"
    source.write_text(source.read_text().replace('spec.Value("s32"', 'spec.Value("s64"'))
    done = rooftile("check", toy)
    assert done.returncode == 1
    assert "toy/auto at n=7" in done.stdout


def test_it_says_so_if_the_sanitizer_is_absent(rooftile, toy, standin, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    done = rooftile("check", toy, "--sanitize", env=standin)
    assert done.returncode == 1
    assert "compute-sanitizer" in done.stdout


def test_bench_notes_a_worse_error_and_a_wait_on_the_host(rooftile, tmp_path, standin):
    (tmp_path / "noted").mkdir()
    (tmp_path / "noted/family.py").write_text(CONTESTANTS)
    said = succeeded(rooftile("bench", "noted", "--case", "m=16 n=16 k=512", env=standin))
    assert re.search(r"Note on noted/narrow: its error is \d+\.\d times the baseline's", said)
    assert "Note on noted/waits: waits on the host" in said
    assert "Note on noted/wide" not in said


def test_a_time_under_a_profiler_is_invalid(rooftile, toy, tmp_path, standin):
    done = rooftile("bench", toy, env={**standin, "CUDA_INJECTION64_PATH": "/a/profiler.so"})
    assert done.returncode == 1
    timings = store.read_run(tmp_path / "results/bench/1/h100_sxm/toy").rows("timings")
    (row,) = (row for row in timings if row["kernel"] == "toy/auto")
    assert row["status"] == "invalid"
    assert "profiler" in row["reason"]


def test_the_sanitizers_leave_out_a_small_view_that_spans_gigabytes(catalogue):
    from standin import HARDWARE

    from rooftile.measure.profile.sanitizer import small_cases
    from rooftile.spec.views import is_far

    (kernel,) = (e.kernel for e in catalogue.matching(["gemm_bf16_bias"]) if e.kernel.plan)
    probes = kernel.problem.probe_cases("full")
    far = [case for case in probes if is_far(kernel.problem.tensors(case))]
    chosen = small_cases(kernel, probes, HARDWARE)
    assert far
    assert len(chosen) > 10
    assert not any(case in chosen for case in far)


def test_the_sanitizers_run_code_that_two_problems_share_on_the_smaller_case(catalogue):
    from standin import HARDWARE

    from rooftile.measure.profile.isolated_call import Exercise
    from rooftile.measure.profile.sanitizer import without_large_repeats

    kernels = {e.kernel.problem.name: e.kernel for e in catalogue.matching(["gemm/auto"])}

    def call(problem, m, k):
        return kernels[problem], Exercise(None, "gemm/auto", problem, {"m": m, "n": 4096, "k": k})

    calls = [
        call("gemm_models", 4096, 8192),
        call("gemm_bf16", 4096, 4096),
        call("gemm_f16", 4096, 8192),
        call("gemm_bf16", 1, 64),
        call("gemm_models", 1, 64),
    ]
    kept = without_large_repeats(calls, HARDWARE)
    assert [each in kept for _, each in calls] == [False, True, True, True, True]


def test_the_sanitizers_leave_out_baselines_unless_only_they_were_named(catalogue):
    from rooftile.measure.profile.sanitizer import without_baselines

    entrants = catalogue.lineup("attention", ["attention_fwd_f16"]).entrants
    calls = [(entrant.kernel, entrant.id) for entrant in entrants]
    ours, *baselines = calls
    assert ours[1] == "attention/auto" and baselines
    assert without_baselines(calls) == [ours]
    assert without_baselines(baselines) == baselines


def test_a_sanitizers_case_shrinks_and_keeps_its_code_and_its_ragged_edge(catalogue):
    from standin import HARDWARE

    from rooftile.measure.profile.sanitizer import small_cases

    kernel = next(e.kernel for e in catalogue.matching(["gemm/auto"]) if e.kernel.plan)
    case = {"m": 4096 + 40, "n": 4096 + 8, "k": 16384 + 24}
    (small,) = small_cases(kernel, [case], HARDWARE)
    assert kernel.problem.ops(small) < kernel.problem.ops(case) / 8
    assert [size % 128 for size in small.values()] == [40, 8, 24]
    before = [launch.function for launch in kernel.plan(case, HARDWARE).launches]
    after = [launch.function for launch in kernel.plan(small, HARDWARE).launches]
    assert before == after
