"""Our transpose. transpose.cu explains its squares, tiles and bands."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rooftile.formats import storage
from rooftile.spec import (
    OUTPUT,
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Struct,
    Tensor,
    Unsupported,
    ceil_div,
)
from rooftile.spec.variants import (
    VECTOR_BYTES,
    planned_kernel,
    variant,
    vector_width,
    vector_widths,
)

from .problems import PROBLEMS, Transpose

SERVES = ("transpose_*",)

SOURCE = Path(__file__).with_name("transpose.cu")
# A tile's squares.
DOWN = 16
ACROSS = 16
MOST_TILES_DOWN_BAND = 32
# The longest side of a thread's square, in elements.
MOST_WIDTH = 8
# A thread takes several squares, to have this many bytes in flight.
BYTES_IN_FLIGHT = 64
MOST_SQUARES = 8
LONGEST = 2**30


def _matrices(name: str, tensor: Tensor) -> Struct:
    batch_stride, pitch, _ = tensor.element_strides
    return Struct(first=Pointer(name), batch_stride=batch_stride, pitch=pitch)


def _squares(element_bytes: int, width: int) -> int:
    return min(MOST_SQUARES, ceil_div(BYTES_IN_FLIGHT, width * width * element_bytes))


def _function(element_bytes: int, width: int, skew: int) -> Function:
    return variant(
        "transpose",
        SOURCE,
        ELEMENT=f"uint{8 * element_bytes}_t",
        WIDTH=width,
        SQUARES=_squares(element_bytes, width),
        SKEW=skew,
        DOWN=DOWN,
        ACROSS=ACROSS,
    )


def variants(problem: Transpose, _target: str) -> Iterator[Function]:
    element_bytes = storage(problem.dtype).itemsize
    for width in vector_widths(problem.dtype):
        if width <= MOST_WIDTH:
            for skew in (0, 1) if width * element_bytes == VECTOR_BYTES else (0,):
                yield _function(element_bytes, width, skew)


def plan(problem: Transpose, case: Case, _: Hardware) -> Plan | Unsupported:
    tensors = problem.tensors(case)
    x = tensors["x"]
    out = tensors[OUTPUT]
    if not x.size:
        return Plan(())
    if any(each.shape[2] > 1 and each.element_strides[2] != 1 for each in (x, out)):
        return Unsupported("a row's elements must be contiguous")

    element_bytes = storage(problem.dtype).itemsize
    width = min(MOST_WIDTH, vector_width((x, out), case["rows"], case["columns"]))
    squares = _squares(element_bytes, width)
    rows = case["rows"] // width
    columns = case["columns"] // width
    # Every other output row then starts inside a sector.
    has_odd_pitch = out.element_strides[1] // width % 2 == 1
    skew = 1 if has_odd_pitch and width * element_bytes == VECTOR_BYTES else 0
    tiles_down = ceil_div(rows + skew, DOWN)
    tiles_across = ceil_div(columns, ACROSS * squares)
    bands = ceil_div(tiles_down, MOST_TILES_DOWN_BAND)
    tiles_down_band = ceil_div(tiles_down, bands)
    blocks = case["batch"] * bands * tiles_down_band * tiles_across
    if max(rows, columns, blocks) > LONGEST:
        return Unsupported(f"the sides and the count of tiles must be at most {LONGEST:,}")

    function = _function(element_bytes, width, skew)
    params = Struct(
        x=_matrices("x", x),
        out=_matrices(OUTPUT, out),
        rows=rows,
        columns=columns,
        tiles_down_band=tiles_down_band,
        tiles_across=tiles_across,
        bands=bands,
    )
    threads = (DOWN + skew) * ACROSS
    launch = Launch(function, (blocks,), (threads,), (params,))
    return Plan((launch,))


KERNELS = [
    planned_kernel("auto", problem, partial(plan, problem), variants=partial(variants, problem))
    for problem in PROBLEMS
]
