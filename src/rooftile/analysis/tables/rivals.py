"""Marks each speedup that may be too high because a stronger baseline did not run.

A speedup is over the fastest baseline that ran. One that did not run counts as absent, unless the
project's recordings show that it would have lost, or that it does not take the case.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

import pandas as pd

from rooftile.analysis.tables.benchmarks import summarise, with_note
from rooftile.analysis.wording import counted, listing
from rooftile.runs import store
from rooftile.runs.store import Row, Run
from rooftile.settings.config import project_root

Contest = tuple[str, str, str]
# What a reader calls the usual baselines and limits, by a kernel's name within its family.
_TITLES = {
    "cub": "CUB",
    "cub_short": "CUB",
    "cublaslt": "cuBLASLt",
    "cudnn": "cuDNN",
    "cupy": "CuPy",
    "cusparselt": "cuSPARSELt",
    "deepgemm": "DeepGEMM",
    "fla": "fla-core",
    "flash_3": "FlashAttention-3",
    "flex": "FlexAttention",
    "liger": "Liger",
    "memcpy": "cudaMemcpyAsync",
    "pytorch": "PyTorch",
    "pytorch_compiled": "compiled PyTorch",
    "copy": "a plain copy",
    "read": "a plain read",
}


def rival_title(kernel: str) -> str:
    """Such as cuDNN for attention/cudnn. One that is not well known keeps its id."""
    return _TITLES.get(kernel.rpartition("/")[2], kernel)


def rivals_in_words(kernels: pd.Series) -> str:
    """Such as 'cuDNN or PyTorch', or 'a plain copy or read', with the most frequent first."""
    titles = list(kernels.dropna().map(rival_title).value_counts().index)
    if "PyTorch" in titles and "compiled PyTorch" in titles:
        titles.remove("compiled PyTorch")
    return " or ".join(titles).replace(" or a plain ", " or ")


def _baselines_by_contest(rows: Iterable[Row]) -> dict[Contest, list[Row]]:
    contests = defaultdict(list)
    for row in rows:
        if row["role"] == "baseline":
            contests[row["problem"], row["case"], row["regime"]].append(row)
    return contests


class _History:
    """How the baselines fared against each other in some runs."""

    def __init__(self, recordings: Iterable[Run]) -> None:
        # By kernel and problem, whether it was ever the fastest of several.
        self._has_won: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        self._declined: set[tuple[str, str, str]] = set()
        for run in recordings:
            for baselines in _baselines_by_contest(summarise(run)).values():
                self._add(baselines)

    def _add(self, baselines: Sequence[Row]) -> None:
        for row in baselines:
            if row["status"] == "unsupported":
                self._declined.add((row["kernel"], row["problem"], row["case"]))
        timed = [row for row in baselines if row["status"] == "ok"]
        if len(timed) < 2:
            return
        fastest = min(timed, key=lambda row: row["seconds"])
        for row in timed:
            has_won = self._has_won[row["kernel"]]
            has_won[row["problem"]] = has_won.get(row["problem"], False) or row is fastest

    def excuses(self, row: Row) -> bool:
        """Whether this baseline's absence is known to change no speedup."""
        has_won = self._has_won[row["kernel"]]
        if row["problem"] not in has_won:
            return bool(has_won) and not any(has_won.values())
        takes_other_cases_only = (row["kernel"], row["problem"], row["case"]) in self._declined
        return takes_other_cases_only or not has_won[row["problem"]]


@cache
def _history_of(family: str) -> _History:
    indices = store.finished_runs(project_root() / "recorded")
    return _History(store.read_runs(index for index in indices if index.parent.stem == family))


def mark_absent_rivals(rows: list[Row]) -> list[Row]:
    """Gives each of one run's benchmarks its `absent_rivals`, and a note if it has any."""
    contests = _baselines_by_contest(rows)
    for row in rows:
        row["absent_rivals"] = None
        if "speedup" not in row:
            continue
        absent = [
            rival["kernel"]
            for rival in contests.get((row["problem"], row["case"], row["regime"]), ())
            if rival["status"] != "ok"
            and not _history_of(rival["kernel"].split("/")[0]).excuses(rival)
        ]
        if absent:
            row["absent_rivals"] = " ".join(absent)
            row["note"] = with_note(
                row["note"], f"{listing(absent)} did not run, and may be faster"
            )
    return rows


def absent_rivals(timings: pd.DataFrame) -> list[str]:
    cells = timings.get("absent_rivals", pd.Series()).dropna()
    return sorted({kernel for cell in cells for kernel in cell.split()})


def caveat(timings: pd.DataFrame) -> str:
    """The sentence that goes with any figure made of these benchmarks. It is empty if none is needed."""
    absent = absent_rivals(timings)
    if not absent:
        return ""
    compared = timings.dropna(subset="speedup")
    cases = ["problem", "case", "regime"]
    total = len(compared.drop_duplicates(cases))
    affected = len(compared.dropna(subset="absent_rivals").drop_duplicates(cases))
    where = "here" if affected == total else f"in {affected} of these {counted(total, 'case')}"
    rivals = "A rival" if len(absent) == 1 else "Rivals"
    return (
        f"{rivals} that may be faster ({listing(absent)}) did not run {where}, "
        "so the speedups may be too high."
    )
