"""Writes the script that shows a wrong solution's fault with nothing but PyTorch."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rooftile.files import write_whole
from rooftile.judging import plain
from rooftile.judging.answer import Cell
from rooftile.judging.records import MAIN, Solution
from rooftile.judging.reference import Reference
from rooftile.judging.trials import Trial
from rooftile.precision import InFloat64

SCRIPT = "show_fault.py"
# The script exits with this if it finds the fault. Python gives 1 for an exception.
FAULT_SHOWN = 3
# Solutions tune, script or capture themselves within this many calls.
EARLIER_CALLS = 5
_CASTS = re.compile(r"\.(float|half|bfloat16)\(|torch\.(b?float|half)|zeros\(|ones\(")


@dataclass(frozen=True)
class Fault:
    """`cell` is None if the fault is in an output's shape or type, or is a changed input.

    `calls_before` is how often the model had been called, since some faults come only on later calls.
    """

    reference: Reference
    trial: Trial
    seed: int
    reason: str
    cell: Cell | None
    copying: bool
    calls_before: int


class _Bare(ast.NodeTransformer):
    """Drops the annotations, whose names the script does not import."""

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)


def _quoted(code: Callable[..., object]) -> str:
    return ast.unparse(_Bare().visit(ast.parse(inspect.getsource(code))))


def _steps(fault: Fault, solution: Solution) -> tuple[list[Callable[..., object]], list[str]]:
    """The functions that the script quotes, and its own lines."""
    reference = fault.reference
    helpers: list[Callable[..., object]] = [plain.load, plain.draw, plain.build, plain.flattened]
    helpers.append(plain.copies)
    lines = []
    for name, maker in (("reference", "task.Model"), ("model", "solution.ModelNew")):
        line = f"{name} = build({maker}, task, {reference.seed}, eval_mode={reference.eval_mode})"
        if reference.drawn and not (fault.copying and name == "model"):
            line = f"with drawn_parameters({sorted(reference.drawn)}):\n    {line}"
        lines.append(line)
    if reference.drawn:
        helpers.append(plain.drawn_parameters)
    if fault.copying:
        helpers.append(plain.copy_parameters)
        lines.append("copy_parameters(reference, model)")
    lines += ["reference.to(DEVICE)", "model.to(DEVICE)"]

    prepare = [] if solution.path else ["model.prepare_outputs(task.OUTPUTS, DEVICE)"]
    if fault.calls_before:
        lines.append("# These stay alive, so that no later tensor has their addresses by chance.")
        lines.append("earlier = draw(task, 0, DEVICE)")
        lines.append(f"for _ in range({min(fault.calls_before, EARLIER_CALLS)}):")
        lines += [f"    {line}" for line in (*prepare, "model(*earlier)")]
    if variation := fault.trial.variation:
        helpers += [plain.draw_varied, variation]
        lines.append(f"inputs = draw_varied(task, {fault.seed}, DEVICE, {variation.__name__})")
    else:
        lines.append(f"inputs = draw(task, {fault.seed}, DEVICE)")
    if fault.calls_before and fault.trial.reuses_inputs:
        helpers.append(plain.overwritten)
        lines.append("given = overwritten(earlier, inputs) or copies(inputs)")
    else:
        lines.append("given = copies(inputs)")
    lines += [*prepare, "got = flattened(model(*given))"]
    if reference.device == "cuda":
        lines.append("torch.cuda.synchronize()")
    lines += ["full_precision()", "own = copies(inputs)", "wanted = flattened(reference(*own))"]
    for number in reference.updated:
        lines += [f"got.append(given[{number}])", f"wanted.append(own[{number}])"]

    if not fault.cell:
        return helpers, [*lines, _FORM_CHECK]
    lines.append(f"OUTPUT, CELL = {fault.cell.output}, {fault.cell.index}")
    lines.append(f"ALLOWED = {fault.cell.allowed:.3g}")
    if reference.has_float64 and len(reference.pieces(reference.draw(0))) == 1:
        helpers += [plain.widened, plain.convert_floats]
        lines += ["torch.set_default_dtype(torch.float64)", "wide = widened(inputs)"]
        lines.append("convert_floats(reference, lambda tensor: widened([tensor])[0])")
        exact = "exact = flattened(reference(*wide))"
        if _CASTS.search(reference.source):
            helpers.append(InFloat64)
            exact = f"with InFloat64():\n    {exact}"
        lines += [exact, *(f"exact.append(wide[{number}])" for number in reference.updated)]
    else:
        lines.append("exact = wanted")
    return helpers, [*lines, _CELL_CHECK]


_FORM_CHECK = """
forms = [[(getattr(x, "shape", None), getattr(x, "dtype", type(x))) for x in xs] for xs in (got, wanted)]
changed = [n for n, x in enumerate(given) if torch.is_tensor(x) and not torch.equal(x, own[n])]
print("the solution returns", forms[0], "and the reference", forms[1])
print("inputs that the solution leaves unlike the reference:", changed)
is_wrong = forms[0] != forms[1] or changed"""
_CELL_CHECK = """
values = [float(xs[OUTPUT].reshape(-1)[CELL]) for xs in (exact, wanted, got)]
print("exact {:.9g}, reference {:.9g}, solution {:.9g}".format(*values), f"(allowed error {ALLOWED})")
is_wrong = not abs(values[2] - values[0]) <= ALLOWED"""
_FRAME = '''"""{reason}

It exits with {code} if the fault shows.
"""

import contextlib
import sys
import types
from pathlib import Path
from unittest import mock

import torch
import torch.utils.cpp_extension
from torch.overrides import TorchFunctionMode

DEVICE = {device!r}


def full_precision():
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


{helpers}


torch.set_grad_enabled(False)
full_precision()
paths = [Path(__file__).resolve().with_name(name) for name in ("task.py", {main!r})]
{imports}task = load("task", paths[0].read_text("utf-8"), str(paths[0]), {{}})
solution = load("solution", paths[1].read_text("utf-8"), str(paths[1]), vars(task))
{lines}
print("WRONG" if is_wrong else "no fault")
sys.exit({code} if is_wrong else 0)
'''


def write_script(folder: Path, fault: Fault, solution: Solution) -> None:
    """The folder also gets the task, at the sizes of the fault, and the solution."""
    helpers, lines = _steps(fault, solution)
    reason = fault.reason.replace("\\", "/").replace('"', "'")
    beside = solution.path and f"sys.path.append({str(solution.path.parent)!r})\n"
    text = _FRAME.format(
        reason=textwrap.fill(f"The solution is wrong {reason}.", 100),
        code=FAULT_SHOWN,
        device=fault.reference.device,
        helpers="\n\n\n".join(_quoted(each) for each in helpers),
        main=MAIN,
        imports=beside or "",
        lines="\n".join(lines),
    )
    files = {**solution.files, "task.py": fault.reference.source, SCRIPT: text}
    for name, content in files.items():
        write_whole(folder / name, content)
