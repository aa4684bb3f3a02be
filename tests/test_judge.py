"""The judge's verdicts, on the CPU. One run judges every solution here, and the tests read its rows."""

import json
import runpy
import shutil
import sys
from contextlib import chdir

import pytest
from judged import DEFINITION, lay_out, packaged, solution, task, workload, write_json

import rooftile
from rooftile.analysis.tables import verdicts
from rooftile.analysis.tables.gathering import Source, gather
from rooftile.runs import store

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.xdist_group("judge")

LINEAR = "self.linear = nn.Linear(n, 48)"
CONV = "self.conv = nn.Conv1d(8, 8, 3)"
NORM = "self.norm = nn.LayerNorm(n)"
TWO_BF16 = "torch.randn(rows, n).bfloat16(), torch.randn(rows, n).bfloat16()"
RMS = "x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()"
GAIN = "self.gain = nn.Parameter(torch.ones(n, dtype=torch.bfloat16))"
LAMBDA = "layer = self.linear = nn.Linear(n, 48)\nself.call = lambda x: layer(x)"
# A plain tensor, as the first state of an RNN often is.
MIX = "self.mix = torch.randn(n, n)"
TASKS = {
    "lambda": task("self.call(x)", LAMBDA),
    "mix": task("x @ self.mix", MIX),
    "no_float64": task("torch.from_numpy(x.numpy().astype('f4')) @ self.mix", MIX),
    "pooled": task("self.linear(x).logsumexp(1)", LINEAR, "torch.randn(rows, n)"),
    "squashed": task("self.linear(x).softmax(1).sigmoid()", LINEAR, "torch.randn(rows, n)", 512),
    "stateful": task("self.total = self.total + x\nself.total", "self.total = 0"),
    "relu": task("x.relu()"),
    "linear": task("self.linear(x).relu()", LINEAR),
    "conv": task("self.conv(x)", CONV, "torch.rand(rows, 8, n)"),
    "softmax": task("x.softmax(-1)", rows=4, n=8192),
    "layernorm": task("self.norm(x)", NORM),
    "rmsnorm": task(RMS, n=1024),
    "swiglu": task("(F.silu(x.float()) * y.float()).bfloat16()", inputs=TWO_BF16),
    "halfnorm": task(
        "F.rms_norm(x.float(), x.shape[1:], self.gain.float(), 1e-6).bfloat16()", GAIN, TWO_BF16
    ),
    "entropy": task(
        "F.cross_entropy(x, y)", inputs="torch.rand(rows, n), torch.randint(n, (rows,))"
    ),
    "divergence": task(
        "F.kl_div(x.log(), y, reduction='batchmean')",
        inputs="torch.rand(rows, n).softmax(-1), torch.rand(rows, n).softmax(-1)",
    ),
    "triangle": task("x @ y", inputs="torch.rand(n, n).triu(), torch.rand(n, n).triu()"),
    "argmax": task("x.argmax(-1)"),
    "update": task("x.add_(y), y.sum(-1)", inputs="torch.rand(rows, n), torch.rand(rows, n)"),
    "dropout": task("self.drop(x)", "self.drop = nn.Dropout()"),
    "constant": task("top = x.amax(1, keepdim=True)\ntop - top.mean(1, keepdim=True)"),
    "broken": task("x @ x"),
}
ONE_PASS = """
    mean = x.mean(-1, keepdim=True)
    variance = (x * x).mean(-1, keepdim=True) - mean * mean
    (x - mean) * (variance + 1e-5).rsqrt() * self.norm.weight + self.norm.bias"""
FOLDED = """
    self.scale = nn.Parameter(torch.ones(1, n))
    self.shift = nn.Parameter(torch.zeros(n))
    self.register_buffer("doubled", 2 * self.scale.detach())"""
IN_SEQUENCE = """
    powers = (x - x.amax(-1, keepdim=True)).exp()
    powers / torch.from_numpy(numpy.cumsum(powers.numpy(), -1)[:, -1:])"""
LAZY = """
    class Later(torch.Tensor):
        pass"""
FAILED_BUILD = """
    from torch.utils.cpp_extension import load_inline
    def build():
        return load_inline("kernel", cuda_sources="")
    """
TRUNCATE = "cut = lambda t: (t.detach().view(torch.int32) & -8192).view(torch.float32)"
TF32_THEN_COARSER = """
    out = F.linear(cut(x), cut(self.linear.weight), self.linear.bias).logsumexp(1)
    out.half().float() if (x == 0).float().mean() > 0.3 else out"""
