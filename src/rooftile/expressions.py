"""Sizes that are written as arithmetic on other sizes, such as `(h - 3) // 2 + 1`."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache

_LARGEST_EXPONENT = 64


def _power(base: float, exponent: float) -> float:
    if not 0 <= exponent <= _LARGEST_EXPONENT or abs(base) > 2**64:
        raise ValueError(f"{base} ** {exponent} is not a size")
    return float(base**exponent)


_OPERATORS: dict[type[ast.AST], Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


@lru_cache(maxsize=1024)
def _parsed(text: str) -> ast.expr:
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError):
        raise ValueError(f"{text!r} is not a size") from None
    for node in ast.walk(tree):
        is_number = isinstance(node, ast.Constant) and type(node.value) in (int, float)
        is_allowed = isinstance(node, (ast.Name, ast.Load, ast.BinOp, ast.UnaryOp, *_OPERATORS))
        if not (is_number or is_allowed):
            raise ValueError(f"{text!r} is not a size")
    return tree


def names_in(text: str) -> list[str]:
    """Raises ValueError if the text is not such an expression."""
    if text.isidentifier():
        return [text]
    return [node.id for node in ast.walk(_parsed(text)) if isinstance(node, ast.Name)]


def evaluate(text: str, sizes: Mapping[str, int]) -> int:
    """Raises KeyError for an unknown size, and ValueError for any other fault."""

    def value(node: ast.expr) -> float:
        if isinstance(node, ast.Name):
            return sizes[node.id]
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.UnaryOp):
            return _OPERATORS[type(node.op)](value(node.operand))
        number: float = ast.literal_eval(node)
        return number

    # A name may be one of Python's keywords.
    if text in sizes:
        return sizes[text]
    try:
        return int(value(_parsed(text)))
    except ArithmeticError as error:
        raise ValueError(f"{text!r} is not a size: {error}") from None
