"""The gated delta rule on small cases. CI emulates them, and tests/gpu runs them."""

from dataclasses import dataclass

import numpy as np

import rooftile
from rooftile.formats import decode, encode

rooftile.problem("gated_delta_bf16")  # makes its family importable

from rooftile_kernels.delta import decoding, launches  # noqa: E402
from rooftile_kernels.delta.problems import PROBLEMS, Backward, Decode, Forward, sized  # noqa: E402
from rooftile_kernels.delta.recurrence import Tokens  # noqa: E402


@dataclass(frozen=True)
class OneDataset(Forward):
    DATASET = "random"

    def datasets(self, case):
        return [self.DATASET]


@dataclass(frozen=True)
class ShortRows(OneDataset):
    """A value over the norm of its key is past FP16, though every result is within it."""

    def inputs(self, xp, rng, case, dataset):
        inputs = dict(super().inputs(xp, rng, case, dataset))
        factors = {"q": 2**-13, "k": 2**-13, "v": 256, "grad": 2**-6}
        for name in factors.keys() & inputs.keys():
            values = decode(xp, inputs[name], "f16")
            # The other queries and keys keep their lengths.
            values[:, :: 3 if name in ("q", "k") else 1] *= factors[name]
            inputs[name] = encode(xp, values, "f16")
        return inputs


@dataclass(frozen=True)
class ShortRowsBackward(ShortRows, Backward):
    pass


@dataclass(frozen=True)
class LateNan(OneDataset):
    """Each head but the last has one NaN, in another input. The token is in the last chunk, or the first."""

    def inputs(self, xp, rng, case, dataset):
        inputs = dict(super().inputs(xp, rng, case, dataset))
        tensors = self.tensors(case)
        for head, name in enumerate(("q", "k", "v", "g", "beta")):
            (nan,) = encode(xp, xp.asarray([np.nan]), tensors[name].dtype)
            for batch, token in enumerate((-3, 5)):
                element = (batch, token, head, 17)
                inputs[name][element[: inputs[name].ndim]] = nan
        return inputs

    def _noise(self, xp, arrays, exact):
        """The chunks that measure it would spread the NaN."""
        finite = arrays | {name: xp.nan_to_num(arrays[name]) for name in Tokens._fields}
        return super()._noise(xp, finite, self.exact(xp, finite))


@dataclass(frozen=True)
class PastFp16(OneDataset):
    """In some columns the state or a token's update is past FP16, though the outputs are within it."""

    DATASET = "no_decay"

    def inputs(self, xp, rng, case, dataset):
        inputs = dict(super().inputs(xp, rng, case, dataset))
        values = decode(xp, inputs["v"], "f16")
        values[..., 3] = xp.sign(values[..., 3]) * 60_000
        inputs["initial_state"][..., -5] *= 400_000
        return inputs | {"v": encode(xp, values, "f16"), "scale": 1 / 16}

    def _noise(self, xp, arrays, exact):
        """The chunks that measure it would overflow, and most results are linear in these two."""
        smaller = arrays | {name: arrays[name] / 256 for name in ("v", "initial_state")}
        noise = super()._noise(xp, smaller, self.exact(xp, smaller))
        unscaled = ("dv", "d_initial_state")
        return {name: noise[name] * (1 if name in unscaled else 256) for name in exact}


@dataclass(frozen=True)
class PastFp16Backward(PastFp16, Backward):
    def inputs(self, xp, rng, case, dataset):
        """The outputs' gradients are small, so that those of the inputs are within FP16."""
        inputs = super().inputs(xp, rng, case, dataset)
        inputs["grad"] = encode(xp, decode(xp, inputs["grad"], "f16") / 64, "f16")
        inputs["d_final_state"] /= 256
        return inputs


STATEFUL = {"packed": True, "has_initial_state": True, "has_final_state": True}
OWN_PROBLEMS = {
    "late_nan": LateNan("late_nan", "bf16", "tensor", has_final_state=True),
    "past_fp16": PastFp16("past_fp16", "f16", "tensor", **STATEFUL),
    "past_fp16_backward": PastFp16Backward("past_fp16_backward", "f16", "tensor", **STATEFUL),
    "short_rows": ShortRows("short_rows", "f16", "tensor", has_final_state=True),
    "short_rows_backward": ShortRowsBackward("short_rows_backward", "f16", "tensor"),
}

# Each has a problem, its sizes, and the plan's parameters.
CASES = {
    "more chunks than stages": ("bf16", (1, 257, 1, 1, 128), {"pieces": 1, "consumers": 2}),
    "pieces": ("bf16_packed", (2, 260, 1, 1, 128), {"pieces": 4, "consumers": 1}),
    "one token": ("bf16", (2, 1, 1, 1, 128), {}),
    "edges": ("f16_packed_unnormalised", (5, 193, 1, 2, 64), {"pieces": 1}),
    "gradients": ("backward_bf16", (2, 66, 1, 2, 128), {"pieces": 1, "consumers": 2}),
    "gradients in pieces": ("backward_f16_packed_unnormalised", (2, 195, 1, 1, 64), {"pieces": 3}),
    "several records for a warpgroup": ("bf16", (1, 130, 2, 4, 64), {"pieces": 1, "overlap": 1}),
    "short rows": ("short_rows", (1, 70, 1, 1, 128), {"pieces": 1, "consumers": 2}),
    "gradients of short rows": ("short_rows_backward", (1, 70, 1, 1, 64), {"pieces": 2}),
    "a late NaN": ("late_nan", (2, 70, 6, 6, 64), {"pieces": 1}),
    "past FP16": ("past_fp16", (2, 200, 1, 2, 128), {"pieces": 3, "consumers": 2}),
    "gradients past FP16": ("past_fp16_backward", (2, 80, 1, 2, 128), {"pieces": 1}),
    "packed pieces": ("f16_packed_unnormalised", (3, 140, 1, 1, 64), {"pieces": 2}),
    "decoding": ("decode_bf16", (2, 3, 2, 4, 128), {}),
    "decoding one token": ("decode_f16", (3, 1, 1, 1, 64), {}),
}
# Slices of wider arrays, as a model and its cache leave them.
VIEWS = {
    "edges": {"k_stride1": 256, "k_offset": 64, "g_stride1": 5, "out_stride1": 136},
    "gradients in pieces": {"grad_stride1": 72, "dv_stride1": 80, "initial_state_stride0": 8192},
    "past FP16": {"q_stride1": 256, "v_stride1": 264, "beta_stride1": 3, "out_stride1": 272},
    "gradients past FP16": {"grad_stride1": 264, "dq_stride1": 136, "dg_stride1": 3},
    "decoding one token": {"v_stride0": 192, "state_stride0": 8192},
}


def planned(name, hardware):
    suffix, sizes, parameters = CASES[name]
    problem = OWN_PROBLEMS.get(suffix) or PROBLEMS[f"gated_delta_{suffix}"]
    case = {**sized(*sizes), **VIEWS.get(name, {})}
    plan = decoding.plan if isinstance(problem, Decode) else launches.plan
    return problem, case, plan(problem, case, hardware, **parameters)
