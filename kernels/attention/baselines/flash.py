"""Baselines that compete where they can be imported: PyTorch's FlashAttention-2, and FlashAttention-3."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from rooftile.spec import OUTPUT, Case, Kernel
from rooftile.spec.kernel import only_on

from ..backward.problems import Backward
from ..decode.problems import Decode
from ..forward.problems import Forward, Packed
from .rivals import Outputs, Run, lacking, torch_rival

if TYPE_CHECKING:
    from torch import Tensor

FLASH_3 = "flash_attn_interface"
# The module of a build with only the forward pass in BF16, which PyPI has.
FORWARD_ONLY = "fa3_fwd_interface"
# It has no kernels for Blackwell.
_FLASH_3_TARGETS = ("sm_80", "sm_86", "sm_89", "sm_90a")


def _is_causal(problem: Forward) -> bool:
    return problem.corner != "none" and not problem.looks_ahead


def _window(problem: Forward, operands: Mapping[str, Any]) -> tuple[int, int]:
    """The keys that are seen on each side of the diagonal. -1 is all."""
    left = operands["window"] - 1 if problem.windowed else -1
    right = -1 if problem.corner == "none" else operands.get("ahead", 0)
    return left, right


def _longest(problem: Forward, case: Case) -> tuple[int, int]:
    """Of the queries and of the keys. The grid is sized by them."""
    if not isinstance(problem, Packed):
        return case["queries"], case["keys"]
    queries, keys = np.max(problem.lengths(case), axis=0).tolist()
    return queries, keys


def _on_gpu(values: Any) -> "Tensor":
    import torch

    return torch.tensor(np.ascontiguousarray(values), dtype=torch.int32, device="cuda")


def _end_to_end(problem: Forward, *arrays: "Tensor") -> list["Tensor"]:
    """A padded batch is given as packed sequences, in place."""
    return [array.flatten(0, 1) if problem.padded else array for array in arrays]


def _forward_outputs(problem: Forward, case: Case, out: "Tensor", lse: "Tensor") -> Outputs:
    if problem.padded:
        tokens = (case["batch"], case["queries"])
        out = out.unflatten(0, tokens)
        lse = lse.unflatten(1, tokens).transpose(0, 1).contiguous()
    return {OUTPUT: out, "lse": lse}


def _pytorch(problem: Forward, case: Case) -> Run:
    import torch

    max_q, max_k = _longest(problem, case)
    q_starts = k_starts = used_keys = None
    if problem.padded:
        # It cannot skip queries, so each sequence's padding is one more sequence, which uses no key.
        lengths = np.array(problem.lengths(case))
        counts = np.stack([lengths, (max_q, max_k) - lengths], axis=1).reshape(-1, 2)
        q_starts, k_starts = (_on_gpu([0, *column.cumsum()]) for column in counts.T)
        used_keys = _on_gpu(counts[:, 1] * np.resize([1, 0], len(counts)))

    def options(operands: Mapping[str, Any]) -> dict[str, Any]:
        left, right = _window(problem, operands)
        return {
            "cum_seq_q": operands.get("q_starts", q_starts),
            "cum_seq_k": operands.get("k_starts", k_starts),
            "max_q": max_q,
            "max_k": max_k,
            "dropout_p": 0.0,
            "is_causal": _is_causal(problem),
            "scale": operands["scale"],
            "window_size_left": left,
            "window_size_right": right,
        }

    def forward(q: "Tensor", k: "Tensor", v: "Tensor", **more: Any) -> Callable[[], Outputs]:
        out, lse, *_ = torch.ops.aten._flash_attention_forward(
            *_end_to_end(problem, q, k, v),
            return_debug_mask=False,
            seqused_k=used_keys,
            **options(more),
        )
        return partial(_forward_outputs, problem, case, out, lse)

    def backward(q: "Tensor", k: "Tensor", v: "Tensor", **more: Any) -> Callable[[], Outputs]:
        lse = more["lse"]
        if problem.padded:
            # Packed, the heads come first. This small copy is in its time.
            lse = lse.transpose(0, 1).flatten(1).contiguous()
        # The state of a dropout that is not used.
        state = q.new_empty(2, dtype=torch.uint64)
        dq, dk, dv = torch.ops.aten._flash_attention_backward(
            *_end_to_end(problem, more["grad"], q, k, v, more["o"]),
            logsumexp=lse,
            rng_state=state,
            unused=state,
            **options(more),
        )
        return lambda: {"dq": dq.view(q.shape), "dk": dk.view(k.shape), "dv": dv.view(v.shape)}

    return backward if isinstance(problem, Backward) else forward


def _flash_3_module() -> str:
    return FLASH_3 if find_spec(FLASH_3) else FORWARD_ONLY


@cache
def _flash_3_version() -> str:
    """Neither module states a version, so it is that of the package which installed it."""
    if not find_spec("torch"):
        return ""
    pytorch = f"torch {import_module('torch').__version__}"
    packages = metadata.packages_distributions().get(_flash_3_module())
    if not packages:
        return f"FlashAttention-3 of unknown version, {pytorch}"
    return f"FlashAttention-3 ({packages[0]} {metadata.version(packages[0])}), {pytorch}"


def _flash_3(problem: Forward, case: Case) -> Run:
    flash = import_module(_flash_3_module())
    longest = _longest(problem, case)
    starts: list[Tensor] = []
    used = {}
    if problem.padded:
        starts = [_on_gpu(np.arange(case["batch"] + 1) * length) for length in longest]
        q_lengths, k_lengths = np.transpose(problem.lengths(case))
        used = {"seqused_q": _on_gpu(q_lengths), "seqused_k": _on_gpu(k_lengths)}

    def run(q: "Tensor", k: "Tensor", v: "Tensor", **more: Any) -> Callable[[], Outputs]:
        options = {
            "softmax_scale": more["scale"],
            "causal": _is_causal(problem),
            "window_size": _window(problem, more),
            "softcap": more.get("cap", 0.0),
        }
        if isinstance(problem, Decode):
            out = flash.flash_attn_with_kvcache(
                q,
                k,
                v,
                cache_seqlens=more["lengths"],
                page_table=more.get("page_table"),
                num_splits=0,
                **options,
            )
            return lambda: {OUTPUT: out}
        if isinstance(problem, Packed) or problem.padded:
            out, lse = flash.flash_attn_varlen_func(
                *_end_to_end(problem, q, k, v),
                *(starts or (more["q_starts"], more["k_starts"])),
                *longest,
                return_attn_probs=True,
                **used,
                **options,
            )
        else:
            out, lse = flash.flash_attn_func(q, k, v, return_attn_probs=True, **options)
        return partial(_forward_outputs, problem, case, out, lse)

    return run


def _pytorch_declines(problem: Forward, case: Case) -> str | None:
    if isinstance(problem, Decode):
        return "it takes no lengths on the device"
    if problem.corner != "none" and case["queries"] > case["keys"]:
        return "it gives a query that sees no key an lse of +inf"
    if "v_head_size" in case:
        return "its heads of V are as large as Q's"
    return lacking(problem, "capped")


def _flash_3_declines(problem: Forward, case: Case) -> str | None:
    if not find_spec(FLASH_3):
        if not find_spec(FORWARD_ONLY):
            return f"needs the package that has the module {FLASH_3}"
        has_window = problem.windowed or problem.looks_ahead
        if problem.dtype != "bf16" or has_window or "page" in case:
            return "this build of it has no FP16, windows or pages"
    if isinstance(problem, Decode) and problem.gives_lse:
        return "it is not asked for an lse when it decodes"
    return None


def flash_baselines(problem: Forward) -> Iterator[Kernel]:
    # No build of either takes these, so neither is a rival that could be missing.
    if problem.corner == "top_left" or problem.mask_type or problem.sloped or problem.has_sinks:
        return
    yield torch_rival("pytorch", problem, _pytorch, _pytorch_declines)
    if not isinstance(problem, Backward):
        flash_3 = torch_rival(
            "flash_3", problem, _flash_3, _flash_3_declines, version=_flash_3_version
        )
        yield only_on(_FLASH_3_TARGETS, flash_3)
