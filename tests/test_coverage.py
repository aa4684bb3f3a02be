"""The family `coverage`: what it draws, how it checks, and the rows that it makes."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

torch = pytest.importorskip("torch")

import invented  # noqa: E402
from answered_device import device  # noqa: E402, F401
from conftest import ROOT  # noqa: E402
from coverage_plans import CATALOGUE, contest, family, faults  # noqa: E402
from rooftile_kernels.coverage import drawing  # noqa: E402
from rooftile_kernels.coverage.operands import Normal  # noqa: E402
from standin import StandIn, spend  # noqa: E402

import rooftile.torch  # noqa: E402
from rooftile.analysis.tables.claims import check_claims, read_claims  # noqa: E402
from rooftile.analysis.tables.gathering import Source, gather, write_tables  # noqa: E402
from rooftile.analysis.tables.results import Results  # noqa: E402
from rooftile.gpu.device import backend  # noqa: E402
from rooftile.measure.experiments import DeviceLab, observe  # noqa: E402
from rooftile.runs import store  # noqa: E402
from rooftile.runtime.binding import Runtime  # noqa: E402
from rooftile.spec import ColdTimes  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)
OPERATORS = {operator.name: operator for operator in family.OPERATORS}
EACH_OPERATOR = pytest.mark.parametrize("name", OPERATORS)
CLAIMS = read_claims(ROOT / "kernels/coverage/claims.yaml")


def test_every_operator_that_pytorch_has_too_is_covered_and_claimed():
    theirs = {*dir(torch), *dir(torch.nn.functional)}
    # PyTorch 2.11, against which we record, lacks this one.
    shared = (set(rooftile.torch.__all__) & theirs) - {"linear_cross_entropy"}
    assert set(OPERATORS) == shared
    selections = {claim.name: claim.selections[0] for claim in CLAIMS}
    assert {each.where.get("operator") for each in selections.values()} == {*OPERATORS, None}
    assert selections["coverage_worst"].rows == sum(each.count for each in OPERATORS.values())


@EACH_OPERATOR
def test_a_seed_gives_its_own_cases_of_each_type_and_direction(name):
    operator = OPERATORS[name]
    cases = operator.cases(1)
    assert cases == operator.cases(1)
    assert len({(case.label, *case[1:]) for case in cases}) >= 40
    assert sum(case in cases for case in operator.cases(2)) < 8
    kinds = {(case.dtype, case.is_backward) for case in cases}
    assert len(kinds) == (2 if name == "conv2d" else 4)


def elements(operator, case):
    operands = operator.arguments(case.sizes).values()
    return [math.prod(each.shape) for each in operands if isinstance(each, Normal)]


@EACH_OPERATOR
def test_the_sizes_go_from_small_to_large_and_are_bounded(name):
    operator = OPERATORS[name]
    largest = [max(elements(operator, case)) for seed in range(20) for case in operator.cases(seed)]
    assert 30 * min(largest) < max(largest) <= 6 * drawing.MOST_ELEMENTS


@EACH_OPERATOR
def test_our_operator_plans_every_drawn_case_from_what_is_compiled_ahead(name):
    assert faults(OPERATORS[name], seeds=[1]) == []


@pytest.mark.parametrize(
    ("preset", "target", "has_gpu", "words"),
    [
        ("quick", "sm_90a", True, "full preset"),
        ("full", "sm_75", True, "sm_80 or later"),
        ("full", "sm_90a", False, "to see the GPU"),
        ("full", "sm_90a", True, None),
    ],
)
def test_an_experiment_compiles_ahead_or_says_why_not(monkeypatch, preset, target, has_gpu, words):
    compiled = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(family, "compile_ahead", lambda its, *_: compiled.extend(its.kernels))
    (experiment,) = CATALOGUE.lineup("coverage", ["coverage/softmax"]).experiments
    runtime = Runtime(StandIn(), SimpleNamespace(lacks=lambda functions: None))
    description = runtime.device.description
    hardware = replace(description.hardware, target=target)
    runtime.device.description = replace(description, hardware=hardware)
    result = observe(runtime, experiment, preset, seed=1)
    if words:
        assert (result["status"], compiled) == ("unsupported", []) and words in result["reason"]
    else:
        assert result == {"status": "ok", "observations": []}
        names = {f"softmax{way}_{dtype}" for way in ("", "_backward") for dtype in ("bf16", "f16")}
        assert {kernel.problem.name for kernel in compiled} == names


# Each is as small as its kind of case can be, since the CPU computes it.
ATTENTION = {"batch": 2, "heads": 4, "kv_heads": 2, "head_dim": 40, "queries": 19, "keys": 19}
CONVOLUTION = {
    "batch": 2,
    "side": 14,
    "channels": 8,
    "filters": 8,
    "filter_h": 3,
    "filter_w": 3,
    "stride": 2,
    "dilation": 1,
    "groups": 8,
    "bias": 1,
    "layout": "channels_last",
}
LINEAR = {"m": 33, "n": 50, "k": 96, "bias": 1, "input": "sliced"}
SMALL = [
    ("linear", LINEAR),
    ("matmul", {"batch": 3, "m": 19, "n": 40, "k": 19, "layout": "nt"}),
    ("matmul", {"batch": 0, "m": 24, "n": 40, "k": 130, "layout": "tn"}),
    ("grouped_mm", {"groups": 8, "m": 21, "n": 64, "k": 128, "layout": "nt"}),
    ("softmax", {"rows": 5, "length": 1001, "pitch": 1024}),
    ("log_softmax", {"rows": 2, "length": 19, "pixels": 81}),
    ("cross_entropy", {"rows": 30, "length": 1000, "reduction": "mean", "smoothing": 0}),
    ("cross_entropy", {"rows": 30, "length": 1000, "reduction": "none", "smoothing": 0.1}),
    ("cross_entropy", {"rows": 2, "length": 21, "pixels": 50, "reduction": "none", "smoothing": 0}),
    ("rms_norm", {"rows": 7, "length": 64, "heads": 3}),
    ("layer_norm", {"rows": 9, "length": 96, "parameters": "weight"}),
    ("conv2d", CONVOLUTION),
    ("conv2d", CONVOLUTION | {"groups": 1, "channels": 3, "layout": "channels_first"}),
    ("scaled_dot_product_attention", ATTENTION | {"mask": "causal", "layout": "fused"}),
    ("scaled_dot_product_attention", ATTENTION | {"mask": "padding", "layout": "tokens_first"}),
    ("scaled_dot_product_attention", ATTENTION | {"mask": "bias", "layout": "cache"}),
]


@pytest.fixture
def on_device(device, monkeypatch):
    monkeypatch.setattr(contest, "DEVICE", device)
    return device


@pytest.fixture
def lab(on_device):
    """On the CPU no call takes any time, so there each has 1 s more than the one before it."""
    if on_device == "cuda":
        gpu = backend().visible_gpus()[0]
        return DeviceLab(Runtime(backend().open_device(gpu, "sm_90a"), None), "quick", seed=1)

    def sample_cold(calls, rounds=7):
        for call in calls:
            call()
        return [ColdTimes((1.0 + number,) * rounds, False) for number in range(len(calls))]

    return SimpleNamespace(sample_cold=sample_cold)


@pytest.mark.parametrize(("name", "sizes"), SMALL)
@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_a_right_result_is_timed(lab, name, sizes, dtype):
    operator = OPERATORS[name]
    for is_backward in {False, operator.has_backward}:
        row = contest.contest(operator, drawing.Case(sizes, dtype, is_backward), lab)
        assert "status" not in row, row
        assert row["speedup_low"] <= row["speedup"] <= row["speedup_high"]
        assert 0 < row["error"] < 0.02


def one_wrong_element(result):
    result[-1, -1] += 0.25
    return result


def one_nan(result):
    result[0, 0] = math.nan
    return result


def refuse(result):
    raise NotImplementedError("no such layer")


def crash(result):
    raise KeyError("a slip")


def wrong_after_its_first_call():
    factors = iter([1])
    return lambda result: result * next(factors, 2)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize(
    ("spoil", "is_backward", "status", "words"),
    [
        (one_wrong_element, False, "wrong", "1 of 1650 elements of the result"),
        (one_nan, False, "wrong", "1 of 1650 elements"),
        (lambda result: result * 1.012, False, "wrong", "the error of the result is 0.012"),
        (lambda result: result[:1], False, "wrong", "of (1, 50), not"),
        (lambda result: result.float(), False, "wrong", "is torch.float32"),
        (lambda result: 2 * result - result.detach(), True, "wrong", "the gradient of input"),
        (wrong_after_its_first_call(), False, "wrong", "in a timed call"),
        (refuse, False, "unsupported", "we refuse it: no such layer"),
        (crash, False, "crashed", "KeyError"),
    ],
)
def test_a_fault_is_a_row_with_a_reason(lab, monkeypatch, spoil, is_backward, status, words):
    linear = rooftile.torch.linear
    monkeypatch.setattr(rooftile.torch, "linear", lambda **given: spoil(linear(**given)))
    row = contest.contest(OPERATORS["linear"], drawing.Case(LINEAR, "bf16", is_backward), lab)
    assert (row["status"], row.keys()) == (status, {"status", "reason"})
    assert words in row["reason"]


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_changed_input_is_our_fault_and_a_wrong_rival_is_not(lab, monkeypatch):
    case = drawing.Case(LINEAR, "bf16", False)
    linear = torch.nn.functional.linear
    wrong_rival = replace(
        OPERATORS["linear"],
        theirs=lambda torch, **given: -linear(**given),
        reference=lambda torch, **given: linear(**given),
    )
    assert contest.contest(wrong_rival, case, lab)["status"] == "unsupported"

    def clears_its_bias(**given):
        return linear(**given) + given["bias"].zero_()

    monkeypatch.setattr(rooftile.torch, "linear", clears_its_bias)
    row = contest.contest(OPERATORS["linear"], case, lab)
    assert row == {"status": "wrong", "reason": "it changed its argument bias"}


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_the_rival_is_the_fastest_setting_that_runs_and_is_right(on_device, monkeypatch):
    """By the harness's own timer, on the stand-in."""
    milliseconds = {"slow": 9, "fast": 6, "wrong": 1, "absent": 1}
    current = []

    def theirs(torch, **given):
        name = current[-1] if current else "slow"
        if name == "absent":
            raise RuntimeError("no kernel")
        spend(milliseconds[name] * 1e-3)
        return torch.nn.functional.linear(**given) * (2 if name == "wrong" else 1)

    def setting(name):
        return lambda torch: current.append(name) or torch.no_grad()

    def ours(**given):
        spend(4e-3)
        return torch.nn.functional.linear(**given)

    settings = {name: setting(name) for name in milliseconds}
    operator = replace(OPERATORS["linear"], theirs=theirs, settings=lambda sizes: settings)
    monkeypatch.setattr(rooftile.torch, "linear", ours)
    lab = DeviceLab(Runtime(StandIn(), None), "quick", seed=1)
    row = contest.contest(operator, drawing.Case(LINEAR, "bf16", False), lab)
    assert (row["baseline"], row["baseline_waits"]) == ("fast", False)
    assert (row["seconds"], row["speedup"]) == pytest.approx((4e-3, 1.5))


