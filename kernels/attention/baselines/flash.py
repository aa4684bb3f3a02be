"""Baselines that compete where they can be imported: PyTorch's FlashAttention-2, and FlashAttention-3."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from rooftile.spec import Case, Kernel, Library, outputs_of, python_kernel, targets_from
from rooftile.spec.kernel import only_on

from ..backward.problems import Backward
from ..decode.problems import Decode
from ..forward.problems import Forward, Packed

if TYPE_CHECKING:
    from torch import Tensor

FLASH_3 = "flash_attn_interface"
# The module of a build with only the forward pass in BF16, which PyPI has.
FORWARD_ONLY = "fa3_fwd_interface"
# Each one's targets. FlashAttention-3 has no kernels for Blackwell.
_TARGETS = {"torch": targets_from("sm_80"), FLASH_3: ("sm_80", "sm_86", "sm_89", "sm_90a")}


def _window(problem: Forward, window: int | None) -> tuple[int, int]:
    """The keys that are seen on each side of the diagonal. -1 is all."""
    left = window - 1 if window else -1
    right = -1 if problem.corner == "none" else 0
    return left, right


def _pytorch(
    problem: Forward, q: "Tensor", k: "Tensor", v: "Tensor", scale: float, **more: Any
) -> Any:
    import torch

    left, right = _window(problem, more.get("window"))
    out, lse, *_ = torch.ops.aten._flash_attention_forward(
        q,
        k,
        v,
        cum_seq_q=more.get("q_starts"),
        cum_seq_k=more.get("k_starts"),
        max_q=q.shape[-3],
        max_k=k.shape[-3],
        dropout_p=0.0,
        is_causal=problem.corner != "none",
        return_debug_mask=False,
        scale=scale,
        window_size_left=left,
        window_size_right=right,
    )
    return out, lse


def _pytorch_backward(
    problem: Forward, q: "Tensor", k: "Tensor", v: "Tensor", scale: float, **more: Any
) -> Any:
    import torch

    left, right = _window(problem, more.get("window"))
    # The state of a dropout that is not used.
    state = q.new_empty(2, dtype=torch.uint64)
    return torch.ops.aten._flash_attention_backward(
        more["grad"],
        q,
        k,
        v,
        out=more["o"],
        logsumexp=more["lse"],
        cum_seq_q=more.get("q_starts"),
        cum_seq_k=more.get("k_starts"),
        max_q=q.shape[-3],
        max_k=k.shape[-3],
        dropout_p=0.0,
        is_causal=problem.corner != "none",
        rng_state=state,
        unused=state,
        scale=scale,
        window_size_left=left,
        window_size_right=right,
    )


def _flash_3_module() -> str:
    return FLASH_3 if find_spec(FLASH_3) else FORWARD_ONLY


@cache
def _version(module: str) -> str:
    """Neither module states a version, so it is that of the package which installed it."""
    if not find_spec("torch"):
        return ""
    pytorch = f"torch {import_module('torch').__version__}"
    if module == "torch":
        return pytorch
    packages = metadata.packages_distributions().get(_flash_3_module())
    if not packages:
        return f"FlashAttention-3 of unknown version, {pytorch}"
    return f"FlashAttention-3 ({packages[0]} {metadata.version(packages[0])}), {pytorch}"


def _flash_3(
    problem: Forward, q: "Tensor", k: "Tensor", v: "Tensor", scale: float, **more: Any
) -> Any:
    flash = import_module(_flash_3_module())
    options = {
        "softmax_scale": scale,
        "causal": problem.corner != "none",
        "window_size": _window(problem, more.get("window")),
    }
    if isinstance(problem, Decode):
        return flash.flash_attn_with_kvcache(
            q,
            k,
            v,
            cache_seqlens=more["lengths"],
            page_table=more.get("page_table"),
            num_splits=0,
            **options,
        )
    if isinstance(problem, Packed):
        return flash.flash_attn_varlen_func(
            q,
            k,
            v,
            more["q_starts"],
            more["k_starts"],
            len(q),
            len(k),
            return_attn_probs=True,
            **options,
        )
    return flash.flash_attn_func(q, k, v, return_attn_probs=True, **options)


def _objection(problem: Forward, module: str, case: Case) -> str | None:
    if module == FLASH_3 and not find_spec(FLASH_3) and find_spec(FORWARD_ONLY):
        module = FORWARD_ONLY
    if module == FORWARD_ONLY and (problem.dtype != "bf16" or problem.windowed or "page" in case):
        return "this build of it has no FP16, windows or pages"
    for needed in ("torch", module):
        if not find_spec(needed):
            return f"needs the package that has the module {needed}"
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
    if isinstance(problem, Backward):
        baselines = [("pytorch", "torch", _pytorch_backward)]
    else:
        baselines = [("pytorch", "torch", _pytorch), ("flash_3", FLASH_3, _flash_3)]
    for name, module, body in baselines:
        kernel = python_kernel(
            name,
            problem,
            partial(body, problem),
            arrays="torch",
            role="baseline",
            declines=partial(_objection, problem, module),
            returns=True,
        )
        assert isinstance(kernel.library, Library)
        library = replace(kernel.library, version=partial(_version, module))
        yield only_on(_TARGETS[module], replace(kernel, library=library))
