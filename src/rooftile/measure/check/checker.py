"""The buffers of one case, shared by all its contestants, and the check of one call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rooftile import datasets
from rooftile.errors import RooftileError
from rooftile.formats import FLOATS, Array
from rooftile.gpu.device import Device
from rooftile.measure.check.grading import Grade, grade
from rooftile.measure.check.guard_bands import GUARD, GuardedArray, breaches, image_of
from rooftile.runtime.binding import WrongReturn, returned_arrays
from rooftile.spec import (
    Answer,
    Call,
    Case,
    Operands,
    Problem,
    Returned,
    Tensor,
    inputs_of,
    outputs_of,
)

# Each buffer can be at this many addresses, so that a kernel cannot know its inputs by their pointers.
PLACES = 2
# NaN shows an output that is read before it is written. The finite poison shows an unwritten cell
# where NaN is the right answer.
NAN_POISON = GUARD
FINITE_POISON = 0x7B
# So few that a kernel which remembers its inputs by a sample misses them, and large enough to show.
NUDGED_ELEMENTS = 3
NUDGED_VALUE = 8.0


@dataclass(eq=False)
class Draw:
    """One set of inputs, with its answers and what is known of the calls that had it."""

    dataset: str
    inputs: Mapping[str, Array]
    images: Mapping[str, Array]
    answers: Mapping[str, Answer]
    # The checksums of the untouched inputs, and of each set of outputs that has passed.
    untouched: list[int] | None = None
    passed: dict[tuple[int, ...], Grade] = field(default_factory=dict)

    @property
    def scalars(self) -> dict[str, float]:
        # A problem may keep more among its inputs, such as the answer that they were made from.
        return {name: v for name, v in self.inputs.items() if isinstance(v, int | float)}


class GuardedWorkspace:
    """A plan's scratch memory. What need not be zeros starts as NaN."""

    def __init__(self, device: Device, size_bytes: int, zeroed_bytes: int) -> None:
        self.buffer = GuardedArray(device, Tensor("u8", (size_bytes,)))
        self.buffer.poison(NAN_POISON)
        device.fill(self.buffer.bytes[:zeroed_bytes], 0)
        self.untouched = device.checksums(self.buffer.bands)


