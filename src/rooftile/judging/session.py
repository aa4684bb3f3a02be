"""`rooftile.judge`: finds the pairs, has a server judge those that have no row yet, and stores the run."""

import json
import math
import os
import pickle
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import psutil
from filelock import FileLock, Timeout

from rooftile.analysis.tables.gathering import write_table
from rooftile.analysis.tables.verdicts import verdict_table
from rooftile.errors import RooftileError, install_hint, nearest
from rooftile.files import write_whole
from rooftile.gpu.device import backend, usable_gpus
from rooftile.gpu.discovery import VisibleGpu
from rooftile.judging.corpus import find_pairs, read_claims
from rooftile.judging.records import CPU, NOT_JUDGED, Options, Pair, Request
from rooftile.measure.workers.gpu_lock import exclusive
from rooftile.runs import store
from rooftile.runs.provenance import commit
from rooftile.runs.store import Row
from rooftile.settings.config import PACKAGE, load_settings, project_root

# Under the working folder, as `<run>/<gpu>/<family>`: the logs, the scripts, and the rows as they come.
JUDGED = Path("results/judge")
JOURNAL = "journal.jsonl"
# These would turn TF32 on or off behind the flags' back.
_UNSET = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
_SERVER_ENVIRONMENT = {
    # So that asking whether there is a GPU does not start CUDA before the fork.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    # The workers already fill the cores.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
}


def judge(
    tasks: str | Path,
    solutions: str | Path | None = None,
    *,
    run: str = "judge",
    name: str | None = None,
    only: Sequence[str] = (),
    again: Sequence[str] = (),
    claims: str | Path | None = None,
    corpus: str | None = None,
    eval_mode: bool = False,
    compile: bool = True,
    timed: bool = True,
    gpu: str | None = None,
    jobs: int | None = None,
    timeout_seconds: float = 600,
    deadline_seconds: float | None = None,
    memory_gib: float | None = None,
    seed: int = 42,
    say: Callable[[str], None] = lambda line: None,
) -> pd.DataFrame:
    """Gives each solution a verdict and a fair time, and returns a row for each.

    `tasks` and `solutions` are files or folders. With no solutions, each task's reference is judged
    against itself. The other arguments are the options of `rooftile judge`; `gpu="cpu"` is its `--cpu`.
    The table's `attrs` name the stored `run` and the `folder` that has the logs and the scripts, and
    count the solutions that the deadline `left`.
    """
    if deadline_seconds is not None and not deadline_seconds >= 0:
        raise RooftileError("the deadline must be a number of seconds, 0 or more")
    deadline = time.monotonic() + (math.inf if deadline_seconds is None else deadline_seconds)
    for label, text in (("run", run), ("name", name or "_")):
        if not re.fullmatch(r"\w[\w.-]*" if label == "run" else r"\w+", text):
            raise RooftileError(f"the {label} {text!r} must be of letters, digits and '_'")
    if not all(limit is None or limit > 0 for limit in (timeout_seconds, jobs, memory_gib)):
        raise RooftileError("the jobs, the timeout and the memory must be positive")
    if not find_spec("torch"):
        raise RooftileError(f"judging needs PyTorch; {install_hint('torch')}")
    everything = find_pairs(Path(tasks), Path(solutions) if solutions else None)
    pairs = _chosen(everything, only)
    claimed = read_claims(Path(claims), (pair.name for pair in everything)) if claims else {}
    label, device, target = _device(gpu)
    memory_bytes = memory_gib * 2**30 if memory_gib else psutil.virtual_memory().total / 2
    options = Options(seed, eval_mode, compile, timed, float(timeout_seconds), int(memory_bytes))
    family = store.judged_family(name)
    folder = (JUDGED / run / label / family).absolute()
    (folder / "logs").mkdir(parents=True, exist_ok=True)

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / ".lock", timeout=0))
        except Timeout:
            raise RooftileError(
                f"another judge is writing {folder}; choose another --run"
            ) from None
        journal = _Journal(folder / JOURNAL)
        pending = [
            pair for pair in pairs if _is_due(pair, journal.rows.get(options.key(pair)), again)
        ]
        if len(pending) < len(pairs):
            say(f"{len(pairs) - len(pending)} of {len(pairs)} rows are kept from an earlier run")

        def write_tables() -> pd.DataFrame:
            rows = _rows(everything, journal, options, claimed)
            table = verdict_table(rows)
            write_table(table, folder / "verdicts.csv")
            write_whole(folder / "verdicts.json", table.to_json(orient="records", indent=1))
            return table

        # Also after an interruption, with the rows that there are.
        stack.callback(write_tables)
        left = 0
        if pending:
            if device:
                stack.enter_context(exclusive(device, say))
            request = Request(pending, options, device, target, folder, jobs or _cores(), deadline)
            left = _judge_pending(request, journal, say)
        if left:
            say(f"the deadline left {left} of {len(pairs)} solutions; the same command resumes")

        rows = _rows(everything, journal, options, claimed)
        info = {
            "gpu": label,
            "family": family,
            "complete": len(rows) == len(everything) and compile,
            "run": run,
            "preset": "full",
            "seed": seed,
            "backend": backend().NAME if device else CPU,
            "python": platform.python_version(),
            "toolkit": "",
            "corpus": corpus,
            "eval_mode": eval_mode,
            "seconds_spent": round(sum(row["seconds_spent"] for row in rows), 1),
            **journal.provenance(rows),
        }
        stored = store.FRESH / run / label / family
        samples = [{"id": row["id"], **each} for row in rows for each in row.get("samples") or ()]
        verdicts = [{key: row.get(key) for key in store.COLUMNS["verdicts"]} for row in rows]
        store.write_run(stored, info, {"verdicts": verdicts, "samples": samples})
    names = {pair.name for pair in pairs}
    table = verdict_table([row for row in rows if (row["solution"] or row["task"]) in names])
    table.attrs = {
        "run": stored,
        "folder": JUDGED / run / label / family,
        "gpu": label,
        "left": left,
    }
    return table


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _chosen(pairs: list[Pair], only: Sequence[str]) -> list[Pair]:
    names = [pair.name for pair in pairs]
    for pattern in only:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise RooftileError(
                f"--only {pattern!r} matches nothing; {nearest(pattern, names)}names are like {names[0]}"
            )
    return [pair for pair in pairs if not only or any(fnmatchcase(pair.name, p) for p in only)]


