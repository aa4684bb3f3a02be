"""Numbers that record what is done with them, so that a plan's arithmetic can be repeated on other sizes.

Each operation on a Symbol adds a line of Python to its Recording. Whatever reveals its value, such as a
comparison or `int`, adds a guard, which stops those lines if they meet another outcome.
rooftile.runtime.tracing makes a function of them.
"""

import math
import operator
from collections.abc import Callable, Hashable
from dataclasses import is_dataclass
from functools import lru_cache, partial, wraps
from typing import Any, NoReturn, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
_NUMBERS = (int, float, bool)


class Hashed(Exception):
    """A Symbol was used as a key. No cache may keep one, so the recording must start again without it."""

    def __init__(self, symbol: "Symbol") -> None:
        self.symbol = symbol


def _record(kind: type, fields: dict[str, Any]) -> Any:
    """A dataclass, without the checks of its constructor. They were recorded when it first ran."""
    record: Any = object.__new__(kind)
    object.__setattr__(record, "__dict__", fields)
    return record


class Recording:
    """The lines so far, and the `constants` that they name. A guard returns its line's number and its outcome."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {
            "ceil": math.ceil,
            "floor": math.floor,
            "new_tuple": tuple.__new__,
            "partial": partial,
            "record": _record,
        }
        self.is_open = True
        self._names: dict[str, str] = {}
        self._pinned: set[str] = set()
        self._results: dict[str, Any] = {}
        self._guarded: set[str] = set()

    def start_again(self, pinned: "Symbol") -> None:
        """This time that one will be a plain number, with a guard on its value."""
        self._pinned.add(pinned.name)
        self.lines.clear()
        self._results.clear()
        self._guarded.clear()

    def _name_of(self, expression: str) -> str:
        """A variable, which is the same after a new start."""
        return self._names.setdefault(expression, f"v{len(self._names)}")

    def unpack(self, name: str, count: int) -> list[str]:
        """A variable for each member of a sequence."""
        names = [self._name_of(f"{name}[{place}]") for place in range(count)]
        self._add(f"[{', '.join(names)}] = {name}")
        return names

    def number(self, name: str, value: float) -> Any:
        """What stands for a variable that is already assigned."""
        if name in self._pinned:
            return self.pin(name, value)
        return Symbol(self, name, value)

    def assign(self, expression: str, value: float) -> Any:
        if expression not in self._results:
            name = self._name_of(expression)
            self._add(f"{name} = {expression}")
            self._results[expression] = self.number(name, value)
        return self._results[expression]

    def test(self, condition: str, outcome: bool) -> bool:
        """Guards that the condition has this outcome."""
        failure = f"not ({condition})" if outcome else condition
        self._guard(failure, str(not outcome))
        return outcome

    def pin(self, expression: str, value: Any) -> Any:
        """Guards that the expression has this value."""
        self._guard(f"(seen := {expression}) != {self.source(value)}", "seen")
        return value

    def _guard(self, failure: str, outcome: str) -> None:
        if failure not in self._guarded:
            self._add(f"if {failure}: return {len(self.lines)}, {outcome}")
            self._guarded.add(failure)

    def _add(self, line: str) -> None:
        if not self.is_open:
            raise RuntimeError("a Symbol has outlived its recording")
        self.lines.append(line)

    def source(self, value: Any) -> str:
        """An expression that makes the value."""
        return self._varying(value) or self._constant(value)

    def _constant(self, value: Any) -> str:
        if value is None or type(value) in (int, str):
            return f"({value!r})"
        name = f"c{id(value):x}"
        self.constants[name] = value
        return name

    def _varying(self, value: Any) -> str | None:
        """None for a value that holds no Symbol, which every call can share."""
        kind = type(value)
        if kind is Symbol:
            return str(value.name)
        if kind is str or kind is int:
            return None
        if kind is partial and not value.keywords:
            parts_text = self._varying((value.func, *value.args))
            return parts_text and f"partial(*{parts_text})"
        is_record = is_dataclass(kind) and hasattr(value, "__dict__")
        if not (is_record or isinstance(value, tuple) or kind in (list, dict)):
            return None
        members = vars(value) if is_record else value
        parts = list(members.values() if isinstance(members, dict) else members)
        varying = [self._varying(part) for part in parts]
        if not any(varying):
            return None
        texts = [text or self._constant(part) for text, part in zip(varying, parts, strict=True)]
        if isinstance(members, dict):
            texts = [f"{self._constant(k)}: {text}" for k, text in zip(members, texts, strict=True)]
        listed = ", ".join(texts)
        if is_record:
            return f"record({self._constant(kind)}, {{{listed}}})"
        if kind is dict:
            return f"{{{listed}}}"
        if kind is list:
            return f"[{listed}]"
        if kind is tuple:
            return f"({listed},)"
        return f"new_tuple({self._constant(kind)}, ({listed},))"


def _arithmetic(sign: str, compute: Callable[..., Any], neutral: int | None = None) -> Any:
    """The method for `symbol + other`, say. With `neutral` as the other, it changes nothing."""

    def method(self: "Symbol", other: Any) -> Any:
        if type(other) is int and other == neutral and type(self.value) is int:
            return self
        if type(other) is not Symbol and type(other) not in _NUMBERS:
            return NotImplemented
        expression = f"{self.name} {sign} {self.recording.source(other)}"
        return self.recording.assign(expression, compute(self.value, plain(other)))

    return method


def _reflected(sign: str, compute: Callable[..., Any], neutral: int | None = None) -> Any:
    """The same for `other + symbol`."""

    def method(self: "Symbol", other: Any) -> Any:
        if type(other) is int and other == neutral and type(self.value) is int:
            return self
        if type(other) not in _NUMBERS:
            return NotImplemented
        expression = f"{self.recording.source(other)} {sign} {self.name}"
        return self.recording.assign(expression, compute(other, self.value))

    return method


def _comparison(sign: str, compute: Callable[..., bool]) -> Any:
    def method(self: "Symbol", other: Any) -> bool:
        if other is self and type(self.value) is int:
            return compute(self.value, self.value)
        condition = f"{self.name} {sign} {self.recording.source(other)}"
        return self.recording.test(condition, bool(compute(self.value, plain(other))))

    return method


def _unary(form: str, compute: Callable[..., Any]) -> Any:
    def method(self: "Symbol") -> Any:
        return self.recording.assign(form.format(self.name), compute(self.value))

    return method


def _revealing(compute: Callable[..., Any]) -> Any:
    def method(self: "Symbol", *arguments: Any) -> Any:
        return compute(self.recording.pin(self.name, self.value), *arguments)

    return method


class Symbol:
    """A variable of a recording, and its value in the call that is being recorded."""

    __slots__ = ("name", "recording", "value")

    def __init__(self, recording: Recording, name: str, value: Any) -> None:
        self.recording = recording
        self.name = name
        self.value = value

    __add__ = _arithmetic("+", operator.add, neutral=0)
    __sub__ = _arithmetic("-", operator.sub, neutral=0)
    __mul__ = _arithmetic("*", operator.mul, neutral=1)
    __truediv__ = _arithmetic("/", operator.truediv)
    __floordiv__ = _arithmetic("//", operator.floordiv, neutral=1)
    __mod__ = _arithmetic("%", operator.mod)
    __lshift__ = _arithmetic("<<", operator.lshift, neutral=0)
    __rshift__ = _arithmetic(">>", operator.rshift, neutral=0)
    __and__ = _arithmetic("&", operator.and_)
    __or__ = _arithmetic("|", operator.or_, neutral=0)

    __radd__ = _reflected("+", operator.add, neutral=0)
    __rsub__ = _reflected("-", operator.sub)
    __rmul__ = _reflected("*", operator.mul, neutral=1)
    __rtruediv__ = _reflected("/", operator.truediv)
    __rfloordiv__ = _reflected("//", operator.floordiv)
    __rmod__ = _reflected("%", operator.mod)
    __rlshift__ = _reflected("<<", operator.lshift)
    __rrshift__ = _reflected(">>", operator.rshift)
    __rand__ = _reflected("&", operator.and_)
    __ror__ = _reflected("|", operator.or_, neutral=0)

    __eq__ = _comparison("==", operator.eq)
    __ne__ = _comparison("!=", operator.ne)
    __lt__ = _comparison("<", operator.lt)
    __le__ = _comparison("<=", operator.le)
    __gt__ = _comparison(">", operator.gt)
    __ge__ = _comparison(">=", operator.ge)

    __neg__ = _unary("-{}", operator.neg)
    __abs__ = _unary("abs({})", abs)
    __ceil__ = _unary("ceil({})", math.ceil)
    __floor__ = _unary("floor({})", math.floor)
    bit_length = _unary("{}.bit_length()", int.bit_length)

    __index__ = _revealing(operator.index)
    __int__ = _revealing(int)
    __float__ = _revealing(float)
    __pow__ = _revealing(pow)
    __repr__ = _revealing(repr)
    __format__ = _revealing(format)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __bool__(self) -> bool:
        return self.recording.test(self.name, bool(self.value))

    def __hash__(self) -> NoReturn:
        raise Hashed(self)


def plain(value: Any) -> Any:
    """A number, or tuples of them, with each Symbol's value in its place. It adds no guard."""
    if type(value) is Symbol:
        return value.value
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(plain, value))
    return value