class CaseChecker:
    """Stages a call's inputs in guarded buffers, and grades what the call leaves there."""

    def __init__(self, device: Device, problem: Problem, case: Case) -> None:
        self.device = device
        self.problem = problem
        self.case = case
        self.tensors = problem.tensors(case)
        self.buffers = {name: GuardedArray(device, t, PLACES) for name, t in self.tensors.items()}
        self._inputs = inputs_of(self.tensors)
        self._outputs = outputs_of(self.tensors)
        self._read_only = [name for name in self._inputs if name not in self._outputs]
        self.staged: Draw | None = None
        self._place = 0
        # Whether the read-only inputs are known to be as they were staged.
        self._intact = False
        # What was wrong with the value that the last call returned.
        self._misreturn: str | None = None

    def draw(self, dataset: str, seed: int) -> Draw:
        """Makes inputs and their answers, once for all contestants. The buffers are not touched."""
        xp = self.device.xp
        made = self.problem.inputs(xp, xp.random.default_rng(seed), self.case, dataset)
        return self._answered(dataset, dict(made))

    def nudged(self, draw: Draw, seed: int) -> Draw:
        """The same inputs but for a few elements. It takes over `draw`'s arrays."""
        rng = np.random.default_rng(seed)
        inputs = dict(draw.inputs)
        for name in self._inputs:
            dtype = self.tensors[name].dtype
            if dtype not in FLOATS or name in self.problem.structured_inputs:
                continue
            array = datasets.block_of(inputs[name])
            if array.size and array.flags.c_contiguous:
                places = np.unique(rng.integers(array.size, size=NUDGED_ELEMENTS))
                values = np.full(NUDGED_ELEMENTS, NUDGED_VALUE)
                datasets.put(self.device.xp, array, places, values, dtype)
        return self._answered(draw.dataset, inputs)

    def _answered(self, dataset: str, inputs: dict[str, Array]) -> Draw:
        xp = self.device.xp
        name = self.problem.name
        if lacking := [array for array in self._inputs if array not in inputs]:
            raise RooftileError(
                f"the problem {name} makes no input {lacking[0]!r}; "
                'if that is an output, give its Tensor access="write"'
            )
        made = self.problem.answer(xp, inputs, self.case, dataset)
        # A lone Answer is the first output's.
        answers = (
            dict(made) if isinstance(made, Mapping) else dict.fromkeys(self._outputs[:1], made)
        )
        if answers.keys() != set(self._outputs) or not answers:
            raise RooftileError(
                f"the problem {name} must give an Answer for each of its outputs, by name: "
                f"{', '.join(self._outputs) or 'it has none'}"
            )
        images = {each: image_of(xp, self.tensors[each], inputs[each]) for each in self._inputs}
        return Draw(dataset, inputs, images, answers)

    def stage(self, draw: Draw, place: int = 0, poison: int = NAN_POISON) -> None:
        """Queues what a call needs: its inputs at this place, and poison in its outputs."""
        in_place = self._intact and self.staged is draw and place == self._place
        for name, buffer in self.buffers.items():
            buffer.move(place)
            if name not in self._inputs:
                buffer.poison(poison)
            elif not in_place or name in self._outputs:
                buffer.write(draw.images[name])
        self.staged = draw
        self._place = place
        self._intact = False
        self._misreturn = None

    def settle(self, place: int, draw: Draw, *, anew: bool = False) -> None:
        """Leaves valid inputs at this place: those staged last, or else, or `anew`, this draw."""
        wanted = draw if anew else self.staged or draw
        if wanted is not self.staged or place != self._place:
            self.stage(wanted, place)

    def scramble(self) -> None:
        """Spoils the float inputs, and waits. Others stay, since a spoilt index could crash a kernel."""
        for name in self._inputs:
            if self.tensors[name].dtype in FLOATS:
                self.buffers[name].poison(NAN_POISON)
        self._intact = False
        self.device.synchronize()

    def load(self, dataset: str, seed: int) -> None:
        """Draws inputs and stages them."""
        self.stage(self.draw(dataset, seed))

    def operands_for(self, draw: Draw | None) -> Operands:
        """The arrays where they are now, with that draw's scalars."""
        arrays = {name: buffer.array for name, buffer in self.buffers.items()}
        return {**(draw.scalars if draw else {}), **arrays}

    @property
    def operands(self) -> Operands:
        return self.operands_for(self.staged)

    def run(self, call: Call) -> None:
        """Runs `call` to its end, on what was staged."""
        self.collect(call())
        self.device.synchronize()

    def collect(self, result: object) -> None:
        """Moves what a call returned into the outputs. It is not part of the call's time."""
        if not isinstance(result, Returned):
            return
        self.device.synchronize()
        try:
            arrays = returned_arrays(self.device, result, self.tensors)
        except WrongReturn as fault:
            self._misreturn = str(fault)
            return
        for name, array in arrays.items():
            self.buffers[name].array[...] = array
        # Or its allocator could hand the right answer to the next call, as an empty array.
        for name, array in arrays.items():
            if not self.device.xp.may_share_memory(array, self.buffers[name].bytes):
                words = array.view(f"u{array.itemsize}")
                words[...] = words.dtype.type(np.iinfo(words.dtype).max)

    def checksums(self, workspaces: Sequence[GuardedWorkspace] = ()) -> list[int]:
        """Of the inputs, the outputs and the workspaces' bands. It waits for the current stream, once."""
        windows = [self.buffers[name].window for name in (*self._read_only, *self._outputs)]
        bands = [band for workspace in workspaces for band in workspace.buffer.bands]
        return self.device.checksums([*windows, *bands])

    def examine(
        self, workspaces: Sequence[GuardedWorkspace] = (), checksums: list[int] | None = None
    ) -> Grade:
        """Grades what the last call left. Outputs that have passed before are known by their checksum."""
        draw = self.staged
        assert draw
        checksums = checksums or self.checksums(workspaces)
        first_output = len(self._read_only)
        first_band = first_output + len(self._outputs)
        input_checksums = checksums[:first_output]
        output_checksums = tuple(checksums[first_output:first_band])
        band_checksums = checksums[first_band:]

        faults = []
        if self._misreturn:
            faults.append(self._misreturn)
        if band_checksums != [each for workspace in workspaces for each in workspace.untouched]:
            found = breaches(self.device, [each.buffer for each in workspaces])
            faults += [f"wrote {where} of its workspace" for where in found]
        are_inputs_suspect = input_checksums != draw.untouched
        is_new = output_checksums not in draw.passed
        names: list[str] = []
        if are_inputs_suspect:
            names += self._read_only
        if is_new:
            names += self._outputs
        found = breaches(self.device, [self.buffers[name] for name in names])
        breached = {name: where for name, where in zip(names, found, strict=True) if where}
        faults += [f"wrote {where} of {name}" for name, where in breached.items()]
        if are_inputs_suspect:
            altered = self._restore_inputs(draw, input_checksums)
            faults += [f"altered its input {name}" for name in altered if name not in breached]
        self._intact = True
        if faults:
            return Grade("; ".join(faults))

        if is_new:
            result = self._grade_outputs(draw)
            if result.fault:
                return result
            draw.passed[output_checksums] = result
        return draw.passed[output_checksums]

    def _restore_inputs(self, draw: Draw, checksums: list[int]) -> list[str]:
        """Writes them afresh, which shows what their checksums should be. Gives those that had others."""
        buffers = [self.buffers[name] for name in self._read_only]
        for name, buffer in zip(self._read_only, buffers, strict=True):
            buffer.write(draw.images[name])
        draw.untouched = self.device.checksums([buffer.window for buffer in buffers])
        found = zip(self._read_only, checksums, draw.untouched, strict=True)
        return [name for name, seen, untouched in found if seen != untouched]

    def _grade_outputs(self, draw: Draw) -> Grade:
        grades = []
        for name in self._outputs:
            array = self.buffers[name].array
            tensor = self.tensors[name]
            result = grade(self.device.xp, array, tensor, draw.answers[name], self.device.tally)
            if result.fault:
                where = f"in {name}, " if len(self._outputs) > 1 else ""
                return replace(result, fault=f"{where}{result.fault}")
            grades.append(result)
        worst = max(grades, key=lambda each: each.error or 0)
        shares = [each.worst_error for each in grades if each.worst_error is not None]
        return replace(worst, worst_error=max(shares, default=None))
