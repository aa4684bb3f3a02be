"""What an attention kernel is compiled for, besides its tile."""

from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from rooftile.spec import Function, ceil_div, targets_from
from rooftile.spec.variants import variant

from .decode.problems import Decode
from .forward.problems import Forward, Packed


class Dims(NamedTuple):
    """The sizes that a kernel pads the heads of Q and K to, and those of V."""

    head: int
    v: int

    @property
    def stored(self) -> "Dims":
        """In shared memory, which has whole panels of 64 elements."""
        return Dims(*(ceil_div(size, 64) * 64 for size in self))


# Smallest first. Only the wgmma kernels have those that are not in EVEN_DIMS.
DIMS = (Dims(64, 64), Dims(96, 96), Dims(128, 128), Dims(192, 128), Dims(256, 256))
EVEN_DIMS = (Dims(64, 64), Dims(128, 128), Dims(256, 256))


class MaskPath(IntEnum):
    """How a mask's values reach the scores: MASK in mask.cuh."""

    NONE = 0
    DIRECT = 1
    STAGED = 2
    UNLISTED = 3


class Form(NamedTuple):
    """The switches of attention.cuh and sequences.cuh."""

    dtype: str
    dims: Dims
    is_general: bool
    is_capped: bool
    mask: MaskPath
    is_ragged: bool

    @staticmethod
    def of(problem: Forward, dims: Dims) -> "Form":
        """With a mask that is not staged."""
        has_values = bool(problem.mask_type) or problem.sloped
        # Decoding has its own way past padding.
        has_starts = problem.padded and isinstance(problem, Decode)
        has_window = problem.windowed or problem.looks_ahead
        # Whatever else a problem has brings GENERAL too, so that variants are few.
        is_general = has_window or has_starts or has_values or problem.capped or problem.has_sinks
        is_ragged = isinstance(problem, Packed) or (problem.padded and not has_starts)
        mask = MaskPath.DIRECT if has_values else MaskPath.NONE
        return Form(problem.dtype, dims, is_general, problem.capped, mask, is_ragged)

    @property
    def even(self) -> "Form":
        """For a kernel without wgmma, which pads all heads alike and stages no mask."""
        if self.dims in EVEN_DIMS and self.mask != MaskPath.STAGED:
            return self
        dims = next(dims for dims in EVEN_DIMS if dims.head >= self.dims.head)
        return self._replace(dims=dims, mask=min(self.mask, MaskPath.DIRECT))

    @property
    def unlisted(self) -> "Form":
        """For short sequences, where listing the blocks that a mask leaves takes longer than the blocks do."""
        return self._replace(mask=MaskPath.UNLISTED) if self.mask else self

    @property
    def has_lists(self) -> bool:
        return self.mask in (MaskPath.DIRECT, MaskPath.STAGED)

    @property
    def headless(self) -> "Form":
        """For a kernel that reads no head."""
        return self._replace(dims=DIMS[0])

    def function(self, symbol: str, source: Path, opcode: str, /, **defines: int) -> Function:
        """A kernel's variant for this form. Give a tensor-core `opcode` for FP16."""
        if "MMA" in opcode and self.dtype == "bf16":
            opcode += ".BF16"
        targets = ("sm_90a",) if opcode.startswith("HGMMA") else targets_from("sm_80")
        return variant(
            symbol,
            source,
            opcode,
            targets,
            DTYPE=self.dtype.upper(),
            HEAD_DIM=self.dims.head,
            V_DIM=self.dims.v,
            GENERAL=int(self.is_general),
            CAPPED=int(self.is_capped),
            MASK=int(self.mask),
            RAGGED=int(self.is_ragged),
            **defines,
        )


def can_stage(problem: Forward, dims: Dims) -> bool:
    """Ranges may start where no box of TMA can, and heads of over 128 leave no shared memory."""
    is_plain = not (problem.padded or problem.sloped or problem.capped)
    return is_plain and problem.mask_type in ("u8", problem.dtype) and dims.head <= 128


def forms_of(problem: Forward) -> Iterator[Form]:
    """All that its cases can have."""
    for dims in DIMS:
        form = Form.of(problem, dims)
        yield form
        if can_stage(problem, dims):
            yield form._replace(mask=MaskPath.STAGED)
