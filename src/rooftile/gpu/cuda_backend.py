"""The real backend. CuPy is imported only when a device is opened."""

import os
from importlib import import_module
from importlib.util import find_spec

from rooftile.gpu.device import BASELINE_PACKAGES, Device
from rooftile.gpu.discovery import VisibleGpu, visible_gpus
from rooftile.gpu.telemetry import Telemetry

__all__ = [
    "NAME",
    "driver_version",
    "import_packages",
    "missing_packages",
    "open_device",
    "other_processes",
    "visible_gpus",
]

NAME = "cuda"


def missing_packages() -> list[str]:
    packages = ("cupy", *BASELINE_PACKAGES, "cuda.bindings")
    return [name for name in packages if not find_spec(name)]


def import_packages() -> None:
    # A first run compiles a hundred small CuPy kernels, which all have the same headers.
    os.environ.setdefault("CUPY_NVRTC_USE_PCH", "1")
    if set(missing_packages()) <= set(BASELINE_PACKAGES):
        import_module("rooftile.gpu.cuda_device")


def driver_version(gpu: VisibleGpu) -> str | None:
    return Telemetry(gpu.uuid).driver()


def other_processes(gpu: VisibleGpu) -> int | None:
    return Telemetry(gpu.uuid).processes()


def open_device(gpu: VisibleGpu, target: str) -> Device:
    from rooftile.gpu.cuda_device import CudaDevice

    return CudaDevice(gpu, target)
