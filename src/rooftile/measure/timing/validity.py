"""Rejects a kernel whose time would mislead: it works on another stream, or memoizes its results."""

import statistics
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from rooftile.gpu.device import Device
from rooftile.measure.check.checker import NAN_POISON, CaseChecker
from rooftile.measure.contestants import Contestant, bind_ahead
from rooftile.measure.timing.clock import Sample, cold_sample
from rooftile.measure.timing.sampler import Rejected, Sampler

# After the rounds a kernel gets the same inputs this many times, in case that makes it skip its work.
REPEATS = 4
# Other streams may seem to end this much later by chance, in up to this share of the samples.
UNSEEN_SECONDS = 3e-6
UNSEEN_SHARE = 1 / 3
CONTROL_SAMPLES = 30
# A kernel memoizes if, on this many new inputs in a row, its second call is faster than its first by
# more than this share and these seconds.
MEMOIZATION_TRIALS = 5
MEMOIZATION_SHARE = 0.05
MEMOIZATION_SECONDS = 2e-6


def unseen_by_chance(device: Device) -> float:
    """Measured on a call that has no other stream. Under WSL2 it is far above UNSEEN_SECONDS."""
    idle = partial(device.pause, UNSEEN_SECONDS)
    unseen = [cold_sample(device, idle).unseen_seconds for _ in range(CONTROL_SAMPLES)]
    return 2 * statistics.quantiles(unseen, n=10)[-1]


def stream_fault(samples: Sequence[Sample], by_chance: Callable[[], float]) -> str | None:
    """Says so if the samples' calls left work running on another stream."""
    allowed = max(1, UNSEEN_SHARE * len(samples))
    late = [each.unseen_seconds for each in samples if each.unseen_seconds > UNSEEN_SECONDS]
    if len(late) > allowed:
        chance = by_chance()
        late = [seconds for seconds in late if seconds > chance]
    if len(late) <= allowed:
        return None
    microseconds = statistics.median(late) * 1e6
    return f"the GPU worked {microseconds:.0f} us past the events, on another stream"


class ValidityChecks:
    """Each check raises Rejected."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def check_streams(self, contestant: Contestant) -> None:
        if fault := stream_fault(self._sampler.samples[contestant], lambda: self._unseen_by_chance):
            raise Rejected(contestant, "invalid", fault)

    @cached_property
    def _unseen_by_chance(self) -> float:
        return unseen_by_chance(self._sampler.device)

    def check_fresh_inputs(self, checker: CaseChecker, contestants: Sequence[Contestant]) -> None:
        """They follow a run of equal ones, and arrive behind the stall, too late for work that starts early."""
        sampler = self._sampler
        waived = {name for each in contestants for name in each.entrant.kernel.waives}
        datasets = checker.problem.datasets(checker.case)
        dataset = next(name for name in datasets if name not in waived)
        fresh = checker.draw(dataset, sampler.seed_for("after timing"))
        bind_ahead(contestants, fresh, 0)
        repeated = sampler.draws[checker][0]
        for contestant in contestants:
            for _ in range(REPEATS):
                if fault := contestant.check(repeated, 0, NAN_POISON).fault:
                    reason = f"after timing, on repeated inputs, {fault}"
                    raise Rejected(contestant, "wrong", reason)
            checker.scramble()
            sampler.sample(contestant, fresh, 0, when="after timing, on fresh inputs")

    def check_memoization(self, checker: CaseChecker, contestants: Sequence[Contestant]) -> None:
        """Follows `check_fresh_inputs`."""
        sampler = self._sampler
        suspects = [each for each in contestants if self._seems_to_memoize(each)]
        first_seconds: dict[Contestant, float] = {}
        again_seconds: dict[Contestant, float] = {}
        for trial in range(MEMOIZATION_TRIALS):
            if not suspects:
                return
            fresh = checker.draw("random", sampler.seed_for(f"memory {trial}"))
            bind_ahead(suspects, fresh, 0)
            for suspect in suspects:
                # This sample lets the clocks recover from computing the answer.
                sampler.sample(suspect, sampler.draws[checker][0], 0)
                first_seconds[suspect] = sampler.sample(suspect, fresh, 0).seconds
                again_seconds[suspect] = sampler.sample(suspect, fresh, 0).seconds
            suspects = [
                each for each in suspects if _is_faster(again_seconds[each], first_seconds[each])
            ]
        if suspects:
            culprit = suspects[0]
            reason = (
                f"it remembers its inputs: new ones take {first_seconds[culprit] * 1e6:.1f} us, "
                f"and the same ones again {again_seconds[culprit] * 1e6:.1f} us"
            )
            raise Rejected(culprit, "invalid", reason)

    def _seems_to_memoize(self, contestant: Contestant) -> bool:
        # The last sample was on fresh inputs.
        samples = self._sampler.samples[contestant][:-1]
        first, again, *later = (sample.seconds for sample in samples)
        return _is_faster(min(again, statistics.median(later)), first)


def _is_faster(seconds: float, first_seconds: float) -> bool:
    return seconds < (1 - MEMOIZATION_SHARE) * first_seconds - MEMOIZATION_SECONDS
