"""The forward 2-D convolution, channels last."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import Array, ArrayModule, Rng, decode, encode, random_multiples, storage
from rooftile.parts.gemm.epilogues import BIAS, RELU, SILU, Epilogue
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor
from rooftile.spec.problem import Shape

from . import cases
from .cases import Sizes

EXACT = ("exact", "range", "special")
# Of the unrolled matrix, at a time.
MOST_UNROLLED = 1 << 25


@dataclass(frozen=True)
class Convolution(Problem):
    """x is (batch, height, width, channels), and out is the same with a channel for each filter.

    weight is (filters, filter_h, filter_w, a group's channels). As in PyTorch, the filter is not flipped.
    """

    epilogue: Epilogue = Epilogue()  # noqa: RUF009  (it is frozen)
    options: ClassVar[Mapping[str, range]] = {
        f"{name}_{axis}": range(least, 2**14)
        for name, least in (("stride", 1), ("padding", 0), ("dilation", 1))
        for axis in "hw"
    }

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        s = Sizes(**case)
        return {
            "x": Tensor(self.dtype, s[:4]),
            "weight": Tensor(self.dtype, (s.filters, s.filter_h, s.filter_w, s.group_channels)),
            **self.epilogue.tensors(s.pixels, s.filters, self.dtype),
            OUTPUT: Tensor(self.dtype, (s.batch, s.out_h, s.out_w, s.filters)),
        }

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Mapping[str, Shape]]:
        x = arrays["x"].shape
        weight = arrays["weight"].shape
        if len(x) != 4 or len(weight) != 4 or not min(x[3], *weight):
            raise ValueError(
                "x must be batch x height x width x channels, and weight filters x height x width x "
                f"channels; their shapes are {x} and {weight}"
            )
        groups, left_over = divmod(x[3], weight[3])
        if left_over or weight[0] % groups:
            raise ValueError(
                f"x's {x[3]} channels and {weight[0]} filters make no groups of {weight[3]} channels"
            )
        return Sizes(*x, *weight[:3], groups).case, {}

    def ops(self, case: Case) -> int:
        return 2 * Sizes(**case).pixels * self.tensors(case)["weight"].size

    def bytes(self, case: Case) -> int:
        """A stride that is longer than the filter skips pixels."""
        s = Sizes(**case)
        x = self.tensors(case)["x"]
        read = min(x.size, s.pixels * s.taps * s.channels)
        return super().bytes(case) - (x.size - read) * storage(self.dtype).itemsize

    def datasets(self, case: Case) -> Sequence[str]:
        if self.tensors(case)["x"].size > datasets.BLOCK_ELEMENTS:
            return ("exact", "random")
        return (*EXACT, "same_sign", "outliers", "random")

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        tensors = self.tensors(case)
        shapes = {name: each.shape for name, each in tensors.items() if name != OUTPUT}
        largest = max(math.prod(tensors[name].shape[1:]) for name in ("x", OUTPUT))
        shapes["x"] = (datasets.distinct_rows(case["batch"], largest), *shapes["x"][1:])
        made = {
            name: random_multiples(xp, rng, shape, self.dtype, 0.25, 2)
            if dataset in EXACT
            else datasets.draw(xp, rng, shape, self.dtype, dataset)
            for name, shape in shapes.items()
        }
        if dataset == "special":
            # Not in the weights, which a kernel may or may not multiply by the padding.
            datasets.with_non_finite(xp, rng, made["x"], self.dtype)
        if dataset == "range":
            # Each filter picks out one element, so no sum overflows.
            made["x"] = datasets.any_finite(xp, rng, shapes["x"], self.dtype)
            size = made["weight"][0].size
            picks = datasets.integers(xp, rng, (case["filters"], 1), "s32", 0, size)
            weight = xp.where(xp.arange(size) == picks, 0.5, 0.0)
            made["weight"] = encode(xp, weight, self.dtype).reshape(shapes["weight"])
        return made | {"x": datasets.repeated(made["x"], case["batch"])}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        s = Sizes(**case)
        x = decode(xp, datasets.block_of(inputs["x"]), self.dtype)
        weight = (
            decode(xp, inputs["weight"], self.dtype)
            .reshape(s.groups, s.filters // s.groups, -1)
            .swapaxes(1, 2)
        )
        parts = []
        with np.errstate(invalid="ignore", over="ignore"):
            for rows in unrolled(xp, x, s):
                if dataset in EXACT:
                    exact = rows @ weight
                    zeros = xp.zeros_like(exact)
                    parts.append(Answer(exact, zeros, noise=zeros, drift=zeros))
                else:
                    parts.append(accuracy.matrix_product(xp, rows, weight, self.dtype, "f32"))
            expected, bound, noise, drift = (
                xp.concatenate(
                    [getattr(part, field).swapaxes(0, 1).reshape(-1, s.filters) for part in parts]
                )
                for field in ("expected", "bound", "noise", "drift")
            )
            if dataset in EXACT and self.epilogue == Epilogue():
                return Answer(encode(xp, expected, self.dtype))
            return self.epilogue.answer(
                xp, Answer(expected, bound, noise=noise, drift=drift), inputs, self.dtype
            )

    def probe_cases(self, preset: str) -> Sequence[Case]:
        if preset != "full":
            return cases.PROBES[2:3]
        probes = [*cases.PROBES, *cases.PAST_2_31]
        if self.name == "conv2d_light":
            return [*probes, *cases.LIGHT_PROBES, *cases.LIGHT_PAST_2_31]
        # One problem has both the other type and the longest epilogue.
        return probes + cases.LIGHT_PROBES if self.name == "conv2d_f16_bias_silu" else probes

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset == "full" and self.name == "conv2d_held_out":
            return cases.held_out(10)
        if preset == "full" and self.name == "conv2d_light":
            return cases.model_layers("light_layers.yaml")
        return cases.model_layers() if (preset, self.name) == ("full", "conv2d_bf16") else ()

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        is_headline = (preset, self.name) == ("full", "conv2d_bf16")
        return [cases.layer(8, 64, 640, 640, 3)] if is_headline else ()

    def typical_case(self) -> Case:
        return cases.layer(256, 14, 256, 256, 3)


def unrolled(xp: ArrayModule, x: Array, s: Sizes) -> Iterator[Array]:
    """What each pixel of the output sees, in pieces: groups x pixels x (taps and a group's channels)."""
    padded = xp.pad(x, ((0, 0), (s.padding_h,) * 2, (s.padding_w,) * 2, (0, 0)))
    pixels = len(x) * s.out_h * s.out_w
    step = max(1, MOST_UNROLLED // (s.taps * s.channels))
    tap = xp.arange(s.taps)
    for first in range(0, pixels, step):
        pixel = xp.arange(first, min(pixels, first + step))[:, None]
        rows = pixel // s.out_w % s.out_h * s.stride_h + tap // s.filter_w * s.dilation_h
        columns = pixel % s.out_w * s.stride_w + tap % s.filter_w * s.dilation_w
        seen = padded[pixel // (s.out_h * s.out_w), rows, columns]
        yield (
            seen.reshape(len(pixel), s.taps, s.groups, -1)
            .transpose(2, 0, 1, 3)
            .reshape(s.groups, len(pixel), -1)
        )


EPILOGUES = {
    "": Epilogue(),
    "_bias": Epilogue((BIAS,)),
    "_bias_relu": Epilogue((BIAS, RELU)),
    "_bias_silu": Epilogue((BIAS, SILU)),
}
_PROBLEMS = [
    Convolution(f"conv2d_{dtype}{suffix}", dtype, "tensor", epilogue)
    for dtype in ("bf16", "f16")
    for suffix, epilogue in EPILOGUES.items()
]
_PROBLEMS.append(Convolution("conv2d_held_out", "bf16", "tensor"))
_PROBLEMS.append(Convolution("conv2d_light", "bf16", "tensor"))
PROBLEMS = {problem.name: problem for problem in _PROBLEMS}
