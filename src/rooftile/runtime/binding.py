"""Turns a plan and its operands into a call."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from rooftile.build.manifest import Manifest
from rooftile.build.sass import Inspection
from rooftile.formats import Array, public_name, storage
from rooftile.gpu.device import BoundLaunch, Device, LaunchError
from rooftile.runtime.scalars import encoded_number
from rooftile.runtime.structs import StructPacker, struct_packer
from rooftile.spec import (
    WORKSPACE,
    Argument,
    Function,
    Im2colMap,
    Launch,
    Library,
    Native,
    Operands,
    Plan,
    Pointer,
    Returned,
    Scalar,
    Struct,
    Tensor,
    TensorMap,
    Unsupported,
    Value,
    inputs_of,
    outputs_of,
)

_FIXED_BYTES: dict[type, int] = {Pointer: 8, TensorMap: 128, Im2colMap: 128}
PlanBinder = Callable[[Operands], BoundLaunch]


class WrongReturn(ValueError):
    """A call returned something that is not the problem's output."""


class NamedOperands(dict[str, Any]):
    """What a plan's binder takes."""

    __slots__ = ()

    def __missing__(self, name: str) -> NoReturn:
        raise LaunchError(f"there is no operand {name!r}, only {', '.join(self)}")


def argument_bytes(argument: Argument) -> int:
    """Of any but a Struct, whose size only its kernel knows."""
    if isinstance(argument, Value | Scalar):
        return storage(argument.dtype).itemsize
    return _FIXED_BYTES[type(argument)]


def check_arguments(manifest: Manifest, launch: Launch) -> None:
    """Holds a launch to its cubin's parameters. The driver checks none."""
    _packer(manifest.inspection(launch.function), launch)


def _packer(inspection: Inspection, launch: Launch) -> StructPacker | None:
    """Checks the arguments, and gives what packs them if they are a Struct."""
    symbol = launch.function.symbol
    declared = inspection.parameter_bytes
    match launch.arguments:
        case [Struct() as struct]:
            return struct_packer(symbol, struct, inspection.struct_layout, sum(declared))
        case arguments if any(isinstance(each, Struct) for each in arguments):
            raise LaunchError(f"{symbol}: a Struct must be its launch's only argument")
    given = [argument_bytes(argument) for argument in launch.arguments]
    if given != declared:
        raise LaunchError(
            f"{symbol} takes parameters of {declared} bytes, and its launch gives {given}"
        )
    return None


class Step(NamedTuple):
    """A launch that has been held to its cubin. If it has a `packer`, that has taken its arguments."""

    launch: Launch
    cubin: Path
    packer: StructPacker | None


