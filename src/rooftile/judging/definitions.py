"""Translates the files of SOL-ExecBench and FlashInfer-Bench into KernelBench's form.

The result is plain PyTorch, so one judge serves all three formats, and a script can load it.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from rooftile.errors import RooftileError
from rooftile.expressions import evaluate
from rooftile.judging.records import MAIN, Shape, Solution, Task, UsualCheck, task_from

Json = dict[str, Any]
_TEMPLATES = Path(__file__).with_name("templates")
_INTEGER_LIMITS = {"int8": 128, "int16": 1024, "int32": 1024, "int64": 1024}
# Both formats give a random input its domain by its name. NORMAL stands for normal values of its shape.
_DOMAINS = (
    (r".*norm\d*_(weight|bias)", "NORMAL"),
    (r"(rope_)?cos|cos_cached", "NORMAL.cos()"),
    (r"(rope_)?sin|sin_cached", "NORMAL.sin()"),
    (r"(.*_)?(r?std|var|variance)\d*", "NORMAL.abs() + 0.1"),
    (r"probs|(attn|attention|routing)_weights", "NORMAL.softmax(-1)"),
    (r"(x|text|aspect_ratio|drop|attention)_mask", "NORMAL > 0"),
    (r"A_cumsum", "(-0.1 * NORMAL.sigmoid()).cumsum(-1)"),
    (r"A_log", "-1 - 4 * NORMAL.sigmoid()"),
    (r"g", "-5 * NORMAL.sigmoid()"),
)
_WEIGHT = r"(weight|.*_(weights?|projs?|weight_matrix))\d*"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file whose fields are not those of its format."""
    try:
        yield
    except KeyError as error:
        raise RooftileError(f"{path} or its workloads lack the field or axis {error}") from None
    except (TypeError, AttributeError, ValueError) as error:
        raise RooftileError(f"{path} or its workloads do not follow the format: {error}") from None


def _filled(template: str, **values: str) -> str:
    text = (_TEMPLATES / template).read_text()
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], text)


def _sizes(definition: Json, variables: Mapping[str, int]) -> dict[str, int]:
    sizes = {}
    axes = definition["axes"]
    for name, axis in axes.items():
        if axis["type"] != "expr":
            sizes[name] = int(axis["value"] if axis["type"] == "const" else variables[name])
    for name, axis in axes.items():
        if axis["type"] == "expr":
            sizes[name] = evaluate(axis["expression"], sizes)
    return sizes


