"""The operators behind delta.py. They take heads of 64 or 128, and gates and states in FP32."""

from typing import Any, TypeAlias

import torch

from rooftile.torch.operators import Context, Operator, aligned, dtype_of, readable, unbroadcast
from rooftile.torch.replay import Field, launch

KERNEL = "delta/auto"
NAME = "chunk_gated_delta_rule"
MaybeTensor: TypeAlias = torch.Tensor | None


def _launch_chunked(
    problem: str, usual_final_state: bool, normalises: bool, scale: float, **arrays: MaybeTensor
) -> None:
    """The problem's fields follow from which arrays are given. Only those that differ are named."""
    given = {name: array for name, array in arrays.items() if array is not None}
    has_final_state = "final_state" in given or "d_final_state" in given
    fields: list[Field] = []
    if not normalises:
        fields.append(("normalised", False))
    if "starts" in given:
        fields.append(("packed", True))
    if "initial_state" in given:
        fields.append(("has_initial_state", True))
    if has_final_state != usual_final_state:
        fields.append(("has_final_state", has_final_state))
    q = given.pop("q")
    launch(KERNEL, f"{problem}_{dtype_of(NAME, q=q)}", q, scale=scale, fields=fields, **given)


def _inputs(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    initial_state: MaybeTensor,
    starts: MaybeTensor,
) -> dict[str, MaybeTensor]:
    """By the problem's names, and copied where the kernels could not read them."""
    return {
        "q": readable(q),
        "k": readable(k),
        "v": readable(v),
        "g": g,
        "beta": beta,
        "initial_state": None if initial_state is None else aligned(initial_state),
        "starts": None if starts is None else starts.contiguous(),
    }


def _fake(
    _q: torch.Tensor,
    _k: torch.Tensor,
    v: torch.Tensor,
    _g: torch.Tensor,
    _beta: torch.Tensor,
    _initial_state: MaybeTensor,
    starts: MaybeTensor,
    _scale: float,
    _normalises: bool,
    gives_final_state: bool,
) -> tuple[torch.Tensor, MaybeTensor]:
    batch, _, heads, head_size = v.shape
    sequences = batch if starts is None else starts.shape[0] - 1
    shape = (sequences, heads, head_size, head_size)
    final_state = v.new_empty(shape, dtype=torch.float32) if gives_final_state else None
    return v.new_empty(v.shape), final_state


def _run(*arguments: Any) -> tuple[torch.Tensor, MaybeTensor]:
    *tensors, scale, normalises, _ = arguments
    out, final_state = _fake(*arguments)
    arrays = _inputs(*tensors) | {"out": out, "final_state": final_state}
    _launch_chunked("gated_delta", True, normalises, scale, **arrays)
    return out, final_state


def _save(ctx: Context, inputs: tuple[Any, ...], output: object) -> None:
    *tensors, ctx.scale, ctx.normalises, _ = inputs
    # Or autograd would fill a gradient for an unused final state with zeros.
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)


def _backward(
    ctx: Context, grad: MaybeTensor, d_final_state: MaybeTensor
) -> tuple[MaybeTensor, ...]:
    inputs = ctx.saved_tensors
    _, _, v, *_ = inputs
    grad = torch.zeros_like(v) if grad is None else unbroadcast(grad)
    gradients = GRADIENTS((grad, d_final_state, *inputs), ctx.scale, ctx.normalises)
    # For the starts and the options. Autograd ignores those of arguments that it was not given.
    return *gradients, None, None, None, None


def _fake_gradients(
    _grad: torch.Tensor, _d_final_state: MaybeTensor, *arguments: Any
) -> tuple[MaybeTensor, ...]:
    *differentiable, _starts, _scale, _normalises = arguments
    return tuple(None if each is None else each.new_empty(each.shape) for each in differentiable)


def _run_gradients(
    grad: torch.Tensor, d_final_state: MaybeTensor, *arguments: Any
) -> tuple[MaybeTensor, ...]:
    *tensors, scale, normalises = arguments
    gradients = _fake_gradients(grad, d_final_state, *arguments)
    names = ("dq", "dk", "dv", "dg", "dbeta", "d_initial_state")
    arrays = _inputs(*tensors) | dict(zip(names, gradients, strict=True))
    arrays["grad"] = readable(grad)
    arrays["d_final_state"] = None if d_final_state is None else aligned(d_final_state)
    _launch_chunked("gated_delta_backward", False, normalises, scale, **arrays)
    return gradients


def _fake_step(_q: torch.Tensor, _k: torch.Tensor, v: torch.Tensor, *_: object) -> torch.Tensor:
    return v.new_empty(v.shape)


def _run_step(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    state: torch.Tensor,
    scale: float,
    normalises: bool,
) -> torch.Tensor:
    out = _fake_step(q, k, v)
    problem = f"gated_delta_decode_{dtype_of('gated_delta_rule_step', q=q)}"
    fields = [] if normalises else [("normalised", False)]
    operands = (readable(q), readable(k), readable(v), g, beta, state)
    launch(KERNEL, problem, *operands, scale=scale, out=out, fields=fields)
    return out


_TOKENS = "Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta"
_INPUTS = f"{_TOKENS}, Tensor? initial_state, Tensor? starts, float scale, bool normalises"
FORWARD = Operator(
    f"gated_delta({_INPUTS}, bool gives_final_state) -> (Tensor, Tensor?)",
    _run,
    _fake,
    _save,
    _backward,
)
GRADIENTS = Operator(
    f"gated_delta_backward(Tensor grad, Tensor? d_final_state, {_INPUTS}) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor?)",
    _run_gradients,
    _fake_gradients,
)
STEP = Operator(
    f"gated_delta_step({_TOKENS}, Tensor(a!) state, float scale, bool normalises) -> Tensor",
    _run_step,
    _fake_step,
)
