"""Compiles a loaded kernel's functions when a shape first needs them."""

import os
import tempfile
from collections.abc import Hashable, Sequence
from pathlib import Path
from threading import RLock

from rooftile.build.manifest import build
from rooftile.build.modules import source_key
from rooftile.config import Settings, build_caches, family_folders
from rooftile.errors import RooftileError
from rooftile.gpu.device import Device, backend
from rooftile.runtime import Runtime
from rooftile.spec import Function


class Code:
    """One family's devices and builds. Threads take turns to add to them."""

    def __init__(self, family: str, settings: Settings) -> None:
        self._settings = settings
        # Another family's build has this one's variants if it calls them.
        self._families = dict.fromkeys([family, *family_folders(settings.kernel_paths)])
        self._folder = tempfile.TemporaryDirectory(prefix="rooftile")
        self._devices: dict[int, Device] = {}
        self._runtimes: dict[Hashable, Runtime] = {}
        self._lock = RLock()

    def device(self, ordinal: int) -> Device:
        with self._lock:
            if ordinal not in self._devices:
                gpu = backend().visible_gpus()[ordinal]
                if not (target := gpu.target(self._settings.targets)):
                    raise RooftileError(f"no configured target runs on the {gpu.name}")
                self._devices[ordinal] = backend().open_device(gpu, target)
            return self._devices[ordinal]

    def runtime(self, functions: Sequence[Function], ordinal: int) -> Runtime:
        key = (ordinal, frozenset((f.symbol, source_key(f.source)) for f in functions))
        with self._lock:
            if key not in self._runtimes:
                target = self.device(ordinal).description.hardware.target
                manifest = build(
                    functions,
                    target,
                    Path(tempfile.mkdtemp(dir=self._folder.name)),
                    self._settings.nvcc,
                    say=lambda _: None,
                    caches=build_caches(target, *self._families),
                    jobs=os.cpu_count() or 1,
                )
                self._runtimes[key] = Runtime(self.device(ordinal), manifest)
            return self._runtimes[key]
