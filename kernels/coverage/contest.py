"""One case: our operator is checked, and then timed beside the fastest of PyTorch's settings."""

import statistics
import warnings
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch

import rooftile.torch
from rooftile.analysis.statistics import paired_ratio
from rooftile.formats import public_name
from rooftile.spec import Lab, Observation

from . import checking
from .checking import Error, Outputs
from .drawing import Arguments, Case, Operator
from .operands import Normal, Operand

DEVICE = "cuda"
DEFAULT = "default"
# The rounds in which PyTorch's fastest setting is chosen, before those that count.
SCREENING_ROUNDS = 5
# By these our operators say that they do not take a call.
REFUSALS = (NotImplementedError, ValueError)
Context = Callable[[], AbstractContextManager[Any]]


class Call:
    """A forward pass, or with `grad` a backward pass alone. It keeps its last `outputs`."""

    def __init__(
        self,
        function: Callable[..., torch.Tensor],
        arguments: Arguments,
        grad: torch.Tensor | None,
        setting: Context = nullcontext,
    ) -> None:
        self._forward = partial(function, **arguments)
        self._leaves = _leaves(arguments)
        self._grad = grad
        self._setting = setting
        self.outputs: Outputs = {}
        if grad is not None:
            with setting():
                self._result = self._forward()
        self()

    def __call__(self) -> None:
        # Freed first, so that every call of the rounds can find its memory in PyTorch's cache.
        self.outputs = {}
        with self._setting():
            if self._grad is None:
                self.outputs = {"the result": self._forward()}
            else:
                self.outputs = _gradients(self._result, self._leaves, self._grad, retain=True)


def _leaves(arguments: Arguments) -> dict[str, torch.Tensor]:
    return {name: x for name, x in arguments.items() if torch.is_tensor(x) and x.requires_grad}


def _gradients(
    result: torch.Tensor, leaves: Outputs, grad: torch.Tensor, *, retain: bool = False
) -> Outputs:
    gradients = torch.autograd.grad(result, list(leaves.values()), grad, retain_graph=retain)
    return {f"the gradient of {name}": each for name, each in zip(leaves, gradients, strict=True)}


def dtype_of(case: Case) -> torch.dtype:
    return getattr(torch, public_name(case.dtype))


def arguments_of(operator: Operator, case: Case) -> Arguments:
    """A case's values follow from its sizes, and so from the run's seed."""
    torch.manual_seed(zlib.crc32(case.label.encode()))
    arguments = operator.arguments(case.sizes)
    with torch.device(DEVICE):
        for name, operand in arguments.items():
            if isinstance(operand, Operand):
                is_learnt = case.is_backward and isinstance(operand, Normal) and operand.is_learnt
                tensor = operand.make(torch, dtype_of(case))
                arguments[name] = tensor.detach().requires_grad_(is_learnt)
    return arguments


def _theirs(operator: Operator) -> Callable[..., torch.Tensor]:
    if operator.theirs:
        return partial(operator.theirs, torch)
    function: Callable[..., torch.Tensor] = getattr(torch.nn.functional, operator.name)
    return function


def _widened(value: object) -> object:
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return value
    return value.detach().float().requires_grad_(value.requires_grad)


def _reference(
    operator: Operator, case: Case, arguments: Arguments
) -> tuple[Outputs, torch.Tensor | None]:
    """The outputs in FP32, and for a backward pass the result's gradient that they follow from."""
    function = partial(operator.reference, torch) if operator.reference else _theirs(operator)
    wide = {name: _widened(value) for name, value in arguments.items()}
    # cuDNN would use TF32, and cuBLAS does not.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        result = function(**wide)
        if not case.is_backward:
            return {"the result": result}, None
        # A loss's gradient is 1.
        make = torch.randn_like if result.ndim else torch.ones_like
        grad = make(result, dtype=dtype_of(case))
        return _gradients(result, _leaves(wide), grad.float()), grad


