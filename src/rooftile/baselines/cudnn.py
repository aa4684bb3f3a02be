"""cuDNN as a baseline: each of its plans for a graph, on the problem's own arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from rooftile.errors import install_hint
from rooftile.spec import (
    Binder,
    Call,
    Case,
    Hardware,
    Library,
    Operands,
    Problem,
    Tensor,
    Unsupported,
    case_label,
    parse_case,
)

DATA_TYPES = {"f16": "HALF", "bf16": "BFLOAT16", "f32": "FLOAT", "s32": "INT32"}
MOST_GRAPHS = 64
Scalars = Mapping[str, Any]
# A tensor of a cuDNN graph. The frontend is optional, and has no type stubs.
Node = Any


def with_axes(tensor: Tensor, *axes: int | None) -> Tensor:
    """A view with these of the array's axes, in this order. None is a new one of one element."""
    shape = tuple(1 if axis is None else tensor.shape[axis] for axis in axes)
    strides: list[int] = []
    # A new axis gets the stride that it would have in a packed array.
    packed_stride = 1
    for axis, size in zip(reversed(axes), reversed(shape), strict=True):
        stride = packed_stride if axis is None else tensor.element_strides[axis]
        strides.insert(0, stride)
        packed_stride = stride * size
    return Tensor(tensor.dtype, shape, strides=tuple(strides))


class Graph:
    """One case with its scalars. A family adds its operations to `frontend`, which is cuDNN's `pygraph`."""

    def __init__(self, dtype: str, handle: Any) -> None:
        import cudnn

        self.cudnn = cudnn
        self._handle = handle
        self._nodes: dict[str, Node] = {}
        self._on_host: dict[Node, np.ndarray] = {}
        self._on_device: dict[Node, np.ndarray] = {}
        self.frontend = cudnn.pygraph(
            io_data_type=self._type(dtype),
            intermediate_data_type=self._type("f32"),
            compute_data_type=self._type("f32"),
            handle=handle,
        )

    def _type(self, dtype: str) -> Any:
        return getattr(self.cudnn.data_type, DATA_TYPES[dtype])

    def _declare(self, name: str, view: Tensor, **options: bool) -> Node:
        return self.frontend.tensor(
            name=name,
            data_type=self._type(view.dtype),
            dim=list(view.shape),
            stride=list(view.element_strides),
            **options,
        )

    def input(self, name: str, view: Tensor) -> Node:
        """The node of an operand."""
        self._nodes[name] = self._declare(name, view)
        return self._nodes[name]

    def number(self, name: str, value: float) -> Node:
        """A node that is passed by value."""
        node = self._declare(name, Tensor("f32", (1, 1, 1, 1)), is_pass_by_value=True)
        self._on_host[node] = np.array([value], np.float32)
        return node

    def integers(self, name: str, values: Sequence[int]) -> Node:
        """A node for an array that cuDNN needs on the device, and the problem lacks."""
        return self.constant(name, np.array(values, np.int32).reshape(-1, 1, 1, 1), "s32")

    def constant(self, name: str, stored: np.ndarray, dtype: str) -> Node:
        """The same for a contiguous array of any type and shape."""
        node = self._declare(name, Tensor(dtype, stored.shape))
        self._on_device[node] = stored
        return node

    def output(self, name: str, node: Node, view: Tensor) -> None:
        """Has a node written to an operand."""
        node.set_output(True).set_data_type(self._type(view.dtype))
        self._nodes[name] = node.set_dim(list(view.shape)).set_stride(list(view.element_strides))

    def built_plans(self, most: int | None = None) -> list[int]:
        """The indices of the execution plans that could be built, best first by cuDNN's heuristics."""
        cudnn = self.cudnn
        frontend = self.frontend
        frontend.validate()
        frontend.build_operation_graph()
        frontend.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        frontend.check_support()
        built = []
        for index in range(frontend.get_execution_plan_count()):
            try:
                frontend.build_plan_at_index(index)
            except (cudnn.cudnnGraphNotSupportedError, RuntimeError):
                continue
            built.append(index)
            if len(built) == most:
                break
        return built

    def bind(self, index: int, operands: Operands) -> Call:
        import cupy

        arrays = {node: operands[name] for name, node in self._nodes.items()}
        arrays |= {node: cupy.asarray(values) for node, values in self._on_device.items()}
        addresses = {node: int(array.data.ptr) for node, array in arrays.items()}
        addresses |= {node: value.ctypes.data for node, value in self._on_host.items()}
        needed = self.frontend.get_workspace_size_plan_at_index(index)

        def call(_owners: object = arrays) -> None:
            workspace = cupy.cuda.alloc(needed)
            self.cudnn.set_stream(handle=self._handle, stream=cupy.cuda.get_current_stream().ptr)
            self.frontend.execute_plan_at_index(
                addresses, workspace.ptr, index, handle=self._handle
            )

        return call


@cache
def _handle(_device: int) -> Any:
    import cudnn

    return cudnn.create_handle()


def _version() -> str:
    if not find_spec("cudnn"):
        return "cuDNN"
    import cudnn

    number = cudnn.backend_version()
    major = number // 10000
    minor = number // 100 % 100
    patch = number % 100
    return f"cuDNN {major}.{minor}.{patch}, frontend {cudnn.__version__}"


def cudnn_library(
    problem: Problem,
    describe: Callable[[Graph, Case, Scalars], None],
    typical_scalars: Callable[[Case], Scalars] = lambda _: {},
    declines: Callable[[Case], str | None] = lambda _: None,
    most_plans: int | None = None,
) -> Library:
    """`describe` fills a graph. The plans are counted on the one that has `typical_scalars`."""

    @lru_cache(MOST_GRAPHS)
    def graph_of(device: int, label: str, *values: float) -> tuple[Graph, list[int]]:
        """A graph holds its scalars, so each set of them has its own. Building one takes seconds."""
        graph = Graph(problem.dtype, _handle(device))
        describe(graph, parse_case(label), dict(zip(problem.scalars, values, strict=True)))
        return graph, graph.built_plans(most_plans)

    def variants(case: Case, _: Hardware) -> Mapping[str, Binder] | Unsupported:
        if not find_spec("cudnn"):
            return Unsupported(f"needs cuDNN's frontend; {install_hint('gpu')}")
        if reason := declines(case):
            return Unsupported(reason)
        import cudnn
        import cupy

        built = partial(graph_of, cupy.cuda.runtime.getDevice(), case_label(case))

        def bind(rank: int, operands: Operands) -> Call:
            graph, plans = built(*(operands[name] for name in problem.scalars))
            return graph.bind(plans[min(rank, len(plans) - 1)], operands)

        try:
            graph, plans = built(*(typical_scalars(case)[name] for name in problem.scalars))
        except (cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
            return Unsupported(f"cuDNN has no plan for this case: {error}")
        name_of = graph.frontend.get_plan_name_at_index
        return {name_of(index): partial(bind, rank) for rank, index in enumerate(plans)}

    return Library(variants, _version, compiles=True)
