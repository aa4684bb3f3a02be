"""docs/your-kernel.md and docs/ptx.md, followed on a GPU."""

import re
import shutil

import pytest
import walkthrough
from conftest import run_module

from rooftile.cli.new import HOPPER_STARTERS

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


@pytest.fixture
def rooftile(tmp_path, nvcc):
    def run(*arguments):
        options = ("--nvcc", nvcc) if nvcc and arguments[0] in ("bench", "tune", "profile") else ()
        return run_module("rooftile", *arguments, *options, cwd=tmp_path)

    return run


def test_a_new_kernel_passes_until_it_is_broken(rooftile, tmp_path):
    rooftile(*walkthrough.command("new"))
    done = rooftile(*walkthrough.command("bench"))
    assert done.returncode == 0, done.stdout
    assert re.search(r"my_gemm/starter .* slower .*% +(memory|compute) +\d+ +0 B", done.stdout)
    source = tmp_path / "my_gemm/starter.cu"
    source.write_text(source.read_text().replace("i < k;", "i < k - (row >= 256);"))
    done = rooftile(*walkthrough.command("bench"))
    assert done.returncode == 1
    assert "the first at [256, " in done.stdout
    assert "REGRESSION" in rooftile(*walkthrough.command("compare")).stdout


@pytest.mark.parametrize(
    ("family", "needs"), [("my_triton", "triton"), ("my_rows", "cupy"), ("my_scale", "cupy")]
)
def test_an_example_family_is_timed(rooftile, tmp_path, family, needs):
    pytest.importorskip(needs)
    walkthrough.save_family(family, tmp_path)
    done = rooftile("bench", family)
    assert done.returncode == 0, done.stdout
    assert re.search(rf"{family}/\w+ +\d", done.stdout)


@pytest.mark.parametrize("language", ["cuda", "triton", "torch"])
def test_a_new_problem_passes_as_it_is_and_once_tuned(rooftile, tmp_path, language):
    if language != "cuda":
        pytest.importorskip(language)
    rooftile("new", "my_norm", "--language", language)
    if language != "torch":
        done = rooftile(*walkthrough.command("tune"))
        assert done.returncode == 0, done.stdout
        assert "rows=16384 n=4096" in (tmp_path / "my_norm/tuned.yaml").read_text()
    done = rooftile("bench", "my_norm")
    assert done.returncode == 0, done.stdout
    assert re.search(r"my_norm/(rows|by_hand) +\d", done.stdout)


@pytest.mark.parametrize("problem", HOPPER_STARTERS)
def test_the_hopper_starter_passes(rooftile, problem):
    rooftile("new", "my_hopper", "--problem", problem, "--hopper")
    done = rooftile("bench", "my_hopper")
    assert done.returncode == 0, done.stdout
    assert re.search(r"my_hopper/hopper +\d", done.stdout)


@pytest.mark.skipif(not shutil.which("ncu"), reason="Nsight Compute is not on the PATH")
def test_profile_names_each_planted_cause_and_no_other(rooftile, request):
    done = rooftile(
        "profile", request.path.with_name("families") / "planted", "--case", "bytes=33554432"
    )
    assert done.returncode == 0, done.stdout
    named = dict(re.findall(r"^planted/(\w+) \(.*\)((?:\n  .*)+)", done.stdout, re.M))
    assert {name: re.findall(r"\n  ([^:\n]*)", causes) for name, causes in named.items()} == {
        "uncoalesced": ["Uncoalesced accesses"],
        "bank_conflicts": ["Bank conflicts"],
        "too_few_blocks": ["Too few blocks"],
    }, done.stdout


@pytest.mark.parametrize("regime", ["warm", "graph"])
def test_triton_is_timed_in_another_regime_and_its_registers_are_known(rooftile, regime):
    pytest.importorskip("triton")
    rooftile("new", "my_norm", "--language", "triton")
    done = rooftile("bench", "my_norm", "--case", "rows=64 n=4096", "--regime", regime)
    assert done.returncode == 0, done.stdout
    assert f", {regime}, on the" in done.stdout
    assert re.search(r"my_norm/rows +\d.* \d+ +0 B", done.stdout), done.stdout
    assert re.search(r"my_norm/torch +\d", done.stdout), done.stdout
