"""A task's reference at each of the shapes that are tried."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rooftile.judging.contestant import headline
from rooftile.judging.link import Link
from rooftile.judging.records import BAD_TASK, Options, Shape, Task, Verdict
from rooftile.judging.reference import Drawn, Reference
from rooftile.judging.shapes import Footprint, footprint, other_shapes


class TaskShapes:
    """`size` is the task's at its own shape. Ask for `own_and_drawn` first."""

    def __init__(
        self, task: Task, options: Options, link: Link, device: str, size: Footprint
    ) -> None:
        self._task = task
        self._options = options
        self._link = link
        self._device = device
        self._size = size
        self._drawn: Drawn = ()

    def _reference(self, source: str, drawn: Drawn, size: Footprint) -> Reference:
        options = self._options
        return Reference(
            source, self._device, options.seed, options.eval_mode, drawn, size.largest_bytes
        )

    def own_and_drawn(self) -> tuple[Reference, Reference]:
        """With the task's own parameters, and with drawn ones."""
        with self._blaming_the_task():
            own = self._reference(self._task.source, (), self._size)
            self._drawn = own.neutral_parameters()
            return own, self._reference(own.source, self._drawn, self._size) if self._drawn else own

    def _at(self, shape: Shape) -> Reference:
        """With drawn parameters. A model is costly to build, and most shapes keep the parameters' sizes."""
        size = footprint(shape.source)
        reference = self._reference(shape.source, self._drawn, size)
        if more := reference.neutral_parameters():
            return self._reference(shape.source, {*self._drawn, *more}, size)
        return reference

    @contextmanager
    def _blaming_the_task(self) -> Iterator[None]:
        self._link.step("reference")
        try:
            yield
        except (Verdict, torch.OutOfMemoryError):
            raise
        except Exception as error:
            traceback.print_exc()
            raise Verdict(BAD_TASK, f"the reference fails: {headline(error)}") from error

    def further(self, *, required: bool | None = None) -> Iterator[Reference]:
        """One at which the reference itself fails is left out, unless it is one of the task's workloads."""
        shapes = self._task.shapes
        if shapes is None:
            shapes = () if required else tuple(other_shapes(self._task.source, self._size))
        for shape in shapes:
            if required is not None and shape.required != required:
                continue
            self._link.step("reference")
            try:
                with self._blaming_the_task():
                    reference = self._at(shape)
            except Verdict:
                if shape.required:
                    raise
                continue
            yield reference
