"""Each kernel's launch."""

from dataclasses import replace

from rooftile.parts.gemm import hopper
from rooftile.parts.gemm.choices import (
    BAND_ROWS,
    FEW_ROWS_SHORT_K,
    FEW_ROWS_SHORT_WARPS,
    FEW_ROWS_STEP,
    GPC_BLOCKS,
    NARROW_THREADS,
    UNALIGNED_STEP,
    UNALIGNED_WARPS,
    Choice,
)
from rooftile.parts.gemm.functions import (
    PACKED_PER_THREAD,
    PACKED_VECTORS_PER_THREAD,
    SUMMED_ROWS,
    SUMMED_WIDTH,
    THREADS,
    Form,
    config_of,
    function_of,
    mma_block,
    pack_function,
    skewed_shared_bytes,
    sum_slices_function,
)
from rooftile.parts.gemm.hopper import GATE_GROUP, GemmConfig
from rooftile.parts.gemm.views import ALIGNMENT, View, Work, round_up
from rooftile.spec import WORKSPACE, Hardware, Launch, Pointer, Struct, ceil_div

MOST_GRID_ROWS = 65535
# The copy counts its threads in 32 bits.
MOST_PACKING_THREADS = 2**31 - 1
# Against so few lines an operand streams from DRAM, which serves 256 bytes at a time more quickly.
MOST_STREAMED_LINES = 256
# Under this many K tiles, the wave barrier is not used: see rooftile/tile_scheduler.cuh.
LEAST_PACED_K_TILES = 64
# For FP8, the most K tiles between promotions. Each costs about one K tile's time in the largest tile.
PROMOTION_INTERVAL = 32
# cuBLASLt splits K for an output this small, which shortens its sums. So ours are shorter still.
SMALL_OUTPUT = 1 << 20
SMALL_OUTPUT_PROMOTION_INTERVAL = 8


def _address(view: View) -> Pointer | None:
    """An empty array may have none."""
    return view.pointer if min(view.shape) else None


def _strided(view: View) -> Struct:
    batch_stride, line_stride, k_stride = view.strides
    # A lone stored row may have any pitch, but even an empty cp.async of a later row must be aligned.
    _, stored_rows, _ = view.stored_shape
    if stored_rows == 1 and view.major == "K":
        line_stride = 0
    elif stored_rows == 1:
        k_stride = 0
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


def direct(work: Work, choice: Choice, hardware: Hardware) -> Launch:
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
    function = function_of(Form.of(work), choice.variant)
    return Launch(function, (blocks,), (THREADS,), (params,))


def few_rows(work: Work, choice: Choice, _: Hardware) -> Launch:
    function = function_of(Form.of(work), choice.variant)
    warps = choice.group
    tiles_a_block = 1
    if work.k <= FEW_ROWS_SHORT_K:
        # With one such tile a block, the GPU could not start the blocks as fast as DRAM feeds them.
        warps = ceil_div(work.k, FEW_ROWS_STEP)
        tiles_a_block = FEW_ROWS_SHORT_WARPS // warps
    blocks = ceil_div(accumulator_columns(work), choice.tile_n * tiles_a_block)
    params = Struct(a=_strided(work.a), b=_strided_b(work), problem=_problem(work))
    return Launch(function, (blocks, work.out.shape[0]), (32 * warps, tiles_a_block), (params,))


def mma(work: Work, choice: Choice, _: Hardware) -> Launch:
    function = function_of(Form.of(work), choice.variant)
    threads, shared_bytes = mma_block(choice.variant)
    batches, m, _n = work.out.shape
    across = ceil_div(accumulator_columns(work), choice.tile_n)
    tiles = batches * ceil_div(m, choice.tile_m) * across
    params = Struct(
        a=_strided(work.a), b=_strided_b(work), slices=_slices(work, choice), problem=_problem(work)
    )
    return Launch(function, (tiles, choice.slices), (threads,), (params,), shared_bytes)


