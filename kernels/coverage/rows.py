"""The cases of softmax, cross entropy and the norms."""

from random import Random

from . import models
from .drawing import MOST_ELEMENTS, Arguments, Sizes, count, one_of
from .operands import Labels, Normal, first_columns

# The spread of logits, at which a few classes have most of the probability.
LOGIT_SCALE = 3.0
# The classes of a pixel, and the pixels of a segmentation's output.
PIXEL_CLASSES = (19, 21, 150)
PIXELS = (128 * 128, 129 * 129, 256 * 256)
MOST_SMOOTHED = 1000
MOST_AVERAGED_ROWS = 2**15
EPS = 1e-6


def _rows(rng: Random, length: int, is_backward: bool, per_token: int = 1) -> int:
    most = MOST_ELEMENTS // (length * per_token)
    return per_token * count(rng, models.least_tokens(is_backward), models.MOST_TOKENS, most)


def _logits(rng: Random, kind: str, is_backward: bool) -> Sizes:
    """With `pixels` the classes are the middle axis. With `pitch` a padded vocabulary is cut to its length."""
    if kind == "pixels":
        length = rng.choice(PIXEL_CLASSES)
        pixels = rng.choice(PIXELS)
        images = count(rng, 1, 16, MOST_ELEMENTS // (length * pixels))
        return {"rows": images, "length": length, "pixels": pixels}
    if kind == "scores":
        heads = rng.choice(models.ENCODERS).heads
        length = rng.choice([count(rng, 32, 4096), rng.choice(models.ENCODER_LENGTHS)])
        return {"rows": _rows(rng, length, is_backward, heads), "length": length}
    lengths = {
        "vocabulary": models.VOCABULARIES,
        "classes": models.CLASSES,
        "experts": models.EXPERT_COUNTS,
    }
    length = rng.choice(lengths[kind])
    sizes = {"rows": _rows(rng, length, is_backward), "length": length}
    if kind == "vocabulary" and length % 64 and rng.random() < 0.5:
        sizes["pitch"] = length + -length % 64
    return sizes


def _logits_operand(sizes: Sizes) -> Normal:
    if "pixels" in sizes:
        return Normal((sizes["rows"], sizes["length"], sizes["pixels"]), LOGIT_SCALE)
    shape = (sizes["rows"], sizes.get("pitch", sizes["length"]))
    return Normal(shape, LOGIT_SCALE, first_columns(sizes["length"]))


def draw_softmax(rng: Random, is_backward: bool) -> Sizes:
    kind = one_of(rng, scores=9, vocabulary=5, experts=3, classes=2, pixels=1)
    return _logits(rng, kind, is_backward)


def draw_log_softmax(rng: Random, is_backward: bool) -> Sizes:
    return _logits(rng, one_of(rng, vocabulary=13, classes=5, experts=1, pixels=1), is_backward)


def softmax_arguments(sizes: Sizes) -> Arguments:
    return {"input": _logits_operand(sizes), "dim": 1}


def draw_cross_entropy(rng: Random, is_backward: bool) -> Sizes:
    kind = one_of(rng, vocabulary=14, classes=5, pixels=1)
    sizes = _logits(rng, kind, is_backward)
    is_smoothed = kind == "classes" and sizes["length"] <= MOST_SMOOTHED and rng.random() < 0.4
    # PyTorch keeps some of its sums in the logits' type, and the others' would overflow FP16.
    can_reduce = kind != "pixels" and not is_smoothed and sizes["rows"] <= MOST_AVERAGED_ROWS
    reduction = one_of(rng, mean=3, none=1) if can_reduce else "none"
    return {**sizes, "reduction": reduction, "smoothing": 0.1 if is_smoothed else 0}


def cross_entropy_arguments(sizes: Sizes) -> Arguments:
    shape = (sizes["rows"], sizes["pixels"]) if "pixels" in sizes else (sizes["rows"],)
    return {
        "input": _logits_operand(sizes),
        "target": Labels(shape, sizes["length"]),
        "reduction": sizes["reduction"],
        "label_smoothing": float(sizes["smoothing"]),
    }


def draw_rms_norm(rng: Random, is_backward: bool) -> Sizes:
    """With `heads` it normalises the query heads of a fused projection."""
    model = rng.choice(models.DECODERS)
    if rng.random() < 0.2:
        tokens = _rows(rng, model.heads * model.head_dim, is_backward)
        return {"rows": tokens, "length": model.head_dim, "heads": model.heads}
    return {"rows": _rows(rng, model.hidden, is_backward), "length": model.hidden}


def rms_norm_arguments(sizes: Sizes) -> Arguments:
    length = sizes["length"]
    if heads := sizes.get("heads"):
        x = Normal((sizes["rows"], 3 * heads, length), view=lambda fused: fused[:, :heads])
    else:
        x = Normal((sizes["rows"], length))
    return {"input": x, "normalized_shape": (length,), "weight": Normal((length,)), "eps": EPS}


def draw_layer_norm(rng: Random, is_backward: bool) -> Sizes:
    length = rng.choice(rng.choice([models.ENCODERS, models.ENCODERS, models.DECODERS])).hidden
    # An image has many tokens.
    per_token = rng.choice([1, 1, 49]) if length < 512 else 1
    return {
        "rows": _rows(rng, length, is_backward, per_token),
        "length": length,
        "parameters": one_of(rng, both=8, weight=1, none=1),
    }


def layer_norm_arguments(sizes: Sizes) -> Arguments:
    length = sizes["length"]
    return {
        "input": Normal((sizes["rows"], length)),
        "normalized_shape": (length,),
        "weight": None if sizes["parameters"] == "none" else Normal((length,)),
        "bias": Normal((length,)) if sizes["parameters"] == "both" else None,
        "eps": EPS,
    }
