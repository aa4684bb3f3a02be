"""Finds the tasks and the solutions under two paths, and pairs them. It runs none of them."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping
from importlib.util import decode_source
from pathlib import Path

from rooftile.errors import RooftileError, nearest
from rooftile.judging import definitions
from rooftile.judging.definitions import Json
from rooftile.judging.records import MAIN, Pair, Solution, Task, task_from

_LARGEST_FILE_BYTES = 64 << 20
_SKIPPED_FOLDERS = ("__pycache__", "traces", "results")
# As KernelBench's generate_samples.py names what it writes.
_SAMPLE = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+")


def _files(root: Path, suffix: str) -> dict[str, Path]:
    """By name, which is the path from `root` without the suffix."""
    if not root.exists():
        raise RooftileError(f"{root} does not exist")
    if root.is_file():
        return {root.stem: root} if root.suffix == suffix else {}
    found = {}
    for path in sorted(root.rglob(f"*{suffix}"), key=lambda path: natural_order(str(path))):
        relative = path.relative_to(root)
        is_skipped = any(part[0] == "." or part in _SKIPPED_FOLDERS for part in relative.parts)
        if path.is_file() and not is_skipped:
            found[relative.with_suffix("").as_posix()] = path
    return found


def natural_order(name: str) -> list[tuple[int, str]]:
    """Puts 2 before 10."""
    parts = re.split(r"(\d{1,18})", name)
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in parts]


def _text(path: Path) -> str:
    if path.stat().st_size > _LARGEST_FILE_BYTES:
        raise RooftileError(f"{path} is larger than {_LARGEST_FILE_BYTES >> 20} MiB")
    content = path.read_bytes()
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return content.decode("utf-16", errors="replace").replace("\r\n", "\n")
    try:
        return decode_source(content)
    except (SyntaxError, UnicodeDecodeError):
        return content.decode(errors="replace").replace("\r\n", "\n")


def _json(text: str, where: object) -> Json:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RooftileError(f"{where} is not JSON: {error}") from None
    return value if isinstance(value, dict) else {}


def _documents(root: Path) -> dict[str, tuple[Path, Json]]:
    return {name: (path, _json(_text(path), path)) for name, path in _files(root, ".json").items()}


def _workloads(definition: Path, name: str) -> tuple[Path, list[Json]]:
    """SOL-ExecBench keeps them beside the definition, and FlashInfer-Bench in a tree of their own."""
    definition = definition.absolute()
    places = [definition.with_suffix(".jsonl"), definition.with_name("workload.jsonl")]
    for above in list(definition.parents)[:3]:
        tree = above / "workloads"
        places += [path for path in tree.rglob("*.jsonl") if path.stem in (name, definition.stem)]
    path = next((place for place in places if place.is_file()), None)
    if not path:
        raise RooftileError(
            f"{definition} has no workloads: put workload.jsonl beside it, or {name}.jsonl in workloads/"
        )
    lines = enumerate(_text(path).splitlines(), start=1)
    records = [_json(line, f"{path}, line {number},") for number, line in lines if line.strip()]
    # FlashInfer-Bench wraps each in a trace.
    return path, [record.get("workload", record) for record in records]


def _is_task(source: str) -> bool:
    return all(word in source for word in ("Model", "get_inputs")) and not _is_solution(source)


def _is_solution(source: str) -> bool:
    return re.search(r"^\s*(class ModelNew\b|ModelNew\s*=)", source, re.MULTILINE) is not None


def _task_of(name: str, tasks: Mapping[str, Task]) -> Task | None:
    """The task that a solution's path names."""
    if name in tasks:
        return tasks[name]
    parts = name.split("/")
    sample = _SAMPLE.search(parts[-1])
    # The number of leading characters of the file's name that agree, and then the folders that do.
    scores = {}
    for task in tasks:
        *folders, stem = task.split("/")
        if sample:
            is_level = not folders or f"level{sample[1]}" in folders
            is_named = is_level and re.match(rf"0*{sample[2]}(\D|$)", stem) is not None
        else:
            is_named = stem in parts or re.match(rf"{re.escape(stem)}[-_.]", parts[-1]) is not None
        if is_named:
            scores[task] = (len(stem), len(set(folders) & set(parts)))
    best = [task for task, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise RooftileError(f"the solution {name} could be for {best[0]} or for {best[1]}")
    return tasks[best[0]] if best else None


def _kernelbench_pairs(tasks_root: Path, solutions_root: Path | None) -> list[Pair]:
    paths = _files(tasks_root, ".py")
    sources = {name: _text(path) for name, path in paths.items()}
    tasks = {name: task_from(name, text) for name, text in sources.items() if _is_task(text)}
    task_files = {paths[name].resolve() for name in tasks}
    root = solutions_root or tasks_root
    pairs = []
    for name, path in _files(root, ".py").items():
        if path.resolve() in task_files or not tasks:
            continue
        source = _text(path)
        task = _task_of(name, tasks)
        # Other files may be modules that the solutions import.
        is_meant = _is_solution(source) or (solutions_root and (task or root.is_file()))
        if not is_meant:
            continue
        if not task and len(tasks) > 1:
            raise RooftileError(
                f"{path} has no task; {nearest(name, tasks)}name it as its task is named, "
                "or put it in a folder of that name"
            )
        solution = Solution(name, {MAIN: source}, path.resolve())
        pairs.append(Pair(task or next(iter(tasks.values())), solution))
    return pairs if pairs or solutions_root else [Pair(task) for task in tasks.values()]


def _definition_pairs(tasks_root: Path, solutions_root: Path | None) -> list[Pair]:
    documents = _documents(tasks_root)
    found: dict[str, tuple[Path, Json]] = {}
    for path, document in documents.values():
        if {"axes", "reference"} <= document.keys():
            name = str(document.get("name") or path.stem)
            first, other = found.setdefault(name, (path, document))
            if other != document:
                raise RooftileError(f"{first} and {path} are different definitions of {name}")
    if not found:
        return []

    tasks: dict[str, Task] = {}

    def task(name: str) -> Task:
        if name not in tasks:
            path, definition = found[name]
            with definitions.reading(path):
                tasks[name] = definitions.as_task(name, definition, *_workloads(path, name))
        return tasks[name]

    pairs = []
    candidates = _documents(solutions_root) if solutions_root else documents
    for name, (path, document) in candidates.items():
        if not {"spec", "sources"} <= document.keys():
            continue
        wanted = str(document.get("definition"))
        if wanted not in found:
            raise RooftileError(
                f"{path} solves {wanted}, which is not under {tasks_root}; "
                f"{nearest(wanted, found)}name the folder that has its definition"
            )
        with definitions.reading(path):
            solution = definitions.as_solution(name, document)
        pairs.append(Pair(task(wanted), solution))
    return pairs if pairs or solutions_root else [Pair(task(name)) for name in found]


def find_pairs(tasks: Path, solutions: Path | None) -> list[Pair]:
    """Without `solutions`, they are sought among the tasks. If there are none, each task is its own."""
    pairs = _definition_pairs(tasks, solutions) or _kernelbench_pairs(tasks, solutions)
    if pairs:
        return pairs
    if solutions and find_pairs(tasks, None):
        raise RooftileError(
            f"{solutions} holds no solution: a .py file with a ModelNew, or a solution's JSON"
        )
    raise RooftileError(
        f"{tasks} holds no task: a .py file with Model and get_inputs, or a definition's JSON"
    )


def read_claims(path: Path, names: Iterable[str]) -> dict[str, float]:
    """The speedups that a CSV claims, by solution."""
    reader = csv.DictReader(io.StringIO(_text(path).lstrip("\n")), skipinitialspace=True)
    reader.fieldnames = [column.strip().lower() for column in reader.fieldnames or ()]
    if not {"solution", "claimed_speedup"} <= set(reader.fieldnames):
        raise RooftileError(f"{path} needs the columns solution and claimed_speedup")
    claims = {}
    for row in reader:
        cell = (row["claimed_speedup"] or "").strip()
        if not cell:
            continue
        try:
            speedup = float(cell.removesuffix("x"))
        except ValueError:
            speedup = math.nan
        if not 0 <= speedup < math.inf:
            raise RooftileError(f"{path}, line {reader.line_num}: {cell!r} is not a speedup")
        claims[(row["solution"] or "").strip().removesuffix(".py").removesuffix(".json")] = speedup
    known = list(names)
    if not claims.keys() & set(known):
        raise RooftileError(f"{path} names none of the solutions, such as {known[0]}")
    return claims
