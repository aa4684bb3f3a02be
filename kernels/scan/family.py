"""Segmented scan and reduction, with and without tensor cores, against CUB and a plain copy."""

from collections.abc import Callable, Iterator
from functools import partial

from rooftile.baselines.limits import copy_limit, read_limit
from rooftile.spec import Case, Experiment, Hardware, Kernel, Lab, Observation, Plan, Unsupported

from . import studies
from .baselines import CUB, CUB_SHORT, cub_baseline, cupy_baseline
from .kernels import GENERAL_KERNELS, MMA, PREFETCHING_KERNELS, SHUFFLE, SUM_KERNELS, WMMA_KERNELS
from .mutants import MUTANTS, ROWS
from .problems import SCAN_F16, SHORT, Sums
from .tiled import SCOPES
from .wmma import TYPICAL, WMMA, launch_wmma, plan_wmma

FLUSHES = dict.fromkeys(("range", "significands"), "CuPy flushes FP32 subnormals to zero")


def rivals(problem: Sums) -> Iterator[Kernel]:
    yield Kernel("cub", problem, (CUB,), library=cub_baseline(problem), role="baseline")
    if not problem.reduces:
        yield Kernel(
            "cub_short",
            problem,
            (CUB_SHORT,),
            library=cub_baseline(problem, CUB_SHORT),
            role="baseline",
            sustained=False,
        )
    yield Kernel(
        "cupy",
        problem,
        library=cupy_baseline(problem),
        role="baseline",
        sustained=False,
        waives=FLUSHES if problem.dtype == "f32" else {},
    )
    yield read_limit(problem) if problem.reduces else copy_limit(problem)


def all_kernels() -> Iterator[Kernel]:
    for problem, ours in SUM_KERNELS.items():
        yield from ours
        yield from rivals(problem)
    yield from WMMA_KERNELS
    for auto in GENERAL_KERNELS:
        yield auto
        yield copy_limit(auto.problem)
    yield from PREFETCHING_KERNELS


def plan_studied_wmma(case: Case, hardware: Hardware) -> Plan | Unsupported:
    """The studies also run it on multiples of the published length, to show its error grow."""
    if case["length"] % SHORT == 0:
        return launch_wmma(*TYPICAL, case)
    return plan_wmma(*TYPICAL, case, hardware)


def study(
    name: str, run: Callable[[studies.Planners, Lab], Iterator[Observation]], timed: bool = False
) -> Experiment:
    shuffle = SHUFFLE[SCAN_F16]
    mma = MMA[SCAN_F16]
    planners = {"auto": shuffle.plan_auto, "mma": mma.plan_auto, "wmma": plan_studied_wmma}
    functions = (*shuffle.functions(*SCOPES), *mma.functions(*SCOPES), WMMA)
    return Experiment(name, f"scan_{name}", functions, partial(run, planners), timed=timed)


KERNELS = list(all_kernels())
_CONTROLS = [
    (kernel, ROWS)
    for kernel in KERNELS
    if kernel.name in ("auto", "cub") and kernel.problem in SUM_KERNELS
]
EXPERIMENTS = [
    study("error", studies.error_against_length),
    study("infinity", studies.infinities),
    study("in_l2", studies.in_l2, timed=True),
    MUTANTS.experiment(*_CONTROLS),
]
