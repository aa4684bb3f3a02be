"""The two implicit GEMMs whose pixels come by TMA's im2col mode, and the choice between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from rooftile.parts.gemm.hopper import MOST_SHARED_BYTES, OPCODES
from rooftile.parts.gemm.launches import pack
from rooftile.parts.gemm.plans import Workspace
from rooftile.parts.gemm.tiling import TILINGS, Tiling
from rooftile.parts.gemm.views import View, round_up
from rooftile.spec import (
    OUTPUT,
    Function,
    Im2colMap,
    Launch,
    Plan,
    Pointer,
    Struct,
    TensorMap,
    Unsupported,
    ceil_div,
)

from .problems import Convolution
from .work import HERE, Work, function_of

# What that mode can encode: a corner's distance from the image's, and a stride.
MOST_CORNER = 127
MOST_STRIDE = 8
# For sliding.cu: the positions of a tile, and how many more its last tap may need.
WIDTHS = (256, 240, 224, 208, 192, 128)
MOST_REACH = 8
# By the channels of its K tile.
PIXEL_STAGES = {64: 3, 32: 6}
MOST_SHORT_TILE_CHANNELS = 160
# Where a pixel is not whole lines of 128 bytes.
RAGGED_SLOWDOWN = 1.15
# In clocks: a tap's barriers; the store of its last tile, which nothing hides; and a second launch.
TAP_CLOCKS = 12
LAST_STORE_CLOCKS = 2500
LAUNCH_CLOCKS = 5000
# Each launch's tiles and its count of pixels.
Parts = Sequence[tuple[Tiling, int]]


def im2col_objection(work: Work) -> str | None:
    """Why TMA's im2col mode cannot gather the pixels, whatever the channels are."""
    s = work.sizes
    if work.hardware.target != "sm_90a":
        return f"needs sm_90a, not {work.hardware.target}"
    corner = max(s.padding_h, s.padding_w, *s.reach)
    if corner > MOST_CORNER or max(s.stride_h, s.stride_w) > MOST_STRIDE:
        return (
            f"TMA takes strides to {MOST_STRIDE}, and padding and filters to {MOST_CORNER} pixels"
        )
    return None


def objection(work: Work) -> str | None:
    s = work.sizes
    if reason := im2col_objection(work):
        return reason
    if s.groups > 1 and (s.group_channels % 64 or s.group_filters % 64):
        return "each of several groups needs channels and filters that are multiples of 64"
    if s.channels % 8:
        return "the channels must be a multiple of 8"
    return None


def pixel_map(work: Work, count: int, upper_w: int, tile_k: int = 64) -> Im2colMap:
    s = work.sizes
    corners = (-s.padding_h, -s.padding_w), (s.padding_h - s.reach[0], upper_w)
    steps = s.stride_h, s.stride_w
    return Im2colMap("x", work.problem.dtype, s[:4], count, tile_k, *corners, steps, 2 * tile_k)


def _filters(work: Work, count: int, tile_k: int = 64) -> Struct:
    """The weights' map, and that of its last box."""
    s = work.sizes
    shape = (s.filters, s.taps * s.group_channels)
    last_count = s.filters % count or count
    map_of = partial(TensorMap, "weight", work.problem.dtype, shape, swizzle_bytes=2 * tile_k)
    return Struct(weight=map_of((count, tile_k)), edge=map_of((last_count, tile_k)))


