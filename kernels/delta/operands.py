"""A problem's arrays as the kernels' parameters, and what the kernels ask of them."""

from collections.abc import Mapping

from rooftile.spec import Case, Hardware, Pointer, Struct, Tensor, TensorMap
from rooftile.spec.variants import vector_width

from .problems import STATES

TARGETS = ("sm_90a",)
HEAD_SIZES = (64, 128)
CHUNK = 64


def _has_plain_sequences(state: Tensor) -> bool:
    sequence = Tensor(state.dtype, state.shape[1:], strides=state.element_strides[1:])
    return sequence.contiguous and vector_width([state]) == 4


def objection(case: Case, tensors: Mapping[str, Tensor], hardware: Hardware) -> str | None:
    if hardware.target not in TARGETS:
        return f"needs sm_90a, not {hardware.target}"
    if case["head_size"] not in HEAD_SIZES:
        return f"heads must have 64 or 128 elements, not {case['head_size']}"
    if not tensors["v"].size:
        return "there must be at least one token and one head"
    for name, tensor in tensors.items():
        if name in STATES and not _has_plain_sequences(tensor):
            return (
                f"each sequence of {name} must be contiguous and aligned to 16 bytes; pass a copy"
            )
        if name in STATES or len(tensor.shape) < 4:
            continue
        axes = zip(tensor.shape, tensor.element_strides, strict=True)
        is_broadcast = any(extent > 1 and stride == 0 for extent, stride in axes)
        if tensor.element_strides[-1] != 1 or vector_width([tensor]) < 8 or is_broadcast:
            return (
                f"the heads of {name} must be contiguous, distinct and aligned to 16 bytes; "
                "pass a copy"
            )
    return None


def heads(name: str, tensors: Mapping[str, Tensor]) -> Struct:
    """The Heads of rooftile/heads.cuh, which is null for an array that the problem lacks."""
    if name not in tensors:
        return Struct(first=None, batch_stride=0, token_stride=0, head_stride=0)
    batch, token, head, *_ = tensors[name].element_strides
    return Struct(first=Pointer(name), batch_stride=batch, token_stride=token, head_stride=head)


def states(name: str, tensors: Mapping[str, Tensor]) -> Struct:
    """The States of states.cuh, which is null for an array that the problem lacks."""
    if name not in tensors:
        return Struct(first=None, sequence_stride=0)
    return Struct(first=Pointer(name), sequence_stride=tensors[name].element_strides[0])


def chunk_map(name: str, tensors: Mapping[str, Tensor]) -> TensorMap:
    """For chunks.cuh's load_chunk."""
    tensor = tensors[name]
    *outer, size = tensor.shape
    # An axis of one element may have any stride, and TMA would not take every one.
    batch_stride, token_stride, head_stride = (
        stride if extent > 1 else size
        for extent, stride in zip(outer, tensor.element_strides, strict=False)
    )
    batch, length, head_count = outer
    return TensorMap(
        name,
        tensor.dtype,
        shape=(batch, head_count, length, size),
        box=(1, 1, CHUNK, 64),
        strides=(batch_stride, head_stride, token_stride, 1),
        l2_fetch_bytes=2 * size,
    )
