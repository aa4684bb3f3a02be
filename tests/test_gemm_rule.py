"""What gemm/auto plans for any shape and view, and the script that fits its cost model."""

import csv
import json
import runpy
from dataclasses import asdict, replace

import numpy as np
import pytest
import yaml
from conftest import ROOT
from emulator.device import Emulated
from gemm_cases import GEMMS, KERNELS, by_gradients, by_values, choices, cost, rule, sized, views
from hypothesis import given, settings
from hypothesis import strategies as st
from standin import HARDWARE

from rooftile import numerics
from rooftile.formats import decode, encode, storage
from rooftile.measure.check.grading import grade
from rooftile.parts.gemm.problem import THIN
from rooftile.spec import WORKSPACE, Plan, Tensor, TensorMap, case_label

SIDES = st.integers(1, 300) | st.integers(1, 50_000)
A100 = replace(HARDWARE, target="sm_80", sm_count=108, shared_bytes_per_block=163 << 10)


def symbols(plan):
    return [launch.function.symbol.removeprefix("gemm_") for launch in plan.launches]


def assert_launchable(plan, tensors, hardware=HARDWARE):
    room = {name: t.span * storage(t.dtype).itemsize for name, t in tensors.items()}
    room[WORKSPACE] = plan.workspace_bytes
    for launch in plan.launches:
        assert (
            min(launch.grid) > 0 and launch.grid[0] < 2**31 and max((0, *launch.grid[1:])) < 2**16
        )
        assert launch.shared_bytes <= hardware.shared_bytes_per_block
        assert hardware.target in launch.function.opcodes
        (params,) = launch.arguments
        for path, each in params.leaves:
            is_64_bit = path.endswith(("_stride", "_span", "out_pitch")) or path == "pitch"
            if isinstance(each, int) and not is_64_bit:
                assert -(2**31) <= each < 2**31
            if isinstance(each, TensorMap):
                size = storage(each.dtype).itemsize
                skew = tensors[each.operand].offset * size if each.operand in tensors else 0
                Emulated().tensor_map(each, 1024 + skew)
                span = Tensor(each.dtype, each.shape, strides=each.element_strides).span
                assert each.offset_bytes + span * size <= room[each.operand]


@settings(max_examples=300)
@given(SIDES, SIDES, SIDES, st.sampled_from(list(GEMMS)), st.sampled_from([0, 0, 1, 8]))
def test_any_shape_gets_launches_that_the_driver_takes(m, n, k, name, offset):
    case = sized(m, n, k, a_offset=offset, out_offset=offset)
    assert_launchable(KERNELS[name].plan(case, HARDWARE), GEMMS[name].tensors(case))


@pytest.mark.parametrize("name", GEMMS)
def test_every_case_of_the_full_preset_is_planned(name):
    problem = KERNELS[name].problem
    for case in (*problem.probe_cases("full"), *problem.cold_cases("full")):
        assert_launchable(KERNELS[name].plan(case, HARDWARE), problem.tensors(case))
        if problem.dtype in ("f16", "bf16"):
            assert_launchable(KERNELS[name].plan(case, A100), problem.tensors(case), A100)


@pytest.mark.parametrize(
    "sides", [(2**31 - 4096, 1, 1), (1, 2**31 - 4096, 8), (3, 3, 2**31 - 4096)]
)
def test_the_longest_sides_are_planned(sides):
    plan = KERNELS["bf16"].plan(sized(*sides), HARDWARE)
    assert_launchable(plan, GEMMS["bf16"].tensors(sized(*sides)))


def test_the_probes_reach_every_kernel():
    kernel = KERNELS["f16"]
    plans = [kernel.plan(case, HARDWARE) for case in kernel.problem.probe_cases("full")]
    reached = {symbol for plan in plans for symbol in symbols(plan)}
    products = {"direct", "shallow", "odd_rows", "few_rows", "split_k", "persistent"}
    assert reached == products | {"sum_slices", "pack"}
    assert any(symbols(plan)[-2:] == ["persistent", "split_k"] for plan in plans)
    chosen = [
        rule.choose(cost.Sizes.of(views.Work.of(GEMMS["f16"], case)), HARDWARE, "")[1]
        for case in kernel.problem.probe_cases("full")
    ]
    multicasting = {c.kernel for each in chosen for c in each[:2] if c and c.multicasts}
    assert multicasting == {"persistent", "split_k"}
    in_clusters = [each.main for each in chosen if each.main.kernel == "split_k"]
    assert any(choice.group > 1 and choice.multicasts for choice in in_clusters)


