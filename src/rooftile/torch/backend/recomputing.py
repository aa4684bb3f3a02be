"""Has the backward pass make a gated MLP's product again, so that the forward pass need not keep it.

The gate and the up projection are kept anyway, and the kernel that makes their gradients reads both. So the
product costs that kernel one more store, and a layer keeps two of its widest tensors and not three.
"""

from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from rooftile.torch.backend.decisions import note_taken
from rooftile.torch.backend.nodes import aten, calls, is_call, is_view, readers, traced_shape, value
from rooftile.torch.backend.options import Options

OPERATION = "recomputation"
# Keys of a node's meta: the partitioner's, and one that tells our choice from activation checkpointing.
TAG = "recompute"
OURS = "rooftile_recomputes"


def mark(joint: Graph, options: Options) -> None:
    """In the graph of both passes, before it is cut in two."""
    backward = _backward_nodes(joint)
    for product in calls(joint, aten.mul.Tensor):
        if (
            TAG in product.meta
            or product in backward
            or options.excludes(OPERATION, value(product))
        ):
            continue
        # A weight's gradient is what makes the forward pass keep it.
        is_kept = any(
            each in backward and is_call(each, aten.mm.default) for each in readers(product)
        )
        if is_kept and _is_gate(product, backward):
            product.meta[OURS] = True
            for each in _with_views(product):
                each.meta[TAG] = CheckpointPolicy.MUST_RECOMPUTE


def note(graph: Graph) -> None:
    """In a backward graph, since Inductor's cache keeps no record of the joint one."""
    if _gradients(graph):
        for node in graph.nodes:
            if OURS in node.meta:
                note_taken(OPERATION, [value(node)], "made again in the backward pass")


def _gradients(graph: Graph) -> set[Node]:
    return {each for each in graph.find_nodes(op="placeholder") if "tangents" in str(each.target)}


def _backward_nodes(joint: Graph) -> set[Node]:
    """Those that depend on a gradient."""
    found = _gradients(joint)
    for node in joint.nodes:
        if node.op != "output" and not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _is_gate(product: Node, backward: set[Node]) -> bool:
    """Whether it has two factors of its own shape, which the backward pass reads for each other's gradient."""
    factors = product.all_input_nodes
    shape = traced_shape(value(product))
    return len(factors) == 2 and all(
        _shape(each) == shape and not backward.isdisjoint(each.users) for each in factors
    )


def _shape(node: Node) -> list[int] | None:
    """A factor may be a dynamic size."""
    tensor = value(node)
    return traced_shape(tensor) if hasattr(tensor, "shape") else None


def _with_views(node: Node) -> list[Node]:
    views = [each for each in node.users if is_view(each)]
    return [node, *(further for each in views for further in _with_views(each))]
