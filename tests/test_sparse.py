"""The sparse kernels on the emulator, and their refusals."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from emulator.device import Emulated, load
from numpy_caller import NumpyCaller
from sparse_cases import CASES, GEMMS, planned, plans
from standin import HARDWARE

from rooftile.spec import WrongResult


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_passes_the_check(toolchain, name):
    device = Emulated()
    assert device.fault(*planned(name, device.hardware)) is None


def test_the_fp8_products_check_refuses_fast_accumulation(toolchain):
    device = Emulated()
    case = {"m": 128, "n": 8, "k": 32768}
    default = plans.gemm(GEMMS["e4m3"], case, device.hardware)
    fast = plans.gemm(GEMMS["e4m3_fast"], case, device.hardware)
    assert device.fault(GEMMS["e4m3"], case, default, ["same_sign"]) is None
    assert device.fault(GEMMS["e4m3"], case, fast, ["same_sign"])
    assert device.fault(GEMMS["e4m3_fast"], case, fast, ["same_sign"]) is None


def test_every_case_is_planned_and_fit_recovers_its_arrays():
    for problem in GEMMS.values():
        for case in (*problem.probe_cases("full"), *problem.cold_cases("full")):
            assert plans.gemm(problem, case, HARDWARE).launches
            assert problem.tensors(problem.fit(problem.tensors(case))[0]) == problem.tensors(case)


def test_only_a_pruned_matrix_of_whole_tiles_is_compressed(toolchain, catalogue):
    compress = load(catalogue, "sparse/auto", "compress_2_4_f16", NumpyCaller(), Emulated())
    x = np.tile(np.float16([0, 3, -0.0, 5]), (128, 16))
    tiles, _ = compress(x)
    assert tiles[0, 0, :64].view("f2").ravel().tolist() == [3, 5] * 2048
    assert set(tiles[0, 0, 64:].ravel()) == {0xDD}
    x[77, 40] = 1
    with pytest.raises(ValueError, match="not 2:4; 1 of its fours"):
        compress(x)
    with pytest.raises(ValueError, match="whole 128 x 64 tiles"):
        compress(x[:100])


def metadata_rows(dtype, spoil=str):
    from rooftile_kernels.sparse.metadata import probe

    device = Emulated(spoil=spoil)

    def bind(launch, **arrays):
        return device.bind([launch], arrays)

    return list(probe(dtype, SimpleNamespace(xp=np, bind=bind)))


@pytest.mark.parametrize("dtype", ["f16", "e4m3"])
def test_the_metadata_probe_places_every_four_once(toolchain, dtype):
    cells = sorted((row["row"], row["col"]) for row in metadata_rows(dtype))
    assert cells == list(np.ndindex(64, 16))


def test_the_metadata_probe_sees_another_lanes_metadata(toolchain):
    def swap_selectors(ptx):
        swapped, count = re.subn(r"(metadata, )([01])", lambda m: f"{m[1]}{1 - int(m[2])}", ptx)
        assert count == 2
        return swapped

    with pytest.raises(
        WrongResult, match=r"lane 0, element 0 of metadata holds \[0, 8\], not \[0, 0\]"
    ):
        metadata_rows("f16", swap_selectors)
