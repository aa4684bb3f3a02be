"""Fuses what follows a projection into its GEMM: SwiGLU, an activation or a residual."""

import operator
from collections.abc import Container, Mapping
from typing import NamedTuple

import torch
from torch.fx import Node

from rooftile.torch.backend import policy
from rooftile.torch.backend.activations import activation_of
from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.backend.gemm_operators import (
    GATED_LINEAR,
    LINEAR_ACTIVATION,
    LINEAR_BIAS_RESIDUAL,
)
from rooftile.torch.backend.nodes import (
    RESHAPES,
    aten,
    insert,
    is_call,
    only_user,
    replace,
    value,
)
from rooftile.torch.backend.options import Options
from rooftile.torch.backend.projections import Projection

OPERATION = "gemm"
# The activations that the GEMM has a gated epilogue for.
GATES = ("silu",)


class Gating(NamedTuple):
    """`product` is that activation of some gates, times `values`."""

    activation: str
    product: Node
    values: Node


def gated_pair(
    gate: Projection, projections: Mapping[Node, Projection], activations: Container[str]
) -> tuple[Gating, Projection] | None:
    """`activation(gate(x)) * up(x)`, and `up`. In training the backward pass reads both, so nothing matches."""
    gating = _gating(gate.result, activations)
    if gating is None or gate.bias is not None:
        return None
    gemm = gating.values
    while is_call(gemm, *RESHAPES):
        gemm = gemm.args[0]
    up = projections.get(gemm)
    if up is None or up.result is not gating.values or up.bias is not None:
        return None
    return (gating, up) if (up.source, up.columns) == (gate.source, gate.columns) else None


def gated_halves(projection: Projection, activations: Container[str]) -> Gating | None:
    """The same, where one weight has the gates and then the values."""
    split = only_user(projection.result)
    if split is None or not is_call(split, aten.split.Tensor) or projection.bias is not None:
        return None
    shape = value(projection.result).shape
    half = projection.columns // 2
    halves_last_axis = split.args[1:] in ((half, -1), (half, len(shape) - 1))
    if not halves_last_axis or shape[-1] != projection.columns:
        return None
    halves = {each.args[1]: each for each in split.users if is_call(each, operator.getitem)}
    gating = _gating(halves[0], activations) if len(split.users) == len(halves) == 2 else None
    return gating if gating and gating.values is halves[1] else None


def residual_of(projection: Projection) -> tuple[Node, Node] | None:
    """The sum that alone uses its result, and what that adds to it."""
    total = only_user(projection.result)
    if total is None or not is_call(total, aten.add.Tensor):
        return None
    addend = _other_operand(total, projection.result)
    return (total, addend) if addend and value(addend).is_contiguous() else None


def fuse_gated(gate: Projection, projections: Mapping[Node, Projection]) -> None:
    found = gated_pair(gate, projections, GATES)
    if found is None:
        return
    (_, product, _), up = found
    note_taken(OPERATION, [*gate.tensors, up.tensors[1]], "gated_linear")
    fused = insert(product, GATED_LINEAR, gate.input, gate.weight(product), up.weight(product))
    replace(product, gate.like_result(fused, product))


def fuse_gated_halves(projection: Projection) -> None:
    gating = gated_halves(projection, GATES)
    if gating is None:
        return
    product = gating.product
    note_taken(OPERATION, projection.tensors, "swiglu_linear")
    target = torch.ops.rooftile.swiglu_linear.default
    fused = insert(product, target, projection.input, projection.weight(product))
    if projection.result is not projection.node:
        leading = projection.result.args[1][:-1]
        fused = insert(product, aten.reshape.default, fused, [*leading, projection.columns // 2])
    replace(product, fused)


def _gating(gates: Node, activations: Container[str]) -> Gating | None:
    """If one of these activations of the gates multiplies other values that nothing else uses."""
    activation = activation_of(gates)
    if activation is None or activation.name is None or activation.name not in activations:
        return None
    product = only_user(activation.result)
    if product is None or not is_call(product, aten.mul.Tensor):
        return None
    other = _other_operand(product, activation.result)
    if other is None or only_user(other) is not product:
        return None
    return Gating(activation.name, product, other)


def _other_operand(node: Node, known: Node) -> Node | None:
    """Of a sum or a product, if it broadcasts nothing, casts nothing and gives a contiguous result."""
    others = [each for each in node.all_input_nodes if each is not known]
    if len(others) != 1 or node.kwargs:
        return None
    other = value(others[0])
    like = value(known)
    if not isinstance(other, torch.Tensor) or (other.dtype, other.shape) != (
        like.dtype,
        like.shape,
    ):
        return None
    return others[0] if value(node).is_contiguous() else None


def fuse_activation(projection: Projection, options: Options) -> None:
    activation = activation_of(projection.result)
    if activation is None:
        return
    name, result = activation
    if name is None:
        reason: str | None = "our epilogues are only ReLU, SiLU and GELU"
    else:
        reason = options.unless_forced(policy.epilogue(result))
    if reason:
        note_left("activation", [value(result)], reason)
        return
    note_taken(OPERATION, projection.tensors, f"linear_activation with {name}")
    weight = projection.weight(result)
    bias = projection.bias or insert(result, aten.new_zeros.default, weight, [projection.columns])
    fused = insert(result, LINEAR_ACTIVATION, projection.input, weight, bias, name)
    replace(result, projection.like_result(fused, result))


def fuse_residual(projection: Projection, options: Options) -> None:
    found = residual_of(projection)
    if found is None:
        return
    total, addend = found
    if reason := options.unless_forced(policy.residual(addend, total)):
        note_left("residual", [value(total)], reason)
        return
    operands = [projection.input, projection.weight(total)]
    target = torch.ops.rooftile.linear_residual.default
    if projection.bias is not None:
        operands.append(projection.bias)
        target = LINEAR_BIAS_RESIDUAL
    note_taken(OPERATION, projection.tensors, target.overloadpacket.__name__)
    matrix = insert(total, aten.reshape.default, addend, [-1, projection.columns])
    fused = insert(total, target, *operands, matrix)
    replace(total, projection.like_result(fused, total))
