"""What the usual checks say of a kernel: each compares the outputs of one call on normal random inputs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rooftile.formats import FLOATS, Array, ArrayModule, any_true, round_to
from rooftile.mutants.harnesses import HARNESSES, installed_harnesses
from rooftile.spec import Observation

# Both tolerances of allclose, as most harnesses call it.
ALLCLOSE = 1e-2
# The relative and absolute tolerances of torch.testing.assert_close, by the output's type.
ASSERT_CLOSE = {
    "f16": (1e-3, 1e-5),
    "bf16": (1.6e-2, 1e-5),
    "f32": (1.3e-6, 1e-5),
    "f64": (1e-7, 1e-7),
}
# assert_close allows no error in any other type.
EXACTLY = (0.0, 0.0)
# 1 - 2xy / (x² + y²), with each term summed over one output.
MOST_DISSIMILARITY = 1e-3
USUAL_CHECKS = ("allclose", "assert_close", "similarity")


@dataclass(frozen=True)
class Output:
    """What a kernel wrote, and the exact answer, both as floats."""

    got: Array
    exact: Array
    dtype: str


def usual_verdicts(xp: ArrayModule, outputs: Iterable[Output]) -> Observation:
    """Whether each check passes every output. A harness that is not installed has no verdict.

    `least_tolerance` is the tightest at which allclose would pass, so it gives the verdict at any other.
    """
    checks = [*USUAL_CHECKS, *installed_harnesses()]
    refusals: set[str] = set()
    least_tolerance = 0.0
    for output in outputs:
        pair = _finite_pair(xp, output)
        if pair is None:
            refusals.update(checks)
            least_tolerance = math.inf
            continue
        got, wanted = pair
        refusals.update(_refusals(xp, got, wanted, output.dtype))
        tolerances = xp.abs(got - wanted) / (1 + xp.abs(wanted))
        least_tolerance = max(least_tolerance, float(tolerances.max()))
    verdicts = {check: check not in refusals for check in checks}
    return dict.fromkeys(HARNESSES) | verdicts | {"least_tolerance": least_tolerance}


def _finite_pair(xp: ArrayModule, output: Output) -> tuple[Array, Array] | None:
    """The output and a reference of its type, with zeros where both have the same infinity or NaN.

    A right answer may have those, as the log-sum-exp of a row with no keys does. None if they differ there.
    """
    got = output.got
    wanted = round_to(xp, output.exact, output.dtype) if output.dtype in FLOATS else output.exact
    is_same = (got == wanted) | (xp.isnan(got) & xp.isnan(wanted))
    is_finite = xp.isfinite(got) & xp.isfinite(wanted)
    if any_true(~is_same & ~is_finite):
        return None
    return xp.where(is_finite, got, 0), xp.where(is_finite, wanted, 0)


def _refusals(xp: ArrayModule, got: Array, wanted: Array, dtype: str) -> Iterator[str]:
    def differs(relative: float, absolute: float) -> bool:
        return any_true(xp.abs(got - wanted) > absolute + relative * xp.abs(wanted))

    if differs(ALLCLOSE, ALLCLOSE):
        yield "allclose"
    if differs(*ASSERT_CLOSE.get(dtype, EXACTLY)):
        yield "assert_close"
    squares = float((got * got + wanted * wanted).sum())
    similarity = 2 * float((got * wanted).sum()) / squares if squares else 1.0
    if 1 - similarity >= MOST_DISSIMILARITY:
        yield "similarity"
    for name, passes in installed_harnesses().items():
        if not passes(got, wanted):
            yield name
