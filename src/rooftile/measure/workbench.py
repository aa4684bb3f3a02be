"""The buffers of one case, shared by all its contestants, and the check of one call."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from rooftile.formats import Array, ArrayModule, any_true, storage
from rooftile.gpu.device import Device
from rooftile.measure.grading import Grade, grade, same_bits
from rooftile.spec import OUTPUT, Call, Case, Operands, Problem, Tensor

GUARD_BYTES = 64 * 1024
# All ones is NaN in every float format, so a read past an input spoils the result.
GUARD = 0xFF
# The second is finite, so that an unwritten cell cannot pass where NaN is the right answer.
POISONS = (0xFF, 0x7B)


class Guarded:
    """An array between two guard bands."""

    def __init__(self, xp: ArrayModule, tensor: Tensor) -> None:
        start = GUARD_BYTES + tensor.offset * storage(tensor.dtype).itemsize
        whole = xp.full(start + tensor.nbytes + GUARD_BYTES, GUARD, xp.uint8)
        self.bytes = whole[start : start + tensor.nbytes]
        self.array = self.bytes.view(storage(tensor.dtype)).reshape(tensor.shape)
        self._bands = {"before": whole[:start], "past": whole[start + tensor.nbytes :]}

    def breach(self) -> str | None:
        """Which band was written, if any. Mends it for the next contestant."""
        breached = [side for side, band in self._bands.items() if any_true(band != GUARD)]
        for side in breached:
            self._bands[side].fill(GUARD)
        return " and ".join(breached) or None


class Workbench:
    def __init__(self, device: Device, problem: Problem, case: Case) -> None:
        self.device, self.problem, self.case = device, problem, case
        self.tensors = problem.tensors(case)
        self.buffers = {name: Guarded(device.xp, tensor) for name, tensor in self.tensors.items()}
        self._inputs: dict[str, Any] = {}
        self._answer: Any = None
        self._passed: tuple[Array, Grade] | None = None
        self._loads = 0

    def load(self, dataset: str, seed: int) -> None:
        """Makes inputs and their answer, once for all contestants."""
        xp = self.device.xp
        self._inputs, self._answer, self._passed = {}, None, None
        self._inputs = dict(
            self.problem.inputs(xp, xp.random.default_rng(seed), self.case, dataset)
        )
        self._answer = self.problem.answer(xp, self._inputs, self.case, dataset)
        self._loads += 1
        for name in self.buffers.keys() - {OUTPUT}:
            self.buffers[name].array[...] = self._inputs[name]

    @property
    def operands(self) -> Operands:
        # A problem may keep more among its inputs, such as the answer that they were made from.
        scalars = {name: v for name, v in self._inputs.items() if isinstance(v, int | float)}
        return {**scalars, **{name: buffer.array for name, buffer in self.buffers.items()}}

    def rotation(self) -> list[Operands]:
        """Enough copies of the operands that none is left in L2 when its turn comes again."""
        size = max(1, sum(tensor.nbytes for tensor in self.tensors.values()))
        extra = max(1, 2 * self.device.description.hardware.l2_bytes // size)
        copies = [{name: b.array.copy() for name, b in self.buffers.items()} for _ in range(extra)]
        return [self.operands, *({**self.operands, **copy} for copy in copies)]

    def run(self, call: Call, *, stalled: bool = False) -> None:
        """Runs `call` to its end, on a poisoned output.

        With `stalled` the poison is queued behind a stall, so a kernel that does not wait for the
        stream runs first, and its result is poisoned.
        """
        with self.device.held() if stalled else nullcontext():
            self.buffers[OUTPUT].bytes.fill(POISONS[self._loads % 2])
            call()
            if stalled:
                self.device.sleep(200e-6)
        self.device.synchronize()

    def examine(self, also: Iterable[Guarded] = ()) -> Grade:
        """Grades what `run` left. `also` are workspaces whose guards must hold."""
        faults = []
        for name, buffer in (*self.buffers.items(), *(("its workspace", b) for b in also)):
            if side := buffer.breach():
                faults.append(f"wrote {side} the bounds of {name}")
        for name in sorted(self.buffers.keys() - {OUTPUT}):
            if not same_bits(self.buffers[name].array, self._inputs[name]):
                faults.append(f"altered its input {name}")
                self.buffers[name].array[...] = self._inputs[name]
        if faults:
            return Grade("; ".join(faults))
        output = self.buffers[OUTPUT].array
        # Variants of one kernel often agree bit for bit, which is far quicker to see.
        if self._passed and same_bits(output, self._passed[0]):
            return self._passed[1]
        result = grade(self.device.xp, output, self.tensors[OUTPUT], self._answer)
        if not result.fault and self._answer.bound is not None:
            self._passed = output.copy(), result
        return result
