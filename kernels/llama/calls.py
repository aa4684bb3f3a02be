"""What one step of the converted model asks of our other families, so that a change there makes its rows stale.

tests/test_torch_llama.py compares these with the calls that it really makes.
"""

from collections.abc import Iterator

from rooftile.spec import Case, Kernel

from ..attention.family import KERNELS as ATTENTION
from ..gemm.family import KERNELS as GEMM
from ..rotary.family import KERNELS as ROTARY
from ..rows.family import KERNELS as ROWS
from .models import HEAD_SIZE, HEADS, HIDDEN, INTERMEDIATE, KV_HEADS, VOCABULARY

AUTOS = {k.problem.name: k for k in (*ATTENTION, *GEMM, *ROTARY, *ROWS) if k.name == "auto"}
PROJECTED = (HEADS + 2 * KV_HEADS) * HEAD_SIZE


def _strides(operand: str, *strides: int) -> Case:
    return {f"{operand}_stride{axis}": stride for axis, stride in enumerate(strides)}


def _cache(keys: int) -> Case:
    """Transformers keeps each head's tokens together."""
    strides = KV_HEADS * keys * HEAD_SIZE, HEAD_SIZE, keys * HEAD_SIZE, 1
    return {**_strides("k", *strides), **_strides("v", *strides)}


def _attention(batch: int, tokens: int, context: int) -> Iterator[tuple[str, Case]]:
    heads = {"heads": HEADS, "kv_heads": KV_HEADS, "head_size": HEAD_SIZE}
    sizes = {"batch": batch, "keys": context + tokens, **heads, **_cache(context + tokens)}
    angles = {**_strides("cos", 0, HEAD_SIZE, 1), **_strides("sin", 0, HEAD_SIZE, 1)}
    yield "rotary_cache_bf16", {**sizes, "tokens": tokens, **(angles if batch > 1 else {})}
    problem = "attention_decode_bf16" if context else "attention_fwd_bf16_causal"
    yield problem, {**sizes, "queries": tokens}


def calls(case: Case) -> list[tuple[Kernel, Case]]:
    batch, tokens = case["batch"], case.get("tokens", 1)
    rows, linear = batch * tokens, {"k": HIDDEN, "batch": batch, "shared_a": 0, "shared_b": 1}
    made = [
        *_attention(batch, tokens, case.get("context", 0)),
        ("rmsnorm_bf16", {"rows": rows, "length": HIDDEN}),
        ("rmsnorm_residual_bf16", {"rows": rows, "length": HIDDEN}),
        ("gemm_bf16_batched", {"m": tokens, "n": PROJECTED, **linear}),
        ("gemm_bf16_batched", {"m": tokens, "n": HIDDEN, **linear}),
        ("gemm_bf16_swiglu", {"m": rows, "n": INTERMEDIATE, "k": HIDDEN}),
        ("gemm_bf16_alpha_beta", {"m": rows, "n": HIDDEN, "k": INTERMEDIATE}),
        ("gemm_bf16_batched", {"m": 1, "n": VOCABULARY, **linear}),
    ]
    return [(AUTOS[problem], its_case) for problem, its_case in made]
