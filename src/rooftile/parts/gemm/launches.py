"""Each kernel's variants and its launch."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from rooftile.parts.gemm import hopper
from rooftile.parts.gemm.choices import (
    BAND_ROWS,
    FEW_ROWS_WARPS,
    GPC_BLOCKS,
    MMA_TILES,
    Choice,
    occupancy,
)
from rooftile.parts.gemm.hopper import GATE_GROUP, GemmConfig
from rooftile.parts.gemm.views import View, Work, round_up
from rooftile.spec import (
    CUDA_TYPES,
    WORKSPACE,
    Function,
    Hardware,
    Launch,
    Pointer,
    Struct,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import variant

HERE = Path(__file__).parent
PORTABLE = targets_from("sm_80")
THREADS = 256
PACKED_PER_THREAD = 8
MOST_GRID_ROWS = 65535
# Against so few lines an operand streams from DRAM, which serves 256 bytes at a time more quickly.
MOST_STREAMED_LINES = 256
# The partial sums that a block of sum_slices takes: one vector for each thread.
SUMMED_ROWS = 8
SUMMED_WIDTH = 128
# Under this many K tiles, the wave barrier is not used: see rooftile/tile_scheduler.cuh.
LEAST_PACED_K_TILES = 64
# For FP8, the most K tiles between promotions. Each costs about one K tile's time in the largest tile.
PROMOTION_INTERVAL = 32
# cuBLASLt splits K for an output this small, which shortens its sums. So ours are shorter still.
SMALL_OUTPUT = 1 << 20
SMALL_OUTPUT_PROMOTION_INTERVAL = 8
MMA = {
    "f16": ("mma_m16n8k16", "HMMA.16816.F32"),
    "bf16": ("mma_m16n8k16_bf16", "HMMA.16816.F32.BF16"),
}
ELEMENTS = {**CUDA_TYPES, "tf32": "float", "s8": "int8_t"}
Defines = dict[str, int | str]


@cache
def _path(source: str) -> Path:
    return HERE / f"{source}.cu"


def _shared_defines(work: Work) -> Defines:
    """Those of variant.cuh."""
    epilogue = work.epilogue
    has_vectors = work.matrix_pitch % 8 == 0 and work.out.shape[2] % 8 == 0
    return {
        "EPILOGUE_STEPS": epilogue.cuda_steps,
        "PIECES": len(work.pieces) or 1,
        "GATED": int(epilogue.gated),
        "GATES_APART": int(work.values is not None),
        "ALIGNED_ROWS": int(epilogue.matrix is not None and has_vectors),
    }


def _function(source: str, work: Work, defines: Defines, opcode: str = "EXIT") -> Function:
    """Of a kernel that uses no wgmma."""
    defines = {"OUTPUT": work.out.dtype.upper(), **_shared_defines(work), **defines}
    return variant(f"gemm_{source}", _path(source), opcode, PORTABLE, **defines)


def _address(view: View) -> Pointer | None:
    """An empty array may have none."""
    return view.pointer if min(view.shape) else None


def _strided(view: View) -> Struct:
    batch_stride, line_stride, k_stride = view.strides
    return Struct(
        first=_address(view), batch_stride=batch_stride, line_stride=line_stride, k_stride=k_stride
    )


def _strided_b(work: Work) -> Struct:
    if work.values:
        return Struct(gates=_strided(work.b), values=_strided(work.values), lines=work.b.shape[1])
    if not work.pieces:
        return _strided(work.b)
    return Struct(pieces=[_strided(piece) for piece in work.pieces], seams=work.seams)


def _problem(work: Work) -> Struct:
    out = work.out
    batches, m, n = out.shape
    return Struct(
        out=out.pointer,
        out_pitch=out.strides[1],
        out_batch_stride=out.strides[0],
        batches=batches,
        m=m,
        n=n,
        k=work.k,
        epilogue=work.epilogue.params(out.dtype, work.matrix_pitch, *work.corner),
    )


def _slices(work: Work, choice: Choice, parts: int = 1) -> Struct:
    k_tiles = ceil_div(work.k * work.a.size, hopper.LINE_BYTES)
    least, longer = divmod(k_tiles, choice.slices * parts)
    return Struct(count=choice.slices, least_k_tiles=least, longer_parts=longer)


def _bits(count: int) -> int:
    """Of the least power of two that is at least `count`."""
    return max(0, count - 1).bit_length()


def accumulator_columns(work: Work) -> int:
    n = work.out.shape[2] * work.epilogue.spread
    return round_up(n, 2 * GATE_GROUP) if work.interleaved else n


def direct_lanes(outputs: int, k: int, sm_count: int) -> int:
    """Threads share an element's K only while the GPU has threads to spare."""
    return 1 << min(5, _bits(k // 4), _bits(2 * THREADS * sm_count // outputs))


def direct_function(work: Work) -> Function:
    return _function("direct", work, {"ELEMENT": ELEMENTS[work.a.dtype], "THREADS": THREADS})


def direct(work: Work, _: Choice, hardware: Hardware) -> Launch:
    batches, m, n = work.out.shape
    lane_bits = _bits(direct_lanes(batches * m * n, work.k, hardware.sm_count))
    column_bits = min(_bits(n), _bits(THREADS) - lane_bits)
    blocks = (
        batches * ceil_div(m, THREADS >> lane_bits >> column_bits) * ceil_div(n, 1 << column_bits)
    )
    params = Struct(
        a=_strided(work.a),
        b=_strided_b(work),
        lane_bits=lane_bits,
        column_bits=column_bits,
        problem=_problem(work),
    )
    return Launch(direct_function(work), (blocks,), (THREADS,), (params,))


def few_rows(work: Work, choice: Choice, _: Hardware) -> Launch:
    instruction, opcode = MMA[work.a.dtype]
    defines: Defines = {
        "MMA": instruction,
        "TILE_M": choice.tile_m,
        "MOST_WARPS": max(FEW_ROWS_WARPS),
        "CONSTANT_B": int(work.constant_b),
    }
    function = _function("few_rows", work, defines, opcode)
    grid = (ceil_div(accumulator_columns(work), choice.tile_n), work.out.shape[0])
    params = Struct(a=_strided(work.a), b=_strided_b(work), problem=_problem(work))
    return Launch(function, grid, (32 * choice.group,), (params,))


def mma(work: Work, choice: Choice, _: Hardware) -> Launch:
    instruction, opcode = MMA[work.a.dtype]
    tile_m = choice.tile_m
    tile_n = choice.tile_n
    warp_m, warp_n, stages = MMA_TILES[tile_m, tile_n]
    threads = 32 * tile_m * tile_n // (warp_m * warp_n)
    shared_bytes = stages * (tile_m + tile_n) * hopper.LINE_BYTES
    defines: Defines = {
        "MMA": instruction,
        "TILE_M": tile_m,
        "TILE_N": tile_n,
        "WARP_M": warp_m,
        "WARP_N": warp_n,
        "THREADS": threads,
        "STAGES": stages,
        "SHARED_BYTES": shared_bytes,
        "A_MAJOR": work.a.major,
        "B_MAJOR": work.b.major,
        "INTERLEAVED": int(work.interleaved),
    }
    function = _function("mma", work, defines, opcode)
    batches, m, _n = work.out.shape
    tiles = batches * ceil_div(m, tile_m) * ceil_div(accumulator_columns(work), tile_n)
    params = Struct(
        a=_strided(work.a), b=_strided_b(work), slices=_slices(work, choice), problem=_problem(work)
    )
    return Launch(function, (tiles, choice.slices), (threads,), (params,), shared_bytes)


def _lines(work: Work, view: View) -> int:
    if view is not work.b:
        return view.shape[1]
    return 2 * view.shape[1] if work.values else accumulator_columns(work)


def _gate_group(work: Work, choice: Choice) -> int:
    """Gates that lie apart from their values take a TMA box for each group, so the groups are large."""
    if not work.values:
        return GATE_GROUP
    if choice.kernel == "persistent" and choice.tile_n == 256:
        # Each half of this tile may be finished by itself: see rooftile/stagger.cuh.
        return choice.tile_n // 4
    return (choice.tile_m if choice.swapped else choice.tile_n) // 2


def _wgmma_operands(work: Work, choice: Choice) -> tuple[View, View]:
    return (work.b, work.a) if choice.swapped else (work.a, work.b)


def _config(work: Work, choice: Choice) -> GemmConfig:
    a, b = _wgmma_operands(work, choice)
    wgmma_side_of_b = "A" if choice.swapped else "B"
    return GemmConfig(
        a.dtype,
        work.out.dtype,
        choice.tile_m,
        choice.tile_n,
        a_major=a.major,
        b_major=b.major,
        fp32_accumulate=work.fp32_accumulate,
        dependent=True,
        constant=wgmma_side_of_b if work.constant_b else "NEITHER",
        gate_group=_gate_group(work, choice),
    )


def _hopper_function(
    source: str, work: Work, choice: Choice, config: GemmConfig, **own: int
) -> Function:
    # With FP32 accumulation, a wide tile is multiplied in two halves.
    in_halves = config.fp32_accumulate and config.tile_n > 192
    wgmma_n = config.tile_n // 2 if in_halves else config.tile_n
    opcode = hopper.OPCODES[config.dtype].format(wgmma_n)
    return config.function(
        f"gemm_{source}",
        _path(source),
        opcode,
        SWAPPED=int(choice.swapped),
        INTERLEAVED=int(work.interleaved),
        **_shared_defines(work),
        **own,
    )


def _map_kind(config: GemmConfig) -> str:
    return "MatrixBatch" if config.batched else "Matrix"


def _maps(work: Work, view: View, box: tuple[int, int], config: GemmConfig) -> Struct:
    """An operand's map and its edge's, as rooftile/loader.cuh describes them."""
    if work.values and view is work.b:
        return _half_maps(work, view, config)
    kind = "GatesAndValues" if work.interleaved and view is work.b else _map_kind(config)
    if view.major == "MN":
        whole = view.tensor_map(box, kind)
        return Struct(whole=whole, edge=whole)
    pieces = work.pieces if view is work.b and work.pieces else (view,)
    fetch_bytes = _fetch_bytes(work, view)
    whole = pieces[0].tensor_map(box, kind, fetch_bytes)
    rows, tile_k = box
    last_rows = _lines(work, view) % rows
    if not last_rows and len(pieces) == 1:
        return Struct(whole=whole, edge=whole)
    return Struct(
        whole=whole, edge=pieces[-1].tensor_map((last_rows or rows, tile_k), kind, fetch_bytes)
    )


def _half_maps(work: Work, half: View, config: GemmConfig) -> Struct:
    """The same for the gates or the values, where they lie apart."""
    fetch_bytes = _fetch_bytes(work, half)
    last_rows = half.shape[1] % config.gate_group or config.gate_group
    return Struct(
        whole=half.tensor_map((config.gate_group, config.tile_k), "Matrix", fetch_bytes),
        edge=half.tensor_map((last_rows, config.tile_k), "Matrix", fetch_bytes),
    )


def _fetch_bytes(work: Work, view: View) -> int:
    other_lines = work.out.shape[2 if view is work.a else 1]
    is_streamed = other_lines <= MOST_STREAMED_LINES and view.pitch * view.size % 256 == 0
    return 256 if is_streamed else 128


def _operands(work: Work, choice: Choice, config: GemmConfig) -> Struct:
    a, b = _wgmma_operands(work, choice)
    two = Struct(
        a=_maps(work, a, config.a_box, config),
        b=_maps(work, b, config.b_box, config),
        a_lines=_lines(work, a),
        b_lines=_lines(work, b),
        shared=int(a.shape[0] == 1) | int(b.shape[0] == 1) << 1,
    )
    if work.values:
        return Struct(two=two, values=_half_maps(work, work.values, config))
    if not work.pieces:
        return two
    box = config.a_box if choice.swapped else config.b_box
    fetch_bytes = _fetch_bytes(work, work.b)
    later = [piece.tensor_map(box, _map_kind(config), fetch_bytes) for piece in work.pieces[1:]]
    return Struct(two=two, later=later, seams=work.seams)


def _promotion_interval(work: Work) -> int:
    _, m, n = work.out.shape
    return SMALL_OUTPUT_PROMOTION_INTERVAL if m * n <= SMALL_OUTPUT else PROMOTION_INTERVAL


def counter_bytes(work: Work, choice: Choice, hardware: Hardware) -> int:
    """What persistent needs at the start of the workspace, for its wave barrier."""
    k_tiles = ceil_div(work.k * work.a.size, hopper.LINE_BYTES)
    if choice.kernel != "persistent" or k_tiles < LEAST_PACED_K_TILES:
        return 0
    room = hardware.sm_count // choice.group
    return 4 if _cluster_tiles(work, choice) > 2 * room else 0


def _cluster_tiles(work: Work, choice: Choice) -> int:
    batches, m, _ = work.out.shape
    tiles = hopper.cluster_tiles(
        m, accumulator_columns(work), choice.tile_m, choice.tile_n, choice.group
    )
    return batches * int(tiles)


def _boxes_outside_registers(work: Work) -> int | None:
    """Two can wait in the staging buffers, and a third in the last stage.

    That leaves registers for more accumulators, or for an epilogue's loads.
    """
    if work.fp32_accumulate:
        return 3
    has_loads = any(operand.axes for operand in work.epilogue.operands)
    return 2 if has_loads else None


def persistent(work: Work, choice: Choice, hardware: Hardware) -> Launch:
    tiles = _cluster_tiles(work, choice)
    room = hardware.sm_count // choice.group
    config = (
        _config(work, choice)
        ._replace(
            cluster=choice.group,
            # The producer has no registers to spare for a batch that it does not have.
            batched=work.out.shape[0] > 1,
            gated=work.epilogue.gated,
            one_tile=tiles <= room,
            staggered=choice.tile_m == 128 and not work.fp32_accumulate,
        )
        .holding_boxes(_boxes_outside_registers(work))
    )
    is_paced = counter_bytes(work, choice, hardware) > 0
    function = _hopper_function("paced" if is_paced else "persistent", work, choice, config)
    params = Struct(
        operands=_operands(work, choice, config),
        c=work.out.tensor_map(config.c_box, _map_kind(config)),
        promotion_interval=_promotion_interval(work),
        band_rows=config.band_rows,
        arrivals=Pointer(WORKSPACE) if is_paced else None,
        problem=_problem(work),
    )
    return config.launch(function, hopper.fewest_clusters(tiles, room), params)


def _band_rows(down: int, across: int, waves: int) -> int:
    """A last band of one row would share only A. Over several waves, B must not be read from DRAM again."""
    if across <= BAND_ROWS and across < down:
        # A GPC gets the same tiles either way, and DRAM is quicker if a line's readers are neighbours.
        return 1
    if waves > 1 and down < across:
        return min(down, GPC_BLOCKS)
    return next((rows for rows in (BAND_ROWS, 5, 3) if down % rows != 1), BAND_ROWS)


def split_k(work: Work, choice: Choice, hardware: Hardware, *, overlapping: bool = False) -> Launch:
    # It prefetches no B into L2 before its dependent wait: alone that costs up to 2 us.
    budget_bytes, blocks_per_sm = occupancy(choice)
    config = _config(work, choice)._replace(
        batched=True,
        split_k=True,
        one_tile=True,
        held_boxes=0,
        budget_bytes=budget_bytes,
    )
    function = _hopper_function("split_k", work, choice, config, BLOCKS_PER_SM=blocks_per_sm)
    batches = work.out.shape[0]
    a, b = _wgmma_operands(work, choice)
    rows = _lines(work, a)
    columns = _lines(work, b)
    down = ceil_div(rows, choice.tile_m * choice.down)
    across = ceil_div(columns, choice.tile_n * choice.across)
    cluster = choice.group * choice.down * choice.across
    blocks = down * across * cluster
    params = Struct(
        operands=_operands(work, choice, config),
        promotion_interval=_promotion_interval(work),
        parts=choice.group,
        m_bits=_bits(choice.down),
        n_bits=_bits(choice.across),
        overlapping=int(overlapping),
        band_rows=_band_rows(down, across, ceil_div(blocks, hardware.sm_count)),
        slices=_slices(work, choice, choice.group),
        problem=_problem(work),
    )
    grid = (blocks, batches * choice.slices)
    return Launch(
        function,
        grid,
        (config.threads,),
        (params,),
        config.shared_bytes,
        cluster=(cluster,) if cluster > 1 else None,
    )


def sum_slices(work: Work, partials: View, slices: int) -> Launch:
    defines: Defines = {"THREADS": THREADS, "ROWS": SUMMED_ROWS, "WIDTH": SUMMED_WIDTH}
    batches, m, _ = work.out.shape
    blocks = batches * ceil_div(m, SUMMED_ROWS) * ceil_div(accumulator_columns(work), SUMMED_WIDTH)
    params = Struct(
        partials=partials.pointer, pitch=partials.strides[1], slices=slices, problem=_problem(work)
    )
    return Launch(_function("sum_slices", work, defines), (blocks,), (THREADS,), (params,))


def pack_function(element_bytes: int) -> Function:
    return variant(
        "gemm_pack",
        _path("pack"),
        "EXIT",
        PORTABLE,
        ELEMENT=f"uint{8 * element_bytes}_t",
        THREADS=THREADS,
        PER_THREAD=PACKED_PER_THREAD,
    )


def _matrices(view: View) -> Struct:
    batch_stride, row_stride, column_stride = view.strides
    return Struct(
        first=_address(view),
        batch_stride=batch_stride,
        row_stride=row_stride,
        column_stride=column_stride,
    )


def pack(source: View, destination: View) -> Launch:
    """Threads run along the destination's contiguous axis."""
    if destination.major == "MN":
        batch_stride, line_stride, k_stride = source.strides
        source = replace(source, strides=(batch_stride, k_stride, line_stride))
        destination = destination.stored
    batches, rows, columns = destination.shape
    per_block = THREADS * PACKED_PER_THREAD
    # A square tile lets a transposing copy use all that it fetches.
    column_bits = min(_bits(columns), _bits(per_block) if source.strides[2] == 1 else 5)
    blocks = (
        batches * ceil_div(rows, per_block >> column_bits) * ceil_div(columns, 1 << column_bits)
    )
    params = Struct(
        source=_matrices(source),
        destination=_matrices(destination),
        rows=rows,
        columns=columns,
        column_bits=column_bits,
    )
    return Launch(pack_function(source.size), (blocks,), (THREADS,), (params,))


LAUNCHES = {each.__name__: each for each in (direct, few_rows, mma, persistent, split_k)}
