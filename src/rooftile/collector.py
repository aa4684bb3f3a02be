"""Tunes Python's garbage collector for a process that does one job and ends."""

import atexit
import gc

# Python's own is 700, or 2,000 from 3.13 on.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


def collect_rarely() -> None:
    """The libraries' objects live to the end, and scanning them takes a quarter of a short job's time."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # Python collects several times as it exits, and skips what is frozen.
    atexit.register(gc.freeze)
