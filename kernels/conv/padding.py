"""halo.cu for channels that are no multiple of eight, on copies of x and the filters that have more."""

from dataclasses import replace

from rooftile.spec import WORKSPACE, Plan, Pointer, Struct, Unsupported, ceil_div

from . import halo, plans
from .cases import Sizes
from .work import ELEMENT_BYTES, Work

# With fewer, as in a stem, most products would be of the added zeros.
LEAST_CHANNELS = 9
ALIGNMENT_BYTES = 256


def plan(work: Work) -> Plan | Unsupported:
    """The im2col matrix of a 1 x 1 filter is such a copy, since its rows are padded with zeros."""
    s = work.sizes
    if s.groups > 1 or s.channels < LEAST_CHANNELS or s.taps == 1:
        return Unsupported(
            f"needs one group of {LEAST_CHANNELS} or more channels, and several taps"
        )
    vectors = ceil_div(s.channels, 8)
    padded = halo.plan(replace(work, sizes=s._replace(channels=8 * vectors)))
    if isinstance(padded, Unsupported):
        return padded
    places = {}
    launches = []
    end = 0
    for name, pixels in (("weight", s.filters * s.taps), ("x", s.batch * s.height * s.width)):
        if pixels > plans.LONGEST:
            return Unsupported(f"{name} may have up to {plans.LONGEST:,} pixels")
        places[name] = Pointer(WORKSPACE, ceil_div(end, ALIGNMENT_BYTES) * ALIGNMENT_BYTES)
        end = places[name].offset_bytes + pixels * 8 * vectors * ELEMENT_BYTES
        copy = Sizes(pixels, 1, 1, s.channels, filters=1, filter_h=1, filter_w=1)
        params = Struct(x=Pointer(name), unrolled=places[name], vectors=vectors, conv=copy.params)
        launches.append(work.launch("im2col", vectors * pixels, params))
    return Plan((*launches, *plans.reading(padded, places)), end, zeroed_bytes=0)
