"""Rotary embeddings with one plausible fault each, and honest ones."""

from collections.abc import Callable, Mapping
from functools import partial

from rooftile.formats import Array, array_module
from rooftile.mutants import Mutant, Mutants
from rooftile.spec import Case, Problem, python_kernel

from . import cache
from .problems import PROBLEMS, sized

PROBLEM = PROBLEMS["f16"]
CASE = sized(3, 37, 5, 128)
FAULTS = {
    "turns_backwards": "Turns each pair the other way.",
    "first_sequence": "Gives every sequence the angles of the first.",
    "neighbours": "Pairs neighbouring elements, and not the head's two halves.",
}
CACHED = cache.PROBLEMS["f16"]
CACHED_CASE = cache.cached(4, 3, 6, 3, 128, 40)
CACHE_FAULTS = {
    "plain_keys": "Stores the keys before they are turned.",
    "turned_values": "Turns the values too.",
    "first_length": "Stores every sequence's tokens at the first one's place.",
    "one_place_early": "Stores the tokens one place before their own.",
}
NORMED = cache.NORMED["f16"]
NORM_FAULTS = {
    "queries_weight": "Normalises the keys with the queries' weight.",
    "normed_values": "Normalises the values too.",
    "half_squares": "Adds the squares of only the first half of a head.",
}


def rotate(fault: str, x: Array, cos: Array, sin: Array, out: Array) -> None:
    xp = array_module(x)
    if fault == "first_sequence":
        cos = cos[:1]
        sin = sin[:1]
    x = x.astype("f4")
    cos = cos[:, :, None].astype("f4")
    sin = sin[:, :, None].astype("f4")
    columns = xp.arange(x.shape[3])
    partner_distance = 1 if fault == "neighbours" else x.shape[3] // 2
    is_first = (columns & partner_distance) == 0
    if fault == "turns_backwards":
        is_first = ~is_first
    out[...] = x * cos + xp.where(is_first, -sin, sin) * x[..., columns ^ partner_distance]


def rotate_into_cache(
    fault: str, x: Array, cos: Array, sin: Array, lengths: Array, k: Array, v: Array, out: Array
) -> None:
    xp = array_module(x)
    _, tokens, queries, _ = out.shape
    kv_heads = k.shape[2]
    rotated = xp.empty_like(x)
    rotate("", x, cos, sin, rotated)
    out[...] = rotated[:, :, :queries]
    ends = lengths[:1].repeat(len(x)) if fault == "first_length" else lengths
    places = ends[:, None] - tokens + xp.arange(tokens)
    if fault == "one_place_early":
        places = xp.maximum(places - 1, 0)
    sequences = xp.arange(len(x))[:, None]
    new_keys = x if fault == "plain_keys" else rotated
    values = rotated if fault == "turned_values" else x
    k[sequences, places] = new_keys[:, :, queries:-kv_heads]
    v[sequences, places] = values[:, :, -kv_heads:]


def normalise_into_cache(
    fault: str,
    x: Array,
    q_weight: Array,
    k_weight: Array,
    eps: float,
    offset: float,
    **others: Array,
) -> None:
    queries = others["out"].shape[2]
    end = x.shape[2] - (0 if fault == "normed_values" else others["k"].shape[2])
    x = x.astype("f4")
    counted = x[..., : x.shape[3] // 2] if fault == "half_squares" else x
    normed = x * ((counted * counted).mean(axis=3, keepdims=True) + eps) ** -0.5
    of_keys = q_weight if fault == "queries_weight" else k_weight
    x[:, :, :queries] = normed[:, :, :queries] * (q_weight.astype("f4") + offset)
    x[:, :, queries:end] = normed[:, :, queries:end] * (of_keys.astype("f4") + offset)
    rotate_into_cache("", x, **others)


def _mutants(
    body: Callable[..., None], problem: Problem, case: Case, faults: Mapping[str, str]
) -> list[Mutant]:
    return [
        Mutant(python_kernel(name, problem, partial(body, name)), case, fault, "cells are wrong")
        for name, fault in faults.items()
    ]


MUTANTS = Mutants(
    mutants=[
        *_mutants(rotate, PROBLEM, CASE, FAULTS),
        *_mutants(rotate_into_cache, CACHED, CACHED_CASE, CACHE_FAULTS),
        *_mutants(normalise_into_cache, NORMED, CACHED_CASE, NORM_FAULTS),
    ],
    honest=[
        (python_kernel("turning", PROBLEM, partial(rotate, "")), CASE),
        (python_kernel("caching", CACHED, partial(rotate_into_cache, "")), CACHED_CASE),
        (python_kernel("normalising", NORMED, partial(normalise_into_cache, "")), CACHED_CASE),
    ],
)
