"""Sums, without handing a model's text to `eval`."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable

import quarterdeck as qd

_LONGEST = 1000
_OPERATORS: dict[type[ast.AST], Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: math.pow,  # on floats, so that 9**9**9 overflows at once
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def evaluate(expression: str) -> float:
    if not re.fullmatch(r"[0-9 +\-*/().]*", expression):
        raise qd.NotDone("Invalid characters in expression")
    if len(expression) > _LONGEST:
        raise qd.NotDone(f"The expression is longer than {_LONGEST} characters")
    try:
        value = _value(ast.parse(expression.strip(), mode="eval").body)
    except ZeroDivisionError:
        raise qd.NotDone("Division by zero") from None
    except OverflowError:
        value = math.inf
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise qd.NotDone("The expression is not valid arithmetic") from None
    if not math.isfinite(value):
        raise qd.NotDone("The result is too large")
    return value


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return float(number)
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_value(left), _value(right))
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_value(operand))
    raise ValueError(node)
