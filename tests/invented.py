"""Runs with made-up times, labelled as the stand-in's, for the notebooks of families that no recording has."""

import numpy as np
from conftest import ROOT
from standin import HARDWARE, NAME

from rooftile.measure.cases import REGIMES, timed_cases
from rooftile.runs import store
from rooftile.spec import Unsupported, case_label

ROUNDS = 7


def _timings(lineup, preset, memory_bytes):
    for entrant in lineup.entrants:
        kernel = entrant.kernel
        regimes = REGIMES if kernel.sustained else REGIMES[:1]
        for regime in regimes:
            for case in timed_cases(kernel.problem, regime, preset, None, memory_bytes):
                problem, solved = kernel.task(case)
                if kernel.plan and isinstance(kernel.plan(solved, HARDWARE), Unsupported):
                    continue
                yield {
                    "problem": kernel.problem.name,
                    "kernel": entrant.id,
                    "role": kernel.role,
                    "case": case_label(case),
                    "regime": regime,
                    "status": "ok",
                    "error": 1e-3,
                    "ops": problem.ops(solved),
                    "bytes": problem.bytes(solved),
                    "dtype": problem.dtype,
                    "unit": problem.unit,
                }


def _samples(timing, rng):
    usual = max(timing["ops"] / 6e14, timing["bytes"] / 3e12) * rng.uniform(1, 1.3)
    for entry in (0, 1):
        for number in range(ROUNDS):
            seconds = usual * rng.uniform(1, 1.01)
            sample = {"id": timing["id"], "entry": entry, "round": number, "seconds": seconds}
            if timing["regime"] == "sustained":
                sample["watts"] = 690.0
            yield sample


def _write(folder, family, tables):
    info = store.read_run(ROOT / "recorded/h100_sxm/memory").info
    info |= {"family": family, "backend": NAME, "declared": {}}
    store.write_run(folder / "h100_sxm" / family, info, tables)


def timed(folder, catalogue, family, preset="full", memory_bytes=80 << 30, only=(), more=()):
    """Every timing that a run of the family would make, and `more` tables."""
    rng = np.random.default_rng(0)
    lineup = catalogue.lineup(family, only or [family])
    timings = [{"id": n, **row} for n, row in enumerate(_timings(lineup, preset, memory_bytes))]
    samples = []
    for timing in timings:
        samples.extend(_samples(timing, rng))
    _write(folder, family, {"timings": timings, "samples": samples, **dict(more)})


def observed(folder, experiment, table, rows):
    status = {"kernel": experiment, "status": "ok"}
    tables = {"experiments": [status | {"table": table}], table: [status | row for row in rows]}
    _write(folder, experiment.split("/")[0], tables)


def judged(folder, family, verdicts, baselines):
    """A run of the judge. A row with a speedup took a second, beside these seconds for each baseline."""
    rows = [
        {"id": number, "task": "task", "solution": f"solution_{number}", "dtype": "f32", **row}
        for number, row in enumerate(verdicts)
    ]
    entries = baselines | {"solution": 1, "solution_with_host": 1}
    samples = [
        {"id": row["id"], "entry": entry, "round": number, "seconds": seconds}
        for row in rows
        if "speedup" in row
        for entry, seconds in entries.items()
        for number in range(ROUNDS)
    ]
    info = store.read_run(ROOT / "recorded/h200/judge_cuda_l1").info | {"family": family}
    store.write_run(folder / "h200" / family, info, {"verdicts": rows, "samples": samples})


def untimed(row, status, reason):
    """A row of `covered`, as it is if its case was not timed."""
    labels = ("kernel", "operator", "seed", "case", "dtype", "direction")
    return {name: row[name] for name in labels} | {"status": status, "reason": reason}


def covered(folder, catalogue, spoil=lambda rows: None):
    """A run of `coverage` in which every case wins. `spoil` may change its rows, by operator."""
    rng = np.random.default_rng(0)
    rows = {}
    experiments = []
    for experiment in catalogue.lineup("coverage").experiments:
        status = {"kernel": f"coverage/{experiment.name}", "status": "ok"}
        experiments.append(status | {"table": experiment.table})
        rows[experiment.name] = []
        for trial in experiment.trials(7):
            speedup = rng.uniform(1.7, 2.0)
            measured = {
                "seconds": 10 ** rng.uniform(-5.3, -3),
                "baseline": "default",
                "speedup": speedup,
                "speedup_low": 0.99 * speedup,
                "speedup_high": 1.01 * speedup,
                "baseline_waits": False,
                "error": 2e-3,
                "baseline_error": 2e-3,
            }
            rows[experiment.name].append(status | experiment.labels | trial.labels | measured)
    spoil(rows)
    table = [row for its_rows in rows.values() for row in its_rows]
    _write(folder, "coverage", {"experiments": experiments, "coverage": table})
