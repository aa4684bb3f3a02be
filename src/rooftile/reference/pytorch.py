"""Calls a reference that is written in PyTorch, as a function or as a module."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress

import torch

from rooftile.errors import RooftileError
from rooftile.formats import Array, ArrayModule
from rooftile.precision import DTYPES, in_float64, with_flags
from rooftile.reference.operands import Declared

_NAMES = {dtype: name for name, dtype in DTYPES.items() if name != "f64"}


def operand_name(parameter: str) -> str:
    return parameter.replace(".", "_")


def parameters_of(module: torch.nn.Module) -> dict[str, Declared]:
    """Each is drawn with the spread that it has now, or with 1 if it is all zeros."""
    found = {}
    for name, parameter in module.named_parameters():
        if parameter.dtype not in _NAMES:
            raise RooftileError(
                f"the parameter {name} is {parameter.dtype}; use FP32, FP16 or BF16"
            )
        size = float(parameter.detach().double().square().mean().sqrt())
        # To a power of two, so that the problem does not depend on the seed that made the module.
        spread = 2.0 ** round(math.log2(size)) if size > 0 else 1.0
        axes = tuple(map(str, parameter.shape))
        found[operand_name(name)] = Declared(_NAMES[parameter.dtype], axes, spread=spread)
    return found


def described(module: torch.nn.Module) -> str:
    """Text that changes when what the module computes does. PyTorch's own layers count by their settings."""
    texts = [repr(module)]
    for kind in dict.fromkeys(type(each) for each in module.modules()):
        if not kind.__module__.startswith("torch."):
            with suppress(OSError, TypeError):
                texts.append(inspect.getsource(kind.forward))
    return "\n".join(texts)


def as_function(module: torch.nn.Module) -> Callable[..., object]:
    """It takes the parameters by name, and hands the other operands to `forward` in order."""
    names = {operand_name(name): name for name, _ in module.named_parameters()}

    def reference(**operands: object) -> object:
        state = {name: operands.pop(operand) for operand, name in names.items()}
        given = [*state.values(), *operands.values()]
        like = next(x for x in given if isinstance(x, torch.Tensor) and x.is_floating_point())
        for name, buffer in module.named_buffers():
            dtype = like.dtype if buffer.is_floating_point() else buffer.dtype
            state[name] = buffer.to(like.device, dtype, copy=True)
        accepted = inspect.signature(module.forward).parameters
        if operands.keys() <= accepted.keys():
            return torch.func.functional_call(module, state, (), operands)
        return torch.func.functional_call(module, state, tuple(operands.values()))

    return reference


def call(
    reference: Callable[..., object],
    arrays: Mapping[str, Array],
    scalars: Mapping[str, float],
    own_types: Mapping[str, str],
    *,
    wide: bool,
) -> tuple[object, dict[str, torch.Tensor]]:
    """Its result, and its operands as it left them. Those in `own_types` are cast to that type first."""
    given = {name: torch.from_dlpack(array) for name, array in arrays.items()}
    for name, dtype in own_types.items():
        given[name] = given[name].to(DTYPES.get(dtype, torch.float32))
    with in_float64() if wide else with_flags():
        return reference(**given, **scalars), given


def as_array(xp: ArrayModule, tensor: torch.Tensor) -> Array:
    if tensor.dtype in (torch.float16, torch.bfloat16):
        tensor = tensor.float()
    return xp.from_dlpack(tensor.detach().reshape(-1).contiguous())
