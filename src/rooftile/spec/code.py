"""What gets compiled: sources, and the GPU functions in them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rooftile.errors import RooftileError

TARGETS = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120")
CUDA_TYPES = {
    "f16": "half",
    "bf16": "__nv_bfloat16",
    "e4m3": "__nv_fp8_e4m3",
    "f32": "float",
    "f64": "double",
    "s32": "int32_t",
    "s64": "int64_t",
}


def targets_from(oldest: str) -> tuple[str, ...]:
    """The targets from `oldest` on, for a function that they can all compile."""
    return TARGETS[TARGETS.index(oldest) :]


@dataclass(frozen=True)
class Cuda:
    """A CUDA C++ file. Each set of `defines` makes a cubin of its own."""

    path: Path
    defines: Mapping[str, int | str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.path.stem


@dataclass(frozen=True)
class CudaLibrary(Cuda):
    """A CUDA C++ file with host code, built as a shared library. See `Native`."""


@dataclass(frozen=True)
class Tile(Cuda):
    """A CUDA Tile C++ file. It needs CUDA 13.3 and sm_80, and is launched with a block of (1,)."""


@dataclass(frozen=True)
class PtxFile:
    """A hand-written PTX module."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.stem


@dataclass(frozen=True)
class Ptx:
    """A PTX module that `text` writes for a target. Put many small entries in one."""

    name: str
    text: Callable[[str], str]


Source = Cuda | PtxFile | Ptx


@dataclass(frozen=True)
class Function:
    """One entry point of a source.

    `opcodes` lists the targets that it is built for, each with the exact SASS opcode that must be
    in its code there. A target is not a minimum: sm_90a code does not run on sm_120.
    """

    symbol: str
    source: Source
    opcodes: Mapping[str, str]

    def __post_init__(self) -> None:
        for target in self.opcodes:
            if target not in TARGETS:
                raise RooftileError(
                    f"{self.symbol}: unknown target {target!r}; choose from {', '.join(TARGETS)}"
                )