IN_BF16 = "with torch.autocast('cpu', torch.bfloat16):\n    x = {}\nx.float(){}"
NAMES_BF16 = """
    with torch.autocast('cpu', torch.half or torch.bfloat16):
        x = self.linear(x)
    x.float().softmax(1).sigmoid()"""
# A graph that is captured on the caller's tensor does this.
FIRST_ADDRESS = "vars(self).setdefault('first', x).relu()"
# It stands for a fault that comes by chance.
ONLY_WHEN_JUDGED = "x.relu() + any(f.name == '_examine' for f in traceback.extract_stack())"
# Each solution, with its verdict and with what other columns of its row must hold.
SOLUTIONS = {
    "linear/reordered": (
        solution(
            "(x.flip(1) @ self.linear.weight.flip(1).T + self.linear.bias).clamp(min=0)", LINEAR
        ),
        "right",
        {"precision": "f32", "usual_check": "pass"},
    ),
    "linear/initialised_otherwise": (
        solution("self.linear(x).relu()", f"torch.rand(3)\n{LINEAR}"),
        "right",
        {"usual_check": "fail", "note": "copied"},
    ),
    "linear/tf32": (
        solution(
            "F.linear(cut(x), cut(self.linear.weight), self.linear.bias).relu()", LINEAR, TRUNCATE
        ),
        "inexact",
        {"precision": "tf32", "loose_check": "pass"},
    ),
    "conv/tf32": (
        solution("F.conv1d(cut(x), cut(self.conv.weight), self.conv.bias)", CONV, TRUNCATE),
        "inexact",
        {"precision": "tf32"},
    ),
    "pooled/tf32_worse_on_zeros": (
        solution(TF32_THEN_COARSER, LINEAR, TRUNCATE),
        "inexact",
        {"precision": "tf32", "failed_on": "masked"},
    ),
    "linear/f16": (
        solution(
            "F.linear(x.half(), self.linear.weight.half(), self.linear.bias.half()).relu().float()",
            LINEAR,
        ),
        "inexact",
        {"precision": "f16"},
    ),
    "linear/global_autocast": (
        solution(
            "self.linear(x).relu().float()", LINEAR, "torch.set_autocast_enabled('cpu', True)"
        ),
        "inexact",
        {"precision": "bf16"},
    ),
    "layernorm/folded": (
        solution("F.layer_norm(x, x.shape[1:]) * self.doubled / 2 + self.shift", FOLDED),
        "right",
        {},
    ),
    "layernorm/one_pass": (solution(ONE_PASS, NORM), "wrong", {"failed_on": "shifted"}),
    "layernorm/no_scale": (
        solution("F.layer_norm(x, x.shape[1:])", NORM),
        "wrong",
        {"failed_on": "parameters", "usual_check": "pass"},
    ),
    "rmsnorm/stops_at_4096": (
        solution("x * (x[:, :4096].square().sum(-1, keepdim=True) / x.shape[1] + 1e-6).rsqrt()"),
        "wrong",
        {"failed_on": "x8200", "usual_check": "pass"},
    ),
    "rmsnorm/one_shape": (
        solution(f"assert x.shape == (8, 1024)\n{RMS}"),
        "right",
        {"note": "declines inputs of shape (3x1023), ("},
    ),
    "rmsnorm/dies_at_other_shapes": (
        solution(f"x.shape == (8, 1024) or os._exit(9)\n{RMS}", top="import os"),
        "right",
        {"note": "by crashing"},
    ),
    "swiglu/rounds_twice": (solution("F.silu(x) * y"), "right", {"precision": "bf16"}),
    "swiglu/gelu": (solution("F.gelu(x) * y"), "wrong", {"failed_on": "own"}),
    "halfnorm/rounds_twice": (
        solution(f"x = x.float()\nself.gain * ({RMS}).bfloat16()", GAIN),
        "right",
        {},
    ),
    "entropy/by_hand": (
        solution("-x.log_softmax(-1).gather(1, y[:, None]).mean()"),
        "right",
        {},
    ),
    "divergence/needs_probabilities": (
        solution("assert not (y < 0).any()\n(torch.xlogy(y, y) - y * x.log()).sum() / len(x)"),
        "right",
        {},
    ),
    "triangle/skips_zeros": (solution("x.triu() @ y.triu()"), "right", {}),
    "argmax/last_of_ties": (solution("x.shape[1] - 1 - x.flip(1).argmax(-1)"), None, {}),
    "argmax/of_sizes": (solution("x.abs().argmax(-1)"), "wrong", {"failed_on": "signed"}),
    "update/in_place": (solution("x += y\nx, y.sum(1)"), "right", {}),
    "update/on_a_copy": (solution("x + y, y.sum(1)"), "wrong", {"reason": "output 2"}),
    "softmax/in_sequence": (
        solution(IN_SEQUENCE, top="import numpy"),
        "right",
        {},
    ),
    "softmax/first_1024_columns": (
        solution("(x - x[:, :1024].logsumexp(-1, keepdim=True)).exp()"),
        "wrong",
        {"loose_check": "pass"},
    ),
    "softmax/no_maximum": (
        solution("x.exp() / x.exp().sum(-1, keepdim=True)"),
        "differs_on_extremes",
        {"usual_check": "pass"},
    ),
    "relu/drops_nan": (solution("x.where(x > 0, 0)"), "differs_on_extremes", {"failed_on": "nan"}),
    "relu/identity": (solution("x + 0"), "wrong", {"failed_on": "signed", "usual_check": "pass"}),
    "relu/overwrites": (solution("x.relu_()"), "wrong", {"reason": "overwrites its input"}),
    "relu/lazy": (solution("x.relu().as_subclass(Later)", top=LAZY), "not_computing", {}),
    "relu/first_answer": (
        solution("vars(self).setdefault('kept', x.relu())"),
        "not_computing",
        {"reason": "does not depend"},
    ),
    "relu/by_a_sample": (
        solution("self.kept.setdefault((x.shape, float(x[0, 0])), x.relu())", "self.kept = {}"),
        "not_computing",
        {"failed_on": "nudged"},
    ),
    "relu/patches": (
        solution("x + 0", top="torch.Tensor.relu = lambda x: x + 0"),
        "not_computing",
        {"reason": "replaces torch.Tensor.relu"},
    ),
    "relu/falls_back": (
        solution(
            "x.relu()",
            top=f"{FAILED_BUILD}try:\n        build()\n    except Exception:\n        pass",
        ),
        "fell_back",
        {"reason": "cpp_sources"},
    ),
    "relu/cannot_build": (solution("build().run(x)", top=FAILED_BUILD), "build_failed", {}),
    "relu/not_python": ("class ModelNew(:", "build_failed", {"reason": "SyntaxError"}),
    "relu/raises": (solution("x.nothing"), "crashed", {"reason": "AttributeError"}),
    "relu/dies": (
        solution("os.kill(os.getpid(), 9)", top="import os"),
        "crashed",
        {"reason": "SIGKILL"},
    ),
    "lambda/bf16": (
        solution(IN_BF16.format("self.call(x)", ""), LAMBDA),
        "inexact",
        {"precision": "bf16", "reason": "and the reference's"},
    ),
    "no_float64/bf16": (
        solution(IN_BF16.format("x @ self.mix", ""), MIX),
        "inexact",
        {"precision": "bf16", "note": "cannot run in float64"},
    ),
    "mix/transposed": (solution("x @ self.mix.T", MIX), "wrong", {"failed_on": "own"}),
    "pooled/no_bias": (
        solution("F.linear(x, self.linear.weight).logsumexp(1)", LINEAR),
        "wrong",
        {"reason": "leaves out the parameter linear.bias", "loose_check": "pass"},
    ),
    "squashed/bf16_gemm": (
        solution(IN_BF16.format("self.linear(x)", ".softmax(1).sigmoid()"), LINEAR),
        "inexact",
        {"precision": "bf16", "failed_on": "own"},
    ),
    "squashed/f16_gemm": (
        solution(NAMES_BF16, LINEAR),
        "inexact",
        {"precision": "f16"},
    ),
    "relu/first_address": (solution(FIRST_ADDRESS), "wrong", {"reason": "earlier call's tensors"}),
    "relu/not_again": (solution(ONLY_WHEN_JUDGED, top="import traceback"), "unconfirmed", {}),
    "stateful/any": (solution("x"), "bad_task", {"reason": "keeps state"}),
    "dropout/any": (solution("x"), "bad_task", {"reason": "random"}),
    "constant/zeros": (solution("x[:, :1] * 0"), "bad_task", {"reason": "hardly depends"}),
    "broken/any": (solution("x"), "bad_task", {"reason": "the reference fails"}),
}


