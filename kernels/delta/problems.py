"""The gated delta rule as problems: the forward pass, its gradients, and decoding in place."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

import numpy as np

from rooftile.formats import Array, ArrayModule, Rng, decode, encode, to_host
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor, ceil_div, inputs_of, outputs_of
from rooftile.spec.problem import Shape
from rooftile.spec.views import is_far, view_sizes, viewed

from . import bounds, recurrence
from . import inputs as drawn
from .chunked import EXACT, Chunked, Rounding
from .recurrence import Tokens, inverse_norm, norm_gradient

# These have a matrix for each sequence and head. All other arrays have a row for each token and head.
STATES = ("initial_state", "final_state", "state", "d_final_state", "d_initial_state")
# Longer sequences are answered in float64 chunks, which agree with the recurrence to 12 digits.
LONGEST_RECURRENCE = 512
# Qwen3-Next's key heads, value heads and head size.
MODEL = (16, 32, 128)
# Batch and length.
TIMED = ((1, 2048), (1, 8192), (1, 32768), (4, 8192), (32, 512))
# Whole cases, drawn at random once the kernels were written. Nothing may be tuned on them.
HELD_OUT = (
    (5, 2354, 16, 32, 128),
    (2, 659, 16, 32, 128),
    (1, 6629, 16, 32, 64),
    (9, 629, 16, 32, 64),
    (1, 368, 8, 16, 128),
    (1, 3043, 16, 16, 128),
    (5, 5394, 4, 8, 128),
    (5, 929, 4, 8, 128),
    (3, 801, 16, 48, 128),
    (5, 2992, 16, 32, 128),
)
_FAR_AT_ONCE = 3
Arrays = dict[str, Array]


def sized(sequences: int, length: int, key_heads: int, value_heads: int, head_size: int) -> Case:
    """If the sequences are packed, `length` is that of them all."""
    return {
        "sequences": sequences,
        "length": length,
        "key_heads": key_heads,
        "value_heads": value_heads,
        "head_size": head_size,
    }


@dataclass(frozen=True)
class Forward(Problem):
    """For each token: S *= exp(g); S += beta k (v - S^T k)^T; out = scale S^T q.

    q and k are (batch, seqlen, key_heads, head_dim), and v is the same with value heads, of which neighbours
    share a key head. g and beta are (batch, seqlen, value_heads), and a state is (sequences, value_heads, key,
    value). Those are FP32. If `normalised`, q and k are first divided by their L2 norms. If `packed`, the batch
    is 1, and `starts` has each sequence's first token and then the number of tokens.
    """

    normalised: bool = True
    packed: bool = False
    has_initial_state: bool = False
    has_final_state: bool = False

    open_fields: ClassVar[tuple[str, ...]] = (
        "normalised",
        "packed",
        "has_initial_state",
        "has_final_state",
    )
    # Whether a kernel may round its GEMMs' operands to 16 bits.
    rounds_operands: ClassVar[bool] = True

    @property
    def scalars(self) -> Sequence[str]:
        return ("scale",)

    @property
    def structured_inputs(self) -> Sequence[str]:
        """A positive gate, a large beta or a long key would make the state diverge."""
        return ("g", "beta") if self.normalised else ("g", "beta", "k")

    def _state(self, case: Case) -> Tensor:
        size = case["head_size"]
        return Tensor("f32", (case["sequences"], case["value_heads"], size, size))

    def _inputs(self, case: Case) -> dict[str, Tensor]:
        tokens = (1 if self.packed else case["sequences"], case["length"])
        keys = Tensor(self.dtype, (*tokens, case["key_heads"], case["head_size"]))
        values = Tensor(self.dtype, (*tokens, case["value_heads"], case["head_size"]))
        gates = Tensor("f32", values.shape[:3])
        arrays = {"q": keys, "k": keys, "v": values, "g": gates, "beta": gates}
        if self.has_initial_state:
            arrays["initial_state"] = self._state(case)
        if self.packed:
            arrays["starts"] = Tensor("s32", (case["sequences"] + 1,))
        return arrays

    def _arrays(self, case: Case) -> dict[str, Tensor]:
        arrays = self._inputs(case)
        arrays[OUTPUT] = arrays["v"]
        if self.has_final_state:
            arrays["final_state"] = replace(self._state(case), access="write")
        return arrays

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        return viewed(self._arrays(case), case)

    def _strided(self, case: Case) -> list[str]:
        return [name for name in self._arrays(case) if name != "starts"]

    def _far_cases(self, small: Case) -> Iterator[Case]:
        """Between them, each array reaches past 2^31 elements. A few at a time fit in a GPU's memory."""
        tensors = self.tensors(small)
        names = self._strided(small)
        for first in range(0, len(names), _FAR_AT_ONCE):
            case = dict(small)
            for name in names[first : first + _FAR_AT_ONCE]:
                # Packed tokens have a batch of one.
                axis = 0 if tensors[name].shape[0] > 1 else 1
                steps = tensors[name].shape[axis] - 1
                case[f"{name}_stride{axis}"] = ceil_div(2**31, 64 * steps) * 64
            yield case

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Mapping[str, Shape]]:
        for name in ("q", "v"):
            if len(shape := arrays[name].shape) != 4:
                raise ValueError(f"{name} must be (batch, seqlen, heads, head_dim), not {shape}")
        sequences, length, key_heads, head_size = arrays["q"].shape
        value_heads = arrays["v"].shape[2]
        if not key_heads or value_heads % key_heads:
            raise ValueError(
                f"the {value_heads} value heads must be a multiple of the {key_heads} key heads"
            )
        if self.packed:
            if len(shape := arrays["starts"].shape) != 1 or shape[0] < 2:
                raise ValueError(f"starts must be a vector of 2 or more, not {shape}")
            sequences = shape[0] - 1
        case = sized(sequences, length, key_heads, value_heads, head_size)
        usual = self.tensors(case)
        shapes = {name: usual[name].shape for name in outputs_of(usual)}
        return {**case, **view_sizes(arrays, usual, self._strided(case))}, shapes

    def ops(self, case: Case) -> int:
        """Those of the recurrence: a token reads the state twice and writes it once."""
        return 6 * self._inputs(case)["v"].size * case["head_size"]

    def datasets(self, case: Case) -> Sequence[str]:
        tensors = self.tensors(case)
        # Random inputs are drawn twice, and two copies of far arrays would not fit in memory.
        if is_far(tensors):
            return ("scaled",)
        if tensors["v"].size > 2**25:
            return ("random",)
        if tensors["v"].size > 2**22:
            return ("no_decay", "random")
        return [name for name in drawn.DATASETS if name != "nan" or case["sequences"] > 1]

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        """In `nan`, every second sequence is NaN throughout."""
        tensors = self.tensors(case)
        starts = drawn.packed_starts(case["sequences"], case["length"])
        scale = case["head_size"] ** -0.5 if dataset == "random" else 0.25
        inputs: Arrays = {"scale": float(np.float32(scale))}
        for name in inputs_of(tensors):
            shape = tensors[name].shape
            if name == "starts":
                values = xp.asarray(starts)
            elif name in ("q", "k"):
                values = drawn.vectors(xp, rng, shape, dataset, is_unit=not self.normalised)
            elif name == "g":
                values = drawn.gates(xp, rng, shape, dataset)
            elif name == "beta":
                values = drawn.betas(xp, rng, shape, dataset)
            else:
                values = rng.standard_normal(shape) * (0.25 if name in STATES else 1)
            if dataset == "nan" and name != "starts":
                if name in STATES or not self.packed:
                    values[1::2] = np.nan
                else:
                    for first, end in list(pairwise(starts))[1::2]:
                        values[:, first:end] = np.nan
            inputs[name] = encode(xp, values, tensors[name].dtype)
        return inputs

    def tokens(self, xp: ArrayModule, arrays: Arrays) -> Tokens:
        q, k = (arrays[name] for name in ("q", "k"))
        if self.normalised:
            q = q * inverse_norm(q)
            k = k * inverse_norm(k)
        group = arrays["v"].shape[1] // k.shape[1]
        q = xp.repeat(q * arrays["scale"], group, axis=1)
        return Tokens(q, xp.repeat(k, group, axis=1), arrays["v"], arrays["g"], arrays["beta"])

    def results(self, xp: ArrayModule, arrays: Arrays, rounding: Rounding | None) -> Arrays:
        """Of one of `batches`: in chunks with this rounding, or with None by the recurrence."""
        tokens = self.tokens(xp, arrays)
        state = _state_or_zeros(xp, arrays, "state" if "state" in arrays else "initial_state")
        if rounding is None:
            out, state = recurrence.forward(xp, tokens, state)
        else:
            out, state = Chunked(xp, tokens, rounding).forward(state)
        return {OUTPUT: out, "final_state": state, "state": state}

    def batches(self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case) -> Iterator[Arrays]:
        """The inputs in recurrence.py's layout: whole, or if they are packed, one sequence at a time."""
        tensors = self.tensors(case)
        arrays = {}
        for name in inputs_of(tensors):
            array = decode(xp, inputs[name], tensors[name].dtype)
            if name in STATES:
                arrays[name] = array
            elif name != "starts":
                arrays[name] = array.reshape(*array.shape[:3], -1).swapaxes(1, 2)
        scale = {"scale": inputs["scale"]}
        if not self.packed:
            yield arrays | scale
            return
        for index, (first, end) in enumerate(pairwise(to_host(inputs["starts"]).tolist())):
            yield scale | {
                name: array[index : index + 1] if name in STATES else array[:, :, first:end]
                for name, array in arrays.items()
            }

    @staticmethod
    def joined(xp: ArrayModule, name: str, parts: Sequence[Array]) -> Array:
        """One array from those of all the `batches`. A gate keeps its last axis of 1."""
        if name in STATES:
            return xp.concatenate(parts)
        return xp.concatenate(parts, axis=2).swapaxes(1, 2)

    def exact(self, xp: ArrayModule, arrays: Arrays) -> Arrays:
        """The results of one of `batches`."""
        is_long = arrays["v"].shape[2] > LONGEST_RECURRENCE
        return self.results(xp, arrays, EXACT if is_long else None)

    def _noise(self, xp: ArrayModule, arrays: Arrays, exact: Arrays) -> Arrays:
        _, _, length, head_size = arrays["v"].shape
        noise = {name: bounds.fp32_noise(xp, exact[name], arrays["g"], head_size) for name in exact}
        if not self.rounds_operands or not length:
            return noise
        squares = defaultdict(list)
        for rounding in bounds.trials(xp, self.dtype, length):
            results = self.results(xp, arrays, rounding)
            for name, values in exact.items():
                squares[name].append(bounds.mean_squares(results[name] - values))
        for name in exact:
            noise[name] += bounds.operand_noise(xp, squares[name], self.dtype, head_size)
        return noise

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Mapping[str, Answer]:
        tensors = self.tensors(case)
        names = outputs_of(tensors)
        exact_parts = []
        noise_parts = []
        with np.errstate(invalid="ignore"):
            for arrays in self.batches(xp, inputs, case):
                results = self.exact(xp, arrays)
                exact_parts.append({name: results[name] for name in names})
                noise_parts.append(self._noise(xp, arrays, exact_parts[-1]))
            answers = {}
            for name in names:
                exact = self.joined(xp, name, [part[name] for part in exact_parts])
                noise = self.joined(xp, name, [part[name] for part in noise_parts])
                answers[name] = bounds.answer(xp, exact, noise, tensors[name].dtype)
        return answers

    def probe_cases(self, preset: str) -> Sequence[Case]:
        small = sized(7, 500, 2, 4, 128) if self.packed else sized(2, 129, 2, 4, 128)
        if preset == "quick":
            return [small]
        far = self._far_cases(small)
        if self.packed:
            return [small, sized(1, 1, 1, 1, 64), sized(9, 3000, 1, 2, 64), *far]
        # As a model leaves them: slices of one projection.
        sliced = {f"{name}_stride1": 1024 for name in ("q", "k", "v")}
        sliced |= {f"{name}_stride0": 129 * 1024 for name in ("q", "k", "v")}
        return [
            {**small, **sliced},
            sized(3, 1, 1, 3, 64),
            sized(2, 63, 3, 3, 64),
            sized(70, 64, 1, 2, 128),
            # It is cut into many pieces.
            sized(1, 8257, 1, 2, 128),
            *far,
        ]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset != "full" or self.name not in _TIMED_PROBLEMS:
            return ()
        return [sized(batch, length, *MODEL) for batch, length in TIMED]

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        is_headline = (preset, self.name) == ("full", "gated_delta_bf16")
        return [sized(4, 8192, *MODEL)] if is_headline else ()


