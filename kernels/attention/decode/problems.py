"""Decoding: attention of each sequence's last few tokens, against a KV cache."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from rooftile import datasets
from rooftile.formats import Array, ArrayModule, to_host
from rooftile.spec import Case, Tensor, ceil_div
from rooftile.spec.problem import Shape

from .. import cases, padding
from ..forward.problems import Forward, Span
from ..logits import length_of


@dataclass(frozen=True)
class Decode(Forward):
    """The queries are the last tokens of sequences whose `lengths` are on the device. There is no lse,
    unless it `gives_lse`. k and v hold `keys` tokens for each; what lies past a length may be anything. If
    `padded`, so may what lies before a sequence's place in `starts`.

    If `paged`, they are (pages, page_tokens, heads, head_dim), and `page_table` has a row of pages for each
    sequence. The case's `page` is a page's tokens, and `pages` their count if it is not just enough.
    """

    paged: bool = False
    gives_lse: bool = False
    open_fields: ClassVar[tuple[str, ...]] = (*Forward.open_fields, "paged", "gives_lse")

    def shapes(self, case: Case) -> tuple[Shape, Shape, Shape]:
        q, k, v = super().shapes(case)
        if not self.paged:
            return q, k, v
        pool = (case.get("pages", math.prod(self.indices(case)["page_table"])), case["page"])
        return q, (*pool, *k[2:]), (*pool, *v[2:])

    def indices(self, case: Case) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {"lengths": (case["batch"],)}
        if self.paged:
            shapes["page_table"] = (case["batch"], case["keys"] // case["page"])
        if self.padded:
            shapes["starts"] = (case["batch"],)
        return shapes

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        left_out = () if self.gives_lse else ("lse", "lse_error")
        return {name: each for name, each in super().tensors(case).items() if name not in left_out}

    def sizes(self, arrays: Mapping[str, Tensor]) -> dict[str, int]:
        case = super().sizes(arrays)
        if not self.paged:
            return case
        pages, page = arrays["k"].shape[:2]
        if pages == 0 or page == 0:
            raise ValueError("k has no page")
        table_shape = arrays["page_table"].shape
        pages_per_sequence = table_shape[-1] if table_shape else 1
        return case | {"keys": page * pages_per_sequence, "page": page, "pages": pages}

    def timed_spans(self, case: Case) -> list[Span]:
        """Timed sequences end with the cache."""
        lengths = np.full(case["batch"], case["keys"])
        if self.padded:
            lengths = padding.timed_lengths(case["batch"], case["keys"])
        return _spans(case["queries"], case["keys"] - lengths, np.full_like(lengths, case["keys"]))

    def unread_tokens(self, case: Case) -> tuple[int, int]:
        read = [self._keys_read(span, case) for span in self.timed_spans(case)]
        return 0, sum(case["keys"] - length_of(keys) for keys in read)

    def _keys_read(self, span: Span, scalars: Mapping[str, Any]) -> slice:
        """From a sequence's start or the first query's window, to its end."""
        _, queries, keys = span
        band = self.band(length_of(queries), length_of(keys), scalars)
        first = keys.start + band.keys_of(queries, length_of(keys)).start
        return slice(first, keys.stop)

    def index_arrays(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> dict[str, Array]:
        """Sequences that are not timed have any length, and 0 and the longest are among those."""
        host = datasets.host_generator(rng)
        lengths = np.full(case["batch"], case["keys"], np.int32)
        starts = np.array([keys.start for _, _, keys in self.timed_spans(case)], np.int32)
        if dataset != "random":
            lengths[:] = host.integers(1, case["keys"] + 1, case["batch"])
            # Slices, since the batch may be smaller.
            lengths[1:2] = case["keys"]
            lengths[2:3] = 0
            starts[:] = host.integers(0, lengths * 2 // 3 + 1)
            # A start past the length leaves no key.
            starts[2:3] = case["keys"] // 2
            starts[3:4] = 0
        made = {"lengths": xp.asarray(lengths)}
        if self.padded:
            made["starts"] = xp.asarray(starts)
        return made

    def inputs(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> dict[str, Any]:
        if self.paged:
            in_order = replace(self, paged=False).inputs(xp, rng, case, dataset)
            return in_order | self._in_pages(xp, datasets.host_generator(rng), case, in_order)
        made = super().inputs(xp, rng, case, dataset)
        if dataset == "special":
            self.spoil_padding(made)
        return made

    def _in_pages(
        self, xp: ArrayModule, host: np.random.Generator, case: Case, in_order: Mapping[str, Array]
    ) -> dict[str, Array]:
        """k and v in shuffled pages, and their table."""
        pool_shapes = dict(zip("kv", self.shapes(case)[1:], strict=True))
        table_shape = self.indices(case)["page_table"]
        shuffled = host.permutation(pool_shapes["k"][0])
        pages = shuffled[: math.prod(table_shape)].astype(np.int32)
        paged = {}
        for name, shape in pool_shapes.items():
            paged[name] = xp.zeros(shape, in_order[name].dtype)
            paged[name][xp.asarray(pages)] = in_order[name].reshape(-1, *shape[1:])
        # Servers leave -1 where a sequence has no page yet, or has given one back.
        table = pages.reshape(table_shape)
        for row, span in zip(table, self.spans(in_order), strict=True):
            keys = self._keys_read(span, in_order)
            row[: keys.start // case["page"]] = -1
            row[ceil_div(keys.stop, case["page"]) :] = -1
        paged["page_table"] = xp.asarray(table)
        return paged

    def spans(self, inputs: Mapping[str, Any]) -> list[Span]:
        lengths = to_host(inputs["lengths"])
        starts = to_host(inputs["starts"]) if self.padded else np.zeros_like(lengths)
        return _spans(inputs["q"].shape[1], np.minimum(starts, lengths), lengths)

    def tokens(self, inputs: Mapping[str, Any], name: str, batch: int) -> Array:
        if name == "q" or not self.paged:
            return inputs[name][batch]
        return inputs[name][inputs["page_table"][batch]].reshape(-1, *inputs[name].shape[2:])

    def probe_cases(self, preset: str) -> Sequence[Case]:
        probes = [dict(case) for case in self.probed] or cases.DECODE_PROBES
        small = cases.sized(3, 2, 192, 4, 2, 128)
        if self.paged:
            probes = [case | {"page": 16} for case in probes]
            small["page"] = 48
        return probes[1:2] if preset == "quick" else self._with_layouts(probes, small)


def _spans(queries: int, starts: Array, ends: Array) -> list[Span]:
    keys = map(slice, starts.tolist(), ends.tolist())
    return [(batch, slice(0, queries), own) for batch, own in enumerate(keys)]