def applied(function: Callable[[Any], Any], value: Any) -> Any:
    """`function(value)`. A recording calls it as it is, and so needs no guard on a Symbol's value."""
    if type(value) is not Symbol:
        return function(value)
    expression = f"{value.recording.source(function)}({value.name})"
    return value.recording.assign(expression, function(value.value))


def cached_arithmetic(size: int) -> Callable[[Function], Function]:
    """As `lru_cache`, for a short function of sizes. On Symbols it runs, and is recorded."""

    def decorate(function: Function) -> Function:
        cached = lru_cache(size)(function)

        @wraps(function)
        def call(*arguments: Hashable) -> Any:
            try:
                return cached(*arguments)
            except Hashed:
                return function(*arguments)

        return cast(Function, call)

    return decorate


def cached_choice(size: int) -> Callable[[Function], Function]:
    """As `lru_cache`, for a long function of sizes that has few outcomes, such as a cost model's choice.

    A recording calls it, and guards only its outcome.
    """

    def decorate(function: Function) -> Function:
        cached = lru_cache(size)(function)

        @wraps(function)
        def call(*arguments: Hashable) -> Any:
            try:
                return cached(*arguments)
            except Hashed as hashed:
                recording = hashed.symbol.recording
            expression = f"{recording.source(cached)}(*{recording.source(arguments)})"
            return recording.pin(expression, cached(*plain(arguments)))

        vars(call).update(cache_clear=cached.cache_clear)
        return cast(Function, call)

    return decorate
