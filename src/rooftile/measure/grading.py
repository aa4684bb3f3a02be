"""Compares an output with the problem's answer."""

import math
from dataclasses import dataclass

import numpy as np

from rooftile.formats import CHUNK, FLOATS, Array, ArrayModule, any_true, decode, to_host
from rooftile.spec import Answer, Tensor, ceil_div


@dataclass(frozen=True)
class Grade:
    """`fault` is None for a pass. `worst_error` is the largest error as a share of its bound."""

    fault: str | None = None
    worst_error: float | None = None
    error_map: str | None = None


class _ErrorMap:
    """The output in at most 16 x 64 blocks, as lines joined by '/'. The first is a block's size.

    A block is '.' if it is right, '#' if it is all wrong, and otherwise '+'.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = (math.prod(shape[:-1]), shape[-1] if shape else 1)
        # Powers of two, so that a wrong tile covers whole blocks.
        self._block = [
            1 << (max(1, ceil_div(side, most)) - 1).bit_length()
            for side, most in zip(self._shape, (16, 64), strict=True)
        ]
        self._wrong = np.zeros([*map(ceil_div, self._shape, self._block)], np.int64)

    def add(self, xp: ArrayModule, cells: Array) -> None:
        row, column = cells // self._shape[1], cells % self._shape[1]
        blocks = row // self._block[0] * self._wrong.shape[1] + column // self._block[1]
        counts = to_host(xp.bincount(blocks, minlength=self._wrong.size))
        self._wrong += counts.reshape(self._wrong.shape)

    def __str__(self) -> str:
        sides = zip(self._shape, self._block, strict=True)
        cells = np.outer(
            *(np.minimum(step, side - np.arange(0, side, step)) for side, step in sides)
        )
        marks = np.where(self._wrong == cells, "#", np.where(self._wrong > 0, "+", "."))
        return "/".join([f"{self._block[0]} x {self._block[1]}", *map("".join, marks)])


def same_bits(first: Array, second: Array) -> bool:
    unsigned = f"u{first.dtype.itemsize}"
    flat = [array.reshape(-1).view(unsigned) for array in (first, second)]
    return not any_true(flat[0] != flat[1])


def grade(xp: ArrayModule, output: Array, tensor: Tensor, answer: Answer) -> Grade:
    actual, expected = output.reshape(-1), answer.expected.reshape(-1)
    bound = None if answer.bound is None else answer.bound.reshape(-1)
    if bound is None and actual.dtype == expected.dtype and same_bits(actual, expected):
        return Grade()
    wrong_count, first_fault, worst = 0, None, 0.0
    errors = _ErrorMap(tensor.shape)
    for start in range(0, actual.size, CHUNK):
        part = slice(start, start + CHUNK)
        got, wanted = actual[part], expected[part]
        if tensor.dtype in FLOATS:
            got = decode(xp, got, tensor.dtype)
            wanted = decode(xp, wanted, tensor.dtype if bound is None else "f64")
        # Every test is written so that NaN fails it.
        right = got == wanted
        if bound is not None:
            with np.errstate(all="ignore"):
                share = xp.where(right, 0.0, xp.abs(got - wanted) / bound[part])
            right = share <= 1
            worst = max(worst, float(xp.where(right, share, 0.0).max()))
        if tensor.dtype in FLOATS:
            if answer.signed_zeros:
                right &= (got != 0) | (wanted != 0) | (xp.signbit(got) == xp.signbit(wanted))
            right |= xp.isnan(got) & xp.isnan(wanted)
        if any_true(~right):
            wrong = xp.flatnonzero(~right)
            wrong_count += wrong.size
            errors.add(xp, start + wrong)
            if first_fault is None:
                index = int(wrong[0])
                cell = [int(i) for i in np.unravel_index(start + index, tensor.shape)]
                slack = "" if bound is None else f" +- {float(bound[start + index]):.3g}"
                first_fault = f"{cell}: expected {wanted[index].item()}{slack}, got "
                first_fault += str(got[index].item())
    if wrong_count:
        fault = f"{wrong_count} of {actual.size} cells are wrong, the first at {first_fault}"
        return Grade(fault, error_map=str(errors))
    return Grade(None, None if bound is None else worst)
