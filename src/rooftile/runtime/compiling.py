"""Compiles a loaded kernel's whole set of variants when it is first called."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from threading import RLock
from typing import NamedTuple

from rooftile.build.manifest import Manifest, build
from rooftile.build.modules import source_key
from rooftile.build.variants import whole_set
from rooftile.errors import RooftileError
from rooftile.gpu.device import Device, backend
from rooftile.runtime.binding import Runtime
from rooftile.settings.config import Settings, family_folders, installed_caches
from rooftile.spec import Function, Kernel


class KernelSet(NamedTuple):
    """Kernels whose variants are compiled together, and what to call them while that takes place."""

    name: str
    kernels: Sequence[Kernel]


def compile_into(
    folder: Path,
    name: str,
    functions: Sequence[Function],
    target: str,
    nvcc: str | None,
    caches: Sequence[Path],
) -> Manifest:
    """On every core that this process may use. If anything is compiled, one line says so."""

    def say(line: str) -> None:
        print(f"rooftile: {line}, for {name}", file=sys.stderr, flush=True)

    jobs = len(os.sched_getaffinity(0))
    return build(functions, target, folder, nvcc, say, caches=caches, jobs=jobs)


class Code:
    """One kernel's devices and builds. Threads take turns to add to them."""

    def __init__(self, family: str, kernel_set: KernelSet, settings: Settings) -> None:
        self._kernel_set = kernel_set
        self._settings = settings
        # Another family's build has this one's variants if it calls them.
        self._families = dict.fromkeys([family, *family_folders(settings.kernel_paths)])
        self._devices: dict[int, Device] = {}
        self._sets: dict[str, tuple[list[Function], frozenset[Hashable]]] = {}
        self._runtimes: dict[Hashable, Runtime] = {}
        self._lock = RLock()

    def device(self, ordinal: int) -> Device:
        with self._lock:
            if ordinal not in self._devices:
                gpu = backend().visible_gpus()[ordinal]
                target = gpu.target(self._settings.targets)
                if not target:
                    raise RooftileError(f"no configured target runs on the {gpu.name}")
                self._devices[ordinal] = backend().open_device(gpu, target)
            return self._devices[ordinal]

    def runtime(self, functions: Sequence[Function], ordinal: int) -> Runtime:
        """That of the whole set. Functions that their kernel did not declare are built as they come."""
        wanted = _keys(functions)
        with self._lock:
            device = self.device(ordinal)
            target = device.description.hardware.target
            if target not in self._sets:
                declared = whole_set(self._kernel_set.kernels, target)
                self._sets[target] = declared, _keys(declared)
            declared, declared_keys = self._sets[target]
            is_declared = wanted <= declared_keys
            key = (ordinal, None if is_declared else wanted)
            runtime = self._runtimes.get(key)
            # A program may run for longer than the system keeps its temporary files.
            if runtime is None or not _is_on_disk(runtime.manifest, functions):
                runtime = Runtime(
                    device, self._build(declared if is_declared else functions, target)
                )
                self._runtimes[key] = runtime
            return runtime

    def _build(self, functions: Sequence[Function], target: str) -> Manifest:
        # The cleaning may have taken TMPDIR itself, which the compiler needs too.
        Path(tempfile.gettempdir()).mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="rooftile"))
        weakref.finalize(self, _remove, folder, os.getpid())
        caches = installed_caches(target, *self._families)
        name = self._kernel_set.name
        return compile_into(folder, name, functions, target, self._settings.nvcc, caches)


def _keys(functions: Iterable[Function]) -> frozenset[Hashable]:
    return frozenset((each.symbol, source_key(each.source)) for each in functions)


def _is_on_disk(manifest: Manifest, functions: Iterable[Function]) -> bool:
    built = (each for each in functions if not manifest.lacks([each]))
    return all(manifest.module(each).path(manifest.folder).exists() for each in built)


def _remove(folder: Path, owner_pid: int) -> None:
    # A forked child inherits the finalizer, and runs it when it exits.
    if os.getpid() == owner_pid:
        shutil.rmtree(folder, ignore_errors=True)
