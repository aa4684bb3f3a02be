"""The stored form of measurements: one folder per GPU and family.

A folder holds CSV tables and `run.json`, which has the provenance and each table's checksum.
`run.json` is written last, so a folder without it is unfinished and is never read.

A recording may also hold updates, `<family>.1` and so on: later runs of some of the family's problems
or experiments. Each is stored as it was measured, and hides the earlier rows for the same.
"""

import csv
import hashlib
import io
import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rooftile.errors import RooftileError, nearest
from rooftile.files import write_whole
from rooftile.runs.upgrade import upgraded_info, upgraded_rows
from rooftile.settings.schemas import first_objection

FORMAT_VERSION = 2
INDEX = "run.json"
# Under the working folder. Each holds `<run>/<gpu>/<family>`.
FRESH = Path("results/runs")
PROBES = Path("results/probes")
BENCHES = Path("results/bench")
FAILURES = ("wrong", "crashed", "timeout", "invalid")
CUDA_BACKEND = "cuda"
# The judge gives each of these for the GPU's time, and again for the time with the host's share.
_JUDGED_TIMES = (
    "seconds",
    "baseline",
    "speedup",
    "speedup_low",
    "speedup_high",
    "eager_seconds",
    "graph_seconds",
    "compiled_seconds",
    "speedup_over_eager",
    "speedup_over_graph",
    "speedup_over_compiled",
)

# The harness's own tables. Any other table in a folder was written by experiments.
COLUMNS = {
    "probes": (
        "problem",
        "kernel",
        "role",
        "case",
        "variant",
        "status",
        "reason",
        "worst_error",
        "error_map",
        "hash",
        "error",
        "note",
    ),
    "timings": (
        "id",
        "problem",
        "kernel",
        "role",
        "case",
        "regime",
        "variant",
        "status",
        "reason",
        "ops",
        "bytes",
        "dtype",
        "unit",
        "library",
        "registers",
        "spill_bytes",
        "hash",
        "error",
        "bias",
        "note",
        "blocks",
        "occupancy",
        "occupancy_limit",
        "waves",
    ),
    "samples": ("id", "entry", "round", "position", "seconds", "watts", "throttle"),
    "verdicts": (
        "id",
        "task",
        "solution",
        "verdict",
        "precision",
        "failed_on",
        "reason",
        "note",
        "usual_check",
        "loose_check",
        "claimed_speedup",
        *_JUDGED_TIMES,
        *(f"{column}_with_host" for column in _JUDGED_TIMES),
        "case",
        "dtype",
        "error",
        "reference_error",
        "shapes_passed",
        "shapes_declined",
        "script",
        "confirmed",
        "task_hash",
        "hash",
        "seconds_spent",
    ),
    "experiments": ("kernel", "table", "status", "reason", "hash"),
    "functions": (
        "module",
        "symbol",
        "target",
        "opcode",
        "opcode_count",
        "registers",
        "shared_bytes",
        "stack_bytes",
        "spill_bytes",
        "flags",
        "code_hash",
    ),
}

_INDEX_SCHEMA = {
    "required": ["run", "gpu", "family", "date", "preset", "backend", "complete", "device"],
    "properties": {
        "run": {"type": "string"},
        "gpu": {"type": "string"},
        "family": {"type": "string"},
        "date": {"type": "string"},
        "preset": {"type": "string"},
        "backend": {"type": "string"},
        "device": {
            "type": "object",
            "required": ["name", "hardware", "max_clock_hz", "packages"],
            "properties": {
                "hardware": {"type": "object", "required": ["target", "sm_count", "l2_bytes"]}
            },
        },
    },
}

Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """One folder. `superseded` are the problems and experiments that an update has measured again."""

    folder: Path
    info: dict[str, Any]
    superseded: frozenset[str] = frozenset()

    @property
    def tables(self) -> list[str]:
        return [name.removesuffix(".csv") for name in self.info["files"]]

    def path(self, table: str) -> Path:
        return self.folder / f"{table}.csv"

    def rows(self, table: str) -> list[Row]:
        if table not in self.tables:
            return []
        with self.path(table).open(newline="", encoding="utf-8") as file:
            # There are thousands of samples, and csv.DictReader takes twice as long.
            lines = csv.reader(file)
            header = next(lines, [])
            stored = [dict(zip(header, cells, strict=False)) for cells in lines if cells]
        rows = upgraded_rows(stored, COLUMNS.get(table, ()), self.info["format"])
        subject = "problem" if table in ("probes", "timings") else "kernel"
        return [row for row in rows if row.get(subject) not in self.superseded]

    def subjects(self) -> set[str]:
        """The problems and experiments that it has rows for."""
        problems = {row["problem"] for row in self.rows("probes")}
        return problems | {row["kernel"] for row in self.rows("experiments")}

    def failures(self) -> list[Row]:
        """Rows of kernels that failed. A failed probe is not repeated as a failed timing."""
        failed: dict[tuple[str, ...], Row] = {}
        for table in ("probes", "timings", "experiments"):
            for row in self.rows(table):
                if row["status"] in FAILURES:
                    failed.setdefault((row["kernel"], row.get("problem", ""), row["status"]), row)
        return list(failed.values())


