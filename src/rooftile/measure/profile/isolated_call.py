"""Calls kernels in a process of their own, for a sanitizer or a profiler to watch."""

import pickle
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rooftile.build.manifest import Manifest
from rooftile.build.toolchain import find_toolchain
from rooftile.catalogue.families import Catalogue
from rooftile.errors import RooftileError
from rooftile.formats import Array, ArrayModule, storage, to_host
from rooftile.gpu.device import backend
from rooftile.gpu.discovery import VisibleGpu
from rooftile.measure.check.guard_bands import image_of, typed, write_repeating
from rooftile.runtime.binding import Runtime
from rooftile.settings.config import Settings
from rooftile.spec import (
    Call,
    Case,
    Kernel,
    Plan,
    Problem,
    Unsupported,
    inputs_of,
)

DONE = "every kernel has run"
_LIMIT_SECONDS = 900
_MOST_LINES = 40


class Exercise(NamedTuple):
    """With a `variant`, only that one is called, and inside the profiler's range."""

    build: Path
    kernel: str
    problem: str
    case: Case
    variant: str | None = None


@dataclass(frozen=True)
class Request:
    settings: Settings
    gpu: VisibleGpu
    target: str
    calls: Sequence[Exercise]

    def prepare(self, path: Path) -> list[str]:
        """Stores it with its inputs, and gives the command that makes the calls."""
        path.write_bytes(pickle.dumps(self))
        command = [sys.executable, "-m", "rooftile", "step", "exercise", str(path)]
        if complaint := complaint_of(command):
            raise RooftileError(f"cannot make the kernels' inputs:\n{complaint}")
        return command


def find_tool(name: str, nvcc: str | None, user: str) -> str:
    found = shutil.which(name)
    with suppress(RooftileError):
        found = found or shutil.which(name, path=find_toolchain(nvcc).bin)
    if not found:
        raise RooftileError(
            f"{user} needs {name}, which is neither on the PATH nor beside nvcc; it comes with the CUDA toolkit"
        )
    return found


def complaint_of(command: Sequence[str]) -> str:
    """What it printed, unless it ran to its end."""
    try:
        done = subprocess.run(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_LIMIT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"it did not finish within {_LIMIT_SECONDS} s"
    if done.returncode == 0 and DONE in done.stdout:
        return ""
    return "\n".join(done.stdout.splitlines()[:_MOST_LINES]) or f"it exited with {done.returncode}"


def exercise(path: Path) -> None:
    """Makes the inputs, or, if they are there, calls the kernels on them.

    So a tool watches no kernel but the contestants.
    """
    request: Request = pickle.loads(path.read_bytes())
    entrants = Catalogue(request.settings.kernel_paths).entrants()
    kernels = {(each.id, each.kernel.problem.name): each.kernel for each in entrants}
    backend().import_packages()
    device = backend().open_device(request.gpu, request.target)
    builds = {call.build for call in request.calls}
    runtimes = {build: Runtime(device, Manifest(build, request.target)) for build in builds}

    for number, wanted in enumerate(request.calls):
        kernel = kernels[wanted.kernel, wanted.problem]
        stored = path.with_suffix(f".{number}")
        if not stored.exists():
            inputs = _inputs(device.xp, kernel.problem, wanted.case, request.settings.seed)
            stored.write_bytes(pickle.dumps(inputs))
            continue
        inputs = pickle.loads(stored.read_bytes())
        calls = _bound(runtimes[wanted.build], kernel, wanted.case, inputs)
        if wanted.variant is None:
            for call in calls.values():
                call()
        else:
            # The first call may compile or tune, so the second is the one to profile.
            call = calls[wanted.variant]
            call()
            with device.profiled():
                call()
        device.synchronize()
    print(DONE)


def _inputs(xp: ArrayModule, problem: Problem, case: Case, seed: int) -> dict[str, Array]:
    """The scalars, and each input's bytes on the host."""
    made = problem.inputs(xp, xp.random.default_rng(seed), case, problem.datasets(case)[-1])
    tensors = problem.tensors(case)
    scalars = {name: value for name, value in made.items() if isinstance(value, int | float)}
    return scalars | {
        name: to_host(image_of(xp, tensors[name], made[name])) for name in inputs_of(tensors)
    }


def _bound(
    runtime: Runtime, kernel: Kernel, case: Case, inputs: Mapping[str, Array]
) -> dict[str, Call]:
    """By variant. Each array has an allocation of exactly its size, so that no overrun hides in a pool."""
    device = runtime.device
    hardware = runtime.device.description.hardware
    operands = dict(inputs)
    for name, tensor in kernel.problem.tensors(case).items():
        size = storage(tensor.dtype).itemsize
        allocation = device.allocate((tensor.offset + tensor.span) * size)
        memory = allocation[tensor.offset * size :]
        if name in inputs:
            write_repeating(device, memory, device.xp.asarray(inputs[name]))
        operands[name] = typed(device.xp, memory, tensor)
    if kernel.library:
        library = runtime.library(kernel.library)
        if isinstance(library, Unsupported):
            return {}
        variants = library.variants(case, hardware)
        if isinstance(variants, Unsupported):
            return {}
        # A library's call may hold only the arrays' addresses.
        return {
            name: partial(_keeping, operands, bind(operands)) for name, bind in variants.items()
        }
    plan = runtime.manifest.plan(kernel, case, hardware)
    if not isinstance(plan, Plan):
        return {}
    workspace = device.allocate(plan.workspace_bytes)
    return {"": runtime.bind_plan(plan, operands, workspace)}


def _keeping(_owners: object, call: Call) -> object:
    return call()
