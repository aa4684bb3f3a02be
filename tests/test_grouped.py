"""The grouped and block-scaled kernels on the emulator, and their rules and refusals."""

from dataclasses import replace

import numpy as np
import pytest
from emulator.device import Emulated, Fault, load
from grouped_cases import CASES, GROUPED, experts, planned, plans, sized
from numpy_caller import NumpyCaller
from standin import HARDWARE

from rooftile.formats import decode, encode
from rooftile.parts.gemm import grouped_problem
from rooftile.spec import Plan


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_passes_the_check(toolchain, name):
    device = Emulated()
    assert device.fault(*planned(name, device.hardware)) is None


@pytest.mark.parametrize("family", ["grouped", "block_scaled"])
def test_every_case_is_planned_and_fit_recovers_its_arrays(catalogue, family):
    for kernel in (each for each in catalogue.families[family].kernels if each.role == "ours"):
        problem = kernel.problem
        for case in (*problem.probe_cases("full"), *problem.cold_cases("full")):
            for launch in kernel.plan(case, HARDWARE).launches:
                assert launch.shared_bytes <= HARDWARE.shared_bytes_per_block
            assert problem.tensors(problem.fit(problem.tensors(case))[0]) == problem.tensors(case)


class DirtyCaller(NumpyCaller):
    """The outputs that it makes start as NaN."""

    def empty(self, tensor):
        array = super().empty(tensor)
        array.view("u1")[...] = 0xFF
        return array


def grouped_ones(catalogue, name, m, n, ends, **named):
    """Ones times ones along a K of 16."""
    problem = catalogue.problems()[name]
    tensors = problem.tensors(sized(len(ends), m, n, 16))
    arrays = {
        array: encode(np, np.ones(tensor.shape), tensor.dtype)
        for array, tensor in tensors.items()
        if array not in ("ends", "out")
    }
    product = load(catalogue, name, None, DirtyCaller(), Emulated())
    return decode(np, product(**arrays, ends=np.int32(ends), **named), problem.out_dtype)


GEMMS = ["gemm_grouped_f16_nn", "gemm_grouped_e4m3_block"]


@pytest.mark.parametrize("name", GEMMS)
@pytest.mark.parametrize("ends", [[2, 2, 3], [0, 0, 0], [1, 70, 149], [1, 70, 150]])
def test_rows_past_the_last_end_are_zeros(toolchain, catalogue, name, ends):
    out = grouped_ones(catalogue, name, 150, 264, ends)
    assert (out[: ends[-1]] == 16).all()
    assert (out[ends[-1] :] == 0).all()


@pytest.mark.parametrize("name", GEMMS)
def test_a_callers_out_keeps_its_rows_past_the_last_end(toolchain, catalogue, name):
    dtype = catalogue.problems()[name].out_dtype
    around = encode(np, np.full((20, 8), 7), dtype)
    grouped_ones(catalogue, name, 5, 8, [2, 2, 3], out=around[8:13])
    assert decode(np, around, dtype).T.tolist() == [[7] * 8 + [16] * 3 + [7] * 9] * 8


@pytest.mark.parametrize("name", GEMMS)
@pytest.mark.parametrize("ends", [[-5, 3, 5], [3, 2, 5], [1, 2, 6], [99, 1, 2**31 - 1], [1, 5, 0]])
def test_ends_that_make_no_sense_are_an_error(toolchain, catalogue, name, ends):
    with pytest.raises(Fault, match="must not be negative, fall, or exceed M"):
        grouped_ones(catalogue, name, 5, 8, ends)


def test_nan_in_a_dropped_token_reaches_no_output(toolchain, catalogue):
    layer = load(catalogue, "moe_top2_bf16", None, DirtyCaller(), Emulated())
    rng = np.random.default_rng(1)
    x = rng.normal(size=(5, 8))
    logits = np.zeros((5, 2), "f4")
    gate_up = encode(np, rng.normal(size=(2, 16, 8)), "bf16")
    down = encode(np, rng.normal(size=(2, 8, 8)), "bf16")
    clean = layer(encode(np, x, "bf16"), logits, gate_up, down, capacity=2)
    x[2:] = np.nan
    logits[2:] = [[np.nan, 0], [np.inf, 0], [-np.inf, -np.inf]]
    spoiled = layer(encode(np, x, "bf16"), logits, gate_up, down, capacity=2)
    assert spoiled.tolist() == clean.tolist()
    assert spoiled[:2].all()
    assert not spoiled[2:].any()


def test_ties_go_to_the_first_expert_and_a_full_one_drops_the_last_tokens():
    chosen, weights = experts.routed(
        np.array([[0.0, 1, 1], [2, 2, 2], [0, 5, np.log(3) + 5]]), 2, 2
    )
    assert chosen.tolist() == [[1, 2], [0, 1], [2, -1]]
    np.testing.assert_allclose(weights, [[0.5, 0.5], [0.5, 0.5], [0.75, 0.25]])


def test_what_cannot_be_done_is_named():
    def plan(*sizes, hardware=HARDWARE):
        return plans.grouped(GROUPED["gemm_grouped_bf16"], sized(*sizes), hardware)

    assert plan(4, 0, 8, 8) == Plan(())
    assert "from 1 to 512 groups" in plan(513, 9, 8, 8).reason
    assert "a's rows must be" in plan(4, 9, 8, 12).reason
    assert "needs sm_90a" in plan(4, 9, 8, 8, hardware=replace(HARDWARE, target="sm_80")).reason
    layer = experts.EXPERTS["moe_top8_bf16"]
    assert "8 experts or more" in plans.experts(layer, experts.sized(3, 8, 8, 7), HARDWARE).reason
    with pytest.raises(ValueError, match="capacity must be a count"):
        layer.check_scalars({"capacity": 1.25})


@pytest.mark.parametrize("dataset", ["exact", "random"])
def test_the_answer_for_many_tiny_groups_is_the_usual_one(catalogue, monkeypatch, dataset):
    problem = catalogue.problems()["gemm_grouped_e4m3_block"]
    case = sized(70, 200, 8, 16)
    inputs = problem.inputs(np, np.random.default_rng(0), case, dataset)
    on_host = problem.answer(np, inputs, case, dataset)
    monkeypatch.setattr(grouped_problem, "MOST_TINY_OPS", 0)
    np.testing.assert_equal(vars(on_host), vars(problem.answer(np, inputs, case, dataset)))
