"""A convolution's sizes, and those that it is probed and timed at."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rooftile.settings.schemas import load_yaml
from rooftile.spec import Case, Struct

# Never tune on the held-out layers. Whoever does must draw new ones, by changing this.
HELD_OUT_SEED = 20261228


class Sizes(NamedTuple):
    """A case's fields. A case leaves out those at their defaults."""

    batch: int
    height: int
    width: int
    channels: int
    filters: int
    filter_h: int
    filter_w: int
    groups: int = 1
    stride_h: int = 1
    stride_w: int = 1
    padding_h: int = 0
    padding_w: int = 0
    dilation_h: int = 1
    dilation_w: int = 1

    @property
    def case(self) -> Case:
        return {
            name: size
            for name, size in self._asdict().items()
            if size != self._field_defaults.get(name)
        }

    @property
    def params(self) -> Struct:
        """convolution.cuh's Convolution."""
        return Struct(**self._asdict(), out_h=self.out_h, out_w=self.out_w)

    @property
    def reach(self) -> tuple[int, int]:
        """From a filter's first tap to its last, in pixels."""
        return self.dilation_h * (self.filter_h - 1), self.dilation_w * (self.filter_w - 1)

    @property
    def out_h(self) -> int:
        return max(0, (self.height + 2 * self.padding_h - self.reach[0] - 1) // self.stride_h + 1)

    @property
    def out_w(self) -> int:
        return max(0, (self.width + 2 * self.padding_w - self.reach[1] - 1) // self.stride_w + 1)

    @property
    def pixels(self) -> int:
        """Of the whole batch's output: the GEMM's M."""
        return self.batch * self.out_h * self.out_w

    @property
    def taps(self) -> int:
        return self.filter_h * self.filter_w

    @property
    def group_channels(self) -> int:
        return self.channels // self.groups

    @property
    def group_filters(self) -> int:
        return self.filters // self.groups


def layer(
    batch: int, side: int, channels: int, filters: int, taps: int, stride: int = 1, **more: int
) -> Case:
    """A square one, padded by half its filter."""
    usual = {"stride_h": stride, "stride_w": stride, "padding_h": taps // 2, "padding_w": taps // 2}
    return Sizes(batch, side, side, channels, filters, taps, taps, **usual | more).case


def _listed(sizes: list[Any]) -> Case:
    """A layer of a YAML file, whose seventh item, if it has one, replaces some sizes by name."""
    square = Sizes(**layer(*sizes[:6]))
    others = sizes[6] if len(sizes) > 6 else {}
    return square._replace(**others).case


@cache
def model_layers(file: str = "layers.yaml") -> tuple[Case, ...]:
    models = load_yaml(Path(__file__).with_name(file)).values()
    return tuple(_listed(sizes) for model in models for sizes in model["layers"])


def held_out(count: int) -> list[Case]:
    """Each has about 100 GFLOP."""
    rng = np.random.default_rng(HELD_OUT_SEED)
    cases = []
    for _ in range(count):
        side = int(2 ** rng.uniform(3, 7.5))
        taps = int(rng.choice([1, 3, 3, 3, 5]))
        stride = int(rng.choice([1, 1, 2]))
        channels, filters = (32 * int(2**bits) for bits in rng.uniform(1, 5, 2))
        batch = 5e10 // ((side // stride * taps) ** 2 * channels * filters)
        cases.append(layer(int(np.clip(batch, 1, 256)), side, channels, filters, taps, stride))
    return cases


PROBES = [
    layer(1, 1, 1, 1, 1),
    # An image smaller than its filter, and tiles that cross many images.
    layer(70, 2, 16, 24, 5),
    layer(9, 13, 72, 136, 3),
    # Pixels of whole half lines, for sliding.cu's shorter K tile.
    layer(21, 29, 96, 104, 3),
    # Nothing is the same along the two axes.
    Sizes(5, 19, 31, 64, 328, 2, 5, 1, 3, 2, 1, 4, 2, 3).case,
    # Padding that no tap reaches past.
    layer(3, 6, 128, 64, 1, padding_h=2),
    layer(3, 37, 3, 64, 7, 2),
    layer(2, 11, 13, 21, 3),
    layer(6, 15, 200, 520, 1),
    # Wide groups, narrow ones, and one for each channel.
    layer(4, 12, 192, 384, 3, groups=3),
    layer(2, 9, 12, 18, 3, 2, groups=6),
    layer(3, 21, 72, 72, 5, groups=72, stride_h=2),
    # Filters that are no multiple of eight, and too many weights for shared memory.
    layer(40, 19, 256, 85, 3),
    # Several waves, and with a stride a last one in smaller tiles.
    layer(33, 47, 128, 256, 3),
    layer(87, 23, 256, 512, 3, 2),
    # Few channels under a filter that is too large to keep in shared memory.
    layer(2, 23, 3, 20, 11, 4),
]
# For halo.cu, stencil.cu and groupwise.cu.
LIGHT_PROBES = [
    # Groups that leave the last slab ragged, with enough tiles to go round the stages.
    layer(61, 37, 40, 40, 3, groups=10),
    layer(47, 29, 104, 104, 3, groups=13),
    layer(37, 27, 80, 80, 3, 2, groups=5),
    layer(9, 13, 168, 168, 3, groups=3),
    # Channels in two panels, and filters that are no multiple of eight.
    Sizes(7, 21, 34, 48, 40, 2, 3, 1, 3, 2, 1, 2, 2, 3).case,
    layer(3, 45, 128, 3, 3),
    layer(5, 27, 52, 52, 3),
    # A filter of one tap.
    layer(11, 57, 96, 21, 1),
    # Wide groups, and more of them than one launch takes.
    layer(19, 23, 360, 408, 3, 2, groups=3),
    layer(3, 7, 3000, 3000, 3, groups=25),
    # Depthwise filters of each width, and pixels of each alignment.
    layer(5, 30, 104, 104, 7, groups=104),
    layer(9, 23, 58, 58, 5, 2, groups=58),
    Sizes(5, 19, 41, 37, 37, 2, 11, 37, 3, 1, 1, 12, 2, 3).case,
    Sizes(3, 301, 1, 40, 40, 4, 1, 40, padding_h=3).case,
]
PAST_2_31 = [layer(10_801, 56, 64, 64, 3), layer(10_801, 56, 64, 64, 3, groups=64)]
LIGHT_PAST_2_31 = [
    layer(10_801, 56, 64, 64, 3, groups=8),
    layer(4_801, 56, 144, 144, 1, groups=2),
]
