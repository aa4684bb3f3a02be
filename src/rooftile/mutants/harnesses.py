"""Other harnesses' own code for comparing an output with its reference, at their default tolerances."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from rooftile.formats import Array, to_host

if TYPE_CHECKING:
    import torch

# Whether it passes what a kernel wrote, beside what was wanted.
Comparison = Callable[[Array, Array], bool]


def _tensor(values: Array) -> "torch.Tensor":
    import torch

    return torch.from_numpy(to_host(values))


def _flashinfer_bench(got: Array, wanted: Array) -> bool:
    from flashinfer_bench.bench.config import BenchmarkConfig
    from flashinfer_bench.bench.utils import compute_error_stats

    _, _, exceeds, _ = compute_error_stats(_tensor(got), _tensor(wanted), BenchmarkConfig())
    return not exceeds


def _sol_execbench(got: Array, wanted: Array) -> bool:
    from sol_execbench.core.bench.correctness import compute_error_stats
    from sol_execbench.core.data.workload import ToleranceSpec

    _, exceeds = compute_error_stats(_tensor(got), _tensor(wanted), ToleranceSpec())
    return not exceeds


# By the name of the package, which is also that of its column in the `mutants` table.
HARNESSES: dict[str, Comparison] = {
    "flashinfer_bench": _flashinfer_bench,
    "sol_execbench": _sol_execbench,
}


def installed_harnesses() -> dict[str, Comparison]:
    return {name: passes for name, passes in HARNESSES.items() if find_spec(name)}
