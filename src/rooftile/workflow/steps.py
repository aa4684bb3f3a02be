"""The workflow's jobs. Rules call them as `rooftile step NAME`; they are not for people."""

import json
import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rooftile.analysis.documents.terminal import print_table
from rooftile.errors import RooftileError
from rooftile.runs import store
from rooftile.settings.config import (
    Settings,
    build_caches,
    claim_files,
    load_settings,
    project_families,
    section_files,
)
from rooftile.settings.sharing import Sharing

if TYPE_CHECKING:
    import pandas as pd

    from rooftile.analysis.tables.results import Dataset
    from rooftile.measure.job import Job
    from rooftile.spec import Problem

app = typer.Typer()
say = partial(print, flush=True)
RESULTS = Path("results")
BUILD = RESULTS / "build"
_SECONDS_BETWEEN_STEPS = 20
Paths = Annotated[list[Path] | None, typer.Argument()]


@app.callback()
def _start() -> None:
    from rooftile.workflow.liveness import end_with_workflow

    end_with_workflow()


def _settings(config: str) -> Settings:
    return load_settings(json.loads(config))


def _read(indices: list[Path] | None) -> list[store.Run]:
    """The workflow names a run that it leaves alone by its absolute path."""
    fresh = store.FRESH.absolute()
    paths = []
    for index in indices or ():
        if index.is_relative_to(fresh):
            paths.append(store.FRESH / index.relative_to(fresh))
        else:
            paths.append(index)
    return store.read_runs(paths)


def _recordings(settings: Settings, family: str, target: str) -> list[store.Run]:
    # A problem that was recorded again by itself is in <family>.1, and so on.
    recorded = store.recorded_runs(settings.recorded, settings.root)
    indices = [each for each in recorded if each.parent.stem == family]
    runs = store.read_runs(indices)
    return [run for run in runs if run.info["device"]["hardware"]["target"] == target]


def _progress(log: Path | None) -> Callable[[str], None]:
    """Every step goes to the log, and one every so often to the terminal. Failures go to both."""
    last_shown = -math.inf

    def note(line: str) -> None:
        nonlocal last_shown
        is_step = line.startswith("[")
        if log and is_step and time.monotonic() - last_shown < _SECONDS_BETWEEN_STEPS:
            with log.open("a", encoding="utf-8") as file:
                print(line, file=file)
            return
        if is_step:
            last_shown = time.monotonic()
        say(line)

    return note


@app.command()
def build(
    config: str, family: str, target: str, manifest: Path, jobs: int = 1, variants: bool = False
) -> None:
    from rooftile.build.manifest import build
    from rooftile.build.variants import common_cards, launched, listed
    from rooftile.catalogue.families import Catalogue, Lineup
    from rooftile.runs.staleness import functions_to_judge
    from rooftile.spec import Function

    settings = _settings(config)
    catalogue = Catalogue(settings.kernel_paths)
    cards = common_cards(target)

    def functions_of(lineup: Lineup) -> list[Function]:
        if variants:
            return launched(lineup, cards)
        functions = listed(lineup, cards)
        for run in _recordings(settings, family, target):
            functions += functions_to_judge(lineup, run)
        return functions

    chosen = functions_of(catalogue.lineup(family, settings.only))
    # What `only` leaves out stays in the folder, if it was built before.
    kept = functions_of(catalogue.lineup(family)) if settings.only else []
    caches = build_caches(target)
    if variants:
        family_folder = manifest.parent.parent
        caches.append(family_folder)
    build(
        chosen,
        target,
        manifest.parent,
        nvcc=settings.nvcc,
        say=lambda line: say(f"{family}: {line}"),
        caches=caches,
        jobs=jobs,
        keep=kept,
    )


def _job(config: str, family: str, gpu: str, log: Path | None) -> "Job":
    from rooftile.measure.workers.lead import start_lead

    settings = _settings(config)
    lead = start_lead(settings, family)
    from rooftile.measure.job import Job

    return Job(settings, family, gpu, BUILD, _progress(log), lead=lead)


@app.command()
def probe(config: str, family: str, gpu: str, index: Path, log: Path | None = None) -> None:
    _job(config, family, gpu, log).probe(index.parent)


@app.command()
def measure(
    config: str, family: str, gpu: str, index: Path, probes: Paths = None, log: Path | None = None
) -> None:
    _job(config, family, gpu, log).measure(index.parent, _read(probes))


