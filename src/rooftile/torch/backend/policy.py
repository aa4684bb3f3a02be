"""Where our kernels are no slower than PyTorch's. Each function gives the reason to leave an operation, or None.

The limits follow measurements on an H100 and an H200. What is far from every measured case
is left. A dynamic size counts as it was in the traced call, and no guard is added for it.
"""

import math

import torch
from torch.fx import Node

from rooftile.torch.backend.nodes import is_from_memory, is_read_from_memory, traced_shape, value
from rooftile.torch.backend.options import Options
from rooftile.torch.linear_loss import CHUNK_ROWS

# A kernel with less work ends before the host has made the next call, and our calls go through Python.
LEAST_FLOPS = 2**33
LEAST_FP32_FLOPS = 2**31
TOO_SHORT = "it has too little work to hide the host's time"
# GEMMs tie with cuBLAS or win from this many rows, and up to FEW_ROWS. Between those, many lose.
MANY_ROWS = 2048
FEW_ROWS = 16
LEAST_SIDE = 512
# Copying this much takes about as long as the launches that joining the weights saves.
MOST_COPIED_BYTES = 8 * 2**20
# cuDNN is faster on sequences of 128, and often in the backward pass of larger heads than this.
LEAST_QUERIES = 192
LARGEST_TRAINED_HEAD = 128
# Attention takes as long as if its heads had the next of these sizes.
HEAD_TILES = (64, 96, 128, 256)
LEAST_HEAD_SHARE = 0.75
# One step along K of the implicit GEMM. The layers that lose most to cuDNN leave a part of it empty.
CHANNEL_STEP = 64
# What the kernel for a network's first layer takes.
MOST_STEM_CHANNELS = 4
MOST_STEM_WEIGHTS = 320
# Depthwise, grouped and narrow layers are bound by memory, so the elements that they move measure their work.
NARROW_CHANNELS = (16, 32)
MOST_LIGHT_STRIDE = 2
LEAST_LIGHT_ELEMENTS = 2**24
# On shorter rows Inductor's norms are as fast, and on few rows they are faster.
LEAST_NORM_LENGTH = 4096
LEAST_NORM_ELEMENTS = 2**26
# With fewer elements, Inductor's rotary embedding ends before the host has launched ours.
LEAST_ROTATED = 2**23
# A table costs a launch of its own, which takes as long as about this many sines.
LEAST_SAVED_SINES = 2**23


def fused_gemm(columns: int, depth: int) -> str | None:
    """A fusion saves a launch, which outweighs what the GEMM alone may lose at any count of rows."""
    if min(columns, depth) < LEAST_SIDE:
        return f"a side of the weight is under {LEAST_SIDE}"
    return None


def gemm(input: torch.Tensor, columns: int, options: Options) -> str | None:
    rows, depth = traced_shape(input)
    if reason := fused_gemm(columns, depth):
        return reason
    if options.is_autotuned:
        return "max-autotune may find a faster kernel"
    if rows <= FEW_ROWS and options.has_cuda_graphs:
        return None
    if FEW_ROWS < rows < MANY_ROWS:
        return f"cuBLAS is often faster between {FEW_ROWS} and {MANY_ROWS:,} rows"
    return TOO_SHORT if rows <= FEW_ROWS or 2 * rows * columns * depth < LEAST_FLOPS else None


def fp32_gemm(flops: int) -> str | None:
    if torch.backends.cuda.matmul.fp32_precision == "tf32":
        return "the program allows TF32, which is faster"
    return TOO_SHORT if flops < LEAST_FP32_FLOPS else None


def epilogue(result: Node) -> str | None:
    """An epilogue pays only if it does away with one of Inductor's kernels."""
    if not is_read_from_memory(result):
        return "Inductor fuses it into the kernel that reads it"
    return None


def residual(addend: Node, result: Node) -> str | None:
    if not is_from_memory(addend):
        return "Inductor fuses it into the kernel that makes the residual"
    return epilogue(result)


def copied_weights(input: torch.Tensor, columns: int) -> str | None:
    """For projections that no kernel of ours joins in place."""
    rows, depth = traced_shape(input)
    if rows < MANY_ROWS or columns * depth * input.itemsize > MOST_COPIED_BYTES:
        return "copying the weights together would cost more than it saves"
    return fused_gemm(columns, depth)