def _shape(tensor: Json, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(evaluate(str(axis), sizes) for axis in tensor["shape"] or ())


def _dtype(tensor: Json) -> str:
    name = str(tensor["dtype"])
    if not name.isidentifier():
        raise ValueError(f"{name!r} is not a type")
    return f"torch.{name}"


def _random(name: str, tensor: Json, shape: tuple[int, ...], is_sol: bool) -> str:
    """The expression for a random input."""
    kind = tensor["dtype"]
    dtype = _dtype(tensor)
    if tensor["shape"] is None:
        return {"bool": "True"}.get(kind, "3" if kind in _INTEGER_LIMITS else "0.625")
    if kind == "bool":
        return f"torch.randint(0, 2, {shape}).bool()"
    if kind in _INTEGER_LIMITS:
        limit = _INTEGER_LIMITS[kind]
        return f"torch.randint({-limit}, {limit}, {shape}, dtype={dtype})"
    if kind.startswith("float4"):
        packed = (*shape[:-1], shape[-1] // 2)
        return f"torch.randint(0, 256, {packed}, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)"

    described = str(tensor.get("description")).lower()
    is_square = len(shape) > 1 and shape[-1] == shape[-2]
    if is_sol and is_square and name in ("attention_mask", "causal_mask"):
        return f"torch.full({shape}, torch.finfo({dtype}).min, dtype={dtype}).triu(1)"
    domain = next((form for pattern, form in _DOMAINS if re.fullmatch(pattern, name)), None)
    if kind.startswith("float8"):
        domain = "NORMAL.clamp(-2, 2)"
    elif not is_sol:
        domain = domain if name == "probs" else None
    elif name.endswith("_mask") and re.search(r"binary|0 or 1|\{0, 1\}|for valid", described):
        domain = "NORMAL > 0"
    elif "softmax" in described and "output" in described:
        domain = "NORMAL.softmax(-1)"
    elif name == "A" and re.search("decay|state|ssm", described):
        domain = "-NORMAL.sigmoid()"
    elif not domain and len(shape) > 1 and re.fullmatch(_WEIGHT, name):
        domain = f"NORMAL / {math.sqrt(shape[-1] or 1):.6g}"
    values = (domain or "NORMAL").replace("NORMAL", f"torch.randn({shape})")
    return f"({values}).to({dtype})"


def _blob(path: str, workloads: Path) -> str:
    """A workload's file is named from the root of its data set, which lies somewhere above."""
    parts = PurePosixPath(path).parts
    for start in range(len(parts)):
        for above in workloads.absolute().parents:
            if (found := above.joinpath(*parts[start:])).is_file():
                return str(found)
    return path


def _task_source(definition: Json, workload: Json, workloads: Path) -> str:
    sizes = _sizes(definition, workload["axes"])
    given = workload.get("inputs", {})
    is_sol = workloads.name == "workload.jsonl"
    scalars = {name: each["value"] for name, each in given.items() if each["type"] == "scalar"}
    expressions = []
    for name, tensor in definition["inputs"].items():
        how = given.get(name, {"type": "random"})
        if how["type"] == "scalar":
            expression = (
                f"float({str(how['value'])!r})"
                if type(how["value"]) is float
                else repr(how["value"])
            )
        elif how["type"] == "safetensors":
            expression = f"stored({_blob(how['path'], workloads)!r}, {how['tensor_key']!r})"
        elif how["type"] == "custom":
            expression = f"custom[{name!r}]"
        elif how["type"] == "random":
            expression = _random(name, tensor, _shape(tensor, sizes), is_sol)
        else:
            raise ValueError(f"the input {name} has the unknown type {how['type']!r}")
        expressions.append(f"        {expression},")
    outputs = {
        name: (_shape(tensor, sizes), _dtype(tensor).removeprefix("torch."))
        for name, tensor in definition["outputs"].items()
    }
    is_custom = any(each["type"] == "custom" for each in given.values())
    return _filled(
        "task.py.in",
        reference=repr(str(definition["reference"])),
        sizes=repr(sizes | scalars),
        outputs=repr(outputs),
        generator=repr(definition["custom_inputs_entrypoint"] if is_custom else None),
        inputs="\n".join(expressions),
    )


def as_task(name: str, definition: Json, path: Path, workloads: Sequence[Json]) -> Task:
    """The largest workload is the task's own shape, and a solution must be right on all the others."""
    if not workloads:
        raise RooftileError(f"{path} has no workload")

    def elements(workload: Json) -> int:
        sizes = _sizes(definition, workload["axes"])
        tensors = [*definition["inputs"].values(), *definition["outputs"].values()]
        return sum(math.prod(_shape(tensor, sizes)) for tensor in tensors)

    ordered = sorted(workloads, key=elements)
    *others, own = dict.fromkeys(_task_source(definition, each, path) for each in ordered)
    shapes = [Shape(source, required=True) for source in others]

    # Sizes can be made up only where no input or constraint ties them to anything else.
    smallest = ordered[0]
    kinds = {each["type"] for each in smallest.get("inputs", {}).values()}
    arrays = [tensor for tensor in definition["inputs"].values() if tensor["shape"] is not None]
    is_free = kinds <= {"random", "scalar"} and all("float" in each["dtype"] for each in arrays)
    if is_free and smallest["axes"] and not definition.get("constraints"):
        ragged = {axis: 2 * size + 1 for axis, size in smallest["axes"].items()}
        shapes.append(Shape(_task_source(definition, smallest | {"axes": ragged}, path)))

    tolerance = ordered[-1].get("tolerance") or {}
    is_sol = path.name == "workload.jsonl"
    cap = tolerance.get("max_error_cap")
    usual = UsualCheck(
        atol=float(tolerance.get("max_atol", 1e-2)),
        rtol=float(tolerance.get("max_rtol", 1e-2)),
        share=float(tolerance.get("required_matched_ratio", 0.99 if is_sol else 1.0)),
        cap=math.inf if cap is None else float(cap),
        add=is_sol,
    )
    return task_from(name, own, tuple(shapes), usual)


def as_solution(name: str, solution: Json) -> Solution:
    spec = solution["spec"]
    files = {}
    for source in solution["sources"]:
        path = PurePosixPath(source["path"])
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise ValueError(f"the source {source['path']!r} lies outside the solution's folder")
        files[f"sources/{path}"] = str(source["content"])
    entry, _, symbol = spec["entry_point"].partition("::")
    if f"sources/{PurePosixPath(entry)}" not in files or not symbol:
        raise ValueError(
            f"the entry point {spec['entry_point']!r} is no 'file::function' of its sources"
        )

    # SOL-ExecBench lists languages, and FlashInfer-Bench names one.
    is_sol = "languages" in spec
    if entry.endswith(".py"):
        module = ".".join(PurePosixPath(entry).with_suffix("").parts)
        loading = f"module = importlib.import_module({module if is_sol else f'sources.{module}'!r})"
    elif is_sol or spec.get("binding") == "torch":
        options = spec.get("compile_options")
        flags = {"ld_flags": ["-lcuda"]} if is_sol else {}
        if options is not None:
            flags |= {"cuda_cflags": ["-O3", "--use_fast_math"]} | options
        loading = _filled("extension.py.in", flags=repr(flags))
    else:
        loading = _filled("tvm_ffi.py.in")
    files[MAIN] = _filled(
        "solution.py.in",
        loading=loading.strip(),
        symbol=repr(symbol),
        passes_outputs=repr(bool(spec.get("destination_passing_style", True))),
        zeroed=repr(is_sol),
    )
    return Solution(name, files)
