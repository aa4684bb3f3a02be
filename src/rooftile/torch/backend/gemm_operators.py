"""The fused GEMMs that only the backend calls. They take BF16 matrices, and need no gradient,
because autograd has been traced by then.
"""

import torch

from rooftile.torch.operators import Operator, aligned
from rooftile.torch.products import KERNEL
from rooftile.torch.replay import launch


def _fake(input: torch.Tensor, weight: torch.Tensor, *_: object) -> torch.Tensor:
    return input.new_empty((input.shape[0], weight.shape[0]))


def _run_activation(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, activation: str
) -> torch.Tensor:
    return launch(KERNEL, f"gemm_bf16_bias_{activation}", input, weight, aligned(bias))


def _run_residual(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, residual: torch.Tensor
) -> torch.Tensor:
    addends = (aligned(bias), aligned(residual))
    return launch(KERNEL, "gemm_bf16_bias_residual", input, weight, *addends)


def _run_gated(input: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return launch(KERNEL, "gemm_bf16_joined2_swiglu", input, gate, up)


def _fake_joined(input: torch.Tensor, *weights: torch.Tensor | None) -> torch.Tensor:
    columns = sum(each.shape[0] for each in weights if each is not None)
    return input.new_empty((input.shape[0], columns))


def _run_joined(input: torch.Tensor, *weights: torch.Tensor | None) -> torch.Tensor:
    given = [each for each in weights if each is not None]
    return launch(KERNEL, f"gemm_bf16_joined{len(given)}", input, *given)


Operator(
    "linear_activation(Tensor input, Tensor weight, Tensor bias, str activation) -> Tensor",
    _run_activation,
    _fake,
)
Operator(
    "linear_bias_residual(Tensor input, Tensor weight, Tensor bias, Tensor residual) -> Tensor",
    _run_residual,
    _fake,
)
Operator("gated_linear(Tensor input, Tensor gate, Tensor up) -> Tensor", _run_gated, _fake)
Operator(
    "joined_linear(Tensor input, Tensor first, Tensor second, Tensor? third=None) -> Tensor",
    _run_joined,
    _fake_joined,
)

LINEAR_ACTIVATION = torch.ops.rooftile.linear_activation.default
LINEAR_BIAS_RESIDUAL = torch.ops.rooftile.linear_bias_residual.default
GATED_LINEAR = torch.ops.rooftile.gated_linear.default
JOINED_LINEAR = torch.ops.rooftile.joined_linear.default
