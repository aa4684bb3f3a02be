"""All that a model's step may depend on, apart from its arguments and its tensors' contents."""

import weakref
from typing import Any

import torch
from torch.nn.modules import module as nn_module
from transformers import PreTrainedConfig

from rooftile.torch.generation.recording import Unrecordable

PLAIN_TYPES = frozenset({type(None), bool, int, float, str, torch.dtype, torch.device})


class ModelState:
    """A step that was recorded under an equal `description` is right for these `tensors` too.

    The description has each module's attributes, so it changes when an adapter is added or switched off.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        if nn_module._global_forward_hooks or nn_module._global_forward_pre_hooks:
            raise Unrecordable("every module has a hook, which must see each step")
        self.tensors: list[torch.Tensor] = []
        # By id, the number of each module, configuration and tensor that has been met.
        self._numbers: dict[int, int] = {}
        self.description: list[Any] = []
        self._describe(model)

    def _describe(self, value: Any) -> None:
        kind = type(value)
        if kind in PLAIN_TYPES:
            self.description.append(value)
        elif isinstance(value, dict):
            self.description += value
            self._describe_each(value.values())
        elif isinstance(value, list | tuple | set):
            self._describe_each(value)
        elif id(value) in self._numbers:
            self.description.append((self._numbers[id(value)],))
        elif isinstance(value, torch.Tensor):
            self._describe_tensor(value)
        elif isinstance(value, torch.nn.Module | PreTrainedConfig):
            self._numbers[id(value)] = len(self._numbers)
            _refuse_hooks(value)
            self.description.append(kind)
            self._describe(vars(value))
        else:
            # The reference dies with the object, so a later one that gets its id is told apart.
            self.description += (id(value), weakref.ref(value) if kind.__weakrefoffset__ else None)

    def _describe_each(self, values: Any) -> None:
        self.description.append(len(values))
        for value in values:
            # Most of a module's attributes are empty tables of hooks.
            if isinstance(value, dict) and not value:
                self.description.append(0)
            else:
                self._describe(value)

    def _describe_tensor(self, tensor: torch.Tensor) -> None:
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise Unrecordable(f"it has a tensor subclass, {type(tensor).__name__}")
        self._numbers[id(tensor)] = len(self._numbers)
        self.tensors.append(tensor)
        layout = (tensor.shape, tensor.stride(), tensor.data_ptr() % 16)
        self.description += (tensor.dtype, tensor.device, layout)


def _refuse_hooks(module: Any) -> None:
    """A replay would call no hook. Transformers' own do nothing unless a call asks for hidden states."""
    attributes = vars(module)
    hooks = [*attributes.get("_forward_hooks", {}).values()]
    hooks += attributes.get("_forward_pre_hooks", {}).values()
    owners = (getattr(hook, "__module__", None) or "" for hook in hooks)
    if "forward" in attributes or not all(each.startswith("transformers.") for each in owners):
        raise Unrecordable(f"a {type(module).__name__} has a hook, which must see each step")
