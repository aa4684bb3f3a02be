"""Keeps a NaN or an infinity out of the gated delta rule's earlier tokens.

The chunked kernels multiply a chunk's later tokens by zero. So they get zeros in place of such values,
and whatever depends on one is set to NaN afterwards. Nothing is read on the host.
"""

import math
from typing import Any

import torch


def made_finite(
    k: torch.Tensor, v: torch.Tensor, g: torch.Tensor, beta: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """A gate may still be -inf, which only empties the state."""
    return (
        k.nan_to_num(0.0, 0.0, 0.0),
        v.nan_to_num(0.0, 0.0, 0.0),
        g.where(g < math.inf, 0.0),
        beta.nan_to_num(0.0, 0.0, 0.0),
    )


def reaches_state(
    k: torch.Tensor, v: torch.Tensor, g: torch.Tensor, beta: torch.Tensor
) -> torch.Tensor:
    """For each element of `v`, whether its token writes such a value to that column of the state."""
    group = v.shape[2] // k.shape[2]
    has_finite_key = k.isfinite().all(dim=-1).repeat_interleave(group, dim=2)
    is_finite_token = has_finite_key & beta.isfinite() & (g < math.inf)
    return ~(is_finite_token[..., None] & v.isfinite())


def spread_forward(
    is_source: torch.Tensor,
    starts: torch.Tensor | None,
    out: torch.Tensor,
    state: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The results, with NaN in each column from its first source to the end of that sequence."""
    length = out.shape[1]
    tokens = torch.arange(length, dtype=torch.int32, device=out.device)
    places = torch.where(is_source, tokens[:, None, None], length)
    if starts is None:
        firsts = places.amin(dim=1)
        own_firsts = firsts[:, None]
    else:
        # With only the inner starts, every index is in range even if a kernel is refusing them.
        sequences = torch.searchsorted(starts[1:-1].contiguous(), tokens, right=True)
        owners = sequences[:, None, None].expand_as(places[0])
        firsts = places.new_full((starts.shape[0] - 1, *out.shape[2:]), length)
        firsts = firsts.scatter_reduce(0, owners, places[0], "amin")
        own_firsts = firsts[sequences]
    out = _WithNan.apply(out, tokens[:, None, None] >= own_firsts)
    if state is not None:
        state = _WithNan.apply(state, firsts[:, :, None] < length)
    return out, state


class _WithNan(torch.autograd.Function):  # type: ignore[misc]
    """A loss that uses one of the NaNs gets NaN in its gradients. One that leaves them all out does not."""

    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, is_nan: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(is_nan)
        return values.masked_fill(is_nan, math.nan)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        (is_nan,) = ctx.saved_tensors
        return grad.masked_fill(is_nan & (grad != 0), math.nan), None
