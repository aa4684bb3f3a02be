"""The mask that a Transformers model makes once for each step, and hands to each layer's attention."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils._pytree import tree_map_only
from transformers import masking_utils

from rooftile.torch.decoding import ranges
from rooftile.torch.mask_rules import Rule, rule_of

# What a `Mask` has on the device.
TENSORS = ("seen", "starts", "lengths", "q_ranges", "k_ranges", "sequence_starts")
ARITHMETIC = ("add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "neg")
OPERATORS = (*ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge", "getitem")


class CachedKeys(NamedTuple):
    """What a `Mask` has of the same names, for a cache that keeps them itself. It stands for the cache's length."""

    lengths: torch.Tensor
    starts: torch.Tensor | None = None
    seen: torch.Tensor | None = None


class Mask:
    """Which keys each query sees. It is no tensor, so that it need not be dense.

    A few models do arithmetic of their own on the mask. To them it is eager attention's additive mask.
    """

    # Or Transformers would take it for a tokenizer's mask, when `generate` hands it back.
    ndim = 4

    def __init__(self, shape: tuple[int, int, int, int], dense: Callable[[], torch.Tensor]) -> None:
        self.shape = shape
        self.dense = dense
        # The first so many keys count.
        self.key_count = shape[3]
        # As in `Rule`, about the diagonal that ends with the last key that counts.
        self.window: int | None = None
        self.ahead: int | None = None
        # Boolean. It is (batch, 1, 1, keys) for padding, and dense only if there is no `Rule`.
        self.seen: torch.Tensor | None = None
        # Each row's keys for decoding, and the same with its queries for the forward pass.
        self.starts: torch.Tensor | None = None
        self.lengths: torch.Tensor | None = None
        self.q_ranges: torch.Tensor | None = None
        self.k_ranges: torch.Tensor | None = None
        # Of packed sequences, among the tokens of all the rows.
        self.sequence_starts: torch.Tensor | None = None

    def to(self, *arguments: Any, **named: Any) -> "Mask | torch.Tensor":
        """Accelerate moves each layer's arguments to its device."""
        device, dtype, *_ = torch._C._nn._parse_to(*arguments, **named)
        if dtype is not None:
            return self.dense().to(*arguments, **named)
        moved = copy.copy(self)
        moved.dense = lambda: self.dense().to(device)
        for name in TENSORS:
            if (tensor := getattr(self, name)) is not None:
                setattr(moved, name, tensor.to(device))
        return moved

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(name)
        return getattr(self.dense(), name)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, arguments: tuple[Any, ...] = (), named: Any = None
    ) -> Any:
        arguments, named = tree_map_only(Mask, lambda mask: mask.dense(), (arguments, named or {}))
        return function(*arguments, **named)


def _on_dense(operator: str) -> Callable[..., Any]:
    return lambda mask, *others: getattr(mask.dense(), operator)(*others)


# Python looks for operators in the class, and not through `__getattr__`.
for _name in OPERATORS:
    setattr(Mask, f"__{_name}__", _on_dense(f"__{_name}__"))


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | torch.Tensor | CachedKeys = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: torch.Tensor | Mask | None = None,
    allow_is_bidirectional_skip: bool = False,
    use_vmap: bool = False,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    **_: Any,
) -> Mask | None:
    """For `AttentionMaskInterface`. The offsets are the positions of the first query and the first key."""
    if isinstance(attention_mask, Mask):
        return attention_mask
    if isinstance(q_offset, CachedKeys):
        rule = None if use_vmap else rule_of(mask_function)
        return _of_cached_keys((batch_size, 1, q_length, kv_length), q_offset, rule)
    hides_nothing = mask_function is masking_utils.bidirectional_mask_function
    if hides_nothing and attention_mask is None and allow_is_bidirectional_skip:
        return None
    # A static cache's offset is a tensor that its first layer changes. This is a copy.
    diagonal = q_offset - kv_offset
    arguments = {
        "batch_size": batch_size,
        "q_length": q_length,
        "kv_length": kv_length,
        "kv_offset": kv_offset,
        "mask_function": mask_function,
        "attention_mask": attention_mask,
        "use_vmap": use_vmap,
        "device": device,
    }
    dense = partial(_additive, arguments, diagonal, dtype)
    mask = Mask((batch_size, 1, q_length, kv_length), dense)
    # The end of the keys, if the last query is the last token.
    end = diagonal + q_length
    # A model's own function may do anything with its arguments.
    rule = None if use_vmap else rule_of(mask_function)
    if rule is None or not _is_expressible(rule, mask, end, attention_mask):
        mask.seen = _boolean(arguments, diagonal)
        return mask
    mask.window = rule.window
    mask.ahead = rule.ahead
    if rule.sequences is not None:
        mask.sequence_starts = _starts_of(rule.sequences)
        return mask
    if rule.ahead == 0 and not torch.is_tensor(end):
        mask.key_count = end
    if attention_mask is not None:
        padded = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
        mask.seen = padded[:, None, None, kv_offset : kv_offset + mask.key_count].bool()
    if rule.ahead == 0 and (attention_mask is not None or torch.is_tensor(end)):
        _add_ranges(mask, end, device)
    return mask


