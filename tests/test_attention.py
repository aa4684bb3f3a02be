"""Attention's kernels on the emulator, and its counts and refusals."""

import re
from dataclasses import replace

import pytest
from attention_cases import CASES, PROBLEMS, planned, rule, sized
from conftest import build_cache
from emulator.device import Emulated
from standin import HARDWARE

from rooftile.build.manifest import build
from rooftile.runtime.binding import check_arguments
from rooftile.spec import Plan, Tensor


def auto(problem, case, hardware=HARDWARE):
    return rule.plan(rule.auto, PROBLEMS[f"attention_{problem}"], case, hardware)


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_passes_the_check(toolchain, name):
    _, _, step, sm_count = CASES[name]
    device = Emulated(sm_count=sm_count, shuffled=step != "deterministic")
    assert device.fault(*planned(name, device.hardware)) is None


@pytest.mark.parametrize("name", ["three consumers", "widest blocks", "packed", "largest head"])
def test_ptxas_keeps_the_gemms_asynchronous_and_hardly_spills(toolchain, name, tmp_path):
    _, _, plan = planned(name, HARDWARE)
    launch = plan.launches[-1]
    manifest = build([launch.function], "sm_90a", tmp_path, caches=[build_cache()])
    check_arguments(manifest, launch)
    found = manifest.inspection(launch.function)
    # A few words of a tile's own may wait out its mainloop there.
    assert found.spill_bytes <= 64
    # Each GEMM ends one group, or waiting for the scores would wait for the output too.
    sass = toolchain.run("nvdisasm", "-c", manifest.module(launch.function).cubin(tmp_path))
    assert len(re.findall(r"HGMMA.*gsb0", sass)) == (8 if name == "packed" else 6)
    # setmaxnreg would wait for ever if the block had started with fewer.
    assert found.registers == 65536 // launch.block[0] // 8 * 8


@pytest.mark.parametrize("name", ["backward", "backward packed views", "backward padded"])
def test_the_backward_mainloop_spills_nothing(toolchain, name, tmp_path):
    (launch,) = (each for each in planned(name, HARDWARE)[2].launches if each.block == (384,))
    manifest = build([launch.function], "sm_90a", tmp_path, caches=[build_cache()])
    check_arguments(manifest, launch)
    # setmaxnreg would wait for ever if the block had started with fewer.
    assert manifest.inspection(launch.function).registers == 168
    sass = toolchain.run("nvdisasm", "-c", manifest.module(launch.function).cubin(tmp_path))
    # From the first GEMM of a step to the addition of its dQ.
    step = sass[sass.index("HGMMA") : sass.rindex("UTMAREDG")]
    assert "MUFU.EX2" in step
    assert not re.findall(r"\b(?:LDL|STL)\b", step)


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a"])
def test_every_case_is_planned_within_the_targets_shared_memory(target):
    hardware = replace(
        HARDWARE, target=target, shared_bytes_per_block=(227 if "90" in target else 99) << 10
    )
    for problem in PROBLEMS.values():
        for case in (*problem.probe_cases("full"), *problem.cold_cases("full")):
            for launch in rule.plan(rule.auto, problem, case, hardware).launches:
                assert target in launch.function.opcodes
                assert launch.shared_bytes <= hardware.shared_bytes_per_block


def test_operations_are_counted_as_flash_attention_counts_them():
    def ops(name, queries, keys, **more):
        case = {**sized(2, queries, keys, 8, 2, 64), **more}
        return PROBLEMS[f"attention_fwd_bf16{name}"].ops(case) / (4 * 2 * 8 * 64)

    assert ops("", 100, 100) == 10_000
    assert ops("_causal", 100, 100) == 5000
    assert ops("_causal", 10, 100) == 950
    assert ops("_causal_top_left", 10, 100) == 50
    assert ops("_window", 100, 100, window=10) == 950


def test_fit_recovers_each_probes_arrays():
    for problem in PROBLEMS.values():
        for case in problem.probe_cases("full"):
            assert problem.tensors(problem.fit(problem.tensors(case))[0]) == problem.tensors(case)


def test_what_cannot_be_done_is_named():
    case = sized(1, 64, 64, 4, 2, 64)
    problem = PROBLEMS["attention_fwd_bf16_window"]
    assert auto("fwd_bf16", {**case, "queries": 0}) == Plan(())
    assert "multiple of 8, up to 256" in auto("fwd_bf16", {**case, "head_size": 264}).reason
    assert "k's heads must be" in auto("fwd_bf16", {**case, "k_offset": 1}).reason
    assert "at most 536,870,912" in auto("fwd_bf16", {**case, "keys": 2**30}).reason
    assert "multiple of 16" in auto("decode_bf16_paged", {**case, "page": 8}).reason
    with pytest.raises(ValueError, match="4 heads are no multiple of k's 3"):
        problem.fit({**problem.tensors(case), "k": Tensor("bf16", (1, 64, 3, 64))})
    for scalars, message in (
        ((-1, 5), "scale must be positive"),
        ((1, 0), "window must be from 1"),
    ):
        with pytest.raises(ValueError, match=message):
            problem.check_scalars(dict(zip(problem.scalars, scalars, strict=True)))


def test_no_call_needs_a_memset():
    for problem in PROBLEMS.values():
        for case in (*problem.probe_cases("full"), *problem.cold_cases("full")):
            assert rule.plan(rule.auto, problem, case, HARDWARE).bytes_to_zero == 0


@pytest.mark.parametrize(
    ("case", "symbol", "threads"),
    [
        # Falcon-7B's 71 heads share one of K and V.
        (sized(2, 1, 16384, 71, 1, 64), "decode", 128),
        (sized(2, 64, 16384, 71, 1, 64), "specialised", None),
        (sized(128, 32, 32, 12, 12, 64), "wgmma_tma", 128),
        (sized(128, 32, 32, 16, 16, 80), "specialised", None),
        (sized(16, 32, 32, 16, 16, 80), "decode", 128),
        (sized(256, 1, 100, 16, 16, 64), "decode", 128),
        (sized(256, 1, 4096, 16, 16, 64), "decode", 256),
    ],
)
def test_few_queries_are_decoded_unless_the_keys_are_few_too(case, symbol, threads):
    launch = auto("fwd_bf16", case).launches[0]
    assert launch.function.symbol == f"attention_{symbol}"
    assert threads in (None, launch.block[0])
