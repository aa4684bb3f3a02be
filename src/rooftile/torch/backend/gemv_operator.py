"""The operator of the family `gemv`. Only rewritten graphs call it, so it checks little and has no gradient."""

from typing import Any

import torch

from rooftile.torch.operators import Operator, aligned, dtype_of, readable
from rooftile.torch.replay import Field, launch

MOST_MATRICES = 3
# The problem's names for the operator's optional tensors, in their order.
OPTIONAL = ("weight2", "weight3", "bias", "bias2", "bias3", "norm_weight", "residual")


def _fake(input: torch.Tensor, weight: torch.Tensor, *others: Any) -> torch.Tensor:
    gate = others[len(OPTIONAL)]
    beside = [] if gate else others[: MOST_MATRICES - 1]
    columns = sum(each.shape[0] for each in (weight, *beside) if each is not None)
    return input.new_empty((input.shape[0], columns))


def _run(input: torch.Tensor, weight: torch.Tensor, *others: Any) -> torch.Tensor:
    *tensors, gate, eps, offset, constant_weights = others
    named = {name: each for name, each in zip(OPTIONAL, tensors, strict=True) if each is not None}
    for name in named.keys() & {"bias", "bias2", "bias3", "residual"}:
        named[name] = aligned(named[name])
    if "norm_weight" in named:
        named |= {"eps": eps, "offset": offset}
    fields: list[Field] = [
        ("matrices", 1 + len(named.keys() & {"weight2", "weight3"})),
        ("normed", "norm_weight" in named),
        ("biased", "bias" in named),
        ("gate", gate),
        ("has_residual", "residual" in named),
        ("constant_weights", constant_weights),
    ]
    problem = f"gemv_{dtype_of('gemv', input=input, weight=weight)}"
    return launch("gemv/auto", problem, readable(input), weight, fields=fields, **named)


Operator(
    "gemv(Tensor input, Tensor weight, Tensor? weight2, Tensor? weight3, Tensor? bias, Tensor? bias2, "
    "Tensor? bias3, Tensor? norm_weight, Tensor? residual, str? gate, float eps, float offset, "
    "bool constant_weights) -> Tensor",
    _run,
    _fake,
)

GEMV = torch.ops.rooftile.gemv.default
