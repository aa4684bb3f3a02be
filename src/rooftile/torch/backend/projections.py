"""A linear layer as an ATen graph has it: `mm` or `addmm`, between reshapes."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rooftile.torch.backend.nodes import CAST, RESHAPES, aten, insert, is_call, only_user, value


@dataclass(frozen=True)
class Projection:
    """Its operands are looked up at each use, since an earlier rewrite may have replaced them."""

    node: Node

    @property
    def input(self) -> Node:
        return self.node.args[-2]

    @property
    def transposed_weight(self) -> Node:
        return self.node.args[-1]

    @property
    def bias(self) -> Node | None:
        return self.node.args[0] if is_call(self.node, aten.addmm.default) else None

    @property
    def depth(self) -> int:
        return int(value(self.transposed_weight).shape[0])

    @property
    def columns(self) -> int:
        return int(value(self.transposed_weight).shape[1])

    @property
    def is_bf16(self) -> bool:
        """Only that type has kernels with an activation, a residual or several weights."""
        return bool(value(self.node).dtype == torch.bfloat16)

    @property
    def tensors(self) -> list[torch.Tensor]:
        """For the report: the input, and the weight as the layer has it."""
        return [value(self.input), value(self.transposed_weight).mT]

    @property
    def result(self) -> Node:
        """The last of the reshapes that alone use the GEMM."""
        node = self.node
        while is_call(user := only_user(node), *RESHAPES):
            node = user
        return node

    @property
    def source(self) -> Hashable:
        """Equal for two projections of one tensor, although each has its own reshape and cast of it."""
        steps = []
        node = self.input
        while is_call(node, CAST, *RESHAPES):
            if is_call(node, CAST):
                steps.append(value(node).dtype)
            node = node.args[0]
        return node, self.depth, *steps

    def weight(self, before: Node) -> Node:
        """As (N, K)."""
        transposed = self.transposed_weight
        if is_call(transposed, aten.permute.default) and list(transposed.args[1]) == [1, 0]:
            return transposed.args[0]
        return insert(before, aten.permute.default, transposed, [1, 0])

    def like_result(self, matrix: Node, before: Node) -> Node:
        """A matrix of the GEMM's shape, in the shape of `result`."""
        if self.result is self.node:
            return matrix
        return insert(before, aten.reshape.default, matrix, self.result.args[1])

    def unsupported(self) -> str | None:
        input, weight = self.tensors
        if not all(statically_known_true(each.stride(1) == 1) for each in (input, weight)):
            return "an operand is transposed, as in a backward pass, where we tie at best"
        if not all(isinstance(side, int) and side > 0 for side in weight.shape):
            return "the second operand has a dynamic or empty side"
        if self.columns % 8 or self.depth % 8:
            return "the weight's sides are not multiples of 8"
        return self.unusual_sum()

    def unusual_sum(self) -> str | None:
        is_scaled = any(factor != 1 for factor in self.node.kwargs.values())
        lengths = value(self.bias).shape if self.bias else value(self.node).shape[-1:]
        is_a_row = len(lengths) == 1 and statically_known_true(
            lengths[0] == value(self.node).shape[-1]
        )
        if is_scaled or not is_a_row:
            return "it is scaled, or adds a matrix"
        return None


def remaining(projections: Mapping[Node, Projection]) -> Iterator[Projection]:
    """A fusion erases its GEMMs from the graph."""
    return (each for node, each in projections.items() if not node._erased)
