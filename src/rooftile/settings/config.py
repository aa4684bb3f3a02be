"""The validated settings, and the folders that they lead to."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rooftile.errors import RooftileError
from rooftile.settings.schemas import TextLoader, first_objection, load_yaml

PACKAGE = Path(__file__).parents[1]
# What a family may have beside its family.py.
NOTEBOOK = "notebook.py"
SECTION = "section.md"
CLAIMS = "claims.yaml"
CONFIG = Path("config/config.yaml")
# The folder, within a family's build, for all the variants that common cards launch.
VARIANTS = "variants"
# It names a system nvcc where no setting or argument can, as for rooftile.torch.
NVCC_VARIABLE = "ROOFTILE_NVCC"
_NUMBERS = ("seed", "timeout_seconds")


def project_root() -> Path:
    """rooftile's own project, with the workflow: the checkout if there is one, else the wheel's copy."""
    checkout = PACKAGE.parents[1]
    return checkout if (checkout / "src" / "rooftile") == PACKAGE else PACKAGE / "project"


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rooftile"


def installed_caches(target: str, *families: str) -> list[Path]:
    """The user's cache, which keeps what is compiled, and then the workflow's builds beside this code.

    `rooftile.load` uses only these. A cubin is code that will run, and the working folder may be anyone's.
    """
    return [user_cache() / target, *_workflow_builds(project_root(), target, families)]


def build_caches(target: str, *families: str) -> list[Path]:
    """For the commands, which work in a folder: those, and the workflow's builds in that folder."""
    return installed_caches(target, *families) + _workflow_builds(Path(), target, families)


def _workflow_builds(root: Path, target: str, families: Iterable[str]) -> list[Path]:
    folders = []
    for family in families:
        build = root / "results" / "build" / target / family
        folders += [build, build / VARIANTS]
    return folders


def read_yaml(relative: str) -> Any:
    """One of the project's own files."""
    return load_yaml(project_root() / relative)


@dataclass(frozen=True)
class Settings:
    """The keys of config/config.yaml, once they have been checked."""

    preset: str
    run: str
    only: tuple[str, ...]
    gpus: tuple[str, ...]
    cluster: Path
    targets: tuple[str, ...]
    kernel_paths: tuple[Path, ...]
    recorded: Path
    nvcc: str | None
    seed: int
    timeout_seconds: float
    share_sources: bool = False
    # The folder of a project that `rooftile init` started. None stands for rooftile's own.
    project: Path | None = None

    @property
    def root(self) -> Path:
        """The folder with the project's kernels/, analysis/, config/ and recorded/."""
        return self.project or project_root()

    @property
    def paper(self) -> Path:
        return self.root / "analysis" / "paper" / "paper.md"


def as_typed(
    values: Mapping[str, Any], files: Iterable[Path], arguments: Iterable[str] = ()
) -> dict[str, Any]:
    """Gives back the names that YAML or Snakemake took for numbers or dates, as in `run=1.10`.

    `values` came from these files and then from these `key=value` arguments.
    """
    typed: dict[str, Any] = {}
    for file in files:
        typed |= load_yaml(file, TextLoader) or {}
    for argument in arguments:
        key, _, text = argument.partition("=")
        typed[key] = text if isinstance(values.get(key), int | float) else values.get(key)
    return {
        key: value if key in _NUMBERS else typed.get(key, value) for key, value in values.items()
    }


def load_settings(overrides: Mapping[str, Any] | None = None) -> Settings:
    """config/config.yaml with `overrides` on top, checked against its schema."""
    defaults = read_yaml("config/config.yaml")
    if not isinstance(defaults, dict):
        raise RooftileError("config/config.yaml must hold `key: value` lines")
    values = as_typed(defaults, [project_root() / CONFIG]) | dict(overrides or {})
    values.setdefault("project", None)
    if os.environ.get(NVCC_VARIABLE) and not values.get("nvcc"):
        values["nvcc"] = os.environ[NVCC_VARIABLE]
    for key in ("only", "gpus", "targets", "kernel_paths"):
        if key in values and not isinstance(values[key], list):
            values[key] = [] if values[key] is None else [values[key]]
    if values.get("run") is not None:
        values["run"] = str(values["run"])
    # Both --config and `as_typed` give it as text.
    sharing = str(values.get("share_sources", False)).lower()
    if sharing in ("true", "false"):
        values["share_sources"] = sharing == "true"
    _validate(values)
    project = _project_folder(values["project"])
    root = project or project_root()
    kernel_paths = [Path(path).expanduser() for path in values["kernel_paths"]]
    only = values["only"]
    if project:
        if (project / "kernels").is_dir():
            kernel_paths.insert(0, project / "kernels")
        # rooftile's families stay in reach as rivals, and are measured for themselves only if named.
        only = only or [f"{family}/*" for family in family_folders(kernel_paths)]
    return Settings(
        preset=values["preset"],
        run=values["run"] or values["preset"],
        only=tuple(only),
        gpus=tuple(dict.fromkeys(values["gpus"])),
        cluster=Path(values["cluster"]).expanduser(),
        targets=tuple(dict.fromkeys(values["targets"])),
        kernel_paths=(project_root() / "kernels", *kernel_paths),
        recorded=Path(values["recorded"] or root / "recorded").expanduser(),
        nvcc=values["nvcc"] and os.path.expanduser(values["nvcc"]),  # noqa: PTH111  (Path drops "./")
        seed=values["seed"],
        timeout_seconds=values["timeout_seconds"],
        share_sources=values["share_sources"],
        project=project,
    )


