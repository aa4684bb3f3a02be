"""Holds a 16-bit result to an FP32 reference, with PyTorch's own error as the yardstick."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch

# Our root-mean-square error may be this many times PyTorch's, and our largest this many times its largest.
RMS_MULTIPLE = 2.0
LARGEST_MULTIPLE = 4.0
# A result of PyTorch's is itself wrong if its relative error is more than this.
MOST_RIVAL_ERROR = 0.1

# An operator's result, or its gradients, by name.
Outputs = Mapping[str, torch.Tensor]


class Error(NamedTuple):
    """`relative` is the root-mean-square error over the reference's size, and `largest` is absolute."""

    relative: float
    largest: float


def errors_of(outputs: Outputs, exact: Outputs) -> dict[str, Error]:
    errors = {}
    for name, wanted in exact.items():
        difference = outputs[name] - wanted
        relative = torch.linalg.vector_norm(difference) / torch.linalg.vector_norm(wanted)
        errors[name] = Error(float(relative), float(difference.abs_().max()))
    return errors


def is_plausible(errors: Mapping[str, Error]) -> bool:
    """Whether these errors can be a yardstick. NaN cannot."""
    return all(error.relative <= MOST_RIVAL_ERROR for error in errors.values())


def greatest(all_errors: Iterable[Mapping[str, Error]]) -> dict[str, Error]:
    """For each output, over PyTorch's ways to compute it."""
    worst: dict[str, Error] = {}
    for errors in all_errors:
        for name, error in errors.items():
            so_far = worst.get(name, error)
            relative = max(so_far.relative, error.relative)
            worst[name] = Error(relative, max(so_far.largest, error.largest))
    return worst


def fault(
    outputs: Outputs, exact: Outputs, yardstick: Mapping[str, Error], dtype: torch.dtype
) -> str | None:
    """Why the outputs are wrong, if they are. Every test is written so that NaN fails it."""
    epsilon = torch.finfo(dtype).eps
    for name, wanted in exact.items():
        got = outputs[name]
        if got.shape != wanted.shape or got.dtype != dtype:
            return (
                f"{name} is {got.dtype} of {tuple(got.shape)}, not {dtype} of {tuple(wanted.shape)}"
            )
        theirs = yardstick[name]
        difference = (got - wanted).abs_()
        # PyTorch's error in a small result may be far less than a rounding, by luck.
        allowed = wanted.abs().mul_(epsilon).add_(LARGEST_MULTIPLE * theirs.largest)
        wrong = wanted.numel() - int(torch.count_nonzero(difference <= allowed))
        if wrong:
            return (
                f"{wrong} of {wanted.numel()} elements of {name} are wrong, by up to "
                f"{float(difference.max()):.3g}; PyTorch's largest error is {theirs.largest:.3g}"
            )
        relative = float(torch.linalg.vector_norm(difference) / torch.linalg.vector_norm(wanted))
        if not relative <= max(RMS_MULTIPLE * theirs.relative, epsilon):
            return f"the error of {name} is {relative:.3g}, and PyTorch's is {theirs.relative:.3g}"
    return None