def _device(asked: str | None) -> tuple[str, VisibleGpu | None, str]:
    """Its label, itself and its target."""
    if asked == CPU:
        return CPU, None, CPU
    try:
        gpus = usable_gpus(load_settings().targets, needs_baselines=False)
    except RooftileError as error:
        raise RooftileError(
            f"cannot judge: {error}. With --cpu, solutions in plain PyTorch are judged without one"
        ) from None
    label = asked or next(iter(gpus))
    if label not in gpus:
        raise RooftileError(f"this machine has no {label}, only {', '.join(gpus)}")
    return label, *gpus[label]


def _is_due(pair: Pair, row: Row | None, again: Sequence[str]) -> bool:
    if not row or row["verdict"] == NOT_JUDGED:
        return True
    return any(pattern == row["verdict"] or fnmatchcase(pair.name, pattern) for pattern in again)


class _Journal:
    """Every row that this folder's runs have made, by key. A later one replaces an earlier."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.rows: dict[str, Row] = {}
        # The device, the date and the commit of each command that judged anything.
        self._sittings: list[Row] = []
        for line in path.read_bytes().splitlines() if path.exists() else ():
            # An interruption may have cut a line short.
            with suppress(ValueError):
                self._note(json.loads(line))

    def _note(self, message: Row) -> None:
        if "device" in message:
            self._sittings.append(message)
        else:
            self.rows[message["key"]] = message["row"] | {"sitting": len(self._sittings) - 1}

    def provenance(self, rows: Sequence[Row]) -> Row:
        """That of the last of these rows. Those of a resumed run also get `parts`, which list their ids."""
        parts = [
            sitting | {"ids": " ".join(ids)}
            for number, sitting in enumerate(self._sittings)
            if (ids := [str(row["id"]) for row in rows if row["sitting"] == number])
        ]
        if not parts:
            return self._sittings[-1] if self._sittings else {}
        last = {key: value for key, value in parts[-1].items() if key != "ids"}
        if len(parts) == 1:
            return last
        commits = dict.fromkeys(part["commit"] for part in parts)
        if len(commits) > 1:
            last["commit"] = " and ".join(each or "an unknown commit" for each in commits)
        return last | {"parts": parts}

    def add(self, message: Row) -> None:
        self._note(message)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps(message)}")


def _rows(
    pairs: list[Pair], journal: _Journal, options: Options, claimed: dict[str, float]
) -> list[Row]:
    """What identifies a row comes from here, and never from a solution's process."""
    rows = []
    for number, pair in enumerate(pairs):
        if found := journal.rows.get(options.key(pair)):
            identity = {
                "id": number,
                "task": pair.task.name,
                "solution": pair.solution.name if pair.solution else None,
                "task_hash": pair.task.hash,
                "hash": pair.solution.hash if pair.solution else None,
                "claimed_speedup": claimed.get(pair.name),
            }
            rows.append(found | identity)
    return rows


