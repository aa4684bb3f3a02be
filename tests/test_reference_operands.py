"""What `problem_from` can state beyond dense floats, and references in PyTorch."""

import numpy as np
import pytest

import rooftile
from rooftile import datasets
from rooftile.formats import FLOATS, decode, encode
from rooftile.measure.cases import probed_cases
from rooftile.measure.check.grading import grade
from rooftile.runs.fingerprint import fingerprint
from rooftile.spec import Tensor, outputs_of

torch = pytest.importorskip("torch")
F = torch.nn.functional


def drawn(solved, case, dataset="random"):
    return solved.inputs(np, np.random.default_rng(0), case, dataset)


def faults(solved, kernel, case, only=None):
    """By dataset, what is wrong with `kernel`, which gets tensors of the declared types."""
    from rooftile.precision import DTYPES

    tensors = solved.tensors(case)
    (output,) = outputs_of(tensors)
    found = {}
    for dataset in only or solved.datasets(case):
        inputs = drawn(solved, case, dataset)
        given = {}
        for name, array in inputs.items():
            dtype = tensors[name].dtype
            if dtype in FLOATS:
                given[name] = torch.tensor(decode(np, array, dtype)).to(DTYPES[dtype])
            else:
                given[name] = torch.tensor(array)
        result = encode(np, kernel(**given).double().numpy(), tensors[output].dtype)
        answer = solved.answer(np, inputs, case, dataset)[output]
        if fault := grade(np, result, tensors[output], answer).fault:
            found[dataset] = fault
    return found


def in_torch(reference, inputs, outputs, case, **options):
    return rooftile.problem_from(
        "mine", reference, inputs=inputs, outputs=outputs, cases=[case], arrays="torch", **options
    )


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_cell_at_a_kink_has_a_bound(dtype):
    """The bias cancels each product, so every cell lies within a rounding of the ReLU's corner."""

    case = {"m": 2, "n": 4096, "k": 32}
    inputs = {"x": f"{dtype}[m, k]", "w": f"{dtype}[n, k]", "b": f"{dtype}[n]"}
    solved = in_torch(
        lambda x, w, b: F.linear(x, w, b).relu(),
        inputs,
        {"out": f"{dtype}[m, n]"},
        case,
        sums_over="k",
    )
    made = dict(drawn(solved, case))
    x, w = (torch.tensor(decode(np, made[name], dtype)) for name in "xw")
    made["b"] = encode(np, -(w @ x[0]).numpy(), dtype)
    b = torch.tensor(decode(np, made["b"], dtype))
    own = {"f32": torch.float32, "bf16": torch.bfloat16}[dtype]
    result = (x.to(own).flip(1) @ w.to(own).flip(1).T + b.to(own)).relu()
    answer = solved.answer(np, made, case, "random")["out"]
    assert (
        grade(
            np, encode(np, result.double().numpy(), dtype), Tensor(dtype, (2, 4096)), answer
        ).fault
        is None
    )


def test_a_reference_in_its_own_type_passes_and_may_cast():
    def norm(x, weight):
        wide = x.to(torch.float32)
        return weight * (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)

    def swiglu(x, weight):
        return F.silu(x) * weight

    case = {"rows": 3, "n": 512}
    for reference in (norm, swiglu):
        inputs = {"x": "bf16[rows, n]", "weight": "bf16[n]"}
        solved = in_torch(reference, inputs, {"out": "bf16[rows, n]"}, case, sums_over="n")
        assert faults(solved, reference, case) == {}


def test_targets_stay_in_range_on_every_probe():
    def loss(x, target):
        return F.cross_entropy(x, target, reduction="none")

    inputs = {"x": "f32[rows, classes]", "target": "s64[rows] in range(classes)"}
    solved = in_torch(
        loss, inputs, {"out": "f32[rows]"}, {"rows": 4, "classes": 9}, sums_over="classes"
    )
    for case in solved.probe_cases("quick"):
        assert faults(solved, loss, case, ["random", "large", "shifted"]) == {}
    assert faults(solved, lambda x, target: loss(x, 0 * target), solved.cases[0], ["random"])


def test_an_axis_may_be_arithmetic_and_probes_leave_it_room():
    def blur(x):
        return x[:, 2:] + x[:, :-2]

    solved = in_torch(blur, {"x": "f32[rows, h]"}, {"out": "f32[rows, h - 2]"}, {"rows": 2, "h": 9})
    least = solved.probe_cases("quick")[0]
    assert least == {"rows": 1, "h": 3}
    assert faults(solved, blur, least) == {}
    assert solved.fit({"x": Tensor("f32", (5, 7))})[0] == {"rows": 5, "h": 7}
    with pytest.raises(ValueError, match=r"out must have the shape \(5, 5\)"):
        solved.fit({"x": Tensor("f32", (5, 7)), "out": Tensor("f32", (5, 7))})


