"""Softmax, the norms, reductions, transposes and broadcasts on the emulator; and their plans."""

import math
import sys
from dataclasses import replace

import pytest
from conftest import build_cache
from emulator.device import Emulated
from memory_bound_cases import CASES, CATALOGUE, KERNELS, case_of, planned, rows
from standin import HARDWARE

from rooftile.build.manifest import build
from rooftile.build.variants import common_cards, whole_set
from rooftile.spec import Tensor


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_passes_the_check(toolchain, name):
    device = Emulated()
    assert device.fault(*planned(name, device.hardware)) is None


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_every_case_gets_launches_that_the_driver_takes(target):
    for kernel in KERNELS.values():
        problem = kernel.problem
        for case in (*problem.probe_cases("full"), *problem.cold_cases("full")):
            tensors = problem.tensors(case)
            fitted_case, _ = problem.fit(tensors)
            assert problem.tensors(fitted_case) == tensors
            for launch in kernel.plan(case, replace(HARDWARE, target=target)).launches:
                assert target in launch.function.opcodes
                assert 0 < launch.grid[0] < 2**31
                assert math.prod(launch.grid[1:]) < 2**16
                # Only the transpose has no shuffles, which need whole warps.
                assert math.prod(launch.block) % 32 == 0 or launch.function.symbol == "transpose"
                assert math.prod(launch.block[2:]) <= 64


def test_hopper_reads_every_timed_row_once():
    for name in ("softmax_bf16", "rmsnorm_residual_bf16", "layernorm_backward_bf16"):
        for case in KERNELS[name].problem.cold_cases("full"):
            assert KERNELS[name].plan(case, HARDWARE).launches[0].function.source.defines["HELD"]


def sources_of(kernel, case):
    plan = kernel.plan(case, HARDWARE)
    return [launch.function.source.name for launch in plan.launches]


@pytest.mark.parametrize(
    ("name", "case", "source"),
    [
        ("rmsnorm_bf16", rows(32, 4096), "few_rows"),
        ("rmsnorm_bf16", rows(65536, 4096), "norm"),
        ("rmsnorm_bf16", rows(32, 32768), "norm"),
        ("log_softmax_bf16", rows(256, 51865), "peeled"),
        ("log_softmax_bf16", rows(256, 51868), "softmax"),
        ("softmax_bf16", rows(2, 1_200_001), "softmax"),
        ("layernorm_bf16", rows(2048, 4096), "few_rows"),
        ("layernorm_bf16", rows(4096, 768), "norm"),
        ("layernorm_backward_bf16", rows(8192, 4096), "pipelined"),
        ("layernorm_backward_bf16", rows(8192, 4097), "norm_backward"),
        ("layernorm_backward_bf16", rows(8192, 32768), "pipelined"),
        ("layernorm_backward_bf16", rows(2048, 128256), "norm_backward"),
    ],
)
def test_auto_chooses_a_specialist_where_it_is_preferred_and_takes_the_case(name, case, source):
    assert sources_of(KERNELS[name], case)[0] == source


@pytest.mark.parametrize("name", ["rmsnorm_backward_bf16", "layernorm_backward_bf16"])
@pytest.mark.parametrize("length", [768, 4097, 32768])
def test_frozen_parameters_take_one_launch_and_keep_no_sums(name, length):
    assert len(KERNELS[name].plan(rows(500, length), HARDWARE).launches) > 1
    frozen = KERNELS[f"{name}_frozen"].plan(rows(500, length), HARDWARE)
    assert len(frozen.launches) == 1
    assert frozen.workspace_bytes == 0


@pytest.mark.parametrize("target", ["sm_75", "sm_86", "sm_90a"])
def test_auto_launches_only_what_it_declares(target):
    card = common_cards(target)[0]
    for name in ("softmax_f16", "layernorm_f32", "rmsnorm_backward_f16", "layernorm_backward_f32"):
        auto = KERNELS[name]
        declared = whole_set([auto], target)
        for length in (1, 8, 100, 197, 768, 2880, 4100, 8192, 16384, 50257, 65536):
            for launch in auto.plan(rows(50, length), card).launches:
                assert launch.function in declared
                assert launch.shared_bytes < card.shared_bytes_per_block


def test_liger_says_why_it_does_not_run(monkeypatch):
    liger = {k.problem.name: k for k in CATALOGUE.families["rows"].kernels if k.name == "liger"}
    variants = liger["layernorm_backward_bf16"].library.variants
    monkeypatch.setitem(sys.modules, "liger_kernel", None)
    assert "needs Liger" in variants(rows(32, 4096), HARDWARE).reason
    assert "up to 65,536" in variants(rows(32, 128256), HARDWARE).reason


@pytest.mark.parametrize("name", ["rmsnorm_residual_bf16", "transpose_bf16"])
def test_ptxas_keeps_whole_vectors_and_does_not_spill(toolchain, name, tmp_path):
    kernel = KERNELS[name]
    case = kernel.problem.cold_cases("full")[0]
    (launch,) = kernel.plan(case, HARDWARE).launches
    manifest = build([launch.function], "sm_90a", tmp_path, caches=[build_cache()])
    found = manifest.inspection(launch.function)
    assert found.spill_bytes == 0
    assert found.opcodes["STG.E.128"] == 8


def test_axes_that_broadcast_alike_become_one():
    assert case_of((2, 3, 1, 4, 5), (1, 4, 5)) == {
        "size0": 6,
        "size1": 20,
        "a_axes": 3,
        "b_axes": 2,
    }


def test_what_cannot_be_done_is_named():
    norm = KERNELS["rmsnorm_bf16"]
    x = Tensor("bf16", (2, 3, 8))
    assert "from 1 to" in norm.plan(rows(3, 0), HARDWARE).reason
    assert "contiguous" in norm.plan(rows(3, 8, x_stride0=1, x_stride1=3), HARDWARE).reason
    with pytest.raises(ValueError, match=r"weight must have the shape \(8,\), not \(2, 4\)"):
        norm.problem.fit({"x": x, "weight": Tensor("bf16", (2, 4))})
    nine = case_of((2, 1) * 4 + (2,), (1, 2) * 4 + (1,))
    assert "at most 8" in KERNELS["broadcast_add_f32"].plan(nine, HARDWARE).reason
