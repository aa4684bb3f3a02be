"""Tells whether a stored row was measured from the code that is here today."""

from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from rooftile.build.manifest import Manifest, NotBuilt
from rooftile.build.modules import Headers, recipe_for
from rooftile.build.variants import launched_by
from rooftile.catalogue.families import Catalogue, Lineup
from rooftile.errors import RooftileError
from rooftile.runs.hashing import experiment_hash, kernel_hash, problem_digest
from rooftile.runs.store import Row, Run
from rooftile.settings.config import VARIANTS
from rooftile.spec import Function, Hardware, Kernel, parse_case


@cache
def _manifest(_catalogue: Catalogue, folder: Path, target: str) -> Manifest:
    """Shared by the runs of one target, since a manifest generates PTX to look its modules up."""
    manifest = Manifest(folder, target)
    with suppress(RooftileError):
        manifest.modules = Manifest(folder / VARIANTS, target).modules | manifest.modules
    return manifest


def staleness(catalogue: Catalogue, build_root: Path, run: Run) -> Callable[[Row], bool | None]:
    """A test for the run's rows. It gives None where no build of today's source is at hand."""
    family = run.info["family"]
    hardware = Hardware(**run.info["device"]["hardware"])
    functions = run.rows("functions")
    try:
        folder = build_root / hardware.target / family
        manifest = _manifest(catalogue, folder, hardware.target).recalling(functions)
        lineup = catalogue.lineup(family)
    except (RooftileError, KeyError):
        return lambda _: None
    kernels = _kernels(lineup)
    experiments = {lineup.family.id_of(each): each for each in lineup.experiments}

    def is_stale(row: Row) -> bool | None:
        kernel = kernels.get((row["kernel"], row.get("problem", "")))
        experiment = experiments.get(row["kernel"])
        try:
            if kernel:
                today = kernel_hash(manifest, kernel, parse_case(row["case"]), hardware)
            elif experiment:
                today = experiment_hash(manifest, experiment, hardware)
            else:
                return True
        except NotBuilt:
            return True if kernel and _problem_has_changed(kernel, row) else None
        except Exception:
            # The family's code cannot plan this case any more.
            return True
        # A part of a stored hash that is unknown is a `*`.
        return not fnmatchcase(today, row["hash"])

    return is_stale


def _problem_has_changed(kernel: Kernel, row: Row) -> bool:
    """By the second half of the row's hash, which needs no build."""
    _, _, stored = row["hash"].partition("-")
    with suppress(Exception):
        problem, case = kernel.task(parse_case(row["case"]))
        return bool(stored) and not fnmatchcase(problem_digest(problem, case), stored)
    return False


def functions_to_judge(lineup: Lineup, run: Run) -> list[Function]:
    """What must be built to judge every row that the run has of this lineup.

    That leaves out the rows whose problem has changed, and the modules whose sources have not.
    """
    hardware = Hardware(**run.info["device"]["hardware"])
    kernels = _kernels(lineup)
    entries = []
    for row in [*run.rows("probes"), *run.rows("timings")]:
        kernel = kernels.get((row["kernel"], row["problem"]))
        if kernel and not _problem_has_changed(kernel, row):
            entries.append((kernel, [parse_case(row["case"])]))
    for experiment in lineup.experiments:
        entries += [(kernel, [case]) for kernel, case in experiment.contestants]
    recorded = {row["module"] for row in run.rows("functions") if row["code_hash"]}
    headers: Headers = {}
    return [
        function
        for function in launched_by(entries, [hardware])
        if hardware.target in function.opcodes
        and recipe_for(function.source, hardware.target, headers).name not in recorded
    ]


def _kernels(lineup: Lineup) -> dict[tuple[str, str], Kernel]:
    """By a row's kernel and problem."""
    return {(each.id, each.kernel.problem.name): each.kernel for each in lineup.entrants}
