"""One case on one GPU, with what the launches of every kernel share."""

from dataclasses import dataclass
from pathlib import Path

from rooftile.spec import (
    OUTPUT,
    TARGETS,
    Function,
    Hardware,
    Launch,
    Pointer,
    Struct,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import variant

from .cases import Sizes
from .problems import Convolution

HERE = Path(__file__).parent
ELEMENT_BYTES = 2
THREADS = 256
DEPTHWISE_PIXELS = 4
# The kernels that use no tensor cores, with their own defines.
SCALAR_KERNELS = {"direct": {}, "depthwise": {"PIXELS": DEPTHWISE_PIXELS}, "im2col": {}}


def function_of(
    problem: Convolution, name: str, opcode: str, targets: tuple[str, ...], **defines: int | str
) -> Function:
    return variant(
        name,
        HERE / f"{name}.cu",
        opcode,
        targets,
        OUTPUT=problem.dtype.upper(),
        EPILOGUE_STEPS=problem.epilogue.cuda_steps,
        **defines,
    )


def scalar_function(problem: Convolution, name: str) -> Function:
    targets = TARGETS if problem.dtype == "f16" else targets_from("sm_80")
    return function_of(problem, name, "EXIT", targets, THREADS=THREADS, **SCALAR_KERNELS[name])


@dataclass(frozen=True)
class Work:
    problem: Convolution
    sizes: Sizes
    hardware: Hardware

    def launch(self, name: str, threads: int, params: Struct) -> Launch:
        """Of a kernel that uses no tensor cores."""
        function = scalar_function(self.problem, name)
        return Launch(function, (ceil_div(threads, THREADS),), (THREADS,), (params,))

    @property
    def epilogue(self) -> Struct:
        return self.problem.epilogue.params(self.problem.dtype)

    @property
    def arrays(self) -> Struct:
        """The parameters of the kernels that use no TMA."""
        return Struct(
            x=Pointer("x"),
            weight=Pointer("weight"),
            out=Pointer(OUTPUT),
            epilogue=self.epilogue,
            conv=self.sizes.params,
        )
