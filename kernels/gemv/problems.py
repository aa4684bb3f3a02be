"""A linear layer on a few tokens, as a decoding step has it: with its norm, and its bias, gate or residual."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from rooftile import accuracy, datasets
from rooftile.errors import RooftileError
from rooftile.formats import Array, ArrayModule, Rng, decode, encode, ulp
from rooftile.parts.gemm.epilogues import BIAS, GELU, RESIDUAL, SILU, Activation, Affine, Epilogue
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor
from rooftile.spec.problem import Shape
from rooftile.spec.views import is_far, spread_out, view_sizes, viewed

MOST_MATRICES = 3
GATES = {"silu": SILU, "gelu": GELU}
# Transformers' norm rounds before it multiplies by the weight, and again after.
NORM_ROUNDINGS = 2
# Hidden size, the columns of Q, K and V, and the MLP's width, of Llama 3.2 1B and Llama 3 8B.
LAYERS = ((2048, (2048, 512, 512), 8192), (4096, (4096, 1024, 1024), 14336))


def numbered(name: str, count: int) -> list[str]:
    """Such as weight, weight2 and weight3."""
    return [name if number == 1 else f"{name}{number}" for number in range(1, count + 1)]


@dataclass(frozen=True)
class Gemv(Problem):
    """out = x @ weight.T, with the columns of all its `matrices` side by side. x is (tokens, K).

    If `normed`, x goes through an RMSNorm whose weight is `norm_weight + offset`, and may be rounded. If
    `biased`, each matrix has a bias. With a `gate`, the first of two matrices' columns go through that
    activation, and multiply the second's. If it `has_residual`, that is added last.

    With `constant_weights`, the caller promises that no kernel that is still running writes a weight.
    """

    matrices: int = 1
    normed: bool = False
    biased: bool = False
    gate: str | None = None
    has_residual: bool = False
    constant_weights: bool = False

    open_fields: ClassVar[tuple[str, ...]] = (
        "matrices",
        "normed",
        "biased",
        "gate",
        "has_residual",
        "constant_weights",
    )

    def __post_init__(self) -> None:
        if self.matrices not in range(1, MOST_MATRICES + 1):
            raise RooftileError(f"{self.name}: matrices must be 1, 2 or 3, not {self.matrices!r}")
        if self.gate not in (None, *GATES):
            raise RooftileError(f"{self.name}: gate must be silu or gelu, not {self.gate!r}")
        if self.gate and (self.matrices != 2 or self.biased or self.has_residual):
            raise RooftileError(f"{self.name}: a gate needs two matrices, and no bias or residual")

    @property
    def weights(self) -> list[str]:
        return numbered("weight", self.matrices)

    @property
    def biases(self) -> list[str]:
        return numbered("bias", self.matrices if self.biased else 0)

    @property
    def scalars(self) -> Sequence[str]:
        return ("eps", "offset") if self.normed else ()

    @property
    def _strided(self) -> list[str]:
        residual = ["residual"] if self.has_residual else []
        return ["x", *self.weights, *residual, OUTPUT]

    def sized(self, tokens: int, depth: int, *widths: int) -> Case:
        """Widths that it has no matrix for are left over. A gate's two matrices share one."""
        names = numbered("n", 1 if self.gate else self.matrices)
        return {"m": tokens, **dict(zip(names, widths, strict=False)), "k": depth}

    def widths(self, case: Case) -> list[int]:
        """Each matrix's rows."""
        names = ["n", "n"] if self.gate else numbered("n", self.matrices)
        return [case[name] for name in names]

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        widths = self.widths(case)
        out = Tensor(self.dtype, (case["m"], widths[0] if self.gate else sum(widths)))
        arrays = {"x": Tensor(self.dtype, (case["m"], case["k"]))}
        for name, width in zip(self.weights, widths, strict=True):
            arrays[name] = Tensor(self.dtype, (width, case["k"]))
        for name, width in zip(self.biases, widths, strict=False):
            arrays[name] = Tensor(self.dtype, (width,))
        if self.normed:
            arrays["norm_weight"] = Tensor(self.dtype, (case["k"],))
        if self.has_residual:
            arrays["residual"] = out
        return viewed(arrays | {OUTPUT: out}, case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        for name in ("x", *self.weights):
            if len(arrays[name].shape) != 2:
                raise ValueError(f"{name} must be a matrix, and its shape is {arrays[name].shape}")
        tokens, depth = arrays["x"].shape
        case = self.sized(tokens, depth, *(arrays[name].shape[0] for name in self.weights))
        usual = self.tensors(case)
        return {**case, **view_sizes(arrays, usual, self._strided)}, usual[OUTPUT].shape

    def check_scalars(self, scalars: Mapping[str, float]) -> None:
        if self.normed and scalars["eps"] < 0:
            raise ValueError(f"eps must not be negative, and is {scalars['eps']}")
        if self.normed and scalars["offset"] not in (0, 1):
            raise ValueError(f"offset must be 0 or 1, not {scalars['offset']}")

    def ops(self, case: Case) -> int:
        return 2 * case["m"] * sum(self.widths(case)) * case["k"]

    def datasets(self, case: Case) -> Sequence[str]:
        if is_far(self.tensors(case)):
            return ("random",)
        of_norm = ("scaled",) if self.normed else ()
        return (*of_norm, "nan", "same_sign", "outliers", "random")

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        """In `scaled`, a token's squares overflow FP16 or lie far below eps. In `nan`, up to two tokens have one."""
        tensors = self.tensors(case)
        usual = dataset if dataset in datasets.USUAL else "random"
        centres = rng.standard_normal((case["m"], 1))
        x = datasets.to_normalise(xp, rng, tensors["x"].shape, self.dtype, dataset, centres)
        inputs = {"x": encode(xp, x, self.dtype)}
        # It keeps a gate's product within FP16, even if all the terms have one sign.
        scale = 1 / case["k"] if dataset == "same_sign" else case["k"] ** -0.5
        for name in self.weights:
            inputs[name] = datasets.draw(xp, rng, tensors[name].shape, self.dtype, usual, scale)
        others = "same_sign" if dataset == "same_sign" else "random"
        for name in tensors:
            if name not in (*inputs, OUTPUT):
                inputs[name] = datasets.draw(xp, rng, tensors[name].shape, self.dtype, others)
        if self.normed:
            inputs["eps"] = 2.0**-10
            inputs["offset"] = 0.0 if dataset == "random" else 1.0
        return inputs

    def _epilogue(self) -> Epilogue:
        steps: list[Affine | Activation] = []
        if self.gate:
            steps.append(GATES[self.gate])
        if self.biased:
            steps.append(BIAS)
        if self.has_residual:
            steps.append(RESIDUAL)
        return Epilogue(tuple(steps), gated=bool(self.gate))

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        x = decode(xp, inputs["x"], self.dtype)
        b = xp.concatenate([decode(xp, inputs[name], self.dtype) for name in self.weights]).T
        if self.normed:
            rstd = 1 / xp.sqrt((x * x).mean(axis=1, keepdims=True) + inputs["eps"])
            x = x * rstd * (decode(xp, inputs["norm_weight"], self.dtype) + inputs["offset"])
        addends = dict(inputs)
        if self.biased:
            addends["bias"] = xp.concatenate([inputs[name] for name in self.biases])
        with np.errstate(invalid="ignore", over="ignore"):
            sums = accuracy.matrix_product(xp, x, b, self.dtype, "f32")
            if self.normed:
                sums = self._with_rounded_input(xp, sums, x, b)
            return self._epilogue().answer(xp, sums, addends, self.dtype)

    def _with_rounded_input(self, xp: ArrayModule, sums: Answer, x: Array, b: Array) -> Answer:
        units = ulp(xp, x, self.dtype)
        noise = xp.sqrt(NORM_ROUNDINGS / 12 * (units * units) @ (b * b))
        bound = xp.minimum(NORM_ROUNDINGS * units @ xp.abs(b), accuracy.MOST_DEVIATIONS * noise)
        # A token's rounding errors are in all of its columns, so they do not average out over them.
        drift = sums.drift + noise / x.shape[1] ** 0.5
        return replace(sums, bound=sums.bound + bound, noise=sums.noise + noise, drift=drift)

    def probe_cases(self, preset: str) -> Sequence[Case]:
        small = self.sized(3, 576, 72, 24, 45)
        if preset == "quick":
            return [small]
        padded = {**small, "x_stride0": 640, "weight_stride0": 1024, "out_stride0": 203}
        return [
            self.sized(1, 64, 8, 8, 1),
            small,
            padded,
            # More tiles than blocks, and more steps than stages.
            self.sized(8, 2112, 4808, 200, 64),
            self.sized(16, 8256, 136, 8, 8),
            self.sized(11, 1024, 2400, 1200, 1200),
            spread_out(small, self.tensors(small), self._strided),
        ]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        """One token through each of two models' layers."""
        if preset != "full" or self.dtype != "bf16" or self.biased:
            return ()
        cases = []
        for hidden, attention, mlp in LAYERS:
            if self.gate:
                cases.append(self.sized(1, hidden, mlp))
            elif self.has_residual:
                cases += [self.sized(1, hidden, hidden), self.sized(1, mlp, hidden)]
            elif self.matrices == MOST_MATRICES:
                cases.append(self.sized(1, hidden, *attention))
        return cases


def _problems() -> Iterator[Gemv]:
    """Fields combine through `rooftile.load`. A combination has a name here so that it is probed."""
    for dtype in ("bf16", "f16"):
        yield Gemv(f"gemv_{dtype}", dtype, "tensor")
        yield Gemv(f"gemv_{dtype}_normed", dtype, "tensor", normed=True)
    yield Gemv("gemv_bf16_qkv", "bf16", "tensor", matrices=3, normed=True)
    yield Gemv("gemv_bf16_swiglu", "bf16", "tensor", matrices=2, normed=True, gate="silu")
    yield Gemv("gemv_bf16_residual", "bf16", "tensor", has_residual=True)
    yield Gemv("gemv_bf16_constant_weights", "bf16", "tensor", normed=True, constant_weights=True)
    yield Gemv("gemv_f16_geglu", "f16", "tensor", matrices=2, gate="gelu")
    yield Gemv(
        "gemv_f16_everything",
        "f16",
        "tensor",
        matrices=3,
        normed=True,
        biased=True,
        has_residual=True,
    )


PROBLEMS = {problem.name: problem for problem in _problems()}
