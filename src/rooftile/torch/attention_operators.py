"""The operator behind every way into attention, and its gradient.

Its tensors are the query, key and value, and then any of: a mask, ALiBi's slopes, sinks, and the bounds of the
queries and of the keys. Bounds with one axis are the starts of packed sequences, and those with two are the
ranges of a padded batch. It gives the output, lse, and lse_error if the mask is added to the scores.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import torch

from rooftile.torch.attention_features import (
    BOTTOM_RIGHT,
    KERNEL,
    NO_CORNER,
    SCORING_SCHEMA,
    TOP_LEFT,
    Features,
    Scoring,
    Shape,
    check_heads,
    check_mask,
    check_slopes_and_sinks,
    has_bias,
    with_all_tensors,
    with_whole_heads,
)
from rooftile.torch.operators import (
    Context,
    Operator,
    aligned,
    dtype_of,
    empty_permuted,
    readable,
    unbroadcast,
)
from rooftile.torch.replay import launch

DETERMINISTIC_KERNEL = "attention/deterministic"
HOPPER = (9, 0)
# As PyTorch has them: (..., heads, seqlen, head_dim). The other axes broadcast.
HEADS_FIRST = "heads_first"
# The same, where the key and the value may have fewer heads than the query.
GROUPED = "grouped"
# As FlashAttention has them: (batch, seqlen, heads, head_dim), or with no batch if they are packed.
TOKENS_FIRST = "tokens_first"
SUFFIXES = {NO_CORNER: "", TOP_LEFT: "_causal_top_left", BOTTOM_RIGHT: "_causal"}


class _Arguments(NamedTuple):
    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    mask: torch.Tensor | None
    slopes: torch.Tensor | None
    sinks: torch.Tensor | None
    q_bounds: torch.Tensor | None
    k_bounds: torch.Tensor | None
    # The function that errors name.
    caller: str
    layout: str
    deterministic: bool
    corner: str
    window: int | None
    ahead: int | None
    scale: float | None
    cap: float | None

    @property
    def is_packed(self) -> bool:
        return self.q_bounds is not None and self.q_bounds.ndim == 1

    def heads_first(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.transpose(-2, -3) if self.layout == TOKENS_FIRST else tensor


_OPTION_COUNT = len(_Arguments._fields) - _Arguments._fields.index("caller")
_MASK = _Arguments._fields.index("mask")
_SLOPES = _Arguments._fields.index("slopes")


def _named(arguments: tuple[Any, ...]) -> _Arguments:
    return _Arguments(*with_all_tensors(arguments, _OPTION_COUNT, len(_Arguments._fields)))


def check_tokens_first(
    caller: str, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, rank: int = 4
) -> None:
    """All but the batch, since a cache may have another."""
    has_rank = query.ndim == key.ndim == value.ndim == rank
    fits = has_rank and query.shape[-1] == key.shape[-1] and key.shape[:-1] == value.shape[:-1]
    if not fits or key.shape[-2] == 0 or query.shape[-2] % key.shape[-2] != 0:
        axes = "batch, seqlen" if rank == 4 else "tokens"
        raise RuntimeError(
            f"rooftile.torch.{caller}: query {query.shape}, key {key.shape} and value {value.shape} "
            f"do not fit ({axes}, heads, head_dim), with key's heads dividing query's"
        )


def _check(call: _Arguments) -> tuple[str, Shape]:
    """The type, and the axes of lse. The last two of those are the heads and the queries."""
    query, key, value = call[:3]
    dtype = dtype_of(call.caller, query=query, key=key, value=value)
    if call.layout == TOKENS_FIRST:
        check_tokens_first(call.caller, query, key, value, 3 if call.is_packed else 4)
    q, k, v = (call.heads_first(each).shape for each in (query, key, value))
    fits = min(len(q), len(k), len(v)) >= 2 and q[-1] == k[-1] and k[-2] == v[-2]
    if not fits or (call.layout == TOKENS_FIRST and q[:-3] != k[:-3]):
        raise RuntimeError(
            f"rooftile.torch.{call.caller}: query {query.shape}, key {key.shape} "
            f"and value {value.shape} do not fit"
        )
    check_heads(call.caller, query, value)
    leading = _leading_axes(q, k, v, has_groups=call.layout != HEADS_FIRST)
    if call.mask is not None:
        check_mask(call.caller, call.mask, query, (*leading, q[-2], k[-2]))
    if call.slopes is not None or call.sinks is not None:
        sequences = (
            call.q_bounds.shape[0] - 1 if call.q_bounds is not None and call.is_packed else q[0]
        )
        check_slopes_and_sinks(call.caller, call.slopes, call.sinks, query.device, sequences, q[-3])
    return dtype, (*leading, q[-2])


def _leading_axes(q: Shape, k: Shape, v: Shape, has_groups: bool) -> Shape:
    """The result's axes before the tokens."""
    leading = [q[:-2], k[:-2], v[:-2]]
    if has_groups and all(_divides_heads(q, axes) for axes in leading):
        leading = [(*axes[:-1], q[-3]) for axes in leading]
    # Broadcasting takes longer than a launch.
    if leading[0] == leading[1] == leading[2]:
        return leading[0]
    broadcast: Shape = torch.broadcast_shapes(*leading)
    return broadcast