def _judge_pending(request: Request, journal: _Journal, say: Callable[[str], None]) -> int:
    """Returns how many pairs the deadline left."""
    others = backend().other_processes(request.gpu) if request.gpu else None
    if others:
        say(f"warning: {others} other processes have the GPU open, and may disturb the times")
    names = {request.options.key(pair): pair.name for pair in request.pairs}
    done = 0
    began = time.monotonic()
    with closing(_serve(request)) as messages:
        for message in messages:
            if "error" in message:
                raise RooftileError(f"PyTorch cannot use the GPU: {message['error']}")
            if "finished" in message:
                return len(names) - done
            if "warning" in message:
                say(f"warning: {message['warning']}")
                continue
            if "device" in message:
                date = datetime.now(UTC).isoformat(timespec="seconds")
                provenance = {
                    "date": date,
                    "commit": commit(project_root()),
                    "other_processes": others,
                }
                journal.add(provenance | {"device": message["device"]})
                continue
            journal.add(message)
            done += 1
            row = message["row"]
            verdict = ": ".join(filter(None, [row["verdict"], row.get("reason")]))
            progress = f"{done}/{len(names)}, {time.monotonic() - began:.0f} s"
            say(f"[{progress}] {names[message['key']]} {verdict}")
    raise RooftileError(
        f"the judge stopped after {done} of {len(names)} solutions; "
        f"{request.folder / 'logs' / '.server.log'} says why, and the same command resumes"
    )


def _serve(request: Request) -> Generator[Row, None, None]:
    """A new interpreter, since the caller's may have started CUDA, or hold state that a fork would share."""
    environment = {key: value for key, value in os.environ.items() if key not in _UNSET}
    environment |= _SERVER_ENVIRONMENT
    # An environment's ninja is found even if the environment is not activated.
    environment["PATH"] = os.pathsep.join(
        [os.environ.get("PATH", ""), str(Path(sys.executable).parent)]
    )
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    if PACKAGE.parent.name == "src":
        paths.append(str(PACKAGE.parent))
    environment["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths)
    if not request.gpu:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    elif request.gpu.ordinal:
        # Solutions name the GPU "cuda" or "cuda:0".
        environment["CUDA_VISIBLE_DEVICES"] = f"GPU-{request.gpu.uuid}"
        request = replace(request, gpu=replace(request.gpu, ordinal=0))
    with (
        tempfile.TemporaryDirectory() as scratch,
        (request.folder / "logs" / ".server.log").open("a") as log,
    ):
        path = Path(scratch) / "request"
        path.write_bytes(pickle.dumps(request))
        command = [sys.executable, "-m", "rooftile.judging.server", str(path), str(os.getpid())]
        server = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=scratch,
            env=environment,
            start_new_session=True,
        )
        try:
            for line in server.stdout or ():
                if line.startswith(b'{"'):
                    yield json.loads(line)
        finally:
            server.terminate()
            server.communicate()
