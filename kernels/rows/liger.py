"""Liger's Triton kernels, by the functions behind its autograd Functions.

Its softmax's backward pass is left out, since it rounds its products to the inputs' type and the check
refuses that. So is its cross entropy's, which overwrites the logits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from rooftile.errors import install_hint
from rooftile.spec import Case, Kernel, Library, python_kernel, targets_from
from rooftile.spec.kernel import only_on

from .problems import RowProblem

if TYPE_CHECKING:
    from torch import Tensor

# Its norms hold a row in one block, and raise for a longer one.
LONGEST_NORM = 65536
# In this mode it computes in FP32 and rounds once, as our problems ask. Llama's rounds twice.
IN_FP32 = "gemma"
# What Gemma would add to the weight.
NO_OFFSET = 0.0


def _ops(name: str) -> ModuleType:
    return import_module(f"liger_kernel.ops.{name}")


def softmax(x: Tensor) -> Tensor:
    out, *_ = _ops("softmax")._softmax_forward(x)
    return out


def cross_entropy(x: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    """It counts the targets on the host, and so waits for the GPU."""
    import torch

    loss, *_ = _ops("cross_entropy").cross_entropy_forward(
        x,
        target,
        weight=None,
        ignore_index=int(ignore_index),
        lse_square_scale=0.0,
        label_smoothing=0.0,
        reduction="none",
        softcap=None,
        return_z_loss=False,
        loss_dtype=torch.float32,
    )
    return loss


def rmsnorm(x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    forward = _ops("rms_norm").rms_norm_forward
    out, _, rstd, *_ = forward(x, weight, eps, NO_OFFSET, IN_FP32, row_mode=None)
    return out, rstd


def rmsnorm_residual(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """Its function puts the sum in a new array. This is that function's launch, with the residual in its place."""
    import torch

    module = _ops("fused_add_rms_norm")
    rows, length = x.shape
    block_size, warps = module.calculate_settings(length)
    out = torch.empty_like(x)
    rstd = x.new_empty(rows, dtype=torch.float32)
    # The output, the sum, its two terms, the weight and rstd, each followed by its first stride.
    arrays_and_strides = []
    for array in (out, residual, x, residual, weight, rstd):
        arrays_and_strides += [array, array.stride(0)]
    module._fused_add_rms_norm_forward_kernel[(rows,)](
        *arrays_and_strides,
        length,
        eps,
        NO_OFFSET,
        module._str_to_casting_mode[IN_FP32],
        BLOCK_SIZE=block_size,
        num_warps=warps,
        num_stages=2,
    )
    return out, rstd


def layernorm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    out, _, mean, rstd, *_ = _ops("layer_norm").layer_norm_forward(x, weight, bias, eps)
    return out, mean, rstd


def rmsnorm_backward(
    x: Tensor, weight: Tensor, grad: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor]:
    module = _ops("rms_norm")
    block_size, warps = module.calculate_settings(x.shape[1])
    mode = module._str_to_casting_mode[IN_FP32]
    grad_x, grad_weight = module.rms_norm_backward(
        grad, x, weight, rstd, NO_OFFSET, mode, block_size, warps, in_place=False, row_mode=None
    )
    return grad_x, grad_weight


def layernorm_backward(
    x: Tensor, weight: Tensor, grad: Tensor, mean: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    backward = _ops("layer_norm").layer_norm_backward
    # It looks only at the bias's type.
    grad_x, grad_weight, grad_bias = backward(grad, x, weight, B=weight, Mean=mean, RSTD=rstd)
    return grad_x, grad_weight, grad_bias


CALLS: dict[str, Callable[..., object]] = {
    "softmax": softmax,
    "cross_entropy": cross_entropy,
    "rmsnorm": rmsnorm,
    "rmsnorm_residual": rmsnorm_residual,
    "layernorm": layernorm,
    "rmsnorm_backward": rmsnorm_backward,
    "layernorm_backward": layernorm_backward,
}


def liger_baseline(problem: RowProblem) -> Kernel:
    def declines(case: Case) -> str | None:
        if problem.operation.source != "softmax" and case["length"] > LONGEST_NORM:
            return f"Liger's norms take rows of up to {LONGEST_NORM:,} elements"
        if not all(find_spec(name) for name in ("liger_kernel", "torch", "triton")):
            return f"needs Liger; {install_hint('rivals')}"
        if not all(tensor.contiguous for tensor in problem.tensors(case).values()):
            return "Liger copies a view, and chooses its results' layout itself"
        return None

    call = CALLS[problem.operation.name]
    kernel = python_kernel(
        "liger", problem, call, arrays="torch", role="baseline", declines=declines, returns=True
    )
    library = kernel.library
    assert isinstance(library, Library)

    def versions() -> str:
        return f"liger-kernel {version('liger-kernel')}, {library.version()}"

    return only_on(
        targets_from("sm_80"), replace(kernel, library=replace(library, version=versions))
    )
