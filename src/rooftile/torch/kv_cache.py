"""Decoding with a cache of keys and values: `rotary_into_cache` and `cached_attention`."""

from typing import Any

from rooftile.torch.attention import KERNEL
from rooftile.torch.operators import (
    aligned,
    call,
    dtype_of,
    launch,
    readable,
    refuse_gradients,
    register,
)

NAME = "cached_attention"


def cached_attention(
    query: Any, key: Any, value: Any, lengths: Any = None, scale: float | None = None
) -> Any:
    """Causal attention in which the queries are their sequence's last tokens. It has no gradient.

    The tensors and the result are batch x token x head x element, and `key` and `value` may have fewer heads.
    `lengths`, in int32 on the GPU, says how many of each sequence's keys count. With it, have few queries.
    """
    return call(_CACHED, _run, (query, key, value, lengths), scale)


def rotary_into_cache(input: Any, cos: Any, sin: Any, lengths: Any, key: Any, value: Any) -> Any:
    """Gives the turned queries of a fused projection, and stores its turned keys and its values.

    `input` has the queries' heads, then the keys' and then the values'. They become the last of each
    sequence's `lengths` tokens in `key` and `value`. The layouts are those of `cached_attention`.
    """
    refuse_gradients("rotary_into_cache", input, cos, sin, key, value)
    return call(_STORING, _run_storing, (input, cos, sin, lengths, key, value))


def _fake_storing(input: Any, cos: Any, sin: Any, lengths: Any, key: Any, value: Any) -> Any:
    dtype_of("rotary_into_cache", input=input, cos=cos, sin=sin, key=key, value=value)
    x, k, v = input.shape, key.shape, value.shape
    if (len(x), len(k)) != (4, 4) or (x[::3], v) != (k[::3], k) or x[2] <= 2 * k[2]:
        raise RuntimeError(
            f"rooftile.torch.rotary_into_cache: input {x}, key {k} and value {v} do not fit"
        )
    return input.new_empty((*x[:2], x[2] - 2 * k[2], x[3]))


def _run_storing(input: Any, cos: Any, sin: Any, lengths: Any, key: Any, value: Any) -> Any:
    out = _fake_storing(input, cos, sin, lengths, key, value)
    angles = (aligned(each).expand(*input.shape[:2], input.shape[3]) for each in (cos, sin))
    problem = f"rotary_cache_{dtype_of('rotary_into_cache', input=input)}"
    launch("rotary/auto", problem, readable(input), *angles, aligned(lengths), key, value, out=out)
    return out


def _fake(query: Any, key: Any, value: Any, lengths: Any, scale: float | None) -> Any:
    dtype_of(NAME, query=query, key=key, value=value)
    q, k, v = query.shape, key.shape, value.shape
    if (len(q), len(k)) != (4, 4) or (q[::3], v) != (k[::3], k):
        raise RuntimeError(f"rooftile.torch.{NAME}: query {q}, key {k} and value {v} do not fit")
    return query.new_empty(q)


def _run(query: Any, key: Any, value: Any, lengths: Any, scale: float | None) -> Any:
    out, dtype = _fake(query, key, value, lengths, scale), dtype_of(NAME, query=query)
    arrays = [*map(readable, (query, key, value)), *([] if lengths is None else [aligned(lengths)])]
    problem = f"attention_fwd_{dtype}_causal" if lengths is None else f"attention_decode_{dtype}"
    launch(KERNEL, problem, *arrays, query.shape[3] ** -0.5 if scale is None else scale, out=out)
    return out


_CACHED = register(
    f"{NAME}(Tensor query, Tensor key, Tensor value, Tensor? lengths, float? scale) -> Tensor",
    *(_run, _fake),
)
_STORING = register(
    "rotary_into_cache(Tensor input, Tensor cos, Tensor sin, Tensor lengths, Tensor(a!) key, "
    "Tensor(b!) value) -> Tensor",
    *(_run_storing, _fake_storing),
)
