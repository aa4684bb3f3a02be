"""What the process of one job does, from its fork to its row."""

import re
import runpy
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import cast

import torch

from rooftile.files import write_whole
from rooftile.gpu.device import Device, backend
from rooftile.judging import building, plain
from rooftile.judging.contestant import Contestant, headline
from rooftile.judging.examination import Examination
from rooftile.judging.host_device import HostDevice
from rooftile.judging.link import Link
from rooftile.judging.records import Job, Pair, Request, Verdict
from rooftile.judging.reference import PIECE_BYTES, load_task
from rooftile.judging.script import FAULT_SHOWN, SCRIPT
from rooftile.judging.shapes import Footprint, footprint
from rooftile.precision import PINNED, set_flags
from rooftile.runs.store import Row

# The driver's context and the libraries' handles, which PyTorch's allocator does not count.
CONTEXT_BYTES = 1 << 30
# Room for the comparisons' chunks and the further shapes.
_LEAST_BYTES = 3 << 30
# Room for copies of the arrays, and as much again in float64, which large arrays are in a piece at a time.
_COPIES = 5


def file_name(pair: Pair) -> str:
    """For its log and its folders. No two pairs share one."""
    return re.sub(
        r"[^\w.-]", lambda match: "+" if match[0] == "/" else f"%{ord(match[0]):x}", pair.name
    )


def fault_folder(folder: Path, pair: Pair) -> Path:
    return folder / "faults" / file_name(pair)


def open_timer(request: Request) -> Device:
    if request.gpu:
        return backend().open_device(request.gpu, request.target)
    return cast(Device, HostDevice())


class Worker:
    def __init__(self, request: Request, job: Job, connection: Connection) -> None:
        self._request = request
        self._job = job
        self._device = "cuda" if request.gpu else "cpu"
        self._link = Link(connection, self._device, job.skipped)
        self._contestant: Contestant | None = None

    def run(self) -> None:
        """It sends the result, unless the device failed in a way that the server must find the blame for."""
        self._settle_in()
        work = {
            "headers": self._precompile,
            "build": self._build,
            "judge": self._judge,
            "confirm": self._confirm,
        }
        try:
            row = work[self._job.kind]()
        except Exception as error:
            traceback.print_exc()
            if not self._link.device_works():
                self._link.send("died", reason=headline(error))
                return
            lacks_memory = "out of memory" in str(error)
            self._link.send(
                "failed", reason=headline(error), lacks_memory=lacks_memory or self._ran_out()
            )
            return
        self._link.send("result", row=row, lacks_memory=self._ran_out())

    def _ran_out(self) -> bool:
        """Also if the solution or cuDNN caught the error, and took a slower path."""
        if self._device != "cuda" or not torch.cuda.is_initialized():
            return False
        return bool(torch.cuda.memory_stats().get("num_ooms"))

    def _settle_in(self) -> None:
        pair = self._job.pair
        solution = pair.solution
        set_flags(PINNED)
        torch.set_num_threads(1)
        if not solution:
            return
        name = f"{solution.hash}-{file_name(pair)[-64:]}"
        home = building.enter_folder(name, self._request.target, self._request.gpu)
        for name, text in solution.files.items() if not solution.path else ():
            if not (home / name).exists():
                write_whole(home / name, text)
        self._contestant = Contestant(solution, home, self._device, self._job.failed_builds)

    def _take_memory(self) -> Footprint:
        """Waits for a share of the GPU's memory, and holds PyTorch to it."""
        self._link.step("reference")
        size = footprint(self._job.pair.task.source)
        arrays = size.input_bytes + size.largest_bytes
        copied = arrays + min(arrays, 2 * PIECE_BYTES) + 2 * size.parameter_bytes
        wanted = CONTEXT_BYTES + _LEAST_BYTES + _COPIES * copied
        granted = self._link.ask("memory", wanted=wanted)
        if self._device == "cuda":
            total = torch.cuda.get_device_properties(0).total_memory
            torch.cuda.set_per_process_memory_fraction(min(1.0, (granted - CONTEXT_BYTES) / total))
        return size

    def _precompile(self) -> Row:
        building.precompile_headers(self._request.target)
        return {}

    def _build(self) -> Row:
        """Goes as far as the solution's first build, whose result the judging process then finds cached."""
        contestant = self._contestant
        assert contestant
        options = self._request.options
        source = self._job.pair.task.source
        self._link.step("solution")
        # Whatever else goes wrong will do so again, where it gets its verdict.
        with suppress(Verdict):
            contestant.load(source)
            task = load_task(source)
            with contestant.running("in its constructor"):
                model = contestant.construct(task, options.seed, options.eval_mode)
            if not contestant.builds_tried:
                self._take_memory()
                self._link.step("solution")
                contestant.call(model.to(self._device), task, plain.draw(task, 0, self._device))
        return {"failed_builds": contestant.failed_builds}

    def _judge(self) -> Row:
        request = self._request
        examination = Examination(
            self._job,
            request.options,
            self._link,
            self._device,
            self._take_memory(),
            self._contestant,
            lambda: open_timer(request),
            fault_folder(request.folder, self._job.pair),
        )
        return examination.run()

    def _confirm(self) -> Row:
        """Runs the script, in a process that has run nothing else of the solution."""
        assert self._contestant
        self._take_memory()
        self._contestant.watch_builds()
        script = fault_folder(self._request.folder, self._job.pair) / SCRIPT
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as stop:
            return {"confirmed": stop.code == FAULT_SHOWN}
        return {"confirmed": False}
