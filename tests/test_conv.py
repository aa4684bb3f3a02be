"""The convolution's kernels on the emulator, and its rule, counts and refusals."""

from dataclasses import replace

import numpy as np
import pytest
from conv_cases import CASES, PROBLEMS, layer, planned, plans, rule
from emulator.device import Emulated, load
from numpy_caller import NumpyCaller
from standin import HARDWARE

from rooftile.spec import Tensor

PLAIN = PROBLEMS["conv2d_bf16"]


def symbols(case, hardware=HARDWARE):
    return [each.function.symbol for each in plans.plan(rule.auto, PLAIN, case, hardware).launches]


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_passes_the_check(toolchain, name):
    device = Emulated()
    assert device.fault(*planned(name, device.hardware)) is None


def test_the_rule_sends_each_kind_of_layer_its_own_way():
    assert symbols(layer(256, 14, 256, 256, 3)) == ["implicit_gemm"]
    assert symbols(layer(256, 14, 256, 1024, 1))[0].startswith("gemm_")
    assert symbols(layer(256, 224, 3, 64, 7, 2)) == ["gather"]
    assert symbols(layer(256, 56, 64, 64, 3)) == ["sliding"]
    assert symbols(layer(256, 7, 512, 512, 3)) == ["implicit_gemm"] * 2
    assert symbols(layer(64, 227, 3, 96, 11, 4))[:2] == ["im2col", "im2col"]
    assert symbols(layer(8, 56, 96, 96, 3, groups=96)) == ["stencil"]
    assert symbols(layer(8, 56, 128, 128, 3, groups=32)) == ["halo"]
    assert symbols(layer(8, 56, 64, 64, 3), replace(HARDWARE, target="sm_80"))[0] == "im2col"


def test_every_case_is_planned_and_fit_recovers_its_arrays():
    for case in (
        *PLAIN.probe_cases("full"),
        *PLAIN.cold_cases("full"),
        *PROBLEMS["conv2d_held_out"].cold_cases("full"),
    ):
        assert symbols(case)
        options = {name: case[name] for name in case.keys() & PLAIN.options}
        assert PLAIN.fit(PLAIN.tensors(case))[0] | options == case


def test_work_is_counted_by_group_and_skipped_pixels_are_not_read():
    assert PLAIN.ops(layer(2, 8, 12, 6, 3, groups=3)) == 2 * (2 * 8 * 8) * 6 * (9 * 4)
    assert PLAIN.bytes(layer(1, 8, 16, 16, 1, 2)) == 2 * (16 * 16 + 16 * 16 + 16 * 16)


def test_load_takes_the_stride_and_padding_by_name(toolchain, catalogue):
    conv = load(catalogue, "conv/auto", "conv2d_f16_bias_relu", NumpyCaller(), Emulated())
    x = np.ones((1, 4, 4, 2), "f2")
    weight = np.ones((2, 3, 3, 1), "f2")
    bias = np.zeros(2, "f2")
    assert conv(x, weight, bias)[0, ..., 0].tolist() == [[9, 9], [9, 9]]
    assert conv(x, weight, bias, stride_h=2, padding_h=1)[0, ..., 0].tolist() == [[6, 6], [9, 9]]
    with pytest.raises(ValueError, match="stride_w must be a whole number from 1 to 16,383, not 0"):
        conv(x, weight, bias, stride_w=0)
    with pytest.raises(ValueError, match="smaller than the filter"):
        conv(x, weight, bias, dilation_h=2)


def test_channels_that_make_no_groups_are_named():
    with pytest.raises(ValueError, match="8 channels and 6 filters make no groups of 2"):
        PLAIN.fit({"x": Tensor("bf16", (1, 4, 4, 8)), "weight": Tensor("bf16", (6, 3, 3, 2))})
