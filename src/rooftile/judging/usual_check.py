"""What the formats' own harnesses would say of a solution: a few trials of `allclose`."""

import torch

from rooftile.judging import plain
from rooftile.judging.assessing import mismatch
from rooftile.judging.contestant import Contestant
from rooftile.judging.records import UsualCheck
from rooftile.judging.reference import Reference, seed_for
from rooftile.judging.tensors import all_close, forms_of, tensors_in
from rooftile.runs.store import Row

USUAL_TRIALS = 5
# KernelBench's tolerances today, by the task's type. Until 2025 it had LOOSE for every type.
_KERNELBENCH_TOLERANCES = {"f64": 1e-4, "f32": 1e-4, "f16": 1e-2, "bf16": 1e-2}
LOOSE = UsualCheck(1e-2, 1e-2)
FAILED: Row = {"usual_check": "fail", "loose_check": "fail"}


def usual_check(
    solution: Contestant, model: torch.nn.Module, reference: Reference, own: UsualCheck | None
) -> tuple[Row, int]:
    """Gives the row's columns, and the count of the calls that it made.

    The reference goes first, under the solution's flags. `own` is the task's check, if it has one.
    """
    tolerance = _KERNELBENCH_TOLERANCES[reference.dtype]
    checks = {"usual_check": own or UsualCheck(tolerance, tolerance), "loose_check": LOOSE}
    calls = 0
    while checks and calls < USUAL_TRIALS:
        checks = _passing(solution, model, reference, checks, f"usual {calls}")
        calls += 1
    return FAILED | dict.fromkeys(checks, "pass"), calls


def _passing(
    solution: Contestant,
    model: torch.nn.Module,
    reference: Reference,
    checks: dict[str, UsualCheck],
    trial: str,
) -> dict[str, UsualCheck]:
    inputs = reference.draw(seed_for(reference.seed, trial))
    with solution.running("when called"):
        wanted = plain.flattened(reference.model(*plain.copies(inputs)))
    got = plain.flattened(solution.call(model, reference.task, inputs))
    try:
        if mismatch(got, forms_of(tensors_in(wanted))):
            return {}
        pairs = list(zip(got, wanted, strict=False))
        return {
            name: check
            for name, check in checks.items()
            if all(all_close(*pair, check) for pair in pairs)
        }
    except (RuntimeError, TypeError):
        return {}
