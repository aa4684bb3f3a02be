"""What one of Transformers' mask functions does, found by calling it on symbols in place of positions.

The functions are nested closures, and torch.compile cannot look into a closure, but it can trace this. A
function that does anything which these symbols lack has no `Rule`, and gets a dense mask.
"""

from collections.abc import Callable
from typing import Any

import torch


class _NoRuleError(Exception):
    pass


class Rule:
    """A query sees the `window` keys up to its own and `ahead` more, in its sequence. None is no limit.

    `sequences` numbers the sequence of each token of each row.
    """

    # Transformers moves each part of a mask to the device of the others.
    device = None

    def __init__(
        self,
        window: int | None = None,
        ahead: int | None = None,
        sequences: torch.Tensor | None = None,
    ) -> None:
        self.window = window
        self.ahead = ahead
        self.sequences = sequences

    def to(self, _device: None) -> "Rule":
        return self

    def __and__(self, other: "Rule") -> "Rule":
        return Rule(
            _either(self.window, other.window),
            _either(self.ahead, other.ahead),
            _either(self.sequences, other.sequences),
        )


def _either(first: Any, second: Any) -> Any:
    if first is not None and second is not None:
        raise _NoRuleError
    return second if first is None else first


class _Row:
    pass


class _Query:
    def new_ones(self, *_: object, **__: object) -> Rule:
        """How an intersection of masks begins."""
        return Rule()

    def new_zeros(self, *_: object, **__: object) -> Rule:
        """How a union begins."""
        raise _NoRuleError

    def __ge__(self, other: object) -> Rule:
        if not isinstance(other, int) or other > 0:
            raise _NoRuleError
        return Rule()

    def __sub__(self, other: object) -> "_Before | _Distance":
        if isinstance(other, _Key):
            return _Distance()
        if not isinstance(other, int):
            raise _NoRuleError
        return _Before(other)


class _Key:
    def __le__(self, other: object) -> Rule:
        if not isinstance(other, _Query):
            raise _NoRuleError
        return Rule(ahead=0)

    def __gt__(self, other: object) -> Rule:
        if not isinstance(other, _Before) or other.tokens < 1:
            raise _NoRuleError
        return Rule(window=other.tokens)


class _Before:
    """The position that is so many tokens before the query."""

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens


class _Distance:
    """From the key to the query."""

    def __abs__(self) -> "_AbsoluteDistance":
        return _AbsoluteDistance()


class _AbsoluteDistance:
    def __le__(self, other: object) -> Rule:
        if not isinstance(other, int) or other < 0:
            raise _NoRuleError
        return Rule(window=other + 1, ahead=other)


class _Sequence:
    """The entry of a table for the query or the key."""

    def __init__(self, table: torch.Tensor, token: _Query | _Key) -> None:
        self.table = table
        self.token = token

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, _Sequence):
            raise _NoRuleError
        if other.table is not self.table or other.token is self.token:
            raise _NoRuleError
        return Rule(sequences=self.table)

    __hash__ = object.__hash__


class _Lookups(torch.overrides.TorchFunctionMode):
    """A mask function's one known use of a tensor is to look up a token's sequence."""

    def __torch_function__(
        self, function: Any, _types: Any, arguments: tuple[Any, ...] = (), _named: Any = None
    ) -> _Sequence:
        if function != torch.Tensor.__getitem__ or not isinstance(arguments[1], tuple):
            raise _NoRuleError
        table, (row, token) = arguments
        if not isinstance(row, _Row) or not isinstance(token, (_Query, _Key)):
            raise _NoRuleError
        return _Sequence(table, token)


def rule_of(mask_function: Callable[..., Any]) -> Rule | None:
    with _Lookups():
        try:
            rule = mask_function(_Row(), None, _Query(), _Key())
        except (_NoRuleError, AttributeError, TypeError, ValueError):
            rule = None
    return rule if isinstance(rule, Rule) else None
