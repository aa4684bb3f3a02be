"""Attention's backward pass: dq, dk and dv from q, k, v, the output `o`, its gradient `grad`, and lse."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from rooftile import datasets
from rooftile.formats import ArrayModule, decode, encode
from rooftile.spec import OUTPUT, Answer, Case, Tensor
from rooftile.spec.views import viewed

from .. import hidden_nan
from ..answer import without_nan
from ..forward.problems import Forward, Packed, v_head_size
from ..operands import RANGE_EXPONENTS
from .gradients import Gradients

ROW_INPUTS = ("lse", "lse_error")


class Backward(Forward):
    """The weights are exp(logit - lse - lse_error), with those two as they are given.

    With sinks it also gives `dsinks`. The mask and the slopes have no gradient.
    """

    arrays: ClassVar[tuple[str, ...]] = ("q", "k", "v", "o", "grad", "dq", "dk", "dv")

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        plain = dict(super().tensors(case))
        out = plain.pop(OUTPUT)
        rows = {
            name: replace(plain.pop(name), access="read") for name in ROW_INPUTS if name in plain
        }
        gradients = {
            f"d{name}": Tensor(plain[name].dtype, plain[name].shape, access="write")
            for name in ("q", "k", "v", "sinks")
            if name in plain
        }
        return viewed({**plain, "o": out, "grad": out, **rows, **gradients}, case)

    def ops(self, case: Case) -> int:
        """S, dQ and dK are GEMMs with q's head, and dP and dV with v's."""
        return round(2 * self.scores(case) * (3 * case["head_size"] + 2 * v_head_size(case)))

    def datasets(self, case: Case) -> Sequence[str]:
        # FP32 cannot hold a huge score's lse well enough, nor a huge value's dP. The forward pass's `special`
        # has so many NaNs that every dK would be one.
        left_out = ("huge", "huge_values", "special")
        names = [name for name in super().datasets(case) if name not in left_out]
        return ["nan_queries", *names] if "nan_keys" in names else names

    def inputs(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> dict[str, Any]:
        made = super().inputs(xp, rng, case, dataset)
        tensors = self.tensors(case)
        shape = tensors["o"].shape
        grad = datasets.numbers(xp, rng, shape, self.dtype, "random")
        if dataset == "range":
            # So that every element of the head counts in the GEMM with v.
            v = decode(xp, made["v"], self.dtype).reshape(-1, shape[-1])
            grad /= xp.abs(without_nan(xp, v)).max(axis=0) + 2.0**-60
            limit = 2.0 ** RANGE_EXPONENTS[self.dtype]
            grad = xp.clip(grad, -limit, limit)
        made["grad"] = encode(xp, grad, self.dtype)
        if dataset == "nan_queries":
            self.spoil_queries(made)
        forward = super().answer(xp, made, case, dataset)
        made["o"] = encode(xp, forward[OUTPUT].expected.reshape(shape), self.dtype)
        for name in forward.keys() & ROW_INPUTS:
            made[name] = encode(xp, forward[name].expected.reshape(tensors[name].shape), "f32")
        if self.padded and dataset in hidden_nan.NAN_PADDING:
            self._spoil_padded_rows(made)
        return made

    def _spoil_padded_rows(self, inputs: Mapping[str, Any]) -> None:
        for batch, queries, _ in self.spans(inputs):
            for name in ("o", "grad"):
                hidden_nan.spoil_outside(inputs[name][batch], queries, self.dtype)
            for name in inputs.keys() & ROW_INPUTS:
                hidden_nan.spoil_outside(inputs[name][batch].T, queries, "f32")

    def spoil_queries(self, inputs: Mapping[str, Any]) -> None:
        q = inputs["q"]
        grad = inputs["grad"]
        if self.corner != "none":
            for batch, queries, _ in self.spans(inputs):
                hidden_nan.spoil_queries(q[batch, queries], grad[batch, queries], self.dtype)
        if self.mask_type:
            hidden_nan.spoil_masked_queries(q, grad, inputs["mask"], self.mask_type, self.dtype)

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Any], case: Case, dataset: str
    ) -> Mapping[str, Answer]:
        gradients = Gradients(xp, inputs, self.dtype)
        for sequence in self.sequences(inputs):
            gradients.add(sequence)
        return gradients.answers()


class PackedBackward(Backward, Packed):
    def spoil_queries(self, inputs: Mapping[str, Any]) -> None:
        """Every other sequence is NaN throughout."""
        for number, (_, queries, _) in enumerate(self.spans(inputs)):
            q = inputs["q"][queries]
            grad = inputs["grad"][queries]
            if number % 2:
                hidden_nan.spoil_whole(q, self.dtype)
                hidden_nan.spoil_whole(grad, self.dtype)
            elif self.corner != "none":
                hidden_nan.spoil_queries(q, grad, self.dtype)
