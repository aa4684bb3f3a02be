"""PyTorch as a baseline, eager and compiled, where it can be imported."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeAlias

from rooftile.errors import install_hint
from rooftile.formats import public_name
from rooftile.spec import Case, Kernel, Problem, outputs_of, python_kernel, targets_from
from rooftile.spec.kernel import only_on

if TYPE_CHECKING:
    from torch import Tensor

    Outputs: TypeAlias = Tensor | tuple[Tensor, ...]

# Past PyTorch's own limit of 8, further shapes would not be compiled.
MOST_COMPILED_SHAPES = 1024


def prepare_compiler() -> None:
    """For a worker that compiles a few kernels for each of many shapes, beside other workers."""
    import torch._dynamo.config
    import torch._inductor.config

    torch._dynamo.config.recompile_limit = MOST_COMPILED_SHAPES
    torch._dynamo.config.accumulated_recompile_limit = MOST_COMPILED_SHAPES
    # An autotuner's candidates are then compiled once, on threads. With a pool of processes, each
    # is compiled there and then again, in turn, as it is timed.
    torch._inductor.config.compile_threads = 1


def zeros_for(problem: Problem, case: Case, device: str = "cuda") -> dict[str, "Tensor"]:
    """Its arrays by name, for a first call that only compiles."""
    import torch

    arrays = {}
    for name, tensor in problem.tensors(case).items():
        dtype = getattr(torch, public_name(tensor.dtype))
        arrays[name] = torch.zeros(tensor.shape, dtype=dtype, device=device)
    return arrays


def pytorch_baselines(
    problem: Problem,
    function: Callable[..., "Outputs"],
    declines_more: Callable[[Case], str | None] = lambda _: None,
) -> Iterator[Kernel]:
    """`function` takes the torch module and the operands by name, and returns the outputs.

    It is compiled at a case's first probe, and only for the cases that are timed.
    """

    def eager(**operands: "Tensor | float") -> "Outputs":
        import torch

        return function(torch, **operands)

    @cache
    def compile_once() -> Callable[..., "Outputs"]:
        import torch

        prepare_compiler()
        graph: Callable[..., Outputs] = torch.compile(eager, fullgraph=True, dynamic=False)
        return graph

    def compiled(**operands: "Tensor | float") -> "Outputs":
        return compile_once()(**operands)

    def declines(case: Case) -> str | None:
        if not find_spec("torch"):
            return f"needs PyTorch; {install_hint('torch')}"
        tensors = problem.tensors(case)
        if not all(tensors[name].contiguous for name in outputs_of(tensors)):
            return "PyTorch chooses its results' layout itself"
        return declines_more(case)

    def baseline(name: str, body: Callable[..., object]) -> Kernel:
        return python_kernel(
            name, problem, body, arrays="torch", role="baseline", declines=declines, returns=True
        )

    yield baseline("pytorch", eager)
    inductor = replace(baseline("pytorch_compiled", compiled), timed_only=True)
    # Inductor refuses BF16 on a GPU that has no instructions for it.
    yield only_on(targets_from("sm_80"), inductor) if problem.dtype == "bf16" else inductor
