"""The kernels behind each operator of rooftile.torch, so that they can be compiled together, and without PyTorch."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rooftile.build.variants import whole_set
from rooftile.catalogue import importing
from rooftile.gpu.device import usable_gpus
from rooftile.runtime.compiling import KernelSet, compile_into
from rooftile.runtime.loaded import Loaded, load, require_gpu
from rooftile.runtime.lookup import find_kernel
from rooftile.settings.config import Settings, family_folders, load_settings, user_cache
from rooftile.spec import Case, Function, Kernel

SIXTEEN_BIT = ("bf16", "f16")
DTYPES = (*SIXTEEN_BIT, "f32")
FP32_GEMM = "fp32/auto"
_GEMM = ("gemm/auto",)
_ATTENTION = ("attention/auto",)


class OperatorSet(NamedTuple):
    """Each of `kernel_ids` on each of `problems`, in whose names {} stands for a type.

    `gradient` names the set that the backward pass needs, and `shares` other sets that it launches from.
    In FP32, any `fp32_kernel_ids` take the place of `kernel_ids`.
    """

    kernel_ids: tuple[str, ...]
    problems: tuple[str, ...]
    dtypes: tuple[str, ...] = SIXTEEN_BIT
    gradient: str | None = None
    shares: tuple[str, ...] = ()
    fp32_kernel_ids: tuple[str, ...] = ()

    def members(self, dtype: str) -> list[tuple[str, str]]:
        problems = [each.format(dtype) for each in self.problems if dtype in self.dtypes]
        kernel_ids = self.kernel_ids
        if dtype == "f32" and self.fp32_kernel_ids:
            kernel_ids = self.fp32_kernel_ids
        return [(kernel_id, problem) for kernel_id in kernel_ids for problem in problems]


def _rows(*problems: str, gradient: str | None = None) -> OperatorSet:
    return OperatorSet(("rows/auto",), problems, DTYPES, gradient)


def _product(*problems: str) -> OperatorSet:
    return OperatorSet(_GEMM, problems, DTYPES, "matmul", fp32_kernel_ids=(FP32_GEMM,))


OPERATORS = {
    "linear": _product("gemm_{}", "gemm_{}_bias"),
    "matmul": _product("gemm_{}_batched"),
    "swiglu_linear": OperatorSet(_GEMM, ("gemm_{}_swiglu",), ("bf16",), gradient="matmul"),
    "linear_residual": OperatorSet(_GEMM, ("gemm_{}_alpha_beta",), ("bf16",), gradient="matmul"),
    "grouped_mm": OperatorSet(("grouped/auto",), ("gemm_grouped_{}", "gemm_grouped_{}_nn")),
    "conv2d": OperatorSet(
        ("conv/auto",), ("conv2d_{}", "conv2d_{}_bias"), shares=("transpose", "matmul")
    ),
    "scaled_dot_product_attention": OperatorSet(
        _ATTENTION,
        ("attention_fwd_{}", "attention_fwd_{}_causal_top_left"),
        gradient="attention's gradient",
    ),
    "cached_attention": OperatorSet(
        _ATTENTION,
        ("attention_fwd_{}_causal", "attention_decode_{}"),
        gradient="attention's gradient",
    ),
    "flash_attn_func": OperatorSet(
        _ATTENTION,
        (),
        gradient="attention's gradient",
        shares=("scaled_dot_product_attention", "cached_attention"),
    ),
    "flash_attn_varlen_func": OperatorSet(
        _ATTENTION,
        ("attention_fwd_{}_packed", "attention_fwd_{}_packed_causal"),
        gradient="packed attention's gradient",
    ),
    "flash_attn_with_kvcache": OperatorSet(_ATTENTION, (), shares=("cached_attention",)),
    "chunk_gated_delta_rule": OperatorSet(
        ("delta/auto",),
        ("gated_delta_{}", "gated_delta_{}_packed"),
        gradient="the gated delta rule's gradient",
    ),
    "gated_delta_rule_step": OperatorSet(("delta/auto",), ("gated_delta_decode_{}",)),
    "rotary_embedding": OperatorSet(("rotary/auto",), ("rotary_{}",)),
    "rotary_into_cache": OperatorSet(("rotary/auto",), ("rotary_cache_{}",)),
    "softmax": _rows("softmax_{}", gradient="softmax's gradient"),
    "log_softmax": _rows("log_softmax_{}", gradient="log_softmax's gradient"),
    "cross_entropy": _rows(
        "cross_entropy_{}",
        "smoothed_cross_entropy_{}",
        "mean_loss_{}",
        gradient="cross_entropy's gradient",
    ),
    "linear_cross_entropy": OperatorSet(
        (), (), gradient="the loss with its gradient", shares=("linear", "cross_entropy")
    ),
    "rms_norm": _rows("rmsnorm_{}", gradient="rms_norm's gradient"),
    "layer_norm": _rows("layernorm_{}", gradient="layer_norm's gradient"),
    "rms_norm_residual": _rows("rmsnorm_residual_{}", gradient="rms_norm and its gradient"),
}
SETS = OPERATORS | {
    "attention's gradient": OperatorSet(
        ("attention/auto", "attention/deterministic"),
        ("attention_bwd_{}", "attention_bwd_{}_causal", "attention_bwd_{}_causal_top_left"),
    ),
    "packed attention's gradient": OperatorSet(
        ("attention/auto", "attention/deterministic"),
        ("attention_bwd_{}_packed", "attention_bwd_{}_packed_causal"),
    ),
    "the gated delta rule's gradient": OperatorSet(
        ("delta/auto",), ("gated_delta_backward_{}", "gated_delta_backward_{}_packed")
    ),
    "softmax's gradient": _rows("softmax_backward_{}"),
    "log_softmax's gradient": _rows("log_softmax_backward_{}"),
    "cross_entropy's gradient": _rows(
        "cross_entropy_backward_{}", "smoothed_cross_entropy_backward_{}"
    ),
    "the loss with its gradient": _rows("cross_entropy_and_gradient_{}"),
    "rms_norm's gradient": _rows("rmsnorm_backward_{}", "rmsnorm_backward_{}_frozen"),
    "rms_norm and its gradient": OperatorSet((), (), shares=("rms_norm", "rms_norm's gradient")),
    "layer_norm's gradient": _rows("layernorm_backward_{}", "layernorm_backward_{}_frozen"),
    "transpose": OperatorSet(("transpose/auto",), ("transpose_{}",)),
    "gemv": OperatorSet(("gemv/auto",), ("gemv_{}", "gemv_{}_normed")),
    "a decoding step": OperatorSet(
        ("rotary/auto",), ("rotary_cache_{}_normed",), shares=("gemv", "rotary_into_cache")
    ),
}
# What a model calls after rooftile.torch.llama's `convert`.
LLAMA = ("cached_attention", "linear", "rms_norm", "a decoding step")
# The problems and fields that its attention has with an attention_mask, or with a static cache.
LLAMA_PADDING: tuple[tuple[str, dict[str, Any]], ...] = (
    ("attention_fwd_{}_causal", {"padded": True}),
    ("attention_fwd_{}_causal", {"padded": True, "mask_type": "u8"}),
    ("attention_decode_{}", {"padded": True}),
    ("attention_decode_{}", {"padded": True, "mask_type": "u8"}),
)
# The set and the type, by kernel and problem.
HOMES = {
    member: (name, dtype)
    for name, its in SETS.items()
    for dtype in its.dtypes
    for member in its.members(dtype)
}


def kernels_of(names: Iterable[str], dtype: str, settings: Settings) -> Iterator[Kernel]:
    """Of these sets. One that does not take the type has none."""
    folders = family_folders(settings.kernel_paths)
    for name in names:
        for kernel_id, problem in SETS[name].members(dtype):
            yield find_kernel(folders, kernel_id, problem).kernel
        yield from kernels_of(SETS[name].shares, dtype, settings)


def typical_calls(names: Iterable[str]) -> tuple[tuple[Kernel, Case], ...]:
    """Each BF16 kernel of these sets on one case.

    An experiment that calls the operators lists these as its `contestants`, so that an edit of a kernel
    makes its rows stale.
    """
    members = [member for name in names for member in SETS[name].members("bf16")]
    kernels = [importing.kernel(*member) for member in members]
    return tuple((kernel, kernel.problem.typical_case()) for kernel in kernels)


def llama_kernels(dtype: str, settings: Settings) -> list[Kernel]:
    folders = family_folders(settings.kernel_paths)
    kernels = list(kernels_of(LLAMA, dtype, settings))
    for problem, fields in LLAMA_PADDING:
        kernels.append(find_kernel(folders, problem.format(dtype), None, fields).kernel)
    return kernels


def load_for_operator(
    kernel_id: str, problem: str, fields: Mapping[str, Any] | None = None
) -> Loaded:
    """As `rooftile.load`, but its first call compiles all of its operator's kernels in that type.

    A problem with other fields has a set of its own.
    """
    if fields or (kernel_id, problem) not in HOMES:
        return load(kernel_id, problem=problem, fields=fields)
    settings = load_settings()
    entrant = find_kernel(family_folders(settings.kernel_paths), kernel_id, problem)
    require_gpu(kernel_id, settings)
    name, dtype = HOMES[kernel_id, problem]
    kernel_set = KernelSet(f"{name} in {dtype}", list(kernels_of([name], dtype, settings)))
    return Loaded(entrant, settings, kernel_set=kernel_set)


def compile_ahead(kernel_set: KernelSet, target: str, settings: Settings) -> Sequence[Function]:
    """Into the user's cache. It needs no GPU, and gives the functions of the set."""
    functions = whole_set(kernel_set.kernels, target)
    with tempfile.TemporaryDirectory(prefix="rooftile") as folder:
        caches = [user_cache() / target]
        compile_into(Path(folder), kernel_set.name, functions, target, settings.nvcc, caches)
    return functions


def compile_llama(dtype: str) -> None:
    """For this machine's GPUs. One batch keeps all the cores busy, where four in turn would not."""
    settings = load_settings()
    kernel_set = KernelSet(f"a decoder in {dtype}", llama_kernels(dtype, settings))
    gpus = usable_gpus(settings.targets, needs_baselines=False)
    for target in {target for _, target in gpus.values()}:
        compile_ahead(kernel_set, target, settings)
