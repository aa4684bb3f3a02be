"""Which roof judges a row."""

from importlib import import_module

import pytest
from conftest import ROOT, altered

from rooftile.analysis.tables.gathering import Source, gather
from rooftile.analysis.tables.roofs import ABOVE_THE_ROOF, judge, roof
from rooftile.ptx.instructions import INSTRUCTIONS
from rooftile.runs import store


@pytest.fixture
def tables(tmp_path):
    return gather([Source(altered(tmp_path), "recorded")])


def test_a_time_above_the_measured_roof_is_flagged_once(tables):
    rows = tables["benchmarks"].query("status == 'ok'")
    assert rows["note"].isna().all()
    quicker = judge(rows.assign(seconds=rows["seconds"] / 2), tables["roofs"])
    above = judge(quicker, tables["roofs"]).query("of_roof > 1.1")
    assert set(above["note"]) == {ABOVE_THE_ROOF}


def test_sparse_work_has_a_roof_of_its_own(tables):
    row = tables["benchmarks"].query("regime == 'cold'").head(1)
    row = row.assign(dtype="f16", ops=10**15, bytes=1, seconds=2.0)
    dense = judge(row.assign(unit="tensor"), tables["roofs"])["of_roof"].item()
    sparse = judge(row.assign(unit="sparse"), tables["roofs"])["of_roof"].item()
    assert sparse == pytest.approx(dense / 2)


def test_fp32_in_pieces_has_a_sixth_of_bf16s_roof(tables):
    row = tables["benchmarks"].query("regime == 'cold'").head(1)
    row = row.assign(ops=10**14, bytes=1, seconds=2.0)
    whole = judge(row.assign(unit="tensor", dtype="bf16"), tables["roofs"])["of_roof"].item()
    pieces = judge(row.assign(unit="pieces", dtype="f32"), tables["roofs"])["of_roof"].item()
    assert pieces == pytest.approx(6 * whole)


def roofs_of(family, gpu="h100_sxm", **hardware):
    """The H100's recording, as if another card had made it."""
    run = store.read_run(ROOT / "recorded/h100_sxm" / family)
    run.info["gpu"] = gpu
    run.info["device"]["hardware"].update(hardware)
    return gather([Source(run, "fresh")])["roofs"]


def test_a_roof_belongs_to_an_accumulator():
    roofs = roofs_of("peak")
    assert roof(roofs, "fresh", "tensor", "f16")["kernel"].startswith("peak/f16_f32_")
    assert roof(roofs, "fresh", "tensor", "f16", accumulator="f16")["kernel"].startswith(
        "peak/f16_f16_"
    )
    assert roof(roofs, "fresh", "scalar", "f16")["source"] == "measured"


def test_where_we_cannot_issue_the_fastest_instruction_our_loops_set_no_roof():
    best = roof(roofs_of("peak", "b200", target="sm_100"), "fresh", "tensor", "f16")
    assert (best["source"], best["per_second"]) == ("datasheet", 2250e12)
    assert roof(roofs_of("peak", "b300", target="sm_100"), "fresh", "tensor", "f16") is None


@pytest.mark.parametrize(
    ("mebibytes", "source"), [(50, "measured"), (192, "measured"), (512, "datasheet")]
)
def test_a_large_l2_still_leaves_a_dram_roof(mebibytes, source):
    assert roof(roofs_of("memory", l2_bytes=mebibytes << 20), "fresh", "dram")["source"] == source


def test_turings_sustained_roof_comes_from_its_own_shape(catalogue):
    peak = import_module("rooftile_kernels.peak.family")
    largest = [row.name for row in INSTRUCTIONS if peak.is_largest(row, "sm_75")]
    assert [name for name in largest if name.startswith("f16") and "mma" in name] == [
        "f16_f32_mma_m16n8k8"
    ]
