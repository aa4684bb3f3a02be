"""The BF16 GEMM on the linear layers of public language models."""

from collections.abc import Mapping
from pathlib import Path

from rooftile.parts.gemm.shapes import shapes
from rooftile.settings.schemas import load_yaml
from rooftile.spec import Case

from .problems import GEMM_BF16, on_more_shapes

# From decoding one sequence to a long prefill. Real batches are seldom powers of two.
TOKENS = (1, 16, 64, 200, 512, 1100, 4096, 16384)


def projections(model: Mapping[str, int]) -> list[tuple[int, int]]:
    """N and K of one shard's fused QKV, output, fused gate and up, and down projections."""
    hidden = model["hidden"]
    shards = model["shards"]
    query, key = (model[count] * model["head_dim"] // shards for count in ("heads", "kv_heads"))
    inner = model["intermediate"] // shards
    return [(query + 2 * key, hidden), (hidden, query), (2 * inner, hidden), (hidden, inner)]


def _layer_shapes() -> list[Case]:
    """Each layer takes every other token count, and each count meets every model and projection."""
    models = load_yaml(Path(__file__).with_name("models.yaml"))
    return shapes(
        *(
            (tokens, n, k)
            for row, model in enumerate(models.values())
            for column, (n, k) in enumerate(projections(model))
            for tokens in TOKENS[(row + column) % 2 :: 2]
        )
    )


GEMM_MODELS = on_more_shapes(GEMM_BF16, "gemm_models", _layer_shapes())