def _tilings(work: Work, pixels: int) -> list[tuple[float, Tiling]]:
    """Each with its clocks, the fastest first."""
    s = work.sizes
    k_tiles = work.sizes.taps * ceil_div(work.sizes.group_channels, 64)
    clocks = partial(Tiling.clocks, hardware=work.hardware, straddles=s.channels % 64 > 0)
    fitting = (t for t in TILINGS if s.groups == 1 or s.filters // s.groups % t.tile_n == 0)
    timed = ((clocks(t, t.tiles(pixels, s.filters), k_tiles), t) for t in fitting)
    return sorted(timed, key=lambda each: each[0])


def _best_parts(work: Work) -> tuple[float, Parts]:
    """The pixels of a last, partial wave may get a launch of their own, with smaller tiles."""
    s = work.sizes
    pixels = s.pixels
    whole = _tilings(work, pixels)
    found: list[tuple[float, Parts]] = [(whole[0][0], [(whole[0][1], pixels)])]
    for clocks, main in whole:
        room = work.hardware.sm_count // main.cluster
        tall = main.tile_m * main.cluster
        waves = ceil_div(main.tiles(pixels, s.filters), room)
        full = waves - 1
        cut = full * room // ceil_div(s.filters, main.tile_n) * tall
        if 0 < cut < pixels:
            rest, tail = _tilings(work, pixels - cut)[0]
            total = clocks * full / waves + rest + LAUNCH_CLOCKS
            found.append((total, [(main, cut), (tail, pixels - cut)]))
    return min(found, key=lambda each: each[0])


def implicit(work: Work, parts: Parts = ()) -> Plan | Unsupported:
    if reason := objection(work):
        return Unsupported(reason)
    s = work.sizes
    out = View(Pointer(OUTPUT), work.problem.dtype, (1, s.pixels, s.filters), (0, s.filters, 1))
    workspace = Workspace()
    # TMA stores only rows that are aligned.
    stored = workspace.temporary(out) if s.filters % 8 else out
    launches = []
    first_pixel = 0
    for tiling, pixels in parts or _best_parts(work)[1]:
        launches.append(_implicit_launch(work, tiling, stored, first_pixel, pixels))
        first_pixel += pixels
    if stored is not out:
        launches.append(replace(pack(stored, out), dependent=True))
    return Plan(tuple(launches), workspace.used, zeroed_bytes=0)


def _implicit_function(problem: Convolution, tiling: Tiling) -> Function:
    config = tiling.config(problem.dtype, problem.dtype)
    steps = problem.epilogue.cuda_steps
    return config.function("implicit_gemm", HERE / "implicit_gemm.cu", EPILOGUE_STEPS=steps)


def _implicit_launch(
    work: Work, tiling: Tiling, out: View, first_pixel: int, pixels: int
) -> Launch:
    s = work.sizes
    dtype = work.problem.dtype
    config = tiling.config(dtype, dtype)
    function = _implicit_function(work.problem, tiling)
    params = _filters(work, config.b_box[0]) | Struct(
        x=pixel_map(work, tiling.tile_m, s.padding_w - s.reach[1]),
        out=out.tensor_map(config.c_box, "MatrixBatch"),
        epilogue=work.epilogue,
        k_tiles_a_tap=ceil_div(s.group_channels, config.tile_k),
        first_pixel=first_pixel,
        pixels=pixels,
        conv=s.params,
        band_rows=config.band_rows,
    )
    clusters = min(tiling.tiles(pixels, s.filters), work.hardware.sm_count // tiling.cluster)
    return config.launch(function, clusters, params)


def _slides(work: Work) -> bool:
    s = work.sizes
    is_narrow = 0 < s.reach[1] <= min(MOST_REACH, s.out_w)
    return s.stride_w == 1 and is_narrow and s.padding_w <= s.reach[1] and s.filters % 8 == 0


def _tiles(work: Work, width: int) -> int:
    s = work.sizes
    return ceil_div(s.batch * s.out_h * (s.width + s.padding_w), width) * ceil_div(s.filters, 64)


def _sliding_tile_k(work: Work) -> int:
    """The shorter pays where it saves many empty channels, and its rows are whole sectors."""
    channels = work.sizes.group_channels
    return 32 if channels % 64 in (16, 32) and channels <= MOST_SHORT_TILE_CHANNELS else 64


def _best_width(work: Work) -> tuple[float, int]:
    s = work.sizes

    tile_k = _sliding_tile_k(work)
    # In tiles of 64 channels.
    k_tiles = ceil_div(s.group_channels, tile_k) * tile_k / 64
    if s.group_channels % 64:
        k_tiles *= RAGGED_SLOWDOWN

    def clocks(width: int) -> float:
        # Shared memory moves a line of 128 bytes a clock, in or out. Each tap reads its operands once.
        a_tap = TAP_CLOCKS + max(2 * width, 2 * 64 + width + width / s.filter_w)
        waves = ceil_div(_tiles(work, width), work.hardware.sm_count)
        return waves * s.taps * k_tiles * a_tap + LAST_STORE_CLOCKS

    return min(((clocks(width), width) for width in WIDTHS), key=lambda each: each[0])


def _sliding_pipeline(width: int, tile_k: int) -> tuple[int, int]:
    """The stages for filters, and the bytes of shared memory."""
    pixel_bytes = round_up(2 * tile_k * (width + MOST_REACH), 1024)
    fixed = PIXEL_STAGES[tile_k] * (pixel_bytes + 16) + 128 * width
    stage = 64 * 2 * tile_k + 16
    stages = (MOST_SHARED_BYTES - fixed) // stage
    return stages, fixed + stages * stage


def _sliding_function(problem: Convolution, width: int, tile_k: int) -> Function:
    stages, shared_bytes = _sliding_pipeline(width, tile_k)
    return function_of(
        problem,
        "sliding",
        OPCODES[problem.dtype].format(width),
        ("sm_90a",),
        TILE_N=width,
        MOST_REACH=MOST_REACH,
        TILE_K=tile_k,
        PIXEL_STAGES=PIXEL_STAGES[tile_k],
        FILTER_STAGES=stages,
        SHARED_BYTES=shared_bytes,
    )


def variants(problem: Convolution) -> Iterator[Function]:
    yield from (_implicit_function(problem, tiling) for tiling in TILINGS)
    for width in WIDTHS:
        for tile_k in PIXEL_STAGES:
            yield _sliding_function(problem, width, tile_k)


def sliding(work: Work, width: int = 0, tile_k: int = 0) -> Plan | Unsupported:
    if reason := objection(work):
        return Unsupported(reason)
    if not _slides(work):
        return Unsupported(
            f"needs 8n filters, a stride of 1 along the width, "
            f"and a filter that spans 2 to {MOST_REACH + 1} pixels of it"
        )
    s = work.sizes
    width = width or _best_width(work)[1]
    tile_k = tile_k or _sliding_tile_k(work)
    _, shared_bytes = _sliding_pipeline(width, tile_k)
    tiles = _tiles(work, width)
    function = _sliding_function(work.problem, width, tile_k)
    params = _filters(work, 64, tile_k) | Struct(
        x=pixel_map(work, width + s.reach[1], 0, tile_k),
        epilogue=work.epilogue,
        out=Pointer(OUTPUT),
        count=tiles,
        conv=s.params,
    )
    grid = (min(tiles, work.hardware.sm_count),)
    return Plan((Launch(function, grid, (384,), (params,), shared_bytes, dependent=True),))


def least_clocks(work: Work) -> float:
    """Of the plan that `fastest` gives."""
    implicit_clocks, _ = _best_parts(work)
    if work.sizes.filters % 8:
        return implicit_clocks + LAUNCH_CLOCKS
    return min(implicit_clocks, _best_width(work)[0]) if _slides(work) else implicit_clocks


def fastest(work: Work) -> Plan | Unsupported:
    if reason := objection(work):
        return Unsupported(reason)
    implicit_clocks, parts = _best_parts(work)
    if _slides(work):
        sliding_clocks, width = _best_width(work)
        if sliding_clocks < implicit_clocks:
            return sliding(work, width)
    return implicit(work, parts)
