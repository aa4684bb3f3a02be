"""Transformers' `attn_implementation="rooftile"`, which importing this registers. docs/transformers.md has more."""

from typing import Any

import torch
from transformers.masking_utils import AttentionMaskInterface
from transformers.modeling_utils import AttentionInterface

from rooftile.torch.attention import unexpanded
from rooftile.torch.attention_features import Scoring, band, has_bias, refuse_dropout
from rooftile.torch.attention_operators import ATTENTION, TOKENS_FIRST
from rooftile.torch.decoding import DECODING, MOST_DECODED_QUERIES
from rooftile.torch.flash import whole_starts
from rooftile.torch.operators import Tensors, autocast
from rooftile.torch.scalars import as_float
from rooftile.torch.transformers_masks import Mask, make_mask

NAME = "rooftile"
CALLER = "transformers_attention"


def attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Mask | torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    position_bias: torch.Tensor | None = None,
    is_causal: bool | None = None,
    cu_seq_lens_q: torch.Tensor | None = None,
    cu_seq_lens_k: torch.Tensor | None = None,
    indices: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    """For `AttentionInterface`. It takes (batch, heads, seqlen, head_dim), and gives the tokens first."""
    _refuse(dropout, others)
    q, k, v = autocast(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2))
    if attention_mask is None and is_causal is None:
        is_causal = getattr(module, "is_causal", False)
    layer = _Layer(q, k, v, attention_mask, bool(is_causal))
    if cu_seq_lens_q is not None and cu_seq_lens_k is not None:
        layer.pack(cu_seq_lens_q.int(), cu_seq_lens_k.int())
    if indices is not None:
        layer.select_keys(indices)
    if position_bias is not None:
        layer.add_bias(position_bias)
    scale = None if scaling is None else as_float("scaling", scaling)
    cap = as_float("softcap", softcap) if softcap else None
    sinks = None if s_aux is None else s_aux.float()
    return layer.attend(sinks, scale, cap), None


def _refuse(dropout: float, others: dict[str, Any]) -> None:
    refuse_dropout(CALLER, "in training, the configuration's attention dropout", dropout)
    if others.get("output_attentions"):
        raise NotImplementedError(f"rooftile.torch.{CALLER} has no output_attentions")
    # A model gives these to every implementation but eager's and SDPA's, in place of a mask.
    if others.get("block_indices") is not None:
        raise NotImplementedError(f"rooftile.torch.{CALLER} takes no block_indices of sparse keys")


class _Layer:
    """One layer's operands: the step's mask, with what the layer adds to it."""

    def __init__(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        given: Mask | torch.Tensor | None,
        is_causal: bool,
    ) -> None:
        self._q = q
        self._k = k
        self._v = v
        self._step = given if isinstance(given, Mask) else None
        self._window: int | None = None
        self._ahead = 0 if given is None and is_causal else None
        self._mask: torch.Tensor | None = None
        self._starts: tuple[torch.Tensor, torch.Tensor] | None = None
        if isinstance(given, Mask):
            self._take(given)
        elif given is not None:
            self._mask = self._for_kernel(given)

    def _take(self, step: Mask) -> None:
        batch, _, queries, keys = step.shape
        if (batch, queries, keys) != (*self._q.shape[:2], self._k.shape[1]):
            # It may still broadcast, as in eager attention.
            self._step = None
            self._mask = self._for_kernel(step.dense())
            return
        if step.key_count != keys:
            self._k = self._k[:, : step.key_count]
            self._v = self._v[:, : step.key_count]
        self._window = step.window
        self._ahead = step.ahead
        self._mask = step.seen
        if step.sequence_starts is not None:
            self._starts = (step.sequence_starts, step.sequence_starts)

    def _for_kernel(self, mask: torch.Tensor) -> torch.Tensor:
        if mask.is_floating_point() and mask.dtype not in (self._q.dtype, torch.float32):
            mask = unexpanded(mask).float()
        return mask[(None,) * (4 - mask.ndim)]

    def pack(self, q_starts: torch.Tensor, k_starts: torch.Tensor) -> None:
        """The starts count through the tokens of all the rows. They replace those of the positions."""
        queries = self._q.shape[0] * self._q.shape[1]
        keys = self._k.shape[0] * self._k.shape[1]
        self._starts = whole_starts(q_starts, k_starts, queries, keys)

    def select_keys(self, indices: torch.Tensor) -> None:
        """DeepSeek's sparse attention lists the keys that each query may see."""
        batch, queries, _ = indices.shape
        keys = self._k.shape[1]
        # One more column takes those in a static cache's unused end, which may have been cut off.
        places = indices.long().clamp(max=keys)
        chosen = indices.new_zeros((batch, queries, keys + 1), dtype=torch.bool)
        self._combine(chosen.scatter(2, places, True)[:, None, :, :-1])

    def add_bias(self, bias: torch.Tensor) -> None:
        self._combine(self._for_kernel(bias)[..., : self._k.shape[1]])

    def _combine(self, other: torch.Tensor) -> None:
        """The kernels take one mask."""
        mask = self._mask
        if mask is None:
            self._mask = other
        elif has_bias(mask) and has_bias(other):
            self._mask = mask + other
        elif has_bias(mask):
            self._mask = mask.where(other, -torch.inf)
        elif has_bias(other):
            self._mask = other.where(mask, -torch.inf)
        else:
            self._mask = mask & other

    def attend(
        self, sinks: torch.Tensor | None, scale: float | None, cap: float | None
    ) -> torch.Tensor:
        q, k, v = self._q, self._k, self._v
        step = self._step
        has_ranges = step is not None and step.lengths is not None
        scoring = Scoring(*band(self._window, self._ahead), scale, cap)
        if self._starts is not None and self._mask is None and not has_ranges:
            packed = (q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), None, None, sinks)
            out = ATTENTION((*packed, *self._starts), CALLER, TOKENS_FIRST, False, *scoring)[0]
            return out.unflatten(0, q.shape[:2])
        if self._starts is not None:
            # The packed kernels take neither a mask nor ranges.
            q_starts, k_starts = self._starts
            q_sequences = _sequence_numbers(q_starts, q)
            k_sequences = _sequence_numbers(k_starts, k)
            self._combine(q_sequences[:, None, :, None] == k_sequences[:, None, None, :])
        operands = (q, k, v, self._mask, None, sinks)
        bounds: Tensors = ()
        if step is not None and has_ranges:
            if q.shape[1] <= MOST_DECODED_QUERIES and not _needs_gradient(*operands):
                tensors = (q, k, v, step.lengths, None, step.starts, self._mask, None, sinks)
                return DECODING(tensors, CALLER, False, *scoring)[0]
            bounds = (step.q_ranges, step.k_ranges)
        return ATTENTION((*operands, *bounds), CALLER, TOKENS_FIRST, False, *scoring)[0]


def _sequence_numbers(starts: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """As (batch, seqlen)."""
    batch, seqlen = tokens.shape[:2]
    places = torch.arange(batch * seqlen, dtype=torch.int32, device=starts.device)
    return torch.searchsorted(starts, places, right=True).view(batch, seqlen)


def _needs_gradient(*tensors: torch.Tensor | None) -> bool:
    given = [each for each in tensors if each is not None]
    return torch.is_grad_enabled() and any(each.requires_grad for each in given)


AttentionInterface.register(NAME, attention)
AttentionMaskInterface.register(NAME, make_mask)