@pytest.mark.parametrize("card", ["h100_sxm", "h200"])
def test_a_long_k_of_rows_that_cross_sectors_is_split_in_a_cluster_that_multicasts(card):
    """Without the split, its narrow tiles took half as long again as cuBLASLt."""
    work = views.Work.of(GEMMS["bf16_nn"], sized(952, 632, 10984))
    _, strategy = rule.choose(cost.Sizes.of(work), replace(HARDWARE, label=card), "")
    assert strategy.main.group > 1 and strategy.main.multicasts


def test_only_a_thin_product_reads_odd_rows_in_place():
    kernel = KERNELS["f16_batched"]

    def launched(case):
        return symbols(kernel.plan(case, HARDWARE))

    thin = by_values(48, 1025, 64, 1025)
    assert launched(thin) == ["skewed"]
    assert launched(by_values(568, 1, 64, 36)) == ["weighted_sum"]
    assert launched(by_gradients(48, 1500, 128, 1500)) == ["skewed"]
    assert launched(by_values(48, 1025, 2048, 1025))[0] == "pack"
    # Its first vector would start before the array.
    assert launched(thin | {"a_offset": 1})[0] == "pack"
    assert "skewed" not in launched(by_values(48, 1024, 64, 1024))
    assert ["skewed"] in [launched(case) for case in kernel.problem.probe_cases("full")]


def test_a_thin_b_under_many_rows_is_copied_for_the_sake_of_narrow_tiles():
    kernel = KERNELS["f16_batched"]
    assert symbols(kernel.plan(by_values(1, 32768, 16, 576), HARDWARE))[0] == "pack"
    assert "pack" not in symbols(kernel.plan(by_values(1, 32768, 64, 576), HARDWARE))
    assert "pack" not in symbols(kernel.plan(by_values(1, 4096, 16, 576), HARDWARE))


def test_a_short_k_or_a_few_columns_take_a_kernel_with_no_pipeline():
    kernel = KERNELS["f16_batched"]

    def launched(case):
        return symbols(kernel.plan(case, HARDWARE))

    assert symbols(KERNELS["bf16"].plan(sized(8192, 1152, 8), HARDWARE)) == ["shallow"]
    # Rows of two elements are misaligned, and need no copy.
    assert launched(by_values(1, 4096, 1024, 2)) == ["shallow"]
    assert launched(by_gradients(8, 12544, 16, 64)) == ["narrow"]
    assert launched(by_gradients(32, 12544, 96, 16)) == ["narrow"]
    assert "narrow" not in launched(by_gradients(32, 3136, 256, 64))
    assert "narrow" not in launched(by_gradients(8, 12540, 16, 64))
    assert "narrow" not in launched(by_gradients(512, 12544, 16, 1))
    assert [launched(case) for case in THIN[:3]] == [["shallow"], ["narrow"], ["narrow"]]


@pytest.mark.parametrize("card", ["h100_sxm", "h200"])
def test_attention_written_as_two_products_takes_one_small_launch_for_each(card):
    def planned(case):
        return KERNELS["f16_batched"].plan(case, replace(HARDWARE, label=card))

    # With a copy of the probabilities, this had 0.7 of cuBLAS's speed.
    assert symbols(planned(by_values(28, 50, 64, 50))) == ["unaligned"]
    assert symbols(planned(by_gradients(32, 77, 64, 77))) == ["unaligned"]
    assert "unaligned" not in symbols(planned(by_values(24, 197, 64, 197)))
    assert "unaligned" not in symbols(planned(by_values(28, 64, 64, 64)))
    assert symbols(planned(sized(1, 170, 128, batch=12))) == ["few_rows"]
    # With a block for each 16 keys, decoding waited for the blocks to start.
    for head_size in (64, 80, 96, 128):
        (launch,) = planned(sized(1, 1024, head_size, batch=512)).launches
        assert (launch.function.symbol, launch.grid) == ("gemm_few_rows", (16, 512))


