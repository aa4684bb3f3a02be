"""A kernel as a function, which remembers the shapes that it has checked and planned."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rooftile.catalogue.families import Entrant
from rooftile.errors import RooftileError
from rooftile.gpu.device import BoundLaunch, Device, usable_gpus
from rooftile.runtime.binding import NamedOperands, Runtime, Step, returned_arrays
from rooftile.runtime.caller import Caller
from rooftile.runtime.compiling import Code, KernelSet
from rooftile.runtime.lookup import find_kernel
from rooftile.runtime.overlap import extent_bytes
from rooftile.runtime.scalars import as_number
from rooftile.runtime.signature import Given, Options, Signature
from rooftile.settings.config import Settings, family_folders, load_settings
from rooftile.spec import WORKSPACE, Case, Returned, Tensor, Unsupported, case_label

# What a loaded kernel remembers, the least recently used going first. Both hold only host memory.
MOST_SHAPES = 4096
MOST_ADDRESS_SETS = 4096
Outcome = TypeVar("Outcome")


def load(
    name: str,
    *,
    problem: str | None = None,
    fields: Mapping[str, Any] | None = None,
    kernel_paths: Iterable[str | Path] | str | Path = (),
    nvcc: str | None = None,
) -> "Loaded":
    """A problem's `auto` kernel, or the kernel with this id, as a function of GPU arrays.

    The function takes the problem's arrays, then its scalars, then `out`, and returns `out`, or a
    tuple of several outputs. `problem` chooses among several that one id serves, and `fields`
    replaces some of the problem's, as in {"padded": True}. docs/calling.md has the rest.
    """
    settings = load_settings({"nvcc": nvcc} if nvcc else None)
    if isinstance(kernel_paths, str | Path):
        kernel_paths = [kernel_paths]
    folders = family_folders([*settings.kernel_paths, *map(Path, kernel_paths)])
    entrant = find_kernel(folders, name, problem, fields)
    require_gpu(name, settings)
    return Loaded(entrant, settings)


def require_gpu(name: str, settings: Settings) -> None:
    try:
        usable_gpus(settings.targets, needs_baselines=False)
    except RooftileError as error:
        raise RooftileError(f"cannot load {name}: {error}") from None


# It is not frozen, since that would triple the time to make one. As a key it counts by its identity.
@dataclass
class _Prepared:
    """A call but for its addresses and scalars. `extents` are the bytes that each of its arrays spans.

    `steps` is None for a kernel that Python launches. `bind` is None until the code has been loaded.
    """

    runtime: Runtime
    device: Device
    case: Case
    tensors: Mapping[str, Tensor]
    extents: Sequence[int]
    steps: Sequence[Step] | None = None
    workspace_bytes: int = 0
    bytes_to_zero: int = 0
    bind: Callable[[Mapping[str, Any]], Any] | None = field(default=None, compare=False)

    __hash__ = object.__hash__

    def binder(self) -> Callable[[Mapping[str, Any]], Any]:
        if self.bind is None:
            assert self.steps is not None
            self.bind = self.runtime.binder(self.steps, self.bytes_to_zero)
        return self.bind


class Invocation(NamedTuple):
    """A call that was made. `results` are the kernel's outputs, and `allocated` those that were not given.

    `relaunch` repeats it on arrays of the same layouts, given their addresses and a workspace's, or 0
    if it needs none. It keeps no array alive, and is None for a kernel that Python launches.
    """

    caller: Caller
    ordinal: int
    addresses: tuple[int, ...]
    results: list[Any]
    allocated: list[Any]
    workspace_bytes: int
    relaunch: Callable[[tuple[int, ...], int], None] | None

    @property
    def returned(self) -> Any:
        return self.results[0] if len(self.results) == 1 else tuple(self.results)


class Loaded:
    """What `rooftile.load` returns. It may be called from any thread, stream or graph capture."""

    def __init__(
        self,
        entrant: Entrant,
        settings: Settings,
        caller_of: Callable[[list[Any]], Caller] | None = None,
        kernel_set: KernelSet | None = None,
    ) -> None:
        """Its first call compiles `kernel_set`, which by default has only its own kernel."""
        if caller_of is None:
            from rooftile.runtime import arrays  # imports CuPy

            caller_of = arrays.caller_of
        signature = Signature(entrant.kernel.takes or entrant.kernel.problem)
        self._entrant = entrant
        self._caller_of = caller_of
        self._signature = signature
        kernel_set = kernel_set or KernelSet(entrant.kernel.problem.name, [entrant.kernel])
        self._code = Code(entrant.family_name, kernel_set, settings)
        # Where the scalars are among a call's arguments, and the outputs among its arrays.
        first_scalar = len(signature.inputs)
        self._scalars = slice(first_scalar, first_scalar + len(signature.scalars))
        self._outputs = [signature.arrays.index(name) for name in signature.outputs]
        # lru_cache is safe among threads, and dropping an entry frees nothing that a launch uses.
        self._prepared = lru_cache(MOST_SHAPES)(self._prepare)
        self._bound = lru_cache(MOST_ADDRESS_SETS)(self._bind)

    def __repr__(self) -> str:
        return f"<{self._entrant.id}: {self._signature}>"

    def __call__(self, *positional: Any, **named: Any) -> Any:
        return self.invoke(positional, named).returned

    def invoke(self, positional: Sequence[Any], named: dict[str, Any]) -> Invocation:
        signature = self._signature
        # Every line here is on the path of every call, where it competes with the launch's 5 us.
        options, arrays, scalars = self._arranged(positional, named)
        results = [arrays[slot] for slot in self._outputs]
        caller = self._caller_of(arrays)
        ordinal = caller.device()
        form = caller.form
        forms = [None if array is None else form(array) for array in arrays]
        prepared = self._prepared(caller, ordinal, options, *forms)
        given_outputs = []
        allocated = []
        for place, slot in enumerate(self._outputs):
            if arrays[slot] is None:
                tensor = prepared.tensors[signature.arrays[slot]]
                arrays[slot] = results[place] = caller.empty(tensor)
                allocated.append(arrays[slot])
            else:
                given_outputs.append(arrays[slot])
        caller.note_use(arrays[: len(signature.inputs)], given_outputs)
        addresses = tuple(map(caller.address, arrays))
        relaunch = None
        workspace_bytes = prepared.workspace_bytes
        if prepared.steps is None:
            self._call_library(prepared, caller, ordinal, addresses, scalars)
        else:
            relaunch = self._relaunch(prepared, caller, ordinal, scalars)
            workspace = 0
            if workspace_bytes:
                prepared.device.make_current()
                # The owner lives until the launch is queued, and then frees the memory in stream order.
                _owner, workspace = caller.scratch(workspace_bytes, caller.stream(ordinal))
            relaunch(addresses, workspace)
        signature.problem.check_results(results)
        return Invocation(caller, ordinal, addresses, results, allocated, workspace_bytes, relaunch)

    def rehearse(
        self,
        positional: Sequence[Any],
        named: dict[str, Any],
        like: Invocation,
        describe: Callable[[Any], Given],
        empty: Callable[[Tensor], Any],
    ) -> Invocation:
        """As `invoke` on the caller and GPU of `like`, but it launches nothing. Sizes may be Symbols."""
        names = self._signature.arrays
        options, arrays, scalars = self._arranged(positional, named)
        operands = dict(zip(names, arrays, strict=True))
        self._signature.check_values(operands)
        given = {name: describe(each) for name, each in operands.items() if each is not None}
        prepared = self._plan(given, like.ordinal, options)
        made = {name: empty(prepared.tensors[name]) for name in names if name not in given}
        operands |= made
        return like._replace(
            addresses=tuple(describe(each).address for each in operands.values()),
            results=[operands[name] for name in self._signature.outputs],
            allocated=list(made.values()),
            workspace_bytes=prepared.workspace_bytes,
            relaunch=self._relaunch(prepared, like.caller, like.ordinal, scalars),
        )

    def _arranged(
        self, positional: Sequence[Any], named: dict[str, Any]
    ) -> tuple[Options, list[Any], tuple[float, ...]]:
        """A call's options, arrays and scalars."""
        signature = self._signature
        options = signature.take_options(named) if signature.options else ()
        arrays = signature.arrange(positional, named)
        if not signature.scalars:
            return options, arrays, ()
        scalars = self._numbers(arrays[self._scalars])
        del arrays[self._scalars]
        return options, arrays, scalars

    def _numbers(self, values: Sequence[Any]) -> tuple[float, ...]:
        named = dict(zip(self._signature.scalars, map(as_number, values), strict=True))
        self._signature.check_values(named)
        self._signature.problem.check_scalars(named)
        return tuple(
            int(value) if isinstance(value, Integral) else float(value) for value in named.values()
        )

    def _relaunch(
        self, prepared: _Prepared, caller: Caller, ordinal: int, scalars: tuple[float, ...]
    ) -> Callable[[tuple[int, ...], int], None]:
        # The text tells -0.0 from 0.0, which are equal as keys.
        scalars_text = repr(scalars) if scalars else ""
        return partial(self._launch, prepared, caller, ordinal, scalars, scalars_text)

    def _launch(
        self,
        prepared: _Prepared,
        caller: Caller,
        ordinal: int,
        scalars: tuple[float, ...],
        scalars_text: str,
        addresses: tuple[int, ...],
        workspace: int,
    ) -> None:
        prepared.device.make_current()
        call = self._bound(prepared, addresses, workspace, scalars, scalars_text)
        call(caller.stream(ordinal))

    def _bind(
        self,
        prepared: _Prepared,
        addresses: tuple[int, ...],
        workspace: int,
        scalars: tuple[float, ...],
        _scalars_text: str,
    ) -> BoundLaunch:
        operands = self._operands(prepared, addresses, scalars)
        operands[WORKSPACE] = workspace
        call: BoundLaunch = prepared.binder()(operands)
        return call

    def _operands(
        self, prepared: _Prepared, addresses: Sequence[int], scalars: Sequence[float]
    ) -> dict[str, Any]:
        signature = self._signature
        operands = NamedOperands(zip(signature.arrays, addresses, strict=True))
        if self._may_overlap(addresses, prepared.extents):
            signature.check_apart(operands, prepared.tensors)
        if scalars:
            operands.update(zip(signature.scalars, scalars, strict=True))
        return operands

    def _may_overlap(self, addresses: Sequence[int], extents: Sequence[int]) -> bool:
        """Whether another array reaches into the range of an output."""
        for output in self._outputs:
            start = addresses[output]
            end = start + extents[output]
            for slot, address in enumerate(addresses):
                if address < end and start < address + extents[slot] and slot != output:
                    return True
        return False

    def _call_library(
        self,
        prepared: _Prepared,
        caller: Caller,
        ordinal: int,
        addresses: Sequence[int],
        scalars: Sequence[float],
    ) -> None:
        """It is bound for each call, since a binder may own scratch memory."""
        operands = self._operands(prepared, addresses, scalars)
        tensors = self._signature.problem.tensors(prepared.case)
        prepared.device.make_current()
        with caller.lent_to_cupy(caller.stream(ordinal)):
            for name, tensor in tensors.items():
                operands[name] = caller.view(operands[name], tensor, ordinal)
            call = prepared.binder()(operands)
            result = call()
            if isinstance(result, Returned):
                for name, array in returned_arrays(prepared.device, result, tensors).items():
                    operands[name][...] = array

    def _prepare(
        self, caller: Caller, ordinal: int, options: Options, *forms: Hashable
    ) -> _Prepared:
        named = dict(zip(self._signature.arrays, forms, strict=True))
        self._signature.check_values(named)
        given = {name: caller.describe(name, form) for name, form in named.items() if form}
        prepared = self._plan(given, ordinal, options)
        # The code is loaded at once, while its file is certain to be there.
        prepared.device.make_current()
        prepared.binder()
        return prepared

    def _plan(self, given: Mapping[str, Given], ordinal: int, options: Options) -> _Prepared:
        case, tensors = self._signature.fit(given, ordinal, options)
        extents = tuple([extent_bytes(tensors[name]) for name in self._signature.arrays])
        kernel = self._entrant.kernel
        device = self._code.device(ordinal)
        hardware = device.description.hardware
        if kernel.library:
            device.make_current()
            runtime = self._code.runtime(kernel.functions, ordinal)
            library = self._supported(runtime.library(kernel.library), case)
            variants = self._supported(library.variants(case, hardware), case)
            first = next(iter(variants.values()), Unsupported("it has no variant"))
            bind = self._supported(first, case)
            return _Prepared(runtime, device, case, tensors, extents, bind=bind)
        assert kernel.plan
        plan = self._supported(kernel.plan(case, hardware), case)
        runtime = self._code.runtime([launch.function for launch in plan.launches], ordinal)
        self._supported(runtime.manifest.runnable(plan, hardware), case)
        steps = runtime.steps(plan.launches)
        return _Prepared(
            runtime, device, case, tensors, extents, steps, plan.workspace_bytes, plan.bytes_to_zero
        )

    def _supported(self, outcome: Outcome | Unsupported, case: Case) -> Outcome:
        if isinstance(outcome, Unsupported):
            raise ValueError(f"{self._entrant.id} cannot take {case_label(case)}: {outcome.reason}")
        return outcome
