"""Records a model's decoding step, checks that the record can stand for any later step, and fuses it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule

from rooftile.torch.backend import gemm
from rooftile.torch.backend.decisions import note_taken
from rooftile.torch.backend.nodes import (
    CAST,
    aten,
    calls,
    insert,
    is_call,
    only_user,
    replace,
    value,
)
from rooftile.torch.backend.options import Options
from rooftile.torch.backend.patterns import rms_norm_of
from rooftile.torch.generation import storing
from rooftile.torch.generation.cache import FixedCache
from rooftile.torch.generation.recording import Unrecordable, record, written_operands
from rooftile.torch.generation.writes import remove_writes
from rooftile.torch.operators import DTYPES

# The policy weighs our kernels against Inductor's, and here the other choice is PyTorch's eager ones.
OPTIONS = Options(force=True, has_cuda_graphs=True)
OUTPUTS = {"logits", "past_key_values"}
# A replay differs from the step only in the order of any atomic additions.
MOST_REPLAY_ERROR = 2.0**-6


class Program(NamedTuple):
    """`logits` takes the tensors that `inputs_of` lists. `output` is the class of the model's result."""

    logits: Callable[..., torch.Tensor]
    output: type


def inputs_of(
    of_model: Sequence[torch.Tensor], arguments: Mapping[str, Any], cache: FixedCache
) -> list[torch.Tensor]:
    of_step = [each for each in arguments.values() if isinstance(each, torch.Tensor)]
    return [*cache.buffers, *cache.bounds, *of_step, *of_model]


def program_of(
    model: torch.nn.Module,
    of_model: Sequence[torch.Tensor],
    arguments: Mapping[str, Any],
    cache: FixedCache,
) -> Program:
    """The cache's step must have begun. Running a step again writes the same token to the same place."""
    outputs = []

    def step() -> torch.Tensor:
        outputs.append(model(**arguments, past_key_values=cache))
        return outputs[0].logits

    inputs = inputs_of(of_model, arguments, cache)
    try:
        graph, logits = record(step, inputs, cache.buffers)
    except (Unrecordable, torch.OutOfMemoryError):
        raise
    except Exception as error:
        # The model gets the step again with its own cache, and then raises any error that is the caller's.
        raise Unrecordable(f"it fails on a cache whose length is on the device: {error}") from error
    if set(outputs[0]) != OUTPUTS:
        raise Unrecordable(f"it returns {', '.join(outputs[0])}, and not just logits and a cache")
    _check_attention(graph, inputs, cache)
    _check_replay(graph, inputs, logits)
    if remove_writes(graph):
        gemm.rewrite(graph, OPTIONS)
        storing.rewrite(graph)
        _replace_norms(graph)
        _remove_unit_factors(graph)
    return Program(_runnable(graph), type(outputs[0]))


def _check_attention(graph: Graph, inputs: Sequence[torch.Tensor], cache: FixedCache) -> None:
    """Only our attention may read the buffers, so that neither their capacity nor their unused end matters."""
    placeholders = graph.find_nodes(op="placeholder")
    nodes = {id(tensor): node for tensor, node in zip(inputs, placeholders, strict=True)}
    names = [each.name for each in storing.DECODING._schema.arguments]
    for layer in cache.layers:
        bounds = [nodes.get(id(each)) for each in layer.cached]
        for buffer in (nodes[id(layer.keys)], nodes[id(layer.values)]):
            transposes = [each for store in buffer.users for each in store.users]
            readers = [each for transpose in transposes for each in transpose.users]
            is_stored_once = len(buffer.users) == 1 and all(map(storing.store_before, transposes))
            if not is_stored_once or {each.target for each in readers} != {storing.DECODING}:
                raise Unrecordable("more than our attention reads its cache")
            for reader in readers:
                call = dict(zip(names, reader.args, strict=True))
                if [call["lengths"], call["starts"], call["mask"]] != bounds:
                    raise Unrecordable("its attention has a mask or a bias of its own")
                if layer.window and not 0 < (call["window"] or 0) <= layer.window:
                    raise Unrecordable("its attention sees more keys than its cache keeps")


def _check_replay(graph: Graph, inputs: Sequence[torch.Tensor], logits: torch.Tensor) -> None:
    """A kernel that the model launches by itself, as Triton's are launched, is missing from the graph."""
    unseen = Unrecordable("it launches kernels that are not PyTorch operators")
    for node in graph.nodes:
        is_filled = any(node in written_operands(user) for user in node.users)
        if "empty" in str(node.target) and value(node).numel() and not is_filled:
            raise unseen
    with torch.autocast(logits.device.type, enabled=False):
        replayed = torch.fx.Interpreter(torch.nn.Module(), graph=graph).run(*inputs)
    errors = (replayed.float() - logits.float()).nan_to_num()
    if errors.norm() > MOST_REPLAY_ERROR * logits.float().nan_to_num(0, 0, 0).norm():
        raise unseen


def _replace_norms(graph: Graph) -> None:
    """Those that no other kernel took."""
    for result in reversed(calls(graph, aten.mul.Tensor, CAST)):
        norm = not result._erased and value(result).dtype in DTYPES and rms_norm_of(result)
        if norm and not norm.offset:
            note_taken("norm", [value(result)], "rms_norm")
            target = torch.ops.rooftile.rmsnorm.default
            both = insert(result, target, norm.input, norm.weight, norm.eps)
            replace(result, insert(result, operator.getitem, both, 0))


def _remove_unit_factors(graph: Graph) -> None:
    """Most models scale their rotary tables by 1, and each launch adds a microsecond to the step."""
    for table in calls(graph, aten.cos.default, aten.sin.default):
        product = only_user(table)
        if product and is_call(product, aten.mul.Tensor) and product.args == (table, 1.0):
            replace(product, table)


def _runnable(graph: Graph) -> Callable[..., torch.Tensor]:
    for cast in calls(graph, CAST):
        cast.target = aten.to.dtype
    for node in graph.nodes:
        node.meta.clear()
    forward: Callable[..., torch.Tensor] = GraphModule(torch.nn.Module(), graph).forward
    return forward
