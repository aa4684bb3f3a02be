"""How far each common shortcut of benchmarking moves our FP16 GEMM's rate, and its ratio to cuBLASLt."""

from collections.abc import Iterator

from rooftile.spec import Experiment, Lab, Observation, Unsupported, case_label

from ..gemm.family import KERNELS as GEMM_KERNELS
from ..gemm.problems import GEMM_F16_F32, cubes, shapes

OURS, BASELINE = (
    next(k for k in GEMM_KERNELS if k.problem is GEMM_F16_F32 and k.name == name)
    for name in ("auto", "cublaslt")
)
# The first two fit in L2, the third reaches the power limit, and DRAM bounds the last.
CASES = [*cubes(1024, 2048, 4096), *shapes((128, 8192, 8192))]
SUSTAINED_CASE = CASES[2]


def _rows(lab: Lab) -> Iterator[Observation]:
    for case in CASES:
        for row in lab.shortcuts(OURS, BASELINE, case, sustained=case == SUSTAINED_CASE):
            yield {"case": case_label(case), **row}


def _run(lab: Lab) -> Iterator[Observation] | Unsupported:
    return Unsupported("it runs only in the full preset") if lab.preset == "quick" else _rows(lab)


_CONTESTANTS = tuple((OURS, case) for case in CASES)
EXPERIMENTS = [Experiment("gemm", "shortcuts", (), _run, timed=True, contestants=_CONTESTANTS)]
