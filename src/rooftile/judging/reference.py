"""A task's model at one shape, run in its own type and in float64, under pinned flags."""

import copy
import re
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import CellType, FunctionType, ModuleType

import torch

from rooftile.judging import plain
from rooftile.judging.tensors import Forms, distance, forms_of, same_bits, synchronize, tensors_in
from rooftile.judging.trials import Trial
from rooftile.precision import DTYPES, in_float64, rounded_to, with_flags

Inputs = Sequence[object]
Outputs = list[torch.Tensor]
# The count and the constant of each kind of parameter that is drawn.
Drawn = Collection[tuple[int, float]]
# Where an array of the forward pass is larger, the answer is made from a few rows of the batch at a time.
PIECE_BYTES = 1 << 29
_GEMMS = re.compile("^b?mm|matmul|linear")
_SUMS = re.compile("sum|mean|softmax|norm|var|std|loss|entropy|kl_div|avg_pool|prod")


def load_task(source: str) -> ModuleType:
    with with_flags():
        return plain.load("task", source, "task.py", {})


def seed_for(seed: int, purpose: str) -> int:
    return zlib.crc32(f"{seed} {purpose}".encode())


def case_of(inputs: Inputs) -> str:
    """Such as '16x4096 4096'."""
    return " ".join("x".join(map(str, x.shape)) or "scalar" for x in tensors_in(inputs))


def converted(model: torch.nn.Module, convert: Callable[[torch.Tensor], object]) -> torch.nn.Module:
    """A copy with its floats converted."""
    copies: dict[int, object] = {}
    made = copy.deepcopy(model, copies)
    for module in made.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, FunctionType) and value.__closure__:
                setattr(module, name, _rebound(value, copies))
    plain.convert_floats(made, convert)
    return made


def _rebound(function: FunctionType, copies: Mapping[int, object]) -> FunctionType:
    """`deepcopy` shares functions, so a lambda in the copy would go on calling the original's layers."""
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    cells = tuple(CellType(copies.get(id(value), value)) for value in held)
    made = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


class _Sums(torch.overrides.TorchFunctionMode):
    """Estimates the length of the longest sum from the names of the functions and their shapes."""

    longest = 1

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        operands = [x for x in tensors_in(args) if x.dim() and x.numel()]
        if not operands or not isinstance(result, torch.Tensor) or not result.numel():
            return result
        first = operands[0]
        if _GEMMS.search(name):
            self.longest = max(self.longest, first.shape[-1])
        elif _SUMS.search(name):
            along = first.numel() // result.numel()
            if along <= 1:
                along = first.numel() // first.shape[1 if "batch" in name else 0]
            self.longest = max(self.longest, along)
        return result


