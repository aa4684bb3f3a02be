"""The baseline: cuBLASLt's best heuristics, with the problem's types, layouts and buffers."""

import ctypes
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from rooftile.formats import storage
from rooftile.parts.gemm.epilogues import BIAS, GELU, LINE_SCALES, RELU, SILU
from rooftile.parts.gemm.problem import Gemm
from rooftile.spec import (
    OUTPUT,
    Binder,
    Call,
    Case,
    CudaLibrary,
    Function,
    Hardware,
    Library,
    Native,
    Operands,
    Tensor,
    Unsupported,
    targets_from,
)

HEURISTICS = 8
# Generous, so that no algorithm is ruled out for lack of it. A call takes only what its own needs.
WORKSPACE_BYTES = 128 << 20
# The most alignment that any algorithm asks for, which is what cuBLASLt assumes unless told.
FULL_ALIGNMENT = 256
DATA_TYPES = {
    "f32": "32F",
    "tf32": "32F",
    "f16": "16F",
    "bf16": "16BF",
    "e4m3": "8F_E4M3",
    "s8": "8I",
    "s32": "32I",
}
COMPUTE_TYPES = {"tf32": "COMPUTE_32F_FAST_TF32", "s8": "COMPUTE_32I"}
# By the last step.
BIAS_EPILOGUES = {RELU.name: "RELU_BIAS", GELU.name: "GELU_BIAS"}
# cuBLAS is column-major, where our arrays read as their transposes: it makes C' = B' A'.
ROLES = {"A": "b", "B": "a", "C": OUTPUT, "D": OUTPUT}
# cuBLASLt has neither SiLU nor the exact GELU, so this pass follows it.
ACTIVATION_PASS = Function(
    "apply_activation",
    CudaLibrary(Path(__file__).with_name("activation.cu")),
    dict.fromkeys(targets_from("sm_80"), "MUFU.EX2"),
)


def _bindings() -> Any:
    from nvmath.bindings import cublasLt

    return cublasLt


@cache
def _handle(_device: int) -> int:
    """A handle belongs to one device. It holds no stream or workspace, so threads may share it."""
    return int(_bindings().create())


def _data_type(dtype: str) -> int:
    from nvmath import CudaDataType

    return int(CudaDataType[f"CUDA_R_{DATA_TYPES[dtype]}"])


class _Descriptor:
    """One of cuBLASLt's opaque objects, which is destroyed with this one."""

    def __init__(self, kind: str, *arguments: int) -> None:
        self.ptr: int = getattr(_bindings(), f"{kind}_create")(*arguments)
        self._set = getattr(_bindings(), f"{kind}_set_attribute")
        weakref.finalize(self, getattr(_bindings(), f"{kind}_destroy"), self.ptr)

    def set(self, attribute: int, value: np.generic) -> None:
        held = np.array(value)
        self._set(self.ptr, attribute, held.ctypes.data, held.nbytes)


def _layout(tensor: Tensor, batches: int | None) -> _Descriptor:
    rows, columns = tensor.shape[-2:]
    strides = (0, *tensor.element_strides)
    layout = _Descriptor("matrix_layout", _data_type(tensor.dtype), columns, rows, strides[-2])
    if batches:
        keys = _bindings().MatrixLayoutAttribute
        layout.set(keys.BATCH_COUNT, np.int32(batches))
        layout.set(keys.STRIDED_BATCH_OFFSET, np.int64(strides[-3]))
    return layout


