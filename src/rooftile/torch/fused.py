"""A transformer's fused steps, which PyTorch has no function for."""

import torch

from rooftile.torch.guards import guard_offsets
from rooftile.torch.operators import (
    Context,
    Operator,
    Tensors,
    aligned,
    autocast,
    dtype_of,
    readable,
    refuse_self_overlap,
    unbroadcast,
)
from rooftile.torch.products import linear, matmul
from rooftile.torch.replay import launch
from rooftile.torch.row_operators import KERNEL as ROWS
from rooftile.torch.row_operators import TYPES
from rooftile.torch.rows import rms_norm
from rooftile.torch.scalars import as_float

BF16_ONLY = {torch.bfloat16: "bf16"}


def swiglu_linear(input: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`silu(gate) * value`, where `weight` has the gate's N rows and then the value's N. In bfloat16."""
    return _SWIGLU(autocast(input, weight))


def linear_residual(
    input: torch.Tensor, weight: torch.Tensor, residual: torch.Tensor
) -> torch.Tensor:
    """`linear(input, weight) + residual`, rounded once. In bfloat16."""
    return _LINEAR_RESIDUAL(autocast(input, weight, residual))


def rms_norm_residual(
    input: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, eps: float
) -> torch.Tensor:
    """Adds `input` to `residual` in place, and gives the RMSNorm of that sum along the last axis."""
    refuse_self_overlap("rms_norm_residual", "residual", residual)
    eps = as_float("eps", eps)
    is_learnt = input.requires_grad or residual.requires_grad or weight.requires_grad
    # A custom operator that writes to an operand can have no gradient. And with dynamic shapes,
    # Inductor loses the offset of a view that one writes to.
    if (is_learnt and torch.is_grad_enabled()) or torch.compiler.is_compiling():
        _fake_norm_residual(input, residual, weight, eps)
        guard_offsets(residual)
        # The norm saves a tensor of its own, since the next layer will write to `residual` again.
        sums = residual + input
        residual.copy_(sums)
        return rms_norm(sums, weight.shape, weight, eps)
    return _NORM_RESIDUAL((input, residual, weight), eps)


def rotary_embedding(input: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """Rotates the two halves of each head. `input` is (batch, seqlen, heads, head_dim).

    `cos` and `sin` broadcast to (batch, seqlen, head_dim).
    """
    return _ROTARY((input, cos, sin))


def _fake_swiglu(input: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    dtype_of("swiglu_linear", BF16_ONLY, input=input, weight=weight)
    if weight.ndim != 2 or weight.shape[0] % 2 or input.shape[-1:] != weight.shape[1:]:
        raise RuntimeError(
            "rooftile.torch.swiglu_linear: input must be (..., K) and weight (2N, K), "
            f"not {input.shape} and {weight.shape}"
        )
    return input.new_empty((*input.shape[:-1], weight.shape[0] // 2))


def _run_swiglu(input: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    out = _fake_swiglu(input, weight)
    launch("gemm/auto", "gemm_bf16_swiglu", _matrix(input), weight, out=_matrix(out))
    return out


def _save_factors(ctx: Context, inputs: Tensors, output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _factor_gradients(ctx: Context, grad_product: torch.Tensor) -> Tensors:
    """Those of the input and the weight, from that of `linear(input, weight)`."""
    input, weight = ctx.saved_tensors
    grad_input = None
    grad_weight = None
    if ctx.needs_input_grad[0]:
        grad_input = matmul(_matrix(grad_product), weight).view(input.shape)
    if ctx.needs_input_grad[1]:
        grad_weight = matmul(_matrix(grad_product).mT, _matrix(input))
    return grad_input, grad_weight


def _swiglu_backward(ctx: Context, grad: torch.Tensor) -> Tensors:
    """The forward pass stored neither the gates nor the values, so their GEMM runs again."""
    gate, value = linear(*ctx.saved_tensors).float().chunk(2, -1)
    sigmoid = gate.sigmoid()
    grad_gate = grad * value * sigmoid * (1 + gate * (1 - sigmoid))
    grad_value = grad * (gate * sigmoid)
    halves = [grad_gate.to(grad.dtype), grad_value.to(grad.dtype)]
    return _factor_gradients(ctx, torch.cat(halves, -1))


def _fake_linear_residual(
    input: torch.Tensor, weight: torch.Tensor, residual: torch.Tensor
) -> torch.Tensor:
    dtype_of("linear_residual", BF16_ONLY, input=input, weight=weight, residual=residual)
    weight_shape = residual.shape[-1:] + input.shape[-1:]
    if weight.ndim != 2 or weight.shape != weight_shape or input.shape[:-1] != residual.shape[:-1]:
        raise RuntimeError(
            "rooftile.torch.linear_residual: input must be (..., K), weight (N, K) and residual (..., N), "
            f"not {input.shape}, {weight.shape} and {residual.shape}"
        )
    return input.new_empty(residual.shape)


def _run_linear_residual(
    input: torch.Tensor, weight: torch.Tensor, residual: torch.Tensor
) -> torch.Tensor:
    out = _fake_linear_residual(input, weight, residual)
    alpha = 1.0
    beta = 1.0
    launch(
        "gemm/auto",
        "gemm_bf16_alpha_beta",
        _matrix(input),
        weight,
        _matrix(aligned(residual)),
        alpha,
        beta,
        out=_matrix(out),
    )
    return out


def _linear_residual_backward(ctx: Context, grad: torch.Tensor) -> Tensors:
    return *_factor_gradients(ctx, unbroadcast(grad)), grad


def _matrix(tensor: torch.Tensor) -> torch.Tensor:
    """All but the last axis as one. A vector becomes one row."""
    return tensor[None].flatten(0, -2)


def _fake_norm_residual(
    input: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, eps: float
) -> torch.Tensor:
    dtype_of("rms_norm_residual", TYPES, input=input, residual=residual, weight=weight)
    if input.ndim == 0 or residual.shape != input.shape or weight.shape != input.shape[-1:]:
        raise RuntimeError(
            f"rooftile.torch.rms_norm_residual: input {input.shape}, residual {residual.shape} "
            f"and weight {weight.shape} do not fit"
        )
    return input.new_empty(input.shape)


def _run_norm_residual(
    input: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, eps: float
) -> torch.Tensor:
    out = _fake_norm_residual(input, residual, weight, eps)
    sums = residual.contiguous()
    if out.numel():
        launch(
            ROWS,
            f"rmsnorm_residual_{TYPES[out.dtype]}",
            _matrix(input.contiguous()),
            _matrix(sums),
            weight.contiguous(),
            eps,
            out=_matrix(out),
        )
    if sums is not residual:
        residual.copy_(sums)
    return out


def _fake_rotary(input: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    dtype_of("rotary_embedding", input=input, cos=cos, sin=sin)
    if input.ndim != 4:
        raise RuntimeError(
            f"rooftile.torch.rotary_embedding: input must have four axes, not {input.shape}"
        )
    return input.new_empty(input.shape)


def angles_for(input: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    """The cosines or sines, as the rotary kernel takes them."""
    batch, seqlen, _, head_dim = input.shape
    return aligned(angles).expand(batch, seqlen, head_dim)


def _run_rotary(input: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    out = _fake_rotary(input, cos, sin)
    cos = angles_for(input, cos)
    sin = angles_for(input, sin)
    problem = f"rotary_{dtype_of('rotary_embedding', input=input)}"
    return launch("rotary/auto", problem, readable(input), cos, sin, out=out)


def _save_rotary(ctx: Context, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
    """The input is kept only if the angles are learnt."""
    input, cos, sin = inputs
    ctx.save_for_backward(input if cos.requires_grad or sin.requires_grad else None, cos, sin)


def _rotary_backward(ctx: Context, grad: torch.Tensor) -> Tensors:
    input, cos, sin = ctx.saved_tensors
    half = grad.shape[-1] // 2
    grad_input = None
    grad_cos = None
    grad_sin = None
    if ctx.needs_input_grad[0]:
        # The transposed rotation. Each half may have sines of its own, so they change places.
        grad_input = _ROTARY((unbroadcast(grad), cos, -sin.roll(half, -1)))
    if ctx.needs_input_grad[1]:
        grad_cos = _gradient_of_angles(grad, input, cos)
    if ctx.needs_input_grad[2]:
        rotated = torch.cat([-input[..., half:], input[..., :half]], -1)
        grad_sin = _gradient_of_angles(grad, rotated, sin)
    return grad_input, grad_cos, grad_sin


def _gradient_of_angles(
    grad: torch.Tensor, factor: torch.Tensor, angles: torch.Tensor
) -> torch.Tensor:
    over_heads = (grad.float() * factor).sum(2)
    return over_heads.sum_to_size(angles.shape).to(angles.dtype)


_SWIGLU = Operator(
    "swiglu_linear(Tensor input, Tensor weight) -> Tensor",
    _run_swiglu,
    _fake_swiglu,
    _save_factors,
    _swiglu_backward,
)
_LINEAR_RESIDUAL = Operator(
    "linear_residual(Tensor input, Tensor weight, Tensor residual) -> Tensor",
    _run_linear_residual,
    _fake_linear_residual,
    _save_factors,
    _linear_residual_backward,
)
_NORM_RESIDUAL = Operator(
    "rms_norm_residual(Tensor input, Tensor(a!) residual, Tensor weight, float eps) -> Tensor",
    _run_norm_residual,
    _fake_norm_residual,
)
_ROTARY = Operator(
    "rotary_embedding(Tensor input, Tensor cos, Tensor sin) -> Tensor",
    _run_rotary,
    _fake_rotary,
    _save_rotary,
    _rotary_backward,
)
