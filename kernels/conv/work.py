"""One case on one GPU, with what the launches of every kernel share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rooftile.spec import (
    OUTPUT,
    TARGETS,
    Argument,
    Function,
    Hardware,
    Launch,
    Pointer,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import NULL, integers, variant

from .cases import Sizes
from .problems import Convolution

HERE = Path(__file__).parent
THREADS = 256


@dataclass(frozen=True)
class Work:
    problem: Convolution
    sizes: Sizes
    hardware: Hardware

    @property
    def fusion(self) -> dict[str, Any]:
        epilogue = self.problem.epilogue
        return {"AFFINE": epilogue.affine.upper(), "ACTIVATION": epilogue.activation.upper()}

    @property
    def bias(self) -> Argument:
        return Pointer("bias") if self.problem.epilogue.affine == "bias" else NULL

    def function(
        self, name: str, opcode: str, targets: tuple[str, ...], **defines: int | str
    ) -> Function:
        dtype, source = self.problem.dtype.upper(), HERE / f"{name}.cu"
        return variant(name, source, opcode, targets, OUTPUT=dtype, **self.fusion, **defines)

    def launch(self, name: str, threads: int, *arguments: Argument, **defines: int) -> Launch:
        """Of a kernel that uses no tensor cores. The sizes follow `arguments`."""
        targets = TARGETS if self.problem.dtype == "f16" else targets_from("sm_80")
        function = self.function(name, "EXIT", targets, THREADS=THREADS, **defines)
        return Launch(
            function, (ceil_div(threads, THREADS),), (THREADS,), (*arguments, *self.integers)
        )

    @property
    def integers(self) -> tuple[Argument, ...]:
        return integers(*self.sizes, self.sizes.out_h, self.sizes.out_w)

    @property
    def arrays(self) -> tuple[Argument, ...]:
        return Pointer("x"), Pointer("weight"), self.bias, Pointer(OUTPUT)
