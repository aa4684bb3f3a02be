"""The gated delta rule on the emulator, and its references, plans and refusals."""

import random
from dataclasses import replace

import numpy as np
import pytest
from compiled import build_cache
from delta_cases import CASES, PROBLEMS, decoding, launches, planned, sized
from emulator.device import Emulated, Fault
from rooftile_kernels.delta.chunked import EXACT
from rooftile_kernels.delta.kernels import KERNELS
from standin import HARDWARE

from rooftile.build.manifest import build
from rooftile.spec import Tensor, outputs_of

FORWARD = PROBLEMS["gated_delta_bf16"]
BACKWARD = PROBLEMS["gated_delta_backward_bf16_packed"]


@pytest.mark.parametrize("name", CASES)
def test_it_passes_the_check(toolchain, name):
    device = Emulated()
    assert device.fault(*planned(name, device.hardware)) is None


@pytest.mark.parametrize("problem", [FORWARD, BACKWARD], ids=["forward", "backward"])
def test_sweeps_that_overlap_wait_for_their_records(toolchain, problem):
    """The emulator runs launches in turn. Without the one that prepares, a sweep must wait for ever."""
    device = Emulated()
    case = sized(1, 2, 1, 1, 64)
    plan = launches.plan(problem, case, device.hardware)
    assert plan.bytes_to_zero > 0
    assert device.fault(problem, case, plan, ["random"]) is None
    sweeps = [each for each in plan.launches if each.function.symbol == "delta_sweep"]
    with pytest.raises(Fault, match="deadlock"):
        device.fault(problem, case, replace(plan, launches=(sweeps[-1],)), ["random"])


def test_one_long_sequence_is_prepared_on_the_sms_that_its_sweep_leaves():
    prepare, sweep = launches.plan(FORWARD, sized(1, 8192, 16, 32, 128), HARDWARE).launches
    assert sweep.arguments[0]["records.progress"] is not None
    assert prepare.grid[0] + sweep.grid[0] <= HARDWARE.sm_count


def test_the_check_notices_pieces_that_are_not_joined(toolchain):
    device = Emulated()
    problem, case, plan = planned("pieces", device.hardware)
    kept = tuple(each for each in plan.launches if each.function.symbol != "delta_join")
    fault = device.fault(problem, case, replace(plan, launches=kept), ["no_decay"])
    assert "cells are wrong" in fault


@pytest.mark.parametrize("starts", [(1, 3, 9), (0, 3, 8), (0, 12, 9)])
def test_bad_starts_are_refused_on_the_device(toolchain, starts):
    device = Emulated()
    plan = launches.plan(PROBLEMS["gated_delta_bf16_packed"], sized(2, 9, 1, 1, 64), HARDWARE)
    with pytest.raises(Fault, match="cu_seqlens"):
        device.bind(plan.launches[:1], {"starts": np.array(starts, np.int32)})()


def test_the_gradients_past_fp16_are_ones_that_the_chunks_alone_get_wrong(toolchain):
    device = Emulated()
    problem, case, plan = planned("gradients past FP16", device.hardware)
    chunks_alone = replace(plan, launches=plan.launches[:-1])
    assert "cells are wrong" in device.fault(problem, case, chunks_alone)


def first_sequence(problem, case, dataset):
    inputs = problem.inputs(np, np.random.default_rng(0), case, dataset)
    return next(problem.batches(np, inputs, case))


@pytest.mark.parametrize("dataset", ["no_decay", "underflow", "repeated_keys", "beta_0_and_1"])
@pytest.mark.parametrize("problem", [FORWARD, BACKWARD], ids=["forward", "backward"])
def test_float64_chunks_agree_with_the_recurrence(problem, dataset):
    arrays = first_sequence(problem, sized(1, 150, 1, 2, 8), dataset)
    in_chunks = problem.results(np, arrays, EXACT)
    for name, exact in problem.results(np, arrays, None).items():
        np.testing.assert_allclose(in_chunks[name], exact, rtol=0, atol=1e-11 * abs(exact).max())


