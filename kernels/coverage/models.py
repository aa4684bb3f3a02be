"""The widths of common models, from which the cases take their layers."""

from typing import NamedTuple


class Transformer(NamedTuple):
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int


# Language models from 135M to 70B parameters. Their MLPs are gated.
DECODERS = (
    Transformer(576, 1536, 9, 3, 64),
    Transformer(896, 4864, 14, 2, 64),
    Transformer(1024, 3072, 16, 8, 128),
    Transformer(1152, 6912, 4, 1, 256),
    Transformer(1536, 8960, 12, 2, 128),
    Transformer(2048, 5632, 32, 4, 64),
    Transformer(2048, 8192, 32, 8, 64),
    Transformer(2304, 9216, 8, 4, 256),
    Transformer(2560, 10240, 32, 32, 80),
    Transformer(2880, 2880, 64, 8, 64),
    Transformer(3072, 8192, 32, 32, 96),
    Transformer(3584, 18944, 28, 4, 128),
    Transformer(4096, 11008, 32, 32, 128),
    Transformer(4096, 14336, 32, 8, 128),
    Transformer(4544, 18176, 71, 1, 64),
    Transformer(5120, 13824, 40, 40, 128),
    Transformer(5120, 27648, 40, 8, 128),
    Transformer(8192, 28672, 64, 8, 128),
)
# Encoders of text, images and speech, and the transformers of diffusion models. Their layers have biases.
ENCODERS = (
    Transformer(96, 384, 3, 3, 32),
    Transformer(192, 768, 3, 3, 64),
    Transformer(320, 1280, 8, 8, 40),
    Transformer(384, 1536, 12, 12, 32),
    Transformer(512, 2048, 8, 8, 64),
    Transformer(640, 2560, 8, 8, 80),
    Transformer(768, 3072, 12, 12, 64),
    Transformer(1024, 4096, 16, 16, 64),
    Transformer(1152, 4304, 16, 16, 72),
    Transformer(1280, 3420, 16, 16, 80),
    Transformer(1280, 5120, 8, 8, 160),
    Transformer(1408, 6144, 16, 16, 88),
    Transformer(3072, 12288, 24, 24, 128),
)
# The tokens of an image, with a class token or without, and of 30 seconds of speech.
ENCODER_LENGTHS = (50, 197, 256, 257, 577, 729, 1024, 1370, 1500, 4096, 4608)
VOCABULARIES = (30522, 32000, 32128, 49152, 50257, 50304, 51865, 128256, 151936, 201088, 262144)
CLASSES = (2, 10, 100, 1000, 21841)
EXPERT_COUNTS = (8, 16, 32, 60, 64, 128, 256)
# The GPUs that share a layer. Most layers are whole.
TENSOR_PARALLEL = (1, 1, 1, 2, 4, 8)
MOST_TOKENS = 65536
# Training takes at least so many tokens at once.
LEAST_TRAINED_TOKENS = 128


def least_tokens(is_backward: bool) -> int:
    return LEAST_TRAINED_TOKENS if is_backward else 1
