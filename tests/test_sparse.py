"""The sparse kernels on the emulator, and their refusals."""

import numpy as np
import pytest
from emulator.device import Emulated, load
from numpy_caller import NumpyCaller
from sparse_cases import CASES, PRODUCTS, planned, plans
from standin import HARDWARE


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_passes_the_check(toolchain, name):
    device = Emulated()
    assert device.fault(*planned(name, device.hardware)) is None


def test_every_case_is_planned_and_fit_recovers_its_arrays():
    for problem in PRODUCTS.values():
        for case in (*problem.probe_cases("full"), *problem.cold_cases("full")):
            assert plans.product(problem, case, HARDWARE).launches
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
