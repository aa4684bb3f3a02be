"""`torch.compile(model, backend="rooftile")`. docs/backend.md says what it takes, and why.

Dynamo and Inductor take seconds to import, so this module and `decisions` leave that until they are called.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from rooftile.torch.backend.decisions import Decision, Report, clear_report, report
from rooftile.torch.registration import after_import

__all__ = ["Decision", "Report", "clear_report", "compile_graph", "report"]

NAME = "rooftile"
REGISTRY = "torch._dynamo.backends.registry"


class _Backend:
    def __call__(
        self,
        module: torch.fx.GraphModule,
        example_inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Callable[..., Any]:
        from rooftile.torch.backend.inductor import rewrite_and_compile

        return rewrite_and_compile(module, example_inputs, mode, options or {})

    def reset(self) -> None:
        """`torch.compiler.reset` calls this, and expects the CUDA graphs' memory to be freed."""
        from torch._inductor.cudagraph_trees import reset_cudagraph_trees

        reset_cudagraph_trees()


compile_graph = _Backend()


def register_with_dynamo() -> None:
    """For a rooftile that is on the path and not installed, so that Dynamo finds no entry point."""
    after_import(REGISTRY, _register)


def _register() -> None:
    registry = sys.modules[REGISTRY]
    # If Dynamo knows the entry point, it may be loading it now, and would refuse a second of that name.
    if NAME not in registry._BACKENDS:
        registry.register_backend(compile_graph, NAME)
