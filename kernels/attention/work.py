"""One call of attention, and the members that its kernels' structs share."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rooftile.formats import storage
from rooftile.spec import (
    OUTPUT,
    Case,
    Function,
    Hardware,
    Pointer,
    Scalar,
    Struct,
    Tensor,
    ceil_div,
    targets_from,
)
from rooftile.spec.problem import Shape
from rooftile.spec.variants import variant

from .answer import with_batch_axis
from .decode.problems import Decode
from .forward.problems import CORNERS, Forward, Packed, v_head_size
from .head_maps import plain_map, ragged_map

# It hides no key, and the kernels' 32-bit sums have room for it.
NO_WINDOW = 2**30
# MaskType in attention.cuh.
MASK_TYPES = {"u8": 1, "f16": 2, "bf16": 2, "f32": 3}
_NO_MASK = Struct(first=None, batch_stride=0, head_stride=0, query_stride=0, key_stride=0, type=0)


class Dims(NamedTuple):
    """The sizes that a kernel pads the heads of Q and K to, and those of V."""

    head: int
    v: int


# Smallest first. Only the wgmma kernels have unequal ones.
DIMS = (Dims(64, 64), Dims(128, 128), Dims(192, 128), Dims(256, 256))


class MaskPath(IntEnum):
    """How a mask's values reach the scores: MASK in mask.cuh."""

    NONE = 0
    DIRECT = 1
    STAGED = 2


