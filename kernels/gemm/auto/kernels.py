"""`gemm/auto` on any GEMM, and its ablations."""

from functools import partial

from rooftile.parts.gemm.hopper import LONGEST
from rooftile.parts.gemm.launches import direct_function
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.rule import plan, targets_of
from rooftile.parts.gemm.views import Work
from rooftile.spec import Case, Function, Hardware, Kernel, Plan, Unsupported

from ..ladder.kernels import ALL_LAYOUTS
from ..ladder.portable import MMA_SYNC, SIMT, small_tiles
from ..problems import GEMM_F16_F32

UNUSED = "auto does not use this technique here, so the launches would be the same"


def _with_turing(case: Case, hardware: Hardware) -> Plan | Unsupported:
    if hardware.target != "sm_75":
        return plan(GEMM_F16_F32, case, hardware)
    if case.keys() != set("mnk") or not all(1 <= size <= LONGEST for size in case.values()):
        return Unsupported(f"sm_75 takes only contiguous matrices with sides from 1 to {LONGEST:,}")
    return small_tiles(SIMT if case["n"] % 8 or case["k"] % 8 else MMA_SYNC)(case, hardware)


def _ablated(problem: Gemm, without: str, case: Case, hardware: Hardware) -> Plan | Unsupported:
    ablated = plan(problem, case, hardware, without)
    return Unsupported(UNUSED) if ablated == plan(problem, case, hardware) else ablated


def auto(problem: Gemm, without: str = "") -> Kernel:
    """`without` is a technique to leave out."""
    # The plans name the other variants, of which there are too many to list.
    direct = direct_function(Work.of(problem, dict.fromkeys("mnk", 1)))
    listed = Function(direct.symbol, direct.source, dict.fromkeys(targets_of(problem), "EXIT"))
    kernel = partial(Kernel, problem=problem, requires=ALL_LAYOUTS, takes=problem.with_views)
    if without:
        ablated = partial(_ablated, problem, without)
        return kernel(f"without_{without}", functions=(listed,), plan=ablated)
    if problem is GEMM_F16_F32:
        return kernel("auto", functions=(listed, MMA_SYNC, SIMT), plan=_with_turing)
    return kernel("auto", functions=(listed,), plan=partial(plan, problem))