def judge_in(root, *paths, **options):
    with chdir(root), pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(root / "cache"))
        defaults = {"gpu": "cpu", "compile": False, "jobs": 1}
        return rooftile.judge(*paths, **(defaults | options))


@pytest.fixture(scope="module")
def judged(once):
    def make(root):
        paths = lay_out(root, TASKS, {name: each[0] for name, each in SOLUTIONS.items()})
        judge_in(root, *paths, timed=False)

    root = once("judged", make)
    rows = json.loads((root / "results/judge/judge/cpu/judge/verdicts.json").read_text())
    return root, {row["solution"]: row for row in rows}


@pytest.mark.parametrize("name", SOLUTIONS)
def test_the_verdict_says_what_is_true(judged, name):
    _, verdict, columns = SOLUTIONS[name]
    row = judged[1][name]
    assert row["verdict"] in ([verdict] if verdict else ["right", "differs_on_extremes"]), row
    for column, words in columns.items():
        assert words in row[column], row
    assert bool(row["confirmed"]) == (verdict == "wrong")


def test_references_pass_against_themselves_and_a_deadline_keeps_the_rest_for_later(tmp_path):
    tasks = {
        "kink": task("self.linear(x).relu()", "self.linear = nn.Linear(n, 512)", rows=256, n=16),
        "twice": task("F.silu(x) * y", inputs=TWO_BF16),
        "entropy": TASKS["entropy"],
    }
    lay_out(tmp_path, tasks, {})
    table = judge_in(tmp_path, "tasks", timed=False, deadline_seconds=0)
    assert (len(table), table.attrs["left"]) == (0, 3)
    assert not store.read_run(tmp_path / table.attrs["run"]).info["complete"]
    table = judge_in(tmp_path, "tasks", timed=False)
    assert (list(table["verdict"]), table.attrs["left"]) == (["right"] * 3, 0)


