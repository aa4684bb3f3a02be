"""The launch of halo.cu, the convolution for narrow groups and for few channels."""

from collections.abc import Iterator

from rooftile.parts.gemm.functions import MMA
from rooftile.spec import Function, Launch, Plan, Struct, TensorMap, Unsupported, ceil_div

from .divisor import divisor
from .halo_tiles import (
    CHUNK_BYTES,
    MOST_STAGES,
    STAGE_BARRIER_BYTES,
    TASKS,
    Layout,
    Task,
    Tile,
    best_tile,
    in_chunks,
    is_paired,
)
from .problems import Convolution
from .work import ELEMENT_BYTES, Work, function_of

# As in halo.cu.
MOST_STRIDE = 2
# Of the consumers. With the producer's, twelve leave each thread 128 registers.
WARPS = 12


def objection(work: Work) -> str | None:
    s = work.sizes
    if work.hardware.target != "sm_90a":
        return f"needs sm_90a, not {work.hardware.target}"
    if s.group_channels % 8 and not is_paired(s):
        return "needs groups of 8n channels, or an even count of groups of 4 channels and filters"
    if s.stride_w > min(MOST_STRIDE, s.width):
        return "needs a stride of 1 along the width, or of 2 in an image of several columns"
    return None


def _function(problem: Convolution, task: Task, warps: int) -> Function:
    mma, opcode = MMA[problem.dtype]
    defines = {name.upper(): int(value) for name, value in task._asdict().items()}
    return function_of(problem, "halo", opcode, ("sm_90a",), MMA=mma, WARPS=warps, **defines)


def variants(problem: Convolution, warps: int = WARPS) -> Iterator[Function]:
    return (_function(problem, task, warps) for task in TASKS)


def _planes(work: Work, layout: Layout) -> Struct:
    """Each is the image's columns that are a stride apart, from some first one."""
    s = work.sizes
    maps: list[TensorMap | None] = [None] * MOST_STRIDE
    first_columns = [0] * MOST_STRIDE
    row = s.width * s.channels
    for plane in range(s.stride_w):
        first_columns[plane], phase = divmod(plane - s.padding_w, s.stride_w)
        maps[plane] = TensorMap(
            "x",
            work.problem.dtype,
            shape=(s.batch, s.height, ceil_div(s.width - phase, s.stride_w), s.channels),
            box=layout.box,
            swizzle_bytes=layout.swizzle_bytes,
            offset_bytes=phase * s.channels * ELEMENT_BYTES,
            strides=(s.height * row, row, s.stride_w * s.channels, 1),
        )
    return Struct(x=maps, first_columns=first_columns)


def _halo(layout: Layout) -> Struct:
    _, height, width, _ = layout.box
    return Struct(
        height=height,
        width=width,
        panels=layout.panels,
        panel_chunks=layout.panel_chunks,
        box_bytes=layout.box_bytes,
        panel_bytes=layout.panel_bytes,
        swizzle=max(0, layout.swizzle_bytes - CHUNK_BYTES),
    )


def _shared(layout: Layout, most_stages: int) -> tuple[Struct, int]:
    """halo.cu's SharedLayout, and where it ends."""
    stages = min(most_stages, layout.room, layout.own_tiles)
    filters = stages * layout.stage_bytes
    table = filters + layout.filter_bytes
    barriers = table + layout.table_bytes
    shared = Struct(
        stages=stages,
        stage_bytes=layout.stage_bytes,
        filters=filters,
        filter_pitch=layout.filter_pitch,
        table=table,
        barriers=barriers,
    )
    return shared, barriers + stages * STAGE_BARRIER_BYTES


def plan(
    work: Work,
    tile: Tile | None = None,
    *,
    fragments_m: int = 0,
    warps: int = WARPS,
    most_stages: int = MOST_STAGES,
) -> Plan | Unsupported:
    """The cost model chooses the tile, among those of `fragments_m` unless that is 0."""
    if reason := objection(work):
        return Unsupported(reason)
    tile = tile or best_tile(work.sizes, work.hardware, fragments_m)
    if not tile:
        return Unsupported("a group's filters and two tiles of pixels do not fit in shared memory")
    layout = Layout(in_chunks(work.sizes), work.hardware, tile)
    shared, shared_bytes = _shared(layout, most_stages)
    params = _planes(work, layout) | Struct(
        arrays=work.arrays,
        group_chunks=layout.group_chunks,
        group_filters=layout.s.group_filters,
        slabs=divisor(layout.slabs),
        slab_groups=tile.slab_groups,
        slab_filters=layout.slab_filters,
        slab_blocks=layout.slab_blocks,
        tiles=layout.tiles,
        tiles_across=divisor(layout.tiles_across),
        tiles_down=divisor(layout.tiles_down),
        columns=divisor(tile.columns),
        rows=divisor(tile.rows),
        images=tile.images,
        tasks=layout.tasks,
        slab_tasks=divisor(layout.slab_tasks),
        group_tasks=divisor(layout.group_tasks),
        halo=_halo(layout),
        shared=shared,
    )
    launch = Launch(
        _function(work.problem, tile.task, warps),
        grid=(layout.slabs * layout.slab_blocks,),
        block=(32 * warps + 32,),
        arguments=(params,),
        shared_bytes=shared_bytes,
        dependent=True,
    )
    return Plan((launch,))
