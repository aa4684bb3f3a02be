"""Problems made from a reference function: honest kernels pass them, and wrong ones do not."""

import math

import numpy as np
import pytest

import rooftile
from rooftile.errors import RooftileError
from rooftile.formats import decode, encode
from rooftile.measure.check.grading import grade
from rooftile.runs.fingerprint import fingerprint
from rooftile.spec import Tensor

CASE = {"rows": 16, "n": 4096}
erf = np.vectorize(math.erf, otypes=[float])


def rmsnorm(x, weight, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


def softmax(x, weight, eps):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def centred(x, weight, eps):
    return x - x.mean(-1, keepdims=True)


def layernorm(x, weight, eps):
    return centred(x, weight, eps) / np.sqrt(x.var(-1, keepdims=True) + eps)


def in_one_pass(x, weight, eps):
    variance = (x * x).mean(-1, keepdims=True) - x.mean(-1, keepdims=True) ** 2
    return centred(x, weight, eps) / np.sqrt(variance + eps)


def gelu(x, weight, eps):
    return x / 2 * (1 + erf(x * 0.5**0.5).astype(x.dtype))


def problem(reference=rmsnorm, dtype="bf16", **changes):
    declared = {
        "inputs": {"x": f"{dtype}[rows, n]", "weight": f"{dtype}[n]"},
        "outputs": {"out": f"{dtype}[rows, n]"},
        "scalars": {"eps": 1e-6},
        "cases": [CASE],
        "sums_over": () if reference is gelu else "n",
    }
    return rooftile.problem_from("mine", reference, **declared | changes)


def faults(solved, kernel, case=CASE, rounding=encode, seed=0):
    """By dataset, what is wrong with `kernel`, which works in FP32."""
    found = {}
    out = solved.tensors(case)["out"]
    for dataset in solved.datasets(case):
        inputs = solved.inputs(np, np.random.default_rng(seed), case, dataset)
        x, weight = (decode(np, inputs[n], out.dtype).astype("f4") for n in ("x", "weight"))
        with np.errstate(all="ignore"):
            result = rounding(np, kernel(x, weight, inputs["eps"]), out.dtype)
        answer = solved.answer(np, inputs, case, dataset)["out"]
        fault = grade(np, result, out, answer).fault
        if fault:
            found[dataset] = fault
    return found


def one_by_one(x):
    return np.cumsum(x, -1)[:, -1:]


def flushed(x):
    return np.where(np.abs(x) < 2.0**-126, 0, x)


def fast_softmax(x, weight, eps):
    powers = flushed(np.exp2((x - x.max(-1, keepdims=True)) * np.float32(math.log2(math.e))))
    return flushed(powers * (1 / one_by_one(powers)))


HONEST = {
    rmsnorm: lambda x, weight, eps: x * weight * (one_by_one(x * x) / x.shape[1] + eps) ** -0.5,
    softmax: fast_softmax,
    centred: lambda x, weight, eps: x - one_by_one(x) * np.float32(1 / x.shape[1]),
    gelu: lambda x, weight, eps: x / 2 + x / 2 * erf(x / np.float32(2**0.5)).astype("f4"),
}


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("reference", HONEST)
def test_another_order_of_the_same_arithmetic_passes(reference, dtype):
    solved = problem(reference, dtype)
    for case in (*solved.probe_cases("quick")[:2], {"rows": 4, "n": 4096}):
        assert faults(solved, HONEST[reference], case) == {}


def through(dtype):
    return lambda x: decode(np, encode(np, x, dtype), dtype).astype("f4")


def without_the_last(x, weight, eps):
    return x * weight * ((x[:, :-1] ** 2).sum(-1, keepdims=True) / x.shape[1] + eps) ** -0.5


@pytest.mark.parametrize(
    ("reference", "dtype", "kernel", "dataset"),
    [
        (rmsnorm, "bf16", lambda x, w, eps: rmsnorm(x, w, 0), "small"),
        (rmsnorm, "bf16", lambda x, w, eps: rmsnorm(x, w, 1e-6), "small"),
        (rmsnorm, "bf16", lambda x, w, eps: rmsnorm(through("f16")(x), w, eps), "large"),
        (rmsnorm, "bf16", without_the_last, "special"),
        (rmsnorm, "f16", lambda x, w, eps: rmsnorm(x.astype("f2"), w, eps), "small"),
        (rmsnorm, "f32", lambda x, w, eps: rmsnorm(through("tf32")(x), w, eps), "random"),
        (softmax, "bf16", lambda x, *_: np.exp(x) / np.exp(x).sum(-1, keepdims=True), "large"),
        (softmax, "f16", lambda x, *_: 0 * x, "random"),
        (softmax, "bf16", lambda x, *_: 0 * x + 1 / x.shape[1], "same_sign"),
        (centred, "bf16", lambda x, *_: x, "random"),
        (layernorm, "f32", in_one_pass, "shifted"),
        (layernorm, "f16", in_one_pass, "shifted"),
        (layernorm, "bf16", in_one_pass, "shifted"),
        (
            gelu,
            "bf16",
            lambda x, *_: x / 2 * (1 + np.tanh(0.7979 * (x + 0.044715 * x**3))),
            "random",
        ),
    ],
)
def test_a_wrong_kernel_is_refused(reference, dtype, kernel, dataset):
    assert dataset in faults(problem(reference, dtype), kernel, {"rows": 4, "n": 4096})


def test_a_bias_of_half_a_rounding_is_refused_once_there_are_rows_to_average():
    def biased(x, weight, eps):
        return rmsnorm(x, weight, eps) * 1.002

    assert "random" in faults(problem(), biased, {"rows": 128, "n": 128})


def test_a_sum_that_stops_at_the_timed_length_is_refused():
    def stopping(x, weight, eps):
        return x * weight * ((x[:, :4096] ** 2).sum(-1, keepdims=True) / x.shape[1] + eps) ** -0.5

    solved = problem()
    assert "random" in faults(solved, stopping, solved.probe_cases("quick")[-1])


def swiglu(x, weight, eps):
    return x / (1 + np.exp(-x)) * weight


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("reference", [rmsnorm, swiglu])
def test_sixteen_bit_code_may_round_before_its_last_product(reference, dtype):
    def twice(x, weight, eps):
        return through(dtype)(reference(x, np.float32(1), eps)) * weight

    solved = problem(reference, dtype)
    for case in (solved.probe_cases("quick")[0], {"rows": 4, "n": 4096}):
        assert faults(solved, twice, case) == {}


def test_truncating_the_output_is_refused():
    def truncated(xp, values, dtype):
        return (values.view("u4") >> 16).astype("u2")

    assert "random" in faults(problem(), rmsnorm, rounding=truncated)


def test_several_outputs_with_an_exact_index_from_a_reference_that_works_in_place():
    def best(x, weight, eps):
        x *= weight
        return x.max(-1), x.argmax(-1)

    solved = problem(best, outputs={"value": "f32[rows]", "index": "s32[rows]"})
    inputs = solved.inputs(np, np.random.default_rng(0), CASE, "random")
    products = decode(np, inputs["x"], "bf16") * decode(np, inputs["weight"], "bf16")
    answers = solved.answer(np, inputs, CASE, "random")
    assert answers["index"].bound is None
    assert answers["index"].expected.tolist() == products.argmax(-1).tolist()
    assert answers["value"].expected.tolist() == products.max(-1).tolist()
    assert solved.bytes(CASE) == 17 * 4096 * 2 + 2 * 16 * 4


def test_a_callers_arrays_give_the_case():
    arrays = {"x": Tensor("bf16", (3, 8)), "weight": Tensor("bf16", (8,))}
    assert problem().fit(arrays)[0] == {"rows": 3, "n": 8}
    with pytest.raises(ValueError, match=r"weight must have the shape \(8\), not \(9,\)"):
        problem().fit(arrays | {"weight": Tensor("bf16", (9,))})
    with pytest.raises(ValueError, match=r"x must have the shape \(24, 8\)"):
        problem().fit(arrays | {"x": Tensor("bf16", (24,))})


def test_another_reference_or_scalar_makes_rows_stale():
    made = (problem(), problem(), problem(softmax), problem(scalars={"eps": 1e-5}))
    assert len({fingerprint(each) for each in made}) == 3


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"inputs": {"x": "bf16(rows, n)"}}, r"as in 'bf16\[rows, n\]'"),
        ({"inputs": {"x": "f64[rows, n]"}}, "or write a spec.Problem"),
        ({"inputs": {"x": "s32[rows, n]"}}, r"in range\(classes\)"),
        ({"inputs": {"x": "f32[rows, n] lowre"}}, "did you mean lower"),
        ({"inputs": {"x": "f32[rows, n] symmetric"}}, "must be the same"),
        ({"inputs": {"x": "f32[rows, len(n)]"}}, "is not a size"),
        ({"outputs": {"out": "bf16[rows - 17, n]"}}, "out has a negative size"),
        ({"outputs": {"x": "f32[rows, n]"}}, "must keep its type"),
        ({"cases": [{"rows": 1}]}, "'rows=1' must give rows, n"),
        ({"cases": []}, "at least one"),
        ({"sums_over": "row"}, "did you mean rows"),
        ({"scalars": {"x": 1}}, "x must be just one of"),
        ({"reference": lambda x, **_: x.astype("f4")}, "gave out as float32"),
        ({"reference": lambda x, **_: x.sum(-1)}, r"shape \(16,\), not \(16, 4096\)"),
        ({"reference": lambda x, **_: (x, x)}, "must return out"),
        ({"reference": lambda x, **_: None}, "must return out"),
    ],
)
def test_a_mistake_is_named(changes, words):
    with pytest.raises(RooftileError, match=words):
        faults(problem(**changes), rmsnorm)
