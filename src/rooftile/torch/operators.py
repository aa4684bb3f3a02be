"""What every operator shares: its registration, its way into autograd, and the checks of its tensors."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad

from rooftile.runtime.overlap import overlaps_itself
from rooftile.torch.replay import Replayed, Results
from rooftile.torch.symbolic_tensor import SymbolicTensor, dense_strides

DTYPES = {torch.float16: "f16", torch.bfloat16: "bf16"}
_LIBRARY = torch.library.Library("rooftile", "DEF")
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
Function = Callable[..., Any]
# An operator's tensors, with None for one that is left out.
Tensors = tuple[torch.Tensor | None, ...]
# What autograd hands to an operator's `save` and `backward`.
Context: TypeAlias = torch.autograd.function.FunctionCtx


class Operator:
    """An operator of `torch.ops.rooftile`, which takes its tensors and then its options.

    `fake` gives its results' shapes, and runs no kernel. With no `backward`, a gradient is refused by name.
    A call may leave out its last tensors if they are optional, and `run` and `save` may then get none for them.
    """

    def __init__(
        self,
        schema: str,
        run: Function,
        fake: Function,
        save: Function | None = None,
        backward: Function | None = None,
    ) -> None:
        def refuse(*_: object) -> None:
            raise NotImplementedError(f"rooftile.torch.{name} has no gradient")

        name = _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        self._dispatched = getattr(torch.ops.rooftile, name).default
        self._replayed = Replayed(run)
        parameters = self._dispatched._schema.arguments
        self._tensor_count = sum("Tensor" in str(each.type) for each in parameters)
        function = _autograd_function(name, self._replayed, save, backward or refuse)
        # Function's own `apply` serves only functorch, whose calls go to the dispatcher.
        self._with_gradient = super(torch.autograd.Function, function).apply  # type: ignore[misc]
        _LIBRARY.impl(name, self._run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"rooftile::{name}", fake, lib=_LIBRARY)
        # PyTorch lets no operator that writes to an operand have one, so its function must refuse instead.
        if "!" not in schema:
            torch.library.register_autograd(
                f"rooftile::{name}", backward or refuse, setup_context=save, lib=_LIBRARY
            )

    def __call__(self, tensors: Tensors, *options: Hashable) -> Any:
        """The dispatcher takes longer than the launch, so a call that nothing else watches goes round it."""
        if torch.compiler.is_compiling():
            return self._dispatch(tensors, options)
        if forward_ad._current_level >= 0:
            self._refuse_tangents(tensors)
        needs_gradient = False
        for each in tensors:
            if each is None:
                continue
            if type(each) not in _PLAIN_TYPES or each.is_neg() or each.is_meta:
                return self._dispatch(tensors, options)
            if each.requires_grad:
                needs_gradient = True
        if is_traced():
            return self._dispatch(tensors, options)
        if needs_gradient and torch.is_grad_enabled():
            if options:
                return self._with_gradient(*tensors, options)
            return self._with_gradient(*tensors)
        return self._replayed(tensors, options)

    def _dispatch(self, tensors: Tensors, options: tuple[Hashable, ...]) -> Any:
        left_out = (None,) * (self._tensor_count - len(tensors))
        return self._dispatched(*tensors, *left_out, *options)

    def _run(self, *arguments: Any) -> Results:
        """The dispatcher leaves out a last tensor that is None, and gives sizes as lists."""
        tensors = arguments[: self._tensor_count]
        options = arguments[self._tensor_count :]
        hashable = [tuple(each) if isinstance(each, list) else each for each in options]
        return self._replayed(tensors, tuple(hashable))

    def _refuse_tangents(self, tensors: Tensors) -> None:
        for tensor in tensors:
            if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:
                raise NotImplementedError(f"{self._dispatched} has no forward-mode gradient")


def _autograd_function(
    name: str, run: Function, save: Function | None, backward: Function
) -> type[torch.autograd.Function]:
    """What `register_autograd` makes, without the dispatcher and the flattening of arguments.

    Autograd spends time on each argument, so any options come as one, after the tensors.
    """

    def forward(ctx: Context, *arguments: Any) -> Results:
        has_options = type(arguments[-1]) is tuple
        tensors = arguments[:-1] if has_options else arguments
        options = arguments[-1] if has_options else ()
        results: Results = run(tensors, options)
        if save:
            save(ctx, tensors + options, results)
        return results

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(f"rooftile_{name}", (torch.autograd.Function,), methods)


def is_traced() -> bool:
    """Whether a dispatch mode, a functorch transform, a tracer or a profiler needs to see the call."""
    core = torch._C
    return bool(
        core._len_torch_dispatch_stack()
        or core._are_functorch_transforms_active()
        or core._get_tracing_state()
        or core._autograd._profiler_enabled()
    )


def aligned(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or a copy if it is not contiguous from a multiple of 16 bytes."""
    is_fit = tensor.is_contiguous() and tensor.data_ptr() % 16 == 0
    return tensor if is_fit else tensor.clone(memory_format=torch.contiguous_format)


