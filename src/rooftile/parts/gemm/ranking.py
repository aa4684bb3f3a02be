"""Predicts every strategy of some variants, where the rule predicts a few. The scripts and the tests use it."""

from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np

from rooftile.formats import Array
from rooftile.parts.gemm.choices import Traits, candidates, unlisted
from rooftile.parts.gemm.cost import Constants, Sizes, Table, microseconds
from rooftile.parts.gemm.plans import Strategy
from rooftile.parts.gemm.rule import Timed, before_tail, cuts, parts_of, tables_of
from rooftile.spec import Hardware, ceil_div


@cache
def every_table(traits: Traits, hardware: Hardware) -> dict[str, Table]:
    """With all the candidates, whether or not the rule has them."""
    variants = list(unlisted(traits, hardware.target))
    if hardware.target == "sm_90a":
        variants += candidates(traits)
    return tables_of(variants, traits, hardware)


def with_tails(
    cut: Strategy, tails: Table, sizes: Sizes, hardware: Hardware, c: Constants
) -> Array:
    first, rest = parts_of(sizes, cut.axis, cut.cut)
    before = before_tail(Table([cut.main], hardware), first, hardware, c)
    return before + microseconds(tails, rest, hardware, c)


def predictions(
    tables: Mapping[str, Table], sizes: Sizes, hardware: Hardware, c: Constants
) -> Iterator[tuple[Strategy | None, Table, Array]]:
    """Each table with its choices' times. They are tails if it comes with a cut."""
    for table in tables.values():
        yield None, table, microseconds(table, sizes, hardware, c)
    if "split_k" in tables:
        for cut in cuts(sizes, hardware):
            yield cut, tables["split_k"], with_tails(cut, tables["split_k"], sizes, hardware, c)


def ranked(sizes: Sizes, hardware: Hardware, c: Constants, count: int = 1) -> list[Timed]:
    """Of all the candidates: the best `count` of each kernel, and some with a tail, the fastest first."""
    found = []
    for cut, table, times in predictions(every_table(sizes.traits, hardware), sizes, hardware, c):
        for at in np.argsort(times, kind="stable")[: ceil_div(count, 4) if cut else count]:
            choice = table.choices[at]
            if np.isfinite(times[at]):
                found.append(
                    (float(times[at]), cut._replace(tail=choice) if cut else Strategy(choice))
                )
    return sorted(found, key=lambda each: each[0])
