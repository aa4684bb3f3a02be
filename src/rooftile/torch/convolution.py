"""`conv2d`."""

from collections.abc import Sequence
from typing import Any

import torch

from rooftile.torch.operators import (
    Operator,
    aligned,
    autocast,
    dtype_of,
    empty_permuted,
    refuse_gradients,
)
from rooftile.torch.products import KERNEL as GEMM
from rooftile.torch.replay import launch
from rooftile.torch.scalars import as_int

KERNEL = "conv/auto"
TRANSPOSE = "transpose/auto"
# With fewer, most of a tile of the transpose would be empty.
LEAST_TRANSPOSED_CHANNELS = 16
Pair = int | Sequence[int]


def conv2d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> torch.Tensor:
    """As PyTorch's, in float16 or bfloat16, and with no gradient. The result is channels last."""
    if input.ndim == 3:
        return conv2d(input[None], weight, bias, stride, padding, dilation, groups)[0]
    if input.ndim != 4 or weight.ndim != 4:
        raise RuntimeError(
            "rooftile.torch.conv2d: input must have three or four axes and weight four, "
            f"not {input.shape} and {weight.shape}"
        )
    refuse_gradients("conv2d", input, weight, *([] if bias is None else [bias]))
    stride = _pair("stride", stride)
    dilation = _pair("dilation", dilation)
    groups = as_int("groups", groups)
    if isinstance(padding, str) and padding == "same" and stride == (1, 1):
        down = dilation[0] * (weight.shape[2] - 1)
        across = dilation[1] * (weight.shape[3] - 1)
        # An odd total has its last pixel at the end.
        if down % 2 or across % 2:
            input = torch.nn.functional.pad(input, (0, across % 2, 0, down % 2))
        padding = down // 2, across // 2
    if isinstance(padding, str) and padding != "valid":
        raise RuntimeError(
            f"rooftile.torch.conv2d: padding {padding!r} is neither 'valid', nor 'same' with a stride of 1"
        )
    padding = _pair("padding", 0 if isinstance(padding, str) else padding)
    return _CONV2D(autocast(input, weight, bias), stride, padding, dilation, groups)


def _pair(name: str, sizes: Any) -> tuple[int, int]:
    """One size stands for both axes."""
    if type(sizes) is int:
        return sizes, sizes
    is_sequence = isinstance(sizes, (tuple, list)) or getattr(sizes, "ndim", 0) > 0
    numbers = [as_int(name, size) for size in sizes] if is_sequence else [as_int(name, sizes)]
    if len(numbers) not in (1, 2):
        raise RuntimeError(f"rooftile.torch.conv2d: {name} must be one size or two, not {sizes}")
    return numbers[0], numbers[-1]


def _fake(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> torch.Tensor:
    name = "rooftile.torch.conv2d"
    dtype_of("conv2d", input=x, weight=weight, bias=bias)
    if (
        x.ndim != 4
        or weight.ndim != 4
        or groups < 1
        or x.shape[1] != weight.shape[1] * groups
        or weight.shape[0] % groups
    ):
        raise RuntimeError(
            f"{name}: input {x.shape} and weight {weight.shape} do not make {groups} groups"
        )
    if 0 in weight.shape[2:] or weight.shape[0] < groups:
        raise RuntimeError(f"{name}: weight {weight.shape} has no filter, or an empty one")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(
            f"{name}: bias {bias.shape} needs an element for each of {len(weight)} filters"
        )
    are_pairs = len(stride) == len(padding) == len(dilation) == 2
    if not are_pairs or min(stride) < 1 or min(dilation) < 1 or min(padding) < 0:
        raise RuntimeError(
            f"{name}: stride {stride}, padding {padding} or dilation {dilation} is not valid"
        )
    sides = []
    for axis in (0, 1):
        padded = x.shape[2 + axis] + 2 * padding[axis]
        reach = dilation[axis] * (weight.shape[2 + axis] - 1) + 1
        sides.append((padded - reach) // stride[axis] + 1)
    if min(sides) < 1:
        raise RuntimeError(
            f"{name}: the padded input {x.shape} is smaller than the filter {weight.shape}"
        )
    shape = (x.shape[0], weight.shape[0], *sides)
    return empty_permuted(x, shape, (0, 2, 3, 1))


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    """A view of NCHW as NHWC."""
    return tensor.permute(0, 2, 3, 1)


def _input(x: torch.Tensor, dtype: str) -> torch.Tensor:
    """As a contiguous NHWC. Our transpose is faster than PyTorch's copy if it can move whole vectors."""
    batch, channels, height, width = x.shape
    moved = _channels_last(x)
    if moved.is_contiguous() or not x.is_contiguous() or channels < LEAST_TRANSPOSED_CHANNELS:
        return aligned(moved)
    if channels % 2 or height * width % 2:
        return aligned(moved)
    planes = x.view(batch, channels, height * width)
    pixels: torch.Tensor = launch(TRANSPOSE, f"transpose_{dtype}", planes)
    return pixels.view(moved.shape)


def _is_gemm_of_planes(x: torch.Tensor, weight: torch.Tensor) -> bool:
    """Whether the filter is 1 x 1, and the GEMM can read channels-first images where they lie."""
    _, _, height, width = x.shape
    if weight.shape[2:] != (1, 1) or _channels_last(x).is_contiguous():
        return False
    return bool(x.is_contiguous() and height * width * x.itemsize % 16 == 0)


def _multiply_planes(x: torch.Tensor, weight: torch.Tensor, out: torch.Tensor, dtype: str) -> None:
    """Each image is a transposed matrix, with a row for each pixel."""
    batch, channels, height, width = x.shape
    filters = weight.shape[0]
    pixels = x.view(batch, channels, height * width).mT
    results = _channels_last(out).view(batch, height * width, filters)
    launch(GEMM, f"gemm_{dtype}_batched", pixels, weight.view(filters, channels), out=results)


def _run(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> torch.Tensor:
    out = _fake(x, weight, bias, stride, padding, dilation, groups)
    if not out.numel():
        return out
    dtype = dtype_of("conv2d", input=x)
    is_plain = (*stride, *padding, groups) == (1, 1, 0, 0, 1) and bias is None
    if is_plain and _is_gemm_of_planes(x, weight):
        _multiply_planes(x, weight, out, dtype)
        return out
    problem = f"conv2d_{dtype}"
    operands = [_input(x, dtype), aligned(_channels_last(weight))]
    if bias is not None:
        problem += "_bias"
        operands.append(aligned(bias))
    launch(
        KERNEL,
        problem,
        *operands,
        out=_channels_last(out),
        stride_h=stride[0],
        stride_w=stride[1],
        padding_h=padding[0],
        padding_w=padding[1],
        dilation_h=dilation[0],
        dilation_w=dilation[1],
    )
    return out


_CONV2D = Operator(
    "conv2d(Tensor input, Tensor weight, Tensor? bias, "
    "int[] stride, int[] padding, int[] dilation, int groups) -> Tensor",
    _run,
    _fake,
)
