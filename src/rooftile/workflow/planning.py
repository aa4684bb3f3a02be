"""Decides, as the DAG is built, what this machine can do and what it will say about it."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from rooftile.build.manifest import MANIFEST, is_built
from rooftile.build.modules import source_files, source_key
from rooftile.build.toolchain import find_toolchain
from rooftile.build.variants import common_cards, launched, listed
from rooftile.catalogue.families import Catalogue, Lineup
from rooftile.errors import RooftileError, install_hint, nearest
from rooftile.gpu.device import backend, usable_gpus
from rooftile.runs import store
from rooftile.settings.config import PACKAGE, VARIANTS, load_settings
from rooftile.settings.datasheets import gpu_label, known_gpus
from rooftile.spec import Function, Ptx
from rooftile.workflow import cluster

BUILD = Path("results/build")
# A process runs the jobs itself, submits them to a scheduler, or is one job that a scheduler started.
Role = Literal["local", "submitter", "job"]
_CODE_SUFFIXES = (".py", ".cu", ".cuh", ".yaml", ".typ", ".tex")


def library_code(*parts: str) -> list[str]:
    """The library's files under these names, for rules that must rerun when they are edited."""
    paths = []
    for part in parts:
        paths.append(PACKAGE / part)
        paths.extend((PACKAGE / part).rglob("*"))
    return sorted(str(path) for path in paths if path.is_file() and path.suffix in _CODE_SUFFIXES)


def _as_plain_files(paths: Iterable[str | Path]) -> list[str]:
    """An absolute path matches no rule's output, so Snakemake takes the file as it is."""
    return [str(Path(path).absolute()) for path in paths]


def _existing(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if Path(path).exists()]


def _needs_gpu(goal: str) -> bool:
    return goal in ("probe", "measure", "judge") or goal.startswith(
        ("results/runs", "results/probes")
    )


def _is_build(goal: str) -> bool:
    return goal == "build" or goal.startswith(str(BUILD))


def _gpu_and_family(index: str) -> tuple[str, str]:
    """Of a run, from the path of its index."""
    folder = Path(index).parent
    return folder.parent.name, folder.name


