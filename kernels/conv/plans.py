"""Each way to run a convolution, and the rule that chooses among them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rooftile.spec import (
    OUTPUT,
    TARGETS,
    WORKSPACE,
    Argument,
    Case,
    Hardware,
    Im2colMap,
    Launch,
    Plan,
    Pointer,
    TensorMap,
    Unsupported,
    ceil_div,
    targets_from,
)
from rooftile.spec.variants import NULL, integers, variant

from ..gemm.general import rule as gemm
from ..gemm.general.problems import Product
from ..gemm.tiling import TILINGS, Tiling
from .cases import Sizes
from .problems import Convolution

HERE = Path(__file__).parent
THREADS, DEPTHWISE_PIXELS, MOST_DEPTHWISE_TAPS = 256, 4, 192
LONGEST = 2**30
# What TMA's im2col mode can encode: a corner's distance from the image's, and a stride.
MOST_CORNER, MOST_STRIDE = 127, 8
# With fewer, most of each K tile would be zeros.
LEAST_IMPLICIT_CHANNELS = 16


@dataclass(frozen=True)
class Work:
    problem: Convolution
    sizes: Sizes
    hardware: Hardware

    @property
    def fusion(self) -> dict[str, Any]:
        epilogue = self.problem.epilogue
        return {"AFFINE": epilogue.affine.upper(), "ACTIVATION": epilogue.activation.upper()}

    @property
    def bias(self) -> Argument:
        return Pointer("bias") if self.problem.epilogue.affine == "bias" else NULL

    def launch(self, name: str, threads: int, *arguments: Argument, **defines: int) -> Launch:
        """Of a kernel that uses no tensor cores. The sizes follow `arguments`."""
        dtype = self.problem.dtype
        targets = TARGETS if dtype == "f16" else targets_from("sm_80")
        function = variant(
            name,
            HERE / f"{name}.cu",
            "EXIT",
            targets,
            OUTPUT=dtype.upper(),
            THREADS=THREADS,
            **self.fusion,
            **defines,
        )
        return Launch(
            function, (ceil_div(threads, THREADS),), (THREADS,), (*arguments, *self.integers)
        )

    @property
    def integers(self) -> tuple[Argument, ...]:
        return integers(*self.sizes, self.sizes.out_h, self.sizes.out_w)

    @property
    def arrays(self) -> tuple[Argument, ...]:
        return Pointer("x"), Pointer("weight"), self.bias, Pointer(OUTPUT)


def direct(work: Work) -> Plan:
    return Plan((work.launch("direct", work.sizes.pixels * work.sizes.filters, *work.arrays),))


def depthwise(work: Work) -> Plan | Unsupported:
    s = work.sizes
    if not s.groups == s.channels == s.filters or s.channels % 8 or s.taps > MOST_DEPTHWISE_TAPS:
        return Unsupported(
            f"needs a filter for each of 8n channels, with up to {MOST_DEPTHWISE_TAPS} taps"
        )
    blocks = ceil_div(s.channels, 64) * ceil_div(s.pixels, THREADS // 8 * DEPTHWISE_PIXELS)
    launch = work.launch("depthwise", blocks * THREADS, *work.arrays, PIXELS=DEPTHWISE_PIXELS)
    return Plan((replace(launch, shared_bytes=256 * s.taps),))


def _product(work: Work, k: int) -> Plan | Unsupported:
    if work.sizes.groups > 1:
        return Unsupported("our GEMM is given only one group")
    dtype, sizes = work.problem.dtype, {"m": work.sizes.pixels, "n": work.sizes.filters, "k": k}
    return gemm.plan(
        Product("", dtype, "tensor", dtype, epilogue=work.problem.epilogue), sizes, work.hardware
    )


def _reading(plan: Plan, places: Mapping[str, Pointer]) -> tuple[Launch, ...]:
    """A product's launches, with its operands in other places."""

    def moved(argument: Argument) -> Argument:
        if not isinstance(argument, Pointer | TensorMap) or argument.operand not in places:
            return argument
        place = places[argument.operand]
        return replace(
            argument, operand=place.operand, offset_bytes=place.offset_bytes + argument.offset_bytes
        )

    return tuple(
        replace(each, arguments=tuple(map(moved, each.arguments))) for each in plan.launches
    )


