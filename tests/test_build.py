import json
import math
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from threading import Barrier
from types import SimpleNamespace

import header_cases
import pytest
from compiled import build_cache, cached_file, code_digest, ptx_path
from conftest import ROOT, TESTS
from filelock import FileLock
from standin import HARDWARE

from rooftile.build import cooperating, modules
from rooftile.build import manifest as manifests
from rooftile.build.manifest import Manifest, build, is_built
from rooftile.build.modules import INCLUDE, recipe_for
from rooftile.build.toolchain import Toolchain
from rooftile.build.variants import common_cards, launched, listed, runs_on
from rooftile.catalogue.families import Catalogue
from rooftile.errors import RooftileError
from rooftile.parts.gemm.cost import CONSTANTS_FILE
from rooftile.runs import staleness
from rooftile.runs.hashing import kernel_hash
from rooftile.runs.provenance import function_rows
from rooftile.runtime.binding import check_arguments
from rooftile.settings.schemas import load_yaml
from rooftile.spec import TARGETS, Cuda, CudaLibrary, Function, Hardware, Plan, Ptx, case_label

pytestmark = pytest.mark.usefixtures("toolchain")
MOST_SPILL_BYTES = {
    # Heads of 256 fill the registers with Q and the output, so what only the slow path needs waits on the stack.
    "attention_mma": 52,
    # Its producer has 24 registers. test_attention.py keeps spills out of the consumers' mainloop.
    "attention_backward": 32,
}


def one_variant_of_each(functions, target):
    """Leaves out CUB, and a source's other sets of defines. They would add minutes."""
    chosen = {}
    for function in functions:
        if target in function.opcodes and not isinstance(function.source, CudaLibrary):
            chosen[function.source.name, function.symbol, function.opcodes[target]] = function
    return list(chosen.values())


def check_spills(function, inspection):
    """A stray word is harmless; a spilled accumulator or vector is not."""
    # ptxas's own emulation of sparse FP8 goes through the stack, and that is what is measured.
    if function.symbol.startswith("e4m3_f32_mma_m16n8k64_sparse"):
        return
    assert inspection.spill_bytes <= MOST_SPILL_BYTES.get(function.symbol, 16), function.symbol


def plans_of(kernel, hardware):
    """For the cases of a full run that it does not refuse."""
    cases = (*kernel.problem.probe_cases("full"), *kernel.problem.cold_cases("full"))
    outcomes = [kernel.plan(kernel.task(case)[1], hardware) for case in cases]
    return [outcome for outcome in outcomes if isinstance(outcome, Plan)]


def check_launches(manifest, plans, hardware):
    for plan in plans:
        # A rule's other variants are compiled by the tests that emulate them.
        if not all(manifest.holds(launch.function) for launch in plan.launches):
            continue
        runnable = manifest.runnable(plan, hardware)
        if isinstance(runnable, Plan):
            for launch in plan.launches:
                check_arguments(manifest, launch)
        else:
            # The card is an H100's size, so only another target may lack what a plan needs.
            assert hardware.target != "sm_90a", runnable.reason


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", Catalogue([ROOT / "kernels"]).families)
def test_every_kernel_builds_with_its_opcode_and_fits_its_launches(
    catalogue, built, request, family, target
):
    lineup = catalogue.lineup(family)
    functions = lineup.functions()
    if target != "sm_90a" and not request.config.getoption("--every-variant"):
        functions = one_variant_of_each(functions, target)
    # The build fails if a function's SASS lacks its opcode.
    manifest = Manifest(built(family, target, functions), target)
    assert not manifest.skipped
    for function in functions:
        if target in function.opcodes:
            check_spills(function, manifest.inspection(function))
    hardware = Hardware(target, 132, 232448, 50 << 20)
    compiled = {id(function) for function in functions}
    plan_counts = Counter()
    for entrant in lineup.entrants:
        kernel = entrant.kernel
        wanted = {id(function) for function in kernel.functions if target in function.opcodes}
        if kernel.plan and target in kernel.targets and wanted <= compiled:
            plans = plans_of(kernel, hardware)
            check_launches(manifest, plans, hardware)
            plan_counts[entrant.id] += len(plans)
    if target == "sm_90a":
        assert [name for name, count in plan_counts.items() if count == 0] == []


