"""The launches of the chunked forward and backward passes, and their workspace."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rooftile.spec import (
    OUTPUT,
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Scalar,
    Struct,
    TensorMap,
    Unsupported,
    ceil_div,
)
from rooftile.spec.launch import WORKSPACE
from rooftile.spec.variants import variant

from .operands import CHUNK, HEAD_SIZES, TARGETS, chunk_map, heads, objection, states
from .problems import Backward, Forward
from .schedule import PANEL, Sweep, schedule

HERE = Path(__file__).parent
WARPGROUP = 128
PANEL_BYTES = 2 * PANEL * PANEL
# The floats of chunks.cuh's Factors.
FACTORS = 4 * CHUNK
# Each source checks that its layout fits. A sweep makes stages of all that it gets.
SHARED_BYTES = {"prepare": 220 << 10, "sweep": 227 << 10, "gradients": 180 << 10}
PREPARE_WARPGROUPS = 4
JOIN_COLUMNS = 8
# Where prepare.cu runs beside a sweep, the percentage of the sweep's idle SMs that it takes. Above 100 some of
# the sweep waits for it, and at 0 no launches overlap.
FORWARD_OVERLAP = 80
BACKWARD_OVERLAP = 100
MOST_INDEX = 2**31 - 1
# Keeps a token's index, and a number of chunks times one of pieces, within 32 bits.
MOST_LENGTH = 2**30
CHECK_STARTS = variant("delta_check_starts", HERE / "check_starts.cu", targets=TARGETS)


def _with_wgmma(name: str, dtype: str, head_size: int, **defines: int | str) -> Function:
    return variant(
        f"delta_{name}",
        HERE / f"{name}.cu",
        "HGMMA.64x64x16.F32.BF16" if dtype == "bf16" else "HGMMA.64x64x16.F32",
        TARGETS,
        DTYPE=dtype.upper(),
        HEAD_DIM=head_size,
        SHARED_BYTES=SHARED_BYTES[name],
        **defines,
    )


def _sweep(dtype: str, head_size: int, direction: str, kind: str) -> Function:
    return _with_wgmma("sweep", dtype, head_size, SWEEP_DIRECTION=direction, SWEEP_PASS=kind)


def _redo_gradients(dtype: str, head_size: int) -> Function:
    source = HERE / "redo_gradients.cu"
    return variant(
        "delta_redo_gradients", source, "FFMA", TARGETS, DTYPE=dtype.upper(), HEAD_DIM=head_size
    )


def _join(head_size: int) -> Function:
    source = HERE / "join.cu"
    return variant("delta_join", source, "FFMA", TARGETS, HEAD_DIM=head_size, COLUMNS=JOIN_COLUMNS)


def _sweeps(problem: Forward) -> dict[str, str]:
    """The Pass that follows the summaries, for each Direction."""
    if isinstance(problem, Backward):
        return {"FORWARD": "SAVE", "REVERSE": "SAVE"}
    return {"FORWARD": "OUTPUTS"}


def variants(problem: Forward, _target: str) -> Iterator[Function]:
    if problem.packed:
        yield CHECK_STARTS
    for size in HEAD_SIZES:
        yield _with_wgmma("prepare", problem.dtype, size)
        yield _join(size)
        for direction, kind in _sweeps(problem).items():
            yield _sweep(problem.dtype, size, direction, "SUMMARY")
            yield _sweep(problem.dtype, size, direction, kind)
        if isinstance(problem, Backward):
            yield _with_wgmma("gradients", problem.dtype, size)
            yield _redo_gradients(problem.dtype, size)


class _Call:
    """The workspace has the records' progress, their panels and their factors, and then the pieces' summaries."""

    def __init__(
        self,
        problem: Forward,
        case: Case,
        hardware: Hardware,
        pieces: int,
        consumers: int,
        overlap: int,
    ) -> None:
        self.problem = problem
        self.case = case
        self.tensors = problem.tensors(case)
        self.head_size = case["head_size"]
        self.group = case["value_heads"] // case["key_heads"]
        self.directions = len(_sweeps(problem))

        sequences = case["sequences"]
        if problem.packed:
            self.slots = case["length"] // CHUNK + sequences
            chunks = ceil_div(case["length"], CHUNK * sequences)
        else:
            chunks = ceil_div(case["length"], CHUNK)
            self.slots = chunks * sequences
        self.overlap = overlap
        # Chunks are prepared in the order of their slots, so a second sequence would wait for the first's.
        may_overlap = bool(overlap and sequences == 1)
        self.sweep = Sweep(
            sequences * case["value_heads"], chunks, self.head_size, hardware.sm_count, may_overlap
        )
        self.schedule = schedule(*self.sweep, pieces, consumers)

        # As chunks.cuh's Records lays them out.
        head_panels = self.head_size // PANEL
        saved_panels = 1 + 2 * (head_panels + head_panels * head_panels)
        self.panels_each = 2 + saved_panels if isinstance(problem, Backward) else 2
        self.record_count = self.slots * case["value_heads"]
        progress_bytes = 4 * self.record_count if self.schedule.overlaps else 0
        self.panels_offset = ceil_div(progress_bytes, PANEL_BYTES) * PANEL_BYTES
        self.factors_offset = (
            self.panels_offset + self.record_count * self.panels_each * PANEL_BYTES
        )
        self.summaries_offset = (
            self.factors_offset + self.record_count * self.directions * 4 * FACTORS
        )
        summary_bytes = 2 * 4 * self.head_size * self.head_size
        summaries = self.sweep.states * (self.schedule.pieces - 1)
        self.workspace_bytes = self.summaries_offset + summaries * summary_bytes

    def _sequences(self) -> Struct:
        starts = Pointer("starts") if self.problem.packed else None
        return Struct(starts=starts, count=self.case["sequences"], length=self.case["length"])

    def _records(self) -> Struct:
        rows = self.record_count * self.panels_each * PANEL
        return Struct(
            panel_map=TensorMap(
                WORKSPACE,
                self.problem.dtype,
                (rows, PANEL),
                (PANEL, PANEL),
                offset_bytes=self.panels_offset,
            ),
            factor_map=TensorMap(
                WORKSPACE,
                "f32",
                shape=(self.record_count * self.directions, FACTORS),
                box=(1, FACTORS),
                swizzle_bytes=0,
                offset_bytes=self.factors_offset,
            ),
            panels=Pointer(WORKSPACE, self.panels_offset),
            factors=Pointer(WORKSPACE, self.factors_offset),
            progress=Pointer(WORKSPACE) if self.schedule.overlaps else None,
            panels_each=self.panels_each,
            directions=self.directions,
            heads=self.case["value_heads"],
        )

    def _shared_params(self) -> Struct:
        return Struct(
            q=chunk_map("q", self.tensors),
            k=chunk_map("k", self.tensors),
            records=self._records(),
            sequences=self._sequences(),
            group=self.group,
        )

    def _scaling(self) -> Struct:
        return Struct(
            beta=heads("beta", self.tensors),
            normalises=int(self.problem.normalised),
            scale=Scalar("f32", "scale"),
        )

    def _inputs(self) -> Struct:
        """The Inputs of recurrence.cuh."""
        arrays = {name: heads(name, self.tensors) for name in ("q", "k", "v", "g")}
        return Struct(**arrays) | self._scaling()

    def _over_chunks(self, name: str, blocks: int, warpgroups: int, own: Struct) -> Launch:
        return Launch(
            _with_wgmma(name, self.problem.dtype, self.head_size),
            grid=(blocks,),
            block=(warpgroups * WARPGROUP,),
            arguments=(self._shared_params() | self._scaling() | own,),
            shared_bytes=SHARED_BYTES[name],
        )

    def _sweep_launches(self, direction: str, kind: str) -> Iterator[Launch]:
        pieces, consumers, summary_consumers, _ = self.schedule
        is_forward = direction == "FORWARD"
        summaries = Pointer(WORKSPACE, self.summaries_offset)
        params = self._shared_params() | Struct(
            values=chunk_map("v" if is_forward else "grad", self.tensors),
            out=heads(OUTPUT, self.tensors),
            first_state=states("initial_state" if is_forward else "d_final_state", self.tensors),
            last_state=states("final_state" if is_forward else "d_initial_state", self.tensors),
            summaries=summaries if pieces > 1 else None,
            pieces=pieces,
            inputs=self._inputs(),
        )

        def sweep(kind: str, consumers: int) -> Launch:
            return Launch(
                _sweep(self.problem.dtype, self.head_size, direction, kind),
                grid=(self.sweep.blocks(pieces, consumers, summarises=kind == "SUMMARY"),),
                block=((consumers + 1) * WARPGROUP,),
                arguments=(params,),
                shared_bytes=SHARED_BYTES["sweep"],
            )

        if pieces > 1:
            yield sweep("SUMMARY", summary_consumers)
        if pieces > 2:
            blocks = self.sweep.states * (self.head_size // JOIN_COLUMNS)
            joined = Struct(summaries=summaries, count=pieces - 1)
            yield Launch(_join(self.head_size), (blocks,), (self.head_size,), (joined,))
        yield sweep(kind, consumers)

    def _gradient_launches(self) -> Iterator[Launch]:
        outputs = ("dq", "dk", "dv", "dg", "dbeta")
        gradients = Struct(**{name: heads(name, self.tensors) for name in outputs})
        key_heads = self.case["key_heads"]
        own = Struct(grad=chunk_map("grad", self.tensors), gradients=gradients)
        yield self._over_chunks("gradients", self.slots * key_heads, 2, own)

        names = ("initial_state", "d_final_state", "d_initial_state")
        params = Struct(
            inputs=self._inputs(),
            grad=heads("grad", self.tensors),
            records=self._records(),
            sequences=self._sequences(),
            gradients=gradients,
            group=self.group,
            **{name: states(name, self.tensors) for name in names},
        )
        yield Launch(
            _redo_gradients(self.problem.dtype, self.head_size),
            grid=(self.case["sequences"] * key_heads,),
            block=(self.head_size // PANEL * WARPGROUP,),
            arguments=(params,),
        )

    def _prepare_blocks(self) -> int:
        sms = self.sweep.sm_count
        if self.schedule.overlaps:
            idle_sms = self.sweep.idle_sms(self.schedule.consumers)
            sms = min(sms, ceil_div(idle_sms * self.overlap, 100))
        return min(sms, self.record_count)

    def launches(self) -> Iterator[Launch]:
        if self.problem.packed:
            yield Launch(CHECK_STARTS, (1,), (WARPGROUP,), (self._sequences(),))
        own = Struct(g=heads("g", self.tensors), record_count=self.record_count)
        yield self._over_chunks("prepare", self._prepare_blocks(), PREPARE_WARPGROUPS, own)
        for direction, kind in _sweeps(self.problem).items():
            yield from self._sweep_launches(direction, kind)
        if isinstance(self.problem, Backward):
            yield from self._gradient_launches()


def default_overlap(problem: Forward) -> int:
    return BACKWARD_OVERLAP if isinstance(problem, Backward) else FORWARD_OVERLAP


def plan(
    problem: Forward,
    case: Case,
    hardware: Hardware,
    pieces: int = 0,
    consumers: int = 0,
    overlap: int | None = None,
) -> Plan | Unsupported:
    """schedule.py chooses `pieces` and `consumers` where they are 0."""
    overlap = default_overlap(problem) if overlap is None else overlap
    if reason := objection(case, problem.tensors(case), hardware):
        return Unsupported(reason)
    call = _Call(problem, case, hardware, pieces, consumers, overlap)
    if case["length"] > MOST_LENGTH or call.record_count * call.panels_each * PANEL > MOST_INDEX:
        return Unsupported("it has too many chunks for 32-bit indices")
    first, *rest = call.launches()
    dependent = [replace(launch, dependent=True) for launch in rest]
    return Plan((first, *dependent), call.workspace_bytes, zeroed_bytes=call.panels_offset)
