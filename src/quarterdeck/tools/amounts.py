"""Negative amounts, which turn a refund into a charge and pass every `amount <= 100`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from quarterdeck.tools.keys import item_at, referred_to
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, decode

_MINUS = re.compile(r"[-−]|[^\d−-]{1,4}[-−]\s*[\d.,]+$")  # as in "-$5", "$-5" or "USD -5.00"


class Negative(NamedTuple):
    """`is_meant` if a bound of the argument's type says that it may be below zero."""

    path: str
    is_meant: bool


def negative_amounts(tool: Tool, stored: Json) -> list[Negative]:
    """An amount, at any depth, is a `Decimal`, an allowance's, or has `amount` in its name."""
    counted = {each.amount for each in tool.allowances}
    search = _Search(tool.spec.parameters)
    return [
        found
        for name, value in decode(stored).items()
        for found in search.within(value, (name,), name in counted or "amount" in name.casefold())
    ]


class _Search:
    def __init__(self, root: Json) -> None:
        self._root = root

    def within(self, value: object, path: tuple[str | int, ...], named: bool) -> Iterator[Negative]:
        if isinstance(value, dict):
            for key, part in value.items():
                yield from self.within(part, (*path, key), named or "amount" in str(key).casefold())
        elif isinstance(value, list | tuple | set | frozenset):
            for place, part in enumerate(value):
                yield from self.within(part, (*path, place), named)
        elif (named or isinstance(value, Decimal)) and _is_negative(value):
            is_meant = any(map(_allows_negatives, self._schemas_at(path)))
            yield Negative(".".join(map(str, path)), is_meant)

    def _schemas_at(self, path: Sequence[str | int]) -> list[Json]:
        found = list(self._options(self._root))
        for step in path:
            inner = (_part(schema, step) for schema in found)
            found = [option for schema in inner for option in self._options(schema)]
        return found

    def _options(self, schema: Json, depth: int = 0) -> Iterator[Json]:
        if not isinstance(schema, dict) or depth > 8:
            return
        yield schema
        named = referred_to(self._root, schema.get("$ref"))
        for each in (
            named,
            *(o for key in ("anyOf", "oneOf", "allOf") for o in schema.get(key, ())),
        ):
            yield from self._options(each, depth + 1)


def _part(schema: Json, step: str | int) -> Json:
    if isinstance(step, str):
        return schema.get("properties", {}).get(step, schema.get("additionalProperties"))
    return item_at(schema, step)


def _allows_negatives(schema: Json) -> bool:
    floors = (schema.get(key) for key in ("minimum", "exclusiveMinimum", "const"))
    ceilings = (schema.get(key) for key in ("maximum", "exclusiveMaximum"))
    return any(map(_is_negative, (*floors, *schema.get("enum", ())))) or any(
        type(each) in (int, float) and each <= 0 for each in ceilings
    )


def _is_negative(value: object) -> bool:
    if isinstance(value, str):
        has_size = any(each.isdecimal() and int(each) for each in value)
        return has_size and _MINUS.match(value.strip()) is not None
    with contextlib.suppress(ArithmeticError):
        return isinstance(value, int | float | Decimal) and value < 0
    return False
