"""`gemm/auto` on any GEMM, and its ablations."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from rooftile.parts.gemm.choices import Variant
from rooftile.parts.gemm.functions import function_of
from rooftile.parts.gemm.hopper import LONGEST
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.rule import plan
from rooftile.parts.gemm.variants import functions_of, targets_of, usual_form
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


def _variants_with_turing(target: str) -> Iterable[Function]:
    return (MMA_SYNC, SIMT) if target == "sm_75" else functions_of(GEMM_F16_F32, target)


def _ablated(problem: Gemm, without: str, case: Case, hardware: Hardware) -> Plan | Unsupported:
    ablated = plan(problem, case, hardware, without)
    return Unsupported(UNUSED) if ablated == plan(problem, case, hardware) else ablated


def _as_on_ampere(case: Case, hardware: Hardware) -> Plan | Unsupported:
    if hardware.target != "sm_90a":
        return Unsupported("here `auto` is this kernel")
    return plan(GEMM_F16_F32, case, replace(hardware, target="sm_80"))


def portable() -> Kernel:
    """What `auto` runs on a GPU without wgmma, so that Hopper can time it."""
    return replace(
        auto(GEMM_F16_F32),
        name="portable",
        plan=_as_on_ampere,
        variants=lambda _target: functions_of(GEMM_F16_F32, "sm_80"),
        sustained=False,
    )


def auto(problem: Gemm, without: str = "") -> Kernel:
    """`without` is a technique to leave out."""
    direct = function_of(usual_form(problem), Variant("direct"))
    listed = Function(direct.symbol, direct.source, dict.fromkeys(targets_of(problem), "EXIT"))
    kernel = partial(
        Kernel,
        problem=problem,
        functions=(listed,),
        variants=partial(functions_of, problem),
        requires=ALL_LAYOUTS,
        takes=problem.with_views,
    )
    if without:
        return kernel(f"without_{without}", plan=partial(_ablated, problem, without))
    if problem is GEMM_F16_F32:
        functions = (listed, MMA_SYNC, SIMT)
        return kernel(
            "auto", functions=functions, plan=_with_turing, variants=_variants_with_turing
        )
    return kernel("auto", plan=partial(plan, problem))
