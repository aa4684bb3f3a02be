"""`scaled_dot_product_attention`."""

import math
from typing import Any

import torch

from rooftile.spec import ceil_div
from rooftile.torch.operators import Context, Operator, autocast, dtype_of, readable, unbroadcast
from rooftile.torch.replay import launch
from rooftile.torch.scalars import as_float

NAME = "scaled_dot_product_attention"
KERNEL = "attention/auto"
DETERMINISTIC_KERNEL = "attention/deterministic"
LARGEST_HEAD = 256
LARGEST_HEAD_WITH_GRADIENT = 128
Shape = tuple[int, ...]


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """As PyTorch's, in float16 or bfloat16. Its causal mask starts from the top left, as PyTorch's does."""
    if attn_mask is not None:
        raise NotImplementedError(f"rooftile.torch.{NAME} takes no attn_mask; only is_causal")
    if dropout_p:
        raise NotImplementedError(f"rooftile.torch.{NAME} has no dropout; dropout_p must be 0")
    if scale is not None:
        scale = as_float("scale", scale)
    tensors = autocast(query, key, value)
    out, _ = _ATTENTION(tensors, bool(is_causal), scale, bool(enable_gqa))
    return out


def _check(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, enable_gqa: bool
) -> tuple[str, Shape]:
    """The type, and the result's axes before the tokens. The last of those are the heads."""
    dtype = dtype_of(NAME, query=query, key=key, value=value)
    q = query.shape
    k = key.shape
    v = value.shape
    if min(len(q), len(k), len(v)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(f"rooftile.torch.{NAME}: query {q}, key {k} and value {v} do not fit")
    head_dim = max(q[-1], v[-1])
    if head_dim > LARGEST_HEAD:
        raise NotImplementedError(
            f"rooftile.torch.{NAME} takes heads of up to {LARGEST_HEAD}, not {head_dim}"
        )
    leading = [q[:-2], k[:-2], v[:-2]]
    if enable_gqa and all(_has_groups(q, axes) for axes in leading):
        leading = [(*axes[:-1], q[-3]) for axes in leading]
    # Broadcasting takes longer than a launch.
    if leading[0] == leading[1] == leading[2]:
        return dtype, leading[0]
    return dtype, torch.broadcast_shapes(*leading)


def _has_groups(query_shape: Shape, leading: Shape) -> bool:
    """Whether these axes end in heads that divide the query's."""
    return len(leading) > 0 and leading[-1] != 0 and query_shape[-3] % leading[-1] == 0


def _tokens_outside_heads(like: torch.Tensor, shape: Shape) -> torch.Tensor:
    """An empty tensor whose heads can be joined with no copy."""
    axes = list(range(len(shape)))
    axes[-3:-1] = reversed(axes[-3:-1])
    return torch.empty_permuted(shape, axes, dtype=like.dtype, device=like.device)


def _fake(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The output and lse."""
    _, leading = _check(query, key, value, enable_gqa)
    rows = (*leading, query.shape[-2])
    out = _tokens_outside_heads(query, (*rows, value.shape[-1]))
    return out, query.new_empty(rows, dtype=torch.float32)


def _for_kernel(tensor: torch.Tensor, batch: Shape, heads: int, head_dim: int) -> torch.Tensor:
    """As (batch, seqlen, heads, head_dim). It is copied only if the kernels cannot read it where it lies."""
    if tensor.shape[-1] != head_dim:
        tensor = torch.nn.functional.pad(tensor, (0, head_dim - tensor.shape[-1]))
    if tensor.ndim > 2 and tensor.shape[-3] not in (1, heads):
        tensor = tensor.repeat_interleave(heads // tensor.shape[-3], -3)
    if tensor.ndim != 4 or tensor.shape[:2] != (*batch, heads):
        tensor = tensor.expand(*batch, heads, -1, -1)
        tensor = tensor.reshape(math.prod(batch), heads, *tensor.shape[-2:])
    return readable(tensor.transpose(1, 2))


class _Call:
    """One call's tensors as the kernels take them."""

    def __init__(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float | None,
        enable_gqa: bool,
    ) -> None:
        self.dtype, self.leading = _check(query, key, value, enable_gqa)
        self.batch = tuple(self.leading[:-1])
        self.heads = self.leading[-1] if self.leading else 1
        self.head_dim = 8 * ceil_div(max(1, query.shape[-1], value.shape[-1]), 8)
        if scale is None:
            scale = max(1, query.shape[-1]) ** -0.5
        # The kernels take only a positive scale, so any other's sign goes into the queries.
        self.sign = (scale > 0) - (scale < 0)
        self.scale = abs(scale) or 1.0
        kv_heads = math.lcm(_heads(key), _heads(value))
        self.q = self.like_query(query if self.sign == 1 else self.sign * query)
        self.k = _for_kernel(key, self.batch, kv_heads, self.head_dim)
        self.v = _for_kernel(value, self.batch, kv_heads, self.head_dim)

    def like_query(self, tensor: torch.Tensor) -> torch.Tensor:
        return _for_kernel(tensor, self.batch, self.heads, self.head_dim)

    def problem(self, direction: str, is_causal: bool) -> str:
        name = f"attention_{direction}_{self.dtype}"
        return f"{name}_causal_top_left" if is_causal else name


def _heads(tensor: torch.Tensor) -> int:
    return int(tensor.shape[-3]) if tensor.ndim > 2 else 1


def _run(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    out, lse = _fake(query, key, value, is_causal, scale, enable_gqa)
    if not lse.numel():
        return out, lse
    work = _Call(query, key, value, scale, enable_gqa)
    tokens_first = out.transpose(-2, -3) if work.leading else out
    is_padded = work.head_dim != out.shape[-1]
    result = work.q.new_empty(work.q.shape) if is_padded else tokens_first.view(work.q.shape)
    launch(
        KERNEL,
        work.problem("fwd", is_causal),
        work.q,
        work.k,
        work.v,
        work.scale,
        out=result,
        lse=lse.view(len(work.q), work.heads, -1),
    )
    if is_padded:
        tokens_first.copy_(result[..., : out.shape[-1]].reshape(tokens_first.shape))
    return out, lse


def _fake_gradients(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: object
) -> tuple[torch.Tensor, ...]:
    return tuple(_tokens_outside_heads(each, each.shape) for each in (query, key, value))


class _Gradient:
    """Where the kernel writes one input's gradient.

    That is the gradient itself, unless its tensor was padded or broadcast to make the kernel's `operand`.
    """

    def __init__(self, gradient: torch.Tensor, operand: torch.Tensor, batch: Shape) -> None:
        _, seqlen, heads, head_dim = operand.shape
        self._gradient = gradient
        self._batch = batch
        self._is_direct = gradient.shape == (*batch, heads, seqlen, head_dim)
        if self._is_direct:
            self.for_kernel = gradient.transpose(-2, -3).view(operand.shape)
        else:
            self.for_kernel = operand.new_empty(operand.shape)

    def finish(self) -> None:
        """Drops the padding, and sums over the copies of each head and of each batch."""
        if self._is_direct:
            return
        shape = self._gradient.shape
        copies = self.for_kernel[..., : shape[-1]].transpose(1, 2)
        sums = copies.unflatten(1, (_heads(self._gradient), -1)).sum(2)
        sums = sums.reshape(*self._batch, *sums.shape[1:])
        with_heads = shape if len(shape) > 2 else (1, *shape)
        self._gradient.copy_(sums.sum_to_size(with_heads).reshape(shape))


def _gradients(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    out: torch.Tensor,
    grad: torch.Tensor,
    lse: torch.Tensor,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> tuple[torch.Tensor, ...]:
    grad_query, grad_key, grad_value = _fake_gradients(query, key, value)
    if out.numel() == 0 or key.shape[-2] == 0:
        return grad_query.zero_(), grad_key.zero_(), grad_value.zero_()
    work = _Call(query, key, value, scale, enable_gqa)
    if work.head_dim > LARGEST_HEAD_WITH_GRADIENT:
        raise NotImplementedError(
            f"rooftile.torch.{NAME} has a gradient for heads of up to "
            f"{LARGEST_HEAD_WITH_GRADIENT}, not {work.head_dim}"
        )
    dq = _Gradient(grad_query, work.q, work.batch)
    dk = _Gradient(grad_key, work.k, work.batch)
    dv = _Gradient(grad_value, work.v, work.batch)
    launch(
        DETERMINISTIC_KERNEL if torch.are_deterministic_algorithms_enabled() else KERNEL,
        work.problem("bwd", is_causal),
        work.q,
        work.k,
        work.v,
        work.like_query(out),
        work.like_query(grad),
        lse.reshape(len(work.q), work.heads, -1),
        work.scale,
        dq.for_kernel,
        dk.for_kernel,
        dv.for_kernel,
    )
    for gradient in (dq, dk, dv):
        gradient.finish()
    if work.sign != 1:
        grad_query.mul_(work.sign)
    return grad_query, grad_key, grad_value


def _save(ctx: Context, inputs: tuple[Any, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
    query, key, value, *options = inputs
    out, lse = output
    ctx.mark_non_differentiable(lse)
    # Or autograd would fill a gradient for lse with zeros.
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(query, key, value, out, lse)
    ctx.options = options


def _backward(
    ctx: Context, grad: torch.Tensor | None, _grad_lse: None
) -> tuple[torch.Tensor | None, ...]:
    if grad is None:
        return tuple(None for _ in ctx.needs_input_grad)
    query, key, value, out, lse = ctx.saved_tensors
    tensors = (query, key, value, out, unbroadcast(grad), lse)
    grad_query, grad_key, grad_value = _GRADIENTS(tensors, *ctx.options)
    return grad_query, grad_key, grad_value, None, None, None


_TENSORS = "Tensor query, Tensor key, Tensor value"
_OPTIONS = "bool is_causal, float? scale, bool enable_gqa"
_ATTENTION = Operator(
    f"{NAME}({_TENSORS}, {_OPTIONS}) -> (Tensor, Tensor)", _run, _fake, _save, _backward
)
_GRADIENTS = Operator(
    f"{NAME}_backward({_TENSORS}, Tensor out, Tensor grad, Tensor lse, {_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    _gradients,
    _fake_gradients,
)
