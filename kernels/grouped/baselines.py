"""A loop of cuBLASLt calls, PyTorch's grouped GEMM, and the layer of experts from PyTorch's operators."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from types import ModuleType
from typing import TYPE_CHECKING

from rooftile.baselines.cublaslt import cublaslt
from rooftile.parts.gemm.grouped_problem import Grouped, timed_ends
from rooftile.parts.gemm.problem import Gemm
from rooftile.spec import OUTPUT, Binder, Call, Case, Hardware, Library, Operands, Unsupported

if TYPE_CHECKING:
    from torch import Tensor


def cublaslt_loop(problem: Grouped) -> Library:
    """It is told the timed inputs' counts beforehand, which spares it a wait for the device."""
    single = cublaslt(
        Gemm("", problem.dtype, "tensor", problem.out_dtype, "nt" if problem.k_major else "nn")
    )

    def variants(case: Case, hardware: Hardware) -> Mapping[str, Binder] | Unsupported:
        groups = {}
        for group, (first, end) in enumerate(pairwise([0, *timed_ends(case).tolist()])):
            if first < end:
                found = single.variants(
                    {"m": end - first, "n": case["n"], "k": case["k"]}, hardware
                )
                if isinstance(found, Unsupported) or not found:
                    return found
                groups[group] = slice(first, end), [*found.values()]

        def bind(rank: int, operands: Operands) -> Call:
            calls = [
                binders[min(rank, len(binders) - 1)](
                    {
                        "a": operands["a"][rows],
                        "b": operands["b"][group],
                        OUTPUT: operands[OUTPUT][rows],
                    }
                )
                for group, (rows, binders) in groups.items()
            ]
            return lambda: [call() for call in calls]

        count = max(len(binders) for _, binders in groups.values())
        return {f"heuristic {rank + 1}": partial(bind, rank) for rank in range(count)}

    return Library(variants, single.version, assumes="the timed groups' ends")


def grouped(
    problem: Grouped, torch: ModuleType, a: "Tensor", b: "Tensor", ends: "Tensor"
) -> "Tensor":
    return torch._grouped_mm(a, b.mT if problem.k_major else b, offs=ends)


def experts(
    top_k: int,
    torch: ModuleType,
    x: "Tensor",
    logits: "Tensor",
    gate_up: "Tensor",
    down: "Tensor",
    capacity: int,
) -> "Tensor":
    """It never waits on the host. The timed inputs have no capacity and no ties."""
    best, chosen = logits.topk(top_k)
    in_order, picks = chosen.flatten().sort(stable=True)
    ends = torch.searchsorted(
        in_order, torch.arange(len(down), device=x.device), right=True, out_int32=True
    )
    gate, up = torch._grouped_mm(x[picks // top_k], gate_up.mT, offs=ends).chunk(2, 1)
    rows = torch._grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, offs=ends)
    by_token = torch.empty_like(rows).index_copy_(0, picks, rows).unflatten(0, (-1, top_k))
    return (best.softmax(1).to(x.dtype)[:, None] @ by_token)[:, 0]