def skewed(work: Work, choice: Choice, _: Hardware) -> Launch:
    function = function_of(Form.of(work), choice.variant)
    batches, m, n = work.out.shape
    tiles = batches * ceil_div(m, choice.tile_m) * ceil_div(n, choice.tile_n)
    params = Struct(a=_strided(work.a), b=_strided(work.b), problem=_problem(work))
    return Launch(
        function, (tiles,), (choice.tile_m,), (params,), skewed_shared_bytes(choice.variant)
    )


def weighted_sum(work: Work, choice: Choice, _: Hardware) -> Launch:
    function = function_of(Form.of(work), choice.variant)
    batches, m, n = work.out.shape
    params = Struct(a=_strided(work.a), b=_strided(work.b), problem=_problem(work))
    return Launch(function, (ceil_div(n, choice.tile_n), batches, m), (THREADS,), (params,))


def _tile_a_warp(work: Work, choice: Choice, threads: int, **more: int) -> Launch:
    function = function_of(Form.of(work), choice.variant)
    batches, m, n = work.out.shape
    tiles = batches * ceil_div(m, choice.tile_m) * ceil_div(n, choice.tile_n)
    params = Struct(a=_strided(work.a), b=_strided(work.b), **more, problem=_problem(work))
    return Launch(function, (ceil_div(tiles, threads // 32),), (threads,), (params,))


def shallow(work: Work, choice: Choice, _: Hardware) -> Launch:
    def has_vectors(view: View) -> int:
        return int(view.major == "K" and view.is_aligned and work.k % 8 == 0)

    return _tile_a_warp(
        work, choice, THREADS, a_has_vectors=has_vectors(work.a), b_has_vectors=has_vectors(work.b)
    )


def narrow(work: Work, choice: Choice, _: Hardware) -> Launch:
    return _tile_a_warp(work, choice, NARROW_THREADS)


def unaligned(work: Work, choice: Choice, _: Hardware) -> Launch:
    function = function_of(Form.of(work), choice.variant)
    batches, m, n = work.out.shape
    tiles = batches * ceil_div(m, choice.tile_m) * ceil_div(n, choice.tile_n)
    warps = min(UNALIGNED_WARPS, ceil_div(work.k, UNALIGNED_STEP))
    partial_sums_bytes = 4 * warps * choice.tile_m * choice.tile_n
    params = Struct(a=_strided(work.a), b=_strided(work.b), problem=_problem(work))
    return Launch(function, (tiles,), (32 * warps,), (params,), partial_sums_bytes)


def _lines(work: Work, view: View) -> int:
    if view is not work.b:
        return view.shape[1]
    return 2 * view.shape[1] if work.values else accumulator_columns(work)


def _wgmma_operands(work: Work, choice: Choice) -> tuple[View, View]:
    return (work.b, work.a) if choice.swapped else (work.a, work.b)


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
    tiles: int = hopper.cluster_tiles(
        m, accumulator_columns(work), choice.tile_m, choice.tile_n, choice.group
    )
    return batches * tiles


def _is_narrow(down: int, across: int) -> bool:
    """Then tiles go row by row. A GPC gets the same ones, and DRAM is quicker if a line's readers are neighbours."""
    return across <= BAND_ROWS and across < down


def persistent(work: Work, choice: Choice, hardware: Hardware) -> Launch:
    tiles = _cluster_tiles(work, choice)
    room = hardware.sm_count // choice.group
    assert tiles <= room or not choice.one_tile
    form = Form.of(work)
    config = config_of(form, choice.variant)
    function = function_of(form, choice.variant)
    is_paced = counter_bytes(work, choice, hardware) > 0
    params = Struct(
        operands=_operands(work, choice, config),
        c=work.out.tensor_map(config.c_box, _map_kind(config)),
        promotion_interval=_promotion_interval(work),
        band_rows=_persistent_band_rows(work, choice, config),
        arrivals=Pointer(WORKSPACE) if is_paced else None,
        problem=_problem(work),
    )
    return config.launch(function, hopper.fewest_clusters(tiles, room), params)


def odd_rows(work: Work, choice: Choice, hardware: Hardware) -> Launch:
    form = Form.of(work)
    config = config_of(form, choice.variant)
    params = Struct(
        operands=_operands(work, choice, config),
        band_rows=_persistent_band_rows(work, choice, config),
        problem=_problem(work),
    )
    blocks = hopper.fewest_clusters(_cluster_tiles(work, choice), hardware.sm_count)
    return config.launch(function_of(form, choice.variant), blocks, params)


def _persistent_band_rows(work: Work, choice: Choice, config: GemmConfig) -> int:
    down = ceil_div(work.out.shape[1], choice.tile_m)
    across = ceil_div(accumulator_columns(work), choice.tile_n)
    return 1 if _is_narrow(down, across) else config.band_rows


def _band_rows(down: int, across: int, waves: int) -> int:
    """A last band of one row would share only A. Over several waves, B must not be read from DRAM again."""
    if _is_narrow(down, across):
        return 1
    if waves > 1 and down < across:
        return min(down, GPC_BLOCKS)
    return next((rows for rows in (BAND_ROWS, 5, 3) if down % rows != 1), BAND_ROWS)


def split_k(work: Work, choice: Choice, hardware: Hardware, *, overlapping: bool = False) -> Launch:
    # It prefetches no B into L2 before its dependent wait: alone that costs up to 2 us.
    form = Form.of(work)
    config = config_of(form, choice.variant)
    function = function_of(form, choice.variant)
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
    batches, m, _ = work.out.shape
    blocks = batches * ceil_div(m, SUMMED_ROWS) * ceil_div(accumulator_columns(work), SUMMED_WIDTH)
    params = Struct(
        partials=partials.pointer, pitch=partials.strides[1], slices=slices, problem=_problem(work)
    )
    return Launch(sum_slices_function(Form.of(work)), (blocks,), (THREADS,), (params,))


def _matrices(view: View) -> Struct:
    batch_stride, row_stride, column_stride = view.strides
    return Struct(
        first=_address(view),
        batch_stride=batch_stride,
        row_stride=row_stride,
        column_stride=column_stride,
    )


def _vectors(source: View, destination: View, *, fills_padding: bool) -> tuple[int, Struct]:
    """The threads of a copy in vectors, or 0 if it must move elements; and pack.cu's Vectors."""
    batches, rows, columns = destination.shape
    per_vector = ALIGNMENT // source.size
    most_lead = 0 if destination.is_aligned else per_vector - 1
    # A pair of threads writes a whole sector.
    per_row = round_up(ceil_div(most_lead + columns, per_vector * PACKED_VECTORS_PER_THREAD), 2)
    threads = batches * rows * per_row
    are_contiguous = source.strides[2] == destination.strides[2] == 1
    if not are_contiguous or columns < 2 * per_vector or threads > MOST_PACKING_THREADS:
        threads = 0
    batch_stride, row_stride, _ = source.strides
    return threads, Struct(
        threads=threads,
        threads_per_row=per_row,
        room=round_up(columns, per_vector) if fills_padding else columns,
        source_span=(batches - 1) * batch_stride + (rows - 1) * row_stride + columns,
    )


def pack(source: View, destination: View, *, fills_padding: bool = False) -> Launch:
    """Threads run along the destination's contiguous axis.

    With `fills_padding`, it may write anything from the end of a row to the end of that vector.
    """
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
    threads, vectors = _vectors(source, destination, fills_padding=fills_padding)
    if threads:
        blocks = ceil_div(threads, THREADS)
    params = Struct(
        source=_matrices(source),
        destination=_matrices(destination),
        rows=rows,
        columns=columns,
        column_bits=column_bits,
        vectors=vectors,
    )
    return Launch(pack_function(source.size), (blocks,), (THREADS,), (params,))


LAUNCHES = {
    each.__name__: each
    for each in (
        direct,
        few_rows,
        mma,
        narrow,
        odd_rows,
        persistent,
        shallow,
        skewed,
        split_k,
        unaligned,
        weighted_sum,
    )
}
