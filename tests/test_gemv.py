"""Decoding's linear layer on the emulator, and its plans and refusals."""

import pytest
from emulator.device import Emulated
from gemv_cases import CASES, PROBLEMS, plan, planned
from standin import HARDWARE

from rooftile.errors import RooftileError
from rooftile.spec import Plan, Tensor

QKV = PROBLEMS["gemv_bf16_qkv"]


@pytest.mark.parametrize("name", CASES)
def test_it_passes_the_check(toolchain, name):
    device = Emulated()
    assert device.fault(*planned(name, device.hardware)) is None


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
def test_every_case_fits_back_and_leaves_room_for_the_next_launch(problem):
    for case in (*problem.probe_cases("full"), *problem.cold_cases("full")):
        tensors = problem.tensors(case)
        assert problem.tensors(problem.fit(tensors)[0]) == tensors
        (launch,) = plan(problem, case, HARDWARE).launches
        assert launch.shared_bytes <= HARDWARE.shared_bytes_per_block // 2
        assert launch.arguments[0]["stages"] >= 1


@pytest.mark.parametrize("name", PROBLEMS)
def test_it_starts_early_only_if_the_weights_are_promised_to_be_constant(name):
    problem = PROBLEMS[name]
    (launch,) = plan(problem, problem.sized(2, 128, 16, 8, 3), HARDWARE).launches
    assert launch.dependent == name.endswith("_constant_weights")


def test_what_cannot_be_done_is_named():
    case = QKV.sized(2, 128, 16, 8, 3)
    assert plan(QKV, {**case, "m": 0}, HARDWARE) == Plan(())
    for change, reason in (
        ({"m": 17}, "at most 16 rows"),
        ({"k": 72}, "multiple of 64"),
        ({"n2": 4}, "multiple of 8 rows"),
        ({"weight2_offset": 4}, "aligned to 16 bytes"),
        ({"x_stride0": 0}, "must be distinct"),
        ({"weight_stride0": 1, "weight_stride1": 16}, "must be contiguous"),
    ):
        assert reason in plan(QKV, {**case, **change}, HARDWARE).reason
    with pytest.raises(ValueError, match=r"weight3 must have the shape \(3, 128\)"):
        QKV.fit({**QKV.tensors(case), "weight3": Tensor("bf16", (3, 64))})
    with pytest.raises(RooftileError, match="a gate needs two matrices"):
        QKV.with_fields({"gate": "silu"})
