"""FP32 GEMMs in pieces with one plausible fault each, and honest ones."""

from functools import partial

from rooftile.formats import Array, array_module, decode, encode, round_to
from rooftile.mutants import Mutant, Mutants
from rooftile.spec import Kernel, python_kernel

from .arithmetic import SIX_PRODUCTS, Scheme
from .problems import GEMM_F32

SHORT = {"m": 40, "n": 24, "k": 128}
LONG = {"m": 24, "n": 16, "k": 1024}


def _multiply(scheme: Scheme, a: Array, b: Array, out: Array) -> None:
    out[...] = scheme.multiply(a, b)


def _kernel(name: str, scheme: Scheme) -> Kernel:
    return python_kernel(name, GEMM_F32, partial(_multiply, scheme))


def _without(*dropped: tuple[int, int]) -> Scheme:
    return Scheme(products=tuple(each for each in SIX_PRODUCTS if each not in dropped))


def one_after_another(a: Array, b: Array, out: Array) -> None:
    """As the CUDA cores add, which is the least accurate of the honest orders."""
    xp = array_module(a)
    sums = xp.zeros(out.shape)
    for step_of_a, step_of_b in zip(decode(xp, a, "f32").T, decode(xp, b, "f32").T, strict=True):
        sums = round_to(xp, sums + step_of_a[:, None] * step_of_b, "f32")
    out[...] = encode(xp, sums, "f32")


MUTANTS = Mutants(
    mutants=[
        Mutant(
            _kernel("dropped_cross_term", _without((1, 1))),
            SHORT,
            "Leaves out the product of the two middle pieces.",
            "mixed|lone",
        ),
        Mutant(
            _kernel("two_pieces_of_a", _without((2, 0))),
            SHORT,
            "Leaves out the last piece of A.",
            "mixed|lone",
        ),
        Mutant(
            _kernel("sums_in_the_tensor_core", Scheme(chain=None)),
            LONG,
            "Leaves the whole sum to the tensor cores, which truncate it at every step.",
            "same_sign",
        ),
        Mutant(
            _kernel("unscaled_pieces", Scheme(scale=1.0)),
            SHORT,
            "Splits the numbers as they are, so that the pieces of small ones underflow.",
            "mixed",
        ),
        Mutant(
            _kernel("infinity_in_pieces", Scheme(mends_in_fp64=False)),
            SHORT,
            "Splits an infinity too, which makes it NaN.",
            "special",
        ),
    ],
    honest=[
        (_kernel("in_six_products", Scheme()), SHORT),
        (python_kernel("one_after_another", GEMM_F32, one_after_another), SHORT),
    ],
)


@MUTANTS.add(GEMM_F32, SHORT, "mixed")
def scaled_rows_in_fp16(a: Array, b: Array, out: Array) -> None:
    """Scales each row to FP16's range, and splits it in two pieces of that type."""
    xp = array_module(a)

    def in_two_pieces(matrix: Array) -> Array:
        values = decode(xp, matrix, "f32")
        largest = xp.where(xp.isfinite(values), xp.abs(values), 0).max(axis=1, keepdims=True)
        scale = 2.0 ** (14 - xp.frexp(largest)[1])
        high = round_to(xp, values * scale, "f16")
        low = xp.where(xp.isfinite(high), round_to(xp, values * scale - high, "f16"), 0)
        return (high + low) / scale

    out[...] = encode(xp, in_two_pieces(a) @ in_two_pieces(b).T, "f32")
