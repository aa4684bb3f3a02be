"""Imports families from their folders, and finds a problem or a kernel while importing few of them.

A family's `family.py` exports everything: our kernels, baselines, limits and experiments. It may also
have a `kernels.py` with only its own `KERNELS`, and a literal `SERVES`: glob patterns for the names of
their problems. `SERVES` is read without running the file, so a lookup imports that one module alone.
"""

import ast
import importlib
import re
import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from threading import RLock
from types import ModuleType

from rooftile.catalogue.tuned import with_winners
from rooftile.errors import RooftileError, suggestion
from rooftile.settings.config import CLAIMS, NOTEBOOK, family_folders, load_settings
from rooftile.spec import Experiment, Kernel, Problem

# Each family is imported as a subpackage of this one.
NAMESPACE = "rooftile_kernels"
_SIBLING_IMPORT = re.compile(rf"^\s*(?:from|import) (?:\.\.+|{NAMESPACE}\.)(\w+)", re.MULTILINE)
_SOURCE_SUFFIXES = (".py", ".cu", ".cuh", ".h", ".hpp", ".ptx", ".yaml")

# Held from `register` to the last import, since both work on the state below and on sys.modules.
LOCK = RLock()
_folders: dict[str, Path] = {}
# The families that are being imported, the innermost last.
_importing: list[str] = []
# For each family, the others whose problems or kernels it looked up while it was imported.
_looked_up: defaultdict[str, set[str]] = defaultdict(set)


@dataclass(frozen=True)
class Family:
    """A folder, and what its `family.py` or its `kernels.py` exports."""

    folder: Path
    kernels: tuple[Kernel, ...]
    experiments: tuple[Experiment, ...]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def members(self) -> tuple[Kernel | Experiment, ...]:
        return (*self.kernels, *self.experiments)

    @property
    def solvers(self) -> list[Kernel]:
        """Every kernel but the limits, which do not solve the problem that they are entered for."""
        return [kernel for kernel in self.kernels if kernel.role != "limit"]

    @property
    def problems(self) -> dict[str, Problem]:
        return {kernel.problem.name: kernel.problem for kernel in self.kernels}

    def id_of(self, member: Kernel | Experiment) -> str:
        return f"{self.name}/{member.name}"

    def problems_by_kernel(self) -> dict[str, str]:
        """A run stores this, so that a kernel that was deleted differs from one that was not selected."""
        problems = defaultdict(list)
        for kernel in self.kernels:
            problems[self.id_of(kernel)].append(kernel.problem.name)
        return {kernel_id: " ".join(names) for kernel_id, names in problems.items()}

    def files(self) -> list[Path]:
        """The code and shapes in its folder, without the notebook and claims, which only read results."""
        paths = set(self.folder.rglob("*")) - {self.folder / NOTEBOOK, self.folder / CLAIMS}
        return sorted(path for path in paths if path.is_file() and path.suffix in _SOURCE_SUFFIXES)

    def imported(self) -> set[str]:
        """The names that it imports from beside itself, and the families that it looked something up in."""
        names = set(_looked_up[self.name])
        for path in self.files():
            if path.suffix == ".py":
                names.update(_SIBLING_IMPORT.findall(path.read_text(errors="replace")))
        return names - {self.name}


def register(folders: Mapping[str, Path]) -> None:
    """Makes these the families that can be imported and searched. It imports none."""
    sys.modules.setdefault(NAMESPACE, ModuleType(NAMESPACE)).__path__ = []
    _folders.clear()
    _folders.update(folders)
    for name, folder in folders.items():
        package = f"{NAMESPACE}.{name}"
        if package in sys.modules and list(sys.modules[package].__path__) == [str(folder)]:
            continue
        # A copy, since another thread may be importing something else.
        for loaded in sys.modules.copy():
            if loaded.startswith(f"{package}."):
                del sys.modules[loaded]
        _looked_up.pop(name, None)
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(folder)]


def registered() -> dict[str, Path]:
    return dict(_folders)


def load(folder: Path) -> Family:
    """The whole family, from its `family.py`."""
    family = _import(folder / "family.py")
    return replace(family, kernels=with_winners(folder, family.kernels))


def load_own_kernels(folder: Path) -> Family:
    """The family without its baselines, limits and experiments, from its `kernels.py`."""
    family = _import(folder / "kernels.py")
    return replace(family, kernels=with_winners(folder, family.kernels, whole_family=False))


def served_patterns(folder: Path) -> tuple[str, ...]:
    """The literal `SERVES` of the family's `kernels.py`. Without one, only `family.py` is used."""
    # A file that does not parse is reported when its own family is imported.
    with suppress(OSError, SyntaxError, ValueError, TypeError):
        for statement in ast.parse((folder / "kernels.py").read_bytes()).body:
            match statement:
                case (
                    ast.Assign(targets=[ast.Name("SERVES")], value=value)
                    | ast.AnnAssign(target=ast.Name("SERVES"), value=ast.expr() as value)
                ):
                    patterns = ast.literal_eval(value)
                    return (patterns,) if isinstance(patterns, str) else tuple(map(str, patterns))
    return ()