def _divides_heads(query_shape: Shape, leading: Shape) -> bool:
    """Whether these axes end in heads that divide the query's."""
    return len(leading) > 0 and leading[-1] != 0 and query_shape[-3] % leading[-1] == 0


def _tokens_outside_heads(call: _Arguments, shape: Shape) -> torch.Tensor:
    """An empty tensor in the call's layout, whose heads can be joined with no copy. `shape` has heads first."""
    if call.layout == TOKENS_FIRST:
        *batch, heads, seqlen, head_dim = shape
        return call.query.new_empty((*batch, seqlen, heads, head_dim))
    axes = list(range(len(shape)))
    axes[-3:-1] = reversed(axes[-3:-1])
    return empty_permuted(call.query, shape, axes)


def _fake(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    call = _named(arguments)
    _, rows = _check(call)
    out = _tokens_outside_heads(call, (*rows, call.value.shape[-1]))
    lse = call.query.new_empty(rows, dtype=torch.float32)
    return out, lse, lse.new_empty(rows) if has_bias(call.mask) else None


def _heads(tensor: torch.Tensor) -> int:
    return int(tensor.shape[-3]) if tensor.ndim > 2 else 1


class _Work:
    """One call's tensors as the kernels take them."""

    def __init__(self, call: _Arguments) -> None:
        self._call = call
        self._dtype, rows = _check(call)
        self.batch = rows[:-2]
        self._heads = rows[-2] if len(rows) > 1 else 1
        query, key, value = map(call.heads_first, call[:3])
        mask = call.mask
        if mask is not None:
            mask = mask.reshape((1, 1, 1, 1, *mask.shape)[-4:])
        scoring = Scoring(call.corner, call.window, call.ahead, call.scale, call.cap)
        longest = max(query.shape[-2], key.shape[-2])
        self._features = Features(scoring, query, longest, mask, call.slopes, call.sinks)
        self.sign = self._features.sign
        kv_heads = math.lcm(_heads(key), _heads(value))
        self.q = self._for_kernel(self._features.query, self._heads)
        self.k = self._for_kernel(key, kv_heads)
        self.v = self._for_kernel(value, kv_heads)
        if call.q_bounds is None:
            return
        q_bounds = aligned(call.q_bounds)
        k_bounds = aligned(call.k_bounds)
        if call.is_packed:
            self._features.operands |= {"q_starts": q_bounds, "k_starts": k_bounds}
        else:
            self._features.add("padded", q_ranges=q_bounds, k_ranges=k_bounds)

    def _for_kernel(self, tensor: torch.Tensor, heads: int) -> torch.Tensor:
        """As (batch, seqlen, heads, head_dim). It is copied only if the kernels cannot read it where it lies."""
        tensor = with_whole_heads(tensor)
        if tensor.ndim > 2 and tensor.shape[-3] not in (1, heads):
            tensor = tensor.repeat_interleave(heads // tensor.shape[-3], -3)
        if tensor.ndim != 4 or tensor.shape[:2] != (*self.batch, heads):
            tensor = tensor.expand(*self.batch, heads, -1, -1)
            tensor = tensor.reshape(math.prod(self.batch), heads, *tensor.shape[-2:])
        return readable(tensor.transpose(1, 2))

    def like_out(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._for_kernel(self._call.heads_first(tensor), self._heads)

    def like_lse(self, tensor: torch.Tensor | None) -> torch.Tensor | None:
        return None if tensor is None else tensor.reshape(self.q.shape[0], self._heads, -1)

    def launch(self, kernel: str, direction: str, **arrays: torch.Tensor | None) -> None:
        """Each of `arrays` has a batch axis, unless it is the gradient of the sinks."""
        call = self._call
        arrays |= {"q": self.q, "k": self.k, "v": self.v}
        given = {name: each for name, each in arrays.items() if each is not None}
        problem = f"attention_{direction}_{self._dtype}"
        if call.is_packed:
            problem += "_packed"
            given = {name: each[0] if each.ndim > 1 else each for name, each in given.items()}
        problem += SUFFIXES[call.corner]
        named: dict[str, Any] = given | self._features.operands
        launch(kernel, problem, named.pop("q"), fields=self._features.fields, **named)


def _run(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    out, lse, lse_error = _fake(*arguments)
    if not lse.numel():
        return out, lse, lse_error
    call = _named(arguments)
    work = _Work(call)
    tokens_first = call.heads_first(out).transpose(-2, -3) if out.ndim > 2 else out
    shape = (*work.q.shape[:-1], work.v.shape[-1])
    is_padded = shape[-1] != out.shape[-1]
    result = out.new_empty(shape) if is_padded else tokens_first.view(shape)
    work.launch(
        KERNEL, "fwd", out=result, lse=work.like_lse(lse), lse_error=work.like_lse(lse_error)
    )
    if is_padded:
        tokens_first.copy_(result[..., : out.shape[-1]].reshape(tokens_first.shape))
    return out, lse, lse_error


def _fake_gradients(
    _out: torch.Tensor,
    _grad: torch.Tensor,
    _lse: torch.Tensor,
    _lse_error: torch.Tensor | None,
    *arguments: Any,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor | None]:
    call = _named(arguments)
    dq, dk, dv = (_tokens_outside_heads(call, call.heads_first(each).shape) for each in call[:3])
    return dq, dk, dv, None if call.sinks is None else call.sinks.new_empty(call.sinks.shape)


class _Gradient:
    """Where the kernel writes one input's gradient.

    That is the gradient itself, unless its tensor was padded or broadcast to make the kernel's `operand`.
    """

    def __init__(self, gradient: torch.Tensor, operand: torch.Tensor, batch: Shape) -> None:
        _, seqlen, heads, head_dim = operand.shape
        self._gradient = gradient
        self._batch = batch
        self._is_direct = gradient.shape == (*batch, heads, seqlen, head_dim)
        if self._is_direct:
            self.for_kernel = gradient.transpose(-2, -3).view(operand.shape)
        else:
            self.for_kernel = operand.new_empty(operand.shape)

    def finish(self) -> None:
        """Drops the padding, and sums over the copies of each head and of each batch."""
        if self._is_direct:
            return
        shape = self._gradient.shape
        copies = self.for_kernel[..., : shape[-1]].transpose(1, 2)
        sums = copies.unflatten(1, (_heads(self._gradient), -1)).sum(2)
        sums = sums.reshape(*self._batch, *sums.shape[1:])
        with_heads = shape if len(shape) > 2 else (1, *shape)
        self._gradient.copy_(sums.sum_to_size(with_heads).reshape(shape))


def _gradients(
    out: torch.Tensor,
    grad: torch.Tensor,
    lse: torch.Tensor,
    lse_error: torch.Tensor | None,
    *arguments: Any,
) -> tuple[torch.Tensor | None, ...]:
    gradients = _fake_gradients(out, grad, lse, lse_error, *arguments)
    grad_query, grad_key, grad_value, grad_sinks = gradients
    call = _named(arguments)
    if out.numel() == 0 or call.heads_first(call.key).shape[-2] == 0:
        return tuple(None if each is None else each.zero_() for each in gradients)
    work = _Work(call)
    dq = _Gradient(call.heads_first(grad_query), work.q, work.batch)
    dk = _Gradient(call.heads_first(grad_key), work.k, work.batch)
    dv = _Gradient(call.heads_first(grad_value), work.v, work.batch)
    is_deterministic = call.deterministic or torch.are_deterministic_algorithms_enabled()
    work.launch(
        DETERMINISTIC_KERNEL if is_deterministic else KERNEL,
        "bwd",
        o=work.like_out(out),
        grad=work.like_out(grad),
        lse=work.like_lse(lse),
        lse_error=work.like_lse(lse_error),
        dq=dq.for_kernel,
        dk=dk.for_kernel,
        dv=dv.for_kernel,
        dsinks=grad_sinks,
    )
    for gradient in (dq, dk, dv):
        gradient.finish()
    if work.sign != 1:
        grad_query.mul_(work.sign)
    return gradients


@cache
def _capability(device_index: int) -> tuple[int, int]:
    """A tensor that is on no GPU is left to the launch to refuse."""
    return HOPPER if device_index < 0 else tuple(torch.cuda.get_device_capability(device_index))


def _refuse_what_has_no_gradient(ctx: Context, inputs: tuple[Any, ...]) -> None:
    """In the forward call, where the caller can still choose another path."""
    capability = _capability(inputs[0].get_device())
    if True in ctx.needs_input_grad[_MASK : _SLOPES + 1]:
        what = "a mask or a position bias" if ctx.needs_input_grad[_MASK] else "alibi_slopes"
        problem = f"has no gradient for {what}; detach it, or"
    elif capability != HOPPER:
        problem = "has a gradient only on Hopper, not on sm_{}{};".format(*capability)
    else:
        return
    caller = inputs[-_OPTION_COUNT]
    raise NotImplementedError(f"rooftile.torch.{caller} {problem} call it under torch.no_grad")


def _save(ctx: Context, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    _refuse_what_has_no_gradient(ctx, inputs)
    _, lse, lse_error = output
    if lse_error is None:
        ctx.mark_non_differentiable(lse)
    else:
        ctx.mark_non_differentiable(lse, lse_error)
    # Or autograd would fill a gradient for lse with zeros.
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output, *inputs[:-_OPTION_COUNT])
    ctx.options = inputs[-_OPTION_COUNT:]


# For the bounds and the options. Autograd ignores those of arguments that a call left out.
_NO_GRADIENTS = (None,) * (len(_Arguments._fields) - _Arguments._fields.index("q_bounds"))


def _backward(ctx: Context, grad: torch.Tensor | None, *_: None) -> tuple[torch.Tensor | None, ...]:
    if grad is None:
        return tuple(None for _ in ctx.needs_input_grad)
    out, *others = ctx.saved_tensors
    dq, dk, dv, dsinks = GRADIENTS((out, unbroadcast(grad), *others), *ctx.options)
    return dq, dk, dv, None, None, dsinks, *_NO_GRADIENTS


_SCHEMA = (
    "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? slopes, Tensor? sinks, "
    f"Tensor? q_bounds, Tensor? k_bounds, str caller, str layout, bool deterministic, {SCORING_SCHEMA}"
)
ATTENTION = Operator(
    f"attention({_SCHEMA}) -> (Tensor, Tensor, Tensor?)", _run, _fake, _save, _backward
)
GRADIENTS = Operator(
    f"attention_backward(Tensor out, Tensor grad, Tensor lse, Tensor? lse_error, {_SCHEMA}) "
    "-> (Tensor, Tensor, Tensor, Tensor?)",
    _gradients,
    _fake_gradients,
)
