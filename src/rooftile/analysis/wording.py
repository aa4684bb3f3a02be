"""Numbers and verdicts as words, so that a sentence always follows its data."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from rooftile.analysis.statistics import geometric_estimate


def numbers(values: Iterable[Any], pattern: str) -> list[str | None]:
    return [None if pd.isna(value) else format(value, pattern) for value in values]


def with_interval(row: Any, column: str) -> str | None:
    if pd.isna(row[column]):
        return None
    return f"{row[column]:.3f} [{row[f'{column}_low']:.3f}, {row[f'{column}_high']:.3f}]"


def mean_with_interval(ratios: Iterable[float]) -> str:
    mean = geometric_estimate(list(ratios))
    return f"{mean.median:.3f}" + f" [{mean.low:.3f}, {mean.high:.3f}]" * (mean.low > 0)


def listing(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def libraries(versions: Iterable[str]) -> list[str]:
    """Each name in a `library` column, once. PyTorch's comes with and without its build, as in +cu130."""
    parts = (part for version in sorted(set(versions)) for part in version.split(", "))
    return list(dict.fromkeys(part.split("+")[0] for part in parts))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(values: Iterable[float], pattern: str) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(value, pattern) for value in (ordered[0], ordered[-1])))


def tally(verdicts: Iterable[str]) -> str:
    """Such as 'faster in 2 cases, tied in 1 and slower in 3'."""
    found = list(verdicts)
    words = {"faster": "faster", "tie": "tied", "slower": "slower"}
    counts = [(word, found.count(key)) for key, word in words.items() if key in found]
    return listing(
        [f"{word} in {n if i else counted(n, 'case')}" for i, (word, n) in enumerate(counts)]
    )


def type_name(dtype: str) -> str:
    return {"s8": "INT8", "s4": "INT4", "s32": "INT32", "b1": "1-bit"}.get(
        dtype
    ) or dtype.upper().replace("F", "FP", dtype[0] == "f")


def byte_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:g} {unit}"
        count /= 1024
    return f"{count:g} GiB"


def printable(text: str) -> str:
    """Control characters would move a terminal's cursor, and cannot stand in SVG."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}\N{HORIZONTAL ELLIPSIS}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3f} {unit}"
    return f"{seconds * 1e6:.1f} us"


def figures(value: float) -> str:
    """At least three significant figures."""
    return f"{value:,.1f}" if value >= 10 else f"{value:.3g}"


def and_on_drawn(ratios: Sequence[float]) -> str:
    """Ends a sentence about the tuned cases with the held-out ones, if any ran."""
    if not len(ratios):
        return "."
    return f", and {mean_with_interval(ratios)} on {len(ratios)} drawn afterwards."
