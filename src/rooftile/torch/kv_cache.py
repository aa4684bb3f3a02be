"""`cached_attention`."""

from typing import Any

from rooftile.torch.attention import KERNEL
from rooftile.torch.operators import aligned, call, dtype_of, launch, readable, register

NAME = "cached_attention"


def cached_attention(
    query: Any, key: Any, value: Any, lengths: Any = None, scale: float | None = None
) -> Any:
    """Causal attention in which the queries are their sequence's last tokens. It has no gradient.

    The tensors and the result are batch x token x head x element, and `key` and `value` may have fewer heads.
    `lengths`, in int32 on the GPU, says how many of each sequence's keys count. With it, have few queries.
    """
    return call(_CACHED, _run, (query, key, value, lengths), scale)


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
