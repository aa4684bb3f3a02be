"""Our kernels as PyTorch operators, with PyTorch's own signatures where it has them. docs/torch.md has the limits."""

from importlib.util import find_spec

from rooftile.errors import install_hint

if not find_spec("torch"):
    raise ImportError(f"rooftile.torch needs PyTorch; {install_hint('torch')}")

from rooftile.torch import backend
from rooftile.torch.attention import scaled_dot_product_attention
from rooftile.torch.convolution import conv2d
from rooftile.torch.delta import chunk_gated_delta_rule, gated_delta_rule_step
from rooftile.torch.flash import flash_attn_func, flash_attn_varlen_func
from rooftile.torch.flash_cache import flash_attn_with_kvcache
from rooftile.torch.fused import linear_residual, rms_norm_residual, rotary_embedding, swiglu_linear
from rooftile.torch.grouped import grouped_mm
from rooftile.torch.kv_cache import cached_attention, rotary_into_cache
from rooftile.torch.linear_loss import linear_cross_entropy
from rooftile.torch.products import linear, matmul
from rooftile.torch.registration import register_with_transformers
from rooftile.torch.rows import cross_entropy, layer_norm, log_softmax, rms_norm, softmax

__all__ = [
    "cached_attention",
    "chunk_gated_delta_rule",
    "conv2d",
    "cross_entropy",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "gated_delta_rule_step",
    "grouped_mm",
    "layer_norm",
    "linear",
    "linear_cross_entropy",
    "linear_residual",
    "log_softmax",
    "matmul",
    "rms_norm",
    "rms_norm_residual",
    "rotary_embedding",
    "rotary_into_cache",
    "scaled_dot_product_attention",
    "softmax",
    "swiglu_linear",
]

register_with_transformers()
backend.register_with_dynamo()
