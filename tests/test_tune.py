"""`rooftile tune`, on the stand-in."""

import json
import re
import shutil

import pytest
import yaml
from conftest import ROOT, TESTS, run_module, succeeded
from standin import HARDWARE
from test_scripting import FAMILY

from rooftile import spec
from rooftile.build.variants import launched
from rooftile.catalogue.families import Catalogue
from rooftile.errors import RooftileError

TUNABLE = """
import os, pathlib, signal

def make(block, warps):
    if block == 7:
        raise ValueError("seven is odd")

    def call(x, out):
        with open("calls", "a") as log:
            log.write(f"{block},{warps} ")
        if block == 9 and pathlib.Path("interrupt").exists():
            pathlib.Path("interrupt").unlink()
            os.kill(int(pathlib.Path("pid").read_text()), signal.SIGKILL)
            os._exit(1)
        if block == 6:
            raise RuntimeError("out of shared memory")
        # The quickest of all is wrong, on a shape that is not timed.
        out[...] = x if (block, len(x)) == (5, 3) else -x
        standin.spend(1e-6 if block == 5 else 1e-5 * (1 + abs(block - len(x)) + abs(warps - 2)))

    return spec.python_kernel("tiled", PROBLEM, call)

KERNELS.append(spec.tunable(make, block=range(1, 10), warps=(1, 2, 4), where=lambda block, warps: warps <= block))
"""
CASES = ("--case", "m=2,8 n=4")


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/family.py").write_text(FAMILY + TUNABLE)
    return tmp_path / "mine"


@pytest.mark.usefixtures("forks")
def test_an_interrupted_search_resumes_and_bench_uses_its_winners(mine, tmp_path, standin):
    (tmp_path / "interrupt").touch()
    (tmp_path / "killable.py").write_text(
        "import os, pathlib, rooftile.cli\nif __name__ == '__main__':\n"
        "    pathlib.Path('pid').write_text(str(os.getpid()))\n    rooftile.cli.main()\n"
    )
    assert run_module("killable", "tune", "mine", *CASES, cwd=tmp_path, env=standin).returncode < 0
    assert "4,4 " in (tmp_path / "calls").read_text()
    (tmp_path / "calls").unlink()

    said = succeeded(run_module("rooftile", "tune", "mine", *CASES, cwd=tmp_path, env=standin))
    assert "4,4 " not in (tmp_path / "calls").read_text()
    assert "23 candidates" in said
    assert re.search(r"block=5 warps=1 and 2 more: it is wrong at m=3 n=5", said)
    assert re.search(r"block=6 warps=1 and 2 more: it is crashed .* out of shared memory", said)
    assert "block=7 warps=1 and 2 more: it does not build: seven is odd" in said
    assert re.search(r"m=8 n=4 +block=8 warps=2 +10.0 us +9.000 \[.*\] +4.000 \[", said)
    assert not list(tmp_path.glob("results/tune/*"))
    winners = {"m=2 n=4": {"block": 2, "warps": 2}, "m=8 n=4": {"block": 8, "warps": 2}}
    assert yaml.safe_load((mine / "tuned.yaml").read_text()) == {
        "tiled": {"negate": {"h100_sxm": winners}}
    }

    def benched(**env):
        arguments = ("bench", "mine", "--json", "--case", "m=4,8 n=4")
        said = succeeded(run_module("rooftile", *arguments, cwd=tmp_path, env=standin | env))
        rows = json.loads(said[said.index("\n[") :])
        return [round(row["seconds"] * 1e6) for row in rows if row["kernel"] == "mine/tiled"]

    assert benched() == [50, 10]
    assert benched(STANDIN_NAME="NVIDIA H200") == [50, 90]


@pytest.mark.usefixtures("toolchain")
def test_a_candidate_that_does_not_compile_or_fit_is_skipped(rooftile, tmp_path, standin):
    folder = shutil.copytree(TESTS / "families/toy", tmp_path / "toy")
    with (folder / "twice.cu").open("a") as source:
        source.write('static_assert(THREADS != 96, "no 96");\n')
    with (folder / "family.py").open("a") as source:
        source.write("""
from dataclasses import replace

def make(threads):
    function = replace(FUNCTION, source=replace(FUNCTION.source, defines={"THREADS": threads}))
    def sized(case, hardware):
        (launch,) = plan(case, hardware).launches
        return spec.Plan((replace(launch, function=function, shared_bytes=threads << 10),))
    return spec.Kernel("auto", TWICE, (function,), sized, requires=("toy/layout",))

KERNELS = [spec.tunable(make, threads=(96, 256, 32))]
""")
    said = succeeded(rooftile("tune", "toy", env=standin))
    assert re.search(r"Skipped threads=96: it does not build: .*no 96", said)
    assert "Skipped threads=256: needs 262144 bytes of shared memory" in said
    assert "n=4096: {threads: 32}" in (folder / "tuned.yaml").read_text()
    lineup = Catalogue([ROOT / "kernels", folder]).lineup("toy")
    assert [f.source.defines["THREADS"] for f in launched(lineup, [HARDWARE])] == [96, 32]


def test_a_gain_that_the_new_run_does_not_confirm_is_not_stored(rooftile, mine, standin):
    lucky = """
import pathlib
def make(lucky):
    confirming = lambda: any(pathlib.Path("results/tune").glob("*/final_*/*/*/run.json"))
    seconds = lambda m: 1e-5 if lucky and not confirming() else 2e-5
    return spec.python_kernel("tiled", PROBLEM, taking(seconds))
KERNELS.append(spec.tunable(make, lucky=(False, True)))
"""
    (mine / "family.py").write_text(FAMILY + lucky)
    assert re.search(r"lucky=False +20.0 us +- ", succeeded(rooftile("tune", "mine", env=standin)))


def test_with_no_right_candidate_nothing_is_stored(rooftile, mine, standin):
    wrong = "lambda size: spec.python_kernel('tiled', PROBLEM, taking(lambda m: 1e-5, sign=1))"
    (mine / "family.py").write_text(f"{FAMILY}KERNELS.append(spec.tunable({wrong}, size=(1, 2)))")
    done = rooftile("tune", "mine", env=standin)
    assert done.returncode == 1
    assert "no candidate passed for mine/tiled at m=4 n=8" in done.stdout
    assert not (mine / "tuned.yaml").exists()
    assert "no kernel that spec.tunable made" in rooftile("tune", "mine", "mine/library").stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tield: {negate: {}}", "did you mean tiled"),
        ("tiled: {negate: {h200: {m=1 n=1: {block: 2}}}}", "does not take block=2. Delete"),
        ("tiled: {negate: {h200: {m=1 n=1: {block: 1, warps: 4}}}}", "does not take"),
        ("tiled: {negate: {h200: {m=1: {block: 2, warps: 1}}}}", "a case needs m, n"),
        ("tiled: {negate: {h200: fast}}", "h200: it is 'fast', and must be `case: ...` lines"),
        ("[1]", "must be `kernel: ...` lines"),
    ],
)
def test_a_winner_that_no_longer_suits_is_named(mine, text, words):
    (mine / "tuned.yaml").write_text(text)
    with pytest.raises(RooftileError, match=words):
        Catalogue([mine])


@pytest.mark.parametrize(
    ("ranges", "words"),
    [
        ({}, "needs a range"),
        ({"order": "rows"}, "must list"),
        ({"block": ()}, "no combination"),
        (dict.fromkeys("abc", range(100)), "the limit is 10,000"),
    ],
)
def test_ranges_that_cannot_be_searched_are_refused(ranges, words):
    with pytest.raises(RooftileError, match=words):
        spec.tunable(print, **ranges)