def test_a_large_output_with_odd_rows_is_written_in_place():
    # A detector's head, and a vocabulary.
    for sides in ((65536, 255, 128), (4096, 50257, 768)):
        plan = KERNELS["bf16_bias"].plan(sized(*sides), HARDWARE)
        assert (symbols(plan), plan.workspace_bytes) == (["odd_rows"], 0)
    assert "odd_rows" not in symbols(KERNELS["bf16"].plan(sized(65536, 256, 128), HARDWARE))


def test_a_few_rows_times_a_large_misaligned_b_copy_only_the_rows_and_the_output():
    plan = KERNELS["f16_batched"].plan(THIN[3], HARDWARE)
    assert symbols(plan) == ["pack", "skewed", "pack"]
    assert plan.workspace_bytes < 2**20


@pytest.mark.parametrize("card", ["h100_sxm", "h200"])
def test_thin_products_take_the_choices_that_were_timed_as_quicker(card):
    def main_choice(problem, case):
        sizes = cost.Sizes.of(views.Work.of(GEMMS[problem], case))
        return rule.choose(sizes, replace(HARDWARE, label=card), "")[1].main

    assert main_choice("bf16", sized(458752, 64, 64)).tile_n == 64
    # Alone, each block would ask L2 for the same few lines of B.
    assert main_choice("bf16_nn", sized(8192, 8, 576)).multicasts
    # Over a vocabulary, narrow tiles fall out of step and read DRAM several times.
    assert main_choice("bf16_nn", sized(512, 2560, 128256))[1:3] == (128, 256)
    weight_gradient = main_choice("bf16_tn", sized(896, 896, 32768))
    assert weight_gradient.slices > 1
    assert weight_gradient.tile_m > 64


def test_a_tall_thin_product_needs_no_padded_copy():
    assert KERNELS["bf16"].plan(sized(20_000_000, 3, 3), HARDWARE).workspace_bytes == 0


def test_an_empty_side_launches_nothing_and_one_past_the_limit_is_refused():
    plan = KERNELS["bf16"].plan
    assert plan(sized(0, 8, 8), HARDWARE) == plan(sized(8, 0, 8), HARDWARE) == Plan(())
    assert "at most 2,147,479,552" in plan(sized(8, 8, 2**31 - 8), HARDWARE).reason


@pytest.mark.parametrize("name", ["bf16_tn", "bf16_bias", "bf16_swiglu", "bf16_batched_shared"])
def test_fit_recovers_each_probes_arrays(name):
    problem = GEMMS[name]
    for case in problem.probe_cases("full"):
        tensors = problem.tensors(case)
        fitted, shape = problem.fit(tensors)
        assert problem.tensors(fitted) == tensors
        assert shape == tensors["out"].shape


def test_the_released_fp8_product_still_takes_a_scale_of_any_shape():
    kernel = KERNELS["e4m3"]
    tensors = {**kernel.problem.tensors(sized(8, 16, 32)), "scale_a": Tensor("f32", ())}
    assert kernel.takes.fit(tensors) == kernel.problem.fit(tensors)


def test_a_batch_whose_stack_is_tall_still_gets_whole_inputs():
    problem = GEMMS["bf16_batched"]
    case = sized(128, 128, 8, batch=512)
    inputs = problem.inputs(np, np.random.default_rng(1), case, "exact")
    assert inputs["a"].shape == inputs["b"].shape == (512, 128, 8)