class WorkflowPlan:
    """`goals` are the workflow's requested targets: rule names or paths."""

    def __init__(
        self, overrides: Mapping[str, Any], goals: Collection[str], role: Role = "local"
    ) -> None:
        self._role = role
        self.settings = load_settings(overrides)
        self._recorded = store.recorded_runs(self.settings.recorded, self.settings.root)
        self.catalogue = Catalogue(self.settings.kernel_paths)
        self.catalogue.check_selection(self.settings.only)
        self.fresh = store.FRESH / self.settings.run
        self.probes = store.PROBES / self.settings.run
        self.notes: list[str] = []
        self._functions: dict[tuple[str, str], list[Function]] = {}
        self.lineups: dict[str, Lineup] = {}
        # An empty selection means everything, which a project with no family did not ask for.
        has_no_family = self.settings.project and not self.settings.only
        for name in () if has_no_family else self.catalogue.families:
            lineup = self.catalogue.lineup(name, self.settings.only)
            if lineup:
                self.lineups[name] = lineup

        self.everything = not goals or "all" in goals
        self.judges_on_cpu = str((overrides.get("judge") or {}).get("cpu")).lower() == "true"
        on_cpu = {"judge"} if self.judges_on_cpu else set()
        needs_gpu = any(_needs_gpu(goal) for goal in goals if goal not in on_cpu)
        asks_for_build = any(_is_build(goal) for goal in goals)
        may_measure = self.everything or needs_gpu
        if not may_measure:
            self._take_a_bench()

        self._site: cluster.Site | None = None
        has_site = role == "submitter" or (role == "job" and self.settings.cluster.exists())
        if has_site and (may_measure or asks_for_build):
            self._site = cluster.read_site(self.settings.cluster)

        # Label to target, for the GPUs that this workflow measures.
        self.gpus = self._measurable(insist=needs_gpu) if may_measure else {}
        self.builds = (
            asks_for_build or bool(self.gpus) or (self.everything and not self._no_compiler)
        )

        # The manifests of variants that this workflow builds.
        self._variants_made: set[str] = set()
        if "build" in goals:
            self._variants_made.update(self.every_manifest())
        if self._site:
            self._variants_made.update(self._variants_for(self.gpus.values()))

        self._explain()
        self.manifests_at_hand = self.comparable_manifests()

    def _take_a_bench(self) -> None:
        """Where nothing is measured, `run` may name a bench."""
        bench = store.BENCHES / self.settings.run
        if not store.finished_runs(bench):
            return
        if store.finished_runs(self.fresh):
            self.notes.append(f"{self.fresh} is used, and not the bench of the same name.")
        else:
            self.fresh = bench

    @cached_property
    def _no_compiler(self) -> str | None:
        """Why nothing can be compiled here, if that is so."""
        try:
            find_toolchain(self.settings.nvcc)
        except RooftileError as error:
            if self.settings.nvcc:
                raise
            return str(error)
        return None

    def _measurable(self, *, insist: bool) -> dict[str, str]:
        if self._role == "submitter" and not self.settings.gpus:
            raise RooftileError("name the cluster's GPU types, as in --config 'gpus=[h100_sxm]'")
        try:
            gpus = self._named_gpus() if self.settings.gpus else self._local_gpus()
            # This check is slow. Where there is nothing to fall back on, the build's own will do.
            if gpus and not insist and self._no_compiler:
                self._check_built(gpus.values())
        except RooftileError as error:
            if insist or self.settings.gpus:
                raise RooftileError(f"cannot probe or measure: {error}") from None
            self.notes.append(f"Nothing will be measured: {error}.")
            return {}
        return gpus

    def _check_built(self, targets: Iterable[str]) -> None:
        for target in targets:
            for name, lineup in self.lineups.items():
                functions = listed(lineup, common_cards(target))
                if not is_built(functions, target, BUILD / target / name):
                    raise RooftileError(f"{BUILD} is not up to date, and {self._no_compiler}")

    def _targets_by_label(self) -> dict[str, str | None]:
        """From the datasheets, and from the site file or this machine for GPUs that they lack."""
        targets = {label: facts.target for label, facts in known_gpus().items()}
        if self._site:
            for label in self.settings.gpus:
                self._site.check_maps(label)
                targets[label] = self._site.target(label) or targets.get(label)
                if not targets[label]:
                    raise RooftileError(
                        f"{label} is not in config/gpus.yaml, so {self._site.path} must give its target"
                    )
        elif any(label not in targets for label in self.settings.gpus):
            for gpu in backend().visible_gpus():
                targets[gpu_label(gpu.name)] = gpu.target(self.settings.targets)
        return targets

    def _note_missing_packages(self) -> None:
        missing = backend().missing_packages()
        if missing:
            self.notes.append(
                f"This environment lacks {', '.join(missing)}, which the GPU nodes will need; "
                f"{install_hint('gpu')}"
            )

    def _named_gpus(self) -> dict[str, str]:
        targets = self._targets_by_label()
        if self._site:
            self._note_missing_packages()
        gpus = {}
        for label in self.settings.gpus:
            if label not in targets:
                raise RooftileError(
                    f"unknown GPU {label!r}; {nearest(label, targets)}choose from {', '.join(targets)}"
                )
            target = targets[label]
            if target is None or target not in self.settings.targets:
                raise RooftileError(f"none of the configured targets runs on {label}")
            gpus[label] = target
        return gpus

    def _local_gpus(self) -> dict[str, str]:
        usable = usable_gpus(self.settings.targets)
        for gpu in backend().visible_gpus():
            if not gpu.target(self.settings.targets):
                self.notes.append(f"The {gpu.name} is skipped: no configured target runs on it.")
        return {label: target for label, (_, target) in usable.items()}

    def _explain(self) -> None:
        if self.everything and not self.builds:
            self.notes.append(f"Nothing will be built: {self._no_compiler}.")
        finished = _existing(self.expected_runs())
        if finished:
            names = ", ".join("/".join(_gpu_and_family(index)) for index in finished)
            self.notes.append(
                f"Run '{self.settings.run}' has finished {names}. They are reused unless their "
                "code or settings changed; to measure anew, pass --config run=NAME."
            )

    def resources(self, label: str) -> Mapping[str, str | int]:
        """What to ask a scheduler for. A local run asks for nothing."""
        return self._site.resources(label) if self._site else {}

    def manifest(self, target: str, family: str) -> str:
        return str(BUILD / target / family / MANIFEST)

    def every_manifest(self) -> list[str]:
        return self._variants_for(self.settings.targets)

    def _variants_for(self, targets: Iterable[str]) -> list[str]:
        return [self._variants(target, name) for target in targets for name in self.lineups]

    def _variants(self, target: str, family: str) -> str:
        return str(BUILD / target / family / VARIANTS / MANIFEST)

    def manifests_to_measure(self, gpu: str, family: str) -> list[str]:
        """A cluster's GPU node may have no compiler, so every variant is built before its job."""
        target = self.gpus[gpu]
        manifests = [self.manifest(target, family)]
        if self._site:
            manifests.append(self._variants(target, family))
        return manifests

    def _launched(self, target: str, family: str) -> list[Function]:
        if (target, family) not in self._functions:
            lineup = self.catalogue.lineup(family, self.settings.only)
            self._functions[target, family] = launched(lineup, common_cards(target))
        return self._functions[target, family]

    def build_inputs(self, target: str, family: str) -> list[str]:
        """The family's code, and every file that the compiler will read, wherever it lies."""
        # A source's variants include the same files, so one of each will do.
        sources = {}
        for function in self._launched(target, family):
            if not isinstance(function.source, Ptx):
                sources[function.source.path] = function.source
        inputs = set(self.sources(family))
        for source in sources.values():
            inputs.update(str(path) for path in source_files(source))
        return sorted(inputs)

    def build_threads(self, target: str, family: str) -> int:
        """One for each module. Snakemake lowers that to the cores that it was given."""
        if self._site:
            return int(self._site.resources(cluster.BUILD).get("cpus_per_task", 1))
        modules = {source_key(function.source) for function in self._launched(target, family)}
        return max(1, len(modules))

    def sources(self, *families: str) -> list[str]:
        return sorted({str(path) for name in families for path in self.catalogue.sources(name)})

    def selection(self, family: str) -> list[str]:
        """What `only` chose, so that a different choice measures again."""
        lineup = self.catalogue.lineup(family, self.settings.only)
        kernels = [f"{entrant.id} {entrant.kernel.problem.name}" for entrant in lineup.entrants]
        return sorted(kernels + [experiment.name for experiment in lineup.experiments])

    def required_runs(self, gpu: str, family: str) -> list[str]:
        """Those that hold the probes which this family's kernels rely on."""
        probes = self.lineups[family].requirements()
        owners = {probe.split("/")[0] for probe in probes} - {family}
        return [str(self.fresh / gpu / owner / store.INDEX) for owner in sorted(owners)]

    def _expected(self, root: Path) -> list[str]:
        return [str(root / gpu / name / store.INDEX) for gpu in self.gpus for name in self.lineups]

    def expected_probes(self) -> list[str]:
        return self._expected(self.probes)

    def expected_runs(self) -> list[str]:
        """Named, not globbed: they do not exist yet the first time."""
        return self._expected(self.fresh)

    def fresh_runs(self) -> list[str]:
        """Those that this workflow measures, and those that are there and that it leaves alone."""
        expected = self.expected_runs()
        others = [index for index in store.finished_runs(self.fresh) if str(index) not in expected]
        return sorted(expected + _as_plain_files(others), key=_gpu_and_family)

    def missing_runs(self) -> list[str]:
        """`<gpu>/<family>` for what the settings name, and that neither exists nor will be made."""
        wanted = (f"{gpu}/{name}" for gpu in self.settings.gpus for name in self.lineups)
        at_hand = {"/".join(_gpu_and_family(index)) for index in self.fresh_runs()}
        return [name for name in wanted if name not in at_hand]

    def recorded_runs(self) -> list[str]:
        return [str(index) for index in self._recorded]

    def _runs_left_alone(self) -> list[Path]:
        """The indices of the runs at hand that no rule here makes."""
        at_hand = set(self.recorded_runs() + self.fresh_runs())
        return [Path(index) for index in sorted(at_hand - set(self.expected_runs()))]

    def run_files(self) -> list[str]:
        """The tables of the runs that no rule here makes, so that damage to one is noticed."""
        tables: list[Path] = []
        for index in self._runs_left_alone():
            tables.extend(index.parent.glob("*.csv"))
        return sorted(str(table) for table in tables)

    def comparable_manifests(self) -> list[str]:
        """The builds that show whether the runs at hand are stale."""
        if self._role == "job":
            return []
        targets = set(self.gpus.values())
        for run in store.read_runs(self._runs_left_alone()):
            targets.add(run.info["device"]["hardware"]["target"])
        families = self.lineups if self.builds else self.catalogue.families
        manifests = []
        variants = []
        for target in sorted(targets & set(self.settings.targets)):
            for family in families:
                manifests.append(self.manifest(target, family))
                variants.append(self._variants(target, family))
        return self._comparable(manifests) + self._comparable_variants(variants)

    def _comparable(self, wanted: list[str]) -> list[str]:
        if not self.builds:
            return _as_plain_files(_existing(wanted))
        if not self._no_compiler:
            return wanted
        measured = self.gpus.values()
        needed = {self.manifest(target, name) for target in measured for name in self.lineups}
        return [path for path in wanted if path in needed]

    def _comparable_variants(self, wanted: list[str]) -> list[str]:
        """The tables wait for variants that are being built anyway, and start no such build."""
        made = [path for path in wanted if path in self._variants_made]
        others = [path for path in wanted if path not in self._variants_made]
        return made + _as_plain_files(_existing(others))