class Reference:
    """`largest_bytes` is the size of the largest array in its forward pass, as far as that is known."""

    def __init__(
        self,
        source: str,
        device: str,
        seed: int,
        eval_mode: bool,
        drawn: Drawn = (),
        largest_bytes: int = 0,
    ) -> None:
        self.source = source
        self.task = load_task(source)
        self.device = device
        self.seed = seed
        self.eval_mode = eval_mode
        self.drawn = drawn
        self.largest_bytes = largest_bytes
        with with_flags(), plain.drawn_parameters(drawn):
            self.model = plain.build(self.task.Model, self.task, seed, eval_mode)
        self.model.to(device)
        # Each is filled in by the first call.
        self.updated: list[int] = []
        self.case = ""
        self.dtype = "f32"
        self.has_float64 = True
        self.has_integers = False
        self.longest_sum = 1
        self._wide: dict[str | None, torch.nn.Module] = {}
        self._survey()

    def _survey(self) -> None:
        """Finds the inputs that it updates in place, its type, and whether it can run in float64."""
        inputs = self.draw(0)
        given = plain.copies(inputs)
        with with_flags(), _Sums() as sums:
            results = plain.flattened(self.model(*given))
        self.longest_sum = sums.longest
        if not results or not all(isinstance(each, torch.Tensor) for each in results):
            raise TypeError("the reference returns something other than tensors")
        self.case = case_of(inputs)
        self.updated = [
            number
            for number, (before, after) in enumerate(zip(inputs, given, strict=True))
            if isinstance(before, torch.Tensor) and not same_bits(before, after)
        ]
        outputs = tensors_in(results)
        self.has_integers = not all(each.is_floating_point() for each in outputs)
        present = {each.dtype for each in (*tensors_in(inputs), *outputs)}
        names = [name for name in ("bf16", "f16", "f32", "f64") if DTYPES[name] in present]
        self.dtype = names[0] if names else "f32"

    def neutral_parameters(self) -> set[tuple[int, float]]:
        """The kinds of parameter and running statistic that are all zeros or all ones, and so hide faults.

        A lone number is left out. It is often an argument of the constructor, which a solution may keep.
        """
        buffers = self.model.named_buffers()
        statistics = [each for name, each in buffers if "mean" in name or "var" in name]
        return {
            (tensor.numel(), value)
            for tensor in (*self.model.parameters(), *statistics)
            for value in (0.0, 1.0)
            if tensor.numel() > 1 and tensor.is_floating_point() and bool((tensor == value).all())
        }

    def forms(self, inputs: Inputs, trial: Trial) -> Forms | None:
        """Its outputs' shapes and types, or None if it refuses inputs that are not the task's own."""
        try:
            forms = forms_of(self.native(inputs))
            synchronize(self.device)
        except (RuntimeError, ValueError, AssertionError) as error:
            if not trial.variation or isinstance(error, torch.OutOfMemoryError):
                raise
            # After an assertion on the GPU this raises again, and the job restarts without the trial.
            synchronize(self.device)
            return None
        return forms

    def seed_of(self, trial: Trial) -> int:
        return seed_for(self.seed, trial.draw or trial.name)

    def draw(self, seed: int, trial: Trial | None = None) -> list[object]:
        with with_flags():
            if trial and trial.variation:
                return plain.draw_varied(self.task, seed, self.device, trial.variation)
            return plain.draw(self.task, seed, self.device)

    def outputs(self, result: object, inputs: Inputs) -> Outputs:
        """What a call returned, and then the inputs that the reference updates."""
        return [*plain.flattened(result), *(inputs[number] for number in self.updated)]

    def native(self, inputs: Inputs, model: Callable[..., object] | None = None) -> Outputs:
        """`model` is another form of the reference, such as a compiled one."""
        given = plain.copies(inputs)
        with with_flags():
            return self.outputs((self.model if model is None else model)(*given), given)

    def exact(self, inputs: Inputs, emulating: str | None = None) -> Outputs:
        """In float64, or as a kernel in the type `emulating` would compute it.

        A reference that cannot run in float64 answers in its own type, and emulates by autocast.
        """
        if not self.has_float64:
            if emulating in ("f16", "bf16"):
                with suppress(RuntimeError):
                    lowering = torch.autocast(self.device, DTYPES[emulating])
                    return self.native(inputs, lowering(self.model.__call__))
            return self.native(inputs)

        def wide(value: object) -> object:
            (made,) = plain.widened([value])
            return rounded_to(made, emulating) if emulating in ("f16", "bf16") else made

        try:
            if emulating not in self._wide:
                self._wide[emulating] = converted(self.model, wide)
            given = [wide(value) for value in inputs]
            with in_float64(emulating):
                return self.outputs(self._wide[emulating](*given), given)
        except (RuntimeError, AssertionError, TypeError, ValueError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            outputs = self.native(inputs)
            self.has_float64 = emulating is not None
            return outputs

    def pieces(self, inputs: Inputs) -> list[tuple[slice | None, Inputs]]:
        """The rows of the outputs that each piece gives, with its inputs. None stands for all."""
        if self.largest_bytes <= PIECE_BYTES or not self._batched:
            return [(None, inputs)]
        batch = len(tensors_in(inputs)[0])
        rows = max(2, batch * PIECE_BYTES // self.largest_bytes)
        # The last piece overlaps the one before, since a model may squeeze a batch of one.
        starts = [min(start, batch - rows) for start in range(0, batch, rows)]
        parts = [slice(start, start + rows) for start in starts]
        return [(part, _rows(inputs, self._batched, part)) for part in parts]

    @cached_property
    def _batched(self) -> list[int]:
        """The inputs along whose first axis the task falls into independent rows, found by trying."""
        inputs = self.draw(0)
        first = tensors_in(inputs)[0]
        if not first.dim() or len(first) < 4:
            return []
        alike = [n for n, x in enumerate(inputs) if getattr(x, "shape", ())[:1] == first.shape[:1]]
        for batched in (alike, alike[:1]):
            try:
                # This fails, for the wrong choice, before float64 can be blamed.
                self.native(_rows(inputs, batched, slice(2, 4)))
                self.native(_rows(inputs, batched, slice(0, 4)))
            except (RuntimeError, AssertionError, ValueError, IndexError):
                continue
            four = self.exact(_rows(inputs, batched, slice(0, 4)))
            two = self.exact(_rows(inputs, batched, slice(2, 4)))
            lengths = [(x.shape[:1], y.shape[:1]) for x, y in zip(four, two, strict=True)]
            if set(lengths) == {((4,), (2,))} and distance(two, [x[2:] for x in four]) < 1e-9:
                return batched
        return []


def _rows(inputs: Inputs, batched: Collection[int], rows: slice) -> list[object]:
    return [x[rows] if n in batched else x for n, x in enumerate(inputs)]  # type: ignore[index]