def _state_or_zeros(xp: ArrayModule, arrays: Arrays, name: str) -> Array:
    batch, heads, _, size = arrays["v"].shape
    return arrays[name] if name in arrays else xp.zeros((batch, heads, size, size))


@dataclass(frozen=True)
class Backward(Forward):
    """The gradients of the forward pass's inputs, from those inputs and the gradients of its outputs.

    `grad` is that of `out`. The forward pass saves nothing else, so the time includes finding its states again.
    """

    def _arrays(self, case: Case) -> dict[str, Tensor]:
        inputs = self._inputs(case)
        arrays = {**inputs, "grad": inputs["v"]}
        if self.has_final_state:
            arrays["d_final_state"] = self._state(case)
        for name in Tokens._fields:
            arrays[f"d{name}"] = replace(inputs[name], access="write")
        if self.has_initial_state:
            arrays["d_initial_state"] = replace(self._state(case), access="write")
        return arrays

    def ops(self, case: Case) -> int:
        """Each of the forward pass's multiplications has two gradients."""
        return 2 * super().ops(case)

    def results(self, xp: ArrayModule, arrays: Arrays, rounding: Rounding | None) -> Arrays:
        tokens = self.tokens(xp, arrays)
        state = _state_or_zeros(xp, arrays, "initial_state")
        given = (state, arrays["grad"], _state_or_zeros(xp, arrays, "d_final_state"))
        if rounding is None:
            gradients, d_state = recurrence.backward(xp, tokens, *given)
        else:
            gradients, d_state = Chunked(xp, tokens, rounding).backward(*given)
        results = {f"d{name}": each for name, each in gradients._asdict().items()}
        results["dq"] = results["dq"] * arrays["scale"]
        for name in ("q", "k"):
            batch, key_heads, length, size = arrays[name].shape
            group = state.shape[1] // key_heads
            total = results[f"d{name}"].reshape(batch, key_heads, group, length, size).sum(axis=2)
            results[f"d{name}"] = norm_gradient(arrays[name], total) if self.normalised else total
        return results | {"d_initial_state": d_state}

    def cold_cases(self, preset: str) -> Sequence[Case]:
        """Those with at most 16,384 tokens, since the float64 answer keeps many arrays of their size."""
        cases = super().cold_cases(preset)
        return [case for case in cases if case["sequences"] * case["length"] <= 16384]


