"""Finds how much memory a task takes, and at what other sizes it runs, without computing anything."""

import ast
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch.overrides import TorchFunctionMode

from rooftile.judging import plain
from rooftile.judging.records import Shape
from rooftile.judging.reference import load_task
from rooftile.judging.tensors import tensors_in

# Past the blocks and the shared-memory rows that kernels are usually written for. It keeps vectors aligned.
LONG = 8200
_SMALL_SIZES = (3, 5, 7, 12, 20, 36)
_MOST_LONGER_SHAPES = 2
# A further shape may have arrays of this size, and parameters of this size or of the task's own.
_LARGEST_BYTES = 1 << 27
_LARGEST_PARAMETERS_BYTES = 1 << 26
# The new value of each size, by its position among the integers that the task assigns at its top level.
_Changes = dict[int, int]


@dataclass(frozen=True)
class Footprint:
    """`runs` says that the forward pass could be followed. If not, `largest_bytes` is the largest input's."""

    shapes: tuple[tuple[int, ...], ...] = ()
    input_bytes: int = 0
    parameter_bytes: int = 0
    largest_bytes: int = 0
    runs: bool = False


class _Largest(TorchFunctionMode):
    size_bytes = 0

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        result = func(*args, **(kwargs or {}))
        if func is torch.nn.functional.multi_head_attention_forward:
            # Its scores never leave it. Each query meets each key, in each head.
            query, key, _, _, heads = cast(Sequence[Any], args[:5])
            scores = math.prod(query.shape[:-1]) * len(key) * heads
            self.size_bytes = max(self.size_bytes, scores * query.element_size())
        if isinstance(result, torch.Tensor) and result._base is None:
            self.size_bytes = max(self.size_bytes, result.nbytes)
        return result


def footprint(source: str) -> Footprint:
    """From a run on PyTorch's meta device. It is empty if even the inputs cannot be made there."""
    try:
        task = load_task(source)
        inputs = plain.draw(task, 0, "meta")
    except Exception:
        return Footprint()
    arrays = tensors_in(inputs)
    shapes = tuple(tuple(x.shape) for x in arrays)
    input_bytes = sum(x.nbytes for x in arrays)
    largest = _Largest()
    largest.size_bytes = max((x.nbytes for x in arrays), default=0)
    try:
        with torch.device("meta"), torch.no_grad():
            model = plain.build(task.Model, task, 0, eval_mode=False)
            with largest:
                model(*inputs)
        parameter_bytes = sum(each.nbytes for each in model.parameters())
    except Exception:
        return Footprint(shapes, input_bytes, 0, largest.size_bytes)
    return Footprint(shapes, input_bytes, parameter_bytes, largest.size_bytes, runs=True)


def _integers(tree: ast.Module) -> list[ast.Constant]:
    assigned = [each.value for each in tree.body if isinstance(each, ast.Assign | ast.AnnAssign)]
    nodes = [node for value in assigned if value for node in ast.walk(value)]
    return [node for node in nodes if isinstance(node, ast.Constant) and type(node.value) is int]


def _changed(source: str, changes: _Changes) -> str:
    tree = ast.parse(source)
    integers = _integers(tree)
    for position, value in changes.items():
        integers[position].value = value
    return ast.unparse(tree)


def _input_shapes(source: str) -> list[int] | None:
    try:
        inputs = tensors_in(plain.draw(load_task(source), 0, "meta"))
    except Exception:
        return None
    return [length for x in inputs for length in x.shape]


def other_shapes(source: str, own: Footprint) -> Iterator[Shape]:
    """Small sizes, sizes that are one less, and longer ones, as far as the reference takes them.

    A size is an integer at the top level of the task that changes the shape of an input.
    """
    own_lengths = _input_shapes(source)
    if not own_lengths:
        return
    sizes: dict[int, int] = {}
    first_axis = {}
    for position, node in enumerate(_integers(ast.parse(source))):
        value = ast.literal_eval(node)
        lengths = _input_shapes(_changed(source, {position: 2 * value})) if value > 1 else None
        if lengths and len(lengths) == len(own_lengths) and lengths != own_lengths:
            sizes[position] = value
            first_axis[position] = [
                a == b for a, b in zip(lengths, own_lengths, strict=True)
            ].index(False)
    order = sorted(sizes, key=first_axis.__getitem__)

    def tried(changes: _Changes) -> Footprint | None:
        found = footprint(_changed(source, changes))
        return found if found.shapes and (found.runs or not own.runs) else None

    def greedily(start: _Changes, choices: Callable[[int], Sequence[int]]) -> _Changes:
        changes = dict(start)
        for position in order:
            for value in choices(position) if position not in start else ():
                if tried(changes | {position: value}):
                    changes[position] = value
                    break
        return changes

    def small_choices(position: int) -> list[int]:
        # Each axis starts from another size, so that swapped axes show.
        choices = _SMALL_SIZES[min(order.index(position), 2) :]
        return [value for value in choices if value < sizes[position]]

    seen = {own.shapes}

    def is_new(changes: _Changes) -> bool:
        found = tried(changes)
        if not found or found.shapes in seen or found.largest_bytes > _LARGEST_BYTES:
            return False
        if found.parameter_bytes > max(_LARGEST_PARAMETERS_BYTES, own.parameter_bytes):
            return False
        seen.add(found.shapes)
        return True

    small = greedily({}, small_choices)
    short_batch = {position: small[position] for position in order[:1] if position in small}
    ragged = greedily(short_batch, lambda position: [sizes[position] - 1] * (sizes[position] > 3))
    chosen = [changes for changes in (ragged, small) if is_new(changes)]

    # The last axis and the second are those that tasks reduce along.
    lengthened = list(dict.fromkeys([*order[-1:], *order[1:2]]))
    for position in lengthened[:_MOST_LONGER_SHAPES]:
        doubled = 2 * sizes[position] + 8
        starts = (short_batch, small)
        candidates = [
            start | {position: length}
            for length in (max(LONG, doubled), doubled)
            for start in starts
        ]
        longer = next((changes for changes in candidates if is_new(changes)), None)
        if longer:
            chosen.append(longer)
    for changes in chosen:
        yield Shape(_changed(source, changes))