def slow_on_average(rows):
    for row in rows["rms_norm"]:
        row["speedup"] = 1.02


def flattered_by_a_wait(rows):
    slow_on_average(rows)
    rows["rms_norm"][0] |= {"speedup": 500, "baseline_waits": True}


def with_a_cliff(rows):
    rows["conv2d"][0]["speedup"] = 0.59


def with_one(status):
    def spoil(rows):
        rows["matmul"][0] = invented.untimed(rows["matmul"][0], status, "a reason")

    return spoil


@pytest.mark.parametrize(
    ("spoil", "others"),
    [
        (lambda rows: None, {}),
        (flattered_by_a_wait, {"rms_norm": "fails"}),
        (with_a_cliff, {"worst": "fails"}),
        (with_one("unsupported"), {"worst": "not_tested"}),
        (with_one("wrong"), dict.fromkeys(["matmul", "worst", "validated"], "fails")),
    ],
)
def test_the_claims_follow_the_rows(tmp_path, spoil, others):
    invented.covered(tmp_path, CATALOGUE, spoil)
    frames = gather([Source(store.read_run(tmp_path / "h100_sxm/coverage"), "fresh")])
    declared = pd.DataFrame(CATALOGUE.contents(), columns=["family", "kernel", "problem", "table"])
    write_tables({**frames, "catalogue": declared}, tmp_path / "tables")
    checked = check_claims(Results(tmp_path), CLAIMS)
    verdicts = checked.set_index(checked["claim"].str.removeprefix("coverage_"))["verdict"]
    assert verdicts[verdicts != "holds"].to_dict() == others
