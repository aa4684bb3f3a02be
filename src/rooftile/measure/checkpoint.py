"""Keeps what a measuring job has finished, so that the next job can go on if this one is killed.

The file has a line of JSON for each finished piece of work, after one that identifies the card, the
code and the settings. A job with any other identity starts afresh, so a run never mixes them.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from threading import Lock
from typing import Any

from rooftile.files import write_whole
from rooftile.gpu.device import Description
from rooftile.gpu.discovery import VisibleGpu
from rooftile.runs.hashing import digest
from rooftile.runs.store import Row
from rooftile.settings.config import PACKAGE, Settings

FILE = "unfinished.jsonl"
_CODE_SUFFIXES = (".py", ".cu", ".cuh", ".yaml")
# These only read results. A wheel also carries the project, of which only the family matters.
_NOT_MEASURING = ("analysis", "cli", "workflow", "project")


def _measuring_code() -> list[Path]:
    return sorted(
        path
        for path in PACKAGE.rglob("*")
        if path.suffix in _CODE_SUFFIXES
        and path.relative_to(PACKAGE).parts[0] not in _NOT_MEASURING
    )


def identity(
    gpu: VisibleGpu,
    device: Description,
    settings: Settings,
    sources: Iterable[Path],
    functions: Sequence[Row],
) -> dict[str, str]:
    """What must not change within a run, by the words for it. `functions` are the compiled ones."""
    files = [*_measuring_code(), *sources]
    contents = [hashlib.sha256(path.read_bytes()).hexdigest() for path in files]
    installed = (package.metadata for package in metadata.distributions())
    packages = sorted({f"{each['Name']} {each['Version']}" for each in installed})
    return {
        "the card or its driver": digest([gpu.uuid, asdict(device)]),
        "the code": digest([contents, functions]),
        "an installed package": digest(packages),
        "a setting": digest([settings.preset, settings.seed, settings.timeout_seconds]),
    }


def _as_plain(value: object) -> object:
    """NumPy's scalars are no JSON."""
    return value.item() if hasattr(value, "item") else str(value)


def _read(path: Path) -> list[Row]:
    """The lines before the first that is damaged, as the last may be after a kill."""
    entries = []
    with suppress(OSError, ValueError):
        for line in path.read_bytes().splitlines():
            entry = json.loads(line)
            if not isinstance(entry, dict):
                break
            entries.append(entry)
    return entries


class Checkpoint:
    """Results by the name of their work. Until it is opened it has none, and keeps none."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._path: Path | None = None
        self._lock = Lock()
        self._kept: dict[str, Row] = {}
        self._used: dict[str, Row] = {}
        self._other_processes: int | None = None

    def open(self, folder: Path, identity: dict[str, str], other_processes: int | None) -> None:
        path = folder / FILE
        stored, *entries = _read(path) or [identity]
        changed = [what for what, value in identity.items() if stored.get(what) != value]
        if changed and entries:
            self._say(f"Starting afresh: {changed[0]} has changed since the unfinished job.")
        elif entries:
            self._say("Going on from an unfinished job, which had this card and this code.")
            self._kept = {entry["work"]: entry for entry in entries}
        lines = [json.dumps(entry) + "\n" for entry in (identity, *self._kept.values())]
        write_whole(path, "".join(lines))
        self._path = path
        self._other_processes = other_processes

    def __contains__(self, work: str) -> bool:
        return work in self._kept

    def result(self, work: str, asked: object) -> Any:
        """What an earlier job got when it asked the same, or None."""
        entry = self._kept.get(work)
        if entry is None or entry["asked"] != digest([asked]):
            return None
        self._used[work] = entry
        return entry["result"]

    def keep(self, work: str, asked: object, result: object, seconds: float) -> None:
        entry = {
            "work": work,
            "asked": digest([asked]),
            "result": result,
            "seconds": seconds,
            "other_processes": self._other_processes,
        }
        with self._lock:
            if self._path is None:
                return
            try:
                with self._path.open("a", encoding="utf-8") as file:
                    print(json.dumps(entry, default=_as_plain), file=file)
            except OSError as error:
                # The job itself may still finish.
                self._say(f"warning: cannot write {self._path}: {error.strerror}")
                self._path = None

    def provenance(self, seconds: float, other_processes: int | None) -> Row:
        """This job's figures, with those of the work that it took over."""
        used = self._used.values()
        counts = [other_processes, *(each["other_processes"] for each in used)]
        # Some drivers do not say.
        known_counts = [count for count in counts if count is not None]
        info: Row = {
            "other_processes": max(known_counts, default=None),
            "seconds_spent": round(seconds + sum(each["seconds"] for each in used), 1),
        }
        if used:
            info["resumed"] = len(used)
        return info
