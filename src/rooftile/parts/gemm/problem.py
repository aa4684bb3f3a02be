"""The GEMM problem, with any layout, view, batch and epilogue."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template

import numpy as np

from rooftile import accuracy, datasets
from rooftile.formats import Array, ArrayModule, Rng, decode, encode, random_multiples, ulp
from rooftile.parts.gemm.epilogues import TENSOR_SCALES, Epilogue
from rooftile.parts.gemm.operands import (
    EXACT,
    FAR_SCALES,
    distinct_lines,
    is_huge,
    operands,
    repeat_columns,
)
from rooftile.parts.gemm.shapes import HUGE, Cases, shapes
from rooftile.spec import CUDA_TYPES, OUTPUT, Answer, Case, Problem, Starter, Tensor, ceil_div
from rooftile.spec.problem import Shape
from rooftile.spec.tensor import row_major
from rooftile.spec.views import is_far, spread_out, view_sizes, viewed

MATRICES = ("a", "b", OUTPUT)
# Elements between the rows of a strided problem's matrices, as in a slice of a wider one.
PADDING = 72
# The elements of K that the tensor cores accumulate by themselves, where FP8 is accumulated in FP32.
FP8_CHAIN = 128
# Decoding, a batch of requests, and prefill or training, on layers of a few thousand units.
LAYERS = shapes(
    (16, 8192, 4096), (256, 5120, 5120), (1504, 3072, 8192), (4096, 4096, 4096), (8192, 11008, 4096)
)
# Attention's two GEMMs, experts, and many small matrices.
BATCHES: list[Case] = [
    {"batch": 64, "m": 1024, "n": 1024, "k": 128},
    {"batch": 64, "m": 1024, "n": 128, "k": 1024},
    {"batch": 8, "m": 2048, "n": 4096, "k": 1024},
    {"batch": 32, "m": 48, "n": 2048, "k": 2048},
    {"batch": 512, "m": 128, "n": 128, "k": 128},
]


def by_values(batch: int, m: int, n: int, k: int) -> Case:
    """A batch whose b lies as K x N, as attention's values do."""
    strides = {"b_stride0": n * k, "b_stride1": 1, "b_stride2": n}
    return {"batch": batch, "m": m, "n": n, "k": k, **strides}


def by_gradients(batch: int, m: int, n: int, k: int) -> Case:
    """The same with an a that lies as K x M, as attention's weights do in the gradient of its values."""
    return {**by_values(batch, m, n, k), "a_stride0": m * k, "a_stride1": 1, "a_stride2": m}


# For shallow.cu with a ragged K, for each tile of narrow.cu, for skewed.cu on a misaligned B, and for odd_rows.cu.
THIN: list[Case] = [
    by_values(3, 1031, 520, 11),
    by_gradients(5, 12552, 16, 75),
    by_gradients(31, 3144, 24, 104),
    by_values(1, 5, 30522, 776),
    by_gradients(3, 12552, 255, 72),
]
# Attention's GEMMs, on counts of tokens that leave their rows misaligned.
ODD_ATTENTION: list[Case] = [
    {"batch": 130, "m": 257, "n": 257, "k": 64},
    by_values(300, 76, 128, 76),
    by_values(24, 577, 64, 577),
    by_values(12, 730, 72, 730),
    by_values(64, 914, 128, 914),
    by_values(64, 1, 72, 100),
    by_values(28, 50, 64, 50),
    by_gradients(3, 197, 64, 197),
    by_gradients(24, 577, 64, 577),
    by_gradients(12, 730, 72, 700),
]