def _of_cached_keys(
    shape: tuple[int, int, int, int], cached: CachedKeys, rule: Rule | None
) -> Mask:
    def refuse() -> NoReturn:
        raise NotImplementedError("a mask other than a causal one or a window")

    if rule is None or rule.ahead != 0 or rule.sequences is not None:
        # A model may make a mask and never use it. No layer has this shape, so any use asks for the dense one.
        return Mask((*shape[:3], 0), refuse)
    mask = Mask(shape, refuse)
    mask.window = rule.window
    mask.ahead = 0
    mask.lengths, mask.starts, mask.seen = cached
    return mask


def _boolean(arguments: dict[str, Any], diagonal: int | torch.Tensor) -> torch.Tensor:
    q_offset = diagonal + arguments["kv_offset"]
    return masking_utils.sdpa_mask(**arguments, q_offset=q_offset, allow_is_causal_skip=False)


def _additive(
    arguments: dict[str, Any], diagonal: int | torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    seen = _boolean(arguments, diagonal)
    return seen.new_zeros((), dtype=dtype).where(seen, torch.finfo(dtype).min)


def _is_expressible(
    rule: Rule, mask: Mask, end: int | torch.Tensor, attention_mask: torch.Tensor | None
) -> bool:
    """The kernels count from the diagonal that ends with the last key, and pack only whole rows."""
    batch, _, queries, keys = mask.shape
    ends_together = not torch.is_tensor(end) and end == keys
    if rule.sequences is not None:
        is_whole = queries == keys and rule.sequences.shape == (batch, keys)
        return ends_together and is_whole and attention_mask is None
    if rule.ahead == 0:
        # No query sees the keys past the end, so they can be left out.
        return torch.is_tensor(end) or 0 < end <= keys
    return ends_together or (rule.window is None and rule.ahead is None)


def _starts_of(sequences: torch.Tensor) -> torch.Tensor:
    """The host does not know how many sequences there are, so there is a start for each token."""
    batch, tokens = sequences.shape
    firsts = torch.arange(batch, device=sequences.device)[:, None] * tokens
    # Transformers numbers each row's sequences in order from 0, so these rise too.
    numbers = (firsts + sequences).flatten()
    wanted = torch.arange(batch * tokens + 1, device=sequences.device)
    return torch.searchsorted(numbers, wanted, out_int32=True)


def _add_ranges(mask: Mask, end: int | torch.Tensor, device: torch.device | str) -> None:
    """For a causal mask. They leave out the padding on the left, and the unused end of a static cache."""
    batch, _, queries, keys = mask.shape
    zeros = torch.zeros(batch, dtype=torch.int32, device=device)
    if torch.is_tensor(end):
        torch._assert_async(end <= keys, "the static cache is full")
    mask.lengths = (zeros + end).int()
    if mask.seen is not None:
        is_leading = mask.seen[:, 0, 0].cumsum(1) == 0
        mask.starts = is_leading.sum(1, dtype=torch.int32).expand(batch)
    mask.k_ranges = ranges(zeros if mask.starts is None else mask.starts, mask.lengths)
    # The queries before the first key see none.
    real_keys = mask.lengths - mask.k_ranges[:, 0]
    mask.q_ranges = ranges((queries - real_keys).clamp(min=0), zeros + queries)
