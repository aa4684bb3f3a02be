"""Which cases the kernels take, their tiles, and the rule that chooses among them."""

from collections.abc import Callable, Iterable, Iterator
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

from .answer import with_batch_axis
from .backward.launches import backward, backward_variants
from .decode.launches import STEP_KEYS, TILE_ROWS, decode, decode_variants
from .decode.problems import Decode
from .forms import DIMS, Dims, Form, MaskPath, forms_of
from .forward import launches
from .forward.launches import Tile
from .forward.problems import LONGEST, Forward, v_head_size
from .head_maps import MOST_COORDINATE, last_end
from .work import Work

# By head size, each with the time for one score on a long sequence, beside the first's.
HOPPER_TILES = {
    Dims(64, 64): {
        Tile(192, 128, 2, 4): 1.0,
        Tile(256, 64, 2, 6): 1.03,
        Tile(128, 128, 2, 4): 1.14,
        Tile(192, 80, 3, 6): 1.07,
        Tile(128, 80, 4, 6): 1.25,
    },
    Dims(96, 96): {Tile(128, 128, 2, 2): 1.0},
    Dims(128, 128): {Tile(128, 128, 2, 2): 1.0},
    Dims(192, 128): {Tile(128, 128, 1, 2): 1.0},
    Dims(256, 256): {Tile(128, 80, 1, 2): 1.0, Tile(128, 64, 1, 2): 1.0},
}
# For short sequences, where a persistent block would mostly wait for its own loads. Only the narrow
# one leaves registers for a mask's values.
SHORT_TILE = Tile(64, 128, 1, 1)
NARROW_TILE = Tile(64, 64, 1, 2)
SHORT_BLOCKS_PER_SM = 4
# Under a mask, the narrow tile is quicker up to so many tokens.
MOST_MASKED_TOKENS = 192
MOST_MASKED_TOKENS_IN_ONE_WAVE = 256
# The persistent tiles of 80 keys are quicker on the lengths that need them.
SUITED_TO_80 = (65, 80)
# A tile's start and end take as long as this many keys.
TILE_OVERHEAD_KEYS = 180
# A window is a scalar of the call, so a plan does not know it.
USUAL_WINDOW = 512
# Up to this many rows for a KV head, reading K and V takes longer than multiplying them.
MOST_DECODED_ROWS = 2 * TILE_ROWS
# The other kernels read K and V once for each query head, which for so few queries is far more often.
MOST_QUERIES_OF_ANY_GROUP = 2
MOST_GRID_ROWS = 65535
Step = Callable[[Work], Plan | Unsupported]
# All that a step may launch for one form of a problem, on a target.
StepVariants = Callable[[Forward, Form, str], Iterable[Function]]


def tiles_of(form: Form) -> list[Tile]:
    """Those that have room for the problem's features, and can gain on it."""
    tiles = list(HOPPER_TILES[form.dims])
    if form.dims.head == 256:
        # The wider block leaves no registers for a window, a cap or a mask.
        return [tile for tile in tiles if tile.keys == (64 if form.is_general else 80)]
    if form.is_general or form.is_ragged:
        # Blocks of 80 pay only on lengths that they fit, such as CLIP's 77 tokens.
        tiles = [tile for tile in tiles if tile.keys != 80]
    if form.mask == MaskPath.STAGED and form.dims.head > 64:
        # The mask's stages take the shared memory of Q's second.
        return [tile._replace(q_stages=1) for tile in tiles]
    if form.mask:
        # Only two consumers have the registers.
        return [tile for tile in tiles if tile.queries == 128]
    return tiles