@app.command()
def other_targets(config: str) -> None:
    from rooftile.measure import foreign_plans
    from rooftile.measure.other_targets import validate

    log = RESULTS / "logs" / "other_targets.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    validate(_settings(config), RESULTS / foreign_plans.RESULTS, _progress(log))


@app.command()
def exercise(request: Path) -> None:
    from rooftile.measure.profile.isolated_call import exercise

    exercise(request)


@app.command()
def tables(config: str, indices: Paths = None, missing: list[str] | None = None) -> None:
    import pandas as pd

    from rooftile.analysis.tables.gathering import Source, gather, write_tables
    from rooftile.catalogue.families import Catalogue
    from rooftile.runs.listings import Listings
    from rooftile.runs.staleness import staleness

    settings = _settings(config)
    catalogue = Catalogue(settings.kernel_paths)
    listings = Listings(catalogue, Sharing(settings))
    sources = [
        Source(
            run,
            "recorded" if run.folder.is_relative_to(settings.recorded) else "fresh",
            staleness(catalogue, BUILD, run),
            code_of=partial(listings.of, run),
        )
        for run in _read(indices)
    ]
    absent = pd.DataFrame([name.split("/") for name in missing or ()], columns=["gpu", "family"])
    declared = pd.DataFrame(catalogue.contents(), columns=["family", "kernel", "problem", "table"])
    frames = gather(sources)
    frames["missing"] = absent
    frames["catalogue"] = declared
    if "allclose" in frames.get("mutants", ()):
        _drop_partial_verdicts(frames["mutants"], catalogue.problems())
    frames["sources"] = pd.DataFrame(sorted(listings.texts.items()), columns=["file", "text"])
    write_tables(frames, RESULTS / "tables")


def _drop_partial_verdicts(mutants: "pd.DataFrame", problems: Mapping[str, "Problem"]) -> None:
    """A check that was not shown the wrong output would be blamed for passing it."""
    from rooftile.mutants import saw_every_output
    from rooftile.mutants.usual_checks import USUAL_CHECKS

    rows = mutants.fillna("").to_dict("records")
    is_partial = [not saw_every_output(row, problems) for row in rows]
    mutants.loc[is_partial, list(USUAL_CHECKS)] = None


@app.command()
def claims(files: Paths = None) -> None:
    from rooftile.analysis.tables.claims import check_claims, read_claims
    from rooftile.analysis.tables.gathering import write_table
    from rooftile.analysis.tables.results import Results

    checked = check_claims(Results(RESULTS), read_claims(*files) if files else [])
    write_table(checked, RESULTS / "tables" / "claims.csv")


@app.command()
def verify(config: str) -> None:
    from rooftile.analysis.tables.claims import objection, rows_tested
    from rooftile.analysis.tables.results import Results

    results = Results(RESULTS)
    for dataset in results.datasets():
        _print_claims(dataset)
    say("")
    for sentence in results.missing():
        say(sentence)
    for dataset in results.datasets():
        missed = dataset.table("claims").query("verdict == 'misses'")
        if not missed.empty:
            names = ", ".join(missed["claim"])
            say(f"These claims miss on the {dataset.name}, for which they are not made: {names}.")
    checked = results.table("claims")
    reason = objection(checked)
    if reason:
        raise RooftileError(reason)
    untested = set(checked["claim"]) - set(rows_tested(checked)["claim"])
    if untested:
        say(f"No run at hand tests these claims: {', '.join(sorted(untested))}.")
    if not (checked["origin"] == "fresh").any():
        _refuse_a_missing_run(_settings(config))
        say("There is no fresh run, so only recorded data was checked: this is no reproduction.")


def _print_claims(dataset: "Dataset") -> None:
    from rooftile.analysis.tables.claims import changed_baselines, standing
    from rooftile.analysis.wording import numbers

    rows = dataset.table("claims").fillna({"reason": ""})
    columns = {
        "Claim": rows["claim"],
        "Threshold": rows["threshold"],
        "Value": [value or "-" for value in numbers(rows["value"], ".4g")],
        "Verdict": rows["verdict"],
        "Why": rows["reason"],
    }
    say(f"\n{dataset.title}")
    print_table(list(columns), zip(*columns.values(), strict=True))
    for sentence in filter(None, [standing(dataset), *changed_baselines(dataset)]):
        say(sentence)


def _refuse_a_missing_run(settings: Settings) -> None:
    """A run that was named, asked of some GPUs or begun must not pass on the recordings' verdicts."""
    folder = store.FRESH / settings.run
    is_begun = folder.exists() or (RESULTS / "logs" / "measure" / settings.run).exists()
    if settings.run != settings.preset or settings.gpus or is_begun:
        raise RooftileError(
            f"no claim could be tested on the run '{settings.run}': {folder} holds no finished family"
        )


