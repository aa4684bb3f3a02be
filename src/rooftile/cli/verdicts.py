"""What `rooftile bench` prints and draws."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from rooftile.analysis.documents.terminal import print_failure, print_table
from rooftile.analysis.figures.roofline import Scene, single_roofline
from rooftile.analysis.figures.style import save
from rooftile.analysis.statistics import geometric_mean
from rooftile.analysis.tables import roofs as roofing
from rooftile.analysis.tables.causes import explain, is_bound_by_launch
from rooftile.analysis.tables.gathering import Source, gather, roofs_at_hand, write_tables
from rooftile.analysis.wording import counted, duration, figures, with_interval
from rooftile.catalogue.families import Entrant
from rooftile.cli.sweeps import draw_sweep, print_summary
from rooftile.errors import RooftileError, VerdictError
from rooftile.runs import store
from rooftile.settings.datasheets import gpu_facts
from rooftile.spec import parse_case

HEADER = (
    "Kernel",
    "Time",
    "TOP/s",
    "GB/s",
    "Speed over baseline [95%]",
    "Of roof",
    "Bound by",
    "Registers",
    "Spills",
    "Error",
)
_MOST_CASES_IN_FULL = 2


def report(
    measured: Sequence[store.Run],
    recorded: Path,
    folder: Path,
    names: Mapping[frozenset[tuple[str, int]], str],
) -> pd.DataFrame:
    """Prints and draws the benchmarks, and gives their rows. `names` are the user's for the cases."""
    info = measured[0].info
    tables = gather(Source(run, "fresh", auto_stands_in=True) for run in measured)
    # The trial's own times set no roof, or a lone copy would always be at 100%.
    stated = tables["roofs"][tables["roofs"]["source"] != "measured"]
    known = [stated, roofs_at_hand(info["gpu"], recorded, store.FRESH)]
    roofs = pd.concat([each for each in known if len(each)] or [stated], ignore_index=True)
    rows = roofing.judge(tables["benchmarks"], roofs)
    rows["name"] = [names.get(frozenset(parse_case(case).items()), "") for case in rows["case"]]
    write_tables({"benchmarks": rows}, folder)
    title = f"{gpu_facts(info['gpu']).title} (fresh, {info['date'][:10]})"
    timed = rows[rows["status"] == "ok"]
    counts = rows.groupby("problem")["case"].nunique()
    if (counts > _MOST_CASES_IN_FULL).any():
        print(f"On the {title}:")
        print_summary(timed)
        _print_remarks(rows)
    else:
        sm_count = info["device"]["hardware"]["sm_count"]
        for (problem, case), contest in rows.groupby(["problem", "case"], sort=False):
            named = " ".join(filter(None, [problem, contest["name"].iloc[0], case]))
            print(f"\n{named}, {contest['regime'].iloc[0]}, on the {title}")
            _print_contest(contest.drop_duplicates("kernel"), sm_count)
    if len(timed) and timed["regime"].iloc[0] not in roofing.CACHED_REGIMES:
        _say_which_roofs(roofs)
    points = roofing.roofline_points(rows)
    scene = Scene(title, points, list(points["kernel"].unique()), roofs)
    figure, _ = single_roofline(scene)
    save(figure, folder / "roofline")
    pictures = ["roofline.png"]
    if draw_sweep(timed, folder / "sweep"):
        pictures.append("sweep.png")
    wrote = " and ".join(str(folder / name) for name in pictures)
    print(f"Wrote {wrote}, and the run '{folder.name}' for `rooftile compare`.")
    return rows


