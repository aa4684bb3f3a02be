"""Each operation in PyTorch, by the operator that a model would reach."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def softmax(torch: ModuleType, x: Tensor) -> Tensor:
    return x.softmax(1)


def log_softmax(torch: ModuleType, x: Tensor) -> Tensor:
    return x.log_softmax(1)


def softmax_backward(torch: ModuleType, y: Tensor, grad: Tensor) -> Tensor:
    return torch._softmax_backward_data(grad, y, 1, y.dtype)


def log_softmax_backward(torch: ModuleType, y: Tensor, grad: Tensor) -> Tensor:
    return torch._log_softmax_backward_data(grad, y, 1, y.dtype)


def cross_entropy(torch: ModuleType, x: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    logarithms = x.log_softmax(1, torch.float32)
    return torch.nn.functional.nll_loss(
        logarithms, target, ignore_index=ignore_index, reduction="none"
    )


def cross_entropy_backward(
    torch: ModuleType, x: Tensor, target: Tensor, grad_loss: Tensor, ignore_index: int
) -> Tensor:
    target = target[:, None]
    is_target = torch.arange(x.shape[1], device=x.device) == target
    out = (x.softmax(1, torch.float32) - is_target.float()) * grad_loss[:, None]
    return out.masked_fill(target == ignore_index, 0).to(x.dtype)


def cross_entropy_and_gradient(
    torch: ModuleType, x: Tensor, target: Tensor, grad_loss: Tensor, ignore_index: int
) -> tuple[Tensor, Tensor]:
    gradient = cross_entropy_backward(torch, x, target, grad_loss, ignore_index)
    return gradient, cross_entropy(torch, x, target, ignore_index)


def rmsnorm(torch: ModuleType, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    out, rstd = torch.ops.aten._fused_rms_norm(x, weight.shape, weight, eps)
    return out, rstd[:, 0]


def rmsnorm_residual(
    torch: ModuleType, x: Tensor, residual: Tensor, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    return rmsnorm(torch, residual.add_(x), weight, eps)


def layernorm(
    torch: ModuleType, x: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    out, mean, rstd = torch.native_layer_norm(x, weight.shape, weight, bias, eps)
    return out, mean[:, 0], rstd[:, 0]


def rmsnorm_backward(
    torch: ModuleType, x: Tensor, weight: Tensor, grad: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor]:
    output_mask = [True, True]
    grad_x, grad_weight = torch.ops.aten._fused_rms_norm_backward(
        grad, x, weight.shape, rstd[:, None], weight, output_mask
    )
    return grad_x, grad_weight


def layernorm_backward(
    torch: ModuleType, x: Tensor, weight: Tensor, grad: Tensor, mean: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    # Only the bias's shape and type matter.
    bias = weight
    output_mask = [True, True, True]
    grad_x, grad_weight, grad_bias = torch.ops.aten.native_layer_norm_backward(
        grad, x, weight.shape, mean[:, None], rstd[:, None], weight, bias, output_mask
    )
    return grad_x, grad_weight, grad_bias
