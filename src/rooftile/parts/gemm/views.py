"""A GEMM's matrices as its kernels see them: batches x lines x depth, with any strides."""

import math
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Literal

from rooftile.formats import storage
from rooftile.parts.gemm.epilogues import Epilogue
from rooftile.parts.gemm.hopper import GATE_GROUP
from rooftile.parts.gemm.problem import Gemm
from rooftile.spec import OUTPUT, Case, Pointer, Tensor, TensorMap, ceil_div

Triple = tuple[int, int, int]
# What TMA and cp.async need of a line's start, in bytes.
ALIGNMENT = 16
# Matrices that are joined in place must meet at multiples of this, or too few tiles would suit them.
LEAST_SEAM_STEP = 64


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def moved(pointer: Pointer, offset_bytes: int) -> Pointer:
    return Pointer(pointer.operand, pointer.offset_bytes + offset_bytes)


# Views are never changed. They are not frozen, since that would triple the time to make one.
@dataclass(slots=True)
class View:
    """An operand's lines are its M or N, and its depth is K. The output's are its rows and columns.

    A matrix that a batch shares has one batch. `skew` is the bytes by which its array is misaligned.
    """

    pointer: Pointer
    dtype: str
    shape: Triple
    strides: Triple
    skew: int = 0
    # Of an element, in bytes.
    size: int = field(init=False)
    # K, unless only the lines' axis is contiguous. The stored shape has the contiguous axis last.
    major: Literal["K", "MN"] = field(init=False)
    stored_shape: Triple = field(init=False)
    # From one stored row to the next. A single row may have any.
    pitch: int = field(init=False)
    # Whether its stored rows are contiguous, apart from each other, and aligned.
    is_aligned: bool = field(init=False)

    @classmethod
    def of(cls, name: str, tensor: Tensor, *, transposed: bool = False) -> "View":
        shape = (1, *tensor.shape)[-3:]
        strides = (0, *tensor.element_strides)[-3:]
        batches = shape[0] if strides[0] else min(1, shape[0])
        line = 2 if transposed else 1
        deep = 1 if transposed else 2
        return cls(
            Pointer(name),
            tensor.dtype,
            (batches, shape[line], shape[deep]),
            (strides[0] if batches > 1 else 0, strides[line], strides[deep]),
            tensor.offset * storage(tensor.dtype).itemsize,
        )

    def __post_init__(self) -> None:
        batches, lines, depth = self.shape
        batch, line, deep = self.strides
        self.size = storage(self.dtype).itemsize
        if line == 1 and deep != 1:
            self.major = "MN"
            self.stored_shape = batches, depth, lines
            row_stride = deep
            column_stride = line
        else:
            self.major = "K"
            self.stored_shape = self.shape
            row_stride = line
            column_stride = deep
        _, rows, width = self.stored_shape
        self.pitch = row_stride if rows > 1 else round_up(width, 128)
        first_byte = self.skew + self.pointer.offset_bytes
        starts = first_byte | self.pitch * self.size | batch * self.size
        self.is_aligned = column_stride == 1 and self.pitch >= width and not starts % ALIGNMENT

    @property
    def stored(self) -> "View":
        """The same, with its contiguous axis last."""
        if self.major == "K":
            return self
        batch, line, deep = self.strides
        return replace(self, shape=self.stored_shape, strides=(batch, deep, line))

    @property
    def has_even_lines(self) -> bool:
        """Whether one stride leads through the lines of all its batches."""
        return self.shape[1] == 1 or self.strides[0] == self.shape[1] * self.strides[1]

    @property
    def stacked(self) -> "View":
        """Those lines as one matrix."""
        batches, lines, depth = self.shape
        batch, line, deep = self.strides
        strides = 0, batch if lines == 1 else line, deep
        return replace(self, shape=(1, batches * lines, depth), strides=strides)

    def part(self, axis: int, start: int, stop: int) -> "View":
        shape = [stop - start if at == axis else extent for at, extent in enumerate(self.shape)]
        pointer = moved(self.pointer, start * self.strides[axis] * self.size)
        return replace(self, pointer=pointer, shape=(shape[0], shape[1], shape[2]))

    def tensor_map(self, box: tuple[int, int], kind: str, l2_fetch_bytes: int = 128) -> TensorMap:
        """`box` is of the stored matrix. `kind` is an operand's type in rooftile/loader.cuh."""
        _, rows, width = self.stored_shape
        pitch = self.pitch
        group = GATE_GROUP
        shape: tuple[int, ...]
        extents: tuple[int, ...]
        strides: tuple[int, ...]
        if kind == "Matrix":
            shape = (rows, width)
            extents = box
            strides = (pitch, 1)
        elif kind == "MatrixBatch":
            shape = self.stored_shape
            extents = (1, *box)
            strides = self.strides[0] or pitch, pitch, 1
        else:
            shape = ceil_div(rows, group), 2, group, width
            extents = box[0] // (2 * group), 2, group, box[1]
            strides = group * pitch, self.strides[0], pitch, 1
        place = self.pointer
        return TensorMap(
            place.operand,
            self.dtype,
            shape,
            extents,
            offset_bytes=place.offset_bytes,
            strides=strides,
            l2_fetch_bytes=l2_fetch_bytes,
        )


