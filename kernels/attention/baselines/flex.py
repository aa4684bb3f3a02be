"""PyTorch's FlexAttention, compiled and autotuned for each case. Its block mask is made outside the time."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rooftile.baselines.autotuning import autotuning_in_turns
from rooftile.baselines.pytorch import prepare_compiler, zeros_for
from rooftile.spec import OUTPUT, Case, Kernel, inputs_of

from ..backward.problems import Backward
from ..forward.problems import Forward, Packed
from .rivals import Outputs, Run, lacking, timed_mask, torch_rival

if TYPE_CHECKING:
    from torch import Tensor

DEVICE = "cuda"
COMPILE_OPTIONS: dict[str, Any] = {"mode": "max-autotune-no-cudagraphs"}
# The operands that `_attention`'s function takes.
ARRAYS = ("q", "k", "v", "mask", "sinks")


def _block_mask(problem: Forward, case: Case) -> Any:
    import torch
    from torch.nn.attention.flex_attention import create_block_mask

    band = problem.band(case["queries"], case["keys"], problem.numbers(case, "random"))
    edge = band.edge
    width = band.width
    has_corner = problem.corner != "none"
    windowed = problem.windowed
    mask = None
    if problem.mask_type == "u8":
        own = torch.tensor(timed_mask(problem, case), device=DEVICE)
        mask = own[:, 0].expand(case["batch"], -1, -1)
    elif not has_corner:
        return None

    def is_seen(batch: "Tensor", _head: "Tensor", query: "Tensor", key: "Tensor") -> "Tensor":
        if mask is not None:
            return mask[batch, query, key]
        behind = query + edge - key
        return (behind >= 0) & (behind < width) if windowed else behind >= 0

    batch = None if mask is None else case["batch"]
    return create_block_mask(is_seen, batch, None, case["queries"], case["keys"], device=DEVICE)


def _attention(problem: Forward, case: Case) -> Callable[..., tuple["Tensor", "Tensor"]]:
    import torch
    from torch.nn.attention.flex_attention import AuxRequest, flex_attention

    block_mask = _block_mask(problem, case)
    numbers = problem.numbers(case, "random")
    scale = numbers["scale"]
    cap = numbers.get("cap")
    bias_shape = (case["batch"], case["heads"], case["queries"], case["keys"])
    has_bias = problem.has_bias

    def attend(
        q: "Tensor", k: "Tensor", v: "Tensor", mask: Any = None, sinks: Any = None
    ) -> tuple["Tensor", "Tensor"]:
        bias = mask.expand(bias_shape) if has_bias else None

        def hook(
            score: "Tensor", batch: "Tensor", head: "Tensor", query: "Tensor", key: "Tensor"
        ) -> "Tensor":
            if cap is not None:
                # This is tanh, in fewer instructions than the exact one that Triton calls.
                score = 2 * cap * torch.sigmoid(score * (2 / cap)) - cap
            return score if bias is None else score + bias[batch, head, query, key]

        out, more = flex_attention(
            q.transpose(1, 2),
            k.transpose(1, 2),
            v.transpose(1, 2),
            score_mod=hook,
            block_mask=block_mask,
            scale=scale,
            enable_gqa=q.shape[2] != k.shape[2],
            return_aux=AuxRequest(lse=True),
        )
        lse: Any = more.lse
        if sinks is not None:
            with_sinks = torch.logaddexp(lse, sinks[:, None])
            out = (out * torch.exp(lse - with_sinks)[..., None]).to(out.dtype)
            lse = with_sinks
        return out.transpose(1, 2), lse

    return attend


@autotuning_in_turns()
def _prepare(problem: Forward, case: Case) -> Run:
    import torch
    import torch._functorch.config

    prepare_compiler()
    attend = _attention(problem, case)
    zeros = zeros_for(problem, case, DEVICE)
    examples = {name: zeros[name] for name in inputs_of(problem.tensors(case))}

    def compiled(function: Callable[..., Any]) -> Any:
        return torch.compile(function, fullgraph=True, dynamic=False, **COMPILE_OPTIONS)

    if isinstance(problem, Backward):
        # Or the backward pass could run only once.
        with torch._functorch.config.patch(donated_buffer=False):
            run = _backward(compiled(lambda **arrays: attend(**arrays)[0]), examples)
            run(**examples)
        return run
    graph = compiled(attend)

    def forward(**operands: Any) -> Callable[[], Outputs]:
        out, lse = graph(**{name: operands[name] for name in ARRAYS if name in operands})
        return lambda: {OUTPUT: out.contiguous(), "lse": lse.contiguous()}

    forward(**examples)
    return forward


def _backward(attend: Callable[..., "Tensor"], examples: dict[str, "Tensor"]) -> Run:
    """Only autograd reaches its backward pass. So the forward pass runs once, on the examples, and each
    call's operands take the place of the tensors that it saved.
    """
    import torch

    arrays = {name: examples[name].detach() for name in ARRAYS if name in examples}
    leaves = [arrays[name].requires_grad_() for name in "qkv"]
    names = {array.data_ptr(): name for name, array in arrays.items()}
    current: dict[str, Tensor] = {}

    def unpack(saved: "Tensor") -> "Tensor":
        if name := names.get(saved.data_ptr()):
            return current[name].as_strided(saved.shape, saved.stride())
        if saved.dtype == torch.float32 and saved.shape == current["lse"].shape:
            # It keeps its lse in base 2. This small product is in its time.
            return current["lse"] * math.log2(math.e)
        return saved

    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, unpack):
        out = attend(**arrays)
    names[out.data_ptr()] = "o"

    def run(**operands: Any) -> Callable[[], Outputs]:
        current.update(operands)
        gradients = torch.autograd.grad(out, leaves, operands["grad"], retain_graph=True)
        current.clear()
        named = zip(("dq", "dk", "dv"), gradients, strict=True)
        return lambda: {name: each.contiguous() for name, each in named}

    return run


def _declines(problem: Forward, case: Case) -> str | None:
    if isinstance(problem, Packed) or problem.padded or problem.sloped:
        return "it is not given packed or padded sequences, or slopes"
    if problem.mask_type == "u8" and problem.corner != "none":
        return "it is given no causal mask beside a boolean one"
    if not all(tensor.contiguous for tensor in problem.tensors(case).values()):
        return "it is compiled for contiguous arrays"
    return lacking(problem, "has_sinks") if isinstance(problem, Backward) else None


def flex_baseline(problem: Forward) -> Kernel:
    assumes = "the timed scalars and mask"
    return torch_rival("flex", problem, _prepare, _declines, assumes, autotunes=True)
