"""Vectors of ones and zeros that stand in for a norm's missing parameters, at no launch of their own."""

import torch

from rooftile.torch.operators import is_traced

# By device, type and value. They are never freed, since a CUDA graph may hold their addresses.
_KEPT: dict[tuple[torch.device, torch.dtype, int], torch.Tensor] = {}
# Filling a longer one takes little time beside the norm itself.
LONGEST_KEPT = 2**14


def constant_vector(like: torch.Tensor, length: int, value: int) -> torch.Tensor:
    """With a tensor's device and type. It must not be changed."""
    is_real = not torch.compiler.is_compiling() and not is_traced() and type(like) is torch.Tensor
    if not is_real or length > LONGEST_KEPT:
        return like.new_full((length,), value)
    key = (like.device, like.dtype, value)
    if key not in _KEPT:
        # A capture would only record the fill.
        if like.is_cuda and _is_capturing(like.device):
            return like.new_full((length,), value)
        # A backward pass could not save a tensor that was made in inference mode. A copy from the
        # host has ended when it returns, so any stream may then read it.
        with torch.inference_mode(False):
            on_host = torch.full((LONGEST_KEPT,), value, dtype=like.dtype, device="cpu")
            _KEPT.setdefault(key, on_host.to(like.device))
    return _KEPT[key][:length]


def _is_capturing(device: torch.device) -> bool:
    with torch.cuda.device(device):
        return bool(torch.cuda.is_current_stream_capturing())
