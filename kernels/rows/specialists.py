"""Kernels for some of the cases, and the `auto` that may choose them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from rooftile.spec import Case, Function, Hardware, Kernel, Plan, Unsupported, tunable
from rooftile.spec.variants import planned_kernel

from . import interleaved, plans
from .problems import RowProblem


class Specialist(NamedTuple):
    """`plan` and `variants` take the problem first, and last a value from each of `ranges`, by name.

    The first value of a range is the default. `is_preferred` says whether `auto` would want it for a case.
    One with no ranges has nothing to tune, and is only a part of `auto`.
    """

    name: str
    serves: Callable[[RowProblem], bool]
    plan: Callable[..., Plan | Unsupported]
    variants: Callable[..., Iterable[Function]]
    ranges: Mapping[str, Sequence[int]]
    is_preferred: Callable[[RowProblem, Case], bool]

    def kernel(self, problem: RowProblem) -> Kernel:
        return tunable(partial(self._with_parameters, problem), **self.ranges)  # type: ignore[arg-type]

    def _with_parameters(self, problem: RowProblem, **parameters: int) -> Kernel:
        plan = partial(self.plan, problem, **parameters)
        variants = partial(self.variants, problem, **parameters)
        return planned_kernel(self.name, problem, plan, variants=variants, sustained=False)

    @property
    def defaults(self) -> dict[str, int]:
        return {name: values[0] for name, values in self.ranges.items()}


def auto_kernel(problem: RowProblem, specialists: Sequence[Specialist]) -> Kernel:
    """It takes the first of `specialists` that is preferred for a case and takes it, or else the general plan."""
    serving = [each for each in specialists if each.serves(problem)]

    def plan(case: Case, hardware: Hardware) -> Plan | Unsupported:
        if "inner" in case:
            return interleaved.plan(problem, case, hardware)
        for specialist in serving:
            if specialist.is_preferred(problem, case):
                special = specialist.plan(problem, case, hardware, **specialist.defaults)
                if isinstance(special, Plan):
                    return special
        return plans.plan(problem, case, hardware)

    def variants(target: str) -> Iterator[Function]:
        yield from plans.variants(problem, target)
        yield from interleaved.variants(problem)
        for specialist in serving:
            yield from specialist.variants(problem, target, **specialist.defaults)

    remake = partial(auto_kernel, specialists=specialists)
    return planned_kernel("auto", problem, plan, variants=variants, remake=remake)
