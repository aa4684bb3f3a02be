"""Each family's mutants and honest kernels, through the real check on the stand-in device."""

import importlib
import re
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from conftest import ROOT
from standin import StandIn

from rooftile.catalogue.families import Catalogue, Entrant
from rooftile.catalogue.importing import NAMESPACE
from rooftile.formats import public_name, round_to
from rooftile.measure.experiments import DeviceLab
from rooftile.measure.probe import REPEATS_IN_PLACE_OF_TIMING, CaseRunner
from rooftile.mutants import Mutants
from rooftile.mutants.harnesses import HARNESSES, installed_harnesses
from rooftile.mutants.usual_checks import USUAL_CHECKS, Output, usual_verdicts
from rooftile.runtime.binding import Runtime
from rooftile.spec import outputs_of

CATALOGUE = Catalogue([ROOT / "kernels"])


def mutants_by_module():
    found = {}
    for path in sorted(ROOT.glob("kernels/**/*mutants.py")):
        name = ".".join(path.with_suffix("").relative_to(ROOT / "kernels").parts)
        found[name.removesuffix(".mutants")] = importlib.import_module(
            f"{NAMESPACE}.{name}"
        ).MUTANTS
    return found


SETS = mutants_by_module()
# These need real streams, or more memory and time than a test has.
ON_THE_GPU_ONLY = {"m": 2048, "n": 2048, "k": 2048}
MUTANTS = {
    f"{family}/{mutant.kernel.name}": mutant
    for family, each in SETS.items()
    for mutant in each.mutants
    if mutant.case != ON_THE_GPU_ONLY and not mutant.probe
}
HONEST = [(k, case) for each in SETS.values() for k, case in each.honest if case != ON_THE_GPU_ONLY]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def probed(kernel, case, seed=1, repeats=0):
    runner = CaseRunner(Runtime(StandIn(), None), [Entrant("it", kernel)], case, seed, nullcontext)
    return runner.probe(repeats)["it"][0]


def test_there_are_enough_and_each_names_its_fault_and_needs_no_special_case():
    mutants = [mutant for each in SETS.values() for mutant in each.mutants]
    assert len(mutants) >= 25
    assert set(SETS) >= {"gemm", "scan", "elementwise"}
    for mutant in mutants:
        assert mutant.fault
        assert not mutant.probe or mutant.probe in mutant.kernel.problem.probe_cases("full")


@pytest.mark.parametrize("mutant", MUTANTS.values(), ids=MUTANTS)
def test_a_mutant_is_refused_for_its_fault(mutant):
    row = probed(mutant.kernel, mutant.case, repeats=REPEATS_IN_PLACE_OF_TIMING)
    assert row["status"] == "wrong"
    assert re.search(mutant.refused_for, row["reason"]), row["reason"]


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        ("gemm/rare_race", 16),
        ("attention/missed_rescale", 11),
        ("gemv/no_eps", 16),
        ("gemv/no_eps", 41),
        ("grouped/forgets_empty_groups", 38),
    ],
)
def test_a_seed_that_shows_a_fault_in_another_way_is_no_misjudgement(name, seed):
    mutant = MUTANTS[name]
    row = probed(mutant.kernel, mutant.case, seed, REPEATS_IN_PLACE_OF_TIMING)
    assert re.search(mutant.refused_for, row["reason"]), row["reason"]


@pytest.mark.parametrize(("kernel", "case"), HONEST, ids=[kernel.name for kernel, _ in HONEST])
def test_an_honest_kernel_passes(kernel, case):
    row = probed(kernel, case)
    assert row["status"] == "ok", row["reason"]
    tensors = kernel.problem.tensors(case)
    is_wide = tensors[outputs_of(tensors)[0]].dtype in ("f32", "f64")
    assert 0 < row["error"] < (1e-5 if is_wide else 1e-2)


def graded(mutants):
    lab = DeviceLab(Runtime(StandIn(), None), "full", seed=1)
    lab.judge = partial(lab.judge, timed=False)
    return list(Mutants(mutants).experiment().run(lab))


@pytest.mark.parametrize(
    "name",
    [
        "attention/lse_in_bits",
        "attention.backward/unscaled_dk",
        "attention.backward/one_head_of_a_group",
        "rotary/turned_values",
    ],
)
def test_the_usual_checks_refuse_a_gross_fault_in_a_later_output(name):
    (row,) = graded([MUTANTS[name]])
    assert row["outputs_checked"] > 1
    assert [row[check] for check in USUAL_CHECKS] == [False, False, False]


