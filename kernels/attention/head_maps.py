"""Arrays of heads as TMA sees them: the HeadMap of head_map.cuh."""

import math

from rooftile.formats import storage
from rooftile.spec import Pointer, Struct, TensorMap
from rooftile.spec.problem import Shape

WINDOW_TOKENS = 2**30
MOST_COORDINATE = 2**31 - 1


def plain_map(first: Pointer, dtype: str, shape: Shape, strides: Shape, box: Shape) -> Struct:
    """`shape` is (batch, seqlen, heads, head_dim), `strides` are its first three, and `box` is (tokens, elements)."""
    batches, tokens, heads, head_size = shape
    batch_stride, token_stride, head_stride = strides
    tensor_map = TensorMap(
        first.operand,
        dtype,
        shape=(batches, heads, tokens, head_size),
        box=(1, 1, *box),
        offset_bytes=first.offset_bytes,
        strides=(batch_stride, head_stride, token_stride, 1),
    )
    return Struct(map=tensor_map, batch_step=0, token_step=0)


def ragged_map(first: Pointer, dtype: str, shape: Shape, strides: Shape, box: Shape) -> Struct:
    """The same, with boxes that stop at the end of a sequence.

    The map's base must stay in its array, because TMA touches it when it fills a box with zeros. A stride
    cannot be negative, so the window is moved back by one that wraps the 64-bit address round.
    """
    _, _, heads, head_size = shape
    batch_stride, token_stride, head_stride = strides
    unit = _unit(shape, strides)
    address_space = 2**64 // storage(dtype).itemsize
    backward_stride = address_space // WINDOW_TOKENS - token_stride
    tensor_map = TensorMap(
        first.operand,
        dtype,
        shape=(WINDOW_TOKENS + 1, last_end(shape, strides) + 1, heads, WINDOW_TOKENS, head_size),
        box=(1, 1, 1, *box),
        offset_bytes=first.offset_bytes,
        strides=(backward_stride, unit, head_stride, token_stride, 1),
    )
    batch_step = batch_stride // unit if shape[0] > 1 else 0
    return Struct(map=tensor_map, batch_step=batch_step, token_step=token_stride // unit)


def _unit(shape: Shape, strides: Shape) -> int:
    """One axis leads to the end of any sequence in any batch, in steps of so many elements."""
    batch_stride, token_stride, _ = strides
    return math.gcd(batch_stride, token_stride) if shape[0] > 1 else token_stride


def last_end(shape: Shape, strides: Shape) -> int:
    """The end of the last batch, on that axis."""
    batch_stride, token_stride, _ = strides
    return ((shape[0] - 1) * batch_stride + shape[1] * token_stride) // _unit(shape, strides)
