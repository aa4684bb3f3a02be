"""Every rule's closed set of variants, and how a program and `rooftile compile` build it."""

import os
import random
import re
import shutil
import subprocess
import sys
from functools import cache, partial
from types import SimpleNamespace

import pytest
from conftest import ROOT, TESTS

from rooftile.build.modules import source_key
from rooftile.build.variants import common_cards, whole_set
from rooftile.catalogue.families import Catalogue
from rooftile.cli.compiling import compile_variants
from rooftile.errors import RooftileError
from rooftile.parts.gemm import cost, ranking, rule
from rooftile.parts.gemm.views import Work
from rooftile.runtime import compiling, operator_sets
from rooftile.runtime.lookup import find_kernel
from rooftile.runtime.operator_sets import HOMES, OPERATORS, SETS, kernels_of
from rooftile.settings.config import load_settings
from rooftile.spec import TARGETS, Plan
from rooftile.spec.tensor import row_major

CATALOGUE = Catalogue([ROOT / "kernels"])
RULES = {
    name: kernels
    for name, family in CATALOGUE.families.items()
    if (kernels := [k for k in family.kernels if k.plan and k.name in ("auto", "deterministic")])
}
H100, _, H200 = common_cards("sm_90a")
CARDS = [card for target in TARGETS for card in common_cards(target)[:2]]
CASES_FOR_A_FAMILY = 600
# Other sizes depend on these, so they stay as a probe has them.
FIXED = ("_axes", "shared_", "kv_heads", "groups", "keep_rest", "n0", "n1")


def keys(functions):
    return {(each.symbol, source_key(each.source)) for each in functions}


def modules(functions):
    return {source_key(each.source) for each in functions}


