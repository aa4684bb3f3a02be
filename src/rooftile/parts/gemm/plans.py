"""Turns a strategy into launches: copies for what is misaligned, the GEMM, its tail, and slices' sums."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rooftile.parts.gemm import launches
from rooftile.parts.gemm.choices import READ_A_IN_PLACE, READ_IN_PLACE, Choice
from rooftile.parts.gemm.epilogues import Epilogue
from rooftile.parts.gemm.functions import Form
from rooftile.parts.gemm.hopper import GATE_GROUP, LINE_BYTES
from rooftile.parts.gemm.views import ALIGNMENT, View, Work, round_up
from rooftile.spec import WORKSPACE, Hardware, Launch, Plan, Pointer

# A copy's rows from this long are padded to whole lines, so that no row of a tile straddles two.
LEAST_LINED_ROW_BYTES = 512


class Strategy(NamedTuple):
    """With a `tail`, `main` makes only the first `cut` rows (`axis` 1) or columns (2), in whole waves."""

    main: Choice
    tail: Choice | None = None
    axis: int = 1
    cut: int = 0


def needs_copy(work: Work, view: View) -> bool:
    """Whether the tensor-core kernels cannot read this operand where it lies."""
    if work.pieces and view is work.b:
        return not work.seam_step
    if work.values and view is work.b:
        return not all(half.is_aligned and half.major == "K" for half in (view, work.values))
    if work.interleaved and view is work.b:
        return not view.is_aligned or view.major != "K" or view.shape[1] % GATE_GROUP > 0
    return not view.is_aligned or view.major != packed_major(work, view)


def has_skewed_rows(a: View) -> bool:
    """Whether skewed.cu can read this A in place, and the other kernels cannot."""
    starts_aligned = (a.skew + a.pointer.offset_bytes) % ALIGNMENT == 0
    return 1 in a.strides[1:] and starts_aligned and not a.is_aligned


def packed_major(work: Work, view: View) -> str:
    return work.majors[view is work.b] if work.majors else view.major


def fits_tma(out: View) -> bool:
    """A ragged last vector is left to ordinary stores, which certainly spare the padding."""
    return out.major == "K" and out.is_aligned and out.shape[2] * out.size % ALIGNMENT == 0


@dataclass
class Workspace:
    """Hands out a plan's temporary matrices. `used` counts its bytes so far."""

    used: int = 0

    def temporary(self, like: View, major: str = "K", copies: int = 1) -> View:
        """A batch with aligned rows, and room after it for `copies` in all."""
        batches, lines, depth = like.shape
        if major == "K":
            rows = round_up(lines, GATE_GROUP) if batches > 1 else lines
            width = depth
        else:
            rows = depth
            width = lines
        step = LINE_BYTES if width * like.size >= LEAST_LINED_ROW_BYTES else ALIGNMENT
        pitch = round_up(width, step // like.size)
        start = round_up(self.used, LINE_BYTES)
        self.used = start + copies * batches * rows * pitch * like.size
        batch_stride = rows * pitch if batches > 1 else 0
        strides = (batch_stride, pitch, 1) if major == "K" else (batch_stride, 1, pitch)
        return View(Pointer(WORKSPACE, start), like.dtype, like.shape, strides)


@dataclass
class _Builder:
    hardware: Hardware
    workspace: Workspace
    steps: list[Launch] = field(default_factory=list)

    def readable(self, work: Work, view: View) -> View:
        if not needs_copy(work, view):
            return view
        copy = self.workspace.temporary(view, packed_major(work, view))
        if work.pieces and view is work.b:
            for piece, start in zip(work.pieces, (0, *work.seams), strict=True):
                self.steps.append(launches.pack(piece, copy.part(1, start, start + piece.shape[1])))
        elif work.values and view is work.b:
            self.steps.append(launches.pack(view.part(0, 0, 1), copy.part(0, 0, 1)))
            self.steps.append(launches.pack(work.values, copy.part(0, 1, 2)))
        else:
            self.steps.append(launches.pack(view, copy, fills_padding=True))
        return copy

    def with_readable_operands(self, work: Work, choice: Choice) -> Work:
        a = work.a if choice.kernel in READ_A_IN_PLACE else self.readable(work, work.a)
        b = self.readable(work, work.b)
        if b is work.b:
            return replace(work, a=a)
        # The copy is one matrix, and the kernel ahead writes it.
        return replace(work, a=a, b=b, pieces=(), values=None, constant_b=False)

    def multiply(self, work: Work, choice: Choice, *, is_tail: bool = False) -> None:
        def launch(what: Work) -> Launch:
            if is_tail:
                return launches.split_k(what, choice, self.hardware, overlapping=True)
            return launches.LAUNCHES[choice.kernel](what, choice, self.hardware)

        if choice.slices == 1:
            self.steps.append(launch(work))
            return
        batches, m, _ = work.out.shape
        width = launches.accumulator_columns(work)
        dtype = Form.of(work).partial_sums.out_dtype
        rows = self.workspace.temporary(
            replace(work.out, dtype=dtype, shape=(1, batches * m, width)), copies=choice.slices
        )
        partials = replace(
            rows, shape=(batches, m, width), strides=(m * rows.strides[1], *rows.strides[1:])
        )
        self.steps.append(launch(replace(work, out=partials, epilogue=Epilogue(), matrix_pitch=0)))
        self.steps.append(launches.sum_slices(work, partials, choice.slices))


def _can_write(choice: Choice, out: View) -> bool:
    if choice.kernel in ("persistent", "shallow", "narrow"):
        return fits_tma(out)
    return out.strides[2] == 1 or out.shape[2] == 1


def plan_of(work: Work, strategy: Strategy, hardware: Hardware, *, dependent: bool = True) -> Plan:
    def main_part(whole: Work) -> Work:
        return whole.strip(strategy.axis, 0, strategy.cut) if strategy.tail else whole

    out = work.out
    workspace = Workspace(launches.counter_bytes(main_part(work), strategy.main, hardware))
    builder = _Builder(hardware, workspace)
    if strategy.main.kernel not in READ_IN_PLACE:
        work = builder.with_readable_operands(work, strategy.main)
    if not _can_write(strategy.main, out):
        work = replace(work, out=workspace.temporary(out))
    builder.multiply(main_part(work), strategy.main)
    if strategy.tail:
        rest = work.strip(strategy.axis, strategy.cut, out.shape[strategy.axis])
        builder.multiply(rest, strategy.tail, is_tail=True)
    if work.out is not out:
        builder.steps.append(launches.pack(work.out, out))
    dependent &= hardware.target in ("sm_90a", "sm_100", "sm_120")
    steps = tuple(replace(step, dependent=dependent) for step in builder.steps)
    return Plan(steps, workspace_bytes=workspace.used, zeroed_bytes=0)