def _import(path: Path) -> Family:
    folder = path.parent
    _importing.append(folder.name)
    try:
        module = importlib.import_module(f"{NAMESPACE}.{folder.name}.{path.stem}")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        inside = [frame for frame in frames if frame.filename.startswith(str(folder))]
        where = f"{inside[-1].filename}:{inside[-1].lineno}" if inside else path
        raise RooftileError(f"{where}: {type(error).__name__}: {error}") from error
    finally:
        _importing.pop()
    kernels = tuple(getattr(module, "KERNELS", ()))
    experiments = tuple(getattr(module, "EXPERIMENTS", ()))
    family = Family(folder, kernels, experiments)
    _check(family, path)
    return family


def _check(family: Family, path: Path) -> None:
    if not family.members:
        raise RooftileError(f"{path} exports neither KERNELS nor EXPERIMENTS")
    for listed, kind in ((family.kernels, Kernel), (family.experiments, Experiment)):
        for member in listed:
            if not isinstance(member, kind):
                raise RooftileError(f"{path} lists a {type(member).__name__} as a {kind.__name__}")
    counts = Counter(f"{kernel.name} for {kernel.problem.name}" for kernel in family.kernels)
    counts.update(experiment.name for experiment in family.experiments)
    commonest, count = counts.most_common(1)[0]
    if count > 1:
        raise RooftileError(f"{path} defines {commonest} {count} times")


def problem(name: str) -> Problem:
    """The problem of this name, from whichever family has it. `rooftile list` shows them all."""
    with LOCK:
        _register_configured()
        family = family_of_problem(name)
        if family is None:
            known = [each for other in importable_families() for each in other.problems]
            raise RooftileError(f"there is no problem {name!r}; {search_hint(name, known)}")
        _record_dependency(family)
        return family.problems[name]


def kernel(id: str, problem: str) -> Kernel:
    """The kernel with this id, such as `gemm/auto`, for the problem of this name."""
    with LOCK:
        _register_configured()
        family, found = kernel_by_id(id, problem)
        _record_dependency(family)
        return found


def _register_configured() -> None:
    # A family sees those that it is loaded with. A program sees the configured ones too.
    if not _importing:
        register(family_folders(load_settings().kernel_paths) | _folders)


def _record_dependency(family: Family) -> None:
    """So that a change to `family` reruns the family that is being imported."""
    if _importing:
        _looked_up[_importing[-1]].add(family.name)


def kernel_by_id(kernel_id: str, problem: str | None) -> tuple[Family, Kernel]:
    """Searches the registered families. `problem` may be None if the id serves only one."""
    named: list[Kernel] = []
    for family in _smallest_first(kernel_id.partition("/")[0]):
        named = [each for each in family.solvers if family.id_of(each) == kernel_id]
        chosen = [each for each in named if problem in (None, each.problem.name)]
        if len(chosen) == 1:
            return family, chosen[0]
        if chosen:
            break
    if named:
        served = ", ".join(each.problem.name for each in named)
        raise RooftileError(f"{kernel_id} serves {served}; choose one with problem=...")
    known: list[str] = []
    for family in importable_families():
        known += family.problems
        known += map(family.id_of, family.solvers)
    raise RooftileError(
        f"there is no problem or kernel {kernel_id!r}; {search_hint(kernel_id, known)}"
    )


def _smallest_first(name: str) -> Iterator[Family]:
    """One family's own kernels, and then, if the search goes on, all of it."""
    if name in _folders:
        if served_patterns(_folders[name]):
            yield load_own_kernels(_folders[name])
        yield load(_folders[name])


def family_of_problem(name: str) -> Family | None:
    """The registered family that defines a problem. Only a family that `SERVES` it can raise."""
    patterns = {folder: served_patterns(folder) for folder in _searchable_folders()}
    for folder, globs in patterns.items():
        if any(fnmatchcase(name, glob) for glob in globs):
            family = load_own_kernels(folder)
            if name in family.problems:
                return family
    # A user's families are registered last, and are the likeliest to have no SERVES.
    unlisted = [folder for folder in reversed(patterns) if not patterns[folder]]
    listed = [folder for folder in patterns if patterns[folder]]
    for family in _importable(unlisted + listed):
        if name in family.problems:
            return _home(family, family.problems[name])
    return None


def _home(family: Family, problem: Problem) -> Family:
    """`family` has a kernel for the problem, but may have taken the problem from another family."""
    related = [family]
    for current in related:
        names = current.imported() - {each.name for each in related}
        related += _importable(folder for folder in _searchable_folders() if folder.name in names)
    holders = {each.name: each for each in related if each.problems.get(problem.name) == problem}
    for holder in reversed(holders.values()):
        if holder.imported().isdisjoint(holders):
            return holder
    return family


def _searchable_folders() -> list[Path]:
    return [folder for name, folder in _folders.items() if name not in _importing]


def _importable(folders: Iterable[Path]) -> Iterator[Family]:
    for folder in folders:
        try:
            family = load(folder)
        except RooftileError:
            # It is broken, or it needs the family that is asking.
            continue
        yield family


def importable_families() -> list[Family]:
    """Every registered family that is not broken. This is slow, and is for error messages."""
    return list(_importable(_searchable_folders()))


def search_hint(name: str, known: Iterable[str]) -> str:
    """For a name that was not found: the nearest ones, and the families that could not be searched."""
    lines = [suggestion(name, known)]
    # During an import, another family may fail only because it needs the unfinished one.
    if not _importing:
        for folder in _folders.values():
            try:
                load(folder)
            except RooftileError as error:
                lines.append(f"The family {folder.name} could not be searched: {error}")
    return "\n".join(lines)