@pytest.mark.parametrize(
    ("domain", "holds"),
    [
        ("lower", lambda x: (x == np.tril(x)).all() and x.any()),
        ("upper", lambda x: (x == np.triu(x)).all() and x.any()),
        ("symmetric", lambda x: (x == x.T).all()),
        ("positive", lambda x: (x > 0).all()),
        ("probabilities", lambda x: (x > 0).all() and np.allclose(x.sum(-1), 1, atol=2e-3)),
    ],
)
def test_every_dataset_stays_in_the_domain(domain, holds):
    case = {"n": 9}
    solved = in_torch(lambda x: x, {"x": f"f16[n, n] {domain}"}, {"out": "f16[n, n]"}, case)
    assert solved.structured_inputs == ["x"]
    for dataset in solved.datasets(case):
        assert holds(decode(np, drawn(solved, case, dataset)["x"], "f16")), dataset


def test_an_operand_may_be_updated_in_place():
    def step(x, g):
        x -= g / 4

    case = {"n": 33}
    solved = in_torch(step, {"x": "f32[n]", "g": "f32[n]"}, {"x": "f32[n]"}, case)
    assert solved.tensors(case)["x"].access == "update"
    assert faults(solved, lambda x, g: x - g / 4, case) == {}
    assert "random" in faults(solved, lambda x, g: x, case)


def test_a_modules_parameters_are_drawn():
    def from_module(module):
        return rooftile.problem_from(
            "mine",
            module,
            inputs={"x": "f32[rows, 64]"},
            outputs={"out": "f32[rows, 64]"},
            cases=[case],
        )

    case = {"rows": 4}
    solved = from_module(torch.nn.LayerNorm(64))
    assert faults(solved, lambda x, weight, bias: F.layer_norm(x, [64], weight, bias), case) == {}
    assert "random" in faults(solved, lambda x, weight, bias: F.layer_norm(x, [64]) + bias, case)
    assert fingerprint(solved) != fingerprint(from_module(torch.nn.LayerNorm(64, eps=0.1)))


def test_the_reference_runs_under_pinned_flags_and_leaves_the_callers():
    from rooftile.precision import TF32, with_flags

    seen = set()

    def double(x):
        seen.add((torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32))
        return 2 * x

    solved = in_torch(double, {"x": "f32[n]"}, {"out": "f32[n]"}, {"n": 3})
    with with_flags(TF32):
        solved.answer(np, drawn(solved, {"n": 3}), {"n": 3}, "random")
        assert torch.backends.cuda.matmul.allow_tf32
        assert torch.backends.cudnn.allow_tf32
    assert seen == {(False, False)}


@pytest.mark.parametrize(("axis", "repeats"), [(1, True), (0, False)])
def test_a_large_case_repeats_its_rows_only_if_they_are_independent(axis, repeats, monkeypatch):
    monkeypatch.setattr(datasets, "BLOCK_ELEMENTS", 256)
    case = {"rows": 100, "n": 64}
    solved = in_torch(
        lambda x: x.softmax(axis), {"x": "f32[rows, n]"}, {"out": "f32[rows, n]"}, case
    )
    inputs = drawn(solved, case)
    assert isinstance(inputs["x"], datasets.Repeating) == repeats
    answer = solved.answer(np, inputs, case, "random")["out"]
    assert answer.expected.size == 64 * (5 if repeats else 100)
    result = torch.tensor(np.resize(datasets.block_of(inputs["x"]), (100, 64))).softmax(axis)
    assert grade(np, result.numpy(), Tensor("f32", (100, 64)), answer).fault is None


def test_tf32_in_an_fp32_convolution_is_refused_whatever_the_flags():
    from rooftile.precision import TF32, with_flags

    def convolved(x, w):
        return F.conv1d(x, w)

    def in_tf32(x, w):
        return convolved(
            *((each.view(torch.int32) + 4096 & -8192).view(x.dtype) for each in (x, w))
        )

    case = {"c": 64, "h": 34}
    inputs = {"x": "f32[2, c, h]", "w": "f32[16, c, 3]"}
    solved = in_torch(convolved, inputs, {"out": "f32[2, 16, h - 2]"}, case, sums_over="c")
    assert faults(solved, convolved, case, ["random"]) == {}
    with with_flags(TF32):
        assert faults(solved, in_tf32, case, ["random"])


def test_the_default_preset_refuses_a_softmax_over_the_first_1024_columns(catalogue):
    def truncated(x):
        return (x.float() - x[..., :1024].float().logsumexp(-1, keepdim=True)).exp()

    softmax = catalogue.problems()["softmax_bf16"]
    by_length = {
        softmax.tensors(case)["x"].shape[-1]: case for case in probed_cases(softmax, "quick", None)
    }
    assert {1, 7, 4100, 50257} <= by_length.keys()
    assert faults(softmax, truncated, by_length[7], ["random"]) == {}
    assert faults(softmax, truncated, by_length[4100], ["random"])
