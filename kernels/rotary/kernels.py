"""Our rotary embedding, alone and into a KV cache. One kernel does both."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from rooftile.spec import (
    OUTPUT,
    TARGETS,
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Scalar,
    Struct,
    Tensor,
    Unsupported,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import planned_kernel, variant, vector_width

from . import cache
from .problems import PROBLEMS, Rotary

SERVES = ("rotary_*",)

SOURCE = Path(__file__).with_name("rotary.cu")
THREADS = 128
HEADS_PER_THREAD = 2
# The elements of a 16-byte vector. A thread has one in each half of a head.
WIDTH = 8
MOST_THREADS = 2**31
# A head's threads add its squares by shuffles.
NORMED_HEAD_SIZES = (16, 32, 64, 128, 256, 512)


def _heads(tensors: Mapping[str, Tensor], name: str) -> Struct:
    if name not in tensors:
        return Struct(first=None, batch_stride=0, token_stride=0, head_stride=0)
    batch_stride, token_stride, head_stride, _ = tensors[name].element_strides
    return Struct(
        first=Pointer(name),
        batch_stride=batch_stride,
        token_stride=token_stride,
        head_stride=head_stride,
    )


def _angles(tensors: Mapping[str, Tensor], name: str) -> Struct:
    batch_stride, token_stride, _ = tensors[name].element_strides
    return Struct(first=Pointer(name), batch_stride=batch_stride, token_stride=token_stride)


def _norm(problem: Rotary) -> Struct:
    if not isinstance(problem, cache.NormedIntoCache):
        return Struct(q_weight=None, k_weight=None, eps=0.0, offset=0.0)
    return Struct(
        q_weight=Pointer("q_weight"),
        k_weight=Pointer("k_weight"),
        eps=Scalar("f32", "eps"),
        offset=Scalar("f32", "offset"),
    )


def variants(problem: Rotary, _target: str) -> list[Function]:
    function = variant(
        "rotary",
        SOURCE,
        "EXIT",
        TARGETS,
        DTYPE=problem.dtype.upper(),
        THREADS=THREADS,
        HEADS=HEADS_PER_THREAD,
        CACHED=int(isinstance(problem, cache.RotaryIntoCache)),
        NORMED=int(isinstance(problem, cache.NormedIntoCache)),
    )
    return [function]


def plan(problem: Rotary, case: Case, hardware: Hardware) -> Plan | Unsupported:
    tensors = problem.tensors(case)
    batch, tokens, heads, head_size = tensors["x"].shape
    if not tensors["x"].size:
        return Plan(())
    if head_size % (2 * WIDTH) or any(each.element_strides[-1] != 1 for each in tensors.values()):
        return Unsupported(f"a head must be contiguous, and a multiple of {2 * WIDTH} elements")
    if vector_width(each for each in tensors.values() if each.dtype == problem.dtype) < WIDTH:
        return Unsupported("every head must be aligned to 16 bytes; pass a copy")
    if isinstance(problem, cache.NormedIntoCache) and head_size not in NORMED_HEAD_SIZES:
        return Unsupported("a normalised head must be a power of two from 16 to 512")
    threads = batch * tokens * ceil_div(heads, HEADS_PER_THREAD) * head_size // (2 * WIDTH)
    if threads > MOST_THREADS:
        return Unsupported("there are too many elements for one launch")

    is_cached = "lengths" in tensors
    (function,) = variants(problem, hardware.target)
    params = Struct(
        x=_heads(tensors, "x"),
        cos=_angles(tensors, "cos"),
        sin=_angles(tensors, "sin"),
        out=Pointer(OUTPUT),
        tokens=tokens,
        heads=heads,
        half=head_size // 2,
        count=threads,
        lengths=Pointer("lengths") if is_cached else None,
        k=_heads(tensors, "k"),
        v=_heads(tensors, "v"),
        kv_heads=case.get("kv_heads", 0),
        keys=case.get("keys", 0),
        norm=_norm(problem),
    )
    launch = Launch(
        function,
        grid=(ceil_div(threads, THREADS),),
        block=(THREADS,),
        arguments=(params,),
        dependent=hardware.target in targets_from("sm_90a"),
    )
    return Plan((launch,))


KERNELS = [
    planned_kernel("auto", problem, partial(plan, problem), variants=partial(variants, problem))
    for problem in (*PROBLEMS.values(), *cache.PROBLEMS.values(), *cache.NORMED.values())
]
