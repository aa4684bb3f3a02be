"""The ladder's steps, in order."""

from rooftile.parts.gemm.functions import pack_function
from rooftile.spec import Function, Kernel

from ..problems import GEMM_F16_F32
from .hopper import Wgmma
from .portable import (
    MMA_SYNC,
    PIPELINED,
    SIMT,
    WMMA,
    Planner,
    plan_pipelined,
    small_tiles,
    teaching,
)
from .tile import TILE_KERNELS

K8_LAYOUT = "fragments/m16n8k8_f16"
K16_LAYOUT = "fragments/m16n8k16_f16"
WGMMA_LAYOUTS = ("fragments/wgmma_accumulator", "fragments/tma_swizzle_128")
ALL_LAYOUTS = (K8_LAYOUT, K16_LAYOUT, *WGMMA_LAYOUTS, "fragments/stmatrix_x4")
HOPPER_STEPS = {
    "wgmma_tma": Wgmma("wgmma_tma", cluster=1, persistent=False),
    "wgmma_specialised": Wgmma("wgmma_specialised", cluster=1, persistent=False),
    "wgmma_persistent": Wgmma("wgmma_specialised", cluster=1),
    "wgmma_multicast": Wgmma("wgmma_specialised"),
    "wgmma_overlap": Wgmma("wgmma_overlap"),
    "wgmma_staggered": Wgmma("wgmma_overlap", staggered=True),
    "wgmma_stream_k": Wgmma("wgmma_overlap", staggered=True, stream_k=True),
}


def step(name: str, functions: tuple[Function, ...], plan: Planner, *requires: str) -> Kernel:
    return Kernel(name, GEMM_F16_F32, functions, plan, requires=requires, sustained=False)


LADDER = [
    step("simt", (SIMT,), teaching(small_tiles(SIMT))),
    step("wmma", (WMMA,), teaching(small_tiles(WMMA, m=16, n=16, k=8))),
    step("mma_sync", (MMA_SYNC,), teaching(small_tiles(MMA_SYNC, n=8, k=8)), K8_LAYOUT),
    step(
        "mma_pipelined", (PIPELINED, pack_function(2), pack_function(4)), plan_pipelined, K16_LAYOUT
    ),
    *(
        step(name, (variant.function,), variant.plan, *WGMMA_LAYOUTS)
        for name, variant in HOPPER_STEPS.items()
    ),
    *TILE_KERNELS,
]
