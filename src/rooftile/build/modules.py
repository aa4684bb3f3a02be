"""Compiles one source for one target, through a cache that is keyed by content.

File times play no part, so a host that is handed an up-to-date build needs no compiler.
"""

import hashlib
import json
import re
import tempfile
from collections.abc import Hashable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rooftile.build.sass import Inspection, inspect, inspect_library
from rooftile.build.toolchain import CompilerError, Toolchain
from rooftile.errors import RooftileError
from rooftile.files import write_whole
from rooftile.settings.config import PACKAGE
from rooftile.spec import Cuda, CudaLibrary, Ptx, Source, Tile

INCLUDE = PACKAGE / "include"
_INCLUDED = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
_INCLUDE_FLAG = re.compile(r"^(?:-I|-isystem|--include-path)[=\n]?(.+)$", re.MULTILINE)
# ptxas reports a serialised wgmma or an ignored setmaxnreg only as information.
_SLOW_CODE = "Potential Performance Loss"
# Beside PyTorch, the runtime's headers are of an earlier minor release than nvcc, which CCCL refuses.
_ANY_RUNTIME = "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK"
# The text of all that a source includes, by its path and flags.
Headers = dict[Hashable, list[str]]


@dataclass(frozen=True)
class Module:
    """A cubin, or a shared library, and what was found in it."""

    name: str
    cubin_sha256: str
    toolkit: str
    flags: list[str]
    functions: dict[str, Inspection]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Module":
        functions = {symbol: Inspection(**found) for symbol, found in stored["functions"].items()}
        return cls(**{**stored, "functions": functions})

    def path(self, folder: Path) -> Path:
        suffix = ".so" if "-shared" in self.flags else ".cubin"
        return folder / f"{self.name}{suffix}"

    def cubin(self, folder: Path) -> Path:
        """The path of the very cubin that was inspected."""
        path = self.path(folder)
        if not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() != self.cubin_sha256:
            raise RooftileError(f"{path} is missing or is not the file that was inspected; rebuild")
        return path

    def store(self, content: bytes, folder: Path) -> None:
        write_whole(self.path(folder), content)
        write_whole(folder / f"{self.name}.json", json.dumps(asdict(self)))

    def copy(self, source: Path, destination: Path) -> "Module":
        self.store(self.cubin(source).read_bytes(), destination)
        return self


@dataclass(frozen=True)
class Recipe:
    """All that decides a cubin's content, but for the toolkit."""

    source: Source
    text: str
    flags: tuple[str, ...]
    name: str


def source_key(source: Source) -> Hashable:
    """Equal for equal sources, however many times a plan makes them."""
    if isinstance(source, Cuda):
        return type(source), source.path, *source.defines.items(), *source.flags
    return source


def recipe_for(source: Source, target: str, known: Headers | None = None) -> Recipe:
    """Calls that share `known` read a file's headers once for all its variants."""
    known = {} if known is None else known
    text = source.text(target) if isinstance(source, Ptx) else _read(source.path)
    if isinstance(source, Cuda):
        flags = _nvcc_flags(source, target)
        if (source.path, *source.flags) not in known:
            known[source.path, *source.flags] = [_read(header) for header in _headers(source)]
        headers = known[source.path, *source.flags]
    else:
        flags = [f"-arch={target}", "-O3"]
        headers = []
    key = hashlib.sha256(json.dumps([text, flags, headers]).encode()).hexdigest()[:12]
    return Recipe(source, text, tuple(flags), f"{source.name}-{key}")


def _nvcc_flags(source: Cuda, target: str) -> list[str]:
    if isinstance(source, Tile):
        flags = [f"-arch={target.removesuffix('a')}", "--enable-tile", "--tilecubin"]
    else:
        # The -arch=sm_90a shorthand adds a plain sm_90 pass, which rejects wgmma.
        flags = [f"-gencode=arch={target.replace('sm', 'compute')},code={target}"]
    flags += ["-std=c++20", "-O3"]
    flags += [f"-D{name}={value}" for name, value in source.defines.items()]
    flags += source.flags
    if isinstance(source, CudaLibrary):
        # Stripping the symbols makes a library the same from one build to the next.
        flags += ["-shared", "-Xcompiler=-fPIC", "-Xlinker=-s"]
    return flags


