"""Tasks and solutions for the judge's tests, in the three formats."""

import json
import textwrap

HEAD = "import torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n"


def model(name, forward, init="pass"):
    *steps, result = textwrap.dedent(forward).strip().splitlines()
    body = textwrap.indent("\n".join([*steps, f"return {result}"]), " " * 8)
    setup = textwrap.indent(textwrap.dedent(init).strip(), " " * 8)
    return (
        f"class {name}(nn.Module):\n    def __init__(self, n):\n        super().__init__()\n{setup}\n\n"
        f"    def forward(self, x, y=None):\n{body}\n"
    )


def task(forward, init="pass", inputs="torch.rand(rows, n)", rows=8, n=64):
    """`forward` is the body of a method of x and y, whose last line is its result."""
    return (
        f"{HEAD}\n{model('Model', forward, init)}\nrows = {rows}\nn = {n}\n\n"
        f"def get_inputs():\n    return [{inputs}]\n\ndef get_init_inputs():\n    return [n]\n"
    )


def solution(forward, init="pass", top=""):
    return f"{HEAD}\n{textwrap.dedent(top)}\n{model('ModelNew', forward, init)}"


def lay_out(root, tasks, solutions):
    """A solution is named `<task>/<its own name>`."""
    for folder, files in (("tasks", tasks), ("solutions", solutions)):
        for name, text in files.items():
            path = root / folder / f"{name}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return root / "tasks", root / "solutions"


DEFINITION = {
    "name": "scaled_norm",
    "axes": {
        "tokens": {"type": "var"},
        "hidden": {"type": "const", "value": 96},
    },
    "inputs": {
        "x": {"shape": ["tokens", "hidden"], "dtype": "bfloat16"},
        "gain": {"shape": ["hidden"], "dtype": "bfloat16"},
        "eps": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["tokens", "hidden"], "dtype": "bfloat16"}},
    "reference": (
        "import torch\n"
        "def run(x, gain, eps):\n"
        "    wide = x.to(torch.float32)\n"
        "    scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)\n"
        "    return (wide * scale * gain.float()).to(x.dtype)\n"
    ),
}


def workload(tokens, **inputs):
    random = {"type": "random"}
    given = {"x": random, "gain": random, "eps": {"type": "scalar", "value": 1e-6}} | inputs
    return {"uuid": f"tokens-{tokens}", "axes": {"tokens": tokens}, "inputs": given}


def packaged(sources, entry_point, definition="scaled_norm", **spec):
    return {
        "name": "mine",
        "definition": definition,
        "author": "test",
        "spec": {"target_hardware": ["LOCAL"], "entry_point": entry_point, **spec},
        "sources": [{"path": path, "content": text} for path, text in sources.items()],
    }


def write_json(path, *documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(each)}\n" for each in documents))
