# `rooftile judge` on each GPU type, for the corpus that the setting `judge` names.

JUDGED = config.get("judge") or {}
JUDGED_FAMILY = store.judged_family(JUDGED.get("name"))
JUDGED_PATHS = [str(JUDGED[key]) for key in ("tasks", "solutions") if key in JUDGED]


def judged_runs(_):
    if not JUDGED:
        sys.exit("rooftile: name the corpus, as in --config 'judge={tasks: a, solutions: b}'")
    gpus = ["cpu"] if plan().judges_on_cpu else plan().gpus
    return [store.FRESH / SETTINGS.run / gpu / JUDGED_FAMILY / store.INDEX for gpu in gpus]


def judged_files(_):
    roots = [Path(path) for path in JUDGED_PATHS]
    files = [each for root in roots for each in (root, *root.rglob("*")) if not each.is_dir()]
    sources = [each for each in files if each in roots or each.suffix in (".py", ".json", ".jsonl")]
    return sources + [JUDGED[key] for key in ("claims",) if key in JUDGED]


def judge_options(_):
    valued = ("name", "claims", "corpus", "timeout", "jobs")
    options = [f"--{key}={JUDGED[key]}" for key in valued if key in JUDGED]
    if str(JUDGED.get("eval")).lower() == "true":
        options.append("--eval")
    return [*JUDGED_PATHS, f"--run={SETTINGS.run}", *options]


rule judge:
    """Give other people's kernels a verdict and a fair time."""
    input:
        judged_runs,


rule judge_solutions:
    input:
        corpus=judged_files,
    output:
        index=store.FRESH / SETTINGS.run / "{gpu}" / JUDGED_FAMILY / store.INDEX,
    log:
        f"results/logs/judge/{SETTINGS.run}/{{gpu}}/{JUDGED_FAMILY}.log",
    resources:
        **scheduled_on(lambda wildcards: wildcards.gpu),
    params:
        python=sys.executable,
        options=judge_options,
    shell:
        "{params.python:q} -m rooftile judge {params.options:q} --gpu {wildcards.gpu:q}"
        " 2>&1 | tee -a {log:q}"
