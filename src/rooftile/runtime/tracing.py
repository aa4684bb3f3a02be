"""Repeats a function's arithmetic on new sizes, without running the function.

Checking and planning a shape takes a thousand Python calls, of which only a few hundred operations depend on
its sizes. So the function is run once on Symbols, and what they record is compiled to straight-line code: a
trace. Every branch that a size decided, in a check or in a plan, is a guard there. Each way in which a guard
fails may get a trace of its own, so the traces form a tree.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rooftile.spec.symbols import Hashed, Recording

# Making a trace takes as long as ten to twenty calls without one, so a rare kind of shape gets none.
CALLS_BEFORE_TRACING = 3
# These bound a tree's memory, where the kinds of shape never end.
MOST_TRACES = 512
MOST_BRANCHES = 8192
# It gives None and the result, or else the guard that failed and its outcome.
Trace = Callable[[Hashable, Sequence[Any]], tuple[int | None, Any]]


class Untraceable(Exception):
    """The function does more than arithmetic on sizes."""


@dataclass(slots=True)
class Branch:
    """The calls that have failed the same guards in the same ways."""

    calls: int = 0
    trace: Trace | None = None
    branches: dict[Hashable, "Branch"] = field(default_factory=dict)


class Traces:
    """Those of one function. Threads need no lock, since a race only loses a count or a trace."""

    def __init__(self) -> None:
        self._root = Branch()
        self._trace_count = 0
        self._branch_count = 0

    def find(self, options: Hashable, arguments: Sequence[Any]) -> Any:
        """The function's result, or else the Branch that lacks a trace for these arguments."""
        branch = self._root
        while branch.trace:
            outcome = branch.trace(options, arguments)
            if outcome[0] is None:
                return outcome[1]
            branch = branch.branches.get(outcome) or self._new_branch(branch, outcome)
        return branch

    def is_due(self, branch: Branch) -> bool:
        """Counts a call that found no trace, and says whether to make one now. That is tried only once."""
        branch.calls += 1
        if branch.calls != CALLS_BEFORE_TRACING or self._trace_count >= MOST_TRACES:
            return False
        self._trace_count += 1
        return True

    def _new_branch(self, parent: Branch, outcome: Hashable) -> Branch:
        if self._branch_count >= MOST_BRANCHES:
            return Branch()
        self._branch_count += 1
        return parent.branches.setdefault(outcome, Branch())


def trace(
    function: Callable[..., Any],
    options: Hashable,
    arguments: Sequence[Any],
    is_right: Callable[[Any], bool],
) -> Trace:
    """The function takes the arguments, and may depend only on them and on the options.

    The arguments that are tuples hold its sizes, and the trace serves no other values of the rest. The result
    may hold sizes in tuples, lists, dicts, dataclasses and partials. `is_right` judges it for these arguments.
    """
    recording = Recording()
    # The function is known to work on numbers, so an error is only something that Symbols cannot do.
    with suppress(Exception):
        made = _compiled(recording, _recorded(recording, function, options, arguments))
        failed_guard, result = made(options, arguments)
        if failed_guard is None and is_right(result):
            return made
    # Its guards still lead other kinds of shape to branches of their own.
    dead_end = Branch(calls=CALLS_BEFORE_TRACING)
    return _compiled(recording, dead_end)


def _recorded(
    recording: Recording, function: Callable[..., Any], options: Hashable, arguments: Sequence[Any]
) -> Any:
    while True:
        try:
            return function(*_symbolic(recording, options, arguments))
        except Hashed as hashed:
            recording.start_again(pinned=hashed.symbol)


def _compiled(recording: Recording, result: Any) -> Trace:
    recording.is_open = False
    body = "\n    ".join([*recording.lines, f"return None, {recording.source(result)}"])
    # The text has only literals, operators and names that the recording made.
    exec(f"def trace(options, arguments):\n    {body}", recording.constants)
    made: Trace = recording.constants["trace"]
    return made


def _symbolic(recording: Recording, options: Hashable, arguments: Sequence[Any]) -> list[Any]:
    """The arguments with Symbols for their sizes, after guards on all else."""
    recording.pin("len(arguments)", len(arguments))
    named = dict(zip(recording.unpack("arguments", len(arguments)), arguments, strict=True))
    tuples = {name: value for name, value in named.items() if isinstance(value, tuple)}
    fixed = {"options": options}
    for name, value in named.items():
        if name in tuples:
            fixed[f"len({name})"] = len(value)
        else:
            fixed[name] = value
    recording.pin(f"({', '.join(fixed)},)", tuple(fixed.values()))
    symbols: dict[int, Any] = {}
    for name, sizes in tuples.items():
        pairs = zip(recording.unpack(name, len(sizes)), sizes, strict=True)
        named[name] = tuple([_size(recording, each, size, symbols) for each, size in pairs])
    return list(named.values())


def _size(recording: Recording, name: str, size: int, symbols: dict[int, Any]) -> Any:
    """Most arithmetic on 0 and 1 vanishes, and equal sizes share theirs. `symbols` has those so far."""
    if size in (0, 1):
        recording.test(f"{name} == {size}", True)
        return size
    if size in symbols:
        recording.test(f"{name} == {recording.source(symbols[size])}", True)
    else:
        symbols[size] = recording.number(name, size)
    return symbols[size]
