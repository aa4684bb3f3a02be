"""The rule that is meant to replace `auto`, once the kernels that it adds have passed on a GPU."""

from collections.abc import Iterator
from math import inf

from rooftile.spec import Function, Plan, Unsupported

from . import groupwise, halo, halo_tiles, hopper, padding, plans, stencil
from .problems import Convolution
from .work import Work

# The implicit GEMMs' model was fitted to times and the halo's was not, so that must win clearly.
HALO_MARGIN = 0.8
MOST_TINY_COLUMNS = 4


def _on_tensor_cores(work: Work) -> Plan | Unsupported:
    """The halo where it is predicted to beat the implicit GEMM that takes the case, if one does."""
    s = work.sizes
    implicit: plans.Way = plans.auto
    clocks = inf
    if not hopper.objection(work):
        if s.group_channels >= plans.LEAST_IMPLICIT_CHANNELS:
            clocks = hopper.least_clocks(work)
    elif not groupwise.objection(work):
        implicit = groupwise.plan
        clocks, _ = groupwise.best_tiling(work)
    if not halo.objection(work):
        tile = halo_tiles.best_tile(s, work.hardware, 0, HALO_MARGIN * clocks)
        if tile:
            return halo.plan(work, tile)
    return implicit(work)


def _has_tiny_planes(work: Work) -> bool:
    """A wide dilation would leave most of each of the stencil's patches empty."""
    s = work.sizes
    return s.dilation_w > 1 and s.out_w <= MOST_TINY_COLUMNS * s.dilation_w


def rule(work: Work) -> Plan | Unsupported:
    """What none of its own kernels takes goes as in `auto`."""
    ways: list[plans.Way] = [plans.pointwise]
    if _has_tiny_planes(work):
        ways.append(plans.depthwise)
    ways.append(stencil.plan)
    if work.sizes.channels % 8:
        ways += [plans.gather, padding.plan]
    return plans.first_plan(work, ways, otherwise=_on_tensor_cores)


def variants(problem: Convolution, target: str) -> Iterator[Function]:
    """All that `rule` may launch."""
    yield from plans.variants(problem, target)
    yield from stencil.variants(problem)
    yield from halo.variants(problem)
    yield from groupwise.variants(problem)
