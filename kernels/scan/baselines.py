"""CUB and CuPy, both accumulating in FP32 and writing into the same buffer as the others."""

import ctypes
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from rooftile.spec import (
    OUTPUT,
    TARGETS,
    Binder,
    Call,
    Case,
    CudaLibrary,
    Function,
    Hardware,
    Library,
    Native,
    Operands,
    Unsupported,
)

from ..elementwise.cupy_baseline import cupy_version
from .problems import Sums

CUB, CUB_SHORT = (
    Function(
        "cub_version",
        CudaLibrary(Path(__file__).with_name(name)),
        dict.fromkeys(TARGETS, "SHFL.UP"),
    )
    for name in ("cub.cu", "cub_short.cu")
)


def _bind_cub(cub: ctypes.CDLL, symbol: str, case: Case, operands: Operands) -> Call:
    import cupy

    entry, size = getattr(cub, symbol), ctypes.c_size_t()
    arrays = [ctypes.c_void_p(operands[name].data.ptr) for name in ("x", OUTPUT)]
    rest = (
        ctypes.byref(size),
        *arrays,
        ctypes.c_int64(case["segments"]),
        ctypes.c_int64(case["length"]),
    )

    def call(workspace: int | None) -> None:
        if status := entry(
            ctypes.c_void_p(workspace), *rest, ctypes.c_void_p(cupy.cuda.get_current_stream().ptr)
        ):
            raise RuntimeError(f"CUB's {symbol} failed with CUDA error {status}")

    def with_workspace() -> None:
        workspace = cupy.cuda.alloc(max(1, size.value))
        call(workspace.ptr)

    call(None)
    return with_workspace


def _forms(case: Case) -> list[str]:
    """The segmented algorithms give a segment to one block, so one segment needs the others."""
    if case["segments"] == 1:
        return ["whole", "widened_whole"]
    has_vectors, has_keys = case["length"] % 8 == 0, case["segments"] * case["length"] < 2**31
    return ["segmented", *["warp"] * has_vectors, *["by_key"] * has_keys]


def cub_baseline(problem: Sums, function: Function = CUB) -> Native:
    def variants(cub: ctypes.CDLL, case: Case, _: Hardware) -> Mapping[str, Binder]:
        symbols = [s for form in _forms(case) if hasattr(cub, s := f"{form}_{problem.name}")]
        return {symbol: partial(_bind_cub, cub, symbol, case) for symbol in symbols}

    def version(cub: ctypes.CDLL) -> str:
        number = cub.cub_version()
        return f"CUB {number // 100_000}.{number // 100 % 1000}.{number % 100}"

    return Native(function, lambda cub: Library(partial(variants, cub), partial(version, cub)))


def cupy_baseline(problem: Sums) -> Library:
    def bind(operands: Operands) -> Call:
        x, out = operands["x"], operands[OUTPUT]
        if problem.reduces:
            return lambda: x.sum(axis=1, dtype="float32", out=out)
        # The whole array has a faster path than a row of it.
        x, sums, axis = (x[0], out[0], None) if len(x) == 1 else (x, out, 1)
        if problem.dtype == "f32":
            return lambda: x.cumsum(axis=axis, out=sums)
        # Given `out`, CuPy would accumulate in its type, FP16.
        return lambda: sums.__setitem__(..., x.cumsum(axis=axis, dtype="float32"))

    def variants(case: Case, _: Hardware) -> Mapping[str, Binder] | Unsupported:
        if case not in problem.cold_cases("full") or (problem.reduces and case["segments"] == 1):
            return Unsupported(
                "CuPy is entered only for timed cases, and not to reduce a whole array"
            )
        return {"sum" if problem.reduces else "cumsum": bind}

    return Library(variants, cupy_version)
