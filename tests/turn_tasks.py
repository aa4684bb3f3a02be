"""A task for `Lab.in_turns`. Its process imports this, so it imports little."""

import os
import time


def meet_and_then_note(folder, name, fails=False):
    """Neither of two can finish preparing until both have begun."""
    (folder / f"{name} began").touch()
    while len(list(folder.glob("* began"))) < 2:
        time.sleep(0.01)
    yield
    if fails:
        raise KeyError("no such model")
    (folder / f"{name} ran").touch()
    yield os.getpid(), sorted(path.name for path in folder.glob("* ran"))
