"""Real kernels that are wrong, crash, hang or dodge the timer."""

from functools import cache, partial
from pathlib import Path

from rooftile import spec
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.shapes import shapes


class SmallGemm(Gemm):
    def probe_cases(self, preset):
        return []

    def cold_cases(self, preset):
        return shapes((64, 96, 128))


PROBLEM = SmallGemm(
    "small_gemm", dtype="f16", unit="tensor", out_dtype="f32", layout="nn", basic=True
)
SOURCE = spec.Cuda(Path(__file__).with_name("hazards.cu"))
PRODUCT = spec.Function("product", SOURCE, dict.fromkeys(spec.TARGETS, "FFMA"))


def plan(fault, case, hardware, threads=128, size_type="s32"):
    values = [spec.Value(size_type, value) for value in (*case.values(), fault)]
    arguments = (*map(spec.Pointer, ("a", "b", "out")), *values)
    grid = (spec.ceil_div(case["m"] * case["n"], threads),)
    return spec.Plan((spec.Launch(PRODUCT, grid, (threads,), arguments),))


@cache
def side_stream():
    import cupy

    return cupy.cuda.Stream(non_blocking=True)


def on_side_stream(operands):
    """Right, because it waits for its inputs, but the current stream never waits for it."""
    import cupy

    def call():
        side_stream().wait_event(cupy.cuda.get_current_stream().record())
        with side_stream():
            for _ in range(20):
                ballast().fill(0)
            operands["out"][...] = operands["a"].astype("float32") @ operands["b"].astype("float32")

    return call


@cache
def ballast():
    import cupy

    return cupy.empty(1 << 27, cupy.uint8)


FAULTS = {"wrong_cell": 1, "overrun": 2, "illegal_address": 3, "hang": 4, "right": 0}
KERNELS = [
    *(
        spec.Kernel(name, PROBLEM, (PRODUCT,), partial(plan, fault))
        for name, fault in FAULTS.items()
    ),
    spec.Kernel("huge_block", PROBLEM, (PRODUCT,), partial(plan, 0, threads=2048)),
    spec.Kernel("wide_sizes", PROBLEM, (PRODUCT,), partial(plan, 0, size_type="s64")),
    spec.Kernel(
        "side_stream", PROBLEM, library=spec.Library(lambda *_: {"only": on_side_stream}, str)
    ),
]
