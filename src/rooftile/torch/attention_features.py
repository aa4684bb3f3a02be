"""What attention's operators share: their options, and the problem and operands that those ask for."""

from typing import Any, NamedTuple

import torch

from rooftile.spec import ceil_div
from rooftile.torch.operators import DTYPES, aligned
from rooftile.torch.replay import Field

KERNEL = "attention/auto"
LARGEST_HEAD = 256
# The kernels' longest sequence. A window that looks so far ahead has no right edge.
LONGEST = 2**29
NO_CORNER = "none"
TOP_LEFT = "top_left"
BOTTOM_RIGHT = "bottom_right"
MASK_TYPES = {torch.bool: "u8", torch.float32: "f32", **DTYPES}
Shape = tuple[int, ...]


class Scoring(NamedTuple):
    """The options that turn q.k into a logit. They mean what the problems' fields and scalars do."""

    corner: str = NO_CORNER
    window: int | None = None
    ahead: int | None = None
    scale: float | None = None
    cap: float | None = None


SCORING_SCHEMA = "str corner, SymInt? window, SymInt? ahead, float? scale, float? cap"


def band(window: int | None, ahead: int | None) -> tuple[str, int | None, int | None]:
    """The corner, window and look-ahead of a band round the bottom-right diagonal. None is no edge."""
    if window is None and ahead is None:
        return NO_CORNER, None, None
    return BOTTOM_RIGHT, window, LONGEST if ahead is None else ahead


def with_all_tensors(arguments: tuple[Any, ...], options: int, count: int) -> tuple[Any, ...]:
    """All `count` arguments of a call that may have left out its last tensors, which saves the host's time."""
    return (*arguments[:-options], *[None] * (count - len(arguments)), *arguments[-options:])


class Features:
    """The fields and the named operands that one call adds to a plain problem."""

    def __init__(
        self,
        scoring: Scoring,
        query: torch.Tensor,
        longest: int,
        mask: torch.Tensor | None,
        slopes: torch.Tensor | None,
        sinks: torch.Tensor | None,
    ) -> None:
        """No query is `longest` tokens from a key. `mask` has four axes."""
        scale = max(1, query.shape[-1]) ** -0.5 if scoring.scale is None else scoring.scale
        # The kernels take only a positive scale, so any other's sign goes into the queries.
        self.sign = (scale > 0) - (scale < 0)
        self.query = query if self.sign == 1 else self.sign * query
        self.fields: list[Field] = []
        self.operands: dict[str, object] = {"scale": abs(scale) or 1.0}
        if scoring.window is not None and scoring.window < longest:
            self.add("windowed", window=scoring.window)
        if scoring.ahead:
            self.add("looks_ahead", ahead=min(scoring.ahead, LONGEST))
        if scoring.cap is not None:
            self.add("capped", cap=scoring.cap)
        if mask is not None:
            self.add("mask_type", MASK_TYPES[mask.dtype], mask=mask)
        if slopes is not None:
            self.add("sloped", slopes=aligned(slopes if slopes.ndim == 2 else slopes[None]))
        if sinks is not None:
            self.add("has_sinks", sinks=aligned(sinks))

    def add(self, field: str, value: bool | str = True, /, **operands: object) -> None:
        self.fields.append((field, value))
        self.operands |= operands


def has_bias(mask: torch.Tensor | None) -> bool:
    return mask is not None and mask.dtype != torch.bool


def with_whole_heads(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or a copy whose heads are padded with zeros to a multiple of 8."""
    head_dim = tensor.shape[-1]
    padding = 8 * ceil_div(max(1, head_dim), 8) - head_dim
    return torch.nn.functional.pad(tensor, (0, padding)) if padding else tensor


def refuse_dropout(caller: str, name: str, probability: float) -> None:
    if probability:
        raise NotImplementedError(f"rooftile.torch.{caller} has no dropout; {name} must be 0")


def check_heads(caller: str, query: torch.Tensor, value: torch.Tensor) -> None:
    head_dim = max(query.shape[-1], value.shape[-1])
    if head_dim > LARGEST_HEAD:
        raise NotImplementedError(
            f"rooftile.torch.{caller} takes heads of up to {LARGEST_HEAD}, not {head_dim}"
        )


def check_mask(caller: str, mask: torch.Tensor, query: torch.Tensor, scores: Shape) -> None:
    if mask.dtype not in (torch.bool, torch.float32, query.dtype) or mask.device != query.device:
        raise RuntimeError(
            f"rooftile.torch.{caller}: the mask must be bool, float32 or {query.dtype} on "
            f"{query.device}, not {mask.dtype} on {mask.device}"
        )
    axes = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.ndim > len(scores) or any(size != whole and size != 1 for size, whole in axes):
        raise RuntimeError(
            f"rooftile.torch.{caller}: the mask {tuple(mask.shape)} does not broadcast to the "
            f"scores {scores}"
        )


def check_operand(
    caller: str,
    name: str,
    tensor: torch.Tensor | None,
    dtype: torch.dtype,
    device: torch.device,
    *shapes: Shape,
) -> None:
    """For a small operand, which may have any of these shapes or be left out."""
    if tensor is None:
        return
    fits = any(tuple(tensor.shape) == shape for shape in shapes)
    if tensor.dtype != dtype or tensor.device != device or not fits:
        wanted = " or ".join(str(shape) for shape in shapes)
        raise RuntimeError(
            f"rooftile.torch.{caller}: {name} must be {dtype} of {wanted} on {device}, "
            f"not {tensor.dtype} of {tuple(tensor.shape)} on {tensor.device}"
        )


def check_slopes_and_sinks(
    caller: str,
    slopes: torch.Tensor | None,
    sinks: torch.Tensor | None,
    device: torch.device,
    sequences: int,
    heads: int,
) -> None:
    check_operand(
        caller, "alibi_slopes", slopes, torch.float32, device, (heads,), (sequences, heads)
    )
    check_operand(caller, "sinks", sinks, torch.float32, device, (heads,))
