"""gemm/auto's kernels on the emulator, with blocks that start in any order."""

import numpy as np
import pytest
from conftest import build_cache
from emulator.device import Emulated, load
from gemm_cases import CASES, GEMMS, KERNELS, planned, sized
from numpy_caller import NumpyCaller

from rooftile.build.manifest import build
from rooftile.formats import decode, encode
from rooftile.measure.check.checker import CaseChecker
from rooftile.runtime.binding import check_arguments

pytestmark = pytest.mark.usefixtures("toolchain")


def device_for(name):
    return Emulated(target="sm_80" if name.startswith("mma") else "sm_90a")


@pytest.mark.parametrize("name", CASES)
def test_a_strategy_passes_the_check(name):
    device = device_for(name)
    problem, case, plan = planned(name, device.hardware)
    datasets = problem.datasets(case)
    # The other datasets take the same paths, and differ only in what is rounded.
    chosen = (
        [each for each in datasets if each in ("special", "random")]
        if case["m"] > 128
        else datasets
    )
    assert device.fault(problem, case, plan, chosen) is None


@pytest.mark.parametrize(
    "name",
    [
        "few rows",
        "swapped in a cluster",
        "three consumers",
        "waves row scales",
        "joined waves",
        "gates apart, waves and a tail",
        "skewed rows of every alignment",
        "mma gated",
    ],
)
def test_ptxas_keeps_the_opcode_and_the_pipeline_and_hardly_spills(name, tmp_path):
    hardware = device_for(name).hardware
    launches = planned(name, hardware)[2].launches
    manifest = build(
        [each.function for each in launches], hardware.target, tmp_path, caches=[build_cache()]
    )
    for launch in launches:
        check_arguments(manifest, launch)
        assert manifest.inspection(launch.function).spill_bytes <= 16
    if name == "three consumers":
        # setmaxnreg would wait for ever if the block had started with fewer.
        assert manifest.inspection(launches[0].function).registers == 128