@pytest.mark.parametrize(
    "name",
    [
        "gemm_e4m3_block",
        "gemm_grouped_bf16",
        "gemm_sparse_e4m3",
        "moe_top8_bf16",
        "gemm_sparse_f16",
        "conv2d_bf16",
    ],
)
def test_a_hopper_kernel_builds_without_spills_and_is_listed_for_its_targets(
    catalogue, tmp_path, name
):
    kernel = next(e.kernel for e in catalogue.entrants() if e.kernel.problem.name == name)
    launches = kernel.plan(kernel.problem.typical_case(), HARDWARE).launches
    manifest = build(
        [each.function for each in launches], "sm_90a", tmp_path, caches=[build_cache()]
    )
    for launch in launches:
        found = manifest.inspection(launch.function)
        assert found.spill_bytes == 0
        check_arguments(manifest, launch)
        # setmaxnreg would wait for ever if the block had started with fewer.
        if math.prod(launch.block) == 384:
            assert found.registers == 168
    assert runs_on(kernel, "sm_90a")
    assert runs_on(kernel, "sm_80") == (name == "conv2d_bf16")


@pytest.fixture
def twice(tmp_path):
    folder = tmp_path / "dossier é $x"
    folder.mkdir()
    shutil.copy(TESTS / "families/toy/twice.cu", folder)
    return Function("twice", Cuda(folder / "twice.cu"), {"sm_90a": "FADD"})


def edit(function, old, new):
    function.source.path.write_text(function.source.path.read_text().replace(old, new))


def code_hash(function, folder):
    return build([function], "sm_90a", folder).inspection(function).code_hash


def test_the_hash_follows_the_code_but_not_comments_or_the_folder(twice, tmp_path):
    original = Function("twice", Cuda(TESTS / "families/toy/twice.cu"), twice.opcodes)
    edit(twice, "extern", "// A comment.\nextern")
    assert code_hash(twice, tmp_path / "a") == code_hash(original, tmp_path / "b")
    edit(twice, "2 * x[index]", "1 + x[index]")
    assert code_hash(twice, tmp_path / "a") != code_hash(original, tmp_path / "b")


def test_a_library_is_built_and_hashed_with_the_kernels_that_it_calls(twice, tmp_path):
    toy = Catalogue([TESTS / "families/toy"]).lineup("toy")
    auto, library = (entrant.kernel for entrant in toy.entrants[:2])
    plan = Plan((replace(auto.plan({"n": 1}, HARDWARE).launches[0], function=twice),))
    called = replace(auto, functions=(twice,), plan=lambda *_: plan)
    caller = replace(library, library=replace(library.library, calls=lambda case: [(called, case)]))
    lineup = replace(toy, entrants=(replace(toy.entrants[1], kernel=caller),), experiments=())

    def hashes():
        manifest = build(launched(lineup, [HARDWARE]), "sm_90a", tmp_path / "build")
        return [kernel_hash(manifest, each, {"n": 7}, HARDWARE) for each in (caller, library)]

    caller_before, library_before = hashes()
    edit(twice, "2 * x[index]", "1 + x[index]")
    caller_after, library_after = hashes()
    assert caller_after != caller_before
    assert library_after == library_before


def test_a_missing_opcode_or_symbol_fails_the_build(twice, tmp_path):
    with pytest.raises(RooftileError, match=r"no HMMA\.1688\.F32, but has .*FADD"):
        build([Function("twice", twice.source, {"sm_90a": "HMMA.1688.F32"})], "sm_90a", tmp_path)
    with pytest.raises(RooftileError, match=r"no entry point 'thrice'.*it has twice"):
        build([Function("thrice", twice.source, twice.opcodes)], "sm_90a", tmp_path)


def test_a_module_from_a_cache_is_held_to_its_opcode_too(twice, tmp_path):
    build([twice], "sm_90a", tmp_path / "first", caches=[tmp_path / "cache"])
    claiming_more = replace(twice, opcodes={"sm_90a": "HMMA.1688.F32"})
    said = []
    with pytest.raises(RooftileError, match=r"no HMMA\.1688\.F32"):
        build(
            [claiming_more],
            "sm_90a",
            tmp_path / "second",
            say=said.append,
            caches=[tmp_path / "cache"],
        )
    assert said == []


@pytest.fixture
def compiled_names(monkeypatch):
    """The name of each module that a build compiles."""
    names = []
    compile_module = manifests.compile_module

    def counted(recipe, *arguments):
        names.append(recipe.name)
        return compile_module(recipe, *arguments)

    monkeypatch.setattr(manifests, "compile_module", counted)
    return names


