# Builds, validates and times tensor-core kernels, and writes the paper. See README.md.


report: "workflow/report/workflow.rst"


include: "workflow/rules/setup.smk"


rule all:
    """All that this machine can do."""
    default_target: True
    input:
        "results/paper.pdf",
        "results/report.html",
        measured=planned("expected_runs"),
    localrule: True
    shell:
        "{STEP:q} summarise && {STEP:q} conclude {input.measured:q}"


rule build:
    """Compile and inspect what the chosen kernels' cases launch, for every configured target."""
    input:
        planned("every_manifest"),


rule probe:
    """Validate the kernels on the GPU."""
    input:
        planned("expected_probes"),
    localrule: True
    shell:
        "{STEP:q} conclude {input:q}"


rule measure:
    """Probe, and time what passed."""
    input:
        planned("expected_runs"),
    localrule: True
    shell:
        "{STEP:q} conclude {input:q}"


rule other_targets:
    """On a Hopper GPU, validate what `auto` would launch on the other targets."""
    localrule: True
    shell:
        "{STEP:q} other-targets {CONFIG:q}"


rule tables:
    """The CSVs, from the measurements at hand."""
    input:
        "results/tables/benchmarks.csv",


rule paper:
    """The paper and the report, from the measurements at hand."""
    input:
        "results/paper.pdf",
        "results/report.html",
    localrule: True
    shell:
        "{STEP:q} summarise"


rule latex:
    """Every figure, table and named value, for a LaTeX manuscript."""
    input:
        "results/latex",


rule verify:
    """Check each of the paper's claims against the measurements at hand."""
    input:
        "results/tables/claims.csv",
    localrule: True
    shell:
        "{STEP:q} verify {CONFIG:q}"


rule artifact:
    """One archive for deposit."""
    input:
        "results/rooftile-artifact.tar.gz",


include: "workflow/rules/build.smk"
include: "workflow/rules/judge.smk"
include: "workflow/rules/measure.smk"
include: "workflow/rules/analyze.smk"
include: "workflow/rules/publish.smk"