def readable(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or a copy unless each run along its last axis is contiguous, distinct and aligned to 16 bytes."""
    *strides, last_stride = tensor.stride()
    steps_bytes = [tensor.data_ptr()]
    steps_bytes += [stride * tensor.itemsize for stride in strides]
    is_fit = last_stride == 1 and all(step != 0 and step % 16 == 0 for step in steps_bytes)
    return tensor if is_fit else tensor.clone(memory_format=torch.contiguous_format)


def empty_permuted(like: Any, shape: tuple[int, ...], order: Sequence[int]) -> torch.Tensor:
    """As `torch.empty_permuted`, with a tensor's type and device. Unlike that, it can be traced."""
    if isinstance(like, SymbolicTensor):
        return like.new_empty_strided(shape, dense_strides(shape, order))
    return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)


def unbroadcast(grad: torch.Tensor) -> torch.Tensor:
    """The gradient of a sum has strides of 0. Copied here, it leaves the operator on its short path."""
    return grad.contiguous() if 0 in grad.stride() else grad


def dtype_of(
    operator: str, types: Mapping[torch.dtype, str] = DTYPES, /, **tensors: torch.Tensor | None
) -> str:
    """Our name for the type of these tensors, which must all be alike. None is skipped."""
    given = [(name, tensor) for name, tensor in tensors.items() if tensor is not None]
    first_name, first = given[0]
    for name, tensor in given[1:]:
        if tensor.dtype != first.dtype or tensor.device != first.device:
            raise RuntimeError(
                f"rooftile.torch.{operator}: {first_name} is {first.dtype} on {first.device}, "
                f"and {name} is {tensor.dtype} on {tensor.device}"
            )
    if first.dtype not in types:
        names = " and ".join(str(each).removeprefix("torch.") for each in types)
        advice = "convert the tensors"
        if first.dtype == torch.float32:
            advice += ", or call it under torch.autocast"
        raise NotImplementedError(
            f"rooftile.torch.{operator} takes {names}, not {first.dtype}; {advice}"
        )
    return types[first.dtype]


def refuse_gradients(operator: str, *tensors: torch.Tensor) -> None:
    """For what must say so in the forward call, such as an operator that writes to an operand."""
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        raise NotImplementedError(
            f"rooftile.torch.{operator} has no gradient; call it under torch.no_grad"
        )


def refuse_self_overlap(operator: str, name: str, tensor: torch.Tensor) -> None:
    """For an operand that `copy_` writes, which notices only a stride of 0."""
    if not tensor.is_contiguous() and overlaps_itself(tensor.shape, tensor.stride()):
        raise RuntimeError(f"rooftile.torch.{operator}: {name} overlaps itself; pass a copy")


def autocast(*tensors: torch.Tensor) -> Tensors:
    """The operands of a GEMM, in autocast's type if that is on. Any but the first may be None."""
    if not torch._C._is_any_autocast_enabled():
        return tensors
    device_type = "cuda" if tensors[0].is_cuda else tensors[0].device.type
    if device_type == "meta" or not torch.is_autocast_enabled(device_type):
        return tensors
    dtype = torch.get_autocast_dtype(device_type)
    return tuple(each.to(dtype) if _is_cast(each) else each for each in tensors)


def _is_cast(tensor: torch.Tensor | None) -> bool:
    """Autocast leaves integers and float64 as they are."""
    return tensor is not None and tensor.is_floating_point() and tensor.itemsize < 8
