"""Baselines that compete where they can be imported: PyTorch's FlashAttention-2, and FlashAttention-3."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rooftile.spec import Case, Kernel, outputs_of, python_kernel

from .backward_problems import Backward
from .problems import Decode, Forward, Packed

# The official module, and that of a build with only the forward pass in BF16, which PyPI has.
FLASH_3, FORWARD_ONLY = "flash_attn_interface", "fa3_fwd_interface"


def _window(problem: Forward, window: int | None) -> tuple[int, int]:
    """The keys that are seen on each side of the diagonal. -1 is all."""
    return window - 1 if window else -1, -1 if problem.corner == "none" else 0


def _pytorch(problem: Forward, q: Any, k: Any, v: Any, scale: float, **more: Any) -> Any:
    import torch

    left, right = _window(problem, more.get("window"))
    return torch.ops.aten._flash_attention_forward(
        *(q, k, v, more.get("q_starts"), more.get("k_starts"), q.shape[-3], k.shape[-3]),
        *(0.0, problem.corner != "none", False),
        scale=scale,
        window_size_left=left,
        window_size_right=right,
    )[:2]


def _pytorch_backward(problem: Forward, q: Any, k: Any, v: Any, scale: float, **more: Any) -> Any:
    import torch

    left, right = _window(problem, more.get("window"))
    # The state of a dropout that is not used.
    state = q.new_empty(2, dtype=torch.uint64)
    return torch.ops.aten._flash_attention_backward(
        *(
            more["grad"],
            q,
            k,
            v,
            more["o"],
            more["lse"],
            more.get("q_starts"),
            more.get("k_starts"),
        ),
        *(q.shape[-3], k.shape[-3], 0.0, problem.corner != "none", state, state),
        scale=scale,
        window_size_left=left,
        window_size_right=right,
    )


def _flash_3(problem: Forward, q: Any, k: Any, v: Any, scale: float, **more: Any) -> Any:
    flash = import_module(FLASH_3 if find_spec(FLASH_3) else FORWARD_ONLY)
    options = {"softmax_scale": scale, "causal": problem.corner != "none"}
    options["window_size"] = _window(problem, more.get("window"))  # type: ignore[assignment]
    if isinstance(problem, Decode):
        cache = {
            "cache_seqlens": more["lengths"],
            "page_table": more.get("page_table"),
            "num_splits": 0,
        }
        return flash.flash_attn_with_kvcache(q, k, v, **cache, **options)
    if isinstance(problem, Packed):
        sizes = more["q_starts"], more["k_starts"], len(q), len(k)
        return flash.flash_attn_varlen_func(q, k, v, *sizes, return_attn_probs=True, **options)
    return flash.flash_attn_func(q, k, v, return_attn_probs=True, **options)


def _objection(problem: Forward, module: str, case: Case) -> str | None:
    if module == FLASH_3 and not find_spec(FLASH_3) and find_spec(FORWARD_ONLY):
        module = FORWARD_ONLY
    if module == FORWARD_ONLY and (problem.dtype != "bf16" or problem.windowed or "page" in case):
        return "this build of it has no FP16, windows or pages"
    if lacking := [name for name in ("torch", module) if not find_spec(name)]:
        return f"needs the package that has the module {lacking[0]}"
    if problem.corner == "top_left":
        return "its causal mask starts from the bottom right"
    tensors = problem.tensors(case)
    if not all(tensors[name].contiguous for name in outputs_of(tensors)):
        return "it chooses the output's layout itself"
    if module == "torch" and isinstance(problem, Decode):
        return "it takes no lengths on the device"
    if module == "torch" and problem.corner != "none" and case["queries"] > case["keys"]:
        return "it gives a query that sees no key an lse of +inf"
    return None


def flash_baselines(problem: Forward) -> Iterator[Kernel]:
    forward = [("pytorch", "torch", _pytorch), ("flash_3", FLASH_3, _flash_3)]
    backward = [("pytorch", "torch", _pytorch_backward)]
    for name, module, body in backward if isinstance(problem, Backward) else forward:
        yield python_kernel(
            name,
            problem,
            partial(body, problem),
            arrays="torch",
            role="baseline",
            declines=partial(_objection, problem, module),
            returns=True,
        )
