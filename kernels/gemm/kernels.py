"""Our GEMMs: the ladder, and `gemm/auto` on every problem."""

from dataclasses import replace

from rooftile.parts.gemm.choices import TECHNIQUES

from .auto.kernels import auto, portable
from .auto.problems import GEMMS
from .ladder.kernels import LADDER
from .models import GEMM_MODELS
from .problems import GEMM_BF16, GEMM_E4M3, GEMM_E4M3_FAST, GEMM_F16_F32, GEMM_HELD_OUT

SERVES = (
    "gemm_f16*",
    "gemm_bf16*",
    "gemm_e4m3",
    "gemm_e4m3_fast",
    "gemm_e4m3_fp32_sums",
    "gemm_e4m3_rowwise*",
    "gemm_tf32",
    "gemm_s8",
    "gemm_held_out",
    "gemm_models",
)

KERNELS = [
    *LADDER,
    *map(auto, (GEMM_F16_F32, GEMM_BF16, GEMM_E4M3, GEMM_E4M3_FAST)),
    portable(),
    replace(auto(GEMM_F16_F32), problem=GEMM_HELD_OUT, takes=None),
    replace(auto(GEMM_BF16), problem=GEMM_MODELS, takes=None),
    *(auto(GEMM_MODELS, without=technique) for technique in TECHNIQUES),
    *map(auto, GEMMS),
]
