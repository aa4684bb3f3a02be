"""Tensor maps whose boxes stop at the end of a packed sequence: see box_corner in sequences.cuh."""

from dataclasses import replace

from rooftile.formats import storage
from rooftile.spec import Launch, Plan, Struct, TensorMap
from rooftile.spec.launch import Leaf

WINDOW_TOKENS = 2**30


def within_sequences(plan: Plan) -> Plan:
    """The plan with such maps in place of its own, which are (1, heads, tokens, head_dim)."""
    return replace(plan, launches=tuple(_with_windows(launch) for launch in plan.launches))


def _with_windows(launch: Launch) -> Launch:
    (params,) = launch.arguments
    assert isinstance(params, Struct)
    return replace(launch, arguments=(params.map(_windowed),))


def _windowed(array: Leaf) -> Leaf:
    """The map's base must stay in its array, because TMA touches it when it fills a box with zeros.

    A stride cannot be negative, so the window is moved back by one that wraps the 64-bit address round.
    """
    if not isinstance(array, TensorMap):
        return array
    _, heads, tokens, head_size = array.shape
    _, head_stride, token_stride, _ = array.element_strides
    address_space = 2**64 // storage(array.dtype).itemsize
    backward_stride = address_space // WINDOW_TOKENS - token_stride
    return replace(
        array,
        shape=(WINDOW_TOKENS + 1, tokens + 1, heads, WINDOW_TOKENS, head_size),
        strides=(backward_stride, token_stride, head_stride, token_stride, 1),
        box=(1, *array.box),
    )
