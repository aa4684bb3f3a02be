"""Sweeps, JSON, exit codes and the Python calls, on the stand-in."""

import json
import re
import subprocess
import sys
import threading

import pytest
from conftest import altered, paper_text, run_module, succeeded
from typer.testing import CliRunner

import rooftile as package
from rooftile.cli import app
from rooftile.cli.cases import named_cases, swept
from rooftile.errors import RooftileError, VerdictError

FAMILY = """
import standin
from rooftile import formats, spec

class Negate(spec.Problem):
    def tensors(self, case):
        return {name: spec.Tensor("f32", (case["m"], case["n"])) for name in ("x", "out")}
    def answer(self, xp, inputs, case, dataset):
        return spec.Answer(-inputs["x"])
    def ops(self, case):
        return case["m"] * case["n"]
    def probe_cases(self, preset):
        return [{"m": 3, "n": 5}]
    def cold_cases(self, preset):
        return [{"m": 4, "n": 8}]

def taking(seconds, sign=-1):
    def call(x, out):
        out[...] = -x if sign < 0 else x
        standin.spend(seconds(len(x)))
    return call

PROBLEM = Negate("negate", dtype="f32", unit="scalar")
KERNELS = [spec.python_kernel("library", PROBLEM, taking(lambda m: 4e-5), role="baseline")]
"""
KERNEL = 'KERNELS.append(spec.python_kernel("{}", PROBLEM, taking({})))\n'


@pytest.fixture
def family(tmp_path, standin, forks, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in standin.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "mine").mkdir()

    def write(**kernels):
        (tmp_path / "mine/family.py").write_text(
            FAMILY + "".join(KERNEL.format(*each) for each in kernels.items())
        )

    return write


def test_commas_sweep_a_size_and_a_thousands_separator_is_refused():
    assert swept("m=1, 16, n=4,8") == [{"m": m, "n": n} for m in (1, 16) for n in (4, 8)]
    with pytest.raises(RooftileError, match="write 4096 for 4,096"):
        swept("m=4,096")
    with pytest.raises(RooftileError, match="the limit is 1,000"):
        swept(" ".join(f"{size}=1,2,3,4,5,6" for size in "abcdefghijklmnop"))


def test_a_file_of_cases_reads_as_people_save_it_and_names_a_bad_cell(tmp_path):
    path = tmp_path / "layers.csv"
    path.write_bytes(
        "Layers\r\nN;Name;M;note\r\n4.096;côté;16;x\r\n4.096;Total;16;\r\n".encode("cp1252")
    )
    assert named_cases(path, "mn") == [("côté", {"m": 16, "n": 4096})]
    path.write_text("m,n\n1,2\n3,4.5\n")
    with pytest.raises(RooftileError, match=r"line 3: n is '4\.5'"):
        named_cases(path, "mn")


def test_many_cases_give_one_summary_from_worst_to_best(family, tmp_path):
    family(fast="lambda m: m * 1e-5")
    (tmp_path / "layers.csv").write_text("name,m,n\ntall,8,3\n")
    said = succeeded(
        run_module(
            "rooftile",
            "bench",
            "mine",
            "--case",
            "m=2,4 n=3",
            "--cases",
            "layers.csv",
            cwd=tmp_path,
        )
    )
    assert re.findall(r"(?m)^((?:tall )?m=\d) .* (\d\.\d+) \[", said) == [
        ("tall m=8", "0.500"),
        ("m=4", "1.000"),
        ("m=2", "2.000"),
    ]
    assert "the geometric mean is 1.000 [" in said
    assert "The worst is 0.500, at m=8 n=3" in said
    assert (tmp_path / "results/bench/1/sweep.png").exists()


def test_a_deleted_or_renamed_kernel_is_a_regression_and_one_not_selected_is_not(family, rooftile):
    family(fast="lambda m: 1e-5", other="lambda m: 1e-5")
    package.bench("mine", run="before")
    package.bench("mine", "mine/fast", run="fewer")
    family(renamed="lambda m: 12e-5", other="lambda m: 1e-5")
    package.bench("mine", run="after")
    assert rooftile("compare", "before", "fewer").returncode == 0
    done = rooftile("compare", "before", "after")
    assert done.returncode == 1
    assert re.search("mine/fast .* gone, REGRESSION", done.stdout)
    assert rooftile("compare", "before", "no_such_run").returncode == 2