@app.command()
def archive(config: str, destination: Path, indices: Paths = None) -> None:
    from rooftile.settings.config import notebooks
    from rooftile.workflow.archive import withheld, write_archive

    settings = _settings(config)
    sharing = Sharing(settings)
    # An executed notebook holds its script.
    executed = [
        RESULTS / "notebooks" / f"{name}.ipynb"
        for name, script in notebooks(settings).items()
        if sharing.allows(script)
    ]
    documents = [RESULTS / "paper.pdf", RESULTS / "report.html", *executed]
    write_archive(destination, documents, _read(indices), settings)
    private = ", ".join(withheld(settings))
    if private:
        say(f"These files of yours are left out, unless you set share_sources=true: {private}")
    say(f"wrote {destination}")


@app.command()
def notebooks(config: str) -> None:
    from rooftile.analysis.documents.export import EXPORTS
    from rooftile.analysis.documents.notebook import execute
    from rooftile.analysis.wording import counted
    from rooftile.settings.config import notebooks

    first_saved: dict[Path, tuple[Path, int]] = {}

    def refuse_a_taken_name(script: Path) -> None:
        """A notebook that was copied from another would overwrite its export."""
        for path in RESULTS.glob(f"{EXPORTS}/*.json"):
            saved = path.stat().st_mtime_ns
            owner, first = first_saved.setdefault(path, (script, saved))
            if saved != first:
                raise RooftileError(
                    f"{owner} and {script} both export as {path.stem!r}; rename one"
                )

    scripts = notebooks(_settings(config))
    say(f"running {counted(len(scripts), 'notebook')}")
    execute(scripts, RESULTS / "notebooks", {"results_folder": str(RESULTS)}, refuse_a_taken_name)


def _claims_met(settings: Settings) -> dict[str, dict[str, bool]]:
    from rooftile.analysis.documents.guards import claims_met
    from rooftile.analysis.tables.claims import read_claims
    from rooftile.analysis.tables.results import Results

    files = claim_files(settings)
    return claims_met(Results(RESULTS), read_claims(*files) if files else [])


@app.command()
def compose(config: str) -> None:
    from rooftile.analysis.documents.compose import write_sections
    from rooftile.analysis.tables.results import Results

    settings = _settings(config)
    files = section_files(settings)
    families = project_families(settings)
    write_sections(Results(RESULTS), settings.paper, files, families, _claims_met(settings), say)


@app.command()
def publish(config: str, document: Path, sections: Path) -> None:
    from rooftile.analysis.documents.outline import front_matter
    from rooftile.analysis.documents.paper import write_paper
    from rooftile.analysis.documents.publish import write_report
    from rooftile.analysis.tables.results import Results

    paths = sorted(sections.glob("*.json"))
    source = _settings(config).paper
    if document.suffix == ".pdf":
        write_paper(Results(RESULTS), source, paths, document)
    else:
        write_report(Results(RESULTS), paths, document, front_matter(source).title)


@app.command()
def latex(config: str, folder: Path) -> None:
    from rooftile.analysis.documents.latex import write_latex
    from rooftile.analysis.tables.results import Results

    write_latex(Results(RESULTS), _claims_met(_settings(config)), folder)
    say(f"wrote {folder / 'results.tex'}, with the figures and tables beside it")


@app.command()
def summarise() -> None:
    from rooftile.analysis.tables.results import Results

    results = Results(RESULTS)
    datasets = results.datasets()
    say(f"{RESULTS / 'paper.pdf'}, {RESULTS / 'report.html'} and {RESULTS / 'figures'} show:")
    for dataset in datasets:
        say(f"  {dataset.title}")
    if not datasets:
        say("  no measurements")
    for sentence in results.missing():
        say(sentence)
    if datasets and all(dataset.origin == "recorded" for dataset in datasets):
        say("These are recorded measurements: nothing in them was measured on this machine.")


@app.command()
def conclude(indices: Paths = None) -> None:
    """Failures are rows, so that they reach the report. Here they become the exit code."""
    failures = [
        f"{run.info['gpu']} {row['kernel']} is {row['status']}: {row['reason']}"
        for run in _read(indices)
        for row in run.failures()
    ]
    if failures:
        raise RooftileError("some kernels failed.\n" + "\n".join(failures))