@pytest.mark.parametrize("name", ["swapped in a cluster", "sliced batch", "few rows"])
def test_a_split_k_repeats_bit_for_bit_in_any_order(name):
    device = Emulated()
    problem, case, plan = planned(name, device.hardware)
    bench = CaseChecker(device, problem, case)
    results = set()
    bench.load("outliers", 1)
    for _ in range(4):
        bench.run(
            device.bind(plan.launches, bench.operands, np.full(plan.workspace_bytes, 0xFF, "u1"))
        )
        results.add(bench.operands["out"].tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(("name", "k"), [("e4m3", 32768), ("e4m3_fast", 32768)])
def test_a_long_sum_of_ones_in_fp8_is_whole(name, k):
    device = Emulated(sm_count=2)
    case = sized(40, 48, k)
    plan = KERNELS[name].plan(case, device.hardware)
    assert plan.launches[0].function.symbol != "gemm_direct"
    arrays = {
        n: np.full(t.shape, 0x38, "u1") for n, t in GEMMS[name].tensors(case).items() if n in "ab"
    }
    arrays |= {
        "scale_a": np.ones(1, "f4"),
        "scale_b": np.ones(1, "f4"),
        "out": np.zeros((40, 48), "u2"),
    }
    device.bind(plan.launches, arrays, np.zeros(plan.workspace_bytes, "u1"))()
    assert ((arrays["out"].astype("u4") << 16).view("f4") == k).all()


@pytest.mark.parametrize("name", ["", "_rowwise", "_fp32_sums", "_fast", "_rowwise_fast"])
def test_fp8_sums_of_one_sign_come_out_low_only_if_the_fast_mode_is_named(catalogue, name):
    rng = np.random.default_rng(1)
    a = encode(np, rng.random((40, 8192)), "e4m3")
    b = encode(np, rng.random((40, 8192)), "e4m3")
    scale = np.ones(40 if "rowwise" in name else 1, "f4")
    multiply = load(catalogue, f"gemm_e4m3{name}", None, NumpyCaller(), Emulated(sm_count=2))
    out = decode(np, multiply(a, b, scale, scale), "bf16")
    exact = decode(np, a, "e4m3") @ decode(np, b, "e4m3").T
    loss = 1 - (out / exact).mean()
    # The emulator truncates sums but not products, so both modes lose less than on a GPU.
    assert (loss > 3e-4) == name.endswith("_fast"), loss


@pytest.mark.parametrize("name", ["gemm_bf16_joined3", "gemm_bf16_joined3_constant_b"])
def test_load_multiplies_by_three_matrices_in_one_launch(catalogue, name):
    rng = np.random.default_rng(1)
    a = rng.integers(-1, 2, (24, 256))
    weights = [rng.integers(-1, 2, (n, 256)) for n in (256, 64, 64)]
    device = Emulated()
    multiply = load(catalogue, name, None, NumpyCaller(), device)
    out = multiply(encode(np, a, "bf16"), *(encode(np, each, "bf16") for each in weights))
    assert (decode(np, out, "bf16") == a @ np.concatenate(weights).T).all()
    case = sized(24, 384, 256, n0=256, n1=64)
    plan = KERNELS[name.removeprefix("gemm_")].plan(case, device.hardware)
    assert len(plan.launches) == 1
    assert plan.workspace_bytes == 0
    with pytest.raises(ValueError, match="each b its own N x K"):
        multiply(encode(np, a[:, :8], "bf16"), *(encode(np, each, "bf16") for each in weights))


@pytest.mark.parametrize("name", ["bf16_joined2_swiglu", "bf16_joined2_swiglu_constant_b"])
def test_swiglu_reads_separate_weights_in_place(name):
    hardware = Emulated().hardware
    for m in (1, 64, 4096):
        plan = KERNELS[name].plan(sized(m, 8200, 2048), hardware)
        assert "gemm_pack" not in [launch.function.symbol for launch in plan.launches]
        assert plan.launches[0].function.source.defines["GATES_APART"]


def test_load_gates_one_weight_matrix_by_another(catalogue):
    rng = np.random.default_rng(1)
    a = rng.integers(-1, 2, (24, 256)) / 8
    gate = rng.integers(-1, 2, (100, 256))
    up = rng.integers(-1, 2, (100, 256))
    stored = [encode(np, each, "bf16") for each in (a, gate, up)]
    swiglu = load(catalogue, "gemm_bf16_joined2_swiglu", None, NumpyCaller(), Emulated())
    gates = a @ gate.T
    expected = gates / (1 + np.exp(-gates)) * (a @ up.T)
    np.testing.assert_allclose(decode(np, swiglu(*stored), "bf16"), expected, rtol=2**-7)
    with pytest.raises(ValueError, match="b0 and b1 must have the same shape"):
        swiglu(stored[0], stored[1], stored[2][:99])


def test_b_is_loaded_early_only_if_it_is_marked_and_no_copy_is_made_of_it():
    def constant(name):
        *_, launch = planned(name, Emulated().hardware)[2].launches
        return launch.function.source.defines["CONSTANT"]

    assert constant("constant and multicast") == "B"
    assert constant("joined and swapped") == "A"
    assert constant("joined by a copy") == "NEITHER"
    assert constant("swapped in a cluster") == "NEITHER"


@pytest.mark.parametrize("name", ["skewed rows of every alignment", "skewed and transposed"])
def test_skewed_reads_nothing_outside_its_operands(name):
    # The emulator faults on that, and these arrays have no guards around them.
    device = Emulated()
    *_, plan = planned(name, device.hardware)
    rng = np.random.default_rng(1)
    a = rng.integers(-1, 2, (2, 141, 331))
    stored_a = np.ascontiguousarray(a.mT) if "transposed" in name else a
    b = rng.integers(-1, 2, (2, 331, 72))
    out = np.zeros((2, 141, 72), "u2")
    device.bind(
        plan.launches, {"a": encode(np, stored_a, "bf16"), "b": encode(np, b, "bf16"), "out": out}
    )()
    assert (decode(np, out, "bf16") == a @ b).all()
