"""What the rivals share: what they are told beforehand, and what is done for them after a call.

Neither is in their time. Their users know a batch's lengths on the host, and do not read its padding.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from rooftile.errors import install_hint
from rooftile.formats import Array
from rooftile.spec import (
    Binder,
    Case,
    Hardware,
    Kernel,
    Library,
    Returned,
    Unsupported,
    outputs_of,
    python_kernel,
    targets_from,
)
from rooftile.spec.kernel import only_on

from .. import masks
from ..decode.problems import Decode
from ..forward.problems import Forward, Packed

# Stands for False where a library takes only a bias. cuDNN can give NaN for a block of -inf.
HIDDEN = -(2.0**15)
Outputs = dict[str, Array]
# It queues a library's work on the operands, and returns what fetches the outputs in our layouts.
Run = Callable[..., Callable[[], Outputs]]


class Tidied(Mapping[str, Array]):
    """A call's outputs. They are fetched, and their padding is filled, only when the check reads them."""

    def __init__(self, problem: Forward, case: Case, fetch: Callable[[], Outputs]) -> None:
        self._problem = problem
        self._case = case
        self._fetch = fetch

    @cached_property
    def _outputs(self) -> Outputs:
        outputs = self._fetch()
        if self._problem.has_bias and "lse" in outputs:
            # No timed row has an lse that FP32 cannot hold.
            outputs["lse_error"] = outputs["lse"] * 0
        if self._problem.padded:
            for batch, queries, keys in self._problem.timed_spans(self._case):
                for name, array in outputs.items():
                    if name in ("lse", "lse_error"):
                        array[batch, :, queries.stop :] = -np.inf if name == "lse" else 0
                    else:
                        array[batch, keys.stop if name in ("dk", "dv") else queries.stop :] = 0
        return outputs

    def __getitem__(self, name: str) -> Array:
        return self._outputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)


def assumed(problem: Forward) -> str | None:
    """What a rival takes from the case, and not from the operands."""
    if isinstance(problem, Packed) or problem.padded:
        return "the timed lengths"
    return "the timed mask" if problem.mask_type == "u8" else None


def lacking(problem: Forward, *fields: str) -> str | None:
    """The reason to decline a problem that has any of these fields."""
    has = [name for name in fields if getattr(problem, name)]
    if isinstance(problem, Decode) and problem.padded:
        return "it is not given the starts of a cache's sequences"
    return f"it takes no problem with {' or '.join(has)}" if has else None


def timed_mask(problem: Forward, case: Case) -> Array:
    """The boolean mask of the timed inputs, as (batch or 1, 1, queries, keys) on the host."""
    shape = problem.tensors(case)["mask"].shape
    is_seen = masks.timed_pairs(np, case, shape)
    return np.broadcast_to(is_seen, (shape[0], 1, case["queries"], case["keys"])).copy()


def torch_rival(
    name: str,
    problem: Forward,
    prepare: Callable[[Forward, Case], Run],
    declines: Callable[[Forward, Case], str | None],
    assumes: str | None = None,
    version: Callable[[], str] | None = None,
    autotunes: bool = False,
) -> Kernel:
    """`prepare` is called once for each case that it does not decline, and may compile."""

    def entered(body: Callable[..., object]) -> Kernel:
        return python_kernel(name, problem, body, arrays="torch", role="baseline", returns=False)

    def library_of(kernel: Kernel) -> Library:
        assert isinstance(kernel.library, Library)
        return kernel.library

    def call(case: Case, run: Run, **operands: Any) -> Returned:
        return Returned(Tidied(problem, case, run(**operands)))

    def variants(case: Case, hardware: Hardware) -> Mapping[str, Binder] | Unsupported:
        tensors = problem.tensors(case)
        if not find_spec("torch"):
            return Unsupported(f"needs PyTorch; {install_hint('torch')}")
        if reason := declines(problem, case):
            return Unsupported(reason)
        if not all(tensors[output].contiguous for output in outputs_of(tensors)):
            return Unsupported("it chooses the output's layout itself")
        prepared = entered(partial(call, case, prepare(problem, case)))
        return library_of(prepared).variants(case, hardware)

    kernel = entered(call)
    version = version or library_of(kernel).version
    assumes = assumes or assumed(problem)
    library = Library(variants, version, compiles=True, assumes=assumes, autotunes=autotunes)
    return only_on(targets_from("sm_80"), replace(kernel, library=library))
