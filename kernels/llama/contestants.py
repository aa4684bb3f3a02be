"""The model as it comes, compiled, and on our kernels."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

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

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# For the weights of four models, one of them in FP32, and their caches.
LEAST_MEMORY_BYTES = 70 << 30
_ON_CUDNN = partial(models.stock, models.CUDNN)
DEFAULT = "default"
TUNED = "coordinate_descent"


class Variant(NamedTuple):
    model: Callable[[], "PreTrainedModel"]
    # None if it is not compiled.
    compiler_options: Mapping[str, bool] | None = None


# By kernel, its variants. Only the faster attention is compiled.
MODELS = {
    "converted": {"": Variant(models.converted)},
    "stock": {models.SDPA: Variant(models.stock), models.CUDNN: Variant(_ON_CUDNN)},
    "compiled": {
        DEFAULT: Variant(_ON_CUDNN, compiler_options={}),
        TUNED: Variant(_ON_CUDNN, compiler_options={"coordinate_descent_tuning": True}),
    },
}


def variants_of(name: str, case: Case) -> list[str]:
    """Tuning takes a minute. It changes the GEMMs only for one token, where they become reductions."""
    is_one_token = case["batch"] * case.get("tokens", 1) == 1
    return [each for each in MODELS[name] if each != TUNED or is_one_token]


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
    model, options = MODELS[name][variant]
    return models.ready(models.step(model(), case, options), case)


def _bind(step: models.Step, operands: Operands) -> Call:
    import torch

    tokens = torch.from_dlpack(operands["tokens"])
    return lambda: Returned({OUTPUT: step(tokens)})


def _version() -> str:
    found = filter(find_spec, ("transformers", "torch", "triton"))
    return ", ".join(f"{name} {version(name)}" for name in found)


def contestant(name: str, problem: Problem) -> Kernel:
    def variants(case: Case, hardware: Hardware) -> Mapping[str, Binder] | Unsupported:
        if unsupported := objection(hardware):
            return unsupported
        return {
            each: partial(_bind, step_of(name, each, case_label(case)))
            for each in variants_of(name, case)
        }

    if name == "converted":
        library = Library(variants, _version, compiles=True, calls=calls)
        return Kernel(name, problem, library=library, role="ours")
    return Kernel(
        name, problem, library=Library(variants, _version, compiles=True), role="baseline"
    )
