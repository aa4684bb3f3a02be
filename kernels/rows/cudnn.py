"""The norms as cuDNN's graphs."""

from functools import partial

from rooftile.spec import Case, Library, inputs_of
from rooftile.spec.cudnn import Graph, Scalars, cudnn_library, with_axes

from .operands import EPS
from .operations import BY_COLUMN, MATRICES
from .problems import RowProblem

NORMS = ("rmsnorm", "layernorm", "rmsnorm_backward", "layernorm_backward")
# In the order of its heuristics. It compiles each for about two seconds, for each case.
MOST_PLANS = 4
# cuDNN's names for our operands.
NAMES = {"x": "input", "weight": "scale", "rstd": "inv_variance"}


def describe(problem: RowProblem, graph: Graph, case: Case, scalars: Scalars) -> None:
    tensors, operation = problem.tensors(case), problem.operation
    arrays = {
        name: with_axes(
            each,
            *((0, 1) if name in MATRICES else (None, 0) if name in BY_COLUMN else (0, None)),
            None,
            None,
        )
        for name, each in tensors.items()
    }
    given = {NAMES.get(name, name): graph.input(name, arrays[name]) for name in inputs_of(tensors)}
    if "eps" in scalars:
        given["epsilon"] = graph.number("eps", scalars["eps"])
        given["norm_forward_phase"] = graph.cudnn.norm_forward_phase.TRAINING
    if operation.name == "rmsnorm_backward":
        given["has_dbias"] = False
    results = getattr(graph.frontend, operation.name)(**given)
    for name, node in zip(operation.outputs, results, strict=False):
        graph.output(name, node, arrays[name])


def cudnn_baseline(problem: RowProblem) -> Library:
    return cudnn_library(
        problem, partial(describe, problem), lambda _: {"eps": EPS}, most_plans=MOST_PLANS
    )
