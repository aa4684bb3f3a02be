"""Lets processes that start together, such as the ranks of a training job, divide the compiling among them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rooftile.build.modules import Module, Recipe

# Past this, the process that has a module may have been stopped, as by a debugger.
MOST_WAIT_SECONDS = 60


def obtain_together(
    recipes: Sequence[Recipe], obtain: Callable[[Recipe], Module], cache: Path | None, jobs: int
) -> list[Module]:
    """`obtain` takes a module from the cache, or else compiles it and leaves it there.

    It is called first for the modules that no other process is at work on, and then for the rest.
    """

    def in_turn(recipe: Recipe, *, waits: bool) -> Module | None:
        if cache is None:
            return obtain(recipe)
        # It takes a tenth of a second to import, and most builds find everything in the cache.
        from filelock import FileLock, Timeout

        lock = FileLock(cache / "locks" / recipe.name, timeout=MOST_WAIT_SECONDS if waits else 0)
        with ExitStack() as held:
            try:
                held.enter_context(lock)
            except Timeout:
                if not waits:
                    return None
            except OSError:
                # A lock only saves time, and the cache may be closed or read-only.
                pass
            return obtain(recipe)

    with ThreadPoolExecutor(jobs) as pool:
        first = list(pool.map(partial(in_turn, waits=False), recipes))
        left = [recipe for recipe, module in zip(recipes, first, strict=True) if module is None]
        second = list(pool.map(partial(in_turn, waits=True), left))
    return [module for module in (*first, *second) if module]
