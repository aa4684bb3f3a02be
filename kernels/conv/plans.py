"""The ways to run a convolution that need no TMA, and what every way asks of a case."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from rooftile.parts.gemm import rule as gemm
from rooftile.parts.gemm.functions import MMA
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.variants import functions_of
from rooftile.spec import (
    WORKSPACE,
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Struct,
    TensorMap,
    Unsupported,
    ceil_div,
    targets_from,
)
from rooftile.spec.launch import Leaf

from .cases import Sizes
from .problems import Convolution
from .work import DEPTHWISE_PIXELS, SCALAR_KERNELS, THREADS, Work, function_of, scalar_function

MOST_DEPTHWISE_TAPS = 192
# gather.cu's filters must fit in shared memory twice, and have a bit for each row and column.
MOST_GATHERED_STEPS = 20
MOST_GATHERED_SIDE = 15
LONGEST = 2**30
MOST_UNROLLED_BYTES = 16 << 30


def direct(work: Work) -> Plan:
    return Plan((work.launch("direct", work.sizes.pixels * work.sizes.filters, work.arrays),))


def depthwise(work: Work) -> Plan | Unsupported:
    s = work.sizes
    if not s.groups == s.channels == s.filters or s.channels % 8 or s.taps > MOST_DEPTHWISE_TAPS:
        return Unsupported(
            f"needs a filter for each of 8n channels, with up to {MOST_DEPTHWISE_TAPS} taps"
        )
    blocks = ceil_div(s.channels, 64) * ceil_div(s.pixels, THREADS // 8 * DEPTHWISE_PIXELS)
    launch = work.launch("depthwise", blocks * THREADS, work.arrays)
    return Plan((replace(launch, shared_bytes=256 * s.taps),))


def _as_gemm(problem: Convolution) -> Gemm:
    return Gemm("", problem.dtype, "tensor", problem.dtype, epilogue=problem.epilogue)


def _gemm(work: Work, k: int) -> Plan | Unsupported:
    if work.sizes.groups > 1:
        return Unsupported("our GEMM is given only one group")
    sizes = {"m": work.sizes.pixels, "n": work.sizes.filters, "k": k}
    return gemm.plan(_as_gemm(work.problem), sizes, work.hardware)


def reading(plan: Plan, places: Mapping[str, Pointer]) -> tuple[Launch, ...]:
    """A plan's launches, with its operands in other places."""

    def moved(argument: Leaf) -> Leaf:
        if not isinstance(argument, Pointer | TensorMap) or argument.operand not in places:
            return argument
        place = places[argument.operand]
        return replace(
            argument, operand=place.operand, offset_bytes=place.offset_bytes + argument.offset_bytes
        )

    launches = []
    for launch in plan.launches:
        (params,) = launch.arguments
        assert isinstance(params, Struct)
        launches.append(replace(launch, arguments=(params.map(moved),)))
    return tuple(launches)


def pointwise(work: Work) -> Plan | Unsupported:
    s = work.sizes
    if (s.taps, s.stride_h, s.stride_w, s.padding_h, s.padding_w) != (1, 1, 1, 0, 0):
        return Unsupported("needs a 1 x 1 filter with no stride or padding")
    gemm = _gemm(work, s.channels)
    if isinstance(gemm, Unsupported):
        return gemm
    return replace(gemm, launches=reading(gemm, {"a": Pointer("x"), "b": Pointer("weight")}))


def explicit(work: Work) -> Plan | Unsupported:
    s = work.sizes
    vectors = ceil_div(s.taps * s.channels, 8)
    gemm = _gemm(work, 8 * vectors)
    if isinstance(gemm, Unsupported):
        return gemm
    unrolled = {"a": ("x", s)}
    if s.taps * s.channels % 8:
        # The filters' rows need the same padding. Each is an image that makes one pixel.
        sides = s.filter_h, s.filter_w
        unrolled["b"] = "weight", Sizes(s.filters, *sides, s.channels, 1, *sides)
    places = {"b": Pointer("weight")}
    launches = []
    end = gemm.workspace_bytes
    for name, (source, its) in unrolled.items():
        places[name] = Pointer(WORKSPACE, ceil_div(end, 256) * 256)
        end = places[name].offset_bytes + 16 * vectors * its.pixels
        params = Struct(x=Pointer(source), unrolled=places[name], vectors=vectors, conv=its.params)
        launches.append(work.launch("im2col", vectors * its.pixels, params))
    if end > MOST_UNROLLED_BYTES:
        return Unsupported(f"the unrolled matrix would take over {MOST_UNROLLED_BYTES >> 30} GiB")
    return Plan((*launches, *reading(gemm, places)), end, gemm.bytes_to_zero)


def _gather_function(problem: Convolution) -> Function:
    mma, opcode = MMA[problem.dtype]
    return function_of(problem, "gather", opcode, targets_from("sm_80"), MMA=mma, THREADS=THREADS)


def gather(work: Work) -> Plan | Unsupported:
    s = work.sizes
    hardware = work.hardware
    steps = ceil_div(s.taps * s.channels, 16)
    sides = max(s.filter_h, s.filter_w)
    if hardware.target == "sm_75" or s.groups > 1:
        return Unsupported("needs sm_80 or later, and one group")
    span = (s.reach[0] * s.width + s.reach[1] + 1) * s.channels
    if (
        steps > MOST_GATHERED_STEPS
        or sides > MOST_GATHERED_SIDE
        or max(span, s.filters << 9) > LONGEST
    ):
        return Unsupported(
            f"needs a filter of up to {16 * MOST_GATHERED_STEPS} elements, with sides to {MOST_GATHERED_SIDE}"
        )
    across = ceil_div(s.filters, 64)
    function = _gather_function(work.problem)
    grid = min(ceil_div(s.pixels, THREADS), ceil_div(2 * hardware.sm_count, across)), across
    return Plan((Launch(function, grid, (THREADS,), (work.arrays,), steps * (128 * 16 + 16 * 8)),))


Way = Callable[[Work], Plan | Unsupported]


def variants(problem: Convolution, target: str) -> Iterator[Function]:
    """All that the ways of this file may launch."""
    yield from (scalar_function(problem, name) for name in SCALAR_KERNELS)
    yield _gather_function(problem)
    yield from functions_of(_as_gemm(problem), target)


def plan(way: Way, problem: Convolution, case: Case, hardware: Hardware) -> Plan | Unsupported:
    s = Sizes(**case)
    if s.channels % s.groups or s.filters % s.groups:
        return Unsupported("the count of groups must divide the channels and the filters")
    if not s.out_h * s.out_w:
        return Unsupported("the padded image is smaller than the filter")
    if not s.batch:
        return Plan(())
    if not s.height * s.width:
        return Unsupported("an image needs at least one pixel")
    if max(*s, s.pixels, s.taps * s.channels) > LONGEST:
        return Unsupported(f"the sizes and the output's pixels must be at most {LONGEST:,}")
    return way(Work(problem, s, hardware))
