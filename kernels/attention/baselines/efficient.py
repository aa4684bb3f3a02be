"""PyTorch's memory-efficient attention, which takes a mask as a bias."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rooftile.formats import public_name
from rooftile.spec import OUTPUT, Case, Kernel

from ..backward.problems import Backward
from ..forward.problems import Forward
from .rivals import HIDDEN, Outputs, Run, lacking, timed_mask, torch_rival

# It pads its lse to a multiple of this many queries, and needs a bias's rows to be aligned.
LSE_MULTIPLE = 32
BIAS_MULTIPLE = 8


def _prepare(problem: Forward, case: Case) -> Run:
    import torch

    converted = None
    if not problem.has_bias:
        values = np.where(timed_mask(problem, case), np.float32(0), np.float32(HIDDEN))
        dtype = getattr(torch, public_name(problem.dtype))
        converted = torch.tensor(values, dtype=dtype, device="cuda")
    # The state of a dropout that is not used.
    state = torch.zeros((), dtype=torch.int64)

    def bias(operands: Mapping[str, Any]) -> torch.Tensor:
        own = operands["mask"] if converted is None else converted
        return own.expand(case["batch"], case["heads"], case["queries"], case["keys"])

    def forward(**operands: Any) -> Callable[[], Outputs]:
        q, k, v = (operands[name].transpose(1, 2) for name in "qkv")
        out, lse, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
            q, k, v, bias(operands), compute_log_sumexp=True, scale=operands["scale"]
        )
        return lambda: {
            OUTPUT: out.transpose(1, 2).contiguous(),
            "lse": lse[..., : case["queries"]].contiguous(),
        }

    def backward(**operands: Any) -> Callable[[], Outputs]:
        grad, q, k, v, o = (operands[name].transpose(1, 2) for name in ("grad", *"qkvo"))
        *gradients, _ = torch.ops.aten._scaled_dot_product_efficient_attention_backward(
            grad,
            q,
            k,
            v,
            attn_bias=bias(operands),
            out=o,
            logsumexp=operands["lse"],
            philox_seed=state,
            philox_offset=state,
            dropout_p=0.0,
            grad_input_mask=[True, True, True, False],
            scale=operands["scale"],
        )
        named = zip(("dq", "dk", "dv"), gradients, strict=True)
        return lambda: {name: each.transpose(1, 2).contiguous() for name, each in named}

    return backward if isinstance(problem, Backward) else forward


def _declines(problem: Forward, case: Case) -> str | None:
    if problem.corner != "none":
        return "it is given no causal mask beside a bias"
    if case["heads"] != case["kv_heads"]:
        return "it takes no grouped heads"
    if problem.mask_type == "f32":
        return "its bias has the type of q"
    if case["keys"] % BIAS_MULTIPLE or "mask_keys" in case:
        return "the rows of its bias must be whole, and aligned to 16 bytes"
    if isinstance(problem, Backward) and case["queries"] % LSE_MULTIPLE:
        return f"its lse is padded to a multiple of {LSE_MULTIPLE} queries"
    return lacking(problem, "padded", "sloped", "capped", "has_sinks")


def efficient_baseline(problem: Forward) -> Kernel:
    return torch_rival("efficient", problem, _prepare, _declines)