def test_builds_that_start_together_compile_each_module_once(twice, tmp_path, compiled_names):
    functions = [replace(twice, source=Cuda(twice.source.path, {"UNUSED": n})) for n in range(3)]
    ranks = 4
    all_have_found_none = Barrier(ranks)

    def rank(number):
        return build(
            functions,
            "sm_90a",
            tmp_path / str(number),
            say=lambda _: all_have_found_none.wait(60),
            caches=[tmp_path / "cache"],
            jobs=2,
        )

    with ThreadPoolExecutor(ranks) as pool:
        built = list(pool.map(rank, range(ranks)))
    assert list(Counter(compiled_names).values()) == [1, 1, 1]
    assert all(is_built(functions, "sm_90a", each.folder) for each in built)


def test_a_build_does_not_wait_for_ever_on_a_stopped_process(
    twice, tmp_path, compiled_names, monkeypatch
):
    other = replace(twice, source=Cuda(twice.source.path, {"UNUSED": 1}))
    held, free = (recipe_for(each.source, "sm_90a").name for each in (twice, other))
    monkeypatch.setattr(cooperating, "MOST_WAIT_SECONDS", 0.1)
    with FileLock(tmp_path / "cache/locks" / held):
        build([twice, other], "sm_90a", tmp_path / "build", caches=[tmp_path / "cache"])
    assert compiled_names == [free, held]


def test_the_tests_cache_follows_the_librarys_code_and_not_its_comments():
    code = "def registers(usage):\n    return usage[0]\n"
    commented = (
        '"""SASS."""\ndef registers(usage):\n    """Per thread."""\n    return usage[0]  # REG\n'
    )
    assert code_digest([commented]) == code_digest([code])
    assert code_digest([code.replace("0", "1")]) != code_digest([code])


def test_a_build_leaves_the_ptx_that_the_emulator_would_compile(twice, toolchain, tmp_path):
    recipe = recipe_for(twice.source, "sm_86")
    ptx_path(recipe, toolchain).unlink(missing_ok=True)
    build([replace(twice, opcodes={"sm_86": "FADD"})], "sm_86", tmp_path)
    toolchain.run("nvcc", *recipe.flags, "-ptx", TESTS / "families/toy/twice.cu", cwd=tmp_path)
    assert ptx_path(recipe, toolchain).read_text() == (tmp_path / "twice.ptx").read_text()


def test_a_failed_compile_leaves_no_manifest(twice, tmp_path):
    build([twice], "sm_90a", tmp_path / "build")
    edit(twice, "2 * x", "2 * y")
    with pytest.raises(RooftileError, match='"y" is undefined'):
        build([twice], "sm_90a", tmp_path / "build")
    assert not (tmp_path / "build" / "manifest.json").exists()


def test_an_edited_header_makes_the_build_out_of_date(twice, tmp_path):
    header = twice.source.path.with_name("factor.cuh")
    header.write_text("// one\n")
    edit(twice, "extern", '#include "factor.cuh"\nextern')
    build([twice], "sm_90a", tmp_path)
    assert is_built([twice], "sm_90a", tmp_path)
    header.write_text("// two\n")
    assert not is_built([twice], "sm_90a", tmp_path)


def test_a_rules_variants_are_left_for_the_job_that_launches_them(catalogue):
    lineup = catalogue.lineup("gemm", ["gemm_bf16"])
    cards = common_cards("sm_90a")[:1]
    one_case = launched(lineup, cards, lambda _: [{"m": 4096, "n": 4096, "k": 4096}])
    assert [each.symbol for each in one_case] == ["gemm_persistent"]
    assert [each.symbol for each in listed(lineup, cards)] == ["gemm_direct"]


@pytest.mark.parametrize("gpu", load_yaml(CONSTANTS_FILE))
def test_the_build_has_the_variants_of_each_card_that_the_cost_model_knows(catalogue, gpu):
    info = json.loads((ROOT / "recorded" / gpu / "gemm/run.json").read_text())
    card = Hardware(**info["device"]["hardware"] | {"label": gpu})
    lineup = catalogue.lineup("gemm", ["gemm_models"])
    built = launched(lineup, common_cards(card.target))
    assert [each for each in launched(lineup, [card]) if each not in built] == []


