"""Registers with Transformers and with Dynamo once a program imports them, which takes seconds."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# It defines `AttentionInterface`, and every model imports it.
MODELS = "transformers.modeling_utils"
LEAST_MAJOR_VERSION = 5


def register_with_transformers() -> None:
    after_import(MODELS, _register)


def after_import(module: str, register: Callable[[], None]) -> None:
    if module in sys.modules:
        register()
    else:
        sys.meta_path.insert(0, _Finder(module, register))


def _register() -> None:
    """An earlier Transformers has other interfaces, and must still import."""
    major, *_ = sys.modules["transformers"].__version__.split(".")
    if int(major) >= LEAST_MAJOR_VERSION:
        import_module("rooftile.torch.transformers_attention")


class _Finder:
    """Finds that one module as Python would, and registers after it has run."""

    def __init__(self, module: str, register: Callable[[], None]) -> None:
        self._module = module
        self._register = register

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == self._module else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            self._register()

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec
