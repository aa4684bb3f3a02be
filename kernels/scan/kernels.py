"""Our scans and reductions: by warp shuffles, by mma.sync, and by WMMA as it was published."""

from collections.abc import Iterator
from functools import partial

from rooftile.spec import Kernel, tunable
from rooftile.spec.variants import planned_kernel

from .general import SCANS, TIMED
from .problems import REDUCE_F16, SCAN_F16, SCAN_F32, Sums
from .tiled import SCOPES, Tiled
from .wmma import MOST_WARPS, TYPICAL, WMMA, plan_wmma

SERVES = ("scan_*", "reduce_f16")

SWEEP = (1, 2, 4, MOST_WARPS)
SPREADS_INFINITY = {"special": "a tensor core multiplies an infinity by zero, which gives NaN"}
# How far ahead a grid's scan prefetches. The tile must arrive before its block starts, and from 4 MiB
# ahead an H100's L2 loses some of it again.
MIB_AHEAD = 2
AUTO_BYTES_AHEAD = MIB_AHEAD << 20
SHUFFLE = {
    problem: Tiled(problem, "shuffle", AUTO_BYTES_AHEAD)
    for problem in (SCAN_F16, SCAN_F32, REDUCE_F16)
}
MMA = {problem: Tiled(problem, "mma") for problem in (SCAN_F16, REDUCE_F16)}


def _sum_kernels(problem: Sums) -> Iterator[Kernel]:
    shuffle = SHUFFLE[problem]
    yield Kernel(
        "auto", problem, shuffle.functions(*SCOPES), shuffle.plan_auto, variants=shuffle.variants
    )
    for scope in SCOPES:
        yield Kernel(
            f"shuffle_{scope}",
            problem,
            shuffle.functions(scope),
            partial(shuffle.plan, scope),
            sustained=False,
        )
    if problem not in MMA:
        return
    for scope in SCOPES:
        yield Kernel(
            f"mma_{scope}",
            problem,
            MMA[problem].functions(scope),
            partial(MMA[problem].plan, scope),
            requires=("fragments/m16n8k16_f16",),
            sustained=scope == "warp",
            waives=SPREADS_INFINITY,
        )


def _wmma_kernel(per_warp: int, warps: int) -> Kernel:
    return Kernel(
        f"wmma_{per_warp}x{warps}",
        SCAN_F16,
        (WMMA,),
        partial(plan_wmma, per_warp, warps),
        sustained=(per_warp, warps) == TYPICAL,
        waives=SPREADS_INFINITY,
    )


def _general_kernel(problem: Sums) -> Kernel:
    shuffle = Tiled(problem, "shuffle", AUTO_BYTES_AHEAD)
    return planned_kernel("auto", problem, shuffle.plan_auto, variants=shuffle.variants)


def _prefetching_kernel(problem: Sums, mib_ahead: int) -> Kernel:
    shuffle = Tiled(problem, "shuffle", mib_ahead << 20)
    return Kernel(
        "prefetching", problem, shuffle.functions("grid"), shuffle.plan_long, sustained=False
    )


SUM_KERNELS = {problem: list(_sum_kernels(problem)) for problem in SHUFFLE}
WMMA_KERNELS = [_wmma_kernel(per_warp, warps) for per_warp in SWEEP for warps in SWEEP]
GENERAL_KERNELS = [_general_kernel(scan) for scan in SCANS]
_TIMED_SCANS = [scan for scan in SCANS if scan.name in TIMED]
PREFETCHING_KERNELS = [
    tunable(partial(_prefetching_kernel, problem), mib_ahead=(MIB_AHEAD, 0, 1, 3, 4, 6))
    for problem in (SCAN_F16, SCAN_F32, *_TIMED_SCANS)
]

KERNELS = [kernel for kernels in SUM_KERNELS.values() for kernel in kernels]
KERNELS += WMMA_KERNELS + GENERAL_KERNELS + PREFETCHING_KERNELS