def _project_folder(given: str | None) -> Path | None:
    if given is None:
        return None
    folder = Path(given).expanduser().resolve()
    if not folder.is_dir():
        raise RooftileError(f"config key 'project': {given} is not a folder")
    return None if folder == project_root().resolve() else folder


def project_config() -> dict[str, Any]:
    """The config of the working folder, if that is a project that `rooftile init` started.

    It is for the commands. `rooftile.load` never reads it, since the working folder may be anyone's.
    """
    # Many programs have a config/config.yaml, and theirs need not even be YAML that we can read.
    if not CONFIG.is_file() or not _uses_our_workflow(Path("Snakefile")):
        return {}
    values = load_yaml(CONFIG)
    if not isinstance(values, dict) or values.get("project") is None:
        return {}
    return as_typed(values, [CONFIG])


def _uses_our_workflow(snakefile: Path) -> bool:
    return snakefile.is_file() and b"rooftile" in snakefile.read_bytes()


def _validate(values: Mapping[str, Any]) -> None:
    schema = read_yaml("workflow/schemas/config.schema.yaml")
    schema["required"] = list(schema["properties"])
    objection = first_objection(dict(values), schema)
    if not objection:
        return
    if objection.kind == "additionalProperties":
        raise RooftileError(f"unknown config key {objection.message}")
    if not objection.path:
        raise RooftileError(
            f"config key {objection.message}, and is missing from config/config.yaml"
        )
    key = objection.path[0]
    meaning = schema["properties"][key]["description"]
    stop = "" if objection.message.endswith("?") else "."
    raise RooftileError(f"config key {key!r}: {objection.message}{stop} {meaning}")


def check_family_name(folder: Path) -> None:
    if not (folder.name.isidentifier() and folder.name.isascii()):
        raise RooftileError(f"{folder}: name a family in letters, digits and '_', as in my_gemm")


def family_folders(roots: Iterable[Path]) -> dict[str, Path]:
    """Every family in or under some folders, by name. None is imported."""
    folders: dict[str, Path] = {}
    for root in dict.fromkeys(root.resolve() for root in roots):
        if not root.is_dir():
            raise RooftileError(f"kernel_paths: {root} is not a folder")
        pattern = "family.py" if (root / "family.py").exists() else "*/family.py"
        for folder in sorted(path.parent for path in root.glob(pattern)):
            check_family_name(folder)
            if folders.setdefault(folder.name, folder) != folder:
                raise RooftileError(
                    f"two families share a name: {folders[folder.name]} and {folder}"
                )
    return folders


def project_families(settings: Settings) -> dict[str, Path]:
    """Those whose notebooks, prose and claims belong to the paper. In another's project, ours do not."""
    return family_folders(settings.kernel_paths[1:] if settings.project else settings.kernel_paths)


def _by_name(settings: Settings, pattern: str, in_a_family: str) -> dict[str, Path]:
    """The families' files of one kind, and then the project's."""
    shared = {path.stem: path for path in sorted(settings.root.glob(pattern))}
    own = {}
    for family, folder in project_families(settings).items():
        if (folder / in_a_family).exists():
            name = f"{family}_family" if family in shared else family
            own[name] = folder / in_a_family
    return own | shared


def notebooks(settings: Settings) -> dict[str, Path]:
    return _by_name(settings, "analysis/notebooks/*.py", NOTEBOOK)


def section_files(settings: Settings) -> dict[str, Path]:
    """The prose that paper.md may include."""
    return _by_name(settings, "analysis/paper/sections/*.md", SECTION)


def claim_files(settings: Settings) -> list[Path]:
    folders = (settings.root / "config", *project_families(settings).values())
    return [folder / CLAIMS for folder in folders if (folder / CLAIMS).exists()]
