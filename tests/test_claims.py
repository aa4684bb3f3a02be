"""Claims hold on the recording, and fail on data that is slowed or wrong."""

import re
import runpy
import shutil

import pandas as pd
import pytest
from conftest import ROOT, altered, paper_text, snakemake, succeeded, without_baselines

from rooftile.analysis.tables.claims import (
    changed_baselines,
    check_claims,
    objection,
    read_claims,
    rows_tested,
)
from rooftile.analysis.tables.gathering import Source, gather, write_tables
from rooftile.analysis.tables.results import Results
from rooftile.errors import RooftileError
from rooftile.runs import store


def test_every_family_has_a_claim_and_only_one_fails_on_the_gpus_that_it_is_made_for(
    catalogue, published
):
    claims = read_claims()
    assert len(claims) >= 12
    recordable = {name for name in catalogue.families if catalogue.lineup(name)}
    assert {claim.family for claim in claims} == recordable
    rows = pd.read_csv(published / "results/tables/claims.csv")
    assert list(rows.columns[:5]) == ["claim", "gpu", "origin", "value", "verdict"]
    tested = rows_tested(rows)

    def made_for(suffix):
        return {
            (claim.name, folder.parent.name)
            for claim in claims
            for glob in claim.gpus
            for folder in ROOT.glob(f"recorded/{glob}/{claim.family}{suffix}")
        }

    # A family that is recorded only in parts may leave some of its claims untested.
    whole = made_for("")
    assert whole <= set(zip(tested["claim"], tested["gpu"], strict=True)) <= whole | made_for(".*")
    assert "fails" not in set(rows["verdict"])


@pytest.mark.parametrize(
    ("change", "stale", "verdict"),
    [
        ({}, False, "holds"),
        ({}, True, "inconclusive"),
        ({"factor": 1.02}, False, "inconclusive"),
        ({"factor": 1.1}, False, "fails"),
        ({"status": "wrong"}, False, "fails"),
        ({"status": "unsupported"}, False, "not_tested"),
        ({"gpu": "a100_sxm"}, False, "not_tested"),
        ({"gpu": "a100_sxm", "factor": 1.02}, False, "misses"),
        ({"gpu": "a100_sxm", "factor": 1.1}, False, "misses"),
        ({"gpu": "a100_sxm", "status": "wrong"}, False, "misses"),
    ],
)
def test_the_verdict_follows_the_data(tmp_path, change, stale, verdict):
    run = altered(tmp_path, **change)
    write_tables(gather([Source(run, "fresh", lambda _: stale)]), tmp_path / "tables")
    verdicts = check_claims(Results(tmp_path), read_claims()).set_index("claim")["verdict"]
    assert verdicts.pop("copy_is_a_limit") == verdict
    is_wrong = change.get("status") == "wrong"
    on_any_gpu = "fails" if is_wrong else "inconclusive" if stale else "holds"
    assert verdicts.pop("memory_validated") == on_any_gpu
    assert set(verdicts) == {"not_tested"}


def test_verify_says_what_it_checked_and_exits_non_zero_on_a_failure(tmp_path):
    shutil.copytree(ROOT / "recorded/h100_sxm/memory", tmp_path / "few/h100_sxm/memory")
    arguments = ("verify", "--config", "recorded=few")
    assert "this is no reproduction" in succeeded(snakemake(tmp_path, *arguments))
    altered(tmp_path / "results/runs/full", factor=1.1)
    done = snakemake(tmp_path, *arguments)
    assert done.returncode != 0
    assert "these claims fail: copy_is_a_limit" in done.stdout
    assert "no reproduction" not in done.stdout
    rows = pd.read_csv(tmp_path / "results/tables/claims.csv").query("claim == 'copy_is_a_limit'")
    assert rows[["origin", "verdict"]].to_numpy().tolist() == [
        ["recorded", "holds"],
        ["fresh", "fails"],
    ]


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        ({"gpu": "a100_sxm", "factor": 1.1}, [], "on the fresh run of the a100_sxm"),
        ({"status": "unsupported"}, [], "on the fresh run of the h100_sxm"),
        ({}, ["run=misspelt"], "on the run 'misspelt'"),
    ],
)
def test_verify_fails_on_a_fresh_run_that_tests_no_claim(tmp_path, change, settings, words):
    shutil.copytree(ROOT / "recorded/h100_sxm/memory", tmp_path / "few/h100_sxm/memory")
    run = altered(tmp_path / "results/runs/full", **change)
    # With probes, it would test the claim that the kernels are right.
    tables = {name: run.rows(name) for name in run.tables if name != "probes"}
    store.write_run(run.folder, run.info, tables)
    done = snakemake(tmp_path, "verify", "--config", "recorded=few", *settings)
    assert done.returncode != 0
    assert f"no claim could be tested {words}" in done.stdout
    says_it_misses = "for which they are not made: copy_is_a_limit" in done.stdout
    assert says_it_misses == ("factor" in change)


