"""Runs a function on real tensors, and records its ATen calls in the form that Inductor's graphs have.

`make_fx` does the same, but takes seconds for a model, and that would be inside a request.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils.weak import WeakIdKeyDictionary

from rooftile.torch.backend.nodes import CAST, aten

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
HOST_READS = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
# They have that tag only for the sake of a boolean index.
INDEXING = (aten.index.Tensor,)
ALIASES = (aten.detach.default, aten.alias.default)
VIEWS = (aten.view.default, aten._unsafe_view.default)


class Unrecordable(Exception):
    """Says why a function cannot be replayed from a CUDA graph."""


def is_recording() -> bool:
    return isinstance(_get_current_dispatch_mode(), _Recorder)


def record(
    function: Callable[[], torch.Tensor],
    inputs: Sequence[torch.Tensor],
    written: Sequence[torch.Tensor],
) -> tuple[Graph, torch.Tensor]:
    """Its graph, which takes the inputs, and its result. Of the inputs, it may write only to `written`."""
    recorder = _Recorder(inputs, written)
    with recorder:
        result = function()
    recorder.graph.output(recorder.node_of(result))
    return recorder.graph, result


def written_operands(node: Node) -> list[Any]:
    """Those that a call of an operator writes to."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    parameters = node.target._schema.arguments
    given = dict(zip((each.name for each in parameters), node.args, strict=False)) | node.kwargs
    writes = (each for each in parameters if each.alias_info and each.alias_info.is_write)
    return [given[each.name] for each in writes]


def _as_inductor_has_it(
    function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    if function in VIEWS:
        return aten.reshape.default, arguments, keywords
    if function is aten._to_copy.default and result.dtype != arguments[0].dtype:
        if result.stride() == arguments[0].stride():
            return CAST, (arguments[0], result.dtype), {}
    elif function in (aten.t.default, aten.transpose.int) and result.ndim > 1:
        first, second = arguments[1:] or (0, 1)
        order = list(range(result.ndim))
        order[first], order[second] = order[second], order[first]
        return aten.permute.default, (arguments[0], order), {}
    return function, arguments, keywords


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Sequence[torch.Tensor], written: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.graph = Graph()
        self._device = written[0].device
        self._fake_mode = FakeTensorMode()
        # Weak, so that a step takes no more memory than it would without this.
        self._nodes = WeakIdKeyDictionary()
        for number, tensor in enumerate(inputs):
            self._note(tensor, self.graph.placeholder(f"input_{number}"))
        writable = {id(tensor) for tensor in written}
        self._read_only = {_storage(each) for each in inputs if id(each) not in writable}

    def node_of(self, tensor: Any) -> Any:
        if not isinstance(tensor, torch.Tensor):
            return tensor
        if tensor not in self._nodes:
            raise Unrecordable("it uses a tensor that is neither the model's nor the step's")
        return self._nodes[tensor]

    def _note(self, tensor: torch.Tensor, node: Node) -> None:
        like = torch.empty(0, dtype=tensor.dtype, device="meta")
        # The rewrites judge alignment by the offset, and a storage that PyTorch did not allocate may start anywhere.
        offset = (
            tensor.storage_offset() + tensor.untyped_storage().data_ptr() % 16 // tensor.itemsize
        )
        like.set_(like.untyped_storage(), offset, tensor.shape, tensor.stride())
        node.meta["val"] = FakeTensor(self._fake_mode, like, tensor.device)
        self._nodes[tensor] = node

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or each call would first turn Dynamo off."""
        return False

    def __torch_dispatch__(
        self, function: Any, types: Any, arguments: tuple[Any, ...] = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if types:
            raise Unrecordable(f"it uses a tensor subclass, {types[0].__name__}")
        # Under inference mode, composite operators arrive whole.
        if torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), COMPOSITE):
            with self:
                return function._op_dk(COMPOSITE, *arguments, **keywords)
        if function is aten.lift_fresh.default:
            return self._constant(arguments[0])
        self._refuse_unless_replayable(function, arguments, keywords)
        result = function(*arguments, **keywords)
        if function in ALIASES:
            self._nodes[result] = self.node_of(arguments[0])
            return result
        target, arguments, keywords = _as_inductor_has_it(function, arguments, keywords, result)
        operands, options = map_aggregate((arguments, keywords), self.node_of)
        self._note_results(result, self.graph.call_function(target, tuple(operands), dict(options)))
        return result

    def _constant(self, tensor: torch.Tensor) -> torch.Tensor:
        """What `torch.tensor` made of Python's numbers."""
        if tensor.numel() != 1:
            raise Unrecordable("it copies a list from the host")
        options = {"dtype": tensor.dtype, "device": tensor.device}
        call = (aten.full.default, (list(tensor.shape), tensor.item()), options)
        self._note(tensor, self.graph.call_function(*call))
        return tensor

    def _note_results(self, result: Any, node: Node) -> None:
        if isinstance(result, torch.Tensor):
            if result.device != self._device and result.ndim:
                raise Unrecordable("it works on several devices")
            self._note(result, node)
        elif isinstance(result, tuple | list):
            for index, each in enumerate(result):
                if each is not None:
                    item = self.graph.call_function(operator.getitem, (node, index))
                    self._note_results(each, item)
            node.meta["val"] = tuple(map_aggregate(result, self._fake_of))

    def _fake_of(self, tensor: Any) -> Any:
        return self._nodes[tensor].meta["val"] if isinstance(tensor, torch.Tensor) else tensor

    def _refuse_unless_replayable(
        self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        name = function.overloadpacket.__name__
        reads_on_host = any(tag in function.tags for tag in HOST_READS)
        if function in INDEXING:
            reads_on_host = any(each is not None and each.itemsize == 1 for each in arguments[1])
        if reads_on_host:
            raise Unrecordable(f"it reads a tensor on the host, in {name}")
        if torch.Tag.nondeterministic_seeded in function.tags:
            raise Unrecordable(f"it draws random numbers, in {name}")
        if function._schema.is_mutable:
            targets = [arguments[0], keywords.get("out")]
            tensors = [each for each in targets if isinstance(each, torch.Tensor)]
            if self._read_only.intersection(map(_storage, tensors)):
                raise Unrecordable(f"it changes one of the model's tensors, in {name}")


def _storage(tensor: torch.Tensor) -> int:
    address: int = tensor.untyped_storage()._cdata
    return address
