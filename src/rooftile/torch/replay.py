"""The short path of an operator: all that follows from its tensors' layouts is worked out once.

An operator's Python checks its arguments, makes views, allocates its results and calls `launch`. That takes
many times as long as the launch. So its first call with each set of layouts and options is watched, and if
the kernels took the tensors where they lay, later calls only allocate the results and launch again.

An operator must therefore do no other work on the GPU in such a call. If it copies an operand, or makes a
result from what a kernel wrote, that shows in the launches' addresses, and it is run in full every time.

A program whose shapes keep changing would still pay for the operator's Python each time. So once a few shapes
have been watched, it is run on SymbolicTensors, which gives a trace that makes the replay of any similar shape.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache, partial
from itertools import count
from operator import itemgetter
from threading import local
from typing import Any, NamedTuple, TypeAlias

import torch

from rooftile.formats import public_name
from rooftile.runtime.loaded import MOST_SHAPES, Invocation, Loaded
from rooftile.runtime.operator_sets import load_for_operator
from rooftile.runtime.signature import ALIGNMENT, Given
from rooftile.runtime.tracing import Branch, Trace, Traces, Untraceable, trace
from rooftile.spec import Tensor
from rooftile.torch.symbolic_tensor import SymbolicTensor

# An operator's one result, or a tuple of several, with None for one that the call does not have.
Results: TypeAlias = torch.Tensor | tuple[torch.Tensor | None, ...]
# An operator's tensors, with None for one that is left out.
Tensors: TypeAlias = Sequence[torch.Tensor | None]
Allocation = Callable[[], torch.Tensor]
# One of a problem's fields, and the value that replaces it.
Field: TypeAlias = tuple[str, Hashable]
# In a key, each tensor has its shape, strides, type, device, misalignment and first equal address.
_LEFT_OUT = ((), (), None, None, None, None)
# Between the addresses that a trace invents.
_ADDRESS_STEP = 1 << 20


class _Watched(local):
    """The launches of the operator that this thread is running in full."""

    invocations: list[Invocation] | None = None
    # Their operands are kept alive, or a later tensor could have one's address and be taken for it.
    operands: tuple[object, ...] = ()
    # While it is traced, the launches of the real call that the trace follows.
    real: list[Invocation] | None = None


_WATCHED = _Watched()


@cache
def kernel(name: str, problem: str, *fields: Field) -> Loaded:
    return load_for_operator(name, problem, dict(fields))


def launch(
    name: str, problem: str, *operands: object, fields: Sequence[Field] = (), **named: object
) -> Any:
    """Runs a kernel on its first operand's GPU, which need not be the current one."""
    if _WATCHED.real is not None:
        return _rehearse(kernel(name, problem, *fields), operands, named)
    first = operands[0]
    assert isinstance(first, torch.Tensor)
    index = first.get_device()
    if index >= 0 and index != torch._C._cuda_getDevice():
        with torch.cuda.device(index):
            return launch(name, problem, *operands, fields=fields, **named)
    invocation = kernel(name, problem, *fields).invoke(operands, named)
    if _WATCHED.invocations is not None:
        _WATCHED.invocations.append(invocation)
        _WATCHED.operands += (operands, named)
    return invocation.returned


def _rehearse(loaded: Loaded, operands: Sequence[Any], named: dict[str, Any]) -> Any:
    assert _WATCHED.real is not None and _WATCHED.invocations is not None
    like = _WATCHED.real[len(_WATCHED.invocations)]

    def describe(tensor: object) -> Given:
        if not isinstance(tensor, SymbolicTensor):
            raise Untraceable("an operand that the operator made by itself")
        dtype = str(tensor.dtype).removeprefix("torch.")
        is_contiguous = tensor.is_contiguous()
        return Given(
            tensor.data_ptr(), dtype, tensor.shape, is_contiguous, like.ordinal, tensor.strides
        )

    def empty(tensor: Tensor) -> SymbolicTensor:
        dtype = getattr(torch, public_name(tensor.dtype))
        first: SymbolicTensor = operands[0]
        return first.new_empty_strided(tensor.shape, tensor.element_strides, dtype)

    invocation = loaded.rehearse(operands, named, like, describe, empty)
    _WATCHED.invocations.append(invocation)
    return invocation.returned


