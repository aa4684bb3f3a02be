"""The convolution's kernels on small, ragged cases. CI emulates them, and tests/gpu runs them."""

from functools import partial

import rooftile

rooftile.problem("conv2d_bf16")  # makes its family importable

from rooftile_kernels.conv import groupwise, halo, hopper, plans, rule, stencil  # noqa: E402
from rooftile_kernels.conv.cases import Sizes, layer  # noqa: E402
from rooftile_kernels.conv.halo_tiles import PAIRED, Task, Tile  # noqa: E402
from rooftile_kernels.conv.problems import PROBLEMS  # noqa: E402

from rooftile.parts.gemm.tiling import Tiling  # noqa: E402

UNEQUAL = {"stride_h": 2, "padding_h": 1, "padding_w": 3, "dilation_w": 2}


def tiled(*parts):
    """Each launch's tile, cluster and pixels."""
    return partial(hopper.implicit, parts=[(Tiling(*each[:3]), each[3]) for each in parts])


def with_halo(task, *tile):
    """A slab's groups, and a tile's images, rows and columns. Two stages are soon used again."""
    return partial(halo.plan, tile=Tile(task, *tile), most_stages=2)


def with_stencil(*tile):
    return partial(stencil.plan, tile=stencil.Tile(*tile))


CASES = {
    "direct": ("f16_bias_relu", Sizes(2, 5, 4, 6, 4, 2, 3, 2, **UNEQUAL).case, rule.auto),
    "depthwise": ("bf16_bias", Sizes(3, 9, 7, 72, 72, 2, 3, 72, **UNEQUAL).case, plans.depthwise),
    "stem": ("bf16", layer(2, 5, 3, 8, 7, 2), rule.auto),
    "odd channels": ("f16_bias", Sizes(2, 9, 7, 5, 67, 2, 3, **UNEQUAL).case, plans.gather),
    "sliding": ("bf16_bias_relu", Sizes(9, 11, 9, 88, 72, 2, 3, **UNEQUAL).case, hopper.sliding),
    "sliding, with K tiles of 32": ("bf16", layer(3, 7, 96, 72, 3), hopper.sliding),
    "sliding, with a ragged K tile of 64": ("f16", layer(2, 6, 112, 16, 3), hopper.sliding),
    "sliding in groups": ("f16", layer(2, 5, 128, 128, 3, groups=2), hopper.sliding),
    "explicit": ("bf16", Sizes(1, 3, 2, 8, 5, 2, 3, **UNEQUAL).case, plans.explicit),
    "pointwise": ("bf16", layer(1, 3, 24, 10, 1), rule.auto),
    "implicit": (
        "bf16_bias_silu",
        Sizes(13, 9, 3, 72, 72, 2, 2, **UNEQUAL).case,
        tiled((128, 64, 2, 384), (64, 64, 1, 71)),
    ),
    "implicit with odd filters": ("bf16_bias", layer(2, 3, 16, 67, 2), hopper.implicit),
    "implicit in groups": ("f16", layer(5, 2, 128, 128, 3, groups=2), tiled((64, 64, 1, 20))),
    "groups of 4": ("bf16", layer(2, 5, 40, 40, 3, groups=10), with_halo(PAIRED, 4, 1, 2, 4)),
    "groups of 8": (
        "f16_bias_relu",
        layer(3, 7, 72, 72, 3, 2, groups=9),
        with_halo(Task(4, 1, 4), 8, 2, 3, 4),
    ),
    "groups of 16": ("bf16", layer(2, 4, 48, 48, 3, groups=3), rule.auto),
    "groups of 24": (
        "bf16_bias",
        Sizes(2, 9, 7, 96, 160, 1, 3, 4, **UNEQUAL).case,
        with_halo(Task(2, 3), 3, 1, 5, 8),
    ),
    "channels in panels": (
        "bf16",
        Sizes(2, 7, 9, 48, 56, 2, 3, stride_w=2, padding_w=1, dilation_h=2).case,
        with_halo(Task(4, 4), 1, 1, 3, 2),
    ),
    "pointwise halo": ("bf16", layer(2, 5, 24, 16, 1), halo.plan),
    "padded channels": ("f16_bias", layer(1, 4, 37, 11, 3), rule.auto),
    "wide groups": (
        "bf16_bias_silu",
        Sizes(5, 6, 5, 216, 216, 1, 2, 3, **UNEQUAL).case,
        partial(groupwise.plan, tiling=Tiling(128, 64)),
    ),
    "groups in two launches": (
        "f16_bias",
        layer(1, 2, 200, 200, 1, groups=25),
        partial(groupwise.plan, tiling=Tiling(64, 64)),
    ),
    "stencil": ("bf16_bias_silu", layer(3, 9, 40, 40, 7, groups=40), with_stencil(2, 2, 2, 4)),
    "dilated stencil": (
        "f16",
        Sizes(2, 9, 23, 34, 34, 2, 11, 34, **UNEQUAL).case,
        with_stencil(3, 2, 1, 2),
    ),
    "strided stencil": ("bf16", layer(2, 17, 5, 5, 5, 2, groups=5), rule.auto),
    "stencil down a column": (
        "bf16",
        Sizes(2, 30, 1, 8, 8, 4, 1, 8, padding_h=3).case,
        rule.auto,
    ),
}


def planned(name, hardware):
    problem, case, way = CASES[name]
    problem = PROBLEMS[f"conv2d_{problem}"]
    return problem, case, plans.plan(way, problem, case, hardware)
