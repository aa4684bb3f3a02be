"""What one step of the converted model asks of our other families, so that a change there makes its rows stale.

tests/test_torch_llama.py compares these with the calls that it really makes.
"""

from rooftile.catalogue import importing
from rooftile.spec import Case, Kernel

from .models import HEAD_SIZE, HEADS, HIDDEN, INTERMEDIATE, KV_HEADS, VOCABULARY

KERNEL_IDS = {
    "attention_decode_bf16": "attention/auto",
    "attention_fwd_bf16_causal": "attention/auto",
    "gemm_bf16": "gemm/auto",
    "rmsnorm_bf16": "rows/auto",
}
# Looked up while this family is imported, which is when the library records what it depends on.
AUTOS = {problem: importing.kernel(kernel_id, problem) for problem, kernel_id in KERNEL_IDS.items()}


def _strides(operand: str, *strides: int) -> Case:
    return {f"{operand}_stride{axis}": stride for axis, stride in enumerate(strides)}


def _cache(keys: int) -> Case:
    """Transformers keeps each head's tokens together."""
    strides = KV_HEADS * keys * HEAD_SIZE, HEAD_SIZE, keys * HEAD_SIZE, 1
    return {**_strides("k", *strides), **_strides("v", *strides)}


def _attention(batch: int, tokens: int, context: int) -> tuple[str, Case]:
    case = {
        "batch": batch,
        "keys": context + tokens,
        "heads": HEADS,
        "kv_heads": KV_HEADS,
        "head_size": HEAD_SIZE,
        **_cache(context + tokens),
        "queries": tokens,
    }
    return "attention_decode_bf16" if context else "attention_fwd_bf16_causal", case


def _linear(batch: int, tokens: int, in_features: int, out_features: int) -> tuple[str, Case]:
    sizes = {"m": tokens, "n": out_features, "k": in_features}
    return "gemm_bf16", {**sizes, "batch": batch, "shared_a": 0, "shared_b": 1}


def calls(case: Case) -> list[tuple[Kernel, Case]]:
    batch = case["batch"]
    tokens = case.get("tokens", 1)
    made = [
        ("rmsnorm_bf16", {"rows": batch * tokens, "length": HIDDEN}),
        # The queries' projection and the output's, which have one shape.
        _linear(batch, tokens, HIDDEN, HEADS * HEAD_SIZE),
        _linear(batch, tokens, HIDDEN, KV_HEADS * HEAD_SIZE),
        _attention(batch, tokens, case.get("context", 0)),
        _linear(batch, tokens, HIDDEN, INTERMEDIATE),
        _linear(batch, tokens, INTERMEDIATE, HIDDEN),
        _linear(batch, 1, HIDDEN, VOCABULARY),
    ]
    return [(AUTOS[problem], its_case) for problem, its_case in made]
