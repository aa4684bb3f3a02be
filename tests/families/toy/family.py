"""A user's family with a problem of its own, small enough for the stand-in device."""

import os
import signal
import tempfile
from pathlib import Path

import standin

from rooftile import spec
from rooftile.formats import random_normal


class Twice(spec.Problem):
    def tensors(self, case):
        return dict.fromkeys(("x", "out"), spec.Tensor("f32", (case["n"],)))

    def datasets(self, case):
        return ("random",)

    def inputs(self, xp, rng, case, dataset):
        return {"x": random_normal(xp, rng, (case["n"],), "f32")}

    def answer(self, xp, inputs, case, dataset):
        return spec.Answer(2 * inputs["x"])

    def ops(self, case):
        return case["n"]

    def probe_cases(self, preset):
        return [{"n": 7}]

    def cold_cases(self, preset):
        return [] if os.environ.get("TOY_IS_UNTIMED") else [{"n": 4096}]


def library(factor):
    def bind(operands):
        def call():
            operands["out"][...] = factor * operands["x"]
            standin.spend(100e-6)

        return call

    return spec.Library(lambda case, hardware: {"only": bind}, lambda: "<b>toy</b> $1$ #lib")


def plan(case, hardware):
    arguments = (spec.Pointer("x"), spec.Pointer("out"), spec.Value("s32", case["n"]))
    return spec.Plan((spec.Launch(FUNCTION, (spec.ceil_div(case["n"], 128),), (128,), arguments),))


def layout(lab):
    if os.environ.get("TOY_KILLS_ITS_JOB"):
        os.kill(os.getppid(), signal.SIGKILL)
    yield {"lane": 0}
    if os.environ.get("TOY_LEAVES_A_FILE"):
        yield {"file": tempfile.mkstemp()[1]}
    if os.environ.get("TOY_LAYOUT_FAILS"):
        raise spec.WrongResult("lane 1 is misplaced")


TWICE = Twice("twice", dtype="f32", unit="scalar")
FUNCTION = spec.Function(
    "twice", spec.Cuda(Path(__file__).with_name("twice.cu")), {"sm_80": "FADD", "sm_90a": "FADD"}
)
KERNELS = [
    spec.Kernel("auto", TWICE, (FUNCTION,), plan, requires=("toy/layout",)),
    spec.Kernel("library", TWICE, library=library(2), role="baseline"),
    spec.Kernel("wrong", TWICE, library=library(3)),
]
EXPERIMENTS = [spec.Experiment("layout", "lanes", (), layout, labels={"note": "=1+1"})]