def grouped_gemm(input: torch.Tensor, weights: torch.Tensor) -> str | None:
    rows, depth = traced_shape(input)
    _, _, columns = traced_shape(weights)
    return TOO_SHORT if 2 * rows * columns * depth < LEAST_FLOPS else fused_gemm(columns, depth)


def attention(query: torch.Tensor, value: torch.Tensor) -> str | None:
    batch, heads, queries, head_dim = traced_shape(query)
    _, _, keys, value_dim = traced_shape(value)
    if queries < LEAST_QUERIES:
        return f"it has under {LEAST_QUERIES} queries"
    if max(head_dim, value_dim) > LARGEST_TRAINED_HEAD and (
        query.requires_grad or value.requires_grad
    ):
        return f"cuDNN's backward pass is often faster on heads of over {LARGEST_TRAINED_HEAD}"
    tile = min(each for each in HEAD_TILES if each >= max(head_dim, value_dim))
    if head_dim < LEAST_HEAD_SHARE * tile or head_dim % 8 or value_dim % 8:
        return f"its heads would be padded to {tile}"
    flops = 2 * batch * heads * queries * keys * (head_dim + value_dim)
    return TOO_SHORT if flops < LEAST_FLOPS else None


def _is_light(channels: int, filters: int, groups: int) -> bool:
    """Whether it is a depthwise, grouped or narrow layer of a kind that we win. The counts are a group's."""
    if groups == 1:
        return channels in NARROW_CHANNELS and filters in NARROW_CHANNELS
    is_supported = channels % 8 == 0 or (channels in (1, 4) and channels * groups % 8 == 0)
    return channels == filters and is_supported


def convolution(
    input: torch.Tensor, weight: torch.Tensor, result: torch.Tensor, stride: list[int], groups: int
) -> str | None:
    filters, channels, height, width = traced_shape(weight)
    if height * width == 1:
        return "cuDNN is as fast on a 1 x 1 filter"
    if max(stride) <= MOST_LIGHT_STRIDE and _is_light(channels, filters // groups, groups):
        elements = math.prod(traced_shape(input)) + math.prod(traced_shape(result))
        return TOO_SHORT if elements < LEAST_LIGHT_ELEMENTS else None
    if groups > 1:
        return "cuDNN is as fast or faster on groups of this width or with this stride"
    weights = channels * height * width
    is_stem = channels <= MOST_STEM_CHANNELS and weights <= MOST_STEM_WEIGHTS
    if not is_stem and max(stride) > 1:
        return "cuDNN is often faster with a stride"
    if not is_stem and (channels % CHANNEL_STEP or filters % CHANNEL_STEP):
        return f"cuDNN is often faster unless the channels are multiples of {CHANNEL_STEP}"
    return TOO_SHORT if 2 * math.prod(traced_shape(result)) * weights < LEAST_FLOPS else None


def norm(input: torch.Tensor, *, stands_alone: bool, is_rms_inference: bool) -> str | None:
    shape = traced_shape(input)
    if not stands_alone:
        return "Inductor fuses it with its neighbours"
    if shape[-1] < LEAST_NORM_LENGTH or math.prod(shape) < LEAST_NORM_ELEMENTS:
        return "Inductor is as fast on short or few rows"
    return "Inductor is as fast on RMSNorm with no gradient" if is_rms_inference else None


def rotary(input: Node, result: Node) -> str | None:
    if not is_from_memory(input) or not is_read_from_memory(result):
        return "Inductor fuses it with its neighbours"
    return TOO_SHORT if math.prod(traced_shape(value(input))) < LEAST_ROTATED else None


def table(entries: int, reads: int) -> str | None:
    return "it is read too seldom" if reads - entries < LEAST_SAVED_SINES else None


def loss(logits: torch.Tensor, weight: torch.Tensor) -> str | None:
    """The memory is counted in rows of logits. Ours holds two chunks, and the weight's gradient in FP32."""
    rows, classes = traced_shape(logits)
    _, hidden = traced_shape(weight)
    if classes % 8 or hidden % 8:
        return "the weight's sides are not multiples of 8, and Inductor pads them"
    if rows < 2 * CHUNK_ROWS + (hidden if weight.requires_grad else 0):
        return "it has too few rows for chunks to save memory"
    return fused_gemm(classes, hidden)
