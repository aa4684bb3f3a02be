"""Keeps what the compiler makes between runs of the tests, in ~/.cache/rooftile."""

import ast
import hashlib
import os
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock

from rooftile.build.modules import INCLUDE, compile_module, recipe_for
from rooftile.build.toolchain import Toolchain, find_toolchain
from rooftile.files import write_whole
from rooftile.settings.config import PACKAGE, build_caches
from rooftile.spec import Cuda

# Read once, since some tests move XDG_CACHE_HOME.
CACHES = build_caches("tests")[0]
# These choose modules and check them on every build, so nothing that is cached depends on them.
_NEVER_CACHED = ("cooperating.py", "manifest.py", "variants.py")
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


def code_digest(texts):
    """Of Python sources, whatever their comments, docstrings and formatting."""
    digest = hashlib.sha256()
    for text in texts:
        tree = ast.parse(text)
        for node in ast.walk(tree):
            if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
                del node.body[0]
        digest.update(ast.unparse(tree).encode())
    return digest.hexdigest()[:12]


@cache
def build_cache():
    """Modules are keyed by their sources, and this folder by the code that compiles and inspects them."""
    paths = sorted((PACKAGE / "build").rglob("*.py"))
    texts = [path.read_text() for path in paths if path.name not in _NEVER_CACHED]
    return CACHES / code_digest(texts)


def cached_file(path, make):
    """Calls `make` with a path to write, unless the file is there. Other workers wait for it."""
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            unfinished = path.with_stem(f"{path.stem}-{os.getpid()}")
            make(unfinished)
            unfinished.rename(path)
    return path


def ptx_path(recipe, toolchain):
    return CACHES / "ptx" / f"{recipe.name}-{toolchain.version}.ptx"


def cuda_to_ptx(source, target):
    """The path of a CUDA source's PTX. It is compiled only if no build of its cubin left it."""
    recipe = recipe_for(source, target)
    toolchain = find_toolchain()

    def compile_to(path):
        toolchain.run("nvcc", *recipe.flags, "-ptx", "-I", INCLUDE, source.path, "-o", path)

    return cached_file(ptx_path(recipe, toolchain), compile_to)


@dataclass(frozen=True)
class _KeepingIntermediates(Toolchain):
    folder: Path

    def run(self, program, *arguments, cwd=None):
        if program == "nvcc":
            arguments = ("--keep", "--keep-dir", self.folder, *arguments)
        return super().run(program, *arguments, cwd=cwd)


def compile_and_keep_ptx(recipe, folder, toolchain):
    """As `compile_module`. nvcc makes PTX on its way to a cubin, and the emulator can run that."""
    if type(recipe.source) is not Cuda:
        return compile_module(recipe, folder, toolchain)
    with tempfile.TemporaryDirectory() as scratch:
        keeping = _KeepingIntermediates(toolchain.bin, toolchain.version, Path(scratch))
        module = compile_module(recipe, folder, keeping)
        (ptx,) = Path(scratch).glob("*.ptx")
        write_whole(ptx_path(recipe, toolchain), ptx.read_bytes())
    return module
