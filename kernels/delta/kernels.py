"""Our kernels for the gated delta rule: in chunks, or for decoding the recurrence itself."""

from functools import partial

from rooftile.spec import Kernel, tunable
from rooftile.spec.variants import planned_kernel

from . import decoding, launches
from .problems import PROBLEMS, Decode, Forward

SERVES = ("gated_delta_*",)


def _chunked(
    problem: Forward, pieces: int = 0, consumers: int = 0, overlap: int | None = None
) -> Kernel:
    return planned_kernel(
        "auto",
        problem,
        partial(launches.plan, problem, pieces=pieces, consumers=consumers, overlap=overlap),
        variants=partial(launches.variants, problem),
        remake=_chunked,
    )


def _recurrent(problem: Forward, lanes_across: int = 0) -> Kernel:
    return planned_kernel(
        "auto",
        problem,
        partial(decoding.plan, problem, lanes_across=lanes_across),
        variants=partial(decoding.variants, problem, lanes_across=lanes_across),
        remake=_recurrent,
    )


def _kernel(problem: Forward) -> Kernel:
    if isinstance(problem, Decode):
        return tunable(partial(_recurrent, problem), lanes_across=(0, 4, 8))
    overlaps = (launches.default_overlap(problem), 0, 140)
    return tunable(
        partial(_chunked, problem),
        pieces=(0, 1, 2, 3, 4),
        consumers=(0, 1, 2),
        overlap=overlaps,
    )


KERNELS = [_kernel(problem) for problem in PROBLEMS.values()]
