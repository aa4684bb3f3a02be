"""Batch norm's problems, in training and in inference."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import Array, ArrayModule, Rng, decode, encode
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor
from rooftile.spec.problem import Shape
from rooftile.spec.views import view_sizes, viewed

from .problems import DTYPES

SCALARS = {"eps": 2.0**-12, "momentum": 0.125}


def case_of(batch: int, channels: int, pixels: int) -> Case:
    return {"batch": batch, "channels": channels, "pixels": pixels}


@dataclass(frozen=True)
class BatchNorm(Problem):
    """x is (batch, channels, pixels), or (batch, pixels, channels). Per-channel arrays are FP32.

    In training it also gives each channel's mean and rstd, and moves the running statistics by `momentum`
    toward the mean and the unbiased variance, as PyTorch does.
    """

    training: bool
    channels_last: bool

    @property
    def scalars(self) -> Sequence[str]:
        return ("eps", "momentum") if self.training else ("eps",)

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        if self.channels_last:
            x = Tensor(self.dtype, (case["batch"], case["pixels"], case["channels"]))
        else:
            x = Tensor(self.dtype, (case["batch"], case["channels"], case["pixels"]))
        per_channel = Tensor("f32", (case["channels"],))
        running = replace(per_channel, access="update" if self.training else "read")
        arrays = {
            "x": x,
            "weight": per_channel,
            "bias": per_channel,
            "running_mean": running,
            "running_var": running,
            OUTPUT: x,
        }
        if self.training:
            arrays["mean"] = replace(per_channel, access="write")
            arrays["rstd"] = replace(per_channel, access="write")
        return viewed(arrays, case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        shape = arrays["x"].shape
        if len(shape) < 2:
            raise ValueError(
                f"x needs an axis for the batch and one for the channels, and its shape is {shape}"
            )
        if self.channels_last:
            batch, *pixels, channels = shape
        else:
            batch, channels, *pixels = shape
        case = case_of(batch, channels, math.prod(pixels))
        contiguous = {
            name: replace(tensor, shape=shape) if name in ("x", OUTPUT) else tensor
            for name, tensor in self.tensors(case).items()
        }
        return {**case, **view_sizes(arrays, contiguous, ())}, shape

    def ops(self, case: Case) -> int:
        return (6 if self.training else 3) * self.tensors(case)["x"].size

    def datasets(self, case: Case) -> Sequence[str]:
        is_huge = self.tensors(case)["x"].size > 2**31
        return ("shifted",) if is_huge else ("shifted", "constant", "nan", "outliers", "random")

    def _by_channel(self, values: Array) -> Array:
        """Per-channel values, in a shape that broadcasts against x."""
        return values if self.channels_last else values[:, None]

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        def per_channel(kind: str) -> Array:
            return datasets.draw(xp, rng, (case["channels"],), "f32", kind)

        parameters = {
            "weight": per_channel("random"),
            "bias": per_channel("random"),
            "running_mean": per_channel("random"),
            "running_var": per_channel("same_sign") + np.float32(2**-10),
        }
        batch, *image = self.tensors(case)["x"].shape
        shape = (datasets.distinct_rows(batch, math.prod(image)), *image)
        means = self._by_channel(parameters["running_mean"])
        block = datasets.to_normalise(xp, rng, shape, self.dtype, dataset, means)
        x = datasets.repeated(encode(xp, block, self.dtype), batch)
        scalars = {name: SCALARS[name] for name in self.scalars}
        return {"x": x, **parameters, **scalars}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Mapping[str, Answer]:
        """Each `size` is the total magnitude of a value's terms, whose ulps a kernel may lose."""
        x = decode(xp, datasets.block_of(inputs["x"]), self.dtype)
        running_mean = decode(xp, inputs["running_mean"], "f32")
        running_var = decode(xp, inputs["running_var"], "f32")
        count = case["batch"] * case["pixels"]
        roundings = accuracy.chain_roundings(count if self.training else 1)

        def average(values: Array) -> Array:
            sums = values.sum(axis=1 if self.channels_last else 2)
            repeats = datasets.repeat_counts(xp, x, case["batch"]).astype(xp.float64)
            return repeats @ sums / count

        def moved(old: Array, new: Array, new_size: Array) -> Answer:
            exact = old + inputs["momentum"] * (new - old)
            return accuracy.rounded(xp, exact, "f32", roundings, xp.abs(old) + new_size)

        if self.training:
            mean = average(x)
            mean_size = average(xp.abs(x))
            variance = average((x - self._by_channel(mean)) ** 2)
        else:
            mean = running_mean
            mean_size = xp.abs(running_mean)
            variance = running_var
        std = xp.sqrt(variance + inputs["eps"])
        rstd = 1 / std

        answers = {}
        if self.training:
            # The mean is off by ulps of the values, and each deviation from it is too.
            variance_size = variance + mean_size * std
            unbiased_variance = variance * count / max(1, count - 1)
            answers["mean"] = accuracy.rounded(xp, mean, "f32", roundings, mean_size)
            answers["rstd"] = accuracy.rounded(xp, rstd, "f32", roundings, rstd**3 * variance_size)
            answers["running_mean"] = moved(running_mean, mean, mean_size)
            answers["running_var"] = moved(running_var, unbiased_variance, 2 * variance_size)

        weight = self._by_channel(decode(xp, inputs["weight"], "f32"))
        bias = self._by_channel(decode(xp, inputs["bias"], "f32"))
        normal = (x - self._by_channel(mean)) * self._by_channel(rstd)
        statistics_size = self._by_channel(mean_size * rstd)
        if self.training:
            statistics_size = statistics_size * (1 + xp.abs(normal))
        out_size = (xp.abs(normal) + statistics_size) * xp.abs(weight) + xp.abs(bias)
        out = normal * weight + bias
        answers[OUTPUT] = accuracy.rounded(xp, out, self.dtype, roundings, out_size)
        return answers

    def probe_cases(self, preset: str) -> Sequence[Case]:
        if preset != "full":
            return [case_of(6, 24, 1000)]
        return [
            case_of(2, 1, 1),
            case_of(33, 70, 1),
            case_of(5, 3, 49),
            case_of(6, 24, 1000),
            case_of(2, 2056, 36),
            case_of(64, 8, 5000),
            {**case_of(3, 16, 64), "x_offset": 1},
            # Past 2^31 elements.
            case_of(10701, 64, 3136),
        ]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        """Two of ResNet-50's layers, with a batch that makes each 512 MiB or more, and with one of 32."""
        if preset != "full" or self.dtype != "bf16":
            return ()
        large = [case_of(352, 256, 56 * 56), case_of(1408, 1024, 14 * 14)]
        return [*large, case_of(32, 256, 56 * 56), case_of(32, 1024, 14 * 14)]


def _problem(training: bool, channels_last: bool, dtype: str) -> BatchNorm:
    mode = "training" if training else "inference"
    layout = "_last" if channels_last else ""
    return BatchNorm(f"batch_norm_{mode}{layout}_{dtype}", dtype, "scalar", training, channels_last)


BATCH_NORMS = [
    _problem(training, channels_last, dtype)
    for training in (True, False)
    for channels_last in (False, True)
    for dtype in DTYPES
]
