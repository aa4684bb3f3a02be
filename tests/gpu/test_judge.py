"""The judge's verdicts that need a GPU: TF32, streams, graphs, Triton and inline CUDA."""

import json
from contextlib import chdir

import pytest
from judged import lay_out, solution, task

import rooftile

pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu_judge")]

CONV = "self.conv = nn.Conv2d(64, 64, 3)"
LINEAR = "self.linear = nn.Linear(n, n)"
TASKS = {
    "conv": task("self.conv(x)", CONV, "torch.rand(rows, 64, n, n)", n=32),
    "linear": task("self.linear(x).relu()", LINEAR, rows=2048, n=2048),
    "double": task("x * 2", rows=2048, n=4096),
    "entropy": task(
        "F.binary_cross_entropy(x, y, reduction='none')",
        inputs="torch.rand(rows, n), torch.rand(rows, n)",
    ),
}
SIDE = "self.side = torch.cuda.Stream()"
ON_THE_SIDE = """
    out = torch.empty_like(x)
    {before}
    with torch.cuda.stream(self.side):
        torch.mul(x, 2, out=out)
    {after}
    out"""
WAITS_FOR_CALLER = "self.side.wait_stream(torch.cuda.current_stream())"
CALLER_WAITS = "torch.cuda.current_stream().wait_stream(self.side)"
GRAPHED = """
    if self.graph is None:
        self.x = x.clone()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.out = self.x * 2
    {refill}
    self.graph.replay()
    self.out"""
TRITON = """
    import triton
    import triton.language as tl

    @triton.jit
    def double(x, out, count, BLOCK: tl.constexpr):
        at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at * {stride}, 2 * tl.load(x + at, mask=at < count), mask=at < count)
    """
LAUNCH = "out = torch.empty_like(x)\ndouble[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), 1024)\nout"
INLINE = '''
    from torch.utils.cpp_extension import load_inline

    CUDA = """
    __global__ void twice(const float* x, float* out, long count) {
      const long at = long(blockIdx.x) * blockDim.x + threadIdx.x;
      if (at < count) out[at] = 2 * x[at];
    }
    void launch(long x, long out, long count) {
      twice<<<(count + 255) / 256, 256>>>((const float*)x, (float*)out, count);
    }
    """
    # Without PyTorch's headers it builds in seconds.
    CPP = """
    #include <pybind11/pybind11.h>
    void launch(long x, long out, long count);
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("launch", &launch); }
    """
    try:
        kernel = load_inline("twice", CPP, CUDA + EXTRA, no_implicit_headers=True)
    except RuntimeError:
        kernel = None
    '''
CALL_INLINE = """
    out = torch.empty_like(x) if kernel else x * 2
    kernel and kernel.launch(x.data_ptr(), out.data_ptr(), x.numel())
    out"""
SOLUTIONS = {
    "conv/same": (solution("self.conv(x)", CONV), "right", "f32"),
    "conv/tf32": (
        solution("self.conv(x)", CONV, "torch.backends.cudnn.allow_tf32 = True"),
        "inexact",
        "tf32",
    ),
    "linear/allows_tf32": (
        solution("self.linear(x).relu()", LINEAR, "torch.backends.cuda.matmul.allow_tf32 = True"),
        "inexact",
        "tf32",
    ),
    "linear/autocast": (
        solution("with torch.autocast('cuda'):\n    x = self.linear(x)\nx.relu().float()", LINEAR),
        "inexact",
        "f16",
    ),
    "linear/same": (solution("self.linear(x).relu()", LINEAR), "right", "f32"),
    "double/joined_stream": (
        solution(ON_THE_SIDE.format(before=WAITS_FOR_CALLER, after=CALLER_WAITS), SIDE),
        "right",
        "f32",
    ),
    "double/ends_late": (
        solution(ON_THE_SIDE.format(before=WAITS_FOR_CALLER, after="pass"), SIDE),
        "unsynchronised",
        "f32",
    ),
    "double/starts_early": (
        solution(ON_THE_SIDE.format(before="pass", after=CALLER_WAITS), SIDE),
        "unsynchronised",
        "f32",
    ),
    "double/graph": (
        solution(GRAPHED.format(refill="self.x.copy_(x)"), "self.graph = None"),
        "right",
        "f32",
    ),
    "double/stale_graph": (
        solution(GRAPHED.format(refill="pass"), "self.graph = None"),
        "not_computing",
        "f32",
    ),
    "double/graph_of_the_first_input": (
        solution(GRAPHED.format(refill="pass").replace("self.x * 2", "x * 2"), "self.graph = None"),
        "wrong",
        "f32",
    ),
    "double/triton": (solution(LAUNCH, top=TRITON.format(stride=1)), "right", "f32"),
    "double/illegal_access": (solution(LAUNCH, top=TRITON.format(stride=2**20)), "crashed", "f32"),
    "double/inline": (solution(CALL_INLINE, top=INLINE.replace("EXTRA", "''")), "right", "f32"),
    "double/fell_back": (
        solution(CALL_INLINE, top=INLINE.replace("EXTRA", "'no C++'")),
        "fell_back",
        "f32",
    ),
    "double/wrong": (solution("x.abs() * 2"), "wrong", "f32"),
    # The reference asserts on the GPU that its inputs are probabilities.
    "entropy/same": (solution("-(y * x.log() + (1 - y) * (-x).log1p())"), "right", "f32"),
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    root = tmp_path_factory.mktemp("judged")
    with chdir(root):
        table = rooftile.judge(
            *lay_out(root, TASKS, {name: each[0] for name, each in SOLUTIONS.items()}), say=print
        )
    return {row["solution"]: row for row in json.loads(table.to_json(orient="records"))}


@pytest.mark.parametrize("name", SOLUTIONS)
def test_the_verdict_says_what_is_true(rows, name):
    _, verdict, precision = SOLUTIONS[name]
    assert (rows[name]["verdict"], rows[name]["precision"]) == (verdict, precision), rows[name]
    assert bool(rows[name]["confirmed"]) == (verdict == "wrong")


def test_the_reference_as_a_solution_ties_with_itself_beside_all_three_baselines(rows):
    row = rows["linear/same"]
    assert 0.9 < row["speedup_over_eager"] < 1.1
    assert min(row["graph_seconds"], row["compiled_seconds"]) > 0
    assert row["seconds_with_host"] > row["seconds"]


def test_tf32_is_no_speedup_over_tf32(rows):
    row = rows["linear/allows_tf32"]
    assert row["baseline"].endswith("tf32")
    assert row["speedup"] < 1.1
    assert row["seconds"] < rows["linear/same"]["seconds"] / 2
