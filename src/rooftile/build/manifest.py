"""Builds a family for a target, and says afterwards what can run."""

import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import asdict
from pathlib import Path

from rooftile.build.cooperating import obtain_together
from rooftile.build.modules import (
    Headers,
    Module,
    Recipe,
    cached_module,
    compile_module,
    recipe_for,
    source_key,
)
from rooftile.build.sass import Inspection
from rooftile.build.toolchain import find_toolchain
from rooftile.errors import RooftileError
from rooftile.files import write_whole
from rooftile.spec import Case, Function, Hardware, Kernel, Plan, Tile, Unsupported

MANIFEST = "manifest.json"
# Past this many sources, a line of progress gives only their count.
_MOST_NAMED = 4


class NotBuilt(RooftileError):
    """A manifest lacks today's source of a function."""


class Manifest:
    """The built modules in one folder, looked up by today's sources."""

    def __init__(
        self, folder: Path, target: str, names: Mapping[Hashable, str] | None = None
    ) -> None:
        """`names` are those of modules by their sources' keys, where they are known."""
        self.folder = folder
        self.target = target
        try:
            stored = json.loads((folder / MANIFEST).read_bytes())
            self.modules = {each["name"]: Module.from_json(each) for each in stored["modules"]}
            # Why each module that is missing was not built.
            self.skipped: dict[str, str] = stored["skipped"]
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise RooftileError(f"cannot read {folder / MANIFEST}; rebuild ({error})") from error
        # Generating PTX is slow, so each source is read once.
        self._names = dict(names or {})
        self._headers: Headers = {}

    def recalling(self, functions: Iterable[Mapping[str, str]]) -> "Manifest":
        """With a run's rows of functions standing in for modules that were not built, to hash launches by.

        A module's name is a hash of its sources and flags, so a row can stand in only for the same code.
        """
        more = copy(self)
        more.modules = dict(self.modules)
        for row in functions:
            name = row["module"]
            if not row["code_hash"] or name in self.modules:
                continue
            if name not in more.modules:
                more.modules[name] = Module(
                    name, cubin_sha256="", toolkit="", flags=[], functions={}
                )
            more.modules[name].functions[row["symbol"]] = Inspection(
                registers=int(row["registers"]),
                shared_bytes=int(row["shared_bytes"]),
                stack_bytes=int(row["stack_bytes"]),
                spill_bytes=int(row["spill_bytes"]),
                parameter_bytes=[],
                struct_layout={},
                opcodes={},
                code_hash=row["code_hash"],
            )
        return more

    def _module_name(self, function: Function) -> str:
        key = source_key(function.source)
        if key not in self._names:
            self._names[key] = recipe_for(function.source, self.target, self._headers).name
        return self._names[key]

    def module(self, function: Function) -> Module:
        module = self.modules.get(self._module_name(function))
        if module is None or function.symbol not in module.functions:
            raise NotBuilt(f"{self.folder} holds no build of today's {function.symbol}")
        return module

    def inspection(self, function: Function) -> Inspection:
        return self.module(function).functions[function.symbol]

    def lacks(self, functions: Iterable[Function]) -> Unsupported | None:
        for function in functions:
            if self.target not in function.opcodes:
                return Unsupported(f"needs {' or '.join(function.opcodes)}, not {self.target}")
            if self.skipped and self._module_name(function) in self.skipped:
                return Unsupported(self.skipped[self._module_name(function)])
        return None

    def plan(self, kernel: Kernel, case: Case, hardware: Hardware) -> Plan | Unsupported:
        """The kernel's launches for a case, if they can run on this hardware."""
        assert kernel.plan
        if self.target not in kernel.targets:
            return Unsupported(f"needs {' or '.join(kernel.targets)}, not {self.target}")
        _, solved_case = kernel.task(case)
        plan = kernel.plan(solved_case, hardware)
        return plan if isinstance(plan, Unsupported) else self.runnable(plan, hardware)

    def runnable(self, plan: Plan, hardware: Hardware) -> Plan | Unsupported:
        if lacking := self.lacks(launch.function for launch in plan.launches):
            return lacking
        target_minor = int(self.target.removesuffix("a")[-1])
        is_later = hardware.minor not in (None, target_minor)
        for launch in plan.launches:
            # From sm_90 on, Tile C++ always builds for the one chip, as in sm_100a.
            if (
                isinstance(launch.function.source, Tile)
                and is_later
                and self.target in ("sm_100", "sm_120")
            ):
                return Unsupported(
                    f"Tile C++ is built for {self.target}a, which no later GPU loads"
                )
            shared = launch.shared_bytes + self.inspection(launch.function).shared_bytes
            if shared > hardware.shared_bytes_per_block:
                return Unsupported(
                    f"needs {shared} bytes of shared memory, and a block may have "
                    f"{hardware.shared_bytes_per_block}"
                )
        return plan

    def holds(self, function: Function) -> bool:
        """Whether today's source of the function was built, or skipped with a reason."""
        return bool(self.lacks([function])) or self._module_name(function) in self.modules


def _recipes(functions: Iterable[Function], target: str) -> dict[Hashable, Recipe]:
    sources = {source_key(each.source): each.source for each in functions if target in each.opcodes}
    headers: Headers = {}
    return {key: recipe_for(source, target, headers) for key, source in sources.items()}


