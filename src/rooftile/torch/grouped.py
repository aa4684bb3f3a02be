"""`grouped_mm`."""

import torch

from rooftile.torch.operators import Context, Operator, Tensors, aligned, dtype_of
from rooftile.torch.replay import launch

NAME = "rooftile.torch.grouped_mm"
KERNEL = "grouped/auto"


def grouped_mm(
    mat_a: torch.Tensor,
    mat_b: torch.Tensor,
    *,
    offs: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """As PyTorch's, for (M, K) times (groups, K, N).

    `offs` has each group's end, and rows past the last are zeros. An end that is negative, falls or
    exceeds M stops the kernel with a device-side assertion.
    """
    if bias is not None or out_dtype not in (None, mat_a.dtype):
        raise NotImplementedError(f"{NAME} takes no bias, and no other out_dtype than the inputs'")
    if mat_a.ndim != 2 or mat_b.ndim != 3 or offs is None:
        raise NotImplementedError(f"{NAME} takes only a 2-D mat_a, a 3-D mat_b and offs")
    return _GROUPED_MM((mat_a, mat_b, offs))


def _check(a: torch.Tensor, b: torch.Tensor, offs: torch.Tensor) -> str:
    """Our name for the matrices' type, once the tensors are known to fit."""
    dtype = dtype_of("grouped_mm", mat_a=a, mat_b=b)
    if a.shape[1] != b.shape[1] or offs.shape != b.shape[:1]:
        raise RuntimeError(
            f"{NAME}: mat_a {a.shape}, mat_b {b.shape} and offs {offs.shape} do not fit"
        )
    if offs.dtype != torch.int32 or offs.device != a.device:
        raise RuntimeError(
            f"{NAME}: offs must be int32 on {a.device}, not {offs.dtype} on {offs.device}"
        )
    return dtype


def _fake(a: torch.Tensor, b: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    _check(a, b, offs)
    return a.new_empty((a.shape[0], b.shape[2]))


def _run(a: torch.Tensor, b: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    dtype = _check(a, b, offs)
    is_k_major = b.stride(1) == 1
    problem = f"gemm_grouped_{dtype}" if is_k_major else f"gemm_grouped_{dtype}_nn"
    stored_b = b.mT if is_k_major else b
    # Only in an output that it makes does the kernel zero the rows past the last group.
    return launch(KERNEL, problem, aligned(a), aligned(stored_b), aligned(offs))


def _save(ctx: Context, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
    """Each factor is kept only if the other needs a gradient."""
    a, b, offs = inputs
    ctx.is_k_major = b.stride(1) == 1
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None, offs)


def _backward(ctx: Context, grad: torch.Tensor) -> Tensors:
    a, b, offs = ctx.saved_tensors
    grad_a = None
    grad_b = None
    if b is not None:
        grad_a = _GROUPED_MM((grad.contiguous(), b.mT, offs))
    # In the layout of b, or autograd would copy it to that.
    if a is not None and ctx.is_k_major:
        grad_b = _GROUPED_OUTER((grad, a, offs)).mT
    elif a is not None:
        grad_b = _GROUPED_OUTER((a, grad, offs))
    return grad_a, grad_b, None


def _fake_outer(left: torch.Tensor, right: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    return left.new_empty((offs.shape[0], left.shape[1], right.shape[1]))


def _run_outer(left: torch.Tensor, right: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    """`left[rows].T @ right[rows]` for each group's rows.

    Our kernel has no groups along K, so this is PyTorch's. As an operator of ours it can be traced in
    FP16 too, which PyTorch's own shape function refuses.
    """
    if not left.shape[0]:
        return _fake_outer(left, right, offs).zero_()
    return torch._grouped_mm(aligned(left).mT, aligned(right), offs=aligned(offs))


_GROUPED_MM = Operator(
    "grouped_mm(Tensor mat_a, Tensor mat_b, Tensor offs) -> Tensor", _run, _fake, _save, _backward
)
_GROUPED_OUTER = Operator(
    "grouped_outer(Tensor left, Tensor right, Tensor offs) -> Tensor", _run_outer, _fake_outer
)
