"""Batch norm: the problems, and their plan."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import Array, ArrayModule, decode, encode
from rooftile.spec import (
    OUTPUT,
    Answer,
    Argument,
    Case,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Problem,
    Scalar,
    Tensor,
    Unsupported,
    ceil_div,
)
from rooftile.spec.problem import Shape
from rooftile.spec.variants import integers, power_of_two, variant, vector_width
from rooftile.spec.views import view_sizes, viewed

from .problems import DTYPES
from .stages import HERE, THREADS, Source, Stages

PARAMETERS, RUNNING = ("weight", "bias"), ("running_mean", "running_var")
MOMENTS_BYTES = 16
# The vectors that a thread of normalise.cu takes.
LOADS = 4
LONGEST = 2**30


def sized(*sizes: tuple[int, int, int]) -> list[Case]:
    return [
        {"batch": batch, "channels": channels, "pixels": pixels}
        for batch, channels, pixels in sizes
    ]


@dataclass(frozen=True)
class BatchNorm(Problem):
    """x is batch x channels x pixels, or batch x pixels x channels. All that is by channel is FP32.

    In training it also gives each channel's mean and rstd, and moves the running statistics by `momentum`
    toward the mean and the unbiased variance, as PyTorch does.
    """

    training: bool
    channels_last: bool

    @property
    def scalars(self) -> Sequence[str]:
        return ("eps", "momentum") if self.training else ("eps",)

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        axes = (case["channels"], case["pixels"])[:: -1 if self.channels_last else 1]
        x, each = Tensor(self.dtype, (case["batch"], *axes)), Tensor("f32", (case["channels"],))
        arrays = {"x": x, **dict.fromkeys(PARAMETERS, each)}
        arrays |= dict.fromkeys(
            RUNNING, replace(each, access="update" if self.training else "read")
        )
        arrays |= {OUTPUT: x} | dict.fromkeys(
            ("mean", "rstd") * self.training, replace(each, access="write")
        )
        return viewed(arrays, case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        if len(shape := arrays["x"].shape) < 2:
            raise ValueError(
                f"x needs an axis for the batch and one for the channels, and its shape is {shape}"
            )
        channels, *pixels = (shape[-1], *shape[1:-1]) if self.channels_last else shape[1:]
        (case,) = sized((shape[0], channels, math.prod(pixels)))
        usual = {
            name: replace(each, shape=shape) if name in ("x", OUTPUT) else each
            for name, each in self.tensors(case).items()
        }
        return {**case, **view_sizes(arrays, usual, ())}, shape

    def ops(self, case: Case) -> int:
        return (6 if self.training else 3) * self.tensors(case)["x"].size

    def datasets(self, case: Case) -> Sequence[str]:
        is_huge = self.tensors(case)["x"].size > 2**31
        return ("shifted",) if is_huge else ("shifted", "constant", "nan", "outliers", "random")

    def _by_channel(self, values: Array) -> Array:
        return values if self.channels_last else values[:, None]

    def inputs(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> Mapping[str, Any]:
        batch, *axes = self.tensors(case)["x"].shape
        shape, channels = (
            (datasets.distinct_rows(batch, math.prod(axes)), *axes),
            (case["channels"],),
        )
        made = {
            name: datasets.draw(xp, rng, channels, "f32", "random")
            for name in (*PARAMETERS, RUNNING[0])
        }
        made["running_var"] = datasets.draw(xp, rng, channels, "f32", "same_sign") + np.float32(
            2**-10
        )
        x = datasets.to_normalise(
            xp, rng, shape, self.dtype, dataset, self._by_channel(made["running_mean"])
        )
        numbers = {"eps": 2.0**-12, "momentum": 0.125}
        return {"x": datasets.repeated(encode(xp, x, self.dtype), batch), **made} | {
            name: numbers[name] for name in self.scalars
        }

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Any], case: Case, dataset: str
    ) -> Mapping[str, Answer]:
        x, count = (
            decode(xp, datasets.block_of(inputs["x"]), self.dtype),
            case["batch"] * case["pixels"],
        )
        weight, bias, mean, variance = (
            decode(xp, inputs[name], "f32") for name in (*PARAMETERS, *RUNNING)
        )
        roundings, answers = accuracy.chain_roundings(count if self.training else 1), {}

        def average(values: Array) -> Array:
            sums = values.sum(axis=1 if self.channels_last else 2)
            return datasets.repeat_counts(xp, x, case["batch"]).astype(xp.float64) @ sums / count

        size = xp.abs(mean)
        if self.training:
            running, mean, size = (mean, variance), average(x), average(xp.abs(x))
            variance = average((x - self._by_channel(mean)) ** 2)
            # A running mean is off by ulps of the values, and each deviation from it is too.
            spread_size = variance + size * xp.sqrt(variance + inputs["eps"])
            rstd = 1 / xp.sqrt(variance + inputs["eps"])
            answers["mean"] = accuracy.rounded(xp, mean, "f32", roundings, size)
            answers["rstd"] = accuracy.rounded(xp, rstd, "f32", roundings, rstd**3 * spread_size)
            news = (mean, size), (variance * count / max(1, count - 1), 2 * spread_size)
            for name, old, (new, terms) in zip(RUNNING, running, news, strict=True):
                moved = old + inputs["momentum"] * (new - old)
                answers[name] = accuracy.rounded(xp, moved, "f32", roundings, xp.abs(old) + terms)
        rstd = 1 / xp.sqrt(variance + inputs["eps"])
        mean, size, rstd, weight, bias = map(self._by_channel, (mean, size, rstd, weight, bias))
        normal = (x - mean) * rstd
        terms = (xp.abs(normal) + size * rstd * (1 + self.training * xp.abs(normal))) * xp.abs(
            weight
        ) + xp.abs(bias)
        return answers | {
            OUTPUT: accuracy.rounded(xp, normal * weight + bias, self.dtype, roundings, terms)
        }

    def probe_cases(self, preset: str) -> Sequence[Case]:
        cases = sized(
            (2, 1, 1), (33, 70, 1), (5, 3, 49), (6, 24, 1000), (2, 2056, 36), (64, 8, 5000)
        )
        cases.append({**sized((3, 16, 64))[0], "x_offset": 1})
        return [*cases, *sized((10701, 64, 3136))] if preset == "full" else cases[3:4]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        """Two of ResNet-50's layers, with a batch that makes each 512 MiB or more."""
        return (
            sized((352, 256, 56 * 56), (1408, 1024, 14 * 14))
            if (preset, self.dtype) == ("full", "bf16")
            else ()
        )


