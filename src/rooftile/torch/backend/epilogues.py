"""Fuses what follows a projection into its GEMM: SwiGLU, an activation or a residual."""

import operator
from collections.abc import Mapping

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


def fuse_gated(gate: Projection, projections: Mapping[Node, Projection]) -> None:
    """`silu(gate(x)) * up(x)`. In training the backward pass reads both, so nothing matches."""
    found = _gating(gate.result)
    if found is None or gate.bias is not None:
        return
    product, other = found
    gemm = other
    while is_call(gemm, *RESHAPES):
        gemm = gemm.args[0]
    up = projections.get(gemm)
    if up is None or up.result is not other or up.bias is not None:
        return
    if up.source != gate.source or up.columns != gate.columns:
        return
    note_taken(OPERATION, [*gate.tensors, up.tensors[1]], "gated_linear")
    fused = insert(product, GATED_LINEAR, gate.input, gate.weight(product), up.weight(product))
    replace(product, gate.like_result(fused, product))


def fuse_gated_halves(projection: Projection) -> None:
    """The same, where one weight has the gates and then the values."""
    split = only_user(projection.result)
    if split is None or not is_call(split, aten.split.Tensor) or projection.bias is not None:
        return
    shape = value(projection.result).shape
    half = projection.columns // 2
    halves_last_axis = split.args[1:] in ((half, -1), (half, len(shape) - 1))
    if not halves_last_axis or shape[-1] != projection.columns:
        return
    halves = {each.args[1]: each for each in split.users if is_call(each, operator.getitem)}
    found = _gating(halves[0]) if len(split.users) == len(halves) == 2 else None
    if found is None or found[1] is not halves[1]:
        return
    product, _ = found
    note_taken(OPERATION, projection.tensors, "swiglu_linear")
    target = torch.ops.rooftile.swiglu_linear.default
    fused = insert(product, target, projection.input, projection.weight(product))
    if projection.result is not projection.node:
        leading = projection.result.args[1][:-1]
        fused = insert(product, aten.reshape.default, fused, [*leading, half])
    replace(product, fused)


def _gating(gates: Node) -> tuple[Node, Node] | None:
    """The product of their SiLU with other values that nothing else uses, and those values."""
    activation = activation_of(gates)
    if activation is None or activation.name != "silu":
        return None
    product = only_user(activation.result)
    if product is None or not is_call(product, aten.mul.Tensor):
        return None
    other = _other_operand(product, activation.result)
    if other is None or only_user(other) is not product:
        return None
    return product, other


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
        reason: str | None = "our epilogues are only ReLU, SiLU and the tanh form of GELU"
    else:
        reason = options.unless_forced(policy.activation(result))
    if reason:
        note_left("activation", [value(result)], reason)
        return
    note_taken(OPERATION, projection.tensors, f"linear_activation with {name}")
    weight = projection.weight(result)
    bias = projection.bias or insert(result, aten.new_zeros.default, weight, [projection.columns])
    fused = insert(result, LINEAR_ACTIVATION, projection.input, weight, bias, name)
    replace(result, projection.like_result(fused, result))


def fuse_residual(projection: Projection, options: Options) -> None:
    total = only_user(projection.result)
    if total is None or not is_call(total, aten.add.Tensor):
        return
    addend = _other_operand(total, projection.result)
    if addend is None or not value(addend).is_contiguous():
        return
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
