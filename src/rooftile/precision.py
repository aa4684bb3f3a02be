"""Controls the precision in which PyTorch evaluates a reference. Importing this imports PyTorch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import torch
from torch.overrides import TorchFunctionMode

Flags = dict[str, object]
_Switch = tuple[Callable[[], object], Callable[[object], object]]

FRACTION_BITS = {"f64": 52, "f32": 23, "tf32": 10, "f16": 10, "bf16": 7}
DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# What `Emulated` takes for GEMMs with BF16 operands, in a kernel that rounds nothing else.
BF16_OPERANDS = "bf16 operands"
# Parts of the names of the functions that TF32 applies to.
_GEMMS = ("mm", "matmul", "linear", "conv", "einsum", "dot", "attention", "lstm", "gru", "rnn")
# Parents come before their children, which inherit from them.
_FP32_BACKENDS = (
    ("generic", "all"),
    ("cuda", "all"),
    ("cuda", "matmul"),
    ("cuda", "conv"),
    ("cuda", "rnn"),
    ("mkldnn", "all"),
    ("mkldnn", "matmul"),
    ("mkldnn", "conv"),
    ("mkldnn", "rnn"),
)


def _attribute(owner: object, name: str) -> _Switch:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _switches() -> dict[str, _Switch]:
    """PyTorch keeps TF32 in two sets of flags. The older come first, since they set the newer too."""
    cuda = torch.backends.cuda
    cudnn = torch.backends.cudnn
    switches: dict[str, _Switch] = {
        "matmul": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        "cudnn_tf32": _attribute(cudnn, "allow_tf32"),
        "cudnn": _attribute(cudnn, "enabled"),
        "cudnn_benchmark": _attribute(cudnn, "benchmark"),
        "cudnn_deterministic": _attribute(cudnn, "deterministic"),
        "f16_accumulation": _attribute(cuda.matmul, "allow_fp16_accumulation"),
        "f16_reduction": _attribute(cuda.matmul, "allow_fp16_reduced_precision_reduction"),
        "bf16_reduction": _attribute(cuda.matmul, "allow_bf16_reduced_precision_reduction"),
        "flash_attention": (cuda.flash_sdp_enabled, cuda.enable_flash_sdp),
        "efficient_attention": (cuda.mem_efficient_sdp_enabled, cuda.enable_mem_efficient_sdp),
        "math_attention": (cuda.math_sdp_enabled, cuda.enable_math_sdp),
        "default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
    }
    for device in ("cuda", "cpu"):
        switches[f"autocast_{device}"] = (
            partial(torch.is_autocast_enabled, device),
            partial(torch.set_autocast_enabled, device),
        )
    for backend, operation in _FP32_BACKENDS:
        switches[f"fp32_{backend}_{operation}"] = (
            partial(torch._C._get_fp32_precision_getter, backend, operation),
            partial(torch._C._set_fp32_precision_setter, backend, operation),
        )
    return switches


_SWITCHES = _switches()
# PyTorch's defaults, but that FP32 means FP32 in a convolution too.
PINNED: Flags = {
    "matmul": "highest",
    "cudnn_tf32": False,
    "cudnn": True,
    "cudnn_benchmark": False,
    "cudnn_deterministic": False,
    "f16_accumulation": False,
    "f16_reduction": True,
    "bf16_reduction": True,
    "flash_attention": True,
    "efficient_attention": True,
    "math_attention": True,
    "default_dtype": torch.float32,
    "autocast_cuda": False,
    "autocast_cpu": False,
    **{f"fp32_{backend}_{operation}": "none" for backend, operation in _FP32_BACKENDS},
}
TF32: Flags = PINNED | {
    "matmul": "high",
    "cudnn_tf32": True,
    **dict.fromkeys(
        ["fp32_cuda_matmul", "fp32_cuda_conv", "fp32_cuda_rnn", "fp32_mkldnn_matmul"], "tf32"
    ),
}


def current_flags() -> Flags:
    flags = {}
    for name, (read, _) in _SWITCHES.items():
        # An older flag cannot be read once a newer one disagrees with it.
        with suppress(RuntimeError):
            flags[name] = read()
    return flags


def set_flags(flags: Mapping[str, object]) -> None:
    for name, (read, write) in _SWITCHES.items():
        if name not in flags:
            continue
        with suppress(RuntimeError):
            if read() == flags[name]:
                continue
        write(flags[name])


@contextmanager
def with_flags(flags: Mapping[str, object] = PINNED) -> Iterator[None]:
    """Runs without gradients under these flags, whatever other code has set."""
    before = current_flags()
    set_flags(flags)
    try:
        with torch.no_grad():
            yield
    finally:
        set_flags(before)


class InFloat64(TorchFunctionMode):
    """Makes every cast to FP32, FP16 or BF16 a cast to float64."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        def widened(value: object) -> object:
            narrow = (torch.float32, torch.float16, torch.bfloat16)
            return torch.float64 if any(value is dtype for dtype in narrow) else value

        if func in (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16):
            func = torch.Tensor.double
        if func is not torch.Tensor.view:
            args = [widened(value) for value in args]
        return func(*args, **{name: widened(value) for name, value in (kwargs or {}).items()})


def rounded_to(value: object, precision: str) -> object:
    """A float64 tensor with that type's significand and its own range. Anything else is left alone.

    TF32 truncates, as the tensor cores do unless a kernel rounds first.
    """
    if not isinstance(value, torch.Tensor) or value.dtype != torch.float64:
        return value
    unit = 1 << (FRACTION_BITS["f64"] - FRACTION_BITS[precision])
    half = 0 if precision == "tf32" else unit // 2
    bits = (value.view(torch.int64) + half) & -unit
    return torch.where(value.isfinite(), bits.view(torch.float64), value)


class Emulated(InFloat64):
    """Computes in float64, and rounds as a kernel would that keeps every intermediate in `precision`.

    TF32 rounds only the operands of GEMMs and convolutions.
    """

    def __init__(self, precision: str) -> None:
        super().__init__()
        self._precision = "bf16" if precision == BF16_OPERANDS else precision
        self._keeps_results = precision in ("tf32", BF16_OPERANDS)

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        name = getattr(func, "__name__", "")
        is_in_place = name.endswith("_") and not name.endswith("__")
        if any(part in name for part in _GEMMS) and not is_in_place and "cumm" not in name:
            args = [rounded_to(value, self._precision) for value in args]
        result = super().__torch_function__(func, types, args, kwargs)
        is_new = isinstance(result, torch.Tensor) and result._base is None
        if self._keeps_results or not is_new or any(result is value for value in args):
            return result
        return rounded_to(result, self._precision)


@contextmanager
def in_float64(emulating: str | None = None) -> Iterator[None]:
    """For a reference that has float64 operands: its casts and its new tensors are float64 too."""
    mode = Emulated(emulating) if emulating else InFloat64()
    with with_flags(PINNED | {"default_dtype": torch.float64}), mode:
        yield
