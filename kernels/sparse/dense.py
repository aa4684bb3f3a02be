"""The baseline for FP8 with FP32 accumulation, which cuSPARSELt lacks: cuBLASLt on the uncompressed weights."""

from collections.abc import Mapping
from functools import partial

from rooftile.baselines.cublaslt import cublaslt
from rooftile.parts.gemm.epilogues import TENSOR_SCALES, Epilogue
from rooftile.parts.gemm.problem import Gemm
from rooftile.spec import Binder, Call, Case, Hardware, Library, Operands, Unsupported

from .problems import timed_weights

_DENSE = cublaslt(
    Gemm("", "e4m3", "tensor", "bf16", epilogue=Epilogue((TENSOR_SCALES,)), fp32_accumulate=True)
)


def _bind(bind_dense: Binder, own: Operands, operands: Operands) -> Call:
    multiply = bind_dense({**operands, **own})

    # The library's call holds only the arrays' addresses.
    def call(_owners: Operands = own) -> object:
        return multiply()

    return call


def _variants(case: Case, hardware: Hardware) -> Mapping[str, Binder] | Unsupported:
    import cupy

    heuristics = _DENSE.variants(case, hardware)
    if isinstance(heuristics, Unsupported):
        return heuristics
    one = cupy.ones(1, cupy.float32)
    own = {"a": timed_weights(cupy, case, "e4m3"), "scale_a": one, "scale_b": one}
    return {name: partial(_bind, bind, own) for name, bind in heuristics.items()}


DENSE_CUBLASLT = Library(_variants, _DENSE.version, assumes="the timed weights")
