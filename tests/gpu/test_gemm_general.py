"""gemm/auto's strategies, and every variant that its rule can choose for BF16."""

from dataclasses import replace

import pytest
from gemm_cases import CASES, KERNELS, PRODUCTS, choices, planned, plans, sized, views
from rooftile_kernels.gemm.general.cost import Sizes

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


def test_the_emulated_cases_pass_here_too(device, faults):
    few_sms = replace(device.description.hardware, sm_count=4)
    assert faults({name: planned(name, few_sms) for name in CASES}) == {}


def test_every_tile_passes_whole_and_split(device, faults):
    hardware, entries = device.description.hardware, {}
    for choice in choices.choices(
        Sizes.of(views.Work.of(PRODUCTS["bf16"], sized(8, 8, 8))).traits, hardware
    ):
        if choice.slices == 1 and (choice.kernel != "split_k" or choice.group in (1, 3)):
            case = sized(choice.tile_m - 3 if choice.kernel == "few_rows" else 300, 520, 1096)
            plan = plans.plan_of(
                views.Work.of(PRODUCTS["bf16"], case), plans.Strategy(choice), hardware
            )
            entries[choice] = KERNELS["bf16"].problem, case, plan
    assert faults(entries) == {}


@pytest.mark.parametrize("name", ["bf16", "f16_f32", "bf16_tn", "e4m3", "bf16_swiglu"])
def test_every_persistent_tile_passes_with_an_odd_row_of_tiles(device, faults, name):
    hardware, entries = device.description.hardware, {}
    traits = Sizes.of(views.Work.of(PRODUCTS[name], sized(344, 2000, 528))).traits
    for choice in choices.choices(traits, hardware):
        for n, sm_count in ((2000, 16), (136, 64)) if choice.kernel == "persistent" else ():
            work = views.Work.of(PRODUCTS[name], case := sized(344, n, 528))
            plan = plans.plan_of(work, plans.Strategy(choice), replace(hardware, sm_count=sm_count))
            entries[choice, n] = KERNELS[name].problem, case, plan
    assert faults(entries) == {}
