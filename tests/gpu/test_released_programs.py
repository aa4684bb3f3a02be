"""The released programs that need Triton or PyTorch on a GPU. tests/test_released.py runs the others."""

import re

import pytest
from conftest import run_module, succeeded
from test_released import RELEASED, as_family

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


def assert_passes(folder, kernel, cwd, nvcc):
    pytest.importorskip("triton")
    options = ["--nvcc", nvcc] if nvcc else []
    said = succeeded(run_module("rooftile", "check", folder, *options, cwd=cwd))
    assert re.search(rf"{folder.name}/{kernel} +\w+ +ok +[1-9]", said), said


def test_the_manuals_triton_gemm(tmp_path, nvcc):
    assert_passes(as_family("triton_gemm", tmp_path), "tiled", tmp_path, nvcc)


@pytest.mark.parametrize(
    ("name", "kernel"), [("my_triton_norm", "rows"), ("my_torch_norm", "by_hand")]
)
def test_a_family_that_new_wrote(name, kernel, tmp_path, nvcc):
    assert_passes(RELEASED / "families" / name, kernel, tmp_path, nvcc)