@dataclass(frozen=True)
class Work:
    """A problem at one case, on one GPU."""

    problem: Forward
    case: Case
    hardware: Hardware

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        return self.problem.tensors(self.case)

    @cached_property
    def is_packed(self) -> bool:
        return isinstance(self.problem, Packed)

    @cached_property
    def is_ragged(self) -> bool:
        """Whether only the device knows where the sequences lie. Decoding has its own way to find them."""
        return self.is_packed or (self.problem.padded and not isinstance(self.problem, Decode))

    @property
    def batches(self) -> int:
        return 1 if self.is_packed else self.case["batch"]

    @property
    def group(self) -> int:
        """The query heads that share a KV head."""
        return self.case["heads"] // self.case["kv_heads"]

    @cached_property
    def dims(self) -> Dims:
        head_size = self.case["head_size"]
        v_size = v_head_size(self.case)
        return next(dims for dims in DIMS if dims.head >= head_size and dims.v >= v_size)

    @property
    def even_dims(self) -> Dims:
        """For a kernel that pads all heads alike."""
        return self.dims if self.dims.head == self.dims.v else DIMS[-1]

    @property
    def direct_mask(self) -> MaskPath:
        """For a kernel that stages no mask."""
        return MaskPath.DIRECT if self.problem.mask_type or self.problem.sloped else MaskPath.NONE

    @cached_property
    def mask_path(self) -> MaskPath:
        """For a wgmma kernel. A mask that all queries share is quick to load directly."""
        problem = self.problem
        if problem.mask_type not in ("u8", problem.dtype) or self.mask_strides[2] == 0:
            return self.direct_mask
        # Ranges may start where no box can, and larger heads leave no shared memory.
        can_stage = not (problem.padded or problem.sloped or problem.capped or self.dims.head > 128)
        return MaskPath.STAGED if can_stage else MaskPath.DIRECT

    @cached_property
    def mask_strides(self) -> Shape:
        """In elements, and 0 along an axis that is broadcast."""
        if "mask" not in self.tensors:
            return (0, 0, 0, 0)
        mask = self.tensors["mask"]
        axes = zip(mask.shape, mask.element_strides, strict=True)
        return tuple(stride if extent > 1 else 0 for extent, stride in axes)

    @property
    def is_general(self) -> bool:
        """GENERAL in attention.cuh. Whatever else a problem has brings it too, so that variants are few."""
        problem = self.problem
        has_window = problem.windowed or problem.looks_ahead
        has_starts = problem.padded and not self.is_ragged
        has_hook = problem.capped or self.direct_mask != MaskPath.NONE
        return has_window or has_starts or has_hook or problem.has_sinks

    @property
    def is_dependent(self) -> bool:
        """Whether the GPU has programmatic dependent launch."""
        return self.hardware.target in targets_from("sm_90a")

    def slots_per_batch(self, tile_tokens: int, tokens: str = "queries") -> int:
        """The most tiles that one head has. Each packed sequence may end in a part of one."""
        if self.is_packed:
            return self.case[tokens] // tile_tokens + self.case["batch"]
        return ceil_div(self.case[tokens], tile_tokens)

    def tiles(self, tile_queries: int) -> int:
        """The most that there are."""
        return self.batches * self.case["heads"] * self.slots_per_batch(tile_queries)

    def function(
        self, symbol: str, source: Path, opcode: str, dims: Dims, mask: MaskPath, /, **defines: int
    ) -> Function:
        """A kernel's variant for this problem. Give a tensor-core `opcode` for FP16."""
        dtype = self.problem.dtype.upper()
        if "MMA" in opcode and dtype == "BF16":
            opcode += ".BF16"
        targets = ("sm_90a",) if opcode.startswith("HGMMA") else targets_from("sm_80")
        return variant(
            symbol,
            source,
            opcode,
            targets,
            DTYPE=dtype,
            HEAD_DIM=dims.head,
            V_DIM=dims.v,
            GENERAL=int(self.is_general),
            CAPPED=int(self.problem.capped),
            MASK=int(mask),
            RAGGED=int(self.is_ragged),
            **defines,
        )

    @cached_property
    def strides(self) -> Mapping[str, Shape]:
        """Each array's, of the batch, token and head. An axis of one element gets one that TMA accepts."""
        strides = {}
        for name in self.problem.arrays:
            tensor = self.tensors[name]
            batches, tokens, heads, _ = with_batch_axis(tensor.shape)
            batch_stride, token_stride, head_stride, _ = with_batch_axis(tensor.element_strides)
            strides[name] = (
                batch_stride if batches > 1 else 64,
                token_stride if tokens > 1 else 64,
                head_stride if heads > 1 else 64,
            )
        return strides

    def pointer(self, name: str) -> Pointer | None:
        """Null if the problem has no such array, or if it is empty and so may have no address."""
        if name in self.tensors and self.tensors[name].size:
            return Pointer(name)
        return None

    def head_map(self, name: str, box_tokens: int) -> Struct:
        """With boxes of 64 elements of one head."""
        make = ragged_map if self.is_ragged else plain_map
        shape = with_batch_axis(self.tensors[name].shape)
        return make(Pointer(name), self.problem.dtype, shape, self.strides[name], (box_tokens, 64))

    def heads(self, name: str) -> Struct:
        """An array as a Heads of attention.cuh."""
        batch_stride, token_stride, head_stride = self.strides[name]
        return Struct(
            first=self.pointer(name),
            batch_stride=batch_stride,
            token_stride=token_stride,
            head_stride=head_stride,
        )

    def _mask(self) -> Struct:
        """The MaskArray of attention.cuh."""
        first = self.pointer("mask")
        if first is None:
            return _NO_MASK
        dtype = self.tensors["mask"].dtype
        batch, head, query, key = (storage(dtype).itemsize * each for each in self.mask_strides)
        return Struct(
            first=first,
            batch_stride=batch,
            head_stride=head,
            query_stride=query,
            key_stride=key,
            type=MASK_TYPES[dtype],
        )

    def attention(self, out: str = OUTPUT) -> Struct:
        """The Attention of attention.cuh."""
        return Struct(out=self.heads(out)) | self._but_for_out

    @cached_property
    def _but_for_out(self) -> Struct:
        problem = self.problem
        case = self.case
        has_own_slopes = problem.sloped and self.tensors["slopes"].shape[0] > 1
        return Struct(
            q=self.heads("q"),
            k=self.heads("k"),
            v=self.heads("v"),
            lse=self.pointer("lse"),
            batches=self.batches,
            queries=case["queries"],
            keys=case["keys"],
            heads=case["heads"],
            group=self.group,
            head_size=case["head_size"],
            v_head_size=v_head_size(case),
            corner=CORNERS.index(problem.corner),
            scale=Scalar("f32", "scale"),
            window=Scalar("s32", "window") if problem.windowed else NO_WINDOW,
            ahead=Scalar("s32", "ahead") if problem.looks_ahead else 0,
            cap=Scalar("f32", "cap") if problem.capped else 0.0,
            sinks=self.pointer("sinks"),
            lse_error=self.pointer("lse_error"),
            slopes=self.pointer("slopes"),
            slopes_pitch=case["heads"] if has_own_slopes else 0,
            mask=self._mask(),
        )
