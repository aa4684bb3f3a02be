"""The launch of few_rows.cu, which reads B at the speed of memory for an A of a few lines."""

from itertools import product
from pathlib import Path

from rooftile.parts.gemm.views import Work
from rooftile.spec import Function, Launch, Struct, ceil_div
from rooftile.spec.variants import power_of_two, variant

SOURCE = Path(__file__).with_name("few_rows.cu")
# As in few_rows.cu.
SIDE = 4
RUN = 8
THREADS = 256
WARP = 32
# By the most lines of A, the blocks that an SM's registers hold.
BLOCKS_PER_SM = {1: 4, 4: 2}
# Of a block's threads, along K and along an N that is contiguous. Fewer would read too short a run.
LEAST_ALONG = 8
LEAST_ACROSS = 4
# A thread waits for each of its runs in turn, which tiles that split K need not do.
MOST_SERIAL_RUNS = 4
LEAST_THREADS_PER_SM = 224


def _function(rows: int, major: str) -> Function:
    return variant(
        "gemm_f32_few_rows",
        SOURCE,
        "DADD",
        ("sm_90a",),
        ROWS=rows,
        K_MAJOR=int(major == "K"),
        THREADS=THREADS,
        BLOCKS_PER_SM=BLOCKS_PER_SM[rows],
    )


def variants() -> list[Function]:
    return [_function(rows, major) for rows, major in product(BLOCKS_PER_SM, ("K", "MN"))]


def takes(work: Work) -> bool:
    _, m, n = work.out.shape
    are_readable = work.a.is_aligned and work.a.major == "K" and work.b.is_aligned
    are_whole = work.k % SIDE == 0 and (work.b.major == "K" or n % SIDE == 0)
    return m <= max(BLOCKS_PER_SM) and work.k > 0 and are_readable and are_whole


def _rows(work: Work) -> int:
    return min(rows for rows in BLOCKS_PER_SM if work.out.shape[1] <= rows)


def _groups(work: Work) -> int:
    """Of the lines that a thread takes, in all batches."""
    batches, _, n = work.out.shape
    return batches * ceil_div(n, SIDE)


def _along(work: Work, sm_count: int) -> int:
    """As many threads as have a run each, and are on the SMs at once or make one warp."""
    resident = sm_count * BLOCKS_PER_SM[_rows(work)] * THREADS
    in_one_wave = power_of_two(resident // _groups(work) + 1) // 2
    most = THREADS if work.b.major == "K" else THREADS // LEAST_ACROSS
    wanted = max(in_one_wave, WARP)
    return max(LEAST_ALONG, min(most, wanted, power_of_two(ceil_div(work.k, RUN))))


def is_preferred(work: Work, sm_count: int) -> bool:
    """Unless most SMs would be idle, or in a batch of tiny GEMMs most of each block."""
    if not takes(work):
        return False
    along = _along(work, sm_count)
    batches, _, n = work.out.shape
    if batches > sm_count and 2 * n < SIDE * THREADS // along:
        return False
    fills_the_gpu = _groups(work) * along >= LEAST_THREADS_PER_SM * sm_count
    return fills_the_gpu or work.k <= MOST_SERIAL_RUNS * RUN * along


def launch(work: Work, problem: Struct, sm_count: int) -> Launch:
    batches, _, n = work.out.shape
    along = _along(work, sm_count)
    across = THREADS // along
    blocks_across = ceil_div(n, across * SIDE)
    params = Struct(problem=problem, across=across, along=along, blocks_across=blocks_across)
    function = _function(_rows(work), work.b.major)
    return Launch(function, (batches * blocks_across,), (THREADS,), (params,))