class _Matmul:
    """One case on the current device. `raw` is what cuBLASLt writes."""

    def __init__(
        self,
        problem: Gemm,
        case: Case,
        tensors: Mapping[str, Tensor],
        raw: Tensor,
        scale_modes: Sequence[str],
    ) -> None:
        import cupy

        self._scale_modes = (
            ("OUTER_VEC_32F",) * 2 if LINE_SCALES in problem.epilogue.steps else scale_modes
        )
        self._problem = problem
        self._handle = _handle(cupy.cuda.runtime.getDevice())
        self._scale_type = "s32" if problem.dtype == "s8" else "f32"
        # cuBLASLt's C is the matrix that the epilogue adds. Without one, beta is 0.
        self._added = problem.epilogue.matrix
        c = tensors[self._added] if self._added else raw
        matrices = (tensors["b"], tensors["a"], c, raw)
        self._layouts = [_layout(matrix, case.get("batch")) for matrix in matrices]
        self.heuristics: Callable[[int], Any] = cache(self._heuristics)

    def _operation(self, address_of: Callable[[str], int]) -> _Descriptor:
        from nvmath.bindings import cublas

        problem = self._problem
        lt = _bindings()
        compute = cublas.ComputeType[COMPUTE_TYPES.get(problem.dtype, "COMPUTE_32F")]
        operation = _Descriptor("matmul_desc", compute, _data_type(self._scale_type))
        keys = lt.MatmulDescAttribute
        epilogue = problem.epilogue
        if problem.is_k_major("b"):
            operation.set(keys.TRANSA, np.int32(cublas.Operation.T))
        if not problem.is_k_major("a"):
            operation.set(keys.TRANSB, np.int32(cublas.Operation.T))
        if problem.dtype == "e4m3":
            operation.set(keys.FAST_ACCUM, np.int8(not problem.fp32_accumulate))
            operation.set(keys.A_SCALE_POINTER, np.uint64(address_of("scale_b")))
            operation.set(keys.B_SCALE_POINTER, np.uint64(address_of("scale_a")))
        for key, mode in zip(
            (keys.B_SCALE_MODE, keys.A_SCALE_MODE), self._scale_modes, strict=False
        ):
            operation.set(key, np.int32(lt.MatmulMatrixScale[mode]))
        if BIAS in epilogue.steps:
            operation.set(
                keys.EPILOGUE,
                np.uint32(lt.Epilogue[BIAS_EPILOGUES.get(epilogue.steps[-1].name, "BIAS")]),
            )
            operation.set(keys.BIAS_POINTER, np.uint64(address_of("bias")))
        return operation

    def _heuristics(self, alignment: int) -> Any:
        """The leading algorithms for arrays that start at multiples of `alignment` bytes."""
        lt = _bindings()
        preference = _Descriptor("matmul_preference")
        keys = lt.MatmulPreferenceAttribute
        schemes = lt.ReductionScheme
        preference.set(keys.MAX_WORKSPACE_BYTES, np.uint64(WORKSPACE_BYTES))
        # The partial sums of split-K stay in the accumulator's type, as the problem demands.
        is_wide = self._problem.out_dtype == self._scale_type
        preference.set(
            keys.REDUCTION_SCHEME_MASK, np.uint32(schemes.MASK if is_wide else schemes.COMPUTE_TYPE)
        )
        for role in ROLES:
            preference.set(keys[f"MIN_ALIGNMENT_{role}_BYTES"], np.uint32(alignment))
        found = np.zeros(HEURISTICS, lt.matmul_heuristic_result_dtype)
        # No array is read here; any address that is not null selects the kernels that take it.
        count = np.zeros(1, np.int32)
        operation = self._operation(lambda _: FULL_ALIGNMENT)
        lt.matmul_algo_get_heuristic(
            self._handle,
            operation.ptr,
            *(layout.ptr for layout in self._layouts),
            preference.ptr,
            HEURISTICS,
            found.ctypes.data,
            count.ctypes.data,
        )
        return found[: count[0]]

    def bind_but_output(self, rank: int, operands: Operands) -> Callable[[int], None]:
        """The result takes the address of the raw output, which must be as well aligned as the output."""
        import cupy

        addresses = {name: operands[name].data.ptr for name in ("a", "b", OUTPUT)}
        if self._added:
            addresses["c"] = operands[self._added].data.ptr
        operation = self._operation(lambda name: operands[name].data.ptr)
        found = self.heuristics(math.gcd(FULL_ALIGNMENT, *addresses.values()))
        # The algorithm is the first field of its heuristic's record.
        chosen = found[min(rank, len(found) - 1) :]
        algorithm = chosen.ctypes.data
        needed = int(chosen[0]["workspace_size"])
        beta = operands.get("beta", 1 if self._added else 0)
        scalars = np.array([operands.get("alpha", 1), beta], storage(self._scale_type))
        alpha = scalars.ctypes.data
        matmul = _bindings().matmul
        a, b, c, d = (layout.ptr for layout in self._layouts)

        def call(raw: int, _owners: object = (self, scalars, chosen)) -> None:
            workspace = cupy.cuda.alloc(needed)
            matmul(
                self._handle,
                operation.ptr,
                alpha,
                addresses["b"],
                a,
                addresses["a"],
                b,
                alpha + scalars.itemsize,
                addresses.get("c", raw),
                c,
                raw,
                d,
                algorithm,
                workspace.ptr,
                needed,
                cupy.cuda.get_current_stream().ptr,
            )

        return call


