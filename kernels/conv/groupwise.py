"""The launches of groupwise.cu, the implicit GEMM for groups of any width of 8n."""

from collections.abc import Iterator
from dataclasses import replace

from rooftile.parts.gemm.tiling import TILINGS, Tiling
from rooftile.spec import OUTPUT, Function, Launch, Plan, Struct, TensorMap, Unsupported, ceil_div

from . import hopper
from .divisor import divisor
from .problems import Convolution
from .work import ELEMENT_BYTES, HERE, Work

# Of one launch. Each has a map among the kernel's 4 KiB of parameters.
MOST_GROUPS = 24
OWN_TILINGS = [tiling for tiling in TILINGS if tiling.cluster == 1]


def objection(work: Work) -> str | None:
    s = work.sizes
    if s.groups == 1 or s.group_channels % 8 or s.group_filters % 8:
        return "needs several groups, each with 8n channels and filters"
    return hopper.im2col_objection(work)


def _function(problem: Convolution, tiling: Tiling) -> Function:
    config = tiling.config(problem.dtype, problem.dtype)
    steps = problem.epilogue.cuda_steps
    source = HERE / "groupwise.cu"
    return config.function("groupwise", source, EPILOGUE_STEPS=steps, MOST_GROUPS=MOST_GROUPS)


def variants(problem: Convolution) -> Iterator[Function]:
    return (_function(problem, tiling) for tiling in OWN_TILINGS)


def best_tiling(work: Work) -> tuple[float, Tiling]:
    """With its clocks."""
    s = work.sizes
    k_tiles = s.taps * ceil_div(s.group_channels, 64)

    def clocks(tiling: Tiling) -> float:
        tiles = s.groups * tiling.tiles(s.pixels, s.group_filters)
        return tiling.clocks(tiles, k_tiles, work.hardware, straddles=s.group_channels % 64 > 0)

    return min(((clocks(tiling), tiling) for tiling in OWN_TILINGS), key=lambda each: each[0])


def _launch(work: Work, tiling: Tiling, groups: range) -> Launch:
    s = work.sizes
    dtype = work.problem.dtype
    config = tiling.config(dtype, dtype)
    whole = hopper.pixel_map(work, tiling.tile_m, s.padding_w - s.reach[1])
    narrow = replace(whole, shape=(*s[:3], s.group_channels), strides=whole.element_strides)
    maps = [replace(narrow, offset_bytes=g * s.group_channels * ELEMENT_BYTES) for g in groups]
    weight_shape = (s.groups, s.group_filters, s.taps * s.group_channels)
    last_filters = s.group_filters % tiling.tile_n or tiling.tile_n
    tiles = len(groups) * tiling.tiles(s.pixels, s.group_filters)
    params = Struct(
        x=(*maps, *[None] * (MOST_GROUPS - len(groups))),
        weight=TensorMap("weight", dtype, weight_shape, (1, tiling.tile_n, config.tile_k)),
        edge=TensorMap("weight", dtype, weight_shape, (1, last_filters, config.tile_k)),
        out=TensorMap(
            OUTPUT,
            dtype,
            shape=(s.groups, s.pixels, s.group_filters),
            box=(1, *config.c_box),
            strides=(s.group_filters, s.filters, 1),
        ),
        epilogue=work.epilogue,
        conv=s.params,
        first_group=groups.start,
        groups=divisor(len(groups)),
        group_channels=s.group_channels,
        group_filters=s.group_filters,
        tiles=tiles,
        tiles_across=divisor(ceil_div(s.group_filters, tiling.tile_n)),
        k_tiles_a_tap=divisor(ceil_div(s.group_channels, config.tile_k)),
        filter_w=divisor(s.filter_w),
    )
    blocks = min(tiles, work.hardware.sm_count)
    return config.launch(_function(work.problem, tiling), blocks, params)


def plan(work: Work, tiling: Tiling | None = None) -> Plan | Unsupported:
    if reason := objection(work):
        return Unsupported(reason)
    tiling = tiling or best_tiling(work)[1]
    groups = range(work.sizes.groups)
    count = ceil_div(len(groups), ceil_div(len(groups), MOST_GROUPS))
    shares = (groups[first : first + count] for first in groups[::count])
    return Plan(tuple(_launch(work, tiling, share) for share in shares))
