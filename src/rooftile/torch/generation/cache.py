"""Gives a `DynamicCache` the fixed addresses that a CUDA graph needs.

Its keys and values move into buffers that have room for more, and its layers become views of those. So it
stays an ordinary cache for `generate` and for whoever gets it back.
"""

from collections.abc import Hashable
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from rooftile.torch.generation.recording import Unrecordable
from rooftile.torch.transformers_masks import CachedKeys


class _Layer(DynamicLayer):
    """A layer as the recorded step sees it. Its length is on the device."""

    def __init__(self, source: DynamicLayer, capacity: int, cached: CachedKeys) -> None:
        super().__init__()
        self.source = source
        self.cached = cached
        self.window = _window_of(source)
        self.is_sliding = source.is_sliding
        self.is_initialized = True
        self.count = source.keys.shape[2]
        self.keys = _with_room(source.keys, capacity)
        self.values = _with_room(source.values, capacity)
        # This frees the old tensors before the next layer takes its memory.
        self.show()

    def show(self) -> None:
        first = max(0, self.count + 1 - self.window) if self.window else 0
        self.shown = self.keys.narrow(2, first, self.count - first)
        self.source.keys = self.shown
        self.source.values = self.values.narrow(2, first, self.count - first)

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        place = self.cached.lengths[:1].long() - 1
        return self.keys.index_copy_(2, place, keys), self.values.index_copy_(2, place, values)

    def get_seq_length(self) -> CachedKeys:
        """Transformers hands it on to our mask function. A model that takes it for a number fails."""
        return self.cached

    def get_mask_sizes(self, _queries: int) -> tuple[int, int]:
        return self.keys.shape[2], 0


def _window_of(layer: DynamicLayer) -> int | None:
    return layer.sliding_window if layer.is_sliding else None


def _with_room(tensor: torch.Tensor, capacity: int) -> torch.Tensor:
    """Nothing past a sequence's length is read, so the room need not be cleared."""
    batch, heads, tokens, head_dim = tensor.shape
    buffer = tensor.new_empty((batch, heads, capacity, head_dim))
    buffer[:, :, :tokens] = tensor
    return buffer


def _refuse_unless_plain(cache: DynamicCache) -> None:
    for layer in cache.layers:
        if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer):
            raise Unrecordable(f"its cache has a {type(layer).__name__}")
        if not layer.get_seq_length() or layer.keys.ndim != 4:
            raise Unrecordable("a layer of its cache is unused")
        if layer.is_sliding and (layer.record_past or layer.sliding_window == 1):
            raise Unrecordable("its cache keeps more than its window")
    if cache.offloading or len({layer.get_seq_length() for layer in cache.layers}) != 1:
        raise Unrecordable("its cache is offloaded, or has layers of different lengths")


def _cached_keys(like: torch.Tensor, mask: torch.Tensor | None, room: int) -> CachedKeys:
    """For layers that hold these keys. `mask` ends with the next token's column."""
    batch, _, count, _ = like.shape
    lengths = torch.full((batch,), count, dtype=torch.int32, device=like.device)
    if mask is None:
        return CachedKeys(lengths)
    own = mask[:, -count - 1 :].bool()
    starts = (own.cumsum(1) == 0).sum(1, dtype=torch.int32)
    if bool((own[:, 1:] >= own[:, :-1]).all()):
        return CachedKeys(lengths, starts)
    seen = own.new_ones((batch, 1, 1, count + room))
    seen[:, 0, 0, : count + 1] = own
    return CachedKeys(lengths, starts, seen)


class FixedCache(Cache):
    """It has `room` for so many steps. Each calls `begin_step`, writes its token, and calls `end_step`."""

    def __init__(self, source: DynamicCache, mask: torch.Tensor | None, room: int) -> None:
        _refuse_unless_plain(source)
        if mask is not None and mask.shape[1:] != (source.get_seq_length() + 1,):
            raise Unrecordable("its attention_mask is not one of the keys")
        if mask is not None and bool(mask.all()):
            mask = None
        # A sliding layer holds only its window, so each kind of layer counts from a token of its own.
        self.kinds: dict[int | None, CachedKeys] = {}
        layers = []
        for each in source.layers:
            window = _window_of(each)
            if window not in self.kinds:
                self.kinds[window] = _cached_keys(each.keys, mask, room)
            layers.append(_Layer(each, each.keys.shape[2] + room, self.kinds[window]))
        super().__init__(layers=layers)
        self.source = source
        self._room = room

    @property
    def buffers(self) -> list[torch.Tensor]:
        """Each layer's keys, and then its values."""
        return [each for layer in self.layers for each in (layer.keys, layer.values)]

    @property
    def bounds(self) -> list[torch.Tensor]:
        return [each for kind in self.kinds.values() for each in kind if each is not None]

    @property
    def form(self) -> Hashable:
        """All that a recorded step depends on. The capacity is not part of that."""
        windows = [layer.window for layer in self.layers]
        buffers = [(each.shape[:2], each.shape[3], each.dtype) for each in self.buffers]
        padding = [(kind.starts is None, kind.seen is None) for kind in self.kinds.values()]
        return tuple(windows), tuple(buffers), tuple(padding)

    def can_continue(self, cache: Cache) -> bool:
        """Whether this is that cache, as the last step left it, and has room for another."""
        is_untouched = all(layer.source.keys is layer.shown for layer in self.layers)
        return cache is self.source and is_untouched and self._room > 0

    def begin_step(self) -> None:
        for kind in self.kinds.values():
            kind.lengths.add_(1)

    def end_step(self) -> None:
        self._room -= 1
        for layer in self.layers:
            layer.count += 1
            if layer.is_sliding:
                layer.source.cumulative_length += 1
            layer.show()
