"""Puts our rewrites into Inductor's pipeline, at three places.

Attention, the norms and the loss are replaced in Dynamo's graph, where each is still one call and autograd
will take our gradient with it. GEMMs and convolutions are replaced in the ATen graphs, forward and backward,
which have no writes and show what the backward pass keeps. What it need not keep is marked in between,
in the joint graph.
"""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, GraphModule

from rooftile.torch.backend import (
    attention,
    convolution,
    fp32,
    gemm,
    grouped,
    loss,
    multihead,
    norms,
    recomputing,
    rotary,
    rounding,
    tables,
)
from rooftile.torch.backend.decisions import forgotten_on_error, note_left
from rooftile.torch.backend.options import PREFIX, Options

HOOK = "post_grad_custom_pre_pass"
JOINT_HOOK = "joint_custom_post_pass"
# The Python functions that we put into Dynamo's graph.
INSERTED_FUNCTIONS = (*attention.FUNCTIONS, *loss.FUNCTIONS, *multihead.FUNCTIONS, *norms.FUNCTIONS)


def rewrite_and_compile(
    module: GraphModule, example_inputs: Sequence[Any], mode: str | None, given: Mapping[str, Any]
) -> Callable[..., Any]:
    for_inductor = {name: each for name, each in given.items() if not name.startswith(PREFIX)}
    # It expands the mode and checks the options, as it does for backend="inductor".
    patches = torch._TorchCompileInductorWrapper(mode, for_inductor, None).config
    with config.patch(patches):
        options = Options.of(given)
        patches[HOOK] = AtenPass(options, getattr(config, HOOK))
        patches[JOINT_HOOK] = JointPass(options, getattr(config, JOINT_HOOK))
        # AOTAutograd caches no graph that calls a function for which it has no hash.
        names = [f"{each.__module__}.{each.__name__}" for each in INSERTED_FUNCTIONS]
        hashes = dict.fromkeys(names, source_hash()) | config.unsafe_marked_cacheable_functions
        patches["unsafe_marked_cacheable_functions"] = hashes
    with forgotten_on_error():
        rewrite_calls(module, options)
        compiled: Callable[..., Any] = compile_fx(module, example_inputs, config_patches=patches)
    return compiled


def rewrite_calls(module: GraphModule, options: Options) -> None:
    """In Dynamo's graph, and in those inside it, such as a checkpointed layer's."""
    for each in module.modules():
        if isinstance(each, GraphModule):
            attention.rewrite(each.graph, options)
            multihead.rewrite(each.graph, options)
            loss.rewrite(each.graph, options)
            norms.rewrite(each.graph, options)
            each.recompile()


class Pass(CustomGraphPass):
    """What one of Inductor's hooks calls. The user's own passes run first."""

    def __init__(self, options: Options, users_passes: Any = None) -> None:
        self._options = options
        if not isinstance(users_passes, list | tuple):
            users_passes = [users_passes] if users_passes else []
        self._users_passes = users_passes

    def __call__(self, graph: Graph) -> None:
        for users_pass in self._users_passes:
            users_pass(graph)
        self.rewrite(graph)
        graph.lint()

    @abstractmethod
    def rewrite(self, graph: Graph) -> None: ...

    def uuid(self) -> tuple[Any, ...] | None:
        """Our part of Inductor's cache key. None turns the cache off, as a pass with no key must."""
        keys = [
            each.uuid() if isinstance(each, CustomGraphPass) else None
            for each in self._users_passes
        ]
        return None if None in keys else (source_hash(), repr(self._options), *keys)


class JointPass(Pass):
    """For the graph of both passes."""

    def rewrite(self, graph: Graph) -> None:
        if not _changes_stream(graph):
            recomputing.mark(graph, self._options)


class AtenPass(Pass):
    """For each forward and backward graph."""

    def rewrite(self, graph: Graph) -> None:
        rounding.mark(graph)
        if _changes_stream(graph):
            note_left("graph", [], "it changes the CUDA stream")
            return
        convolution.rewrite(graph, self._options)
        grouped.rewrite(graph, self._options)
        fp32.rewrite(graph, self._options)
        gemm.rewrite(graph, self._options)
        tables.rewrite(graph, self._options)
        rotary.rewrite(graph, self._options)
        recomputing.note(graph)


def _changes_stream(graph: Graph) -> bool:
    """A rewrite moves work from one node to another, and could take it to another stream."""
    return any("stream" in node.meta.get("custom", {}) for node in graph.nodes)


@cache
def source_hash() -> str:
    """Of all rooftile.torch, since a cached graph also holds our operators' strides and gradients."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