@dataclass(frozen=True)
class Gemm(Problem):
    """out (M x N) = epilogue(a times b), with FP32 or INT32 accumulators.

    As in BLAS, the letters of `layout` say whether a is M x K (n) or K x M (t), and whether b is K x N
    (n) or N x K (t). A gated b has the N gates and then the N values.

    Unless it is `basic`, a case may also give `batch`, `shared_a` or `shared_b` for an operand that has
    no batch axis, and the views of rooftile.spec.views.
    """

    out_dtype: str
    layout: str = "nt"
    epilogue: Epilogue = Epilogue()  # noqa: RUF009  (it is frozen)
    # For FP8: the accumulators are promoted to FP32 every FP8_CHAIN elements of K.
    fp32_accumulate: bool = False
    # The caller promises that no kernel which may still be running writes b, as none does a layer's
    # weights. It may then be loaded before the kernel ahead has ended.
    constant_b: bool = False
    # Whether 16-bit operands are read in place in all four layouts, which takes variants for each.
    # Otherwise a view that lies in another layout than `layout` is copied first.
    any_layout: bool = False
    # Two contiguous matrices, and no epilogue but a scale for each. The ladder and users' kernels enter
    # these. With no epilogue to allow for, the answer's bound is tighter.
    basic: bool = False
    # The problem's own cases. By default they are a layer's, which the fields below describe.
    cases: Cases | None = field(default=None, compare=False, repr=False)
    batched: bool = False
    shared_a: bool = False
    padded: bool = False

    def __post_init__(self) -> None:
        if self.basic and self.epilogue not in (Epilogue(), Epilogue((TENSOR_SCALES,))):
            raise ValueError("a basic GEMM has no epilogue but a scale for each operand")
        if self.basic and not self.is_k_major("a"):
            raise ValueError("a basic GEMM's a is M x K")

    @property
    def scaled(self) -> bool:
        return TENSOR_SCALES in self.epilogue.steps

    @property
    def with_views(self) -> "Gemm":
        """The same GEMM, open to views and batches, for a kernel's `takes`."""
        return replace(self, basic=False, cases=None) if self.basic else self

    @property
    def scalars(self) -> Sequence[str]:
        return self.epilogue.scalars

    @property
    def b_names(self) -> tuple[str, ...]:
        """The arrays whose lines together are B's."""
        return ("b",)

    @property
    def _takes_batches(self) -> bool:
        return self.epilogue.takes_batches and not self.basic

    def is_k_major(self, name: str) -> bool:
        return self.layout[0] == "n" if name == "a" else self.layout[1] == "t"

    @property
    def majors(self) -> tuple[str, str]:
        """Of A and B as the tensor cores read them. Only 16-bit types can be MN-major."""
        is_16_bit = self.dtype in ("f16", "bf16")
        has_parts = self.epilogue.gated or len(self.b_names) > 1
        a_major = "MN" if is_16_bit and not self.is_k_major("a") else "K"
        b_major = "MN" if is_16_bit and not self.is_k_major("b") and not has_parts else "K"
        return a_major, b_major

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        m = case["m"]
        n = case["n"]
        k = case["k"]
        sides = {"a": (m, k), "b": (n * self.epilogue.spread, k)}
        matrices = {
            name: each if self.is_k_major(name) else each[::-1] for name, each in sides.items()
        }
        arrays = {
            name: self._matrix(case, name, self.dtype, each) for name, each in matrices.items()
        }
        arrays |= self.epilogue.tensors(m, n, self.out_dtype)
        arrays[OUTPUT] = self._matrix(case, OUTPUT, self.out_dtype, (m, n))
        return viewed(arrays, case)

    def _matrix(self, case: Case, name: str, dtype: str, shape: Shape) -> Tensor:
        if "batch" in case and not case.get(f"shared_{name}", name == "a" and self.shared_a):
            shape = (case["batch"], *shape)
        strides = row_major((*shape[:-1], shape[-1] + PADDING)) if self.padded else None
        return Tensor(dtype, shape, strides=strides)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        a = arrays["a"].shape
        b = arrays["b"].shape
        ranks = (2, 3) if self._takes_batches else (2,)
        spread = self.epilogue.spread
        if len(a) not in ranks or len(b) not in ranks:
            raise self._misfit(a, b)
        m, k = a[-2:] if self.is_k_major("a") else reversed(a[-2:])
        lines, depth = b[-2:] if self.is_k_major("b") else reversed(b[-2:])
        batches_differ = len(a) == len(b) and a[:-2] != b[:-2]
        if k != depth or lines % spread or batches_differ:
            raise self._misfit(a, b)
        batch = a[:-2] or b[:-2]
        case = {"m": m, "n": lines // spread, "k": k}
        if self.basic:
            return case, (m, case["n"])
        if batch:
            case |= {"batch": batch[0], "shared_a": int(len(a) == 2), "shared_b": int(len(b) == 2)}
        # A tensor's one scale may have any shape.
        scales = {
            n: replace(t, shape=(1,), strides=None)
            for n, t in arrays.items()
            if "scale" in n and t.size == 1
        }
        case |= view_sizes({**arrays, **scales}, self.tensors(case), MATRICES)
        return case, (*batch, m, case["n"])

    def _misfit(self, a: Shape, b: Shape) -> ValueError:
        a_form = "M x K" if self.is_k_major("a") else "K x M"
        lines = "2N" if self.epilogue.gated else "N"
        b_form = f"{lines} x K" if self.is_k_major("b") else f"K x {lines}"
        batches = ", with or without one batch axis" if self._takes_batches else ""
        return ValueError(
            f"a must be {a_form} and b {b_form}{batches}, and their shapes are {a} and {b}"
        )

    def ops(self, case: Case) -> int:
        return 2 * case.get("batch", 1) * case["m"] * case["n"] * self.epilogue.spread * case["k"]

    def datasets(self, case: Case) -> Sequence[str]:
        if is_far(self.tensors(case)):
            return ("same_sign",) if self.dtype == "s8" else ("exact",)
        if self.dtype == "s8" or not min(case[side] for side in "mnk"):
            return ("same_sign", "random")
        # A gate times its value would overflow at the ends of the range.
        exact = [name for name in EXACT if not (self.epilogue.gated and "range" in name)]
        return (*exact, "same_sign", "outliers", "random")

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        tensors = self.tensors(case)
        sizes = {side: case[side] for side in "mnk"}
        sizes["n"] *= self.epilogue.spread
        # A batch is cut from one tall matrix. A stride of 0 repeats its first.
        counts = [
            t.shape[0] if len(t.shape) == 3 and t.element_strides[0] else 1
            for t in (tensors["a"], tensors["b"])
        ]
        tall = {**case, **sizes, "m": sizes["m"] * counts[0], "n": sizes["n"] * counts[1]}
        made = {}
        for name, side, count, lines in zip(
            "ab", "mn", counts, self._operands(xp, rng, tall, dataset), strict=True
        ):
            if is_huge(case):
                made[name] = self._repeated(xp, lines, name, sizes[side])
            else:
                stack = lines.reshape(count, sizes[side], sizes["k"])
                stack = (
                    stack if self.is_k_major(name) else xp.ascontiguousarray(stack.swapaxes(1, 2))
                )
                made[name] = stack if len(tensors[name].shape) == 3 else stack[0]
        return made | self._epilogue_inputs(xp, rng, case, dataset)

    def _operands(self, xp: ArrayModule, rng: Rng, sizes: Case, dataset: str) -> list[Array]:
        if self.epilogue.gated and dataset == "special":
            # An infinite value times a gate that underflows is NaN or infinite, as the precision decides.
            a, b = operands(xp, rng, sizes, self.dtype, dataset)
            numbers = decode(xp, b, self.dtype)
            return [a, encode(xp, xp.where(xp.isinf(numbers), np.nan, numbers), self.dtype)]
        if self.dtype != "s8":
            return operands(xp, rng, sizes, self.dtype, dataset)
        arrays = [
            datasets.draw(xp, rng, (distinct_lines(sizes, side), sizes["k"]), "s8", dataset)
            for side in "mn"
        ]
        return [*map(datasets.Repeating, arrays)] if is_huge(sizes) else arrays

    def _repeated(self, xp: ArrayModule, lines: Array, name: str, count: int) -> Array:
        if self.is_k_major(name):
            return lines
        return repeat_columns(xp, xp.ascontiguousarray(datasets.block_of(lines).T), count)

    def _epilogue_inputs(
        self, xp: ArrayModule, rng: Rng, case: Case, dataset: str
    ) -> dict[str, Array]:
        if self.basic:
            return _tensor_scales(xp, rng, dataset) if self.scaled else {}
        host = datasets.host_generator(rng)
        made: dict[str, Array] = {}
        tensors = self.epilogue.tensors(case["m"], case["n"], self.out_dtype)
        for name, tensor in tensors.items():
            if "scale" in name:
                # Far apart, so that one which is taken from a neighbour shows.
                scales = host.uniform(0.5, 1.5, tensor.shape)
                scales *= 2.0 ** host.integers(-4, 5, tensor.shape)
                if "range" in dataset:
                    scales *= FAR_SCALES[0 if name == "scale_a" else 1]
                made[name] = xp.asarray(encode(np, scales, "f32"))
            elif dataset in EXACT and dataset != "special":
                made[name] = random_multiples(xp, rng, tensor.shape, tensor.dtype, 0.125, 4)
            else:
                made[name] = datasets.draw(xp, rng, tensor.shape, tensor.dtype, dataset)
        if self.scalars:
            alpha, beta = (float(np.float32(each)) for each in host.uniform(0.5, 2, 2))
            scalars = {"alpha": alpha, "beta": -beta}
            if "beta" in self.scalars and dataset == "range_a":
                # With a beta of 0, c must not be read.
                scalars["beta"] = 0.0
                made["c"] = datasets.with_non_finite(xp, rng, made["c"], self.out_dtype)
            made |= {name: scalars[name] for name in self.scalars}
        return made

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        a = self._lines(xp, inputs["a"], "a", case)
        b = self._lines(xp, inputs["b"], "b", case).swapaxes(-1, -2)
        if self.basic and self.scaled:
            a *= float(inputs["scale_a"][0]) * float(inputs["scale_b"][0])
        with np.errstate(invalid="ignore", over="ignore"):
            if self.dtype == "s8":
                # The tensor cores' accumulators wrap too.
                return self._exactly(xp, (a @ b).astype(xp.int64), case)
            if dataset in EXACT and (self.basic or self.epilogue == Epilogue()):
                return self._exactly(xp, a @ b, case)
            if self.basic and self.fp32_accumulate:
                return accuracy.promoted_product(xp, a, b, self.dtype, self.out_dtype)
            if self.basic:
                return accuracy.matrix_product(xp, a, b, self.dtype, self.out_dtype)
            return self.epilogue.answer(
                xp, self._accumulators(xp, a, b, dataset), inputs, self.out_dtype
            )

    def _lines(self, xp: ArrayModule, value: Array, name: str, case: Case) -> Array:
        """An operand's distinct lines in float64, with K last."""
        block = datasets.block_of(value)
        block = block if self.is_k_major(name) else block.swapaxes(-1, -2)
        side = "m" if name == "a" else "n"
        distinct = distinct_lines(case, side) if is_huge(case) else None
        return decode(xp, xp.ascontiguousarray(block[..., :distinct, :]), self.dtype)

    def _exactly(self, xp: ArrayModule, exact: Array, case: Case) -> Answer:
        stored = encode(xp, exact, self.out_dtype)
        return Answer(repeat_columns(xp, stored, case["n"]) if is_huge(case) else stored)

    def _accumulators(self, xp: ArrayModule, a: Array, b: Array, dataset: str) -> Answer:
        if dataset in EXACT:
            exact = a @ b
            zeros = xp.zeros_like(exact)
            return Answer(exact, zeros, noise=zeros, drift=zeros)
        chained = accuracy.matrix_product(xp, a, b, self.dtype, "f32")
        chains = max(1, ceil_div(a.shape[-1], FP8_CHAIN)) if self.fp32_accumulate else 1
        noise = xp.divide(chained.noise, math.sqrt(chains))
        drift = xp.divide(chained.drift, chains)
        typical = accuracy.MOST_DEVIATIONS * (noise + drift) + ulp(xp, chained.expected, "f32")
        return Answer(
            chained.expected, xp.minimum(chained.bound, typical), noise=noise, drift=drift
        )

    def probe_cases(self, preset: str) -> Sequence[Case]:
        if self.cases:
            return self.cases.probe.get(preset, ())
        if preset == "quick":
            return ()
        # Each kernel in turn: tiny, shallow, few rows with a long K and with a short one, swapped,
        # misaligned (small and large), sliced, multicast, split with multicast, one wave, and
        # many with a tail.
        cases = shapes(
            (1, 1, 1),
            (5, 9, 0),
            (1031, 528, 16),
            (3, 1048, 2064),
            (13, 2056, 528),
            (3, 20488, 80),
            (72, 2560, 4112),
            (257, 1031, 67),
            (1100, 8195, 80),
            (24, 40, 65552),
            (200, 704, 1000),
            (408, 368, 6160),
            (1100, 3592, 784),
            (3120, 3088, 4512),
        )
        views = {
            "a_offset": 1,
            "b_stride0": 1,
            "b_stride1": 208,
            "out_stride0": 99,
            "out_offset": 3,
        }
        cases.append({"m": 130, "n": 88, "k": 200, **views})
        if self.epilogue.takes_batches:
            for more in ({}, {"shared_a": 1}, {"shared_a": 0, "shared_b": 1}):
                cases += [
                    {"batch": 3, **case, **more} for case in shapes((7, 520, 264), (840, 1304, 328))
                ]
        if self.any_layout:
            cases += [*ODD_ATTENTION, *THIN]
        # The answer of a huge case repeats, which a bias's or a padded matrix's would not.
        if self.epilogue == Epilogue() and not (self.padded or self.batched):
            return [*cases, *HUGE]
        batch = {"batch": 3, "shared_a": 0} if self.batched else {}
        far = shapes((13, 2056, 528), (2200, 4112, 336))
        return [*cases, *(self._spread_out({**batch, **case}) for case in far)]

    def _spread_out(self, case: Case) -> Case:
        added = [self.epilogue.matrix] if self.epilogue.matrix else []
        return spread_out(case, self.tensors(case), [*MATRICES, *added])

    def cold_cases(self, preset: str) -> Sequence[Case]:
        if self.cases:
            return self.cases.cold.get(preset, ())
        # A cold call has no kernel ahead of it, so a constant b would make no difference.
        if preset == "quick" or self.constant_b:
            return ()
        return BATCHES if self.batched else LAYERS

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        return self.cases.sustained.get(preset, ()) if self.cases else ()

    def starter(self) -> Starter | None:
        if not self.basic:
            return None
        is_n_by_k = self.is_k_major("b")
        cuda = Template(Path(__file__).with_name("starter.cu.in").read_text()).substitute(
            input=CUDA_TYPES[self.dtype],
            output=CUDA_TYPES[self.out_dtype],
            b_shape="N x K" if is_n_by_k else "K x N",
            b_index="column * k + i" if is_n_by_k else "i * n + column",
            scales="const float* scale_a, const float* scale_b, " if self.scaled else "",
            scaling=" * *scale_a * *scale_b" if self.scaled else "",
        )
        return Starter(
            cuda, Starter.by_name(self), ("m", "n", "k"), 'case["m"] * case["n"]', "FFMA"
        )


def _tensor_scales(xp: ArrayModule, rng: Rng, dataset: str) -> dict[str, Array]:
    """Powers of two keep an exact dataset's answer exact."""
    if dataset not in EXACT:
        return {name: rng.random(1, xp.float32) + 0.5 for name in ("scale_a", "scale_b")}
    scale_a, scale_b = FAR_SCALES if "range" in dataset else (0.5, 4)
    return {"scale_a": xp.full(1, scale_a, xp.float32), "scale_b": xp.full(1, scale_b, xp.float32)}