@dataclass(frozen=True)
class Decode(Forward):
    """The forward pass for a few tokens, all in FP32, with `state` updated in place."""

    open_fields: ClassVar[tuple[str, ...]] = ("normalised",)
    rounds_operands: ClassVar[bool] = False

    def _arrays(self, case: Case) -> dict[str, Tensor]:
        arrays = self._inputs(case)
        return arrays | {OUTPUT: arrays["v"], "state": replace(self._state(case), access="update")}

    def probe_cases(self, preset: str) -> Sequence[Case]:
        small = sized(3, 4, 2, 4, 128)
        if preset == "quick":
            return [small]
        return [small, sized(2, 1, 1, 3, 64), sized(2, 17, 2, 2, 64), *self._far_cases(small)]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if preset != "full" or self.name not in _TIMED_PROBLEMS:
            return ()
        return [sized(batch, tokens, *MODEL) for batch, tokens in ((1, 1), (64, 1), (64, 4))]


@dataclass(frozen=True)
class HeldOut(Forward):
    """The usual forward pass, on other shapes."""

    def probe_cases(self, preset: str) -> Sequence[Case]:
        (small,) = super().probe_cases("quick")
        return [small] if preset == "quick" else [small, *self._far_cases(small)]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        return [sized(*sizes) for sizes in HELD_OUT] if preset == "full" else ()


_TIMED_PROBLEMS = ("gated_delta_bf16", "gated_delta_backward_bf16", "gated_delta_decode_bf16")


def _problems() -> Iterator[Forward]:
    """Fields combine through `rooftile.load`. A combination has a name here so that it is probed."""
    for dtype in ("bf16", "f16"):
        # As a model calls them: the forward pass fills a cache, and training has none.
        forward = Forward(f"gated_delta_{dtype}", dtype, "tensor", has_final_state=True)
        backward = Backward(f"gated_delta_backward_{dtype}", dtype, "tensor")
        for usual in (forward, backward):
            yield usual
            packed = replace(
                usual,
                name=f"{usual.name}_packed",
                packed=True,
                has_initial_state=True,
                has_final_state=True,
            )
            yield packed
            if dtype == "f16":
                yield replace(packed, name=f"{packed.name}_unnormalised", normalised=False)
        yield Decode(f"gated_delta_decode_{dtype}", dtype, "scalar")
    yield HeldOut("gated_delta_held_out", "bf16", "tensor", has_final_state=True)


PROBLEMS = {problem.name: problem for problem in _problems()}
