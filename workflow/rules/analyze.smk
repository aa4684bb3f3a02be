TABLE_CODE = library_code(
    "analysis/tables",
    "analysis/statistics.py",
    "mutants",
    "runs",
    "settings/sharing.py",
    "build",
    "catalogue",
)
NOTEBOOK_CODE = library_code(
    "analysis/tables",
    "analysis/figures",
    "analysis/statistics.py",
    "analysis/wording.py",
    "analysis/documents/export.py",
    "analysis/documents/notebook.py",
    "analysis/documents/terminal.py",
)
TABLES = [
    "benchmarks",
    "runs",
    "roofs",
    "probes",
    "experiments",
    "functions",
    "missing",
    "catalogue",
    "details",
    "sources",
]


rule gather_tables:
    input:
        runs=lambda _: plan().recorded_runs() + plan().fresh_runs(),
        stored=planned("run_files"),
        manifests=lambda _: plan().manifests_at_hand,
        sources=lambda _: plan().sources(*plan().catalogue.families),
        facts=project_root() / "config/gpus.yaml",
        shipped=project_root() / SHIPPED,
        code=TABLE_CODE + KERNEL_CODE,
    output:
        expand("results/tables/{table}.csv", table=TABLES),
    log:
        "results/logs/tables.log",
    localrule: True
    params:
        missing=lambda _: [f"--missing={name}" for name in plan().missing_runs()],
        share_sources=SETTINGS.share_sources,
    shell:
        "{STEP:q} tables {CONFIG:q} {params.missing:q} {input.runs:q} 2>&1 | tee {log:q}"


rule check_claims:
    input:
        tables=rules.gather_tables.output,
        claims=claim_files(SETTINGS),
        code=library_code("analysis/tables"),
    output:
        report("results/tables/claims.csv", caption="../report/claims.rst", category="Tables"),
    log:
        "results/logs/claims.log",
    localrule: True
    shell:
        "{STEP:q} claims {input.claims:q} 2>&1 | tee {log:q}"


rule notebooks:
    input:
        scripts=list(NOTEBOOKS.values()),
        tables=rules.gather_tables.output,
        claims=rules.check_claims.output,
        code=NOTEBOOK_CODE,
    output:
        notebooks=expand("results/notebooks/{name}.ipynb", name=NOTEBOOKS),
        exports=directory("results/exports"),
        figures=report(
            directory("results/figures"),
            patterns=["roofline_{gpu}.png"],
            caption="../report/roofline.rst",
            category="Rooflines",
        ),
    log:
        "results/logs/notebooks.log",
    localrule: True
    shell:
        "mkdir -p {output.exports:q} {output.figures:q}"
        " && {STEP:q} notebooks {CONFIG:q} 2>&1 | tee {log:q}"
