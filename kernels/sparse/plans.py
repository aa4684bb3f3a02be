"""The launches of the sparse product and of the compression."""

from pathlib import Path

from rooftile.formats import storage
from rooftile.spec import (
    OUTPUT,
    Argument,
    Case,
    Hardware,
    Launch,
    Plan,
    Pointer,
    TensorMap,
    Unsupported,
)
from rooftile.spec.variants import integers, pitched, variant

from ..gemm.tiling import TILINGS, Tiling
from ..grouped.launches import objection
from .packing import TILE_M, tile_k
from .problems import Compress, Sparse

HERE = Path(__file__).parent
OPCODES = {
    "f16": "HGMMA.SP.64x{}x32.F32",
    "bf16": "HGMMA.SP.64x{}x32.F32.BF16",
    "e4m3": "QGMMA.SP.64x{}x64.F32.E4M3.E4M3",
}


def product(
    problem: Sparse, case: Case, hardware: Hardware, tiling: Tiling | None = None
) -> Plan | Unsupported:
    (m, n, k), tensors, depth = (
        (case[side] for side in "mnk"),
        problem.tensors(case),
        tile_k(problem.dtype),
    )
    if not m * n:
        return Plan(())
    if m % TILE_M or k % depth:
        return Unsupported(f"M must be a multiple of {TILE_M}, and K of {depth}")
    if reason := objection(hardware, 1, tensors.items()):
        return Unsupported(reason)
    tiling = tiling or min(
        (each for each in TILINGS if each.tile_m == TILE_M and each.tile_n != 192),
        key=lambda each: each.clocks(each.tiles(m, n), k // depth, hardware),
    )
    a, b, out = tensors.values()
    maps = (
        TensorMap("a", a.dtype, a.shape, (1, 1, *a.shape[2:]), strides=a.element_strides),
        TensorMap(
            "b",
            b.dtype,
            b.shape,
            (tiling.tile_n // tiling.cluster, depth),
            strides=b.element_strides,
        ),
        TensorMap(OUTPUT, out.dtype, (1, m, n), (1, 16, 64), pitch=out.element_strides[0]),
    )
    clusters = min(tiling.tiles(m, n), hardware.sm_count // tiling.cluster)
    opcode = OPCODES[problem.dtype].format(tiling.tile_n)
    arguments: tuple[Argument, ...] = (*maps, *integers(m, n, k))
    return Plan(
        (
            tiling.launch(
                HERE / "gemm_sparse.cu",
                arguments,
                clusters,
                dtype=b.dtype,
                out_dtype=out.dtype,
                opcode=opcode,
            ),
        )
    )


def compress(problem: Compress, case: Case, _: Hardware) -> Plan | Unsupported:
    x, out, counts = problem.tensors(case).values()
    if not counts.size:
        return Plan(())
    (pitch, inner), (band_stride, *within) = x.element_strides, out.element_strides
    if (
        inner != 1
        or (pitch | x.offset | out.offset | band_stride) % 16
        or within != [out.shape[2] * 128, 128, 1]
    ):
        return Unsupported("rows must be contiguous, and start at multiples of 16 elements")
    function = variant(
        "compress", HERE / "compress.cu", BITS=f"uint{8 * storage(x.dtype).itemsize}_t"
    )
    arguments = (
        *pitched("x", x),
        *pitched(OUTPUT, out),
        Pointer("unpruned"),
        *integers(counts.shape[1]),
    )
    return Plan((Launch(function, (counts.size,), (256,), arguments),))
