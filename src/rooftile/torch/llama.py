"""Runs any Transformers decoder on our kernels. docs/llama.md has the limits.

The parameters are not touched. Outside `generate`'s decoding steps every module is still called, so adapters,
hooks and savers find the model that Transformers built.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from inspect import signature
from typing import Any

import torch
from transformers import DynamicCache, GenerationConfig, GenerationMixin, PreTrainedModel

import rooftile.torch as ours
from rooftile.runtime.operator_sets import compile_llama
from rooftile.torch.attention_features import LARGEST_HEAD
from rooftile.torch.backend.patterns import rms_norm_of
from rooftile.torch.generation.recording import is_recording, record
from rooftile.torch.generation.steps import Steps
from rooftile.torch.operators import DTYPES
from rooftile.torch.transformers_attention import NAME
from rooftile.torch.transformers_delta import CONVERTED, install_switches, is_delta_layer

# Transformers' norms have one of these attributes.
EPS_NAMES = ("variance_epsilon", "eps")
# From one of `generate`'s calls to its next, which is not given the settings.
_STEPS = ContextVar[Steps | None]("steps", default=None)


def convert(model: PreTrainedModel) -> PreTrainedModel:
    """Changes an FP16 or BF16 model on the GPU in place, and returns it. Its parameters stay as they are."""
    if model.dtype not in DTYPES:
        raise NotImplementedError(
            f"rooftile.torch.llama takes a model in bfloat16 or float16, not in {model.dtype}"
        )
    if model.device.type == "cuda":
        compile_llama(DTYPES[model.dtype])
    takes_our_attention = model._can_set_attn_implementation() and _has_small_heads(model)
    for module in model.modules():
        stock: type = type(module)
        # A subclass may do more than its base, so it keeps its own code.
        if stock is torch.nn.Linear:
            module.__class__ = Linear
        elif isinstance(module, _Added):
            continue
        elif isinstance(module, GenerationMixin):
            module.__class__ = _with(Generation, stock)
        elif _is_rms_norm(module):
            module.__class__ = _with(RMSNorm, stock)
        elif is_delta_layer(stock):
            install_switches(stock)
            module.__class__ = _with(GatedDeltaNet, stock)
    if takes_our_attention:
        model.set_attn_implementation(NAME)
    return model


def _has_small_heads(model: PreTrainedModel) -> bool:
    sizes = [getattr(module, "head_dim", 0) for module in model.modules()]
    return all(size <= LARGEST_HEAD for size in sizes if isinstance(size, int))


def _eps_of(module: torch.nn.Module) -> Any:
    attributes = vars(module)
    return next((attributes[name] for name in EPS_NAMES if name in attributes), None)


def _is_rms_norm(module: torch.nn.Module) -> bool:
    """Each of Transformers' models has a class of its own for this, so it is known by what it computes."""
    kind = type(module)
    weight = module._parameters.get("weight")
    if not kind.__module__.startswith("transformers.") or not _is_ours(weight) or weight.ndim != 1:
        return False
    if len(signature(kind.forward).parameters) != 2:
        return False
    x = weight.new_ones((2, 2, len(weight)))
    try:
        with torch.no_grad():
            graph, _ = record(lambda: kind.forward(module, x), [x, weight], [x])
    except Exception:
        # It takes another kind of input, or uses another tensor.
        return False
    expected = (*graph.find_nodes(op="placeholder"), _eps_of(module), 0.0)
    return rms_norm_of(graph.output_node().args[0]) == expected


def _is_ours(weight: Any) -> bool:
    """An FP32 adapter is not, nor a quantised weight."""
    return type(weight) is torch.nn.Parameter and weight.dtype in DTYPES


def _is_traced() -> bool:
    """A graph gets the stock operators, which the backend can fuse with their neighbours."""
    return torch.compiler.is_compiling() or is_recording()


class Linear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight = self.weight
        if _is_traced() or not _is_ours(weight):
            return torch.nn.functional.linear(input, weight, self.bias)
        return ours.linear(input, weight, self.bias)


class _Added:
    """A base of what `_with` puts before a class of Transformers'."""

    _parts: tuple[type, type]
    __getstate__: Callable[[], Any]

    def __reduce_ex__(self, _protocol: Any) -> tuple[Any, ...]:
        return _new, self._parts, self.__getstate__()


@cache
def _with(added: type, stock: type) -> type:
    """It has the stock class's names, by which Transformers knows a class and saves it."""
    names = {"__module__": stock.__module__, "__qualname__": stock.__qualname__}
    return type(stock.__name__, (added, stock), {**names, "_parts": (added, stock)})


def _new(added: type, stock: type) -> Any:
    return object.__new__(_with(added, stock))


class RMSNorm(_Added):
    def forward(self: Any, hidden_states: torch.Tensor) -> torch.Tensor:
        weight = self.weight
        if _is_traced() or not _is_ours(weight) or hidden_states.dtype != weight.dtype:
            return super().forward(hidden_states)  # type: ignore[misc]
        return ours.rms_norm(hidden_states, weight.shape, weight, _eps_of(self))


class GatedDeltaNet(_Added):
    def forward(self, *arguments: Any, **options: Any) -> Any:
        options[CONVERTED] = True
        return super().forward(*arguments, **options)  # type: ignore[misc]

    def __setstate__(self, state: Any) -> None:
        """It may be unpickled in a process that has converted nothing."""
        _, stock = self._parts
        install_switches(stock)
        super().__setstate__(state)  # type: ignore[misc]


def _decodes_plainly(model: PreTrainedModel, settings: GenerationConfig, cache: Any) -> bool:
    if settings.disable_compile or torch.compiler.is_compiling():
        return False
    # A prompt in chunks of one token would pass for decoding, and its mask may go on with zeros.
    if settings.prefill_chunk_size == 1 or type(model)._sample is not GenerationMixin._sample:
        return False
    return model.config._attn_implementation == NAME and type(cache) is DynamicCache


class Generation(_Added):
    """Greedy search and sampling ask a model whether to compile their steps, and then for what runs them."""

    def _valid_auto_compile_criteria(
        self: Any, model_kwargs: dict[str, Any], generation_config: GenerationConfig
    ) -> Any:
        if _decodes_plainly(self, generation_config, model_kwargs.get("past_key_values")):
            _STEPS.set(Steps(self, generation_config))
            return True
        return super()._valid_auto_compile_criteria(model_kwargs, generation_config)  # type: ignore[misc]

    def get_compiled_call(self, compile_config: Any) -> Any:
        steps = _STEPS.get()
        _STEPS.set(None)
        return steps or super().get_compiled_call(compile_config)  # type: ignore[misc]
