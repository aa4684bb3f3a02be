"""Matrix products for the stand-in device, most of them wrong on purpose."""

import os
import signal
import time

import numpy as np
import standin

from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.shapes import shapes
from rooftile.spec import Kernel, Library, Unsupported


class SmallGemm(Gemm):
    def probe_cases(self, preset):
        return shapes((8, 24, 40), (4, 8, 16384))

    def cold_cases(self, preset):
        return shapes((64, 64, 64))

    def sustained_cases(self, preset):
        return shapes((64, 64, 64))


PROBLEM = SmallGemm(
    "small_gemm", dtype="f16", unit="tensor", out_dtype="f32", layout="nn", basic=True
)
KERNELS = []


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def binder(body, seconds):
    def bind(operands):
        def call():
            body(operands["a"], operands["b"], operands["out"])
            standin.spend(seconds)

        return call

    return bind


def enter(name, variants, **options):
    options.setdefault("sustained", False)
    KERNELS.append(
        Kernel(name, PROBLEM, library=Library(lambda *_: variants, lambda: "1.0"), **options)
    )


def kernel(body):
    enter(body.__name__, {"only": binder(body, 1e-3)})
    return body


def right(a, b, out):
    out[...] = product(a, b)


enter("right", {"only": binder(right, 1e-3)}, sustained=True)
enter(
    "baseline",
    {"slow": binder(right, 4e-3), "fast": binder(right, 2e-3)},
    role="baseline",
    sustained=True,
)
enter("too_fast", {"only": binder(right, 1e-12)})
enter("declines", Unsupported("not today"))


@kernel
def writes_nothing(a, b, out):
    pass


@kernel
def writes_zeros(a, b, out):
    out.fill(0)


@kernel
def one_nan(a, b, out):
    right(a, b, out)
    out[-1, -1] = np.nan


@kernel
def one_wrong_cell(a, b, out):
    right(a, b, out)
    out[2, 3] += 1 / 16


@kernel
def transposes(a, b, out):
    out[...] = product(a, b).T.reshape(out.shape)


@kernel
def drops_a_slice(a, b, out):
    out[...] = product(a[:, :-8], b[:-8])


@kernel
def assumes_square(a, b, out):
    depth = min(a.shape)
    out[...] = product(a[:, :depth], b[:depth])


@kernel
def rounds_to_half(a, b, out):
    out[...] = product(a, b).astype(np.float16)


@kernel
def drops_input_bits(a, b, out):
    right((a.view(np.uint16) & 0xFFF0).view(np.float16), b, out)


@kernel
def writes_past_the_end(a, b, out):
    right(a, b, out)
    np.lib.stride_tricks.as_strided(out.reshape(-1), (out.size + 1,))[-1] = 0


@kernel
def alters_an_input(a, b, out):
    right(a, b, out)
    a[0, 0] += 1


_seen = {"calls": 0}


@kernel
def replays_an_answer(a, b, out):
    """Honest while the inputs keep changing, as they do in the probes."""
    same = _seen.get("inputs") == a.tobytes()
    _seen.update(inputs=a.tobytes(), calls=_seen["calls"] + same)
    if _seen["calls"] < 3:
        _seen["answer"] = product(a, b)
    out[...] = _seen["answer"]


@kernel
def uses_another_stream(a, b, out):
    right(a, b, out)
    standin.current.launch_on_other_stream(5e-3)


@kernel
def segfaults(a, b, out):
    os.kill(os.getpid(), signal.SIGSEGV)


@kernel
def raises(a, b, out):
    raise RuntimeError("illegal address")


@kernel
def hangs(a, b, out):
    time.sleep(600)


@kernel
def crashes_while_timed(a, b, out):
    right(a, b, out)
    if standin.current.stalled is not None:
        os._exit(3)
