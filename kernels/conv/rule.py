"""The rule by which `conv/auto` chooses how to run a convolution."""

from collections.abc import Iterator
from math import inf

from rooftile.spec import Function, Plan, Unsupported

from . import groupwise, halo, halo_tiles, hopper, padding, plans, stencil
from .problems import Convolution
from .work import Work

# Of an implicit GEMM's K tile. With fewer than the least, most of it would be zeros.
TILE_CHANNELS = 64
LEAST_IMPLICIT_CHANNELS = 16
# The halo is chosen below this share of an implicit GEMM's predicted clocks. That prediction is good
# where a pixel fills a K tile, and too low where it does not.
HALO_MARGIN = 0.8
NARROW_HALO_MARGIN = 1.5
MOST_TINY_COLUMNS = 4
# Of a 1 x 1 filter that goes to the halo and not to the GEMM.
MOST_NARROW_FILTERS = 32
MOST_NARROW_CHANNELS = 256
LEAST_TALL_PIXELS = 2**15
# Of a layer that is unrolled although an implicit GEMM could take it.
MOST_UNROLLED_PIXELS = 384
LEAST_UNROLLED_DEPTH = 4096


def _halo(work: Work) -> Plan | Unsupported:
    """If it is predicted to beat the implicit GEMM that takes the case, or none does."""
    if reason := halo.objection(work):
        return Unsupported(reason)
    s = work.sizes
    clocks = inf
    if not _implicit_objection(work):
        clocks = hopper.least_clocks(work)
    elif not groupwise.objection(work):
        clocks, _ = groupwise.best_tiling(work)
    margin = NARROW_HALO_MARGIN if s.group_channels < TILE_CHANNELS else HALO_MARGIN
    tile = halo_tiles.best_tile(s, work.hardware, 0, margin * clocks)
    return halo.plan(work, tile) if tile else Unsupported("no tile fits and is fast enough")


def _implicit_objection(work: Work) -> str | None:
    if work.sizes.group_channels < LEAST_IMPLICIT_CHANNELS:
        return f"needs {LEAST_IMPLICIT_CHANNELS} or more channels"
    return hopper.objection(work)


def _has_tiny_planes(work: Work) -> bool:
    """A wide dilation would leave most of each of the stencil's patches empty."""
    s = work.sizes
    return s.dilation_w > 1 and s.out_w <= MOST_TINY_COLUMNS * s.dilation_w


def _is_narrow_and_tall(work: Work) -> bool:
    """Such a GEMM's tiles are so short, and so empty, that their fixed cost exceeds their loads' time."""
    s = work.sizes
    is_narrow = s.filters <= MOST_NARROW_FILTERS and s.channels <= MOST_NARROW_CHANNELS
    is_gemm = (s.taps, s.groups, s.stride_h, s.stride_w) == (1, 1, 1, 1)
    return is_gemm and is_narrow and s.pixels >= LEAST_TALL_PIXELS


def _is_short_and_deep(work: Work) -> bool:
    """Its time is that of reading the filters, and the plain GEMM has more ways to spread that over the SMs."""
    s = work.sizes
    is_deep = s.taps * s.channels >= LEAST_UNROLLED_DEPTH
    return s.groups == 1 and is_deep and s.pixels <= MOST_UNROLLED_PIXELS


def _ways(work: Work) -> Iterator[plans.Way]:
    """The best first."""
    if _is_narrow_and_tall(work):
        yield halo.plan
    yield plans.pointwise
    if not _has_tiny_planes(work):
        yield stencil.plan
    yield plans.depthwise
    yield stencil.plan
    if work.sizes.channels % 8:
        yield plans.gather
        yield padding.plan
    if _is_short_and_deep(work):
        yield plans.explicit
    yield _halo
    if not _implicit_objection(work):
        yield hopper.fastest
    yield groupwise.plan
    yield plans.gather
    yield plans.explicit


def auto(work: Work) -> Plan | Unsupported:
    for way in _ways(work):
        plan = way(work)
        if isinstance(plan, Plan):
            return plan
    return plans.direct(work)


def variants(problem: Convolution, target: str) -> Iterator[Function]:
    """All that `auto` may launch."""
    yield from plans.variants(problem, target)
    yield from hopper.variants(problem)
    yield from stencil.variants(problem)
    yield from halo.variants(problem)
    yield from groupwise.variants(problem)
