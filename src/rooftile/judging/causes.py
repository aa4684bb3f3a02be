"""Tests that tell a lower type's rounding from a fault of about the same size."""

from rooftile.judging import plain, trials
from rooftile.judging.assessing import LOWER_PRECISIONS
from rooftile.judging.reference import Inputs, Outputs, Reference, converted
from rooftile.judging.tensors import all_finite, distance
from rooftile.precision import in_float64, rounded_to

# A parameter was left out if the reference without it is this many times nearer to the solution.
_NEARER = 8
# A solution may be in a type if it has at least this share of the error that the type must cause.
_LEAST_SHARE = 0.5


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
                return name
    return None


def hidden_precision(reference: Reference, shown: str, error: float) -> str | None:
    """A type below `shown` that fits `error`, the solution's on the task's inputs, just as well.

    An emulation rounds every intermediate. So a kernel that has only its GEMM in BF16 can seem to be in FP16.
    """
    types = LOWER_PRECISIONS[reference.dtype]
    if not reference.has_float64 or shown not in types:
        return None
    _, inputs = reference.pieces(reference.draw(reference.seed_of(trials.PARAMETERS)))[0]
    exact = reference.exact(inputs)
    for lower in reversed(types[types.index(shown) + 1 :]):
        least = distance(_with_rounded_operands(reference, inputs, lower), exact)
        if 0 < _LEAST_SHARE * least <= error:
            return lower
    return None


def _with_rounded_operands(reference: Reference, inputs: Inputs, precision: str) -> Outputs:
    def rounded(value: object) -> object:
        return rounded_to(plain.widened([value])[0], precision)

    model = converted(reference.model, rounded)
    given = [rounded(value) for value in inputs]
    with in_float64():
        return reference.outputs(model(*given), given)
