"""Kernels whose tensor maps describe more than their arrays touch nothing outside those.

Guard bands cannot show this, because a stray read of one changes nothing.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

PACKED = {"batch": 3, "queries": 150, "keys": 170, "heads": 2, "kv_heads": 1, "head_size": 64}
CASES = {
    "attention_fwd_bf16_packed_causal": PACKED,
    "attention_bwd_bf16_packed_causal": PACKED,
    "attention_fwd_bf16_padded_causal": PACKED,
    "attention_bwd_bf16_padded_causal": PACKED,
    "gemm_grouped_bf16": {"groups": 3, "m": 150, "n": 64, "k": 64},
}

# An illegal address ends the process's CUDA context, so this has a process of its own.
CALL = """
import ast
import sys

import cupy
import fenced_memory

import rooftile

problem, case, side, nvcc = sys.argv[1:]
rng = cupy.random.default_rng(0)
inputs = dict(rooftile.problem(problem).inputs(cupy, rng, ast.literal_eval(case), "random"))
kernel = rooftile.load(problem, nvcc=nvcc or None)
with cupy.cuda.using_allocator(fenced_memory.allocator(side)):
    for name, value in inputs.items():
        if isinstance(value, cupy.ndarray):
            inputs[name] = value.copy()
    kernel(**inputs)
    cupy.cuda.Device().synchronize()
"""


@pytest.mark.parametrize("side", ["start", "end"])
@pytest.mark.parametrize("problem", CASES)
def test_an_array_may_lie_at_the_edge_of_mapped_memory(gpu, nvcc, problem, side):
    done = subprocess.run(
        [sys.executable, "-c", CALL, problem, repr(CASES[problem]), side, nvcc or ""],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
