import subprocess

# The prose, the bibliography, and any picture or layout of the authors' own.
PAPER_TYPES = (".md", ".yaml", ".yml", ".bib", ".typ", ".svg", ".png", ".jpg", ".jpeg")
PAPER_FILES = [
    path for path in sorted(SETTINGS.paper.parent.rglob("*")) if path.suffix.lower() in PAPER_TYPES
]


rule compose:
    input:
        paper=SETTINGS.paper,
        prose=[*PAPER_FILES, *section_files(SETTINGS).values()],
        exports=rules.notebooks.output.exports,
        claims=rules.check_claims.output,
        code=library_code("analysis/documents"),
    output:
        directory("results/sections"),
    log:
        "results/logs/compose.log",
    localrule: True
    shell:
        "mkdir -p {output:q} && {STEP:q} compose {CONFIG:q} 2>&1 | tee {log:q}"


rule export_latex:
    input:
        exports=rules.notebooks.output.exports,
        figures=rules.notebooks.output.figures,
        claims=rules.check_claims.output,
        code=library_code("analysis/documents"),
    output:
        directory("results/latex"),
    log:
        "results/logs/latex.log",
    localrule: True
    shell:
        "{STEP:q} latex {CONFIG:q} {output:q} 2>&1 | tee {log:q}"


rule publish:
    input:
        sections=rules.compose.output,
        figures=rules.notebooks.output.figures,
        templates=list(project_root().glob("analysis/report/**/*.*")),
    output:
        report(
            "results/{document,paper\\.pdf|report\\.html}",
            caption="../report/document.rst",
            category="Documents",
        ),
    log:
        "results/logs/{document}.log",
    localrule: True
    shell:
        "{STEP:q} publish {CONFIG:q} {output:q} {input.sections:q} 2>&1 | tee {log:q}"


rule archive:
    input:
        documents=["results/paper.pdf", "results/report.html"],
        sources=lambda _: list(archive.sources(SETTINGS).values()),
        runs=planned("fresh_runs"),
    output:
        "results/rooftile-artifact.tar.gz",
    log:
        "results/logs/archive.log",
    localrule: True
    params:
        share_sources=SETTINGS.share_sources,
    shell:
        "{STEP:q} archive {CONFIG:q} {output:q} {input.runs:q} 2>&1 | tee {log:q}"


def publish_what_finished():
    """Runs a second workflow, for the paper alone."""
    settings = config | {"gpus": list(plan().gpus)}
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "paper",
        "--cores=1",
        "--nolock",
        "--quiet=all",
        "--profile=none",
        f"--snakefile={workflow.main_snakefile}",
        "--config",
    ]
    for key, value in settings.items():
        command.append(f"{key}={json.dumps(value, default=str)}")
    subprocess.run(command, check=False)


def after_an_error():
    """A job that was killed from outside leaves no row. Publish the families that did finish."""
    unfinished = not all(Path(index).exists() for index in plan().expected_runs())
    interrupted = getattr(workflow.scheduler, "_user_kill", None)
    if plan().everything and unfinished and not interrupted:
        logger.warning("Not every family was measured. Publishing the rest.")
        publish_what_finished()


# Snakemake ignores this in a module, so a project's Snakefile has one of its own.
onerror:
    after_an_error()
