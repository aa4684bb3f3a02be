"""`gemm/auto`'s rule: the strategy with the least predicted time."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import groupby

import numpy as np

from rooftile.formats import Array
from rooftile.parts.gemm.choices import Choice, Traits, choices
from rooftile.parts.gemm.cost import Constants, Sizes, Table, constants_of, microseconds
from rooftile.parts.gemm.hopper import LONGEST, cluster_tiles
from rooftile.parts.gemm.plans import Strategy, plan_of
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.views import Work
from rooftile.spec import Case, Hardware, Plan, Unsupported, ceil_div, targets_from

MOST_REMEMBERED = 4096
Timed = tuple[float, Strategy]


@cache
def _tables(traits: Traits, hardware: Hardware, without: str) -> dict[str, Table]:
    kinds = groupby(choices(traits, hardware, without), lambda choice: choice.kernel)
    return {kernel: Table(list(each), hardware) for kernel, each in kinds}


def _fastest(table: Table, times: Array, count: int) -> list[tuple[float, Choice]]:
    order = np.argsort(times, kind="stable")[:count] if count > 1 else [times.argmin()]
    return [(float(times[at]), table.choices[at]) for at in order if np.isfinite(times[at])]


def parts_of(sizes: Sizes, axis: int, cut: int) -> tuple[Sizes, Sizes]:
    """The main part and the tail. The main part pays for the copies."""
    rest = sizes._replace(copied_bytes=0, copies=0)
    if axis == 1:
        return sizes._replace(m=cut), rest._replace(m=sizes.m - cut)
    columns = cut * (2 if sizes.traits.gated else 1)
    return sizes._replace(n=columns), rest._replace(n=sizes.n - columns)


def _cuts(sizes: Sizes, main: Choice, hardware: Hardware) -> Iterator[tuple[int, int]]:
    """For each axis, the most rows or columns of tiles that need one wave less than the whole."""
    room = hardware.sm_count // main.group
    tile = (main.tile_m, main.tile_n, main.group)
    full = sizes.batches * cluster_tiles(sizes.m, sizes.n, *tile) // room * room
    for axis, extent, step in ((1, sizes.m, main.tile_m), (2, sizes.n, main.tile_n)):
        across = ceil_div(sizes.n, main.tile_n) if axis == 1 else ceil_div(sizes.m, main.tile_m)
        for count in range(full * main.group // (sizes.batches * across), 0, -1):
            sides = (count * step, sizes.n) if axis == 1 else (sizes.m, count * step)
            if sizes.batches * cluster_tiles(*sides, *tile) <= full:
                if count * step < extent:
                    spread = 2 if axis == 2 and sizes.traits.gated else 1
                    yield axis, count * step // spread
                break


def with_tail(
    main: Choice, axis: int, cut: int, tails: Table, sizes: Sizes, hardware: Hardware, c: Constants
) -> Array:
    """The time with each of these tails, whose launch is hidden behind the main part."""
    first, rest = parts_of(sizes, axis, cut)
    alone = microseconds(_single(main, hardware), first, hardware, c)
    return alone + microseconds(tails, rest, hardware, c) - c.launch - c.tail_overlap


@cache
def _single(choice: Choice, hardware: Hardware) -> Table:
    return Table([choice], hardware)


def ranked(
    sizes: Sizes, hardware: Hardware, c: Constants, without: str = "", count: int = 1
) -> list[Timed]:
    """The best `count` choices of each kernel, and those with a tail, the fastest first."""
    tables = _tables(sizes.traits, hardware, without)
    found = [
        (time, Strategy(choice))
        for table in tables.values()
        for time, choice in _fastest(table, microseconds(table, sizes, hardware, c), count)
    ]
    may_have_tail = without != "tail" and not sizes.traits.seam_step
    if "persistent" in tables and sizes.k and may_have_tail:
        main = Choice("persistent", 128, 256, 1 + sizes.traits.straddles)
        for axis, cut in _cuts(sizes, main, hardware):
            times = with_tail(main, axis, cut, tables["split_k"], sizes, hardware, c)
            tails = _fastest(tables["split_k"], times, ceil_div(count, 4))
            found += [(time, Strategy(main, tail, axis, cut)) for time, tail in tails]
    return sorted(found, key=lambda each: each[0])


@lru_cache(MOST_REMEMBERED)
def choose(sizes: Sizes, hardware: Hardware, without: str) -> Strategy:
    return ranked(sizes, hardware, constants_of(hardware.label), without)[0][1]


def targets_of(problem: Gemm) -> tuple[str, ...]:
    return targets_from("sm_80") if problem.dtype in ("f16", "bf16") else ("sm_90a",)


def plan(problem: Gemm, case: Case, hardware: Hardware, without: str = "") -> Plan | Unsupported:
    if hardware.target not in targets_of(problem):
        return Unsupported(f"needs {' or '.join(targets_of(problem))}, not {hardware.target}")
    if "batch" in case and not problem.epilogue.takes_batches:
        return Unsupported("this epilogue takes no batch")
    if "batch" in case and len(problem.b_names) > 1:
        return Unsupported("several weight matrices take no batch")
    work = Work.of(problem, case)
    if not all(
        0 <= size <= LONGEST
        for size in (*work.out.shape, work.out.shape[2] * problem.epilogue.spread, work.k)
    ):
        return Unsupported(f"M, N, K and the batch must be at most {LONGEST:,}")
    if not all(work.out.shape):
        return Plan(())
    strategy = choose(Sizes.of(work), hardware, without)
    return plan_of(work, strategy, hardware, dependent=without != "dependent_launch")
