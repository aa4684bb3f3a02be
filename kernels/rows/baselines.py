"""Each operation in PyTorch, by the operator that a model would reach."""

from typing import Any


def softmax(torch: Any, x: Any) -> Any:
    return x.softmax(1)


def log_softmax(torch: Any, x: Any) -> Any:
    return x.log_softmax(1)


def softmax_backward(torch: Any, y: Any, grad: Any) -> Any:
    return torch._softmax_backward_data(grad, y, 1, y.dtype)


def log_softmax_backward(torch: Any, y: Any, grad: Any) -> Any:
    return torch._log_softmax_backward_data(grad, y, 1, y.dtype)


def _checked(torch: Any, x: Any, target: Any, ignore_index: int) -> tuple[Any, Any]:
    """A target that is no column would stop the device. It gets the first, and a factor of NaN."""
    is_stray = (target != ignore_index) & ((target < 0) | (target >= x.shape[1]))
    return target.masked_fill(is_stray, 0), torch.where(is_stray, torch.nan, 1.0)


def cross_entropy(torch: Any, x: Any, target: Any, ignore_index: int) -> Any:
    target, factor = _checked(torch, x, target, ignore_index)
    logarithms = x.log_softmax(1, torch.float32)
    return factor * torch.nn.functional.nll_loss(
        logarithms, target, ignore_index=ignore_index, reduction="none"
    )


def cross_entropy_backward(
    torch: Any, x: Any, target: Any, grad_loss: Any, ignore_index: int
) -> Any:
    target, factor = _checked(torch, x, target[:, None], ignore_index)
    is_target = torch.arange(x.shape[1], device=x.device) == target
    out = (x.softmax(1, torch.float32) - is_target.float()) * (grad_loss[:, None] * factor)
    return out.masked_fill(target == ignore_index, 0).to(x.dtype)


def rmsnorm(torch: Any, x: Any, weight: Any, eps: float) -> Any:
    out, rstd = torch.ops.aten._fused_rms_norm(x, weight.shape, weight, eps)
    return out, rstd[:, 0]


def rmsnorm_residual(torch: Any, x: Any, residual: Any, weight: Any, eps: float) -> Any:
    return rmsnorm(torch, residual.add_(x), weight, eps)


def layernorm(torch: Any, x: Any, weight: Any, bias: Any, eps: float) -> Any:
    out, mean, rstd = torch.native_layer_norm(x, weight.shape, weight, bias, eps)
    return out, mean[:, 0], rstd[:, 0]


def rmsnorm_backward(torch: Any, x: Any, weight: Any, grad: Any, rstd: Any) -> Any:
    return torch.ops.aten._fused_rms_norm_backward(
        grad, x, weight.shape, rstd[:, None], weight, [True] * 2
    )


def layernorm_backward(torch: Any, x: Any, weight: Any, grad: Any, mean: Any, rstd: Any) -> Any:
    statistics = mean[:, None], rstd[:, None]
    return torch.ops.aten.native_layer_norm_backward(
        grad, x, weight.shape, *statistics, weight, weight, [True] * 3
    )