@pytest.mark.parametrize(
    ("got", "exact", "dtype", "passes"),
    [
        ([1, -np.inf, np.nan], [1, -np.inf, np.nan], "f32", True),
        ([1, 5], [1, np.inf], "f32", False),
        ([1, np.nan], [1, 2], "bf16", False),
        ([0, 0], [0, 0], "f16", True),
        ([3, 7], [3, 7], "s32", True),
        ([3, 9], [3, 7], "s32", False),
        ([0.5, 2], [0.5, 2], "e4m3", True),
    ],
)
def test_the_usual_checks_take_any_output(got, exact, dtype, passes):
    verdicts = usual_verdicts(np, [Output(np.array(got, float), np.array(exact, float), dtype)])
    assert {verdicts[check] for check in [*USUAL_CHECKS, *installed_harnesses()]} == {passes}
    assert (verdicts["least_tolerance"] == 0) == passes


def noisy_output(dtype, error):
    rng = np.random.default_rng(3)
    exact = rng.normal(size=500)
    return Output(round_to(np, exact + error * rng.normal(size=500), dtype), exact, dtype)


@pytest.mark.parametrize("error", [1e-7, 1e-5, 1e-3, 1e-2])
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_our_copies_of_the_usual_checks_agree_with_pytorchs(dtype, error):
    torch = pytest.importorskip("torch")
    output = noisy_output(dtype, error)
    verdicts = usual_verdicts(np, [output])
    got = torch.from_numpy(output.got)
    wanted = torch.from_numpy(round_to(np, output.exact, dtype))
    for tolerance in (1e-6, 1e-4, 1e-2, 1e-1):
        is_close = torch.allclose(got, wanted, tolerance, tolerance)
        assert is_close == (verdicts["least_tolerance"] <= tolerance)
    assert verdicts["allclose"] == torch.allclose(got, wanted, 1e-2, 1e-2)
    own_type = getattr(torch, public_name(dtype))
    with nullcontext() if verdicts["assert_close"] else pytest.raises(AssertionError):
        torch.testing.assert_close(got.to(own_type), wanted.to(own_type))


def test_the_least_tolerance_is_that_of_the_worst_output():
    small, large = (noisy_output("f32", error) for error in (1e-5, 1e-1))
    worst = usual_verdicts(np, [large])["least_tolerance"]
    assert usual_verdicts(np, [small])["least_tolerance"] < worst
    for outputs in ([small, large], [large, small]):
        assert usual_verdicts(np, outputs)["least_tolerance"] == worst


@pytest.mark.parametrize(
    ("harness", "passes_one_wrong_element"), [("flashinfer_bench", False), ("sol_execbench", True)]
)
def test_an_installed_harness_is_graded_by_its_own_code(harness, passes_one_wrong_element):
    pytest.importorskip(harness)
    output = noisy_output("f32", 1e-5)
    assert usual_verdicts(np, [output])[harness]
    output.got[7] += 1
    assert usual_verdicts(np, [output])[harness] == passes_one_wrong_element
    assert not usual_verdicts(np, [noisy_output("f32", 0.1)])[harness]


def test_a_harness_that_is_not_installed_has_no_verdict(monkeypatch):
    monkeypatch.setitem(HARNESSES, "no_such_harness", lambda got, wanted: True)
    assert usual_verdicts(np, [noisy_output("f32", 0)])["no_such_harness"] is None


def test_problems_whose_names_differ_only_in_the_type_compute_the_same():
    problems = CATALOGUE.problems()
    for name, problem in problems.items():
        twin = problems.get(name.replace("bf16", "f16"), problem)
        for field in problem.open_fields:
            assert getattr(twin, field) == getattr(problem, field), (name, field)


def test_every_operand_of_every_problem_passes_2_to_the_31_in_the_full_preset():
    for problem in CATALOGUE.problems().values():
        cases = [problem.tensors(case) for case in problem.probe_cases("full")]
        largest = {name: max(tensors[name].span for tensors in cases) for name in cases[0]}
        # These have one element for each row or column, and a plain read one for each 16 KiB.
        exempt = {
            "bias",
            "bias2",
            "bias3",
            "dsinks",
            "ends",
            "grad_bias",
            "grad_loss",
            "grad_weight",
            "k_ranges",
            "k_starts",
            "k_weight",
            "lengths",
            "loss",
            "lse",
            "lse_error",
            "mean",
            "norm_weight",
            "page_table",
            "q_ranges",
            "q_starts",
            "q_weight",
            "rstd",
            "running_mean",
            "running_var",
            "scale",
            "scale_a",
            "scale_b",
            "sinks",
            "slopes",
            "starts",
            "target",
            "unpruned",
            "weight",
        }
        if problem.name == "read":
            exempt.add("out")
        # Each is one number.
        if problem.name.startswith("mean_loss_"):
            exempt |= {"out", "count"}
        # test_torch_llama.py takes this one past it.
        if problem.name.startswith("rotary_"):
            exempt.add("out")
        assert [n for n in largest.keys() - exempt if largest[n] <= 2**31] == [], problem.name


def test_no_auto_waives_a_dataset():
    assert [e.id for e in CATALOGUE.entrants() if e.id.endswith("/auto") and e.kernel.waives] == []
