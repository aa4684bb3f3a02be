"""gemm/auto's strategies, and every variant that its rule can choose for BF16."""

from dataclasses import replace

import pytest
from gemm_cases import CASES, GEMMS, KERNELS, choices, planned, plans, sized, views

import rooftile
from rooftile.formats import decode, encode
from rooftile.parts.gemm.cost import Sizes
from rooftile.parts.gemm.variants import variants_of

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


def test_the_emulated_cases_pass_here_too(device, faults):
    few_sms = replace(device.description.hardware, sm_count=4)
    assert faults({name: planned(name, few_sms) for name in CASES}) == {}


@pytest.mark.parametrize("name", ["bf16", "bf16_bias"])
def test_every_tile_of_the_linear_layer_passes_whole_and_split(device, faults, name):
    hardware = device.description.hardware
    entries = {}
    traits = Sizes.of(views.Work.of(GEMMS[name], sized(8, 8, 8))).traits
    for choice in choices.choices(variants_of(traits, hardware.target), traits, hardware):
        if choice.slices <= 2 and (choice.kernel != "split_k" or choice.group in (1, 3)):
            case = sized(choice.tile_m - 3 if choice.kernel == "few_rows" else 300, 520, 1096)
            plan = plans.plan_of(views.Work.of(GEMMS[name], case), plans.Strategy(choice), hardware)
            entries[choice] = KERNELS[name].problem, case, plan
    assert faults(entries) == {}


@pytest.mark.parametrize(
    "name",
    [
        "bf16",
        "bf16_bias",
        "f16_f32",
        "bf16_tn",
        "e4m3",
        "e4m3_fast",
        "e4m3_rowwise",
        "bf16_swiglu",
        "bf16_joined2_swiglu",
    ],
)
def test_every_persistent_tile_passes_with_an_odd_row_of_tiles(device, faults, name):
    hardware = device.description.hardware
    entries = {}
    traits = Sizes.of(views.Work.of(GEMMS[name], sized(344, 2000, 528))).traits
    for choice in choices.choices(variants_of(traits, hardware.target), traits, hardware):
        if choice.kernel == "persistent":
            n, sm_count = (136, 64) if choice.one_tile else (2000, 16)
            case = sized(344, n, 528)
            work = views.Work.of(GEMMS[name], case)
            plan = plans.plan_of(work, plans.Strategy(choice), replace(hardware, sm_count=sm_count))
            entries[choice, n] = KERNELS[name].problem, case, plan
    assert faults(entries) == {}


@pytest.mark.parametrize("m", [1, 16, 200, 4096])
def test_swiglu_of_two_weight_matrices_matches_that_of_one(device, nvcc, m):
    xp = device.xp
    rng = xp.random.default_rng(1)
    a = encode(xp, rng.integers(-1, 2, (m, 2048)) / 16, "bf16")
    gate = encode(xp, rng.integers(-1, 2, (8200, 2048)), "bf16")
    up = encode(xp, rng.integers(-1, 2, (8200, 2048)), "bf16")
    together = xp.empty((m, 8200), "u2")
    rooftile.load("gemm_bf16_swiglu", nvcc=nvcc)(a, xp.concatenate([gate, up]), out=together)
    for name in ("gemm_bf16_joined2_swiglu", "gemm_bf16_joined2_swiglu_constant_b"):
        apart = xp.zeros_like(together)
        rooftile.load(name, nvcc=nvcc)(a, gate, up, out=apart)
        # These inputs accumulate exactly in any order, so the bits must agree.
        assert (apart.get() == together.get()).all()


@pytest.mark.parametrize("side", [64, 2304])
@pytest.mark.parametrize("name", ["gemm_e4m3", "gemm_e4m3_rowwise"])
def test_fp8_of_one_sign_is_within_a_percent_by_default(device, nvcc, name, side):
    xp = device.xp
    rng = xp.random.default_rng(1)
    a = encode(xp, rng.random((side, 8192)), "e4m3")
    b = encode(xp, rng.random((side, 8192)), "e4m3")
    scale = xp.ones(side if "rowwise" in name else 1, "f4")
    out = xp.empty((side, side), "u2")
    rooftile.load(name, nvcc=nvcc)(a, b, scale, scale, out=out)
    exact = decode(xp, a, "e4m3") @ decode(xp, b, "e4m3").T
    assert float(xp.abs(decode(xp, out, "bf16") / exact - 1).max()) < 0.01
