"""Numbers and verdicts as words, so that a sentence always follows its data."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from rooftile.analysis.statistics import geometric_estimate

_INTEGER_NAMES = {"s8": "INT8", "s4": "INT4", "s32": "INT32", "b1": "1-bit"}


def numbers(values: Iterable[float | None], pattern: str) -> list[str | None]:
    return [None if pd.isna(value) else format(value, pattern) for value in values]


def with_interval(row: Mapping[str, float], column: str) -> str | None:
    if pd.isna(row[column]):
        return None
    low = row[f"{column}_low"]
    high = row[f"{column}_high"]
    return f"{row[column]:.3f} [{low:.3f}, {high:.3f}]"


def mean_with_interval(ratios: Iterable[float]) -> str:
    mean = geometric_estimate(list(ratios))
    if pd.isna(mean.low):
        return f"{mean.median:.3f}"
    return f"{mean.median:.3f} [{mean.low:.3f}, {mean.high:.3f}]"


def listing(items: Sequence[str]) -> str:
    """Such as 'a, b and c'."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def libraries(versions: Iterable[str]) -> list[str]:
    """Each name in a `library` column, once. PyTorch's comes with and without its build, as in +cu130."""
    parts = (part for version in sorted(set(versions)) for part in version.split(", "))
    return list(dict.fromkeys(part.split("+")[0] for part in parts))


def counted(count: int, noun: str) -> str:
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def span(values: Iterable[float], pattern: str) -> str:
    """Such as '0.98 to 1.04', or one figure where both ends print alike."""
    ordered = sorted(values)
    low = format(ordered[0], pattern)
    high = format(ordered[-1], pattern)
    return low if low == high else f"{low} to {high}"


def tally(verdicts: Iterable[str]) -> str:
    """Such as 'faster in 2 cases, tied in 1 and slower in 3'."""
    found = list(verdicts)
    words = {"faster": "faster", "tie": "tied", "slower": "slower"}
    parts: list[str] = []
    for verdict, word in words.items():
        if count := found.count(verdict):
            # Only the first part has the noun.
            how_many = str(count) if parts else counted(count, "case")
            parts.append(f"{word} in {how_many}")
    return listing(parts)


def type_name(dtype: str) -> str:
    if dtype in _INTEGER_NAMES:
        return _INTEGER_NAMES[dtype]
    if dtype.startswith("f"):
        return f"FP{dtype[1:].upper()}"
    return dtype.upper()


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
