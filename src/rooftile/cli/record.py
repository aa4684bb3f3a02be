"""`rooftile record`. It is outside the DAG, because Snakemake may delete a rule's outputs."""

from pathlib import Path
from typing import Annotated

import typer

from rooftile.errors import RooftileError
from rooftile.runs import store
from rooftile.settings.config import PACKAGE, load_settings, project_config


def record(
    run: Annotated[
        str, typer.Argument(help="A run's name under results/runs, or its folder.")
    ] = "full",
    family: Annotated[
        list[str] | None, typer.Option(help="Only this family; may be repeated.")
    ] = None,
    to: Annotated[Path | None, typer.Option(help="In place of the project's recorded/.")] = None,
) -> None:
    """Copy a finished full run into recorded/, family by family or problem by problem."""
    stored = store.FRESH
    folder = stored / run
    if not folder.is_dir() and Path(run).is_dir():
        folder = Path(run)
    found = {index.parent: index.parent.name for index in store.finished_runs(folder)}
    if not found:
        others = sorted(path.name for path in stored.glob("*") if store.finished_runs(path))
        raise RooftileError(
            f"{folder} holds no finished family; the runs are: {', '.join(others) or 'none'}"
        )
    missing = sorted(set(family or ()) - set(found.values()))
    if missing:
        raise RooftileError(
            f"{folder} has no family {missing[0]!r}; it has {', '.join(sorted(set(found.values())))}"
        )
    chosen = [store.read_run(path) for path, name in found.items() if not family or name in family]
    settings = load_settings(project_config())
    recorded = to or settings.recorded
    refusals = []
    for each in chosen:
        why = store.why_not_recordable(each) or store.why_weaker(each, recorded)
        if why:
            refusals.append(f"{each.folder}: {why}")
    if refusals:
        raise RooftileError("nothing was recorded.\n" + "\n".join(refusals))
    if to is None and settings.root.is_relative_to(PACKAGE):
        raise RooftileError(
            "an installed rooftile keeps its own recording; name a folder with --to"
        )
    for each in chosen:
        print(f"recorded {store.record(each, recorded)}")
