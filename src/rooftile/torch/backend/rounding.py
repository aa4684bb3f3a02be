"""Has Inductor round a batch norm's result before a residual is added to it, as eager mode does.

An untrained norm multiplies by just under 1. Fused in FP32, that breaks every tie of the 16-bit sum downwards,
and ResNet-50's logits would lose 1%.
"""

from torch.fx import Graph, Node

from rooftile.torch.backend.nodes import aten, calls

# Inductor rounds the 16-bit operands of a node that has this mark.
MARK = "low_precision_pointwise_barrier"


def mark(graph: Graph) -> None:
    for node in calls(graph, aten.add.Tensor):
        if not _is_in_batch_norm(node) and any(map(_is_in_batch_norm, node.all_input_nodes)):
            node.meta[MARK] = True


def _is_in_batch_norm(node: Node) -> bool:
    """The norm has been decomposed, and its operator's name depends on the device and the mode."""
    name = str(node.meta.get("original_aten"))
    return "batch_norm" in name and "backward" not in name
