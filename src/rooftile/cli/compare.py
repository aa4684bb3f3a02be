"""`rooftile compare`."""

import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rooftile.analysis.documents.terminal import print_table
from rooftile.cli.scripting import Json, answering
from rooftile.errors import RooftileError, VerdictError
from rooftile.runs import store
from rooftile.settings.config import load_settings, project_config

if TYPE_CHECKING:
    from rooftile.analysis.tables.comparison import Change

RunName = Annotated[
    str, typer.Argument(help="A run's or a bench's name, `recorded`, or a folder of a run.")
]


def compare(
    before: RunName,
    after: RunName,
    gpu: Annotated[str | None, typer.Option(help="Which GPU, of a run that has several.")] = None,
    tolerance: Annotated[
        float, typer.Option(min=0, help="The percentage by which separate runs may differ.")
    ] = 3.0,
    slack_us: Annotated[
        float, typer.Option(min=0, help="The microseconds by which they may differ on top of that.")
    ] = 0.5,
    as_json: Json = False,
) -> None:
    """Say whether each kernel is faster, slower or the same in AFTER. A regression exits with 1.

    A change counts if the two 95% intervals are apart and it exceeds both noise floors and the
    tolerance by more than the slack. A kernel that has stopped passing, or was deleted or renamed, is a
    regression; a slower baseline is not. Bad usage exits with 2.
    """
    with answering(as_json, bad_usage=2) as answers:
        for first, second in _pairs(_open(before, gpu), _open(after, gpu)):
            changes = _compare(before, after, first, second, tolerance / 100, slack_us / 1e6)
            answers += [{"gpu": second[0].info["gpu"], **_as_row(each)} for each in changes]
        regressions = sum(row["regression"] for row in answers)
        if regressions:
            noun = "regression" if regressions == 1 else "regressions"
            raise VerdictError(f"{regressions} {noun} in {after}")


def _compare(
    before: str,
    after: str,
    first: list[store.Run],
    second: list[store.Run],
    tolerance: float,
    slack_seconds: float,
) -> "list[Change]":
    from rooftile.analysis.tables.comparison import change, gone, timings

    _warn_of_differences(first[0].info, second[0].info)
    old = timings(first)
    new = timings(second)
    shared = [key for key in new if key in old]
    compared = [change(old[key], new[key], tolerance, slack_seconds) for key in shared]
    removed = gone(first, second)
    changes = [each for each in compared if each] + removed
    if not changes:
        raise RooftileError(
            f"{before} and {after} have timed no kernel on the same case in the same regime"
        )
    print(f"{before} ({first[0].info['gpu']}) against {after} ({second[0].info['gpu']})")
    _print(changes)
    counts = Counter(each.verdict for each in changes)
    print(
        f"\n{', '.join(f'{count} {verdict}' for verdict, count in sorted(counts.items()))}. "
        f"Not compared: {len(old) - len(shared) - len(removed)} rows only in {before}, "
        f"{len(new) - len(shared)} only in {after}."
    )
    return changes


def _as_row(change: "Change") -> store.Row:
    return {
        "kernel": change.after["kernel"],
        "problem": change.after["problem"],
        "case": change.after["case"],
        "regime": change.after["regime"],
        "seconds_before": change.before.get("seconds"),
        "seconds_after": change.after.get("seconds"),
        "verdict": change.verdict,
        "regression": change.is_regression,
    }


def _open(name: str, gpu: str | None) -> dict[str, list[store.Run]]:
    """By GPU label."""
    stores = (store.FRESH, store.BENCHES)
    candidates = [folder / name for folder in stores]
    # An absolute name gives the same folder twice.
    places = list({path.resolve(): path for path in candidates if path.is_dir()}.values())
    if len(places) > 1:
        raise RooftileError(f"{name} may be {places[0]} or {places[1]}; give the folder")
    if not places and name == "recorded" and not Path(name).is_dir():
        places = [load_settings(project_config()).recorded]
    root = places[0] if places else Path(name)
    indices = [*root.glob(store.INDEX), *root.glob(f"*/{store.INDEX}"), *store.finished_runs(root)]
    if not indices:
        names = ["recorded", *sorted(run.name for folder in stores for run in folder.glob("[!.]*"))]
        raise RooftileError(f"{name} is no finished run; the runs are {', '.join(names)}")
    found = defaultdict(list)
    for run in store.read_runs(indices):
        found[run.info["gpu"]].append(run)
    if gpu and len(found) > 1:
        if gpu not in found:
            raise RooftileError(f"{name} has no {gpu}, only {', '.join(found)}")
        return {gpu: found[gpu]}
    return found


def _pairs(
    first: dict[str, list[store.Run]], second: dict[str, list[store.Run]]
) -> list[tuple[list[store.Run], list[store.Run]]]:
    shared = [label for label in first if label in second]
    if shared:
        return [(first[label], second[label]) for label in shared]
    if len(first) > 1 or len(second) > 1:
        raise RooftileError(
            f"one run has {', '.join(first)} and the other {', '.join(second)}; choose with --gpu"
        )
    (first_runs,) = first.values()
    (second_runs,) = second.values()
    return [(first_runs, second_runs)]


def _warn_of_differences(first: store.Row, second: store.Row) -> None:
    facts = {"name": "GPUs", "power_limit_watts": "power limits", "driver": "drivers"}
    for key, what in facts.items():
        old = first["device"][key]
        new = second["device"][key]
        if old != new:
            print(f"warning: the {what} differ: {old} and {new}", file=sys.stderr)


def _print(changes: "list[Change]") -> None:
    from rooftile.analysis.wording import duration

    rows = []
    for each in changes:
        sides = (each.before, each.after)
        times = [duration(row["seconds"]) if "seconds" in row else row["status"] for row in sides]
        timed = all("seconds" in row for row in sides)
        speedup = f"{each.before['seconds'] / each.after['seconds']:.3f}" if timed else "-"
        who = (each.after[key] for key in ("kernel", "problem", "case", "regime"))
        verdict = f"{each.verdict}, REGRESSION" if each.is_regression else each.verdict
        rows.append([*who, *times, speedup, verdict])
    print_table(
        ["Kernel", "Problem", "Case", "Regime", "Before", "After", "Speed", "Verdict"], rows
    )
