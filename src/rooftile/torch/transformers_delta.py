"""Sends the gated delta rule of a converted Transformers layer to our kernels.

Such a layer looks two functions up by name in its model's file, and passes them its keyword arguments. So each
name gets a switch, which calls the stock function unless one of those arguments says that the layer is converted.
"""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from rooftile.torch.backend.options import is_hopper
from rooftile.torch.delta import HEAD_SIZES, chunk_gated_delta_rule, gated_delta_rule_step
from rooftile.torch.operators import DTYPES

CHUNKED = "torch_chunk_gated_delta_rule"
RECURRENT = "torch_recurrent_gated_delta_rule"
# The keyword argument that a converted layer adds.
CONVERTED = "rooftile_converted"
_OPTIONS = ("initial_state", "output_final_state", "use_qk_l2norm_in_kernel", "cu_seqlens")
Results = tuple[torch.Tensor, torch.Tensor | None]
Rule = Callable[..., Results]
# It gives None for a call that it leaves to the stock function.
OurRule = Callable[..., Results | None]


def is_delta_layer(kind: type) -> bool:
    """Each of Transformers' models has a class of its own for this."""
    is_named = kind.__module__.startswith("transformers.") and kind.__name__.endswith(
        "GatedDeltaNet"
    )
    return is_named and all(hasattr(sys.modules[kind.__module__], n) for n in (CHUNKED, RECURRENT))


def install_switches(kind: type) -> None:
    """In the file of this layer's class, once."""
    file = sys.modules[kind.__module__]
    for name, ours in ((CHUNKED, _chunked), (RECURRENT, _recurrent)):
        stock = getattr(file, name)
        if not hasattr(stock, CONVERTED):
            setattr(file, name, _switch(stock, ours))


def _switch(stock: Rule, ours: OurRule) -> Rule:
    @wraps(stock)
    def rule(*tensors: Any, **options: Any) -> Results:
        results = None
        if options.pop(CONVERTED, False) and _takes(*tensors):
            results = ours(*tensors, **options)
        return results or stock(*tensors, **options)

    setattr(rule, CONVERTED, True)
    return rule


def _takes(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> bool:
    if q.is_cuda and not is_hopper(q.device):
        return False
    has_our_type = q.dtype in DTYPES and q.dtype == k.dtype == v.dtype
    return has_our_type and max(k.shape[-1], v.shape[-1]) <= HEAD_SIZES[-1]


def _chunked(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    **options: Any,
) -> Results | None:
    # Transformers' own function ignores cu_seqlens, and so takes them with any batch.
    if options.get("cu_seqlens") is not None and q.shape[0] > 1:
        return None
    known = {name: options[name] for name in _OPTIONS if name in options}
    return chunk_gated_delta_rule(q, k, v, g, beta, **known)


def _recurrent(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    **options: Any,
) -> Results | None:
    """The layer is about to copy the final state over its cache's, so that one is updated in place."""
    state = options.get("initial_state")
    has_gradient = torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in (q, k, v, g, beta, state)
    )
    is_cached = state is not None and state.dtype == torch.float32 and state.is_contiguous()
    has_our_heads = k.shape[-1] == v.shape[-1] and v.shape[-1] in HEAD_SIZES
    if has_gradient or not (is_cached and has_our_heads and options.get("output_final_state")):
        return _chunked(q, k, v, g, beta, **options)
    normalises = options.get("use_qk_l2norm_in_kernel", False)
    return gated_delta_rule_step(q, k, v, g, beta, state, None, normalises), state
