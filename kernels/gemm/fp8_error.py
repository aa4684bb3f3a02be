"""The error of our FP8 GEMM beside cuBLASLt's in the same mode of accumulation, as K grows."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from rooftile.formats import Array
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.shapes import shapes
from rooftile.spec import Experiment, Kernel, Lab, Observation, Unsupported

# cuBLASLt splits K for the smaller outputs, and is then at its most accurate.
CASES = shapes(
    *((side, side, k) for side in (64, 256, 1024, 2048) for k in (1024, 4096, 6144, 16384, 65536))
)


def _relative_error(got: Array, exact: Array) -> float:
    return math.sqrt(float(((got - exact) ** 2).sum()) / float((exact * exact).sum()))


def _compare(ours: Kernel, baseline: Kernel, lab: Lab) -> Iterator[Observation]:
    for case in CASES:
        for dataset in ("same_sign", "random"):
            mine, theirs = (
                [_relative_error(*pair) for pair in lab.results(kernel, case, dataset)]
                for kernel in (ours, baseline)
            )
            if mine and theirs:
                yield {
                    "m": case["m"],
                    "n": case["n"],
                    "k": case["k"],
                    "dataset": dataset,
                    "error": mine[0],
                    "least_baseline_error": min(theirs),
                    "most_baseline_error": max(theirs),
                    "over_baseline": mine[0] / min(theirs),
                }


def _run(ours: Kernel, baseline: Kernel, lab: Lab) -> Iterator[Observation] | Unsupported:
    if lab.hardware.target != "sm_90a":
        return Unsupported("our FP8 kernel needs sm_90a")
    if lab.preset == "quick":
        return Unsupported("it runs only in the full preset")
    return _compare(ours, baseline, lab)


def fp8_error(name: str, problem: Gemm, kernels: Sequence[Kernel]) -> Experiment:
    entered = {kernel.name: kernel for kernel in kernels if kernel.problem is problem}
    run = partial(_run, entered["auto"], entered["cublaslt"])
    contestants = tuple((entered["auto"], case) for case in CASES)
    return Experiment(name, name, (), run, contestants=contestants)