def tile_of(work: Work) -> Tile:
    """The one with the least work, padding included."""
    tiles = tiles_of(work.form)
    if len(tiles) == 1:
        return tiles[0]
    sequences = work.case["batch"] if work.is_packed else 1
    queries = ceil_div(work.case["queries"], sequences)
    keys = ceil_div(work.case["keys"], sequences)

    def cost(tile: Tile) -> float:
        waves = ceil_div(work.tiles(tile.queries), work.hardware.sm_count)
        # A consumer with no rows skips the tile, and the others make up half of the time.
        busy_rows = ceil_div(queries, 64) * 64 / ceil_div(queries, tile.queries)
        rows = (tile.queries + busy_rows) / 2
        seen = keys + tile.keys if work.is_ragged else ceil_div(keys, tile.keys) * tile.keys
        if work.problem.corner != "none":
            seen = min(seen, keys - min(queries, keys) // 2 + tile.keys)
        if work.problem.windowed:
            seen = min(seen, USUAL_WINDOW + tile.keys)
        return HOPPER_TILES[work.form.dims][tile] * waves * rows * (seen + TILE_OVERHEAD_KEYS)

    return min(tiles, key=cost)


def specialised(work: Work, **switches: bool) -> Plan:
    return launches.specialised(work, tile_of(work), **switches)


def _short_tiles(form: Form) -> tuple[Tile, ...]:
    if form.dims != Dims(64, 64) or form.is_ragged:
        return ()
    if form.mask:
        return (NARROW_TILE,)
    return () if form.is_general else (NARROW_TILE, SHORT_TILE)


def _short_tile(work: Work) -> Tile | None:
    """If the sequences are short enough for one."""
    if not _short_tiles(work.form):
        return None
    keys = work.case["keys"]
    tokens = max(work.case["queries"], keys)
    if work.form.mask:
        wave = SHORT_BLOCKS_PER_SM * work.hardware.sm_count
        is_one_wave = work.tiles(NARROW_TILE.queries) <= wave
        most_tokens = MOST_MASKED_TOKENS_IN_ONE_WAVE if is_one_wave else MOST_MASKED_TOKENS
        return NARROW_TILE if tokens <= most_tokens else None
    least, most = SUITED_TO_80
    if tokens > SHORT_TILE.keys or least <= keys <= most:
        return None
    return NARROW_TILE if keys <= NARROW_TILE.keys else SHORT_TILE


def auto_variants(problem: Forward, form: Form, target: str) -> Iterator[Function]:
    # On any target, it also takes a call with no keys.
    yield from launches.mma_variants(form)
    if not form.is_ragged:
        is_paged = isinstance(problem, Decode) and problem.paged
        yield from decode_variants(form, target, paged=is_paged)
    if target == "sm_90a" and not isinstance(problem, Decode):
        for tile in tiles_of(form):
            yield from launches.specialised_variants(form, tile)
        for tile in _short_tiles(form):
            yield launches.wgmma_tma_function(form, tile)


def _is_many_short_sequences(work: Work) -> bool:
    """Decoding gives a block to 16 rows and splits their keys among its warps, which is wasted on these."""
    queries = work.case["queries"]
    if work.hardware.target != "sm_90a" or work.case["keys"] > SHORT_TILE.keys:
        return False
    if _short_tile(work):
        return queries * 2 > TILE_ROWS
    has_many_waves = work.tiles(64) > SHORT_BLOCKS_PER_SM * work.hardware.sm_count
    return queries > TILE_ROWS and has_many_waves


def _suits_decoding(work: Work) -> bool:
    queries = work.case["queries"]
    rows = queries * work.group
    if work.is_ragged or rows > MOST_GRID_ROWS * TILE_ROWS or _is_many_short_sequences(work):
        return False
    return rows <= MOST_DECODED_ROWS or queries <= MOST_QUERIES_OF_ANY_GROUP


def auto(work: Work) -> Plan:
    if isinstance(work.problem, Decode) or _suits_decoding(work):
        return decode(work)
    if work.hardware.target != "sm_90a":
        return launches.mma(work)
    if short_tile := _short_tile(work):
        return launches.wgmma_tma(work, short_tile)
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
    for form in forms_of(problem):
        yield from of_step(problem, form, target)


def _is_readable(work: Work, name: str) -> bool:
    tensor = work.tensors[name]
    strides = work.strides[name]
    is_aligned = all(elements % 8 == 0 for elements in (tensor.offset, *strides))
    if tensor.element_strides[-1] != 1 or 0 in strides or not is_aligned:
        return False
    return not work.is_ragged or last_end(with_batch_axis(tensor.shape), strides) <= MOST_COORDINATE


def _objection(work: Work) -> str | None:
    case = work.case
    for head_size in (case["head_size"], v_head_size(case)):
        if head_size % 8 or not 0 < head_size <= DIMS[-1].head:
            return f"the head size must be a multiple of 8, up to {DIMS[-1].head}"
    rows = case["queries"] * work.group
    if max(rows, case["keys"], work.tiles(64)) > LONGEST:
        return f"lengths must be at most {LONGEST:,}"
    tokens = work.batches * max(case["queries"], case["keys"])
    if (work.is_ragged or work.problem.has_sinks) and tokens > LONGEST:
        return f"such a batch must have at most {LONGEST:,} tokens"
    if max(work.mask_strides[2:]) >= LONGEST:
        return f"the mask's last two strides must be under {LONGEST:,}"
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
    return step(work)
