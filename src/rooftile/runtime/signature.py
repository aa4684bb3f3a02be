"""Checks a caller's arrays against a problem. It needs no GPU, and runs before any launch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple

from rooftile.formats import public_name, storage
from rooftile.runtime.overlap import extent_bytes, overlap, overlaps_itself
from rooftile.runtime.scalars import as_number
from rooftile.spec import OUTPUT, Case, Problem, Tensor, inputs_of, outputs_of

ALIGNMENT = 16
# The built-in types come first, because testing for an abstract one is slow.
_NUMBERS = (float, int, Real)
Options = tuple[tuple[str, int], ...]


class Given(NamedTuple):
    """What is known of a caller's array. `strides` count elements."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    contiguous: bool
    device: int
    strides: tuple[int, ...] | None = None


class Signature:
    """The input arrays, then the scalars, then the outputs, which may be left out."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        tensors = problem.tensors(problem.typical_case())
        self.dtypes = {name: tensor.dtype for name, tensor in tensors.items()}
        # A library that lacks a type holds its bits in unsigned integers.
        self._type_names = {
            dtype: (public_name(dtype), storage(dtype).name) for dtype in self.dtypes.values()
        }
        self.inputs = tuple(inputs_of(tensors))
        self.outputs = tuple(outputs_of(tensors))
        self.optional = tuple(name for name in self.outputs if name not in self.inputs)
        self.scalars = tuple(problem.scalars)
        self.options = problem.options
        self.arrays = (*self.inputs, *self.optional)
        self.names = (*self.inputs, *self.scalars, *self.optional)

    def __str__(self) -> str:
        parameters = [f"{name}=None" if name in self.optional else name for name in self.names]
        parameters += [f"{name}={sizes.start}" for name, sizes in self.options.items()]
        return f"{self.problem.name}({', '.join(parameters)})"

    def take_options(self, named: dict[str, Any]) -> Options:
        """Takes them out of a call's keywords, and gives those that are not at their defaults."""
        taken = []
        for name, sizes in self.options.items():
            size = as_number(named.pop(name, sizes.start))
            if not isinstance(size, Integral) or int(size) not in sizes:
                raise ValueError(
                    f"{self.problem.name}: {name} must be a whole number from {sizes.start} to "
                    f"{sizes[-1]:,}, not {size!r}"
                )
            if size != sizes.start:
                taken.append((name, int(size)))
        return tuple(taken)

    def arrange(self, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """A value for each of `names`. This is on the path of every call."""
        rest = self.names[len(positional) :]
        if rest and not named:
            return list(positional) + [None] * len(rest)
        if len(positional) > len(self.names) or not all(map(rest.__contains__, named)):
            stray = ", ".join(name for name in named if name not in rest)
            if stray:
                raise TypeError(f"{self} got an extra {stray}")
            raise TypeError(f"{self} got too many arguments")
        return [*positional, *map(named.get, rest)]

    def check_values(self, values: Mapping[str, Any]) -> None:
        missing = [name for name in values if values[name] is None and name not in self.optional]
        if missing:
            raise TypeError(f"{self} lacks {', '.join(missing)}")
        for name in values.keys() & self.scalars:
            if not isinstance(values[name], _NUMBERS):
                raise TypeError(f"{self}: {name} must be a number, not {type(values[name])}")

    def fit(
        self, arrays: Mapping[str, Given], device: int, options: Options = ()
    ) -> tuple[Case, dict[str, Tensor]]:
        """The case, and every array as the caller has it or is to get it."""
        tensors = {name: self._tensor(name, given, device) for name, given in arrays.items()}
        try:
            case, fitted = self.problem.fit(tensors)
            case = {**case, **dict(options)}
            wanted = self.problem.tensors(case)
            shapes = fitted if isinstance(fitted, Mapping) else {OUTPUT: fitted}
            for name in self.optional:
                shape = tuple(shapes.get(name, wanted[name].shape))
                made = wanted[name]
                if made.shape != shape or made.offset:
                    made = replace(made, shape=shape, offset=0)
                if name in tensors and tensors[name].shape != shape:
                    raise ValueError(
                        f"{name} must have the shape {shape}, not {tensors[name].shape}"
                    )
                tensors.setdefault(name, made)
            for name, tensor in tensors.items():
                _check_fit(name, tensor, wanted[name], anywhere=self.problem.pointwise)
                if name in self.outputs and _repeats_elements(tensor):
                    raise ValueError(f"{name} overlaps itself, with strides {tensor.strides}")
        except ValueError as error:
            raise ValueError(f"{self.problem.name}: {error}") from None
        return case, tensors

    def _tensor(self, name: str, given: Given, device: int) -> Tensor:
        dtype = self.dtypes[name]
        who = f"{self.problem.name}: {name}"
        if given.dtype not in self._type_names[dtype]:
            raise TypeError(f"{who} must be {public_name(dtype)}, not {given.dtype}")
        if given.device != device:
            raise ValueError(f"{who} is on GPU {given.device}, and the current one is {device}")
        if not given.contiguous and (not given.strides or min(given.strides) < 0):
            raise ValueError(f"{who} must be contiguous and row-major; pass a contiguous copy")
        offset, stray_bytes = divmod(given.address % ALIGNMENT, storage(dtype).itemsize)
        if stray_bytes:
            raise ValueError(f"{who} starts in the middle of an element")
        return Tensor(dtype, given.shape, offset, None if given.contiguous else given.strides)

    def check_apart(self, addresses: Mapping[str, int], tensors: Mapping[str, Tensor]) -> None:
        """No output may overlap another array, unless a pointwise one is that very input."""
        extents = {name: extent_bytes(tensors[name]) for name in addresses}
        for output in addresses.keys() & self.outputs:
            for name, address in addresses.items():
                gap = addresses[output] - address
                if name == output or not -extents[output] < gap < extents[name]:
                    continue
                in_place = gap == 0 and self.problem.pointwise and name not in self.outputs
                if not in_place and overlap(tensors[output], tensors[name], gap):
                    raise ValueError(f"{self.problem.name}: {output} shares memory with {name}")


def _repeats_elements(tensor: Tensor) -> bool:
    return tensor.strides is not None and overlaps_itself(tensor.shape, tensor.strides)


def _check_fit(name: str, given: Tensor, wanted: Tensor, *, anywhere: bool) -> None:
    if given == wanted:
        return
    if given.size != wanted.size or (not wanted.contiguous and given.shape != wanted.shape):
        raise ValueError(f"{name} must have the shape {wanted.shape}, not {given.shape}")
    if wanted.contiguous and not given.contiguous:
        raise ValueError(f"{name} must be contiguous and row-major; pass a contiguous copy")
    if not wanted.contiguous and not wanted.laid_out_as(given.element_strides):
        raise ValueError(f"{name} must have strides {wanted.strides}, not {given.element_strides}")
    size = storage(given.dtype).itemsize
    # A single number is read as one, wherever it lies.
    if given.offset != wanted.offset and given.nbytes > size and not anywhere:
        place = f"{wanted.offset * size} bytes past " if wanted.offset else "at "
        raise ValueError(f"{name} must start {place}a multiple of {ALIGNMENT} bytes; pass a copy")
