"""Attention as cuDNN's graphs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rooftile.formats import array_module, encode
from rooftile.spec import (
    OUTPUT,
    Binder,
    Call,
    Case,
    Hardware,
    Library,
    Operands,
    Returned,
    Tensor,
    Unsupported,
    ceil_div,
    outputs_of,
)
from rooftile.spec.cudnn import Graph, Scalars, cudnn_library, with_axes

from ..backward.problems import Backward
from ..decode.problems import Decode
from ..forward.problems import Forward, Packed
from .rivals import HIDDEN, Outputs, Tidied, assumed, lacking, timed_mask

# cuDNN's arrays are (batch, heads, seqlen, head_dim). These are ours, by their rank.
AXES = {4: (0, 2, 1, 3), 3: (0, 1, 2, None), 2: (0, None, 1, None), 1: (0, None, None, None)}
# The arrays that have a row for each key.
BY_KEY = ("k", "v", "dk", "dv")
# Its own tests round the count of packed tokens up to this.
TOKEN_MULTIPLE = 64


class Operation:
    """The nodes and the options of one case's attention, in either pass."""

    def __init__(self, problem: Forward, graph: Graph, case: Case, scalars: Scalars) -> None:
        self._problem = problem
        self._graph = graph
        self._case = case
        self._scalars = scalars
        self._tensors = problem.tensors(case)
        self._q_lengths, self._k_lengths = np.transpose(problem.lengths(case))

    def input(self, name: str) -> Any:
        return self._with_offsets(name, self._graph.input(name, self._view(name)))

    def output(self, name: str, node: Any) -> None:
        self._graph.output(name, node, self._view(name))
        self._with_offsets(name, node)

    def _lengths(self, name: str) -> np.ndarray:
        lengths: np.ndarray = self._k_lengths if name in BY_KEY else self._q_lengths
        return lengths

    def _view(self, name: str) -> Tensor:
        tensor = self._tensors[name]
        if name == "mask":
            return tensor
        if not isinstance(self._problem, Packed):
            return with_axes(tensor, *AXES[len(tensor.shape)])
        # Packed sequences are declared as a padded batch, and the tokens come first in its lse too.
        row = (self._case["heads"], 1) if name == "lse" else tensor.shape[1:]
        padded = Tensor(tensor.dtype, (self._case["batch"], int(self._lengths(name).max()), *row))
        return with_axes(padded, *AXES[4])

    def _with_offsets(self, name: str, node: Any) -> Any:
        if isinstance(self._problem, Packed):
            _, heads, _, head_size = self._view(name).shape
            offsets = [0, *(self._lengths(name).cumsum() * heads * head_size).tolist()]
            node.set_ragged_offset(self._graph.integers(f"{name}_offsets", offsets))
        return node

    def options(self) -> dict[str, Any]:
        options = {"attn_scale": self._scalars["scale"], **self._length_options()}
        if self._problem.has_bias:
            options["bias"] = self.input("mask")
        elif self._problem.mask_type:
            # It takes no boolean mask, and the conversion is not in its time.
            dtype = self._problem.dtype
            seen, hidden = encode(np, [0, HIDDEN], dtype)
            bias = np.where(timed_mask(self._problem, self._case), seen, hidden)
            options["bias"] = self._graph.constant("bias", bias, dtype)
        return options | (self._cap_options() if self._problem.capped else self._band_options())

    def _length_options(self) -> dict[str, Any]:
        problem = self._problem
        if not (problem.padded or isinstance(problem, Decode | Packed)):
            return {}
        counts = self._graph.integers("query_counts", self._q_lengths.tolist())
        options = {"use_padding_mask": True, "seq_len_q": counts}
        if isinstance(problem, Decode):
            options["seq_len_kv"] = self.input("lengths")
        else:
            options["seq_len_kv"] = self._graph.integers("key_counts", self._k_lengths.tolist())
        if "page_table" in self._tensors:
            table = self.input("page_table")
            options["paged_attention_k_table"] = table
            options["paged_attention_v_table"] = table
            options["paged_attention_max_seq_len_kv"] = self._case["keys"]
        return options

    def _band_options(self) -> dict[str, Any]:
        problem = self._problem
        case = self._case
        # From the bottom right, one query sees every key, and a mask would only rule plans out.
        sees_all = problem.corner == "bottom_right" and case["queries"] == 1
        if problem.corner == "none" or (sees_all and not problem.windowed):
            return {}
        is_square = case["queries"] == case["keys"] and not isinstance(problem, Decode)
        corner = "TOP_LEFT" if is_square else problem.corner.upper()
        return {
            "diagonal_alignment": getattr(self._graph.cudnn.diagonal_alignment, corner),
            "diagonal_band_right_bound": self._scalars.get("ahead", 0),
            "diagonal_band_left_bound": self._scalars.get("window"),
        }

    def _cap_options(self) -> dict[str, Any]:
        """A score modifier rules its own masks out, so it makes the causal one too."""
        types = self._graph.cudnn.data_type
        cap = self._graph.number("cap", self._scalars["cap"])
        inverse = self._graph.number("inverse_cap", 1 / self._scalars["cap"])
        is_causal = self._problem.corner != "none"
        hidden = self._graph.number("hidden", HIDDEN) if is_causal else None

        def modify(graph: Any, scores: Any) -> Any:
            capped = graph.mul(a=graph.tanh(input=graph.mul(a=scores, b=inverse)), b=cap)
            if not is_causal:
                return capped
            query = graph.gen_index(input=capped, axis=2).set_data_type(types.INT32)
            key = graph.gen_index(input=capped, axis=3).set_data_type(types.INT32)
            is_seen = graph.cmp_ge(input=query, comparison=key, compute_data_type=types.BOOLEAN)
            is_seen.set_data_type(types.BOOLEAN)
            return graph.binary_select(input0=capped, input1=hidden, mask=is_seen)

        return {"score_mod": modify}


