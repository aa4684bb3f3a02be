"""The sizes that attention is probed and timed at."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from rooftile.spec import Case

TOKENS = 16384
HIDDEN = 2048
# Never tune on the held-out cases. Whoever does must draw new ones, by changing this.
HELD_OUT_SEED = 20261229


def sized(
    batch: int, queries: int, keys: int, heads: int, kv_heads: int, head_size: int
) -> dict[str, int]:
    return {
        "batch": batch,
        "queries": queries,
        "keys": keys,
        "heads": heads,
        "kv_heads": kv_heads,
        "head_size": head_size,
    }


def sweep(length: int, head_size: int) -> dict[str, int]:
    """As in the FlashAttention papers: the same tokens and hidden units at each length."""
    heads = HIDDEN // head_size
    return sized(TOKENS // length, length, length, heads, heads, head_size)


def held_out(count: int) -> list[dict[str, int]]:
    """Ragged and unequal lengths, with grouped heads."""
    rng = np.random.default_rng(HELD_OUT_SEED)
    cases = []
    for _ in range(count):
        queries, keys = sorted(int(2**bits) for bits in rng.uniform(8.5, 13.5, 2))
        head_size = int(rng.choice([64, 128, 128, 256]))
        group = int(rng.choice([2, 4, 8]))
        heads = 2 * HIDDEN // head_size
        batch = max(1, TOKENS // 2 // queries)
        cases.append(sized(batch, queries, keys, heads, heads // group, head_size))
    return cases


def with_mask_layouts(probes: Sequence[Case], small: Case) -> list[Case]:
    """Each probe's mask is broadcast in another way, and the small case adds views of one."""
    broadcasts = [("heads",), (), ("batch", "heads"), ("heads", "queries"), ("batch",)]
    varied = [
        {**case, **{f"mask_{axis}": 1 for axis in axes if case[axis] != 1}}
        for case, axes in zip(probes, cycle(broadcasts))
    ]
    queries = small["queries"]
    keys = small["keys"]
    transposed = {"mask_stride2": 1, "mask_stride3": queries}
    # What `expand` makes of a slice of a wider mask.
    expanded = {"mask_stride0": queries * (keys + 3), "mask_stride1": 0, "mask_stride2": keys + 3}
    views = [{"mask_keys": 1}, transposed, {**expanded, "mask_offset": 1}]
    return [*varied, *({**small, **view} for view in views)]


SWEEP = [sweep(length, head_size) for head_size in (64, 128, 256) for length in (1024, 4096, 16384)]
HEADLINE = sweep(4096, 128)
PACKED = sized(12, TOKENS, TOKENS, 32, 8, 128)
# One key, one query, more queries than keys, lengths just past a tile, short heads, many waves, and
# three short sequences.
FORWARD_PROBES = [
    sized(1, 1, 1, 1, 1, 64),
    sized(2, 3, 777, 8, 2, 128),
    sized(3, 401, 5, 4, 4, 128),
    sized(2, 129, 353, 6, 2, 256),
    sized(2, 193, 257, 3, 1, 40),
    sized(1, 515, 515, 2, 2, 96),
    sized(5, 1100, 1409, 12, 3, 128),
    sized(3, 1537, 1537, 16, 16, 64),
    sized(7, 380, 633, 16, 4, 64),
    sized(3, 128, 128, 4, 2, 64),
    sized(5, 49, 49, 3, 3, 32),
    sized(3, 100, 77, 4, 4, 40),
]
# For a problem with a feature: few queries, the largest head, a short head, many waves, and short sequences.
FEATURE_PROBES = [FORWARD_PROBES[index] for index in (1, 3, 4, 8, 10, 11)]
# DeepSeek's heads, a larger one in V, the furthest apart, and few queries.
UNEQUAL_HEADS = [
    {**sized(2, 300, 421, 4, 2, 192), "v_head_size": 128},
    {**sized(3, 261, 150, 2, 2, 40), "v_head_size": 96},
    {**sized(1, 140, 333, 2, 1, 256), "v_head_size": 8},
    {**sized(2, 3, 777, 4, 2, 192), "v_head_size": 128},
]
UNEQUAL_DECODING = {**sized(3, 2, 1008, 8, 2, 192), "v_head_size": 128}
# The lazy maximum's slow path, once in each row and in every block of 128 keys.
JUMPS = [{**HEADLINE, "jumps": jumps} for jumps in (1, 31)]
# By batch, the tokens in each sequence's cache.
CACHE_LENGTHS = {
    1: (1024, 8192, 32768),
    8: (2048, 32768),
    32: (1024, 4096),
    128: (1024, 2048),
}
# Llama 3's heads.
DECODING = [
    sized(batch, 1, keys, 32, 8, 128)
    for batch, lengths in CACHE_LENGTHS.items()
    for keys in lengths
]
# Every capacity is whole pages of 16.
DECODE_PROBES = [
    sized(1, 1, 16, 1, 1, 64),
    sized(3, 1, 4112, 32, 8, 128),
    sized(5, 3, 1008, 14, 2, 256),
    sized(2, 4, 20000, 8, 1, 80),
    sized(150, 2, 272, 4, 4, 128),
]