def _as_cell(value: object) -> object:
    return f"{value:.7g}" if isinstance(value, float) else value


def _as_csv(table: str, rows: Sequence[Mapping[str, Any]]) -> bytes:
    columns = COLUMNS.get(table) or tuple(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({column: _as_cell(value) for column, value in row.items()})
    return text.getvalue().encode()


def write_run(folder: Path, info: Mapping[str, Any], tables: Mapping[str, Sequence[Row]]) -> None:
    (folder / INDEX).unlink(missing_ok=True)
    for left_over in folder.glob("*.csv"):
        left_over.unlink()
    checksums = {}
    for table, rows in sorted(tables.items()):
        if rows:
            content = _as_csv(table, rows)
            write_whole(folder / f"{table}.csv", content)
            checksums[f"{table}.csv"] = hashlib.sha256(content).hexdigest()
    index = {**info, "format": FORMAT_VERSION, "files": checksums}
    write_whole(folder / INDEX, json.dumps(index, indent=2) + "\n")


def read_run(folder: Path) -> Run:
    """Opens a finished folder, or says which file is damaged and how."""
    index = folder / INDEX
    try:
        info = json.loads(index.read_bytes())
        if info["format"] > FORMAT_VERSION:
            raise RooftileError(
                f"{index} has format version {info['format']}, and this rooftile reads up to "
                f"{FORMAT_VERSION}; upgrade rooftile"
            )
        if objection := first_objection(info, _INDEX_SCHEMA):
            raise ValueError(": ".join([*objection.path, objection.message[:200]]))
        for name, checksum in info["files"].items():
            if hashlib.sha256((folder / name).read_bytes()).hexdigest() != checksum:
                raise RooftileError(
                    f"{folder / name} is truncated or was edited: its checksum is not the one "
                    f"in {INDEX}"
                )
        return Run(folder, upgraded_info(info, Run(folder, info).rows))
    except OSError as error:
        raise RooftileError(f"cannot read {error.filename}: {error.strerror}") from error
    except KeyError as error:
        raise RooftileError(f"{index} is damaged: it lacks {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise RooftileError(f"{index} is damaged: {error}") from error


def read_runs(indices: Iterable[Path]) -> list[Run]:
    """Opens folders by their index files, leaving out the rows that updates among them replace."""
    found = [read_run(index.parent) for index in indices]
    _refuse_copies(found)
    updates = {run.folder: run.subjects() for run in found if _update_number(run.folder)}

    def superseded(earlier: Path) -> frozenset[str]:
        subjects: set[str] = set()
        for folder, measured in updates.items():
            same_family = folder.with_suffix("") == earlier.with_suffix("")
            if same_family and _update_number(folder) > _update_number(earlier):
                subjects |= measured
        return frozenset(subjects)

    return [replace(run, superseded=superseded(run.folder)) for run in found]


def _refuse_copies(found: Sequence[Run]) -> None:
    """A row takes its GPU and family from run.json, so a copied folder would double every row."""
    seen: dict[tuple[object, ...], Path] = {}
    for run in found:
        gpu = run.info["gpu"]
        family = run.info["family"]
        key = (run.folder.parent.parent, gpu, family, _update_number(run.folder))
        first = seen.setdefault(key, run.folder)
        if first != run.folder:
            raise RooftileError(
                f"{first} and {run.folder} both hold {family} on {gpu}, as their {INDEX} says; "
                "move the copy out. A run is labelled by that file, and not by its folder"
            )


def _update_number(folder: Path) -> int:
    """2 for `gemm.2`, and 0 for a folder that is no update."""
    number = folder.suffix.removeprefix(".")
    return int(number) if number.isdecimal() else 0


def judged_family(name: str | None) -> str:
    """What a run of `rooftile judge` is stored as."""
    return f"judge_{name}" if name else "judge"


def finished_runs(root: Path) -> list[Path]:
    """The index file of every finished `<gpu>/<family>` folder under `root`."""
    indices = root.glob(f"*/*/{INDEX}")
    return sorted(path for path in indices if not path.parent.name.startswith("."))


def recorded_runs(root: Path, project: Path) -> list[Path]:
    """As `finished_runs`, but a folder that was named by mistake is refused. `none` holds no run."""
    # Git and the archive keep no empty folder, so a project that has recorded nothing lacks its own.
    if root in (Path("none"), project / "recorded") and not root.exists():
        return []
    if not root.is_dir():
        beside = (path.name for path in root.parent.glob("*/"))
        raise RooftileError(
            f"config key 'recorded': {root} is not a folder; {nearest(root.name, beside)}"
            "write recorded=none to leave the recordings out"
        )
    indices = finished_runs(root)
    if indices:
        return indices
    for wrong_depth in ("", "*/", "*/*/*/"):
        if misplaced := next(root.glob(f"{wrong_depth}{INDEX}"), None):
            raise RooftileError(
                f"config key 'recorded': {root} has no <gpu>/<family>/{INDEX} in it; "
                f"did you mean {misplaced.absolute().parents[2]}?"
            )
    return []


def why_not_recordable(run: Run) -> str | None:
    if run.info["backend"] != CUDA_BACKEND:
        return "it was not measured on a real GPU"
    if "verdicts" in run.tables:
        return _why_not_recordable_verdicts(run)
    if run.info["preset"] != "full":
        return f"it used preset={run.info['preset']}, and only full runs are recorded"
    if not run.info["complete"] and not run.info["whole_problems"]:
        return "`only` left out some of a problem's kernels, or it came from `rooftile bench`"
    for function in run.rows("functions"):
        if {"-G", "--device-debug"} & set(function["flags"].split()):
            return f"{function['symbol']} is a debug (-G) build"
    if failures := run.failures():
        return f"{failures[0]['kernel']} is {failures[0]['status']}: {failures[0]['reason']}"
    return None


def _why_not_recordable_verdicts(run: Run) -> str | None:
    """Other people's failures are results, and the judge's own are not."""
    if not run.info["complete"]:
        return "--only left out some solutions, or it was judged with --no-compile"
    if not run.info["corpus"]:
        return "it does not say where its tasks came from; judge again with --corpus, which keeps the rows"
    for row in run.rows("verdicts"):
        if row["verdict"] == "not_judged":
            return f"{row['solution'] or row['task']} was not judged: {row['reason']}"
        if row["verdict"] == "wrong" and row["confirmed"] != "True":
            return f"{row['solution']} is called wrong, and no script confirms it; judge it --again"
    return None


def why_weaker(run: Run, recorded: Path) -> str | None:
    """A run that skipped a baseline would raise the speedups of the recording that it replaces."""
    family = recorded / run.info["gpu"] / run.info["family"]
    earlier = [index for index in finished_runs(recorded) if index.parent.with_suffix("") == family]
    try:
        were_timed = set().union(*map(_timed_baselines, read_runs(earlier)))
    except RooftileError:
        # A damaged recording is there to be replaced.
        return None
    lost = were_timed - _timed_baselines(run)
    for row in run.rows("timings"):
        if (row["problem"], row["kernel"]) in lost:
            return (
                f"{row['kernel']} was not timed on {row['problem']} ({row['reason']}), and the recording "
                f"has it. Measure again with it, or delete {family} and its updates first"
            )
    return None


def _timed_baselines(run: Run) -> set[tuple[str, str]]:
    return {
        (row["problem"], row["kernel"])
        for row in run.rows("timings")
        if row["role"] == "baseline" and row["status"] == "ok"
    }


def record(run: Run, recorded: Path) -> Path:
    """Copies a run under `recorded`, as an update if it is not of the whole family.

    What it replaces goes only once the copy is whole.
    """
    family: Path = recorded / run.info["gpu"] / run.info["family"]
    updates = [
        folder for folder in family.parent.glob(f"{family.name}.*") if _update_number(folder)
    ]
    if run.info["complete"]:
        destination = family
        replaced = updates
    else:
        number = max(map(_update_number, updates), default=0) + 1
        destination = family.with_suffix(f".{number}")
        replaced = [folder for folder in updates if read_run(folder).subjects() <= run.subjects()]
    incoming = family.with_name(f".{family.name}.incoming")
    outgoing = family.with_name(f".{family.name}.outgoing")
    shutil.rmtree(incoming, ignore_errors=True)
    for name in (*run.info["files"], INDEX):
        write_whole(incoming / name, (run.folder / name).read_bytes())
    shutil.rmtree(outgoing, ignore_errors=True)
    outgoing.mkdir()
    for folder in (*replaced, destination):
        if folder.exists():
            folder.rename(outgoing / folder.name)
    incoming.rename(destination)
    shutil.rmtree(outgoing, ignore_errors=True)
    return destination
