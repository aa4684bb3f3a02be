"""Finds the CUDA compiler and runs its programs."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from rooftile.errors import RooftileError, VerdictError, install_hint
from rooftile.settings.config import NVCC_VARIABLE
from rooftile.spec import CudaLibrary, Source, Tile

_OLDEST_GCC = 10
_NEWEST_GCC = 15
_CUB_HEADER = re.compile(r"^#include <((?:cub|cuda)/[^>]+)>", re.MULTILINE)


class CompilerError(VerdictError):
    """A program of the toolkit refused its input."""


def in_c_locale() -> dict[str, str]:
    """The environment for a program whose output is parsed. Its numbers and words follow the locale."""
    return {**os.environ, "LC_ALL": "C"}


@dataclass(frozen=True)
class Toolchain:
    bin: Path
    version: str

    def run(self, program: str, *arguments: str | Path, cwd: Path | None = None) -> str:
        """Everything that the program printed."""
        try:
            done = subprocess.run(
                [self.bin / program, *arguments],
                cwd=cwd,
                env=in_c_locale(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise RooftileError(f"cannot run {self.bin / program}: {error.strerror}") from error
        if done.returncode:
            raise CompilerError(f"{program} failed:\n{done.stdout.strip()}")
        return done.stdout

    @cached_property
    def _targets(self) -> list[str]:
        return self.run("nvcc", "--list-gpu-code").split()

    def cannot_build(self, source: Source, target: str) -> str | None:
        if target.removesuffix("a") not in self._targets:
            return f"CUDA {self.version} cannot build for {target}"
        if isinstance(source, Tile):
            return self._lacks_tile_support()
        if isinstance(source, CudaLibrary) and source.path.is_file():
            return self._lacks_cub_header(source.path)
        return None

    @property
    def _include(self) -> Path:
        return self.bin.parent / "include"

    def _lacks_tile_support(self) -> str | None:
        if tuple(map(int, self.version.split("."))) < (13, 3):
            return f"Tile C++ needs CUDA 13.3, and this build used {self.version}"
        in_compiler = (self._include / "crt/cuda_tile.h").exists()
        in_runtime = (self._include / "cuda_tile.h").exists()
        if in_compiler and not in_runtime:
            return "Tile C++ needs CUDA 13.3, and the nvidia-cuda-runtime installed here is older"
        return None

    def _lacks_cub_header(self, source: Path) -> str | None:
        if not self._include.is_dir():
            return None
        folders = (self._include, self._include / "cccl")
        for header in _CUB_HEADER.findall(source.read_text(errors="replace")):
            if not any((folder / header).exists() for folder in folders):
                return f"the CUB of CUDA {self.version} has no {header}"
        return None

    def _newest_gcc(self) -> int:
        header = self._include / "crt/host_config.h"
        text = header.read_text(errors="replace") if header.exists() else ""
        stated = re.search(r"__GNUC__ > (\d+)", text)
        return int(stated[1]) if stated else _NEWEST_GCC

    def check_host_compiler(self) -> None:
        """nvcc takes the one that NVCC_CCBIN names, or else the PATH's."""
        newest = self._newest_gcc()
        named = Path(os.environ.get("NVCC_CCBIN") or "g++")
        program = shutil.which(named / "g++" if named.is_dir() else named)
        need = (
            f"CUDA {self.version} with C++20 needs g++ {_OLDEST_GCC} to {newest}. Install or load one, or name "
            "it as in NVCC_CCBIN=/usr/bin/g++-12"
        )
        if not program:
            raise RooftileError(f"{named} is not on the PATH. {need}")
        said = subprocess.run(
            [program, "-dumpfullversion"], capture_output=True, text=True, check=False
        )
        # Only GCC answers this. Any other compiler is left for nvcc to judge.
        major = said.stdout.partition(".")[0]
        if major.isdecimal() and not _OLDEST_GCC <= int(major) <= newest:
            raise RooftileError(f"{program} is version {said.stdout.strip()}. {need}")


@cache
def find_toolchain(nvcc: str | None = None) -> Toolchain:
    """The toolkit from the compiler extra. A system's is used only when `nvcc` names it."""
    if nvcc:
        found = shutil.which(nvcc)
        if not found:
            raise RooftileError(f"config key 'nvcc' or {NVCC_VARIABLE}: {nvcc} is not a program")
    else:
        found = _nvcc_of_wheel()
    folder = Path(found).resolve().parent
    version = re.search(r"V(\d+\.\d+\.\d+)", Toolchain(folder, "").run("nvcc", "--version"))
    if not version:
        raise RooftileError(f"{found} does not report an nvcc version")
    toolchain = Toolchain(folder, version[1])
    toolchain.check_host_compiler()
    return toolchain


def _nvcc_of_wheel() -> str:
    if sys.platform != "linux":
        raise RooftileError("the CUDA compiler needs Linux")
    from cuda.pathfinder import find_nvidia_binary_utility

    found: str | None = find_nvidia_binary_utility("nvcc")
    # pathfinder falls back silently to any nvcc on the system, of any version.
    if not found or not {"site-packages", "dist-packages"} & set(Path(found).parts):
        raise RooftileError(
            f"no CUDA compiler was found; name a system nvcc in {NVCC_VARIABLE}, or {install_hint('compiler')}"
        )
    return found
