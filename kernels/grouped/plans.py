"""The plans of the grouped GEMM, and of the layer of experts."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from rooftile.parts.gemm.grouped import (
    FINISH_GROUPS,
    LONGEST,
    GroupedForm,
    GroupedGemm,
    Placed,
    finish_groups,
    gemm_of,
    objection,
    tilings,
)
from rooftile.parts.gemm.grouped_problem import Grouped
from rooftile.parts.gemm.tiling import Tiling
from rooftile.spec import (
    OUTPUT,
    WORKSPACE,
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Scalar,
    Struct,
    Tensor,
    Unsupported,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import variant

from .experts import Experts

SOURCE = Path(__file__).with_name("gemm_grouped.cu")
ROUTING = Path(__file__).with_name("routing.cu")
THREADS = 256
ROUTING_STEPS = ("choose_experts", "rank_picks", "gather_tokens", "sum_experts")


def grouped_variants(problem: Grouped, _target: str) -> Iterator[Function]:
    form = GroupedForm(problem.dtype, problem.out_dtype, problem.k_major)
    yield from (form.function(tiling, SOURCE) for tiling in tilings())
    yield FINISH_GROUPS


def _routing_function(problem: Experts, symbol: str) -> Function:
    return variant(
        symbol,
        ROUTING,
        "EXIT",
        targets_from("sm_80"),
        DTYPE=problem.dtype.upper(),
        TOP_K=problem.top_k,
        THREADS=THREADS,
    )


def experts_variants(problem: Experts, _target: str) -> Iterator[Function]:
    yield from (_routing_function(problem, symbol) for symbol in ROUTING_STEPS)
    for gated in (True, False):
        form = GroupedForm(problem.dtype, problem.dtype, gated=gated)
        yield from (form.function(tiling, SOURCE) for tiling in tilings())


def grouped(
    problem: Grouped, case: Case, hardware: Hardware, tiling: Tiling | None = None
) -> Plan | Unsupported:
    gemm = gemm_of(problem, case, hardware)
    if not isinstance(gemm, GroupedGemm):
        return gemm
    multiply = gemm.launch(hardware, tiling or gemm.best_tiling(hardware), SOURCE)
    return Plan((multiply, finish_groups(gemm, case, hardware)))


def _in_workspace(arrays: Mapping[str, Tensor]) -> tuple[dict[str, Placed], int]:
    placed = {}
    end = 0
    for name, tensor in arrays.items():
        placed[name] = Placed(Pointer(WORKSPACE, end), tensor)
        end = end + ceil_div(tensor.nbytes, 256) * 256
    return placed, end


def experts(problem: Experts, case: Case, hardware: Hardware) -> Plan | Unsupported:
    tensors = problem.tensors(case)
    dtype = problem.dtype
    tokens = case["tokens"]
    hidden = case["hidden"]
    count = case["experts"]
    picks = case["tokens"] * problem.top_k
    if not tokens:
        return Plan(())
    matrices = [(name, tensor) for name, tensor in tensors.items() if name != "logits"]
    if reason := objection(hardware, count, matrices):
        return Unsupported(reason)
    if count < problem.top_k or picks > LONGEST or tensors["logits"].element_strides[1] != 1:
        return Unsupported(
            f"needs {problem.top_k} experts or more, up to {LONGEST:,} picks, and contiguous rows of logits"
        )
    # The down projection writes over the gathered tokens.
    own, size = _in_workspace(
        {
            "rows": Tensor(dtype, (picks, hidden)),
            "inner": Tensor(dtype, (picks, case["inner"])),
            "chosen": Tensor("s32", (picks,)),
            "places": Tensor("s32", (picks,)),
            "weights": Tensor("f32", (picks,)),
            "counts": Tensor("s32", (count,)),
            "ends": Tensor("s32", (count,)),
        }
    )
    rows, _, chosen, places, weights, counts, ends = (each.pointer for each in own.values())

    def step(symbol: str, threads: int, params: Struct) -> Launch:
        function = _routing_function(problem, symbol)
        return Launch(
            function, (ceil_div(threads, THREADS),), (THREADS,), (params,), dependent=True
        )

    def pitch(name: str) -> int:
        return tensors[name].element_strides[0]

    gate_up, down = (Placed(Pointer(name), tensors[name]) for name in ("gate_up", "down"))
    gemms = (
        GroupedGemm(own["rows"], gate_up, own["inner"], ends, gated=True),
        GroupedGemm(own["inner"], down, own["rows"], ends),
    )
    choosing = Struct(
        logits=Pointer("logits"),
        pitch=pitch("logits"),
        chosen=chosen,
        weights=weights,
        tokens=tokens,
        experts=count,
    )
    ranking = Struct(
        chosen=chosen,
        places=places,
        counts=counts,
        tokens=tokens,
        capacity=Scalar("s32", "capacity"),
    )
    gathering = Struct(
        x=Pointer("x"),
        pitch=pitch("x"),
        chosen=chosen,
        counts=counts,
        places=places,
        ends=ends,
        rows=rows,
        tokens=tokens,
        hidden=hidden,
        experts=count,
    )
    summing = Struct(
        rows=rows,
        places=places,
        weights=weights,
        out=Pointer(OUTPUT),
        pitch=pitch(OUTPUT),
        tokens=tokens,
        hidden=hidden,
    )
    launches = (
        step("choose_experts", 32 * tokens, choosing),
        step("rank_picks", THREADS * count, ranking),
        step("gather_tokens", 32 * max(picks, count), gathering),
        *(each.launch(hardware, each.best_tiling(hardware), SOURCE) for each in gemms),
        step("sum_experts", tokens * hidden // 8, summing),
    )
    return Plan(launches, workspace_bytes=size, zeroed_bytes=0)