def test_no_claim_that_was_measured_and_misses_reads_as_not_tested(published):
    rows = pd.read_csv(published / "results/tables/claims.csv")
    floors = rows["threshold"].str.extract(r"at least (.*)")[0].astype(float)
    missed = rows[(rows["value"] < floors) & (rows["verdict"] != "inconclusive")]
    assert set(missed["verdict"]) == {"misses"}
    paper = paper_text(published)
    for verdict, value in zip(missed["verdict"], missed["value"], strict=True):
        assert f"{verdict}: {value:.4g}" in paper


@pytest.fixture
def judged(tmp_path, published):
    """The H100's row for a claim with these fields, checked against the recording."""

    def judge(fields, family="gemm"):
        (tmp_path / "claims.yaml").write_text(f"mine: {{says: x, family: {family}, {fields}}}")
        checked = check_claims(
            Results(published / "results"), read_claims(tmp_path / "claims.yaml")
        )
        return checked[checked["gpu"] == "h100_sxm"]

    return judge


TEN = "table: benchmarks, where: {kernel: gemm/auto, problem: gemm_f16_f32, regime: cold}"


def test_a_claim_with_no_take_is_judged_by_its_worst_row(judged, published):
    rows = pd.read_csv(published / "results/tables/benchmarks.csv").query(
        "gpu == 'h100_sxm' and kernel == 'gemm/auto' and problem == 'gemm_f16_f32' and regime == 'cold'"
    )
    least, middle, most = rows["speedup"].quantile([0, 0.5, 1])
    for bound, worst in (("at_least", least), ("at_most", most)):
        (row,) = judged(f"of: {{{TEN}, column: speedup}}, {bound}: {middle}").itertuples()
        assert (row.verdict, row.value) == ("fails", pytest.approx(worst))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ("of: {table: benchmarks, column: seconds}, at_most: 1", "claim a ratio"),
        ("of: {table: probes, take: mean}, at_most: 1", "take: it is 'mean', and must be one of"),
        ("of: {table: probes}, at_least: 1, at_most: 2", "one of at_least"),
        ("of: {table: probes}, at_lest: 1", "unknown key 'at_lest'; did you mean at_least"),
        ("of: {table: probes}, at_least: '1,05'", "must be a number"),
        ("of: {table: probes}, at_least: .nan", "must be a number"),
        ("of: {table: benchmark, column: speedup}, at_least: 1", "did you mean benchmarks"),
        (f"of: {{{TEN}, column: speed_up}}, at_least: 1", "did you mean speedup"),
        (f"of: {{{TEN}, column: verdict}}, at_least: 1", "verdict holds text"),
        (f"of: {{{TEN}}}, at_least: 1", "status holds text"),
        (f"of: {{{TEN}, column: speedup}}, at_least: 1, gpus: [h100_smx]", "did you mean h100_sxm"),
        (
            "of: {table: probes, where: {kernal: x}, take: count}, at_least: 1",
            "did you mean kernel",
        ),
        (
            "of: {table: benchmarks, where: {kernel: gemm/atuo}, column: speedup}, at_least: 1",
            "did you mean gemm/auto",
        ),
    ],
)
def test_a_malformed_or_misspelt_claim_is_named(judged, fields, words):
    with pytest.raises(RooftileError, match=rf"claims\.yaml, mine.*{words}"):
        judged(fields)


def test_a_misspelt_family_is_named(judged):
    with pytest.raises(RooftileError, match="no family 'gemmm'; did you mean gemm"):
        judged(f"of: {{{TEN}, column: speedup}}, at_least: 1", family="gemmm")


def test_a_zero_divisor_fails_the_claim(judged):
    sides = f"of: {{{TEN}, column: registers}}, over: {{{TEN}, column: spill_bytes, take: min}}"
    checked = judged(f"{sides}, at_least: 1")
    assert list(checked["reason"]) == ["it divides by a spill_bytes of 0"]
    assert objection(checked) == "these claims fail: mine"


