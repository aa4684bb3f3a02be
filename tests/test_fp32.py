"""The FP32 GEMM on the emulator, its plans, and its error on the model of the tensor cores' adder."""

import re
from dataclasses import replace

import numpy as np
import pytest
from emulator.device import Emulated
from fp32_cases import CASES, plan, planned
from standin import HARDWARE, StandIn

import rooftile
from rooftile.measure.check.checker import NAN_POISON, CaseChecker
from rooftile.measure.timing.hardware_limits import impossibility
from rooftile.spec import Plan

rooftile.problem("gemm_f32")  # makes its family importable

from rooftile_kernels.fp32.arithmetic import Scheme, hopper_adder  # noqa: E402
from rooftile_kernels.fp32.kernels import CHAINS, variants  # noqa: E402
from rooftile_kernels.fp32.mutants import one_after_another  # noqa: E402
from rooftile_kernels.fp32.problems import GEMM_F32, LARGE, PROBLEMS  # noqa: E402
from rooftile_kernels.fp32.rule import Choice, choose  # noqa: E402

ON_HOPPER = Scheme(adder=hopper_adder)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", CASES)
def test_it_passes_the_check(toolchain, name):
    device = Emulated()
    assert device.fault(*planned(name, device.hardware)) is None


@pytest.mark.parametrize("name", ["more K tiles than stages", "slices of a batch"])
def test_only_extreme_values_take_the_slow_path(toolchain, name):
    """With that path spoilt, it cannot hide a fault of the quick one."""
    device = Emulated(
        spoil=lambda ptx: re.sub(r"fma.rn.f64\s+([^,]+),[^;]+;", r"mov.b64 \1, 0;", ptx)
    )
    problem, case, its_plan = planned(name, device.hardware)
    slow = {
        each for each in problem.datasets(case) if device.fault(problem, case, its_plan, [each])
    }
    assert slow == {"special", "range", "large"}


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.name)
def test_every_case_fits_back_and_launches_only_the_listed_variants(problem):
    for case in (*problem.probe_cases("full"), *problem.cold_cases("full")):
        tensors = problem.tensors(case)
        assert problem.tensors(problem.fit(tensors)[0]) == tensors
        for launch in plan(problem, case, HARDWARE).launches:
            assert launch.function in variants(HARDWARE.target)
            assert launch.shared_bytes <= HARDWARE.shared_bytes_per_block


def test_the_rule():
    for case in LARGE:
        (launch,) = plan(GEMM_F32, case, HARDWARE).launches
        assert launch.function.source.defines["TILE_N"] == 128
    # The weights go through registers, and every SM streams some.
    assert choose(1, 8, 4096, 4096, 132) == Choice(32, slices=4, exchanged=True)
    assert choose(4096, 4, 4, 4, 132) == Choice(0)
    assert plan(GEMM_F32, {"m": 0, "n": 8, "k": 8}, HARDWARE) == Plan(())
    assert "at most" in plan(GEMM_F32, {"m": 2**31, "n": 1, "k": 1}, HARDWARE).reason


@pytest.mark.parametrize(
    ("sizes", "symbol"),
    [
        ((1, 4096, 4096), "gemm_f32_few_rows"),
        ((4096, 3, 4096), "gemm_f32_few_rows"),
        ((5, 4096, 4096), "gemm_pieces"),
        ((1, 4096, 4098), "pack"),
        ((1, 64, 2**20), "gemm_pieces"),
    ],
)
def test_a_few_rows_need_no_tiles_if_they_fill_the_gpu(sizes, symbol):
    first, *_ = plan(GEMM_F32, dict(zip("mnk", sizes, strict=True)), HARDWARE).launches
    assert symbol in first.function.symbol


@pytest.mark.parametrize("apart", CHAINS.values())
def test_the_tensor_cores_own_arithmetic_passes_the_check(apart):
    """The emulator adds exactly, and they truncate."""
    scheme = replace(ON_HOPPER, apart=apart)
    case = {"m": 24, "n": 16, "k": 272}
    bench = CaseChecker(StandIn(), GEMM_F32, case)
    for seed, dataset in enumerate(GEMM_F32.datasets(case)):
        bench.stage(bench.draw(dataset, seed), poison=NAN_POISON)
        a, b, out = (bench.operands[name] for name in ("a", "b", "out"))
        bench.run(lambda a=a, b=b, out=out: np.copyto(out, scheme.multiply(a, b)))
        assert bench.examine([]).fault is None, dataset


@pytest.mark.parametrize(("k", "most"), [(64, 0.85), (1024, 0.3)])
@pytest.mark.parametrize("kind", ["standard_normal", "random"])
def test_it_is_more_accurate_than_adding_one_after_another(k, most, kind):
    a, b = getattr(np.random.default_rng(0), kind)((2, 24, k), np.float32)
    exact = a.astype(np.float64) @ b.astype(np.float64).T
    in_turn = np.empty(exact.shape, np.float32)
    one_after_another(a, b, in_turn)
    assert np.linalg.norm(ON_HOPPER.multiply(a, b) - exact) < most * np.linalg.norm(in_turn - exact)


@pytest.mark.parametrize(("side", "k", "slices"), [(128, 64, 2), (256, 256, 4), (512, 256, 4)])
def test_on_a_small_output_it_is_more_accurate_than_fp32_sums_of_short_slices(side, k, slices):
    """cuBLASLt splits K for such outputs. Truncation weighs most on inputs of one sign."""
    a, b = np.random.default_rng(0).random((2, 32, k), np.float32)
    exact = a.astype(np.float64) @ b.astype(np.float64).T
    parts = np.empty((slices, *exact.shape), np.float32)
    for operands in zip(np.hsplit(a, slices), np.hsplit(b, slices), parts, strict=True):
        one_after_another(*operands)
    scheme = replace(ON_HOPPER, apart=CHAINS[choose(1, side, side, k, 132).tile_n])
    assert np.linalg.norm(scheme.multiply(a, b) - exact) < np.linalg.norm(parts.sum(0) - exact)


@pytest.mark.parametrize("apart", CHAINS.values())
@pytest.mark.parametrize("exponents", [(0, 0), (-140, 90), (-70, -70)])
def test_a_lone_product_is_within_one_and_a_half_ulps(exponents, apart):
    significands = 1 + np.random.default_rng(0).random((2, 200, 1))
    a, b = np.ldexp(significands, np.reshape(exponents, (2, 1, 1))).astype(np.float32)
    exact = a.astype(np.float64) * b.T
    ulps = np.abs(replace(ON_HOPPER, apart=apart).multiply(a, b) - exact) / np.spacing(
        exact.astype(np.float32)
    )
    assert ulps.max() <= 1.5


def test_its_rate_is_possible_above_the_cuda_cores_but_not_above_tf32s():
    device = replace(StandIn().description, name="NVIDIA H100 80GB HBM3")
    case = {"m": 8192, "n": 8192, "k": 8192}
    assert impossibility(device, GEMM_F32, case, GEMM_F32.ops(case) / 130e12) is None
    assert "above the hardware" in impossibility(device, GEMM_F32, case, GEMM_F32.ops(case) / 1e15)
