"""What the judge's processes hand each other, and the verdicts that they reach."""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rooftile.gpu.discovery import VisibleGpu

RIGHT = "right"
INEXACT = "inexact"
EXTREME = "differs_on_extremes"
WRONG = "wrong"
# The judge saw a wrong result, and the script did not show it again.
UNCONFIRMED = "unconfirmed"
NOT_COMPUTING = "not_computing"
UNSYNCHRONISED = "unsynchronised"
FELL_BACK = "fell_back"
BUILD_FAILED = "build_failed"
CRASHED = "crashed"
TIMEOUT = "timeout"
BAD_TASK = "bad_task"
# The judge or this machine is at fault, so a run that resumes tries the solution again.
NOT_JUDGED = "not_judged"
VERDICTS = (
    RIGHT,
    INEXACT,
    EXTREME,
    FELL_BACK,
    WRONG,
    UNCONFIRMED,
    NOT_COMPUTING,
    UNSYNCHRONISED,
    BUILD_FAILED,
    CRASHED,
    TIMEOUT,
    BAD_TASK,
    NOT_JUDGED,
)
# The backend and the GPU label of a run that had no GPU.
CPU = "cpu"
# The file that a solution's sources have their `ModelNew` in.
MAIN = "solution.py"


class Verdict(Exception):
    """Ends an examination. `columns` go into its row."""

    def __init__(self, verdict: str, reason: str, **columns: object) -> None:
        super().__init__(reason)
        self.columns = {"verdict": verdict, "reason": reason, **columns}


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="backslashreplace")).hexdigest()[:16]


@dataclass(frozen=True)
class Shape:
    """A task at other sizes, as the source of a task. A solution may decline it, unless `required`."""

    source: str
    required: bool = False


@dataclass(frozen=True)
class UsualCheck:
    """The format's own test: this share of the cells must be `allclose`, and none further out than `cap`.

    Where the two tolerances do not `add`, a cell must be within either.
    """

    atol: float
    rtol: float
    share: float = 1.0
    cap: float = math.inf
    add: bool = True


@dataclass(frozen=True)
class Task:
    """A reference in KernelBench's form, to which the other formats are translated.

    `shapes` are its further workloads. If that is None, the judge derives shapes from the source.
    """

    name: str
    source: str
    hash: str
    shapes: tuple[Shape, ...] | None = None
    usual: UsualCheck | None = None


@dataclass(frozen=True)
class Solution:
    """`files` are its sources by relative path. `path` is where MAIN lies, if it is the user's file."""

    name: str
    files: Mapping[str, str]
    path: Path | None = None

    @property
    def hash(self) -> str:
        return _digest(*(self.files[name] for name in sorted(self.files)))

    @property
    def names_bf16(self) -> bool:
        return any(re.search("(?i)bf16|bfloat16", text) for text in self.files.values())

    @property
    def builds(self) -> bool:
        return any("cpp_extension" in text or "tvm_ffi" in text for text in self.files.values())


@dataclass(frozen=True)
class Pair:
    """With no solution, the reference is judged against itself."""

    task: Task
    solution: Solution | None = None

    @property
    def name(self) -> str:
        return self.solution.name if self.solution else self.task.name

    @property
    def builds(self) -> bool:
        return bool(self.solution and self.solution.builds)


@dataclass(frozen=True)
class Options:
    """The arguments of `rooftile.judge` that can change a row."""

    seed: int
    eval_mode: bool
    compile: bool
    timed: bool
    timeout_seconds: float
    memory_bytes: int

    def key(self, pair: Pair) -> str:
        """Rows with the same key need not be judged again. The limits are no part of it."""
        hashes = (pair.task.hash, pair.solution.hash if pair.solution else "")
        method = (self.seed, self.eval_mode, self.compile, self.timed)
        return _digest(pair.name, *hashes, repr(method))


@dataclass(frozen=True)
class Request:
    """What the server is to judge. `folder` takes the logs and the scripts.

    No pair is begun once `time.monotonic()` has passed `deadline`.
    """

    pairs: list[Pair]
    options: Options
    gpu: VisibleGpu | None
    target: str
    folder: Path
    jobs: int
    deadline: float


@dataclass
class Job:
    """One process's work on a pair: `build`, `judge` or `confirm`. It keeps what earlier ones learnt.

    A job of the kind `headers` does what all the builds share.
    """

    kind: str
    pair: Pair
    least_gpu_bytes: int = 0
    # The steps that the reference died in, and the builds that failed with their messages.
    skipped: set[str] = field(default_factory=set)
    failed_builds: dict[str, str] = field(default_factory=dict)
    row: dict[str, object] = field(default_factory=dict)
    seconds: float = 0.0


def task_from(
    name: str, source: str, shapes: tuple[Shape, ...] | None = None, usual: UsualCheck | None = None
) -> Task:
    digest = _digest(source, *(shape.source for shape in shapes or ()))
    return Task(name, source, digest, shapes, usual)