def cached_module(recipe: Recipe, folder: Path) -> Module | None:
    try:
        module = Module.from_json(json.loads((folder / f"{recipe.name}.json").read_bytes()))
        module.cubin(folder)
    except (OSError, ValueError, TypeError, KeyError, RooftileError):
        return None
    return module


def compile_module(recipe: Recipe, folder: Path, toolchain: Toolchain) -> Module:
    with tempfile.TemporaryDirectory() as scratch:
        cubin = Path(scratch) / "module.cubin"
        if isinstance(recipe.source, Cuda):
            log = _run_nvcc(recipe.source.path, recipe, cubin, toolchain)
        else:
            log = _run_ptxas(recipe, cubin, toolchain)
        if slow := [line for line in log.splitlines() if _SLOW_CODE in line]:
            raise CompilerError(f"{recipe.source.name} would run slowly:\n" + "\n".join(slow))
        if isinstance(recipe.source, CudaLibrary):
            functions = inspect_library(toolchain, cubin)
        else:
            functions = inspect(toolchain, cubin, log)
        content = cubin.read_bytes()
    module = Module(
        name=recipe.name,
        cubin_sha256=hashlib.sha256(content).hexdigest(),
        toolkit=toolchain.version,
        flags=list(recipe.flags),
        functions=functions,
    )
    module.store(content, folder)
    return module


def _run_nvcc(path: Path, recipe: Recipe, cubin: Path, toolchain: Toolchain) -> str:
    arguments: list[str | Path] = list(recipe.flags)
    if "-shared" in recipe.flags:
        arguments += ["-L", toolchain.bin.parent / "lib"]
    elif not isinstance(recipe.source, Tile):
        arguments.append("-cubin")
    arguments += [_ANY_RUNTIME, "-Xptxas=-v", "-I", INCLUDE, "-o", cubin]
    # nvcc hands its paths to a shell. Working beside the source keeps the folder's name out of it.
    return toolchain.run("nvcc", *arguments, f"./{path.name}", cwd=path.parent)


def _run_ptxas(recipe: Recipe, cubin: Path, toolchain: Toolchain) -> str:
    name = f"{recipe.source.name}.ptx"
    (cubin.parent / name).write_text(recipe.text, encoding="utf-8")
    try:
        return toolchain.run("ptxas", *recipe.flags, "-v", "-o", cubin, name, cwd=cubin.parent)
    except CompilerError as error:
        lines = recipe.text.splitlines()

        def with_ptx(complaint: re.Match[str]) -> str:
            number = int(complaint[1])
            quoted = lines[number - 1 : number]
            return "\n    ".join([complaint[0], *(line.strip() for line in quoted)])

        # One mistake in a generator repeats in every unrolled line.
        first_few = "\n".join(str(error).splitlines()[:6])
        raise CompilerError(re.sub(r".*, line (\d+);.*", with_ptx, first_few)) from None


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise RooftileError(f"cannot read the source {path}: {error.strerror}") from error


def source_files(source: Source) -> list[Path]:
    """The file, and every header that it includes. Generated PTX has none."""
    if isinstance(source, Ptx) or not source.path.is_file():
        return []
    if isinstance(source, Cuda):
        return [source.path, *_headers(source)]
    return [source.path]


def _headers(source: Cuda) -> list[Path]:
    """What the source includes at any depth, but for the toolkit's and the system's headers."""
    named = _INCLUDE_FLAG.findall("\n".join(source.flags))
    searched = [*(source.path.parent / folder for folder in named), INCLUDE]
    files = [source.path]
    for current in files:
        for name in _INCLUDED.findall(_read(current)):
            for folder in (current.parent, *searched):
                header = (folder / name).resolve()
                if header.is_file() and header not in files:
                    files.append(header)
    return files[1:]
