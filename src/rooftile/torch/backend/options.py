"""What a call of `torch.compile` asked for, and the tensors that the backend takes at all."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch._inductor import config
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from rooftile.torch.attention_operators import HOPPER
from rooftile.torch.operators import DTYPES

PREFIX = "rooftile."
FORCE = "rooftile.force"
LEAVE = "rooftile.leave"
OPERATIONS = (
    "attention",
    "convolution",
    "gemm",
    "grouped_gemm",
    "loss",
    "norm",
    "recomputation",
    "rotary",
    "table",
)


@dataclass(frozen=True)
class Options:
    """With `force`, whatever we support is taken, even if the policy expects it to be slower."""

    force: bool = False
    leave: tuple[str, ...] = ()
    has_cuda_graphs: bool = False
    is_autotuned: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """From `torch.compile`'s options, and Inductor's current settings."""
        for name in given:
            if name.startswith(PREFIX) and name not in (FORCE, LEAVE):
                raise ValueError(f"rooftile's options are {FORCE} and {LEAVE}, not {name}")
        force = given.get(FORCE, False)
        if not isinstance(force, bool):
            raise TypeError(f"{FORCE} must be True or False, not {force!r}")
        leave = given.get(LEAVE, ())
        names = [leave] if isinstance(leave, str) else list(leave)
        if not set(names) <= set(OPERATIONS):
            raise ValueError(f"{LEAVE} takes any of {', '.join(OPERATIONS)}, not {leave!r}")
        return cls(
            force=force,
            leave=tuple(sorted(names)),
            has_cuda_graphs=bool(config.triton.cudagraphs),
            is_autotuned=bool(config.max_autotune or config.max_autotune_gemm),
        )

    def excludes(
        self, operation: str, result: torch.Tensor, dtypes: Container[torch.dtype] = DTYPES
    ) -> str | None:
        """Why an operation with this result is left whatever its shapes are, if it is."""
        if operation in self.leave:
            return f"{LEAVE} names it"
        if type(result) is not FakeTensor or torch._C._functorch.is_functorch_wrapped_tensor(
            result
        ):
            return "it is on a tensor subclass, or inside a torch.func transform"
        if not is_hopper(result.device):
            return "it is not on a Hopper GPU"
        if result.dtype not in dtypes:
            return f"it is in {str(result.dtype).removeprefix('torch.')}"
        if has_free_unbacked_symbols(result):
            return "a size depends on the data"
        return None

    def unless_forced(self, reason: str | None) -> str | None:
        return None if self.force else reason


def is_hopper(device: torch.device) -> bool:
    """No other GPU has been measured."""
    return bool(device.type == "cuda" and torch.cuda.get_device_capability(device) == HOPPER)
