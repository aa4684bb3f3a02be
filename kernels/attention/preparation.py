"""The small launches that go before a tiled kernel, and the workspace that they share with it."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rooftile.spec import (
    WORKSPACE,
    Function,
    Launch,
    Plan,
    Pointer,
    Struct,
    TensorMap,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import variant

from .forms import DIMS, Form, MaskPath
from .work import Work

HERE = Path(__file__).parent
# TMA needs no more than this.
ALIGNMENT = 128
MOST_WARPS = 32
# The warps that share a block of a mask whose queries differ.
SLABS = 8
_NO_LISTS = Struct(first=None, batches=0, heads=0, slots=0, pitch=0)


class Tiling(NamedTuple):
    """A kernel keeps a tile of one kind of token, and walks the other kind in blocks."""

    queries: int
    keys: int
    keeps_keys: bool = False

    @property
    def kept(self) -> tuple[int, str]:
        """A tile's size, and its tokens' name in a case."""
        return (self.keys, "keys") if self.keeps_keys else (self.queries, "queries")

    @property
    def walked(self) -> tuple[int, str]:
        return (self.queries, "queries") if self.keeps_keys else (self.keys, "keys")


COUNT_TILES = variant(
    "attention_count_tiles", HERE / "count_tiles.cu", "EXIT", targets_from("sm_80")
)


@cache
def _list_function(form: Form, tiling: Tiling) -> Function:
    source = HERE / ("backward/list_queries.cu" if tiling.keeps_keys else "forward/list_keys.cu")
    return form.headless.function(
        f"attention_{source.stem}", source, "EXIT", TILE_M=tiling.queries, TILE_N=tiling.keys
    )


@cache
def _close_function(dtype: str) -> Function:
    """Its code is the same for every form."""
    form = Form(
        dtype, DIMS[0], is_general=True, is_capped=False, mask=MaskPath.DIRECT, is_ragged=False
    )
    return form.function("attention_close_lists", HERE / "close_lists.cu", "EXIT")


def preparation_variants(form: Form, tiling: Tiling) -> Iterator[Function]:
    if form.is_ragged:
        yield COUNT_TILES
    if form.has_lists:
        yield _list_function(form, tiling)
        yield _close_function(form.dtype)


class Preparation:
    """Numbers a ragged batch's tiles, and lists the blocks that a mask leaves to each tile."""

    def __init__(self, work: Work, form: Form, tiling: Tiling) -> None:
        self._work = work
        self._tiling = tiling
        self._form = form
        self._launches: list[Launch] = []
        self._workspace_bytes = 0
        # As in Sections of sequences.cuh: the most tiles of a head, and the heads.
        self.slots = work.slots_per_batch(*tiling.kept)
        self.heads = work.case["kv_heads" if tiling.keeps_keys else "heads"]
        if work.is_ragged:
            self.slots *= work.batches
        else:
            self.heads *= work.batches
        self.sequences = self._count_tiles()
        self.lists = self._allocate_lists() if form.has_lists else _NO_LISTS
        self._copy: Pointer | None = None
        self.mask_map = self._staged_mask() if form.mask == MaskPath.STAGED else None

    def allocate(self, size_bytes: int) -> Pointer:
        offset = ceil_div(self._workspace_bytes, ALIGNMENT) * ALIGNMENT
        self._workspace_bytes = offset + size_bytes
        return Pointer(WORKSPACE, offset)

    def plan(self, *launches: Launch) -> Plan:
        return Plan((*self._launches, *launches), self._workspace_bytes, zeroed_bytes=0)

    def _count_tiles(self) -> Struct:
        """Gives the Sequences of sequences.cuh."""
        work = self._work
        count = work.case["batch"]
        bounds = "starts" if work.is_packed else "ranges"
        sequences = Struct(
            q_bounds=work.pointer(f"q_{bounds}"),
            k_bounds=work.pointer(f"k_{bounds}"),
            first_slots=self.allocate(4 * (count + 1)) if work.is_ragged else None,
            count=count,
            is_padded=int(not work.is_packed),
        )
        if work.is_ragged:
            sizes = Struct(
                queries=work.case["queries"],
                keys=work.case["keys"],
                tiles_keys=int(self._tiling.keeps_keys),
                tile_tokens=self._tiling.kept[0],
            )
            launch = Launch(
                COUNT_TILES,
                grid=(1,),
                block=(32 * min(MOST_WARPS, ceil_div(count, 32)),),
                arguments=(sequences | sizes,),
                dependent=work.is_dependent,
            )
            self._launches.append(launch)
        return sequences

    def _allocate_lists(self) -> Struct:
        """The BlockLists of mask.cuh."""
        work = self._work
        batch_stride, head_stride, _, _ = work.mask_strides
        batches = work.batches if batch_stride and not work.is_ragged else 1
        heads = work.case["kv_heads" if self._tiling.keeps_keys else "heads"] if head_stride else 1
        block_tokens, tokens = self._tiling.walked
        self._most_blocks = max(1, ceil_div(work.case[tokens], block_tokens))
        self._list_count = batches * heads * self.slots
        pitch = 1 + self._most_blocks
        first = self.allocate(4 * self._list_count * pitch)
        return Struct(first=first, batches=batches, heads=heads, slots=self.slots, pitch=pitch)

    def _staged_mask(self) -> TensorMap:
        """Of the mask itself if TMA can read that, or else of a copy."""
        work = self._work
        mask = work.tensors["mask"]
        batch_stride, head_stride, query_stride, key_stride = work.mask_strides
        batches = work.batches if batch_stride else 1
        heads = work.case["heads"] if head_stride else 1
        queries = work.case["queries"]
        first = Pointer("mask")
        steps = (mask.offset, batch_stride, head_stride, query_stride)
        if mask.dtype == "u8" or key_stride != 1 or any(each % 8 for each in steps):
            query_stride = self._copy_pitch
            head_stride = queries * query_stride
            batch_stride = heads * head_stride
            first = self._copy = self.allocate(2 * batches * batch_stride)
        return TensorMap(
            first.operand,
            work.problem.dtype,
            shape=(batches, heads, queries, work.case["keys"]),
            box=(1, 1, self._tiling.queries, 64),
            offset_bytes=first.offset_bytes,
            strides=(batch_stride or query_stride, head_stride or query_stride, query_stride, 1),
        )

    @property
    def _copy_pitch(self) -> int:
        return ceil_div(self._work.case["keys"], 8) * 8

    def list_blocks(self, order: Struct, attention: Struct, *, keeps_hidden: bool = False) -> None:
        """Adds the launches that write `lists`, if there is a mask. `order` is the tiled kernel's own."""
        if not self._form.has_lists:
            return
        work = self._work
        slabs = SLABS if work.mask_strides[2] else 1
        lister = Struct(
            copy=self._copy,
            copy_pitch=self._copy_pitch,
            slabs=slabs,
            keeps_hidden=int(keeps_hidden),
        )
        look = Launch(
            _list_function(self._form, self._tiling),
            grid=(self._list_count * self._most_blocks,),
            block=(32 * slabs,),
            arguments=(Struct(lister=lister, order=order, attention=attention),),
            dependent=work.is_dependent,
        )
        close = Launch(
            _close_function(self._form.dtype),
            grid=(self._list_count,),
            block=(32,),
            arguments=(Struct(lists=self.lists, needs_one=int(not self._tiling.keeps_keys)),),
            dependent=work.is_dependent,
        )
        self._launches += [look, close]
