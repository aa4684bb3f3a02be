"""A guard that torch.compile lacks, without which a write could land in another view's memory.

If the inputs of a compiled function interleave, as `kv.unbind(2)` makes them, and one is written, the graph
takes their base instead and makes the views again at the offsets that it traced. PyTorch does not check those
offsets in later calls, so one layer's keys would be written to the cache of the layer that was traced.

Dynamo takes seconds to import, so that waits until something is traced.
"""

from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from torch._dynamo.comptime import ComptimeContext
    from torch._dynamo.output_graph import OutputGraph


def guard_offsets(written: torch.Tensor) -> None:
    """Has the function compiled again if the inputs that interleave with this tensor move."""
    if torch.compiler.is_dynamo_compiling():
        from torch._dynamo.comptime import comptime

        comptime(_guard_when_traced)


def _guard_when_traced(context: "ComptimeContext") -> None:
    """Dynamo meets an input at its first use, so it knows them all only at the graph's end."""
    storage = context.get_local("written").as_fake().untyped_storage()
    graph = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output
    graph.add_graph_finalizer(lambda _: _guard_inputs(graph, storage))


def _guard_inputs(graph: "OutputGraph", storage: torch.UntypedStorage) -> None:
    from torch._C._dynamo.guards import compute_overlapping_tensors
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import TensorProperty, TensorPropertySource

    inputs = [
        each
        for each in graph.tracked_fakes
        if isinstance(each.fake, torch.Tensor) and each.fake.untyped_storage() is storage
    ]
    for index in compute_overlapping_tensors([each.fake for each in inputs], symbolic=True):
        # A symbolic offset is an argument of the graph already.
        if isinstance(inputs[index].fake.storage_offset(), int):
            offset = TensorPropertySource(inputs[index].source, TensorProperty.STORAGE_OFFSET)
            install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))