def _rounded_up(tokens: int) -> int:
    return ceil_div(tokens, TOKEN_MULTIPLE) * TOKEN_MULTIPLE


def describe(problem: Forward, graph: Graph, case: Case, scalars: Scalars) -> None:
    operation = Operation(problem, graph, case, scalars)
    gives_lse = "lse" in problem.tensors(case)
    inputs = [operation.input(name) for name in "qkv"]
    out, lse = graph.frontend.sdpa(*inputs, generate_stats=gives_lse, **operation.options())
    operation.output(OUTPUT, out)
    if gives_lse:
        operation.output("lse", lse)


def describe_backward(problem: Forward, graph: Graph, case: Case, scalars: Scalars) -> None:
    operation = Operation(problem, graph, case, scalars)
    inputs = [operation.input(name) for name in ("q", "k", "v", "o", "grad", "lse")]
    options = operation.options()
    if isinstance(problem, Packed):
        # Or it clears a workspace for the padded batch.
        options["max_total_seq_len_q"] = _rounded_up(case["queries"])
        options["max_total_seq_len_kv"] = _rounded_up(case["keys"])
    results = graph.frontend.sdpa_backward(*inputs, **options)
    for name, node in zip(("dq", "dk", "dv"), results, strict=True):
        operation.output(name, node)


def _declines(problem: Forward, case: Case) -> str | None:
    if problem.has_sinks or (problem.capped and isinstance(problem, Backward)):
        return "its Python frontend has no sinks, and no score modifier in the backward pass"
    if problem.sloped:
        return "it makes ALiBi's slopes itself, and takes no others"
    if problem.capped:
        is_plain = not isinstance(problem, Decode | Packed) and case["queries"] == case["keys"]
        if problem.windowed or problem.looks_ahead or problem.padded or not is_plain:
            return "beside a soft cap it is given no mask but a square's causal one"
    tensors = problem.tensors(case)
    if isinstance(problem, Packed) and not all(each.contiguous for each in tensors.values()):
        return "its packed sequences are declared as contiguous"
    return lacking(problem)


def _bind(problem: Forward, case: Case, binder: Binder, operands: Operands) -> Call:
    """Around its call, for what it leaves undone or lays out in another way."""
    outputs = {name: operands[name] for name in outputs_of(problem.tensors(case))}
    lse = operands.get("lse")
    by_token = None
    if isinstance(problem, Packed):
        by_token = array_module(lse).zeros((_rounded_up(case["queries"]), case["heads"]), "f4")
        operands = {**operands, "lse": by_token}
        by_token = by_token[: case["queries"]]
    call = binder(operands)

    def fetch() -> Outputs:
        if by_token is not None and "lse" in outputs:
            outputs["lse"][...] = by_token.T
        return dict(outputs)

    def run() -> Returned:
        if by_token is not None and "lse" not in outputs:
            # This small copy is in its time.
            by_token.T[...] = lse
        call()
        return Returned(Tidied(problem, case, fetch))

    return run


def cudnn_baseline(problem: Forward) -> Library:
    library = cudnn_library(
        problem,
        partial(describe_backward if isinstance(problem, Backward) else describe, problem),
        partial(problem.numbers, dataset="random"),
        partial(_declines, problem),
    )
    if not (assumed(problem) or problem.has_bias):
        return library

    def variants(case: Case, hardware: Hardware) -> Mapping[str, Binder] | Unsupported:
        plans = library.variants(case, hardware)
        if isinstance(plans, Unsupported):
            return plans
        return {name: partial(_bind, problem, case, binder) for name, binder in plans.items()}

    return replace(library, variants=variants, assumes=assumed(problem))
