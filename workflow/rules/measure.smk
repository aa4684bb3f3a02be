MEASURING_CODE = library_code(
    "measure",
    "gpu",
    "spec",
    "accuracy.py",
    "datasets.py",
    "mutants",
    "runtime/binding.py",
    "runtime/structs.py",
    "numerics.py",
    "formats.py",
)
DECIDES_RESULTS = {
    "preset": SETTINGS.preset,
    "seed": SETTINGS.seed,
    "timeout_seconds": SETTINGS.timeout_seconds,
    "selection": planned("selection", "family"),
}


def manifest_for(wildcards):
    return plan().manifests_to_measure(wildcards.gpu, wildcards.family)


rule probe_family:
    input:
        manifest=manifest_for,
        code=MEASURING_CODE,
    output:
        index=store.PROBES / SETTINGS.run / "{gpu}/{family}/run.json",
    log:
        f"results/logs/probe/{SETTINGS.run}/{{gpu}}/{{family}}.log",
    resources:
        **scheduled_on(lambda wildcards: wildcards.gpu),
    params:
        **DECIDES_RESULTS,
    shell:
        "{STEP:q} probe {CONFIG:q} {wildcards.family:q} {wildcards.gpu:q} {output.index:q}"
        " --log {log:q} 2>&1 | tee -a {log:q}"


# It probes for itself, so that a kernel is validated on the very card that times it.
rule measure_family:
    input:
        manifest=manifest_for,
        code=MEASURING_CODE,
        required=planned("required_runs", "gpu", "family"),
    output:
        index=store.FRESH / SETTINGS.run / "{gpu}/{family}/run.json",
    log:
        f"results/logs/measure/{SETTINGS.run}/{{gpu}}/{{family}}.log",
    wildcard_constraints:
        # The judge stores its run beside the families', and has a rule of its own.
        family=f"(?!{JUDGED_FAMILY}/)[^/]+" if JUDGED else "[^/]+",
    resources:
        **scheduled_on(lambda wildcards: wildcards.gpu),
    params:
        **DECIDES_RESULTS,
    shell:
        "{STEP:q} measure {CONFIG:q} {wildcards.family:q} {wildcards.gpu:q} {output.index:q}"
        " {input.required:q} --log {log:q} 2>&1 | tee -a {log:q}"
