"""DeepGEMM as a baseline. It compiles a kernel for each N and K, with nvcc."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from rooftile.baselines.pytorch import zeros_for
from rooftile.build.toolchain import find_toolchain
from rooftile.errors import RooftileError, install_hint
from rooftile.settings.config import load_settings
from rooftile.spec import Binder, Case, Hardware, Kernel, Library, Unsupported, python_kernel
from rooftile.spec.kernel import only_on

from .problems import PLAIN

if TYPE_CHECKING:
    from torch import Tensor


@cache
def _package() -> ModuleType:
    """It looks for its compiler as it is imported."""
    if "CUDA_HOME" not in os.environ:
        os.environ["CUDA_HOME"] = str(find_toolchain(load_settings().nvcc).bin.parent)
    return import_module("deep_gemm")


def _gemm(a: "Tensor", b: "Tensor", scale_a: "Tensor", scale_b: "Tensor", out: "Tensor") -> None:
    """Our scales are already in its layout, so it launches only the GEMM."""
    _package().fp8_gemm_nt((a, scale_a.T), (b, scale_b), out, compiled_dims="nk")


def _version() -> str:
    return f"DeepGEMM {_package().__version__}"


def deepgemm_baseline() -> Kernel:
    kernel = python_kernel("deepgemm", PLAIN, _gemm, arrays="torch", role="baseline")
    plain = kernel.library
    assert isinstance(plain, Library)

    def variants(case: Case, hardware: Hardware) -> Mapping[str, Binder] | Unsupported:
        if not all(find_spec(name) for name in ("torch", "deep_gemm")):
            return Unsupported(f"needs DeepGEMM and PyTorch; {install_hint('rivals')}")
        try:
            # Its first call compiles, which may take longer than a probe may.
            _gemm(**zeros_for(PLAIN, case))
        except RooftileError as error:
            return Unsupported(f"DeepGEMM needs a compiler: {error}")
        return plain.variants(case, hardware)

    library = Library(variants, _version, compiles=True)
    return only_on(("sm_90a",), replace(kernel, library=library, timed_only=True))
