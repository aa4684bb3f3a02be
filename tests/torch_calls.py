"""A usual call of each operator, as a function of a maker of random tensors. It gives the function's arguments."""

import torch

import rooftile.torch as ours


def integers(values, like, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=like.device)


def _cross_entropy(normal):
    x = normal(3, 24)
    return x, integers([5, -100, 0], x, torch.int64)


def _images(x):
    return x.permute(0, 3, 1, 2)


def _grouped(normal):
    x = normal(9, 16)
    return x, normal(2, 8, 16).mT, integers([4, 8], x)


def _storing(normal):
    x = normal(1, 2, 4, 16)
    caches = normal(1, 5, 2, 1, 16).unbind(2)
    return x, normal(2, 16), normal(2, 16), integers([3], x), *caches


def _cached(normal):
    query = normal(1, 1, 2, 16)
    return query, normal(1, 9, 1, 16), normal(1, 9, 1, 16), integers([7], query)


# Each has the function, the maker of its arguments, and whether it has a gradient.
CALLS = {
    "linear": (ours.linear, lambda normal: (normal(2, 3, 16), normal(8, 16)), True),
    "linear, bias": (ours.linear, lambda normal: (normal(3, 16), normal(8, 16), normal(8)), True),
    "matmul": (ours.matmul, lambda normal: (normal(2, 8, 16), normal(2, 16, 8)), True),
    "softmax": (lambda x: ours.softmax(x, -1), lambda normal: (normal(2, 3, 24),), True),
    "log_softmax": (lambda x: ours.log_softmax(x, 1), lambda normal: (normal(3, 24),), True),
    "cross_entropy": (ours.cross_entropy, _cross_entropy, True),
    "rms_norm": (
        lambda x, weight: ours.rms_norm(x, (24,), weight),
        lambda normal: (normal(2, 3, 24), normal(24)),
        True,
    ),
    "layer_norm": (
        lambda x, weight, bias: ours.layer_norm(x, (24,), weight, bias),
        lambda normal: (normal(3, 24), normal(24), normal(24)),
        True,
    ),
    "attention": (
        lambda qkv: ours.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True),
        lambda normal: (normal(1, 5, 3, 1, 16),),
        True,
    ),
    "conv2d": (
        lambda x, weight: ours.conv2d(_images(x), _images(weight), padding=1),
        lambda normal: (normal(1, 4, 4, 8), normal(8, 3, 3, 8)),
        False,
    ),
    "grouped_mm": (lambda a, b, offs: ours.grouped_mm(a, b, offs=offs), _grouped, True),
    "swiglu_linear": (ours.swiglu_linear, lambda normal: (normal(3, 16), normal(16, 16)), True),
    "linear_residual": (
        ours.linear_residual,
        lambda normal: (normal(3, 16), normal(8, 16), normal(3, 8)),
        True,
    ),
    "rms_norm_residual": (
        lambda x, residual, weight: ours.rms_norm_residual(x, residual, weight, 1e-5),
        lambda normal: (normal(3, 24), normal(3, 24), normal(24)),
        False,
    ),
    "rotary_embedding": (
        ours.rotary_embedding,
        lambda normal: (normal(1, 2, 4, 16), normal(2, 16), normal(2, 16)),
        True,
    ),
    "rotary_into_cache": (ours.rotary_into_cache, _storing, False),
    "cached_attention": (ours.cached_attention, _cached, False),
}