def test_a_runs_record_stands_in_only_for_the_same_unbuilt_source(twice, tmp_path):
    built = build([twice], "sm_90a", tmp_path / "then")
    rows = [
        {key: str(value) for key, value in row.items()} for row in function_rows([twice], built)
    ]
    recalled = build([], "sm_90a", tmp_path / "now").recalling(rows).inspection(twice)
    assert recalled.code_hash == built.inspection(twice).code_hash
    edit(twice, "2 * x[index]", "1 + x[index]")
    with pytest.raises(RooftileError, match="holds no build"):
        Manifest(tmp_path / "now", "sm_90a").recalling(rows).inspection(twice)


def test_a_recording_needs_a_build_only_of_what_was_edited_since(catalogue, monkeypatch):
    lineup = catalogue.lineup("rotary")
    kernel = lineup.entrants[0].kernel
    case = kernel.problem.typical_case()
    (launch,) = kernel.plan(case, HARDWARE).launches
    row = {"kernel": "rotary/auto", "problem": kernel.problem.name, "case": case_label(case)}
    tables = {
        "probes": [],
        "timings": [{**row, "hash": "older"}],
        "functions": [
            {"module": recipe_for(launch.function.source, "sm_90a").name, "code_hash": "1"}
        ],
    }
    run = SimpleNamespace(info={"device": {"hardware": asdict(HARDWARE)}}, rows=tables.get)
    assert staleness.functions_to_judge(lineup, run) == []
    monkeypatch.setattr(modules, "_read", lambda path: path.read_text() + "// An edit.")
    assert [each.source.name for each in staleness.functions_to_judge(lineup, run)] == ["rotary"]
    tables["timings"] = [{**row, "hash": "older-problem"}]
    assert staleness.functions_to_judge(lineup, run) == []


def test_an_up_to_date_build_needs_no_compiler(twice, tmp_path, monkeypatch):
    before = code_hash(twice, tmp_path)

    def absent(_):
        raise RooftileError("no compiler")

    monkeypatch.setattr(manifests, "find_toolchain", absent)
    twice.source.path.touch()
    assert code_hash(twice, tmp_path) == before


def test_a_target_that_the_compiler_lacks_is_skipped_with_the_reason(twice, tmp_path, monkeypatch):
    monkeypatch.setattr(Toolchain, "_targets", property(lambda _: ["sm_80"]))
    assert "cannot build for sm_90a" in build([twice], "sm_90a", tmp_path).lacks([twice]).reason


def test_potential_performance_loss_fails_the_build(twice, tmp_path):
    edit(twice, "  if (", '  asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");\n  if (')
    with pytest.raises(RooftileError, match="Potential Performance Loss"):
        build([twice], "sm_90a", tmp_path)


def test_a_ptxas_error_shows_its_line(tmp_path):
    text = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() {\n  frob.f32 %f1;\n}\n"
    with pytest.raises(RooftileError, match=r"line 5;.*\n    frob\.f32 %f1;"):
        build([Function("k", Ptx("bad", lambda _: text), {"sm_80": "EXIT"})], "sm_80", tmp_path)


def test_too_much_shared_memory_is_unsupported(catalogue, tmp_path):
    kernel = next(k for k in catalogue.families["gemm"].kernels if k.name == "wgmma_multicast")
    manifest = build(kernel.functions, "sm_90a", tmp_path, caches=[build_cache()])
    case = {"m": 512, "n": 512, "k": 512}
    assert isinstance(manifest.plan(kernel, case, HARDWARE), Plan)
    assert "shared memory" in manifest.plan(kernel, case, Hardware("sm_90a", 132, 65536, 1)).reason


def test_every_form_of_the_hopper_instructions_compiles_to_its_opcode(tmp_path):
    functions = list(header_cases.FUNCTIONS.values())
    manifest = build(functions, "sm_90a", tmp_path, caches=[build_cache()])
    assert [f.symbol for f in functions if manifest.inspection(f).spill_bytes] == []


@pytest.mark.parametrize("header", sorted(INCLUDE.rglob("*.cuh")), ids=lambda path: path.name)
def test_each_shipped_header_stands_alone(toolchain, tmp_path, header):
    # The cache is keyed by the header and all that it includes.
    (tmp_path / "alone.cu").write_text(f"#include <{header.relative_to(INCLUDE)}>\n")
    recipe = recipe_for(Cuda(tmp_path / "alone.cu"), "sm_90a")

    def compile_to(path):
        options = ("-std=c++20", "-arch=compute_90a", "-ptx", "-I", INCLUDE, "-o", path)
        warnings = toolchain.run("nvcc", *options, "alone.cu", cwd=tmp_path)
        assert not warnings

    cached_file(ptx_path(recipe, toolchain), compile_to)