def test_the_recurrences_gradients_are_its_slopes():
    arrays = first_sequence(BACKWARD, sized(1, 70, 1, 2, 8), "random")
    gradients = BACKWARD.results(np, arrays, None)
    rng = np.random.default_rng(1)

    def loss(name, change):
        results = FORWARD.results(np, arrays | {name: arrays[name] + change}, None)
        of_state = (results["final_state"] * arrays["d_final_state"]).sum()
        return (results["out"] * arrays["grad"]).sum() + of_state

    for name in ("q", "k", "v", "g", "beta", "initial_state"):
        step = 1e-6 * rng.standard_normal(arrays[name].shape)
        gradient = gradients["d_initial_state" if name == "initial_state" else f"d{name}"]
        slope = (loss(name, step) - loss(name, -step)) / 2
        assert (gradient * step).sum() == pytest.approx(slope, rel=1e-5), name


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda each: f"{each.name}-{each.problem.name}")
def test_every_case_fits_back_and_is_planned_from_the_declared_variants(kernel):
    problem = kernel.problem
    rng = random.Random(problem.name)
    drawn = [
        sized(rng.randint(1, 5), rng.randint(1, 40_000), 2, rng.choice((2, 8)), size)
        for size in (64, 128) * 5
    ]
    declared = list(kernel.variants("sm_90a"))
    for case in (*problem.probe_cases("full"), *problem.cold_cases("full"), *drawn):
        tensors = problem.tensors(case)
        assert problem.tensors(problem.fit(tensors)[0]) == tensors
        assert all(each.function in declared for each in kernel.plan(case, HARDWARE).launches)


def test_one_long_sequence_with_few_heads_is_cut_until_it_fills_the_gpu():
    *_, sweep = launches.plan(FORWARD, sized(1, 32768, 2, 4, 128), HARDWARE).launches
    assert sweep.arguments[0]["pieces"] > 4
    assert HARDWARE.sm_count / 2 < sweep.grid[0] <= HARDWARE.sm_count
    assert len(launches.plan(FORWARD, sized(32, 512, 16, 32, 128), HARDWARE).launches) == 2


def test_no_kernel_spills_and_a_sweep_starts_with_the_registers_that_it_hands_on(
    toolchain, tmp_path
):
    case = sized(1, 64, 1, 1, 128)
    plans = [
        launches.plan(FORWARD, case, HARDWARE, pieces=3),
        launches.plan(BACKWARD, case, HARDWARE, pieces=3),
    ]
    functions = [launch.function for plan in plans for launch in plan.launches]
    manifest = build(functions, "sm_90a", tmp_path, caches=[build_cache()])
    for function in functions:
        found = manifest.inspection(function)
        assert found.spill_bytes == 0
        # setmaxnreg would wait for ever if the block had started with fewer.
        assert function.symbol != "delta_sweep" or found.registers == 168


def test_what_cannot_be_done_is_named():
    case = sized(2, 100, 2, 4, 64)
    for change, reason in (
        ({"head_size": 96}, "64 or 128 elements"),
        ({"length": 0}, "at least one token"),
        ({"k_offset": 4}, "heads of k must be"),
        ({"v_stride1": 0}, "heads of v must be"),
        ({"final_state_stride2": 1, "final_state_stride3": 64}, "each sequence of final_state"),
        ({"length": 2**30}, "32-bit"),
    ):
        assert reason in launches.plan(FORWARD, case | change, HARDWARE).reason
    ampere = replace(HARDWARE, target="sm_80")
    assert "sm_90a" in decoding.plan(PROBLEMS["gated_delta_decode_bf16"], case, ampere).reason
    tensors = FORWARD.tensors(case)
    assert outputs_of(tensors) == ["out", "final_state"]
    with pytest.raises(ValueError, match="3 value heads must be a multiple of the 2"):
        FORWARD.fit(tensors | {"v": Tensor("bf16", (2, 100, 3, 64))})
    with pytest.raises(ValueError, match=r"g must have the shape \(2, 100, 4\)"):
        FORWARD.fit(tensors | {"g": Tensor("f32", (2, 100, 2))})
