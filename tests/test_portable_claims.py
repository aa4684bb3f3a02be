"""The claims on correctness and method, on cards that lack Hopper's kernels."""

import pandas as pd
import pytest
from conftest import ROOT, snakemake, succeeded

from rooftile import numerics
from rooftile.analysis.tables.claims import check_claims, objection, read_claims
from rooftile.analysis.tables.gathering import Source, gather, write_tables
from rooftile.analysis.tables.results import Results
from rooftile.runs import store

FAMILIES = ("fragments", "numerics", "shortcuts", "rotary", "sparse")
TARGETS = {"tesla_t4": "sm_75", "a100_sxm": "sm_80", "geforce_rtx_5090": "sm_120"}
EVERYWHERE = {"supported_layouts_match", "no_false_win", "rotary_mutants", "sparse_mutants"}
EVERYWHERE |= {"rotary_validated", "sparse_validated"}


@pytest.mark.usefixtures("toolchain")
def test_the_stand_in_as_an_a100_gets_a_verdict_on_our_mutants(tmp_path, standin):
    env = standin | {"STANDIN_NAME": "NVIDIA A100-SXM4-80GB", "STANDIN_EVENT_SECONDS": "5e-6"}
    config = ("--config", "only=rotary/mutants", "recorded=none")
    said = succeeded(snakemake(tmp_path, "measure", "verify", *config, env=env))
    claims = pd.read_csv(tmp_path / "results/tables/claims.csv").set_index("claim")
    assert set(claims["gpu"]) == {"a100_sxm"}
    assert claims.loc["rotary_mutants", "verdict"] == "holds"
    assert claims.loc["rotary_at_copy", "reason"] == "it is not made for this GPU"
    assert "made for this GPU, 1 holds" in said


def runs_on(experiment, target):
    if experiment.table == "model_check":
        labels = [experiment.labels[key] for key in ("dtype", "instruction", "accumulator")]
        if (target, *labels) not in numerics.ADDERS:
            return False
    return all(target in function.opcodes for function in experiment.functions)


def in_one_row(tables, experiment, name, status):
    """As a job stores an experiment that gave no observations."""
    row = {"kernel": name, "status": status, "reason": "planted"}
    others = [each for each in tables[experiment.table] if each["kernel"] != name]
    tables[experiment.table] = [*others, {**experiment.labels, **row}]
    for each in tables["experiments"]:
        if each["kernel"] == name:
            each.update(row)


@pytest.fixture
def verdicts(tmp_path, catalogue):
    """Judges the H100's recordings, cut down to what another card would run, and with `faults` planted.

    A fault is an experiment's id with a status, or a table's name with one for our first row in it.
    """

    def judged(gpu, families=FAMILIES, faults=None):
        faults = faults or {}
        target = TARGETS[gpu]
        sources = []
        for family in families:
            run = store.read_run(ROOT / "recorded/h100_sxm" / family)
            tables = {name: run.rows(name) for name in run.tables}
            lineup = catalogue.lineup(family)
            for experiment in lineup.experiments:
                name = lineup.family.id_of(experiment)
                status = faults.get(name) if runs_on(experiment, target) else "unsupported"
                if status and experiment.table in tables:
                    in_one_row(tables, experiment, name, status)
            supported = {
                (each.id, each.kernel.problem.name)
                for each in lineup.entrants
                if target in each.kernel.targets
            }
            for table in ("probes", "timings"):
                rows = tables.get(table, [])
                for row in rows:
                    if (row["kernel"], row["problem"]) not in supported:
                        row.update(status="unsupported", reason="needs sm_90a")
                if table in faults:
                    next(row for row in rows if row["role"] == "ours")["status"] = faults[table]
            store.write_run(tmp_path / family, run.info | {"gpu": gpu}, tables)
            sources.append(Source(store.read_run(tmp_path / family), "fresh"))
        write_tables(gather(sources), tmp_path / "tables")
        claims = read_claims(*(ROOT / "kernels" / family / "claims.yaml" for family in families))
        return check_claims(Results(tmp_path), claims)

    return judged


@pytest.mark.parametrize("gpu", TARGETS)
def test_a_right_run_fails_no_claim_and_tests_those_that_its_card_can(verdicts, gpu):
    checked = verdicts(gpu)
    assert objection(checked) is None
    modelled = {"supported_model_is_exact"} if gpu == "a100_sxm" else set()
    assert set(checked.query("verdict == 'holds'")["claim"]) == EVERYWHERE | modelled
    reason = checked.set_index("claim").loc["fp8_keeps_13_bits", "reason"]
    assert "wgmma_m64n8k32_shared was skipped" in reason


@pytest.mark.parametrize(
    ("family", "faults", "claim"),
    [
        ("rotary", {"probes": "wrong"}, "rotary_validated"),
        ("rotary", {"timings": "invalid"}, "rotary_validated"),
        ("rotary", {"rotary/mutants": "crashed"}, "rotary_mutants"),
        ("shortcuts", {"shortcuts/gemm": "timeout"}, "no_false_win"),
        ("fragments", {"fragments/m16n8k16_f16": "wrong"}, "supported_layouts_match"),
        (
            "numerics",
            {"numerics/model_check_bf16_f32_mma_m16n8k16": "wrong"},
            "supported_model_is_exact",
        ),
    ],
)
def test_a_wrong_run_on_an_a100_fails(verdicts, family, faults, claim):
    checked = verdicts("a100_sxm", [family], faults)
    (status,) = faults.values()
    assert checked.set_index("claim").loc[claim, "reason"].endswith(f" is {status}")
    assert claim in objection(checked).removeprefix("these claims fail: ").split(", ")