def any_size(rng, name, usual):
    if name.startswith(("stride_", "padding_", "dilation_", "filter_")):
        return rng.randint(1, 3)
    if name == "head_size":
        # The gated delta rule takes only the usual sizes.
        return rng.choice((64, 128, 8 * rng.randint(1, 32), 8 * rng.randint(1, 32)))
    if name == "page":
        return 16 * rng.randint(1, 9)
    if name == "heads":
        return usual * rng.randint(1, 4)
    size = int(2 ** rng.uniform(0, 20 if name == "length" else 14))
    step = rng.choice((1, 2, 4, 8, 64, 128))
    return -(-size // step) * step


def any_case(rng, problem, probes):
    """A probe with some of its sizes changed, and some of its arrays moved, padded or transposed."""
    case = {}
    for name, size in rng.choice(probes).items():
        if name.endswith("_offset") or name[:-1].endswith("_stride"):
            continue
        stays = any(part in name for part in FIXED) or rng.random() < 0.3
        case[name] = size if stays else any_size(rng, name, size)
    if "n0" in case:
        case["n0"] = rng.choice((0, 37, 64, 1024))
        case["n"] += case["n0"] + case.get("n1", 0)
    if "window" in case or "size0" in case or "filters" in case:
        return case
    for name, tensor in problem.tensors(case).items():
        shape = tensor.shape
        change = rng.randrange(12)
        if change == 0:
            case[f"{name}_offset"] = rng.choice((1, 2, 4, 8))
        elif change == 1 and len(shape) > 1:
            padded = row_major((*shape[:-1], shape[-1] + rng.choice((1, 2, 8, 64))))
            case |= {f"{name}_stride{axis}": stride for axis, stride in enumerate(padded)}
        elif change == 2 and len(shape) > 1:
            case[f"{name}_stride{len(shape) - 2}"] = 1
            case[f"{name}_stride{len(shape) - 1}"] = shape[-2]
    return case


@pytest.mark.parametrize("family", RULES)
def test_no_shape_plans_a_variant_outside_its_rules_set(family):
    rng = random.Random(family)
    declared = cache(lambda index, target: keys(whole_set([RULES[family][index]], target)))
    planned = 0
    for _ in range(CASES_FOR_A_FAMILY):
        index = rng.randrange(len(RULES[family]))
        kernel = RULES[family][index]
        problem = kernel.takes or kernel.problem
        case = any_case(rng, problem, problem.probe_cases("full") or problem.cold_cases("full"))
        card = rng.choice((H100, H200, rng.choice(CARDS)))
        plan = kernel.plan(case, card) if card.target in kernel.targets else None
        if isinstance(plan, Plan):
            functions = [launch.function for launch in plan.launches]
            if all(card.target in each.opcodes for each in functions):
                planned += 1
                assert keys(functions) <= declared(index, card.target), (problem.name, case, card)
    assert planned > CASES_FOR_A_FAMILY / 20


@pytest.mark.parametrize("target", TARGETS)
def test_the_linear_layer_has_at_most_48_variants_with_a_bias_and_without(target):
    kernels = list(kernels_of(["linear"], "bf16", load_settings()))
    assert [kernel.problem.name for kernel in kernels] == ["gemm_bf16", "gemm_bf16_bias"]
    assert len(modules(whole_set(kernels, target))) <= 48


@pytest.mark.parametrize("name", OPERATORS)
def test_the_manual_counts_each_operators_variants(name):
    lines = (ROOT / "docs/compiling.md").read_text().splitlines()
    rows = [line.split("|")[1:-1] for line in lines if line.startswith("| `")]
    ((_, forward, gradient),) = (row for row in rows if f"`{name}`" in row[0])
    for its_set, cell in ((name, forward), (OPERATORS[name].gradient, gradient)):
        stated = re.match(r" (\d+)", cell)
        if its_set and stated:
            kernels = list(kernels_of([its_set], "bf16", load_settings()))
            assert len(modules(whole_set(kernels, "sm_90a"))) == int(stated[1])
    assert re.match(r" \d", forward)


def test_every_set_has_known_kernels_and_no_problem_is_in_two():
    members = [each for its in SETS.values() for dtype in its.dtypes for each in its.members(dtype)]
    assert len(HOMES) == len(members)
    known = {(each.id, each.kernel.problem.name) for each in CATALOGUE.entrants()}
    for its in SETS.values():
        assert its.gradient is None or its.gradient in SETS
        for dtype in its.dtypes:
            assert set(its.members(dtype)) <= known


def test_every_pytorch_operator_can_be_compiled_ahead():
    pytest.importorskip("torch")
    import rooftile.torch as ours

    assert sorted(OPERATORS) == sorted(ours.__all__)


@pytest.mark.parametrize("card", [H100, H200], ids=["h100", "h200"])
def test_the_gemms_set_and_shortlist_are_predicted_to_cost_under_two_percent(card):
    rng = random.Random(1)
    problem = CATALOGUE.problems()["gemm_bf16"]
    total = 0
    for _ in range(100):
        case = {"m": int(2 ** rng.uniform(0, 14))}
        case |= {side: 256 * rng.randint(2, 64) for side in "nk"}
        sizes = cost.Sizes.of(Work.of(problem, case))
        best, _ = ranking.ranked(sizes, card, cost.constants_of(card.label))[0]
        total += rule.choose(sizes, card, "")[0] / best
    assert 100 <= total < 102


def test_a_gemms_choice_does_not_depend_on_the_calls_before_it():
    problem = CATALOGUE.problems()["gemm_bf16"]
    cases = [{"m": m, "n": 3072, "k": 2048} for m in range(1, 3000, 37)]

    def plans(order):
        for remembering in (rule._strategy, rule._shortlist, rule._tables):
            remembering.cache_clear()
        return [rule.plan(problem, case, H100) for case in order]

    assert plans(cases) == plans(cases[::-1])[::-1]


# The toy's kernel, with a variant for each remainder of the size.
WITH_VARIANTS = """
from dataclasses import replace
Twice.fit = lambda self, arrays: ({"n": arrays["x"].size}, arrays["x"].shape)
SET = [replace(FUNCTION, source=replace(FUNCTION.source, defines={"UNUSED": n})) for n in range(3)]

def by_size(case, hardware):
    arguments = (spec.Pointer("x"), spec.Pointer("out"), spec.Value("s32", case["n"]))
    return spec.Plan((spec.Launch(SET[case["n"] % 3], (1,), (128,), arguments),))

KERNELS = [spec.Kernel("auto", TWICE, (SET[0],), by_size, variants=lambda target: SET)]
"""
CALLING = """
import sys
import numpy as np
import numpy_caller, standin
standin.StandIn.launcher = lambda *_: lambda arguments: lambda stream: None
function, _ = numpy_caller.load("sized/auto", sys.argv[1])
for count in (1, 2, 3):
    function(np.ones(count, "f4"))
    print("called", file=sys.stderr)
"""


def test_the_first_call_compiles_the_set_and_a_later_process_needs_no_compiler(
    toolchain, standin, tmp_path
):
    family = shutil.copytree(TESTS / "families/toy", tmp_path / "sized") / "family.py"
    family.write_text(family.read_text() + WITH_VARIANTS)

    def lines(nvcc):
        variables = {**os.environ, **standin, "ROOFTILE_NVCC": str(nvcc)}
        variables["XDG_CACHE_HOME"] = str(tmp_path / "cache")
        command = [sys.executable, "-c", CALLING, family.parent]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        return done.stderr.splitlines()

    absent = tmp_path / "no_nvcc"
    assert f"{absent} is not a program" in lines(absent)[-1]
    said, *rest = lines(toolchain.bin / "nvcc")
    assert said.startswith("rooftile: compiling twice x3 for sm_90a")
    assert rest == ["called"] * 3
    assert lines(absent) == ["called"] * 3


def test_an_operators_first_kernel_builds_the_set_of_all_its_problems(standin, monkeypatch):
    for name, value in standin.items():
        monkeypatch.setenv(name, value)
    built = []

    def note(folder, name, functions, *_):
        built.append((name, keys(functions)))
        return SimpleNamespace(lacks=lambda _: True)

    monkeypatch.setattr(compiling, "compile_into", note)
    # The stand-in has no CuPy, which `Loaded` would import.
    monkeypatch.setattr(operator_sets, "Loaded", partial(operator_sets.Loaded, caller_of=list))
    decode = operator_sets.load_for_operator("attention/auto", "attention_decode_bf16")
    functions = whole_set(kernels_of(["cached_attention"], "bf16", load_settings()), "sm_90a")
    assert "attention_specialised" in {each.symbol for each in functions}
    for function in functions:
        decode._code.runtime([function], 0)
    assert built == [("cached_attention in bf16", keys(functions))]


def test_compile_takes_a_combination_of_fields(monkeypatch):
    compiled = []

    def note(kernel_set, target, _settings):
        compiled.extend(whole_set(kernel_set.kernels, target))

    monkeypatch.setattr(operator_sets, "compile_ahead", note)
    with pytest.raises(RooftileError, match="nothing of"):
        compile_variants(["flash_attn_func"], gradients=True, fields=["windowed, mask_type=u8"])
    fields = {"windowed": True, "mask_type": "u8"}
    for problem in ("fwd_bf16_causal", "decode_bf16", "bwd_bf16_causal"):
        kernel = find_kernel(CATALOGUE.folders, f"attention_{problem}", None, fields).kernel
        assert keys(whole_set([kernel], "sm_90a")) <= keys(compiled)


def test_compile_fills_the_cache_with_no_gpu(toolchain, rooftile, tmp_path):
    variables = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    first = rooftile("compile", "rotary_embedding", env=variables)
    assert "compiling rotary for sm_90a" in first.stdout
    assert f"{tmp_path}/cache/rooftile/sm_90a has all 1 " in first.stdout
    again = rooftile("compile", "rotary_bf16", env=variables | {"ROOFTILE_NVCC": "no_nvcc"})
    assert not again.returncode
    assert "compiling" not in again.stdout
    (tmp_path / "file").touch()
    unwritable = rooftile(
        "compile",
        "rotary_bf16",
        env={"XDG_CACHE_HOME": str(tmp_path / "file"), "ROOFTILE_NVCC": ""},
    )
    assert unwritable.returncode
    assert "set XDG_CACHE_HOME" in unwritable.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["linaer"], "The operators are linear, "),
        (["conv2d", "--dtype", "f32"], "conv2d takes bf16 and f16, not f32"),
        (["--dtype", "bfloat16"], "unknown --dtype 'bfloat16'"),
        (["linear", "--fields", "padded"], "none of these problems has any fields"),
        (["flash_attn_func", "--fields", "window"], "has no field 'window'"),
        (["--target", "sm_90"], "unknown --target 'sm_90'"),
        (["grouped_mm", "--target", "sm_80"], "nothing of grouped_mm runs on sm_80"),
    ],
)
def test_compile_names_what_it_cannot_do(rooftile, arguments, cause):
    done = rooftile("compile", *arguments)
    assert done.returncode
    assert cause in done.stdout
