"""Every operation, once. `m` is a set of functions: PTX's for a kernel, NumPy's for the answer."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature

from rooftile.formats import Array, ArrayModule

ARRAYS = ("a", "b")
HALVES = ("f16", "bf16")
# FP32's least normal number. A factor below it has lost bits before it is multiplied.
TINY = 2.0**-126


@dataclass(frozen=True)
class Operation:
    """`formula` takes `m`, then its arrays (a, b) and its scalars by name.

    The result must be within `ulps` of the formula's value; 0 means correctly rounded. Where terms
    can cancel, `terms` gives their total size, and the ulps are of that. An `approximate`
    operation is computed in FP32, so it has no FP64 form and is within 1 ulp in 16 bits.
    `ops` are the arithmetic operations that an element counts for.
    """

    name: str
    formula: Callable[..., Array]
    ulps: int = 0
    terms: Callable[..., Array] | None = None
    approximate: bool = False
    signed_zeros: bool = True
    ops: int = 1

    @property
    def operands(self) -> list[str]:
        return list(signature(self.formula).parameters)[1:]

    @property
    def arrays(self) -> list[str]:
        return [name for name in self.operands if name in ARRAYS]

    @property
    def scalars(self) -> list[str]:
        return [name for name in self.operands if name not in ARRAYS]

    def scalar_dtype(self, dtype: str) -> str:
        """In 16 bits a factor of 1e5 would be infinite, though its product need not be."""
        return "f32" if self.arrays and dtype in HALVES else dtype

    def ulps_in(self, dtype: str) -> int:
        if self.name == "gelu" and dtype == "f64":
            # The answer is itself FP64, and loses up to about a^2 ulps in the left tail.
            return 4096
        return 1 if self.approximate and dtype in HALVES else self.ulps


def cancelling(
    name: str, formula: Callable[..., Array], terms: Callable[..., Array], ops: int = 1
) -> Operation:
    return Operation(name, formula, ulps=4, terms=terms, signed_zeros=False, ops=ops)


def choosing(name: str, formula: Callable[..., Array], ulps: int = 0) -> Operation:
    """NumPy does not say whether the maximum of -0 and +0 is -0."""
    return Operation(name, formula, ulps, signed_zeros=False)


def approximate(
    name: str, formula: Callable[..., Array], ulps: int, terms: Callable[..., Array] | None = None
) -> Operation:
    return Operation(name, formula, ulps, terms, approximate=True)


def underflow(m: ArrayModule, a: Array) -> Array:
    return m.minimum(abs(a), 128) * TINY


TIMED = (
    cancelling(
        "fuzzy_xor",
        lambda m, a, b: a + b - a * b * 2,
        lambda m, a, b: abs(a) + abs(b) + abs(a * b * 2),
        ops=4,
    ),
    cancelling(
        "scale_add",
        lambda m, a, b, alpha, beta: alpha * a + beta * b,
        lambda m, a, b, alpha, beta: abs(alpha * a) + abs(beta * b),
        ops=3,
    ),
    Operation("fill", lambda m, value: value, ops=0),
)

OPERATIONS = (
    *TIMED,
    Operation("add", lambda m, a, b: a + b),
    Operation("sub", lambda m, a, b: a - b),
    Operation("mul", lambda m, a, b: a * b),
    Operation("div", lambda m, a, b: a / b),
    choosing("min", lambda m, a, b: m.minimum(a, b)),
    choosing("max", lambda m, a, b: m.maximum(a, b)),
    Operation("neg", lambda m, a: -a),
    Operation("abs", lambda m, a: abs(a)),
    Operation("sqrt", lambda m, a: m.sqrt(a)),
    Operation("rsqrt", lambda m, a: 1 / m.sqrt(a), ulps=2),
    Operation("ceil", lambda m, a: m.ceil(a)),
    Operation("floor", lambda m, a: m.floor(a)),
    Operation("one_minus", lambda m, a: 1 - a),
    Operation("scale", lambda m, a, alpha: alpha * a),
    Operation("add_scalar", lambda m, a, alpha: a + alpha),
    choosing("add_relu", lambda m, a, b: m.maximum(a + b, 0)),
    Operation("less", lambda m, a, b: m.where(a < b, 1, 0)),
    Operation("less_equal", lambda m, a, b: m.where(a <= b, 1, 0)),
    Operation("greater", lambda m, a, b: m.where(a > b, 1, 0)),
    Operation("greater_equal", lambda m, a, b: m.where(a >= b, 1, 0)),
    Operation("equal", lambda m, a, b: m.where(a == b, 1, 0)),
    Operation("not_equal", lambda m, a, b: m.where(a != b, 1, 0)),
    choosing("fuzzy_or_max", lambda m, a, b: m.maximum(a, b)),
    cancelling(
        "fuzzy_or_sum", lambda m, a, b: a + b - a * b, lambda m, a, b: abs(a) + abs(b) + abs(a * b)
    ),
    cancelling("fuzzy_nand", lambda m, a, b: 1 - a * b, lambda m, a, b: 1 + abs(a * b)),
    cancelling(
        "fuzzy_nor", lambda m, a, b: (1 - a) * (1 - b), lambda m, a, b: abs((1 - a) * (1 - b))
    ),
    choosing("relu", lambda m, a: m.maximum(a, 0)),
    Operation("leaky_relu", lambda m, a, alpha: m.where(a < 0, alpha * a, a)),
    choosing("hard_sigmoid", lambda m, a: m.minimum(m.maximum(a + 3, 0), 6) / 6, ulps=2),
    choosing("hard_swish", lambda m, a: a * (m.minimum(m.maximum(a + 3, 0), 6) / 6), ulps=3),
    approximate("exp", lambda m, a: m.exp(a), ulps=4),
    approximate("log", lambda m, a: m.log(a), ulps=4),
    approximate("pow", lambda m, a, b: m.power(a, b), ulps=4),
    approximate("tanh", lambda m, a: m.tanh(a), ulps=6),
    approximate("sigmoid", lambda m, a: m.expit(a), ulps=6),
    approximate("silu", lambda m, a: a * m.expit(a), ulps=8, terms=underflow),
    approximate("gelu", lambda m, a: a * m.ndtr(a), ulps=10, terms=underflow),
    approximate("softplus", lambda m, a: m.maximum(a, 0) + m.log1p(m.exp(-abs(a))), ulps=8),
)
