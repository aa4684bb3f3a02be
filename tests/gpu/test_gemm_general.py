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
    hardware, entries = replace(device.description.hardware, sm_count=16), {}
    for tile_m, tile_n, cluster in choices.PERSISTENT_TILES:
        case = sized(344, 2000 if cluster > 1 else 136, 528)
        if not (name == "bf16_swiglu" and tile_n % 128):
            how = plans.Strategy(choices.Choice("persistent", tile_m, tile_n, cluster))
            plan = plans.plan_of(
                views.Work.of(PRODUCTS[name], case),
                how,
                replace(hardware, sm_count=16 if cluster > 1 else 64),
            )
            entries[how] = KERNELS[name].problem, case, plan
    assert faults(entries) == {}