class Runtime:
    """A build on a device. An operand is an array, or on a real GPU just its address."""

    def __init__(self, device: Device, manifest: Manifest) -> None:
        self.device = device
        self.manifest = manifest
        self._cubins: dict[str, Path] = {}

    def steps(self, launches: Sequence[Launch]) -> tuple[Step, ...]:
        """This is all plain data, and touches no device."""
        return tuple([self._prepare_one(launch) for launch in launches])

    def binder(self, steps: Sequence[Step], bytes_to_zero: int = 0) -> PlanBinder:
        """Loads the code. The operands include the WORKSPACE, whose start each call zeroes first.

        Callers and the harness both come through here, so what is timed is what a caller pays.
        """
        launchers = [self.device.launcher(step.cubin, step.launch) for step in steps]
        return partial(self._bind, steps, launchers, bytes_to_zero)

    def bind(
        self, launches: Sequence[Launch], operands: Operands, workspace: Any = None
    ) -> BoundLaunch:
        return self.bind_plan(Plan(tuple(launches)), operands, operands.get(WORKSPACE, workspace))

    def bind_plan(self, plan: Plan, operands: Operands, workspace: Any) -> BoundLaunch:
        """All that a call of the plan puts on the stream. It keeps its arrays alive."""
        named = {**operands, WORKSPACE: workspace}
        owners = NamedOperands({name: each for name, each in named.items() if each is not None})
        launch = self.binder(self.steps(plan.launches), plan.bytes_to_zero)(owners)

        def call(stream: int | None = None, _owners: Operands = owners) -> None:
            launch(stream)

        return call

    def _bind(
        self,
        steps: Sequence[Step],
        launchers: Sequence[Callable[[Sequence[Any]], BoundLaunch]],
        bytes_to_zero: int,
        operands: Operands,
    ) -> BoundLaunch:
        """A bound call does nothing but launch."""
        device = self.device
        calls: list[Any] = []
        for (launch, _, packer), launcher in zip(steps, launchers, strict=True):
            if packer:
                values = [packer.pack(device, operands)]
            else:
                values = [self._value(argument, operands) for argument in launch.arguments]
            calls.append(launcher(values))
        if bytes_to_zero:
            calls.insert(0, partial(device.zero, operands[WORKSPACE], bytes_to_zero))

        def call(stream: int | None = None) -> None:
            for each in calls:
                each(stream)

        return calls[0] if len(calls) == 1 and not bytes_to_zero else call

    def library(self, library: Library | Native) -> Library | Unsupported:
        if isinstance(library, Library):
            return library
        if lacking := self.manifest.lacks([library.function]):
            return lacking
        path = self.manifest.module(library.function).cubin(self.manifest.folder)
        return library.wrap(ctypes.CDLL(str(path.resolve())))

    def _prepare_one(self, launch: Launch) -> Step:
        packer = _packer(self._inspection(launch.function), launch)
        if packer:
            launch = replace(launch, arguments=())
        return Step(launch, self._cubin(launch.function), packer)

    def _inspection(self, function: Function) -> Inspection:
        return self.manifest.inspection(function)

    def _cubin(self, function: Function) -> Path:
        module = self.manifest.module(function)
        if module.name not in self._cubins:
            self._cubins[module.name] = module.cubin(self.manifest.folder)
        return self._cubins[module.name]

    def _value(self, argument: Argument, operands: Operands) -> Any:
        if isinstance(argument, Value):
            return encoded_number(argument.value, argument.dtype)
        assert not isinstance(argument, Struct)
        operand = operands[argument.operand]
        if isinstance(argument, Pointer):
            return self.device.pointer(operand, argument.offset_bytes)
        if isinstance(argument, Scalar):
            return encoded_number(operand, argument.dtype)
        return self.device.tensor_map(argument, operand)


def returned_arrays(
    device: Device, returned: Returned, tensors: Mapping[str, Tensor]
) -> dict[str, Array]:
    """The outputs that a call made itself, as the device's arrays, once they are known to fit."""
    inputs = inputs_of(tensors)
    return {
        name: _adopted(device, name, returned.arrays.get(name), tensors[name])
        for name in outputs_of(tensors)
        if name not in inputs
    }


def _adopted(device: Device, name: str, value: Any, wanted: Tensor) -> Array:
    if not hasattr(value, "__dlpack__"):
        raise WrongReturn(f"returned {type(value).__name__} for {name}, and not an array")
    dtype = str(value.dtype).removeprefix("torch.")
    if dtype not in (public_name(wanted.dtype), storage(wanted.dtype).name):
        raise WrongReturn(f"returned {name} as {dtype}, not as {public_name(wanted.dtype)}")
    if tuple(value.shape) != wanted.shape:
        raise WrongReturn(f"returned {name} as {tuple(value.shape)}, not as {wanted.shape}")
    try:
        array = device.adopt(value).view(storage(wanted.dtype))
    except (TypeError, ValueError) as error:
        raise WrongReturn(f"returned {name}, but {error}") from error
    # A view in another layout leaves to its reader the work of making the output.
    strides = tuple(stride // array.itemsize for stride in array.strides)
    if not (wanted.laid_out_as(strides) or array.flags.c_contiguous):
        raise WrongReturn(f"returned {name} with strides {strides}, not {wanted.element_strides}")
    return array
