"""No kernel lets TMA refill shared memory that it is still reading. Neither racecheck nor the emulator sees that."""

import re
from dataclasses import replace

import pytest
from compiled import build_cache
from pending_loads import COPIES, early_handovers

from rooftile.build.manifest import Manifest, build
from rooftile.build.variants import distinct, whole_set

TARGET = "sm_90a"
# Those that read with ordinary loads what TMA has written.
FAMILIES = ("attention", "block_scaled", "conv", "delta", "fp32", "gemm", "gemv", "sparse")


def is_tile_slot(load, function):
    """Attention's producer describes each tile there with ordinary stores, which cannot overtake a load."""
    defines = function.source.defines
    offset = re.search(r"\+0x([0-9a-f]+)\]", load.text)
    if "SMEM_TILES" not in defines or not offset:
        return False
    return int(offset[1], 16) >= defines["SMEM_TILES"]


def races(toolchain, manifest, function):
    if not any(each.startswith(COPIES) for each in manifest.inspection(function).opcodes):
        return []
    cubin = manifest.module(function).path(manifest.folder)
    listing = toolchain.run("cuobjdump", "-sass", "-fun", function.symbol, cubin)
    return [
        f"{cubin.stem}: {load.text} is in flight at {handover.text}"
        for load, handover in early_handovers(listing)
        if not is_tile_slot(load, function)
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_load_has_ended_before_its_stage_is_released(toolchain, catalogue, built, family):
    listed = catalogue.lineup(family).functions()
    manifest = Manifest(built(family, TARGET, listed), TARGET)
    functions = distinct(each for each in listed if TARGET in each.opcodes)
    assert [race for each in functions for race in races(toolchain, manifest, each)] == []


@pytest.mark.parametrize("problem", ["attention_fwd_bf16_masked", "attention_bwd_bf16_masked"])
def test_so_has_every_load_of_a_staged_mask(toolchain, catalogue, tmp_path, problem):
    kernel = catalogue.lineup("attention", [problem]).entrants[0].kernel
    staged = [
        function
        for function in whole_set([kernel], TARGET)
        if {"MASK": 2, "HEAD_DIM": 64}.items() <= function.source.defines.items()
    ]
    manifest = build(staged, TARGET, tmp_path, caches=[build_cache()])
    assert staged
    assert [race for each in staged for race in races(toolchain, manifest, each)] == []


def test_the_decoding_layer_would_race_without_its_fence(toolchain, catalogue, tmp_path):
    function = catalogue.lineup("gemv").functions()[0]
    source = function.source.path.read_text()
    unfenced = tmp_path / "gemv.cu"
    unfenced.write_text(source.replace("fence_async_shared();", ""))
    function = replace(function, source=replace(function.source, path=unfenced))
    manifest = build([function], TARGET, tmp_path / "build", caches=[build_cache()])
    assert races(toolchain, manifest, function)
