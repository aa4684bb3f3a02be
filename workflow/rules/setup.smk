# The plan for this machine, and the names that all rules share.

import json
import sys
from functools import cache
from pathlib import Path

from snakemake.exceptions import WorkflowError

from rooftile.collector import collect_rarely
from rooftile.errors import RooftileError
from rooftile.runs import store
from rooftile.settings.config import (
    VARIANTS,
    as_typed,
    claim_files,
    load_settings,
    notebooks,
    project_root,
    section_files,
)
from rooftile.settings.sharing import SHIPPED
from rooftile.workflow import archive, cluster, liveness, progress
from rooftile.workflow.planning import BUILD, WorkflowPlan, library_code

collect_rarely()
try:
    GIVEN = workflow.config_settings
    # A project's own config comes first, and the command line's files override it.
    FILES = [Path(file) for file in workflow.configfiles if file not in GIVEN.configfiles]
    config.update(as_typed(config, [*FILES, *GIVEN.configfiles], GIVEN.config_args))
    SETTINGS = load_settings(config)
    NOTEBOOKS = notebooks(SETTINGS)
except RooftileError as error:
    raise WorkflowError(str(error)) from None
liveness.adopt_jobs()
if workflow.is_main_process:
    liveness.clear_stale_locks(Path(".snakemake/locks"))
    if not workflow.output_settings.dryrun and not workflow.output_settings.verbose:
        progress.shorten_terminal_output(logger)

# Snakemake refuses None for a resource that has a unit.
LOCAL_RESOURCES = {"mem_mb": 0, "runtime": 0}
# The parts of the library that decide, with a family's own files, what its kernels launch.
KERNEL_CODE = library_code("baselines", "parts", "ptx", "spec")
STEP = [sys.executable, "-m", "rooftile", "step"]
# Not a param, or every job would rerun on any change. Rules list the settings that matter to them.
CONFIG = json.dumps(config, default=str)
# Snakemake fills a command's braces from the main Snakefile's names, even for the rule of a module.
workflow.modifier_stack[0].globals.update(STEP=STEP, CONFIG=CONFIG)


def requested_goals():
    asked = workflow.dag_settings
    # A cluster job is asked for a job, such as probe_family, and that stands for its stage.
    stages = [job.rulename.split("_")[0] for job in asked.target_jobs]
    return stages or list(asked.targets)


def process_role():
    if workflow.remote_exec:
        return "job"
    if workflow.non_local_exec and not workflow.dryrun and not workflow.touch:
        return "submitter"
    return "local"


@cache
def plan():
    """Call it only from a rule's functions: the targets and the executor are known no sooner."""
    try:
        made = WorkflowPlan(config, requested_goals(), process_role())
    except RooftileError as error:
        # Raised from here, it would be buried in a traceback.
        sys.exit(f"rooftile: {error}")
    if workflow.is_main_process:
        for note in made.notes:
            # Not through the logger, which `--quiet all` silences.
            print(note, file=sys.stderr)
    return made


def planned(method, *wildcard_names):
    """A rule's function, which calls a method of the plan with some of the job's wildcards."""

    def call(wildcards):
        arguments = [wildcards[name] for name in wildcard_names]
        return getattr(plan(), method)(*arguments)

    return call


def scheduled_on(label):
    """A rule's resources. `label` gives the site file's entry from the job's wildcards."""

    def resource(name):
        def amount(wildcards):
            resources = LOCAL_RESOURCES | plan().resources(label(wildcards))
            return resources.get(name)

        return amount

    return {name: resource(name) for name in cluster.RESOURCES}


wildcard_constraints:
    target="[^/]+",
    gpu="[^/]+",
    family="[^/]+",
