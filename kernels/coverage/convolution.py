"""The cases of `conv2d`."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from random import Random
from types import ModuleType
from typing import NamedTuple

from .drawing import MOST_ELEMENTS, MOST_OPERATIONS, Arguments, Setting, Sizes, count, one_of
from .operands import Normal, Shape

MOST_BATCH = 256
# cuDNN runs each of its candidates once while it tunes itself, and some are very slow.
MOST_CONVOLVED_OPERATIONS = MOST_OPERATIONS // 4
# The side of a feature map, with the channels that classifiers, detectors and diffusion models give it.
STAGES = {
    256: (64, 128),
    160: (32, 64, 80),
    112: (16, 32, 64, 96),
    80: (64, 128, 160),
    64: (320, 512),
    56: (24, 64, 96, 128, 144, 256),
    40: (128, 256, 320),
    32: (640,),
    28: (40, 128, 144, 192, 240, 256, 512),
    20: (256, 512),
    17: (128, 192),
    14: (112, 256, 384, 512, 672, 1024),
    8: (1280,),
    7: (320, 512, 768, 960, 2048),
}
# Those of images, latents, segmentations and detections.
ODD_OUTPUTS = (3, 4, 21, 85, 255)


class Layer(NamedTuple):
    side: int
    channels: int
    filters: int
    filter_h: int
    filter_w: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1


FIRST_LAYERS = (
    Layer(224, 3, 64, 7, 7, stride=2),
    Layer(224, 3, 32, 3, 3, stride=2),
    Layer(640, 3, 32, 3, 3, stride=2),
    Layer(224, 3, 64, 3, 3),
    Layer(64, 4, 320, 3, 3),
    # These cut an image into patches.
    Layer(224, 3, 96, 4, 4, stride=4),
    Layer(224, 3, 768, 16, 16, stride=16),
    Layer(336, 3, 1024, 14, 14, stride=14),
)


def _cudnn(is_enabled: bool, torch: ModuleType) -> AbstractContextManager[None]:
    context: AbstractContextManager[None] = torch.backends.cudnn.flags(
        enabled=is_enabled, benchmark=True
    )
    return context


def libraries(sizes: Sizes) -> Mapping[str, Setting]:
    """PyTorch has a depthwise kernel of its own. Its other convolutions are far behind cuDNN's."""
    settings = {"cuDNN": partial(_cudnn, True)}
    if sizes["groups"] == sizes["channels"]:
        settings["native"] = partial(_cudnn, False)
    return settings


def _layer(rng: Random) -> Layer:
    kind = one_of(
        rng, dense=5, pointwise=4, depthwise=3, grouped=2, strided=2, first=2, last=1, other=1
    )
    if kind == "first":
        return rng.choice(FIRST_LAYERS)
    side = rng.choice(list(STAGES))
    channels = rng.choice(STAGES[side])
    if kind == "dense":
        return Layer(side, channels, channels, 3, 3)
    if kind == "pointwise":
        return Layer(side, channels, rng.choice(STAGES[side]), 1, 1)
    if kind == "depthwise":
        taps = rng.choice([3, 3, 5, 7])
        return Layer(side, channels, channels, taps, taps, rng.choice([1, 1, 2]), groups=channels)
    if kind == "grouped":
        widths = [width for width in (4, 8, 16, 32) if channels % width == 0 and channels > width]
        return Layer(side, channels, channels, 3, 3, groups=channels // rng.choice(widths))
    taps = rng.choice([1, 3, 3])
    if kind == "strided":
        return Layer(side, channels, 2 * channels, taps, taps, stride=2)
    if kind == "last":
        return Layer(side, channels, rng.choice(ODD_OUTPUTS), taps, taps)
    dilated = Layer(side, channels, channels, 3, 3, dilation=rng.choice([2, 6]))
    factorised = [Layer(side, channels, channels, 1, 7), Layer(side, channels, channels, 7, 1)]
    return rng.choice([dilated, dilated, *factorised])


def draw(rng: Random, is_backward: bool) -> Sizes:
    layer = _layer(rng)
    outputs = (layer.side // layer.stride) ** 2 * layer.filters
    depth = layer.filter_h * layer.filter_w * layer.channels // layer.groups
    elements = max(outputs, layer.side**2 * layer.channels)
    limits = (MOST_CONVOLVED_OPERATIONS // (2 * outputs * depth), MOST_ELEMENTS // (2 * elements))
    return {
        "batch": count(rng, 1, MOST_BATCH, *limits),
        **layer._asdict(),
        "bias": int(rng.random() < 0.4),
        "layout": one_of(rng, channels_last=5, channels_first=1),
    }


def _images(shape: Shape, layout: str, scale: float) -> Normal:
    if layout == "channels_first":
        return Normal(shape, scale)
    images, channels, height, width = shape
    return Normal((images, height, width, channels), scale, lambda x: x.permute(0, 3, 1, 2))


def arguments(sizes: Sizes) -> Arguments:
    layer = Layer(*(sizes[name] for name in Layer._fields))
    taps = (layer.filter_h, layer.filter_w)
    channels_per_group = layer.channels // layer.groups
    scale = (layer.filter_h * layer.filter_w * channels_per_group) ** -0.5
    are_patches = layer.stride == layer.filter_h
    padding = [0 if are_patches else layer.dilation * (size // 2) for size in taps]
    images = (sizes["batch"], layer.channels, layer.side, layer.side)
    return {
        "input": _images(images, sizes["layout"], 1.0),
        "weight": _images((layer.filters, channels_per_group, *taps), sizes["layout"], scale),
        "bias": Normal((layer.filters,)) if sizes["bias"] else None,
        "stride": layer.stride,
        "padding": tuple(padding),
        "dilation": layer.dilation,
        "groups": layer.groups,
    }
