"""Softmax, cross-entropy and the norms, with the signatures of `torch.nn.functional`."""

import math
from collections.abc import Sequence

import torch

from rooftile.torch.constants import constant_vector
from rooftile.torch.mean_cross_entropy import MEAN_CROSS_ENTROPY
from rooftile.torch.operators import Operator
from rooftile.torch.row_operators import (
    CROSS_ENTROPY,
    LAYERNORM,
    LOG_SOFTMAX,
    RMSNORM,
    SMOOTHED_CROSS_ENTROPY,
    SOFTMAX,
)
from rooftile.torch.scalars import as_float, as_int

FP32_EPSILON = torch.finfo(torch.float32).eps


def _is_autocast(tensor: torch.Tensor) -> bool:
    """Autocast runs these functions in FP32."""
    if not torch._C._is_any_autocast_enabled():
        return False
    return bool(torch.is_autocast_enabled("cuda") and tensor.is_cuda and tensor.itemsize < 8)


def _along(
    operator: Operator, input: torch.Tensor, dim: int, dtype: torch.dtype | None
) -> torch.Tensor:
    dim = as_int("dim", dim)
    if dtype is None and _is_autocast(input):
        dtype = torch.float32
    x = input if dtype is None else input.to(dtype)
    axes = x.ndim
    if axes == 0:
        return operator((x.movedim(dim, -1)[None],))[0]
    if dim in (-1, axes - 1):
        return operator((x,)).contiguous()
    return operator((x.movedim(dim, -1),)).movedim(-1, dim).contiguous()