def plan(problem: BatchNorm, case: Case, hardware: Hardware) -> Plan | Unsupported:
    tensors, stages = problem.tensors(case), Stages(hardware)
    batch, channels, pixels = case["batch"], case["channels"], case["pixels"]
    if not 1 <= min(batch, channels, pixels) <= max(batch, channels, pixels) <= LONGEST:
        return Unsupported(f"each size must be from 1 to {LONGEST:,}")
    is_last = problem.channels_last or pixels == 1
    rows, length = (batch * pixels, channels) if is_last else (batch * channels, pixels)
    x = Tensor(
        problem.dtype, (1, rows, length) if is_last else (rows, length, 1), tensors["x"].offset
    )
    if problem.training:
        source, moments = Source(Pointer("x"), x), stages.scratch(channels * MOMENTS_BYTES)
        if not is_last:
            stages.reduce("Moments", source, by_image := stages.scratch(rows * MOMENTS_BYTES), None)
            source = Source(by_image, Tensor("f32", (1, batch, channels)), is_states=True)
        stages.reduce("Moments", source, moments, None)
        function = variant("batch_statistics", HERE / "statistics.cu", THREADS=THREADS)
        arrays = (moments, *map(Pointer, ("mean", "rstd", *RUNNING)))
        scalars = (Scalar("f32", name) for name in problem.scalars)
        stages.add(
            Launch(
                function,
                (ceil_div(channels, THREADS),),
                (THREADS,),
                (*arrays, *integers(channels), *scalars),
            )
        )
    by_channel = (*PARAMETERS, *(("mean", "rstd") if problem.training else RUNNING))
    width = vector_width(
        [Tensor(problem.dtype, (1,))],
        length,
        *(tensors[name].offset for name in ("x", OUTPUT, *by_channel)),
    )
    down, along = (LOADS, 1) if is_last else (1, LOADS)
    wide = min(THREADS if not is_last else 32, power_of_two(ceil_div(length // width, along)))
    across = ceil_div(length // width, wide * along)
    switches: dict[str, Any] = {
        "TRAINING": int(problem.training),
        "CHANNELS_LAST": int(is_last),
        "THREADS": THREADS,
        "LOADS": LOADS,
    }
    function = variant(
        "batch_normalise",
        HERE / "normalise.cu",
        DTYPE=problem.dtype.upper(),
        WIDTH=width,
        **switches,
    )
    sizes = (*integers(rows, dtype="s64"), *integers(length // width, channels, across))
    arguments: tuple[Argument, ...] = (
        *map(Pointer, ("x", OUTPUT, *by_channel)),
        *sizes,
        Scalar("f32", "eps"),
    )
    stages.add(
        Launch(
            function,
            (across * ceil_div(rows, THREADS // wide * down),),
            (wide, THREADS // wide),
            arguments,
        )
    )
    return stages.plan()


BATCH_NORMS = [
    BatchNorm(
        f"batch_norm_{mode}{'_last' * is_last}_{dtype}",
        dtype,
        "scalar",
        mode == "training",
        is_last,
    )
    for mode in ("training", "inference")
    for is_last in (False, True)
    for dtype in DTYPES
]