def test_from_python_a_verdict_raises_and_a_pass_gives_a_table(family):
    family(fast="lambda m: 2e-5")
    rows = package.bench("mine", cases={"m": 2, "n": 3}, min_speedup=1.9).set_index("kernel")
    assert rows.loc["mine/fast", "speedup"] == pytest.approx(2)
    with pytest.raises(VerdictError, match=r"at least 2\.1, and mine/fast has 2\.000"):
        package.bench("mine", min_speedup=2.1)
    assert set(package.check("mine")["status"]) == {"ok"}
    family(wrong="lambda m: 1e-5, 1")
    with pytest.raises(VerdictError, match="#####"):
        package.check("mine")
    with pytest.raises(RooftileError, match="must be like") as refusal:
        package.check("mine", cases="q=1")
    assert not isinstance(refusal.value, VerdictError)


# As a notebook has them: in __main__, with no file, and with no `if __name__` guard.
CELL = """
import rooftile, standin
from helpers import library

def mine(x, out):
    out[...] = -x
    standin.spend(SECONDS)

SECONDS = 2e-5
negate = rooftile.problem_from(
    "negate", lambda x: -x, inputs={"x": "f32[n]"}, outputs={"out": "f32[n]"}, cases=[{"n": 64}]
)
rows = rooftile.bench(mine, problem=negate, baseline=library).set_index("kernel")
print(f"{rows.loc['functions/mine', 'speedup']:.2f}")
rooftile.check(lambda x: x.copy(), problem=negate)
"""


def test_plain_functions_are_timed_and_a_wrong_one_raises(family, tmp_path):
    (tmp_path / "helpers.py").write_text(
        "import standin\ndef library(x):\n    standin.spend(6e-5)\n    return -x\n"
    )
    done = subprocess.run([sys.executable, "-c", CELL], capture_output=True, text=True, check=False)
    assert done.stdout == "3.00\n", done.stderr
    assert re.search(r"(?s)VerdictError: .*functions/function_1 is wrong", done.stderr)


def test_a_function_may_solve_a_shipped_problem(family):
    def copy(x, out):
        out[...] = x

    rows = package.check(copy, problem=package.problem("copy"), cases="bytes=4096")
    assert set(zip(rows["kernel"], rows["status"], strict=True)) == {("functions/copy", "ok")}


def test_functions_that_cannot_be_run_are_refused_with_the_reason():
    lock = threading.Lock()
    with pytest.raises(RooftileError, match=r"cannot send function_1 .*lock.*in a module"):
        package.check(lambda x: lock, problem="copy")
    with pytest.raises(RooftileError, match="say what the functions solve"):
        package.bench(abs)
    with pytest.raises(RooftileError, match="not both"):
        package.bench(abs, "gemm/auto", problem="gemm_bf16")
    with pytest.raises(RooftileError, match="go with functions"):
        package.bench("gemm/auto", problem="gemm_bf16")


def test_compare_and_list_print_json_alone_on_stdout(tmp_path, monkeypatch):
    altered(tmp_path / "results/runs/new", factor=1.2)
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(app, ["compare", "recorded", "new", "--json"])
    assert {row["kernel"] for row in json.loads(done.stdout) if row["regression"]} == {
        "memory/copy"
    }
    (row,) = json.loads(CliRunner().invoke(app, ["list", "memory/copy", "--json"]).stdout)
    assert (row["problem"], row["sm_90a"]) == ("copy", "timed")


def test_a_bench_goes_into_the_paper_by_its_name(family, tmp_path):
    family(mine="lambda m: 2e-5")
    package.bench("mine", cases="m=4,8,16 n=8")
    config = ("--config", "run=1", "recorded=none")
    succeeded(run_module("rooftile", "run", "paper", *config, cwd=tmp_path))
    assert "mine/mine" in paper_text(tmp_path)
    altered(tmp_path / "results/runs/1")
    said = succeeded(run_module("rooftile", "run", "paper", "--dry-run", *config, cwd=tmp_path))
    assert "not the bench of the same name" in said


@pytest.mark.parametrize("regime", ["warm", "graph", "sustained"])
def test_a_regime_times_every_contestant_its_way(family, regime):
    """The stand-in takes half as long once its cache is warm."""
    family(mine="lambda m: 2e-5")
    rows = package.bench("mine", regime=regime).set_index("kernel")
    assert set(rows["regime"]) == {regime}
    assert rows.loc["mine/mine", "seconds"] == pytest.approx(1e-5, rel=0.01)
    assert rows.loc["mine/mine", "speedup"] == pytest.approx(2, rel=0.01)
    assert rows.loc["mine/mine", ["registers", "spill_bytes"]].tolist() == ["40", "8"]


def test_an_unknown_regime_is_bad_usage(family):
    family(mine="lambda m: 2e-5")
    with pytest.raises(RooftileError, match="cold, sustained, warm, graph, not 'hot'"):
        package.bench("mine", regime="hot")
