"""Brings a run that an earlier release stored into today's form, as it is read.

The files never change. Nothing outside this module needs to know how old a run is.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

# In format 1 these names meant fast accumulation, so their rows belong to today's `_fast` problems.
_FAST_IN_FORMAT_1 = ("gemm_e4m3", "gemm_e4m3_rowwise", "gemm_sparse_e4m3")


def upgraded_rows(
    stored: list[dict[str, str]], columns: Sequence[str], format_version: int
) -> list[dict[str, str]]:
    """`columns` are their table's today. One that was added since is empty."""
    has_todays_columns = bool(stored) and list(stored[0]) == list(columns)
    # Only the cells of kernels' rows have changed. This spares the samples, which are most rows.
    if has_todays_columns and "problem" not in columns:
        return stored
    return [_upgraded_row(row, columns, format_version) for row in stored]


def _upgraded_row(
    stored: dict[str, str], columns: Sequence[str], format_version: int
) -> dict[str, str]:
    row = dict.fromkeys(columns, "") | stored
    if "problem" in row:
        row["problem"] = _todays_name(row["problem"], format_version)
    # A kernel's hash once covered only what ran. The half for the problem is unknown, and matches any.
    is_kernel_row = "problem" in columns
    if is_kernel_row and row["hash"] and "-" not in row["hash"]:
        row["hash"] += "-*"
    # cuSPARSELt's version was once stored as the number that its header makes of it.
    if "library" in columns:
        row["library"] = row["library"].replace("cuSPARSELt 800,", "cuSPARSELt 0.8.0,")
    return row


def upgraded_info(
    stored: dict[str, Any], read_rows: Callable[[str], list[dict[str, Any]]]
) -> dict[str, Any]:
    """The contents of run.json. `read_rows` gives a table's upgraded rows."""
    info = dict(stored)
    if not info["complete"]:
        info.setdefault("whole_problems", False)
    if "declared" in info:
        info["declared"] = {
            kernel: " ".join(_todays_name(name, info["format"]) for name in problems.split())
            for kernel, problems in info["declared"].items()
        }
    elif info["complete"]:
        # It has rows for every kernel of its family. An incomplete run cannot say what there was.
        info["declared"] = _problems_by_kernel(
            info["family"], read_rows("probes") + read_rows("timings")
        )
    return info


def _todays_name(problem: str, format_version: int) -> str:
    if format_version == 1 and problem in _FAST_IN_FORMAT_1:
        return f"{problem}_fast"
    return problem


def _problems_by_kernel(family: str, rows: Sequence[dict[str, Any]]) -> dict[str, str]:
    problems = defaultdict(list)
    for row in rows:
        if row["kernel"].startswith(f"{family}/"):
            problems[row["kernel"]].append(row["problem"])
    return {kernel: " ".join(dict.fromkeys(names)) for kernel, names in problems.items()}
