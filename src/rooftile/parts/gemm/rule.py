"""`gemm/auto`'s rule: of its closed set of variants, the strategy with the least predicted time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from operator import itemgetter

from rooftile.formats import Array
from rooftile.parts.gemm.choices import (
    FEW_ROWS,
    NARROW_K,
    NARROW_TILES,
    SHALLOW_K,
    SKEWED_TILES,
    Choice,
    Traits,
    Variant,
    choices,
)
from rooftile.parts.gemm.cost import Constants, Sizes, Table, constants_of, least_time, microseconds
from rooftile.parts.gemm.hopper import LONGEST, cluster_tiles
from rooftile.parts.gemm.plans import Strategy, has_skewed_rows, plan_of
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.shortlist import Shortlist, likeness
from rooftile.parts.gemm.variants import targets_of, variants_of
from rooftile.parts.gemm.views import Work
from rooftile.spec import Case, Hardware, Plan, Unsupported, ceil_div
from rooftile.spec.symbols import cached_choice

MOST_REMEMBERED = 4096
# The most choices from the head of a shortlist that get the whole cost model.
MOST_PREDICTED = 8
# Of a GEMM whose N-major B is copied to K-major.
MOST_THIN_N = 16
MOST_THIN_K = 1024
LEAST_THIN_M = 8192
Timed = tuple[float, Strategy]


def tables_of(
    variants: Iterable[Variant], traits: Traits, hardware: Hardware, without: str = ""
) -> dict[str, Table]:
    """The choices of these variants, by kernel."""
    by_kernel: dict[str, list[Choice]] = {}
    for choice in choices(variants, traits, hardware, without):
        by_kernel.setdefault(choice.kernel, []).append(choice)
    return {kernel: Table(its, hardware) for kernel, its in by_kernel.items()}


@cache
def _tables(traits: Traits, hardware: Hardware, without: str) -> dict[str, Table]:
    return tables_of(variants_of(traits, hardware.target), traits, hardware, without)


@cache
def _shortlist(like: Sizes, hardware: Hardware, without: str, is_tail: bool) -> Shortlist | None:
    tables = _tables(like.traits, hardware, without)
    kernels = ("split_k",) if is_tail else ("persistent", "split_k", "mma")
    tiled = [tables[kernel] for kernel in kernels if kernel in tables]
    return Shortlist(tiled, like, hardware, constants_of(hardware.label)) if tiled else None


def _fastest(
    sizes: Sizes, hardware: Hardware, without: str, to_beat: float, *, is_tail: bool = False
) -> tuple[float, Choice] | None:
    """The fastest of the choices whose rough time is promising, if it takes less than `to_beat`."""
    c = constants_of(hardware.label)
    shortlist = _shortlist(likeness(sizes), hardware, without, is_tail)
    if not shortlist or not sizes.k:
        return None
    found = None
    predicted = 0
    for rough_time, row in shortlist.in_order(sizes, c):
        if rough_time >= to_beat or predicted == MOST_PREDICTED:
            break
        time = microseconds(row, sizes, hardware, c)
        # A choice that cannot run the GEMM does not count.
        predicted += time < math.inf
        if time < to_beat:
            to_beat = time
            found = time, row.choices[0]
    return found


def parts_of(sizes: Sizes, axis: int, cut: int) -> tuple[Sizes, Sizes]:
    """The main part and the tail. The main part pays for the copies."""
    rest = sizes._replace(copied_bytes=0, copies=0, copies_a=False)
    if axis == 1:
        return sizes._replace(m=cut), rest._replace(m=sizes.m - cut)
    columns = cut * (2 if sizes.traits.gated else 1)
    return sizes._replace(n=columns), rest._replace(n=sizes.n - columns)


def cuts(sizes: Sizes, hardware: Hardware) -> Iterator[Strategy]:
    """Strategies that lack only their tail.

    For each axis, the main part has the most rows or columns of tiles that need one wave less than the whole.
    """
    traits = sizes.traits
    if hardware.target != "sm_90a" or traits.seam_step or not sizes.k:
        return
    main = Choice("persistent", 128, 256, 2 if traits.straddles and not traits.is_batch else 1)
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
                    yield Strategy(main, None, axis, count * step // spread)
                break


def before_tail(main: Table, first: Sizes, hardware: Hardware, c: Constants) -> Array:
    """What the main part adds to its tail's time. The tail's launch is hidden behind it."""
    return microseconds(main, first, hardware, c) - c.launch - c.tail_overlap


@cache
def _row(choice: Choice, hardware: Hardware) -> Table:
    return Table([choice], hardware).row(0)


def _untiled(sizes: Sizes, tables: dict[str, Table]) -> Iterator[Table]:
    """The choices that no shortlist has."""
    yield tables["direct"].row(0)
    if "skewed" in tables and sizes.skewed_a:
        yield from map(tables["skewed"].row, range(len(SKEWED_TILES)))
    if "shallow" in tables and sizes.k <= SHALLOW_K:
        yield tables["shallow"].row(0)
    if "odd_rows" in tables and not sizes.fits_tma:
        yield tables["odd_rows"].row(0)
    if "unaligned" in tables and sizes.copies:
        yield tables["unaligned"].row(0)
    if "narrow" in tables and sizes.k <= NARROW_K:
        narrowest, widest = map(tables["narrow"].row, range(len(NARROW_TILES)))
        yield narrowest if sizes.n <= narrowest.tile_n else widest
    if "weighted_sum" in tables and sizes.m <= FEW_ROWS[0]:
        yield tables["weighted_sum"].row(0)
    if "few_rows" in tables and sizes.m <= FEW_ROWS[-1]:
        tile_m = next(count for count in FEW_ROWS if sizes.m <= count)
        for index, choice in enumerate(tables["few_rows"].choices):
            if choice.tile_m == tile_m:
                yield tables["few_rows"].row(index)


def choose(sizes: Sizes, hardware: Hardware, without: str) -> Timed:
    """It depends on nothing else, such as what has been compiled, so the same call takes the same kernel."""
    c = constants_of(hardware.label)
    rows = _untiled(sizes, _tables(sizes.traits, hardware, without))
    timed = [(microseconds(row, sizes, hardware, c), row.choices[0]) for row in rows]
    time, choice = min(timed, key=itemgetter(0))
    time, choice = _fastest(sizes, hardware, without, time) or (time, choice)
    strategy = Strategy(choice)
    for cut in () if without == "tail" else cuts(sizes, hardware):
        first, rest = parts_of(sizes, cut.axis, cut.cut)
        before = before_tail(_row(cut.main, hardware), first, hardware, c)
        if before + least_time(rest, hardware, c) >= time:
            continue
        if found := _fastest(rest, hardware, without, time - before, is_tail=True):
            tail_time, tail = found
            time = before + tail_time
            strategy = cut._replace(tail=tail)
    return time, strategy


@cached_choice(MOST_REMEMBERED)
def _strategy(sizes: Sizes, hardware: Hardware, without: str) -> Strategy:
    _, strategy = choose(sizes, hardware, without)
    return strategy


@cached_choice(MOST_REMEMBERED)
def _with_b_in_place(sizes: Sizes, exchanged: Sizes, hardware: Hardware) -> Strategy | None:
    """For the exchanged GEMM, if skewed.cu would take less time than a copy of B costs."""
    c = constants_of(hardware.label)
    timed = {
        choice: microseconds(_row(choice, hardware), exchanged, hardware, c)
        for choice in (Choice("skewed", *tile) for tile in SKEWED_TILES)
    }
    best = min(timed, key=timed.__getitem__)
    usual_time, _ = choose(sizes, hardware, "")
    # One more launch transposes the output.
    transposing = c.next_kernel + 2 * sizes.out_bytes / c.dram_rate
    return Strategy(best) if timed[best] + transposing < usual_time else None


def _may_exchange(work: Work, hardware: Hardware) -> bool:
    takes_any_layout = work.majors is None and not work.epilogue.steps
    return hardware.target == "sm_90a" and takes_any_layout and has_skewed_rows(work.b)


def _has_thin_b(work: Work) -> bool:
    """Only a K-major B has tiles as narrow as it is, and a copy of so small a matrix costs little."""
    batches, m, n = work.out.shape
    is_thin = n <= MOST_THIN_N and NARROW_K < work.k <= MOST_THIN_K and m >= LEAST_THIN_M
    may_copy = work.majors is None and batches == 1
    return may_copy and (work.a.major, work.b.major) == ("K", "MN") and is_thin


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
    if _has_thin_b(work):
        work = replace(work, majors=("K", "K"))
    sizes = Sizes.of(work)
    if _may_exchange(work, hardware):
        exchanged = work.exchanged
        if in_place := _with_b_in_place(sizes, Sizes.of(exchanged), hardware):
            return plan_of(exchanged, in_place, hardware)
    strategy = _strategy(sizes, hardware, without)
    return plan_of(work, strategy, hardware, dependent=without != "dependent_launch")
