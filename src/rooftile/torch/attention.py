"""`scaled_dot_product_attention`."""

import torch

from rooftile.torch.attention_features import NO_CORNER, TOP_LEFT, refuse_dropout
from rooftile.torch.attention_operators import ATTENTION, GROUPED, HEADS_FIRST
from rooftile.torch.operators import autocast
from rooftile.torch.scalars import as_float

NAME = "scaled_dot_product_attention"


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
    if dropout_p:
        refuse_dropout(NAME, "dropout_p", dropout_p)
    if scale is not None:
        scale = as_float("scale", scale)
    if attn_mask is None:
        tensors = autocast(query, key, value)
    else:
        attn_mask = unexpanded(attn_mask)
        if parts := _split_batch(query, key, value, attn_mask):
            outs = [
                scaled_dot_product_attention(q, k, v, mask, 0.0, is_causal, scale, enable_gqa)
                for q, k, v, mask in parts
            ]
            return torch.stack(outs)
        tensors = autocast(query, key, value, attn_mask)
    layout = GROUPED if enable_gqa else HEADS_FIRST
    corner = TOP_LEFT if is_causal else NO_CORNER
    return ATTENTION(tensors, NAME, layout, False, corner, None, None, scale, None)[0]


def unexpanded(mask: torch.Tensor) -> torch.Tensor:
    """What `expand` made the mask from, so that a cast does not fill memory with its copies."""
    if not torch._C._is_any_autocast_enabled():
        return mask
    for axis, stride in enumerate(mask.stride()):
        if stride == 0 and mask.shape[axis] > 1:
            mask = mask.narrow(axis, 0, 1)
    return mask


def _split_batch(*tensors: torch.Tensor) -> list[tuple[torch.Tensor, ...]]:
    """The calls for each place on the first of several batch axes, if the mask has one of them.

    The kernels have one batch axis, and merging several could expand the mask.
    """
    *operands, mask = tensors
    rank = max(each.ndim for each in operands)
    if rank <= 4 or not 3 < mask.ndim <= rank:
        return []
    whole = [each[(None,) * (rank - each.ndim)] for each in tensors]
    sizes = [each.shape[0] for each in whole[:-1]]
    count = max(sizes) if min(sizes) > 0 else 0
    columns = [each.expand(count, *each.shape[1:]).unbind() for each in whole]
    return list(zip(*columns, strict=True))