def _rivals(
    operator: Operator, case: Case, arguments: Arguments, grad: torch.Tensor | None, exact: Outputs
) -> tuple[dict[str, Call], dict[str, dict[str, Error]]]:
    """The calls and the errors of PyTorch's settings that take the case and are right."""
    settings: dict[str, Context] = {
        name: partial(setting, torch) for name, setting in operator.settings(case.sizes).items()
    }
    settings[DEFAULT] = nullcontext
    calls: dict[str, Call] = {}
    errors: dict[str, dict[str, Error]] = {}
    for name, setting in settings.items():
        if name == DEFAULT and calls:
            # It is one of the others, or a slow fallback.
            break
        try:
            with warnings.catch_warnings(action="ignore"):
                call = Call(_theirs(operator), arguments, grad, setting)
        except RuntimeError:
            if name == DEFAULT:
                raise
            continue
        its_errors = checking.errors_of(call.outputs, exact)
        if checking.is_plausible(its_errors):
            calls[name] = call
            errors[name] = its_errors
    return calls, errors


def _changed(arguments: Arguments, originals: Outputs) -> str | None:
    """The name of a tensor that is no longer what it was. It would spoil PyTorch's result too."""
    changed = (name for name, was in originals.items() if not torch.equal(arguments[name], was))
    return next(changed, None)


def _fastest(lab: Lab, calls: dict[str, Call]) -> str:
    names = list(calls)
    if len(names) == 1:
        return names[0]
    times = lab.sample_cold(list(calls.values()), SCREENING_ROUNDS)
    medians = [statistics.median(each.seconds) for each in times]
    return names[medians.index(min(medians))]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _contest(operator: Operator, case: Case, lab: Lab) -> Observation:
    dtype = dtype_of(case)
    arguments = arguments_of(operator, case)
    originals = {name: x.detach().clone() for name, x in arguments.items() if torch.is_tensor(x)}
    exact, grad = _reference(operator, case, arguments)
    # Ours is first, or memory that it failed to write could still hold PyTorch's right result.
    try:
        ours = Call(getattr(rooftile.torch, operator.name), arguments, grad)
    except REFUSALS as error:
        return {"status": "unsupported", "reason": f"we refuse it: {_first_line(error)}"}
    if changed := _changed(arguments, originals):
        return {"status": "wrong", "reason": f"it changed its argument {changed}"}
    rivals, rivals_errors = _rivals(operator, case, arguments, grad, exact)
    if not rivals:
        return {"status": "unsupported", "reason": "PyTorch's own result is wrong"}
    yardstick = checking.greatest(rivals_errors.values())
    if fault := checking.fault(ours.outputs, exact, yardstick, dtype):
        return {"status": "wrong", "reason": fault}

    rival = _fastest(lab, rivals)
    our_times, their_times = lab.sample_cold([ours, rivals[rival]])
    if fault := checking.fault(ours.outputs, exact, yardstick, dtype):
        return {"status": "wrong", "reason": f"in a timed call, {fault}"}
    speedup = paired_ratio(their_times.seconds, our_times.seconds)
    return {
        "seconds": statistics.median(our_times.seconds),
        "baseline": rival,
        "baseline_seconds": statistics.median(their_times.seconds),
        "speedup": speedup.median,
        "speedup_low": speedup.low,
        "speedup_high": speedup.high,
        "waits": our_times.waits,
        "baseline_waits": their_times.waits,
        "error": max(each.relative for each in checking.errors_of(ours.outputs, exact).values()),
        "baseline_error": max(each.relative for each in rivals_errors[rival].values()),
        "library": f"torch {torch.__version__}",
    }


def contest(operator: Operator, case: Case, lab: Lab) -> Observation:
    """The case's row. An error that leaves the GPU usable does not end the worker."""
    try:
        return _contest(operator, case, lab)
    except torch.OutOfMemoryError:
        return {"status": "unsupported", "reason": "it does not fit in memory with its reference"}
    except Exception as error:
        # After a fault on the GPU the harness's next wait raises too, and it replaces the worker.
        return {"status": "crashed", "reason": f"{type(error).__name__}: {_first_line(error)}"}
