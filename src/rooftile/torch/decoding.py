"""Attention of each sequence's last tokens against a cache whose lengths are on the device. It has no gradient."""

from typing import Any, NamedTuple

import torch

from rooftile.torch.attention_features import (
    BOTTOM_RIGHT,
    KERNEL,
    SCORING_SCHEMA,
    Features,
    Scoring,
    check_heads,
    check_mask,
    check_operand,
    check_slopes_and_sinks,
    with_all_tensors,
    with_whole_heads,
)
from rooftile.torch.attention_operators import check_tokens_first
from rooftile.torch.operators import Operator, aligned, dtype_of, readable
from rooftile.torch.replay import launch

# The decoding kernel reads the cache once for 16 rows, and the forward kernel once for each query head.
MOST_DECODED_QUERIES = 16
# The tokens of a page are a multiple of this.
PAGE_UNIT = 16


class _Arguments(NamedTuple):
    """The operator's arguments. The first three are (batch, seqlen, heads, head_dim), or pages of that form."""

    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    lengths: torch.Tensor
    page_table: torch.Tensor | None
    starts: torch.Tensor | None
    mask: torch.Tensor | None
    slopes: torch.Tensor | None
    sinks: torch.Tensor | None
    # The function that errors name.
    caller: str
    gives_lse: bool
    corner: str
    window: int | None
    ahead: int | None
    scale: float | None
    cap: float | None

    @property
    def capacity(self) -> int:
        """The most keys that a sequence can have."""
        pages = 1 if self.page_table is None else self.page_table.shape[-1]
        capacity: int = pages * self.key.shape[1]
        return capacity


def _named(arguments: tuple[Any, ...]) -> _Arguments:
    count = len(_Arguments._fields)
    options = count - _Arguments._fields.index("caller")
    return _Arguments(*with_all_tensors(arguments, options, count))


def _check(call: _Arguments) -> None:
    query, key, value = call[:3]
    caller = call.caller
    dtype_of(caller, query=query, key=key, value=value)
    check_tokens_first(caller, query, key, value)
    check_heads(caller, query, value)
    batch, queries, heads, _ = query.shape
    if call.page_table is None and key.shape[0] != batch:
        raise RuntimeError(
            f"rooftile.torch.{caller}: query {query.shape} and key {key.shape} do not fit"
        )
    check_operand(caller, "lengths", call.lengths, torch.int32, query.device, (batch,))
    if call.mask is not None:
        check_mask(caller, call.mask, query, (batch, heads, queries, call.capacity))
    check_slopes_and_sinks(caller, call.slopes, call.sinks, query.device, batch, heads)


def _fake(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The output, and lse if the call gives it."""
    call = _named(arguments)
    _check(call)
    batch, queries, heads, _ = call.query.shape
    out = call.query.new_empty((batch, queries, heads, call.value.shape[3]))
    if not call.gives_lse:
        return out, None
    return out, out.new_empty((batch, heads, queries), dtype=torch.float32)


def _run(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    out, lse = _fake(*arguments)
    call = _named(arguments)
    scoring = Scoring(call.corner, call.window, call.ahead, call.scale, call.cap)
    longest = max(call.query.shape[1], call.capacity)
    features = Features(scoring, call.query, longest, call.mask, call.slopes, call.sinks)
    if call.corner != BOTTOM_RIGHT:
        features.add("corner", call.corner)
    if call.page_table is not None:
        features.add("paged", page_table=aligned(call.page_table))
    if call.starts is not None:
        features.add("padded", starts=aligned(call.starts))
    if lse is not None:
        features.add("gives_lse", lse=lse)
    q, k, v = (readable(with_whole_heads(each)) for each in (features.query, call.key, call.value))
    is_padded = v.shape[3] != out.shape[3]
    result = out.new_empty((*out.shape[:3], v.shape[3])) if is_padded else out
    launch(
        KERNEL,
        f"attention_decode_{dtype_of(call.caller, query=q)}",
        q,
        k,
        v,
        aligned(call.lengths),
        fields=features.fields,
        out=result,
        **features.operands,
    )
    if is_padded:
        out.copy_(result[..., : out.shape[3]])
    return out, lse


def ranges(firsts: torch.Tensor | int, ends: torch.Tensor) -> torch.Tensor:
    """Rows of [first, end), as the forward pass takes them for a cache and for its new tokens."""
    if isinstance(firsts, int):
        firsts = torch.full_like(ends, firsts)
    return torch.stack([firsts.minimum(ends), ends], 1)


DECODING = Operator(
    "decoding(Tensor query, Tensor key, Tensor value, Tensor lengths, Tensor? page_table, "
    "Tensor? starts, Tensor? mask, Tensor? slopes, Tensor? sinks, str caller, bool gives_lse, "
    f"{SCORING_SCHEMA}) -> (Tensor, Tensor?)",
    _run,
    _fake,
)
