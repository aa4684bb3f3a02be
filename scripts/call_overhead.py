"""Prints the host's time for one call of our kernels, beside torch.mm's. It needs a GPU and PyTorch.

Pass the path of a system nvcc if the compiler extra is not installed.
"""

import statistics
import sys
import timeit
from collections.abc import Callable
from functools import cache

import torch

import rooftile
from rooftile.torch import linear, replay

CALLS = 200
BATCHES = 21


def microseconds(call: Callable[[], object]) -> float:
    """Batches are short enough that the stream's queue never fills and blocks the host."""
    batches = timeit.repeat(call, torch.cuda.synchronize, repeat=BATCHES, number=CALLS)
    return statistics.median(batches) / CALLS * 1e6


def main() -> None:
    nvcc = sys.argv[1] if len(sys.argv) > 1 else None

    @cache
    def load(name: str, problem: str | None = None) -> Callable[..., object]:
        return rooftile.load(name, problem=problem, nvcc=nvcc)

    replay.kernel = load  # type: ignore[assignment]
    gemm = load("gemm_bf16")
    scan = load("scan_f16")
    rows = torch.ones(CALLS * BATCHES, 256, dtype=torch.bfloat16, device="cuda")
    a = rows[:256]
    out = torch.empty_like(a)
    half = a.half()
    transposed = a.T
    # A view for each M, made beforehand, so that every call meets a new shape.
    for_load = iter([rows[: m + 1] for m in range(len(rows))])
    for_linear = iter([rows[: m + 1] for m in range(len(rows))])
    calls = {
        "torch.mm(a, b)": lambda: torch.mm(a, transposed),
        "torch.mm(a, b, out=c)": lambda: torch.mm(a, transposed, out=out),
        "gemm_bf16(a, b)": lambda: gemm(a, a),
        "gemm_bf16(a, b, out=c)": lambda: gemm(a, a, out=out),
        "gemm_bf16(a, b), with a new M": lambda: gemm(next(for_load), a),
        "linear(a, b)": lambda: linear(a, a),
        "linear(a, b), with a new M": lambda: linear(next(for_linear), a),
        "scan_f16(x)": lambda: scan(half),
    }
    for name, call in calls.items():
        print(f"{name}: {microseconds(call):.1f} us")


if __name__ == "__main__":
    main()
