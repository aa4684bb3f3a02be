"""Views as part of a case, so that one problem serves any strides.

A case may give an array's layout in elements, as in `a_offset` and `a_stride0`. Probes write those to
try a layout, and `fit` writes them for a caller's arrays.
"""

from collections.abc import Iterable, Mapping

from rooftile.spec.launch import ceil_div
from rooftile.spec.problem import Case
from rooftile.spec.tensor import Tensor


def viewed(tensors: Mapping[str, Tensor], case: Case) -> dict[str, Tensor]:
    """The arrays with the strides and offsets that the case gives them."""
    views = dict(tensors)
    for name in {key.rpartition("_")[0] for key in case if "_" in key}.intersection(tensors):
        tensor = tensors[name]
        usual = enumerate(tensor.element_strides)
        strides = tuple([case.get(f"{name}_stride{axis}", each) for axis, each in usual])
        offset = case.get(f"{name}_offset", 0)
        view = Tensor(tensor.dtype, tensor.shape, offset, strides, tensor.access)
        if view.contiguous:
            view = Tensor(tensor.dtype, tensor.shape, offset, None, tensor.access)
        views[name] = view
    return views


def view_sizes(
    given: Mapping[str, Tensor], usual: Mapping[str, Tensor], strided: Iterable[str]
) -> dict[str, int]:
    """What a case needs for a caller's arrays. Only those in `strided` may have other strides.

    One that is not given is to be contiguous. Raises ValueError for a wrong shape.
    """
    sizes: dict[str, int] = {}
    for name, wanted in usual.items():
        array = given.get(name) or Tensor(wanted.dtype, wanted.shape)
        if array.shape != wanted.shape:
            raise ValueError(f"{name} must have the shape {wanted.shape}, not {array.shape}")
        if name in strided and not array.laid_out_as(wanted.element_strides):
            for axis, stride in enumerate(array.element_strides):
                sizes[f"{name}_stride{axis}"] = stride
        if array.offset:
            sizes[f"{name}_offset"] = array.offset
    return sizes


def spread_out(case: Case, tensors: Mapping[str, Tensor], names: Iterable[str]) -> Case:
    """The same sizes, with first strides that take these arrays past 2^31 elements at little cost."""
    spread = dict(case)
    for name in names:
        steps = tensors[name].shape[0] - 1
        # A multiple of 64 elements keeps every row aligned.
        spread[f"{name}_stride0"] = ceil_div(2**31, 64 * steps) * 64
    return spread


def is_far(tensors: Mapping[str, Tensor]) -> bool:
    """Whether any array reaches past 2^31 elements."""
    return any(tensor.span > 2**31 for tensor in tensors.values())
