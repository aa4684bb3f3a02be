"""Is a tensor-core kernel right, how fast is it, and how far is it from the roof?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rooftile.catalogue.importing import problem
    from rooftile.judging.session import judge
    from rooftile.measure.python_api import bench, check
    from rooftile.reference.problem import problem_from
    from rooftile.runtime.loaded import load

__all__ = ["bench", "check", "judge", "load", "problem", "problem_from"]
_MODULES = {
    "bench": "rooftile.measure.python_api",
    "check": "rooftile.measure.python_api",
    "judge": "rooftile.judging.session",
    "load": "rooftile.runtime.loaded",
    "problem": "rooftile.catalogue.importing",
    "problem_from": "rooftile.reference.problem",
}


def __getattr__(name: str) -> Any:
    # Late, so that every job and command need not import NumPy and the build.
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
