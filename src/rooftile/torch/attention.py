"""`scaled_dot_product_attention`."""

import math
from typing import Any

import torch

from rooftile.torch.operators import autocast, call, dtype_of, launch, register

NAME, KERNEL = "scaled_dot_product_attention", "attention/auto"
LARGEST_HEAD = 256


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """As PyTorch's, in float16 or bfloat16. Its causal mask starts from the top left, as PyTorch's does."""
    if attn_mask is not None:
        raise NotImplementedError(f"rooftile.torch.{NAME} takes no attn_mask; only is_causal")
    if dropout_p:
        raise NotImplementedError(f"rooftile.torch.{NAME} has no dropout; dropout_p must be 0")
    return call(_ATTENTION, _run, autocast(query, key, value), is_causal, scale, enable_gqa)[0]


def _check(query: Any, key: Any, value: Any, enable_gqa: bool) -> tuple[str, tuple[int, ...]]:
    """The type, and the result's axes before the tokens. The last of those are the heads."""
    dtype = dtype_of(NAME, query=query, key=key, value=value)
    q, k, v = query.shape, key.shape, value.shape
    if min(map(len, (q, k, v))) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(f"rooftile.torch.{NAME}: query {q}, key {k} and value {v} do not fit")
    if max(q[-1], v[-1]) > LARGEST_HEAD:
        raise NotImplementedError(
            f"rooftile.torch.{NAME} takes heads of up to {LARGEST_HEAD}, not {max(q[-1], v[-1])}"
        )
    leading = [shape[:-2] for shape in (q, k, v)]
    if enable_gqa and all(each and each[-1] and q[-3] % each[-1] == 0 for each in leading):
        leading = [(*each[:-1], q[-3]) for each in leading]
    return dtype, leading[0] if leading[0] == leading[1] == leading[2] else torch.broadcast_shapes(
        *leading
    )


def _fake(
    query: Any, key: Any, value: Any, is_causal: bool, scale: float | None, enable_gqa: bool
) -> Any:
    """The output's tokens lie outside its heads, so that joining the heads needs no copy."""
    leading, tokens, size = (
        _check(query, key, value, enable_gqa)[1],
        query.shape[-2],
        value.shape[-1],
    )
    axes = list(range(len(leading) + 2))
    axes[-3:-1] = reversed(axes[-3:-1])
    out = torch.empty_permuted(
        (*leading, tokens, size), axes, dtype=query.dtype, device=query.device
    )
    return out, query.new_empty((*leading, tokens), dtype=torch.float32)


def _for_kernel(tensor: Any, batch: tuple[int, ...], heads: int, size: int) -> Any:
    """As batch x token x head x element. It is copied only if the kernels cannot read it where it lies."""
    if tensor.shape[-1] != size:
        tensor = torch.nn.functional.pad(tensor, (0, size - tensor.shape[-1]))
    if tensor.ndim > 2 and tensor.shape[-3] not in (1, heads):
        tensor = tensor.repeat_interleave(heads // tensor.shape[-3], -3)
    if tensor.ndim != 4 or tensor.shape[:2] != (*batch, heads):
        tensor = tensor.expand(*batch, heads, -1, -1).reshape(
            math.prod(batch), heads, *tensor.shape[-2:]
        )
    tensor = tensor.transpose(1, 2)
    *strides, last = tensor.stride()
    if (
        last == 1
        and tensor.data_ptr() % 16 == 0
        and all(each and each % 8 == 0 for each in strides)
    ):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _run(
    query: Any, key: Any, value: Any, is_causal: bool, scale: float | None, enable_gqa: bool
) -> Any:
    dtype, leading = _check(query, key, value, enable_gqa)
    out, lse = _fake(query, key, value, is_causal, scale, enable_gqa)
    if not lse.numel():
        return out, lse
    batch, heads = tuple(leading[:-1]), leading[-1] if leading else 1
    kv_heads = math.lcm(*key.shape[-3:-2], *value.shape[-3:-2])
    size = max(8, -(-max(query.shape[-1], value.shape[-1]) // 8) * 8)
    if scale is None:
        scale = max(1, query.shape[-1]) ** -0.5
    elif scale <= 0:
        query, scale = (-query, -scale) if scale else (0 * query, 1.0)
    q = _for_kernel(query, batch, heads, size)
    k, v = (_for_kernel(each, batch, kv_heads, size) for each in (key, value))
    in_order = out.transpose(-2, -3) if leading else out
    result = in_order.view(q.shape) if size == out.shape[-1] else q.new_empty(q.shape)
    problem = f"attention_fwd_{dtype}{'_causal_top_left' * is_causal}"
    launch(KERNEL, problem, q, k, v, scale, out=result, lse=lse.view(len(q), heads, -1))
    if size != out.shape[-1]:
        in_order.copy_(result[..., : out.shape[-1]].reshape(in_order.shape))
    return out, lse


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, *grads: Any) -> None:
    raise NotImplementedError(
        f"rooftile.torch.{NAME} has no gradient; call it under torch.no_grad()"
    )


_ATTENTION = register(
    f"{NAME}(Tensor query, Tensor key, Tensor value, bool is_causal, float? scale, bool enable_gqa)"
    " -> (Tensor, Tensor)",
    *(_run, _fake, _save, _backward),
)
