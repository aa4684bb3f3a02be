"""The cases of `linear`, `matmul` and `grouped_mm`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from random import Random
from types import ModuleType
from typing import TYPE_CHECKING

from . import models
from .drawing import MOST_ELEMENTS, MOST_OPERATIONS, Arguments, Setting, Sizes, count, one_of
from .operands import GroupEnds, Normal, first_columns, transposed

if TYPE_CHECKING:
    from torch import Tensor

# An output head's weight may be larger than any other operand.
MOST_WEIGHT_ELEMENTS = 4 * MOST_ELEMENTS + (MOST_ELEMENTS >> 1)
ADAPTER_RANKS = (8, 16, 32, 64)
# A layer of experts: the hidden size, an expert's intermediate size, and the experts on one GPU.
EXPERT_LAYERS = (
    (1024, 512, 32),
    (2048, 768, 128),
    (2048, 1024, 64),
    (2048, 1408, 60),
    (2880, 2880, 32),
    (4096, 1536, 16),
    (4096, 3584, 8),
    (7168, 2048, 8),
)


@contextmanager
def _blas(library: str, torch: ModuleType) -> Iterator[None]:
    before = torch.backends.cuda.preferred_blas_library()
    torch.backends.cuda.preferred_blas_library(library)
    try:
        yield
    finally:
        torch.backends.cuda.preferred_blas_library(before)


def blas_libraries(_: Sizes) -> Mapping[str, Setting]:
    return {"cuBLAS": partial(_blas, "cublas"), "cuBLASLt": partial(_blas, "cublaslt")}


def _layer(rng: Random) -> tuple[int, int, bool]:
    """A linear layer's outputs and inputs, and whether it has a bias."""
    kind = one_of(rng, decoder=10, encoder=6, head=2, classifier=1, router=1, adapter=2)
    if kind in ("encoder", "classifier"):
        hidden, intermediate, *_ = rng.choice(models.ENCODERS)
        if kind == "classifier":
            return rng.choice(models.CLASSES), hidden, True
        n, k = rng.choice(
            [(3 * hidden, hidden), (hidden, hidden), (intermediate, hidden), (hidden, intermediate)]
        )
        return n, k, True
    hidden, intermediate, heads, kv_heads, head_dim = rng.choice(models.DECODERS)
    if kind == "head":
        fitting = [each for each in models.VOCABULARIES if each * hidden <= MOST_WEIGHT_ELEMENTS]
        return rng.choice(fitting), hidden, False
    if kind == "router":
        return rng.choice(models.EXPERT_COUNTS), hidden, False
    if kind == "adapter":
        rank = rng.choice(ADAPTER_RANKS)
        n, k = rng.choice([(rank, hidden), (hidden, rank)])
        return n, k, False
    shards = rng.choice([each for each in models.TENSOR_PARALLEL if kv_heads % each == 0])
    n, k = rng.choice(
        [
            ((heads + 2 * kv_heads) * head_dim // shards, hidden),
            (kv_heads * head_dim // shards, hidden),
            (hidden, heads * head_dim // shards),
            (intermediate // shards, hidden),
            (2 * intermediate // shards, hidden),
            (hidden, intermediate // shards),
        ]
    )
    return n, k, False


def _tokens(rng: Random, n: int, k: int, is_backward: bool) -> int:
    limits = (models.MOST_TOKENS, MOST_OPERATIONS // (2 * n * k), MOST_ELEMENTS // max(n, k))
    return count(rng, models.least_tokens(is_backward), *limits)


def draw_linear(rng: Random, is_backward: bool) -> Sizes:
    n, k, has_bias = _layer(rng)
    return {
        "m": _tokens(rng, n, k, is_backward),
        "n": n,
        "k": k,
        "bias": int(has_bias),
        "input": one_of(rng, contiguous=4, sliced=1),
    }


def linear_arguments(sizes: Sizes) -> Arguments:
    m = sizes["m"]
    n = sizes["n"]
    k = sizes["k"]
    pitch = 2 * k if sizes["input"] == "sliced" else k
    return {
        "input": Normal((m, pitch), view=first_columns(k)),
        "weight": Normal((n, k), k**-0.5),
        "bias": Normal((n,)) if sizes["bias"] else None,
    }


def _attention_product(rng: Random, is_backward: bool) -> Sizes:
    """One of the two GEMMs of attention that is written out by hand."""
    model = rng.choice(models.DECODERS + models.ENCODERS)
    is_decoding = not is_backward and rng.random() < 0.25
    keys = rng.choice([count(rng, 32, 2048), rng.choice(models.ENCODER_LENGTHS[:-2])])
    queries = 1 if is_decoding else keys
    per_sequence = model.heads * keys * max(queries, model.head_dim)
    batch = model.heads * count(rng, 1, 64, MOST_ELEMENTS // per_sequence)
    if rng.random() < 0.5:
        return {"batch": batch, "m": queries, "n": keys, "k": model.head_dim, "layout": "nt"}
    return {"batch": batch, "m": queries, "n": model.head_dim, "k": keys, "layout": "nn"}


def draw_matmul(rng: Random, is_backward: bool) -> Sizes:
    """A batch of 0 stands for matrices with no batch axis. In a layout, t is a transposed view."""
    kind = one_of(rng, attention=4, layer=3, weight_gradient=2, experts=1, similarity=1)
    if kind == "attention":
        return _attention_product(rng, is_backward)
    if kind == "experts":
        hidden, intermediate, experts = rng.choice(EXPERT_LAYERS)
        rows = _tokens(rng, experts * intermediate, hidden, is_backward=False)
        return {"batch": experts, "m": rows, "n": intermediate, "k": hidden, "layout": "nn"}
    if kind == "similarity":
        items = count(rng, 64, 8192)
        width = rng.choice(models.ENCODERS).hidden
        return {"batch": 0, "m": count(rng, 1, items), "n": items, "k": width, "layout": "nt"}
    n, k, _ = _layer(rng)
    if kind == "layer":
        return {"batch": 0, "m": _tokens(rng, n, k, is_backward), "n": n, "k": k, "layout": "nn"}
    return {"batch": 0, "m": n, "n": k, "k": _tokens(rng, n, k, is_backward=True), "layout": "tn"}


def _matrices(batch: int, rows: int, columns: int, layout: str, scale: float) -> Normal:
    leading = (batch,) if batch else ()
    if layout == "t":
        return Normal((*leading, columns, rows), scale, transposed)
    return Normal((*leading, rows, columns), scale)


def matmul_arguments(sizes: Sizes) -> Arguments:
    k = sizes["k"]
    left, right = sizes["layout"]
    return {
        "input": _matrices(sizes["batch"], sizes["m"], k, left, 1.0),
        "other": _matrices(sizes["batch"], k, sizes["n"], right, k**-0.5),
    }


def their_matmul(torch: ModuleType, input: Tensor, other: Tensor) -> Tensor:
    return torch.matmul(input, other)


def draw_grouped(rng: Random, is_backward: bool) -> Sizes:
    hidden, intermediate, groups = rng.choice(EXPERT_LAYERS)
    n, k = rng.choice([(2 * intermediate, hidden), (intermediate, hidden), (hidden, intermediate)])
    # A token goes to several experts.
    least = 8 * models.least_tokens(is_backward)
    rows = count(rng, least, MOST_OPERATIONS // (2 * n * k), MOST_ELEMENTS // max(n, k))
    return {"groups": groups, "m": rows, "n": n, "k": k, "layout": one_of(rng, nt=2, nn=1)}


def grouped_arguments(sizes: Sizes) -> Arguments:
    k = sizes["k"]
    return {
        "mat_a": Normal((sizes["m"], k)),
        "mat_b": _matrices(sizes["groups"], k, sizes["n"], sizes["layout"][1], k**-0.5),
        "offs": GroupEnds(sizes["groups"], sizes["m"]),
    }


def their_grouped(torch: ModuleType, mat_a: Tensor, mat_b: Tensor, offs: Tensor) -> Tensor:
    return torch._grouped_mm(mat_a, mat_b, offs=offs)


def grouped_reference(torch: ModuleType, mat_a: Tensor, mat_b: Tensor, offs: Tensor) -> Tensor:
    counts = [end - first for first, end in pairwise([0, *offs.tolist()])]
    groups = zip(mat_a.split(counts), mat_b.unbind(), strict=True)
    return torch.cat([rows @ weight for rows, weight in groups])
