"""Where and how PyTorch builds the solutions' extensions."""

import os
import sys
import tempfile
from pathlib import Path

import torch

from rooftile.files import write_whole
from rooftile.gpu.discovery import VisibleGpu
from rooftile.settings.config import user_cache

_HEADER = "torch/extension.h"


def _cache(target: str) -> Path:
    return user_cache() / "judge" / f"{torch.__version__}-{sys.implementation.cache_tag}-{target}"


def _includes(target: str) -> Path:
    return _cache(target) / "include"


def enter_folder(name: str, target: str, gpu: VisibleGpu | None) -> Path:
    """Each solution builds in a folder of its own, since many give their extension the same name."""
    home = _cache(target) / name
    home.mkdir(parents=True, exist_ok=True)
    os.chdir(home)
    os.environ["TORCH_EXTENSIONS_DIR"] = str(home / "extensions")
    # The workers already fill the cores. A fault in the C++ file then also spares nvcc's far longer run.
    os.environ["MAX_JOBS"] = "1"
    searched = [str(_includes(target)), os.environ.get("CPATH")]
    os.environ["CPATH"] = os.pathsep.join(filter(None, searched))
    if gpu:
        os.environ["TORCH_CUDA_ARCH_LIST"] = ".".join(map(str, gpu.capability))
    # A build that was killed leaves its lock, and the next would wait on that for ever.
    for lock in home.rglob("lock"):
        lock.unlink()
    return home


def precompile_headers(target: str) -> None:
    """For the C++ file of `load_inline`. GCC ignores the result in a build whose flags or macros differ."""
    from torch.utils.cpp_extension import load

    header = _includes(target) / _HEADER
    precompiled = header.with_suffix(".h.gch")
    if precompiled.exists():
        return
    write_whole(header, f"#include_next <{_HEADER}>\n")
    with tempfile.TemporaryDirectory(dir=_cache(target)) as scratch:
        source = Path(scratch) / "headers.cpp"
        source.write_text(f"#include <{_HEADER}>\n")
        # PyTorch supplies an extension's flags. The object file is the result, so nothing is linked.
        load(
            "headers",
            [str(source)],
            extra_cflags=["-DTORCH_API_INCLUDE_EXTENSION_H", "-x", "c++-header"],
            extra_ldflags=["--version"],
            build_directory=scratch,
            is_python_module=False,
            is_standalone=True,
        )
        source.with_suffix(".o").replace(precompiled)