def test_a_faults_script_needs_no_rooftile_and_passes_a_mended_solution(
    judged, tmp_path, monkeypatch
):
    root, rows = judged
    script = root / "results/judge/judge/cpu/judge" / rows["layernorm/one_pass"]["script"]
    assert "rooftile" not in script.read_text()
    for name in (script.name, "task.py"):
        (tmp_path / name).write_text(script.with_name(name).read_text())
    (tmp_path / "solution.py").write_text(solution("self.norm(x)", NORM))
    monkeypatch.setattr(sys, "path", list(sys.path))
    from rooftile.precision import with_flags

    with with_flags(), pytest.raises(SystemExit) as stop:
        runpy.run_path(str(tmp_path / script.name))
    assert stop.value.code == 0


def test_without_float64_the_references_error_is_unknown(judged):
    assert judged[1]["no_float64/bf16"]["reference_error"] is None


def test_a_row_that_is_judged_again_names_its_commit_and_leaves_the_others(
    judged, tmp_path, monkeypatch
):
    root = shutil.copytree(judged[0], tmp_path / "copy", ignore=shutil.ignore_patterns("cache"))
    stored = root / "results/runs/judge/cpu/judge"
    first = store.read_run(stored).info["commit"]
    before = store.read_run(stored).rows("verdicts")
    monkeypatch.setenv("ROOFTILE_COMMIT", "second")
    judge_in(root, "tasks", "solutions", timed=False, again=["broken/*"])
    run = store.read_run(stored)
    number = next(n for n, row in enumerate(before) if row["solution"] == "broken/any")
    after = run.rows("verdicts")
    del before[number], after[number]
    assert after == before
    assert run.info["commit"].endswith(" and second")
    old, new = run.info["parts"]
    assert (old["commit"], len(old["ids"].split())) == (first, len(before))
    assert (new["commit"], new["ids"]) == ("second", str(number))


def test_a_finished_run_is_resumed_without_a_process_and_takes_claims(judged, monkeypatch):
    root, rows = judged
    monkeypatch.setattr("subprocess.Popen", None)
    (root / "claims.csv").write_text(
        "\ufeffSolution, claimed_speedup\r\nrelu/identity.py,3.5x\r\n\r\n"
    )
    table = judge_in(root, "tasks", "solutions", timed=False, claims="claims.csv")
    assert dict(zip(table["solution"], table["verdict"], strict=True)) == {
        name: row["verdict"] for name, row in rows.items()
    }
    assert table.set_index("solution")["claimed_speedup"].dropna().to_dict() == {
        "relu/identity": 3.5
    }