def _bind(matmul: _Matmul, rank: int, operands: Operands) -> Call:
    return partial(matmul.bind_but_output(rank, operands), operands[OUTPUT].data.ptr)


def _bind_with_activation(
    activate: Callable[..., int], raw: Tensor, matmul: _Matmul, rank: int, operands: Operands
) -> Call:
    import cupy

    multiply = matmul.bind_but_output(rank, operands)
    out = operands[OUTPUT]
    columns = out.shape[-1]
    size_bytes = raw.nbytes
    sizes = ctypes.c_int64(out.size // columns), ctypes.c_int64(columns), int(raw.size > out.size)

    def call() -> None:
        memory = cupy.cuda.alloc(size_bytes)
        stream = cupy.cuda.get_current_stream().ptr
        multiply(memory.ptr)
        arrays = (ctypes.c_void_p(memory.ptr), ctypes.c_void_p(out.data.ptr))
        status = activate(*arrays, *sizes, ctypes.c_void_p(stream))
        if status:
            raise RuntimeError(f"the activation failed with CUDA error {status}")

    return call


def _variants(
    problem: Gemm,
    activate: Callable[..., int] | None,
    case: Case,
    _: Hardware,
    scale_modes: Sequence[str] = (),
) -> Mapping[str, Binder] | Unsupported:
    tensors = problem.tensors(case)
    out = tensors[OUTPUT]
    raw = out
    if not all(each.size and each.element_strides[-1] == 1 for each in tensors.values()):
        return Unsupported(
            "cuBLASLt is given only matrices with contiguous rows, and none that is empty"
        )
    if activate and (out.offset or not out.contiguous):
        return Unsupported("the activation's pass needs a contiguous, aligned output")
    if activate:
        raw = Tensor(out.dtype, (*out.shape[:-1], out.shape[-1] * problem.epilogue.spread))
    offsets = (each.offset * storage(each.dtype).itemsize for each in tensors.values())
    try:
        matmul = _Matmul(problem, case, tensors, raw, scale_modes)
        count = len(matmul.heuristics(math.gcd(FULL_ALIGNMENT, *offsets)))
    except _bindings().cuBLASLtError as error:
        return Unsupported(f"cuBLASLt has no algorithm for this case: {error}")
    bind = partial(_bind_with_activation, activate, raw) if activate else _bind
    return {f"heuristic {rank + 1}": partial(bind, matmul, rank) for rank in range(count)}


def _version() -> str:
    number = _bindings().get_version()
    return f"cuBLASLt {number // 10000}.{number // 100 % 100}.{number % 100}"


def cublaslt(problem: Gemm, scale_modes: Sequence[str] = ()) -> Library:
    """`scale_modes` are cuBLASLt's names for the layouts of our a's scales and our b's."""
    return Library(partial(_variants, problem, None, scale_modes=scale_modes), _version)


def cublaslt_then_activation(problem: Gemm) -> Native:
    def bound(library: Any) -> Library:
        activate = partial(library.apply_activation, int(SILU in problem.epilogue.steps))
        return Library(partial(_variants, problem, activate), _version)

    return Native(ACTIVATION_PASS, bound)
