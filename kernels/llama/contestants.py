"""The model as it comes, compiled, and on our kernels."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, Literal

from rooftile.spec import (
    OUTPUT,
    Binder,
    Call,
    Case,
    Hardware,
    Kernel,
    Library,
    Operands,
    Problem,
    Returned,
    Unsupported,
    case_label,
    parse_case,
    targets_from,
)

from . import models
from .calls import calls

# For the weights of four models, one of them in FP32, and their caches.
LEAST_MEMORY_BYTES = 70 << 30
# By kernel, its variants. Compiling takes long, so only the faster attention is compiled.
MODELS: Mapping[str, Mapping[str, Callable[[], Any]]] = {
    "converted": {"": models.converted},
    "stock": {models.SDPA: models.stock, models.CUDNN: partial(models.stock, models.CUDNN)},
    "compiled": {models.CUDNN: partial(models.stock, models.CUDNN)},
}


def objection(hardware: Hardware) -> Unsupported | None:
    if not (find_spec("torch") and find_spec("transformers")):
        return Unsupported("needs PyTorch and Transformers; pip install torch transformers")
    if hardware.target not in targets_from("sm_80"):
        return Unsupported(f"needs sm_80 or later, not {hardware.target}")
    import torch

    if not torch.cuda.is_available() or torch.cuda.mem_get_info()[1] < LEAST_MEMORY_BYTES:
        return Unsupported(
            f"needs PyTorch to see a GPU with {LEAST_MEMORY_BYTES >> 30} GiB of memory"
        )
    return None


@cache
def step_of(name: str, variant: str, label: str) -> models.Step:
    case = parse_case(label)
    return models.ready(
        models.step(MODELS[name][variant](), case, {} if name == "compiled" else None), case
    )


def _bind(step: models.Step, operands: Operands) -> Call:
    import torch

    tokens = torch.from_dlpack(operands["tokens"])
    return lambda: Returned({OUTPUT: step(tokens)})


def _version() -> str:
    found = filter(find_spec, ("transformers", "torch"))
    return ", ".join(f"{name} {version(name)}" for name in found)


def contestant(name: str, problem: Problem) -> Kernel:
    def variants(case: Case, hardware: Hardware) -> Mapping[str, Binder] | Unsupported:
        return objection(hardware) or {
            each: partial(_bind, step_of(name, each, case_label(case))) for each in MODELS[name]
        }

    role: Literal["ours", "baseline"] = "ours" if name == "converted" else "baseline"
    library = Library(variants, _version, compiles=True, calls=calls if role == "ours" else None)
    return Kernel(name, problem, library=library, role=role, draft=True)