def is_built(functions: Sequence[Function], target: str, folder: Path) -> bool:
    return all(cached_module(recipe, folder) for recipe in _recipes(functions, target).values())


def build(
    functions: Sequence[Function],
    target: str,
    folder: Path,
    nvcc: str | None = None,
    say: Callable[[str], None] = print,
    *,
    caches: Sequence[Path] = (),
    jobs: int = 1,
    keep: Sequence[Function] = (),
    needs_compiler: bool = True,
) -> Manifest:
    """Compiles what is not cached, checks every function's SASS and writes the manifest.

    Modules are also taken from `caches`, and the first of those keeps what is compiled. Those of
    `keep` stay if the folder has them, and are not compiled. Unless it `needs_compiler`, the lack of
    one is only a reason to skip.
    """
    # A failed build must not leave the old one in use.
    (folder / MANIFEST).unlink(missing_ok=True)
    recipes = _recipes(functions, target)
    spare = _recipes((each for each in keep if source_key(each.source) not in recipes), target)
    modules: dict[str, Module] = {}
    for recipe in spare.values():
        if module := _reusable(recipe, folder, nvcc):
            modules[recipe.name] = module

    missing: dict[str, Recipe] = {}
    skipped: dict[str, str] = {}
    reasons_by_source: dict[str, str] = {}
    for recipe in recipes.values():
        if module := _fetch(recipe, folder, caches, nvcc):
            modules[recipe.name] = module
        elif reason := _cannot_build(recipe, target, nvcc, needs_compiler=needs_compiler):
            skipped[recipe.name] = reason
            reasons_by_source[recipe.source.name] = reason
        else:
            missing[recipe.name] = recipe
    for source, reason in reasons_by_source.items():
        say(f"skipped {source}: {reason}")
    if missing:
        say(f"compiling {_listed(missing.values())} for {target}")

    def obtain(recipe: Recipe) -> Module:
        # Another process may have compiled it meanwhile.
        if module := _fetch(recipe, folder, caches, nvcc):
            return module
        module = compile_module(recipe, folder, find_toolchain(nvcc))
        if caches:
            # The cache only saves time, and a home folder may be closed, read-only or full.
            with suppress(RooftileError):
                module.copy(folder, caches[0])
        return module

    obtained = obtain_together(list(missing.values()), obtain, caches[0] if caches else None, jobs)
    modules |= {module.name: module for module in obtained}
    every_recipe = recipes | spare
    for function in (*functions, *keep):
        its_recipe = every_recipe.get(source_key(function.source))
        if target in function.opcodes and its_recipe and its_recipe.name in modules:
            _check_sass(function, target, modules[its_recipe.name])
    for path in list(folder.glob("*")):
        if path.suffix in (".cubin", ".so", ".json") and path.stem not in modules:
            path.unlink()
    stored = {"modules": [asdict(modules[name]) for name in sorted(modules)], "skipped": skipped}
    write_whole(folder / MANIFEST, json.dumps(stored))
    return Manifest(folder, target, {key: recipe.name for key, recipe in every_recipe.items()})


def _fetch(recipe: Recipe, folder: Path, caches: Sequence[Path], nvcc: str | None) -> Module | None:
    """The module from `folder`, or else copied there from the first cache that has it."""
    if module := _reusable(recipe, folder, nvcc):
        return module
    for cache in caches:
        if module := _reusable(recipe, cache, nvcc):
            return module.copy(cache, folder)
    return None


def _listed(recipes: Iterable[Recipe]) -> str:
    """Such as "softmax x3, norm"."""
    counts = Counter(recipe.source.name for recipe in recipes)
    if len(counts) > _MOST_NAMED:
        return f"{counts.total()} modules"
    return ", ".join(f"{name} x{count}" if count > 1 else name for name, count in counts.items())


def _cannot_build(
    recipe: Recipe, target: str, nvcc: str | None, *, needs_compiler: bool
) -> str | None:
    try:
        return find_toolchain(nvcc).cannot_build(recipe.source, target)
    except RooftileError as error:
        if needs_compiler:
            raise
        return f"this GPU needs a variant of {recipe.source.name} that was not built, and {error}"


def _reusable(recipe: Recipe, folder: Path, nvcc: str | None) -> Module | None:
    """A cached module, unless another toolkit built it. A host with no compiler takes any."""
    module = cached_module(recipe, folder)
    if module is None:
        return None
    try:
        toolkit = find_toolchain(nvcc).version
    except RooftileError:
        return module
    return module if module.toolkit == toolkit else None


def _check_sass(function: Function, target: str, module: Module) -> None:
    if function.symbol not in module.functions:
        raise RooftileError(
            f"{function.source.name} has no entry point {function.symbol!r} on {target}; it has "
            f'{", ".join(module.functions) or "none"} (a C++ kernel needs extern "C")'
        )
    expected = function.opcodes[target]
    found = module.functions[function.symbol].opcodes
    if expected not in found:
        stem = expected.split(".")[0]
        similar = [opcode for opcode in found if "MMA" in opcode or opcode.startswith(stem)]
        raise RooftileError(
            f"{function.symbol} on {target}: its SASS has no {expected}, but has "
            + ", ".join(sorted(similar or found))
        )
