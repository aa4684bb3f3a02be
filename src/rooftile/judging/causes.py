"""Tests that tell a lower type's rounding from a fault of about the same size."""

from rooftile.judging.reference import Inputs, Outputs, Reference
from rooftile.judging.tensors import all_finite, distance
from rooftile.precision import BF16_OPERANDS

# A parameter was left out if the reference without it is this many times nearer to the solution.
_NEARER = 8
# A solution may be in a type if it has at least this share of the error that the type must cause.
_LEAST_SHARE = 0.5
# Two answers in float64 may differ by this much, as when a task has no GEMM.
_NO_ERROR = 1e-12


def dropped_parameter(reference: Reference, inputs: Inputs, got: Outputs) -> str | None:
    """The name of a bias or a scale that the solution leaves out. Its effect can be as small as BF16's."""
    got = [output.to(reference.device) for output in got]
    gap = distance(got, reference.native(inputs))
    for name, parameter in reference.model.named_parameters():
        if parameter.squeeze().dim() > 1:
            continue
        kept = parameter.detach().clone()
        for neutral in (0,) if "bias" in name else (1, 0):
            parameter.data.fill_(neutral)
            try:
                without = reference.native(inputs)
            except (RuntimeError, ValueError, AssertionError):
                continue
            finally:
                parameter.data.copy_(kept)
            if all_finite(without) and _NEARER * distance(got, without) < gap:
                return str(name)
    return None


def has_bf16_gemms(reference: Reference, inputs: Inputs, error: float) -> bool:
    """Whether `error`, a solution's on these inputs, is as large as BF16 operands would make it.

    A solution with only its GEMMs in BF16 can be within what the emulations of TF32 and FP16 allow.
    """
    if not reference.has_float64:
        return False
    _, piece = reference.pieces(inputs)[0]
    least = distance(reference.exact(piece, BF16_OPERANDS), reference.exact(piece))
    return _NO_ERROR < _LEAST_SHARE * least <= error
