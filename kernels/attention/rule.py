"""Which cases the kernels take, their tiles, and the rule that chooses among them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from rooftile.spec import (
    Case,
    Function,
    Hardware,
    Plan,
    Unsupported,
    ceil_div,
    outputs_of,
    targets_from,
)

from .backward.launches import backward, backward_variants
from .decode.launches import STEP_KEYS, TILE_ROWS, decode, decode_variants
from .decode.problems import Decode
from .forward import launches
from .forward.launches import Tile
from .forward.problems import LONGEST, Forward, Packed
from .packed_maps import within_sequences
from .work import CHECK_STARTS, HEAD_DIMS, Form, Work, check_starts

# By head size, each with the time for one score on a long sequence, beside the first's.
HOPPER_TILES = {
    64: {Tile(192, 128, 2, 4): 1.0, Tile(256, 64, 2, 6): 1.05, Tile(128, 128, 2, 4): 1.14},
    128: {Tile(128, 128, 2, 2): 1.0},
    256: {Tile(128, 80, 1, 2): 1.0},
}
# Up to this many rows for a KV head, reading K and V takes longer than multiplying them.
MOST_DECODED_ROWS = 2 * TILE_ROWS
MOST_GRID_ROWS = 65535
Step = Callable[[Work], Plan | Unsupported]
# All that a step may launch for one head size, on a target.
StepVariants = Callable[[Form, str], Iterable[Function]]


def tile_of(work: Work) -> Tile:
    """The one with the least work, padding included."""
    sequences = work.case["batch"] if work.is_packed else 1
    queries = ceil_div(work.case["queries"], sequences)
    keys = ceil_div(work.case["keys"], sequences)

    def cost(tile: Tile) -> float:
        waves = ceil_div(work.tiles(tile.queries), work.hardware.sm_count)
        # A consumer with no rows skips the tile, and the others make up half of the time.
        busy_rows = ceil_div(queries, 64) * 64 / ceil_div(queries, tile.queries)
        rows = (tile.queries + busy_rows) / 2
        if work.problem.corner == "none":
            seen = ceil_div(keys, tile.keys) * tile.keys
        else:
            seen = keys - min(queries, keys) // 2 + tile.keys
        return HOPPER_TILES[work.head_dim][tile] * waves * rows * seen

    return min(HOPPER_TILES[work.head_dim], key=cost)


def specialised(work: Work, **switches: bool) -> Plan:
    return launches.specialised(work, tile_of(work), **switches)


def _can_decode(form: Form) -> bool:
    return not form.is_packed and not form.problem.windowed


def auto_variants(form: Form, target: str) -> Iterator[Function]:
    problem = form.problem
    # On any target, it also takes a call with no keys.
    yield launches.mma_function(form)
    if _can_decode(form):
        yield from decode_variants(form, paged=isinstance(problem, Decode) and problem.paged)
    if target == "sm_90a" and not isinstance(problem, Decode):
        for tile in HOPPER_TILES[form.head_dim]:
            yield launches.specialised_function(form, tile)


def auto(work: Work) -> Plan:
    has_few_rows = work.case["queries"] * work.group <= MOST_DECODED_ROWS
    if isinstance(work.problem, Decode) or (has_few_rows and _can_decode(work.form)):
        return decode(work)
    if work.hardware.target != "sm_90a":
        return launches.mma(work)
    return specialised(work)


LADDER: dict[str, Step] = {
    "mma": launches.mma,
    "wgmma_tma": lambda work: launches.wgmma_tma(work, tile_of(work)),
    "specialised": partial(
        specialised, overlap=False, ping_pong=False, persistent=False, lazy=False
    ),
    "overlapped": partial(specialised, ping_pong=False, persistent=False, lazy=False),
    "ping_pong": partial(specialised, persistent=False, lazy=False),
    "persistent": partial(specialised, lazy=False),
    "lazy_maximum": specialised,
}
BACKWARD_STEPS: dict[str, tuple[Step, StepVariants]] = {
    "auto": (backward, backward_variants),
    "deterministic": (
        partial(backward, deterministic=True),
        partial(backward_variants, deterministic=True),
    ),
}


def variants(of_step: StepVariants, problem: Forward, target: str) -> Iterator[Function]:
    for head_dim in HEAD_DIMS:
        yield from of_step(Form(problem, head_dim), target)
    if isinstance(problem, Packed):
        yield CHECK_STARTS


def _is_readable(work: Work, name: str) -> bool:
    tensor = work.tensors[name]
    strides = work.strides(name)
    is_aligned = all(elements % 8 == 0 for elements in (tensor.offset, *strides))
    return tensor.element_strides[-1] == 1 and 0 not in strides and is_aligned


def _objection(work: Work) -> str | None:
    case = work.case
    if case["head_size"] % 8 or not 0 < case["head_size"] <= HEAD_DIMS[-1]:
        return f"the head size must be a multiple of 8, up to {HEAD_DIMS[-1]}"
    rows = case["queries"] * work.group
    if max(rows, case["keys"], work.tiles(64)) > LONGEST:
        return f"lengths must be at most {LONGEST:,}"
    if case.get("page", STEP_KEYS) % STEP_KEYS:
        return f"a page must be a multiple of {STEP_KEYS} tokens"
    if isinstance(work.problem, Decode) and rows > MOST_GRID_ROWS * TILE_ROWS:
        return "there are too many queries to decode"
    for name in work.problem.arrays:
        if work.tensors[name].size and not _is_readable(work, name):
            return (
                f"{name}'s heads must be distinct, contiguous and aligned to 16 bytes; pass a copy"
            )
    return None


def plan(step: Step, problem: Forward, case: Case, hardware: Hardware) -> Plan | Unsupported:
    work = Work(problem, case, hardware)
    if hardware.target not in targets_from("sm_80"):
        return Unsupported(f"needs sm_80 or later, not {hardware.target}")
    if not any(work.tensors[name].size for name in outputs_of(work.tensors)):
        return Plan(())
    if objection := _objection(work):
        return Unsupported(objection)
    if case["keys"] == 0 and "dq" not in work.tensors:
        # TMA has no descriptor for an empty array.
        step = launches.mma
    planned = step(work)
    if isinstance(planned, Plan) and work.is_packed:
        planned = within_sequences(planned)
        return replace(planned, launches=(check_starts(work), *planned.launches))
    return planned
