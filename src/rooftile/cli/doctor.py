"""`rooftile doctor`."""

import platform
import shutil
from collections import Counter
from importlib import metadata
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

from rooftile.errors import RooftileError, install_hint
from rooftile.runs import store
from rooftile.settings.config import Settings, load_settings, project_config
from rooftile.settings.datasheets import gpu_label, known_gpus

if TYPE_CHECKING:
    from rooftile.build.toolchain import Toolchain

Nvcc = Annotated[
    str | None, typer.Option(help="A system nvcc to build with, in place of the compiler extra's.")
]
_LIBRARIES = {
    "cupy": "CuPy",
    "nvmath": "nvmath-python",
    "snakemake": "Snakemake",
    "torch": "PyTorch",
    "triton": "Triton",
    "transformers": "Transformers",
    "flash_attn_interface": "FlashAttention-3",
    "fa3_fwd_interface": "FlashAttention-3 (forward only)",
    "fla": "fla-core",
}


def settings_with(**options: object) -> Settings:
    """Options that were not given leave config.yaml's values, which in a project are its own."""
    given = {key: value for key, value in options.items() if value is not None}
    return load_settings(project_config() | given)


def doctor(nvcc: Nvcc = None) -> None:
    """Say what this machine has, what will run on it, and how to mend what will not."""
    settings = settings_with(nvcc=nvcc)
    print(f"Python     {platform.python_version()} on {platform.system()}")
    toolchain = _report_compiler(settings)
    _report_libraries()
    measurable = _report_gpus(settings, toolchain)
    recorded = sorted(
        {index.parent.parent.name for index in store.finished_runs(settings.recorded)}
    )
    print(f"Recorded   {', '.join(recorded) or 'nothing'}\n")
    print("Will run   tables, paper, verify, list, new, compare and plot")

    building = "build, and check as far as compiling"
    if toolchain:
        print(f"Will run   {building}")
    else:
        print(f"Skipped    {building}: it needs a compiler")

    measuring = "probe, measure, bench, check and rooftile.load"
    if measurable and toolchain:
        print(f"Will run   {measuring}")
    elif measurable:
        print(f"Skipped    {measuring}: they need a compiler, unless results/build is up to date")
    elif toolchain:
        print(f"Skipped    {measuring}: they need a usable GPU")
    else:
        print(f"Skipped    {measuring}: they need a usable GPU and a compiler")


def _report_compiler(settings: Settings) -> "Toolchain | None":
    from rooftile.build.toolchain import find_toolchain

    try:
        toolchain = find_toolchain(settings.nvcc)
    except RooftileError as error:
        print(f"Compiler   none: {error}")
        system = shutil.which("nvcc")
        if system and not settings.nvcc:
            print(f"           To use {system}, pass --nvcc nvcc, or --config nvcc=nvcc to `run`")
        return None
    print(f"Compiler   CUDA {toolchain.version}, in {toolchain.bin}")
    return toolchain


def _report_libraries() -> None:
    from rooftile.gpu.device import backend

    owners = metadata.packages_distributions()
    found = [
        f"{title} {metadata.version(owners[module][0])}"
        for module, title in _LIBRARIES.items()
        if module in owners
    ]
    found += [f"cuBLAS {each.version}" for each in metadata.distributions(name="nvidia-cublas")]
    print(f"Libraries  {', '.join(found)}")
    if missing := backend().missing_packages():
        print(f"           The gpu extra is missing ({', '.join(missing)}); {install_hint('gpu')}")
    if not find_spec("snakemake_executor_plugin_slurm"):
        print(f"Slurm      no executor, which only a cluster needs; {install_hint('slurm')}")
    else:
        print(f"Slurm      executor found; sbatch is {shutil.which('sbatch') or 'not on the PATH'}")


def _report_gpus(settings: Settings, toolchain: "Toolchain | None") -> bool:
    from rooftile.gpu.device import backend

    try:
        gpus = backend().visible_gpus()
    except RooftileError as error:
        print(f"GPU        none usable: {error}")
        return False
    if not gpus:
        print("GPU        none: install NVIDIA driver 580 or later, and check CUDA_VISIBLE_DEVICES")
        print("Driver     none found, or it shows no GPU")
        return False
    print(f"Driver     {backend().driver_version(gpus[0]) or 'of unknown version'}")
    usable = False
    counts = Counter((gpu.name, gpu.target(settings.targets)) for gpu in gpus)
    for (name, target), count in counts.items():
        label = gpu_label(name)
        print(
            f"GPU        {count} x {name}: {label}, {target or 'no configured target runs on it'}"
        )
        if label not in known_gpus():
            print("           It is not in config/gpus.yaml, so it gets measured roofs only")
        if target:
            usable = True
            _report_skips(settings, target, toolchain)
    return usable and not backend().missing_packages()


def _report_skips(settings: Settings, target: str, toolchain: "Toolchain | None") -> None:
    from rooftile.catalogue.families import Catalogue

    skipped: dict[str, dict[str, None]] = {}
    for entrant in Catalogue(settings.kernel_paths).entrants():
        kernel = entrant.kernel
        reason = None
        if target not in kernel.targets:
            reason = f"not written for {target}"
        elif toolchain and kernel.functions:
            reason = toolchain.cannot_build(kernel.functions[0].source, target)
        if reason:
            skipped.setdefault(reason, {})[entrant.id] = None
    for reason, ids in skipped.items():
        print(f"           Skipped, in whole or in part ({reason}): {', '.join(ids)}")
