"""The baseline: cuSPARSELt after its own search, through PyTorch. The compression is outside its time."""

from collections.abc import Mapping
from importlib.util import find_spec

from rooftile.errors import install_hint
from rooftile.formats import Array, public_name
from rooftile.spec import (
    OUTPUT,
    Binder,
    Call,
    Case,
    Hardware,
    Library,
    Operands,
    Returned,
    Unsupported,
)

from .problems import Sparse, timed_weights


def cusparselt(problem: Sparse) -> Library:
    def variants(case: Case, _: Hardware) -> Mapping[str, Binder] | Unsupported:
        if not find_spec("torch"):
            return Unsupported(f"needs PyTorch; {install_hint('torch')}")
        import cupy
        import torch

        def adopted(array: Array) -> torch.Tensor:
            return torch.from_dlpack(array).view(getattr(torch, public_name(problem.dtype)))

        out_dtype = (
            None
            if problem.out_dtype == problem.dtype
            else getattr(torch, public_name(problem.out_dtype))
        )
        a = torch._cslt_compress(adopted(timed_weights(cupy, case, problem.dtype)))
        searched: list[int] = []

        def bind(operands: Operands) -> Call:
            arguments = a, adopted(operands["b"]).T, None, None, out_dtype, False
            # The algorithm, and how it splits K.
            searched[:] = searched or torch._C._cusparselt.mm_search(*arguments)[:3]
            return lambda: Returned({OUTPUT: torch._cslt_sparse_mm(*arguments, *searched)})

        return {"searched": bind}

    def version() -> str:
        if not find_spec("torch"):
            return "cuSPARSELt"
        import torch

        number = torch.backends.cusparselt.version()
        if number is None:
            return f"torch {torch.__version__}"
        release = f"{number // 1000}.{number % 1000 // 100}.{number % 100}"
        return f"cuSPARSELt {release}, torch {torch.__version__}"

    return Library(variants, version, assumes="the timed weights")