@dataclass(slots=True)
class Work:
    """A GEMM, or a strip of one. If it is `interleaved`, b's two batches are the gates and the values.

    `matrix_pitch` is that of the matrix which the epilogue adds. `corner` is the strip's first row and column.
    """

    a: View
    b: View
    out: View
    epilogue: Epilogue
    interleaved: bool
    fp32_accumulate: bool
    matrix_pitch: int = 0
    corner: tuple[int, int] = (0, 0)
    constant_b: bool = False
    # If B is several matrices, those. `b` is then the first, with the lines of them all.
    pieces: tuple[View, ...] = ()
    # If the values are a matrix apart from the gates, that one. `b` then leads only to the gates.
    values: View | None = None
    # The majors that the kernels read A and B in, or None if they take any.
    majors: tuple[str, str] | None = None
    # If one of B's matrices is empty, or the added matrix is not in whole vectors. Few variants serve that.
    is_rare: bool = False

    @classmethod
    def of(cls, problem: Gemm, case: Case) -> "Work":
        tensors = problem.tensors(case)
        epilogue = problem.epilogue
        a = View.of("a", tensors["a"], transposed=not problem.is_k_major("a"))
        given = [
            View.of(name, tensors[name], transposed=not problem.is_k_major("b"))
            for name in problem.b_names
        ]
        pieces = tuple(view for view in given if view.shape[1])
        b = pieces[0] if pieces else given[0]
        out = View.of(OUTPUT, tensors[OUTPUT])
        batches, _, k = a.shape
        n = case["n"]
        values = None
        if epilogue.gated and len(given) == 2:
            b = replace(b, shape=(2, n, k))
            values = given[1]
            pieces = ()
        elif len(pieces) > 1:
            b = replace(b, shape=(1, n, k))
        elif epilogue.gated:
            b = replace(b, shape=(2, n, k), strides=(n * b.strides[1], *b.strides[1:]))
        elif b.shape[0] == 1 < batches and a.has_even_lines and out.has_even_lines:
            # With one B, such a batch is one tall matrix.
            a = a.stacked
            out = out.stacked
        pitch = case.get(f"{epilogue.matrix}_stride0", n) if epilogue.matrix else 0
        lacks_a_piece = not epilogue.gated and 1 < len(given) != len(pieces)
        is_ragged = epilogue.matrix is not None and (pitch | n) % 8 > 0
        return cls(
            a,
            b,
            out,
            epilogue,
            epilogue.gated,
            problem.fp32_accumulate,
            pitch,
            constant_b=problem.constant_b,
            pieces=pieces if len(pieces) > 1 else (),
            values=values,
            majors=None if problem.any_layout else problem.majors,
            is_rare=lacks_a_piece or is_ragged,
        )

    @property
    def k(self) -> int:
        return self.a.shape[2]

    @property
    def seams(self) -> tuple[int, ...]:
        """The lines of B at which its later pieces start."""
        return tuple(accumulate(piece.shape[1] for piece in self.pieces[:-1]))

    @property
    def seam_step(self) -> int:
        """What a tile's boxes of B must divide to read the pieces in place, or 0 if that cannot be."""
        step = math.gcd(*self.seams)
        are_readable = all(piece.is_aligned and piece.major == "K" for piece in self.pieces)
        return step if are_readable and step % LEAST_SEAM_STEP == 0 else 0

    @property
    def exchanged(self) -> "Work":
        """B times A, which gives the output's transpose, with A as an N-major operand. There must be no epilogue."""
        batches, m, n = self.out.shape
        batch, row, column = self.out.strides
        out = replace(self.out, shape=(batches, n, m), strides=(batch, column, row))
        return replace(self, a=self.b, b=self.a, out=out, majors=(self.b.major, "MN"))

    def strip(self, axis: int, start: int, stop: int) -> "Work":
        """Of the output's rows (axis 1) or columns (axis 2)."""
        row = start if axis == 1 else 0
        column = start if axis == 2 else 0
        values = self.values
        if values and axis == 2:
            values = values.part(1, start, stop)
        return replace(
            self,
            a=self.a.part(1, start, stop) if axis == 1 else self.a,
            b=self.b.part(1, start, stop) if axis == 2 else self.b,
            values=values,
            out=self.out.part(axis, start, stop),
            corner=(self.corner[0] + row, self.corner[1] + column),
        )
