"""`gemm/auto` on every product, with its ablations and the layers' baselines."""

from collections.abc import Iterator
from functools import partial

from rooftile.spec import Case, Function, Hardware, Kernel, Plan, Problem, Unsupported

from ..cublaslt import SILU, cublaslt, cublaslt_then_silu
from ..models import GEMM_MODELS
from ..portable import MMA_SYNC, SIMT, small_tiles
from ..problems import GEMM_F16_F32
from .choices import TECHNIQUES
from .launches import direct_function
from .problems import PRODUCTS, Product, as_product
from .rule import LONGEST, plan, targets_of
from .views import Work

UNUSED = "auto does not use this technique here, so the launches would be the same"


def _with_turing(case: Case, hardware: Hardware) -> Plan | Unsupported:
    if hardware.target != "sm_75":
        return plan(as_product(GEMM_F16_F32), case, hardware)
    if case.keys() != set("mnk") or not all(1 <= size <= LONGEST for size in case.values()):
        return Unsupported(f"sm_75 takes only contiguous matrices with sides from 1 to {LONGEST:,}")
    return small_tiles(SIMT if case["n"] % 8 or case["k"] % 8 else MMA_SYNC)(case, hardware)


def _ablated(product: Product, without: str, case: Case, hardware: Hardware) -> Plan | Unsupported:
    ablated = plan(product, case, hardware, without)
    return Unsupported(UNUSED) if ablated == plan(product, case, hardware) else ablated


def auto(problem: Problem, requires: tuple[str, ...], without: str = "") -> Kernel:
    product = as_product(problem)
    # The plans name the other variants, of which there are too many to list.
    direct = direct_function(Work.of(product, dict.fromkeys("mnk", 1)))
    listed = Function(direct.symbol, direct.source, dict.fromkeys(targets_of(product), "EXIT"))
    if problem is GEMM_F16_F32:
        functions = (listed, MMA_SYNC, SIMT)
        return Kernel("auto", problem, functions, _with_turing, requires=requires, takes=product)
    name, planner = (
        f"without_{without}" if without else "auto",
        partial(_ablated, product, without) if without else partial(plan, product),
    )
    return Kernel(name, problem, (listed,), planner, requires=requires, takes=product)


def contestants(requires: tuple[str, ...]) -> Iterator[Kernel]:
    yield from (auto(GEMM_MODELS, requires, technique) for technique in TECHNIQUES)
    for problem in PRODUCTS:
        is_fused = problem.epilogue.activation != "silu"
        library = cublaslt(problem) if is_fused else cublaslt_then_silu(problem)
        yield auto(problem, requires)
        yield Kernel(
            "cublaslt",
            problem,
            () if is_fused else (SILU,),
            library=library,
            role="baseline",
            timed_only=True,
        )
