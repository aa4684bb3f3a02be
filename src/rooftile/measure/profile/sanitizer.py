"""Runs kernels under compute-sanitizer, on cases that are small enough for it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rooftile.formats import storage
from rooftile.gpu.discovery import VisibleGpu
from rooftile.measure.bench import Benchmark
from rooftile.measure.profile.isolated_call import Exercise, Request, complaint_of
from rooftile.measure.workers.gpu_lock import exclusive
from rooftile.runs import store
from rooftile.spec import (
    Case,
    Hardware,
    Kernel,
    Plan,
    Problem,
    parse_case,
)

TOOLS = ("memcheck", "racecheck", "synccheck")
# racecheck slows a kernel a thousandfold, so a case past these is run only if it has code of its own.
_SMALL_OPS = 1 << 28
_SMALL_BYTES = 1 << 23
_MOST_BYTES = 1 << 30
# A size that shrinks keeps its remainder by this, and so its ragged edge.
_KEPT_MULTIPLE = 128
_CUT_SHARES = (1 / 2, 1 / 4, 1 / 8)
# CuPy and the libraries probe the driver with calls that are meant to fail.
_OPTIONS = (
    "--error-exitcode=1",
    "--print-limit=3",
    "--report-api-errors=no",
    "--show-backtrace=device",
)
# Left to itself, it makes room for too few, and then stops the kernel.
_BARRIERS = {"synccheck": ("--num-cuda-barriers=4096",)}


def tool_command(program: str, tool: str, command: Sequence[str]) -> list[str]:
    return [program, f"--tool={tool}", *_OPTIONS, *_BARRIERS.get(tool, ()), *command]


def _spanned_bytes(problem: Problem, case: Case) -> int:
    tensors = problem.tensors(case).values()
    return sum(tensor.span * storage(tensor.dtype).itemsize for tensor in tensors)


def _code(kernel: Kernel, case: Case, hardware: Hardware) -> frozenset[str]:
    plan = kernel.plan(case, hardware) if kernel.plan else None
    launches = plan.launches if isinstance(plan, Plan) else ()
    return frozenset(repr(launch.function) for launch in launches)


def _size(problem: Problem, case: Case) -> int:
    return problem.ops(case) + problem.bytes(case)


def _is_small(problem: Problem, case: Case) -> bool:
    return problem.ops(case) <= _SMALL_OPS and problem.bytes(case) <= _SMALL_BYTES


def _cuts(case: Case) -> Iterator[Case]:
    """Each has one long size cut, and the deepest cuts come first."""
    for share in _CUT_SHARES:
        for name, size in case.items():
            cut = int(size * share) // _KEPT_MULTIPLE * _KEPT_MULTIPLE
            if cut and size >= 4 * _KEPT_MULTIPLE and "_" not in name:
                yield {**case, name: size - cut}


def _shrunk(kernel: Kernel, case: Case, hardware: Hardware) -> Case:
    """With its long sizes cut for as long as the plan launches the same functions."""
    code = _code(kernel, case, hardware)
    while kernel.plan and not _is_small(kernel.problem, case):
        alike = (each for each in _cuts(case) if _code(kernel, each, hardware) == code)
        smaller = next(alike, None)
        if not smaller:
            break
        case = smaller
    return case


def small_cases(kernel: Kernel, cases: Sequence[Case], hardware: Hardware) -> list[Case]:
    """Those that are small, and a small one that launches each other set of functions."""
    problem = kernel.problem
    chosen: list[Case] = []
    seen = set()
    for case in sorted(cases, key=lambda case: _size(problem, case)):
        # The inputs pass through a file, with all the padding of a view.
        if chosen and _spanned_bytes(problem, case) > _MOST_BYTES:
            continue
        code = _code(kernel, case, hardware)
        if code not in seen or _is_small(problem, case):
            chosen.append(_shrunk(kernel, case, hardware))
            seen.add(code)
    return chosen


def without_large_repeats(
    calls: Sequence[tuple[Kernel, Exercise]], hardware: Hardware
) -> list[Exercise]:
    """Problems and plans share functions, so smaller cases may launch all that a large one does."""
    kept = []
    seen: set[str] = set()
    for kernel, call in sorted(calls, key=lambda each: _size(each[0].problem, each[1].case)):
        code = _code(kernel, call.case, hardware)
        if not kernel.plan or not code <= seen or _is_small(kernel.problem, call.case):
            kept.append(call)
            seen |= code
    return kept


def without_baselines(calls: Sequence[tuple[Kernel, Exercise]]) -> list[tuple[Kernel, Exercise]]:
    """Unless there is nothing else. racecheck faults cuDNN's kernels, and their reports would hide the user's."""
    return [each for each in calls if each[0].role != "baseline"] or list(calls)


def sanitize(
    program: str,
    benchmark: Benchmark,
    probed: Sequence[store.Run],
    gpu: VisibleGpu,
    scratch: Path,
    say: Callable[[str], None],
) -> dict[str, str]:
    """Each tool's report, which is empty if it is clean. Cases that hung or were unsupported are left out."""
    hardware = Hardware(**probed[0].info["device"]["hardware"])
    wanted = []
    for lineup, run in zip(benchmark.lineups(rivals=False), probed, strict=True):
        folder = benchmark.build(lineup, hardware.target, scratch, say, hardware).folder
        ran = [row for row in run.rows("probes") if row["status"] in ("ok", "wrong", "crashed")]
        for entrant in lineup.entrants:
            problem = entrant.kernel.problem.name
            labels = dict.fromkeys(
                row["case"]
                for row in ran
                if row["kernel"] == entrant.id and row["problem"] == problem
            )
            cases = small_cases(entrant.kernel, [parse_case(label) for label in labels], hardware)
            wanted += [
                (entrant.kernel, Exercise(folder, entrant.id, problem, each)) for each in cases
            ]
    calls = without_large_repeats(without_baselines(wanted), hardware)
    request = Request(benchmark.settings, gpu, hardware.target, calls)
    say(f"running {len(calls)} calls under {', '.join(TOOLS)}")
    with exclusive(gpu, say), ThreadPoolExecutor(len(TOOLS)) as pool:
        command = request.prepare(scratch / "sanitize.pickle")
        reports = pool.map(complaint_of, (tool_command(program, tool, command) for tool in TOOLS))
        return dict(zip(TOOLS, reports, strict=True))