def test_verify_objects_to_a_claim_whose_rows_no_full_run_has(judged):
    checked = judged(
        "of: {table: benchmarks, where: {case: m=4069*}, column: speedup}, at_least: 1"
    )
    assert "too few rows for these claims: mine" in objection(checked)


def test_verify_objects_where_nothing_was_checked(tmp_path):
    done = snakemake(tmp_path, "verify", "--config", "recorded=none")
    assert done.returncode != 0
    assert "no claim could be tested" in done.stdout
    assert "recorded data was checked" not in done.stdout


CLAIM = "mine: {says: x, family: %s, of: {table: probes, take: count}, at_least: %d}\n"


def test_a_repeated_name_drops_no_claim(tmp_path):
    def read(*texts):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.yaml").write_text(text)
        return read_claims(*(tmp_path / f"{number}.yaml" for number in range(len(texts))))

    first = CLAIM % ("gemm", 1)
    other = CLAIM % ("gemm", 2)
    with pytest.raises(RooftileError, match="mine appears twice, on lines 1 and 2"):
        read(first + other)
    with pytest.raises(RooftileError, match=r"0\.yaml has a claim of that name"):
        read(first, CLAIM % ("scan", 1))
    with pytest.raises(RooftileError, match=r"0\.yaml has a claim of that name"):
        read(first, other)
    assert [claim.threshold for claim in read(first, first)] == [1]


def test_each_of_our_claims_is_a_sentence_that_stands_alone():
    for claim in read_claims():
        assert re.fullmatch(r"[A-Z].*\.", claim.says), claim.name
        assert not re.search(r"^(So|Both|Their)\b|\bthose\b|the family's", claim.says), claim.name


def test_a_claim_with_no_words_is_refused(tmp_path):
    (tmp_path / "claims.yaml").write_text("mine: {says: , family: f, of: {table: t}, at_most: 1}")
    with pytest.raises(RooftileError, match="mine, says: it is empty"):
        read_claims(tmp_path / "claims.yaml")


def test_a_baseline_of_another_version_is_pointed_out(tmp_path):
    run = altered(tmp_path)
    frames = gather([Source(run, "recorded"), Source(run, "fresh")])
    rows = frames["benchmarks"]
    rows.loc[(rows["origin"] == "fresh") & rows["library"].notna(), "library"] = "CUDA runtime 14.0"
    write_tables(frames, tmp_path / "tables")
    recorded, fresh = map(changed_baselines, Results(tmp_path).datasets())
    assert recorded == []
    assert fresh == [
        "memory/memcpy is CUDA runtime 14.0 here, and the claims were made against CUDA runtime 13.2."
    ]


@pytest.mark.parametrize(
    ("skipped", "verdict"), [("flash_3", "inconclusive"), ("pytorch", "holds")]
)
def test_a_speedup_is_inconclusive_without_the_recordings_fastest_rival(tmp_path, skipped, verdict):
    recording = ROOT / "recorded/h100_sxm/attention"
    copy = shutil.copytree(recording, tmp_path / "h100_sxm/attention")
    fresh = without_baselines(copy, "attention_fwd_bf16", f"attention/{skipped}")
    sources = [Source(store.read_run(recording), "recorded"), Source(fresh, "fresh")]
    write_tables(gather(sources), tmp_path / "tables")
    rows = check_claims(Results(tmp_path), read_claims()).set_index(["origin", "claim"])
    assert rows.loc[("recorded", "attention_forward_mean"), "verdict"] == "holds"
    assert rows.loc[("fresh", "attention_decode_mean"), "verdict"] == "holds"
    judged = rows.loc[("fresh", "attention_forward_mean")]
    assert judged["verdict"] == verdict
    assert (skipped in judged["reason"]) == (verdict != "holds")


def test_no_variation_is_more_than_the_shipped_runs_show():
    values = runpy.run_path(str(ROOT / "scripts/claim_spread.py"))["values"]
    folders = [ROOT / "recorded/h100_sxm", *ROOT.glob("recorded/repeats/*/h100_sxm")]
    table = pd.DataFrame(map(values, folders))
    for claim in (each for each in read_claims() if each.variation):
        seen = table[claim.name].dropna()
        assert len(seen) > 1, claim.name
        assert claim.variation <= seen.max() - seen.min() + 0.01, claim.name
