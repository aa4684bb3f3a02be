"""The compressed form of a 2:4 matrix: a tile for each 128 rows by 128 bytes, which one TMA load brings.

A tile is lines of 128 bytes. Line r of its first 64 has the kept values of row r, and then those of row 64 + r.
The rest is wgmma's metadata: a word for each of 256 threads, or two such sets for 8-bit types. Each four
elements take four bits of it, which are the two kept positions, the first lowest.
"""

import numpy as np

from rooftile import datasets
from rooftile.formats import Array, ArrayModule, Rng, storage
from rooftile.spec import Tensor

TILE_M = 128
# By the bits of a four's nonzero elements: the two that are kept. Zeros fill up, the first ones first.
_KEPT = np.sort(np.argsort(~np.arange(16)[:, None] >> np.arange(4) & 1, kind="stable")[:, :2])


def tile_k(dtype: str) -> int:
    return 128 // storage(dtype).itemsize


def packed_tensor(m: int, k: int, dtype: str) -> Tensor:
    return Tensor("u8", (m // TILE_M, k // tile_k(dtype), 64 + tile_k(dtype) // 8, 128))


def pruned(xp: ArrayModule, rng: Rng, dense: Array) -> Array:
    """With two of each four along a row set to zero, at random."""
    patterns = np.array([[used >> i & 1 for i in range(4)] for used in (3, 5, 6, 9, 10, 12)], bool)
    keeps = xp.asarray(patterns)[datasets.integers(xp, rng, (dense.size // 4,), "s32", 0, 6)]
    return xp.where(keeps.reshape(dense.shape), dense, dense.dtype.type(0))


def pack(xp: ArrayModule, dense: Array, dtype: str) -> tuple[Array, Array]:
    """The tiles, and each one's count of fours with more than two nonzeros. Those become NaN."""
    bands = len(dense) // TILE_M
    k_tiles = dense.shape[1] // tile_k(dtype)
    fours = dense.view(f"u{dense.itemsize}").reshape(-1, 4)
    size_mask = fours.dtype.type(np.iinfo(fours.dtype).max >> 1)
    is_used = (fours & size_mask) != 0
    kept = xp.asarray(_KEPT)[(is_used * xp.asarray([1, 2, 4, 8])).sum(axis=1)]
    unpruned = is_used.sum(axis=1) > 2
    values = (
        xp.where(unpruned[:, None], size_mask, xp.take_along_axis(fours, kept, 1))
        .reshape(-1)
        .view("u1")
    )
    positions = (kept.reshape(-1, 4) * xp.asarray([1, 4, 16, 64])).sum(axis=1).astype("u1")
    # A warp has two halves of 8 rows. In 16 bits a lane has a quarter of both. In 8 bits it has a quarter of
    # one in each of two steps.
    by_lane = (
        positions.reshape(bands, 8, 2, 8, k_tiles, 4, 2).transpose(0, 4, 1, 3, 5, 2, 6)
        if dense.itemsize == 2
        else positions.reshape(bands, 8, 2, 8, k_tiles, 2, 2, 4).transpose(0, 4, 5, 1, 3, 6, 2, 7)
    )
    parts = values.reshape(bands, 2, 64, k_tiles, 64).transpose(0, 3, 2, 1, 4), by_lane
    tiles = xp.concatenate([each.reshape(bands, k_tiles, -1, 128) for each in parts], axis=2)
    return tiles, unpruned.reshape(bands, TILE_M, k_tiles, -1).sum(axis=(1, 3)).astype("i4")
