"""The record of what the backend took, what it left to PyTorch, and why.

It is kept among Inductor's counters. Inductor stores those with a compiled graph, and counts them again when
it loads that from its cache, where no pass of ours runs.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

PREFIX = "rooftile "


class Decision(NamedTuple):
    """`detail` is the operator that took its place, or the reason why none did."""

    is_taken: bool
    operation: str
    shapes: str
    detail: str


class Report(Counter[Decision]):
    """How often each decision was made. It prints as a table."""

    def __str__(self) -> str:
        lines = []
        for heading, is_taken in (("Taken by rooftile", True), ("Left to PyTorch", False)):
            decisions = sorted(each for each in self if each.is_taken == is_taken)
            lines.append(f"{heading}: {sum(self[each] for each in decisions)}")
            lines += [
                f"{self[each]:6}  {each.operation} {each.shapes}: {each.detail}"
                for each in decisions
            ]
        return "\n".join(lines)


def report() -> Report:
    """Of every graph that this process has compiled, or loaded from Inductor's cache, since `clear_report`."""
    found = Report()
    for key, count in _counters().items():
        if key.startswith(PREFIX):
            found[Decision(*json.loads(key.removeprefix(PREFIX)))] = count
    return found


def clear_report() -> None:
    counters = _counters()
    for key in [each for each in counters if each.startswith(PREFIX)]:
        del counters[key]


@contextmanager
def forgotten_on_error() -> Iterator[None]:
    """Dynamo may start a graph again after an exception, and its decisions must not count twice."""
    earlier = report()
    try:
        yield
    except BaseException:
        clear_report()
        for decision in earlier.elements():
            _note(decision)
        raise


def note_taken(operation: str, tensors: list[torch.Tensor], operator: str) -> None:
    _note(Decision(True, operation, _shapes(tensors), operator))


def note_left(operation: str, tensors: list[torch.Tensor], reason: str) -> None:
    _note(Decision(False, operation, _shapes(tensors), reason))


def _note(decision: Decision) -> None:
    _counters()[PREFIX + json.dumps(decision)] += 1


def _shapes(tensors: list[torch.Tensor]) -> str:
    return " ".join(f"({', '.join(map(str, each.shape))})" for each in tensors)


def _counters() -> Counter[str]:
    from torch._dynamo.utils import counters

    of_inductor: Counter[str] = counters["inductor"]
    return of_inductor