def conclude(
    measured: Sequence[store.Run],
    rows: pd.DataFrame,
    chosen: Sequence[Entrant],
    min_speedup: float | None,
) -> None:
    """Raises if a kernel failed, if none of those chosen was timed, or if one is too slow."""
    failures = [row for run in measured for row in run.failures()]
    for failure in failures:
        print_failure(failure)
    if failures:
        failed = dict.fromkeys(row["kernel"] for row in failures)
        raise VerdictError(f"{', '.join(failed)} failed")
    timed = rows[(rows["status"] == "ok") & rows["kernel"].isin([entrant.id for entrant in chosen])]
    if timed.empty:
        raise VerdictError("none of the kernels supports these cases, so none was timed")
    if min_speedup is None:
        return
    ours = timed.query("role == 'ours'")
    compared = ours.dropna(subset="speedup")
    if compared.empty:
        raise RooftileError(
            "--min-speedup needs a baseline, and none was timed beside these kernels"
        )
    # An `auto` that stands in as the baseline has no speedup of its own.
    unrivalled = ours[ours["speedup"].isna() & ~ours["kernel"].isin(rows["baseline"])]
    if len(unrivalled):
        first = unrivalled.iloc[0]
        raise RooftileError(
            f"--min-speedup needs a baseline, and none was timed beside {first['kernel']} "
            f"on {first['problem']} at {first['case']}"
        )
    means = compared.groupby(["kernel", "problem"])["speedup"].agg(geometric_mean)
    slow = [
        f"{kernel} has {mean:.3f} on {problem}"
        for (kernel, problem), mean in means.items()
        if mean < min_speedup
    ]
    if slow:
        raise VerdictError(
            f"the speed over the baseline must be at least {min_speedup:g}, and {', '.join(slow)}"
        )


def _print_remarks(rows: pd.DataFrame) -> None:
    """Each library, note and refusal once, however many cases it holds for."""
    said = _libraries(rows) + _notes(rows)
    untimed = rows.query("status != 'ok'")
    for (kernel, status, reason), its in untimed.groupby(["kernel", "status", "reason"]):
        why = reason if status == "unsupported" else "see below"
        said.append(
            f"{kernel} is {status} in {counted(len(its), 'case')}, such as {its['case'].iloc[0]}: {why}"
        )
    print("", *dict.fromkeys(said), sep="\n")


def _print_contest(contest: pd.DataFrame, sm_count: int) -> None:
    timed = contest[contest["status"] == "ok"]
    if len(timed):
        print_table(HEADER, [_cells(row, set(timed["baseline"])) for _, row in timed.iterrows()])
        print(*_libraries(timed), f"The noise floor is {timed['noise_floor'].iloc[0]:.1%}.")
        for note in _notes(timed):
            print(note)
        for ours in timed.query("role == 'ours'").to_dict("records"):
            if cause := explain(ours, sm_count):
                print(f"{ours['kernel']}: {cause}")
    for row in contest[contest["status"] != "ok"].itertuples():
        reason = row.reason if row.status == "unsupported" else "see below"
        print(f"{row.kernel} is {row.status}: {reason}")


def _libraries(rows: pd.DataFrame) -> list[str]:
    return [f"{row.kernel} is {row.library}." for row in rows.itertuples() if _has(row.library)]


def _notes(rows: pd.DataFrame) -> list[str]:
    return [f"Note on {row.kernel}: {row.note}." for row in rows.itertuples() if _has(row.note)]


def _has(value: object) -> bool:
    return bool(pd.notna(value) and value != "")


def _cells(row: pd.Series, baselines: set[str]) -> list[str]:
    ratio = with_interval(row, "speedup")
    role = "baseline" if row["kernel"] in baselines else row["role"].replace("ours", "no baseline")
    return [
        row["kernel"],
        duration(row["seconds"]),
        figures(row["ops"] / row["seconds"] / 1e12),
        figures(row["bytes"] / row["seconds"] / 1e9),
        f"{ratio} {row['verdict']}" if ratio else role,
        f"{row['of_roof']:.1%}" if _has(row["of_roof"]) else "-",
        "launch" if is_bound_by_launch(row) else row["bound_by"] or "-",
        row["registers"] if _has(row["registers"]) else "-",
        f"{row['spill_bytes']} B" if _has(row["spill_bytes"]) else "-",
        f"{row['error']:.2g}" if _has(row["error"]) else "-",
    ]


def _say_which_roofs(roofs: pd.DataFrame) -> None:
    origins = sorted(set(roofs.loc[roofs["source"] == "measured", "origin"]))
    if origins:
        print(f"\nThe roofs are {' and '.join(origins)} measurements of this GPU type.")
    else:
        kind = "are from its datasheet" if len(roofs) else "are unknown"
        command = "rooftile run measure --config 'only=[peak,memory]'"
        print(f"\nThis GPU's roofs {kind}; `{command}` measures them.")