class Relaunch(NamedTuple):
    """One of a call's kernels. Its workspace is the tensor of that number, if it has one."""

    launch: Callable[[tuple[int, ...], int], None]
    pick_operands: Callable[[list[int]], tuple[int, ...]]
    workspace: int | None


class Replay(NamedTuple):
    """A call but for its addresses. Its tensors are numbered: the arguments, and then the allocations."""

    # The results, then the kernels' other outputs, and then their workspaces.
    allocations: tuple[Allocation, ...]
    # From a list of None and then the allocations.
    pick_results: Callable[[list[torch.Tensor | None]], Results]
    relaunches: tuple[Relaunch, ...]
    written_arguments: tuple[int, ...]
    current_device: Callable[[], int]
    device: int


def _no_replays(*_key: Hashable) -> list[Replay]:
    return []


class Replayed:
    """An operator's function, which takes its tensors and then its options. Its results must be new tensors."""

    def __init__(self, run: Callable[..., Results]) -> None:
        self._run = run
        # A list for each key, which holds its Replay once there is one. lru_cache is safe among threads.
        self._replays = lru_cache(MOST_SHAPES)(_no_replays)
        self._traces = Traces()

    def forget(self) -> None:
        """All that it has worked out."""
        self._replays.cache_clear()
        self._traces = Traces()

    def __call__(self, tensors: Tensors, options: tuple[Hashable, ...]) -> Results:
        # Every line here is on the path of every call, where it competes with PyTorch's own C++.
        key: list[Hashable] = [torch._C._get_deterministic_algorithms()]
        addresses = []
        for tensor in tensors:
            if tensor is None:
                addresses.append(0)
                key += _LEFT_OUT
                continue
            address = tensor.data_ptr()
            key += (tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device())
            addresses.append(address)
            # An operand is known by its address, so it matters which arguments have the same one.
            key += (address % ALIGNMENT, addresses.index(address))
        known = self._replays(options, *key)
        if not known:
            found = self._traces.find(options, key)
            if type(found) is Branch:
                return self._watch(tensors, options, addresses, key, known, found)
            known.append(found)
        replay = known[0]
        if replay.current_device() != replay.device:
            with torch.cuda.device(replay.device):
                return self(tensors, options)
        allocated: list[torch.Tensor | None] = [None]
        for allocate in replay.allocations:
            tensor = allocate()
            allocated.append(tensor)
            addresses.append(tensor.data_ptr())
        for relaunch, pick_operands, workspace in replay.relaunches:
            relaunch(pick_operands(addresses), 0 if workspace is None else addresses[workspace])
        if replay.written_arguments:
            # So that a backward pass which saved one of them raises, as after any in-place operation.
            torch._C._increment_version([tensors[number] for number in replay.written_arguments])
        return replay.pick_results(allocated)

    def _watch(
        self,
        tensors: Tensors,
        options: tuple[Hashable, ...],
        addresses: list[int],
        key: Sequence[Hashable],
        known: list[Replay],
        branch: Branch,
    ) -> Results:
        results, invocations = _watched(self._run, (*tensors, *options))
        if invocations and (replay := _replay(invocations, addresses, results)):
            known.append(replay)
            if self._traces.is_due(branch):
                branch.trace = self._trace(tensors, options, key, invocations, replay)
        return results

    def _trace(
        self,
        tensors: Tensors,
        options: tuple[Hashable, ...],
        key: Sequence[Hashable],
        real: list[Invocation],
        replay: Replay,
    ) -> Trace:
        """It follows a real call, whose launches and replay these are."""
        devices = [None if tensor is None else tensor.device for tensor in tensors]

        def rehearse(_is_deterministic: bool, *layouts: Any) -> Replay | None:
            symbolic = _symbolic_tensors(layouts, devices)
            results, invocations = _watched(self._run, (*symbolic, *options), real)
            addresses = [0 if each is None else each.data_ptr() for each in symbolic]
            return _replay(invocations, addresses, results)

        expected = _comparable(replay)
        return trace(rehearse, options, key, lambda traced: _comparable(traced) == expected)


