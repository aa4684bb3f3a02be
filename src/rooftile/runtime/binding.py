"""Turns a plan and its operands into a call."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rooftile.build.manifest import Manifest
from rooftile.build.sass import Inspection
from rooftile.formats import Array, public_name, storage
from rooftile.gpu.device import BoundLaunch, Device, LaunchError
from rooftile.runtime.scalars import encoded_number
from rooftile.runtime.structs import StructPacker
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
            return StructPacker(symbol, struct, inspection.struct_layout, sum(declared))
        case arguments if any(isinstance(each, Struct) for each in arguments):
            raise LaunchError(f"{symbol}: a Struct must be its launch's only argument")
    given = [argument_bytes(argument) for argument in launch.arguments]
    if given != declared:
        raise LaunchError(
            f"{symbol} takes parameters of {declared} bytes, and its launch gives {given}"
        )
    return None


class Runtime:
    """A build on a device. An operand is an array, or on a real GPU just its address."""

    def __init__(self, device: Device, manifest: Manifest) -> None:
        self.device = device
        self.manifest = manifest
        self._cubins: dict[str, Path] = {}

    def prepare(self, launches: Sequence[Launch], workspace: Any = None) -> PlanBinder:
        """Loads the code. A bound call keeps its arrays alive, and does nothing but launch."""
        binders = [self._prepare_one(launch) for launch in launches]

        def bind(operands: Operands) -> BoundLaunch:
            owners = {WORKSPACE: workspace, **operands}
            calls = [binder(owners) for binder in binders]

            def call(stream: int | None = None, _owners: Operands = owners) -> None:
                for launch in calls:
                    launch(stream)

            return call

        return bind

    def bind(
        self, launches: Sequence[Launch], operands: Operands, workspace: Any = None
    ) -> BoundLaunch:
        return self.prepare(launches, workspace)(operands)

    def prepare_plan(self, plan: Plan) -> PlanBinder:
        """All that a call of the plan puts on the stream. Its operands include the WORKSPACE.

        Callers and the harness both come through here, so what is timed is what a caller pays.
        """
        bind_launches = self.prepare(plan.launches)
        if not plan.bytes_to_zero:
            return bind_launches

        def bind(operands: Operands) -> BoundLaunch:
            launch = bind_launches(operands)
            workspace = operands[WORKSPACE]

            def call(stream: int | None = None) -> None:
                self.device.zero(workspace, plan.bytes_to_zero, stream)
                launch(stream)

            return call

        return bind

    def bind_plan(self, plan: Plan, operands: Operands, workspace: Any) -> BoundLaunch:
        return self.prepare_plan(plan)({**operands, WORKSPACE: workspace})

    def library(self, library: Library | Native) -> Library | Unsupported:
        if isinstance(library, Library):
            return library
        if lacking := self.manifest.lacks([library.function]):
            return lacking
        path = self.manifest.module(library.function).cubin(self.manifest.folder)
        return library.wrap(ctypes.CDLL(str(path.resolve())))

    def _prepare_one(self, launch: Launch) -> PlanBinder:
        packer = _packer(self._inspection(launch.function), launch)
        launcher = self.device.launcher(self._cubin(launch.function), launch)

        def bind(operands: Operands) -> BoundLaunch:
            if packer:
                return launcher([packer.pack(lambda member: self._value(member, operands))])
            return launcher([self._value(argument, operands) for argument in launch.arguments])

        return bind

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
        operand = operands.get(argument.operand)
        if operand is None:
            known = ", ".join(name for name, value in operands.items() if value is not None)
            raise LaunchError(f"there is no operand {argument.operand!r}, only {known}")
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
