"""The GEMMs that a layer needs: transposed, strided, batched, fused, and in other types."""

from typing import Any

from rooftile.parts.gemm.epilogues import (
    ALPHA,
    BETA_C,
    BIAS,
    EXACT_GELU,
    GELU,
    LINE_SCALES,
    RELU,
    RESIDUAL,
    SILU,
    TENSOR_SCALES,
    Activation,
    Affine,
    Epilogue,
)
from rooftile.parts.gemm.joined import Joined
from rooftile.parts.gemm.problem import Gemm

SWIGLU = Epilogue((SILU,), gated=True)


def _sixteen_bit(dtype: str, suffix: str, **fields: Any) -> Gemm:
    return Gemm(f"gemm_{dtype}{suffix}", dtype, "tensor", dtype, **fields)


def _fused(dtype: str, suffix: str, *steps: Affine | Activation) -> Gemm:
    return _sixteen_bit(dtype, suffix, epilogue=Epilogue(steps))


def _usual_forms(dtype: str) -> list[Gemm]:
    return [
        _sixteen_bit(dtype, "_nn", layout="nn"),
        _sixteen_bit(dtype, "_tn", layout="tn"),
        _sixteen_bit(dtype, "_tt", layout="tt"),
        _sixteen_bit(dtype, "_batched", batched=True, any_layout=True),
        _fused(dtype, "_bias", BIAS),
    ]


def _fp8(suffix: str, scales: Affine, *, fp32_accumulate: bool) -> Gemm:
    epilogue = Epilogue((scales,))
    return Gemm(
        f"gemm_e4m3{suffix}",
        "e4m3",
        "tensor",
        "bf16",
        epilogue=epilogue,
        fp32_accumulate=fp32_accumulate,
    )


def _joined(pieces: int, *, constant_b: bool) -> Joined:
    suffix = "_constant_b" if constant_b else ""
    name = f"gemm_bf16_joined{pieces}{suffix}"
    return Joined(name, "bf16", "tensor", "bf16", constant_b=constant_b, pieces=pieces)


def _joined_swiglu(*, constant_b: bool) -> Joined:
    suffix = "_constant_b" if constant_b else ""
    name = f"gemm_bf16_joined2_swiglu{suffix}"
    return Joined(name, "bf16", "tensor", "bf16", epilogue=SWIGLU, constant_b=constant_b)


GEMMS = [
    _sixteen_bit("f16", ""),
    *_usual_forms("f16"),
    *_usual_forms("bf16"),
    _sixteen_bit("bf16", "_strided", padded=True),
    _sixteen_bit("bf16", "_batched_shared", batched=True, shared_a=True),
    _fused("bf16", "_alpha_beta", ALPHA, BETA_C),
    _fused("bf16", "_bias_relu", BIAS, RELU),
    _fused("bf16", "_bias_gelu", BIAS, GELU),
    _fused("bf16", "_bias_exact_gelu", BIAS, EXACT_GELU),
    _fused("bf16", "_bias_silu", BIAS, SILU),
    _fused("bf16", "_bias_residual", BIAS, RESIDUAL),
    _sixteen_bit("bf16", "_swiglu", epilogue=SWIGLU),
    Gemm("gemm_tf32", "tf32", "tensor", "f32"),
    Gemm("gemm_s8", "s8", "tensor", "s32"),
    _fp8("_rowwise", LINE_SCALES, fp32_accumulate=True),
    _fp8("_rowwise_fast", LINE_SCALES, fp32_accumulate=False),
    # The same GEMM as gemm_e4m3, on layers' shapes and on views.
    _fp8("_fp32_sums", TENSOR_SCALES, fp32_accumulate=True),
    _sixteen_bit("bf16", "_constant_b", constant_b=True),
    _joined(2, constant_b=False),
    _joined(3, constant_b=False),
    _joined(2, constant_b=True),
    _joined(3, constant_b=True),
    _joined_swiglu(constant_b=False),
    _joined_swiglu(constant_b=True),
]
