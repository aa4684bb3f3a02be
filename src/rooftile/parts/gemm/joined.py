"""One GEMM over several weight matrices that lie apart, such as those of Q, K and V."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate, pairwise

from rooftile.formats import Array, ArrayModule, Rng
from rooftile.parts.gemm.problem import Gemm
from rooftile.spec import OUTPUT, Answer, Case, Tensor
from rooftile.spec.problem import Shape
from rooftile.spec.views import spread_out, view_sizes, viewed


@dataclass(frozen=True)
class Joined(Gemm):
    """out (M x N) = a (M x K) times b0, b1 and so on, with their results side by side.

    Each is its own N x K. A case's `n` is their sum, and `n0` and `n1` are those of all but the last. If
    it leaves them out, they are equal shares.

    With a gated epilogue, b0 has the gates and b1 the values, and each has `n` rows.
    """

    pieces: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epilogue.gated and self.pieces != 2:
            raise ValueError("a gated GEMM has two weight matrices, the gates and the values")

    @cached_property
    def b_names(self) -> tuple[str, ...]:
        return tuple(f"b{index}" for index in range(self.pieces))

    @cached_property
    def _as_one(self) -> Gemm:
        """The same GEMM, were its matrices one array."""
        return Gemm(**{field.name: getattr(self, field.name) for field in fields(Gemm)})

    def _widths(self, case: Case) -> list[int]:
        if self.epilogue.gated:
            return [case["n"], case["n"]]
        share = case["n"] // self.pieces
        leading = [case.get(f"n{index}", share) for index in range(self.pieces - 1)]
        return [*leading, case["n"] - sum(leading)]

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        m, n, k = (case[side] for side in "mnk")
        arrays = {"a": Tensor(self.dtype, (m, k))}
        for name, width in zip(self.b_names, self._widths(case), strict=True):
            arrays[name] = Tensor(self.dtype, (width, k))
        arrays |= self.epilogue.tensors(m, n, self.out_dtype)
        arrays[OUTPUT] = Tensor(self.out_dtype, (m, n))
        return viewed(arrays, case)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        a = arrays["a"].shape
        weights = [arrays[name].shape for name in self.b_names]
        if len(a) != 2 or any(len(b) != 2 or b[1] != a[1] for b in weights):
            raise ValueError(
                f"a must be M x K and each b its own N x K, and their shapes are {a} and {weights}"
            )
        if self.epilogue.gated and weights[0] != weights[1]:
            raise ValueError(f"b0 and b1 must have the same shape, and theirs are {weights}")
        case = dict(self._case(a[0], a[1], *(b[0] for b in weights)))
        case |= view_sizes(arrays, self.tensors(case), ("a", *self.b_names, OUTPUT))
        return case, (case["m"], case["n"])

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        made = dict(self._as_one.inputs(xp, rng, case, dataset))
        b = made.pop("b")
        bounds = pairwise(accumulate(self._widths(case), initial=0))
        for name, (start, stop) in zip(self.b_names, bounds, strict=True):
            made[name] = b[start:stop].copy()
        return made

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        b = xp.concatenate([inputs[name] for name in self.b_names])
        return self._as_one.answer(xp, {**inputs, "b": b}, case, dataset)

    def _case(self, m: int, k: int, *widths: int) -> Case:
        """Of the last `pieces` widths. A gated GEMM has the last one twice."""
        if self.epilogue.gated:
            return {"m": m, "n": widths[-1], "k": k}
        widths = widths[-self.pieces :]
        leading = {f"n{index}": width for index, width in enumerate(widths[:-1])}
        return {"m": m, "n": sum(widths), "k": k, **leading}

    def probe_cases(self, preset: str) -> Sequence[Case]:
        if preset == "quick":
            return ()
        # Tiny, decoding, a few tiles, many waves, and widths that need a joined copy.
        cases = [
            self._case(2, 3, 5, 1, 2),
            self._case(3, 2064, 1024, 256, 264),
            self._case(72, 4112, 512, 1024, 200),
            self._case(3120, 784, 2048, 1024, 1032),
            self._case(257, 72, 100, 531, 67),
        ]
        if self.epilogue.gated:
            # Any width is read in place, so it takes a misaligned matrix to need the copy.
            cases.append({**cases[-1], "b1_offset": 1})
        far = spread_out(cases[2], self.tensors(cases[2]), ("a", *self.b_names, OUTPUT))
        return [*cases, far]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        """No library takes the matrices apart, so there is no rival to time it against."""
        return ()
