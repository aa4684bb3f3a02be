"""One call of attention, and the members that its kernels' structs share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from rooftile.formats import storage
from rooftile.spec import (
    OUTPUT,
    Case,
    Hardware,
    Pointer,
    Scalar,
    Struct,
    Tensor,
    ceil_div,
    targets_from,
)
from rooftile.spec.problem import Shape

from .answer import with_batch_axis
from .forms import DIMS, Form, MaskPath, can_stage
from .forward.problems import CORNERS, Forward, Packed, v_head_size
from .head_maps import plain_map, ragged_map

# It hides no key, and the kernels' 32-bit sums have room for it.
NO_WINDOW = 2**30
# MaskType in attention.cuh.
MASK_TYPES = {"u8": 1, "f16": 2, "bf16": 2, "f32": 3}
_NO_MASK = Struct(first=None, batch_stride=0, head_stride=0, query_stride=0, key_stride=0, type=0)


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

    @property
    def is_ragged(self) -> bool:
        """Whether only the device knows where the sequences lie."""
        return self.form.is_ragged

    @property
    def batches(self) -> int:
        return 1 if self.is_packed else self.case["batch"]

    @property
    def group(self) -> int:
        """The query heads that share a KV head."""
        return self.case["heads"] // self.case["kv_heads"]

    @cached_property
    def form(self) -> Form:
        """For a wgmma kernel."""
        head_size = self.case["head_size"]
        v_size = v_head_size(self.case)
        dims = next(dims for dims in DIMS if dims.head >= head_size and dims.v >= v_size)
        form = Form.of(self.problem, dims)
        # A mask that all queries share is quick to load directly.
        if self.mask_strides[2] and can_stage(self.problem, dims):
            return form._replace(mask=MaskPath.STAGED)
        return form

    @cached_property
    def mask_strides(self) -> Shape:
        """In elements, and 0 along an axis that is broadcast."""
        if "mask" not in self.tensors:
            return (0, 0, 0, 0)
        mask = self.tensors["mask"]
        axes = zip(mask.shape, mask.element_strides, strict=True)
        return tuple(stride if extent > 1 else 0 for extent, stride in axes)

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
