"""Our kernels for the reductions and for batch norm."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rooftile.parts.stages import MOMENTS_BYTES, Source, Stages, reduce_variants
from rooftile.spec import (
    OUTPUT,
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
)
from rooftile.spec.variants import (
    planned_kernel,
    power_of_two,
    variant,
    vector_width,
    vector_widths,
)

from .batch_norm import BATCH_NORMS, BatchNorm
from .problems import REDUCTIONS, Reduction

SERVES = ("reduce_*_*", "batch_norm_*")

HERE = Path(__file__).parent
THREADS = 256
# The vectors that a thread of normalise.cu takes.
LOADS = 4
LONGEST = 2**30
STATISTICS = variant("batch_statistics", HERE / "statistics.cu", THREADS=THREADS)


def reduction_variants(problem: Reduction, _target: str) -> Iterator[Function]:
    return reduce_variants(problem.reducer, problem.dtype, problem.dtype)


def batch_norm_variants(problem: BatchNorm, _target: str) -> Iterator[Function]:
    if problem.training:
        yield from reduce_variants("Moments", problem.dtype, None)
        yield STATISTICS
    for width in vector_widths(problem.dtype):
        for channels_last in (problem.channels_last, True):
            yield _normalise_function(problem, width, channels_last)


def plan_reduction(problem: Reduction, case: Case, hardware: Hardware) -> Plan | Unsupported:
    if not case["length"]:
        return Unsupported("the reduced axis needs at least one element")
    stages = Stages(hardware)
    if case["outer"] and case["inner"]:
        source = Source(Pointer("x"), problem.tensors(case)["x"])
        stages.reduce(problem.reducer, source, Pointer(OUTPUT), problem.dtype)
    return stages.plan()


def plan_batch_norm(problem: BatchNorm, case: Case, hardware: Hardware) -> Plan | Unsupported:
    if not all(1 <= case[size] <= LONGEST for size in ("batch", "channels", "pixels")):
        return Unsupported(f"each size must be from 1 to {LONGEST:,}")
    stages = Stages(hardware)
    if problem.training:
        moments = _add_moments(stages, problem, case)
        stages.add(_statistics_launch(moments, case["channels"]))
    stages.add(_normalise_launch(problem, case))
    return stages.plan()


def _has_channels_last(problem: BatchNorm, case: Case) -> bool:
    """With one pixel, the two layouts are the same."""
    return problem.channels_last or case["pixels"] == 1


def _add_moments(stages: Stages, problem: BatchNorm, case: Case) -> Pointer:
    """Gives where each channel's moments will be."""
    batch = case["batch"]
    channels = case["channels"]
    offset = problem.tensors(case)["x"].offset
    moments = stages.scratch(channels * MOMENTS_BYTES)
    if _has_channels_last(problem, case):
        x = Tensor(problem.dtype, (1, batch * case["pixels"], channels), offset)
        source = Source(Pointer("x"), x)
    else:
        x = Tensor(problem.dtype, (batch * channels, case["pixels"], 1), offset)
        per_image = stages.scratch(batch * channels * MOMENTS_BYTES)
        stages.reduce("Moments", Source(Pointer("x"), x), per_image, dtype=None)
        source = Source(per_image, Tensor("f32", (1, batch, channels)), is_states=True)
    stages.reduce("Moments", source, moments, dtype=None)
    return moments


def _statistics_launch(moments: Pointer, channels: int) -> Launch:
    params = Struct(
        moments=moments,
        mean=Pointer("mean"),
        rstd=Pointer("rstd"),
        running_mean=Pointer("running_mean"),
        running_var=Pointer("running_var"),
        channels=channels,
        eps=Scalar("f32", "eps"),
        momentum=Scalar("f32", "momentum"),
    )
    return Launch(STATISTICS, (ceil_div(channels, THREADS),), (THREADS,), (params,))


def _normalise_function(problem: BatchNorm, width: int, channels_last: bool) -> Function:
    return variant(
        "batch_normalise",
        HERE / "normalise.cu",
        DTYPE=problem.dtype.upper(),
        WIDTH=width,
        TRAINING=int(problem.training),
        CHANNELS_LAST=int(channels_last),
        THREADS=THREADS,
        LOADS=LOADS,
    )


def _normalise_launch(problem: BatchNorm, case: Case) -> Launch:
    channels_last = _has_channels_last(problem, case)
    if channels_last:
        rows = case["batch"] * case["pixels"]
        length = case["channels"]
        rows_per_thread = LOADS
        most_threads_x = 32
    else:
        rows = case["batch"] * case["channels"]
        length = case["pixels"]
        rows_per_thread = 1
        most_threads_x = THREADS
    columns_per_thread = LOADS // rows_per_thread
    mean = "mean" if problem.training else "running_mean"
    spread = "rstd" if problem.training else "running_var"

    tensors = problem.tensors(case)
    offsets = [tensors[name].offset for name in ("x", OUTPUT, "weight", "bias", mean, spread)]
    width = vector_width([Tensor(problem.dtype, (1,))], length, *offsets)
    columns = length // width
    threads_x = min(most_threads_x, power_of_two(ceil_div(columns, columns_per_thread)))
    threads_y = THREADS // threads_x
    column_blocks = ceil_div(columns, threads_x * columns_per_thread)
    row_blocks = ceil_div(rows, threads_y * rows_per_thread)

    function = _normalise_function(problem, width, channels_last)
    params = Struct(
        x=Pointer("x"),
        out=Pointer(OUTPUT),
        weight=Pointer("weight"),
        bias=Pointer("bias"),
        mean=Pointer(mean),
        spread=Pointer(spread),
        rows=rows,
        columns=columns,
        channels=case["channels"],
        column_blocks=column_blocks,
        eps=Scalar("f32", "eps"),
    )
    return Launch(function, (column_blocks * row_blocks,), (threads_x, threads_y), (params,))


KERNELS = [
    planned_kernel(
        "auto", each, partial(plan_reduction, each), variants=partial(reduction_variants, each)
    )
    for each in REDUCTIONS
]
KERNELS += [
    planned_kernel(
        "auto", each, partial(plan_batch_norm, each), variants=partial(batch_norm_variants, each)
    )
    for each in BATCH_NORMS
]