@pytest.mark.parametrize("name", ["e4m3", "e4m3_fp32_sums"])
@pytest.mark.parametrize(("chain", "passes"), [(128, True), (1024, False), (4096, False)])
def test_fp8_with_fp32_sums_is_held_to_short_chains(name, chain, passes):
    problem = KERNELS[name].problem
    case = sized(12, 20, 4096)
    inputs = problem.inputs(np, np.random.default_rng(1), case, "same_sign")
    a, b = (decode(np, inputs[name], "e4m3").reshape(-1, 4096 // chain, chain) for name in "ab")
    parts = numerics.dot(a[:, None], b, 0, arch="sm_90", dtype="e4m3", instruction="wgmma")
    output = encode(np, parts.sum(-1) * inputs["scale_a"] * inputs["scale_b"], "bf16")
    answer = problem.answer(np, inputs, case, "same_sign")
    assert (grade(np, output, problem.tensors(case)["out"], answer).fault is None) == passes


def test_a_refit_finds_a_gpu_that_differs_from_the_constants(tmp_path):
    script = runpy.run_path(str(ROOT / "scripts/fit_gemm_cost.py"))
    cost = script["cost"]
    hardware = replace(HARDWARE, label="other")
    old = cost.constants_of(None)
    true = replace(old, dram_rate=1.5 * old.dram_rate, cluster_launch=3 * old.cluster_launch)
    rows = []
    for problem, case in script["random_cases"](28):
        where = {"hardware": json.dumps(asdict(hardware)), "problem": problem.name, "fault": ""}
        own = [
            {**where, "case": case_label(case), "strategy": name, "microseconds": 1}
            for name in script["candidates"](problem, case, hardware)
        ]
        shape = script["Shape"](own)
        times = dict(zip(map(json.dumps, shape.strategies), shape.predicted(true), strict=True))
        rows += [row | {"microseconds": times[row["strategy"]]} for row in own]
    with (tmp_path / "sweep.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    constants = tmp_path / "cost.yaml"
    constants.write_text(cost.CONSTANTS_FILE.read_text())
    script["fit"](tmp_path / "sweep.csv", constants)
    stored = yaml.safe_load(constants.read_text())
    assert stored["other"]["dram_rate"] == pytest.approx(true.dram_rate, rel=0.1)
    assert stored["other"]["cluster_launch"] > 1.5 * old.cluster_launch
    assert stored["h100_sxm"]["dram_rate"] == old.dram_rate

    constants.write_text(cost.CONSTANTS_FILE.read_text())
    with pytest.raises(SystemExit, match="fit all of them first"):
        script["fit"](tmp_path / "sweep.csv", constants, straddling=True)
    constants.write_text(constants.read_text().replace("h200:", "other:"))
    script["fit"](tmp_path / "sweep.csv", constants, straddling=True)
    refitted = yaml.safe_load(constants.read_text())["other"]
    changed = {name for name, value in asdict(old).items() if refitted[name] != value}
    assert changed and changed <= set(script["STRADDLING_CONSTANTS"])


def test_a_sweep_times_long_rows_that_cross_lines_with_multicast_and_without():
    script = runpy.run_path(str(ROOT / "scripts/fit_gemm_cost.py"))
    names = script["candidates"](KERNELS["bf16"].problem, sized(2575, 864, 12832), HARDWARE)
    assert {choices.Choice(*json.loads(name)[0]).multicasts for name in names} == {False, True}


def test_a_second_sweep_times_only_what_the_table_lacks(tmp_path):
    script = runpy.run_path(str(ROOT / "scripts/fit_gemm_cost.py"))
    table = tmp_path / "sweep.csv"
    (problem, case, first), *later = script["heats"](2, HARDWARE, table)
    best, *others = script["candidates"](problem, case, HARDWARE, ["none"])
    where = json.dumps(asdict(HARDWARE)), problem.name, case_label(case)
    with table.open("w") as file:
        rows = [(*where, name) for name in {*first, *others} - {best}]
        csv.writer(file).writerows([("hardware", "problem", "case", "strategy"), *rows])
    untimed = [[*plans] for *_, plans in later]
    assert [[*plans] for *_, plans in script["heats"](2, HARDWARE, table)] == [[best], *untimed]
    with pytest.raises(SystemExit, match="not of other"):
        script["heats"](2, replace(HARDWARE, label="other"), table)


@pytest.mark.parametrize("gpu", ["h100_sxm", "h200"])
@pytest.mark.parametrize("sides", [(4000, 4000, 8016), (6984, 3632, 6048), (2575, 2064, 12832)])
def test_a_large_product_whose_rows_cross_lines_multicasts(gpu, sides):
    work = views.Work.of(GEMMS["f16_f32"], sized(*sides))
    assert rule.choose(cost.Sizes.of(work), replace(HARDWARE, label=gpu), "")[1].main.multicasts
