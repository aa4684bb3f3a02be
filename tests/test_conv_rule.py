"""The rule of `conv/auto` and the plans of its kernels. tests/test_conv.py emulates those."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest
from conv_cases import PROBLEMS, Sizes, groupwise, halo, layer, planned, plans, rule, stencil
from emulator.device import Emulated, Fault, load
from numpy_caller import NumpyCaller
from rooftile_kernels.conv.divisor import divisor
from standin import HARDWARE

LIGHT = PROBLEMS["conv2d_light"]
AMPERE = replace(HARDWARE, target="sm_80", shared_bytes_per_block=99 << 10)


def launches(case, hardware=HARDWARE, way=rule.auto):
    return plans.plan(way, LIGHT, case, hardware).launches


def symbols(case, hardware=HARDWARE, way=rule.auto):
    return [launch.function.symbol for launch in launches(case, hardware, way)]


def test_the_rule_sends_each_kind_of_layer_its_own_way():
    for width in (4, 8, 16, 24, 32):
        assert symbols(layer(64, 28, 8 * width, 8 * width, 3, groups=8)) == ["halo"]
    assert symbols(layer(16, 160, 32, 64, 3, 2)) == ["halo"]
    assert symbols(layer(64, 112, 64, 16, 1)) == ["halo"]
    assert symbols(layer(16, 160, 32, 32, 3)) == ["halo"]
    assert symbols(layer(64, 14, 896, 896, 3, groups=16)) == ["halo"]
    assert symbols(layer(64, 14, 1232, 1232, 3, groups=11)) == ["groupwise"]
    assert symbols(layer(64, 14, 1024, 1024, 3, groups=8))[0] in ("implicit_gemm", "sliding")
    assert symbols(layer(64, 28, 52, 52, 3)) == ["im2col", "im2col", "halo"]
    assert symbols(layer(18, 8, 1280, 2560, 3, 2))[0] == "im2col"
    assert "im2col" not in symbols(layer(8, 8, 1280, 1280, 3))
    assert symbols(layer(64, 28, 58, 58, 3, groups=58)) == ["stencil"]
    assert symbols(layer(8, 33, 64, 64, 3, groups=64, dilation_w=12)) == ["depthwise"]
    assert symbols(layer(8, 28, 64, 128, 3, groups=64)) == ["direct"]
    assert symbols(layer(64, 56, 96, 96, 7, groups=96), AMPERE) == ["stencil"]
    assert symbols(layer(64, 28, 256, 256, 3, groups=32), AMPERE) == ["direct"]


def test_the_dense_timed_layers_stay_with_the_implicit_gemms():
    for name in ("conv2d_bf16", "conv2d_held_out"):
        for case in PROBLEMS[name].cold_cases("full"):
            assert "halo" not in symbols(case)


def test_no_light_layer_is_left_to_a_kernel_without_tiles():
    for case in LIGHT.cold_cases("full"):
        assert not {"direct", "depthwise", "im2col"} & set(symbols(case))


def drawn(rng):
    width = rng.choice((1, 1, 3, 4, 8, 16, 24, 32, 52, 56, 120, 264))
    groups = rng.choice((1, 2, 3, 32, 150))
    return Sizes(
        batch=rng.choice((1, 3, 200)),
        height=rng.choice((1, 7, 56, 300)),
        width=rng.choice((1, 14, 33, 1000)),
        channels=groups * width,
        filters=groups * rng.choice((width, width, 3, 18, 40, 60)),
        filter_h=rng.choice((1, 3, 7)),
        filter_w=rng.choice((1, 3, 31)),
        groups=groups,
        stride_h=rng.choice((1, 2, 9)),
        stride_w=rng.choice((1, 1, 2, 3)),
        padding_h=rng.choice((1, 3)),
        padding_w=rng.choice((1, 15)),
        dilation_h=rng.choice((1, 1, 150)),
        dilation_w=rng.choice((1, 1, 2)),
    )


def test_every_launch_is_of_a_listed_variant_and_fits_in_shared_memory():
    rng = random.Random(0)
    listed = list(rule.variants(LIGHT, HARDWARE.target))
    seen = set()
    for sizes in (drawn(rng) for _ in range(400)):
        for launch in launches(sizes.case) if sizes.pixels else ():
            assert launch.function in listed, sizes
            assert launch.shared_bytes <= HARDWARE.shared_bytes_per_block, sizes
            seen.add(launch.function.symbol)
    assert seen >= {"halo", "stencil", "groupwise"}


@pytest.mark.parametrize(
    ("way", "case", "cause"),
    [
        (halo.plan, layer(1, 9, 12, 12, 3, groups=3), "an even count of groups of 4"),
        (halo.plan, layer(1, 9, 16, 16, 3, 3), "a stride of 1 along the width, or of 2"),
        (halo.plan, layer(1, 9, 256, 256, 3), "do not fit in shared memory"),
        (stencil.plan, layer(1, 9, 8, 16, 3, groups=8), "a filter for each channel"),
        (stencil.plan, layer(1, 9, 8, 8, 41, groups=8), "too large for shared memory"),
        (rule.auto, layer(1, 9, 24, 2, 3, groups=3), "groups must divide"),
        (groupwise.plan, layer(1, 9, 24, 24, 3, groups=2), "8n channels and filters"),
    ],
)
def test_a_kernel_says_why_it_does_not_take_a_layer(way, case, cause):
    assert cause in plans.plan(way, LIGHT, case, HARDWARE).reason


def test_a_divisor_is_exact_up_to_2_31():
    rng = random.Random(0)
    for value in (*range(1, 70), 2**30 - 1, 2**30, *(rng.randrange(1, 2**30) for _ in range(200))):
        members = divisor(value)
        assert members["multiplier"] < 2**32
        last_multiple = (2**31 - 1) // value * value
        for number in (0, value - 1, value, last_multiple - 1, last_multiple, 2**31 - 1):
            high = number * members["multiplier"] >> 32
            assert (high + number) >> members["shift"] == number // value


@pytest.mark.parametrize("width", [1, 4, 8, 24, 72])
def test_nan_stays_in_its_image_and_group(toolchain, catalogue, width):
    conv = load(catalogue, "conv/auto", "conv2d_f16", NumpyCaller(), Emulated())
    x = np.full((3, 2, 3, 4, width), np.nan, "f2")
    x[1, :, :, 2] = 1
    weight = np.ones((4 * width, 3, 3, width), "f2")
    out = conv(x.reshape(3, 2, 3, -1), weight, padding_h=1, padding_w=1).reshape(x.shape)
    assert np.array_equal(np.isnan(out), np.isnan(x))
    assert (out[1, :, :, 2] == width * np.array([4, 6, 4])[:, None]).all()


@pytest.mark.parametrize(
    ("name", "left_out", "fault"),
    [
        ("stencil", r"cp\.async\.wait_group 0;", "read before its copy was waited for"),
        ("stencil", r"bar\.sync\s+0;", "barrier is missing|read before its copy"),
        # A warp that reads the table too soon gets no valid address from it.
        ("groups of 8", r"bar\.sync [^;]*,[^;]*;", "barrier is missing|read before|misaligned"),
        ("groups of 4", r"mbarrier\.arrive\.shared[^;]*;", "deadlock"),
    ],
)
def test_a_kernel_fails_without_its_synchronisation(toolchain, name, left_out, fault):
    device = Emulated(spoil=lambda text: re.sub(left_out, "", text))
    with pytest.raises(Fault, match=fault):
        device.fault(*planned(name, device.hardware))


def test_a_ragged_pixel_gets_the_shorter_k_tile_only_where_that_was_quicker():
    def tile_k(*sizes):
        (launch,) = launches(layer(*sizes))
        return launch.function.source.defines["TILE_K"]

    assert tile_k(14, 112, 96, 96, 3) == 32
    assert tile_k(32, 28, 112, 112, 3) == 64
    assert tile_k(2, 14, 672, 672, 3) == 64
    assert symbols(layer(32, 56, 72, 72, 3)) == ["halo"]
