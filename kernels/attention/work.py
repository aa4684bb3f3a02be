"""One call of attention, and the members that its kernels' structs share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rooftile.spec import (
    OUTPUT,
    Case,
    Function,
    Hardware,
    Launch,
    Pointer,
    Scalar,
    Struct,
    Tensor,
    TensorMap,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import variant

from .answer import with_batch_axis
from .forward.problems import Forward, Packed

HERE = Path(__file__).parent
# In the order of Corner in attention.cuh.
CORNERS = ("none", "top_left", "bottom_right")
# The sizes that a head is padded to.
HEAD_DIMS = (64, 128, 256)
CHECK_THREADS = 256
CHECK_STARTS = variant(
    "attention_check_starts",
    HERE / "check_starts.cu",
    "EXIT",
    targets_from("sm_80"),
    THREADS=CHECK_THREADS,
)


@dataclass(frozen=True)
class Form:
    """What a kernel is compiled for, besides its tile. `head_dim` is the size that a head is padded to."""

    problem: Forward
    head_dim: int

    @property
    def is_packed(self) -> bool:
        return isinstance(self.problem, Packed)

    def function(self, symbol: str, source: Path, opcode: str, /, **defines: int) -> Function:
        """A kernel's variant for this type and head size. Give a tensor-core `opcode` for FP16."""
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
            HEAD_DIM=self.head_dim,
            WINDOW=int(self.problem.windowed),
            **defines,
        )


@dataclass(frozen=True)
class Work:
    """A problem at one case, on one GPU."""

    problem: Forward
    case: Case
    hardware: Hardware

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        return self.problem.tensors(self.case)

    @property
    def is_packed(self) -> bool:
        return isinstance(self.problem, Packed)

    @property
    def batches(self) -> int:
        return 1 if self.is_packed else self.case["batch"]

    @property
    def group(self) -> int:
        """The query heads that share a KV head."""
        return self.case["heads"] // self.case["kv_heads"]

    @cached_property
    def head_dim(self) -> int:
        """The size that a head is padded to."""
        return next(size for size in HEAD_DIMS if size >= self.case["head_size"])

    @cached_property
    def form(self) -> Form:
        return Form(self.problem, self.head_dim)

    @property
    def is_dependent(self) -> bool:
        """Whether the GPU has programmatic dependent launch."""
        return self.hardware.target in targets_from("sm_90a")

    def slots(self, tile_tokens: int, tokens: str = "queries") -> int:
        """The tiles of one head, of which a packed batch leaves a few empty: see TileOrder."""
        count = self.case[tokens]
        if self.is_packed:
            return count // tile_tokens + self.case["batch"]
        return ceil_div(count, tile_tokens)

    def tiles(self, tile_queries: int) -> int:
        return self.batches * self.case["heads"] * self.slots(tile_queries)

    def strides(self, name: str) -> tuple[int, ...]:
        """Of the batch, token and head. An axis of one element gets a stride that TMA accepts."""
        tensor = self.tensors[name]
        extents = with_batch_axis(tensor.shape)[:-1]
        strides = tensor.element_strides[:-1]
        if self.is_packed:
            strides = (0, *strides)
        return tuple(
            stride if extent > 1 else self.head_dim
            for extent, stride in zip(extents, strides, strict=True)
        )

    def pointer(self, name: str) -> Pointer | None:
        """Null if the problem has no such array, or if it is empty and so may have no address."""
        if name in self.tensors and self.tensors[name].size:
            return Pointer(name)
        return None

    def tensor_map(self, name: str, box_tokens: int) -> TensorMap:
        """As (batch, heads, seqlen, head_dim), with boxes of 64 elements of one head."""
        batches, tokens, heads, head_size = with_batch_axis(self.tensors[name].shape)
        batch_stride, token_stride, head_stride = self.strides(name)
        return TensorMap(
            name,
            self.problem.dtype,
            shape=(batches, heads, tokens, head_size),
            box=(1, 1, box_tokens, 64),
            strides=(batch_stride, head_stride, token_stride, 1),
        )

    def heads(self, name: str) -> Struct:
        """An array as a Heads of attention.cuh."""
        batch_stride, token_stride, head_stride = self.strides(name)
        return Struct(
            first=self.pointer(name),
            batch_stride=batch_stride,
            token_stride=token_stride,
            head_stride=head_stride,
        )

    def attention(self, out: str = OUTPUT) -> Struct:
        """The Attention of attention.cuh."""
        return Struct(
            q=self.heads("q"),
            k=self.heads("k"),
            v=self.heads("v"),
            out=self.heads(out),
            lse=self.pointer("lse"),
            batches=self.batches,
            queries=self.case["queries"],
            keys=self.case["keys"],
            heads=self.case["heads"],
            group=self.group,
            head_size=self.case["head_size"],
            corner=CORNERS.index(self.problem.corner),
            window=Scalar("s32", "window") if self.problem.windowed else 0,
            scale=Scalar("f32", "scale"),
        )

    def sequences(self) -> Struct:
        """The Sequences of sequences.cuh."""
        return Struct(
            q_starts=self.pointer("q_starts"),
            k_starts=self.pointer("k_starts"),
            count=self.case["batch"],
        )


def check_starts(work: Work) -> Launch:
    """The launch that goes before those of a packed batch."""
    params = work.sequences() | Struct(queries=work.case["queries"], keys=work.case["keys"])
    return Launch(
        CHECK_STARTS,
        grid=(ceil_div(work.case["batch"] + 1, CHECK_THREADS),),
        block=(CHECK_THREADS,),
        arguments=(params,),
        dependent=work.is_dependent,
    )