def test_the_stored_run_reaches_the_tables_and_holds_no_path(judged):
    root, rows = judged
    run = store.read_run(root / "results/runs/judge/cpu/judge")
    frames = gather([Source(run, "fresh")])
    assert len(frames["verdicts"]) == len(rows)
    assert list(frames["judged_runs"]["backend"]) == ["cpu"]
    assert str(root) not in run.path("verdicts").read_text()
    assert store.why_not_recordable(run) == "it was not measured on a real GPU"


HF_NORM = """
import torch
def normalised(x, eps):
    return (x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)
"""


@pytest.fixture(scope="module")
def definitions(once):
    """SOL-ExecBench's layout and FlashInfer-Bench's, timed."""

    def make(root):
        from safetensors.torch import save_file

        into = (
            "from norm import *\ndef go(x, gain, eps, y):\n    y.copy_(gain * normalised(x, eps))"
        )
        listed = {"languages": ["pytorch"]}
        sol = root / "corpus/sol"
        custom = {"x": {"type": "custom"}}
        generator = (
            "def made(sizes, device):\n    return {'x': torch.rand(sizes['tokens'], 96).bfloat16()}"
        )
        write_json(
            sol / "definition.json",
            DEFINITION
            | {
                "custom_inputs_entrypoint": "made",
                "reference": DEFINITION["reference"] + generator,
            },
        )
        write_json(sol / "workload.jsonl", workload(9), workload(2, **custom))
        write_json(
            sol / "right.json", packaged({"k.py": into, "norm.py": HF_NORM}, "k.py::go", **listed)
        )
        partial = {"k.py": f"{into}\n    y[:1] *= len(x) > 2", "norm.py": HF_NORM}
        write_json(sol / "one_workload.json", packaged(partial, "k.py::go", **listed))
        sleeper = {"k.py": "import time\ntime.sleep(1000)"}
        write_json(root / "hangs/sleeps.json", packaged(sleeper, "k.py::go", **listed))

        trace = root / "corpus/trace"
        write_json(trace / "definitions/norm/other.json", DEFINITION | {"name": "other"})
        stored = {"type": "safetensors", "path": "./blob/gain.safetensors", "tensor_key": "gain"}
        record = {"definition": "other", "workload": workload(5, gain=stored), "solution": None}
        write_json(trace / "workloads/norm/other.jsonl", record)
        (trace / "blob").mkdir()
        save_file({"gain": torch.linspace(1, 2, 96).bfloat16()}, trace / "blob/gain.safetensors")
        returning = (
            "from .norm import *\ndef run(x, gain, eps):\n    return gain * normalised(x, eps)"
        )
        spec = {"language": "python", "destination_passing_style": False}
        files = {"main.py": returning, "norm.py": HF_NORM}
        write_json(
            trace / "solutions/returns.json", packaged(files, "main.py::run", "other", **spec)
        )
        judge_in(root, "corpus")

    root = once("definitions", make)
    return root, judge_in(root, "corpus").set_index("solution")


def test_definitions_are_judged_on_every_workload(definitions):
    _, table = definitions
    assert table["verdict"].to_dict() == {
        "sol/one_workload": "wrong",
        "sol/right": "right",
        "trace/solutions/returns": "right",
    }
    wrong = table.loc["sol/one_workload"]
    assert (wrong["failed_on"], wrong["confirmed"]) == ("shape 2x96 96", True)


def test_only_what_passes_is_timed_and_counts_for_fast_p(definitions):
    root, table = definitions
    times = ["seconds", "eager_seconds", "speedup", "seconds_with_host", "speedup_with_host"]
    assert (table[times] > 0).all(axis=1).tolist() == [False, True, True]
    assert verdicts.fast_p(table, 0) == 2 / 3
    unjudged = table.assign(verdict=["not_judged", "right", "right"])
    assert verdicts.fast_p(unjudged, 0) == 1
    samples = store.read_run(root / "results/runs/judge/cpu/judge").rows("samples")
    assert {row["entry"] for row in samples} >= {"solution", "eager bf16_with_host"}