def softmax(input: torch.Tensor, dim: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """As `torch.softmax`. Along any axis but the last it costs two copies, unless that axis is short."""
    return _along(SOFTMAX, input, dim, dtype)


def log_softmax(input: torch.Tensor, dim: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """As `torch.log_softmax`."""
    return _along(LOG_SOFTMAX, input, dim, dtype)


def cross_entropy(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> torch.Tensor:
    """As PyTorch's. With labels as the target it stores no logits, unless it has both weights and smoothing."""
    if size_average is not None or reduce is not None or reduction not in ("none", "mean", "sum"):
        raise ValueError("rooftile.torch.cross_entropy: give only reduction, as none, mean or sum")
    ignore_index = as_int("ignore_index", ignore_index)
    label_smoothing = as_float("label_smoothing", label_smoothing)
    dtype = torch.float32 if _is_autocast(input) else input.dtype
    is_usual = weight is None and reduction == "mean" and not label_smoothing
    if is_usual and input.ndim == 2 and target.dtype is torch.int64:
        # The operator checks the shapes, and only once for each.
        return MEAN_CROSS_ENTROPY((input, target), ignore_index, dtype)[0]
    _check_cross_entropy(input, target, weight, ignore_index, label_smoothing)
    class_axis = min(1, input.ndim - 1)
    x = input.movedim(class_axis, -1) if input.ndim > 2 else input
    is_soft = target.is_floating_point()
    if weight is None and not (is_soft or label_smoothing):
        # The kernels leave out the ignored rows themselves.
        if reduction == "mean":
            return MEAN_CROSS_ENTROPY((x, target), ignore_index, dtype)[0]
        losses = CROSS_ENTROPY((x, target), ignore_index)
        shares = None
    elif is_soft:
        probabilities = target.movedim(class_axis, -1).float()
        smoothed = probabilities * (1 - label_smoothing) + label_smoothing / x.shape[-1]
        losses = _soft_losses(x, weight, smoothed)
        shares = None
    elif weight is None:
        losses = SMOOTHED_CROSS_ENTROPY((x, target), ignore_index, label_smoothing)
        shares = target != ignore_index if reduction == "mean" else None
    else:
        losses, shares = _weighted_losses(x, target, weight, ignore_index, label_smoothing)
    if reduction == "sum":
        losses = losses.sum()
    elif reduction == "mean":
        losses = losses.sum() / (losses.numel() if shares is None else shares.sum())
    return losses.to(dtype)


def _check_cross_entropy(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    ignore_index: int,
    label_smoothing: float,
) -> None:
    name = "rooftile.torch.cross_entropy"
    if input.ndim == 0:
        raise RuntimeError(f"{name}: input must have an axis of classes")
    class_axis = min(1, input.ndim - 1)
    # Slicing a torch.Size is slow.
    shape = tuple(input.shape)
    classes = shape[class_axis]
    rows = shape[:class_axis] + shape[class_axis + 1 :]
    is_soft = target.is_floating_point()
    is_labels = target.dtype == torch.int64 and target.shape == rows
    if not (is_labels or (is_soft and target.shape == input.shape)):
        raise RuntimeError(
            f"{name}: target must be int64 of {rows}, or probabilities "
            f"of {input.shape}, not {target.dtype} of {target.shape}"
        )
    if is_soft and ignore_index >= 0:
        raise RuntimeError(f"{name}: ignore_index is not supported for a target of probabilities")
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(
            f"{name}: weight must have one element for each of {classes} classes, "
            f"and its shape is {weight.shape}"
        )
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(
            f"{name}: label_smoothing must be between 0.0 and 1.0, not {label_smoothing}"
        )


def _weighted_losses(
    x: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor,
    ignore_index: int,
    label_smoothing: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's loss, and its share in the mean.

    An ignored row is left out by selection, since zero times its NaN or infinity would be NaN.
    """
    is_counted = target != ignore_index
    labels = torch.where(is_counted, target, 0)
    shares = torch.where(is_counted, weight.float()[labels], 0)
    losses = CROSS_ENTROPY((x, target), ignore_index) * shares
    if not label_smoothing:
        return torch.where(is_counted, losses, 0), shares
    is_ignored = ~is_counted
    logits = x.to(torch.float32, copy=True)
    if logits.requires_grad:
        # Selected before the softmax too, whose gradient would be NaN in a row that holds one.
        logits.masked_fill_(is_ignored[..., None], 0)
    logarithms = LOG_SOFTMAX((logits,)) * weight.float()
    # On small inputs each launch counts, so the scaling is part of the addition.
    alpha = -label_smoothing / x.shape[-1]
    losses = torch.add(losses * (1 - label_smoothing), logarithms.sum(-1), alpha=alpha)
    return losses.masked_fill_(is_ignored, 0), shares


def _soft_losses(
    x: torch.Tensor, weight: torch.Tensor | None, probabilities: torch.Tensor
) -> torch.Tensor:
    if weight is not None:
        probabilities = probabilities * weight.float()
    return -(LOG_SOFTMAX((x.float(),)) * probabilities).sum(-1)


def _are_ready(input: torch.Tensor, shape: Sequence[int], *parameters: torch.Tensor | None) -> bool:
    """Whether a norm along the last axis can take these parameters as they are, which is the usual call."""
    if len(shape) != 1 or not input.ndim or input.shape[-1] != shape[0]:
        return False
    wanted = (shape[0],)
    dtype = input.dtype
    for parameter in parameters:
        if parameter is None or parameter.dtype is not dtype or parameter.shape != wanted:
            return False
    return True


def _normalised(
    operator: Operator,
    input: torch.Tensor,
    shape: Sequence[int],
    eps: float,
    **parameters: torch.Tensor | None,
) -> torch.Tensor:
    """A parameter that is None does nothing. With parameters of another type, it works in FP32."""
    given = [each for each in parameters.values() if each is not None]
    shape = tuple(as_int("normalized_shape", size) for size in shape)
    axes = len(shape)
    if not shape or input.shape[-axes:] != shape or any(each.shape != shape for each in given):
        raise RuntimeError(
            f"rooftile.torch: normalized_shape {shape} must end the input's {input.shape}, "
            f"and be that of the parameters, {[each.shape for each in given]}"
        )
    is_mixed = any(each.dtype != input.dtype for each in given)
    # float64 stays as it is, to be refused.
    x = input.float() if is_mixed and input.itemsize <= 4 else input
    vectors = []
    for name, parameter in parameters.items():
        if parameter is None:
            neutral = 1 if name == "weight" else 0
            vectors.append(constant_vector(x, math.prod(shape), neutral))
        else:
            vectors.append(parameter.flatten().to(x.dtype))
    out = operator((x.flatten(-axes), *vectors), as_float("eps", eps))[0]
    if axes > 1:
        out = out.view(input.shape)
    return out.to(input.dtype)


def rms_norm(
    input: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    eps: float | None = None,
) -> torch.Tensor:
    """As PyTorch's. The default `eps` is that of FP32, in which the statistics are made."""
    if eps is None:
        eps = FP32_EPSILON
    if _are_ready(input, normalized_shape, weight):
        return RMSNORM((input, weight), as_float("eps", eps))[0]
    return _normalised(RMSNORM, input, normalized_shape, eps, weight=weight)


def layer_norm(
    input: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
) -> torch.Tensor:
    """As PyTorch's."""
    x = input.float() if _is_autocast(input) else input
    if _are_ready(x, normalized_shape, weight, bias):
        return LAYERNORM((x, weight, bias), as_float("eps", eps))[0]
    return _normalised(LAYERNORM, x, normalized_shape, eps, weight=weight, bias=bias)
