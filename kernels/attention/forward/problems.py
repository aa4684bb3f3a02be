"""Attention's forward pass, on a batch or on packed sequences.

q and out are (batch, seqlen, heads, head_dim), and so are k and v, whose heads may be fewer. A case's
`v_head_size` is the head_dim of v and out, if it is not q's. Other layouts are views, as in
rooftile.spec.views. lse, the log-sum-exp of the logits, is (batch, heads, seqlen) in FP32. A query that
sees no key gives zeros, and an lse of -inf.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

import numpy as np

from rooftile import datasets
from rooftile.errors import RooftileError
from rooftile.formats import Array, ArrayModule, array_module, decode, to_host
from rooftile.spec import OUTPUT, Answer, Case, Problem, Tensor, ceil_div
from rooftile.spec.problem import Shape
from rooftile.spec.views import is_far, spread_out, view_sizes, viewed

from .. import area, cases, hidden_nan, masks, operands, padding
from ..answer import Reference, with_batch_axis
from ..logits import Attended, Band, Logits, length_of

# The kernels add lengths to each other in 32 bits.
LONGEST = 2**29
# From this many scores, or elements of K, a case gets two datasets and not all.
MANY = 2**27
# So it does with this many sequences of more than a few queries, which the reference takes one at a time.
MANY_SEQUENCES = 16
FEW_QUERIES = 64
CORNERS = ("none", "top_left", "bottom_right")
# A sequence's batch, and its queries and keys there.
Span = tuple[int, slice, slice]
# Each case as its items, since a problem must be hashable.
FrozenCases = tuple[tuple[tuple[str, int], ...], ...]


@dataclass(frozen=True)
class Forward(Problem):
    """A logit is scale q k, capped if `capped`, plus the mask's bias, less the slope times the distance.

    A causal mask's diagonal passes through the `corner` of the scores: from the bottom right, the last query
    sees every key. If `windowed`, a query sees only the last `window` of those keys, its own included. If it
    `looks_ahead`, it sees `ahead` more past the diagonal.

    If `padded`, only the tokens in `q_ranges` and `k_ranges` exist. `mask_type` is "u8" for a boolean
    `mask`, and a float type for a bias, which brings the output `lse_error`. `sloped` is ALiBi. A sink is one
    more logit in each row, with no value.

    `timed` are its timed cases, and `probed` replace the usual probes, but for those of layouts.
    """

    corner: Literal["none", "top_left", "bottom_right"] = "none"
    windowed: bool = False
    timed: FrozenCases = ()
    looks_ahead: bool = False
    padded: bool = False
    mask_type: str | None = None
    sloped: bool = False
    capped: bool = False
    has_sinks: bool = False
    probed: FrozenCases = ()
    # Those that have heads, and may be views.
    arrays: ClassVar[tuple[str, ...]] = ("q", "k", "v", OUTPUT)
    open_fields: ClassVar[tuple[str, ...]] = (
        "corner",
        "windowed",
        "looks_ahead",
        "padded",
        "mask_type",
        "sloped",
        "capped",
        "has_sinks",
    )

    def __post_init__(self) -> None:
        if objection := self.objection():
            raise RooftileError(f"{self.name}: {objection}")

    def objection(self) -> str | None:
        """Why its fields make no problem, if they do not."""
        if self.corner not in CORNERS:
            return f"corner must be one of {', '.join(CORNERS)}, not {self.corner!r}"
        if self.corner == "none" and (self.windowed or self.looks_ahead):
            return "windowed and looks_ahead count from a diagonal, so they need a corner"
        if self.mask_type not in (None, "u8", self.dtype, "f32"):
            return f"mask_type must be None, u8, {self.dtype} or f32, not {self.mask_type!r}"
        return None

    def with_fields(self, fields: Mapping[str, Any]) -> Self:
        # Its own cases may lack a size that the new fields need.
        return replace(super().with_fields(fields), timed=(), probed=())

    @property
    def has_bias(self) -> bool:
        """Whether the mask is added to the scores."""
        return self.mask_type not in (None, "u8")

    @property
    def scalars(self) -> Sequence[str]:
        has = {
            "scale": True,
            "window": self.windowed,
            "ahead": self.looks_ahead,
            "cap": self.capped,
        }
        return tuple(name for name in has if has[name])

    def check_scalars(self, scalars: Mapping[str, float]) -> None:
        for name in ("scale", "cap"):
            if not 2.0**-126 <= scalars.get(name, 1) < 2.0**126:
                raise ValueError(f"{self.name}: {name} must be positive, not {scalars[name]}")
        for name, least in (("window", 1), ("ahead", 0)):
            count = scalars.get(name, least)
            if count % 1 or not least <= count <= LONGEST:
                raise ValueError(
                    f"{self.name}: {name} must be from {least} to {LONGEST:,}, not {count}"
                )

    def shapes(self, case: Case) -> tuple[Shape, Shape, Shape]:
        """Of q, k and v."""
        q = (case["batch"], case["queries"], case["heads"], case["head_size"])
        k = (case["batch"], case["keys"], case["kv_heads"], case["head_size"])
        return q, k, (*k[:-1], v_head_size(case))

    def indices(self, case: Case) -> dict[str, Shape]:
        """The integer operands."""
        return dict.fromkeys(("q_ranges", "k_ranges"), (case["batch"], 2)) if self.padded else {}

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        q, k, v = self.shapes(case)
        tensors = {
            "q": Tensor(self.dtype, q),
            "k": Tensor(self.dtype, k),
            "v": Tensor(self.dtype, v),
        }
        for name, shape in self.indices(case).items():
            tensors[name] = Tensor("s32", shape)
        if self.mask_type:
            shape = tuple(case.get(f"mask_{axis}", case[axis]) for axis in masks.AXES)
            tensors["mask"] = Tensor(self.mask_type, shape)
        if self.sloped:
            shape = (case.get("slopes_batch", case["batch"]), case["heads"])
            tensors["slopes"] = Tensor("f32", shape)
        if self.has_sinks:
            tensors["sinks"] = Tensor("f32", (case["heads"],))
        tensors[OUTPUT] = Tensor(self.dtype, (*q[:-1], v[-1]))
        tensors["lse"] = Tensor("f32", (*q[:-3], case["heads"], case["queries"]), access="write")
        if self.has_bias:
            tensors["lse_error"] = tensors["lse"]
        return viewed(tensors, case)

    def sizes(self, arrays: Mapping[str, Tensor]) -> dict[str, int]:
        q, k = _shapes(arrays, 4, "(batch, seqlen, heads, head_dim)")
        batch, queries, heads, head_size = q
        _, keys, kv_heads, _ = k
        return cases.sized(batch, queries, keys, heads, kv_heads, head_size)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Shape]:
        case = self.sizes(arrays)
        heads = case["heads"]
        kv_heads = case["kv_heads"]
        is_multiple = heads % kv_heads == 0 if kv_heads else heads == 0
        if not is_multiple:
            raise ValueError(f"q's {heads} heads are no multiple of k's {kv_heads}")
        v_shape = arrays["v"].shape
        if v_shape and v_shape[-1] != case["head_size"]:
            case["v_head_size"] = v_shape[-1]
        if self.mask_type:
            case |= _broadcast_axes("mask", arrays["mask"].shape, case, masks.AXES, masks.AXES)
        if self.sloped:
            shape = arrays["slopes"].shape
            case |= _broadcast_axes("slopes", shape, case, ("batch", "heads"), ("batch",))
        case |= view_sizes(arrays, self.tensors(case), (*self.arrays, "mask"))
        return case, (*arrays["q"].shape[:-1], v_head_size(case))

    def band(self, queries: int, keys: int, scalars: Mapping[str, Any]) -> Band:
        """The keys that a sequence's corner and window leave."""
        edge = {"none": keys, "top_left": 0, "bottom_right": keys - queries}[self.corner]
        window = scalars.get("window", 4 * LONGEST) if self.windowed else 4 * LONGEST
        ahead = scalars.get("ahead", 0) if self.looks_ahead else 0
        return Band(edge + ahead, window + ahead)

    def timed_spans(self, case: Case) -> list[Span]:
        """Those of the timed inputs. Padding is on the right, and in cross-attention only keys have any."""
        q_lengths = [case["queries"]] * case["batch"]
        k_lengths = [case["keys"]] * case["batch"]
        if self.padded:
            k_lengths = padding.timed_lengths(case["batch"], case["keys"]).tolist()
            if case["queries"] == case["keys"]:
                q_lengths = k_lengths
        lengths = enumerate(zip(q_lengths, k_lengths, strict=True))
        return [(batch, slice(0, queries), slice(0, keys)) for batch, (queries, keys) in lengths]

    def lengths(self, case: Case) -> list[tuple[int, int]]:
        """Each timed sequence's queries and keys."""
        return [(length_of(q), length_of(k)) for _, q, k in self.timed_spans(case)]

    def scores(self, case: Case) -> float:
        """Those of the timed inputs that are neither masked nor padding."""
        if not self.mask_type:
            areas = [area.of_band(self.band(q, k, case), q, k) for q, k in self.lengths(case)]
            return case["heads"] * sum(areas)
        shape = self._stored_mask_shape(case)
        first, end = masks.timed_keys(case, shape)
        if shape[-1] == 1:
            end = end * case["keys"]
        first, end = (
            np.broadcast_to(each, (case["batch"], case["queries"])) for each in (first, end)
        )
        total = 0
        for batch, queries, keys in self.timed_spans(case):
            band = self.band(length_of(queries), length_of(keys), case)
            own_first = first[batch, queries] - keys.start
            own_end = end[batch, queries] - keys.start
            total += area.of_rows(band, own_first, own_end, length_of(keys))
        return case["heads"] * total

    def ops(self, case: Case) -> int:
        return round(2 * self.scores(case) * (case["head_size"] + v_head_size(case)))

    def unread_tokens(self, case: Case) -> tuple[int, int]:
        """The queries and keys of the timed inputs that a kernel has no need to read."""
        if not self.padded:
            return 0, 0
        lengths = self.lengths(case)
        queries = sum(case["queries"] - q for q, _ in lengths)
        return queries, sum(case["keys"] - k for _, k in lengths)

    def bytes(self, case: Case) -> int:
        queries, keys = self.unread_tokens(case)
        unread = {"q": queries, "o": queries, "grad": queries, "k": keys, "v": keys}
        total = super().bytes(case)
        for name, tensor in self.tensors(case).items():
            if name in unread:
                total -= Tensor(tensor.dtype, (unread[name], *tensor.shape[-2:])).nbytes
        return total

    def datasets(self, case: Case) -> Sequence[str]:
        tensors = self.tensors(case)
        if is_far(tensors):
            return ("peaked",)
        scores = self.ops(case) // (4 * case["head_size"])
        has_many_sequences = case["batch"] >= MANY_SEQUENCES and case["queries"] > FEW_QUERIES
        if max(scores, tensors["k"].size) >= MANY or has_many_sequences:
            return ("peaked", "random")
        applies = {
            # FP32 holds any sum of FP16 values.
            "huge_values": self.dtype == "bf16",
            # In FP32, a huge score leaves nothing of what is added to it.
            "huge": not (self.has_bias or self.sloped),
            "nan_keys": self.hides_keys,
        }
        return [name for name in operands.DATASETS if applies.get(name, True)]

    @property
    def hides_keys(self) -> bool:
        """Whether some query does not see some key of its batch."""
        return self.corner != "none" or self.padded or self.mask_type is not None

    def inputs(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> dict[str, Any]:
        jumps = case.get("jumps", 0)
        made = operands.operands(xp, rng, self.shapes(case), self.dtype, dataset, jumps)
        made |= self.numbers(case, dataset)
        made |= self.index_arrays(xp, rng, case, dataset)
        made |= self._hook_arrays(xp, rng, case, dataset)
        if dataset == "nan_keys":
            self.spoil_keys(made)
        if self.padded and dataset in hidden_nan.NAN_PADDING:
            self.spoil_padding(made)
        return made

    def index_arrays(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> dict[str, Array]:
        if not self.padded:
            return {}
        if dataset == "random":
            spans = self.timed_spans(case)
            q_ranges = np.array([(q.start, q.stop) for _, q, _ in spans], np.int32)
            k_ranges = np.array([(k.start, k.stop) for _, _, k in spans], np.int32)
        else:
            host = datasets.host_generator(rng)
            q_ranges = padding.probed_ranges(host, case["batch"], case["queries"])
            k_ranges = padding.probed_ranges(host, case["batch"], case["keys"])
        return {"q_ranges": xp.asarray(q_ranges), "k_ranges": xp.asarray(k_ranges)}

    def _hook_arrays(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> dict[str, Array]:
        made = {}
        if self.mask_type and dataset == "random":
            shape = self._stored_mask_shape(case)
            made["mask"] = masks.timed_mask(xp, rng, case, shape, self.mask_type)
        elif self.mask_type:
            shape = self._stored_mask_shape(case)
            made["mask"] = masks.probed_mask(xp, rng, shape, self.mask_type, dataset)
        if self.sloped:
            shape = self.tensors(case)["slopes"].shape
            made["slopes"] = xp.asarray(
                operands.slopes(datasets.host_generator(rng), shape, dataset)
            )
        if self.has_sinks:
            host = datasets.host_generator(rng)
            made["sinks"] = xp.asarray(operands.sinks(host, case["heads"], case["keys"], dataset))
        return made

    def _stored_mask_shape(self, case: Case) -> Shape:
        """An axis whose stride is 0 has one element to choose."""
        mask = self.tensors(case)["mask"]
        axes = zip(mask.shape, mask.element_strides, strict=True)
        return tuple(size if stride else min(size, 1) for size, stride in axes)

    def numbers(self, case: Case, dataset: str) -> dict[str, float]:
        usual = {
            "window": ceil_div(case["keys"], 3),
            "ahead": case["keys"] // 7,
            "cap": operands.CAPS.get(dataset, operands.USUAL_CAP),
            "scale": operands.scale_of(case["head_size"], dataset),
        }
        return {name: case.get(name, usual[name]) for name in self.scalars}

    def spoil_keys(self, inputs: Mapping[str, Any]) -> None:
        for each in self.sequences(inputs):
            hidden_nan.spoil_keys(each.k, each.v, len(each.q), each.logits.band, self.dtype)
        if self.mask_type:
            hidden_nan.spoil_masked_keys(
                inputs["k"], inputs["v"], inputs["mask"], self.mask_type, self.dtype
            )

    def spoil_padding(self, inputs: Mapping[str, Any]) -> None:
        for batch, queries, keys in self.spans(inputs):
            for name, real in (("q", queries), ("k", keys), ("v", keys)):
                hidden_nan.spoil_outside(inputs[name][batch], real, self.dtype)
            if self.has_bias and len(inputs["mask"]) == len(inputs["q"]):
                assert self.mask_type
                for axis, real in ((1, queries), (2, keys)):
                    bias = inputs["mask"][batch].swapaxes(0, axis)
                    if len(bias) > 1:
                        hidden_nan.spoil_outside(bias, real, self.mask_type)

    def spans(self, inputs: Mapping[str, Any]) -> list[Span]:
        if self.padded:
            return _spans_of(to_host(inputs["q_ranges"]), to_host(inputs["k_ranges"]))
        batch, queries = inputs["q"].shape[:2]
        return [(each, slice(0, queries), slice(0, inputs["k"].shape[1])) for each in range(batch)]

    def tokens(self, inputs: Mapping[str, Any], name: str, batch: int) -> Array:
        """q, k or v of one batch, as (seqlen, heads, head_dim)."""
        return inputs[name].reshape(with_batch_axis(inputs[name].shape))[batch]

    def sequences(self, inputs: Mapping[str, Any]) -> Iterator[Attended]:
        for number, (batch, queries, keys) in enumerate(self.spans(inputs)):
            q = self.tokens(inputs, "q", batch)[queries]
            k = self.tokens(inputs, "k", batch)[keys]
            v = self.tokens(inputs, "v", batch)[keys]
            logits = self._logits(inputs, number, queries, keys)
            yield Attended(batch, queries, keys, q, k, v, logits)

    def _logits(
        self, inputs: Mapping[str, Any], number: int, queries: slice, keys: slice
    ) -> Logits:
        xp = array_module(inputs["q"])
        shape = (inputs["q"].shape[-2], length_of(queries), length_of(keys))
        diagonal = 0 if self.corner == "top_left" else shape[2] - shape[1]
        logits = Logits(self.band(*shape[1:], inputs), inputs["scale"], diagonal, inputs.get("cap"))
        if self.mask_type:
            mask = inputs["mask"][number % len(inputs["mask"])]
            mask = mask if mask.shape[1] == 1 else mask[:, queries]
            mask = mask if mask.shape[2] == 1 else mask[:, :, keys]
            logits = replace(logits, mask=xp.broadcast_to(mask, shape), mask_type=self.mask_type)
        if self.sloped:
            slopes = inputs["slopes"][number % len(inputs["slopes"])]
            logits = replace(logits, slopes=decode(xp, slopes, "f32"))
        if self.has_sinks:
            logits = replace(logits, sinks=decode(xp, inputs["sinks"], "f32"))
        return logits

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Any], case: Case, dataset: str
    ) -> Mapping[str, Answer]:
        shape = with_batch_axis((*inputs["q"].shape[:-1], inputs["v"].shape[-1]))
        reference = Reference(xp, shape, self.dtype, exact_scores=dataset == "huge")
        for sequence in self.sequences(inputs):
            reference.add(sequence)
        makers = {"lse": reference.lse, "lse_error": reference.lse_error}
        tensors = self.tensors(case)
        return {OUTPUT: reference.out()} | {
            name: make() for name, make in makers.items() if name in tensors
        }

    def _with_layouts(self, probes: Sequence[Case], small: Case) -> list[Case]:
        """Adds a case whose heads lie apart, as PyTorch's do, and one that passes 2^31 elements."""
        tensors = self.tensors(small)
        apart = dict(small)
        for name in self.arrays:
            *batch, tokens, _, head_size = tensors[name].shape
            apart[f"{name}_stride{len(batch)}"] = head_size
            apart[f"{name}_stride{len(batch) + 1}"] = tokens * head_size
        far_arrays = self.arrays
        if self.mask_type:
            probes = cases.with_mask_layouts(probes, small)
            far_arrays = (*far_arrays, "mask")
        if self.sloped:
            apart["slopes_batch"] = 1
        return [*probes, apart, spread_out(small, tensors, far_arrays)]

    def probe_cases(self, preset: str) -> Sequence[Case]:
        if preset == "quick":
            return cases.FORWARD_PROBES[3:4]
        probes = [dict(case) for case in self.probed] or cases.FORWARD_PROBES
        return self._with_layouts(probes, cases.sized(3, 200, 300, 4, 2, 128))

    def cold_cases(self, preset: str) -> Sequence[Case]:
        return [dict(case) for case in self.timed] if preset == "full" else ()

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        is_headline = self.corner == "none" and cases.HEADLINE in self.cold_cases(preset)
        return [cases.HEADLINE] if is_headline and self.dtype == "bf16" else ()


class Packed(Forward):
    """`batch` sequences of any lengths lie end to end, and no array has a batch axis. `q_starts` and
    `k_starts` rise from 0 to the counts of tokens, which are the case's `queries` and `keys`.

    A timed case with `longest` has the sequences of the padded batch of that length.
    """

    def objection(self) -> str | None:
        if self.padded or self.mask_type:
            return "packed sequences take neither padded nor mask_type"
        return super().objection()

    def shapes(self, case: Case) -> tuple[Shape, Shape, Shape]:
        q, k, v = super().shapes(case)
        return q[1:], k[1:], v[1:]

    def indices(self, case: Case) -> dict[str, Shape]:
        return dict.fromkeys(("q_starts", "k_starts"), (case["batch"] + 1,))

    def sizes(self, arrays: Mapping[str, Tensor]) -> dict[str, int]:
        q, k = _shapes(arrays, 3, "(tokens, heads, head_dim)")
        queries, heads, head_size = q
        keys, kv_heads, _ = k
        batch = max(1, arrays["q_starts"].size - 1)
        return cases.sized(batch, queries, keys, heads, kv_heads, head_size)

    def _starts(self, case: Case, rng: np.random.Generator | None = None) -> tuple[Array, Array]:
        """Of the queries and of the keys. The timed ones follow from the case.

        With `rng`, there are empty sequences, and a sequence's two lengths differ.
        """
        batch = case["batch"]
        if rng is None and "longest" in case:
            ends = padding.timed_lengths(batch, case["longest"]).cumsum()
            q_cuts = ends[:-1] / ends[-1]
            k_cuts = q_cuts
        elif rng is None:
            q_cuts = np.random.default_rng(batch).random(batch - 1)
            k_cuts = q_cuts
        else:
            q_cuts = rng.integers(0, 2 * batch, batch - 1) / (2 * batch)
            k_cuts = rng.integers(0, 2 * batch, batch - 1) / (2 * batch)
        return _cut_at(q_cuts, case["queries"]), _cut_at(k_cuts, case["keys"])

    def timed_spans(self, case: Case) -> list[Span]:
        return _spans_between(*self._starts(case))

    @property
    def hides_keys(self) -> bool:
        return True

    def spoil_keys(self, inputs: Mapping[str, Any]) -> None:
        """Every other sequence is NaN throughout."""
        super().spoil_keys(inputs)
        for sequence in list(self.sequences(inputs))[1::2]:
            hidden_nan.spoil_whole(sequence.k, self.dtype)
            hidden_nan.spoil_whole(sequence.v, self.dtype)

    def index_arrays(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> dict[str, Array]:
        host = None if dataset == "random" else datasets.host_generator(rng)
        q_starts, k_starts = self._starts(case, host)
        return {"q_starts": xp.asarray(q_starts), "k_starts": xp.asarray(k_starts)}

    def spans(self, inputs: Mapping[str, Any]) -> list[Span]:
        return _spans_between(to_host(inputs["q_starts"]), to_host(inputs["k_starts"]))


def v_head_size(case: Case) -> int:
    return case.get("v_head_size", case["head_size"])


def _spans_of(q_ranges: Array, k_ranges: Array) -> list[Span]:
    pairs = enumerate(zip(q_ranges.tolist(), k_ranges.tolist(), strict=True))
    return [(batch, slice(*queries), slice(*keys)) for batch, (queries, keys) in pairs]


def _spans_between(q_starts: Array, k_starts: Array) -> list[Span]:
    pairs = zip(pairwise(q_starts.tolist()), pairwise(k_starts.tolist()), strict=True)
    return [(0, slice(*queries), slice(*keys)) for queries, keys in pairs]


def _cut_at(fractions: Array, tokens: int) -> Array:
    """The starts of the sequences that cuts at these fractions make of the tokens."""
    edges = np.array([0, *sorted(fractions), 1])
    return np.round(edges * tokens).astype(np.int32)


def _shapes(arrays: Mapping[str, Tensor], rank: int, axes: str) -> tuple[Shape, Shape]:
    q = arrays["q"].shape
    k = arrays["k"].shape
    if len(q) != rank or len(k) != rank:
        raise ValueError(f"q and k must be {axes}, and their shapes are {q} and {k}")
    return q, k


def _broadcast_axes(
    name: str, shape: Shape, case: Case, axes: Sequence[str], shared: Sequence[str]
) -> dict[str, int]:
    """What the case needs for an array with these axes, of which the `shared` may have one element."""
    allowed = [(case[axis], 1) if axis in shared else (case[axis],) for axis in axes]
    fits = len(shape) == len(axes) and all(map(tuple.__contains__, allowed, shape))
    if not fits:
        sizes = ", ".join(" or ".join(map(str, dict.fromkeys(each))) for each in allowed)
        raise ValueError(f"{name} must be ({', '.join(axes)}), which is ({sizes}), not {shape}")
    return {
        f"{name}_{axis}": 1 for axis, size in zip(axes, shape, strict=True) if size != case[axis]
    }