def _watched(
    run: Callable[..., Results], arguments: Sequence[Any], real: list[Invocation] | None = None
) -> tuple[Results, list[Invocation]]:
    """A call's results, and its launches. Given those of a `real` call, it only rehearses them."""
    invocations: list[Invocation] = []
    outer = _WATCHED.invocations, _WATCHED.operands, _WATCHED.real
    _WATCHED.invocations = invocations
    _WATCHED.operands = ()
    _WATCHED.real = real
    try:
        return run(*arguments), invocations
    finally:
        _WATCHED.invocations, _WATCHED.operands, _WATCHED.real = outer


def _symbolic_tensors(layouts: Sequence[Any], devices: Sequence[torch.device | None]) -> list[Any]:
    """Those that a key describes."""
    width = len(_LEFT_OUT)
    fresh = count(_ADDRESS_STEP * (len(devices) + 1), _ADDRESS_STEP)
    tensors: list[SymbolicTensor | None] = []
    for number, device in enumerate(devices):
        shape, strides, dtype, _, misalignment, first = layouts[number * width :][:width]
        if device is None:
            tensors.append(None)
            continue
        address = _ADDRESS_STEP * (first + 1) + misalignment
        tensors.append(SymbolicTensor(shape, strides, dtype, device, address, fresh))
    return tensors


def _comparable(value: Any) -> Any:
    """A replay, with its partials and getters as values."""
    if isinstance(value, partial):
        return value.func, value.args
    if isinstance(value, itemgetter):
        return repr(value)
    if isinstance(value, tuple):
        return [_comparable(each) for each in value]
    return value


def _replay(
    invocations: Sequence[Invocation], argument_addresses: list[int], results: Results
) -> Replay | None:
    """None unless each of the kernels' arrays is an argument, a result, or an output that only they read."""
    all_results = results if isinstance(results, tuple) else (results,)
    returned = [result for result in all_results if result is not None]
    operands = {address for each in invocations for address in each.addresses}
    result_addresses = [result.data_ptr() for result in returned]
    # An empty tensor's address is 0, which tells nothing.
    if 0 in operands or not operands.issuperset(result_addresses):
        return None
    addresses = argument_addresses + result_addresses
    allocations = [_allocation_like(result) for result in returned]
    for invocation in invocations:
        for output in invocation.allocated:
            if output.data_ptr() not in addresses:
                addresses.append(output.data_ptr())
                allocations.append(_allocation_like(output))
    if not operands.issubset(addresses):
        return None
    relaunches = []
    for invocation in invocations:
        if invocation.relaunch is None:
            return None
        workspace = None
        if invocation.workspace_bytes:
            workspace = len(argument_addresses) + len(allocations)
            size = (invocation.workspace_bytes,)
            allocations.append(_allocation(size, (1,), torch.uint8, returned[0].device))
        pick_operands = itemgetter(*map(addresses.index, invocation.addresses))
        relaunches.append(Relaunch(invocation.relaunch, pick_operands, workspace))
    outputs = [output for each in invocations for output in each.results]
    written = [addresses.index(output.data_ptr()) for output in outputs]
    numbers = count(1)
    places = [0 if result is None else next(numbers) for result in all_results]
    return Replay(
        allocations=tuple(allocations),
        pick_results=itemgetter(*places),
        relaunches=tuple(relaunches),
        written_arguments=tuple(number for number in written if number < len(argument_addresses)),
        current_device=invocations[0].caller.device,
        device=invocations[0].ordinal,
    )


def _allocation_like(tensor: torch.Tensor) -> Allocation:
    return _allocation(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)


def _allocation(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Allocation:
    return partial(_allocator(device), shape, strides, dtype)


@cache
def _allocator(device: torch.device) -> Callable[..., torch.Tensor]:
    """The call that Inductor's code makes, which takes half as long as torch.empty_strided."""
    allocate: Callable[..., torch.Tensor] = getattr(
        torch._C._dynamo.guards, f"_empty_strided_{device.type}"
    )
    return allocate
