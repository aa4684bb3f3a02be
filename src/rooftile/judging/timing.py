"""Times a solution beside the reference's three forms, in the interleaved rounds of docs/method.md."""

import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch

from rooftile.analysis.statistics import paired_ratio
from rooftile.gpu.device import Device
from rooftile.judging import plain
from rooftile.judging.contestant import headline
from rooftile.judging.records import UNSYNCHRONISED, Verdict
from rooftile.judging.reference import Inputs, Reference, converted, seed_for
from rooftile.judging.tensors import is_float, tensors_in
from rooftile.measure.timing.clock import (
    EFFORTS,
    FLUSH_FACTOR,
    RoundSample,
    Sample,
    Timer,
    cold_sample,
)
from rooftile.measure.timing.rounds import WAITS
from rooftile.measure.timing.validity import stream_fault, unseen_by_chance
from rooftile.precision import DTYPES, PINNED, TF32, with_flags
from rooftile.runs.store import Row
from rooftile.spec import Call

SOLUTION = "solution"
FORMS = ("eager", "graph", "compiled")
# Solutions tune, script or capture themselves in their first few calls.
_WARM_UP_CALLS = 5
# An idle GPU starts a kernel far sooner than this, and one that another process is using does not.
_PROMPT_SECONDS = 400e-6
_PROMPT_LAUNCHES = 8
_PATIENCE_SECONDS = 2.0


@dataclass(frozen=True)
class Entry:
    """`context` holds for each call, and `prepare` runs before it. Neither is timed."""

    call: Call
    context: Callable[[], AbstractContextManager[object]]
    prepare: Call = lambda: None


@dataclass
class Contest:
    """`check` gets the inputs and the result of each of the solution's timed calls."""

    device: Device
    reference: Reference
    check: Callable[[Inputs, object], None] = lambda inputs, result: None
    entries: dict[str, Entry] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._drawn = self.reference.draw(seed_for(self.reference.seed, "timing"))
        self._round: object = None
        # Every call gets these tensors, since a graph needs fixed addresses.
        self.inputs = plain.copies(self._drawn)

    def add_solution(self, entry: Entry) -> None:
        for _ in range(_WARM_UP_CALLS):
            self._run(entry)
        self.entries[SOLUTION] = entry

    def add_reference(
        self, precision: str, compiled: Callable[..., object] | None, *, graphs: bool
    ) -> None:
        """Its three forms, in the task's type or in a lower one."""
        model = self.reference.model
        context = partial(with_flags, TF32 if precision == "tf32" else PINNED)
        if precision not in (self.reference.dtype, "tf32"):
            model = _Lowered(model, DTYPES[precision], DTYPES[self.reference.dtype])
            compiled = None if compiled is None else torch.compile(model, dynamic=False)

        def graph() -> Call:
            # A capture that fails leaves PyTorch's generator unusable, so its usual cause is sought first.
            with context():
                with _refusing_to_wait():
                    model(*self.inputs)
                return self.device.captured(partial(model, *self.inputs)).replay

        makers: dict[str, Callable[[], Call]] = {"eager": lambda: partial(model, *self.inputs)}
        if graphs:
            makers["graph"] = graph
        if compiled is not None:
            makers["compiled"] = partial(partial, compiled, *self.inputs)
        for form, make in makers.items():
            try:
                entry = Entry(make(), context)
                self._run(entry)
                self._run(entry)
            except Exception as error:
                self.notes.append(f"no {form} baseline in {precision} ({headline(error)})")
            else:
                self.entries[f"{form} {precision}"] = entry

    def _stage(self, entry: Entry) -> None:
        for place, values in zip(tensors_in(self.inputs), tensors_in(self._drawn), strict=True):
            place.data.copy_(values)
        entry.prepare()

    def _run(self, entry: Entry) -> None:
        self._stage(entry)
        with entry.context():
            entry.call()
            self.device.synchronize()

    def warm_up_timer(self) -> None:
        """Kernels are loaded when first used, which cannot happen behind a stall."""
        self._flush()
        self.device.pause(1e-6)
        self.device.synchronize()
        cold_sample(self.device, lambda: None)

    def _flush(self) -> None:
        self.device.read_through_cache(FLUSH_FACTOR * self.device.description.hardware.l2_bytes)

    def becomes_idle(self) -> bool:
        """Waits for what the paused processes had already queued."""
        device = self.device
        deadline = device.now() + _PATIENCE_SECONDS
        prompt = 0
        while prompt < _PROMPT_LAUNCHES and device.now() < deadline:
            device.sleep(_PROMPT_SECONDS)
            began = device.now()
            device.pause(1e-6)
            device.synchronize()
            prompt = prompt + 1 if device.now() - began < _PROMPT_SECONDS else 0
        return prompt == _PROMPT_LAUNCHES

    def _draw_for(self, round_key: object) -> None:
        """No two rounds have the same inputs, so a solution has nothing to remember."""
        if round_key == self._round:
            return
        self._round = round_key
        drawn = self.reference.draw(seed_for(self.reference.seed, f"timing {round_key}"))
        is_alike = all(
            getattr(new, "shape", new) == getattr(old, "shape", old)
            for new, old in zip(drawn, self._drawn, strict=True)
        )
        if is_alike:
            self._drawn = drawn

    def _sample(self, regime: str, name: str, number: int) -> Sample:
        self._draw_for((regime, number))
        entry = self.entries[name]
        results: list[object] = []
        if name == SOLUTION:
            # The inputs arrive behind the stall, too late for work that ignores the stream.
            for place in self.inputs:
                if is_float(place):
                    place.data.zero_()  # type: ignore[attr-defined]
        self.device.synchronize()

        def call() -> None:
            results.append(entry.call())

        with entry.context():
            if regime == "gpu":
                sample = cold_sample(self.device, call, before=partial(self._stage, entry))
            else:
                sample = self._host_sample(entry, call)
            self.device.synchronize()
        if name == SOLUTION:
            self.check(self._drawn, results.pop())
        return sample

    def _host_sample(self, entry: Entry, call: Call) -> Sample:
        """From the call, on an idle GPU with an empty L2, until the GPU has finished."""
        self._stage(entry)
        self._flush()
        self.device.synchronize()
        began = self.device.now()
        call()
        self.device.synchronize()
        return Sample(self.device.now() - began)

    def run(self) -> Row:
        timer = Timer(self.device, EFFORTS["quick"], self.reference.seed)
        row: Row = {"samples": []}
        for regime, suffix in (("gpu", ""), ("host", "_with_host")):
            samples = timer.cold_rounds(self.entries, partial(self._sample, regime))
            if regime == "gpu" and SOLUTION in samples:
                self._check_streams([each.sample for each in samples[SOLUTION]])
            row |= {f"{column}{suffix}": value for column, value in _columns(samples).items()}
            row["samples"] += [
                {
                    "entry": f"{name}{suffix}",
                    "round": each.round,
                    "position": each.position,
                    "seconds": each.sample.seconds,
                    "throttle": each.sample.throttle,
                }
                for name, taken in samples.items()
                for each in taken
            ]
        return row

    def _check_streams(self, samples: list[Sample]) -> None:
        if fault := stream_fault(samples, partial(unseen_by_chance, self.device)):
            raise Verdict(UNSYNCHRONISED, fault)
        if 2 * sum(sample.waited for sample in samples) > len(samples):
            self.notes.append(WAITS)


