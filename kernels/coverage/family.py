"""Each of our PyTorch operators beside PyTorch's own, on cases that are drawn from the run's seed."""

import os
from collections.abc import Iterable
from functools import partial
from importlib.util import find_spec

from rooftile.errors import install_hint
from rooftile.runtime.compiling import KernelSet
from rooftile.runtime.lookup import find_kernel
from rooftile.runtime.operator_sets import SIXTEEN_BIT, compile_ahead, kernels_of, typical_calls
from rooftile.settings.config import family_folders, load_settings
from rooftile.spec import Experiment, Kernel, Lab, Observation, Trial, Unsupported, targets_from

from .drawing import Case, Operator
from .operators import OPERATORS

TABLE = "coverage"
# In KiB. It is NVIDIA's advice for Hopper, and PyTorch reads it at its first GEMM.
CUBLASLT_WORKSPACE = "32768"


def kernel_set(operator: Operator) -> KernelSet:
    """All that its cases can launch."""
    settings = load_settings()
    folders = family_folders(settings.kernel_paths)
    kernels: list[Kernel] = []
    for dtype in SIXTEEN_BIT:
        kernels += kernels_of(operator.sets, dtype, settings)
        for problem, fields in operator.further(dtype):
            kernels.append(find_kernel(folders, problem, None, fields).kernel)
    return KernelSet(operator.name, kernels)


def _prepare(operator: Operator, lab: Lab) -> Iterable[Observation] | Unsupported:
    target = lab.hardware.target
    if lab.preset == "quick":
        return Unsupported("it runs only in the full preset")
    if target not in targets_from("sm_80"):
        return Unsupported(f"needs sm_80 or later, not {target}")
    if not find_spec("torch"):
        return Unsupported(f"needs PyTorch; {install_hint('torch')}")
    with lab.compiling():
        import torch

        if not torch.cuda.is_available():
            return Unsupported("needs PyTorch to see the GPU")
        # One batch keeps all the cores busy, and no case then waits for the compiler.
        compile_ahead(kernel_set(operator), target, load_settings())
    return ()


def _run_case(operator: Operator, case: Case, lab: Lab) -> Iterable[Observation]:
    os.environ.setdefault("CUBLASLT_WORKSPACE_SIZE", CUBLASLT_WORKSPACE)
    # It imports PyTorch.
    from .contest import contest

    return [contest(operator, case, lab)]


def _trials(operator: Operator, seed: int) -> list[Trial]:
    trials = []
    for case in operator.cases(seed):
        labels: Observation = {
            "seed": seed,
            "case": case.label,
            "dtype": case.dtype,
            "direction": "backward" if case.is_backward else "forward",
        }
        trials.append(Trial(labels, partial(_run_case, operator, case)))
    return trials


def _experiment(operator: Operator) -> Experiment:
    return Experiment(
        operator.name,
        TABLE,
        (),
        partial(_prepare, operator),
        labels={"operator": operator.name},
        timed=True,
        contestants=typical_calls(operator.sets),
        trials=partial(_trials, operator),
    )


EXPERIMENTS = [_experiment(operator) for operator in OPERATORS]