def pointwise(work: Work) -> Plan | Unsupported:
    s = work.sizes
    if (s.taps, s.stride_h, s.stride_w, s.padding_h, s.padding_w) != (1, 1, 1, 0, 0):
        return Unsupported("needs a 1 x 1 filter with no stride or padding")
    if isinstance(product := _product(work, s.channels), Unsupported):
        return product
    return replace(product, launches=_reading(product, {"a": Pointer("x"), "b": Pointer("weight")}))


def explicit(work: Work) -> Plan | Unsupported:
    s = work.sizes
    vectors = ceil_div(s.taps * s.channels, 8)
    if isinstance(product := _product(work, 8 * vectors), Unsupported):
        return product
    unrolled = {"a": ("x", s)}
    if s.taps * s.channels % 8:
        # The filters' rows need the same padding. Each is an image that makes one pixel.
        sides = s.filter_h, s.filter_w
        unrolled["b"] = "weight", Sizes(s.filters, *sides, s.channels, 1, *sides)
    places, launches, end = {"b": Pointer("weight")}, [], product.workspace_bytes
    for name, (source, its) in unrolled.items():
        places[name] = Pointer(WORKSPACE, ceil_div(end, 256) * 256)
        end = places[name].offset_bytes + 16 * vectors * its.pixels
        arguments: tuple[Argument, ...] = (Pointer(source), places[name], *integers(vectors))
        launches.append(replace(work, sizes=its).launch("im2col", vectors * its.pixels, *arguments))
    return Plan((*launches, *_reading(product, places)), end, product.bytes_to_zero)


def implicit(work: Work, tiling: Tiling | None = None) -> Plan | Unsupported:
    s, dtype, hardware = work.sizes, work.problem.dtype, work.hardware
    if hardware.target != "sm_90a":
        return Unsupported(f"needs sm_90a, not {hardware.target}")
    multiple, group_filters = 64 if s.groups > 1 else 8, s.filters // s.groups
    if s.group_channels % multiple or group_filters % multiple:
        return Unsupported(
            "channels and filters must be multiples of 8, or of 64 in each of several groups"
        )
    lower, steps = (-s.padding_h, -s.padding_w), (s.stride_h, s.stride_w)
    if max(s.padding_h, s.padding_w, *s.reach) > MOST_CORNER or max(steps) > MOST_STRIDE:
        return Unsupported(
            f"TMA takes strides to {MOST_STRIDE}, and padding and filters to {MOST_CORNER} pixels"
        )
    upper, k_tiles = (
        (s.padding_h - s.reach[0], s.padding_w - s.reach[1]),
        ceil_div(s.group_channels, 64),
    )
    tiling = tiling or min(
        (each for each in TILINGS if s.groups == 1 or group_filters % each.tile_n == 0),
        key=lambda each: each.clocks(each.tiles(s.pixels, s.filters), s.taps * k_tiles, hardware),
    )
    arguments = (
        Im2colMap("x", dtype, s[:4], tiling.tile_m, 64, lower, upper, steps),
        TensorMap(
            "weight",
            dtype,
            (s.filters, s.taps, s.group_channels),
            (tiling.tile_n // tiling.cluster, 1, 64),
        ),
        TensorMap(OUTPUT, dtype, (1, s.pixels, s.filters), (1, 16, 64)),
        *(work.bias, *integers(k_tiles), *work.integers),
    )
    clusters = min(tiling.tiles(s.pixels, s.filters), hardware.sm_count // tiling.cluster)
    source = HERE / "implicit_gemm.cu"
    return Plan(
        (tiling.launch(source, arguments, clusters, dtype=dtype, out_dtype=dtype, **work.fusion),)
    )


Way = Callable[[Work], Plan | Unsupported]


def general(work: Work) -> Plan | Unsupported:
    """The first way that takes the case."""
    is_deep = work.sizes.group_channels >= LEAST_IMPLICIT_CHANNELS
    ways: list[Way] = [pointwise, *[implicit] * is_deep, depthwise, explicit, direct]
    return next(plan for way in ways if isinstance(plan := way(work), Plan))


def plan(way: Way, problem: Convolution, case: Case, hardware: Hardware) -> Plan | Unsupported:
    s = Sizes(**case)
    if not s.out_h * s.out_w:
        return Unsupported("the padded image is smaller than the filter")
    if not s.batch:
        return Plan(())
    if not s.height * s.width:
        return Unsupported("an image needs at least one pixel")
    if max(*s, s.pixels, s.taps * s.channels) > LONGEST:
        return Unsupported(f"the sizes and the output's pixels must be at most {LONGEST:,}")
    return way(Work(problem, s, hardware))