def _columns(samples: Mapping[str, list[RoundSample]]) -> Row:
    """Where a form ran in two precisions, the faster is the baseline."""
    times = {name: [each.sample.seconds for each in taken] for name, taken in samples.items()}
    own = times.pop(SOLUTION, None)
    ranked = sorted(times, key=lambda name: statistics.median(times[name]))
    row: Row = {}
    for form in FORMS:
        name = next((name for name in ranked if name.startswith(form)), None)
        if name:
            row[f"{form}_seconds"] = statistics.median(times[name])
        if name and own:
            row[f"speedup_over_{form}"] = paired_ratio(times[name], own).median
    if own and ranked:
        speedup = paired_ratio(times[ranked[0]], own)
        row |= {
            "seconds": statistics.median(own),
            "baseline": ranked[0],
            "speedup": speedup.median,
            "speedup_low": speedup.low,
            "speedup_high": speedup.high,
        }
    return row


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


class _Lowered(torch.nn.Module):
    """The reference with its parameters in a lower type, which takes and returns the task's."""

    def __init__(self, model: torch.nn.Module, lower: torch.dtype, own: torch.dtype) -> None:
        super().__init__()
        self.model = converted(model, lambda tensor: tensor.to(lower))
        self.lower = lower
        self.own = own

    def forward(self, *inputs: object) -> list[object]:
        result = self.model(*(_cast(x, self.own, self.lower) for x in inputs))
        return [_cast(x, self.lower, self.own) for x in plain.flattened(result)]


def _cast(value: object, old: torch.dtype, new: torch.dtype) -> object:
    return value.to(new) if isinstance(value, torch.Tensor) and value.dtype == old else value
