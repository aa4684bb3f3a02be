"""A plan's memset is timed and hashed, and our kernels ask for none that they can do without."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import standin
from conftest import ROOT, TESTS, build_cache
from emulator.device import Emulated
from gemm_cases import KERNELS, planned, sized

from rooftile.build.manifest import build
from rooftile.build.variants import every_case
from rooftile.catalogue.families import Catalogue, Entrant
from rooftile.measure.check.checker import CaseChecker
from rooftile.measure.probe import CaseRunner
from rooftile.measure.timing.clock import EFFORTS
from rooftile.runs.hashing import kernel_hash
from rooftile.runtime.binding import Runtime
from rooftile.spec import Plan

CASE = {"n": 4096}


@pytest.fixture(scope="module")
def toy():
    return Catalogue([ROOT / "kernels", TESTS / "families"]).families["toy"].kernels[0]


@pytest.fixture(scope="module")
def manifest(toolchain, toy, tmp_path_factory):
    return build(toy.functions, "sm_90a", tmp_path_factory.mktemp("toy"), caches=[build_cache()])


def with_workspace(kernel, zeroed_bytes):
    def plan(case, hardware):
        return replace(kernel.plan(case, hardware), workspace_bytes=64, zeroed_bytes=zeroed_bytes)

    return replace(kernel, plan=plan)


@pytest.mark.parametrize("regime", ["cold", "sustained", "warm", "graph"])
def test_a_timed_call_includes_its_memset(toy, manifest, regime):
    entrants = [
        Entrant("plain", with_workspace(toy, zeroed_bytes=0)),
        Entrant("zeroed", with_workspace(toy, zeroed_bytes=None)),
    ]
    contest = CaseRunner(Runtime(standin.StandIn(), manifest), entrants, CASE, 1, nullcontext)
    rows = contest.time(regime, EFFORTS["quick"], {"plain": [""], "zeroed": [""]})
    seconds = {
        name: np.median([sample["seconds"] for sample in row["samples"]])
        for name, (row,) in rows.items()
    }
    assert seconds["zeroed"] - seconds["plain"] == pytest.approx(standin.MEMSET_SECONDS, rel=0.1)


def test_a_rows_hash_covers_the_memset(toy, manifest):
    hashes = {
        kernel_hash(manifest, with_workspace(toy, zeroed_bytes), CASE, standin.HARDWARE)
        for zeroed_bytes in (0, 4, 64)
    }
    assert len(hashes) == 3


def test_no_gemm_of_auto_needs_a_memset():
    for kernel in KERNELS.values():
        for case in every_case(kernel.problem):
            assert kernel.plan(case, standin.HARDWARE).bytes_to_zero == 0
    (launch,) = KERNELS["bf16"].plan(sized(4096, 4096, 4096), standin.HARDWARE).launches
    assert dict(launch.arguments[0].leaves)["arrivals"] is not None


def test_the_wave_barrier_counts_from_zero_whatever_its_workspace_held(toolchain):
    device = Emulated(shuffled=False)
    problem, case, plan = planned("paced waves", device.hardware)
    bench = CaseChecker(device, problem, case)
    bench.load("random", 1)
    workspace = np.full(plan.workspace_bytes, 0xA5, "u1")
    bench.run(device.bind(plan.launches, bench.operands, workspace))
    assert bench.examine().fault is None
    # The last arrival wraps the count to 0 only if it began there.
    assert workspace.tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize(("length", "has_memset"), [(16, False), (256, False), (1 << 20, True)])
def test_only_a_scan_across_blocks_needs_a_memset(catalogue, length, has_memset):
    autos = [kernel for kernel in catalogue.families["scan"].kernels if kernel.name == "auto"]
    plans = [kernel.plan({"segments": 64, "length": length}, standin.HARDWARE) for kernel in autos]
    assert all(isinstance(plan, Plan) for plan in plans)
    assert {plan.bytes_to_zero > 0 for plan in plans} == {has_memset}
