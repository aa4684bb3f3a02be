"""The launches of the sparse GEMM and of the compression."""

from pathlib import Path

from rooftile.formats import storage
from rooftile.parts.gemm.grouped import objection
from rooftile.parts.gemm.hopper import LINE_BYTES, MOST_SHARED_BYTES, GemmConfig, cluster_tiles
from rooftile.spec import (
    OUTPUT,
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Struct,
    TensorMap,
    Unsupported,
    ceil_div,
)
from rooftile.spec.variants import variant

from .packing import TILE_M, packed_tensor, tile_k
from .problems import Compress, Sparse

HERE = Path(__file__).parent
BLOCK_ROWS = 2 * TILE_M
CLUSTER = 2
# The widest first, so that it wins a tie. Its accumulators take 208 of a consumer's 240 registers.
WIDTHS = (208, 192, 176, 160, 128, 64)
# With FP32 accumulation, one half's fresh accumulators take half as many registers again.
FP32_ACCUMULATE_WIDTHS = (128, 64)
# A K tile takes as long as this many more columns would, for loading A.
COLUMNS_FOR_A = 40
# Twice a dense GEMM's, since a row of A has half the bytes.
BAND_ROWS = 4096
OPCODES = {
    "f16": "HGMMA.SP.64x{}x32.F32",
    "bf16": "HGMMA.SP.64x{}x32.F32.BF16",
    "e4m3": "QGMMA.SP.64x{}x64.F32.E4M3.E4M3",
}


def _widths(problem: Sparse) -> tuple[int, ...]:
    return FP32_ACCUMULATE_WIDTHS if problem.fp32_accumulate else WIDTHS


def _config(problem: Sparse, width: int) -> GemmConfig:
    packed_tile = packed_tensor(TILE_M, tile_k(problem.dtype), problem.dtype)
    return GemmConfig(
        problem.dtype,
        problem.out_dtype,
        TILE_M,
        width,
        CLUSTER,
        fp32_accumulate=problem.fp32_accumulate,
        dependent=True,
        # A packed tile for each consumer.
        packed_a_bytes=2 * packed_tile.shape[2] * LINE_BYTES,
        budget_bytes=MOST_SHARED_BYTES,
    )


def _function(problem: Sparse, width: int) -> Function:
    opcode = OPCODES[problem.dtype].format(width)
    return _config(problem, width).function("gemm_sparse", HERE / "gemm_sparse.cu", opcode)


def gemm_variants(problem: Sparse, _target: str) -> list[Function]:
    return [_function(problem, width) for width in _widths(problem)]


def compress_variants(problem: Compress, _target: str) -> list[Function]:
    bits = 8 * storage(problem.dtype).itemsize
    return [variant("compress", HERE / "compress.cu", BITS=f"uint{bits}_t")]


def gemm(
    problem: Sparse, case: Case, hardware: Hardware, width: int | None = None
) -> Plan | Unsupported:
    m, n, k = (case[side] for side in "mnk")
    tensors = problem.tensors(case)
    depth = tile_k(problem.dtype)
    if not m * n:
        return Plan(())
    if m % TILE_M or k % depth:
        return Unsupported(f"M must be a multiple of {TILE_M}, and K of {depth}")
    if reason := objection(hardware, 1, tensors.items()):
        return Unsupported(reason)
    room = hardware.sm_count // CLUSTER

    def tiles(tile_n: int) -> int:
        return int(cluster_tiles(m, n, BLOCK_ROWS, tile_n, CLUSTER))

    width = width or min(
        _widths(problem), key=lambda w: ceil_div(tiles(w), room) * (w + COLUMNS_FOR_A)
    )
    a, b, out = tensors.values()
    config = _config(problem, width)
    function = _function(problem, width)
    params = Struct(
        a=TensorMap("a", a.dtype, a.shape, (1, 1, *a.shape[2:]), strides=a.element_strides),
        b=TensorMap("b", b.dtype, b.shape, config.b_box, strides=b.element_strides),
        c=TensorMap(OUTPUT, out.dtype, out.shape, config.c_box, strides=out.element_strides),
        m=m,
        n=n,
        k=k,
        band_rows=BAND_ROWS // (BLOCK_ROWS * CLUSTER),
    )
    return Plan((config.launch(function, min(tiles(width), room), params),))


def compress(problem: Compress, case: Case, hardware: Hardware) -> Plan | Unsupported:
    x, out, counts = problem.tensors(case).values()
    if not counts.size:
        return Plan(())
    pitch, inner = x.element_strides
    band_stride, *within = out.element_strides
    if (
        inner != 1
        or (pitch | x.offset | out.offset | band_stride) % 16
        or within != [out.shape[2] * 128, 128, 1]
    ):
        return Unsupported("rows must be contiguous, and start at multiples of 16 elements")
    (function,) = compress_variants(problem, hardware.target)
    params = Struct(
        x=Pointer("x"),
        pitch=pitch,
        out=Pointer(OUTPUT),
        band_stride=band_stride,
        unpruned=Pointer("unpruned"),
        k_tiles=counts.shape[1],
    )
    return Plan((Launch(function, (counts.size,), (256,), (params,)),))
