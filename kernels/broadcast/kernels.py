"""Our kernels for operands that broadcast. The pattern of broadcasting is in the launch's strides."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial

from rooftile import ptx
from rooftile.spec import (
    OUTPUT,
    TARGETS,
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Ptx,
    Tensor,
    Unsupported,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import integers, planned_kernel, vector_width, vector_widths

from .problems import PROBLEMS, Broadcast, has_axis
from .template import THREADS, Form, write_module

SERVES = ("broadcast_*",)

MOST_RANK = 8
# A case is padded to the next of these with leading axes of one element. Each axis costs a division.
RANKS = (1, 2, 3, MOST_RANK)


@cache
def function(problem: Broadcast, form: Form) -> Function:
    write = partial(write_module, problem.operation, ptx.TYPES[problem.dtype], form)
    targets = targets_from("sm_80") if problem.dtype == "bf16" else TARGETS
    return Function("broadcast", Ptx(problem.name, write), dict.fromkeys(targets, "EXIT"))


def variants(problem: Broadcast, _target: str) -> Iterator[Function]:
    for lanes in vector_widths(problem.dtype):
        for repeated in (None, "a", "b"):
            for rank in RANKS:
                yield function(problem, Form(rank, repeated, lanes, is_wide=False))
            yield function(problem, Form(MOST_RANK, repeated, lanes, is_wide=True))


def _strides(out_shape: Sequence[int], axes: int) -> list[int]:
    """Of an operand that has only these axes of the output, for all but the last."""
    shape = [size if has_axis(axes, axis) else 1 for axis, size in enumerate(out_shape)]
    return [
        math.prod(shape[axis + 1 :]) if has_axis(axes, axis) else 0
        for axis in range(len(shape) - 1)
    ]


def plan(problem: Broadcast, case: Case, _: Hardware) -> Plan | Unsupported:
    tensors = problem.tensors(case)
    out = tensors[OUTPUT]
    if len(out.shape) > MOST_RANK:
        return Unsupported(
            f"the operands may broadcast differently along at most {MOST_RANK} runs of axes"
        )
    if not out.size:
        return Plan(())
    last = out.shape[-1]
    rows = [
        Tensor(tensor.dtype, (last,), tensor.offset)
        for tensor in tensors.values()
        if tensor.shape[-1] == last
    ]
    lanes = vector_width(rows, last)
    vectors = out.size // lanes
    is_wide = vectors >= 2**32
    rank = MOST_RANK if is_wide else next(each for each in RANKS if each >= len(out.shape))
    padding = rank - len(out.shape)
    shape_in_vectors = (*[1] * padding, *out.shape[:-1], last // lanes)
    repeated = None
    strides = []
    for name in ("a", "b"):
        axes = case[f"{name}_axes"] << padding
        strides += _strides(shape_in_vectors, axes)
        if not has_axis(axes, rank - 1):
            repeated = name
    form = Form(rank, repeated, lanes, is_wide)
    pointers = [Pointer(name) for name in tensors]
    sizes = integers(vectors, *shape_in_vectors[1:], *strides, dtype=str(form.counter))
    blocks = ceil_div(vectors, THREADS)
    launch = Launch(function(problem, form), (blocks,), (THREADS,), (*pointers, *sizes))
    return Plan((launch,))


KERNELS = [
    planned_kernel("auto", problem, partial(plan, problem), variants=partial(variants, problem))
    for problem in PROBLEMS.values()
]
