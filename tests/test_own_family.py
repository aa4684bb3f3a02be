"""A family in a folder of its own reaches the paper with no edit elsewhere."""

import pandas as pd
import pytest
from conftest import paper_text, snakemake, succeeded

FAMILY = '''
import standin

from rooftile import accuracy, formats, spec


class AddAndPeak(spec.Problem):
    """residual += x in place; out is twice that, and peak each row's largest. x has padded rows."""

    def tensors(self, case):
        shape = (case["rows"], case["columns"])
        return {
            "x": spec.Tensor("f32", shape, strides=(shape[1] + 5, 1)),
            "residual": spec.Tensor("f32", shape, access="update"),
            "out": spec.Tensor("f32", shape),
            "peak": spec.Tensor("f32", shape[:1], access="write"),
        }

    def answer(self, xp, inputs, case, dataset):
        total = inputs["x"] + inputs["residual"]
        wide = formats.decode(xp, total, "f32")
        return {
            "residual": spec.Answer(total),
            "out": accuracy.rounded(xp, 2 * wide, "f32"),
            "peak": spec.Answer(total.max(axis=1)),
        }

    def ops(self, case):
        return 3 * case["rows"] * case["columns"]

    def probe_cases(self, preset):
        return [{"rows": 3, "columns": 7}]

    def cold_cases(self, preset):
        return [{"rows": 16, "columns": 64}]


def fused(x, residual, out, peak):
    residual += x
    out[...] = 2 * residual
    peak[...] = residual.max(axis=1)
    standin.spend(1e-4)


def returning(x, residual):
    residual += x
    standin.spend(3e-4)
    return 2 * residual, residual.max(axis=1)


def wrong_peak(x, residual, out, peak):
    fused(x, residual, out, peak)
    peak[...] = residual.min(axis=1)


def no_update(x, residual, out, peak):
    fused(x, residual.copy(), out, peak)


def no_stride(x, residual, out, peak):
    fused(standin.np.lib.stride_tricks.as_strided(x, strides=out.strides), residual, out, peak)


PROBLEM = AddAndPeak("add_and_peak", "f32", "scalar")
KERNELS = [
    spec.python_kernel("returning", PROBLEM, returning, role="baseline"),
    spec.python_kernel("fused", PROBLEM, fused),
    spec.python_kernel("wrong_peak", PROBLEM, wrong_peak),
    spec.python_kernel("no_update", PROBLEM, no_update),
    spec.python_kernel("no_stride", PROBLEM, no_stride),
]
'''
CLAIMS = """
fusing_pays:
  says: Fusing is more than twice as fast.
  of: { table: benchmarks, where: { kernel: residual/fused }, column: speedup }
  at_least: 2
"""
NOTEBOOK = """
# %% tags=["parameters"]
results_folder = "results"

# %%
from rooftile.analysis.documents.export import Export
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results

results = Results(results_folder)
timed = tidy.timings(results, "residual").groupby("dataset_id").agg(count=("kernel", "size"))
export = Export(results, "residual", families=["residual"])
export.values("timed", timed)
export.save()
"""
SECTION = """
# Residual streams

Its own notebook counts {{ residual.timed.count | counted("timing") }}.
"""


@pytest.mark.usefixtures("toolchain")
def test_its_verdicts_section_and_claim_reach_the_paper(tmp_path, standin):
    family = tmp_path / "mine/residual"
    family.mkdir(parents=True)
    (family / "family.py").write_text(FAMILY)
    (family / "claims.yaml").write_text(CLAIMS)
    (tmp_path / "nothing").mkdir()
    config = ("--config", "kernel_paths=mine", "only=residual", "preset=quick", "recorded=nothing")

    assert snakemake(tmp_path, *config, env=standin).returncode != 0
    rows = pd.read_csv(tmp_path / "results/tables/benchmarks.csv").set_index("kernel")
    assert rows.loc["residual/fused", "speedup"] == pytest.approx(3)
    assert rows.loc["residual/fused", "verdict"] == "faster"
    for name, output in (("wrong_peak", "peak"), ("no_update", "residual"), ("no_stride", "")):
        assert rows.loc[f"residual/{name}", "status"] == "wrong"
        assert output in rows.loc[f"residual/{name}", "reason"]
    assert [path.name for path in tmp_path.glob("results/build/*/*")] == ["residual"]
    claims = pd.read_csv(tmp_path / "results/tables/claims.csv").set_index("claim")
    assert claims.loc["fusing_pays", "verdict"] == "holds"
    paper = paper_text(tmp_path)
    assert "The residual family" in paper
    assert "residual/no_update is wrong" in paper
    assert "Fusing is more than twice as fast." in paper

    (family / "notebook.py").write_text(NOTEBOOK)
    (family / "section.md").write_text(SECTION)
    succeeded(snakemake(tmp_path, "paper", *config, env=standin))
    paper = paper_text(tmp_path)
    assert "Its own notebook counts 2 timings." in paper
    assert "The residual family" not in paper
