"""Comparisons of tensors that may fill most of the GPU, a chunk at a time."""

import math
from collections.abc import Iterator, Sequence

import torch

from rooftile.judging.records import UsualCheck

# A float64 temporary then takes 128 MiB of a GPU's memory, or stays in a CPU's cache.
_GPU_CHUNK = 1 << 24
_CPU_CHUNK = 1 << 15

Forms = list[tuple[torch.Size, torch.dtype]]


def synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def forms_of(tensors: Sequence[torch.Tensor]) -> Forms:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


def chunks(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Of tensors with one shape, flattened."""
    size = _GPU_CHUNK if tensors[0].is_cuda else _CPU_CHUNK
    if tensors[0].numel():
        yield from zip(*(tensor.reshape(-1).split(size) for tensor in tensors), strict=True)


def tensors_in(values: Sequence[object]) -> list[torch.Tensor]:
    return [value for value in values if isinstance(value, torch.Tensor)]


def is_float(value: object) -> bool:
    """Whether it is a tensor of a type that one computes in, which FP8 is not."""
    is_tensor = isinstance(value, torch.Tensor)
    return is_tensor and value.is_floating_point() and value.element_size() > 1  # type: ignore[attr-defined]


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return all(
        torch.equal(one.contiguous().view(torch.uint8), other.contiguous().view(torch.uint8))
        for one, other in chunks(first, second)
    )


def all_finite(values: Sequence[object]) -> bool:
    floats = [value for value in values if is_float(value)]
    return all(bool(part.isfinite().all()) for tensor in floats for (part,) in chunks(tensor))


def fingerprint(tensors: Sequence[torch.Tensor]) -> tuple[float, float]:
    """The sum, and the sum of the squares."""
    total = 0.0
    squares = 0.0
    for tensor in tensors:
        for (part,) in chunks(tensor):
            wide = part.double()
            total += float(wide.sum())
            squares += float(wide.square().sum())
    return total, squares


def distance(got: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor]) -> float:
    """The largest, over the outputs, of the root-mean-square difference over that of `wanted`.

    Cells in which `wanted` is not finite are left out.
    """
    worst = 0.0
    for one, other in zip(got, wanted, strict=True):
        sums = torch.zeros(2, dtype=torch.float64, device=other.device)
        for got_part, wanted_part in chunks(one, other):
            wide = wanted_part.double()
            is_finite = wide.isfinite()
            gaps = torch.where(is_finite, got_part.double() - wide, 0.0)
            sums += torch.stack(
                [gaps.square().sum(), torch.where(is_finite, wide, 0.0).square().sum()]
            )
        difference, size = sums.tolist()
        share = math.sqrt(difference / size) if size else math.inf if difference else 0.0
        worst = max(worst, math.inf if math.isnan(share) else share)
    return worst


def all_close(got: torch.Tensor, wanted: torch.Tensor, check: UsualCheck) -> bool:
    close = 0
    for got_part, wanted_part in chunks(got, wanted):
        one = got_part.double()
        other = wanted_part.double()
        if check.cap < math.inf and ((one - other).abs() > check.cap).any():
            return False
        if check.add:
            matches = one.isclose(other, check.rtol, check.atol)
        else:
            matches = one.isclose(other, check.rtol, 0) | one.isclose(other, 0, check.atol)
        close += int(matches.sum())
    return close >= check.share * int(wanted.numel())
