"""The GEMM problems' bounds, and what the plans do with awkward shapes."""

import re
from collections import Counter

import numpy as np
import pytest
from conftest import build_cache
from hypothesis import given
from hypothesis import strategies as st
from standin import HARDWARE

from rooftile import numerics
from rooftile.build.manifest import build
from rooftile.formats import decode, encode
from rooftile.measure.check.grading import grade
from rooftile.spec import TARGETS, Hardware, Unsupported

SIDES = st.integers(1, 50_000)


@pytest.fixture(scope="module")
def kernels(catalogue):
    return {
        (kernel.problem.name, kernel.name): kernel for kernel in catalogue.families["gemm"].kernels
    }


@pytest.mark.parametrize("name", ["gemm_f16_f32", "gemm_bf16", "gemm_e4m3_fast"])
@pytest.mark.parametrize("dataset", ["exact", "random"])
def test_hoppers_own_arithmetic_passes_and_a_dropped_k_tile_fails(kernels, name, dataset):
    problem = kernels[name, "auto"].problem
    case = {"m": 12, "n": 20, "k": 1024}
    inputs = problem.inputs(np, np.random.default_rng(1), case, dataset)
    a, b = (decode(np, inputs[operand], problem.dtype) for operand in "ab")
    b = b if problem.is_k_major("b") else b.T
    scale = inputs["scale_a"] * inputs["scale_b"] if problem.scaled else 1

    def fault(depth):
        sums = numerics.dot(
            a[:, None, :depth],
            b[:, :depth],
            0,
            arch="sm_90",
            dtype=problem.dtype,
            instruction="wgmma",
        )
        output = encode(np, sums * scale, problem.out_dtype)
        return grade(
            np, output, problem.tensors(case)["out"], problem.answer(np, inputs, case, dataset)
        ).fault

    assert fault(1024) is None
    assert fault(1024 - 32)


@pytest.mark.parametrize("target", TARGETS)
def test_auto_launches_only_code_that_the_target_has(kernels, target):
    for sides in ((1, 1, 1), (4096, 4096, 4096)):
        plan = kernels["gemm_f16_f32", "auto"].plan(
            dict(zip("mnk", sides, strict=True)), Hardware(target, 80, 99 << 10, 1)
        )
        assert all(target in launch.function.opcodes for launch in plan.launches)


def test_a_shape_that_breaks_a_tile_kernels_promise_is_never_launched(kernels):
    case = {"m": 48, "n": 64, "k": 64}
    assert not isinstance(kernels["gemm_f16_f32", "tile_naive"].plan(case, HARDWARE), Unsupported)
    assert (
        "M is a multiple of 32"
        in kernels["gemm_f16_f32", "tile_guided"].plan(case, HARDWARE).reason
    )


def test_tile_kernels_are_skipped_with_an_older_toolkit(kernels, toolchain):
    older = type(toolchain)(toolchain.bin, "13.0.88")
    assert "needs CUDA 13.3" in older.cannot_build(
        kernels["gemm_f16_f32", "tile_naive"].functions[0].source, "sm_90a"
    )
    assert older.cannot_build(kernels["gemm_f16_f32", "simt"].functions[0].source, "sm_90a") is None


def test_tile_kernels_are_skipped_with_an_older_runtimes_headers(kernels, toolchain, tmp_path):
    (tmp_path / "include/crt").mkdir(parents=True)
    (tmp_path / "include/crt/cuda_tile.h").touch()
    (tmp_path / "bin").symlink_to(toolchain.bin)
    mixed = type(toolchain)(tmp_path / "bin", toolchain.version)
    source = kernels["gemm_f16_f32", "tile_naive"].functions[0].source
    assert "nvidia-cuda-runtime" in mixed.cannot_build(source, "sm_90a")
    assert toolchain.cannot_build(source, "sm_90a") is None


@given(tiles=st.integers(1, 400), k_tiles=st.integers(1, 400), room=st.sampled_from([57, 66, 132]))
def test_a_split_wave_shortens_the_longest_cluster_and_keeps_parts_in_order(
    catalogue, tiles, k_tiles, room
):
    from rooftile_kernels.gemm.ladder.schedule import STAGGER, split_last_wave, whole_tiles

    whole = whole_tiles(tiles, room)
    split = split_last_wave(tiles, k_tiles, room)
    assert whole.waves == -(-tiles // room)
    if split:
        shared = tiles - split.whole
        turns = -(-split.peers * shared // (split.clusters - shared))
        owners_part = split.busiest(k_tiles) - split.waves * k_tiles
        last_peer = turns * split.shortest + (split.peers - 1) * STAGGER
        assert split.clusters <= room
        assert split.whole % split.clusters == 0
        # The kernel defers only a first part, so several peers must each have one turn.
        assert turns == 1 or split.peers == 1
        assert last_peer + STAGGER <= owners_part < k_tiles


def test_held_out_shapes_are_new_and_meet_the_same_kernel(kernels):
    tuned, held_out = (kernels[name, "auto"] for name in ("gemm_f16_f32", "gemm_held_out"))
    seen = [*tuned.problem.cold_cases("full"), *tuned.problem.probe_cases("full")]
    cases = held_out.problem.cold_cases("full")
    assert len(cases) == 25
    for case in cases:
        assert case not in seen
        assert held_out.plan(case, HARDWARE) == tuned.plan(case, HARDWARE)


def test_the_models_layers_are_the_known_ones_at_every_token_count(kernels):
    models, plain = (kernels[name, "auto"] for name in ("gemm_models", "gemm_bf16"))
    cases = models.problem.cold_cases("full")
    assert len({tuple(case.values()) for case in cases}) == 64
    assert set(Counter(case["m"] for case in cases).values()) == {8}
    layers = {(case["n"], case["k"]) for case in cases}
    llama_8b = {(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)}
    an_eighth_of_llama_70b = {(1280, 8192), (8192, 1024), (7168, 8192), (8192, 3584)}
    assert llama_8b | an_eighth_of_llama_70b <= layers
    assert all(models.plan(case, HARDWARE) == plain.plan(case, HARDWARE) for case in cases)


@pytest.mark.parametrize("dimension", "mnk")
def test_auto_refuses_a_dimension_that_would_overflow_when_rounded_to_tiles(kernels, dimension):
    case = {"m": 8, "n": 8, "k": 8, dimension: 2**31 - 8}
    assert "at most 2,147,479,552" in kernels["gemm_bf16", "auto"].plan(case, HARDWARE).reason


@pytest.mark.parametrize(
    ("name", "load"), [("tile_naive", "LDG.E.U16"), ("tile_only_assume", "UTMALDG.2D")]
)
def test_the_alignment_hint_is_what_lets_tile_cpp_use_tma(
    catalogue, toolchain, tmp_path, name, load
):
    """The paper explains a factor of ten by this."""
    (kernel,) = (kernel for kernel in catalogue.families["gemm"].kernels if kernel.name == name)
    build(kernel.functions, "sm_90a", tmp_path, caches=[build_cache()])
    sass = toolchain.run("nvdisasm", *tmp_path.glob("*.cubin"))
    loads = set(re.findall(r"\b(?:LDG\.E\.U16|UTMALDG\.2D)", sass))
    assert loads == {load}
