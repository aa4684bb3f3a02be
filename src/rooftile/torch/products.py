"""`linear` and `matmul`. Their gradients are GEMMs too, so they can be differentiated again."""

import math

import torch

from rooftile.runtime.operator_sets import FP32_GEMM
from rooftile.torch.guards import guard_offsets
from rooftile.torch.operators import (
    DTYPES,
    Context,
    Operator,
    Tensors,
    autocast,
    dtype_of,
    refuse_self_overlap,
    unbroadcast,
)
from rooftile.torch.replay import launch

KERNEL = "gemm/auto"
GEMM_DTYPES = {**DTYPES, torch.float32: "f32"}
Shape = tuple[int, ...]


def linear(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """As `torch.nn.functional.linear`, in float16 or bfloat16, and on Hopper in float32."""
    return _LINEAR(autocast(input, weight, bias))


def matmul(
    input: torch.Tensor, other: torch.Tensor, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    """As `torch.matmul`, in float16 or bfloat16, and on Hopper in float32."""
    result = _MATMUL(autocast(input, other))
    if out is None:
        return result
    if result.requires_grad or (out.requires_grad and torch.is_grad_enabled()):
        raise RuntimeError("rooftile.torch.matmul: with out= there can be no gradient")
    dtype_of("matmul", GEMM_DTYPES, result=result, out=out)
    if out.shape != result.shape:
        # Resized, a view would reach into the rest of its base.
        if out.numel() and out._is_view():
            raise RuntimeError(
                f"rooftile.torch.matmul: out is a view of the shape {out.shape}, not {result.shape}"
            )
        out.resize_(result.shape)
    refuse_self_overlap("matmul", "out", out)
    guard_offsets(out)
    return out.copy_(result)


def _rows(tensor: torch.Tensor, axes: int = 1) -> torch.Tensor:
    """All but the last `axes` axes as one. This copies only where their strides demand it."""
    if tensor.ndim == axes + 1:
        return tensor
    return tensor.reshape(math.prod(tensor.shape[:-axes]), *tensor.shape[-axes:])


def _multiply(problem: str, shape: Shape, *operands: torch.Tensor) -> torch.Tensor:
    """a (..., M, K) times b (..., N, K) transposed, where each has at most one batch axis. A bias may follow."""
    a, b = operands[:2]
    batch = a.shape[:-2] or b.shape[:-2]
    kernel_shape = (*batch, a.shape[-2], b.shape[-2])
    kernel = FP32_GEMM if a.dtype == torch.float32 else KERNEL
    if kernel_shape == shape:
        return launch(kernel, problem, *operands)
    # The result must not be a view, or autograd would refuse to change it in place.
    result = a.new_empty(shape)
    launch(kernel, problem, *operands, out=result.view(kernel_shape))
    return result


def _check_linear(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> tuple[str, Shape]:
    """The type, and the result's shape."""
    dtype = dtype_of("linear", GEMM_DTYPES, input=input, weight=weight, bias=bias)
    x = input.shape
    w = weight.shape
    if not x or len(w) not in (1, 2) or x[-1] != w[-1]:
        raise RuntimeError(
            f"rooftile.torch.linear: input must be (..., K) and weight (N, K) or (K), not {x} and {w}"
        )
    if bias is not None and bias.shape not in (w[:-1], (), (1,), (1, *w[:-1])):
        raise NotImplementedError(
            f"rooftile.torch.linear: bias must be {w[:-1]} or one number, not {bias.shape}"
        )
    return dtype, (*x[:-1], *w[:-1])


def _run_linear(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    dtype, shape = _check_linear(input, weight, bias)
    a = input if input.ndim in (2, 3) else _rows(input)
    b = weight if weight.ndim == 2 else weight[None]
    if bias is None:
        return _multiply(f"gemm_{dtype}", shape, a, b)
    if bias.stride() != (1,) or bias.shape != b.shape[:1]:
        bias = bias.reshape(-1).expand(b.shape[0]).contiguous()
    return _multiply(f"gemm_{dtype}_bias", shape, a, b, bias)


def _fake_linear(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    _, shape = _check_linear(input, weight, bias)
    return input.new_empty(shape)


def _is_transposed(factor: torch.Tensor) -> bool:
    return bool(factor.ndim > 1 and factor.stride(-2) == 1 and factor.stride(-1) > 1)


def _gradient(left: torch.Tensor, right: torch.Tensor, is_transposed: bool) -> torch.Tensor:
    """Laid out as its factor is, so its rows are as well aligned, and autograd need not copy it."""
    if is_transposed:
        return _MATMUL((right.mT, left.mT)).mT
    return _MATMUL((left, right))


def _save(ctx: Context, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
    """Each factor is kept only if the other needs a gradient."""
    ctx.shapes = [None if each is None else each.shape for each in inputs]
    left, right = inputs[:2]
    ctx.is_left_transposed = _is_transposed(left)
    ctx.is_right_transposed = _is_transposed(right)
    ctx.save_for_backward(
        left if right.requires_grad else None, right if left.requires_grad else None
    )


def _linear_backward(ctx: Context, grad: torch.Tensor) -> Tensors:
    input, weight = ctx.saved_tensors
    input_shape, weight_shape = ctx.shapes[:2]
    grad = unbroadcast(grad)
    rows = _rows(grad if len(weight_shape) == 2 else grad[..., None])
    grads = [None] * len(ctx.needs_input_grad)
    if weight is not None:
        # A batch's rows are joined, and a transposed product could not be viewed as a batch again.
        is_transposed = ctx.is_left_transposed and len(input_shape) == 2
        grads[0] = _gradient(rows, _rows(weight), is_transposed).reshape(input_shape)
    if input is not None:
        grads[1] = _gradient(rows.mT, _rows(input), ctx.is_right_transposed).reshape(weight_shape)
    if any(ctx.needs_input_grad[2:]):
        grads[2] = rows.sum_to_size(ctx.shapes[2])
    return tuple(grads)


def _check_matmul(input: torch.Tensor, other: torch.Tensor) -> tuple[str, Shape, Shape]:
    """The type, the batch's shape and the result's."""
    dtype = dtype_of("matmul", GEMM_DTYPES, input=input, other=other)
    a = input.shape
    b = other.shape
    if not a or not b or a[-1] != b[max(0, len(b) - 2)]:
        raise RuntimeError(f"rooftile.torch.matmul cannot multiply {a} by {b}")
    batch = a[:-2] or b[:-2]
    if a[:-2] and b[:-2] and a[:-2] != b[:-2]:
        batch = torch.broadcast_shapes(a[:-2], b[:-2])
    # A vector leaves no axis in the result.
    rows = a[-2:-1]
    columns = b[-1:] if len(b) > 1 else ()
    return dtype, batch, (*batch, *rows, *columns)


def _with_one_batch_axis(matrices: torch.Tensor, batch: Shape) -> torch.Tensor:
    """A single matrix stays as it is, and the kernel shares it across the batch."""
    if matrices.ndim == 2 or (len(batch) == 1 and matrices.shape[:-2] == batch):
        return matrices
    return _rows(matrices.expand(*batch, -1, -1), axes=2)


def _run_matmul(input: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    dtype, batch, shape = _check_matmul(input, other)
    a = _with_one_batch_axis(input if input.ndim > 1 else input[None], batch)
    b = _with_one_batch_axis(other if other.ndim > 1 else other[:, None], batch)
    return _multiply(f"gemm_{dtype}_batched", shape, a, b.mT)


def _fake_matmul(input: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    _, _, shape = _check_matmul(input, other)
    return input.new_empty(shape)


def _matmul_backward(ctx: Context, grad: torch.Tensor) -> Tensors:
    input, other = ctx.saved_tensors
    a, b = ctx.shapes
    grad = unbroadcast(grad)
    grad = grad if len(b) > 1 else grad[..., None]
    grad = grad if len(a) > 1 else grad[..., None, :]
    of_input = None
    of_other = None
    if other is not None:
        right = other.mT if len(b) > 1 else other[None]
        of_input = _gradient(grad, right, ctx.is_left_transposed).sum_to_size(a)
    if input is not None and len(b) <= 2:
        # One GEMM over all the rows, which rounds once.
        of_other = _gradient(_rows(input).mT, _rows(grad), ctx.is_right_transposed).reshape(b)
    elif input is not None:
        left = input.mT if len(a) > 1 else input[:, None]
        of_other = _gradient(left, grad, ctx.is_right_transposed).sum_to_size(b)
    return of_input, of_other


_LINEAR = Operator(
    "linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
    _run_linear,
    _fake_linear,
    _save,
    _linear_backward,
)
_MATMUL = Operator(
    "matmul(Tensor input, Tensor other) -> Tensor",
    _run_matmul,
    _fake_matmul,
    _save,
    _matmul_backward,
)
